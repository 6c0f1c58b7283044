"""Follow one kind on a thread of its own: list it, watch it, and queue what changed.

A watch that says nothing may be quiet or dead, and one that has just reconnected may have a
backlog. A probe tells: it is a watch that the server ends after one second, so its clean end proves
that everything up to then has arrived. A list or a probe thus marks a feed as `caught_up`.
"""

import random
import threading
from dataclasses import dataclass, field
from typing import Final

import msgspec

from restow._base import log
from restow._base.clock import Clock
from restow._cluster.kinds import Kind, read_object
from restow._cluster.records import Record
from restow._cluster.state import Unread
from restow._kube.client import Client
from restow._kube.errors import ApiError, StoppedError, TransportError
from restow._kube.listing import list_pages, why_unread

_PROBE_SECONDS: Final = 1
# The length of a watch is also how long it can be dead unnoticed, unless someone asks for a probe.
_WATCH_SECONDS: Final = (45, 90)
_GRACE_SECONDS: Final = 10.0
# A probe that carried this many events may have been cut off in the middle of a backlog.
_BUSY_PROBE_EVENTS: Final = 500
# A list pauses while more records than this are queued, so a relist never holds the cluster twice.
_MOST_QUEUED: Final = 2000
_RELIST_SECONDS: Final = 300.0
_LONGEST_PAUSE_SECONDS: Final = 5.0

Key = tuple[str, str]


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _WatchedMeta(msgspec.Struct, rename="camel"):
    resource_version: str


class _Versioned(msgspec.Struct):
    metadata: _WatchedMeta


@dataclass(slots=True)
class Delivery:
    """The changes that wait for a sync: each object's latest record, or None if it was deleted."""

    records: dict[Key, Record | None] = field(default_factory=dict)
    list_began: bool = False
    list_ended: bool = False
    unread: Unread | None = None

    def __bool__(self) -> bool:
        return bool(self.records) or self.list_began or self.list_ended


class Feed:
    """Lists and watches one kind. The cache's condition `changed` guards its attributes."""

    def __init__(
        self,
        client: Client,
        kind: Kind,
        changed: threading.Condition,
        lists: threading.Semaphore,
        clock: Clock,
    ) -> None:
        self.kind = kind
        self.delivery = Delivery()
        self.caught_up = False
        self.heard_at = 0.0
        self.breaks = 0
        self.error: Exception | None = None
        self.unread: Unread | None = None
        self._client, self._clock = client, clock
        self._changed = changed
        self._lists = lists
        self._version = ""
        self._refused_at: float | None = None
        self._retired = threading.Event()

    def restart(self) -> None:
        """Start a new thread that lists or probes, and abandon the old one, which may be stuck."""
        self.retire()
        self.caught_up = False
        self._retired = retired = threading.Event()
        name = f"watch {self.kind.plural}"
        threading.Thread(target=self._follow, args=(retired,), name=name, daemon=True).start()

    def retire(self) -> None:
        self._retired.set()

    def _follow(self, retired: threading.Event) -> None:
        failures = 0
        while not retired.is_set():
            try:
                if not self._version:
                    self._list(retired)
                if self._version:
                    self._watch(retired)
                if not self._version:
                    retired.wait(_RELIST_SECONDS)
                failures = 0
            except Exception as error:  # A dead thread would leave the state stale for good.
                self._break(error, retired)
                pause = min(0.1 * 2 ** min(failures, 10), _LONGEST_PAUSE_SECONDS)
                retired.wait(pause * random.uniform(0.5, 1))
                failures += 1

    def _break(self, error: Exception, retired: threading.Event) -> None:
        with self._changed:
            if retired.is_set():
                return
            if _outdated(error):
                self._version = ""
            self.caught_up, self.error = False, error
            self.breaks += 1
            self._changed.notify_all()
        log.info("Watch interrupted", v=2, kind=self.kind.name, err=error)

    def _list(self, retired: threading.Event) -> None:
        unread, version = None, ""
        with self._lists:
            began_at = self._clock.monotonic()
            try:
                for page in list_pages(self._client, self.kind.path, lambda: not retired.is_set()):
                    records = [read_object(self.kind, item) for item in page.items]
                    self._queue_page(records, page.first, retired)
                    version = page.resource_version
            except ApiError as error:
                unread, version = why_unread(self.kind, error), ""
                if self._refusal_may_pass():
                    raise
                self._queue_page([], True, retired)
        with self._changed:
            _check(retired)
            self.delivery.list_ended, self.delivery.unread = True, unread
            self._version, self.unread, self.error = version, unread, None
            self.heard_at, self._refused_at = began_at, None
            self.caught_up = not version or self._clock.monotonic() - began_at < _PROBE_SECONDS
            self._changed.notify_all()

    def _refusal_may_pass(self) -> bool:
        """Whether to retry a refusal. A restarted API server refuses all until it loads RBAC."""
        with self._changed:
            was_read = bool(self.heard_at) and not self.unread
            self._refused_at = self._refused_at or self._clock.monotonic()
            return was_read and self._clock.monotonic() < self._refused_at + self._client.timeout

    def _queue_page(self, records: list[Record], first: bool, retired: threading.Event) -> None:
        with self._changed:
            _check(retired)
            if first:
                self.delivery, self.caught_up = Delivery(list_began=True), False
            self.delivery.records.update(((each.namespace, each.name), each) for each in records)
            self._changed.notify_all()
            while len(self.delivery.records) > _MOST_QUEUED:
                self._changed.wait(1)
                _check(retired)

    def _watch(self, retired: threading.Event) -> None:
        seconds = random.randint(*_WATCH_SECONDS) if self.caught_up else _PROBE_SECONDS
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(seconds),
        }
        timeout = seconds + min(_GRACE_SECONDS, self._client.timeout)
        began_at, events = self._clock.monotonic(), 0
        path, rest = self.kind.path, b""
        try:
            for chunk in self._client.chunks(path, query, timeout, lambda: not retired.is_set()):
                *lines, rest = (rest + chunk).split(b"\n")
                if lines:
                    events += len(lines)
                    self._queue_events(lines, retired)
            if rest.strip():
                raise TransportError(f"the watch of {path} ended in mid-line", sent=True)
        except ApiError as error:
            if error.status != 403:
                raise
            with self._changed:  # The role may list but not watch, so each proof is a list.
                _check(retired)
                self._version, self.caught_up = "", self.error is None
                self._changed.notify_all()
                if not self.caught_up:
                    raise
            return
        if self._clock.monotonic() - began_at < 0.9 * _PROBE_SECONDS:
            raise TransportError("the API server closed the watch at once", sent=True)
        with self._changed:
            _check(retired)
            if self.caught_up or events < _BUSY_PROBE_EVENTS:
                self.caught_up, self.heard_at, self.error = True, self._clock.monotonic(), None
                self._changed.notify_all()

    def _queue_events(self, lines: list[bytes], retired: threading.Event) -> None:
        path = self.kind.path
        records: dict[Key, Record | None] = {}
        for line in lines:
            event = self._client.decode(line, _Event, path)
            if event.type == "ERROR":
                raise ApiError(f"the watch of {self.kind.plural}", 0, bytes(event.object))
            if event.type != "BOOKMARK":
                record = read_object(self.kind, event.object)
                records[record.namespace, record.name] = None if event.type == "DELETED" else record
        version = self._client.decode(event.object, _Versioned, path).metadata.resource_version
        with self._changed:
            _check(retired)
            self.delivery.records.update(records)
            self._version = version
            if self.caught_up:
                self.heard_at = self._clock.monotonic()
            if records:
                self._changed.notify_all()


def _check(retired: threading.Event) -> None:
    if retired.is_set():
        raise StoppedError


def _outdated(error: Exception) -> bool:
    """Whether the watch can't be resumed after this error, so that the kind must be relisted."""
    if isinstance(error, ApiError):
        return error.status in (403, 404, 410) or "ResourceVersionTooLarge" in error.causes
    # An event that can't be decoded would come again after every reconnection.
    return not isinstance(error, TransportError)
