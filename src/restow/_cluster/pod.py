"""The pod record. It holds what differs between replicas, which share everything else: a Shape."""

import sys
from array import array
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

import msgspec
from msgspec import field
from msgspec.structs import replace

from restow._cluster import wire
from restow._cluster.quantity import CPU, MEMORY, read_millis, to_amount
from restow._cluster.requests import Footprint, Granted, Resize, footprint, largest
from restow._cluster.selectors import INDEX_LABELS
from restow._cluster.shape import (
    NO_ANNOTATIONS,
    Annotations,
    Shape,
    common_labels,
    copies_own_labels,
    read_claims,
    read_shape,
)
from restow._cluster.values import FrozenMap, Value, once_for_equal_input, share

FINISHED = frozenset({"Succeeded", "Failed"})


class Condition(Value, frozen=True):
    type: str
    status: str
    reason: str


class StoppedContainer(Value, frozen=True):
    """A container that is not running. `group` is `app`, `init` or `ephemeral`."""

    group: str
    reason: str
    exit_code: int | None  # None while it waits


class Status(Value, frozen=True):
    """The part of a pod's status that most pods have in common."""

    qos: str = ""
    reason: str = ""
    restarts: int = 0
    init_restarts: int = 0
    conditions: tuple[Condition, ...] = ()
    stopped: tuple[StoppedContainer, ...] = ()
    nominated_node: str = ""
    edited: bool = False  # its spec has changed since it was created, as in a resize
    # The claim made for each of its templates, by the name in its spec; "" if none was needed.
    device_claims: tuple[tuple[str, str], ...] = ()
    deleted_at: float | None = None  # when the grace period of a terminating pod ends

    def stopped_among(self, *, init: bool, ephemeral: bool = False) -> list[StoppedContainer]:
        wanted = {"app": True, "init": init, "ephemeral": ephemeral}
        return [each for each in self.stopped if wanted[each.group]]


class Pod(msgspec.Struct, eq=False, gc=False, kw_only=True):
    """One pod. Once it is in a ClusterState, only that state may change it."""

    name: str
    uid: str
    shape: Shape
    footprint: Footprint  # the shape's, unless a resize is under way
    node: str = ""
    phase: str = "Pending"
    ready: bool = False
    terminating: bool = False
    created: float = 0.0
    started: float | None = None
    status: Status = Status()
    condition_times: bytes = b""  # whole seconds, packed: as floats they take four times the room
    planned: bool = False  # a replacement that doesn't exist yet
    origin: str = ""  # the name of the real pod that it replaces, directly or through others
    problem: str = ""  # why the model can't understand it

    @property
    def namespace(self) -> str:
        return self.shape.namespace

    @property
    def key(self) -> str:
        return f"{self.shape.namespace}/{self.name}"

    @property
    def lineage(self) -> str:
        """The key of the real pod that a planned pod replaces, or else the pod's own key."""
        return f"{self.namespace}/{self.origin or self.name}"

    @property
    def finished(self) -> bool:
        return self.phase in FINISHED

    @property
    def live(self) -> bool:
        return not self.terminating and self.phase not in FINISHED

    @property
    def ready_since(self) -> float | None:
        """When the pod became Ready. None if it is not Ready, or the time is not known."""
        times = (since for each, since in self.conditions() if each.type == "Ready")
        return next(times, None) if self.ready else None

    def conditions(self) -> Iterator[tuple[Condition, float | None]]:
        """Yield each condition with the time of its last transition."""
        times = array("I", self.condition_times)
        for condition, since in zip(self.status.conditions, times, strict=True):
            yield condition, since or None


class PodRef(msgspec.Struct, frozen=True, gc=False):
    """Identifies a pod as it was at one moment, for values that outlive the pod's record."""

    namespace: str
    name: str
    uid: str
    node: str
    ready: bool = True
    finished: bool = False
    origin: str = ""

    @classmethod
    def of(cls, pod: Pod) -> "PodRef":
        return cls(pod.namespace, pod.name, pod.uid, pod.node, pod.ready, pod.finished, pod.origin)

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def lineage(self) -> str:
        return f"{self.namespace}/{self.origin or self.name}"


class _PodCondition(wire.Wire):
    type: str = ""
    status: str = ""
    reason: str = ""
    last_transition_time: datetime | None = None


class _Stop(wire.Wire):
    reason: str = ""
    exit_code: int = 0


class _ContainerState(wire.Wire):
    waiting: _Stop | None = None
    terminated: _Stop | None = None


class _ContainerStatus(wire.Wire):
    name: str = ""
    restart_count: int = 0
    state: _ContainerState | None = None
    resources: wire.Requested | None = None
    allocated_resources: wire.Quantities | None = None


class _RequestMapping(wire.Wire):
    resource_name: str = ""


class _ExtendedClaim(wire.Wire):
    request_mappings: list[_RequestMapping] | None = None


class _PodStatus(wire.Wire):
    phase: str = "Pending"
    reason: str = ""
    qos_class: str = ""
    nominated_node_name: str = ""
    start_time: datetime | None = None
    conditions: list[_PodCondition] | None = None
    container_statuses: list[_ContainerStatus] | None = None
    init_container_statuses: list[_ContainerStatus] | None = None
    ephemeral_container_statuses: list[_ContainerStatus] | None = None
    resources: wire.Requested | None = None
    allocated_resources: wire.Quantities | None = None
    resource_claim_statuses: list[wire.PodResourceClaim] | None = None
    extended_resource_claim_status: _ExtendedClaim | None = None


class WirePod(wire.Wire):
    metadata: wire.AnnotatedMeta[Annotations]
    spec: wire.PodSpec
    status: _PodStatus = field(default_factory=_PodStatus)


def read_pod(written: WirePod) -> Pod:
    meta, status = written.metadata, written.status
    node = sys.intern(written.spec.node_name)
    shape = _shape_of(meta, written.spec)
    if claim := status.extended_resource_claim_status:
        # Only the status shows which extended resources a device class backs.
        backed = frozenset(each.resource_name for each in claim.request_mappings or ())
        shape = share(replace(shape, device_resources=backed))
    created, started = wire.seconds(meta.creation_timestamp) or 0.0, wire.seconds(status.start_time)
    times = array("I")
    for condition in status.conditions or ():
        moment, condition.last_transition_time = condition.last_transition_time, None
        seconds = int(moment.timestamp()) if moment else 0
        # 0 stands for no time, and for one that 32 bits can't hold.
        times.append(seconds if 0 < seconds <= 0xFFFF_FFFF else 0)
    # The times are removed so that most pods of a workload can share one status.
    status.start_time, status.qos_class = None, status.qos_class or _qos(shape)
    summary, phase, ready, grants = _summary(status, meta.generation > 1)
    if meta.deletion_timestamp:
        summary = replace(summary, deleted_at=wire.seconds(meta.deletion_timestamp))
    return Pod(
        name=meta.name,
        uid=meta.uid,
        shape=shape,
        footprint=_footprint(shape, grants) if grants else shape.footprint,
        node=node,
        phase=phase,
        ready=ready,
        terminating=meta.deletion_timestamp is not None,
        created=created,
        started=created if started == created else started,
        status=summary,
        condition_times=times.tobytes(),
    )


_read_shape = once_for_equal_input(read_shape)


def _shape_of(meta: wire.AnnotatedMeta[Annotations], spec: wire.PodSpec) -> Shape:
    spec.node_name = ""
    volumes = spec.volumes = [volume for volume in spec.volumes or () if volume.matters]
    labels, name, namespace = meta.labels, meta.name, meta.namespace or "default"
    owners, annotations = meta.owner_references or (), meta.annotations or NO_ANNOTATIONS
    if not labels or INDEX_LABELS.isdisjoint(labels) or copies_own_labels(spec):
        return _read_shape(spec, namespace, labels, owners, annotations)
    spec.volumes = [volume for volume in volumes if not volume.persistent_volume_claim]
    shape = _read_shape(spec, namespace, common_labels(labels), owners, annotations)
    own = {sys.intern(key): name if to == name else sys.intern(to) for key, to in labels.items()}
    if claims := read_claims(volumes, shape.namespace):
        return replace(shape, labels=FrozenMap(own), volumes=replace(shape.volumes, claims=claims))
    return replace(shape, labels=FrozenMap(own))


class _Grants(NamedTuple):
    """Holds what the kubelet reports having given to each container, by name, and to the pod."""

    containers: dict[str, Granted]
    pod: Granted
    infeasible: bool


@once_for_equal_input
def _summary(status: _PodStatus, edited: bool) -> tuple[Status, str, bool, _Grants | None]:
    """Read the status, the phase, whether the pod is Ready, and what the kubelet granted."""
    restarts = {"app": 0, "init": 0, "ephemeral": 0}
    stopped = []
    for group, containers in (
        ("app", status.container_statuses),
        ("init", status.init_container_statuses),
        ("ephemeral", status.ephemeral_container_statuses),
    ):
        for container in containers or ():
            restarts[group] += container.restart_count
            state = container.state
            if state and state.waiting:
                stopped.append(StoppedContainer(group, state.waiting.reason, None))
            elif state and (end := state.terminated):
                stopped.append(StoppedContainer(group, end.reason, end.exit_code))
    conditions = [Condition(it.type, it.status, it.reason) for it in status.conditions or ()]
    summary = Status(
        status.qos_class,
        status.reason,
        restarts["app"],
        restarts["init"],
        share(tuple(conditions)),
        tuple(stopped),
        status.nominated_node_name,
        edited,
        tuple(
            (sys.intern(each.name), sys.intern(each.resource_claim_name))
            for each in status.resource_claim_statuses or ()
        ),
    )
    ready = any((each.type, each.status) == ("Ready", "True") for each in conditions)
    return share(summary), sys.intern(status.phase), ready, _grants(status)


def _qos(shape: Shape) -> str:
    needs = [(each.needs.requests, each.needs.limits) for each in shape.containers]
    if shape.pod_needs.requests or shape.pod_needs.limits:
        needs = [(shape.pod_needs.requests, shape.pod_needs.limits)]
    pairs = [(asked.get(n, 0), limits.get(n, 0)) for asked, limits in needs for n in (CPU, MEMORY)]
    if not any(request or limit for request, limit in pairs):
        return "BestEffort"
    guaranteed = all(limit and request == limit for request, limit in pairs)
    return "Guaranteed" if guaranteed else "Burstable"


_NOT_REPORTED = Granted(FrozenMap(), None)


def _grants(status: _PodStatus) -> _Grants | None:
    reported = {
        each.name: _granted(each)
        for each in (*(status.init_container_statuses or ()), *(status.container_statuses or ()))
        if each.resources or each.allocated_resources
    }
    infeasible = any(
        (each.type, each.reason) == ("PodResizePending", "Infeasible")
        for each in status.conditions or ()
    )
    return _Grants(reported, _granted(status), infeasible) if reported or status.resources else None


def _footprint(shape: Shape, grants: _Grants) -> Footprint:
    """Compute what the pod holds of its node, which differs from its spec during a resize."""
    granted = tuple([grants.containers.get(each.name, _NOT_REPORTED) for each in shape.containers])
    resize = Resize(granted, grants.pod, grants.infeasible)
    if _changes_nothing(resize, shape):
        return shape.footprint
    return footprint(tuple(each.needs for each in shape.containers), shape.pod_needs, resize)


def _granted(status: _ContainerStatus | _PodStatus) -> Granted:
    actuated = read_millis(status.resources.requests) if status.resources else None
    return Granted(read_millis(status.allocated_resources), actuated)


def _changes_nothing(resize: Resize, shape: Shape) -> bool:
    """Whether the kubelet granted just what the spec asks, as it has for nearly every pod."""
    if resize.infeasible:
        return False
    for container, granted in zip(shape.containers, resize.containers, strict=True):
        for held in (granted.allocated, granted.actuated):
            if held and held != container.needs.requests:
                return False
    whole = largest(resize.pod.allocated, resize.pod.actuated or {})
    if whole and (shape.pod_needs.requests or shape.pod_needs.overhead):
        return False
    return all(to_amount(name, whole[name]) <= shape.requests.get(name, 0) for name in whole)
