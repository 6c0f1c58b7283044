"""A legacy Policy as a profile, translated as Kubernetes 1.22 did, the last to read one."""

from typing import Any

from msgspec import defstruct

from restow._config.checker import Checker
from restow._config.located import Located
from restow._config.problems import Problem, Severity
from restow._scheduler_model.config import legacy_format as names
from restow._scheduler_model.config.legacy_format import LegacyPolicy, Predicate, Priority
from restow._scheduler_model.config.modern import EXTENDER, add_profile
from restow._scheduler_model.framework import POINTS, Plugin
from restow._scheduler_model.plugins.inter_pod_affinity import InterPodAffinity
from restow._scheduler_model.plugins.legacy import NodeLabel, ServiceAffinity
from restow._scheduler_model.plugins.node_resources import (
    NodeResourcesFit,
    Ratio,
    ScoringStrategy,
    ShapePoint,
)
from restow._scheduler_model.plugins.pod_topology_spread import PodTopologySpread
from restow._scheduler_model.profiles import Profile, Schedulers
from restow._scheduler_model.registry import BUILT_IN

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
    translation = _Translation(policy)
    for problem in translation.problems:
        checker.report(root, "", problem)
    schedulers, doubts = Schedulers({}), [EXTENDER] if policy.extenders else []
    add_profile(schedulers, translation.profile(name), doubts, root, checker.file)
    return schedulers


class _Translation:
    def __init__(self, policy: LegacyPolicy) -> None:
        self.problems: list[Problem] = []
        self._labels, self._services = NodeLabel(), ServiceAffinity()
        self._predicates = set(names.MANDATORY_PREDICATES)
        self._priorities: dict[str, int] = {}
        self._custom_weights: dict[str, list[int]] = {}
        # What RequestedToCapacityRatioPriority meant before it took arguments.
        falling = Ratio([ShapePoint(0, 10), ShapePoint(100, 0)])
        self._ratio = ScoringStrategy("RequestedToCapacityRatio", [], falling)
        self._hard_weight = policy.hard_pod_affinity_symmetric_weight or 1
        if policy.predicates is None:
            self._predicates.update(names.DEFAULT_PREDICATES)
        if policy.priorities is None:
            self._priorities |= names.DEFAULT_PRIORITIES
        for predicate in policy.predicates or ():
            self._add_predicate(predicate)
        for at, priority in enumerate(policy.priorities or ()):
            self._add_priority(priority, f"priorities[{at}]")
        for problem in self._labels.problems():
            key = "predicates" if problem.key == "absentLabels" else "priorities"
            self.problems.append(Problem(key, problem.message))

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
            self._priorities[names.RATIO_PRIORITY] = priority.weight
        else:
            self._priorities[priority.usual_name] = priority.weight

    def _add_weight(self, plugin: Plugin, weight: int, key: str) -> None:
        weights = self._custom_weights.setdefault(plugin.name, [])
        weights.append(weight)
        if weight != weights[0]:
            message = f"must be {weights[0]}, as in the earlier priority of its kind"
            self.problems.append(Problem(f"{key}.weight", message))

    def profile(self, name: str) -> Profile:
        chosen = (each for key, each in names.PREDICATES.items() if key in self._predicates)
        filters = [self._plugin(each) for each in dict.fromkeys(sum(chosen, ()))]
        weights = {
            plugin: self._priorities[priority]
            for priority, plugin in names.PRIORITIES.items()
            if priority in self._priorities
        } | {plugin: sum(each) for plugin, each in self._custom_weights.items()}
        scorers = {self._plugin(each): weight for each, weight in weights.items()}
        scorers = self._resource_scorers() | scorers
        plugins = dict.fromkeys(POINTS, (*filters, *map(self._plugin, _ALWAYS)))
        plugins |= {"preScore": tuple(scorers), "score": tuple(scorers)}
        return Profile(name, plugins, {each.name: weight for each, weight in scorers.items()})

    def _resource_scorers(self) -> dict[Plugin, int]:
        chosen = [each for each in names.RESOURCE_PRIORITIES.items() if each[0] in self._priorities]
        scorers: dict[Plugin, int] = {}
        for priority, kind in chosen:
            strategy = self._ratio if priority == names.RATIO_PRIORITY else ScoringStrategy(kind)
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
