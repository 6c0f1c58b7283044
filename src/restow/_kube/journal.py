"""Keep back-offs and the journal in their ConfigMap, and in memory while they can't be written.

The ConfigMap is read afresh for each write, and only our own changes are laid over it. So two
processes lose nothing of each other's, and a person may remove a key at any time.
"""

from typing import Any, Final, TypeVar

from msgspec.structs import replace

from restow._base import log
from restow._base.clock import Clock
from restow._base.errors import RestowError
from restow._kube.client import Client, Wanted, always
from restow._kube.errors import ApiError, ignoring
from restow._stored import config_map
from restow._stored.config_map import BACKOFF_KEY, JOURNAL_KEY, PLACE, ROLLS_KEY, Backoff, Stored
from restow._stored.journal import Journal, MoveRecord
from restow._stored.roll import Roll

_T = TypeVar("_T")
_COLLECTION: Final = f"/api/v1/namespaces/{config_map.NAMESPACE}/configmaps"
_PATH: Final = f"{_COLLECTION}/{config_map.NAME}"
_ATTEMPTS: Final = 8
_LOST: Final = (
    "back-offs, the brake, the hourly limit and the history end with this process; "
    "each run begins as after a brake, and takes young pods that are stuck for its own misses"
)


class JournalStore:
    """Reads and writes the ConfigMap. A change shows in `stored` at once, and `sync` saves it."""

    def __init__(self, client: Client, clock: Clock, wanted: Wanted = always) -> None:
        self._client, self._clock, self._wanted = client, clock, wanted
        self.stored = Stored()
        self._moves: dict[str, MoveRecord | None] = {}
        self._backoffs: dict[str, Backoff | None] = {}
        self._rolls: dict[str, Roll | None] = {}
        self._fields: dict[str, Any] = {}
        self._warned = self._writing = False

    def note(self, *moves: MoveRecord) -> None:
        self._change({move.id: move for move in moves})

    def strike(self, *moves: MoveRecord) -> None:
        """Remove moves from the journal, because they were never made."""
        self._change(dict.fromkeys(move.id for move in moves))

    def rest(self, workload: str, backoff: Backoff | None) -> None:
        """Set a workload's back-off, or lift it with None."""
        self._backoffs[workload] = backoff
        self.stored.backoffs = _laid_over(self.stored.backoffs, {workload: backoff})

    def keep_roll(self, name: str, roll: Roll | None) -> None:
        """Record the progress of a roll, or delete it with None."""
        self._rolls[name] = roll
        self.stored.rolls = _laid_over(self.stored.rolls, {name: roll})

    @property
    def has_unsaved_rolls(self) -> bool:
        return bool(self._rolls)

    def update(self, **fields: Any) -> None:
        self._fields |= fields
        self.stored.journal = replace(self.stored.journal, **fields)

    def load(self) -> Stored:
        """Read the ConfigMap, and write nothing."""
        self._merge(self._read(self._wanted))
        return self.stored

    def sync(self, wanted: Wanted | None = None) -> None:
        """Read the ConfigMap and save our changes. After an error, the next call tries again."""
        self._writing, wanted = True, wanted or self._wanted
        for attempt in range(1, _ATTEMPTS + 1):
            found = self._read(wanted)
            self._merge(found)
            try:
                return self._write(found, wanted)
            except ApiError as error:
                if error.status == 403:
                    return self._keep_in_memory(f"the role may not write {PLACE}")
                if error.status not in (404, 409) or attempt == _ATTEMPTS:
                    raise
        return None

    def try_sync(self, wanted: Wanted | None = None) -> None:
        try:
            self.sync(wanted)
        except RestowError as error:
            if self._wanted():
                log.error("Unable to store the journal", err=error)

    def _change(self, moves: dict[str, MoveRecord | None]) -> None:
        self._moves |= moves
        self.stored.journal = _with_moves(self.stored.journal, moves)

    def _read(self, wanted: Wanted) -> dict[str, Any] | None:
        """Return the ConfigMap, a blank one if it doesn't exist, or None if we may not read it."""
        with ignoring(403):
            with ignoring(404):
                return self._client.get(_PATH, dict[str, Any], wanted=wanted)
            return config_map.config_map({})
        self._keep_in_memory(f"the role may not read {PLACE}")
        return None

    def _merge(self, written: dict[str, Any] | None) -> None:
        found = Stored.read((written or {}).get("data") or {})
        ours = self.stored
        ours.unreadable = found.unreadable
        ours.doubt = found.unreadable.get(JOURNAL_KEY, ours.doubt)
        ours.backoffs = _laid_over(found.backoffs, self._backoffs)
        ours.rolls = _laid_over(found.rolls, self._rolls)
        ours.journal = replace(_with_moves(found.journal, self._moves), **self._fields)
        ours.trim(self._clock.now())
        if ours.doubt:
            # What can't be written must not pile up, but still counts towards the hourly limit.
            kept = {move.id for move in ours.journal.moves}
            self._moves = {key: it for key, it in self._moves.items() if key in kept}
            rests = self._backoffs.items()
            self._backoffs = {key: it for key, it in rests if key in ours.backoffs or not it}
            self._fields["earlier"] = ours.journal.earlier

    def _write(self, found: dict[str, Any] | None, wanted: Wanted) -> None:
        if found is None or not (self._moves or self._backoffs or self._fields or self._rolls):
            return
        # Send the whole object back, to keep its resourceVersion, Helm's labels and unknown keys.
        data = (found.get("data") or {}) | self.stored.data()
        if not (self.stored.rolls or ROLLS_KEY in self.stored.unreadable):
            data.pop(ROLLS_KEY, None)
        if data != found.get("data"):
            exists = "resourceVersion" in found["metadata"]
            method, path = ("PUT", _PATH) if exists else ("POST", _COLLECTION)
            self._client.request(method, path, body=found | {"data": data}, wanted=wanted)
        if JOURNAL_KEY not in self.stored.unreadable:
            # An open move is written again if someone removes it, since it is still followed.
            moves = self.stored.journal.moves
            self._moves = {it.id: it for it in moves if it.is_open and self._moves.get(it.id)}
            self._fields, self.stored.doubt = {}, ""
        if BACKOFF_KEY not in self.stored.unreadable:
            self._backoffs = {}
        if ROLLS_KEY not in self.stored.unreadable:
            self._rolls = {}

    def _keep_in_memory(self, why: str) -> None:
        self.stored.doubt = why
        if self._writing and not self._warned:
            self._warned = True
            log.info("The journal is kept in memory only", why=why, lost=_LOST)


def _laid_over(stored: dict[str, _T], ours: dict[str, _T | None]) -> dict[str, _T]:
    return {key: each for key, each in {**stored, **ours}.items() if each}


def _with_moves(journal: Journal, ours: dict[str, MoveRecord | None]) -> Journal:
    """Merge our moves into the journal. If both have a move, keep the more advanced record."""
    moves = {move.id: move for move in journal.moves}
    for key, move in ours.items():
        theirs = moves.get(key)
        if theirs and _progress(theirs) > (_progress(move) if move else 0):
            continue
        if move:
            moves[key] = move
        elif theirs:
            del moves[key]
    return replace(journal, moves=list(moves.values()))


def _progress(move: MoveRecord) -> int:
    """Rank a move's record. A miss ranks highest, since a move that ended well may fail later."""
    return (not move.in_flight) + (not move.is_open) + 2 * move.fate.missed
