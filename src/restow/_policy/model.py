"""A policy as the planner uses it: checked, with defaults filled in and values parsed.

It is generic in its strategies because they live a layer above: write `Policy[Strategy]`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from restow._cluster.selectors import EVERYTHING, Selector
from restow._config.problems import Finding
from restow._policy.args import StrategyArgs
from restow._policy.evictor import DefaultEvictor
from restow._policy.providers import MetricsProvider
from restow._policy.settings import Settings

S_co = TypeVar("S_co", bound=StrategyArgs, covariant=True)


@dataclass(frozen=True)
class PolicyProfile(Generic[S_co]):
    name: str = ""
    evictor: DefaultEvictor = field(default_factory=DefaultEvictor)
    deschedule: tuple[S_co, ...] = ()
    balance: tuple[S_co, ...] = ()


@dataclass(frozen=True, slots=True)
class Limits:
    """Evictions allowed in a cycle, across all profiles. None is no limit; 0 forbids all."""

    per_node: int | None = None
    per_namespace: int | None = None
    total: int | None = None


@dataclass(frozen=True)
class Policy(Generic[S_co]):
    profiles: tuple[PolicyProfile[S_co], ...] = ()
    limits: Limits = Limits()
    node_selector: Selector = EVERYTHING
    grace_period_seconds: int | None = None
    eviction_failure_event_notification: bool = False
    metrics_providers: tuple[MetricsProvider, ...] = ()
    settings: Settings = field(default_factory=Settings)
    warnings: tuple[Finding, ...] = ()

    def strategies(self) -> Iterator[tuple[PolicyProfile[S_co], S_co]]:
        """Yield the strategies in a cycle's order: all of `deschedule`, then all of `balance`."""
        yield from ((profile, each) for profile in self.profiles for each in profile.deschedule)
        yield from ((profile, each) for profile in self.profiles for each in profile.balance)

    def metrics_provider(self, source: str) -> MetricsProvider | None:
        """Find a source's provider. `metricsCollector.enabled` counts as KubernetesMetrics."""
        return next((each for each in self.metrics_providers if each.source == source), None)
