"""Define what /metrics shows: upstream's series under their names and labels, and Restow's own."""

import collections
import platform
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Final, Literal, get_args

from prometheus_client import Counter, Gauge, Histogram, Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from restow import __version__
from restow._planning.plan import Plan
from restow._process.server import OLD_EVICTIONS, process_registry

MOST_EVICTION_SERIES: Final = 2000
SERIES_IDLE_SECONDS: Final = 3600.0

CycleResult = Literal["completed", "skipped", "failed"]

_LANDING_RESULTS = ("predicted", "elsewhere", "missed")
_EVICTION_RESULTS = ("success", "error", "background")
_STRATEGY_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100)
_LOOP_BUCKETS = (*_STRATEGY_BUCKETS, 250, 500)
_EVICTION_LABELS = ("result", "strategy", "profile", "namespace", "node")
# Upstream renamed its histograms and serves both names.
_HISTOGRAM_PREFIXES = ("descheduler", "descheduler_descheduler")


class _EvictionCounter(Collector):
    """Upstream's eviction counter, with a bounded number of series.

    Nodes and namespaces come and go for ever, so their series can't all be kept. When the table is
    full, series idle for an hour make room. If none is idle, the eviction is counted with a blank
    namespace and node. Either way sums of rates stay right.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        # This maps labels to their count and the time of its last change, longest idle first.
        self._series: dict[tuple[str, ...], tuple[int, float]] = {}

    def add(self, labels: tuple[str, ...]) -> None:
        now = self._clock()
        with self._lock:
            if labels not in self._series and not self._make_room(now):
                labels = (*labels[:-2], "", "")
            count, _ = self._series.pop(labels, (0, now))
            self._series[labels] = (count + 1, now)

    def _make_room(self, now: float) -> bool:
        while len(self._series) >= MOST_EVICTION_SERIES:
            labels, (_, changed) = next(iter(self._series.items()))
            if now - changed < SERIES_IDLE_SECONDS:
                return False
            del self._series[labels]
        return True

    def collect(self) -> Iterator[Metric]:
        with self._lock:
            series = list(self._series.items())
        name = OLD_EVICTIONS
        current = Metric(name, "Pods whose eviction was tried, by result.", "counter")
        # The library names every counter *_total, so `exposition` gives the old name its type.
        old = Metric(name, f"The old name of {name}_total.", "unknown")
        for values, (count, _) in series:
            labels = dict(zip(_EVICTION_LABELS, values, strict=True))
            current.add_sample(f"{name}_total", labels, count)
            old.add_sample(name, labels, count)
        yield from (current, old)


class _DryRunMetrics(Collector):
    """What a dry run's last cycle would have done. A process that acts has no such series."""

    def __init__(self) -> None:
        self._families: list[GaugeMetricFamily] = []

    def show(self, plan: Plan) -> None:
        def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"restow_dry_run_{name}", meaning, labels=labels)

        moves = gauge("moves", "Moves that the last cycle would have made.", "strategy", "profile")
        counts = collections.Counter(move.author for move in plan.moves)
        for author in dict.fromkeys([*plan.strategy_seconds, *counts]):
            moves.add_metric([author.strategy, author.profile], counts[author])
        families = [moves]
        if plan.outlook:
            nodes = gauge("freed_nodes", "Nodes that Consolidate would free.", "cycle")
            saving = gauge("saving_per_hour", "The known prices of those nodes.", "cycle")
            for cycle, freed in (("next", plan.emptied), ("later", plan.outlook.later)):
                nodes.add_metric([cycle], len(freed))
                saving.add_metric([cycle], sum(each.price or 0 for each in freed))
            families += nodes, saving
        self._families = families  # in one step, since another thread scrapes

    def collect(self) -> Iterator[Metric]:
        return iter(self._families)


class CycleMetrics:
    """The series of `restow run`. Any thread may record or scrape."""

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self.registry = process_registry()
        self._clock = clock
        self._evictions = _EvictionCounter(clock)
        self.registry.register(self._evictions)
        self.dry_run = _DryRunMetrics()
        self.registry.register(self.dry_run)
        self._loop_seconds = self._histograms("loop", (), _LOOP_BUCKETS)
        self._strategy_seconds = self._histograms(
            "strategy", ("strategy", "profile"), _STRATEGY_BUCKETS
        )
        self._describe_build()
        self._held = self._gauge("held_pods", "Pods that the last cycle held back.", "cause")
        self._held_causes: set[str] = set()
        self._complaints = self._gauge("complaints", "Complaints left after the last cycle.")
        self._policy_valid = self._gauge("policy_valid", "1 if the policy loaded when last read.")
        self._last_cycle = self._gauge("last_cycle_timestamp_seconds", "When one last completed.")
        self.next_cycle_due = self._gauge(
            "next_cycle_due_timestamp_seconds", "By when the next cycle should have ended, or 0."
        )
        # Upstream's counter has a series for each node and namespace. Most never pass 1, and rate()
        # misses a series' first value, so alerts need this sum.
        self._eviction_sums = self._counter(
            "evictions", "Evictions tried, in all namespaces.", "result", "strategy", "profile"
        )
        self.landings = self._counter(
            "landings", "Replacements, by where they went.", "result", "strategy", "profile"
        )
        self._cycles = self._counter("cycles", "Cycles, by how they ended.", "result")
        self.brakes = self._counter("brakes", "Times that misses engaged the brake.")
        self.braked = self._gauge("braked", "1 if the brake was on when the last cycle ended.")
        self.oldest_release = self._gauge(
            "oldest_release_timestamp_seconds", "Since when a pod has been released, or 0."
        )
        self._policy_failures = self._counter("policy_load_failures", "Failed policy reads.")
        # A series that starts at 1 shows no increase, so an alert would miss the first failure.
        for result in get_args(CycleResult):
            self._cycles.labels(result)

    def eviction(self, result: str, strategy: str, profile: str, namespace: str, node: str) -> None:
        self._evictions.add((result, strategy, profile, namespace, node))
        if result in _EVICTION_RESULTS:
            self._eviction_sums.labels(result, strategy, profile).inc()

    def expect(self, strategy: str, profile: str) -> None:
        """Start a strategy's series at 0."""
        for result in _EVICTION_RESULTS:
            self._eviction_sums.labels(result, strategy, profile)
        for result in _LANDING_RESULTS:
            self.landings.labels(result, strategy, profile)

    def holds(self, pods_by_cause: Mapping[str, int]) -> None:
        """Export how many pods the last cycle held back, by cause and in all."""
        self._held_causes.update(pods_by_cause)
        for cause in self._held_causes:
            self._held.labels(cause).set(pods_by_cause.get(cause, 0))
        self._complaints.set(sum(pods_by_cause.values()))

    def strategy_duration(self, strategy: str, profile: str, seconds: float) -> None:
        for histogram in self._strategy_seconds:
            histogram.labels(strategy, profile).observe(seconds)

    def cycle(self, result: CycleResult, seconds: float) -> None:
        self._cycles.labels(result).inc()
        if result == "completed":
            self._last_cycle.set(self._clock())
            for histogram in self._loop_seconds:
                histogram.observe(seconds)

    def policy_read(self, *, valid: bool) -> None:
        self._policy_valid.set(valid)
        self._policy_failures.inc(not valid)

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"restow_{name}", meaning, labels, registry=self.registry)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"restow_{name}", meaning, labels, registry=self.registry)

    def _histograms(
        self, subject: str, labels: tuple[str, ...], buckets: tuple[float, ...]
    ) -> list[Histogram]:
        histogram = partial(Histogram, buckets=buckets, registry=self.registry)
        name, meaning = f"{subject}_duration_seconds", f"How long a {subject} took."
        return [histogram(f"{prefix}_{name}", meaning, labels) for prefix in _HISTOGRAM_PREFIXES]

    def _describe_build(self) -> None:
        labels = {
            "GoVersion": f"python{platform.python_version()}",
            "AppVersion": __version__.rpartition(".")[0],
            "DeschedulerVersion": f"restow-{__version__}",
            "GitBranch": "",
            "GitSha1": "",
        }
        build = Gauge("descheduler_build_info", "Versions.", labels, registry=self.registry)
        build.labels(**labels).set(1)
