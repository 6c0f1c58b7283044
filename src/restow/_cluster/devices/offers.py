"""The records of DeviceClasses, ResourceSlices and DeviceTaintRules. Amounts are thousandths."""

from sys import intern
from typing import ClassVar

from msgspec import field

from restow._cluster import wire
from restow._cluster.placement import NodeTerm, Taint, read_node_terms
from restow._cluster.quantity import Quantity, parse_millis
from restow._cluster.values import FrozenMap, Resources, SlimValue, Value, share

CLASS, SLICE, TAINT_RULE = "DeviceClass", "ResourceSlice", "DeviceTaintRule"

DeviceId = tuple[str, str, str]  # the driver, the pool and the device's name


class _Cel(wire.Wire):
    expression: str = ""


class WireSelector(wire.Wire):
    cel: _Cel | None = None


def read_selectors(written: list[WireSelector] | None) -> tuple[str, ...]:
    """Return the CEL expressions. A selector that isn't CEL becomes "", which fails to compile."""
    return tuple(intern(each.cel.expression) if each.cel else "" for each in written or ())


class DeviceClass(Value, frozen=True):
    namespace: ClassVar[str] = ""

    name: str
    selectors: tuple[str, ...]
    extended_resource: str
    created: float


class _ClassSpec(wire.Wire):
    selectors: list[WireSelector] | None = None
    extended_resource_name: str = ""


def read_class(written: wire.Object[_ClassSpec]) -> DeviceClass:
    meta, spec = written.metadata, written.spec or _ClassSpec()
    created = wire.seconds(meta.creation_timestamp) or 0.0
    return DeviceClass(
        meta.name, read_selectors(spec.selectors), spec.extended_resource_name, created
    )


class Reach(SlimValue, frozen=True):
    """Where a device can be used: on one node, on those that match a term, or else everywhere."""

    node: str = ""
    terms: tuple[NodeTerm, ...] | None = None


class Attribute(SlimValue, frozen=True, omit_defaults=True):
    """A device's attribute. Each type has its own field, so values of two types never match."""

    number: int | None = field(default=None, name="int")
    flag: bool | None = field(default=None, name="bool")
    string: str | None = None
    version: str | None = None


class Capacity(Value, frozen=True):
    """One capacity of a device, with the policy by which requests for it are rounded up."""

    amount: int
    default: int | None = None
    valid: tuple[int, ...] = ()
    least: int | None = None
    most: int | None = None
    step: int | None = None


class Device(SlimValue, frozen=True, kw_only=True):
    name: str
    attributes: FrozenMap[Attribute]  # a name without a domain is in the driver's
    capacity: FrozenMap[Capacity]
    reach: Reach | None  # only where the slice leaves it to each device
    counters: Resources  # what it consumes of its pool, by `set/counter`
    taints: tuple[Taint, ...]
    shareable: bool
    binds_to_node: bool
    has_binding_conditions: bool


class ResourceSlice(SlimValue, frozen=True, kw_only=True):
    namespace: ClassVar[str] = ""

    name: str
    driver: str
    pool: str
    generation: int
    slice_count: int
    reach: Reach | None  # None if each device has its own
    counters: Resources
    devices: tuple[Device, ...]


class _Reaching(wire.Wire):
    node_name: str = ""
    node_selector: wire.NodeSelector | None = None
    all_nodes: bool = False

    def reach(self) -> Reach | None:
        if not (self.node_name or self.node_selector or self.all_nodes):
            return None
        return Reach(intern(self.node_name), share(read_node_terms(self.node_selector)))


class _Amount(wire.Wire):
    value: Quantity = 0


class _Range(wire.Wire):
    min: Quantity | None = None
    max: Quantity | None = None
    step: Quantity | None = None


class _RequestPolicy(wire.Wire):
    default: Quantity | None = None
    valid_values: list[Quantity] | None = None
    valid_range: _Range | None = None


class _Capacity(_Amount):
    request_policy: _RequestPolicy | None = None


class _CounterSet(wire.Wire):
    name: str = ""  # in a slice
    counter_set: str = ""  # in a device
    counters: dict[str, _Amount] | None = None


class _Device(_Reaching):
    name: str = ""
    attributes: dict[str, Attribute] | None = None
    capacity: dict[str, _Capacity] | None = None
    consumes_counters: list[_CounterSet] | None = None
    taints: tuple[Taint, ...] | None = None
    allow_multiple_allocations: bool = False
    binds_to_node: bool = False
    binding_conditions: list[str] | None = None
    basic: wire.Present | None = None  # v1beta1 nests the fields above under this key


class _Pool(wire.Wire):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 0


class _SliceSpec(_Reaching):
    driver: str = ""
    pool: _Pool = field(default_factory=_Pool)
    devices: list[_Device] | None = None
    shared_counters: list[_CounterSet] | None = None


def read_slice(written: wire.Object[_SliceSpec]) -> ResourceSlice:
    spec = written.spec or _SliceSpec()
    return ResourceSlice(
        name=written.metadata.name,
        driver=intern(spec.driver),
        pool=intern(spec.pool.name),
        generation=spec.pool.generation,
        slice_count=spec.pool.resource_slice_count,
        reach=spec.reach(),
        counters=_counters(spec.shared_counters),
        devices=tuple(map(_device, spec.devices or ())),
    )


def _device(written: _Device) -> Device:
    if written.basic:
        raise ValueError("it is not in the form of resource.k8s.io/v1")
    attributes, capacity = (written.attributes or {}).items(), (written.capacity or {}).items()
    return Device(
        name=intern(written.name),
        attributes=FrozenMap({intern(name): share(each) for name, each in attributes}),
        capacity=share(FrozenMap({name: _capacity(each) for name, each in capacity})),
        reach=written.reach(),
        counters=_counters(written.consumes_counters),
        taints=share(written.taints or ()),
        shareable=written.allow_multiple_allocations,
        binds_to_node=written.binds_to_node,
        has_binding_conditions=bool(written.binding_conditions),
    )


def _capacity(written: _Capacity) -> Capacity:
    if (policy := written.request_policy) is None:
        return Capacity(parse_millis(written.value))
    bounds = policy.valid_range or _Range()
    default, *limits = (
        None if each is None else parse_millis(each)
        for each in (policy.default, bounds.min, bounds.max, bounds.step)
    )
    valid = tuple(map(parse_millis, policy.valid_values or ()))
    return Capacity(parse_millis(written.value), default, valid, *limits)


def _counters(sets: list[_CounterSet] | None) -> Resources:
    amounts = {
        f"{each.name or each.counter_set}/{name}": parse_millis(amount.value)
        for each in sets or ()
        for name, amount in (each.counters or {}).items()
    }
    return share(FrozenMap(amounts))


class TaintRule(Value, frozen=True):
    namespace: ClassVar[str] = ""

    name: str
    devices: DeviceId | None  # an empty part is a wildcard, and None selects no device
    taint: Taint

    def selects(self, device: DeviceId) -> bool:
        wanted = self.devices
        return wanted is not None and all(a in ("", b) for a, b in zip(wanted, device, strict=True))


class _RuleSelector(wire.Wire):
    driver: str = ""
    pool: str = ""
    device: str = ""


class _RuleSpec(wire.Wire):
    device_selector: _RuleSelector | None = None
    taint: Taint | None = None


def read_taint_rule(written: wire.Object[_RuleSpec]) -> TaintRule:
    spec = written.spec or _RuleSpec()
    chosen = spec.device_selector
    devices = (chosen.driver, chosen.pool, chosen.device) if chosen else None
    return TaintRule(written.metadata.name, devices, spec.taint or Taint())
