"""The values in which a real drain reports its progress and its outcome."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from restow._drain.rehearsal import Rehearsal
from restow._drain.remaining import Remaining
from restow._drain.replacements import Unavailable
from restow._simulation.needs import Need
from restow._stored.journal import MoveRecord
from restow._stored.roll import Roll


class Progress(NamedTuple):
    done: int
    total: int
    batch: tuple[str, ...]
    waits_for: str
    seconds: float  # since the drain began
    seconds_left: float | None  # None until a move or a node is done


@dataclass(frozen=True, slots=True)
class DrainOutcome:
    roll: Roll
    ended: str  # `emptied`, or else why the drain has not succeeded
    why: str  # details, such as the command's exit status
    emptied: tuple[str, ...]
    half_done: tuple[str, ...]
    left: tuple[Remaining, ...]
    unavailable: tuple[Unavailable, ...]
    needs: tuple[Need, ...]
    moves: tuple[MoveRecord, ...]
    seconds: float


class DrainWatcher(Protocol):
    def rehearsed(self, rehearsal: Rehearsal, wanted: Callable[[], bool]) -> bool:
        """Show the rehearsal, and say whether to go ahead. Wait only while `wanted`."""

    def did(self, sentence: str) -> None:
        """Report a step, or a line of a command's output."""

    def moved(self, record: MoveRecord, pods_left: int) -> None:
        """Report a move that has just begun or ended."""

    def waits(self, pods: Sequence[Remaining | Unavailable]) -> None: ...

    def progressed(self, progress: Progress) -> None:
        """Show the progress. This is called several times a second."""
