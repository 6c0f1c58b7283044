"""Every scheduler plugin by name, and the default profile."""

from restow._base.entry_points import Registry
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState, once_per_shape
from restow._scheduler_model.devices.demand import uses_devices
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
from restow._scheduler_model.volumes.attachments import has_volumes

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
# These have nothing to say of a pod that `is_plain`, so a prediction skips them for it.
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


@once_per_shape
def is_plain(state: ClusterState, shape: Shape) -> bool:
    """Whether a pod needs no attached volume, device, host port or declared feature of a node."""
    is_special = shape.host_ports or shape.needed_features or shape.claims_devices
    return not (is_special or has_volumes(shape) or uses_devices(shape, state))


def default_plugins() -> list[Plugin]:
    return [plugin() for plugin in DEFAULTS]
