"""What outlives a cycle: the watch cache, the event writer and the journal."""

import os
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Final, Self

from restow._base.clock import SYSTEM_CLOCK, Clock
from restow._base.errors import RestowError
from restow._cluster.state import ClusterState
from restow._kube.cache import WatchCache
from restow._kube.client import Client, ServerClock, always
from restow._kube.errors import ApiError, NoPermissionError, StoppedError
from restow._kube.events import EventRecorder
from restow._kube.journal import JournalStore
from restow._kube.listing import load_state, server_version
from restow._rebalancer.load_refresh import CycleLoad
from restow._rebalancer.metrics import CycleMetrics
from restow._rebalancer.steering import TEND_SECONDS, FenceKeeper, Steering
from restow._rebalancer.taint_ages import forget_lifted, note_taints

NO_RIGHT_TO_EVICT: Final = "no permission to evict; grant create on pods/eviction in a ClusterRole"

_MAX_AGE_AT_START_SECONDS: Final = 1.0
# Renewing the proof takes a second, so it is not done for every eviction.
_MAX_AGE_SECONDS: Final = 5.0
# Enough to list the largest cluster again.
_PATIENCE_IN_TIMEOUTS: Final = 4


@dataclass(frozen=True, slots=True)
class RunOptions:
    dry_run: bool = False
    once: bool = True


class Run:
    def __init__(
        self,
        client: Client,
        options: RunOptions,
        stop: threading.Event,
        *,
        leading: Callable[[], bool] = always,
        reconfigured: Callable[[], bool] = lambda: False,
        meter: CycleMetrics,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self.client = client
        self.options = options
        self.meter = meter
        self.clock = clock = ServerClock(client, clock)
        self.reconfigured = reconfigured  # since this cycle's policy was read
        self.on_look: Callable[[], None] = lambda: None  # after each look at the moves in flight
        self.events = EventRecorder(client, enabled=not options.dry_run)
        self.journal = JournalStore(client, clock, self.may_act)
        self.cache = WatchCache(client, stop, clock)
        self.load = CycleLoad(client, self.journal, clock, self.may_act)
        self.steering = Steering(client, clock, leading, self.may_act)
        self.fences = FenceKeeper(client, clock, leading, self.may_act)
        self.own_pod = _own_pod(client)
        self.said: set[object] = set()
        self._stop = stop
        self._leading = leading
        self._watching = False
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        self._stack.enter_context(self.events)
        return self

    def __exit__(self, *_: object) -> None:
        with self._stack:
            self.steering.end()

    def may_act(self) -> bool:
        return not self._stop.is_set() and self._leading()

    def last_words(self, seconds: float) -> Callable[[], bool]:
        """For what must be written even after a stop. Not without the Lease, and not for long."""
        ends_at = self.clock.monotonic() + seconds
        return lambda: self.may_act() or (self._leading() and self.clock.monotonic() < ends_at)

    def heed_stop(self) -> None:
        if not self.may_act():
            raise StoppedError

    def idle(self, seconds: float) -> None:
        if self._watching:
            ends_at = self.clock.monotonic() + seconds
            while self.fences.is_needed and self.may_act() and seconds > TEND_SECONDS:
                self.cache.idle(TEND_SECONDS)
                self.fences.tend(self.cache)
                seconds = ends_at - self.clock.monotonic()
            self.cache.idle(seconds)
        else:
            self._stop.wait(seconds)

    def opening_state(self) -> ClusterState:
        """The cluster as it is now, for a cycle to begin with."""
        if self.options.once and self.options.dry_run:
            state = load_state(self.client, wanted=self.may_act)
        else:
            if self._watching:
                self.cache.state.version = server_version(self.client, self.may_act)
            else:
                self.cache = WatchCache(self.client, self._stop, self.clock)
                self._stack.enter_context(self.cache)
                self.cache.listeners.append(partial(forget_lifted, self.journal))
                self._watching = True
            self.catch_up(_MAX_AGE_AT_START_SECONDS)
            state = self.cache.state
        state.attach(self.journal.load())
        note_taints(self.journal, state, self.clock.now())
        return state

    def stay_current(self) -> None:
        """Call after waiting for something else. A single listing has nothing to catch up with."""
        if self._watching:
            self.catch_up()

    def catch_up(self, max_age: float = _MAX_AGE_SECONDS) -> None:
        """Return only when it is safe to act on the cache."""
        current = self.cache.catch_up(max_age, _PATIENCE_IN_TIMEOUTS * self.client.timeout)
        self.heed_stop()
        if not current:
            raise RestowError(f"cannot see the cluster as it is now: {self.cache.problem}")

    def check_right_to_evict(self, state: ClusterState) -> bool:
        """Whether the right is cluster-wide. A role that is bound in some namespaces will do."""

        def allowed(namespace: str) -> bool:
            return self.client.allows(
                "create", "pods", subresource="eviction", namespace=namespace, wanted=self.may_act
            )

        try:
            if allowed(""):
                return True
        except ApiError as error:
            if error.status == 403:  # We may not even ask, so the first eviction will tell.
                return True
            raise
        if not any(map(allowed, {pod.namespace for pod in state.pods()})):
            raise NoPermissionError(NO_RIGHT_TO_EVICT)
        return False


def _own_pod(client: Client) -> str | None:
    namespace = os.environ.get("POD_NAMESPACE") or client.namespace
    name = os.environ.get("POD_NAME") or os.environ.get("HOSTNAME") or socket.gethostname()
    return f"{namespace}/{name}" if namespace else None
