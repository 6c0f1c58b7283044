"""Cron expressions as robfig/cron reads them, since that is what Volcano's manifests hold.

Python's cron libraries read the same text differently: they take 7 for Sunday, a sixth field and
ranges that wrap, and they move a time that daylight saving skips instead of leaving it out.
"""

import re
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError


class _Field(NamedTuple):
    title: str
    first: int
    last: int
    names: str = ""


_FIELDS = (
    _Field("minute", 0, 59),
    _Field("hour", 0, 23),
    _Field("day of the month", 1, 31),
    _Field("month", 1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    _Field("weekday", 0, 6, "sun mon tue wed thu fri sat"),
)
_DESCRIPTORS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_LONGEST_MONTHS = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_RANGE = re.compile(r"(?:[*?]|(\w+)(?:-(\w+))?)(?:/([0-9]{1,9}))?", re.ASCII)
_STAR = re.compile(r"[*?](/0*1)?")


class Cron(NamedTuple):
    minutes: frozenset[int]
    hours: frozenset[int]
    days: frozenset[int]
    months: frozenset[int]
    weekdays: frozenset[int]
    # When both day fields are restricted, one matching is enough.
    either_day: bool
    zone: ZoneInfo | None

    def next_after(self, instant: float) -> float:
        # Walking through real time makes a skipped hour never match, and a repeated one twice.
        candidate = (instant // 60 + 1) * 60
        while True:
            local = datetime.fromtimestamp(candidate, self.zone)
            if local.hour not in self.hours or not self._is_on(local):
                candidate += (60 - local.minute) * 60
            elif local.minute not in self.minutes:
                candidate += 60
            else:
                return candidate

    def _is_on(self, day: datetime) -> bool:
        matches = (day.day in self.days, day.isoweekday() % 7 in self.weekdays)
        return day.month in self.months and (any(matches) if self.either_day else all(matches))


def split_zone(expression: str) -> tuple[ZoneInfo | None, str]:
    """Split off a `TZ=` or `CRON_TZ=` prefix. The zone is None for local time."""
    prefixed = re.fullmatch(r"(?:CRON_)?TZ=(\S*)(.*)", expression.strip(), re.DOTALL)
    if not prefixed:
        return None, expression.strip()
    name = prefixed[1] or "UTC"
    return None if name == "Local" else named_zone(name), prefixed[2].strip()


def named_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f'"{name}" is not a time zone; write it like Europe/Paris') from None


def parse_cron(text: str, zone: ZoneInfo | None) -> Cron:
    """Parse five fields or a descriptor such as `@daily`. A ValueError says what is wrong."""
    if text.startswith("@") and text not in _DESCRIPTORS:
        raise ValueError(f'"{text}" is not one of {", ".join(_DESCRIPTORS)} and @every DURATION')
    words = _DESCRIPTORS.get(text, text).split()
    if len(words) != len(_FIELDS):
        titles = ", ".join(field.title for field in _FIELDS)
        raise ValueError(f'"{text}" has {len(words)} fields, not five ({titles})')
    minutes, hours, days, months, weekdays = map(_values, words, _FIELDS)
    either_day = not any(_STAR.fullmatch(part) for part in f"{words[2]},{words[4]}".split(","))
    if not either_day and min(days) > max(_LONGEST_MONTHS[month - 1] for month in months):
        raise ValueError(f'"{text}" never comes: those months have no such day')
    return Cron(minutes, hours, days, months, weekdays, either_day, zone)


def _values(word: str, field: _Field) -> frozenset[int]:
    parts = [part for part in word.split(",") if part] or [word]
    return frozenset(value for part in parts for value in _range(part, field))


def _range(part: str, field: _Field) -> range:
    match = _RANGE.fullmatch(part)
    if not match:
        raise ValueError(f'{field.title}: "{part}" is not *, a value, a range or a step')
    low, high, step = match.groups()
    first = _number(low, field) if low else field.first
    last = _number(high, field) if high else first if low and not step else field.last
    if first > last:
        raise ValueError(f'{field.title}: "{part}" runs backwards')
    if step and int(step) == 0:
        raise ValueError(f'{field.title}: "{part}" has a step of zero')
    return range(first, last + 1, int(step or 1))


def _number(word: str, field: _Field) -> int:
    names = field.names.split()
    if word.lower() in names:
        return field.first + names.index(word.lower())
    if word.isdecimal() and field.first <= int(word) <= field.last:
        return int(word)
    raise ValueError(f'{field.title}: "{word}" is not between {field.first} and {field.last}')
