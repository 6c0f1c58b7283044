"""The scheduler's main loop: follow the cluster, and try the queue's pods one at a time."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, Final, NamedTuple

from restow._base import log
from restow._base.clock import Clock
from restow._cluster.kinds import ONLY_FOR_MOVES
from restow._cluster.load.reading import Reading
from restow._cluster.load.source import Source
from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._cluster.versions import untested
from restow._kube.cache import Change, WatchCache
from restow._kube.errors import StoppedError
from restow._kube.events import EventRecorder
from restow._kube.placing import ClusterWriter
from restow._process.process import Process
from restow._scheduler.context import Assumptions, SchedulerContext
from restow._scheduler.decision import decide
from restow._scheduler.jobs import LOOK_SECONDS, Jobs, Waits
from restow._scheduler.metrics import SchedulerMetrics
from restow._scheduler.queue import SchedulingQueue
from restow._scheduler.reporter import Reporter
from restow._scheduler.wakeups import REFRESH, ROOM, Wakeups
from restow._scheduler_model.contract import describe_failure
from restow._scheduler_model.profiles import Schedulers
from restow._usage.estimate import estimate

_BINDERS: Final = 16
_EVENT_WRITERS: Final = 8
_SIDE_THREADS: Final = 4
# Deciding further ahead of the API server would only make an urgent pod wait.
_MOST_IN_FLIGHT: Final = 128
# Between batches the watches are read.
_POD_BATCH: Final = 64
_BATCH_SECONDS: Final = 0.05
_LONGEST_SLEEP_SECONDS: Final = 1.0
# Without claims, volumes, their classes or CSINodes, each pod that needs them is told instead.
_IF_UNREAD: Final = {
    "PodDisruptionBudget": "preemption respects no budget",
    "Namespace": "a namespaceSelector sees only the names of namespaces",
    "Service": "the pods of a Service are not spread by default",
    "CSIDriver": "storage capacity is not checked",
    "CSIStorageCapacity": "storage capacity is not checked",
    "VolumeAttachment": "a volume that is still detaching counts against no limit",
}


class Refresh(NamedTuple):
    """Data from outside the API's watches, such as node load, that is read every so often.

    `fetch` runs on another thread. What it returns runs on the deciding one, to change the state.
    No pod is placed before the first one has ended.
    """

    seconds: float
    fetch: Callable[[], Callable[[ClusterState], None]]


def schedule(
    process: Process,
    schedulers: Schedulers,
    metrics: SchedulerMetrics,
    refreshes: Sequence[Refresh] = (),
) -> None:
    """Place pods until the process is stopped."""
    client, stop, clock = process.client, process.stop, process.clock
    with contextlib.ExitStack() as stack:
        cache = stack.enter_context(WatchCache(client, stop, clock, without=ONLY_FOR_MOVES))
        events = {
            name: stack.enter_context(EventRecorder(client, name, writers=_EVENT_WRITERS))
            for name in schedulers.profiles
        }
        side_jobs = stack.enter_context(Jobs("reports", _SIDE_THREADS, cache.wake))
        jobs = stack.enter_context(Jobs("bindings", _BINDERS, cache.wake))
        stack.callback(stop.set)
        writer = ClusterWriter(client, lambda: process.leading() and not stop.is_set())
        reporter = Reporter(writer, side_jobs, events)
        state, queue = cache.state, _new_queue(schedulers, reporter, clock)
        metrics.watch(queue)
        context = SchedulerContext(
            state,
            queue,
            Assumptions(state),
            Wakeups(state, queue),
            Waits(state, clock),
            jobs,
            writer,
            reporter,
            metrics,
            clock,
        )
        loop = _Loop(context, cache, schedulers, side_jobs, refreshes)
        log.info("Scheduling", profiles=list(schedulers.profiles), nodes=len(state.nodes))
        if message := untested(state.version):
            log.warning("Untested version", code="UntestedVersion", detail=message)
        for kind in sorted(state.unread.keys() & _IF_UNREAD):
            log.warning("A kind can't be listed", kind=kind, consequence=_IF_UNREAD[kind])
        while not stop.is_set():
            loop.turn()


def _new_queue(schedulers: Schedulers, reporter: Reporter, clock: Clock) -> SchedulingQueue:
    def rank(pod: Pod) -> Any:
        sorters = schedulers.profile(pod.shape.scheduler_name).plugins["queueSort"]
        return sorters[0].queue_sort(pod) if sorters else 0

    def gated(pod: Pod) -> bool:
        gates = schedulers.profile(pod.shape.scheduler_name).plugins["preEnqueue"]
        try:
            rank(pod)  # Here its failure can still be told, and holds up this pod alone.
            return any(plugin.pre_enqueue(pod) for plugin in gates)
        except Exception as error:
            reporter.failed(pod, "SchedulerError", describe_failure(error), clock.monotonic())
            return True

    first = schedulers.settings.pod_initial_backoff_seconds
    return SchedulingQueue(rank, gated, first, schedulers.settings.pod_max_backoff_seconds)


class _Loop:
    def __init__(
        self,
        context: SchedulerContext,
        cache: WatchCache,
        schedulers: Schedulers,
        side_jobs: Jobs,
        refreshes: Sequence[Refresh],
    ) -> None:
        self._context, self._cache, self._side_jobs = context, cache, side_jobs
        self._profiles = schedulers.profiles
        self._refresh_at = dict.fromkeys(refreshes, 0.0)
        self._never_read = set(refreshes)
        self._sleep = 0.0
        self._problem = ""
        for pod in sorted(context.state.pods_on(""), key=lambda pod: pod.created):
            self._on_change(Change("Pod", pod.namespace, pod.name, pod))
        cache.listeners.append(self._on_change)

    def turn(self) -> None:
        context = self._context
        # Asked before the sync, so that whatever proved the watches level is applied too.
        was_fresh = not self._problem
        self._note_problem(self._cache.problem)
        with context.wakeups.watching():
            self._cache.wait(self._sleep if was_fresh or self._problem else 0.0)
        context.jobs.finish()
        self._side_jobs.finish()
        context.waits.look()
        self._refresh()
        context.wakeups.wake(context.clock.monotonic())
        self._sleep = LOOK_SECONDS if context.waits else _LONGEST_SLEEP_SECONDS
        # On a state that may be stale, a node that looks free may be full.
        if not self._problem and self._cache.fresh and not self._never_read:
            self._try_some()

    def _try_some(self) -> None:
        context = self._context
        if context.jobs.unfinished > _MOST_IN_FLIGHT - _POD_BATCH:
            return
        began = context.clock.monotonic()
        for tried in range(_POD_BATCH):
            now = context.clock.monotonic()
            entry = context.queue.pop(now) if now - began < _BATCH_SECONDS else None
            if entry is None:
                if not tried:
                    due = context.queue.next_due()
                    self._sleep = self._sleep if due is None else min(self._sleep, due - now)
                    return
                break
            decide(context, entry, self._profiles[entry.pod.shape.scheduler_name])
        self._sleep = 0.0

    def _on_change(self, change: Change) -> None:
        if change.kind != "Pod":
            return
        context, key = self._context, f"{change.namespace}/{change.name}"
        seen = change.record if isinstance(change.record, Pod) else None
        pod = context.assumptions.observe(key, seen)
        queued = context.queue.get(key)
        if pod and not pod.node and pod.live and pod.shape.scheduler_name in self._profiles:
            context.queue.put(pod, context.clock.monotonic())
        elif queued:
            context.queue.remove(key)
            context.reporter.forget(key)
        if queued and not context.queue.holds(queued):
            context.waits.cancel(queued.pod.uid, "the pod was bound or deleted meanwhile")
        if pod and pod.node and pod.status.edited:  # a resize may have shrunk it
            context.wakeups.note(ROOM)

    def _note_problem(self, problem: str) -> None:
        if problem and not self._problem:
            log.info("Scheduling is paused until the watches catch up", v=1, err=problem)
        elif self._problem and not problem:
            log.info("Scheduling goes on", v=1)
        self._problem = problem

    def _refresh(self) -> None:
        for refresh, due in self._refresh_at.items():
            if due <= self._context.clock.monotonic():
                self._start(refresh)

    def _start(self, refresh: Refresh) -> None:
        def again() -> None:
            self._never_read.discard(refresh)
            self._refresh_at[refresh] = self._context.clock.monotonic() + refresh.seconds

        def done(apply: Callable[[ClusterState], None]) -> None:
            apply(self._context.state)
            self._context.wakeups.note(REFRESH)
            again()

        def failed(error: Exception) -> None:
            if not isinstance(error, StoppedError):
                log.error("Unable to refresh", err=describe_failure(error))
            again()

        self._refresh_at[refresh] = float("inf")
        self._side_jobs.start(refresh.fetch, done, failed)


def load_refreshes(process: Process, schedulers: Schedulers) -> list[Refresh]:
    """Read load for the `usage` plugin, beside the scheduling loop."""
    return [
        Refresh(seconds, _Follower(process, source).fetch)
        for source, seconds in schedulers.load_sources().items()
    ]


class _Follower:
    """While its source is down, the last reading serves until it is stale."""

    def __init__(self, process: Process, source: Source) -> None:
        self._process, self._source = process, source
        self._reading = Reading(source.api)
        self._failure = ""
        self._warnings: tuple[str, ...] = ()

    def fetch(self) -> Callable[[ClusterState], None]:
        from restow._usage.fetch import fetch

        stop = self._process.stop
        answer = fetch(self._process.client, self._source, wanted=lambda: not stop.is_set())
        return lambda state: self._attach(state, answer.about(state.nodes))

    def _attach(self, state: ClusterState, reading: Reading) -> None:
        if reading.failure and reading.failure != self._failure:
            log.error("Unable to read load for the usage plugin", err=reading.failure)
        elif self._failure and not reading.failure:
            log.info("Load is being read again", v=1)
        if reading.warnings and reading.warnings != self._warnings:
            log.warning("Load may be incomplete", reason="; ".join(reading.warnings))
        self._failure, self._warnings = reading.failure, reading.warnings
        if reading.nodes:
            self._reading = reading
        attached = state.loads.attached
        attached[self._source] = estimate(
            state, self._reading, self._process.clock.now(), attached.get(self._source)
        )
