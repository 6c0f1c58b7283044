"""Every built-in strategy, by the name that a policy gives it."""

from restow._strategies.base import Strategy
from restow._strategies.high_node_utilization import HighNodeUtilization
from restow._strategies.load_aware import LoadAware
from restow._strategies.low_node_utilization import LowNodeUtilization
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
    HighNodeUtilization,
    LoadAware,
    LowNodeUtilization,
    PodLifeTime,
    RemoveDuplicates,
    RemoveFailedPods,
    RemovePodsHavingTooManyRestarts,
    RemovePodsViolatingInterPodAntiAffinity,
    RemovePodsViolatingNodeAffinity,
    RemovePodsViolatingNodeTaints,
    RemovePodsViolatingTopologySpreadConstraint,
)
STRATEGIES = {strategy.__name__: strategy for strategy in _BUILT_IN}
