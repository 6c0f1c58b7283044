"""The cluster as the scheduler will see it when an evicted pod's replacement arrives."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._planning.landing.pending import Backlog
from restow._planning.plan import Order
from restow._scheduler_model.placing import Placement, Placer
from restow._scheduler_model.preemption.outranked import priority_of
from restow._stored.release import as_released


class Departure(NamedTuple):
    placement: Placement  # the scheduler's answer for the replacement
    old_pod_gone: bool
    preempts: bool = False  # nothing is feasible, and the scheduler would make room by force


@contextmanager
def departure(
    state: ClusterState,
    pod: Pod,
    replacement: Pod,
    placer: Placer,
    order: Order,
    backlog: Backlog | None = None,
    first: bool = False,
) -> Iterator[Departure]:
    """Open a trial in which the old pod is released, terminating or gone, and place the new one.

    `order` and `first` decide which of those holds when the scheduler first finds it a node.
    """

    def attempt(*, gone: bool) -> Departure:
        placement = placer.try_place(replacement, state)
        return Departure(placement, gone, placement.preempts())

    with state.trial():
        scene = None
        if first:
            state.put("Pod", as_released(pod))
            scene = attempt(gone=False)
        elif order is Order.BEFORE:
            scene = Departure(placer.try_place(replacement, state), old_pod_gone=False)
            # A migration never targets its own node.
            scene.placement.feasible &= ~state.nodes.named([pod.node])
        elif order is not Order.ONCE_GONE:
            state.set_terminating(pod)
            early = attempt(gone=False)
            # The scheduler doesn't wait for the old pod to go before it preempts.
            scene = early if early.preempts or early.placement.feasible.any() else None
        if scene is None:
            state.delete("Pod", pod.namespace, pod.name)
            if backlog:
                # A replacement that is already in the queue goes ahead of those it outranks.
                rank = None if order is Order.ONCE_GONE else priority_of(replacement)
                backlog.admit(pod.node, rank)
            scene = attempt(gone=True)
        yield scene
