"""The small records: namespaces, priority classes, Services, budgets, network policies, HPAs."""

import math
from contextlib import suppress
from typing import Protocol

from msgspec import field

from restow._base.clock import format_time, parse_time
from restow._cluster import wire
from restow._cluster.selectors import NOTHING, LabelSelector, Selector
from restow._cluster.shape import read_labels
from restow._cluster.values import Labels, Value

PAUSED = "restow/paused"
PAUSE_REASON = "restow/pause-reason"
SYSTEM_PRIORITIES = {
    "system-cluster-critical": 2_000_000_000,
    "system-node-critical": 2_000_001_000,
}


class Record(Protocol):
    @property
    def namespace(self) -> str: ...

    @property
    def name(self) -> str: ...


class Unreadable(Value, frozen=True):
    """An object, other than a pod or a node, that the model can't understand."""

    namespace: str
    name: str
    problem: str


class Pause(Value, frozen=True):
    until: float = math.inf
    reason: str = ""

    def __str__(self) -> str:
        """Return the end time and the reason, as text that can follow the word "paused"."""
        end = f" until {format_time(self.until)}" if self.until < math.inf else ""
        return end + (f": {self.reason}" if self.reason else "")


class Namespace(Value, frozen=True):
    name: str
    labels: Labels
    namespace: str = ""
    pause: Pause | None = None


class _NamespaceAnnotations(wire.Wire):
    paused: str | None = wire.annotation(PAUSED)
    reason: str | None = wire.annotation(PAUSE_REASON)


class WireNamespace(wire.Wire):
    metadata: wire.AnnotatedMeta[_NamespaceAnnotations]


def read_namespace(written: WireNamespace) -> Namespace:
    meta, notes = written.metadata, written.metadata.annotations
    pause = None
    # A timestamp says when the pause ends. Any other value but `false` pauses without end.
    if notes and notes.paused is not None and notes.paused.strip().lower() != "false":
        pause = Pause(reason=notes.reason or "")
        with suppress(ValueError):
            pause = Pause(parse_time(notes.paused.strip()), pause.reason)
    return Namespace(meta.name, read_labels(meta.labels), pause=pause)


class PriorityClass(Value, frozen=True):
    name: str
    value: int
    namespace: str = ""
    is_default: bool = False
    may_preempt: bool = True


class WirePriorityClass(wire.Wire):
    metadata: wire.Meta
    value: int = 0
    global_default: bool = False
    preemption_policy: str | None = None


def read_priority_class(written: WirePriorityClass) -> PriorityClass:
    name, may_preempt = written.metadata.name, written.preemption_policy != "Never"
    return PriorityClass(name, written.value, "", written.global_default, may_preempt)


class Service(Value, frozen=True):
    namespace: str
    name: str
    selector: Selector


class _ServiceSpec(wire.Wire):
    selector: dict[str, str] | None = None


def read_service(written: wire.Object[_ServiceSpec]) -> Service:
    meta, labels = written.metadata, written.spec and written.spec.selector
    selector = Selector.equal_to(labels) if labels else NOTHING
    return Service(meta.namespace or "default", meta.name, selector)


class Budget(Value, frozen=True, kw_only=True):
    """A PodDisruptionBudget, as the Eviction API reads it."""

    namespace: str
    name: str
    selector: Selector
    allowed: int
    healthy: int
    desired_healthy: int
    stale: bool  # its controller has not yet seen its latest spec
    always_allows_unhealthy: bool
    disrupted_pods: frozenset[str]
    means_never: bool = False  # it allows no eviction, however many replicas there are
    min_available: int | str | None = None
    max_unavailable: int | str | None = None


class _BudgetSpec(wire.Wire):
    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str | None = None


class _BudgetStatus(wire.Wire):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    disrupted_pods: dict[str, str] | None = None


class WireBudget(wire.Wire):
    metadata: wire.Meta
    spec: _BudgetSpec = field(default_factory=_BudgetSpec)
    status: _BudgetStatus = field(default_factory=_BudgetStatus)


_NO_PODS: frozenset[str] = frozenset()


def read_budget(written: WireBudget) -> Budget:
    meta, spec, status = written.metadata, written.spec, written.status
    return Budget(
        namespace=meta.namespace or "default",
        name=meta.name,
        selector=Selector.of(spec.selector),
        allowed=status.disruptions_allowed,
        healthy=status.current_healthy,
        desired_healthy=status.desired_healthy,
        stale=status.observed_generation < meta.generation,
        always_allows_unhealthy=spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
        disrupted_pods=frozenset(status.disrupted_pods) if status.disrupted_pods else _NO_PODS,
        means_never=spec.max_unavailable in wire.ZERO_VALUES or spec.min_available == "100%",
        min_available=spec.min_available,
        max_unavailable=spec.max_unavailable,
    )


class NetworkPolicy(Value, frozen=True):
    namespace: str
    name: str
    same_namespace: tuple[Selector, ...]  # its own podSelector, and peers in its namespace
    any_namespace: tuple[Selector, ...]  # peers that have a namespaceSelector


class _Peer(wire.Wire):
    pod_selector: LabelSelector | None = None
    namespace_selector: wire.Present | None = None


class _TrafficRule(wire.Wire):
    sources: list[_Peer] | None = field(default=None, name="from")
    to: list[_Peer] | None = None


class _NetworkPolicySpec(wire.Wire):
    pod_selector: LabelSelector | None = None
    ingress: list[_TrafficRule] | None = None
    egress: list[_TrafficRule] | None = None


def read_network_policy(written: wire.Object[_NetworkPolicySpec]) -> NetworkPolicy:
    meta, spec = written.metadata, written.spec or _NetworkPolicySpec()
    rules = (*(spec.ingress or ()), *(spec.egress or ()))
    peers = [peer for rule in rules for peer in rule.sources or rule.to or () if peer.pod_selector]
    local = (spec.pod_selector, *(it.pod_selector for it in peers if not it.namespace_selector))
    remote = (it.pod_selector for it in peers if it.namespace_selector)
    selectors = (tuple(map(Selector.of, side)) for side in (local, remote))
    return NetworkPolicy(meta.namespace or "default", meta.name, *selectors)


class PodAutoscaler(Value, frozen=True):
    """A HorizontalPodAutoscaler."""

    namespace: str
    name: str
    target: str  # Kind/name
    surge_metric: str  # a metric on which one extra pod would make it scale up, if it has one


class _ScaleTarget(wire.Wire):
    kind: str = ""
    name: str = ""


class _MetricTarget(wire.Wire):
    type: str = ""


class _WholeMetric(wire.Wire):
    target: _MetricTarget | None = None


class _ScaleMetric(wire.Wire):
    object: _WholeMetric | None = None
    external: _WholeMetric | None = None
    resource: wire.NameOnly | None = None
    container_resource: wire.NameOnly | None = None


class _PodAutoscalerSpec(wire.Wire):
    scale_target_ref: _ScaleTarget
    metrics: list[_ScaleMetric] | None = None


class WirePodAutoscaler(wire.Wire):
    metadata: wire.Meta
    spec: _PodAutoscalerSpec


def read_pod_autoscaler(written: WirePodAutoscaler) -> PodAutoscaler:
    meta, target = written.metadata, written.spec.scale_target_ref
    metric = next(filter(None, map(_surge_metric, written.spec.metrics or ())), "")
    namespace = meta.namespace or "default"
    return PodAutoscaler(namespace, meta.name, f"{target.kind}/{target.name}", metric)


def _surge_metric(metric: _ScaleMetric) -> str:
    """Name the metric if an extra pod raises the desired replicas, as with memory or a Value."""
    resource, whole = metric.resource or metric.container_resource, metric.object or metric.external
    if resource and resource.name == "memory":
        return "memory"
    return "a Value target" if whole and whole.target and whole.target.type == "Value" else ""


class DaemonSet(Value, frozen=True):
    """Holds only the selector, which tells whether the DaemonSet would adopt a released pod."""

    namespace: str
    name: str
    selector: Selector


class _DaemonSetSpec(wire.Wire):
    selector: LabelSelector | None = None


def read_daemon_set(written: wire.Object[_DaemonSetSpec]) -> DaemonSet:
    meta, spec = written.metadata, written.spec or _DaemonSetSpec()
    return DaemonSet(meta.namespace or "default", meta.name, Selector.of(spec.selector))
