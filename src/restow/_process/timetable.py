"""Decide when cycles start, by an interval or a cron expression.

A timetable is an iterator of waits, in seconds, each asked for after the last cycle has ended. So
cycles can't overlap, and the starts that a long cycle missed are dropped, not made up for.
"""

from collections.abc import Iterator

from restow._base.clock import SYSTEM_CLOCK, Clock, parse_duration
from restow._base.cron import Cron, parse_cron, split_zone

Timetable = Iterator[float]


def every(seconds: float, *, first_wait: float = 0.0, clock: Clock = SYSTEM_CLOCK) -> Timetable:
    """Start a cycle every so many seconds, counted from the start of the one before."""
    wait = first_wait
    while True:
        start = clock.monotonic() + wait
        yield wait
        wait = max(0.0, start + seconds - clock.monotonic())


def on_cron(expression: str, clock: Clock = SYSTEM_CLOCK) -> Timetable:
    """Start a cycle at each match of the expression. A wrong one raises ValueError at once."""
    zone, text = split_zone(expression)
    if text.startswith("@every "):
        # robfig/cron counts in whole seconds, one at least.
        seconds = max(1, int(parse_duration(text.removeprefix("@every ").strip())))
        return every(seconds, first_wait=seconds, clock=clock)
    return _matches(parse_cron(text, zone), clock)


def _matches(cron: Cron, clock: Clock) -> Timetable:
    due = clock.now()
    while True:
        # A wait may end a moment early by the wall clock; the same match must not come twice.
        due = cron.next_after(max(due, clock.now()))
        yield max(0.0, due - clock.now())
