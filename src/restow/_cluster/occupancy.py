"""What the pods on each node add up to, kept current as pods come and go."""

from array import array
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import TypeVar

import msgspec
import numpy as np

from restow._cluster.columns import Vector
from restow._cluster.pod import FINISHED, Pod
from restow._cluster.quantity import CPU, MEMORY
from restow._cluster.requests import Footprint
from restow._cluster.shape import Shape
from restow._cluster.values import Recent
from restow._cluster.versions import Version

_CHANGES_KEPT = 4096
_TALLIES_KEPT = 64
_CACHED_AT_MOST = 64
_FOOTPRINTS_KEPT = 512
_FORMULAS_KEPT = 96

_T = TypeVar("_T")

# A formula takes the indexes of some nodes, and gives a value for each. It may depend on the node's
# entries in `requested` and `scored`, and on nothing else that changes.
Formula = Callable[[Vector], Vector]


class PodChange(msgspec.Struct, frozen=True, gc=False):
    """Records that a pod came to a node (1) or left it (-1).

    `present` is the change if terminating pods count, and `live` the change if they don't.
    """

    shape: Shape
    node: int
    present: int
    live: int
    pod: Pod


@dataclass(slots=True)
class _ByNode:
    formula: Formula
    values: Vector
    turnover: int


@dataclass(slots=True)
class _Tally:
    counts: Vector
    size: int
    revision: int


# Memory views of columns, each with the amount that one pod adds. Through a view, one entry changes
# twice as fast as in NumPy.
_Steps = list[tuple[memoryview, int]]


class Occupancy:
    """Sums over bound pods that have not finished. Callers must not change the arrays.

    `requested` and `scored` count terminating pods, as kube-scheduler does; `live` doesn't.
    """

    def __init__(self, index: dict[str, int], version: Version, revision: int = 0) -> None:
        self.index, self.version = index, version
        self.requested: defaultdict[str, Vector] = defaultdict(self._zeros)
        self.live: defaultdict[str, Vector] = defaultdict(self._zeros)
        self.scored = {CPU: self._zeros(), MEMORY: self._zeros()}
        self._steps = Recent(_FOOTPRINTS_KEPT)
        self.revision = revision  # goes up with each change
        self._changes: list[PodChange] = []
        self._by_node = Recent(_FORMULAS_KEPT)
        self._turnover = 0  # goes up with each change to `requested` and `scored`
        self._turned_over = array("q")  # the node of each of the latest of those
        self._tallies: OrderedDict[Hashable, _Tally] = OrderedDict()
        self._cache = Recent(_CACHED_AT_MOST)

    def cached(self, key: Hashable, compute: Callable[[], _T]) -> _T:
        """Cache a value that depends on pods. Its user must update it from `changes_since`."""
        return self._cache.recall(key, compute)

    def fill(self, pods: Iterable[Pod]) -> None:
        """Count many pods at once, before any change is recorded."""
        alike: defaultdict[tuple[Footprint, Footprint | None], list[int]] = defaultdict(list)
        for pod in pods:
            at = self.index.get(pod.node)
            if at is not None and not pod.finished:
                alike[pod.footprint, None if pod.terminating else pod.shape.footprint].append(at)
        for (footprint, asked), places in alike.items():
            where, held = np.array(places), footprint.under(self.version)
            for name, amount in held.requests.items():
                np.add.at(self.requested[name], where, amount)
            for name, column in self.scored.items():
                np.add.at(column, where, held.scored_when_placed.get(name, 0))
            for name, amount in asked.requests.items() if asked else ():
                np.add.at(self.live[name], where, amount)

    def carry_over(self, earlier: "Occupancy") -> None:
        """Copy the sums of the nodes that `earlier` has too."""
        kept = [name for name in self.index if name in earlier.index]
        here = np.array([self.index[name] for name in kept], dtype=np.int64)
        there = np.array([earlier.index[name] for name in kept], dtype=np.int64)
        for sums in ("requested", "live", "scored"):
            for name, column in getattr(earlier, sums).items():
                getattr(self, sums)[name][here] = column[there]

    def change(self, pod: Pod, present: int, live: int) -> None:
        at = self.index.get(pod.node)
        if at is None or pod.phase in FINISHED:
            return
        if present:
            footprint = pod.footprint
            for cells, amount in (self._steps.get(footprint) or self._steps_of(footprint))[0]:
                cells[at] += present * amount
            self._turnover += 1
            self._turned_over.append(at)
        if live:
            footprint = pod.shape.footprint
            for cells, amount in (self._steps.get(footprint) or self._steps_of(footprint))[1]:
                cells[at] += live * amount
        self.revision += 1
        self._changes.append(PodChange(pod.shape, at, present, live, pod))
        if len(self._changes) > 2 * _CHANGES_KEPT:
            del self._changes[:_CHANGES_KEPT], self._turned_over[:-_CHANGES_KEPT]

    def changes_since(self, revision: int) -> list[PodChange] | None:
        """Return the changes after that revision, or None if they are no longer all on record."""
        first = len(self._changes) - (self.revision - revision)
        return self._changes[first:] if first >= 0 else None

    def by_node(self, key: Hashable, prepare: Callable[[], Formula]) -> Vector:
        """Return a formula's values for all nodes, working out again only those that have changed.

        The formula is prepared once for each key. The array is valid until the next change.
        """
        cached: _ByNode | None = self._by_node.get(key)
        if cached is None:
            formula, everywhere = prepare(), np.arange(len(self.index))
            cached = self._by_node.keep(key, _ByNode(formula, formula(everywhere), self._turnover))
        elif missed := self._turnover - cached.turnover:
            if missed <= min(len(self._turned_over), len(self.index) // 2):
                where = np.frombuffer(self._turned_over[-missed:], np.int64)
                cached.values[where] = cached.formula(where)
            else:
                cached.values = cached.formula(np.arange(len(self.index)))
            cached.turnover = self._turnover
        return cached.values

    def tally(
        self,
        key: Hashable,
        pods: Callable[[], Iterable[Pod]],
        counts_shape: Callable[[Shape], bool],
        *,
        terminating: bool,
    ) -> Vector:
        """Count a set of pods on each node, and cache that under `key`.

        `pods` lists the set, and `counts_shape` tells if a pod that comes or goes belongs to it.
        The array is valid until the next change.
        """
        key = (key, terminating)
        tally = self._tallies.get(key)
        # Replaying one change costs about as much as counting eight pods afresh.
        cheap = tally is not None and 8 * (self.revision - tally.revision) <= tally.size + 64
        missed = self.changes_since(tally.revision) if tally and cheap else None
        if tally is None or missed is None:
            tally = self._tallies[key] = self._count(pods(), terminating)
        else:
            for change in missed:
                step = change.present if terminating else change.live
                if step and counts_shape(change.shape):
                    tally.counts[change.node] += step
            tally.revision = self.revision
        self._tallies.move_to_end(key)
        if len(self._tallies) > _TALLIES_KEPT:
            self._tallies.popitem(last=False)
        return tally.counts

    def forget_tallies(self) -> None:
        self._tallies.clear()

    def _steps_of(self, footprint: Footprint) -> tuple[_Steps, _Steps]:
        """Return what such a pod adds to `requested` and `scored`, and what it adds to `live`."""
        held = footprint.under(self.version)
        present = [(self.requested[name].data, amount) for name, amount in held.requests.items()]
        present += [(it.data, held.scored_when_placed.get(n, 0)) for n, it in self.scored.items()]
        live = [(self.live[name].data, amount) for name, amount in footprint.requests.items()]
        return self._steps.keep(footprint, (present, live))

    def _count(self, pods: Iterable[Pod], terminating: bool) -> _Tally:
        index = self.index
        places = [
            at
            for pod in pods
            if (at := index.get(pod.node)) is not None
            and pod.phase not in FINISHED
            and (terminating or not pod.terminating)
        ]
        counts = np.bincount(np.array(places, dtype=np.int64), minlength=len(index))
        return _Tally(counts, len(places), self.revision)

    def _zeros(self) -> Vector:
        return np.zeros(len(self.index), dtype=np.int64)
