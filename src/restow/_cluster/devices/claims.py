"""The records of ResourceClaims and their templates. No driver's configuration is read."""

from sys import intern

from msgspec import field

from restow._cluster import wire
from restow._cluster.devices.offers import DeviceId, Reach, WireSelector, read_selectors
from restow._cluster.placement import Toleration, read_node_terms
from restow._cluster.quantity import read_millis
from restow._cluster.selectors import EVERYTHING
from restow._cluster.values import (
    FrozenMap,
    Resources,
    SlimValue,
    Value,
    once_for_equal_input,
    share,
)

CLAIM, TEMPLATE = "ResourceClaim", "ResourceClaimTemplate"

# An entry of `reservedFor`, as a name and a UID. The name is empty unless the entry is a pod.
Consumer = tuple[str, str]


class DeviceKind(Value, frozen=True):
    """What a request demands of each device: its class, selectors, tolerations and capacity."""

    device_class: str
    selectors: tuple[str, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    capacity: Resources = field(default_factory=FrozenMap)

    def __str__(self) -> str:
        return f"devices of the class {self.device_class}"


class Option(Value, frozen=True):
    """One way to meet a request. Its name is `request`, or `request/subrequest`."""

    name: str
    kind: DeviceKind
    count: int | None  # None for the allocation mode `All`
    admin: bool = False


class Constraint(Value, frozen=True):
    attribute: str  # its `matchAttribute`, or "" for any other kind of constraint
    requests: tuple[str, ...]

    def covers(self, option: Option) -> bool:
        names = self.requests
        return not names or option.name in names or option.name.partition("/")[0] in names


class ClaimSpec(Value, frozen=True):
    requests: tuple[tuple[Option, ...], ...]  # each request's options, in order of preference
    constraints: tuple[Constraint, ...] = ()


class Allocated(SlimValue, frozen=True):
    request: str
    device: DeviceId
    admin: bool = False
    share: Resources | None = None  # what it consumes of a device that others may use too


class Allocation(SlimValue, frozen=True):
    devices: tuple[Allocated, ...]
    reach: Reach


class DeviceClaim(SlimValue, frozen=True):
    namespace: str
    name: str
    spec: ClaimSpec
    allocation: Allocation | None = None
    consumers: tuple[Consumer, ...] = ()
    owner_uid: str = ""
    terminating: bool = False


class ClaimTemplate(Value, frozen=True):
    namespace: str
    name: str
    spec: ClaimSpec


class _Option(wire.Wire):
    name: str = ""
    device_class_name: str = ""
    selectors: list[WireSelector] | None = None
    allocation_mode: str = ""
    count: int = 0
    admin_access: bool = False
    tolerations: list[wire.TolerationSpec] | None = None
    capacity: wire.Requested | None = None


class _Request(wire.Wire):
    name: str = ""
    exactly: _Option | None = None
    first_available: list[_Option] | None = None


class _Constraint(wire.Wire):
    requests: list[str] | None = None
    match_attribute: str = ""


class _Wanted(wire.Wire):
    requests: list[_Request] | None = None
    constraints: list[_Constraint] | None = None


class _Spec(wire.Wire):
    devices: _Wanted = field(default_factory=_Wanted)


class _TemplateSpec(wire.Wire):
    spec: _Spec = field(default_factory=_Spec)


class _Result(wire.Wire):
    request: str = ""
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False
    share_id: str = field(default="", name="shareID")
    consumed_capacity: wire.Quantities | None = None


class _Results(wire.Wire):
    results: list[_Result] | None = None


class _Allocation(wire.Wire):
    devices: _Results = field(default_factory=_Results)
    node_selector: wire.NodeSelector | None = None


class _Consumer(wire.Wire):
    resource: str = ""
    name: str = ""
    uid: str = ""


class _Status(wire.Wire):
    allocation: _Allocation | None = None
    reserved_for: list[_Consumer] | None = None


class WireDeviceClaim(wire.Wire):
    metadata: wire.Meta
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


def read_claim(written: WireDeviceClaim) -> DeviceClaim:
    meta, status = written.metadata, written.status
    owner, users = wire.controller_of(meta.owner_references), status.reserved_for or ()
    return DeviceClaim(
        intern(meta.namespace or "default"),
        intern(meta.name),
        _spec(written.spec.devices),
        _allocation(status.allocation) if status.allocation else None,
        tuple((each.name if each.resource == "pods" else "", intern(each.uid)) for each in users),
        intern(owner.uid) if owner else "",
        meta.deletion_timestamp is not None,
    )


def read_template(written: wire.Object[_TemplateSpec]) -> ClaimTemplate:
    meta, spec = written.metadata, written.spec or _TemplateSpec()
    return ClaimTemplate(meta.namespace or "default", meta.name, _spec(spec.spec.devices))


@once_for_equal_input
def _spec(written: _Wanted) -> ClaimSpec:
    rules = written.constraints or ()
    constraints = (Constraint(each.match_attribute, tuple(each.requests or ())) for each in rules)
    return share(ClaimSpec(tuple(map(_options, written.requests or ())), tuple(constraints)))


def _options(request: _Request) -> tuple[Option, ...]:
    if request.exactly:
        return (_option(request.name, request.exactly),)
    if not request.first_available:
        raise ValueError(f"the request {request.name} has neither exactly nor firstAvailable")
    return tuple(_option(f"{request.name}/{each.name}", each) for each in request.first_available)


def _option(name: str, written: _Option) -> Option:
    if (mode := written.allocation_mode) not in ("", "ExactCount", "All"):
        raise ValueError(f'"{mode}" is not an allocationMode; use ExactCount or All')
    if written.count < 0:
        raise ValueError(f"the count of the request {name} is negative")
    kind = DeviceKind(
        written.device_class_name,
        read_selectors(written.selectors),
        tuple(Toleration(t.key, t.operator, t.value, t.effect) for t in written.tolerations or ()),
        read_millis(written.capacity.requests if written.capacity else None),
    )
    return Option(name, kind, None if mode == "All" else written.count or 1, written.admin_access)


def _allocation(written: _Allocation) -> Allocation:
    devices = tuple(
        Allocated(
            intern(each.request),
            (intern(each.driver), intern(each.pool), intern(each.device)),
            each.admin_access,
            read_millis(each.consumed_capacity) if each.share_id else None,
        )
        for each in written.devices.results or ()
    )
    terms = read_node_terms(written.node_selector)
    if terms and len(terms) == 1 and terms[0].labels == EVERYTHING and len(terms[0].names) == 1:
        (rule,) = terms[0].names
        if rule.operator == "In":
            return Allocation(devices, share(Reach(intern(rule.values[0]))))
    return Allocation(devices, share(Reach(terms=terms)))
