"""What the loss of one node costs, worked out in a trial that touches only the displaced pods.

It gives the same answer as a whole simulation with no policy and no other change, which counts
every workload of the cluster before and after.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from restow._cluster.placement import tolerated
from restow._cluster.pod import Pod
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState
from restow._planning.landing.comeback import replaced_once_gone
from restow._planning.landing.pending import left_pending
from restow._planning.landing.replacement import next_shape
from restow._planning.plan import LeftPending
from restow._scheduler_model.profiles import Schedulers
from restow._simulation.availability import (
    Availability,
    Replicas,
    is_replica,
    severity,
    workload_of,
)
from restow._simulation.nodes import UNREACHABLE
from restow._simulation.pods import SimulatedCluster
from restow._simulation.sure_places import SurePlaces

_Placed = tuple[tuple[LeftPending, ...], list[Pod]]


class Loss(NamedTuple):
    workloads: Sequence[Replicas]  # those that lose an available replica
    pending: tuple[LeftPending, ...]


class NodeLosses:
    def __init__(self, state: ClusterState, schedulers: Schedulers, now: float) -> None:
        self._state, self._schedulers, self._now = state, schedulers, now
        self._before = Availability(state).before
        self._sure = SurePlaces(state, schedulers, now)

    def of(self, name: str) -> Loss:
        """Lose one node. The state is left as it was."""
        state, is_sure = self._state, self._all_find_room(name)
        with state.trial():
            cluster = SimulatedCluster(state, self._schedulers, self._now, counts=False)
            cluster.lose_node(name)
            assumed: _Placed = (), list(filter(is_replica, state.pods_on("")))
            pending, started = assumed if is_sure else self._place(cluster)
            gained = Counter(workload_of(state, pod) for pod in started)
        stopped: dict[str, list[str]] = {}
        for pod in (each.pod for each in cluster.displacements):
            if pod.key not in cluster.started and self._serves(pod):
                stopped.setdefault(workload_of(state, pod), []).append(pod.node)
        workloads = []
        for key, nodes in stopped.items():
            worst, where = self._before[key] - len(nodes), tuple(sorted(set(nodes)))
            workloads.append(Replicas(key, self._before[key], worst, worst + gained[key], where))
        return Loss(sorted(workloads, key=severity), pending)

    def _place(self, cluster: SimulatedCluster) -> _Placed:
        """Run the scheduler. Return the pods that it leaves Pending, and those that now serve."""
        state = self._state
        cluster.settle()
        pending = left_pending(state, self._schedulers, (it.pod for it in cluster.displacements))
        started = (state.pod(*key.split("/", 1)) for key in cluster.started)
        return pending, [pod for pod in started if pod and self._serves(pod)]

    def _all_find_room(self, name: str) -> bool:
        """Whether each replacement is sure to get a Ready node, so that none need be placed."""
        state = self._state
        pods = [it for it in state.pods_on(name) if it.live and not it.shape.goes_with_node]
        # A pod that is replaced only once it has gone stays Terminating on a lost node.
        pods = [pod for pod in pods if not replaced_once_gone(pod)]
        # The lost node and each other displaced pod can each take away one of a pod's places.
        return not state.pods_on("") and all(
            self._is_easy_to_place(next_shape(pod, state)) and self._sure.of(pod) > len(pods)
            for pod in pods
        )

    def _is_easy_to_place(self, shape: Shape) -> bool:
        """Whether the pod has no volume or device claim, and tolerates no node that is down."""
        nodes = self._state.nodes
        if shape.volumes.claims or shape.volumes.ephemeral or shape.device_claims:
            return False
        if all(tolerated(taint, shape.tolerations) for taint in UNREACHABLE):
            return False
        return not np.count_nonzero(nodes.tolerated_by(shape.tolerations) & ~nodes.ready)

    def _serves(self, pod: Pod) -> bool:
        nodes = self._state.nodes
        on_ready_node = pod.node in nodes.index and bool(nodes.ready[nodes.index[pod.node]])
        return pod.ready and pod.live and on_ready_node and is_replica(pod)
