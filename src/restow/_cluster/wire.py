"""The fields of metadata and of a pod's spec that Restow reads, as the API spells them.

The decoder skips every field that is not named here.
"""

import re
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import cache, lru_cache
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from msgspec import field

from restow._cluster.quantity import Quantity
from restow._cluster.selectors import Expression, LabelSelector
from restow._cluster.values import Value

_Spec = TypeVar("_Spec")
_Annotations = TypeVar("_Annotations")
Quantities = dict[str, Quantity]
ZERO_VALUES = (0, "0", "0%")  # the ways to write zero in a field of count or percentage
# As in the API. A larger number would overflow the sums of scores.
Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]


class Wire(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    """Part of an API object."""


_GROUPS = {"ReplicationController": "", "Job": "batch", "CronJob": "batch"}


class Owner(Value, frozen=True, rename="camel"):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None
    api_version: str = ""  # the first snapshots lack it

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def built_in_kind(self) -> str:
        """Its kind, or "" for a custom resource, which may share a name with a built-in one."""
        return _built_in_kind(self.api_version, self.kind)


@lru_cache(maxsize=256)
def _built_in_kind(api_version: str, kind: str) -> str:
    own = not api_version or api_version.rpartition("/")[0] == _GROUPS.get(kind, "apps")
    return kind if own else ""


class Meta(Wire):
    name: str
    namespace: str = ""
    uid: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] | None = None
    owner_references: tuple[Owner, ...] | None = None


class AnnotatedMeta(Meta, Generic[_Annotations]):
    """Metadata with only the annotations that the type parameter has fields for."""

    annotations: _Annotations | None = None


class Object(Wire, Generic[_Spec]):
    """An API object of which only the metadata and the spec are read."""

    metadata: Meta
    spec: _Spec | None = None


def seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None


def controller_of(owners: tuple[Owner, ...] | None) -> Owner | None:
    return next((owner for owner in owners or () if owner.controller), None)


class Requirements(Wire):
    requests: Quantities | None = None
    limits: Quantities | None = None


class Requested(Wire):
    requests: Quantities | None = None


class Port(Wire):
    container_port: int = 0
    host_port: int = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = ""


class RestartRule(Wire):
    action: str = ""


class VolumeMount(Wire):
    bind_mount_options: list[str] | None = None


class ContainerSpec(Wire):
    name: str = ""
    image: str = ""
    resources: Requirements | None = None
    ports: list[Port] | None = None
    restart_policy: str | None = None
    restart_policy_rules: list[RestartRule] | None = None
    volume_mounts: list[VolumeMount] | None = None


class NodeSelectorTerm(Wire):
    match_expressions: list[Expression] | None = None
    match_fields: list[Expression] | None = None


class NodeSelector(Wire):
    node_selector_terms: list[NodeSelectorTerm] | None = None


class PreferredNodeTerm(Wire):
    weight: Int32 = 0
    preference: NodeSelectorTerm | None = None


REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class NodeAffinitySpec(Wire):
    required: NodeSelector | None = field(default=None, name=REQUIRED)
    preferred: list[PreferredNodeTerm] | None = field(default=None, name=PREFERRED)


class PodAffinityTerm(Wire):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: list[str] | None = None
    namespace_selector: LabelSelector | None = None
    match_label_keys: list[str] | None = None
    mismatch_label_keys: list[str] | None = None


class WeightedPodTerm(Wire):
    weight: Int32
    pod_affinity_term: PodAffinityTerm


class PodAffinity(Wire):
    required: list[PodAffinityTerm] | None = field(default=None, name=REQUIRED)
    preferred: list[WeightedPodTerm] | None = field(default=None, name=PREFERRED)


class Affinity(Wire):
    node_affinity: NodeAffinitySpec | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(Wire):
    max_skew: Int32
    topology_key: str
    when_unsatisfiable: str
    label_selector: LabelSelector | None = None
    min_domains: int | None = None
    node_affinity_policy: str | None = None
    node_taints_policy: str | None = None
    match_label_keys: list[str] | None = None


class TolerationSpec(Wire):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None


class Present(Wire):
    """A field that matters only by being there."""


class NameOnly(Wire):
    name: str = ""


class ClaimSource(Wire):
    claim_name: str


class ClaimSpec(Wire):
    access_modes: list[str] | None = None
    resources: Requested | None = None
    selector: LabelSelector | None = None
    storage_class_name: str | None = None
    volume_attributes_class_name: str | None = None
    volume_mode: str | None = None
    volume_name: str = ""


class ClaimTemplate(Wire):
    spec: ClaimSpec


class EphemeralSource(Wire):
    volume_claim_template: ClaimTemplate


class DiskSource(Wire):
    """The identifying fields of the four inline disk kinds that two pods can't always share."""

    volume_id: str = field(default="", name="volumeID")
    pd_name: str = ""
    iqn: str = ""
    pool: str = ""
    image: str = ""
    monitors: list[str] | None = None
    read_only: bool = False


class ImageSource(Wire):
    reference: str = ""


class EmptyDirSource(Wire):
    medium: str = ""


class Volume(Wire):
    name: str = ""
    empty_dir: EmptyDirSource | None = None
    host_path: Present | None = None
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: EphemeralSource | None = None
    aws_elastic_block_store: DiskSource | None = None
    gce_persistent_disk: DiskSource | None = None
    iscsi: DiskSource | None = None
    rbd: DiskSource | None = None
    image: ImageSource | None = None

    @property
    def matters(self) -> bool:
        """Whether the volume affects placement. Tokens, ConfigMaps and the like do not."""
        return self != Volume(self.name)


class PodResourceClaim(Wire):
    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class PodSpec(Wire):
    node_name: str = ""
    scheduler_name: str = ""
    priority: int | None = None
    priority_class_name: str = ""
    restart_policy: str = ""
    active_deadline_seconds: int | None = None
    preemption_policy: str | None = None
    runtime_class_name: str | None = None
    host_network: bool = False
    host_users: bool | None = None
    containers: list[ContainerSpec] | None = None
    init_containers: list[ContainerSpec] | None = None
    resources: Requirements | None = None
    overhead: Quantities | None = None
    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    tolerations: list[TolerationSpec] | None = None
    topology_spread_constraints: list[SpreadConstraint] | None = None
    volumes: list[Volume] | None = None
    resource_claims: list[PodResourceClaim] | None = None
    scheduling_gates: list[NameOnly] | None = None
    workload_ref: Present | None = None  # the name of schedulingGroup in 1.35
    scheduling_group: Present | None = None


def annotation(name: str) -> Any:
    """Declare a field that holds one annotation's value, or None if it is absent."""
    return field(default=None, name=name)


@cache
def field_for(key: str) -> str:
    """Name the field that `with_annotations` adds for an annotation."""
    return re.sub(r"\W", "_", key)


def with_annotations(keys: Iterable[str]) -> Callable[[type], Any]:
    """Make a class decorator that adds a field for each of these annotations."""
    added = [(field_for(key), str | None, annotation(key)) for key in keys]
    return lambda cls: msgspec.defstruct(cls.__name__, added, bases=(cls,), module=cls.__module__)
