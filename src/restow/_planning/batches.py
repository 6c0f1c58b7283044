"""Split a wave into batches: the moves that a run starts together, and then waits for.

A plan plays the very batches that a run makes, since an old pod's room is free again only once
its batch has ended. Two rules end a batch:

- Trust. The first batch is one move, and each move that ends well lets one more into the next.
- Order. Replacements reach the scheduler in any order, and it breaks ties at random. So a move
  joins a batch only if no replacement in it can take all the room that another one has.
"""

from functools import reduce
from typing import Final, NamedTuple, TypeVar

import numpy as np
from msgspec import Struct

from restow._cluster.columns import Mask
from restow._cluster.placement import HOSTNAME, PodMatch
from restow._cluster.pod import Pod
from restow._cluster.quantity import CPU, MEMORY, PODS
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState
from restow._planning.facts import Facts
from restow._planning.landing.pending import book_pending
from restow._planning.landing.prediction import Landing
from restow._planning.plan import indexes_of
from restow._planning.reservations import Reservations, hard_rules
from restow._scheduler_model.devices.room import is_node_local

# The journal always has room for this many moves in flight.
LARGEST_BATCH: Final = 256
# Moving a pod that is not Ready risks nothing, so a batch takes this many beside the others.
_MOST_NOT_READY: Final = 100
_UNLIMITED: Final = LARGEST_BATCH + _MOST_NOT_READY

_T = TypeVar("_T")
_Size = tuple[int, int]  # millicores and bytes


class _Headroom(NamedTuple):
    """How much room a replacement has: the nodes that it could use, and the copies they'd hold."""

    size: _Size
    nodes: int
    copies: int
    # Its own shape, if it has a hard spread or affinity rule. A replica in the same batch may then
    # close a whole node to it, however much room that node has.
    repelled_by: Shape | None = None

    def largest_batch(self, rival: _Size) -> int:
        """Return the most moves that its batch may have, if each other pod has the `rival` size.

        A rival can fill at most one node, and displaces at most as many copies as it is larger.
        """
        displaced = max(
            [1, *(-(-it // own) for it, own in zip(rival, self.size, strict=True) if own)]
        )
        return max(self.nodes, -(-self.copies // displaced))


class _Totals(Struct, frozen=True, gc=False):
    """The open batch's counts. They are one value, so that a trial restores them in one step."""

    trust: int  # the most Ready pods that it may move
    ready: int = 0  # its moves of Ready pods
    replacements: int = 0
    earned: int = 0  # the trust that it earns by ending well
    largest: _Size = (0, 0)  # the largest requests of its replacements
    most_moves: int = _UNLIMITED
    tied: int = 0  # a bit set of the nodes where a replacement with several choices may land


class Batches:
    """The batches of one wave. When a trial ends, the moves added inside it are taken out again."""

    def __init__(self, facts: Facts, trust: int, reservations: Reservations) -> None:
        self._facts, self._state, self._reservations = facts, facts.state, reservations
        self._totals = _Totals(trust)
        self._old_pods: list[Pod] = []
        self._shapes: dict[Shape, None] = {}  # those of its replacements
        self._rules: list[tuple[Shape, PodMatch]] = []  # the hard rules of those replacements
        self._headrooms: list[_Headroom] = []
        # What the last `admits` found of a landing: its headroom, and the bit set of its nodes.
        self._measured: tuple[Landing, _Headroom | None, int] | None = None
        # The waiting pods that the scheduler places meanwhile. None of them is moved again.
        self.scheduled = set(book_pending(facts.state, facts.schedulers))
        self.digests = [room_digest(facts.state)]  # the room at the start of each batch

    @property
    def index(self) -> int:
        """The open batch's place in its wave, from 0."""
        return len(self.digests) - 1

    @property
    def is_first_move(self) -> bool:
        """Whether the trust is still 1, because no move has shown yet that new pods work."""
        return self._totals.trust == 1

    def admits(self, pod: Pod, landing: Landing, *, for_goal: bool) -> bool:
        """Whether a move may join the open batch. If not, the caller judges it for the next."""
        if not (self._shapes and landing.replacement):
            return True
        if self._interferes(landing.replacement.shape):
            return False
        places = self._node_bits(landing)
        if for_goal and self._totals.tied and places and landing.cures is not None:
            # A goal fails if one of its pods lands on a wrong node. If an earlier replacement may
            # take such a node, wait to see where the scheduler puts it.
            cures = int.from_bytes(np.packbits(landing.cures, bitorder="little"), "little")
            if (self._totals.tied | places) & ~cures:
                return False
        self._measured = landing, (headroom := self._headroom(pod, landing)), places
        return self._totals.replacements < self._limits_with(landing, headroom)[1]

    def add(self, pod: Pod, landing: Landing) -> None:
        """Enter a move before it is booked, since its headroom is measured without itself."""
        totals, last = self._totals, self._measured
        if not (last and last[0] is landing):
            last = landing, self._headroom(pod, landing), self._node_bits(landing)
        _, headroom, places = last
        largest, most_moves = self._limits_with(landing, headroom)
        self._append(self._old_pods, pod)
        if headroom:
            self._append(self._headrooms, headroom)
        if landing.replacement and (shape := landing.replacement.shape) not in self._shapes:
            self._shapes[shape] = None
            self._state.on_rollback(dict.pop, self._shapes, shape)
            for _, pods in hard_rules(shape):
                self._append(self._rules, (shape, pods))
        counted = _Totals(
            totals.trust,
            totals.ready + pod.ready,
            totals.replacements + (landing.replacement is not None),
            totals.earned + (pod.ready and landing.node is not None),
            largest,
            most_moves,
            totals.tied | places if places.bit_count() > 1 else totals.tied,
        )
        self._state.assign(self, "_totals", counted)

    def end_if_full(self) -> None:
        totals = self._totals
        not_ready = len(self._old_pods) - totals.ready
        if totals.ready >= min(totals.trust, LARGEST_BATCH) or not_ready >= _MOST_NOT_READY:
            self.end()

    def end(self) -> None:
        """Let the open batch's old pods go, and the scheduler place what waits for their room."""
        if not self._old_pods:
            return
        state = self._state
        for pod in self._old_pods:
            state.delete("Pod", pod.namespace, pod.name)
        self.scheduled.update(book_pending(state, self._facts.schedulers))
        self._state.assign(self, "_totals", _Totals(self._totals.trust + self._totals.earned))
        self._state.assign(self, "_shapes", {})
        for name in ("_old_pods", "_rules", "_headrooms"):
            self._state.assign(self, name, [])
        self._append(self.digests, room_digest(state))

    def _node_bits(self, landing: Landing) -> int:
        return sum(map((1).__lshift__, indexes_of(landing.places, self._state.nodes)))

    def _limits_with(self, landing: Landing, headroom: _Headroom | None) -> tuple[_Size, int]:
        """Return the batch's largest pod and the most moves that it may have, with this one."""
        largest, most_moves = self._totals.largest, self._totals.most_moves
        size = _size(landing.replacement.shape) if landing.replacement else (0, 0)
        if size[0] > largest[0] or size[1] > largest[1]:
            largest = max(size[0], largest[0]), max(size[1], largest[1])
            most_moves = min([most_moves, *(it.largest_batch(largest) for it in self._headrooms)])
        shape = landing.replacement.shape if landing.replacement else None
        if shape and hard_rules(shape) and shape in self._shapes:
            own = (it for it in (*self._headrooms, headroom) if it and it.repelled_by == shape)
            most_moves = min([most_moves, *(it.nodes for it in own)])
        return largest, min(most_moves, headroom.largest_batch(largest) if headroom else most_moves)

    def _headroom(self, pod: Pod, landing: Landing) -> _Headroom | None:
        """Measure a replacement's room. None means that it has plenty, or was promised none."""
        if not pod.ready or landing.node is None or landing.feasible is None:
            return None
        assert landing.replacement
        shape, nodes = landing.replacement.shape, self._state.nodes
        if not is_node_local(self._state, landing.replacement):
            return _Headroom(_size(shape), 1, 1)  # One rival could take its devices on every node.
        if self._reservations.has_imminent_on(landing.feasible):
            return _Headroom(_size(shape), 1, 1)  # Another move could divert it to that room.
        usable = landing.feasible if landing.cures is None else landing.feasible & landing.cures
        count, keys = int(np.count_nonzero(usable)), {key for key, _ in hard_rules(shape)}
        for key in keys - {HOSTNAME}:
            # Depending on where a sibling lands, only the smallest domain may stay open to it.
            by_domain = nodes.domains(key).total(usable.astype(np.int64))
            count = min(count, int(by_domain[by_domain > 0].min(initial=count)))
        if count >= min(self._totals.trust + _MOST_NOT_READY, _UNLIMITED):
            return None
        stackable = not (shape.host_ports or shape.volumes.claims or shape.claims_devices)
        if stackable and shape.requests.keys() <= {CPU, MEMORY, PODS}:
            copies = self._copies(pod, shape, usable)
            return _Headroom(_size(shape), count, copies, shape if keys else None)
        return _Headroom(_size(shape), count, count)

    def _copies(self, pod: Pod, shape: Shape, usable: Mask) -> int:
        """Count how many pods of this shape the usable nodes have room for."""
        asked, among = (it for it in shape.requests.items() if it[1]), usable.nonzero()[0]
        fit = [self._reservations.spare(pod, name).take(among) // amount for name, amount in asked]
        return int(np.maximum(reduce(np.minimum, fit), 1).sum())

    def _interferes(self, shape: Shape) -> bool:
        """Whether a rule across nodes links the pod with another of the batch that is unlike it."""
        if shape.volumes.ephemeral and any(it.volumes.ephemeral for it in self._shapes):
            return True  # They may compete for the same free volumes.
        matches = self._state.cohorts.matches
        for one, pods in self._rules:
            if matches(pods, shape) and one != shape:
                return True
        rules = hard_rules(shape)
        return any(matches(pods, it) and it != shape for _, pods in rules for it in self._shapes)

    def _append(self, items: list[_T], item: _T) -> None:
        items.append(item)
        self._state.on_rollback(list.pop, items)


def room_digest(state: ClusterState) -> int:
    """Hash the requests on every node, to tell later whether the cluster is as was rehearsed."""
    used = state.occupancy.requested
    return hash(tuple(used[name].tobytes() for name in (CPU, MEMORY, PODS)))


def _size(shape: Shape) -> _Size:
    return shape.requests.get(CPU, 0), shape.requests.get(MEMORY, 0)
