"""Keep room for the hard pods that have yet to move.

Nodes are emptied one after another, and the scheduler spreads. Left alone, the first nodes' small
pods would fill every gap, and the last nodes' large ones would find none.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from restow._cluster.columns import Mask, NodeColumns, Vector
from restow._cluster.pod import Pod
from restow._stored.fence import Purpose, fences_of, set_fences
from restow._strategies.framework.view import View
from restow._strategies.packing.packer import Packer, column, destinations, follows_others, headroom
from restow._strategies.packing.seats import MOST_SEATS, Amounts, Seats, Spot, holds

# So often, all are seated anew when mending fails. Each time costs as much as a small packing.
_FRESH_STARTS = 100


class Reserve:
    """A seat for each of the hardest pods, with which all would fit.

    The seats are mended at each question to suit the state, so no trial needs to undo them.
    """

    def __init__(
        self, view: View, target: Mapping[str, float], packer: Packer, spots: Sequence[Spot]
    ) -> None:
        self._view, self._target, self._resources = view, target, packer.resources
        self._spots = spots
        self._seats = Seats(spots, packer.worth)
        self._pull, self._fresh_starts = packer.pull, _FRESH_STARTS
        self._names = view.state.nodes.names
        self._heirs = [view.replacement(spot.pod).name for spot in spots]
        self._social = np.array([spot.group.social for spot in spots], dtype=np.bool_)
        self._ranks = {spot.pod.shape: rank for rank, spot in enumerate(spots)}
        self._kinds = np.array([self._ranks[spot.pod.shape] for spot in spots], dtype=np.int64)
        self._numbers = {spot.pod.key: number for number, spot in enumerate(spots)}
        self._given_up = np.zeros(len(spots), dtype=np.bool_)
        self._waited = ~self._given_up  # at the last question

    def give_up(self, name: str) -> None:
        """This node stays after all, and so do its pods."""
        self._given_up |= np.array([it.pod.node == name for it in self._spots], dtype=np.bool_)

    def hardest_first(self, pods: list[Pod]) -> list[Pod]:
        def ease(pod: Pod) -> tuple[bool, int, list[int], str]:
            size = [-pod.shape.requests.get(name, 0) for name in self._resources]
            return follows_others(pod), self._ranks.get(pod.shape, MOST_SEATS), size, pod.key

        return sorted(pods, key=ease)

    def room_for(self, pod: Pod, takers: Mask) -> Mask:
        """The takers that stay within the target with this pod, and leave the others a seat."""
        view, seats = self._view, self._seats
        need = column(view.replacement(pod).shape.requests, self._resources)
        free = np.where(takers, headroom(view.state, self._target, self._resources), -1)
        within = holds(free, need)
        if view.state.nodes.names is not self._names:
            self._renumber(view.state.nodes)
        # Most often there is room for it even if every seat is still to be taken.
        held = np.array([np.bincount(seats.at, row, len(within)) for row in seats.needs])
        if (holds(free - held, need) == within).all():
            return within
        waiting = self._mend(free)
        if (own := self._numbers.get(pod.key)) is not None and waiting[own]:
            free[:, seats.at[own]] += seats.needs[:, own]
            seats.loose[own] = False
        spare = holds(free, need)
        # A sibling can have this pod's seat instead.
        spare[seats.at[waiting & (self._kinds == self._ranks.get(pod.shape, -1))]] = True
        for node in seats.nearest(free, need, within & ~spare):
            spare[node] = seats.squeeze_in(free, need, node, keep=False)
        if not (within & ~spare).any():
            return within
        with view.state.trial():
            self._open_up()
            return spare & within if (spare & within & destinations(view, pod)).any() else within

    def _mend(self, free: Amounts) -> Mask:
        """Take the seats of the pods that still wait off `free`, and return those pods."""
        seats, waiting = self._seats, self._waiting()
        seats.loose = waiting & ~self._social
        np.subtract.at(free.T, seats.at[waiting], seats.needs.T[waiting])
        # Where a sibling has gone may rule out a seat.
        stirred = np.isin(self._kinds, self._kinds[waiting != self._waited])
        self._waited = waiting
        self._seat_again(np.flatnonzero(stirred & waiting & self._social), free)
        for node in np.unique(seats.at[waiting & (free[:, seats.at] < 0).any(axis=0)]).tolist():
            if not seats.squeeze_in(free, np.zeros((len(free), 1)), node):
                self._seat_again(np.flatnonzero(waiting & self._social & (seats.at == node)), free)
        if self._fresh_starts and (waiting & (free[:, seats.at] < 0).any(axis=0)).any():
            self._fresh_starts -= 1
            self._seat_again(np.flatnonzero(waiting), free, afresh=True)
        return waiting

    def _waiting(self) -> Mask:
        view, state = self._view, self._view.state
        waiting = ~self._given_up
        for number, (spot, name) in enumerate(zip(self._spots, self._heirs, strict=True)):
            if heir := state.pod(spot.pod.namespace, name):
                # Should its move be undone, this is a seat that suits the others'.
                self._seats.at[number] = state.nodes.index.get(heir.node, 0)
            if heir or view.moved(state.current(spot.pod) or spot.pod):
                waiting[number] = False
        return waiting

    def _seat_again(self, numbers: Vector, free: Amounts, *, afresh: bool = False) -> None:
        """All of these pods, or none. Each keeps its seat if it can, unless it is `afresh`."""
        view, seats = self._view, self._seats
        if not len(numbers):
            return
        left, earlier, loose = free.copy(), seats.at.copy(), seats.loose.copy()
        np.add.at(left.T, seats.at[numbers], seats.needs.T[numbers])
        seats.loose[numbers] = False
        with view.state.trial():
            self._open_up()
            for number in numbers.tolist():
                if not self._seat(number, left, afresh=afresh):
                    seats.at, seats.loose = earlier, loose
                    return
                seats.loose[number] = loose[number]
        free[:] = left

    def _seat(self, number: int, free: Amounts, *, afresh: bool) -> bool:
        view, seats = self._view, self._seats
        pod, need, allowed = (
            self._spots[number].pod,
            seats.needs[:, [number]],
            seats.allowed[number],
        )
        if self._social[number]:
            allowed = allowed & destinations(view, pod)
        fits = allowed & holds(free, need)
        first = int(np.where(fits, (need[:, 0] * self._pull) @ free, -1).argmax())
        first = first if afresh else int(seats.at[number])
        nodes = [first] * int(allowed[first]) + seats.nearest(free, need, allowed)
        found = next((at for at in nodes if seats.squeeze_in(free, need, at)), None)
        if found is None:
            return False
        seats.at[number] = found
        if self._social[number]:
            heir = view.replacement(pod)
            heir.node = self._names[found]
            view.state.put("Pod", heir)
        return True

    def _open_up(self) -> None:
        """In a trial: the fences that steer other pods are gone when a seat is taken."""
        nodes = self._view.state.nodes
        steering = (at for at, fence in fences_of(nodes).items() if fence.purpose is Purpose.MOVE)
        set_fences(self._view.state, {nodes.names[at]: None for at in steering})

    def _renumber(self, nodes: NodeColumns) -> None:
        seats = self._seats
        places = np.array([nodes.index.get(name, -1) for name in self._names], dtype=np.int64)
        allowed = np.zeros((len(self._spots), len(nodes)), dtype=np.bool_)
        allowed[:, places[places >= 0]] = seats.allowed[:, places >= 0]
        self._given_up |= places[seats.at] < 0
        self._names, seats.at, seats.allowed = nodes.names, places[seats.at].clip(0), allowed
