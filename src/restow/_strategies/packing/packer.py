"""Pack the pods of some nodes onto the others in a trial, by worst-fit decreasing.

Free room is counted in a matrix with a row for each resource, which is a cheap bound. Only a pod
whose node depends on more than room goes through the placer each time. The planner judges every
move with the placer afterwards.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from restow._cluster.columns import Mask
from restow._cluster.placement import HOSTNAME, TermKind
from restow._cluster.pod import Pod
from restow._cluster.quantity import CPU, MEMORY
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState
from restow._scheduler_model.devices.demand import uses_devices
from restow._scheduler_model.devices.room import counting_suffices
from restow._scheduler_model.volumes.attachments import has_volumes
from restow._stored.fence import Fence, Purpose, fence_of, instant, set_fences
from restow._strategies.framework.proposals import Kept, KeptCause
from restow._strategies.framework.view import View
from restow._strategies.packing.assignment import (
    Amounts,
    Assignment,
    Group,
    PackedPod,
    Replicas,
    has_room,
)
from restow._strategies.packing.meter import Meter
from restow._strategies.packing.reasons import why_no_place
from restow._strategies.packing.separation import Separation, own_rule, replicas_apart

# A pod with inter-pod rules counts as this many times its size, so that it is placed early.
_INTER_POD_WEIGHT = 4
_STEPS_TO_MAKE_ROOM = 5
_TAKEN_BACK = -1
_EMPTYING = Fence(id="packing", purpose=Purpose.EMPTY, until=instant(0), effect="NoSchedule")


class SpareNodes(NamedTuple):
    """The emptied nodes that may be kept after all, to take the pods of a lost node or zone."""

    spare: Mask  # those that no loss has needed so far
    own: Amounts  # what each would hold again if it stayed
    margin: Amounts  # the room on each other node that is not counted on


class _Ranking(Struct, frozen=True):
    """The nodes' scores for the pod that was packed last, which went to the node `taken`.

    A next pod of the same size reuses them, and scores only that node again.
    Any other change to `free` follows a pod that found no room, which leaves no ranking.
    """

    need: Amounts
    free: Amounts
    scores: Amounts
    taken: int


def destinations(view: View, pod: Pod) -> Mask:
    """Delete the pod, and return the nodes that its replacement could take. Call it in a trial."""
    objections = view.objections(pod)
    view.state.delete("Pod", pod.namespace, pod.name)
    feasible = view.feasible(view.replacement(pod))
    return feasible if objections is None else feasible & ~objections


def apply_packing(view: View, packed: Iterable[PackedPod]) -> None:
    """Delete these pods, and bind their replacements where they were packed. Call it in a trial."""
    for entry in packed:
        view.state.delete("Pod", entry.pod.namespace, entry.pod.name)
        view.placer.bind(
            view.replacement(entry.pod), view.state.nodes.names[entry.node], view.state
        )


class Packer:
    def __init__(
        self,
        view: View,
        target: Mapping[str, float],
        movers: Iterable[Pod],
        receivers: Mask,
        share: float = 1,
    ) -> None:
        """Prepare to pack `movers` onto the `receivers` that stay, within a `share` of the target.

        With no target the pods don't move for balance, and only the scheduler's filters bind them.
        """
        self._view, self._state, self._for_balance = view, view.state, bool(target)
        alike: defaultdict[Shape, list[Pod]] = defaultdict(list)
        for pod in movers:
            alike[pod.shape].append(pod)
        self._masks: dict[bytes, Mask] = {}
        self._replicas: dict[Pod, Replicas | None] = {}
        # A spread doesn't count a fenced node if it honors taints, or if keepApart guards it.
        spreads = (each for shape in alike for each in shape.spread)
        self._fences_matter = view.may_fence and any(
            it.honors_taints if it.hard else it.topology_key == HOSTNAME for it in spreads
        )
        # Replacements are not kept, to save memory: each may have a shape of its own.
        sizes = {view.replacement(pods[0]).shape.requests for pods in alike.values()}
        claiming = [
            view.replacement(pods[0]) for it, pods in alike.items() if uses_devices(it, view.state)
        ]
        self._counts_devices = counting_suffices(view.state, claiming)
        self.meter, self._receivers = Meter(view, target, sizes, claiming), receivers
        self.free = self.meter.free(share)
        self._ranking: _Ranking | None = None
        self.steps = 0  # pods placed so far, in all packings
        self._groups = [group for pods in alike.values() for group in self._groups_of(pods)]
        wanted = np.any([self._state.nodes.nowhere, *self._masks.values()], axis=0)
        self.free[:, ~(receivers & wanted & (self.free >= 0).all(axis=0))] = -1
        self.load = np.zeros_like(self.free)  # the movers' requests, by their present node
        index = self._state.nodes.index
        for group in self._groups:
            for pod in group.pods:
                self.load[:, index[pod.node]] += group.need[:, 0]
        self.room = np.maximum(self.free, 0) + self.load  # for movers, on a node that stays
        supply = np.maximum(self.room.sum(axis=1), 1)
        # The weight of one unit of each resource: the scarcer the resource, the higher.
        self.scarcity: Amounts = self.load.sum(axis=1) / supply**2
        self.score_weights = self.scarcity / supply
        self._groups.sort(key=self._placing_order)

    def stranded(self) -> Iterator[Kept]:
        """Yield a reason for each node that must stay, since one of its pods fits no other node."""
        index, seen = self._state.nodes.index, set()
        for group in self._groups:
            count = np.count_nonzero(group.allowed)
            for pod in group.pods if count < 2 else ():
                if count == group.allowed[index[pod.node]] and pod.node not in seen:
                    seen.add(pod.node)
                    yield from filter(
                        None, [why_no_place(self._view, pod, self.meter, self._receivers)]
                    )

    def pack(
        self, stays: Mask, price: Amounts, at_most: float
    ) -> tuple[Mask, list[PackedPod]] | None:
        """Return the nodes that stay, and where the pods of the others go, the hardest first.

        A pod that fits nowhere keeps its node. Give up once those that stay cost over `at_most`.
        """
        stays, index = stays.copy(), self._state.nodes.index
        free = np.where(stays, self.free, -1)
        packed: list[PackedPod] = []
        by_home: defaultdict[int, list[PackedPod]] = defaultdict(list)
        nodes, apart = self._state.nodes.records, Separation(stays)
        with self._state.trial():
            self._fence((nodes[at].name, _EMPTYING) for at in np.flatnonzero(~stays))
            for group in self._groups:
                for pod in (it for it in group.pods if not stays[index[it.node]]):
                    home = index[pod.node]
                    if entry := self._place(pod, group, free, apart, packed):
                        packed.append(entry)
                        by_home[home].append(entry)
                        continue
                    stays[home], free[:, home] = True, self.free[:, home]
                    if price @ stays > at_most:
                        return None
                    self._fence([(pod.node, fence_of(nodes[home]))])
                    self._take_back(by_home.pop(home, ()), free, apart)
        return stays, [it for it in packed if it.node != _TAKEN_BACK]

    def why_kept(self, name: str) -> Kept | None:
        """Say what would keep this node if it alone were emptied, or None if its pods would fit."""
        at, free = self._state.nodes.index[name], self.free.copy()
        free[:, at] = -1
        view, apart, placed = self._view, Separation(~self._state.nodes.named([name])), []
        with self._state.trial():
            self._fence([(name, _EMPTYING)])
            # The pods that are there now go first, so that one of them is named if it can be.
            for pod, group in sorted(self._by_node[at], key=lambda each: each[0].planned):
                if entry := self._place(pod, group, free, apart):
                    placed.append(entry)
                    continue
                apply_packing(view, (each for each in placed if not each.group.needs_placer))
                return why_no_place(view, pod, self.meter, self._receivers, alone=not placed)
        return None

    def count_pending_after_loss(
        self, lost: Mask, spares: SpareNodes | None = None, *, backwards: bool = False
    ) -> int:
        """Count the pods of the lost nodes that fit nowhere else.

        With `spares`, such a pod takes the roomiest spare node that suits it, and is not counted.
        """
        state, pending = self._state, 0
        pods = [each for at in lost.nonzero()[0].tolist() for each in self._by_node[at]]
        apart = Separation(~lost, (pod for pod, _ in pods))
        pods.sort(key=lambda each: each[0].key, reverse=backwards)
        pods.sort(key=lambda each: follows_others(each[0]))
        free = np.where(lost, -1, self.free)
        if spares:
            free = np.where(spares.spare, -1, free - spares.margin)
        with state.trial():
            self._fence((state.nodes.names[at], _EMPTYING) for at in lost.nonzero()[0])
            for pod in (pod for pod, group in pods if group.needs_placer):
                state.delete("Pod", pod.namespace, pod.name)
            for pod, group in pods:
                if self._place(pod, group, free, apart):
                    continue
                if spares:
                    useful = spares.spare & ~lost & has_room(self.free, group.need)
                    if (useful := useful & self._allowed(pod, group, apart)).any():
                        copies = (self.free - spares.own) / np.maximum(group.need, 1e-9)
                        at = int(np.where(useful, copies.min(axis=0), -np.inf).argmax())
                        spares.spare[at], free[:, at] = False, self.free[:, at]
                        self._place(pod, group, free, apart)
                        continue
                pending += 1
        return pending

    @cached_property
    def _by_node(self) -> defaultdict[int, list[tuple[Pod, Group]]]:
        found: defaultdict[int, list[tuple[Pod, Group]]] = defaultdict(list)
        for group in self._groups:
            for pod in group.pods:
                found[self._state.nodes.index[pod.node]].append((pod, group))
        return found

    def _fence(self, fences: Iterable[tuple[str, Fence | None]]) -> None:
        if self._fences_matter:
            set_fences(self._state, dict(fences))

    def _allowed(self, pod: Pod, group: Group, apart: Separation) -> Mask:
        """Return the nodes that the pod's rules allow now. This may delete the pod."""
        if not group.needs_placer:
            return apart.allowed(pod, group)
        if self._for_balance:
            return group.allowed & destinations(self._view, pod)
        return group.allowed & self._view.feasible(self._view.replacement(pod))

    def _place(
        self,
        pod: Pod,
        group: Group,
        free: Amounts,
        apart: Separation,
        placed: Sequence[PackedPod] = (),
    ) -> PackedPod | None:
        """Put the pod on the node with most free room, much as the scheduler would."""
        self.steps += 1
        allowed = self._allowed(pod, group, apart)
        if (at := self._take_room(group.need, allowed, free)) is None:
            at = self._make_room(group.need, allowed, free, placed)
        if at is None:
            if group.needs_placer and self._for_balance:
                self._state.put("Pod", pod)
            return None
        if group.needs_placer:
            name = self._state.nodes.names[at]
            self._view.placer.bind(self._view.replacement(pod), name, self._state)
        return PackedPod(pod, group, at, apart.place(pod, group, at))

    def _take_room(self, need: Amounts, allowed: Mask, free: Amounts) -> int | None:
        """Take room on the allowed node with the best score, and return it, if any has room."""
        ranking, self._ranking = self._ranking, None
        if ranking and ranking.need is need and ranking.free is free:
            one = slice(ranking.taken, ranking.taken + 1)
            scores = ranking.scores
            scores[one] = self._scores(need, free, one)
        else:
            scores = self._scores(need, free, slice(None))
        at = int(np.where(allowed, scores, -1).argmax())
        if not allowed[at] or scores[at] < 0:
            return None
        free[:, at] -= need[:, 0]
        self._ranking = _Ranking(need, free, scores, at)
        return at

    def _scores(self, need: Amounts, free: Amounts, nodes: slice) -> Amounts:
        """Score some nodes for a pod. One without room gets -1."""
        free = free[:, nodes]
        if self._for_balance:
            scores = (need[:, 0] * self.score_weights) @ free
        else:
            # No fence steers these pods, so the scheduler's measure counts: the share left free.
            scores = ((free - need) * self._per_allocatable[:, nodes]).sum(axis=0)
        return np.where(has_room(free, need), scores, -1)

    @cached_property
    def _per_allocatable(self) -> Amounts:
        nodes, names = self._state.nodes, self.meter.requested
        rows = [(it in (CPU, MEMORY)) / np.maximum(nodes.allocatable(it), 1) for it in names]
        return np.array(rows).reshape(self.free.shape)

    def _make_room(
        self, need: Amounts, allowed: Mask, free: Amounts, placed: Sequence[PackedPod]
    ) -> int | None:
        """Free room on a node by shifting pods that are packed already, and return that node."""
        latest = (it for it in placed[-Assignment.MOST_PODS :] if it.node != _TAKEN_BACK)
        if not (movable := [entry for entry in latest if not entry.group.needs_placer]):
            return None
        assignment = Assignment(movable, self.scarcity)
        hosts = np.bincount(assignment.at, minlength=len(allowed)) > 0
        for node in assignment.nearest(free, need, allowed & hosts):
            self.steps += _STEPS_TO_MAKE_ROOM
            if assignment.make_room(free, need, node):
                for entry, at in zip(movable, assignment.at.tolist(), strict=True):
                    entry.node = at
                return node
        return None

    def _take_back(self, packed: Iterable[PackedPod], free: Amounts, apart: Separation) -> None:
        """Return pods to their own node. A volume stays reserved, which errs on the safe side."""
        for entry in packed:
            free[:, entry.node] += entry.group.need[:, 0]
            entry.node = _TAKEN_BACK
            apart.take_back(entry.pod)
            if entry.group.needs_placer:
                replacement = self._view.replacement(entry.pod)
                self._state.delete("Pod", replacement.namespace, replacement.name)
                self._state.put("Pod", entry.pod)

    def _groups_of(self, pods: list[Pod]) -> Iterator[Group]:
        """Split the pods of one shape into groups of equal real use, with their allowed nodes."""
        view, nodes = self._view, self._state.nodes.unfenced
        pods.sort(key=lambda pod: pod.name)
        shape = (replacement := view.replacement(pods[0])).shape
        soft = self._for_balance and view.has_soft_rules(shape)
        devices = uses_devices(shape, self._state) and not self._counts_devices
        if hard := devices or _has_inter_pod_rules(self._state, shape):
            allowed = nodes.admitting(shape.node_rule) & nodes.tolerated_by(shape.tolerations)
        else:
            allowed = view.feasible(replacement)
        rule = own_rule(self._state, shape, soft=soft) if hard or soft else None
        needs_placer = ((hard or soft) and not rule) or has_volumes(shape)
        for cause, _, barred in view.drawbacks(pods[0]) if self._for_balance else ():
            needs_placer |= cause is KeptCause.OTHER_STRATEGY
            if cause in (KeptCause.PLATFORM, KeptCause.SIBLING_LEFT):
                allowed = allowed & ~barred
        allowed = self._masks.setdefault(allowed.tobytes(), allowed)
        replicas = self._replicas_of(pods[0]) if self._for_balance and not needs_placer else None
        by_use: defaultdict[tuple[int, ...], list[Pod]] = defaultdict(list)
        for pod in pods:
            by_use[self.meter.use_of(pod)].append(pod)
        for alike in by_use.values():
            need = self.meter.need(view.replacement(alike[0]))
            yield Group(
                alike,
                need,
                allowed,
                hard or soft,
                needs_placer,
                replicas,
                None if needs_placer else rule,
            )

    def _replicas_of(self, pod: Pod) -> Replicas | None:
        if pod not in self._replicas:
            pods = list(self._view.replicas(pod))
            self._replicas |= dict.fromkeys([pod, *pods], replicas_apart(self._state.nodes, pods))
        return self._replicas[pod]

    def _placing_order(self, group: Group) -> tuple[bool, float, str]:
        """Sort large pods with few allowed nodes first, and pods with required affinity last."""
        first = group.pods[0]
        size = float((self.scarcity * group.need[:, 0]).max())
        weight = _INTER_POD_WEIGHT if group.inter_pod else 1
        return follows_others(first), -size * weight / max(int(group.allowed.sum()), 1), first.key


def follows_others(pod: Pod) -> bool:
    """Say whether the pod has required pod affinity, and so must move after the others."""
    return any(term.kind is TermKind.AFFINITY for term in pod.shape.terms)


def _has_inter_pod_rules(state: ClusterState, shape: Shape) -> bool:
    terms = (*shape.terms, *state.cohorts.terms_matching(shape))
    return (
        bool(shape.host_ports)
        or any(each.hard for each in shape.spread)
        or any(term.kind is not TermKind.PREFERENCE for term in terms)
    )
