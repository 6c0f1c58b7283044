"""Pack the pods of some nodes onto the others in a trial, by worst-fit decreasing.

Free room is counted in a matrix with a row for each resource, which is a cheap bound. Only a pod
whose node depends on more than room goes through the placer each time. The planner judges every
move with the placer afterwards.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np

from restow._cluster.columns import Mask
from restow._cluster.placement import TermKind
from restow._cluster.pod import Pod
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState
from restow._cluster.values import Resources
from restow._scheduler_model.volumes.attachments import has_volumes
from restow._stored.fence import Fence, Purpose, fence_of, instant, set_fences
from restow._strategies.framework.view import View
from restow._strategies.packing.assignment import Amounts, Assignment, Group, PackedPod, has_room
from restow._strategies.utilization.gauge import Gauge

# A pod with inter-pod rules counts as this many times its size, so that it is placed early.
_INTER_POD_WEIGHT = 4
_STEPS_TO_MAKE_ROOM = 5
_TAKEN_BACK = -1
_EMPTYING = Fence(id="packing", purpose=Purpose.EMPTY, until=instant(0), effect="NoSchedule")


def column(requests: Resources, resources: Iterable[str]) -> Amounts:
    return np.array([[requests.get(name, 0)] for name in resources], dtype=np.float64)


def headroom(state: ClusterState, target: Mapping[str, float], resources: Iterable[str]) -> Amounts:
    """Return what each node can still take within the target, negative if it is past it."""
    gauge, nodes, rows = Gauge(state), state.nodes, []
    for name in resources:
        most = np.minimum(gauge.ceiling(name, target.get(name, 100)), nodes.allocatable(name))
        rows.append(most - state.occupancy.requested[name])
    return np.array(rows, dtype=np.float64)


def destinations(view: View, pod: Pod) -> Mask:
    """Delete the pod, and return the nodes that its replacement could take. Call it in a trial."""
    objections = view.objections(pod)
    view.state.delete("Pod", pod.namespace, pod.name)
    feasible = view.feasible(view.replacement(pod))
    return feasible if objections is None else feasible & ~objections


class Packer:
    def __init__(
        self, view: View, target: Mapping[str, float], movers: Iterable[Pod], receivers: Mask
    ) -> None:
        """Prepare to pack `movers` onto those of `receivers` that stay."""
        self._view, self._state = view, view.state
        alike: defaultdict[Shape, list[Pod]] = defaultdict(list)
        for pod in movers:
            alike[pod.shape].append(pod)
        self._masks: dict[bytes, Mask] = {}
        spreads = (each for shape in alike for each in shape.spread)
        self._fences_matter = view.may_fence and any(it.hard and it.honors_taints for it in spreads)
        # Replacements are not kept, to save memory: each may have a shape of its own.
        sizes = {view.replacement(pods[0]).shape.requests for pods in alike.values()}
        self.resources = sorted({name for it in sizes for name in it if it[name]} | target.keys())
        self.free = headroom(self._state, target, self.resources)
        self.steps = 0  # pods placed so far, in all packings
        needs = {it: column(it, self.resources) for it in sizes}
        self._groups = [self._group(pods, needs) for pods in alike.values()]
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

    def stranded(self) -> Iterator[Pod]:
        """Yield the pods that no other node would take, whatever else moves."""
        index = self._state.nodes.index
        for group in self._groups:
            if (count := np.count_nonzero(group.allowed)) < 2:
                yield from (it for it in group.pods if count == group.allowed[index[it.node]])

    def pack(
        self, stays: Mask, price: Amounts, at_most: float
    ) -> tuple[Mask, list[PackedPod]] | None:
        """Return the nodes that stay, and where the hardest pods of the other nodes go.

        A pod that fits nowhere keeps its node. Give up once those that stay cost over `at_most`.
        """
        stays, index = stays.copy(), self._state.nodes.index
        free = np.where(stays, self.free, -1)
        packed: list[PackedPod] = []
        by_home: defaultdict[int, list[PackedPod]] = defaultdict(list)
        nodes = self._state.nodes.records
        with self._state.trial():
            self._fence((nodes[at].name, _EMPTYING) for at in np.flatnonzero(~stays))
            for group in self._groups:
                for pod in (it for it in group.pods if not stays[index[it.node]]):
                    home = index[pod.node]
                    if entry := self._place(pod, group, free, packed):
                        packed.append(entry)
                        by_home[home].append(entry)
                        continue
                    stays[home], free[:, home] = True, self.free[:, home]
                    if price @ stays > at_most:
                        return None
                    self._fence([(pod.node, fence_of(nodes[home]))])
                    self._take_back(by_home.pop(home, ()), free)
        return stays, [it for it in packed if it.node != _TAKEN_BACK][: Assignment.MOST_PODS]

    def unplaceable(self, names: Collection[str]) -> dict[str, Pod]:
        """Return, for each node if it alone were emptied, the first pod that fits nowhere."""
        on: dict[str, list[tuple[Pod, Group]]] = {name: [] for name in names}
        for group in self._groups:
            for pod in (it for it in group.pods if it.node in on):
                on[pod.node].append((pod, group))
        found = {}
        for name, pods in on.items():
            free = self.free.copy()
            free[:, self._state.nodes.index[name]] = -1
            with self._state.trial():
                self._fence([(name, _EMPTYING)])
                if first := next((it for it, of in pods if not self._place(it, of, free)), None):
                    found[name] = first
        return found

    def _fence(self, fences: Iterable[tuple[str, Fence | None]]) -> None:
        """Set fences in the trial. A spread that honors taints doesn't count a fenced node."""
        if self._fences_matter:
            set_fences(self._state, dict(fences))

    def _place(
        self, pod: Pod, group: Group, free: Amounts, placed: Sequence[PackedPod] = ()
    ) -> PackedPod | None:
        """Put the pod on the node with most free room, much as the scheduler would."""
        self.steps += 1
        allowed = group.allowed
        if group.needs_placer:
            allowed = allowed & destinations(self._view, pod)
        fits = has_room(free, group.need) & allowed
        at: int | None
        if fits.any():
            at = int(np.where(fits, (group.need[:, 0] * self.score_weights) @ free, -1).argmax())
            free[:, at] -= group.need[:, 0]
        else:
            at = self._make_room(group.need, allowed, free, placed)
        if at is None:
            if group.needs_placer:
                self._state.put("Pod", pod)
            return None
        if group.needs_placer:
            name = self._state.nodes.names[at]
            self._view.placer.bind(self._view.replacement(pod), name, self._state)
        return PackedPod(pod, group, at)

    def _make_room(
        self, need: Amounts, allowed: Mask, free: Amounts, placed: Sequence[PackedPod]
    ) -> int | None:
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

    def _take_back(self, packed: Iterable[PackedPod], free: Amounts) -> None:
        """Return pods to their own node. A volume stays reserved, which errs on the safe side."""
        for entry in packed:
            free[:, entry.node] += entry.group.need[:, 0]
            entry.node = _TAKEN_BACK
            if entry.group.needs_placer:
                replacement = self._view.replacement(entry.pod)
                self._state.delete("Pod", replacement.namespace, replacement.name)
                self._state.put("Pod", entry.pod)

    def _group(self, pods: list[Pod], needs: Mapping[Resources, Amounts]) -> Group:
        view, nodes = self._view, self._state.nodes.unfenced
        shape = (replacement := view.replacement(pods[0])).shape
        if inter_pod := _has_inter_pod_rules(self._state, shape):
            allowed = nodes.admitting(shape.node_rule) & nodes.tolerated_by(shape.tolerations)
        else:
            allowed = view.feasible(replacement)
        needs_placer = inter_pod or has_volumes(shape) or view.objections(pods[0]) is not None
        allowed = self._masks.setdefault(allowed.tobytes(), allowed)
        pods.sort(key=lambda pod: pod.name)
        return Group(pods, needs[shape.requests], allowed, inter_pod, needs_placer)

    def _placing_order(self, group: Group) -> tuple[bool, float, str]:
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
