"""Check that a batch's moves are still valid, and that the budgets have caught up with them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Self

from restow._cluster.node import Node
from restow._cluster.pod import Pod
from restow._cluster.records import Budget
from restow._cluster.state import ClusterState
from restow._kube.cache import Change, WatchCache
from restow._kube.feed import Key
from restow._planning.booking import Booking


class Batch:
    """Inside a `with` block, a batch watches for the changes that would invalidate its moves."""

    def __init__(self, cache: WatchCache, bookings: Sequence[Booking]) -> None:
        self._cache, self._breaks = cache, cache.breaks
        self._state = state = cache.state
        self._nodes = {name: _node(state, name) for each in bookings for name in _nodes_of(each)}
        owners = {owner for each in bookings if (owner := each.pod.shape.owner)}
        siblings = (pod for owner in owners for pod in state.matching(owner))
        self._serving = {(it.namespace, it.name): it for it in siblings if it.ready and it.live}
        self._invalid: set[object] = set()  # owners and nodes whose further moves need a new plan
        self.reached_server = False
        self.sent: list[Pod] = []
        self._budgets: dict[Key, Budget] = {
            (budget.namespace, budget.name): budget
            for each in bookings
            for budget in state.budgets_of(each.pod.shape)
        }

    def __enter__(self) -> Self:
        self._cache.listeners.append(self._notice)
        return self

    def __exit__(self, *_: object) -> None:
        self._cache.listeners.remove(self._notice)

    def still_stands(self, booking: Booking) -> bool:
        """Whether nothing that the move was planned on has changed. If not, it is planned anew."""
        planned, pod = booking.pod, self._state.current(booking.pod)
        if pod is None or pod.terminating or self._cache.breaks != self._breaks:
            return False
        return (
            (pod.node, pod.phase, pod.ready) == (planned.node, planned.phase, planned.ready)
            and pod.shape == planned.shape
            and self._invalid.isdisjoint((pod.shape.owner or pod.uid, pod.node))
            and all(_node(self._state, name) == self._nodes[name] for name in _nodes_of(booking))
        )

    def made(self, pod: Pod) -> None:
        self._serving.pop((pod.namespace, pod.name), None)
        self.sent.append(pod)

    def fell_through(self, pod: Pod) -> None:
        """Invalidate the later moves of the pod's workload and node, which counted on this one."""
        self._invalid.update((pod.shape.owner or pod.uid, pod.node))

    def budgets_agree(self, replaced: set[str]) -> bool:
        """Whether each budget counts the replacements of the pods with these UIDs."""
        lost: dict[Key, int] = defaultdict(int)
        for pod in self.sent:
            for budget in self._state.budgets_of(pod.shape):
                lost[budget.namespace, budget.name] += pod.ready and pod.uid not in replaced
                if budget.stale or pod.name in budget.disrupted_pods:
                    return False
        return all(
            latest.healthy >= self._budgets[key].healthy - count
            for key, count in lost.items()
            if key in self._budgets
            and (latest := self._state.get("PodDisruptionBudget", Budget, *key))
        )

    def _notice(self, change: Change) -> None:
        served = (
            self._serving.get((change.namespace, change.name)) if change.kind == "Pod" else None
        )
        pod = change.record if isinstance(change.record, Pod) else None
        if served and not (pod and pod.uid == served.uid and pod.ready and pod.live):
            self._invalid.add(served.shape.owner)


def _nodes_of(booking: Booking) -> list[str]:
    fenced = (name for name, _ in booking.move.fences)
    return [name for name in (booking.pod.node, booking.move.booked_on, *fenced) if name]


def _node(state: ClusterState, name: str) -> Node | None:
    return state.get("Node", Node, "", name)
