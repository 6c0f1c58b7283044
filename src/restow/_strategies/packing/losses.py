"""What the loss of a node or a zone would leave Pending, and the nodes that would prevent it."""

from collections.abc import Collection, Iterator, Sequence
from typing import Literal

import numpy as np
from msgspec.structs import replace

from restow._cluster.columns import Mask, NodeColumns
from restow._cluster.placement import ZONE, Taint
from restow._cluster.pod import Pod
from restow._cluster.quantity import CPU, MEMORY
from restow._strategies.framework.proposals import ZoneLoss
from restow._strategies.framework.view import View
from restow._strategies.packing.assignment import Amounts, PackedPod
from restow._strategies.packing.candidates import movers_among, movers_on
from restow._strategies.packing.packer import Packer, SpareNodes, apply_packing

Survive = Literal["none", "node", "zone"]

# With more pods than this a loss is estimated, since simulating it would take longer than the plan.
_MOST_PODS_SIMULATED = 1000
# Pods may land elsewhere than they were packed, so a loss can't count on all of a node.
_USABLE_SHARE = 0.9
_UNREACHABLE = Taint("node.kubernetes.io/unreachable", effect="NoSchedule")


def room_to_survive(view: View, survive: Survive) -> Iterator[tuple[Amounts, float]]:
    """Yield, for each zone and resource, the room on each node outside it and what all pods need.

    These sums start the search from sets that are likely to pass `needed_to_survive`.
    """
    state, nodes = view.state, view.state.nodes
    for name in (CPU, MEMORY) if survive == "zone" else ():
        pods = (_displaced(view, nodes.named([node])) for node in nodes.names)
        load = np.array([sum(pod.shape.requests.get(name, 0) for pod in on) for on in pods])
        room = _USABLE_SHARE * nodes.allocatable(name) - state.occupancy.live[name] + load
        for _, lost in _zones(nodes):
            outside = np.maximum(room, 0) * (nodes.ready & ~nodes.unschedulable & ~lost)
            yield outside, min(float(load.sum()), float(outside.sum()))


def needed_to_survive(
    view: View, survive: Survive, packed: Sequence[PackedPod], emptied: Mask
) -> Mask:
    """Return those of the `emptied` nodes that some loss would need, with the pods as packed.

    Replacements reach the scheduler in any order, so each loss is played in two opposite ones.
    """
    state, nodes = view.state, view.state.nodes
    if survive == "none" or not emptied.any():
        return nodes.nowhere
    with state.trial():
        apply_packing(view, packed)
        pods = (pod for name in nodes.names for pod in movers_on(view, name) if pod.shape.owner)
        packer = Packer(view, {}, pods, nodes.ready & (emptied | ~nodes.closed))
        one_by_one = (nodes.named([nodes.names[at]]) for at in np.flatnonzero(~emptied))
        own = np.zeros_like(packer.free)
        for entry in (each for each in packed if each.pod.shape.owner):
            own[:, [nodes.index[entry.pod.node]]] += packer.meter.need(view.replacement(entry.pod))
        margins = [nodes.allocatable(it) * (it in (CPU, MEMORY)) for it in packer.meter.requested]
        margin = np.array(margins, dtype=np.float64).reshape(own.shape) * (1 - _USABLE_SHARE)
        spares = SpareNodes(emptied.copy(), own, margin)
        for lost in (it for _, it in _zones(nodes)) if survive == "zone" else one_by_one:
            for backwards in (False, True):
                packer.count_pending_after_loss(lost, spares, backwards=backwards)
    return emptied & ~spares.spare


def worst_zone_loss(view: View, removed: Collection[str] = ()) -> ZoneLoss | None:
    """Find the zone whose loss leaves most pods Pending, once the `removed` nodes have gone."""
    state = view.state
    with state.trial():
        for name in removed:
            for pod in list(state.pods_on(name)):
                state.delete("Pod", pod.namespace, pod.name)
            state.delete("Node", "", name)
        zones = dict(_zones(state.nodes))
        if not zones:
            return None
        if len(movers_among(state, state.pods())) <= _MOST_PODS_SIMULATED:
            losses = (ZoneLoss(zone, _simulate_loss(view, lost)) for zone, lost in zones.items())
            return max(losses, key=lambda each: each.pending)
        zone = max(zones, key=lambda each: _fullness_without(view, zones[each]))
        nodes, lost = state.nodes, zones[zone]
        packer = Packer(view, {}, _displaced(view, lost), nodes.ready & ~nodes.closed)
        return ZoneLoss(zone, packer.count_pending_after_loss(lost), estimated=True)


def _zones(nodes: NodeColumns) -> Iterator[tuple[str, Mask]]:
    zones = nodes.domains(ZONE)
    return ((name, zones.code == code) for name, code in sorted(zones.values.items()))


def _displaced(view: View, lost: Mask) -> list[Pod]:
    """Return the pods of these nodes that a controller would want to replace."""
    names = (view.state.nodes.names[at] for at in lost.nonzero()[0])
    return [pod for name in names for pod in movers_on(view, name) if pod.shape.owner]


def _simulate_loss(view: View, lost: Mask) -> int:
    """Count the pods that the scheduler leaves Pending, or preempts, after a loss."""
    state, pods = view.state, _displaced(view, lost)
    with state.trial():
        for node in [state.nodes.records[at] for at in lost.nonzero()[0]]:
            state.put("Node", replace(node, ready=False, taints=(*node.taints, _UNREACHABLE)))
        for pod in pods:
            state.delete("Pod", pod.namespace, pod.name)
        queue = [view.placer.bind(view.replacement(pod), "", state) for pod in pods]
        scheduled = view.placer.run_queue(state, queue, guess=True)
        return len(pods) - sum(1 - len(each.victims) for each in scheduled)


def _fullness_without(view: View, lost: Mask) -> float:
    """Return how full the other nodes would be with the pods of the lost ones, by sums alone."""
    nodes, live = view.state.nodes, view.state.occupancy.live
    rest = nodes.ready & ~lost
    return max(float(live[it].sum() / (nodes.allocatable(it) @ rest or 1)) for it in (CPU, MEMORY))
