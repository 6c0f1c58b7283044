"""A ClusterState that follows the cluster, and knows when it has fallen behind.

Threads decode and queue. Only the owner changes the state, in `sync`, so planning needs no lock
and sees no change that it did not ask for.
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

# Each list holds two pages in memory.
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
        # Called once the state has the change. Of several changes to an object, only the last.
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
        """List everything. The first failure is raised: a kind is never taken for empty."""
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
        """Every watch is connected and has no backlog, as far as is known without asking."""
        return not self.problem

    @property
    def problem(self) -> str:
        with self._changed:
            behind = [feed for feed in self._feeds if not self._in_step(feed)]
            errors = [str(feed.error) for feed in behind if feed.error]
        lagging = (f"the watch of {feed.kind.plural} has not caught up" for feed in behind)
        return errors[0] if errors else next(lagging, "")

    @property
    def breaks(self) -> int:
        """Goes up whenever a watch fails."""
        return sum(feed.breaks for feed in self._feeds)

    def sync(self) -> int:
        """Apply what is queued, and count it."""
        with self._changed:
            taken = [(feed.kind.name, feed.delivery) for feed in self._feeds if feed.delivery]
            if taken:
                for feed in self._feeds:
                    feed.delivery = Delivery()
                self._changed.notify_all()
        return sum(self._apply(kind, delivery) for kind, delivery in taken)

    def wait(self, seconds: float) -> int:
        """Sync after a change, a `wake`, a stop or this long, whichever is first."""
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
        """Sync until it is proved that no kind is more than `max_age` seconds behind."""
        now = self._clock.monotonic()
        since, ends_at = now - max_age, now + timeout

        def doubtful(before: float = since) -> list[Feed]:
            return [f for f in self._feeds if f.level and not f.unread and f.heard_at < before]

        def proved() -> bool:
            return not doubtful() and all(map(self._in_step, self._feeds))

        while True:
            with self._changed:
                # All at once: proofs that fell due in turn would each take a wait of their own.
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
        return feed.level and not feed.delivery.list_ended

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
