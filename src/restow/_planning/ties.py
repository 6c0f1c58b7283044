"""Correct a landing that looks certain, but depends on how the scheduler breaks an earlier tie.

The earlier pod was booked on one of its equally good nodes, but the scheduler picks among them
at random. So the later pod is tried once more, with the earlier one on another of those nodes.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._planning.booking import Booking
from restow._planning.landing.departure import depart
from restow._planning.plan import How, Move, Place, Places, blend
from restow._scheduler_model.placing import Placer
from restow._scheduler_model.profiles import Schedulers

_SURE = 0.995  # reports round this chance to 100%
_TIES_SEARCHED = 64
_TIES_TRIED = 3


class Ties:
    def __init__(self, state: ClusterState, schedulers: Schedulers) -> None:
        self._state, self._placer = state, Placer(schedulers)
        # Each booked replacement that may land elsewhere, with its nodes and their chances.
        self._ties: list[tuple[Pod, list[str], Sequence[Place]]] = []

    def landing(self, booking: Booking) -> Sequence[Place]:
        """Return the chances of a move that has just been booked, allowing for earlier ties."""
        move, pod, replacement = booking.move, booking.pod, booking.replacement
        places = move.landing
        if replacement is None or move.cure_chance is None:
            return places
        if self._ties and places[0].chance >= _SURE:
            places = self._if_a_tie_differs(move, pod, replacement)
        if set(nodes := [place.node for place in places]) - {replacement.node}:
            self._ties.append((replacement, nodes, places))
            self._state.on_rollback(list.pop, self._ties)
        return places

    def _if_a_tie_differs(self, move: Move, pod: Pod, replacement: Pod) -> Sequence[Place]:
        state, node = self._state, replacement.node
        unbound = replace(replacement, node="")
        # Try first the earlier pods that might have landed on this pod's node.
        latest = self._ties[-_TIES_SEARCHED:][::-1]
        latest.sort(key=lambda tie: node != tie[0].node and node not in tie[1])
        order, first = move.comeback.order, move.how is How.START_FIRST
        for earlier, _, own in latest[:_TIES_TRIED]:
            # Give the earlier pod another node: this pod's own, if that was among its choices.
            others = [place for place in own if place.node != earlier.node]
            place = next((place for place in others if place.node == node), others[0])
            with state.trial():
                state.delete("Pod", unbound.namespace, unbound.name)
                self._placer.bind(earlier, place.node, state)
                if state.current(pod):
                    state.set_terminating(pod, False)
                scene = depart(state, pod, unbound, self._placer, order, first=first)
                places = Places(state.nodes.names, *scene.placement.odds())
            if not places or places[0].node != node or places[0].chance < _SURE:
                return blend(move.landing, places, max(place.chance, 0.01))
        return move.landing
