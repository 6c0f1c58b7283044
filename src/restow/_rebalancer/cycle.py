"""Run one cycle on a live cluster: make each batch that the planner proposes, and wait for it."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Final

from restow._base import log
from restow._base.clock import format_duration
from restow._base.phrases import series
from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._kube.errors import StoppedError
from restow._planning.batches import LARGEST_BATCH
from restow._planning.booking import Booking
from restow._planning.cycle import Cycle
from restow._planning.gates.order import pauses_and_windows
from restow._planning.gates.restraint import pause_of, pause_or_window
from restow._planning.options import USUAL_OPTIONS, PlanOptions
from restow._planning.plan import Cause, Hold, Plan
from restow._planning.planner import make_plan
from restow._policy.calendar import next_opening
from restow._policy.model import Policy
from restow._rebalancer.announcer import Announcer
from restow._rebalancer.load_refresh import open_load, refresh_load
from restow._rebalancer.moves.replacements import assume_relapses_noted, has_left, inferred_misses
from restow._rebalancer.moves.tracker import MoveTracker
from restow._rebalancer.phases import Phase
from restow._rebalancer.probation import ProbationWatch
from restow._rebalancer.run import Run
from restow._rebalancer.sender import Batch, Sender
from restow._scheduler_model.placing import queued
from restow._scheduler_model.profiles import Schedulers
from restow._stored.config_map import NAMESPACE, journal_of, stored_of
from restow._stored.journal import HOUR, CycleRecord, Fate
from restow._strategies.framework.strategy import Strategy

_ABOUT_ROOM: Final = (Cause.NO_ROOM, Cause.NO_GAIN, Cause.WOULD_RETURN, Cause.WOULD_PREEMPT)
_QUEUE_SECONDS: Final = 15.0  # kube-scheduler's longest back-off is 10 seconds.
# Planning is costly, so moves that end close together are followed by one plan.
_GATHER_SECONDS: Final = 5.0
# A budget's status follows its pods within moments, unless other pods have changed it meanwhile.
_BUDGET_LAG_SECONDS: Final = 5.0
_UNSEEN_BUDGET_LAG_SECONDS: Final = 0.5
_LONGEST_GAP_SECONDS: Final = 7 * 24 * HOUR  # A longer one was a fault, and no timetable.
_JOURNAL_SECONDS: Final = 2.0  # The last write of the journal may delay a stop this long.


@dataclass(frozen=True, slots=True, kw_only=True)
class CycleOptions:
    """What a cycle does besides making moves. The defaults are those of `restow run`."""

    planning: PlanOptions = USUAL_OPTIONS
    records_cycle: bool = True  # The journal gets this cycle as the last one, for `status`.
    began: float | None = None  # Probations that were passed since then count, as in one drain.
    reconfigured: Callable[[], bool] = lambda: False  # Once this is true, no more moves start.
    on_look: Callable[[], None] = lambda: None  # This is called after each look at the moves.
    deadline: float = math.inf  # Every wait ends then, on the monotonic clock, and no move starts.


_DEFAULT_OPTIONS: Final = CycleOptions()


@dataclass(frozen=True, slots=True)
class CycleReport:
    """A cycle's counts, and how it `ended`: settled, braked, timed out, reconfigured or stopped."""

    ended: str
    evicted: int = 0
    requested: int = 0
    landed: int = 0
    missed: int = 0
    holds: Sequence[Hold] = ()
    plan: Plan | None = None  # only from a dry run

    @property
    def complaints_by_cause(self) -> Counter[str]:
        return Counter(hold.cause.value for hold in self.holds if hold.standing)


def run_cycle(
    run: Run,
    policy: Policy[Strategy],
    schedulers: Schedulers,
    options: CycleOptions = _DEFAULT_OPTIONS,
) -> CycleReport:
    """Run one cycle. A RestowError means that it has failed, though a later one may work."""
    try:
        state = run.opening_state()
        is_installation = options.planning.manages_taints
        planning = replace(
            options.planning,
            own_pod=run.own_pod,
            holder=run.holder() if is_installation else options.planning.holder,
            progress=lambda _: run.raise_if_stopped(),
        )
        options = replace(options, planning=planning)
        if not run.options.dry_run:
            run.fences.open(run.cache, schedulers, planning.holder)
        # Infer misses now, in case the first move shows that the journal can't be written.
        _infer_misses(state, policy, now := run.clock.now())
        open_load(run, state, policy, schedulers)
        if not run.options.dry_run:
            return LiveExecutor(run, policy, schedulers, options).play()
        assume_relapses_noted(state, policy.settings, now)
        plan = make_plan(state, policy, schedulers, run.clock.now(), planning)
        return _announce_dry_run(Announcer(run, policy), plan)
    except StoppedError:
        return CycleReport("stopped")


def end_released(run: Run, policy: Policy[Strategy]) -> None:
    """Outside a cycle, end the moves of the pods that an earlier process released."""
    run.opening_state()
    tracker = MoveTracker(run, policy, Announcer(run, policy))

    def look() -> None:
        run.catch_up()
        tracker.look()

    look()
    half_moved = tracker.start_first.half_moved
    run.wait_for("released pods", lambda: all(half_moved().values()), math.inf, look)
    run.journal.try_sync()


def _infer_misses(state: ClusterState, policy: Policy[Strategy], now: float) -> None:
    stored = stored_of(state)
    stored.inferred = tuple(inferred_misses(state, stored.journal.moves, policy.settings, now))


def _announce_dry_run(announcer: Announcer, plan: Plan) -> CycleReport:
    announcer.opening(plan.assumptions, plan.bands, plan.nodes.names)
    announcer.warnings(plan.warnings)
    for move in plan.moves:
        announcer.eviction(move)
    announcer.summary(plan.holds, plan.strategy_seconds)
    return CycleReport("settled", evicted=len(plan.moves), holds=plan.holds, plan=plan)


class LiveExecutor:
    """Make the planner's batches in the cluster, and tell it how many moves are trusted now.

    Each move that ends well lets one more into a batch, so a batch that ends well is followed by
    one of twice the size. A miss sets the size back to one.
    """

    def __init__(
        self, run: Run, policy: Policy[Strategy], schedulers: Schedulers, options: CycleOptions
    ) -> None:
        self._run, self._policy, self._options, self._clock = run, policy, options, run.clock
        self._state = state = run.cache.state
        self._deadline = min(self._after(policy.settings.cycle_timeout), options.deadline)
        self._cycle = Cycle(state, policy, schedulers, run.clock.now(), options.planning)
        self._memory = self._cycle.memory
        self._announcer = Announcer(run, policy)
        self._tracker = MoveTracker(run, policy, self._announcer)
        self._sender = Sender(run, self._memory, self._announcer, self._tracker, self._may_move)
        assumptions = schedulers.assumptions(state)
        self._announcer.opening(assumptions, self._cycle.bands(), state.nodes.names)
        self._brake = stored_of(state).lessons().brake
        since = run.clock.now() if options.began is None else options.began
        self._probation = ProbationWatch(run, policy.settings, self._memory.probation, since)
        self._trust, self._ended = 1, "settled"
        self._landed = self._missed = 0
        self._replaced: set[str] = set()  # the UIDs of the pods whose replacement is available
        self._leaving: list[Booking] = []
        self._room_made_for: set[str] = set()  # the keys of Pending pods

    def play(self) -> CycleReport:
        try:
            self._look()
            self._steer()
            self._cycle.play(self)
            # A replacement that found its fence gone would return, and its workload be blamed.
            self._wait_for(
                "replacements to be scheduled behind their fences",
                lambda: not self._memory.fences_in_use,
                self._after(self._policy.settings.settle_timeout),
            )
            self._await_released_pods()
            self._steer()
        except StoppedError:
            self._ended = "stopped"
        except Exception:
            self._ended = "failed"
            raise
        finally:
            self._tracker.abandon()
            self._run.fences.close(self._run.cache)
            for left in self._run.half_done():
                log.error("Something is left half done", err=left, advice="run restow undo")
            report = self._close()
        return report

    def batch_size(self) -> int:
        self._look()
        self._wait_for(self._moves_to_end(), lambda: self._trusted_moves() > 0, self._deadline)
        self._wait_for(
            "Pending pods to take the room that was made for them",
            lambda: not self._room_unclaimed(),
            self._after(_QUEUE_SECONDS),
        )
        if stored_of(self._state).doubt:
            _infer_misses(self._state, self._policy, self._clock.now())
        self._cycle.look_again(self._clock.now())
        return max(0, self._trusted_moves())

    def carry_out(self, bookings: Sequence[Booking]) -> bool:
        self._announcer.warnings(self._memory.notices)
        if not self._run.fences.prepare(self._run.cache, self._cycle, bookings):
            return self._may_go_on()
        if bookings:
            self._make(bookings)
        elif not self._await_change():
            return False
        return self._may_go_on()

    def _may_go_on(self) -> bool:
        if self._options.reconfigured():
            log.info("The configuration has changed, so this cycle starts no more moves")
            self._ended = "reconfigured"
            self._wait_for("the last moves", lambda: not self._tracker.awaited(), self._deadline)
            return False
        if self._clock.monotonic() >= self._deadline:
            log.info("The cycle has reached restow.cycleTimeout; the next one will go on")
            self._ended = "timed out"
            return False
        refresh_load(self._run, self._state, self._policy)
        return True

    def _may_move(self, pod: Pod) -> bool:
        paused = pauses_and_windows in self._options.planning.gates and pause_or_window(
            self._state, self._policy.settings, self._clock.now(), pod.namespace
        )
        in_time = self._clock.monotonic() < self._options.deadline
        return in_time and not paused and not self._options.reconfigured()

    def _trusted_moves(self) -> int:
        """Count the moves that may start now. Slow ones block no other, but must not pile up."""
        unproven = sum(record.pod.ready for record in self._tracker.awaited())
        if stored_of(self._state).lessons().wary:
            return 1 - unproven
        return min(self._trust, 2 * self._trust - unproven, LARGEST_BATCH - unproven)

    def _make(self, bookings: Sequence[Booking]) -> None:
        batch = self._sender.send(bookings)
        self._leaving += (each for each in bookings if each.pod in batch.sent)
        self._room_made_for.update(it.move.goal.pod for it in bookings if it.move.goal)
        if batch.sent:
            self._settle(batch)
        self._sender.slow_down(batch, bookings)

    def _settle(self, batch: Batch) -> None:
        """Wait for a batch's replacements, its old pods and their budgets."""
        deadline = self._after(self._policy.settings.settle_timeout)
        sent = {pod.uid for pod in batch.sent}
        what = f"{series([it.key for it in batch.sent], most=3)} to be replaced, and to stop"

        def settled() -> bool:
            in_flight = {record.pod.uid for record in journal_of(self._state).in_flight()}
            return sent.isdisjoint(in_flight) and sent.isdisjoint(self._still_stopping())

        if not self._wait_for(what, settled, deadline):
            return
        if "PodDisruptionBudget" in self._state.unread:
            self._run.cache.idle(_UNSEEN_BUDGET_LAG_SECONDS)
        else:
            self._wait_for(
                "disruption budgets to count the replacements",
                lambda: batch.budgets_agree(self._replaced),
                min(deadline, self._after(_BUDGET_LAG_SECONDS)),
            )

    def _await_change(self) -> bool:
        """With nothing to move for now, wait for what is under way. Return False if nothing is."""
        # Room that an old pod still holds may be what a held pod needs.
        needs_room = any(each.cause in _ABOUT_ROOM for each in self._memory.standing())
        needs_room |= any(each.move.goal and each.move.goal.pod for each in self._leaving)

        def under_way() -> int:
            awaited = {record.pod.uid for record in self._tracker.awaited()}
            return len(awaited | self._half_moved()) + needs_room * len(self._still_stopping())

        probation, held = self._probation, self._cycle.waits_for_probation
        probation.forget()
        if at_first := under_way():
            # Wake when a probation ends too, or one slow move would hold up those that it allows.
            self._wait_for(
                self._moves_to_end(),
                lambda: under_way() < at_first or (held and probation.has_news()),
                self._deadline,
            )
            if under_way() < at_first:
                gathered = self._after(_GATHER_SECONDS)
                self._wait_for("the other moves", lambda: not under_way(), gathered)
                return True
        elif held and (probation.is_pending() or probation.has_news()):
            seconds = format_duration(self._policy.settings.probation)
            what = f"new pods to stay Ready for their probation of {seconds}"
            self._wait_for(what, lambda: not probation.is_pending(), self._deadline)
        else:
            return False
        probation.tell_planner()
        return True

    def _moves_to_end(self) -> str:
        pods = series([record.pod.key for record in self._tracker.awaited()], most=3)
        return f"{pods} to be replaced" if pods else "the old pods to stop"

    def _await_released_pods(self) -> None:
        """Wait for released pods, even past `cycleTimeout`, since they would outlive a rollout."""

        def wait_for(what: str) -> None:
            uids = self._half_moved()
            self._wait_for(what, lambda: uids.isdisjoint(self._half_moved()), math.inf)

        wait_for("released pods to be evicted or put back")
        wait_for("the replacements that an undo left to be deleted")
        for problem in filter(None, self._tracker.start_first.half_moved().values()):
            log.error("A move is left half made", err=problem, advice="run `restow undo`")

    def _room_unclaimed(self) -> bool:
        """Whether a Pending pod that this cycle made room for fits now, but has no node yet."""
        profile, keys = self._cycle.facts.schedulers.profile, self._room_made_for
        pods = (it for it in queued(self._state) if it.key in keys) if keys else ()
        return any(profile(it.shape.scheduler_name).feasible(it, self._state).any() for it in pods)

    def _half_moved(self) -> set[str]:
        """Return the UIDs of the released and marked pods that are not stuck."""
        return {uid for uid, stuck in self._tracker.start_first.half_moved().items() if not stuck}

    def _still_stopping(self) -> list[str]:
        """List the UIDs of the pods that this cycle has moved, and that still hold their room."""
        put_back = self._tracker.start_first.put_back
        leaving = (each for each in self._leaving if each.pod.uid not in put_back)
        self._leaving = [each for each in leaving if not has_left(self._state, each.move.pod)]
        return [each.pod.uid for each in self._leaving]

    def _after(self, seconds: float) -> float:
        return self._clock.monotonic() + seconds

    def _wait_for(self, what: str, done: Callable[[], bool], deadline: float) -> bool:
        return self._run.wait_for(what, done, min(deadline, self._options.deadline), self._look)

    def _look(self) -> None:
        """Advance the moves and the fences, and learn from the moves that have ended."""
        self._run.catch_up()
        ended = [it for it in self._tracker.look() if it.phase is Phase.ENDED]
        self._run.fences.keep_for(self._tracker.unscheduled())
        self._run.fences.tend(self._run.cache)
        self._options.on_look()
        for tracked in ended:
            self._trust += tracked.earns_trust
            self._missed += tracked.fate.missed
            self._landed += bool(tracked.landed_on and not tracked.fate.missed)
            if tracked.fate is Fate.AVAILABLE:
                self._replaced.add(tracked.record.pod.uid)
        if any(tracked.fate.missed for tracked in ended):
            self._trust, self._memory.probation.passed = 1, frozenset()
            self._run.journal.try_sync()
            if (brake := stored_of(self._state).lessons().brake) and brake != self._brake:
                self._brake = brake
                self._announcer.brake(brake)

    def _steer(self) -> None:
        """Taint just the hot nodes. This is not done between batches, or pods would move back."""
        if self._options.planning.manages_taints:
            paused = pause_of(self._state, NAMESPACE, self._clock.now())
            hot = set() if paused else self._cycle.nodes_to_steer_from()
            enabled = self._policy.settings.steer_by_taint
            self._run.steering.follow(self._run.cache, hot, enabled=enabled)

    def _next_due(self, now: float) -> float | None:
        """Guess by when the next cycle ends: in twice the last gap, for want of a timetable."""
        last = journal_of(self._state).last_cycle
        gap = min(now - last.at, _LONGEST_GAP_SECONDS) if last else None
        return None if gap is None else int(now + 2 * gap + self._policy.settings.longest_cycle)

    def _close(self) -> CycleReport:
        now, settings, announcer = self._clock.now(), self._policy.settings, self._announcer
        brake = stored_of(self._state).lessons().brake
        braked = brake is not None and brake.until > now
        ended = "braked" if braked and self._ended in ("settled", "timed out") else self._ended
        evicted, requested = announcer.evicted.total(), announcer.requested.total()
        holds = self._memory.holds()
        report = CycleReport(ended, evicted, requested, self._landed, self._missed, holds)
        announcer.summary(holds, self._memory.strategy_seconds)
        self._run.meter.braked.set(braked)
        opens = next_opening(settings.windows, settings.freezes, now)
        if self._options.records_cycle:
            record = CycleRecord(
                at=int(now),
                ended=ended,
                moved=evicted + requested,
                missed=self._missed,
                held=dict(report.complaints_by_cause),
                window_opens=opens if opens > now else None,
                next_due=self._next_due(now),
            )
            self._run.journal.update(last_cycle=record)
        self._run.journal.try_sync(self._run.even_after_stop(_JOURNAL_SECONDS))
        return report
