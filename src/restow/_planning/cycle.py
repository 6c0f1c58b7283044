"""One cycle: rehearse a wave, have its batches carried out in turn, and rehearse the next.

A wave is all the moves that the gates let through on one look at the cluster. A batch is the part
of a wave that is started together. `plan` and `run` differ only in their executor: one assumes that
each move ends well, and the other makes it. A run keeps to its wave until the cluster differs.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, groupby, takewhile
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from restow._base.phrases import count
from restow._cluster.state import ClusterState
from restow._planning.active_strategy import ActiveStrategy
from restow._planning.booking import Booking
from restow._planning.facts import Facts
from restow._planning.fences.life import put_up, review
from restow._planning.load_sources import usage_notices
from restow._planning.memory import Memory
from restow._planning.notices import cluster_notices
from restow._planning.options import USUAL_OPTIONS, PlanOptions
from restow._planning.plan import FenceChange, Fences, Notice
from restow._planning.reservations import Reservations
from restow._planning.under_way import under_way
from restow._planning.validator import Validator
from restow._planning.wave import Wave
from restow._policy.model import Policy
from restow._scheduler_model.profiles import Schedulers
from restow._stored.fence import DRAIN, Fence, Purpose, fences_of
from restow._strategies.framework.proposals import Band, Emptied, Kept, Outlook, Placed
from restow._strategies.framework.strategy import Strategy


class Executor(Protocol):
    def batch_size(self) -> int:
        """Return how many Ready pods may move at once now. The planner calls this the trust."""

    def carry_out(self, bookings: Sequence[Booking]) -> bool:
        """Make these moves, enter them in the cycle's memory, and say whether to go on."""


class _Batch(NamedTuple):
    bookings: list[Booking]
    fence_changes: dict[str, FenceChange]
    room_after: int  # a hash of every node's requests, as they will be after the batch


class Cycle:
    """Proposes one batch after another, until no move is left. `play` is the main loop."""

    def __init__(
        self,
        state: ClusterState,
        policy: Policy[Strategy],
        schedulers: Schedulers,
        now: float,
        options: PlanOptions = USUAL_OPTIONS,
    ) -> None:
        self.memory = memory = Memory(state, options.holder)
        self.facts, self.options = Facts(state, policy, schedulers, now, options.own_pod), options
        memory.notices |= dict.fromkeys(Notice(*each) for each in schedulers.warnings_for(state))
        memory.notices |= dict.fromkeys(cluster_notices(state))
        memory.notices |= dict.fromkeys(usage_notices(state, schedulers))
        self._strategies = [
            ActiveStrategy(self.facts, memory, profile, strategy)
            for profile, strategy in (policy.strategies() if self._has_enough_nodes() else ())
        ]
        self._validator = self._new_validator()
        # What must be done to the fences before the moves that were last proposed.
        self.fence_changes: dict[str, FenceChange] = {}
        self._next_batches: deque[_Batch] = deque()  # rehearsed, and not yet begun
        self._is_live = False
        self._nodes_rehearsed: object = None  # `_node_fingerprint` at the last rehearsal
        self._expected_room: int | None = None  # the `room_after` of the batch last proposed

    @property
    def wave_is_over(self) -> bool:
        return not self._next_batches

    def play(self, executor: Executor) -> None:
        while executor.carry_out(self.propose(executor.batch_size())):
            pass

    def look_again(self, now: float) -> None:
        """Refresh the time, and all that was derived from the state. Only a run calls this."""
        if self.memory.first_pods is None:
            self.memory.first_pods = {pod.uid for pod in self.facts.state.pods()}
        self.facts.refresh(now)
        self._validator, self._is_live = self._new_validator(), True

    def propose(self, trust: int) -> list[Booking]:
        """Return the next batch, of at most `trust` Ready pods. The state is left as it was."""
        self.fence_changes = {}
        if trust == 0:
            return []
        if self._is_live and self._next_batches and not self._confirm_next_batch(trust):
            self._next_batches.clear()
            self.memory.fences_ahead = set()
        if not self._next_batches:
            self._rehearse_wave(trust)
        bookings, self.fence_changes, self._expected_room = self._next_batches.popleft()
        self.memory.batches += bool(bookings)
        self.memory.fenced |= {name for name, it in self.fence_changes.items() if it.fence}
        if self._is_live:
            nodes = self.facts.state.nodes
            standing = (nodes.names[at] for at in fences_of(nodes))
            self.memory.fences_ahead = (
                {*standing, *self.fence_changes} if self._next_batches else set()
            )
        return bookings

    def assume_awaited_arrive(self) -> bool:
        """In a plan, bind the replacements of pods that were stopping already, if a move waits.

        Return whether any was bound.
        """
        facts, validator = self.facts, self._validator
        if not (validator.awaited and any(each.waits for each in self.memory.standing())):
            return False
        reservations = Reservations(facts)
        reservations.reserve_awaited(validator.awaited)
        validator.awaited = []
        return reservations.assume_arrived()

    @property
    def waits_for_probation(self) -> bool:
        memory = self.memory
        return memory.probation.holds_a_move and any(each.waits for each in memory.standing())

    def assume_probation_ends(self) -> bool:
        """In a plan, end the probations that hold a move back. Return whether any has ended."""
        waits, self.memory.probation.holds_a_move = self.waits_for_probation, False
        return waits and self._validator.context.probation.assume_passed()

    def review_fences(self, *, ending: bool = False) -> dict[str, FenceChange]:
        """Return, by node, the fences that must change or be lifted now."""
        facts, memory = self.facts, self.memory
        if memory.fences_frozen:
            return {}
        in_use = () if ending else memory.busy_nodes()
        changes = review(facts.state, facts.schedulers, facts.now, in_use, self._is_own_fence)
        memory.note_opened(changes)
        return changes

    def bands(self) -> tuple[Band, ...]:
        return tuple(band for by in self._strategies if (band := by.survey.band()))

    def note_start(self) -> None:
        for by in self._strategies:
            by.survey.note_start()

    def results(self) -> list[Emptied | Kept | Placed | Outlook]:
        return [each for by in self._strategies for each in by.survey.results()]

    def nodes_to_steer_from(self) -> set[str]:
        """Return the nodes whose real load is too high now, if `steerByTaint` is set."""
        steers = self.facts.policy.settings.steer_by_taint
        masks = (by.survey.hot_nodes() for by in self._strategies if steers)
        names = self.facts.state.nodes.names
        return {names[at] for mask in masks if mask is not None for at in mask.nonzero()[0]}

    def _is_own_fence(self, node: str, fence: Fence) -> bool:
        """Whether this cycle may lift the fence.

        A plan may lift any Move fence, since a run would wait until its holder had lifted it.
        """
        if self._is_live:
            return fence.belongs_to(self.options.holder)
        of_installation = self.options.manages_taints and not fence.holder.startswith(DRAIN)
        return fence.purpose is Purpose.MOVE or of_installation or node in self.memory.fenced

    def _new_validator(self) -> Validator:
        return Validator(self.facts, self.memory, self._strategies, self.options)

    def _has_enough_nodes(self) -> bool:
        nodes, least = self.facts.state.nodes, self.options.min_ready_nodes
        if (nodes.ready & nodes.selected(self.facts.policy.node_selector)).sum() >= least:
            return True
        message = (
            f"fewer than {least} Ready nodes are within the policy's nodeSelector, so nothing moves"
        )
        self.memory.notices[Notice("TooFewNodes", message)] = None
        return False

    def _rehearse_wave(self, trust: int) -> None:
        memory, waiting = self.memory, self.memory.waiting
        # Moves that webhooks are making count against the limits. They are counted this late so
        # that a run can first close those that have ended.
        if not memory.waves and (moving := under_way(self.facts.state)):
            for pod in moving:
                memory.spend(pod)
                memory.leave_alone(pod)
            self._validator = self._new_validator()
        memory.waves += 1
        # While pods wait, more moves are likely, so try a quick wave first. Only if that books
        # nothing is the wave planned again, with a full reason for each hold.
        if waiting.pods or any(waiting.parked.values()):
            self._next_batches = self._fill_wave(trust, explaining=False)
            if self._next_batches[0].bookings or self._plan_goes_on_after_probation():
                return
        self._next_batches = self._fill_wave(trust, explaining=True)

    def _plan_goes_on_after_probation(self) -> bool:
        """Whether a plan will have more waves once a probation ends, so holds need no reasons."""
        memory = self.memory
        if self._is_live or memory.kept_room or any(memory.waiting.parked.values()):
            return False
        waits = memory.waiting.for_probation and self.waits_for_probation
        return waits and bool(self._validator.context.probation.about_to_pass())

    def _fill_wave(self, trust: int, *, explaining: bool) -> deque[_Batch]:
        """Plan one wave in a trial. Unless `explaining`, it may skip pods to save time."""
        state, memory, validator = self.facts.state, self.memory, self._validator
        waited = len(memory.waiting.pods)
        memory.waiting.begin_wave(explaining=explaining)
        if explaining:
            memory.kept_room.clear()
        with state.trial():
            changes = self.review_fences()
            put_up(state, ((name, change.fence) for name, change in changes.items()))
            validator.begin_wave(trust)
            wave, batches = Wave(self.facts, memory, validator, self._strategies), validator.batches
            # On a cluster that keeps changing, a rehearsal of later batches would go to waste.
            one_batch = self._is_live and self._expected_room not in (None, batches.digests[0])
            fingerprint = self._node_fingerprint() if self._is_live else None
            if explaining or one_batch or fingerprint != self._nodes_rehearsed:
                memory.rehearsed.clear()
            for _ in wave.fill():
                self.options.progress(
                    _progress_message(memory.waves, memory.spent["total"], waited)
                )
                if one_batch and batches.index:
                    break
            batches.end()
            rehearsed = deque(_batches_of(wave, changes, batches.digests, live=self._is_live))
        memory.note_holds(wave.held, complete=explaining and not wave.bookings)
        self._nodes_rehearsed = self._node_fingerprint() if self._is_live else None
        return rehearsed

    def _confirm_next_batch(self, trust: int) -> bool:
        """Whether the cluster is as rehearsed, and the gates still let the next batch pass."""
        state, validator, batch = self.facts.state, self._validator, self._next_batches[0]
        if self._nodes_rehearsed != self._node_fingerprint() or self.review_fences():
            return False
        with state.trial():
            validator.begin_wave(trust)
            if validator.batches.digests[0] != self._expected_room:
                return False
            put_up(state, ((name, change.fence) for name, change in batch.fence_changes.items()))
            wave = Wave(self.facts, self.memory, validator, self._strategies)
            confirmed = list(takewhile(bool, map(wave.confirm, batch.bookings)))
        self._next_batches[0] = batch._replace(bookings=list(filter(None, confirmed)))
        return len(confirmed) == len(batch.bookings)

    def _node_fingerprint(self) -> object:
        """Return a value that changes with any node or reading of load, but not with a fence."""
        state = self.facts.state
        nodes = [replace(node, fence_mark=None) for node in state.nodes.records]
        return nodes, list(state.loads.attached.values())


@lru_cache(maxsize=1)
def _progress_message(wave: int, moves: int, waited: int) -> str:
    """Word the progress. The total is unknown, so the count of waiting pods stands in for it."""
    to_go = f"; {count(waited, 'pod')} waited for this wave" if waited else ""
    return f"wave {wave}, {count(moves, 'move')} so far{to_go}"


def _batches_of(
    wave: Wave, reviewed: dict[str, FenceChange], digests: Sequence[int], *, live: bool
) -> Iterator[_Batch]:
    """Yield a wave's batches, each with the fences that go up before it. There is always one."""
    groups = [list(each) for _, each in groupby(wave.bookings, lambda it: it.move.batch)] or [[]]
    shared: Fences = ()
    for index, bookings in enumerate(groups):
        carried = []
        for at, move in enumerate(each.move for each in bookings):
            # In a plan nothing lifts the shared fences, so a later batch need not repeat them.
            if move.shared_fences is not shared or (live and at == 0):
                carried.append(shared := move.shared_fences)
            carried.append(move.steering)
        lone = (fences for at, fences in wave.lone_fences if min(at, len(groups) - 1) == index)
        changes = dict(reviewed) if index == 0 else {}
        for name in (name for each in bookings for name in each.reopened):
            changes[name] = FenceChange(None, "its moves have ended")
        for name, fence in chain(*lone, *carried):
            changes[name] = FenceChange(fence, "moves are planned with it")
        yield _Batch(bookings, changes, digests[min(index + 1, len(digests) - 1)])
