"""The clock, and instants and durations as float seconds, spelled as Kubernetes and Go do."""

import re
import time
from datetime import UTC, datetime
from fractions import Fraction

_UNIT_SECONDS = {
    "ns": Fraction(1, 10**9),
    "us": Fraction(1, 10**6),
    "\N{MICRO SIGN}s": Fraction(1, 10**6),
    "\N{GREEK SMALL LETTER MU}s": Fraction(1, 10**6),
    "ms": Fraction(1, 1000),
    "s": Fraction(1),
    "m": Fraction(60),
    "h": Fraction(3600),
}
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)"
_PART = re.compile(rf"({_NUMBER})({'|'.join(_UNIT_SECONDS)})")
_LONGEST_SECONDS = Fraction(2**63 - 1, 10**9)


class Clock:
    """The machine's time. Control loops are given one, so that a test can jump ahead."""

    def now(self) -> float:
        """Seconds since the epoch, for what is stored or compared with the cluster's times."""
        return time.time()

    def monotonic(self) -> float:
        """Seconds that never run backwards, for waits and deadlines."""
        return time.monotonic()


SYSTEM_CLOCK = Clock()


def parse_duration(text: str) -> float:
    """Seconds in a Go duration such as `1h30m`. A ValueError says how to mend a wrong one."""
    body = text[1:] if text.startswith(("+", "-")) else text
    if body == "0":
        return 0.0
    if re.fullmatch(_NUMBER, body):
        raise ValueError(f'"{text}" has no unit; write {text}s or {text}m')
    parts = _PART.findall(body)
    if not parts or "".join(number + unit for number, unit in parts) != body:
        hint = "h is the largest unit, so a day is 24h" if "d" in body else "write it like 1h30m"
        raise ValueError(f'"{text}" is not a duration; {hint}')
    seconds = sum(Fraction(number) * _UNIT_SECONDS[unit] for number, unit in parts)
    if seconds > _LONGEST_SECONDS:
        raise ValueError(f'"{text}" is too long; the longest duration is 2562047h')
    return -float(seconds) if text.startswith("-") else float(seconds)


def format_duration(seconds: float) -> str:
    """A Go duration without its zero parts, to the millisecond: `1h30m`, `0.5s`."""
    hours, millis = divmod(round(abs(seconds) * 1000), 3_600_000)
    minutes, millis = divmod(millis, 60_000)
    parts = ((hours, "h"), (minutes, "m"), (millis / 1000, "s"))
    text = "".join(f"{amount:.10g}{unit}" for amount, unit in parts if amount)
    return ("-" + text if seconds < 0 else text) if text else "0s"


def parse_time(text: str) -> float:
    """Seconds since the epoch of an RFC 3339 time."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f'"{text}" is not a time; write it like 2026-12-01T12:00:00Z') from None
    if moment.tzinfo is None:
        raise ValueError(f'"{text}" has no time zone; end it with Z for UTC')
    return moment.timestamp()


def format_time(seconds: float) -> str:
    """Write a time as RFC 3339 in UTC, to the second."""
    return datetime.fromtimestamp(int(seconds), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
