"""Where each key of a v1alpha2 policy belongs, to tell the author of one that is astray."""

from collections import defaultdict
from collections.abc import Mapping

from restow._base.phrases import either
from restow._config.checker import key_places, type_info
from restow._policy import v1alpha1
from restow._policy.args import PluginArgs
from restow._policy.evictor import with_filters
from restow._policy.settings import Settings
from restow._policy.v1alpha2 import PolicyFile

# Keys that people add to a policy of either version, and that have no place in it.
OUTSIDERS = {
    "metadata": "a policy is a file, not an object to apply, so remove it",
    "spec": "a policy is a file, not an object to apply, so its keys go at the top level",
    "tracing": "a policy has no such settings, so remove it",
    "evict": "this extension point no longer exists, so remove it",
    **dict.fromkeys(
        ("deschedulingInterval", "schedule", "dryRun"),
        "the command line or the chart's other values set this, not the policy",
    ),
}
_FROM_V1ALPHA1 = {
    "strategies": "it is read only with apiVersion: descheduler/v1alpha1; v1alpha2 has profiles",
    "params": "v1alpha2 calls it args",
    "podStatusPhases": "v1alpha2 calls it states",
    "thresholdPriority": "v1alpha2 has priorityThreshold.value in the args of DefaultEvictor",
    "thresholdPriorityClassName": "v1alpha2 has priorityThreshold.name in DefaultEvictor's args",
    **dict.fromkeys(v1alpha1.GROUPS, "in v1alpha2 its keys go straight under args"),
}


def key_advice(strategies: Mapping[str, type[PluginArgs]]) -> dict[str, str]:
    places: defaultdict[str, dict[str, None]] = defaultdict(dict)
    # The nearest place is the likeliest.
    for key, path in sorted(key_places(type_info(PolicyFile)), key=lambda each: each[1].count(".")):
        places[key][f"under {path}" if path else "at the top level"] = None
    for key, _ in key_places(type_info(Settings)):
        places[key]["under restow"] = None
    owners: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for name, plugin in with_filters(strategies).items():
        for key, _ in key_places(type_info(plugin)):
            owners[key][name] = None
    for key, names in owners.items():
        # Volcano's LoadAware repeats DefaultEvictor's keys, and is seldom what was meant.
        likely = [name for name in names if name != "LoadAware"] or list(names)
        owner = either(likely) if len(likely) <= 2 else "each strategy that takes it"
        places[key][f"under the args of {owner}"] = None
    told = {key: f"it belongs {either(list(found)[:3])}" for key, found in places.items()}
    return told | _FROM_V1ALPHA1 | OUTSIDERS
