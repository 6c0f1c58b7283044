"""The cluster as the scheduler will see it when an evicted pod's replacement arrives."""

from msgspec import Struct

from restow._cluster.columns import has_any
from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._planning.landing.pending import Backlog
from restow._planning.plan import Order
from restow._scheduler_model.placing import Placement, Placer
from restow._scheduler_model.preemption.outranked import priority_of
from restow._stored.release import as_released


class Departure(Struct, frozen=True):
    placement: Placement  # the scheduler's answer for the replacement
    old_pod_gone: bool
    preempts: bool = False  # nothing is feasible, and the scheduler would make room by force


def depart(
    state: ClusterState,
    pod: Pod,
    replacement: Pod,
    placer: Placer,
    order: Order,
    backlog: Backlog | None = None,
    first: bool = False,
) -> Departure:
    """Release, terminate or delete the old pod, and place the new one. Call this in a trial.

    `order` and `first` decide which of those holds when the scheduler first finds it a node.
    """
    if first:
        state.put("Pod", as_released(pod))
    elif order is Order.BEFORE:
        placement = placer.try_place(replacement, state)
        # A migration never targets its own node.
        placement.feasible &= ~state.nodes.named([pod.node])
        return Departure(placement, old_pod_gone=False)
    elif order is not Order.ONCE_GONE:
        state.set_terminating(pod)
    if first or order is not Order.ONCE_GONE:
        placement = placer.try_place(replacement, state)
        if has_any(placement.feasible):
            return Departure(placement, old_pod_gone=False)
        # The scheduler doesn't wait for the old pod to go before it preempts.
        if (preempts := placement.preempts()) or first:
            return Departure(placement, old_pod_gone=False, preempts=preempts)
    state.delete("Pod", pod.namespace, pod.name)
    if backlog:
        # A replacement that is already in the queue goes ahead of those it outranks.
        backlog.admit(pod.node, None if order is Order.ONCE_GONE else priority_of(replacement))
    placement = placer.try_place(replacement, state)
    return Departure(placement, old_pod_gone=True, preempts=placement.preempts())
