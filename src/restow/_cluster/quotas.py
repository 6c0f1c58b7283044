"""ResourceQuotas and LimitRanges: what a namespace allows a new pod. Amounts are thousandths."""

from msgspec import field

from restow._cluster import wire
from restow._cluster.quantity import read_millis
from restow._cluster.values import FrozenMap, Resources, Value


class Scope(Value, frozen=True, rename="camel"):
    scope_name: str = ""
    operator: str = "Exists"
    values: tuple[str, ...] | None = None


class Quota(Value, frozen=True):
    namespace: str
    name: str
    hard: Resources
    used: Resources
    scopes: tuple[Scope, ...]
    arriving: Resources = field(default_factory=FrozenMap)  # what planned replacements will use


class _ScopeSelector(wire.Wire):
    match_expressions: list[Scope] | None = None


class _QuotaSpec(wire.Wire):
    hard: wire.Quantities | None = None
    scopes: list[str] | None = None
    scope_selector: _ScopeSelector = field(default_factory=_ScopeSelector)


class _QuotaStatus(wire.Wire):
    hard: wire.Quantities | None = None
    used: wire.Quantities | None = None


class WireQuota(wire.Wire):
    metadata: wire.Meta
    spec: _QuotaSpec = field(default_factory=_QuotaSpec)
    status: _QuotaStatus = field(default_factory=_QuotaStatus)


def read_quota(written: WireQuota) -> Quota:
    meta, spec, status = written.metadata, written.spec, written.status
    return Quota(
        meta.namespace or "default",
        meta.name,
        # Admission reads the status, which follows the spec within moments.
        read_millis(spec.hard or status.hard),
        read_millis(status.used),
        (*map(Scope, spec.scopes or ()), *(spec.scope_selector.match_expressions or ())),
    )


class Bounds(Value, frozen=True):
    """One item of a LimitRange, for each `Container` or for the whole `Pod`."""

    type: str
    min: Resources
    max: Resources
    max_ratio: Resources  # of a limit to its request
    default_limits: Resources
    default_requests: Resources


class LimitRange(Value, frozen=True):
    namespace: str
    name: str
    bounds: tuple[Bounds, ...]


class _RangeItem(wire.Wire):
    type: str = ""
    min: wire.Quantities | None = None
    max: wire.Quantities | None = None
    max_limit_request_ratio: wire.Quantities | None = None
    default: wire.Quantities | None = None
    default_request: wire.Quantities | None = None


class _RangeSpec(wire.Wire):
    limits: list[_RangeItem] | None = None


def read_limit_range(written: wire.Object[_RangeSpec]) -> LimitRange:
    meta, spec = written.metadata, written.spec or _RangeSpec()
    items = (each for each in spec.limits or () if each.type in ("Container", "Pod"))
    return LimitRange(meta.namespace or "default", meta.name, tuple(map(_bounds, items)))


def _bounds(item: _RangeItem) -> Bounds:
    # The API server fills in a container's defaults like this, but a file may lack them.
    limits = (item.max or {}) | (item.default or {})
    requests = (item.min or {}) | limits | (item.default_request or {})
    if item.type == "Pod":
        limits = requests = {}
    written = (item.min, item.max, item.max_limit_request_ratio, limits, requests)
    return Bounds(item.type, *map(read_millis, written))
