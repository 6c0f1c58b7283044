"""What keeps a replacement on one node, though the scheduler knows nothing of it."""

from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._cluster.storage import Claim, PersistentVolume


def named_node(pod: Pod, state: ClusterState) -> str:
    """The `nodeName` of its controller's template: such a pod never meets the scheduler."""
    controller = state.controller_of(pod.shape)
    template = controller.template() if controller else None
    return template.node_name if template else ""


def shared_disk(pod: Pod, state: ClusterState) -> str | None:
    """A disk that attaches to one node at a time, and that a neighbour keeps on this one."""
    for name in pod.shape.volumes.claims:
        claim = state.get("PersistentVolumeClaim", Claim, name.namespace, name.name)
        volume = claim and state.get("PersistentVolume", PersistentVolume, "", claim.volume_name)
        if not (volume and volume.csi and volume.access_modes == ("ReadWriteOnce",)):
            continue
        neighbours = (each for each in state.matching(name) if each.node == pod.node)
        if any(each.live and each.name != pod.name for each in neighbours):
            return f"another pod keeps its ReadWriteOnce claim {name.name} attached to {pod.node}"
    return None
