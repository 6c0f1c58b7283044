"""Room that is kept for replacements that don't exist yet.

The scheduler knows nothing of reservations, so landings are predicted without them. A move that
might take reserved room is steered away by a fence, or waits until that room has been used.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import count
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from restow._cluster.columns import Mask, Vector
from restow._cluster.placement import PodMatch, TermKind
from restow._cluster.pod import Pod
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState
from restow._planning.facts import Facts
from restow._planning.gates.budgets import recount_budgets
from restow._planning.landing.comeback import replaced_once_gone
from restow._planning.landing.prediction import Landing
from restow._planning.landing.replacement import replacement_of
from restow._planning.plan import PLACES_SHOWN
from restow._planning.workloads import wants_replacement
from restow._scheduler_model.devices import room
from restow._scheduler_model.devices.demand import uses_devices
from restow._stored.config_map import journal_of


class Reservation(NamedTuple):
    key: str  # of the pod that is replaced
    replacement: Pod
    at: int  # the node's index
    rank: int  # an older reservation has a lower rank, and goes first
    imminent: bool  # the old pod is stopping already, so no fence may close the node


class Reservations:
    """Holds one wave's reservations. A trial undoes the changes that were made inside it."""

    def __init__(self, facts: Facts) -> None:
        self._facts, self._state, self._ranks = facts, facts.state, count()
        self._imminent: set[int] = set()  # the nodes that have an imminent reservation
        self._by_key: dict[str, Reservation] = {}
        self._by_node: defaultdict[int, dict[str, Reservation]] = defaultdict(dict)
        size = len(facts.state.nodes)
        self._reserved: defaultdict[str, Vector] = defaultdict(lambda: np.zeros(size, np.int64))

    def __contains__(self, pod: Pod) -> bool:
        return pod.key in self._by_key

    def reserve(self, pod: Pod, node: str, *, imminent: bool = False) -> None:
        """Reserve room on a node for the pod's replacement, unless it has a reservation."""
        state = self._state
        if pod not in self and (at := state.nodes.index.get(node)) is not None:
            replacement = replacement_of(pod, state, self._facts.now)
            self._add(Reservation(pod.key, replacement, at, next(self._ranks), imminent))

    def reserve_awaited(self, awaited: Iterable[tuple[Pod, str]]) -> None:
        """Reserve room for each of `awaited_replacements`, on its booked node or a free one."""
        for pod, booked_on in awaited:
            node = booked_on or self.free_node(pod, self._state.nodes.everywhere)
            self.reserve(pod, node, imminent=True)
        self._imminent = {each.at for each in self._by_key.values() if each.imminent}

    def assume_arrived(self) -> bool:
        """Put each replacement on its reserved node, in place of the old pod. True if any was."""
        state = self._state
        for key, replacement, at, *_ in self._by_key.values():
            state.delete("Pod", *key.split("/"))
            running = replace(replacement, phase="Running", ready=True)
            self._facts.placer.bind(running, state.nodes.names[at], state)
            recount_budgets(state, replacement.shape, 1)
        return bool(self._by_key)

    def release(self, pod: Pod) -> None:
        if self._by_key and (reservation := self._by_key.get(pod.key)):
            self._remove(reservation)

    def free_node(self, pod: Pod, among: Mask) -> str:
        """Return the best of these nodes where the replacement fits beside all reservations."""
        replacement = replacement_of(pod, self._state, self._facts.now)
        placement = self._facts.placer.try_place(replacement, self._state)
        free = placement.feasible & among & ~self._overfilled(pod, replacement)
        return self._state.nodes.names[placement.best(free)[0]] if free.any() else ""

    def conflicting_nodes(self, pod: Pod, landing: Landing) -> Mask | None:
        """Mark the nodes where the replacement would take reserved room. None if it lands clear."""
        replacement, nodes = landing.replacement, self._state.nodes
        if not self._by_key or replacement is None or landing.node is None:
            return None
        likely = {landing.node, *(nodes.index[place.node] for place in landing.places)}
        conflicts = self._overfilled(pod, replacement)
        for at in likely:
            conflicts[at] = conflicts[at] or self._shuts_out(pod, replacement, at)
        own = self._by_key.get(pod.key)
        if own and own.at not in self._imminent:
            conflicts[own.at] = False
        if landing.feasible is not None:
            conflicts &= landing.feasible
        # Only the likeliest nodes are listed, so with a full list it may land on any other too.
        at_risk = conflicts if len(landing.places) >= PLACES_SHOWN else conflicts[list(likely)]
        return conflicts if at_risk.any() else None

    def spare(self, pod: Pod, resource: str) -> Vector:
        """Return each node's free amount of a resource, less what other pods have reserved."""
        spare = room.free(self._state, resource)
        return spare - self._kept_for_others(pod, resource) if self._by_key else spare

    def has_imminent_on(self, nodes: Mask) -> bool:
        return any(nodes[at] for at in self._imminent)

    def older_on(self, pod: Pod, nodes: Mask) -> Reservation | None:
        """Return a reservation on these nodes that was made before the pod's own, if any was."""
        own = self._by_key.get(pod.key)
        there = (it for at in nodes.nonzero()[0].tolist() for it in self._by_node[at].values())
        oldest = min(there, key=lambda each: each.rank, default=None)
        return oldest if oldest and (own is None or oldest.rank < own.rank) else None

    def _kept_for_others(self, pod: Pod, resource: str) -> Vector:
        kept = self._reserved[resource].copy()
        if own := self._by_key.get(pod.key):
            kept[own.at] -= own.replacement.shape.requests.get(resource, 0)
        return kept

    def _overfilled(self, pod: Pod, replacement: Pod) -> Mask:
        overfilled = self._state.nodes.nowhere.copy()
        for name, amount in replacement.shape.requests.items():
            if amount:
                has_reservations = self._kept_for_others(pod, name) > 0
                overfilled |= has_reservations & (self.spare(pod, name) < amount)
        if uses_devices(replacement.shape, self._state):
            for at, kept in self._by_node.items():
                others = [each.replacement for each in kept.values() if each.key != pod.key]
                if any(uses_devices(each.shape, self._state) for each in others):
                    overfilled[at] |= not room.have_devices(self._state, [replacement, *others], at)
        return overfilled

    def _shuts_out(self, pod: Pod, replacement: Pod, at: int) -> bool:
        """Whether the replacement's rules, ports or volumes keep a reserved pod off the node."""
        state, placer, name = self._state, self._facts.placer, self._state.nodes.names[at]
        for other in (it.replacement for it in self._by_node[at].values() if it.key != pod.key):
            if not _may_clash(state, replacement.shape, other.shape):
                continue
            with state.trial():
                placer.bind(replacement, name, state)
                shut_out = not placer.will_fit(other, name, state)
            if shut_out and placer.will_fit(other, name, state):
                return True
        return False

    def _add(self, reservation: Reservation) -> None:
        self._by_key[reservation.key] = self._by_node[reservation.at][reservation.key] = reservation
        self._count(reservation, 1)
        self._state.on_rollback(Reservations._remove, self, reservation)

    def _remove(self, reservation: Reservation) -> None:
        del self._by_key[reservation.key], self._by_node[reservation.at][reservation.key]
        self._count(reservation, -1)
        self._state.on_rollback(Reservations._add, self, reservation)

    def _count(self, reservation: Reservation, sign: int) -> None:
        for name, amount in reservation.replacement.shape.requests.items():
            self._reserved[name][reservation.at] += sign * amount


def _may_clash(state: ClusterState, arriving: Shape, other: Shape) -> bool:
    """Whether one pod could keep the other off a node by its ports, volumes, devices or rules."""
    if _has_ports_volumes_or_devices(arriving) and _has_ports_volumes_or_devices(other):
        return True
    matches = state.cohorts.matches
    return any(matches(pods, arriving) for _, pods in hard_rules(other)) or any(
        matches(pods, other) for _, pods in hard_rules(arriving)
    )


def _has_ports_volumes_or_devices(shape: Shape) -> bool:
    has_volumes = shape.volumes.claims or shape.volumes.ephemeral or shape.volumes.disks
    return bool(shape.host_ports or has_volumes or shape.claims_devices)


@lru_cache(maxsize=256)
def hard_rules(shape: Shape) -> list[tuple[str, PodMatch]]:
    """List the topology key and the pods of each required affinity or hard spread rule."""
    required = [term for term in shape.terms if term.kind is not TermKind.PREFERENCE]
    rules = [(term.topology_key, term.pods) for term in required]
    return rules + [
        (it.topology_key, it.counted(shape.namespace)) for it in shape.spread if it.hard
    ]


def awaited_replacements(state: ClusterState) -> Iterator[tuple[Pod, str]]:
    """Yield the pods whose replacement is still to be created, each with its booked node or "".

    A StatefulSet makes the new pod only once the old one has stopped, whoever deleted that. The
    journal tells where it was booked, and of other owners that take their time, such as a Job.
    """
    moves = {move.pod.uid: move for move in journal_of(state).in_flight() if move.owner}
    for pod in state.pods():
        stops_first = pod.terminating and not pod.finished and replaced_once_gone(pod)
        if stops_first and pod.uid not in moves and wants_replacement(state, pod):
            at = state.nodes.index.get(pod.node)
            if at is not None and state.nodes.ready[at]:  # Elsewhere it may never stop.
                yield pod, ""
    for move in moves.values():
        assert move.owner
        old, siblings = state.current(move.pod), list(state.matching(move.owner))
        if move.same_name:
            exists = any(
                (it.origin or it.name) == move.pod.name and it.uid != move.pod.uid
                for it in siblings
            )
        else:
            exists = any(
                it.created >= int(move.at) and it.uid not in move.siblings for it in siblings
            )
        # If the old pod has gone, a sibling serves as the model for its replacement.
        if move.booked_on and not exists and (model := old or next(iter(siblings), None)):
            yield model if old else replace(model, name=move.pod.name), move.booked_on
