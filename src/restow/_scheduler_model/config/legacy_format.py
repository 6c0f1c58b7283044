"""The fields of a legacy Policy, and the plugins that stand for its predicates and priorities."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from msgspec import Meta, field
from msgspec.structs import astuple

from restow._base.phrases import either, suggest
from restow._config.problems import Problem
from restow._scheduler_model.framework import ConfigSection
from restow._scheduler_model.plugins.node_resources import (
    Ratio,
    ScoringStrategy,
    StrategyName,
    WeightedResource,
)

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
        """An argument is ignored on a built-in name that takes none."""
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
