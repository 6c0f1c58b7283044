"""Policies and plans for tests, a line each."""

import json

from restow._planning.planner import make_plan
from restow._policy.reading import parse_policy
from restow._scheduler_model.profiles import Schedulers
from restow._strategies import STRATEGIES
from tests.support.builders import NOW, cluster


def policy_document(strategies, *, evictor=None, top=None, **settings):
    """`strategies` maps names to args. Other keywords are `restow:` settings.

    Most scenes for balance are made of only replicas, so a policy with such a strategy allows
    outages. Pass `maxOutages=None` for the default, which allows none for balance.
    """
    plugins = {}
    for name in strategies:
        point = plugins.setdefault(STRATEGIES[name].extension_point, {"enabled": []})
        point["enabled"].append(name)
    if "balance" in plugins:
        settings = {"maxOutages": 3} | settings
    configured = {"DefaultEvictor": evictor or {}, **strategies}
    config = [{"name": name, "args": args} for name, args in configured.items()]
    return {
        "apiVersion": "descheduler/v1alpha2",
        "kind": "DeschedulerPolicy",
        "profiles": [{"name": "default", "pluginConfig": config, "plugins": plugins}],
        "restow": {key: value for key, value in settings.items() if value is not None},
        **(top or {}),
    }


def policy(strategies, **options):
    return parse_policy(json.dumps(policy_document(strategies, **options)), STRATEGIES)


def plan(objects, strategies, *, schedulers=None, **options):
    state = cluster(objects) if isinstance(objects, list) else objects
    return make_plan(state, policy(strategies, **options), schedulers or Schedulers.default(), NOW)


def moved(result):
    return [move.pod.name for move in result.moves]


def held(result):
    return {hold.pod.name: hold.cause.value for hold in result.holds}


def landings(result):
    return {place.node for move in result.moves for place in move.landing}
