"""Steps that go on later, without holding up the deciding thread.

A job waits on the network, on another thread. A wait holds no thread, and ends once the cluster
looks a certain way. Both are finished on the deciding thread.
"""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, Final, NamedTuple, Self, TypeVar

from restow._base.clock import Clock
from restow._base.errors import RestowError
from restow._cluster.state import ClusterState
from restow._scheduler_model.framework import Wait

_T = TypeVar("_T")
Failed = Callable[[Exception], None]
_Job = tuple[Callable[[], Any], Callable[[Any], None], Failed]

# A binding in flight should end before the Lease passes on, but a stop must not hang.
_STOP_SECONDS: Final = 10.0


class Jobs:
    """A pool of daemon threads. A ThreadPoolExecutor would block the exit on a hung API server."""

    def __init__(self, name: str, threads: int, wake: Callable[[], None]) -> None:
        self.unfinished = 0
        self._wake = wake
        self._todo: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._ended: deque[Callable[[], None]] = deque()
        self._threads = [
            threading.Thread(target=self._work, name=name, daemon=True) for _ in range(threads)
        ]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        for _thread in self._threads:
            self._todo.put(None)
        ends_at = time.monotonic() + _STOP_SECONDS
        for thread in self._threads:
            thread.join(max(0.0, ends_at - time.monotonic()))
        self.finish()

    def start(self, job: Callable[[], _T], done: Callable[[_T], None], failed: Failed) -> None:
        self.unfinished += 1
        self._todo.put((job, done, failed))

    def finish(self) -> None:
        """Call `done` or `failed` for each job that has ended."""
        while self._ended:
            self.unfinished -= 1
            self._ended.popleft()()

    def _work(self) -> None:
        while (taken := self._todo.get()) is not None:
            job, done, failed = taken
            try:
                self._ended.append(partial(done, job()))
            except Exception as error:  # A job may run a plugin of another package.
                self._ended.append(partial(failed, error))
            self._wake()


LOOK_SECONDS: Final = 0.05


class _Waiter(NamedTuple):
    wait: Wait
    what: str
    ends_at: float
    done: Callable[[], None]
    failed: Failed


class Waits:
    """The conditions that pods wait for, by UID. A pod waits for one thing at a time."""

    def __init__(self, state: ClusterState, clock: Clock) -> None:
        self._state, self._clock = state, clock
        self._waiters: dict[str, _Waiter] = {}
        self._next_look = 0.0

    def __bool__(self) -> bool:
        return bool(self._waiters)

    def add(
        self, uid: str, wait: Wait, what: str, done: Callable[[], None], failed: Failed
    ) -> None:
        ends_at = self._clock.monotonic() + wait.seconds
        self._waiters[uid] = _Waiter(wait, what, ends_at, done, failed)

    def cancel(self, uid: str, why: str) -> bool:
        """Fail the pod's wait, and return whether it had one."""
        waiter = self._waiters.pop(uid, None)
        if waiter:
            waiter.failed(RestowError(why))
        return waiter is not None

    def look(self) -> None:
        now = self._clock.monotonic()
        if now < self._next_look:
            return
        self._next_look = now + LOOK_SECONDS
        for uid, waiter in list(self._waiters.items()):
            try:
                holds = waiter.wait.until(self._state)
            except Exception as error:
                self._waiters.pop(uid).failed(error)
                continue
            if holds:
                self._waiters.pop(uid).done()
            elif now >= waiter.ends_at:
                self.cancel(uid, f"timed out waiting for {waiter.what}")
