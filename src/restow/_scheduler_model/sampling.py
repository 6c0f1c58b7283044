"""Where a pod lands when kube-scheduler scores only a window of the feasible nodes.

The scheduler walks its node order from a start that can't be seen, until it has enough feasible
nodes. Here that circle is cut into blocks, and a window is a run of whole blocks. Every node is
then in equally many windows, and a window is judged from its blocks' best nodes alone.
"""

from functools import lru_cache
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from restow._cluster.columns import Mask, NodeColumns, Vector
from restow._cluster.node import Node
from restow._cluster.placement import REGION, ZONE
from restow._scheduler_model.framework import IGNORED, Attempt
from restow._scheduler_model.scoring import Scorer, Scorers

Chances = NDArray[np.float64]

ALWAYS_SCORED = 100  # kube-scheduler's minFeasibleNodesToFind
_WINDOWS = 64
_FEWEST_BLOCKS_A_WINDOW = 4
# The scheduler reads these before their successors.
BETA_LABELS = {
    REGION: "failure-domain.beta.kubernetes.io/region",
    ZONE: "failure-domain.beta.kubernetes.io/zone",
}


def sample_size(node_count: int, percentage: int) -> int:
    """How many feasible nodes the scheduler looks for. A percentage of 0 adapts to the cluster."""
    percentage = percentage or max(5, 50 - node_count // 125)
    return min(node_count, max(ALWAYS_SCORED, node_count * percentage // 100))


def zone_of(node: Node) -> tuple[str, ...]:
    """Return the node's region and zone, by which the scheduler groups nodes."""
    labels = node.labels
    return tuple(labels.get(beta, labels.get(key, "")) for key, beta in BETA_LABELS.items())


def arrival_order(nodes: NodeColumns) -> list[int]:
    """The best guess at the order in which the scheduler first saw the nodes."""
    return sorted(range(len(nodes)), key=lambda at: nodes.records[at].created)


def scan_order(nodes: NodeColumns) -> Vector:
    """Return the order in which the scheduler tries nodes: one from each zone in turn."""

    def interleave() -> Vector:
        zones: dict[tuple[str, ...], list[int]] = {}
        for at in arrival_order(nodes):
            zones.setdefault(zone_of(nodes.records[at]), []).append(at)
        turns = chain.from_iterable(zip_longest(*zones.values()))
        return np.array([at for at in turns if at is not None], dtype=np.int64)

    return nodes.cached_lasting("scan order", interleave)


def first_found(nodes: NodeColumns, feasible: Mask) -> tuple[Vector, Chances]:
    """Return the chances under a profile with no scores, which takes the first node that fits."""
    order = scan_order(nodes)
    places = feasible[order].nonzero()[0]
    lead_in = np.diff(places, prepend=places[-1] - len(order))
    by_index = order[places].argsort()
    return order[places][by_index], lead_in[by_index] / len(order)


class _Blocks(NamedTuple):
    """The feasible nodes, in scan order, cut into blocks."""

    starts: Vector
    sizes: Vector
    previous: Vector  # the block before each, around the circle
    of_node: Vector  # the block of each node
    windows: Vector  # column w lists the blocks of the window that starts at block w
    window_of_entry: Vector  # for each entry of that matrix, its column


class _Extremes(NamedTuple):
    """One plugin's lowest and highest raw score in each window."""

    lowest: list[int]
    highest: list[int]
    counted: Mask | None  # None unless it ignores some nodes


@lru_cache(maxsize=64)
def _blocks(feasible_count: int, wanted: int) -> _Blocks:
    length = max(_FEWEST_BLOCKS_A_WINDOW, round(_WINDOWS * wanted / feasible_count))
    count = round(length * feasible_count / wanted)
    bounds, each = np.arange(count + 1) * feasible_count // count, np.arange(count)
    sizes = np.diff(bounds)
    windows = (each[:length, None] + each) % count
    return _Blocks(bounds[:-1], sizes, each - 1, each.repeat(sizes), windows, np.tile(each, length))


def window_chances(attempt: Attempt, feasible: Mask, scorers: Scorers) -> tuple[Vector, Chances]:
    """Return the nodes that win some window, and the chance that the scheduler picks each."""
    order = scan_order(attempt.nodes)
    places = feasible.take(order).nonzero()[0]
    nodes = order.take(places)
    blocks = _blocks(len(nodes), attempt.sample_size)
    totals, row_of_window = _totals(*scorers.split(attempt, feasible, nodes), blocks)

    # A cell is one block under one normalisation.
    cell_best = np.maximum.reduceat(totals, blocks.starts, axis=1)
    leaders = (totals == cell_best.repeat(blocks.sizes, axis=1)).ravel().nonzero()[0]
    if len(totals) == 1:
        leader_cells, cells = blocks.of_node.take(leaders), blocks.windows
    else:
        rows, leaders = np.divmod(leaders, len(nodes))
        leader_cells = rows * len(blocks.starts) + blocks.of_node.take(leaders)
        cells = blocks.windows + row_of_window * len(blocks.starts)

    contenders = cell_best.take(cells)
    wins = (contenders == np.maximum.reduce(contenders)).ravel().nonzero()[0]
    winning_cells, windows = cells.take(wins), blocks.window_of_entry.take(wins)
    ties = np.bincount(windows, np.bincount(leader_cells).take(winning_cells))
    share = _likelihood(places, blocks, len(order)) / ties
    cell_share = np.bincount(winning_cells, share.take(windows), minlength=cell_best.size)
    chances = np.bincount(nodes.take(leaders), cell_share.take(leader_cells))
    landings = (chances > 0).nonzero()[0]
    chances = chances.take(landings)
    return landings, chances / chances.sum()


def _likelihood(places: Vector, blocks: _Blocks, node_count: int) -> Chances:
    """Weigh each window by how many starts lead to it: more, if unfit nodes come before it."""
    firsts, previous = places.take(blocks.starts), blocks.previous
    lead_in = firsts - firsts.take(previous)
    lead_in[0] += node_count
    return np.asarray(lead_in / blocks.sizes.take(previous))


def _totals(
    absolute: Vector, relative: list[tuple[Scorer, Vector]], blocks: _Blocks
) -> tuple[Vector, Vector]:
    """Return the total scores, in a row for each distinct normalisation, and each window's row."""
    extremes = [_extremes(raw, blocks) for _, raw in relative]
    by_window = list(zip(*(bound for each in extremes for bound in each[:2]), strict=True))
    rows = {each: row for row, each in enumerate(dict.fromkeys(by_window))}
    totals = absolute[None]
    bounds = np.array(list(rows)).T[..., None]
    for at, (scorer, raw) in enumerate(relative):
        totals = totals + _scaled(scorer, raw, extremes[at], bounds[2 * at], bounds[2 * at + 1])
    return totals, np.array(list(map(rows.get, by_window)) if len(rows) > 1 else 0)


def _extremes(raw: Vector, blocks: _Blocks) -> _Extremes:
    lowest, highest = _of_windows(np.minimum, raw, blocks), _of_windows(np.maximum, raw, blocks)
    if IGNORED not in lowest:
        return _Extremes(lowest, highest, counted=None)
    counted = raw != IGNORED
    lowest = _of_windows(np.minimum, np.where(counted, raw, -IGNORED), blocks)
    lowest, highest = (
        [0 if abs(it) == -IGNORED else it for it in each] for each in (lowest, highest)
    )
    return _Extremes(lowest, highest, counted)


def _of_windows(extreme: np.ufunc, raw: Vector, blocks: _Blocks) -> list[int]:
    of_blocks = extreme.reduceat(raw, blocks.starts)
    found: list[int] = extreme.reduce(of_blocks.take(blocks.windows)).tolist()
    return found


def _scaled(
    scorer: Scorer, raw: Vector, extremes: _Extremes, lowest: Vector, highest: Vector
) -> Vector:
    """Normalise a plugin's scores, in a row for each pair of bounds.

    A row is right only for the nodes of the windows that have those bounds.
    """
    if extremes.counted is not None:
        return np.where(extremes.counted, scorer.scaled(raw * extremes.counted, lowest, highest), 0)
    least, most = min(extremes.lowest), max(extremes.highest)
    if most - least >= len(raw):
        return scorer.scaled(raw, lowest, highest)
    # Raw scores take few values, and a look-up is cheaper than a division.
    return scorer.scaled(np.arange(least, most + 1), lowest, highest).take(raw - least, axis=1)
