"""Decide which nodes Consolidate may empty, what exempts the others, and what each costs."""

import math
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import chain

import numpy as np

from restow._base.clock import format_duration, format_time
from restow._base.phrases import quoted, series
from restow._cluster import neighbours
from restow._cluster.columns import Mask, Vector
from restow._cluster.neighbours import pool_of
from restow._cluster.node import Node
from restow._cluster.pod import Pod
from restow._cluster.quantity import CPU, MEMORY
from restow._stored.config_map import journal_of
from restow._stored.fence import Purpose, fence_of, fences_of
from restow._strategies.framework.view import View, without_requests
from restow._strategies.packing.assignment import Amounts
from restow._strategies.packing.autoscalers import (
    is_karpenters,
    kept_by_residents,
    only_karpenter_scales,
)

# A second search may find a little more, but not enough to move the same pods again at once.
_SETTLE_SECONDS = 3 * 3600
_CONTROL_PLANE_LABELS = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
PRICE_LABEL = "restow/price"
_TYPE_LABELS = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")
# Roughly as clouds charge: in cores, what a byte of memory and a GPU cost.
_CORES_A_BYTE, _CORES_A_GPU = 1 / (8 * 2**30), 20


def is_mover(pod: Pod) -> bool:
    return pod.live and not pod.shape.is_removed_with_node


def movers_on(view: View, name: str) -> list[Pod]:
    return list(filter(is_mover, view.state.pods_on(name)))


def fenced_for(view: View, purpose: Purpose) -> list[str]:
    nodes = view.state.nodes
    return [nodes.names[at] for at, fence in fences_of(nodes).items() if fence.purpose is purpose]


def is_handed_over(node: Node) -> bool:
    """Say whether the node has been emptied, and waits for an autoscaler to remove it."""
    return bool((fence := fence_of(node)) and fence.emptied)


def is_resting(node: Node) -> bool:
    return bool((fence := fence_of(node)) and fence.purpose is Purpose.REST)


def is_leaving(node: Node) -> bool:
    removal = neighbours.ANY.removal_taints
    return is_handed_over(node) or any(taint.key in removal for taint in node.taints)


class NodeExemptions:
    """Says why a node is left alone, whether or not its pods could move."""

    def __init__(self, view: View, min_age: float, *, named: bool) -> None:
        """`named` says that the user chose the nodes, so something is taken to remove them."""
        self._view, self._min_age = view, min_age
        self._only_karpenter = not named and only_karpenter_scales(view.state)
        resting = filter(is_resting, view.state.nodes.records)
        self._rests = {pool_of(node.labels): node for node in resting}
        self._arrivals = {
            move.landed_on: move.replacement.key
            for move in journal_of(view.state).moves
            if move.strategy == "Consolidate" and view.now - move.at < _SETTLE_SECONDS
            if move.replacement and view.state.current(move.replacement)
        }

    def why(self, node: Node) -> str | None:
        return next(chain(self._by_state(node), self._by_history(node)), None)

    def is_young(self, node: Node) -> bool:
        return self._min_age > max(self._view.now - node.created, 0)

    def _by_state(self, node: Node) -> Iterator[str]:
        fence = fence_of(node)
        if fence and fence.emptied:
            yield f"it is empty, and fenced for an autoscaler until {format_time(fence.expires)}"
        if is_leaving(node):
            yield "an autoscaler is removing it"
        if node.kept_by:
            yield f"it is annotated {node.kept_by}"
        if any(key in node.labels for key in _CONTROL_PLANE_LABELS):
            yield "it runs the control plane"
        if neighbours.is_virtual(node.labels):
            yield "it is a virtual node"
        if not node.ready:
            yield "it is not Ready"
        if node.unschedulable:
            yield "it is cordoned"
        if fence and fence.purpose is Purpose.ROOM:
            yield f"it is kept for {fence.pod}"
        if self._only_karpenter and not is_karpenters(node):
            yield "Karpenter didn't launch it, so nothing would remove it; nodeSelector can name it"
        yield from kept_by_residents(self._view.state, node)

    def _by_history(self, node: Node) -> Iterator[str]:
        if (rested := self._rests.get(pool_of(node.labels))) and (rest := fence_of(rested)):
            until = format_time(rest.expires)
            yield f"its pool rests until {until}, since nothing removed the empty {rested.name}"
        if self.is_young(node):
            yield f"it is younger than minNodeAge, {format_duration(self._min_age)}"
        if arrival := self._arrivals.get(node.name):
            yield f"{arrival} was moved there in the last {format_duration(_SETTLE_SECONDS)}"


def wanted_nodes(view: View) -> dict[str, Pod]:
    """Return the nodes that a Pending pod would take once they were empty, each with that pod."""
    state, nodes = view.state, view.state.nodes
    waiting = (it for it in state.pods_on("") if it.live and not (it.planned or it.shape.gates))
    shapes = {pod.shape: pod for pod in sorted(waiting, key=lambda pod: pod.key, reverse=True)}

    @cache
    def room(resource: str) -> Vector:
        left = nodes.allocatable(resource).copy()
        for cohort in (it for it in state.cohorts if it.shape.is_removed_with_node):
            for pod in (it for it in cohort.pods if it.live and it.node in nodes.index):
                left[nodes.index[pod.node]] -= pod.footprint.requests.get(resource, 0)
        return left

    wanted: dict[str, Pod] = {}
    for pod in shapes.values():
        if pod.problem or pod.shape.goes_with_node or view.doubt(pod) or view.feasible(pod).any():
            continue
        fits = view.feasible(without_requests(pod))
        for name, amount in pod.shape.requests.items():
            fits = fits & (amount <= room(name))
        wanted |= {nodes.names[at]: pod for at in fits.nonzero()[0]}
    return wanted


def price_of(node: Node, prices: Mapping[str, float]) -> float | None:
    """Return the price of an hour, by the node's label or else by its instance type."""
    labelled = _labelled(node)
    return prices.get(_instance_type(node)) if labelled is None else labelled


def node_prices(view: View, prices: Mapping[str, float], selected: Mask) -> Amounts:
    """Return every node's price. One without a price costs what the others do for its size."""
    records = view.state.nodes.records
    known = np.array([price_of(node, prices) for node in records], dtype=np.float64)
    sizes, priced = np.array([_size(node) for node in records]), ~np.isnan(known)
    chosen = [records[at] for at in selected.nonzero()[0]]
    if bad := [it for it in chosen if PRICE_LABEL in it.labels and _labelled(it) is None]:
        written, names = quoted(bad[0].labels[PRICE_LABEL]), series([it.name for it in bad])
        advice = f"write the price of an hour as a number, such as 0.192, not {written}"
        view.warn("BadPrice", f"the label {PRICE_LABEL} is ignored on {names}; {advice}")
    if unpriced := [it for it in chosen if price_of(it, prices) is None]:
        kinds = series(sorted({_instance_type(it) or it.name for it in unpriced}))
        advice = f"add to Consolidate's prices, or label the nodes {PRICE_LABEL}"
        view.warn("NoPrice", f"no price is known for {kinds}, so size stands in for it; {advice}")
    rate = known[priced].sum() / (sizes[priced].sum() or 1)
    return np.where(priced, known, sizes * (rate or 1))


def _labelled(node: Node) -> float | None:
    try:
        price = float(node.labels.get(PRICE_LABEL, ""))
    except ValueError:
        return None
    return price if 0 <= price < math.inf else None


def _instance_type(node: Node) -> str:
    return next((node.labels[key] for key in _TYPE_LABELS if key in node.labels), "")


def _size(node: Node) -> float:
    has = node.capacity or node.allocatable
    gpus = sum(amount for name, amount in has.items() if name.endswith("/gpu"))
    return has.get(CPU, 0) / 1000 + has.get(MEMORY, 0) * _CORES_A_BYTE + gpus * _CORES_A_GPU
