"""What the pods below some priority hold on each node, kept current as pods come and go."""

from collections.abc import Iterable

from restow._cluster.cohorts import Query
from restow._cluster.columns import Mask, Vector
from restow._cluster.occupancy import Occupancy
from restow._cluster.pod import Pod
from restow._cluster.quantity import PODS
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState


def priority_of(pod: Pod) -> int:
    return pod.shape.priority or 0


def outranked_by(priority: int, state: ClusterState) -> "Outranked":
    outranked = state.occupancy.cached(("outranked", priority), lambda: Outranked(priority, state))
    outranked.catch_up()
    return outranked


class Outranked:
    """The pods below one priority, and their requests by node. It is valid until nodes change."""

    def __init__(self, priority: int, state: ClusterState) -> None:
        self._priority, self._state = priority, state
        self._sums = self._count()
        self._revision = state.occupancy.revision

    @property
    def present(self) -> Mask:
        return self.held(PODS) > 0

    def held(self, resource: str) -> Vector:
        return self._sums.requested[resource]

    def on(self, node: int) -> list[Pod]:
        pods = self._state.pods_on(self._state.nodes.names[node])
        return [pod for pod in pods if self._below(pod.shape) and not pod.finished]

    def hosting(self, queries: Iterable[Query]) -> Mask:
        """Return the nodes that host an outranked pod which matches one of the queries."""
        cohorts = (cohort for query in queries for cohort in self._state.cohorts.find(query))
        lower = (cohort for cohort in cohorts if self._below(cohort.shape))
        return self._state.nodes.named(pod.node for cohort in lower for pod in cohort.pods)

    def catch_up(self) -> None:
        occupancy = self._state.occupancy
        missed = occupancy.changes_since(self._revision)
        if missed is None:
            self._sums = self._count()
        elif nodes := list({each.node for each in missed if self._below(each.shape)}):
            for column in self._sums.requested.values():
                column[nodes] = 0
            self._sums.fill(pod for node in nodes for pod in self.on(node))
        self._revision = occupancy.revision

    def _count(self) -> Occupancy:
        sums = Occupancy(self._state.nodes.index, self._state.version)
        lower = (cohort for cohort in self._state.cohorts if self._below(cohort.shape))
        sums.fill(pod for cohort in lower for pod in cohort.pods)
        return sums

    def _below(self, shape: Shape) -> bool:
        return (shape.priority or 0) < self._priority
