"""The small records: namespaces, priority classes, Services and disruption budgets."""

from typing import Protocol

from msgspec import field

from restow._cluster import wire
from restow._cluster.selectors import NOTHING, LabelSelector, Selector
from restow._cluster.shape import read_labels
from restow._cluster.values import Labels, Value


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


class Namespace(Value, frozen=True):
    name: str
    labels: Labels
    namespace: str = ""


class WireNamespace(wire.Wire):
    metadata: wire.Meta


def read_namespace(written: WireNamespace) -> Namespace:
    return Namespace(written.metadata.name, read_labels(written.metadata.labels))


class PriorityClass(Value, frozen=True):
    name: str
    value: int
    namespace: str = ""


class WirePriorityClass(wire.Wire):
    metadata: wire.Meta
    value: int = 0


def read_priority_class(written: WirePriorityClass) -> PriorityClass:
    return PriorityClass(written.metadata.name, written.value)


class Service(Value, frozen=True):
    namespace: str
    name: str
    selector: Selector


class _ServiceSpec(wire.Wire):
    selector: dict[str, str] | None = None


class WireService(wire.Wire):
    metadata: wire.Meta
    spec: _ServiceSpec = field(default_factory=_ServiceSpec)


def read_service(written: WireService) -> Service:
    meta, labels = written.metadata, written.spec.selector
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


class _BudgetSpec(wire.Wire):
    selector: LabelSelector | None = None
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


_NOBODY: frozenset[str] = frozenset()


def read_budget(written: WireBudget) -> Budget:
    meta, status = written.metadata, written.status
    return Budget(
        namespace=meta.namespace or "default",
        name=meta.name,
        selector=Selector.of(written.spec.selector),
        allowed=status.disruptions_allowed,
        healthy=status.current_healthy,
        desired_healthy=status.desired_healthy,
        stale=status.observed_generation < meta.generation,
        always_allows_unhealthy=written.spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
        disrupted_pods=frozenset(status.disrupted_pods) if status.disrupted_pods else _NOBODY,
    )
