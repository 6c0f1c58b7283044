"""LoadAware, from Volcano: move pods off nodes whose measured usage is too high."""

from collections.abc import Callable, Iterator
from typing import Annotated

from msgspec import Meta, field

from restow._cluster.load.source import (
    PROMQL_DURATION,
    UNSET,
    LoadApi,
    Source,
    promql_seconds,
    url_problems,
)
from restow._cluster.pod import Pod
from restow._cluster.quantity import CPU, MEMORY
from restow._cluster.selectors import EVERYTHING, LabelSelector, Selector, parse_selector
from restow._config.problems import Problem, Severity
from restow._policy.args import (
    EvictableNamespaces,
    Section,
    label_selector_problems,
    node_selector_problems,
    threshold_pair_problems,
)
from restow._policy.evictor import PriorityThreshold
from restow._strategies.framework.strategy import Strategy, Survey
from restow._strategies.framework.view import View, resolve_threshold
from restow._strategies.utilization.load_gauge import LoadGauge
from restow._strategies.utilization.load_relief import relieve_load, skipped
from restow._strategies.utilization.relief import ReliefArgs

METRICS_TYPES = ("prometheus", "prometheus_adaptor")
# Not a Literal: Volcano runs a policy with no type, as it ships one, or with a wrong type.
MetricsType = Annotated[str, Meta(extra_json_schema={"enum": list(METRICS_TYPES)})]
# Percentages of cpu and memory, and a count of pods.
LoadThresholds = dict[str, Annotated[float, Meta(ge=0)]]


class MetricsBackend(Section, frozen=True, kw_only=True):
    """Says where LoadAware reads real usage."""

    type: MetricsType = ""
    address: str = ""

    def problems(self) -> Iterator[Problem]:
        if self.type and self.type not in METRICS_TYPES:
            message = f'"{self.type}" is not a metrics source; write {" or ".join(METRICS_TYPES)}'
            yield Problem("type", message, Severity.MISTAKE)
        if self.type == "prometheus":
            yield from url_problems("address", self.address)


class LoadAware(Strategy, frozen=True, kw_only=True):
    """Move pods off nodes whose real usage is above `targetThresholds`."""

    extension_point = "balance"

    thresholds: LoadThresholds = field(default_factory=dict)
    """Both are required. `cpu` and `memory` are percentages, and `pods` is a count."""
    target_thresholds: LoadThresholds = field(default_factory=dict)
    """Both are required. `cpu` and `memory` are percentages, and `pods` is a count."""
    use_deviation_thresholds: bool = False
    """The thresholds are distances below and above the mean of the nodes."""
    number_of_nodes: int = 0
    """It acts only when more than this many nodes are under `thresholds`."""
    evictable_namespaces: EvictableNamespaces = EvictableNamespaces()
    """Pods of the namespaces in `exclude` count towards usage, but don't move."""
    metrics: MetricsBackend = MetricsBackend()
    """Its `type` is `prometheus`, which needs an `address`, or `prometheus_adaptor`."""
    duration: str = "2m"
    """Prometheus averages usage over this time."""
    node_fit: bool = False
    """This changes nothing, since a pod always has to fit a node within the target."""
    node_selector: str = ""
    """Only these nodes give or take pods."""
    # Volcano reads none of the next six. The first three protect more pods, so they are applied.
    ignore_pvc_pods: bool = False
    """This protects pods as it does on DefaultEvictor."""
    label_selector: LabelSelector | None = None
    """Only pods with matching labels may move."""
    priority_threshold: PriorityThreshold = PriorityThreshold()
    """This protects pods as it does on DefaultEvictor."""
    # These would evict pods that Volcano spares today, so they are reported instead.
    evict_local_storage_pods: bool = False
    """This is ignored and reported. Set it on DefaultEvictor."""
    evict_system_critical_pods: bool = False
    """This is ignored and reported. Set it on DefaultEvictor."""
    evict_failed_bare_pods: bool = False
    """This is ignored and reported. Set it on DefaultEvictor."""

    def problems(self) -> Iterator[Problem]:
        yield from threshold_pair_problems(
            self.thresholds, self.target_thresholds, deviation=self.use_deviation_thresholds
        )
        yield from _resource_problems("thresholds", self.thresholds)
        yield from _resource_problems("targetThresholds", self.target_thresholds)
        yield from node_selector_problems(self.node_selector)
        yield from label_selector_problems("labelSelector", self.label_selector)
        if not (PROMQL_DURATION.fullmatch(self.duration) and promql_seconds(self.duration)):
            yield Problem("duration", f'"{self.duration}" is not a PromQL duration such as 2m')
        if not self.metrics.type:
            message = f"no metrics source is set; write {' or '.join(METRICS_TYPES)}"
            yield Problem("metrics.type", message, Severity.ADVICE)
        lifted = {
            "evictLocalStoragePods": self.evict_local_storage_pods,
            "evictSystemCriticalPods": self.evict_system_critical_pods,
            "evictFailedBarePods": self.evict_failed_bare_pods,
        }
        for key in (key for key, is_on in lifted.items() if is_on):
            yield Problem(key, "has no effect here; set it on DefaultEvictor", Severity.MISTAKE)

    def load_source(self) -> Source:
        if self.metrics.type == "prometheus":
            return Source(LoadApi.PROMETHEUS, self.metrics.address, promql_seconds(self.duration))
        return Source(LoadApi.ADAPTER) if self.metrics.type == "prometheus_adaptor" else UNSET

    def start(self, view: View) -> Survey:
        source = self.load_source()
        if source == UNSET:
            why = f"no metrics source is set; set metrics.type to {' or '.join(METRICS_TYPES)}"
            dumped = view.state.loads.attached.get(source)
            if dumped is None or dumped.failure:
                return skipped(view, self.name, why)
            message = f"{self.name} goes by the snapshot's metrics, but a run would skip it: {why}"
            view.warn("NoMetricsSource", message)
        # For Volcano, a deviation of 0 below the mean turns that resource off.
        from_mean = self.use_deviation_thresholds
        low = {name: value for name, value in self.thresholds.items() if value or not from_mean}
        args = ReliefArgs(
            strategy=self.name,
            low=low,
            target={resource: self.target_thresholds[resource] for resource in low},
            from_mean=from_mean,
            more_idle_nodes_than=self.number_of_nodes,
            may_move=self._scope(view),
            unbounded=tuple(resource for resource in (CPU, MEMORY) if resource not in low),
        )
        gauge = LoadGauge(view.state, source, parse_selector(self.node_selector), counts_pods=True)
        return relieve_load(view, gauge, args)

    def _scope(self, view: View) -> Callable[[Pod], bool]:
        selector = Selector.of(self.label_selector) if self.label_selector else EVERYTHING
        threshold = resolve_threshold(view.state, self.priority_threshold)

        def may_move(pod: Pod) -> bool:
            shape = pod.shape
            return (
                self.evictable_namespaces.admits(shape.namespace)
                and selector.matches(shape.labels)
                and not (self.ignore_pvc_pods and shape.volumes.claims)
                and (threshold is None or shape.priority is None or shape.priority < threshold)
            )

        return may_move


def _resource_problems(key: str, thresholds: LoadThresholds) -> Iterator[Problem]:
    for resource, value in thresholds.items():
        if resource not in ("cpu", "memory", "pods"):
            yield Problem(f"{key}.{resource}", "LoadAware measures only cpu, memory and pods")
        elif resource != "pods" and value > 100:
            yield Problem(f"{key}.{resource}", f"{value:g} is not a percentage from 0 to 100")
