"""Probation: a replacement is unproven until it has stayed Ready for a while.

A move that takes a workload's last proven pod puts the workload on probation, since a late crash
would then take it down. The workload passes once that move's replacement is proven. Its status is
read from the journal and the pods, so every process agrees.
"""

from collections import defaultdict
from collections.abc import Iterator
from enum import Enum, auto
from typing import Final

from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._planning.workloads import is_available, is_down, serving, workload_key
from restow._policy.settings import Settings
from restow._stored.config_map import journal_of, stored_of
from restow._stored.journal import CLOCK_SLACK_SECONDS, HOUR, Fate, MoveRecord

PROBATION: Final = "probation"  # the setting that is named when a move waits for a probation
_YOUNG_SECONDS: Final = 24 * HOUR


class Status(Enum):
    """Says how far a workload has got in its probation."""

    STARTING = auto()  # The move of its last proven pod is in flight.
    UNPROVEN = auto()  # A new pod is Ready, and only time is needed.
    FAILED = auto()


class Probation:
    """Tracks the workloads that one cycle has put on probation, and those that have passed.

    A cycle counts a workload as passed only when nothing else can move, so that a plan, which has
    no clock, makes the same batches as a run. A trial undoes `begin` and `assume_passed`.
    """

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self.begun: frozenset[str] = frozenset()
        self.passed: frozenset[str] = frozenset()
        self.holds_a_move = False

    def begin(self, workload: str) -> None:
        self._state.assign(self, "begun", self.begun | {workload})

    def assume_passed(self, workloads: frozenset[str]) -> None:
        self._state.assign(self, "begun", self.begun - workloads)
        self._state.assign(self, "passed", self.passed | workloads)


class Unproven:
    """Finds the pods that are unproven now, and the workloads that have no proven pod."""

    def __init__(self, state: ClusterState, settings: Settings, now: float) -> None:
        self._state, self._settings, self._now = state, settings, now
        self.pods: set[str] = set()  # UIDs
        self.workloads: dict[str, Status] = {}
        if settings.probation:
            for moves in self._recent_moves().values():
                self._judge(moves)
            if stored_of(state).doubt:
                self._infer_from_young_pods()

    def _recent_moves(self) -> dict[str, list[MoveRecord]]:
        stored, settings = stored_of(self._state), self._settings
        since = self._now - settings.start_timeout - settings.probation
        recent = (it for it in stored.journal.moves if it.in_flight or it.ended_at > since)
        by_workload = defaultdict(list)
        for move in (*recent, *stored.lessons().outages):
            if move.owner and move.workload:
                by_workload[move.workload].append(move)
        return by_workload

    def _judge(self, moves: list[MoveRecord]) -> None:
        began, last = min(it.at for it in moves), max(moves, key=lambda it: it.at)
        pods = list(serving(self._state, last, self._now, 0))
        new = (it for it in pods if it.created >= began - CLOCK_SLACK_SECONDS)
        unproven = [it.uid for it in new if not self._is_proven(it)]
        self.pods.update(unproven)
        newest = last.replacement.uid if last.replacement else None
        if last.in_flight and last.on_probation:
            self.workloads[last.workload] = Status.STARTING
        elif last.on_probation and last.fate is Fate.AVAILABLE and newest in unproven:
            self.workloads[last.workload] = Status.UNPROVEN
        elif len(unproven) < len(pods) or not any(it.on_probation or it.outage for it in moves):
            return
        elif pods and not last.fate.missed:
            if not pods[0].shape.runs_once:  # As at the gate, a Job is never on probation.
                self.workloads[last.workload] = Status.UNPROVEN
        elif pods or is_down(self._state, last, self._now):
            self.workloads[last.workload] = Status.STARTING if last.in_flight else Status.FAILED

    def _infer_from_young_pods(self) -> None:
        """With no journal to trust, assume that each young pod is an earlier run's replacement."""
        state, since = self._state, self._now - _YOUNG_SECONDS
        young = (it for it in state.pods() if it.created > since and it.live)
        lasting = (it for it in young if not it.shape.runs_once)
        fresh = [(it, status) for it in lasting if (status := self._guess(it))]
        self.pods.update(it.uid for it, _ in fresh)
        for owner, (pod, status) in {it[0].shape.owner: it for it in fresh}.items():
            if owner and owner.built_in_kind in ("ReplicaSet", "StatefulSet"):
                others = (it for it in state.matching(owner) if it.uid not in self.pods)
                if not any(is_available(state, it) for it in others):
                    key = workload_key(state, pod.shape) or ""
                    self.workloads.setdefault(key, status)

    def _guess(self, pod: Pod) -> Status | None:
        """Guess the status of a workload whose only pod is this young, unrecorded one."""
        settings, age = self._settings, self._now - pod.created
        if pod.ready:
            return None if self._is_proven(pod) else Status.UNPROVEN
        if pod.planned or pod.shape.gates:
            return None
        if not pod.node and age > settings.settle_timeout:
            return Status.FAILED
        # After `startTimeout`, a bound pod that is still not Ready counts as a miss instead.
        return Status.STARTING if age <= settings.start_timeout else None

    def _is_proven(self, pod: Pod) -> bool:
        return is_available(self._state, pod, self._now, self._settings.probation)


def passed_workloads(
    state: ClusterState, settings: Settings, since: float, now: float
) -> Iterator[str]:
    """Yield the workloads that passed probation after `since`. Moves before a miss don't count."""
    moves, probation = journal_of(state).moves, settings.probation
    missed_at = max((it.ended_at for it in moves if it.fate.missed), default=0)
    for move in moves:
        counts = move.on_probation and move.at >= missed_at and move.ended_at + probation > since
        if counts and move.fate is Fate.AVAILABLE and move.replacement:
            pod = state.current(move.replacement)
            if pod and is_available(state, pod, now, probation):
                yield move.workload
