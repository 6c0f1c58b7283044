"""The registry of strategies, built in or installed, by the name that a policy gives them."""

from restow._base.entry_points import Registry
from restow._strategies.consolidate import Consolidate
from restow._strategies.framework.strategy import Strategy
from restow._strategies.high_node_utilization import HighNodeUtilization
from restow._strategies.load_aware import LoadAware
from restow._strategies.low_node_utilization import LowNodeUtilization
from restow._strategies.make_room import MakeRoom
from restow._strategies.pod_life_time import PodLifeTime
from restow._strategies.remove_duplicates import RemoveDuplicates
from restow._strategies.remove_failed_pods import RemoveFailedPods
from restow._strategies.remove_pods_having_too_many_restarts import RemovePodsHavingTooManyRestarts
from restow._strategies.remove_pods_violating_inter_pod_anti_affinity import (
    RemovePodsViolatingInterPodAntiAffinity,
)
from restow._strategies.remove_pods_violating_node_affinity import RemovePodsViolatingNodeAffinity
from restow._strategies.remove_pods_violating_node_taints import RemovePodsViolatingNodeTaints
from restow._strategies.remove_pods_violating_topology_spread_constraint import (
    RemovePodsViolatingTopologySpreadConstraint,
)

_BUILT_IN: tuple[type[Strategy], ...] = (
    Consolidate,
    HighNodeUtilization,
    LoadAware,
    LowNodeUtilization,
    MakeRoom,
    PodLifeTime,
    RemoveDuplicates,
    RemoveFailedPods,
    RemovePodsHavingTooManyRestarts,
    RemovePodsViolatingInterPodAntiAffinity,
    RemovePodsViolatingNodeAffinity,
    RemovePodsViolatingNodeTaints,
    RemovePodsViolatingTopologySpreadConstraint,
)


def _fault(strategy: type[Strategy]) -> str | None:
    if getattr(strategy, "extension_point", None) not in ("deschedule", "balance"):
        return 'must set extension_point to "deschedule" or "balance"'
    if (strategy.complaints, strategy.start) == (Strategy.complaints, Strategy.start):
        return "must define complaints"
    return None


STRATEGIES = Registry(
    "restow.strategies", Strategy, {strategy.__name__: strategy for strategy in _BUILT_IN}, _fault
)
