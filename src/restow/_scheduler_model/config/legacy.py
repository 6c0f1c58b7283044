"""Translate a legacy Policy to a profile as Kubernetes 1.22 did, the last version to read one."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any, Literal

from msgspec import Meta, defstruct, field
from msgspec.structs import astuple

from restow._base.phrases import either, suggest
from restow._config.checker import Checker
from restow._config.located import Located
from restow._config.problems import Problem, Severity
from restow._scheduler_model.config.modern import EXTENDER, add_profile
from restow._scheduler_model.framework import POINTS, ConfigSection, Plugin
from restow._scheduler_model.plugins.inter_pod_affinity import InterPodAffinity
from restow._scheduler_model.plugins.legacy import NodeLabel, ServiceAffinity
from restow._scheduler_model.plugins.node_resources import (
    NodeResourcesFit,
    Ratio,
    ScoringStrategy,
    ShapePoint,
    StrategyName,
    WeightedResource,
)
from restow._scheduler_model.plugins.pod_topology_spread import PodTopologySpread
from restow._scheduler_model.profiles import Profile, Schedulers
from restow._scheduler_model.registry import BUILT_IN

_TAINTS, _LIMITS = ("TaintToleration",), ("NodeVolumeLimits",)
_CLOUD_LIMITS = [f"Max{cloud}VolumeCount" for cloud in ("EBS", "GCEPD", "AzureDisk", "Cinder")]

# In the order in which they run, whatever the order of the file.
PREDICATES = {
    "CheckNodeUnschedulable": ("NodeUnschedulable",),
    "GeneralPredicates": ("NodeResourcesFit", "NodeName", "NodePorts", "NodeAffinity"),
    "HostName": ("NodeName",),
    "PodFitsHostPorts": ("NodePorts",),
    "MatchNodeSelector": ("NodeAffinity",),
    "PodFitsResources": ("NodeResourcesFit",),
    "NoDiskConflict": ("VolumeRestrictions",),
    "PodToleratesNodeTaints": _TAINTS,
    "CheckNodeLabelPresence": ("NodeLabel",),
    "CheckServiceAffinity": ("ServiceAffinity",),
    "MaxCSIVolumeCountPred": _LIMITS,
    **dict.fromkeys(_CLOUD_LIMITS, _LIMITS),
    "CheckVolumeBinding": ("VolumeBinding",),
    "NoVolumeZoneConflict": ("VolumeZone",),
    "EvenPodsSpread": ("PodTopologySpread",),
    "MatchInterPodAffinity": ("InterPodAffinity",),
    # Node conditions have since become taints.
    "CheckNodeCondition": _TAINTS,
    "CheckNodeMemoryPressure": _TAINTS,
    "CheckNodeDiskPressure": _TAINTS,
    "CheckNodePIDPressure": _TAINTS,
    "PodToleratesNodeNoExecuteTaints": _TAINTS,
}
MANDATORY_PREDICATES = ("CheckNodeUnschedulable", "PodToleratesNodeTaints")
DEFAULT_PREDICATES = (
    "GeneralPredicates",
    "NoDiskConflict",
    "MaxCSIVolumeCountPred",
    "CheckVolumeBinding",
    "NoVolumeZoneConflict",
    "EvenPodsSpread",
    "MatchInterPodAffinity",
)

RATIO_PRIORITY = "RequestedToCapacityRatioPriority"
# Each is NodeResourcesFit with this scoring strategy.
RESOURCE_PRIORITIES: dict[str, StrategyName] = {
    "LeastRequestedPriority": "LeastAllocated",
    "MostRequestedPriority": "MostAllocated",
    RATIO_PRIORITY: "RequestedToCapacityRatio",
}
PRIORITIES = {
    "BalancedResourceAllocation": "NodeResourcesBalancedAllocation",
    "NodeAffinityPriority": "NodeAffinity",
    "TaintTolerationPriority": "TaintToleration",
    "InterPodAffinityPriority": "InterPodAffinity",
    "ImageLocalityPriority": "ImageLocality",
    "NodePreferAvoidPodsPriority": "NodePreferAvoidPods",
    # With both, the weight of the later one holds.
    "SelectorSpreadPriority": "PodTopologySpread",
    "EvenPodsSpreadPriority": "PodTopologySpread",
}
CONSTANT_PRIORITY = "EqualPriority"  # it changes no ranking
DEFAULT_PRIORITIES = dict.fromkeys(PRIORITIES, 1) | {
    "LeastRequestedPriority": 1,
    "EvenPodsSpreadPriority": 2,
    "NodePreferAvoidPodsPriority": 10_000,
}

# Older names, and misspellings that circulate in guides.
ALIASES = {
    "PodFitsPorts": "PodFitsHostPorts",
    "PodFitsHostsPorts": "PodFitsHostPorts",
    "EvenPodsSpreadPred": "EvenPodsSpread",
    **{f"{name}Pred": name for name in _CLOUD_LIMITS},
    "LeastRequestdPriority": "LeastRequestedPriority",
    "BalancedRequestdPriority": "BalancedResourceAllocation",
    "ServiceSpreadingPriority": "SelectorSpreadPriority",
}


class _OneOf(ConfigSection):
    def problems(self) -> Iterator[Problem]:
        if sum(kind is not None for kind in astuple(self)) != 1:
            yield Problem("", f"needs exactly one of {either(self.__struct_encode_fields__)}")


class _LabelsArgument(ConfigSection):
    labels: list[str]


class _LabelsPresence(_LabelsArgument):
    presence: bool = False


class _Label(ConfigSection):
    label: str


class _LabelPreference(_Label):
    presence: bool = False


class _RatioArguments(Ratio):
    resources: list[WeightedResource] = field(default_factory=list)

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        yield from ScoringStrategy("LeastAllocated", self.resources).problems()


class PredicateArgument(_OneOf):
    service_affinity: _LabelsArgument | None = None
    labels_presence: _LabelsPresence | None = None


class PriorityArgument(_OneOf):
    service_anti_affinity: _Label | None = None
    label_preference: _LabelPreference | None = None
    requested_to_capacity_ratio_arguments: _RatioArguments | None = None


class _Named(ConfigSection):
    name: str

    @property
    def usual_name(self) -> str:
        return ALIASES.get(self.name, self.name)

    def _unknown(self, known: list[str]) -> Iterator[Problem]:
        if self.usual_name not in known:
            hint = suggest(self.name, known)
            yield Problem("name", f"{self.name} is not built in and has no argument; {hint}")


class Predicate(_Named):
    argument: PredicateArgument | None = None

    @property
    def custom(self) -> PredicateArgument | None:
        """The custom argument, which is ignored on a built-in predicate that takes none."""
        takes_one = self.name in ("CheckNodeLabelPresence", "CheckServiceAffinity")
        return self.argument if takes_one or self.usual_name not in PREDICATES else None

    def problems(self) -> Iterator[Problem]:
        return iter(()) if self.argument else self._unknown(list(PREDICATES))


_PRIORITIES = [*RESOURCE_PRIORITIES, *PRIORITIES, CONSTANT_PRIORITY]


class Priority(_Named):
    weight: Annotated[int, Meta(gt=0, lt=2**31)]
    argument: PriorityArgument | None = None

    @property
    def custom(self) -> PriorityArgument | None:
        takes_one = self.name == RATIO_PRIORITY
        return self.argument if takes_one or self.usual_name not in _PRIORITIES else None

    def problems(self) -> Iterator[Problem]:
        return iter(()) if self.argument else self._unknown(_PRIORITIES)


class LegacyPolicy(ConfigSection):
    api_version: Literal["v1", "kubescheduler.config.k8s.io/v1"] = "v1"
    kind: str = ""
    # An absent list stands for the defaults, an empty one for none.
    predicates: list[Predicate] | None = None
    priorities: list[Priority] | None = None
    extenders: list[dict[str, Any]] = field(default_factory=list)
    hard_pod_affinity_symmetric_weight: Annotated[int, Meta(ge=0, le=100)] = 0
    always_check_all_predicates: bool = False  # it changes only the reasons given


_ALWAYS = (
    "SchedulingGates",
    "PrioritySort",
    "DynamicResources",
    "DefaultPreemption",
    "DefaultBinder",
)


# A Policy may use several resource scores at once. They then have their names of 1.22.
_ONE_OF_SEVERAL: dict[str, Any] = {
    "LeastAllocated": defstruct("NodeResourcesLeastAllocated", (), bases=(NodeResourcesFit,)),
    "MostAllocated": defstruct("NodeResourcesMostAllocated", (), bases=(NodeResourcesFit,)),
    "RequestedToCapacityRatio": defstruct(
        "RequestedToCapacityRatio", (), bases=(NodeResourcesFit,)
    ),
}


def read_policy(root: Located, checker: Checker, name: str) -> Schedulers | None:
    # kube-scheduler only warned of unknown keys in a Policy.
    policy = checker.read(root, LegacyPolicy, unknown=Severity.MISTAKE)
    if policy is None or checker.error_count:
        return None
    profile = _Translation(policy, partial(checker.report, root, "")).profile(name)
    schedulers, doubts = Schedulers({}), [EXTENDER] if policy.extenders else []
    add_profile(schedulers, profile, doubts, root, checker.file)
    return schedulers


class _Translation:
    def __init__(self, policy: LegacyPolicy, report: Callable[[Problem], None]) -> None:
        self._report = report
        self._labels, self._services = NodeLabel(), ServiceAffinity()
        self._predicates = set(MANDATORY_PREDICATES)
        self._priorities: dict[str, int] = {}
        self._custom_weights: dict[str, list[int]] = {}
        # What RequestedToCapacityRatioPriority meant before it took arguments.
        falling = Ratio([ShapePoint(0, 10), ShapePoint(100, 0)])
        self._ratio = ScoringStrategy("RequestedToCapacityRatio", [], falling)
        self._hard_weight = policy.hard_pod_affinity_symmetric_weight or 1
        if policy.predicates is None:
            self._predicates.update(DEFAULT_PREDICATES)
        if policy.priorities is None:
            self._priorities |= DEFAULT_PRIORITIES
        for predicate in policy.predicates or ():
            self._add_predicate(predicate)
        for at, priority in enumerate(policy.priorities or ()):
            self._add_priority(priority, f"priorities[{at}]")
        for problem in self._labels.problems():
            key = "predicates" if problem.key == "absentLabels" else "priorities"
            self._report(Problem(key, problem.message))

    def _add_predicate(self, predicate: Predicate) -> None:
        argument, labels = predicate.custom, self._labels
        if argument and (presence := argument.labels_presence):
            wanted = labels.present_labels if presence.presence else labels.absent_labels
            wanted.extend(presence.labels)
            self._predicates.add("CheckNodeLabelPresence")
        elif argument and argument.service_affinity:
            self._services.affinity_labels.extend(argument.service_affinity.labels)
            self._predicates.add("CheckServiceAffinity")
        else:
            self._predicates.add(predicate.usual_name)

    def _add_priority(self, priority: Priority, key: str) -> None:
        argument, labels = priority.custom, self._labels
        if argument and (preference := argument.label_preference):
            present, absent = labels.present_labels_preference, labels.absent_labels_preference
            (present if preference.presence else absent).append(preference.label)
            self._add_weight(labels, priority.weight, key)
        elif argument and (apart := argument.service_anti_affinity):
            self._services.anti_affinity_labels_preference.append(apart.label)
            self._add_weight(self._services, priority.weight, key)
        elif argument and (ratio := argument.requested_to_capacity_ratio_arguments):
            self._ratio = ScoringStrategy("RequestedToCapacityRatio", ratio.resources, ratio)
            self._priorities[RATIO_PRIORITY] = priority.weight
        else:
            self._priorities[priority.usual_name] = priority.weight

    def _add_weight(self, plugin: Plugin, weight: int, key: str) -> None:
        weights = self._custom_weights.setdefault(plugin.name, [])
        weights.append(weight)
        if weight != weights[0]:
            message = f"must be {weights[0]}, as in the earlier priority of its kind"
            self._report(Problem(f"{key}.weight", message))

    def profile(self, name: str) -> Profile:
        chosen = (each for key, each in PREDICATES.items() if key in self._predicates)
        filters = [self._plugin(each) for each in dict.fromkeys(sum(chosen, ()))]
        weights = {
            plugin: self._priorities[priority]
            for priority, plugin in PRIORITIES.items()
            if priority in self._priorities
        } | {plugin: sum(each) for plugin, each in self._custom_weights.items()}
        scorers = {self._plugin(each): weight for each, weight in weights.items()}
        scorers = self._resource_scorers() | scorers
        plugins = dict.fromkeys(POINTS, (*filters, *map(self._plugin, _ALWAYS)))
        plugins |= {"preScore": tuple(scorers), "score": tuple(scorers)}
        return Profile(name, plugins, {each.name: weight for each, weight in scorers.items()})

    def _resource_scorers(self) -> dict[Plugin, int]:
        chosen = [each for each in RESOURCE_PRIORITIES.items() if each[0] in self._priorities]
        scorers: dict[Plugin, int] = {}
        for priority, kind in chosen:
            strategy = self._ratio if priority == RATIO_PRIORITY else ScoringStrategy(kind)
            plugin = _ONE_OF_SEVERAL[kind] if len(chosen) > 1 else NodeResourcesFit
            scorers[plugin(strategy)] = self._priorities[priority]
        return scorers

    def _plugin(self, name: str) -> Plugin:
        spreads_by_default = "SelectorSpreadPriority" in self._priorities
        configured = (
            self._labels,
            self._services,
            InterPodAffinity(self._hard_weight),
            PodTopologySpread("System" if spreads_by_default else "List"),
        )
        return next((each for each in configured if each.name == name), None) or BUILT_IN[name]()
