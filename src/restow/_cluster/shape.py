"""A pod's shape: all that its replicas have in common, held once for all of them.

A numbered pod, such as a StatefulSet's, has labels and claims that its siblings lack. It gets a
shape of its own, which shares its other fields with theirs. So `pod.shape` always describes its pod
in full, and can key a cache. Only the indexes use `common_shape`, which leaves those parts out.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from operator import attrgetter

from msgspec.structs import replace

from restow._cluster import neighbours, placement, wire
from restow._cluster.placement import NodePreference, NodeRule, PodTerm, Spread, Toleration
from restow._cluster.quantity import read_millis
from restow._cluster.requests import Footprint, Needs, PodNeeds, Role, footprint
from restow._cluster.selectors import INDEX_LABELS, Selector
from restow._cluster.storage import Demand
from restow._cluster.values import FrozenMap, Labels, Resources, SlimValue, Value, share
from restow._cluster.wire import Owner, annotation

DEFAULT_SCHEDULER = "default-scheduler"
ANY_ADDRESS = "0.0.0.0"

RELEASED = "restow/released"  # on an old pod, while its replacement starts
SURPLUS = "restow/surplus"  # on a replacement that is to go; it holds the pod's own deletion cost
MID_MOVE = "mid-move"  # the token that indexes the pods with either annotation

_DEVICE_CLASS = "deviceclass.resource.kubernetes.io/"
_KIND = attrgetter("kind")
_DESCHEDULER = "descheduler.alpha.kubernetes.io"


@wire.with_annotations(neighbours.POD_ANNOTATIONS)
class Annotations(Value, frozen=True, omit_defaults=True):
    """The pod annotations that Restow reads. None where the pod lacks one."""

    evict: str | None = annotation(f"{_DESCHEDULER}/evict")
    prefer_no_eviction: str | None = annotation(f"{_DESCHEDULER}/prefer-no-eviction")
    start_first: str | None = annotation("restow/start-first")
    own_pod: str | None = annotation("restow/own-pod")
    released: str | None = annotation(RELEASED)
    surplus: str | None = annotation(SURPLUS)
    mirror: str | None = annotation("kubernetes.io/config.mirror")
    source: str | None = annotation("kubernetes.io/config.source")
    critical: str | None = annotation("scheduler.alpha.kubernetes.io/critical-pod")
    critical_misspelt: str | None = annotation("scheduler.alpha.kubernetes.io/criticalpod")
    index_failures: str | None = annotation("batch.kubernetes.io/job-index-failure-count")

    def get(self, key: str) -> str | None:
        """Return one of the annotations that the table of neighbours names."""
        value: str | None = getattr(self, wire.field_for(key))
        return value


NO_ANNOTATIONS = Annotations()


class Container(Value, frozen=True):
    name: str
    image: str
    needs: Needs


class HostPort(Value, frozen=True):
    """A host port. With no `address`, it stands for this port on any address."""

    protocol: str
    port: int
    address: str = ""
    of_sidecar: bool = False


class ClaimName(SlimValue, frozen=True):
    namespace: str
    name: str


class EphemeralVolume(Value, frozen=True):
    """A claim named `<pod>-<name>` that lives and dies with its pod."""

    name: str
    demand: Demand


class PodClaim(Value, frozen=True):
    """A claim for devices: one that is named, or one made for each pod from a template."""

    name: str
    claim: str
    template: str


class Disk(Value, frozen=True):
    """An inline disk. An RBD image is one Disk for each of its monitors."""

    kind: str
    identity: str
    read_only: bool


class Volumes(SlimValue, frozen=True):
    local: tuple[str, ...] = ()  # names of the hostPath volumes, and of the emptyDirs on disk
    claims: tuple[ClaimName, ...] = ()
    ephemeral: tuple[EphemeralVolume, ...] = ()
    disks: tuple[Disk, ...] = ()
    has_empty_dir: bool = False  # on disk
    has_memory_dir: bool = False  # an emptyDir with `medium: Memory`, which no reboot keeps either
    images: tuple[str, ...] = ()


# A token is anything but a label by which pods are indexed.
Token = Owner | PodTerm | HostPort | ClaimName | Disk | str


class Shape(Value, frozen=True, kw_only=True):
    namespace: str
    labels: Labels
    owners: tuple[Owner, ...]
    controller: Owner | None
    annotations: Annotations
    scheduler_name: str
    priority: int | None
    priority_class: str
    runs_once: bool  # its restartPolicy is not Always
    has_deadline: bool
    may_preempt: bool
    runtime_class: str | None
    containers: tuple[Container, ...]  # init containers and sidecars first, in their order
    pod_needs: PodNeeds
    footprint: Footprint
    node_rule: NodeRule
    node_preferences: tuple[NodePreference, ...]
    tolerations: tuple[Toleration, ...]
    terms: tuple[PodTerm, ...]
    spread: tuple[Spread, ...]
    host_ports: tuple[HostPort, ...]
    volumes: Volumes
    device_claims: tuple[PodClaim, ...]
    device_resources: frozenset[str]  # extended resources that a device class backs
    needed_features: tuple[str, ...]  # the features that its node must declare
    in_pod_group: bool  # kube-scheduler places it with the rest of its gang
    gates: tuple[str, ...]

    @property
    def requests(self) -> Resources:
        return self.footprint.requests

    @property
    def claims_devices(self) -> bool:
        return bool(self.device_claims or self.device_resources)

    @property
    def owner(self) -> Owner | None:
        """The owner that makes the next pod. Not every operator marks itself as controller."""
        return self.controller or (self.owners[0] if self.owners else None)

    @property
    def is_daemon(self) -> bool:
        return "DaemonSet" in map(_KIND, self.owners)

    @property
    def is_static(self) -> bool:
        """Whether a kubelet runs the pod from a file, so that the API holds only its mirror."""
        return self.annotations.mirror is not None or self.annotations.source not in (None, "api")

    @property
    def goes_with_node(self) -> bool:
        """Whether the pod ends with its node, and so is never moved off it."""
        return self.is_daemon or self.is_static

    @property
    def is_removed_with_node(self) -> bool:
        """Whether an autoscaler would count a node that has only this pod as empty."""
        if self.goes_with_node or self.has(neighbours.ANY.node_agent):
            return True
        is_safe = self.annotations.get(neighbours.SAFE_TO_EVICT) == "true"
        # Restow never evicts itself, so it leaves its own pod for the autoscaler to evict.
        is_own = self.annotations.own_pod == "true"
        return is_safe and (is_own or self.is_owned_by(neighbours.ANY.pinned_owners))

    def is_owned_by(self, kinds: Iterable[str]) -> bool:
        return (owner := self.owner) is not None and neighbours.is_listed(owner, kinds)

    def has(self, marks: Iterable[neighbours.Mark]) -> bool:
        """Whether the pod has any of these labels or annotations."""
        for mark in marks:
            if mark.accepts((self.labels if mark.is_label else self.annotations).get(mark.key)):
                return True
        return False

    def tokens(self) -> Iterator[Token]:
        """Yield the keys, other than labels, under which a pod of this shape is indexed."""
        yield from self.owners
        yield from self.terms
        for port in self.host_ports:
            yield port
            yield HostPort(port.protocol, port.port, "", port.of_sidecar)
        yield from self.volumes.claims
        yield from self.volumes.disks
        if self.annotations.released is not None or self.annotations.surplus is not None:
            yield MID_MOVE


def common_labels(labels: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in labels.items() if key not in INDEX_LABELS}


@lru_cache(maxsize=256)
def common_shape(shape: Shape) -> Shape:
    """Strip the labels and claims that a numbered pod does not share with its siblings."""
    labels = FrozenMap(common_labels(shape.labels))
    return replace(shape, labels=labels, volumes=replace(shape.volumes, claims=()))


def copies_own_labels(spec: wire.PodSpec) -> bool:
    """Whether a `matchLabelKeys` names a label whose value differs between numbered pods."""
    lists = [each.match_label_keys for each in spec.topology_spread_constraints or ()]
    sides = (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity) if spec.affinity else ()
    for side in filter(None, sides):
        preferred = (it.pod_affinity_term for it in side.preferred or ())
        for term in (*(side.required or ()), *preferred):
            lists += term.match_label_keys, term.mismatch_label_keys
    return any(keys and not INDEX_LABELS.isdisjoint(keys) for keys in lists)


def read_claims(written: Iterable[wire.Volume], namespace: str) -> tuple[ClaimName, ...]:
    sources = (each.persistent_volume_claim for each in written)
    return tuple(ClaimName(namespace, sys.intern(it.claim_name)) for it in sources if it)


def read_labels(labels: Mapping[str, str] | None) -> Labels:
    return FrozenMap({sys.intern(key): sys.intern(to) for key, to in (labels or {}).items()})


def read_shape(
    spec: wire.PodSpec,
    namespace: str,
    labels: Mapping[str, str] | None = None,
    owners: tuple[Owner, ...] = (),
    annotations: Annotations = NO_ANNOTATIONS,
) -> Shape:
    """The shape of a pod or of a template. A ValueError says what can't be understood."""
    namespace, own_labels = sys.intern(namespace), read_labels(labels)
    slim = (replace(it, kind=share(it.kind), api_version=share(it.api_version)) for it in owners)
    owners = share(tuple(slim))
    containers = tuple(_containers(spec))
    pod_level = spec.resources or wire.Requirements()
    amounts = map(read_millis, (pod_level.requests, pod_level.limits, spec.overhead))
    pod_needs = share(PodNeeds(*amounts))
    node_affinity = spec.affinity.node_affinity if spec.affinity else None
    node_terms = placement.read_node_terms(node_affinity.required if node_affinity else None)
    tolerations = (
        Toleration(t.key, t.operator, t.value, t.effect, t.toleration_seconds is not None)
        for t in spec.tolerations or ()
    )
    spread = (Spread.of(each, own_labels) for each in spec.topology_spread_constraints or ())
    total = footprint(tuple(each.needs for each in containers), pod_needs)
    backed = frozenset(name for name in total.requests if name.startswith(_DEVICE_CLASS))
    return Shape(
        namespace=namespace,
        labels=own_labels,
        owners=owners,
        controller=wire.controller_of(owners),
        annotations=share(annotations),
        scheduler_name=sys.intern(spec.scheduler_name or DEFAULT_SCHEDULER),
        priority=spec.priority,
        priority_class=sys.intern(spec.priority_class_name),
        runs_once=spec.restart_policy not in ("", "Always"),
        has_deadline=spec.active_deadline_seconds is not None,
        may_preempt=spec.preemption_policy != "Never",
        runtime_class=spec.runtime_class_name,
        containers=share(containers),
        pod_needs=pod_needs,
        footprint=total,
        node_rule=share(NodeRule(Selector.equal_to(spec.node_selector or {}), node_terms)),
        node_preferences=share(placement.read_node_preferences(node_affinity)),
        tolerations=share(tuple(tolerations)),
        terms=share(placement.read_pod_terms(spec.affinity, namespace, own_labels)),
        spread=share(tuple(spread)),
        host_ports=tuple(_host_ports(spec)),
        volumes=_volumes(spec.volumes, namespace) if spec.volumes else _NO_VOLUMES,
        device_claims=tuple(
            PodClaim(each.name, each.resource_claim_name, each.resource_claim_template_name)
            for each in spec.resource_claims or ()
        ),
        device_resources=share(backed),
        needed_features=tuple(_needed_features(spec)),
        in_pod_group=bool(spec.workload_ref or spec.scheduling_group),
        gates=tuple(gate.name for gate in spec.scheduling_gates or ()),
    )


def _with_roles(spec: wire.PodSpec) -> Iterator[tuple[wire.ContainerSpec, Role]]:
    for container in spec.init_containers or ():
        yield container, Role.SIDECAR if container.restart_policy == "Always" else Role.INIT
    for container in spec.containers or ():
        yield container, Role.APP


def _containers(spec: wire.PodSpec) -> Iterator[Container]:
    for container, role in _with_roles(spec):
        written = container.resources or wire.Requirements()
        # The API server makes a limit the request of a pod, but not of a template.
        requests = read_millis((written.limits or {}) | (written.requests or {}))
        needs = share(Needs(role, requests, read_millis(written.limits)))
        yield Container(sys.intern(container.name), sys.intern(container.image), needs)


def _host_ports(spec: wire.PodSpec) -> Iterator[HostPort]:
    for container, role in _with_roles(spec):
        for port in container.ports or ():
            number = port.host_port or (port.container_port if spec.host_network else 0)
            if number > 0 and role is not Role.INIT:
                address = port.host_ip or ANY_ADDRESS
                yield HostPort(port.protocol or "TCP", number, address, role is Role.SIDECAR)


def _needed_features(spec: wire.PodSpec) -> Iterator[str]:
    """Yield the node features that the pod needs, by name, as the scheduler lists them."""
    containers = [container for container, _ in _with_roles(spec)]
    rules = (rule for each in containers for rule in each.restart_policy_rules or ())
    if any(rule.action == "RestartAllContainers" for rule in rules):
        yield "RestartAllContainersOnContainerExits"
    if spec.host_network and spec.host_users is False:
        yield "UserNamespacesHostNetworkSupport"
    if any(mount.bind_mount_options for each in containers for mount in each.volume_mounts or ()):
        yield "VolumeBindMountOptions"


_NO_VOLUMES = Volumes()


def _volumes(written: list[wire.Volume], namespace: str) -> Volumes:
    in_memory = {it.name for it in written if it.empty_dir and it.empty_dir.medium == "Memory"}
    on_disk = {it.name for it in written if it.empty_dir} - in_memory
    return Volumes(
        local=tuple(each.name for each in written if each.name in on_disk or each.host_path),
        claims=read_claims(written, namespace),
        ephemeral=tuple(
            EphemeralVolume(each.name, Demand.of(each.ephemeral.volume_claim_template.spec))
            for each in written
            if each.ephemeral
        ),
        disks=tuple(disk for each in written for disk in _disks(each)),
        has_empty_dir=bool(on_disk),
        has_memory_dir=bool(in_memory),
        images=tuple(each.image.reference for each in written if each.image),
    )


def _disks(volume: wire.Volume) -> Iterator[Disk]:
    if ebs := volume.aws_elastic_block_store:
        yield Disk("awsElasticBlockStore", ebs.volume_id, ebs.read_only)
    if gce := volume.gce_persistent_disk:
        yield Disk("gcePersistentDisk", gce.pd_name, gce.read_only)
    if iscsi := volume.iscsi:
        yield Disk("iscsi", iscsi.iqn, iscsi.read_only)
    if rbd := volume.rbd:
        for monitor in rbd.monitors or ():
            yield Disk("rbd", f"{monitor}/{rbd.pool or 'rbd'}/{rbd.image}", rbd.read_only)
