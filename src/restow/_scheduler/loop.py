"""The scheduler's main loop: follow the cluster, and try the queue's pods one at a time."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final

from restow._base import log
from restow._base.clock import SYSTEM_CLOCK, Clock
from restow._cluster.kinds import ONLY_FOR_MOVES
from restow._cluster.load.reading import Reading
from restow._cluster.load.source import Source
from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._cluster.versions import version_warning
from restow._kube.cache import Change, WatchCache
from restow._kube.errors import StoppedError
from restow._kube.events import EventRecorder
from restow._kube.placing import ClusterWriter
from restow._process.process import Process
from restow._scheduler.context import SchedulerContext
from restow._scheduler.decision import decide
from restow._scheduler.jobs import LOOK_SECONDS, Jobs
from restow._scheduler.metrics import SchedulerMetrics
from restow._scheduler.queue import SchedulingQueue
from restow._scheduler.reporter import Reporter
from restow._scheduler.wakeups import REFRESH, ROOM
from restow._scheduler_model.contract import describe_failure
from restow._scheduler_model.profiles import Profile, Schedulers
from restow._usage.estimate import estimate

_BINDERS: Final = 16
_EVENT_WRITERS: Final = 8
_SIDE_THREADS: Final = 4
# Deciding further ahead of the API server would only make an urgent pod wait.
_MOST_IN_FLIGHT: Final = 128
# The watches are read again after this many pods, or this much time.
_POD_BATCH: Final = 64
_BATCH_SECONDS: Final = 0.05
_LONGEST_SLEEP_SECONDS: Final = 1.0
# What follows if a kind can't be listed. For the storage kinds, each pod gets an error instead.
_IF_UNREAD: Final = {
    "PodDisruptionBudget": "preemption respects no budget",
    "Namespace": "a namespaceSelector sees only the names of namespaces",
    "Service": "the pods of a Service are not spread by default",
    "CSIDriver": "storage capacity is not checked",
    "CSIStorageCapacity": "storage capacity is not checked",
    "VolumeAttachment": "a volume that is still detaching counts against no limit",
}


def schedule(process: Process, schedulers: Schedulers, metrics: SchedulerMetrics) -> None:
    """Place pods until the process is stopped."""
    client, stop, clock = process.client, process.stop, SYSTEM_CLOCK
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
        state.devices.allocating = True
        metrics.watch(queue)
        context = SchedulerContext(state, queue, jobs, writer, reporter, metrics, clock)
        sources = schedulers.load_sources().items()
        loads = [_LoadReader(process, context, side_jobs, *each) for each in sources]
        loop = _Loop(context, cache, schedulers.profiles, side_jobs, loads)
        log.info("Scheduling", profiles=list(schedulers.profiles), nodes=len(state.nodes))
        if message := version_warning(state.version):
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
            rank(pod)  # A QueueSort plugin that raises here fails only this pod.
            return any(plugin.pre_enqueue(pod) for plugin in gates)
        except Exception as error:
            reporter.failed(pod, "SchedulerError", describe_failure(error), clock.monotonic())
            return True

    first = schedulers.settings.pod_initial_backoff_seconds
    return SchedulingQueue(rank, gated, first, schedulers.settings.pod_max_backoff_seconds)


@dataclass
class _Loop:
    _context: SchedulerContext
    _cache: WatchCache
    _profiles: dict[str, Profile]
    _side_jobs: Jobs
    _loads: Sequence["_LoadReader"]
    _sleep: float = 0.0
    _problem: str = ""

    def __post_init__(self) -> None:
        for pod in sorted(self._context.state.pods_on(""), key=lambda pod: pod.created):
            self._on_change(Change("Pod", pod.namespace, pod.name, pod))
        self._cache.listeners.append(self._on_change)

    def turn(self) -> None:
        context = self._context
        # Read this before the sync, so that the events which ended a problem are applied too.
        was_fresh = not self._problem
        self._problem = self._cache.problem
        if was_fresh and self._problem:
            log.info("Scheduling is paused until the watches catch up", v=1, err=self._problem)
        elif not (was_fresh or self._problem):
            log.info("Scheduling goes on", v=1)
        with context.wakeups.watching():
            self._cache.wait(self._sleep if was_fresh or self._problem else 0.0)
        context.jobs.finish()
        self._side_jobs.finish()
        context.waits.look()
        for load in self._loads:
            load.read_if_due()
        context.wakeups.wake(context.clock.monotonic())
        self._sleep = LOOK_SECONDS if context.waits else _LONGEST_SLEEP_SECONDS
        # On a state that may be stale, a node that looks free may be full.
        if not self._problem and self._cache.fresh and all(load.has_tried for load in self._loads):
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
                if not tried and (due := context.queue.next_due()) is not None:
                    self._sleep = min(self._sleep, due - now)
                return
            self._sleep = 0.0
            decide(context, entry, self._profiles[entry.pod.shape.scheduler_name])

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


@dataclass
class _LoadReader:
    """Reads load for the `usage` plugin. No pod is placed before its first try has ended.

    While its source is down, the last reading serves until it is stale.
    """

    _process: Process
    _context: SchedulerContext
    _jobs: Jobs
    _source: Source
    _seconds: float
    has_tried: bool = False
    _due: float = 0.0
    _reading: Reading | None = None
    _failure: str = ""
    _warnings: tuple[str, ...] = ()

    def read_if_due(self) -> None:
        if self._due <= self._context.clock.monotonic():
            from restow._usage.fetch import fetch

            self._due, state, stop = float("inf"), self._context.state, self._process.stop
            self._jobs.start(
                lambda: fetch(self._process.client, self._source, wanted=lambda: not stop.is_set()),
                lambda answer: self._attach(state, answer.about(state.nodes)),
                self._plan_next_read,
            )

    def _plan_next_read(self, error: Exception | None = None) -> None:
        if error and not isinstance(error, StoppedError):
            log.error("Unable to refresh", err=describe_failure(error))
        self.has_tried, self._due = True, self._context.clock.monotonic() + self._seconds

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
        attached, latest = state.loads.attached, self._reading or Reading(self._source.api)
        now = self._context.clock.now()
        attached[self._source] = estimate(state, latest, now, attached.get(self._source))
        self._context.wakeups.note(REFRESH)
        self._plan_next_read()
