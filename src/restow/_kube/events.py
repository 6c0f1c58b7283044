"""Write events in the background, so that a slow server never holds up an eviction or a binding.

Every event is created and none is changed: upstream's role may not patch them.
"""

import queue
import socket
import threading
import time
from datetime import UTC, datetime
from typing import Any, Final, Literal, Self

import msgspec

from restow._base import log
from restow._base.errors import RestowError
from restow._kube.client import Client
from restow._kube.errors import ApiError, StoppedError

_MOST_QUEUED: Final = 10_000
_FLUSH_SECONDS: Final = 8.0
_ATTEMPTS: Final = 3
_CUT: Final = b" ..."
# The server's limits.
_LONGEST_NOTE_BYTES: Final = 1024
_LONGEST_NAME: Final = 253
_LONGEST_INSTANCE: Final = 128
_CORE_NAMES: Final = {
    "regarding": "involvedObject",
    "note": "message",
    "reportingController": "reportingComponent",
}


class Subject(msgspec.Struct, frozen=True, rename="camel"):
    namespace: str
    name: str
    uid: str = ""
    kind: str = "Pod"
    api_version: str = "v1"


class EventRecorder:
    def __init__(
        self,
        client: Client,
        controller: str = "sigs.k8s.io.descheduler",
        *,
        enabled: bool = True,
        writers: int = 1,
    ) -> None:
        self._client = client
        self._enabled = enabled
        self._controller = controller
        self._instance = f"{controller}-{socket.gethostname()}"[:_LONGEST_INSTANCE]
        self._queue: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self._abandoned = threading.Event()
        self._writers = [
            threading.Thread(target=self._drain, name="events", daemon=True) for _ in range(writers)
        ]
        self._failing = False
        self._core_api = False

    def __enter__(self) -> Self:
        for writer in self._writers:
            writer.start()
        return self

    def __exit__(self, *_: object) -> None:
        ends_at = time.monotonic() + _FLUSH_SECONDS
        for _writer in self._writers:
            self._queue.put(None)
        for writer in self._writers:
            writer.join(ends_at - time.monotonic())
        self._abandoned.set()
        if any(writer.is_alive() for writer in self._writers):
            log.warning("Events were left unwritten", count=self._queue.qsize())

    def record(
        self,
        subject: Subject,
        event_type: Literal["Normal", "Warning"],
        reason: str,
        action: str,
        note: str,
    ) -> None:
        if not self._enabled:
            return
        if self._queue.qsize() >= _MOST_QUEUED:
            self._failed("too many are waiting")
            return
        suffix = f".{time.time_ns():x}"
        name = subject.name[: _LONGEST_NAME - len(suffix)].rstrip(".-") + suffix
        event = {
            "metadata": {"namespace": subject.namespace or "default", "name": name},
            "eventTime": micro_time(time.time()),
            "reportingController": self._controller,
            "reportingInstance": self._instance,
            "regarding": subject,
            "type": event_type,
            "reason": reason,
            "action": action,
            "note": _shortened(note),
        }
        self._queue.put(event)

    def _drain(self) -> None:
        while (event := self._queue.get()) is not None:
            try:
                self._write(event)
                self._failing = False
            except StoppedError:
                return
            except RestowError as error:
                self._failed(error)

    def _write(self, event: dict[str, Any]) -> None:
        """Create the event, with retries. Its name is unique, so a retry can't duplicate it."""
        for attempt in range(1, _ATTEMPTS + 1):
            core_api = self._core_api
            try:
                root = "/api/v1" if core_api else "/apis/events.k8s.io/v1"
                names = _CORE_NAMES if core_api else {}
                self._client.request(
                    "POST",
                    f"{root}/namespaces/{event['metadata']['namespace']}/events",
                    body={names.get(key, key): value for key, value in event.items()},
                    wanted=lambda: not self._abandoned.is_set(),
                    throttled=False,
                )
                return
            except RestowError as error:
                status = error.status if isinstance(error, ApiError) else 500
                if status == 409:
                    return
                if attempt == _ATTEMPTS or (status < 500 and status != 403):
                    raise
                if status == 403:  # Older roles grant only the core group's events.
                    self._core_api = not core_api
                elif self._abandoned.wait(0.5 * attempt):
                    raise StoppedError from None

    def _failed(self, why: object) -> None:
        if not self._failing:
            log.error("Unable to write events", err=why)
        self._failing = True


def _shortened(note: str) -> str:
    written = note.encode(errors="replace")
    if len(written) > _LONGEST_NOTE_BYTES:
        written = written[: _LONGEST_NOTE_BYTES - len(_CUT)] + _CUT
    return written.decode(errors="ignore")


def micro_time(seconds: float) -> str:
    """Format a MicroTime for an event or a Lease. The server demands exactly six decimals."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
