"""One cycle of `restow run`: the executor that makes a batch of moves, and sees how they end."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Final

from restow._base import log
from restow._base.errors import RestowError
from restow._cluster.state import ClusterState
from restow._kube.errors import StoppedError
from restow._planning.cycle import Cycle
from restow._planning.duration import LARGEST_BATCH
from restow._planning.gates.restraint import pause_of
from restow._planning.plan import Cause, Hold
from restow._planning.planner import make_plan
from restow._planning.validator import Booking
from restow._policy.calendar import next_opening
from restow._policy.model import Policy
from restow._rebalancer.announcer import Announcer
from restow._rebalancer.batch import Batch
from restow._rebalancer.follower import Follower, has_left, stuck_newcomers
from restow._rebalancer.run import Run
from restow._rebalancer.sender import Sender
from restow._scheduler_model.placing import queued
from restow._scheduler_model.profiles import Schedulers
from restow._stored.config_map import NAMESPACE, journal_of, stored_of
from restow._stored.journal import CycleRecord, Fate
from restow._strategies.framework.strategy import Strategy

_MOST_FAILURES_IN_A_ROW: Final = 3
_PAUSE_PER_FAILURE_SECONDS: Final = 2
_ABOUT_ROOM: Final = (Cause.NO_ROOM, Cause.NO_GAIN, Cause.WOULD_RETURN, Cause.WOULD_PREEMPT)
_LOOK_SECONDS: Final = 0.1
_QUEUE_SECONDS: Final = 15.0  # kube-scheduler's longest back-off is 10
# Planning is costly, so moves that end close together are followed by one plan.
_GATHER_SECONDS: Final = 5.0
# A budget's status follows its pods within moments, unless other pods have changed it meanwhile.
_BUDGET_LAG_SECONDS: Final = 5.0
_UNSEEN_BUDGET_LAG_SECONDS: Final = 0.5
_JOURNAL_SECONDS: Final = 2.0  # by which writing it may delay a stop


@dataclass(frozen=True, slots=True)
class CycleReport:
    """`ended` is `settled`, `braked`, `timed out`, `reconfigured` or `stopped`."""

    ended: str
    evicted: int = 0
    requested: int = 0
    landed: int = 0
    missed: int = 0
    holds: Sequence[Hold] = ()

    @property
    def braked(self) -> bool:
        return self.ended == "braked"

    @property
    def complaints_by_cause(self) -> Counter[str]:
        return Counter(hold.cause.value for hold in self.holds if hold.standing)


def run_cycle(run: Run, policy: Policy[Strategy], schedulers: Schedulers) -> CycleReport:
    """A RestowError says that this cycle failed; a later one may work."""
    try:
        state = run.opening_state()
        if not (run.options.dry_run or policy.settings.by_hand):
            run.fences.open(run.cache, schedulers)
        stored, now = stored_of(state), run.clock.now()
        # Also with no doubt yet: that the journal can't be written shows only at the first move.
        stored.inferred = tuple(stuck_newcomers(state, stored.journal.moves, policy.settings, now))
        run.load.open(state, policy, schedulers, run.stay_current)
        if run.options.dry_run:
            return _dry_run(run, policy, schedulers, state)
        return LiveExecutor(run, policy, schedulers, state).play()
    except StoppedError:
        return CycleReport("stopped")


def end_released(run: Run, policy: Policy[Strategy]) -> None:
    """Outside a cycle: see to their end the moves of the pods that an earlier process released."""
    run.opening_state()
    follower = Follower(run, policy, Announcer(run, policy))
    follower.look()
    while not all(follower.handovers.unfinished().values()):
        run.cache.idle(_LOOK_SECONDS)
        run.catch_up()
        follower.look()
    run.journal.try_sync()


def _dry_run(
    run: Run, policy: Policy[Strategy], schedulers: Schedulers, state: ClusterState
) -> CycleReport:
    plan = make_plan(
        state,
        policy,
        schedulers,
        run.clock.now(),
        own_pod=run.own_pod,
        progress=lambda _: run.heed_stop(),
    )
    announcer = Announcer(run, policy)
    announcer.opening(plan.assumptions, plan.bands, plan.nodes.names)
    announcer.warnings(plan.warnings)
    for move in plan.moves:
        announcer.eviction(move)
    announcer.summary(plan.holds, plan.strategy_seconds)
    return CycleReport("settled", evicted=len(plan.moves), holds=plan.holds)


class LiveExecutor:
    """Trust is earned: each move that ends well lets one more into a batch, so that a batch that
    ends well is followed by one of twice the size. A miss sets it back to one."""

    def __init__(
        self, run: Run, policy: Policy[Strategy], schedulers: Schedulers, state: ClusterState
    ) -> None:
        self._run, self._policy, self._state, self._clock = run, policy, state, run.clock
        self._ends_at = run.clock.monotonic() + policy.settings.cycle_timeout
        self._cycle = Cycle(state, policy, schedulers, run.clock.now(), own_pod=run.own_pod)
        self._memory = self._cycle.memory
        self._announcer = Announcer(run, policy)
        self._follower = Follower(run, policy, self._announcer)
        self._sender = Sender(run, self._cycle, self._announcer, self._follower)
        self._announcer.opening(
            schedulers.assumptions(state), self._cycle.bands(), state.nodes.names
        )
        self._brake = stored_of(state).lessons().brake
        self._must_risk_outage = False
        self._trust, self._ended = 1, "settled"
        self._landed = self._missed = 0
        self._replaced: set[str] = set()  # the UIDs of the pods whose replacement is available
        self._leaving: list[Booking] = []
        self._served: set[str] = set()  # the keys of the pods that room is made for

    def play(self) -> CycleReport:
        try:
            self._look()
            self._steer()
            self._cycle.play(self, lambda _: self._run.heed_stop())
            # A replacement that found its fence gone would return, and its workload be blamed.
            ends_at = self._clock.monotonic() + self._policy.settings.settle_timeout
            self._wait(lambda: not self._memory.fences_in_use, ends_at)
            self._end_handovers()
            self._steer()
        except StoppedError:
            self._ended = "stopped"
        except Exception:
            self._ended = "failed"
            raise
        finally:
            self._follower.abandon()
            self._run.fences.close(self._run.cache)
            report = self._close()
        return report

    def batch_size(self) -> int:
        self._run.catch_up()
        self._look()
        self._wait(lambda: self._free_places() > 0, self._ends_at)
        self._wait(lambda: not self._room_unclaimed(), self._clock.monotonic() + _QUEUE_SECONDS)
        self._memory.spares_only_replicas = self._trust == 1 and not self._must_risk_outage
        self._cycle.look_again(self._clock.now())
        return max(0, self._free_places())

    def carry_out(self, bookings: Sequence[Booking]) -> bool:
        self._announcer.warnings(self._memory.notices)
        if not self._run.fences.prepare(self._run.cache, self._cycle, bookings):
            return True
        put_off = any(each.waits for each in self._memory.standing())
        self._must_risk_outage = self._memory.spares_only_replicas and put_off and not bookings
        if self._must_risk_outage:
            return True
        if bookings:
            self._make(bookings)
        elif not self._await_change():
            return False
        if self._run.reconfigured():
            log.info("The configuration has changed, so this cycle starts no more moves")
            self._ended = "reconfigured"
            self._wait(lambda: not self._follower.awaited(), self._ends_at)
            return False
        if self._clock.monotonic() >= self._ends_at:
            log.info("The cycle has reached restow.cycleTimeout; the next one will go on")
            self._ended = "timed out"
            return False
        self._run.load.refresh(self._state, self._policy, self._run.stay_current)
        return True

    def _free_places(self) -> int:
        """A slow start holds up no other workload, but unproven moves mustn't pile up either."""
        unproven = sum(record.pod.ready for record in self._follower.awaited())
        if stored_of(self._state).lessons().wary:
            return 1 - unproven
        return min(self._trust, 2 * self._trust - unproven, LARGEST_BATCH - unproven)

    def _make(self, bookings: Sequence[Booking]) -> None:
        with Batch(self._run.cache, bookings) as batch:
            self._sender.send(batch, bookings)
        self._leaving += (each for each in bookings if each.pod in batch.sent)
        self._served.update(it.move.goal.pod for it in bookings if it.move.goal)
        if batch.sent:
            self._settle(batch)
        if failures := self._sender.failures_in_a_row:
            if len(failures) >= _MOST_FAILURES_IN_A_ROW:
                raise RestowError(f"evictions keep failing: {failures[-1]}")
            self._run.idle(len(failures) * _PAUSE_PER_FAILURE_SECONDS)

    def _settle(self, batch: Batch) -> None:
        """Wait for the replacements, the old pods and the budgets."""
        ends_at = self._clock.monotonic() + self._policy.settings.settle_timeout
        sent = {pod.uid for pod in batch.sent}

        def settled() -> bool:
            flying = {record.pod.uid for record in journal_of(self._state).in_flight()}
            return sent.isdisjoint(flying) and sent.isdisjoint(self._lingering())

        if not self._wait(settled, ends_at):
            return
        if "PodDisruptionBudget" in self._state.unread:
            self._run.cache.idle(_UNSEEN_BUDGET_LAG_SECONDS)
        else:
            ends_at = min(ends_at, self._clock.monotonic() + _BUDGET_LAG_SECONDS)
            self._wait(lambda: batch.budgets_agree(self._replaced), ends_at)

    def _await_change(self) -> bool:
        """With nothing to move for now: wait for what is under way, or say that nothing is."""
        # Room that an old pod still holds may be what a held pod needs.
        needs_room = any(each.cause in _ABOUT_ROOM for each in self._memory.standing())
        needs_room |= any(each.move.goal and each.move.goal.pod for each in self._leaving)

        def under_way() -> int:
            flying = {record.pod.uid for record in self._follower.awaited()}
            return len(flying | self._in_handover()) + needs_room * len(self._lingering())

        if not (at_first := under_way()):
            return False
        self._wait(lambda: under_way() < at_first, self._ends_at)
        self._wait(lambda: not under_way(), self._clock.monotonic() + _GATHER_SECONDS)
        return True

    def _room_unclaimed(self) -> bool:
        """Whether a pod that moves were made for fits now, and is still in the queue."""
        profile = self._cycle.facts.schedulers.profile
        pods = (it for it in queued(self._state) if it.key in self._served) if self._served else ()
        return any(profile(it.shape.scheduler_name).feasible(it, self._state).any() for it in pods)

    def _in_handover(self) -> set[str]:
        return {uid for uid, stuck in self._follower.handovers.unfinished().items() if not stuck}

    def _end_handovers(self) -> None:
        """Also past `cycleTimeout`: a released pod that nobody watches would outlive a rollout."""
        for _ in ("the old pods", "the replacements that an undo left"):
            self._await_handovers(self._in_handover())
        for problem in filter(None, self._follower.handovers.unfinished().values()):
            log.error("A move is left half made", err=problem, advice="run `restow undo`")

    def _await_handovers(self, uids: set[str]) -> None:
        self._wait(lambda: uids.isdisjoint(self._in_handover()), math.inf)

    def _lingering(self) -> list[str]:
        """The UIDs of the pods that this cycle has moved, and that are still there."""
        leaving = (each for each in self._leaving if each.pod.uid not in self._follower.put_back)
        self._leaving = [each for each in leaving if not has_left(self._state, each.move.pod)]
        return [each.pod.uid for each in self._leaving]

    def _wait(self, done: Callable[[], bool], ends_at: float) -> bool:
        while not done():
            if self._clock.monotonic() >= ends_at:
                return False
            self._run.cache.idle(_LOOK_SECONDS)
            self._run.catch_up()
            self._look()
        return True

    def _look(self) -> None:
        verdicts = self._follower.look()
        self._run.fences.keep_for(self._follower.unscheduled)
        self._run.fences.tend(self._run.cache)
        self._run.on_look()
        for verdict in verdicts:
            self._trust += verdict.earns_trust
            self._missed += verdict.fate.missed
            landed = verdict.replacement and verdict.replacement.node and not verdict.fate.missed
            self._landed += bool(landed)
            if verdict.fate is Fate.AVAILABLE:
                self._replaced.add(verdict.flight.record.pod.uid)
        if any(verdict.fate.missed for verdict in verdicts):
            self._trust = 1
            self._run.journal.try_sync()
            if (brake := stored_of(self._state).lessons().brake) and brake != self._brake:
                self._brake = brake
                self._announcer.brake(brake)

    def _steer(self) -> None:
        """Not between batches: a node that has just come under its target would draw pods back."""
        if self._policy.settings.by_hand:
            return
        paused = pause_of(self._state, NAMESPACE, self._clock.now())
        hot = set() if paused else self._cycle.nodes_to_steer_from()
        self._run.steering.follow(
            self._run.cache, hot, enabled=self._policy.settings.steer_by_taint
        )

    def _close(self) -> CycleReport:
        now, settings, announcer = self._clock.now(), self._policy.settings, self._announcer
        brake = stored_of(self._state).lessons().brake
        resting = brake is not None and brake.until > now
        ended = "braked" if resting and self._ended in ("settled", "timed out") else self._ended
        evicted, requested = announcer.evicted.total(), announcer.requested.total()
        holds = self._memory.holds()
        report = CycleReport(ended, evicted, requested, self._landed, self._missed, holds)
        announcer.summary(holds, self._memory.strategy_seconds)
        self._run.meter.braked(resting)
        opens = next_opening(settings.windows, settings.freezes, now)
        if not settings.by_hand:
            self._run.journal.update(
                last_cycle=CycleRecord(
                    at=int(now),
                    ended=ended,
                    moved=evicted + requested,
                    missed=self._missed,
                    held=dict(report.complaints_by_cause),
                    window_opens=opens if opens > now else None,
                )
            )
        self._run.journal.try_sync(self._run.last_words(_JOURNAL_SECONDS))
        return report
