"""Every scheduler plugin by name, and the default profile."""

from restow._scheduling.framework import Plugin
from restow._scheduling.plugins.image_locality import ImageLocality
from restow._scheduling.plugins.inter_pod_affinity import InterPodAffinity
from restow._scheduling.plugins.node_affinity import NodeAffinity
from restow._scheduling.plugins.node_name import NodeName
from restow._scheduling.plugins.node_ports import NodePorts
from restow._scheduling.plugins.node_resources_balanced_allocation import (
    NodeResourcesBalancedAllocation,
)
from restow._scheduling.plugins.node_resources_fit import NodeResourcesFit
from restow._scheduling.plugins.node_unschedulable import NodeUnschedulable
from restow._scheduling.plugins.pod_topology_spread import PodTopologySpread
from restow._scheduling.plugins.taint_toleration import TaintToleration

# In kube-scheduler's order, which decides the reason that a node reports.
DEFAULTS: tuple[type[Plugin], ...] = (
    NodeUnschedulable,
    NodeName,
    TaintToleration,
    NodeAffinity,
    NodePorts,
    NodeResourcesFit,
    PodTopologySpread,
    InterPodAffinity,
    NodeResourcesBalancedAllocation,
    ImageLocality,
)
DEFAULT_WEIGHTS = {
    "TaintToleration": 3,
    "NodeAffinity": 2,
    "PodTopologySpread": 2,
    "InterPodAffinity": 2,
}
# Built in, but in no profile unless a configuration names them.
OPTIONAL: tuple[type[Plugin], ...] = ()

BUILT_IN = {plugin.__name__: plugin for plugin in (*DEFAULTS, *OPTIONAL)}


def find_plugin(name: str) -> type[Plugin] | None:
    return BUILT_IN.get(name)


def default_plugins() -> list[Plugin]:
    return [plugin() for plugin in DEFAULTS]
