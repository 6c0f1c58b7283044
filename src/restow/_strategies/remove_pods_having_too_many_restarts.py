"""RemovePodsHavingTooManyRestarts: give a pod that keeps restarting a fresh start."""

from collections.abc import Iterator
from typing import Literal

from restow._cluster.pod import Pod
from restow._config.problems import Problem
from restow._policy.args import Int32
from restow._strategies.framework.proposals import Complaint, Concern
from restow._strategies.framework.strategy import PodRuleSurvey, ScopedStrategy, Survey
from restow._strategies.framework.view import View


class RemovePodsHavingTooManyRestarts(ScopedStrategy, frozen=True, kw_only=True):
    """Evict pods whose containers have restarted `podRestartThreshold` times in all."""

    extension_point = "deschedule"

    pod_restart_threshold: Int32 = 0
    """This is required. The restarts of all containers are added up."""
    including_init_containers: bool = False
    """Init containers count too."""
    states: tuple[Literal["Running", "CrashLoopBackOff"], ...] = ()
    """The pod must be in one of these: `Running`, `CrashLoopBackOff`."""

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if self.pod_restart_threshold < 1:
            yield Problem("podRestartThreshold", "must be set to 1 or more")

    def start(self, view: View) -> Survey:
        restarted = (it for it in self.pods(view) if it.status.restarts or it.status.init_restarts)
        suspects = view.in_order(filter(self._judge, restarted))
        suspects.sort(key=self._restarts, reverse=True)
        return PodRuleSurvey(view, (suspects, self._judge))

    def _restarts(self, pod: Pod) -> int:
        return pod.status.restarts + pod.status.init_restarts * self.including_init_containers

    def _judge(self, pod: Pod) -> Complaint | None:
        restarts, threshold = self._restarts(pod), self.pod_restart_threshold
        if restarts < threshold:
            return None
        stopped = pod.status.stopped_among(init=self.including_init_containers)
        states = {pod.phase, *(each.reason for each in stopped if each.exit_code is None)}
        if self.states and states.isdisjoint(self.states):
            return None
        reason = f"it restarted {restarts} times; the threshold is {threshold}"
        return Complaint(pod, reason, Concern.HEALTH)
