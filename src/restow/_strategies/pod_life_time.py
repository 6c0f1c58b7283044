"""PodLifeTime: evict pods by age, state, condition or exit code."""

from collections.abc import Iterator
from typing import Literal

from restow._base.problems import Problem
from restow._policy.args import Count, Int32, NameFilter, Section
from restow._strategies.base import ScopedStrategy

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


class PodLifeTime(ScopedStrategy, frozen=True, kw_only=True):
    """Evict pods that meet every criterion given, oldest first."""

    extension_point = "deschedule"

    max_pod_life_time_seconds: Count | None = None
    states: tuple[State, ...] = ()
    conditions: tuple[ConditionFilter, ...] = ()
    exit_codes: tuple[Int32, ...] = ()
    owner_kinds: NameFilter = NameFilter()
    including_init_containers: bool = False
    including_ephemeral_containers: bool = False

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        has_lifetime = self.max_pod_life_time_seconds is not None
        if not (has_lifetime or self.states or self.conditions or self.exit_codes):
            yield Problem("", "needs maxPodLifeTimeSeconds, states, conditions or exitCodes")
