"""Assign pods to nodes, and make room for one more by local search: moving or swapping pods."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from restow._cluster.columns import Mask, Vector
from restow._cluster.pod import Pod

# A row for each resource, and a column for each node or pod.
Amounts = NDArray[np.float64]

_NODES_TRIED: Final = 8


@dataclass(frozen=True, slots=True, eq=False)
class Replicas:
    """Says where a spread-out workload is: the node of each pod, and the domain of each node."""

    homes: dict[Pod, int]
    code: Vector  # -1 for a node that is in no domain


class OwnRule(NamedTuple):
    """Describes an anti-affinity or, with `max_skew`, a spread that counts only its own pods."""

    homes: dict[Pod, int]
    code: Vector
    domains: int
    max_skew: int | None


class Confinement(NamedTuple):
    """Keeps a pod inside one domain, or in any other."""

    code: Vector
    domain: int
    inside: bool

    def mask(self) -> Mask:
        there: Mask = self.code == self.domain
        return there if self.inside else ~there & (self.code >= 0)


@dataclass(frozen=True, slots=True, eq=False)
class Group:
    """Holds pods that may have to move, and that have the same shape and measured usage."""

    pods: list[Pod]
    need: Amounts  # one column
    allowed: Mask  # the nodes that pass the filters which no move can change
    inter_pod: bool  # host ports, spread or (anti-)affinity tie its place to that of other pods
    needs_placer: bool  # each placement must be checked by the placer and the other strategies
    replicas: Replicas | None  # set if the packing itself must keep its workload apart
    rule: OwnRule | None  # set if the packing itself keeps to its only inter-pod rule


@dataclass(slots=True)
class PackedPod:
    pod: Pod
    group: Group
    node: int
    bounds: tuple[Confinement, ...] = ()
    _allowed: Mask | None = None

    @property
    def allowed(self) -> Mask:
        if self._allowed is None:
            self._allowed = reduce(and_, (each.mask() for each in self.bounds), self.group.allowed)
        return self._allowed


def has_room(free: Amounts, need: Amounts) -> Mask:
    fits: Mask = np.logical_and.reduce(free >= need)
    return fits


class Assignment:
    """Maps pods to nodes. Its methods take `free`, the room left with all these pods in place."""

    MOST_PODS: Final = 256  # an exchange compares each pod of a node with all of them

    def __init__(self, packed: Sequence[PackedPod], scarcity: Amounts) -> None:
        self.at: Vector = np.array([entry.node for entry in packed], dtype=np.int64)
        self.needs = np.concatenate(
            [np.zeros((len(scarcity), 0)), *(it.group.need for it in packed)], axis=1
        )
        self.allowed: Mask = np.array([entry.allowed for entry in packed], dtype=np.bool_)
        self.movable: Mask = np.ones(len(packed), dtype=np.bool_)  # these may be reassigned
        self._scarcity = scarcity

    def nearest(self, free: Amounts, need: Amounts, among: Mask) -> list[int]:
        """Return the few nodes of `among` that come closest to having room for `need`."""
        nodes = among.nonzero()[0]
        lack = self._scarcity @ np.maximum(need - free.take(nodes, axis=1), 0)
        found: list[int] = nodes[lack.argsort(kind="stable")[:_NODES_TRIED]].tolist()
        return found

    def make_room(self, free: Amounts, need: Amounts, node: int, *, keep: bool = True) -> bool:
        """Say whether moves and swaps make room on the node. With `keep`, take that room."""
        left, at = free.copy(), self.at.copy()
        left[:, node] -= need[:, 0]
        while min(left[:, node].tolist()) < 0:
            if not self._exchange(left, at, node):
                return False
        if keep:
            free[:], self.at = left, at
        return True

    def _exchange(self, free: Amounts, at: Vector, node: int) -> bool:
        """Move or swap the one pod that most reduces what the node lacks, if any does."""
        here = at == node
        ours = (self.movable & here).nonzero()[0]
        if not len(ours):
            return False
        theirs = (self.movable & ~here & self.allowed[:, node]).nonzero()[0]
        gaps = (free.min(axis=0) >= 0).nonzero()[0]
        roomiest = (-self._scarcity @ free.take(gaps, axis=1)).argsort(kind="stable")
        gaps = gaps[roomiest[: self.MOST_PODS]]
        places = np.concatenate([gaps, at[theirs]])
        coming = np.zeros((len(free), len(places)))
        coming[:, len(gaps) :] = self.needs.take(theirs, axis=1)
        freed = self.needs.take(ours, axis=1)[:, :, None] - coming[:, None, :]
        possible = (free.take(places, axis=1)[:, None, :] >= freed).all(axis=0)
        possible &= self.allowed.take(ours, axis=0).take(places, axis=1)
        short = -free[:, node]
        lack = self._scarcity @ np.maximum(short[:, None, None] - freed, 0).reshape(len(free), -1)
        lack[~possible.ravel()] = np.inf
        if not len(lack) or not lack.min() < self._scarcity @ np.maximum(short, 0) * (1 - 1e-9):
            return False
        row, column = divmod(int(lack.argmin()), len(places))
        free[:, node] += freed[:, row, column]
        free[:, places[column]] -= freed[:, row, column]
        at[ours[row]] = places[column]
        if column >= len(gaps):
            at[theirs[column - len(gaps)]] = node
        return True
