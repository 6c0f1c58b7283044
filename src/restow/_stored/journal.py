"""The journal: moves in flight and the last thousand, and what follows from them.

The brake and the suspect nodes are worked out from the moves, and never stored. So two processes
that each add their own moves agree on both.
"""

from collections import defaultdict
from collections.abc import Iterator
from enum import StrEnum
from typing import Final, NamedTuple

import msgspec
from msgspec import field

from restow._cluster.pod import PodRef
from restow._cluster.wire import Owner

HOUR: Final = 3600
# Pods' times are whole seconds, and our clock is the server's only to within two.
CLOCK_SLACK_SECONDS: Final = 4
FIRST_BACKOFF_SECONDS: Final = 600
LONGEST_BACKOFF_SECONDS: Final = 86_400
UNKNOWN_TIMETABLE_SECONDS: Final = 25 * HOUR
_TOLERATED_MISSES: Final = 3
_TOLERATED_SHARE: Final = 0.1


class Fate(StrEnum):
    """How a move ended. The values are stored, and printed by `restow history`."""

    IN_FLIGHT = "InFlight"
    CALLED_OFF = "CalledOff"  # a webhook was asked, and left the pod where it was
    AVAILABLE = "Available"
    DONE = "Done"  # no working replacement was promised
    UNNEEDED = "NotNeeded"  # its workload was scaled down, rolled or deleted
    UNKNOWN = "Unknown"  # nothing was learnt in a day
    UNDONE = "Undone"  # it started first, and was given up through no fault of the replacement
    NOT_CREATED = "NotCreated"
    PENDING = "Pending"
    RETURNED = "Returned"
    NO_IMAGE = "ImageNotPulled"
    CRASHING = "Crashed"
    NOT_STARTED = "NotStarted"
    STRAYED = "Strayed"  # these two end only a move that starts first
    NOT_EVICTED = "NotEvicted"

    @property
    def missed(self) -> bool:
        return self in MISSES

    @property
    def failed_to_start(self) -> bool:
        return self in (Fate.NO_IMAGE, Fate.CRASHING, Fate.NOT_STARTED)


# The fates that count as a miss, each with the end of the sentence "the replacement ...".
MISSES: Final = {
    Fate.NOT_CREATED: "was not created",
    Fate.PENDING: "is Pending",
    Fate.RETURNED: "is back on the node that was left",
    Fate.NO_IMAGE: "can't pull its image",
    Fate.CRASHING: "is crashing",
    Fate.NOT_STARTED: "did not become Ready and stay so",
    Fate.STRAYED: "is on a node that doesn't cure the complaint",
    Fate.NOT_EVICTED: "was available, but the old pod's eviction was refused",
}
_OTHER_SCHEDULER: Final = (
    "the scheduler does not place pods as Restow assumes: pass its configuration with "
    "--scheduler-config, and compare with `restow explain`"
)
ADVICE: Final = {
    Fate.NOT_CREATED: "look for a quota or an admission webhook in the events of their controllers",
    Fate.PENDING: f"read the Pending pods' events; if a scheduler is running, {_OTHER_SCHEDULER}",
    Fate.RETURNED: _OTHER_SCHEDULER,
    Fate.STRAYED: _OTHER_SCHEDULER,
    Fate.NOT_EVICTED: 'the log\'s "Error evicting pod" line names the budget, webhook or role',
    Fate.NO_IMAGE: "check the registry, the pull secrets, and that the images still exist",
    Fate.CRASHING: "read the replacements' logs: they fail to start where the old pods ran",
    Fate.NOT_STARTED: (
        "see why the replacements are not Ready with `kubectl describe pod`; "
        "if they are only slow to start, raise restow.startTimeout"
    ),
}


class _Record(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, kw_only=True):
    """A stored record. Fields may be added within one version, so each new one has a default."""


class MoveRecord(_Record, frozen=True, kw_only=True, gc=False):
    """One move. It is written before the move is made, with all that following it takes."""

    id: str
    at: float
    pod: PodRef
    workload: str = ""
    profile: str = ""
    strategy: str = ""
    reason: str = ""
    how: str = "Evict"
    outage: bool = False
    on_probation: bool = False  # it left its workload with no proven pod
    owner: Owner | None = None  # None where no replacement is due
    booked_on: str = ""
    may_return: bool = False
    may_pend: bool = False
    after_old: bool = False  # the replacement comes only once the old pod is gone
    same_name: bool = False
    delay_seconds: int = 0  # how long the owner waits before it makes the replacement
    optional: bool = False  # it is no miss if none comes
    unsure: bool = False  # a webhook refused, and may or may not move the pod itself
    begun: bool = False  # its operator has marked the pod as being moved
    siblings: tuple[str, ...] = ()  # UIDs of pods so young that they look like the replacement
    gone_at: float | None = None  # when the old pod was first seen to be gone
    fate: Fate = Fate.IN_FLIGHT
    ended_at: float = 0.0
    replacement: PodRef | None = None
    restarts: int | None = None  # the replacement's restart count when it became available
    down_seconds: int | None = None  # how long the outage lasted, once it is over

    @property
    def in_flight(self) -> bool:
        return self.fate is Fate.IN_FLIGHT

    @property
    def is_open(self) -> bool:
        """Whether the move is in flight, or caused an outage that has not ended."""
        return self.in_flight or (self.outage and self.down_seconds is None)

    @property
    def why(self) -> str:
        return f"the replacement of {self.pod.name} {MISSES[self.fate]}"

    @property
    def landed_on(self) -> str:
        return self.replacement.node if self.replacement else ""


class CycleRecord(_Record, frozen=True, kw_only=True):
    at: float
    ended: str
    moved: int = 0
    missed: int = 0
    held: dict[str, int] = field(default_factory=dict)  # by cause
    window_opens: float | None = None
    next_due: float | None = None  # when the next cycle should have ended, if that is known

    @property
    def overdue_after(self) -> float:
        """When the next cycle is overdue. With no known timetable, one is expected every day."""
        return self.next_due or self.at + UNKNOWN_TIMETABLE_SECONDS


class Brake(NamedTuple):
    """A stop to all moves after repeated misses. After `until`, one good move lifts it."""

    since: float
    until: float
    cause: MoveRecord  # the last miss

    @property
    def why(self) -> str:
        return f"the replacement of {self.cause.pod.key} {MISSES[self.cause.fate]}"


class Journal(_Record, frozen=True, kw_only=True):
    moves: list[MoveRecord] = field(default_factory=list)
    # By minute since the epoch: the moves of the last hour that no longer fit in `moves`.
    earlier: dict[int, int] = field(default_factory=dict)
    resumed_at: float = 0.0  # earlier misses are forgiven
    last_cycle: CycleRecord | None = None
    # By node: since when it has read more load than its pods explain.
    unexplained: dict[str, float] = field(default_factory=dict)
    # By `node/key`: when a run first saw a transient taint that doesn't say when it came.
    taints_seen: dict[str, float] = field(default_factory=dict)

    def in_flight(self) -> Iterator[MoveRecord]:
        return (move for move in self.moves if move.in_flight)

    def moves_of(self, workload: str | None) -> list[MoveRecord]:
        return [move for move in self.moves if workload and move.workload == workload]

    def moves_in_hour(self, now: float) -> int:
        trimmed = (count for minute, count in self.earlier.items() if 60 * minute + 60 > now - HOUR)
        return sum(trimmed) + sum(move.at > now - HOUR for move in self.moves)


class Lessons:
    """What follows from the moves that have ended: the brake, outages and failed starts.

    A journal that can't be stored or read is `doubted`. The process then starts as cautiously as
    after a brake, and `inferred` stands in for the misses that the journal may have lost.
    """

    def __init__(
        self, journal: Journal, inferred: tuple[MoveRecord, ...] = (), *, doubted: bool = False
    ) -> None:
        told = (*journal.moves, *(inferred if doubted else ()))
        ended = (it for it in told if not it.in_flight and it.ended_at > journal.resumed_at)
        self.brake: Brake | None = None
        self.on_trial = doubted  # one more miss engages the brake
        self.wary = doubted  # nothing has ended well since the last miss
        self.outages = [move for move in told if move.outage and move.is_open]
        self.failed_starts: defaultdict[str, list[MoveRecord]] = defaultdict(list)  # by node
        self._recent: list[MoveRecord] = []
        for move in sorted(ended, key=lambda move: move.ended_at):
            if move.pod.ready and (move.fate.missed or move.fate is Fate.AVAILABLE):
                self._learn(move)

    def _learn(self, move: MoveRecord) -> None:
        if move.fate.failed_to_start and move.landed_on:
            self.failed_starts[move.landed_on].append(move)
        if self.brake and move.at < self.brake.since:
            return  # It was in flight already, so it says nothing of how things are now.
        self._recent.append(move)
        self.wary = move.fate.missed
        if not move.fate.missed:
            self.brake, self.on_trial = None, False
        elif self.on_trial or self._too_many_misses(move):
            rest = (
                2 * (self.brake.until - self.brake.since) if self.brake else FIRST_BACKOFF_SECONDS
            )
            until = move.ended_at + min(rest, LONGEST_BACKOFF_SECONDS)
            self.brake, self.on_trial, self._recent = Brake(move.ended_at, until, move), True, []

    def _too_many_misses(self, last: MoveRecord) -> bool:
        before = self._recent[-2:-1]
        if before and before[0].fate.missed and before[0].workload != last.workload:
            return True
        lately = [move.fate.missed for move in self._recent if move.ended_at > last.ended_at - HOUR]
        return sum(lately) > max(_TOLERATED_MISSES, _TOLERATED_SHARE * len(lately))
