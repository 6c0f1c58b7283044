"""The pods that wait for a node: active, backing off, unschedulable or gated.

The rules are kube-scheduler's. The clock is an argument, and any monotonic one will do.
"""

import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Final

from restow._cluster.pod import Pod

# After this long a pod is tried again, in case the change that it waits for was overlooked.
LONGEST_PARKED_SECONDS: Final = 300.0


class QueuePart(StrEnum):
    ACTIVE = "active"
    BACKOFF = "backoff"
    UNSCHEDULABLE = "unschedulable"
    GATED = "gated"
    TAKEN = "taken"  # being scheduled or bound


@dataclass(slots=True, eq=False)
class QueuedPod:
    pod: Pod
    arrived: float
    place: QueuePart = QueuePart.TAKEN
    taken: float = 0.0  # when its latest attempt began
    attempts: int = 0
    rejections: int = 0
    errors: int = 0  # since the last rejection
    rejected_by: frozenset[str] = frozenset()
    backoff_ends: float = 0.0
    turn: int = 0  # its order of arrival, or of last failure
    ticket: int = 0  # tells its current heap items from stale ones


class _Heap:
    """A heap with lazy deletion: an item is stale once its entry has a new `ticket`."""

    def __init__(self) -> None:
        self._items: list[tuple[Any, int, int, QueuedPod]] = []
        self._sweep_at = 64

    def push(self, key: Any, entry: QueuedPod) -> None:
        heapq.heappush(self._items, (key, entry.turn, entry.ticket, entry))
        if len(self._items) > self._sweep_at:
            self._items = [item for item in self._items if item[2] == item[3].ticket]
            heapq.heapify(self._items)
            self._sweep_at = 2 * len(self._items) + 64

    def first(self) -> tuple[Any, QueuedPod] | None:
        while self._items:
            key, _, ticket, entry = self._items[0]
            if ticket == entry.ticket:
                return key, entry
            heapq.heappop(self._items)
        return None


class SchedulingQueue:
    """`rank` gives a pod's sort key, lowest first. `gated` says whether it must not be tried."""

    def __init__(
        self,
        rank: Callable[[Pod], Any],
        gated: Callable[[Pod], bool],
        initial_backoff: float = 1.0,
        longest_backoff: float = 10.0,
    ) -> None:
        self.sizes: Counter[QueuePart] = Counter()
        self._rank, self._gated = rank, gated
        self._initial_backoff, self._longest_backoff = initial_backoff, longest_backoff
        self._entries: dict[str, QueuedPod] = {}
        self._active, self._early, self._timers = _Heap(), _Heap(), _Heap()
        self._parked: dict[frozenset[str], dict[QueuedPod, None]] = {}
        self._serial = itertools.count(1)

    @property
    def has_parked(self) -> bool:
        return bool(self._parked)

    def holds(self, entry: QueuedPod) -> bool:
        """Whether the entry is still queued: its pod is not gone, nor replaced under its name."""
        return self._entries.get(entry.pod.key) is entry

    def get(self, key: str) -> QueuedPod | None:
        return self._entries.get(key)

    def put(self, pod: Pod, now: float) -> None:
        """Add a pod, or update its record. If its spec or its claims changed, it is tried again."""
        entry = self._entries.get(pod.key)
        if entry is None or entry.pod.uid != pod.uid:
            self.remove(pod.key)
            entry = self._entries[pod.key] = QueuedPod(pod, now, turn=next(self._serial))
            self.sizes[entry.place] += 1
            self._admit(entry, now)
            return
        earlier, entry.pod = entry.pod, pod
        new_claim = earlier.status.device_claims != pod.status.device_claims
        changed = new_claim or earlier.shape != pod.shape
        if entry.place is QueuePart.GATED or (changed and entry.place is not QueuePart.TAKEN):
            self._admit(entry, now)

    def remove(self, key: str) -> None:
        if entry := self._entries.pop(key, None):
            self._move(entry, QueuePart.TAKEN)
            self.sizes[QueuePart.TAKEN] -= 1

    def pop(self, now: float) -> QueuedPod | None:
        """Take the next active pod or, if there is none, one that backs off after a rejection."""
        while (timer := self._timers.first()) and timer[0] <= now:
            self._admit(timer[1], now)
        found = self._active.first() or self._early.first()
        if found is None:
            return None
        entry = found[1]
        self._move(entry, QueuePart.TAKEN)
        entry.taken, entry.attempts = now, entry.attempts + 1
        return entry

    def next_due(self) -> float | None:
        """Return when the next backoff or parking time ends."""
        timer = self._timers.first()
        return timer[0] if timer else None

    def reject(self, entry: QueuedPod, plugins: Iterable[str], now: float) -> None:
        """Park a pod until something changes that one of these plugins cares about."""
        if self.holds(entry):
            entry.rejections, entry.errors = entry.rejections + 1, 0
            self._back_off(entry, entry.rejections, now)
            self._park(entry, QueuePart.UNSCHEDULABLE, now)
            entry.rejected_by = frozenset(plugins)
            self._parked.setdefault(entry.rejected_by, {})[entry] = None

    def fail(self, entry: QueuedPod, now: float) -> None:
        """After an error, try the pod again once its whole backoff has passed."""
        if self.holds(entry):
            entry.errors += 1
            self._back_off(entry, entry.errors, now)
            self._admit(entry, now)

    def wake(
        self,
        cares: Callable[[frozenset[str]], bool],
        now: float,
        helps: Callable[[Pod], bool] = lambda _: True,
    ) -> None:
        """Free the parked pods whose plugins, given by name, care about what has changed."""
        for plugins in [each for each in self._parked if cares(each)]:
            for entry in [each for each in self._parked[plugins] if helps(each.pod)]:
                self._admit(entry, now)

    def activate(self, key: str, now: float) -> None:
        entry = self._entries.get(key)
        if entry and entry.place is QueuePart.UNSCHEDULABLE:
            self._admit(entry, now)

    def _back_off(self, entry: QueuedPod, failures: int, now: float) -> None:
        seconds = self._initial_backoff * 2 ** min(failures - 1, 32)
        entry.backoff_ends = now + min(seconds, self._longest_backoff)
        entry.turn = next(self._serial)

    def _admit(self, entry: QueuedPod, now: float) -> None:
        if self._gated(entry.pod):
            self._park(entry, QueuePart.GATED, now)
        elif entry.backoff_ends <= now:
            self._move(entry, QueuePart.ACTIVE)
            self._active.push(self._rank(entry.pod), entry)
        else:
            self._move(entry, QueuePart.BACKOFF)
            self._timers.push(entry.backoff_ends, entry)
            if not entry.errors:
                self._early.push((int(entry.backoff_ends), self._rank(entry.pod)), entry)

    def _park(self, entry: QueuedPod, place: QueuePart, now: float) -> None:
        self._move(entry, place)
        self._timers.push(now + LONGEST_PARKED_SECONDS, entry)

    def _move(self, entry: QueuedPod, place: QueuePart) -> None:
        if entry.place is QueuePart.UNSCHEDULABLE:
            del self._parked[entry.rejected_by][entry]
            if not self._parked[entry.rejected_by]:
                del self._parked[entry.rejected_by]
        self.sizes[entry.place] -= 1
        self.sizes[place] += 1
        entry.place, entry.ticket = place, next(self._serial)
