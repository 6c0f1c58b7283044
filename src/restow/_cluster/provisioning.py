"""The records that say where a volume can be made, and how many a node can attach."""

from sys import intern
from typing import ClassVar

from msgspec import field

from restow._cluster import wire
from restow._cluster.placement import NodeTerm
from restow._cluster.quantity import Quantity, read_amounts
from restow._cluster.selectors import LabelSelector, Requirement, Selector
from restow._cluster.values import FrozenMap, Resources, SlimValue, Value, share


class StorageClass(Value, frozen=True, kw_only=True):
    name: str
    namespace: str = ""
    created: float
    is_default: bool
    provisioner: str
    waits_for_consumer: bool
    allowed_topologies: tuple[NodeTerm, ...] | None


class _ClassAnnotations(wire.Wire):
    default: str | None = wire.annotation("storageclass.kubernetes.io/is-default-class")
    beta_default: str | None = wire.annotation("storageclass.beta.kubernetes.io/is-default-class")


class _LabelValues(wire.Wire):
    key: str
    values: list[str]


class _Topology(wire.Wire):
    match_label_expressions: list[_LabelValues] | None = None


class WireStorageClass(wire.Wire):
    metadata: wire.AnnotatedMeta[_ClassAnnotations]
    provisioner: str = ""
    volume_binding_mode: str = ""
    allowed_topologies: list[_Topology] | None = None


def read_storage_class(written: WireStorageClass) -> StorageClass:
    annotations = written.metadata.annotations or _ClassAnnotations()
    terms = tuple(
        NodeTerm(Selector.all_of(Requirement(each.key, "In", tuple(each.values)) for each in rules))
        for topology in written.allowed_topologies or ()
        if (rules := topology.match_label_expressions)
    )
    return StorageClass(
        name=written.metadata.name,
        created=wire.seconds(written.metadata.creation_timestamp) or 0.0,
        is_default="true" in (annotations.default, annotations.beta_default),
        provisioner=written.provisioner,
        waits_for_consumer=written.volume_binding_mode == "WaitForFirstConsumer",
        allowed_topologies=terms if written.allowed_topologies else None,
    )


class CsiNode(Value, frozen=True):
    name: str
    limits: Resources  # by driver, the most volumes that the node can attach
    drivers: tuple[str, ...]
    namespace: str = ""


class _Allocatable(wire.Wire):
    count: int | None = None


class _NodeDriver(wire.Wire):
    name: str
    allocatable: _Allocatable | None = None


class _CsiNodeSpec(wire.Wire):
    drivers: list[_NodeDriver] | None = None


def read_csi_node(written: wire.Object[_CsiNodeSpec]) -> CsiNode:
    installed = (written.spec and written.spec.drivers) or ()
    limits = {
        driver.name: max(0, min(driver.allocatable.count, 2**31))
        for driver in installed
        if driver.allocatable and driver.allocatable.count is not None
    }
    drivers = tuple(driver.name for driver in installed)
    return CsiNode(written.metadata.name, share(FrozenMap(limits)), share(drivers))


class CsiDriver(Value, frozen=True):
    name: str
    reports_capacity: bool
    must_be_installed: bool
    namespace: str = ""


class _DriverSpec(wire.Wire):
    storage_capacity: bool | None = None
    prevent_pod_scheduling_if_missing: bool | None = None


def read_csi_driver(written: wire.Object[_DriverSpec]) -> CsiDriver:
    spec = written.spec or _DriverSpec()
    must_be_installed = bool(spec.prevent_pod_scheduling_if_missing)
    return CsiDriver(written.metadata.name, bool(spec.storage_capacity), must_be_installed)


class StorageCapacity(Value, frozen=True):
    namespace: str
    name: str
    storage_class: str
    nodes: Selector
    largest_bytes: int | None
    free_bytes: int


class WireStorageCapacity(wire.Wire):
    metadata: wire.Meta
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: Quantity | None = None
    maximum_volume_size: Quantity | None = None


def read_storage_capacity(written: WireStorageCapacity) -> StorageCapacity:
    meta, largest = written.metadata, written.maximum_volume_size
    largest = written.capacity if largest is None else largest
    return StorageCapacity(
        meta.namespace or "default",
        meta.name,
        written.storage_class_name,
        Selector.of(written.node_topology),
        None if largest is None else read_amounts({"storage": largest})["storage"],
        read_amounts({"storage": written.capacity or 0})["storage"],
    )


class Attachment(SlimValue, frozen=True):
    namespace: ClassVar[str] = ""

    name: str
    node: str
    driver: str
    volume_name: str


class _AttachmentSource(wire.Wire):
    persistent_volume_name: str | None = None


class _AttachmentSpec(wire.Wire):
    attacher: str = ""
    node_name: str = ""
    source: _AttachmentSource = field(default_factory=_AttachmentSource)


class WireAttachment(wire.Wire):
    metadata: wire.Meta
    spec: _AttachmentSpec


def read_attachment(written: WireAttachment) -> Attachment:
    spec = written.spec
    named = spec.node_name, spec.attacher, spec.source.persistent_volume_name or ""
    return Attachment(written.metadata.name, *map(intern, named))
