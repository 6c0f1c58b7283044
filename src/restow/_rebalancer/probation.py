"""In a run, follow the workloads that are on probation, and tell the planner which have passed."""

import math
from typing import Final

from restow._planning.probation import Probation, Status, Unproven, passed_workloads
from restow._policy.settings import Settings
from restow._rebalancer.run import Run

_LOOK_SECONDS: Final = 1.0  # Without a journal, each look goes through every pod.


class ProbationWatch:
    """Counts the probations that end after `since`, when the cycle or the drain began."""

    def __init__(self, run: Run, settings: Settings, probation: Probation, since: float) -> None:
        self._state = run.cache.state
        self._clock, self._settings, self._probation = run.clock, settings, probation
        self._since = since
        self._read_at = -math.inf
        self._read: tuple[dict[str, Status], frozenset[str]] = {}, frozenset()
        self.tell_planner()

    def is_pending(self) -> bool:
        """Whether some workload needs only time in order to pass."""
        return Status.UNPROVEN in self._look()[0].values()

    def has_news(self) -> bool:
        """Whether every running probation has ended, and the planner has not been told yet."""
        (standings, passed), probation = self._look(), self._probation
        changed = not probation.begun <= standings.keys() or passed != probation.passed
        return changed and not self.is_pending()

    def tell_planner(self) -> None:
        self.forget()
        probation, (standings, passed) = self._probation, self._look()
        probation.begun = probation.begun.intersection(standings)
        probation.passed, probation.holds_a_move = passed, False

    def forget(self) -> None:
        """Drop the cached reading, so that the next call reads the cluster again."""
        self._read_at = -math.inf

    def _look(self) -> tuple[dict[str, Status], frozenset[str]]:
        state, settings, now = self._state, self._settings, self._clock.now()
        if now >= self._read_at + _LOOK_SECONDS:
            passed = frozenset(passed_workloads(state, settings, self._since, now))
            self._read_at, self._read = now, (Unproven(state, settings, now).workloads, passed)
        return self._read
