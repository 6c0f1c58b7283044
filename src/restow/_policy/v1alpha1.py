"""Translate a `descheduler/v1alpha1` policy to v1alpha2.

Values are moved unparsed and keep their lines, so v1alpha2's checks can judge and locate them.
"""

import json
from dataclasses import replace
from functools import cache
from typing import Any

from msgspec import defstruct

from restow._base.phrases import suggest
from restow._cluster.wire import REQUIRED
from restow._config.checker import Checker
from restow._config.located import Located
from restow._config.problems import Problem, Severity
from restow._policy.args import Section

API_VERSION = "descheduler/v1alpha1"

_KEPT = ("nodeSelector", "maxNoOfPodsToEvictPerNode", "maxNoOfPodsToEvictPerNamespace", "restow")
EVICTOR_SWITCHES = (
    "evictLocalStoragePods",
    "evictSystemCriticalPods",
    "evictFailedBarePods",
    "evictDaemonSetPods",
    "ignorePvcPods",
)
_PRIORITY_PARAMS = {"thresholdPriority": "value", "thresholdPriorityClassName": "name"}
_SCOPE = ("namespaces", "labelSelector")
_THRESHOLDS = "nodeResourceUtilizationThresholds"
# Strategy: its params that become args, then the group of its own and the params in that.
_PARAMS: dict[str, tuple[tuple[str, ...], str, tuple[str, ...]]] = {
    "RemoveDuplicates": (("namespaces",), "removeDuplicates", ("excludeOwnerKinds",)),
    "LowNodeUtilization": (
        ("namespaces",),
        _THRESHOLDS,
        ("thresholds", "targetThresholds", "useDeviationThresholds", "numberOfNodes"),
    ),
    "HighNodeUtilization": (("namespaces",), _THRESHOLDS, ("thresholds", "numberOfNodes")),
    "RemovePodsViolatingInterPodAntiAffinity": (_SCOPE, "", ()),
    "RemovePodsViolatingNodeAffinity": ((*_SCOPE, "nodeAffinityType"), "", ()),
    "RemovePodsViolatingNodeTaints": (
        (*_SCOPE, "includePreferNoSchedule", "excludedTaints", "includedTaints"),
        "",
        (),
    ),
    "RemovePodsViolatingTopologySpreadConstraint": ((*_SCOPE, "includeSoftConstraints"), "", ()),
    "RemovePodsHavingTooManyRestarts": (
        _SCOPE,
        "podsHavingTooManyRestarts",
        ("podRestartThreshold", "includingInitContainers"),
    ),
    "PodLifeTime": (_SCOPE, "podLifeTime", ("maxPodLifeTimeSeconds", "states", "podStatusPhases")),
    "RemoveFailedPods": (
        _SCOPE,
        "failedPods",
        ("excludeOwnerKinds", "minPodLifetimeSeconds", "reasons", "includingInitContainers"),
    ),
}
STRATEGIES = frozenset(_PARAMS)
GROUPS = tuple(group for _, group, _ in _PARAMS.values() if group)
_BALANCE = ("RemoveDuplicates", "NodeUtilization", "TopologySpreadConstraint")
KEY_ADVICE = {
    **{
        key: f"it belongs under params.{group} of a strategy that reads it"
        for _, group, grouped in _PARAMS.values()
        for key in grouped
    },
    **{
        key: "it belongs under params of a strategy that reads it"
        for direct, group, _ in _PARAMS.values()
        for key in (*direct, group, *_PRIORITY_PARAMS, "nodeFit")
    },
    **dict.fromkeys((*_KEPT, *EVICTOR_SWITCHES), "it belongs at the top level"),
    **dict.fromkeys(_PARAMS, "it belongs under strategies"),
    **dict.fromkeys(
        ("profiles", "maxNoOfPodsToEvictTotal", "gracePeriodSeconds", "metricsProviders"),
        "it needs apiVersion: descheduler/v1alpha2; restow convert rewrites the rest",
    ),
}
_RESOURCES = ("cpu", "memory", "pods")
# The strategies that the chart enables, each with the params that it can't do without.
_CHART_DEFAULTS: dict[str, dict[str, object]] = {
    "RemoveDuplicates": {},
    "RemovePodsViolatingNodeTaints": {},
    "RemovePodsViolatingInterPodAntiAffinity": {},
    "RemovePodsViolatingTopologySpreadConstraint": {},
    "RemovePodsViolatingNodeAffinity": {"params.nodeAffinityType": [REQUIRED]},
    "RemovePodsHavingTooManyRestarts": {
        "params.podsHavingTooManyRestarts.podRestartThreshold": 100
    },
    "LowNodeUtilization": {
        f"params.{_THRESHOLDS}.thresholds": dict.fromkeys(_RESOURCES, 20),
        f"params.{_THRESHOLDS}.targetThresholds": dict.fromkeys(_RESOURCES, 50),
    },
}


class _StrategyEntry(Section, frozen=True, kw_only=True):
    enabled: bool | None = None
    weight: int = 0  # It never had an effect.
    params: Located | None = None


def translate(policy: Located, checker: Checker) -> Located:
    """Each enabled strategy becomes a profile with an evictor of its own, in the file's order."""
    layout = _layout(("apiVersion", "kind", *_KEPT, *EVICTOR_SWITCHES, "strategies"))
    checker.read(policy, layout, unknown=Severity.MISTAKE)
    strategies = checker.read(policy.get("strategies"), dict[str, Located], "strategies") or {}
    profiles = [
        _profile(name, entry, policy, checker)
        for name, entry in strategies.items()
        if _is_enabled(name, entry, checker)
    ]
    return _tree({**_pick(policy, _KEPT), "profiles": profiles}, policy.line)


def _is_enabled(name: str, node: Located, checker: Checker) -> bool:
    if name not in _PARAMS:
        fix = KEY_ADVICE.get(name) or suggest(name, _PARAMS)
        checker.report(node, "strategies", Problem("", f"{name} is not a strategy; {fix}"))
        return False
    entry = checker.read(node, _StrategyEntry, name, Severity.MISTAKE)
    if entry and node.get("enabled").value is None:
        message = "is configured but not enabled; set enabled to true or false"
        checker.report(node, name, Problem("", message, Severity.MISTAKE))
    return bool(entry and entry.enabled)


def _profile(name: str, entry: Located, policy: Located, checker: Checker) -> dict[str, Any]:
    params = entry.get("params")
    direct, group, grouped = _PARAMS[name]
    layout = _layout((*direct, "nodeFit", *_PRIORITY_PARAMS), group, grouped)
    checker.read(params, layout, f"{name}.params", Severity.MISTAKE)
    args = _pick(params, direct) | _pick(params.get(group), grouped)
    evictor: dict[str, Any] = _pick(policy, EVICTOR_SWITCHES) | _pick(params, ("nodeFit",))
    if priority := _pick(params, tuple(_PRIORITY_PARAMS)):
        evictor["priorityThreshold"] = {_PRIORITY_PARAMS[key]: priority[key] for key in priority}
    if group == _THRESHOLDS and "namespaces" in args:
        args["evictableNamespaces"] = args.pop("namespaces")
    if name == "PodLifeTime":
        _adapt_pod_life_time(args, evictor, params, checker)
    point = "balance" if name.endswith(_BALANCE) else "deschedule"
    profile = {
        "name": f"strategy-{name}-profile",
        "pluginConfig": [{"name": "DefaultEvictor", "args": evictor}, {"name": name, "args": args}],
        "plugins": {point: {"enabled": [name]}},
    }
    return {key: _tree(value, entry.line) for key, value in profile.items()}


def _adapt_pod_life_time(
    args: dict[str, Located], evictor: dict[str, Any], params: Located, checker: Checker
) -> None:
    key = "PodLifeTime.params"
    if "maxPodLifeTimeSeconds" not in args:
        # v1alpha2 would take `states` alone, and evict every pod in them whatever its age.
        checker.report(params, key, Problem("podLifeTime.maxPodLifeTimeSeconds", "is required"))
        args["maxPodLifeTimeSeconds"] = Located(0, params.line, "0")
    if phases := args.pop("podStatusPhases", None):
        states = args.setdefault("states", replace(phases, value=[]))
        if isinstance(states.value, list):
            both = replace(states, value=[*phases.items, *states.items])
            args["states"] = both if isinstance(phases.value, list) else phases
    if evictor.pop("nodeFit", Located(False)).value:
        message = "has no effect on PodLifeTime in v1alpha1"
        checker.report(params, key, Problem("nodeFit", message, Severity.ADVICE))


@cache
def _layout(keys: tuple[str, ...], group: str = "", grouped: tuple[str, ...] = ()) -> type[Any]:
    """A struct that takes any value under these keys, for the checker to find the other keys."""
    fields: list[tuple[str, Any, None]] = [(key, Located | None, None) for key in keys]
    if group:
        fields.append((group, _layout(grouped) | None, None))
    return defstruct("Layout", fields)


def _pick(node: Located, keys: tuple[str, ...]) -> dict[str, Located]:
    # A repeated key has been reported under its old name already.
    given = {key: each for key, each in node.entries.items() if each.value is not None}
    return {key: replace(each, shadowed_line=0) for key, each in given.items() if key in keys}


def _tree(value: Any, line: int) -> Located:
    if isinstance(value, Located):
        return value
    if isinstance(value, dict):
        return Located({key: _tree(each, line) for key, each in value.items()}, line)
    if isinstance(value, list):
        return Located([_tree(each, line) for each in value], line)
    return Located(value, line, value if isinstance(value, str) else json.dumps(value))


def with_chart_defaults(policy: Located, checker: Checker) -> Located:
    """Fill in the chart's defaults, which let Helm values give a strategy as `{enabled: true}`.

    The chart's defaults changed from release to release, so only what an entry can't do without
    is supplied, and the user is told.
    """
    strategies = policy.get("strategies")
    if not strategies.entries:
        return policy
    entries = {name: _completed(name, each, checker) for name, each in strategies.entries.items()}
    completed = replace(strategies, value=entries)
    return replace(policy, value=policy.entries | {"strategies": completed})


def _completed(name: str, entry: Located, checker: Checker) -> Located:
    if name not in _CHART_DEFAULTS or entry.get("enabled").value is False:
        return entry
    for path, default in {"enabled": True, **_CHART_DEFAULTS[name]}.items():
        if filled := _filled(entry, path.split("."), _tree(default, entry.line)):
            message = f"is not set, so the chart's default is assumed: {json.dumps(default)}"
            checker.report(entry, name, Problem(path, message, Severity.ADVICE))
            entry = filled
    return entry


def _filled(node: Located, keys: list[str], value: Located) -> Located | None:
    """Return a copy of the node with the value under `keys`, or None if that place is taken."""
    if not keys:
        return value if node.value is None else None
    if not isinstance(node.value, dict | None):
        return None
    child = _filled(node.get(keys[0]), keys[1:], value)
    return child and replace(node, value=node.entries | {keys[0]: child})
