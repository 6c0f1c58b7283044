"""Tell people how a pod's scheduling went: its condition and its events, as kube-scheduler does."""

from collections.abc import Mapping
from functools import partial
from typing import Final, Literal

from restow._base import log
from restow._cluster.pod import Pod
from restow._kube.errors import StoppedError
from restow._kube.events import EventRecorder, Subject
from restow._kube.placing import ClusterWriter
from restow._scheduler.jobs import Jobs

Reason = Literal["Unschedulable", "SchedulerError"]

# Events expire, so an unchanged failure is told again after this long.
_REPEAT_SECONDS: Final = 290.0


# What a pod's status says: its UID, the reason, the message and its nominated node.
_Report = tuple[str, str, str, str]


class Reporter:
    def __init__(
        self, writer: ClusterWriter, jobs: Jobs, events: Mapping[str, EventRecorder]
    ) -> None:
        self._writer, self._jobs, self._events = writer, jobs, events
        self._latest: dict[str, tuple[_Report, float]] = {}
        self._writing: set[str] = set()

    def scheduled(self, pod: Pod, node: str) -> None:
        log.info("Successfully bound pod to node", v=2, pod=pod.key, node=node)
        note = f"Successfully assigned {pod.key} to {node}"
        self._recorder(pod).record(_subject(pod), "Normal", "Scheduled", "Binding", note)

    def preempted(self, victim: Pod, pod: Pod, node: str) -> None:
        log.info("Preempted pod", v=1, pod=victim.key, preemptor=pod.key, node=node)
        note = f"Preempted by pod {pod.uid} on node {node}"
        self._recorder(pod).record(_subject(victim), "Normal", "Preempted", "Preempting", note)

    def failed(self, pod: Pod, reason: Reason, message: str, now: float) -> None:
        report = pod.uid, reason, message, pod.status.nominated_node
        told, told_at = self._latest.get(pod.key, (None, 0.0))
        if report == told and now - told_at < _REPEAT_SECONDS:
            return
        if reason == "SchedulerError":
            log.error("Error scheduling pod; retrying", err=message, pod=pod.key)
        else:
            log.info("Unable to schedule pod; no fit; waiting", v=2, pod=pod.key, err=message)
        recorder = self._recorder(pod)
        recorder.record(_subject(pod), "Warning", "FailedScheduling", "Scheduling", message)
        self._latest[pod.key] = report, now
        self._write(pod)

    def displaced(self, pod: Pod) -> None:
        """Clear the pod's nomination, since a pod of higher priority has taken that room."""
        self._latest.pop(pod.key, None)
        clear = partial(self._writer.clear_nomination, pod)
        self._jobs.start(clear, lambda _: None, partial(_log_unwritten, pod))

    def forget(self, key: str) -> None:
        self._latest.pop(key, None)

    def _write(self, pod: Pod) -> None:
        """Write the pod's condition. Its writes never overlap, so an old one can't land last."""
        if pod.key in self._writing or pod.key not in self._latest:
            return
        report, _ = self._latest[pod.key]

        def done(_: None) -> None:
            self._writing.remove(pod.key)
            if self._latest.get(pod.key, (report,))[0] != report:
                self._write(pod)

        def failed(error: Exception) -> None:
            _log_unwritten(pod, error)
            self._writing.remove(pod.key)
            self.forget(pod.key)  # so that the next attempt writes again

        self._writing.add(pod.key)
        self._jobs.start(lambda: self._writer.mark_unscheduled(pod, *report), done, failed)

    def _recorder(self, pod: Pod) -> EventRecorder:
        return self._events[pod.shape.scheduler_name]


def _subject(pod: Pod) -> Subject:
    return Subject(pod.namespace, pod.name, pod.uid)


def _log_unwritten(pod: Pod, error: Exception) -> None:
    if not isinstance(error, StoppedError):
        log.error("Error updating pod", err=error, pod=pod.key)
