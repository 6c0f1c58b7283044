"""What SIGINT and SIGTERM do to a command that writes to a cluster."""

import os
import queue
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from restow._base import log

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def exit_on_signals() -> AbstractContextManager[None]:
    """For start-up, when there is nothing to wind up.

    A container's first process ignores a signal that it has no handler for, and would go on to
    evict until it was killed.
    """
    return _handled_by(lambda _: os._exit(0))


@contextmanager
def stop_on_signals(stop: threading.Event) -> Iterator[None]:
    """The first signal asks for a clean stop; a second ends the process at once."""
    # A handler may interrupt the main thread inside the Event's or the log's lock, so it only
    # hands the signal to a thread, through the one queue that is safe to use there.
    received: queue.SimpleQueue[int | None] = queue.SimpleQueue()

    def attend() -> None:
        if number := received.get():
            stop.set()
            log.info("Stopping", signal=signal.Signals(number).name)
            if number := received.get():
                os._exit(128 + number)

    threading.Thread(target=attend, name="signals", daemon=True).start()
    try:
        with _handled_by(received.put):
            yield
    finally:
        received.put(None)


@contextmanager
def _handled_by(handle: Callable[[int], None]) -> Iterator[None]:
    previous = {it: signal.signal(it, lambda caught, _: handle(caught)) for it in _STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
