"""The objects that all steps of scheduling share, and the bookkeeping when an attempt ends."""

from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from restow._base.clock import Clock
from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._kube.errors import StoppedError
from restow._kube.placing import ClusterWriter
from restow._scheduler.jobs import Jobs, Waits
from restow._scheduler.metrics import SchedulerMetrics
from restow._scheduler.queue import QueuedPod, SchedulingQueue
from restow._scheduler.reporter import Reporter
from restow._scheduler.wakeups import ROOM, Wakeups
from restow._scheduler_model.contract import describe_failure


class Assumptions:
    """Shows bindings and nominations in the state until the watch confirms them."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        # By key: the pod as the watch last showed it, and the node that it is assumed on.
        self._placed: dict[str, tuple[Pod, str]] = {}
        self._nominated: dict[str, tuple[str, str]] = {}  # by key, the pod's UID and the node

    def assume(self, pod: Pod, node: str) -> None:
        self._placed[pod.key] = pod, node
        self._state.put("Pod", replace(pod, node=node))

    def is_assumed(self, pod: Pod) -> bool:
        """Whether the pod is assumed on a node, and the watch has not shown it bound or gone."""
        placed = self._placed.get(pod.key)
        return placed is not None and placed[0].uid == pod.uid

    def forget(self, pod: Pod) -> None:
        if self.is_assumed(pod):
            self._state.put("Pod", self._placed.pop(pod.key)[0])

    def nominate(self, pod: Pod, node: str) -> Pod:
        """Set a waiting pod's nominated node, or clear it with "", and return the new record."""
        if pod.status.nominated_node != node:
            self._nominated[pod.key] = pod.uid, node
            pod = replace(pod, status=replace(pod.status, nominated_node=node))
            self._state.put("Pod", pod)
        return pod

    def observe(self, key: str, pod: Pod | None) -> Pod | None:
        """Apply our assumptions to a pod again, after the watch has replaced its record."""
        nominated, placed = self._nominated.pop(key, None), self._placed.pop(key, None)
        if pod is None or pod.node:
            return pod
        if nominated and nominated[0] == pod.uid:
            pod = self.nominate(pod, nominated[1])
        if placed and placed[0].uid == pod.uid:
            self.assume(pod, placed[1])
        return pod


@dataclass
class SchedulerContext:
    """The scheduler's shared parts. Only `writer` may be used outside the deciding thread."""

    state: ClusterState
    queue: SchedulingQueue
    jobs: Jobs
    writer: ClusterWriter
    reporter: Reporter
    metrics: SchedulerMetrics
    clock: Clock

    def __post_init__(self) -> None:
        self.assumptions, self.waits = Assumptions(self.state), Waits(self.state, self.clock)
        self.wakeups = Wakeups(self.state, self.queue)

    def scheduled(self, entry: QueuedPod, node: str) -> None:
        self.metrics.attempted(entry, "scheduled", self.clock.monotonic())
        self.reporter.scheduled(entry.pod, node)

    def unschedulable(self, entry: QueuedPod, message: str, plugins: Iterable[str]) -> None:
        self.tell_unschedulable(entry, message)
        self.queue.reject(entry, plugins, self.clock.monotonic())

    def tell_unschedulable(self, entry: QueuedPod, message: str) -> None:
        self.metrics.attempted(entry, "unschedulable", self.clock.monotonic())
        if self.queue.holds(entry):
            self.reporter.failed(entry.pod, "Unschedulable", message, self.clock.monotonic())

    def errored(self, entry: QueuedPod, error: Exception) -> None:
        now = self.clock.monotonic()
        # A stopped attempt is queued again in silence, since a late renewal may save the Lease.
        if not isinstance(error, StoppedError):
            self.metrics.attempted(entry, "error", now)
            if self.queue.holds(entry):
                self.nominate(entry, "")
                self.reporter.failed(entry.pod, "SchedulerError", describe_failure(error), now)
        self.queue.fail(entry, now)

    def nominate(self, entry: QueuedPod, node: str) -> None:
        if entry.pod.status.nominated_node not in ("", node):
            self.wakeups.note(ROOM)
        entry.pod = self.assumptions.nominate(entry.pod, node)
