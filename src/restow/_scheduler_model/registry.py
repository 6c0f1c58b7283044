"""Every scheduler plugin by name, and the default profile."""

from restow._base.entry_points import Registry
from restow._scheduler_model.framework import POINTS, Plugin
from restow._scheduler_model.plugins import (
    legacy,
    lifecycle,
    node_filters,
    node_resources,
    volume_filters,
)
from restow._scheduler_model.plugins.dynamic_resources import DynamicResources
from restow._scheduler_model.plugins.image_locality import ImageLocality
from restow._scheduler_model.plugins.inter_pod_affinity import InterPodAffinity
from restow._scheduler_model.plugins.node_affinity import NodeAffinity
from restow._scheduler_model.plugins.pod_topology_spread import PodTopologySpread
from restow._scheduler_model.plugins.taint_toleration import TaintToleration
from restow._scheduler_model.plugins.usage import usage
from restow._scheduler_model.plugins.volume_binding import VolumeBinding
from restow._scheduler_model.preemption.search import DefaultPreemption

# In kube-scheduler's order, which decides the reason that a node reports.
DEFAULTS: tuple[type[Plugin], ...] = (
    lifecycle.SchedulingGates,
    lifecycle.PrioritySort,
    node_filters.NodeUnschedulable,
    node_filters.NodeName,
    TaintToleration,
    NodeAffinity,
    node_filters.NodePorts,
    node_resources.NodeResourcesFit,
    volume_filters.VolumeRestrictions,
    volume_filters.NodeVolumeLimits,
    VolumeBinding,
    volume_filters.VolumeZone,
    PodTopologySpread,
    InterPodAffinity,
    DynamicResources,
    DefaultPreemption,
    node_resources.NodeResourcesBalancedAllocation,
    ImageLocality,
    lifecycle.DefaultBinder,
    node_filters.NodeDeclaredFeatures,
)
DEFAULT_WEIGHTS = {
    "TaintToleration": 3,
    "NodeAffinity": 2,
    "PodTopologySpread": 2,
    "InterPodAffinity": 2,
    "DynamicResources": 2,
}
# These have nothing to say of a pod whose shape `is_plain`, so a prediction skips them for it.
IDLE_FOR_PLAIN_PODS: tuple[type[Plugin], ...] = (
    node_filters.NodePorts,
    volume_filters.VolumeRestrictions,
    volume_filters.NodeVolumeLimits,
    VolumeBinding,
    volume_filters.VolumeZone,
    DynamicResources,
    node_filters.NodeDeclaredFeatures,
)
# Built in, but in no profile unless a configuration names them.
OPTIONAL: tuple[type[Plugin], ...] = (
    legacy.NodeLabel,
    legacy.NodePreferAvoidPods,
    legacy.SelectorSpread,
    legacy.ServiceAffinity,
    usage,
)

BUILT_IN = {plugin.__name__: plugin for plugin in (*DEFAULTS, *OPTIONAL)}


def _fault(plugin: type[Plugin]) -> str | None:
    if taken := [name for name in plugin.__struct_fields__ if hasattr(Plugin, name)]:
        return f"can't have a field called {taken[0]}, as Plugin uses that name"
    acts = any(map(plugin.defines, POINTS.values()))
    return None if acts else f"must define one of {', '.join(POINTS.values())}"


find_plugin = Registry("restow.scheduler_plugins", Plugin, BUILT_IN, _fault).get


def default_plugins() -> list[Plugin]:
    return [plugin() for plugin in DEFAULTS]
