"""Request: a webhook refuses the eviction, and its operator moves the pod in its own time.

KubeVirt migrates a VM in this way, and Strimzi rolls a broker. `Evict` judges the replacement.
"""

from typing import Final

from msgspec.structs import replace

from restow._cluster.pod import Pod
from restow._kube.client import Wanted
from restow._kube.eviction import Outcome
from restow._planning.plan import How, Move
from restow._planning.under_way import is_marked, requested_pods
from restow._rebalancer.announcer import Announcer
from restow._rebalancer.moves.evict import Evict
from restow._rebalancer.phases import Attempt, Phase, TrackedMove
from restow._rebalancer.run import Run
from restow._stored.config_map import after_miss
from restow._stored.journal import Fate, MoveRecord

# An operator has this long after the request to mark the pod as being moved.
_EXPIRY_SECONDS: Final = 600


class Request:
    def __init__(self, run: Run, announcer: Announcer, evict: Evict) -> None:
        self._run, self._state = run, run.cache.state
        self._announcer, self._evict = announcer, evict

    def start(self, pod: Pod, move: Move, record: MoveRecord, wanted: Wanted) -> Attempt:
        attempt = self._evict.start(pod, move, record, wanted)
        # Older KubeVirts and Drain Cleaners act on the request, and leave the refusal to a budget.
        by_budget = attempt.outcome is Outcome.BUDGET
        return self.take_over(attempt, move, record) if by_budget else attempt

    def take_over(self, refused: Attempt, move: Move, record: MoveRecord) -> Attempt:
        """Follow a refused eviction as a request, since a webhook may have acted on it."""
        sure = refused.outcome is Outcome.BACKGROUND or self._shows_signs_of_moving(record)
        if sure:
            self._announcer.in_background(move)
        # With `after_old`, no timeout starts before the pod has gone.
        record = replace(record, how=How.REQUEST.value, after_old=True, unsure=not sure)
        outcome = Outcome.BACKGROUND if sure else refused.outcome
        return Attempt(outcome, refused.message, TrackedMove(record, move, Phase.REQUESTED))

    def observe(self) -> list[TrackedMove]:
        moves, now = [], self._run.clock.now()
        for record, pod in requested_pods(self._state):
            marked = is_marked(pod.shape)
            if marked and not record.begun:
                self._run.journal.note(begun := replace(record, begun=True, unsure=False))
                moves.append(TrackedMove(begun, phase=Phase.REQUESTED))
            elif not marked and (record.begun or now > record.at + _EXPIRY_SECONDS):
                moves.append(TrackedMove(record, phase=Phase.UNDOING))
            else:
                moves.append(TrackedMove(record, phase=Phase.REQUESTED))
        return moves

    def finish(self, tracked: TrackedMove) -> TrackedMove:
        return self._evict.finish(tracked)

    def undo(self, tracked: TrackedMove) -> TrackedMove:
        """End a request that the operator has dropped. Any other can't be recalled."""
        record, journal = tracked.record, self._run.journal
        if tracked.phase is not Phase.UNDOING:
            return tracked
        if record.workload:
            # Without a back-off, every cycle would spend its limits on the same request.
            why = f"a webhook refused the eviction of {record.pod.name}, and did not move it"
            earlier = journal.stored.backoffs.get(record.workload)
            journal.rest(record.workload, after_miss(earlier, self._run.clock.now(), why))
        return tracked._replace(phase=Phase.ENDED, fate=Fate.CALLED_OFF)

    def _shows_signs_of_moving(self, record: MoveRecord) -> bool:
        self._run.catch_up(max_age=0)
        pod = self._state.current(record.pod)
        return pod is None or pod.terminating or is_marked(pod.shape)
