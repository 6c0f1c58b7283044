"""The node record. Heartbeats are left out, so a quiet node's record never changes."""

import sys
from datetime import datetime

from msgspec import field

from restow._cluster import neighbours, wire
from restow._cluster.placement import Taint
from restow._cluster.quantity import read_amounts
from restow._cluster.shape import read_labels
from restow._cluster.values import FrozenMap, Labels, Resources, Value, share

# cluster-autoscaler leaves taints with this prefix out of its node templates.
FENCE_KEY = "status-taint.cluster-autoscaler.kubernetes.io/restow"
FENCE_ANNOTATION = "restow/fence"


class Image(Value, frozen=True, rename="camel"):
    names: tuple[str, ...] | None = None
    size_bytes: int = 0


class FenceMark(Value, frozen=True):
    """Holds a fence's taint and annotation as they are written. `_stored.fence` parses them."""

    taint: Taint  # empty if the node has only the annotation
    annotation: str


class Node(Value, frozen=True, kw_only=True):
    name: str
    namespace: str = ""
    uid: str = ""
    created: float = 0.0
    labels: Labels = field(default_factory=FrozenMap)
    taints: tuple[Taint, ...] = ()  # without the fence's, so that no strategy complains of it
    tainted_at: tuple[tuple[Taint, float], ...] = ()  # the timeAdded of each transient taint
    fence_mark: FenceMark | None = None
    unschedulable: bool = False
    ready: bool = True
    failed_at: float | None = None  # when it stopped being Ready, if that is known
    capacity: Resources = field(default_factory=FrozenMap)
    allocatable: Resources = field(default_factory=FrozenMap)
    images: tuple[Image, ...] = ()
    addresses: tuple[str, ...] = ()
    kubelet_version: str = ""
    declared_features: tuple[str, ...] = ()
    prefer_avoid_pods: str | None = None
    kept_by: str = ""  # the annotation that forbids an autoscaler to remove it
    problem: str = ""  # why the model can't understand it


@wire.with_annotations(neighbours.NODE_ANNOTATIONS)
class _Annotations(wire.Wire):
    fence: str | None = wire.annotation(FENCE_ANNOTATION)
    prefer_avoid_pods: str | None = wire.annotation("scheduler.alpha.kubernetes.io/preferAvoidPods")


class _TaintSpec(wire.Wire):
    key: str = ""
    value: str = ""
    effect: str = ""
    time_added: datetime | None = None


class _NodeSpec(wire.Wire):
    unschedulable: bool = False
    taints: list[_TaintSpec] | None = None


class _NodeCondition(wire.Wire):
    type: str = ""
    status: str = ""
    last_transition_time: datetime | None = None


class _Address(wire.Wire):
    address: str = ""


class _Info(wire.Wire):
    kubelet_version: str = ""


class _NodeStatus(wire.Wire):
    capacity: wire.Quantities | None = None
    allocatable: wire.Quantities | None = None
    conditions: list[_NodeCondition] | None = None
    addresses: list[_Address] | None = None
    images: list[Image] | None = None
    declared_features: tuple[str, ...] | None = None
    node_info: _Info = field(default_factory=_Info)


class WireNode(wire.Wire):
    metadata: wire.AnnotatedMeta[_Annotations]
    spec: _NodeSpec = field(default_factory=_NodeSpec)
    status: _NodeStatus = field(default_factory=_NodeStatus)


def read_node(written: WireNode) -> Node:
    meta, status = written.metadata, written.status
    failures = [c for c in status.conditions or () if c.type == "Ready" and c.status != "True"]
    added = {Taint(it.key, it.value, it.effect): it.time_added for it in written.spec.taints or ()}
    notes = meta.annotations or _Annotations()
    keepers = (
        it.key
        for it in neighbours.ANY.keeps_node
        if it.accepts(getattr(notes, wire.field_for(it.key)))
    )
    fences = (each for each in added if each.key == FENCE_KEY)
    fence = min(fences, key=lambda each: each.effect == "PreferNoSchedule", default=None)
    is_fenced = fence is not None or notes.fence is not None
    return Node(
        name=sys.intern(meta.name),
        uid=meta.uid,
        created=wire.seconds(meta.creation_timestamp) or 0.0,
        labels=read_labels(meta.labels),
        taints=share(tuple(each for each in added if each.key != FENCE_KEY)),
        fence_mark=FenceMark(fence or Taint(), notes.fence or "") if is_fenced else None,
        tainted_at=tuple((it, at.timestamp()) for it, at in added.items() if at and it.transient),
        unschedulable=written.spec.unschedulable,
        ready=not failures,
        failed_at=wire.seconds(failures[0].last_transition_time) if failures else None,
        capacity=read_amounts(status.capacity),
        allocatable=read_amounts(status.allocatable or status.capacity),
        images=tuple(map(share, status.images or ())),
        addresses=tuple(each.address for each in status.addresses or ()),
        kubelet_version=sys.intern(status.node_info.kubelet_version),
        declared_features=share(status.declared_features or ()),
        prefer_avoid_pods=notes.prefer_avoid_pods,
        kept_by=next(keepers, ""),
    )
