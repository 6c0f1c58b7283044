"""Estimate whether a run could make all of a plan's moves within `cycleTimeout`."""

from collections.abc import Sequence

from restow._base.clock import format_duration
from restow._base.phrases import count
from restow._planning.booking import Booking
from restow._planning.facts import Facts
from restow._planning.plan import Notice
from restow._planning.workloads import min_ready


class RunEstimate:
    """Adds up how long a plan takes, if each replacement starts as fast as the old pod did."""

    def __init__(self, facts: Facts) -> None:
        self._facts, self._settings = facts, facts.policy.settings
        self._seconds, self._moves, self._in_time = 0.0, 0, 0
        self._proven_at = float(self._settings.probation)  # when the last probation ends

    def add_batch(self, bookings: Sequence[Booking]) -> None:
        self._moves += len(bookings)
        if self._seconds < self._settings.cycle_timeout:
            self._in_time += len(bookings)
        start_seconds = (self._start_seconds(it) for it in bookings if it.pod.ready)
        self._seconds += max(start_seconds, default=0)
        if any(it.move.on_probation for it in bookings):
            self._proven_at = self._seconds + self._settings.probation

    def await_probation(self) -> None:
        self._seconds = max(self._seconds, self._proven_at)

    def notice(self) -> Notice | None:
        if self._in_time == self._moves:
            return None
        needed = format_duration(round(self._seconds))
        allowed = format_duration(self._settings.cycle_timeout)
        message = (
            f"as slowly as these pods start and pass probation, the moves take about {needed}: "
            f"with a cycleTimeout of {allowed}, a run makes about {count(self._in_time, 'move')} "
            "and leaves the rest to later cycles"
        )
        return Notice("CycleTooShort", message)

    def _start_seconds(self, booking: Booking) -> float:
        pod, settings = booking.pod, self._settings
        took = (pod.ready_since or pod.created) - pod.created
        # After a restart, or so long a time, `ready_since` is probably not the first start.
        first_start = 0 < took <= settings.start_timeout and not pod.status.restarts
        return took * first_start + min_ready(self._facts.state, pod, settings.min_ready)
