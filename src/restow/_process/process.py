"""Run a process that writes to a cluster: connect, serve, win the Lease, and stop on a signal."""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import asdict, dataclass

from prometheus_client import CollectorRegistry, Gauge

from restow._base import log
from restow._kube.client import Client, connect
from restow._kube.errors import StoppedError
from restow._kube.lease import LeaderElector
from restow._process.server import exposition, serve
from restow._process.settings import ProcessSettings
from restow._process.signals import stop_on_signals


@dataclass(frozen=True, slots=True)
class Process:
    client: Client
    stop: threading.Event  # A signal or the loss of the Lease sets it, and the work must end.
    leading: Callable[[], bool]  # Ask before each write. Without leader election it is true.


def run_process(
    settings: ProcessSettings, registry: CollectorRegistry, work: Callable[[Process], None]
) -> None:
    """Call `work` once this process leads. The Lease is released after it ends, however it does."""
    stop = threading.Event()
    leader = Gauge("restow_leader", "1 at work, 0 on standby.", registry=registry)
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.suppress(StoppedError))
        stack.enter_context(stop_on_signals(stop))
        client = stack.enter_context(connect(**asdict(settings.connection), writing=True))
        if settings.serving:
            port = stack.enter_context(serve(settings.serving, lambda: exposition(registry)))
            log.info("Serving securely", address=settings.serving.address, port=port)
        process = Process(client, stop, lambda: True)
        if settings.election:
            elector = LeaderElector(client, **asdict(settings.election), on_lost=stop.set)
            stack.enter_context(elector)
            if not elector.wait_until_leading(stop):
                return
            process = Process(client, stop, lambda: elector.leading)
        leader.set(1)
        work(process)
