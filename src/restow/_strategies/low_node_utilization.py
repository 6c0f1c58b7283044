"""LowNodeUtilization: move pods off nodes above a target while other nodes are idle."""

import re
from collections.abc import Iterator
from dataclasses import replace

from msgspec import field

from restow._cluster.load.source import (
    KUBERNETES,
    METRIC_RESOURCE,
    PROMQL_DURATION,
    LoadApi,
    promql_seconds,
)
from restow._cluster.load.source import Source as LoadSource
from restow._config.problems import Problem, Severity
from restow._policy.args import (
    Count,
    EvictableNamespaces,
    Section,
    Thresholds,
    threshold_pair_problems,
)
from restow._policy.providers import KUBERNETES_METRICS, PROMETHEUS, Source, source_problems
from restow._strategies.framework.strategy import Strategy, Survey
from restow._strategies.framework.view import View
from restow._strategies.utilization.gauge import Gauge
from restow._strategies.utilization.load_gauge import LoadGauge
from restow._strategies.utilization.load_relief import relieve_load, skipped
from restow._strategies.utilization.relief import Relief, ReliefArgs

_MEASURED = {"cpu", "memory", "pods"}
_RANGE = re.compile(rf"\[\s*({PROMQL_DURATION.pattern})")
_LEAST_WINDOW_SECONDS = 60.0


class EvictionLimits(Section, frozen=True, kw_only=True):
    node: Count | None = None


class PrometheusQuery(Section, frozen=True, kw_only=True):
    """Holds an instant query that gives each node, named by `instance`, a value from 0 to 1."""

    query: str = ""


class MetricsUtilization(Section, frozen=True, kw_only=True):
    """Judge nodes by real usage instead of requests."""

    source: Source = ""
    metrics_server: bool = False
    prometheus: PrometheusQuery | None = None

    @property
    def effective_source(self) -> str:
        return KUBERNETES_METRICS if self.metrics_server else self.source

    def problems(self) -> Iterator[Problem]:
        yield from source_problems(self.effective_source)
        if self.source == KUBERNETES_METRICS and self.metrics_server:
            yield Problem("metricsServer", f"source: {self.source} replaces it; remove it")
        if self.source == KUBERNETES_METRICS and self.prometheus is not None:
            yield Problem("prometheus", f"can't be set with source: {self.source}")
        if self.source == PROMETHEUS and not (self.prometheus and self.prometheus.query):
            yield Problem("prometheus.query", f"is required with source: {self.source}")


class LowNodeUtilization(Strategy, frozen=True, kw_only=True):
    """Move pods off nodes above `targetThresholds` while some node is below `thresholds`."""

    extension_point = "balance"

    thresholds: Thresholds = field(default_factory=dict)
    """Both are required. They are percentages of allocatable, for the same resources."""
    target_thresholds: Thresholds = field(default_factory=dict)
    """Both are required. They are percentages of allocatable, for the same resources."""
    use_deviation_thresholds: bool = False
    """The thresholds are distances below and above the mean of the nodes."""
    number_of_nodes: int = 0
    """It acts only when more than this many nodes are under `thresholds`."""
    evictable_namespaces: EvictableNamespaces = EvictableNamespaces()
    """Pods of the namespaces in `exclude` count towards usage, but don't move."""
    eviction_limits: EvictionLimits = EvictionLimits()
    """Its `node` limits the evictions from one node in a cycle."""
    metrics_utilization: MetricsUtilization | None = None
    """Its `source` judges nodes by real load. `metricsServer: true` is the older spelling of
    `KubernetesMetrics`."""

    @property
    def metrics_source(self) -> str | None:
        return self.metrics_utilization.effective_source if self.metrics_utilization else None

    def problems(self) -> Iterator[Problem]:
        yield from threshold_pair_problems(
            self.thresholds, self.target_thresholds, deviation=self.use_deviation_thresholds
        )
        if self.metrics_source == PROMETHEUS and self.thresholds.keys() - {METRIC_RESOURCE}:
            yield Problem("thresholds", f"with Prometheus, the only resource is {METRIC_RESOURCE}")
        if self.metrics_source == KUBERNETES_METRICS:
            for resource in sorted(self.thresholds.keys() - _MEASURED):
                message = f"{KUBERNETES_METRICS} measures only cpu, memory and pods"
                yield Problem(f"thresholds.{resource}", message, Severity.MISTAKE)

    def load_source(self) -> LoadSource | None:
        custom = self.metrics_utilization.prometheus if self.metrics_utilization else None
        if self.metrics_source == PROMETHEUS and custom:
            # The longest range in the query says how long it takes to show a move.
            ranges = (promql_seconds(found[1]) for found in _RANGE.finditer(custom.query))
            window = max([_LEAST_WINDOW_SECONDS, *ranges])
            return LoadSource(LoadApi.QUERY, "", window, custom.query)
        return KUBERNETES if self.metrics_source == KUBERNETES_METRICS else None

    def start(self, view: View) -> Survey:
        args = ReliefArgs(
            strategy=self.name,
            low=self.thresholds,
            target=self.target_thresholds,
            from_mean=self.use_deviation_thresholds,
            more_idle_nodes_than=self.number_of_nodes,
            may_move=lambda pod: self.evictable_namespaces.admits(pod.namespace),
            node_limit=self.eviction_limits.node,
        )
        if self.metrics_source is None:
            return Relief(view, Gauge(view.state), args)
        source = self.load_source()
        if source is None:
            return skipped(view, self.name, "metricsUtilization.source names no metrics source")
        if source == KUBERNETES and (others := sorted(self.thresholds.keys() - _MEASURED)):
            return skipped(view, self.name, f"{KUBERNETES_METRICS} does not measure {others[0]}")
        if source not in view.state.loads.attached:
            why = f"metricsProviders has no entry with source: {self.metrics_source}"
            return skipped(view, self.name, why)
        if source == KUBERNETES:
            unbounded = sorted({"cpu", "memory"} - self.thresholds.keys())
            args = replace(args, unbounded=tuple(unbounded))
        return relieve_load(view, LoadGauge(view.state, source), args)
