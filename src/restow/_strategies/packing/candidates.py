"""Decide which nodes Consolidate may empty, and what exempts the others."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain

from msgspec.structs import replace

from restow._base.clock import format_duration, format_time
from restow._cluster import neighbours
from restow._cluster.columns import Vector
from restow._cluster.neighbours import pool_of
from restow._cluster.node import Node
from restow._cluster.pod import Pod
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState, once_per_shape
from restow._scheduler_model.devices.room import (
    Holdings,
    Resource,
    asked,
    devices_when_empty,
    supply,
)
from restow._stored.config_map import journal_of
from restow._stored.fence import Purpose, fence_of, fenced_for
from restow._strategies.framework.proposals import Kept, KeptCause
from restow._strategies.framework.view import View, without_requests
from restow._strategies.packing.autoscalers import (
    is_karpenters,
    kept_by_residents,
    only_karpenter_scales,
)

# A node that Consolidate has filled stays for this long, so that no pod is moved twice in a row.
_SETTLE_SECONDS = 3 * 3600
_CONTROL_PLANE_LABELS = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")


def movers_among(state: ClusterState, pods: Iterable[Pod]) -> list[Pod]:
    """Return those of the pods that must move before their node counts as empty."""
    return [pod for pod in pods if pod.live and _must_move(state, pod.shape)]


@once_per_shape
def _must_move(state: ClusterState, shape: Shape) -> bool:
    return not shape.is_removed_with_node


def movers_on(view: View, name: str) -> list[Pod]:
    return movers_among(view.state, view.state.pods_on(name))


def names_fenced_for(view: View, purpose: Purpose) -> list[str]:
    nodes = view.state.nodes
    return [nodes.names[at] for at in fenced_for(nodes, purpose)]


def is_handed_over(node: Node) -> bool:
    """Say whether the node has been emptied, and waits for an autoscaler to remove it."""
    return bool((fence := fence_of(node)) and fence.emptied)


def is_resting(node: Node) -> bool:
    """Say whether the node was emptied in vain, since no autoscaler removed it in time."""
    return bool((fence := fence_of(node)) and fence.purpose is Purpose.REST)


def is_leaving(node: Node) -> bool:
    removal = neighbours.ANY.removal_taints
    return is_handed_over(node) or any(taint.key in removal for taint in node.taints)


class NodeExemptions:
    """Says why a node is left alone, whether or not its pods could move."""

    def __init__(self, view: View, min_age: float, *, named: bool) -> None:
        """`named` says that a nodeSelector chose the nodes, so they need not be Karpenter's."""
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

    def why(self, node: Node) -> Kept | None:
        found = chain(self._by_state(node), self._by_history(node))
        return next((Kept(node.name, "", detail, cause) for cause, detail in found), None)

    def is_young(self, node: Node) -> bool:
        return self._min_age > max(self._view.now - node.created, 0)

    def _by_state(self, node: Node) -> Iterator[tuple[KeptCause, str]]:
        fence = fence_of(node)
        if fence and fence.emptied:
            yield (
                KeptCause.FENCED,
                f"it is empty, and fenced for an autoscaler until {format_time(fence.expires)}",
            )
        if is_leaving(node):
            yield KeptCause.LEAVING, "an autoscaler is removing it"
        if node.kept_by:
            yield KeptCause.ANNOTATED, f"it is annotated {node.kept_by}"
        if any(key in node.labels for key in _CONTROL_PLANE_LABELS):
            yield KeptCause.CONTROL_PLANE, "it runs the control plane"
        if neighbours.is_virtual(node.labels):
            yield KeptCause.VIRTUAL, "it is a virtual node"
        if not node.ready:
            yield KeptCause.NOT_READY, "it is not Ready"
        if node.unschedulable:
            yield KeptCause.CORDONED, "it is cordoned"
        if fence and fence.purpose is Purpose.ROOM:
            yield KeptCause.FENCED, f"it is kept for {fence.pod}"
        if self._only_karpenter and not is_karpenters(node):
            yield (
                KeptCause.NO_AUTOSCALER,
                "Karpenter didn't launch it, so nothing would remove it; nodeSelector can name it",
            )
        for why in kept_by_residents(self._view.state, node):
            yield KeptCause.RESIDENT_POD, why

    def _by_history(self, node: Node) -> Iterator[tuple[KeptCause, str]]:
        if (rested := self._rests.get(pool_of(node.labels))) and (rest := fence_of(rested)):
            until = format_time(rest.expires)
            yield (
                KeptCause.POOL_RESTS,
                f"its pool rests until {until}, since nothing removed the empty {rested.name}",
            )
        if self.is_young(node):
            yield (
                KeptCause.MIN_NODE_AGE,
                f"it is younger than minNodeAge, {format_duration(self._min_age)}",
            )
        if arrival := self._arrivals.get(node.name):
            yield (
                KeptCause.JUST_FILLED,
                f"{arrival} was moved there in the last {format_duration(_SETTLE_SECONDS)}",
            )


def wanted_nodes(view: View) -> dict[str, Pod]:
    """Return the nodes that a Pending pod would take once they were empty, each with that pod."""
    state, nodes = view.state, view.state.nodes
    waiting = (it for it in state.pods_on("") if it.live and not (it.planned or it.shape.gates))
    shapes = {pod.shape: pod for pod in sorted(waiting, key=lambda pod: pod.key, reverse=True)}

    @cache
    def room(resource: Resource) -> Vector:
        left, held = supply(state, resource).copy(), Holdings(state).of
        for cohort in (it for it in state.cohorts if it.shape.is_removed_with_node):
            for pod in (it for it in cohort.pods if it.live and it.node in nodes.index):
                left[nodes.index[pod.node]] -= held(pod, resource)
        return left

    wanted: dict[str, Pod] = {}
    for pod in shapes.values():
        if pod.problem or pod.shape.goes_with_node or view.doubt(pod) or view.feasible(pod).any():
            continue
        bare = replace(pod, shape=replace(pod.shape, device_claims=()))
        fits = view.feasible(without_requests(bare))
        if pod.shape.device_claims:
            fits = fits & devices_when_empty(state, pod)
        for name, amount in asked(state, pod).items():
            fits = fits & (amount <= room(name))
        wanted |= {nodes.names[at]: pod for at in fits.nonzero()[0]}
    return wanted
