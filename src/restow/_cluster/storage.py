"""The records of claims and of the volumes behind them.

A cluster may have one of each for every pod, so the strings that records share are interned.
"""

from sys import intern
from typing import ClassVar

from msgspec import field

from restow._cluster import wire
from restow._cluster.placement import NodeTerm, read_node_terms
from restow._cluster.quantity import read_amounts
from restow._cluster.selectors import EVERYTHING, Selector
from restow._cluster.values import FrozenMap, Labels, SlimValue, Value, once_for_equal_input, share

# Volumes of these in-tree kinds are served by CSI drivers, and count against their limits.
EBS_DRIVER, GCE_DRIVER = "ebs.csi.aws.com", "pd.csi.storage.gke.io"
AZURE_DRIVER, CINDER_DRIVER = "disk.csi.azure.com", "cinder.csi.openstack.org"


class Demand(Value, frozen=True, kw_only=True):
    """What a claim, or a template of one, asks for."""

    storage_class: str | None
    size_bytes: int
    access_modes: tuple[str, ...]
    volume_mode: str
    attributes_class: str
    selector: Selector

    @classmethod
    def of(cls, spec: wire.ClaimSpec) -> "Demand":
        requests = read_amounts(spec.resources.requests if spec.resources else None)
        demand = cls(
            storage_class=spec.storage_class_name,
            size_bytes=requests.get("storage", 0),
            access_modes=tuple(sorted(spec.access_modes or ())),
            volume_mode=spec.volume_mode or "Filesystem",
            attributes_class=spec.volume_attributes_class_name or "",
            selector=Selector.of(spec.selector) if spec.selector else EVERYTHING,
        )
        return share(demand)


class Claim(SlimValue, frozen=True, kw_only=True):
    namespace: str
    name: str
    uid: str  # "" once it is bound, since only the choice of a volume needs it
    owner: wire.Owner | None
    demand: Demand
    volume_name: str
    bound: bool
    selected_node: str | None
    phase: str
    terminating: bool

    @property
    def references(self) -> tuple[str, str]:
        """The ways in which a volume's claimRef may name this claim: by UID, then by name."""
        key = f"{self.namespace}/{self.name}"
        return self.uid or key, key


class _ClaimAnnotations(wire.Wire):
    bind_completed: str | None = wire.annotation("pv.kubernetes.io/bind-completed")
    selected_node: str | None = wire.annotation("volume.kubernetes.io/selected-node")
    storage_class: str | None = wire.annotation("volume.beta.kubernetes.io/storage-class")


class _Phase(wire.Wire):
    phase: str = ""


class WireClaim(wire.Wire):
    metadata: wire.AnnotatedMeta[_ClaimAnnotations]
    spec: wire.ClaimSpec
    status: _Phase = field(default_factory=_Phase)


_read_demand = once_for_equal_input(Demand.of)


def read_claim(written: WireClaim) -> Claim:
    meta, spec = written.metadata, written.spec
    annotations = meta.annotations or _ClaimAnnotations()
    if annotations.storage_class is not None:
        spec.storage_class_name = annotations.storage_class
    volume_name, spec.volume_name = spec.volume_name, ""
    bound = bool(volume_name) and annotations.bind_completed is not None
    owner = wire.controller_of(meta.owner_references)
    return Claim(
        namespace=intern(meta.namespace or "default"),
        name=intern(meta.name),
        uid="" if bound else meta.uid,
        owner=owner and share(owner),
        demand=_read_demand(spec),
        volume_name=intern(volume_name),
        bound=bound,
        selected_node=annotations.selected_node and intern(annotations.selected_node),
        phase=intern(written.status.phase),
        terminating=meta.deletion_timestamp is not None,
    )


class CsiVolume(SlimValue, frozen=True, rename="camel"):
    driver: str = ""
    volume_handle: str = ""


class VolumeOffer(Value, frozen=True, kw_only=True):
    """Holds the fields that a volume shares with others of its size and zone."""

    labels: Labels
    storage_class: str
    size_bytes: int
    access_modes: tuple[str, ...]
    volume_mode: str
    attributes_class: str
    node_terms: tuple[NodeTerm, ...] | None
    phase: str
    terminating: bool


class PersistentVolume(SlimValue, frozen=True):
    namespace: ClassVar[str] = ""

    name: str
    offer: VolumeOffer
    claim: str | None  # its claimRef's UID, or `namespace/name` if that has no UID
    csi: CsiVolume | None


class _ClaimReference(wire.Wire):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class _VolumeAffinity(wire.Wire):
    required: wire.NodeSelector | None = None


class _AzureDisk(wire.Wire):
    uri: str = field(default="", name="diskURI")


class _VolumeSpec(wire.Wire):
    capacity: wire.Quantities | None = None
    access_modes: list[str] | None = None
    storage_class_name: str = ""
    volume_attributes_class_name: str | None = None
    volume_mode: str | None = None
    node_affinity: _VolumeAffinity | None = None
    claim_ref: _ClaimReference | None = None
    csi: CsiVolume | None = None
    aws_elastic_block_store: wire.DiskSource | None = None
    gce_persistent_disk: wire.DiskSource | None = None
    azure_disk: _AzureDisk | None = None
    cinder: wire.DiskSource | None = None

    def as_csi(self) -> CsiVolume | None:
        if self.aws_elastic_block_store:
            return CsiVolume(EBS_DRIVER, self.aws_elastic_block_store.volume_id)
        if self.gce_persistent_disk:
            return CsiVolume(GCE_DRIVER, self.gce_persistent_disk.pd_name)
        if self.azure_disk:
            return CsiVolume(AZURE_DRIVER, self.azure_disk.uri)
        return CsiVolume(CINDER_DRIVER, self.cinder.volume_id) if self.cinder else self.csi


class WireVolume(wire.Wire):
    metadata: wire.Meta
    spec: _VolumeSpec
    status: _Phase = field(default_factory=_Phase)


def read_volume(written: WireVolume) -> PersistentVolume:
    meta, spec = written.metadata, written.spec
    claim, csi = spec.claim_ref, spec.as_csi()
    spec.claim_ref = spec.csi = None
    return PersistentVolume(
        intern(meta.name),
        _read_offer(spec, meta.labels, written.status.phase, meta.deletion_timestamp is not None),
        (claim.uid or f"{claim.namespace}/{claim.name}") if claim else None,
        csi and CsiVolume(intern(csi.driver), csi.volume_handle),
    )


@once_for_equal_input
def _read_offer(
    spec: _VolumeSpec, labels: dict[str, str] | None, phase: str, terminating: bool
) -> VolumeOffer:
    affinity = spec.node_affinity
    offer = VolumeOffer(
        labels=share(FrozenMap(labels or {})),
        storage_class=intern(spec.storage_class_name),
        size_bytes=read_amounts(spec.capacity).get("storage", 0),
        access_modes=share(tuple(sorted(spec.access_modes or ()))),
        volume_mode=intern(spec.volume_mode or "Filesystem"),
        attributes_class=spec.volume_attributes_class_name or "",
        node_terms=share(read_node_terms(affinity.required if affinity else None)),
        phase=intern(phase),
        terminating=terminating,
    )
    return share(offer)
