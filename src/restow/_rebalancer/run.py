"""Hold what outlives a cycle, such as the watch cache and the journal, and do all the waiting."""

import hashlib
import math
import os
import re
import socket
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Final, Self

from restow._base import log
from restow._base.clock import SYSTEM_CLOCK, Clock
from restow._base.errors import RestowError
from restow._base.phrases import series
from restow._cluster.node import Node
from restow._cluster.state import ClusterState, Unread
from restow._kube.cache import Change, WatchCache
from restow._kube.client import Client, ServerClock, always
from restow._kube.errors import StoppedError
from restow._kube.events import EventRecorder
from restow._kube.journal import JournalStore
from restow._kube.listing import load_state, server_version
from restow._kube.releasing import unpatchable
from restow._planning.workloads import workload_key
from restow._rebalancer.metrics import CycleMetrics
from restow._rebalancer.steering import TEND_SECONDS, FenceKeeper, Steering

_MAX_AGE_AT_START_SECONDS: Final = 1.0
# Proving that the watches are current takes a second, so it is not done for every eviction.
_MAX_AGE_SECONDS: Final = 5.0
# This many request timeouts are enough to list the largest cluster again.
_PATIENCE_IN_TIMEOUTS: Final = 4
_POLL_SECONDS: Final = 0.1
_SILENT_SECONDS: Final = 5.0  # A longer wait says what it waits for.
_REPEAT_SECONDS: Final = 60.0
# The journal dates only so many taints, to fit its ConfigMap. Pods under any other are held.
_MOST_TAINTS: Final = 300


@dataclass(frozen=True, slots=True)
class RunOptions:
    dry_run: bool = False
    once: bool = True
    events: bool = True


class Run:
    def __init__(
        self,
        client: Client,
        options: RunOptions,
        stop: threading.Event,
        *,
        leading: Callable[[], bool] = always,
        meter: CycleMetrics,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self.client = client
        self.options = options
        self.meter = meter
        self.clock = clock = ServerClock(client, clock)
        self.events = EventRecorder(client, enabled=options.events and not options.dry_run)
        self.journal = JournalStore(client, clock, self.may_act)
        self.cache = WatchCache(client, stop, clock)
        self.steering = Steering(client, clock, leading, self.may_act, self.wait_for)
        self.fences = FenceKeeper(client, clock, leading, self.may_act, self.wait_for)
        self.own_pod = _own_pod(client)
        self.already_logged: set[object] = set()
        self.waits_for = ""  # what the latest wait is for
        self.installation = ""  # the policy's path, which names a process outside a cluster
        self.left_released: list[str] = []  # the pods whose moves the last cycle could not end
        self._last_said = "", -math.inf
        self._stop = stop
        self._leading = leading
        self.watching = False
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        self._stack.enter_context(self.events)
        return self

    def __exit__(self, *_: object) -> None:
        with self._stack:
            self.steering.end()

    def may_act(self) -> bool:
        return not self._stop.is_set() and self._leading()

    def even_after_stop(self, seconds: float) -> Callable[[], bool]:
        """Return a `may_act` that ignores a stop for so long, but never the loss of the Lease."""
        ends_at = self.clock.monotonic() + seconds
        return lambda: self.may_act() or (self._leading() and self.clock.monotonic() < ends_at)

    def raise_if_stopped(self) -> None:
        if not self.may_act():
            raise StoppedError

    def wait_for(
        self,
        what: str,
        done: Callable[[], bool],
        deadline: float,
        look: Callable[[], None] = lambda: None,
        *,
        quietly: bool = False,
    ) -> bool:
        """Wait until `done`, and return False if the `deadline` on the monotonic clock comes first.

        This is the rebalancer's only polling loop. It keeps the cache up to date, calls `look`
        after each pause, and raises StoppedError after a stop or the loss of the Lease.
        """
        if done():
            return True
        log.info("Waiting", v=3, **{"for": what})
        silent_until = self.clock.monotonic() + _SILENT_SECONDS
        while self.clock.monotonic() < deadline:
            if not quietly and self.clock.monotonic() >= silent_until:
                self._say(what)
            self.cache.idle(_POLL_SECONDS)
            self.raise_if_stopped()
            self.waits_for = what
            look()
            if done():
                return True
        log.info("Stopped waiting", v=3, **{"for": what})
        return False

    def _say(self, what: str) -> None:
        said, at = self._last_said
        if what != said or self.clock.monotonic() >= at + _REPEAT_SECONDS:
            self._last_said = what, self.clock.monotonic()
            log.info("Still waiting", v=0, **{"for": what})

    def half_done(self) -> list[str]:
        """Describe the releases and fences that are left, unless the next leader will end them."""
        pods, nodes = series(self.left_released, most=10), series(self.fences.left, most=10)
        left = [f"{pods} may still be released"] * bool(self.left_released)
        left += [f"{nodes} may still be fenced"] * bool(self.fences.left)
        return left if self._leading() else []

    def holder(self) -> str:
        """Return the name that this installation puts on its fences. It outlasts a restart.

        In a cluster it is the key of Restow's own workload, without the number of a CronJob's run.
        """
        state = self.cache.state
        pod = state.pod(*self.own_pod.split("/", 1)) if self.own_pod else None
        if pod and (workload := workload_key(state, pod.shape)):
            return re.sub(r"(/Job/.*)-\d+$", r"\1", workload)
        return f"run/{hashlib.blake2s(os.fsencode(self.installation), digest_size=6).hexdigest()}"

    def idle(self, seconds: float) -> None:
        """Let the time pass, and meanwhile lift any fence that has to go. A stop cuts it short."""
        if not self.watching:
            self._stop.wait(seconds)
            return
        ends_at, tend = self.clock.monotonic() + seconds, partial(self.fences.tend, self.cache)
        with suppress(StoppedError):
            lifted_by = ends_at - TEND_SECONDS
            what = "fences to be lifted"
            self.wait_for(what, lambda: not self.fences.is_needed, lifted_by, tend, quietly=True)
        self.cache.idle(ends_at - self.clock.monotonic())

    def watch(self, without: Collection[str] = ()) -> ClusterState:
        """List and watch every kind of object, except those in `without`."""
        self.cache = WatchCache(self.client, self._stop, self.clock, without=without)
        self._stack.enter_context(self.cache)
        self.cache.state.unread |= dict.fromkeys(without, Unread.ABSENT)
        self.cache.listeners.append(partial(forget_lifted, self.journal))
        self.watching = True
        return self.cache.state

    def opening_state(self) -> ClusterState:
        """Return the cluster as it is now, with the journal, for a cycle to begin with."""
        if self.options.once and self.options.dry_run:
            state = load_state(self.client, wanted=self.may_act)
        else:
            if self.watching:
                self.cache.state.version = server_version(self.client, self.may_act)
            else:
                self.watch()
            self.catch_up(_MAX_AGE_AT_START_SECONDS)
            state = self.cache.state
        state.attach(self.journal.load())
        state.unpatchable = unpatchable(self.client, state, self.may_act)
        note_taints(self.journal, state, self.clock.now())
        return state

    def catch_up(self, max_age: float = _MAX_AGE_SECONDS) -> None:
        """Wait until the cache is at most `max_age` seconds behind the cluster, or else raise."""
        patience = _PATIENCE_IN_TIMEOUTS * self.client.timeout
        current = self.cache.catch_up(max_age, min(patience, _SILENT_SECONDS))
        if not current and patience > _SILENT_SECONDS and self.may_act():
            log.warning("Still waiting", **{"for": "the API server"}, problem=self.cache.problem)
            current = self.cache.catch_up(max_age + _SILENT_SECONDS, patience - _SILENT_SECONDS)
        self.raise_if_stopped()
        if not current:
            raise RestowError(f"cannot see the cluster as it is now: {self.cache.problem}")


def _own_pod(client: Client) -> str | None:
    namespace = os.environ.get("POD_NAMESPACE") or client.namespace
    name = os.environ.get("POD_NAME") or os.environ.get("HOSTNAME") or socket.gethostname()
    return f"{namespace}/{name}" if namespace else None


def note_taints(store: JournalStore, state: ClusterState, now: float) -> None:
    """Note in the journal when each undated, transient taint of a Ready node was first seen."""
    earlier = store.stored.journal.taints_seen
    keys = (key for node in state.nodes.records if node.ready for key in _undated(node))
    oldest_first = sorted((earlier.get(key, int(now)), key) for key in keys)
    if (seen := {key: at for at, key in oldest_first[:_MOST_TAINTS]}) != earlier:
        store.update(taints_seen=seen)


def forget_lifted(store: JournalStore, change: Change) -> None:
    """Forget a taint as soon as it is lifted, so that its age starts anew if it comes back."""
    earlier = store.stored.journal.taints_seen
    if earlier and change.kind == "Node":
        standing = set(_undated(change.record)) if isinstance(change.record, Node) else set()
        lifted = {key for key in earlier if key.startswith(f"{change.name}/")} - standing
        if lifted:
            store.update(taints_seen={key: at for key, at in earlier.items() if key not in lifted})


def _undated(node: Node) -> Iterator[str]:
    dated = dict(node.tainted_at)
    return (f"{node.name}/{it.key}" for it in node.taints if it.transient and it not in dated)
