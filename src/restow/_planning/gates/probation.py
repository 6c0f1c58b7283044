"""The probation gate: it limits how many workloads have only new, unproven pods at one time."""

from typing import Final

from restow._base.clock import format_duration
from restow._base.phrases import count, series
from restow._cluster.pod import Pod
from restow._planning.facts import Facts
from restow._planning.landing.comeback import comeback_of
from restow._planning.memory import Memory
from restow._planning.plan import Cause, Order, Refusal
from restow._planning.probation import PROBATION, Status, Unproven
from restow._planning.workloads import Workload, is_available, name_of

_AT_FIRST: Final = 3
_MORE_FOR_EACH_PASS: Final = 3


class ProbationGate:
    def __init__(self, facts: Facts, memory: Memory, max_outages: int) -> None:
        self._facts, self._memory, self._probation = facts, memory, memory.probation
        self._seconds = facts.policy.settings.probation
        self._at_first = max(_AT_FIRST, max_outages)
        self._unproven = Unproven(facts.state, facts.policy.settings, facts.now)
        statuses = self._unproven.workloads
        self._failed = frozenset(key for key, it in statuses.items() if it is Status.FAILED)
        self._in_progress = frozenset(statuses) - self._failed

    def is_at_stake(self, pod: Pod, workload: Workload) -> bool:
        """Whether the move leaves the workload with no proven pod."""
        state = self._facts.state
        if not (self._seconds and pod.ready) or pod.shape.runs_once:
            return False
        moved = len(self._memory.left.get(workload.key, ()))
        if workload.ready - moved - len(self._unproven.pods) > 1:
            return False
        others = (it for it in self._facts.workloads.pods(workload.key) if it.uid != pod.uid)
        if any(self._is_proven(it, workload.key) for it in others):
            return False
        # Nothing takes the place of some pods, and a migrated VM is not started anew.
        return comeback_of(pod, state).order not in (Order.NEVER, Order.BEFORE)

    def refusal(self, pod: Pod, workload: Workload) -> Refusal | None:
        if not self.is_at_stake(pod, workload):
            return None
        probation = self._probation
        failed = self._failed | (probation.begun & self._memory.left_down)
        unproven = probation.begun | (self._in_progress - probation.passed) | failed
        most = self._at_first + _MORE_FOR_EACH_PASS * len(probation.passed)
        if len(unproven) < most or workload.key in unproven:
            return None
        if len(failed) >= most:
            names = series(sorted(map(name_of, failed)), most=3)
            detail = f"it is the last proven pod of {workload.name}, and new pods of {names} failed"
            return Refusal(Cause.OUTAGE, detail, setting="maxOutages")
        probation.holds_a_move = True
        detail = (
            f"{count(len(unproven), 'workload')} rest on new pods that have not yet been Ready "
            f"for {format_duration(self._seconds)}"
        )
        return Refusal(Cause.PACE, detail, waits=True, setting=PROBATION)

    def assume_passed(self) -> bool:
        """In a rehearsal, pass each workload that needs only time. Return whether any did."""
        if passing := self.about_to_pass():
            self._probation.assume_passed(passing)
        return bool(passing)

    def about_to_pass(self) -> frozenset[str]:
        """Return the workloads that need only time to pass their probation."""
        in_progress = self._probation.begun | (self._in_progress - self._probation.passed)
        return in_progress - self._failed - self._memory.left_down

    def _is_proven(self, pod: Pod, workload: str) -> bool:
        first_pods = self._memory.first_pods
        arrived = pod.planned or (first_pods is not None and pod.uid not in first_pods)
        if arrived or pod.uid in self._unproven.pods:
            probation = self._probation
            has_passed = workload in probation.passed and workload not in probation.begun
            return has_passed and is_available(self._facts.state, pod)
        return is_available(self._facts.state, pod)
