"""The two actions that begin with an eviction, and then watch the pod's replacement."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Final

from msgspec.structs import replace

from restow._cluster.pod import Pod
from restow._cluster.wire import Owner
from restow._kube.client import Wanted
from restow._kube.eviction import Outcome, evict
from restow._planning.plan import How, Move
from restow._planning.under_way import is_marked_as_moving, requested_pods
from restow._policy.model import Policy
from restow._rebalancer.announcer import Announcer, eviction_annotations
from restow._rebalancer.moves.replacements import candidates, has_left, judge
from restow._rebalancer.phases import Attempt, Phase, TrackedMove
from restow._rebalancer.run import Run
from restow._stored.config_map import after_miss
from restow._stored.journal import Fate, MoveRecord
from restow._strategies.framework.strategy import Strategy

# An operator has this long after the request to mark the pod as being moved.
_EXPIRY_SECONDS: Final = 600
_SHUTS_DOWN: Final = "would shut the VM down, not migrate it; see KubeVirt's evictionStrategy"


class Evict:
    """Evicts a pod and follows its replacement. It takes over any move whose old pod has gone."""

    def __init__(
        self,
        run: Run,
        policy: Policy[Strategy],
        announcer: Announcer,
        own_moves: Mapping[str, Move],
        is_released: Callable[[str], bool],
    ) -> None:
        self._run, self._state, self._announcer = run, run.cache.state, announcer
        self._settings, self._grace_seconds = policy.settings, policy.grace_period_seconds
        self._own_moves, self._is_released = own_moves, is_released

    def start(self, pod: Pod, move: Move, record: MoveRecord, wanted: Wanted) -> Attempt:
        self._announcer.evicting(move)
        answer = evict(
            self._run.client,
            pod.namespace,
            pod.name,
            pod.uid,
            grace_seconds=self._grace_seconds,
            annotations=eviction_annotations(move),
            wanted=wanted,
        )
        if answer.outcome is Outcome.EVICTED:
            self._announcer.eviction(move)
        elif answer.outcome is not Outcome.UNKNOWN:
            return Attempt(answer.outcome, answer.message)
        else:
            self._run.catch_up(max_age=0)
            if not self._is_leaving(record):
                # The eviction may still take effect, so it stays in the journal as it is.
                unseen = TrackedMove(record, phase=Phase.RECORDED)
                return Attempt(answer.outcome, answer.message, unseen)
        made = replace(record, how=How.EVICT.value, at=round(self._run.clock.now(), 3))
        return Attempt(answer.outcome, answer.message, TrackedMove(made, move))

    def observe(self) -> list[TrackedMove]:
        moves = self._judge_all()
        if any(it.fate in (Fate.NOT_CREATED, Fate.PENDING, Fate.NOT_STARTED) for it in moves):
            self._run.catch_up(max_age=0)  # Blame no workload for a watch that has fallen silent.
            moves = self._judge_all()
        return moves

    def finish(self, tracked: TrackedMove) -> TrackedMove:
        return tracked._replace(phase=Phase.ENDED)

    def undo(self, tracked: TrackedMove) -> TrackedMove:
        """Drop a move that was never made. An eviction that was made can't be taken back."""
        never_made = tracked.phase in (Phase.RECORDED, Phase.UNDOING)
        return tracked._replace(phase=Phase.DROPPED) if never_made else tracked

    def _judge_all(self) -> list[TrackedMove]:
        state, journal, now = self._state, self._run.journal, self._run.clock.now()
        moves: list[TrackedMove] = []
        by_owner: defaultdict[Owner, list[TrackedMove]] = defaultdict(list)
        for record in list(journal.stored.journal.in_flight()):
            if self._is_released(record.pod.uid):
                continue
            move = self._own_moves.get(record.id)
            if not (move or record.how == How.REQUEST or self._is_leaving(record)):
                # Another process is just about to make this move, or has died first.
                abandoned = now > record.at + self._settings.settle_timeout
                phase = Phase.UNDOING if abandoned else Phase.RECORDED
                moves.append(TrackedMove(record, phase=phase))
                continue
            tracked = TrackedMove(record, move)
            if record.gone_at is None and has_left(state, record.pod):
                # The pod may have gone long ago, but timeouts count from when that is first seen.
                tracked = tracked._replace(record=replace(record, gone_at=round(now, 3)))
                journal.note(tracked.record)
            if record.owner:
                by_owner[record.owner].append(tracked)
            else:
                moves.append(tracked._replace(phase=Phase.ENDED, fate=Fate.DONE))
        claimed = {it.replacement.uid for it in journal.stored.journal.moves if it.replacement}
        for owner, siblings in by_owner.items():
            new_pods = candidates(state, owner, [it.record for it in siblings], claimed)
            moves += judge(state, siblings, new_pods, self._settings, now)
        return moves

    def _is_leaving(self, record: MoveRecord) -> bool:
        pod = self._state.current(record.pod)
        return pod is None or pod.terminating


class Request:
    """A webhook refuses the eviction, and its operator moves the pod in its own time.

    KubeVirt migrates a VM in this way, and Strimzi rolls a broker. `Evict` judges the replacement.
    """

    def __init__(self, run: Run, announcer: Announcer, evict: Evict) -> None:
        self._run, self._state = run, run.cache.state
        self._announcer, self._evict = announcer, evict

    def start(self, pod: Pod, move: Move, record: MoveRecord, wanted: Wanted) -> Attempt:
        if move.only_if_migrated and (refused := self._ask_first(pod, move, wanted)):
            return refused
        attempt = self._evict.start(pod, move, record, wanted)
        # Older KubeVirts and Drain Cleaners act on the request, and leave the refusal to a budget.
        by_budget = attempt.outcome is Outcome.BUDGET
        return self.take_over(attempt, move, record) if by_budget else attempt

    def _ask_first(self, pod: Pod, move: Move, wanted: Wanted) -> Attempt | None:
        """Try a KubeVirt VM's eviction as a dry run. Return None if the real one may follow."""
        client = self._run.client
        answer = evict(client, pod.namespace, pod.name, pod.uid, wanted=wanted, dry_run=True)
        if answer.outcome in (Outcome.BACKGROUND, Outcome.BUDGET, Outcome.WEBHOOK):
            return None
        if answer.outcome is Outcome.UNKNOWN:
            return Attempt(Outcome.UNAVAILABLE, answer.message)  # A dry run evicts nothing.
        if answer.outcome is not Outcome.EVICTED:
            return Attempt(answer.outcome, answer.message)
        if move.goal and move.workload:
            # Without a back-off, each cycle would move the node's other pods in vain.
            self._back_off(move.workload, f"the eviction of {pod.name} {_SHUTS_DOWN}")
        return Attempt(Outcome.WOULD_SHUT_DOWN, f"its eviction {_SHUTS_DOWN}")

    def _back_off(self, workload: str, why: str) -> None:
        journal = self._run.journal
        earlier = journal.stored.backoffs.get(workload)
        journal.rest(workload, after_miss(earlier, self._run.clock.now(), why))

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
            marked, latest = is_marked_as_moving(pod.shape), record
            if marked and not record.begun:
                self._run.journal.note(latest := replace(record, begun=True, unsure=False))
            dropped = not marked and (record.begun or now > record.at + _EXPIRY_SECONDS)
            moves.append(TrackedMove(latest, phase=Phase.UNDOING if dropped else Phase.REQUESTED))
        return moves

    def finish(self, tracked: TrackedMove) -> TrackedMove:
        return self._evict.finish(tracked)

    def undo(self, tracked: TrackedMove) -> TrackedMove:
        """End a request that the operator has dropped. Any other can't be recalled."""
        record = tracked.record
        if tracked.phase is not Phase.UNDOING:
            return tracked
        if record.workload:
            # Without a back-off, every cycle would spend its limits on the same request.
            why = f"a webhook refused the eviction of {record.pod.name}, and did not move it"
            self._back_off(record.workload, why)
        return tracked._replace(phase=Phase.ENDED, fate=Fate.CALLED_OFF)

    def _shows_signs_of_moving(self, record: MoveRecord) -> bool:
        self._run.catch_up(max_age=0)
        pod = self._state.current(record.pod)
        return pod is None or pod.terminating or is_marked_as_moving(pod.shape)
