"""Reasons to doubt a move that the scheduler's filters and scores allow."""

from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._cluster.storage import Claim
from restow._planning.workloads import Workload
from restow._scheduler_model.unknowns import named_node, unmodelled
from restow._scheduler_model.volumes.claims import CLAIM, volume_of


def doubt_about(pod: Pod, workload: Workload | None, state: ClusterState) -> str | None:
    """Say why it can't be predicted where the pod's replacement lands, or return None."""
    if workload and workload.rolling:
        return f"{workload.name} is in mid-rollout, so its next pod may differ"
    if (named := named_node(pod, state)) and named != pod.node:
        return f"its template sets nodeName to {named}, so no scheduler checks that it fits"
    return unmodelled(pod, state)


def shared_disk(pod: Pod, state: ClusterState) -> str | None:
    """Name a ReadWriteOnce volume of the pod that another pod keeps attached to its node."""
    for name in pod.shape.volumes.claims:
        claim = state.get(CLAIM, Claim, name.namespace, name.name)
        volume = claim and volume_of(claim, state)
        if not (volume and volume.csi and volume.offer.access_modes == ("ReadWriteOnce",)):
            continue
        # An index of claims would take more memory than looking through one node takes time.
        neighbours = [it for it in state.pods_on(pod.node) if name in it.shape.volumes.claims]
        if any(each.live and each.name != pod.name for each in neighbours):
            return f"another pod keeps its ReadWriteOnce claim {name.name} attached to {pod.node}"
    return None
