"""Pods that are already Pending will take room before any replacement does."""

from msgspec.structs import replace

from restow._cluster.pod import Pod
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState
from restow._scheduling.profiles import Schedulers


def book_pending(state: ClusterState, schedulers: Schedulers) -> list[Pod]:
    """Put each that fits on its likeliest node, in the scheduler's order, and return those."""
    waiting = [pod for pod in state.pods_on("") if pod.live and not pod.shape.gates]
    waiting.sort(key=lambda pod: (-(pod.shape.priority or 0), pod.created, pod.key))
    hopeless: set[Shape] = set()
    booked = []
    for pod in waiting:
        node = pod.status.nominated_node
        if node not in state.nodes.index:
            if pod.shape in hopeless or pod.problem:
                continue
            profile = schedulers.profile(pod.shape.scheduler_name)
            feasible = profile.feasible(pod, state)
            if not feasible.any():
                hopeless.add(pod.shape)
                continue
            node = state.nodes.names[profile.best(pod, state, feasible)[0]]
        booked.append(replace(pod, node=node))
        state.put("Pod", booked[-1])
    return booked
