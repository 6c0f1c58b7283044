"""Keep room for the pods that are hardest to place, until it is their turn to move.

Nodes are emptied one after another, and the scheduler spreads. Left alone, the first nodes' small
pods would fill every gap, and the last nodes' large ones would find none.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from restow._cluster.columns import Mask, NodeColumns, Vector
from restow._cluster.pod import Pod
from restow._cluster.values import Recent
from restow._stored.fence import Purpose, serves
from restow._strategies.framework.view import View
from restow._strategies.packing.assignment import Amounts, Assignment, PackedPod, has_room
from restow._strategies.packing.packer import Packer, destinations, follows_others

# How many times all pods may be reassigned when a repair fails. Each costs a small packing.
_FRESH_STARTS = 100
# The fences that steer other moves will be gone by the time that a waiting pod moves.
_IS_STEERING_FENCE = serves(Purpose.MOVE)


class KeptRoom:
    """Assigns each of the hardest pods a node, such that all of them fit.

    A pod's `number` is its index in the packing, and in every array here. Each call of `room_for`
    repairs the assignment to suit the state, so no trial need undo it.
    """

    def __init__(self, view: View, packer: Packer, packed: Sequence[PackedPod]) -> None:
        self._view, self._meter = view, packer.meter
        self._packed = packed = packed[: Assignment.MOST_PODS]
        self._assignment = Assignment(packed, packer.scarcity)
        self._score_weights, self._fresh_starts = packer.score_weights, _FRESH_STARTS
        self._names = view.state.nodes.names
        self._allowed_by_filters = np.array(
            [entry.group.allowed for entry in packed], dtype=np.bool_
        )
        self._replacement_names = [view.replacement(entry.pod).name for entry in packed]
        self._inter_pod = np.array([entry.group.inter_pod for entry in packed], dtype=np.bool_)
        self._assignment.allowed[self._inter_pod] = self._allowed_by_filters[self._inter_pod]
        self._ranks = {entry.pod.shape: rank for rank, entry in enumerate(packed)}
        self._shape_ids = np.array(
            [self._ranks[entry.pod.shape] for entry in packed], dtype=np.int64
        )
        workloads: dict[object, int] = {}  # pods of one workload may differ in shape
        keys = (entry.group.replicas or entry.pod.shape for entry in packed)
        self._workload_ids = np.array(
            [workloads.setdefault(it, len(workloads)) for it in keys], np.int64
        )
        self._numbers = {entry.pod.key: number for number, entry in enumerate(packed)}
        self._given_up = np.zeros(len(packed), dtype=np.bool_)
        self._moved = self._given_up.copy()
        # These could not leave an overfull node, and are not tried again until a sibling moves.
        self._stuck = self._given_up.copy()
        self._seen: tuple[object, int] = None, 0  # the occupancy and revision behind `_moved`
        self._latest: tuple[object, Mask] | None = None  # the last `_spare_for`, and its inputs
        self._sums = Recent(1)
        self._was_waiting = ~self._given_up  # the pods that had yet to move at the last repair

    def give_up(self, name: str) -> None:
        """Stop keeping room for the pods of a node that stays after all."""
        self._given_up |= np.array([it.pod.node == name for it in self._packed], dtype=np.bool_)
        self._stuck[:] = False

    def hardest_first(self, pods: list[Pod]) -> list[Pod]:
        def ease(pod: Pod) -> tuple[bool, int, list[int], str]:
            size = [-pod.shape.requests.get(name, 0) for name in self._meter.requested]
            rank = self._ranks.get(pod.shape, Assignment.MOST_PODS)
            return follows_others(pod), rank, size, pod.key

        return sorted(pods, key=ease)

    def room_for(self, pod: Pod, receivers: Mask) -> Mask:
        """Return the nodes that can take the pod within the target and leave the rest room."""
        view = self._view
        need = self._meter.need(view.replacement(pod))
        free = self._meter.free()
        within = receivers & has_room(free, need)
        if view.state.nodes.names is not self._names:
            self._renumber(view.state.nodes)
        if not (waiting := self._yet_to_move()).any():
            return within
        # Most often there is room for it even if the pods that wait all keep their nodes.
        hosts, held = self._held(waiting)
        if not (within.take(hosts) > has_room(free.take(hosts, axis=1) - held, need)).any():
            return within
        free = np.where(receivers, free, -1)
        # A move that is judged again for the next batch has the same answer.
        question = pod, free.tobytes(), waiting.tobytes()
        if self._latest is None or self._latest[0] != question:
            self._latest = question, self._spare_for(pod, need, free, waiting)
        return self._latest[1]

    def _held(self, waiting: Mask) -> tuple[Vector, Amounts]:
        """Return the nodes that are assigned to these pods, and the room that they take on each."""
        at, needs = self._assignment.at, self._assignment.needs

        def add_up() -> tuple[Vector, Amounts]:
            hosts, places = np.unique(at[waiting], return_inverse=True)
            return hosts, np.array([np.bincount(places, row) for row in needs[:, waiting]])

        return self._sums.recall((at.tobytes(), waiting.tobytes()), add_up)

    def _spare_for(self, pod: Pod, need: Amounts, free: Amounts, waiting: Mask) -> Mask:
        """Return the nodes where the pod leaves room for all the `waiting` ones.

        If the scheduler would accept none of those, return every node that has room for it.
        """
        view, assignment, within = self._view, self._assignment, has_room(free, need)
        self._repair(free, waiting)
        if (own := self._numbers.get(pod.key)) is not None and waiting[own]:
            free[:, assignment.at[own]] += assignment.needs[:, own]
            assignment.movable[own] = False
        allowed = within if own is None else within & assignment.allowed[own]
        spare = allowed & has_room(free, need)
        # It can have a sibling's node instead, and leave that sibling its own.
        siblings = waiting & (self._shape_ids == self._ranks.get(pod.shape, -1))
        spare[assignment.at[siblings & (assignment.needs == need).all(axis=0)]] = True
        for node in assignment.nearest(free, need, allowed & ~spare):
            spare[node] = assignment.make_room(free, need, node, keep=False)
        if not (within & ~spare).any():
            return within
        with view.state.ignoring_fences(_IS_STEERING_FENCE):
            return spare & within if (spare & within & destinations(view, pod)).any() else within

    def _repair(self, free: Amounts, waiting: Mask) -> None:
        """Repair the assignment of the pods that are `waiting`, and subtract it from `free`."""
        assignment = self._assignment
        assignment.movable = waiting & ~self._inter_pod
        np.subtract.at(free.T, assignment.at[waiting], assignment.needs.T[waiting])
        # Where a sibling has gone may rule out an assigned node.
        affected = (np.bincount(self._workload_ids, waiting != self._was_waiting) > 0)[
            self._workload_ids
        ]
        self._was_waiting = waiting
        is_last = waiting & (np.bincount(self._workload_ids, waiting) == 1)[self._workload_ids]
        too_close = self._keep_apart(np.flatnonzero(affected & is_last & ~self._inter_pod))
        self._reassign(np.flatnonzero((affected & waiting & self._inter_pod) | too_close), free)
        self._stuck &= ~affected
        overfull = waiting & ~self._stuck & (free[:, assignment.at] < 0).any(axis=0)
        for node in sorted(set(assignment.at[overfull].tolist())):
            if not assignment.make_room(free, np.zeros((len(free), 1)), node):
                there = waiting & self._inter_pod & (assignment.at == node)
                self._reassign(np.flatnonzero(there), free)
                if not self._fresh_starts and free[:, node].min() < 0:
                    self._stuck |= waiting & (assignment.at == node)
        if self._fresh_starts and (waiting & (free[:, assignment.at] < 0).any(axis=0)).any():
            self._fresh_starts -= 1
            self._reassign(np.flatnonzero(waiting), free, afresh=True)

    def _keep_apart(self, numbers: Vector) -> Mask:
        """Bar these pods from their siblings' new places. Mark those whose node is now barred."""
        view, assignment = self._view, self._assignment
        too_close = np.zeros(len(self._packed), dtype=np.bool_)
        for number in numbers.tolist():
            entry = self._packed[number]
            if entry.group.replicas and entry.pod.node in view.state.nodes.index:
                barred = view.objections(entry.pod)
                allowed = self._allowed_by_filters[number]
                assignment.allowed[number] = allowed if barred is None else allowed & ~barred
                too_close[number] = not assignment.allowed[number, assignment.at[number]]
        return too_close

    def _yet_to_move(self) -> Mask:
        """Mark the pods that still need room, after catching up with the state's changes."""
        view, state, occupancy = self._view, self._view.state, self._view.state.occupancy
        changes = occupancy.changes_since(self._seen[1]) if self._seen[0] is occupancy else None
        self._seen = occupancy, occupancy.revision
        numbers: Iterable[int] = range(len(self._packed))
        if changes is not None and len(changes) < len(self._packed):
            changed = {each.pod.lineage for each in changes}
            numbers = sorted(self._numbers[key] for key in changed if key in self._numbers)
        for number in numbers:
            pod = self._packed[number].pod
            if replacement := state.pod(pod.namespace, self._replacement_names[number]):
                self._note_landing(number, state.nodes.index.get(replacement.node, 0))
            self._moved[number] = bool(replacement) or view.moved(state.current(pod) or pod)
        return ~(self._given_up | self._moved)

    def _note_landing(self, number: int, node: int) -> None:
        """Record where a pod was booked, and give its former node to a sibling it displaced.

        The assignment then stays valid even if the move is undone.
        """
        assignment = self._assignment
        if assignment.at[number] != node and not self._moved[number]:
            alike = (assignment.needs == assignment.needs[:, [number]]).all(axis=0)
            alike &= (self._shape_ids == self._shape_ids[number]) & ~(self._moved | self._given_up)
            for sibling in np.flatnonzero(alike & (assignment.at == node))[:1]:
                for column in (assignment.at, assignment.allowed):
                    column[[number, sibling]] = column[[sibling, number]]
        assignment.at[number] = node

    def _reassign(self, numbers: Vector, free: Amounts, *, afresh: bool = False) -> None:
        """Reassign all of these pods or none. Unless `afresh`, each keeps its node if it can."""
        view, assignment = self._view, self._assignment
        if not len(numbers):
            return
        left, earlier, movable = free.copy(), assignment.at.copy(), assignment.movable.copy()
        np.add.at(left.T, assignment.at[numbers], assignment.needs.T[numbers])
        assignment.movable[numbers] = False
        with view.state.ignoring_fences(_IS_STEERING_FENCE):
            for number in numbers.tolist():
                if not self._assign(number, left, afresh=afresh):
                    assignment.at, assignment.movable = earlier, movable
                    return
                assignment.movable[number] = movable[number]
        free[:] = left

    def _assign(self, number: int, free: Amounts, *, afresh: bool) -> bool:
        view, assignment = self._view, self._assignment
        pod, need = self._packed[number].pod, assignment.needs[:, [number]]
        allowed = assignment.allowed[number]
        if self._inter_pod[number]:
            allowed = allowed & destinations(view, pod)
        fits = allowed & has_room(free, need)
        first = int(np.where(fits, (need[:, 0] * self._score_weights) @ free, -1).argmax())
        first = first if afresh else int(assignment.at[number])
        nodes = [first] * int(allowed[first]) + assignment.nearest(free, need, allowed)
        found = next((at for at in nodes if assignment.make_room(free, need, at)), None)
        if found is None:
            return False
        assignment.at[number] = found
        if self._inter_pod[number]:
            view.placer.bind(view.replacement(pod), self._names[found], view.state)
        return True

    def _renumber(self, nodes: NodeColumns) -> None:
        """Translate node indexes after nodes have joined or left the cluster."""
        assignment = self._assignment
        places = np.array([nodes.index.get(name, -1) for name in self._names], dtype=np.int64)

        def translated(by_node: Mask) -> Mask:
            fresh = np.zeros((len(self._packed), len(nodes)), dtype=np.bool_)
            fresh[:, places[places >= 0]] = by_node[:, places >= 0]
            return fresh

        self._given_up |= places[assignment.at] < 0
        assignment.at = places[assignment.at].clip(0)
        assignment.allowed, self._allowed_by_filters = map(
            translated, (assignment.allowed, self._allowed_by_filters)
        )
        self._names = nodes.names
