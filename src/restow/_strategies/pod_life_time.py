"""PodLifeTime: evict pods by age, state, condition or exit code."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Literal

from restow._base.clock import format_duration
from restow._cluster.pod import Condition, Pod
from restow._config.problems import Problem
from restow._policy.args import Count, Int32, NameFilter, Section
from restow._strategies.framework.proposals import Complaint, Concern
from restow._strategies.framework.strategy import PodRuleSurvey, ScopedStrategy, Survey
from restow._strategies.framework.view import View

State = Literal[
    "Running", "Pending", "Succeeded", "Failed", "Unknown",
    "NodeAffinity", "NodeLost", "Shutdown", "UnexpectedAdmissionError",
    "PodInitializing", "ContainerCreating", "ImagePullBackOff", "CrashLoopBackOff",
    "CreateContainerConfigError", "ErrImagePull", "CreateContainerError", "InvalidImageName",
    "OOMKilled", "Error", "Completed", "DeadlineExceeded", "Evicted", "ContainerCannotRun",
    "StartError",
]  # fmt: skip


class ConditionFilter(Section, frozen=True, kw_only=True):
    """Matches a pod condition that equals every field given here."""

    type: str = ""
    status: str = ""
    reason: str = ""
    min_time_since_last_transition_seconds: Count | None = None

    def problems(self) -> Iterator[Problem]:
        if self == ConditionFilter():
            yield Problem("", "needs type, status, reason or minTimeSinceLastTransitionSeconds")

    def matches(self, condition: Condition, since: float | None, now: float) -> bool:
        least = self.min_time_since_last_transition_seconds
        return (
            self.type in ("", condition.type)
            and self.status in ("", condition.status)
            and self.reason in ("", condition.reason)
            and (least is None or (since is not None and now - since >= least))
        )


class PodLifeTime(ScopedStrategy, frozen=True, kw_only=True):
    """Evict pods that meet every criterion given, oldest first."""

    extension_point = "deschedule"

    max_pod_life_time_seconds: Count | None = None
    """The pod must be older than this."""
    states: tuple[State, ...] = ()
    """The pod's phase or reason, or a container's reason, must be one of these."""
    conditions: tuple[ConditionFilter, ...] = ()
    """A pod condition must match one entry's `type`, `status`, `reason` and
    `minTimeSinceLastTransitionSeconds`."""
    exit_codes: tuple[Int32, ...] = ()
    """A container must have ended with one of these."""
    owner_kinds: NameFilter = NameFilter()
    """Its `include` or `exclude` lists kinds of owner."""
    including_init_containers: bool = False
    """Init containers count too."""
    including_ephemeral_containers: bool = False
    """The states of ephemeral containers count too."""

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        has_lifetime = self.max_pod_life_time_seconds is not None
        if not (has_lifetime or self.states or self.conditions or self.exit_codes):
            yield Problem("", "needs maxPodLifeTimeSeconds, states, conditions or exitCodes")

    def start(self, view: View) -> Survey:
        def judge(pod: Pod) -> Complaint | None:
            reason = self._reason(pod, view.now)
            return Complaint(pod, reason, Concern.HEALTH) if reason else None

        suspects = view.in_order(filter(judge, self.pods(view)))
        suspects.sort(key=lambda pod: pod.created)
        return PodRuleSurvey(view, (suspects, judge))

    def _reason(self, pod: Pod, now: float) -> str | None:
        """Say what each of the criteria found, or return None if one of them fails."""
        findings = []
        for finding in self._findings(pod, now):
            if finding is None:
                return None
            findings.append(finding)
        kinds, owners = {owner.kind for owner in pod.shape.owners}, self.owner_kinds
        included = not owners.include or not kinds.isdisjoint(owners.include)
        return " and ".join(findings) if included and kinds.isdisjoint(owners.exclude) else None

    def _findings(self, pod: Pod, now: float) -> Iterator[str | None]:
        if (lifetime := self.max_pod_life_time_seconds) is not None:
            old = int(now - pod.created) > lifetime
            yield _older_than(lifetime) if old else None
        stopped = pod.status.stopped_among(
            init=self.including_init_containers, ephemeral=self.including_ephemeral_containers
        )
        if self.states:
            states = (pod.phase, pod.status.reason, *(each.reason for each in stopped))
            yield next((f"its state is {each}" for each in states if each in self.states), None)
        if self.conditions:
            matching = (
                f"its condition {condition.type} is {condition.status}"
                for condition, since in pod.conditions()
                if any(wanted.matches(condition, since, now) for wanted in self.conditions)
            )
            yield next(matching, None)
        if self.exit_codes:
            codes = (each.exit_code for each in stopped if each.group != "ephemeral")
            yield next((f"it exited with {it}" for it in codes if it in self.exit_codes), None)


@lru_cache(maxsize=16)
def _older_than(seconds: int) -> str:
    return f"it is older than {format_duration(seconds)}"
