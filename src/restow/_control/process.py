"""The life of a process that writes to a cluster: connect, serve, lead, work, stop on a signal."""

import contextlib
import os
import queue
import signal
import threading
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from restow._base import log
from restow._control.server import serve
from restow._control.settings import Election, ProcessSettings
from restow._kube.client import Client, connect
from restow._kube.errors import StoppedError
from restow._kube.lease import LeaderElector

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@dataclass(frozen=True, slots=True)
class Process:
    client: Client
    # Set by SIGINT, SIGTERM or the loss of the Lease: wind up and return.
    stop: threading.Event
    # Ask before every write. Always true without leader election.
    leading: Callable[[], bool]


def run_process(
    settings: ProcessSettings, registry: CollectorRegistry, work: Callable[[Process], None]
) -> None:
    """Call `work` once this process leads. The Lease is released after it ends, however it does."""
    stop = threading.Event()
    leader = Gauge("restow_leader", "1 at work, 0 on standby.", registry=registry)
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.suppress(StoppedError))
        stack.enter_context(_stop_on_signals(stop))
        client = stack.enter_context(connect(**asdict(settings.connection), writing=True))
        if settings.serving:
            port = stack.enter_context(serve(settings.serving, lambda: generate_latest(registry)))
            log.info("Serving securely", address=settings.serving.address, port=port)
        process = Process(client, stop, leading=lambda: True)
        if settings.election:
            elector = stack.enter_context(_elector(client, settings.election, stop))
            if not elector.wait_until_leading(stop):
                return
            process = Process(client, stop, leading=lambda: elector.leading)
        leader.set(1)
        work(process)


def _elector(client: Client, election: Election, stop: threading.Event) -> LeaderElector:
    return LeaderElector(client, **asdict(election), on_lost=stop.set)


@contextlib.contextmanager
def _stop_on_signals(stop: threading.Event) -> Iterator[None]:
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
    previous = {
        number: signal.signal(number, lambda caught, _: received.put(caught))
        for number in _STOP_SIGNALS
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        received.put(None)
