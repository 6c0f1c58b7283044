"""The reasons for which the model can't tell where a pod will go."""

from restow._cluster.placement import PodTerm, TermKind
from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._cluster.storage import Claim
from restow._scheduler_model.devices.fitting import device_doubt
from restow._scheduler_model.volumes.claims import CLAIM, CLASS, volume_of


def why_unknown(pod: Pod, state: ClusterState) -> str | None:
    """Say why the model can't tell where an unbound pod will go, or return None."""
    # Only a replacement gets the template's nodeName. A real unbound pod predates it.
    if pod.origin and (node := named_node(pod, state)):
        return f"its template sets nodeName to {node}, so no scheduler places it"
    return why_not_tried(pod) or unmodelled(pod, state) or unread_volume(pod, state)


def why_not_tried(pod: Pod) -> str | None:
    """Say why no node is tried for the pod at all, or return None."""
    if pod.problem:
        return f"it can't be understood: {pod.problem}"
    if pod.shape.gates:
        return f"it waits for its scheduling gates: {', '.join(pod.shape.gates)}"
    return None


def unmodelled(pod: Pod, state: ClusterState) -> str | None:
    """Name a rule that the real scheduler applies to this pod, and that the model can't."""
    if doubt := device_doubt(pod, state):
        return doubt
    if pod.shape.in_pod_group:
        return "it is scheduled with its pod group, which is not modelled"
    if "Namespace" in state.unread and any(map(_needs_namespace_labels, pod.shape.terms)):
        return "its affinity selects namespaces by label, and namespaces were not read"
    return None


def _needs_namespace_labels(term: PodTerm) -> bool:
    selector = term.pods.namespace_selector
    keys = {each.key for each in selector.requirements} if selector else set()
    return term.kind is not TermKind.PREFERENCE and bool(keys - {"kubernetes.io/metadata.name"})


def unread_volume(pod: Pod, state: ClusterState) -> str | None:
    """Name a volume of the pod that was not read, and so may tie it to any node or zone."""
    volumes = pod.shape.volumes
    for name in volumes.claims:
        claim = state.get(CLAIM, Claim, name.namespace, name.name)
        if claim is None:
            return f"its claim {name.name} was not read"
        if claim.volume_name and not volume_of(claim, state):
            return f"the volume of its claim {name.name} was not read"
    if volumes.ephemeral and CLASS in state.unread:
        return f"the storage class of its volume {volumes.ephemeral[0].name} was not read"
    return None


def named_node(pod: Pod, state: ClusterState) -> str:
    """Return the `nodeName` in the template of the pod's controller, which skips the scheduler."""
    controller = state.controller_of(pod.shape)
    return controller.node_name if controller else ""
