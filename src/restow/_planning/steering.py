"""Predict with the steering taint where a run would put it."""

from msgspec.structs import replace

from restow._cluster.placement import STEERING_TAINT
from restow._cluster.state import ClusterState


def steered_nodes(state: ClusterState) -> set[str]:
    return {node.name for node in state.nodes.records if STEERING_TAINT in node.taints}


def steer(state: ClusterState, hot: set[str]) -> None:
    """Leave the taint on exactly these nodes of the working state."""
    nodes = state.nodes
    for name in hot ^ steered_nodes(state):
        node = nodes.records[nodes.index[name]]
        taints = [each for each in node.taints if each != STEERING_TAINT]
        state.put("Node", replace(node, taints=(*taints, *[STEERING_TAINT] * (name in hot))))
