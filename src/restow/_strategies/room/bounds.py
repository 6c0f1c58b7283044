"""Choose which nodes and pods MakeRoom's search tries, by cheap bounds on amounts alone."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate, islice
from typing import NamedTuple

import numpy as np

from restow._cluster.columns import Mask, Vector
from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._scheduler_model.devices.room import Holdings, Resource, asked, free
from restow._scheduler_model.preemption.outranked import priority_of

_MOST_NODES = 500
_MOST_STEPS, _MOST_SETS = 400, 60  # in one call of `covers`


class RankedNode(NamedTuple):
    node: int
    fewest: int  # a lower bound on the moves


class NodeRanking:
    """Ranks nodes by a lower bound on the moves that would free them for a pod.

    It counts the pods as they were when it was made, so later it can only overrate a node.
    """

    def __init__(self, state: ClusterState, may_move: Callable[[Pod], bool]) -> None:
        self._state, self._may_move = state, may_move
        self._pods = [pod for pod in state.pods() if pod.node in state.nodes.index and pod.live]
        self.held = Holdings(state).of
        self._holders_cache: dict[Resource, tuple[Vector, Vector, Vector]] = {}
        self._freeable_cache: dict[tuple[Resource, int, bool], tuple[Vector, Vector]] = {}
        resources: set[Resource] = {*state.occupancy.requested}
        for cohort in (each for each in state.cohorts if each.shape.device_claims):
            resources.update(*(asked(state, pod) for pod in islice(cohort.pods, 1)))
        self._largest_free = {name: int(free(state, name).max()) for name in resources}
        self._gone = {name: np.zeros(len(state.nodes), np.int64) for name in resources}

    def leave(self, pod: Pod, step: int = 1) -> None:
        """Note that a pod has left its node, until the current trial is undone."""
        for name, gone in self._gone.items():
            gone[self._state.nodes.index[pod.node]] += step * self.held(pod, name)
        self._state.on_rollback(NodeRanking.leave, self, pod, -step)

    def for_pod(
        self, pod: Pod, among: Mask, blocked: Mask, priority: int, *, direct: bool
    ) -> list[RankedNode]:
        """Rank the nodes, best first. If `direct`, count only pods that have room elsewhere."""
        nodes = np.flatnonzero(among)
        fewest = blocked[nodes].astype(np.int64)
        shortfall = np.zeros(len(nodes))
        hopeless, used_up = np.zeros((2, len(nodes)), np.bool_)
        for name, wanted in asked(self._state, pod).items():
            lacking = np.maximum(wanted - free(self._state, name)[nodes], 0)
            if lacking.any():
                largest, total = self._freeable(name, priority, direct=direct)
                hopeless |= lacking > total[nodes]
                used_up |= lacking > (total - self._gone.get(name, 0))[nodes]
                fewest = np.maximum(fewest, -(-lacking // np.maximum(largest[nodes], 1)))
                shortfall += lacking / wanted
        order = np.lexsort((shortfall, blocked[nodes], fewest, used_up))
        order = order[~hopeless[order]][:_MOST_NODES]
        return list(map(RankedNode, nodes[order].tolist(), fewest[order].tolist()))

    def _freeable(
        self, resource: Resource, priority: int, *, direct: bool
    ) -> tuple[Vector, Vector]:
        """Return, for each node, the most that one move frees and what all moves free."""
        if (resource, priority, direct) not in self._freeable_cache:
            nodes, amounts, priorities = self._holders(resource)
            usable = priorities <= priority
            if direct:
                usable &= amounts <= self._largest_free.get(resource, 0)
            largest, total = np.zeros((2, len(self._state.nodes)), np.int64)
            np.maximum.at(largest, nodes[usable], amounts[usable])
            np.add.at(total, nodes[usable], amounts[usable])
            self._freeable_cache[resource, priority, direct] = largest, total
        return self._freeable_cache[resource, priority, direct]

    def _holders(self, resource: Resource) -> tuple[Vector, Vector, Vector]:
        """Return the node, amount and priority of each movable pod that holds a resource."""
        if resource not in self._holders_cache:
            index = self._state.nodes.index
            rows = (
                (index[pod.node], amount, priority_of(pod))
                for pod in self._pods
                if (amount := self.held(pod, resource)) and self._may_move(pod)
            )
            nodes, amounts, priorities = np.fromiter(rows, np.dtype((np.int64, 3))).T
            self._holders_cache[resource] = nodes, amounts, priorities
        return self._holders_cache[resource]


def covers(
    pods: Sequence[Pod],
    held: Callable[[Pod, Resource], int],
    lacking: Mapping[Resource, int],
    size: int,
) -> list[tuple[Pod, ...]]:
    """Return minimal sets of `size` pods that free what is lacking, by depth-first search."""
    if not (lacking and size):
        return [] if lacking or size else [()]
    amounts = [[held(pod, name) for name in lacking] for pod in pods]
    # For each suffix of the list, the most that one pod frees of each resource.
    best = [*accumulate(reversed(amounts), lambda a, b: list(map(max, a, b)))][::-1]
    steps = iter(range(_MOST_STEPS))

    def extend(chosen: tuple[int, ...], left: list[int]) -> Iterator[tuple[int, ...]]:
        slots, tried = size - len(chosen), set()
        if not slots:
            needed = (any(a + b > 0 for a, b in zip(left, amounts[i], strict=True)) for i in chosen)
            if max(left) <= 0 and all(needed):
                yield chosen
            return
        for at in range(chosen[-1] + 1 if chosen else 0, len(pods) - slots + 1):
            if any(amount > slots * most for amount, most in zip(left, best[at], strict=True)):
                return
            pairs = list(zip(left, amounts[at], strict=True))
            kind = pods[at].shape, *amounts[at]
            if kind in tried or not any(a > 0 and b > 0 for a, b in pairs):
                continue
            if next(steps, None) is None:
                return
            tried.add(kind)
            yield from extend((*chosen, at), [a - b for a, b in pairs])

    found = islice(extend((), list(lacking.values())), _MOST_SETS)
    return [tuple(pods[at] for at in chosen) for chosen in found]
