"""Restow's own settings, under the top-level key `restow`, which upstream ignores."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Annotated, ClassVar, Literal, Self

from msgspec import Meta

from restow._config.problems import Problem
from restow._policy.args import Count, Duration, Section, namespace_problems
from restow._policy.calendar import Freeze, Window


@dataclass(frozen=True, slots=True)
class MaxUnavailable:
    """A count of pods, or a percentage of a workload's replicas."""

    amount: int
    percent: bool = False

    json_schema: ClassVar[dict[str, object]] = {
        "anyOf": [
            {"type": "integer", "minimum": 1},
            {"type": "string", "pattern": "^([1-9][0-9]*|([1-9][0-9]?|100)%)$"},
        ]
    }

    @classmethod
    def parse(cls, text: str) -> Self:
        if not re.fullmatch(r"[1-9][0-9]{0,8}|([1-9][0-9]?|100)%", text):
            raise ValueError(f'"{text}" is neither a count from 1 nor a percentage from 1% to 100%')
        return cls(int(text.removesuffix("%")), text.endswith("%"))

    def of(self, replicas: int) -> int:
        """How many of so many replicas may be down: rounded down, and at least 1."""
        return max(1, replicas * self.amount // 100 if self.percent else self.amount)

    def __str__(self) -> str:
        return f"{self.amount}%" if self.percent else str(self.amount)


class Settings(Section, frozen=True, kw_only=True):
    """Restow's own settings. Other deschedulers ignore them."""

    landing_check: bool = True
    min_cure_chance: Annotated[float, Meta(gt=0.5, le=1)] = 0.6
    allow_pending: bool = False
    max_unavailable: MaxUnavailable = MaxUnavailable(10, percent=True)
    settle_timeout: Duration = Duration(60)
    cycle_timeout: Duration = Duration(600)
    balance_running_jobs: bool = False
    steer_by_taint: bool = False
    allow_insecure_token: bool = False
    protected_namespaces: tuple[str, ...] = ("kube-system", "cpaas-system")
    honor_autoscaler_annotations: bool = True
    max_outages: Count | None = None
    start_timeout: Duration = Duration(600)
    min_ready: Duration = Duration(0)
    probation: Duration = Duration(120)
    transient_taint_age: Duration = Duration(600)
    windows: tuple[Window, ...] = ()
    freezes: tuple[Freeze, ...] = ()
    max_moves_per_hour: Count | None = None
    start_first: Literal["Never", "WhenNeeded", "Always"] = "WhenNeeded"
    fence: bool = False
    keep_apart: bool = True

    @property
    def longest_cycle(self) -> float:
        """How long a cycle may take, with the moves that it begins at the last moment."""
        return self.cycle_timeout + self.settle_timeout + self.start_timeout

    def protects(self, namespace: str) -> bool:
        return any(fnmatchcase(namespace, pattern) for pattern in self.protected_namespaces)

    def problems(self) -> Iterator[Problem]:
        yield from namespace_problems("protectedNamespaces", self.protected_namespaces, stars=True)
        timeouts = {
            "settleTimeout": self.settle_timeout,
            "cycleTimeout": self.cycle_timeout,
            "startTimeout": self.start_timeout,
        }
        for key, seconds in timeouts.items():
            if seconds <= 0:
                yield Problem(key, "must be longer than 0s")
        ages = {
            "minReady": self.min_ready,
            "probation": self.probation,
            "transientTaintAge": self.transient_taint_age,
        }
        yield from (Problem(key, "can't be negative") for key, age in ages.items() if age < 0)
