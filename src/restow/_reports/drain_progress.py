"""Print a running drain: a line for each step and, on a terminal, a live status line."""

import os
import select
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Final

from restow._base.clock import format_duration
from restow._base.phrases import count, printable, series
from restow._drain.progress import DrainOutcome, Progress
from restow._drain.rehearsal import Rehearsal
from restow._drain.remaining import Remaining
from restow._drain.replacements import Unavailable
from restow._planning.plan import How
from restow._reports.drain_report import show_outcome, show_rehearsal, write_outcome
from restow._reports.terminal import Terminal
from restow._stored.journal import MISSES, Fate, MoveRecord

_BEGINNINGS: Final = {
    How.EVICT: "evicted from {node}",
    How.START_FIRST: "serves on {node} while its replacement starts",
    How.REQUEST: "is asked to leave {node}",
}
_QUIET_SECONDS: Final = 5  # Without a terminal, a wait is mentioned once it has lasted so long,
_REPEAT_SECONDS: Final = 60  # and then this often.
_ERASE: Final = "\r\x1b[K"


class DrainPrinter:
    """Prints a drain's progress. With JSON, that goes to stderr and only the result to stdout."""

    def __init__(self, output: str, *, asks: bool = False) -> None:
        self._as_json = output == "json"
        self._out = sys.stderr if self._as_json else sys.stdout
        self._terminal = Terminal.of(self._out)
        self._asks = asks and self._out.isatty() and os.isatty(0)
        self._redraws = self._out.isatty() and os.environ.get("TERM") != "dumb"
        self._awaited: set[tuple[str, str]] = set()
        self._drawn, self._due = "", 0.0
        self._last: Progress | None = None

    def rehearsed(self, rehearsal: Rehearsal, wanted: Callable[[], bool]) -> bool:
        down = {move.workload for move in rehearsal.moves if move.outage} if self._asks else ()
        show_rehearsal(self._terminal, rehearsal, with_moves=bool(down))
        self._write("\n")
        if not down:
            return True
        self._write(f"{count(len(down), 'workload')} will be down for a while. Go ahead? [y/N] ")
        while wanted():
            if select.select([sys.stdin], [], [], 0.2)[0]:
                return sys.stdin.readline().strip().lower() in ("y", "yes")
        return False

    def did(self, sentence: str) -> None:
        self._write(f"{_ERASE if self._drawn else ''}{printable(sentence)}\n{self._drawn}")

    def moved(self, record: MoveRecord, pods_left: int) -> None:
        if record.in_flight:
            news = _BEGINNINGS[How(record.how)].format(node=record.pod.node)
        elif record.fate is Fate.AVAILABLE:
            news = f"is replaced on {record.landed_on}"
        elif record.fate.missed:
            news = f"did not move well: its replacement {MISSES[record.fate]}"
        elif record.fate is Fate.DONE and record.may_pend and not record.landed_on:
            news = f"has left {record.pod.node}, and its replacement waits for a new node"
        else:
            news = f"has ended its move: {record.fate.value}"
        self.did(f"[{pods_left} left] {record.pod.key} {news}")

    def waits(self, pods: Sequence[Remaining | Unavailable]) -> None:
        for each in pods:
            if (each.pod, each.detail) not in self._awaited:
                self._awaited.add((each.pod, each.detail))
                self.did(f"Waiting for {each.pod}: {each.detail}")

    def progressed(self, progress: Progress) -> None:
        last, self._last = self._last, progress
        if last is None or last.waits_for != progress.waits_for:
            self._due = progress.seconds + _QUIET_SECONDS
        has_advanced = last and last.done != progress.done and progress.done < progress.total
        if has_advanced or (not self._redraws and progress.seconds >= self._due):
            self._due = progress.seconds + (_QUIET_SECONDS if has_advanced else _REPEAT_SECONDS)
            self.did(_words(progress))
        if self._redraws:
            # A line that wraps could not be erased.
            line = printable(_words(progress))[: self._terminal.width - 1]
            if line != self._drawn:
                self._drawn = line
                self._write(_ERASE + line)

    def ended(self, outcome: DrainOutcome) -> None:
        self._write(_ERASE if self._drawn else "")
        show_outcome(self._terminal, outcome)
        if self._as_json:
            write_outcome(outcome)

    def _write(self, text: str) -> None:
        # A terminal that has hung up must not keep the drain from winding up.
        with suppress(OSError):
            print(text, end="", file=self._out, flush=True)


def _words(progress: Progress) -> str:
    parts = [f"{progress.done} of {count(progress.total, 'node')} done"]
    if (left := progress.seconds_left) is not None:
        step = 60 if left > 60 else 10
        parts.append(f"about {format_duration(max(1, round(left / step)) * step)} left")
    if progress.batch:
        parts.append(f"now {series(progress.batch)}")
    if progress.waits_for:
        parts.append(f"waiting for {progress.waits_for}")
    return "; ".join(parts)
