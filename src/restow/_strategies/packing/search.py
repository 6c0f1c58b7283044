"""Choose the nodes that stay: the cheapest set that holds every pod, then the fewest moves.

A greedy cover by sums of room gives the first set, and local search improves it. A packing checks
each set. The search is bounded by steps, not time, so a cluster always gives the same answer.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, combinations, islice

import numpy as np

from restow._cluster.columns import Mask, Vector
from restow._strategies.packing.assignment import Amounts, PackedPod
from restow._strategies.packing.packer import Packer

_STEPS_FOR_PRICE = 12_000
_STEPS_FOR_MOVES = 3_000
_STEPS_PER_PACKING = 20  # the fixed cost of a packing, before it places any pod
_COVERS_PER_ORDER = 3
_MIN_GAIN_TO_RETRY = 0.02  # the share of the saving that another packing must promise
# An exchange swaps subsets of this many kept and emptied nodes. Up to 8 nodes, all are tried.
_NODES_PER_SIDE, _SUBSETS_PER_SIDE = 24, 301
_GOLDEN = (5**0.5 - 1) / 2
_PRICE_UNITS = 1e9  # whole numbers, so that sums of equal prices are equal


class NodeSetSearch:
    """Chooses which `optional` nodes to keep. `least` holds (amount per node, minimum total)."""

    def __init__(
        self,
        packer: Packer,
        optional: Mask,
        price: Amounts,
        moves: Vector,
        least: Sequence[tuple[Amounts, float]],
    ) -> None:
        self._packer, self._optional, self._moves = packer, optional, moves
        price = price * optional
        self._price: Amounts = np.asarray(np.round(price * _PRICE_UNITS / (price.max() or 1)))
        # Each minimum in `least` is treated as one more resource to cover.
        self._room = np.vstack([packer.room, *(nodes for nodes, _ in least)])
        self._demand = np.append(packer.load.sum(axis=1), [count for _, count in least])[:, None]
        self._stays = np.ones_like(optional)  # the best set so far
        self._packed: list[PackedPod] = []
        self._tried: set[bytes] = set()
        self._value = self._price_per(packer.scarcity)

    def run(self) -> tuple[Mask, list[PackedPod]]:
        scarcity = self._packer.scarcity
        scarcest = np.argsort(-scarcity * self._demand[: len(scarcity), 0])[:2]
        for weights in (scarcity, *np.eye(len(scarcity))[scarcest]):
            if self._spent() < _STEPS_FOR_PRICE / 2:
                self._start_from(self._keep_order(self._price_per(weights)))
        self._improve(_STEPS_FOR_PRICE, cheaper=True)
        if self._spent() < 2 * _STEPS_FOR_PRICE:
            self._improve(self._spent() + _STEPS_FOR_MOVES, cheaper=False)
        return self._stays, self._packed

    def _spent(self) -> int:
        return self._packer.steps + _STEPS_PER_PACKING * len(self._tried)

    def _price_per(self, weights: Amounts) -> Amounts:
        """Return each node's price per unit of room, rounded so that near ties go by moves."""
        room = weights @ self._packer.room
        value = self._price / np.maximum(room, 1e-9 * (room.max() or 1))
        return np.asarray(np.round(np.log1p(value) * 100))

    def _keep_order(self, value: Amounts) -> Vector:
        order = np.lexsort((-self._moves, value))
        return np.asarray(order[self._optional[order]])

    def _start_from(self, order: Vector) -> None:
        """Keep just enough nodes, in this order. If pods can't leave some others, add those."""
        needed = ~self._optional
        for _ in range(_COVERS_PER_ORDER):
            cover = self._cover(needed, order)
            stays = self._try(cover, np.inf)
            if stays is None or (stays == cover).all():
                return
            # On a large cluster one packing uses most of the steps, so retry only for a big gain.
            excess = self._price @ (stays & ~cover) / (self._price @ ~cover)
            if excess < _MIN_GAIN_TO_RETRY and self._spent() > _STEPS_FOR_PRICE / 2:
                return
            needed = needed | (stays & ~cover)

    def _cover(self, needed: Mask, order: Vector) -> Mask:
        order = order[~needed[order]]
        short = self._demand - self._room @ needed[:, None]
        before = np.cumsum(self._room[:, order], axis=1) - self._room[:, order]
        helps = ((before < short) & (self._room[:, order] > 0)).any(axis=0)
        cover = needed.copy()
        cover[order[helps]] = True
        return cover

    def _try(self, cover: Mask, at_most: float) -> Mask | None:
        if (key := np.packbits(cover).tobytes()) in self._tried:
            return None
        self._tried.add(key)
        packed = self._packer.pack(cover, self._price, at_most)
        if packed and self._cost(packed[0]) < self._cost(self._stays):
            self._stays, self._packed = packed
        return packed and packed[0]

    def _cost(self, stays: Mask) -> tuple[float, int]:
        return float(self._price @ stays), int(self._moves @ ~stays)

    def _improve(self, steps: int, *, cheaper: bool) -> None:
        best = None
        while best is not self._stays and self._spent() < steps:
            best = self._stays
            for cover in self._exchanges(best, cheaper=cheaper):
                self._try(cover, self._cost(best)[0])
                if best is not self._stays or self._spent() >= steps:
                    break

    def _exchanges(self, stays: Mask, *, cheaper: bool) -> Iterator[Mask]:
        """Yield better sets that have enough room, and differ from this one by a few nodes."""
        order = self._keep_order(self._value)
        leaving = _subsets(order[stays[order]][::-1])
        returning = _subsets(order[~stays[order]])

        def sums(per_node: Amounts | Vector) -> Iterator[Amounts]:
            return (members @ per_node[nodes] for nodes, members in (leaving, returning))

        def change(per_node: Amounts | Vector) -> Amounts:
            lost, gained = sums(per_node)
            return np.asarray(gained[columns] - lost[rows])

        # Each exchange pairs an entry of `leaving` (`rows`) with one of `returning` (`columns`).
        lost, gained = sums(self._price)
        rows, columns = (gained < lost[:, None] if cheaper else gained == lost[:, None]).nonzero()
        for room, demand in zip(self._room, self._demand[:, 0], strict=True):
            enough = room @ stays + change(room) >= demand
            rows, columns = rows[enough], columns[enough]
        price, moves = change(self._price), -change(self._moves)
        found = np.flatnonzero(cheaper | (moves < 0))
        found = found[np.lexsort((moves[found], price[found]))]
        # The cheapest sets fail most often, so try them all evenly, in a golden-ratio sequence.
        for each in found[np.argsort(np.arange(len(found)) * _GOLDEN % 1, kind="stable")]:
            cover, row, column = stays.copy(), rows[each], columns[each]
            cover[leaving[0][leaving[1][row] > 0]] = False
            cover[returning[0][returning[1][column] > 0]] = True
            yield cover


def _subsets(nodes: Vector) -> tuple[Vector, Amounts]:
    """Return the first few nodes, and their smallest subsets as rows of 0 and 1."""
    nodes = nodes[:_NODES_PER_SIDE]
    return nodes, _smallest_subsets(len(nodes))


@cache
def _smallest_subsets(count: int) -> Amounts:
    by_size = chain.from_iterable(combinations(range(count), size) for size in range(count + 1))
    subsets = list(islice(by_size, _SUBSETS_PER_SIDE))
    members = np.zeros((len(subsets), count))
    for row, subset in zip(members, subsets, strict=True):
        row[list(subset)] = 1
    return members
