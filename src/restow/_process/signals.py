"""What SIGINT, SIGTERM and SIGHUP do to a command that writes to a cluster."""

import os
import queue
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from restow._base import log

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_AT_ONCE = (
    "Ending at once. If a move was under way, its pod may stay released or its node fenced: "
    "restow status shows that, and restow undo ends it"
)


def exit_on_signals() -> AbstractContextManager[None]:
    """Exit at once on a signal. This is for start-up, when there is nothing to clean up.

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
                log.warning(_AT_ONCE)
                os._exit(128 + number)

    threading.Thread(target=attend, name="signals", daemon=True).start()
    try:
        with _handled_by(received.put):
            yield
    finally:
        received.put(None)


@contextmanager
def _handled_by(handle: Callable[[int], None]) -> Iterator[None]:
    under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    heeded = (it for it in _STOP_SIGNALS if not (under_nohup and it is signal.SIGHUP))

    def catch(number: int, _: object) -> None:
        # A closing terminal may send SIGHUP twice, or after Ctrl-C. That must not force an exit.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        handle(number)

    previous = {it: signal.signal(it, catch) for it in heeded}
    try:
        yield
    finally:
        for number, handler in previous.items():
            if signal.getsignal(number) is catch:
                signal.signal(number, handler)
