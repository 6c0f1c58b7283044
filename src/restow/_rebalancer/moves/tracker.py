"""Start moves, and follow every move to its end, whichever process made it.

    RECORDED --start--> SCHEDULING --> STARTING --> FINISHING --finish--> ENDED
      |   |               ^     |          |            |                   ^
      |   +--> REQUESTED -+     v          v            v                   |
      v            +------------+----------+------------+--> UNDOING --undo-+
    DROPPED (it was never made)

                start                  finish           undo
    Evict       evict the pod          nothing is left  can't be done: a failure ends it at once
    Request     ask a webhook to       nothing is left  note that the webhook left the pod alone
    StartFirst  release the pod        evict the pod    give the pod back to its ReplicaSet

At each look, every action observes which phase its moves are in, and the tracker has it finish or
undo those that are due. The journal gets a move before it starts, and its fate when it has ended.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Final

from msgspec.structs import replace

from restow._cluster.pod import PodRef
from restow._kube.client import Wanted
from restow._kube.errors import StoppedError
from restow._kube.eviction import Outcome
from restow._planning.booking import Booking
from restow._planning.plan import How, Move, Order
from restow._planning.workloads import is_down, serving, workload_key
from restow._policy.model import Policy
from restow._rebalancer.announcer import Announcer
from restow._rebalancer.moves.evict import Evict, Request
from restow._rebalancer.moves.release_terms import terms_of
from restow._rebalancer.moves.replacements import relapses
from restow._rebalancer.moves.start_first import StartFirst
from restow._rebalancer.phases import Action, Attempt, Phase, TrackedMove
from restow._rebalancer.run import Run
from restow._stored.config_map import LONGEST_REASON, after_miss
from restow._stored.journal import CLOCK_SLACK_SECONDS, LONGEST_BACKOFF_SECONDS, Fate, MoveRecord
from restow._strategies.framework.strategy import Strategy

# The kubelet kills a container 30 seconds after it has asked it to stop.
_UNDO_AFTER_STOP_SECONDS: Final = 15.0
_OVER: Final = (Phase.ENDED, Phase.DROPPED)


class MoveTracker:
    """Follows every move. It retries a write for `patience` seconds, by default `settleTimeout`."""

    def __init__(
        self,
        run: Run,
        policy: Policy[Strategy],
        announcer: Announcer,
        patience: float | None = None,
    ) -> None:
        self._run, self._settings, self._announcer = run, policy.settings, announcer
        self._state, self._journal = run.cache.state, run.journal
        # These three are keyed by the ID of a move's record.
        self._in_flight: dict[str, TrackedMove] = {}
        self._own_moves: dict[str, Move] = {}
        self._reported_slow: set[str] = set()
        patience = policy.settings.settle_timeout if patience is None else patience
        self.start_first = StartFirst(run, announcer, patience, policy.grace_period_seconds)
        evict = Evict(run, policy, announcer, self._own_moves, self.start_first.is_released)
        self._request = Request(run, announcer, evict)
        # Evict is last, since it takes over the moves whose old pod has gone.
        self._actions: dict[How, Action] = {
            How.START_FIRST: self.start_first,
            How.REQUEST: self._request,
            How.EVICT: evict,
        }

    def record(self, bookings: Sequence[Booking]) -> list[MoveRecord]:
        """Note a batch in the journal, as the cluster is before any of its moves has started."""
        records = [self._record_of(booking) for booking in bookings]
        self.start_first.terms = {
            record.id: terms_of(self._state, booking, record, self._settings)
            for booking, record in zip(bookings, records, strict=True)
            if booking.move.how is How.START_FIRST
        }
        self._journal.note(*records)
        return records

    def start(self, booking: Booking, record: MoveRecord, wanted: Wanted) -> Attempt:
        """Start a move that has been recorded, and follow it if it may have been made."""
        move = booking.move
        attempt = self._actions[move.how].start(booking.pod, move, record, wanted)
        if attempt.outcome in (Outcome.BACKGROUND, Outcome.WEBHOOK) and not attempt.tracked:
            attempt = self._request.take_over(attempt, move, record)
        if (tracked := attempt.tracked) and tracked.phase is not Phase.RECORDED:
            self._in_flight[record.id], self._own_moves[record.id] = tracked, move
            self._journal.note(tracked.record)
            if not tracked.record.unsure:
                self._announcer.moved(tracked.record)
        return attempt

    def look(self, *, hurry: bool = False) -> list[TrackedMove]:
        """Take each move as far as it can go now, and return those that have just ended.

        With `hurry`, it undoes what can't be finished at once, and looks for no late crashes.
        """
        in_flight: dict[str, TrackedMove] = {}
        over = []
        for action in self._actions.values():
            for tracked in self._advance(action, action.observe(), hurry=hurry):
                if tracked.phase in _OVER:
                    over.append(tracked)
                    in_flight.pop(tracked.record.id, None)
                else:
                    in_flight.setdefault(tracked.record.id, tracked)
        self._in_flight = in_flight
        self.start_first.unmark_survivors()
        self._run.meter.oldest_release.set(self.start_first.oldest_release())
        if not hurry:
            for relapsed in relapses(self._state, self._settings, self._run.clock.now()):
                self._end(relapsed)
                over.append(relapsed)
            self._report_slow_moves()
            self._note_recoveries()
        return over

    def abandon(self) -> None:
        """Finish or undo this process's releases in one pass, since the next run may be far off."""
        moves = self.start_first.last_chance(self._run.even_after_stop(_UNDO_AFTER_STOP_SECONDS))
        with suppress(StoppedError):
            self._advance(self.start_first, moves, hurry=True)
        self._run.left_released = self.start_first.still_released()

    def awaited(self) -> list[MoveRecord]:
        """List the moves to wait for: those known to have started, and not yet long overdue."""
        settings, now = self._settings, self._run.clock.now()

        def is_awaited(record: MoveRecord, phase: Phase) -> bool:
            if phase is Phase.REQUESTED:
                # A webhook takes its own time, which a later cycle can wait out just as well.
                return not record.unsure and now < record.at + settings.settle_timeout
            recent = now < record.at + settings.settle_timeout + settings.start_timeout
            return recent and phase is not Phase.RECORDED

        return [it.record for it in self._in_flight.values() if is_awaited(it.record, it.phase)]

    def unscheduled(self) -> list[str]:
        """List the UIDs of the moved pods whose replacements have no node yet."""
        made = (it for it in self._in_flight.values() if it.phase is not Phase.RECORDED)
        return [it.record.pod.uid for it in made if not it.landed_on]

    def _advance(
        self, action: Action, moves: Iterable[TrackedMove], *, hurry: bool
    ) -> list[TrackedMove]:
        advanced = []
        for observed in moves:
            tracked = action.finish(observed) if observed.phase is Phase.FINISHING else observed
            if tracked.phase is Phase.UNDOING or (hurry and tracked.phase not in _OVER):
                tracked = action.undo(tracked)
            if tracked.phase is Phase.ENDED:
                self._end(tracked)
            elif tracked.phase is Phase.DROPPED:
                self._journal.strike(tracked.record)
            advanced.append(tracked)
        return advanced

    def _end(self, tracked: TrackedMove) -> None:
        """Write a move's fate in the journal, and set or lift its workload's back-off."""
        record, fate, now = tracked.record, tracked.fate, self._run.clock.now()
        record = replace(record, fate=fate, ended_at=round(now, 3), replacement=None)
        if new := tracked.replacement:
            record = replace(record, replacement=PodRef.of(new), restarts=new.status.restarts)
        self._journal.note(record)
        earlier, backoff = self._journal.stored.backoffs.get(record.workload), None
        if fate.missed:
            self._journal.rest(record.workload, backoff := after_miss(earlier, now, record.why))
        elif fate is Fate.AVAILABLE and earlier and earlier.until <= record.at:
            self._journal.rest(record.workload, None)
        self._announcer.landing(tracked, backoff)

    def _report_slow_moves(self) -> None:
        since = self._run.clock.now() - self._settings.settle_timeout
        for key, tracked in self._in_flight.items():
            waits = tracked.phase in (Phase.REQUESTED, Phase.SCHEDULING, Phase.STARTING)
            late = waits and tracked.record.at < since and not tracked.record.unsure
            if late and key not in self._reported_slow:
                self._reported_slow.add(key)
                self._announcer.slow(tracked)

    def _note_recoveries(self) -> None:
        """Write down how long each outage lasted, once its workload serves again."""
        state, now, min_ready = self._state, self._run.clock.now(), self._settings.min_ready
        moves = self._journal.stored.journal.moves
        for record in [it for it in moves if it.is_open and not it.in_flight]:
            # Where its owner can't be read, only time tells that a workload has been deleted.
            vanished = now > record.at + LONGEST_BACKOFF_SECONDS and not (
                record.owner and any(pod.live for pod in state.matching(record.owner))
            )
            if vanished or not is_down(state, record, now, min_ready):
                pods = serving(state, record, now, min_ready)
                back = min((pod.ready_since or now for pod in pods), default=now)
                self._journal.note(replace(record, down_seconds=max(0, round(back - record.at))))

    def _record_of(self, booking: Booking) -> MoveRecord:
        move, pod, now = booking.move, booking.pod, self._run.clock.now()
        owner = pod.shape.owner if move.recreated else None
        siblings = self._state.matching(owner) if owner else ()
        return MoveRecord(
            id=f"{pod.uid}@{int(now)}",
            at=round(now, 3),
            pod=move.pod,
            workload=move.workload or workload_key(self._state, pod.shape) or "",
            profile=move.profile,
            strategy=move.strategy,
            reason=move.reason[:LONGEST_REASON],
            how=move.how.value,
            outage=move.outage,
            on_probation=move.on_probation,
            owner=owner,
            booked_on=move.booked_on or "",
            may_return=move.may_return,
            may_pend=move.may_pend,
            after_old=move.comeback.order in (Order.ONCE_GONE, Order.EITHER),
            same_name=move.comeback.same_name,
            delay_seconds=move.comeback.delay_seconds,
            optional=move.comeback.optional,
            siblings=tuple(it.uid for it in siblings if it.created >= now - CLOCK_SLACK_SECONDS),
        )
