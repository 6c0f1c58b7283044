"""When moves may start: inside a window, and outside every freeze."""

from collections.abc import Iterator, Sequence
from typing import ClassVar, Self
from zoneinfo import ZoneInfo

from msgspec import field

from restow._base.clock import format_time, parse_time
from restow._base.cron import Cron, named_zone, parse_cron
from restow._config.problems import Problem
from restow._policy.args import Duration, Section


class Instant(float):
    """Seconds since the epoch, which a file spells in RFC 3339."""

    json_schema: ClassVar[dict[str, object]] = {"type": "string", "format": "date-time"}

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(parse_time(text))

    def __str__(self) -> str:
        return format_time(self)


class Window(Section, frozen=True, kw_only=True):
    """Opens at each match of a cron `schedule`, and stays open for `duration`."""

    schedule: str
    duration: Duration
    time_zone: str = "UTC"

    def problems(self) -> Iterator[Problem]:
        if self.duration < 60:
            yield Problem("duration", "must be 1m or longer")
        for key, read in (("timeZone", self._zone), ("schedule", self._parsed)):
            try:
                read()
            except ValueError as error:
                yield Problem(key, str(error))

    def opens(self, now: float) -> float:
        """Return the first moment from `now` on at which this window is open."""
        return max(now, self._parsed(self._zone()).next_after(now - self.duration))

    def _zone(self) -> ZoneInfo:
        return named_zone(self.time_zone)

    def _parsed(self, zone: ZoneInfo | None = None) -> Cron:
        if "TZ=" in self.schedule:
            raise ValueError("name the zone in timeZone, not in the schedule")
        return parse_cron(self.schedule.strip(), zone)


class Freeze(Section, frozen=True, kw_only=True):
    """No move starts from `from` until `until`."""

    start: Instant = field(name="from")
    until: Instant

    def problems(self) -> Iterator[Problem]:
        if self.until <= self.start:
            yield Problem("until", "must be later than from")


def next_opening(windows: Sequence[Window], freezes: Sequence[Freeze], now: float) -> float:
    """The first moment from `now` on at which a move may start."""
    while True:
        now = min((window.opens(now) for window in windows), default=now)
        thaw = max((each.until for each in freezes if each.start <= now < each.until), default=None)
        if thaw is None:
            return float(now)
        now = thaw
