"""A ClusterState that follows the cluster, and knows when it has fallen behind.

The watch threads only decode and queue changes. The thread that owns the state applies them in
`sync`, so planning needs no lock, and the state never changes under it.
"""

import threading
from collections.abc import Callable, Collection
from typing import Final, NamedTuple, Self

from restow._base.clock import SYSTEM_CLOCK, Clock
from restow._cluster.kinds import KINDS
from restow._cluster.records import Record
from restow._cluster.state import ClusterState
from restow._kube.client import Client
from restow._kube.errors import StoppedError
from restow._kube.feed import Delivery, Feed, Key
from restow._kube.listing import server_version

# Only this many kinds are listed at once, since each list holds two pages in memory.
_LISTS_AT_ONCE: Final = 2
_JUST_HEARD_SECONDS: Final = 1.0
# A thread can't wait on a condition and on the stop event at once.
_STOP_POLL_SECONDS: Final = 0.25


class Change(NamedTuple):
    kind: str
    namespace: str
    name: str
    record: Record | None


class WatchCache:
    def __init__(
        self,
        client: Client,
        stop: threading.Event,
        clock: Clock = SYSTEM_CLOCK,
        *,
        without: Collection[str] = (),
    ) -> None:
        self.state = ClusterState()
        # Each is called after a change is applied. Queued changes to one object are merged.
        self.listeners: list[Callable[[Change], None]] = []
        self._client, self._stop, self._clock = client, stop, clock
        self._changed = threading.Condition()
        lists = threading.Semaphore(_LISTS_AT_ONCE)
        kinds = (kind for kind in KINDS.values() if kind.name not in without)
        self._feeds = [Feed(client, kind, self._changed, lists, clock) for kind in kinds]
        # While a kind is listed: the objects that we hold and the list has not named yet.
        self._unlisted: dict[str, set[Key]] = {}
        self._listed: set[str] = set()
        self._woken = False

    def __enter__(self) -> Self:
        """List every kind and start its watch. A failed list raises, and never counts as empty."""
        self.state.version = server_version(self._client, lambda: not self._stop.is_set())
        self._feeds = [feed for feed in self._feeds if feed.kind.since <= self.state.version]
        try:
            with self._changed:
                for feed in self._feeds:
                    feed.restart()
            while len(self._listed) < len(self._feeds):
                self.wait(_STOP_POLL_SECONDS)
                if self._stop.is_set():
                    raise StoppedError
                with self._changed:
                    for feed in self._feeds:
                        if feed.error and not feed.heard_at:
                            raise feed.error
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            for feed in self._feeds:
                feed.retire()

    @property
    def fresh(self) -> bool:
        return not self.problem

    @property
    def problem(self) -> str:
        """Why the state may be stale, or "" if every watch is connected and has no backlog."""
        with self._changed:
            behind = [feed for feed in self._feeds if not self._in_step(feed)]
            errors = [str(feed.error) for feed in behind if feed.error]
        lagging = (f"the watch of {feed.kind.plural} has not caught up" for feed in behind)
        return errors[0] if errors else next(lagging, "")

    @property
    def breaks(self) -> int:
        """The number of times that any watch has failed."""
        return sum(feed.breaks for feed in self._feeds)

    def sync(self) -> int:
        """Apply the queued changes to the state, and return their number."""
        with self._changed:
            taken = [(feed.kind.name, feed.delivery) for feed in self._feeds if feed.delivery]
            if taken:
                for feed in self._feeds:
                    feed.delivery = Delivery()
                self._changed.notify_all()
        return sum(self._apply(kind, delivery) for kind, delivery in taken)

    def wait(self, seconds: float) -> int:
        """Wait up to `seconds` for a change, a `wake` or a stop, and then sync."""
        self._block(seconds, lambda: self._woken)
        self._woken = False
        return self.sync()

    def wake(self) -> None:
        with self._changed:
            self._woken = True
            self._changed.notify_all()

    def idle(self, seconds: float) -> None:
        ends_at = self._clock.monotonic() + seconds
        while (left := ends_at - self._clock.monotonic()) > 0 and not self._stop.is_set():
            self.wait(left)

    def catch_up(self, max_age: float, timeout: float) -> bool:
        """Sync until every kind is proved to lag by at most `max_age`. Return False on timeout."""
        now = self._clock.monotonic()
        since, ends_at = now - max_age, now + timeout

        def doubtful(before: float = since) -> list[Feed]:
            return [f for f in self._feeds if f.caught_up and not f.unread and f.heard_at < before]

        def proved() -> bool:
            return not doubtful() and all(map(self._in_step, self._feeds))

        while True:
            with self._changed:
                # Also probe the feeds that will soon be due, so that all probes share one wait.
                for feed in doubtful(max(since, now - _JUST_HEARD_SECONDS)) if doubtful() else ():
                    feed.restart()
                done = proved()
            self.sync()
            if done:
                return True
            if self._stop.is_set() or (left := ends_at - self._clock.monotonic()) <= 0:
                return False
            self._block(left, lambda: proved() or bool(doubtful()))

    def _in_step(self, feed: Feed) -> bool:
        return feed.caught_up and not feed.delivery.list_ended

    def _block(self, seconds: float, ready: Callable[[], bool]) -> None:
        ends_at = self._clock.monotonic() + seconds
        with self._changed:
            while not (ready() or self._stop.is_set() or any(f.delivery for f in self._feeds)):
                left = ends_at - self._clock.monotonic()
                if left <= 0:
                    return
                was_fresh = self.fresh
                self._changed.wait(min(left, _STOP_POLL_SECONDS))
                if self.fresh != was_fresh:
                    return

    def _apply(self, kind: str, delivery: Delivery) -> int:
        records = delivery.records
        if delivery.list_began:
            self._unlisted[kind] = set(self.state.keys(kind))
        if kind in self._unlisted:
            self._unlisted[kind].difference_update(records)
        if delivery.list_ended:
            records.update(dict.fromkeys(self._unlisted.pop(kind)))
            self._listed.add(kind)
            self.state.unread.pop(kind, None)
            if delivery.unread:
                self.state.unread[kind] = delivery.unread
        for (namespace, name), record in records.items():
            if record is None:
                self.state.delete(kind, namespace, name)
            else:
                self.state.put(kind, record)
            for listener in self.listeners:
                listener(Change(kind, namespace, name, record))
        return len(records)
