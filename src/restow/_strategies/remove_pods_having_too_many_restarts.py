"""RemovePodsHavingTooManyRestarts: give a pod that keeps restarting a fresh start."""

from collections.abc import Iterator
from typing import Literal

from restow._base.problems import Problem
from restow._policy.args import Int32
from restow._strategies.base import ScopedStrategy


class RemovePodsHavingTooManyRestarts(ScopedStrategy, frozen=True, kw_only=True):
    """Evict pods whose containers have restarted `podRestartThreshold` times in all."""

    extension_point = "deschedule"

    pod_restart_threshold: Int32 = 0
    including_init_containers: bool = False
    states: tuple[Literal["Running", "CrashLoopBackOff"], ...] = ()

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if self.pod_restart_threshold < 1:
            yield Problem("podRestartThreshold", "must be set to 1 or more")
