"""The cluster as the scheduler will see it when an evicted pod's replacement arrives."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from restow._cluster.columns import Mask
from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._planning.landing.pending import Backlog
from restow._planning.plan import Order
from restow._scheduler_model.preemption.outranked import priority_of
from restow._scheduler_model.preemption.search import can_preempt
from restow._scheduler_model.profiles import Profile
from restow._stored.release import as_released


@dataclass(frozen=True, slots=True)
class Departure:
    feasible: Mask
    old_pod_gone: bool
    preempts: bool = False  # nothing is feasible, and the scheduler would make room by force


@contextmanager
def departure(
    state: ClusterState,
    pod: Pod,
    replacement: Pod,
    profile: Profile,
    order: Order,
    backlog: Backlog | None = None,
    first: bool = False,
) -> Iterator[Departure]:
    """Inside, the pod is released, terminating or gone, so scores too are the replacement's."""
    with state.trial():
        if first:
            state.put("Pod", as_released(pod))
            feasible = profile.feasible(replacement, state)
            preempts = not feasible.any() and can_preempt(profile, replacement, state)
            yield Departure(feasible, old_pod_gone=False, preempts=preempts)
        else:
            yield _depart(state, pod, replacement, profile, order, backlog)


def _depart(
    state: ClusterState,
    pod: Pod,
    replacement: Pod,
    profile: Profile,
    order: Order,
    backlog: Backlog | None,
) -> Departure:
    if order is Order.BEFORE:
        # A migration never targets its own node.
        feasible = profile.feasible(replacement, state) & ~state.nodes.named([pod.node])
        return Departure(feasible, old_pod_gone=False)
    late = order is Order.ONCE_GONE
    for gone in (True,) if late else (False, True):
        if gone:
            state.delete("Pod", pod.namespace, pod.name)
            if backlog:
                # A replacement that is already in the queue goes ahead of those it outranks.
                backlog.admit([pod.node], None if late else priority_of(replacement))
        else:
            state.set_terminating(pod)
        feasible = profile.feasible(replacement, state)
        if feasible.any():
            return Departure(feasible, gone)
        # The scheduler doesn't wait for the old pod to go before it preempts.
        if can_preempt(profile, replacement, state):
            return Departure(feasible, gone, preempts=True)
    return Departure(feasible, old_pod_gone=True)
