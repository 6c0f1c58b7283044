"""Start the moves of a batch, one by one, and deal with each answer."""

from collections import Counter
from collections.abc import Sequence
from typing import Final

from msgspec.structs import replace

from restow._base import log
from restow._cluster.pod import Pod
from restow._kube.errors import NoPermissionError, StoppedError
from restow._kube.eviction import Answer, Outcome, evict
from restow._planning.cycle import Cycle
from restow._planning.gates.restraint import pause_or_window
from restow._planning.plan import Cause, How, Move, Notice, Refusal
from restow._planning.under_way import is_marked
from restow._planning.validator import Booking
from restow._rebalancer.announcer import Announcer, eviction_annotations
from restow._rebalancer.batch import Batch
from restow._rebalancer.follower import Follower
from restow._rebalancer.released import terms_of
from restow._rebalancer.run import NO_RIGHT_TO_EVICT, Run
from restow._stored.config_map import journal_of
from restow._stored.journal import MoveRecord
from restow._stored.release import Release

# After this many refusals, the rest of a workload would most likely be refused too.
_MOST_REFUSALS: Final = 3


class Sender:
    def __init__(self, run: Run, cycle: Cycle, announcer: Announcer, follower: Follower) -> None:
        self._run, self._announcer, self._follower = run, announcer, follower
        self._state, self._policy, self._memory = (
            cycle.facts.state,
            cycle.facts.policy,
            cycle.memory,
        )
        self._may_evict_anywhere = run.check_right_to_evict(self._state)
        self._refusals: Counter[str] = Counter()
        self._unmade: dict[str, MoveRecord] = {}  # by the pod's UID
        self._terms: dict[str, Release] = {}
        self.failures_in_a_row: list[str] = []

    def send(self, batch: Batch, bookings: Sequence[Booking]) -> None:
        """The journal is written first, so that a process that dies leaves no move unknown."""
        journal = self._run.journal
        self._unmade = {each.pod.uid: self._follower.record_of(each) for each in bookings}
        self._terms = {
            each.pod.uid: terms_of(
                self._state, each, self._unmade[each.pod.uid], self._policy.settings
            )
            for each in bookings
            if each.move.how is How.START_FIRST
        }
        journal.note(*self._unmade.values())
        known, doubt = {record.id for record in journal_of(self._state).moves}, journal.stored.doubt
        try:
            journal.sync()
            # The batch was planned without another process's moves, or a doubt, that show only now.
            news = any(record.id not in known for record in journal_of(self._state).moves)
            if not news and (doubt or not journal.stored.doubt):
                all(self._start(batch, booking) for booking in bookings)
        finally:
            journal.strike(*self._unmade.values())

    def _start(self, batch: Batch, booking: Booking) -> bool:
        """Whether the rest of the batch may follow."""
        move, pod = booking.move, booking.pod
        answer = self._evict(batch, booking)
        if answer and answer.outcome in (Outcome.UNKNOWN, Outcome.UNAVAILABLE):
            self._failed(batch, booking, answer)
            return False
        if answer:
            self.failures_in_a_row.clear()
        if answer is None:
            log.info("Planning the move again", v=3, pod=pod.key)
            batch.fell_through(pod)
        elif answer.outcome is Outcome.EVICTED:
            self._memory.made(move)
            self._announcer.eviction(move)
            self._made(batch, booking)
        elif answer.outcome is Outcome.RELEASED:
            self._memory.made(move)
            self._announcer.release(move)
            self._made(batch, booking)
        elif move.how is How.START_FIRST and answer.outcome is not Outcome.GONE:
            self._bar_release(move, answer)
            batch.fell_through(pod)
        else:
            self._declined(booking, answer)
            batch.fell_through(pod)
        return True

    def _made(self, batch: Batch, booking: Booking) -> None:
        record = self._unmade.pop(booking.pod.uid)
        if record.how == How.REQUEST:  # No webhook stepped in after all.
            record = replace(record, how=How.EVICT.value)
        self._announcer.moved(record)
        self._follower.follow(replace(record, at=round(self._run.clock.now(), 3)), booking.move)
        self._memory.leave_alone(booking.pod)
        batch.made(booking.pod)

    def _evict(self, batch: Batch, booking: Booking) -> Answer | None:
        """None if the cluster, the time or the policy has changed under the move."""
        run, move, pod = self._run, booking.move, booking.pod

        def cleared() -> bool:
            run.catch_up()
            told = pause_or_window(
                self._state, self._policy.settings, run.clock.now(), pod.namespace
            )
            return not told and not run.reconfigured() and batch.still_stands(booking)

        if not cleared():
            return None
        try:
            if move.how is How.START_FIRST:
                return self._follower.handovers.begin(pod, move, self._terms[pod.uid], cleared)
            self._announcer.evicting(move)
            # The client asks again after each pause for a throttle or a retry.
            return evict(
                run.client,
                pod.namespace,
                pod.name,
                pod.uid,
                grace_seconds=self._policy.grace_period_seconds,
                annotations=eviction_annotations(move),
                wanted=cleared,
            )
        except StoppedError:
            if run.may_act():
                return None
            raise

    def _failed(self, batch: Batch, booking: Booking, answer: Answer) -> None:
        move, pod = booking.move, booking.pod
        self.failures_in_a_row.append(answer.message)
        if answer.outcome is Outcome.UNAVAILABLE:
            self._announcer.failure(move, answer.message)
            return
        detail = f"the eviction may or may not have happened: {answer.message}"
        self._announcer.failure(move, detail)
        self._memory.count(move)
        self._memory.refused(move, pod, Refusal(Cause.REFUSED, detail))
        self._halt(move, Cause.PACE, f"the eviction of {pod.name} may have happened")
        # It stays in the journal, and among the outages, for as long as it may still take effect.
        record = self._unmade.pop(pod.uid)
        self._run.catch_up(max_age=0)
        if (latest := self._state.current(pod)) is None or latest.terminating:
            self._unmade[pod.uid] = record
            self._made(batch, booking)

    def _declined(self, booking: Booking, answer: Answer) -> None:
        move, pod, outcome, why = booking.move, booking.pod, answer.outcome, answer.message
        if outcome is Outcome.GONE:
            log.info("Pod is already gone", v=1, pod=pod.key)
            self._memory.refused(
                move, pod, Refusal(Cause.REFUSED, "it was gone before its eviction")
            )
            return
        # Older KubeVirts and Drain Cleaners act, and leave the refusal to a budget.
        expected = move.how is How.REQUEST and outcome is Outcome.BUDGET
        may_have_acted = expected or outcome is Outcome.WEBHOOK
        if outcome is Outcome.BACKGROUND or (may_have_acted and self._is_marked(pod)):
            self._memory.made(move)
            self._announcer.in_background(move)
            self._announcer.moved(self._requested(booking, unsure=False))
            return
        self._announcer.failure(move, why)
        if outcome is Outcome.FORBIDDEN and self._may_evict_anywhere:
            raise NoPermissionError(f"{NO_RIGHT_TO_EVICT} ({why})")
        cause = Cause.DISRUPTION_BUDGET if outcome is Outcome.BUDGET else Cause.REFUSED
        if may_have_acted:
            self._memory.count(move)
            self._requested(booking, unsure=True)
        self._memory.refused(move, pod, Refusal(cause, why))
        if move.workload:
            self._refusals[move.workload] += 1
            if outcome is Outcome.FORBIDDEN or self._refusals[move.workload] >= _MOST_REFUSALS:
                self._halt(move, cause, why)

    def _bar_release(self, move: Move, answer: Answer) -> None:
        """The next plan has the move as an ordinary eviction, if the gates allow that."""
        scope = move.pod.namespace if answer.outcome is Outcome.FORBIDDEN else move.workload
        self._memory.no_release[scope or ""] = answer.message
        message = f"pods can't start first, so the ordinary gates apply: {answer.message}"
        self._announcer.warnings([Notice("StartFirstRefused", message)])

    def _halt(self, move: Move, cause: Cause, detail: str) -> None:
        if move.workload:
            self._memory.halted[move.workload] = Refusal(cause, detail)

    def _is_marked(self, pod: Pod) -> bool:
        self._run.catch_up(max_age=0)
        latest = self._state.current(pod)
        return latest is None or latest.terminating or is_marked(latest.shape)

    def _requested(self, booking: Booking, *, unsure: bool) -> MoveRecord:
        """Whoever moves the pod, no timeout starts before it has gone."""
        record = self._unmade.pop(booking.pod.uid)
        record = replace(record, how=How.REQUEST.value, after_old=True, unsure=unsure)
        self._follower.follow(record, booking.move)
        self._memory.leave_alone(booking.pod)
        return record
