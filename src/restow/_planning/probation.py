"""Probation: a replacement is unproven until it has stayed Ready for a while.

A move that takes a workload's last proven pod puts the workload on probation, since a late crash
would then take it down. It passes when the replacement in that move is proven. How each stands is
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

PROBATION: Final = "probation"  # the setting that a move which waits for one names
_YOUNG_SECONDS: Final = 24 * HOUR


class Standing(Enum):
    """How a workload on probation stands."""

    STARTING = auto()  # The move of its last proven pod is in flight.
    UNPROVEN = auto()  # A new pod is Ready, and only time is needed.
    FAILED = auto()


class Probation:
    """The workloads that one cycle has put on probation, and those that have passed.

    A cycle takes note of passes only when nothing else can move. So a plan, which has no clock,
    plays the same batches as a run. A trial undoes `begin` and `assume_passed`.
    """

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self.begun: frozenset[str] = frozenset()
        self.passed: frozenset[str] = frozenset()
        self.holds_a_move = False

    def begin(self, workload: str) -> None:
        self._set(self.begun | {workload}, self.passed)

    def assume_passed(self, workloads: frozenset[str]) -> None:
        self._set(self.begun - workloads, self.passed | workloads)

    def _set(self, begun: frozenset[str], passed: frozenset[str]) -> None:
        for name, value in (("begun", begun), ("passed", passed)):
            self._state.assign(self, name, value)


class Unproven:
    """The unproven pods of the cluster as it is now, and the workloads that have no other."""

    def __init__(self, state: ClusterState, settings: Settings, now: float) -> None:
        self._state, self._settings, self._now = state, settings, now
        self.pods: set[str] = set()  # UIDs
        self.workloads: dict[str, Standing] = {}
        if settings.probation:
            for moves in self._recent_moves().values():
                self._judge(moves)
            if stored_of(state).doubt:
                self._infer()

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
        unproven = [it.uid for it in new if not self._has_lasted(it)]
        self.pods.update(unproven)
        newest = last.replacement.uid if last.replacement else None
        if last.in_flight and last.on_probation:
            self.workloads[last.workload] = Standing.STARTING
        elif last.on_probation and last.fate is Fate.AVAILABLE and newest in unproven:
            self.workloads[last.workload] = Standing.UNPROVEN
        elif len(unproven) < len(pods) or not any(it.on_probation or it.outage for it in moves):
            return
        elif pods and not last.fate.missed:
            self.workloads[last.workload] = Standing.UNPROVEN
        elif pods or is_down(self._state, last, self._now):
            self.workloads[last.workload] = Standing.STARTING if last.in_flight else Standing.FAILED

    def _infer(self) -> None:
        """Without a journal, take each young pod for a replacement that an earlier run made."""
        state, since = self._state, self._now - _YOUNG_SECONDS
        young = (it for it in state.pods() if it.created > since and it.live)
        lasting = (it for it in young if not it.shape.runs_once)
        fresh = [(it, standing) for it in lasting if (standing := self._guess(it))]
        self.pods.update(it.uid for it, _ in fresh)
        for owner, (pod, standing) in {it[0].shape.owner: it for it in fresh}.items():
            if owner and owner.built_in_kind in ("ReplicaSet", "StatefulSet"):
                others = (it for it in state.matching(owner) if it.uid not in self.pods)
                if not any(is_available(state, it) for it in others):
                    key = workload_key(state, pod.shape) or ""
                    self.workloads.setdefault(key, standing)

    def _guess(self, pod: Pod) -> Standing | None:
        """Say how a workload stands if this young pod, which no journal tells of, is all it has."""
        settings, age = self._settings, self._now - pod.created
        if pod.ready:
            return None if self._has_lasted(pod) else Standing.UNPROVEN
        if pod.planned or pod.shape.gates:
            return None
        if not pod.node and age > settings.settle_timeout:
            return Standing.FAILED
        # After `startTimeout`, a pod that has a node is taken for a miss instead.
        return Standing.STARTING if age <= settings.start_timeout else None

    def _has_lasted(self, pod: Pod) -> bool:
        return is_available(self._state, pod, self._now, self._settings.probation)


def passes(state: ClusterState, settings: Settings, since: float, now: float) -> Iterator[str]:
    """Yield the workloads that have passed after `since`. A miss voids the moves made before it."""
    moves, probation = journal_of(state).moves, settings.probation
    missed_at = max((it.ended_at for it in moves if it.fate.missed), default=0)
    for move in moves:
        counts = move.on_probation and move.at >= missed_at and move.ended_at + probation > since
        if counts and move.fate is Fate.AVAILABLE and move.replacement:
            pod = state.current(move.replacement)
            if pod and is_available(state, pod, now, probation):
                yield move.workload
