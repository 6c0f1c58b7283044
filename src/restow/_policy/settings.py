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
        """Return how many of the replicas may be down, rounded down but at least 1."""
        return max(1, replicas * self.amount // 100 if self.percent else self.amount)

    def __str__(self) -> str:
        return f"{self.amount}%" if self.percent else str(self.amount)


class Settings(Section, frozen=True, kw_only=True):
    """Restow's own settings. Other deschedulers ignore them."""

    landing_check: bool = True
    """Predict where each replacement lands. With `false`, DefaultEvictor's `nodeFit` alone
    decides."""
    min_cure_chance: Annotated[float, Meta(gt=0.5, le=1)] = 0.6
    """A pod moves only if its chance of a cure is at least this, which must be above 0.5."""
    allow_pending: bool = False
    """A pod that breaks a hard rule may be evicted with nowhere to go, for an autoscaler to act
    on."""
    max_unavailable: MaxUnavailable = MaxUnavailable(10, percent=True)
    """This many replicas of a workload may be moving or not Ready at once. A percentage is rounded
    down, to at least 1."""
    settle_timeout: Duration = Duration(60)
    """A replacement has this long to be created and scheduled."""
    cycle_timeout: Duration = Duration(600)
    """No new batch starts once a cycle has run this long."""
    balance_running_jobs: bool = False
    """Pods that run once may move for balance, though they lose their work."""
    steer_by_taint: bool = False
    """Nodes that are really hot get a `PreferNoSchedule` taint."""
    allow_insecure_token: bool = False
    """Prometheus gets its token or password even without verified TLS."""
    protected_namespaces: tuple[str, ...] = ("kube-system", "cpaas-system")
    """In these namespaces only finished pods are evicted. `*` matches any text."""
    honor_autoscaler_annotations: bool = True
    """Restow obeys the annotations of cluster-autoscaler and Karpenter."""
    max_outages: Count | None = None
    """This many workloads may be down at once because of moves, across runs. Unset, that is 3, or
    1% of the workloads if that is more, and no move for balance takes one down."""
    start_timeout: Duration = Duration(600)
    """A scheduled replacement has this long to become Ready."""
    min_ready: Duration = Duration(0)
    """This is a floor under each workload's `minReadySeconds`."""
    probation: Duration = Duration(120)
    """A replacement is unproven until it has stayed Ready this long. `0s` turns probation off."""
    transient_taint_age: Duration = Duration(600)
    """A taint that agents set and lift must have stood this long before pods move for it."""
    windows: tuple[Window, ...] = ()
    """If any are given, moves start only inside one."""
    freezes: tuple[Freeze, ...] = ()
    """No move starts inside one of these."""
    max_moves_per_hour: Count | None = None
    """This limits the moves in any hour, across runs."""
    start_first: Literal["Never", "WhenNeeded", "Always"] = "WhenNeeded"
    """This says when a new pod starts before the old one stops: `Never`, `WhenNeeded` or
    `Always`."""
    fence: bool = False
    """Restow may close nodes for a while with a taint, to steer the scheduler."""
    keep_apart: bool = True
    """No move for balance may make a workload more fragile."""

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
