"""Encode and decode the ConfigMap in which Restow keeps back-offs, the journal and rolls.

The ConfigMap has one fixed place, so that `plan` on a laptop reads what `run` in a pod wrote.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Final, TypeVar

import msgspec
from msgspec.structs import replace

from restow._base.clock import format_time, parse_time
from restow._cluster.state import ClusterState
from restow._stored.journal import (
    FIRST_BACKOFF_SECONDS,
    HOUR,
    LONGEST_BACKOFF_SECONDS,
    Journal,
    Lessons,
    MoveRecord,
)
from restow._stored.roll import Roll

NAMESPACE: Final = "kube-system"
NAME: Final = "restow-backoff"
PLACE: Final = f"ConfigMap {NAMESPACE}/{NAME}"
BACKOFF_KEY: Final = "backoff.json"
JOURNAL_KEY: Final = "journal.json"
ROLLS_KEY: Final = "rolls.json"
LONGEST_REASON: Final = 200

_VERSION: Final = 1
_MOST_MOVES: Final = 1000
# A ConfigMap holds 1 MiB. These leave room for the journal's small parts.
_BACKOFF_BYTES: Final = 250_000
_MOVE_BYTES: Final = 700_000

_T = TypeVar("_T")
_encode = msgspec.json.Encoder().encode


class Backoff(msgspec.Struct, frozen=True):
    """A time for which a workload is left alone, after a move of it went wrong."""

    until: float
    seconds: int
    reason: str


def after_miss(earlier: Backoff | None, now: float, reason: str) -> Backoff:
    """Return the back-off that follows a miss. Each miss in a row doubles its length."""
    seconds = 2 * earlier.seconds if earlier and is_remembered(earlier, now) else 0
    seconds = min(max(seconds, FIRST_BACKOFF_SECONDS), LONGEST_BACKOFF_SECONDS)
    return Backoff(float(int(now) + seconds), seconds, reason[:LONGEST_REASON])


def is_remembered(backoff: Backoff, now: float) -> bool:
    """Whether another miss would double this back-off, as it does until a day after its end."""
    return now < backoff.until + LONGEST_BACKOFF_SECONDS


class _StoredBackoff(msgspec.Struct):
    until: str
    seconds: int
    reason: str = ""


class _Format(msgspec.Struct):
    version: int


class _StoredBackoffs(_Format):
    workloads: dict[str, _StoredBackoff]


class _StoredJournal(_Format):
    journal: Journal


class _StoredRolls(_Format):
    rolls: dict[str, Roll]


@dataclass(slots=True)
class Stored:
    backoffs: dict[str, Backoff] = field(default_factory=dict)
    journal: Journal = field(default_factory=Journal)
    rolls: dict[str, Roll] = field(default_factory=dict)  # the drains that are not complete
    # By key, why it can't be read. Such a key is left as it is, for its writer or for a person.
    unreadable: dict[str, str] = field(default_factory=dict)
    doubt: str = ""  # why the journal may lack what earlier runs did
    inferred: tuple[MoveRecord, ...] = ()  # misses guessed from stuck pods, used if there is doubt
    _learnt: tuple[object, Lessons] | None = None

    def lessons(self) -> Lessons:
        case = (self.journal, self.inferred, self.doubt)
        if self._learnt is None or self._learnt[0] != case:
            self._learnt = case, Lessons(self.journal, self.inferred, doubted=bool(self.doubt))
        return self._learnt[1]

    @classmethod
    def read(cls, data: Mapping[str, Any]) -> "Stored":
        """Decode the ConfigMap's `data`. A key that can't be read is noted in `unreadable`."""
        stored = cls()
        for key in (key for key in (BACKOFF_KEY, JOURNAL_KEY, ROLLS_KEY) if data.get(key)):
            try:
                stored._read_key(key, str(data[key]))
            except ValueError as error:
                stored.unreadable[key] = f"{key} in {PLACE} is damaged: {error}"
        stored.doubt = stored.unreadable.get(JOURNAL_KEY, "")
        return stored

    def _read_key(self, key: str, text: str) -> None:
        if (version := msgspec.json.decode(text, type=_Format).version) > _VERSION:
            self.unreadable[key] = f"{key} in {PLACE} has format {version}, from a newer Restow"
        elif key == JOURNAL_KEY:
            self.journal = msgspec.json.decode(text, type=_StoredJournal).journal
        elif key == ROLLS_KEY:
            self.rolls = msgspec.json.decode(text, type=_StoredRolls).rolls
        else:
            for name, it in msgspec.json.decode(text, type=_StoredBackoffs).workloads.items():
                self.backoffs[name] = Backoff(parse_time(it.until), it.seconds, it.reason)

    def trim(self, now: float) -> None:
        """Drop what would not fit in a ConfigMap. Open moves and the latest are kept first."""
        journal = self.journal
        backoffs = sorted(self.backoffs.items(), key=lambda item: -item[1].until)
        remembered = (item for item in backoffs if is_remembered(item[1], now))
        self.backoffs = dict(_fitting(remembered, _BACKOFF_BYTES, extra=40))
        ranked = sorted(journal.moves, key=lambda move: (not move.is_open, -move.at))
        kept = _fitting(ranked[:_MOST_MOVES], _MOVE_BYTES)
        earlier = Counter(journal.earlier) + Counter(int(it.at // 60) for it in ranked[len(kept) :])
        self.journal = replace(
            journal,
            moves=sorted(kept, key=lambda move: (move.at, move.id)),
            earlier={at: count for at, count in earlier.items() if 60 * at + 60 > now - HOUR},
        )

    def data(self) -> dict[str, str]:
        """Encode the ConfigMap's `data`, without the keys that could not be read."""
        backoffs = {
            name: _StoredBackoff(format_time(it.until), it.seconds, it.reason)
            for name, it in sorted(self.backoffs.items())
        }
        parts = {
            BACKOFF_KEY: _StoredBackoffs(_VERSION, backoffs),
            JOURNAL_KEY: _StoredJournal(_VERSION, self.journal),
            **({ROLLS_KEY: _StoredRolls(_VERSION, self.rolls)} if self.rolls else {}),
        }
        return {k: _encode(it).decode() for k, it in parts.items() if k not in self.unreadable}


def stored_of(state: ClusterState) -> Stored:
    """Return what was read from the ConfigMap along with this state."""
    return state.attached(Stored)


def journal_of(state: ClusterState) -> Journal:
    return stored_of(state).journal


class _ConfigMap(msgspec.Struct):
    metadata: dict[str, Any]
    data: dict[str, Any] | None = None


def stored_in(raw: bytes) -> Stored | None:
    """Decode Restow's ConfigMap from its JSON. Any other ConfigMap gives None."""
    try:
        found = msgspec.json.decode(raw, type=_ConfigMap)
    except ValueError:
        return None
    ours = (found.metadata.get("namespace"), found.metadata.get("name")) == (NAMESPACE, NAME)
    return Stored.read(found.data or {}) if ours else None


def pause_scope(namespace: str) -> str:
    """Say which moves a pause covers. A pause of kube-system covers every namespace."""
    return "all moves are" if namespace == NAMESPACE else f"moves in {namespace} are"


def config_map(data: Mapping[str, str]) -> dict[str, Any]:
    metadata = {"name": NAME, "namespace": NAMESPACE}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def _fitting(items: Iterable[_T], room: int, extra: int = 1) -> list[_T]:
    """Take items until `room` bytes are used, counting `extra` bytes more for each."""
    kept = []
    for item in items:
        if (room := room - len(_encode(item)) - extra) < 0:
            break
        kept.append(item)
    return kept
