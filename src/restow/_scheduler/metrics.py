"""The scheduler's series, under kube-scheduler's names so that its dashboards work."""

from functools import partial
from typing import Final, Literal

from prometheus_client import Counter, Gauge, Histogram

from restow._process.server import process_registry
from restow._scheduler.queue import QueuedPod, QueuePart, SchedulingQueue

Result = Literal["scheduled", "unschedulable", "error"]

_MOST_ATTEMPTS: Final = 15


class SchedulerMetrics:
    def __init__(self) -> None:
        self.registry = registry = process_registry()
        counter = partial(Counter, namespace="scheduler", registry=registry)
        gauge = partial(Gauge, namespace="scheduler", registry=registry)

        def histogram(name: str, meaning: str, first: float, count: int, *labels: str) -> Histogram:
            buckets = [first * 2**step for step in range(count)]
            return Histogram(name, meaning, labels, "scheduler", registry=registry, buckets=buckets)

        by_result = ("profile", "result")
        self._attempts = counter("schedule_attempts", "Attempts to schedule a pod.", by_result)
        self._pending = gauge("pending_pods", "Pods in each queue.", ("queue",))
        self.preemption_attempts = counter("preemption_attempts", "Searches for victims.")
        self.victims = histogram("preemption_victims", "Victims of a preemption.", 1, 7)
        self.decision_seconds = histogram(
            "scheduling_algorithm_duration_seconds", "Choosing a node.", 0.001, 15
        )
        self._attempt_seconds = histogram(
            "scheduling_attempt_duration_seconds", "Choosing and binding.", 0.001, 15, *by_result
        )
        self._pod_attempts = histogram(
            "pod_scheduling_attempts", "Attempts that a bound pod took.", 1, 5
        )
        self._pod_seconds = histogram(
            "pod_scheduling_sli_duration_seconds", "From queueing to binding.", 0.01, 20, "attempts"
        )

    def watch(self, queue: SchedulingQueue) -> None:
        for place in set(QueuePart) - {QueuePart.TAKEN}:
            self._pending.labels(place).set_function(partial(queue.sizes.__getitem__, place))

    def attempted(self, entry: QueuedPod, result: Result, now: float) -> None:
        profile = entry.pod.shape.scheduler_name
        self._attempts.labels(profile, result).inc()
        self._attempt_seconds.labels(profile, result).observe(now - entry.taken)
        if result == "scheduled":
            attempts = entry.attempts if entry.attempts < _MOST_ATTEMPTS else f"{_MOST_ATTEMPTS}+"
            self._pod_attempts.observe(entry.attempts)
            self._pod_seconds.labels(attempts).observe(now - entry.arrived)
