"""The kinds of object that the model holds, where the API serves each, and how each is read.

One object's JSON goes in, and one slim record comes out. An object that can't be understood
gives a record with a `problem`, and the others are still read.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import msgspec

from restow._base.errors import RestowError
from restow._cluster import (
    controller,
    job,
    node,
    pod,
    provisioning,
    quotas,
    records,
    rollout,
    storage,
    wire,
)
from restow._cluster.devices import claims, offers
from restow._cluster.node import Node
from restow._cluster.pod import Pod
from restow._cluster.records import Record, Unreadable
from restow._cluster.shape import read_shape
from restow._cluster.versions import Since, Version


@dataclass(frozen=True)
class Kind:
    name: str
    api_version: str
    plural: str
    read: Callable[[Any], Record]
    namespaced: bool = True
    required: bool = False
    custom: bool = False  # only a cluster with its CustomResourceDefinition serves it
    since: Version = (1, 0)  # an older cluster is not asked for it

    @cached_property
    def wire_type(self) -> Any:
        """The type that `read` takes, which names every field that is read."""
        return self.read.__annotations__["written"]

    @property
    def path(self) -> str:
        """The API path that lists this kind across all namespaces."""
        root = "apis" if "/" in self.api_version else "api"
        return f"/{root}/{self.api_version}/{self.plural}"


_STORAGE = "storage.k8s.io/v1"
_DEVICES = "resource.k8s.io/v1"

# fmt: off
_KINDS = (
    Kind("Node", "v1", "nodes", node.read_node, namespaced=False, required=True),
    Kind("Pod", "v1", "pods", pod.read_pod, required=True),
    Kind("Namespace", "v1", "namespaces", records.read_namespace, namespaced=False),
    Kind("PriorityClass", "scheduling.k8s.io/v1", "priorityclasses",
         records.read_priority_class, namespaced=False),
    Kind("PodDisruptionBudget", "policy/v1", "poddisruptionbudgets", records.read_budget),
    Kind("Service", "v1", "services", records.read_service),
    Kind("NetworkPolicy", "networking.k8s.io/v1", "networkpolicies", records.read_network_policy),
    Kind("HorizontalPodAutoscaler", "autoscaling/v2", "horizontalpodautoscalers",
         records.read_pod_autoscaler),
    Kind("Deployment", "apps/v1", "deployments", controller.read_deployment),
    Kind("ReplicaSet", "apps/v1", "replicasets", controller.read_replica_set),
    Kind("StatefulSet", "apps/v1", "statefulsets", controller.read_stateful_set),
    Kind("ReplicationController", "v1", "replicationcontrollers",
         controller.read_replication_controller),
    Kind("DaemonSet", "apps/v1", "daemonsets", records.read_daemon_set),
    Kind("Rollout", "argoproj.io/v1alpha1", "rollouts", rollout.read_rollout, custom=True),
    Kind("Job", "batch/v1", "jobs", job.read_job),
    Kind("ResourceQuota", "v1", "resourcequotas", quotas.read_quota),
    Kind("LimitRange", "v1", "limitranges", quotas.read_limit_range),
    Kind("PersistentVolumeClaim", "v1", "persistentvolumeclaims", storage.read_claim),
    Kind("PersistentVolume", "v1", "persistentvolumes", storage.read_volume, namespaced=False),
    Kind("StorageClass", _STORAGE, "storageclasses",
         provisioning.read_storage_class, namespaced=False),
    Kind("CSINode", _STORAGE, "csinodes", provisioning.read_csi_node, namespaced=False),
    Kind("CSIDriver", _STORAGE, "csidrivers", provisioning.read_csi_driver, namespaced=False),
    Kind("CSIStorageCapacity", _STORAGE, "csistoragecapacities",
         provisioning.read_storage_capacity),
    Kind("VolumeAttachment", _STORAGE, "volumeattachments",
         provisioning.read_attachment, namespaced=False),
    Kind(offers.CLASS, _DEVICES, "deviceclasses",
         offers.read_class, namespaced=False, since=Since.DEVICE_CLAIMS),
    Kind(offers.SLICE, _DEVICES, "resourceslices",
         offers.read_slice, namespaced=False, since=Since.DEVICE_CLAIMS),
    Kind(offers.TAINT_RULE, _DEVICES, "devicetaintrules",
         offers.read_taint_rule, namespaced=False, since=Since.DEVICE_TAINT_RULES),
    Kind(claims.CLAIM, _DEVICES, "resourceclaims", claims.read_claim, since=Since.DEVICE_CLAIMS),
    Kind(claims.TEMPLATE, _DEVICES, "resourceclaimtemplates",
         claims.read_template, since=Since.DEVICE_CLAIMS),
)
# fmt: on

KINDS: dict[str, Kind] = {kind.name: kind for kind in _KINDS}
# These decide only whether a pod may be moved, so a scheduler doesn't read them.
ONLY_FOR_MOVES = frozenset(
    {"Job", "ResourceQuota", "LimitRange", "NetworkPolicy", "HorizontalPodAutoscaler"}
    | {"DaemonSet", "Rollout", claims.TEMPLATE}
)


@cache
def _decoder(wire_type: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(wire_type)


def read_object(kind: Kind, raw: bytes | msgspec.Raw) -> Record:
    """Decode one object, from any thread. The record keeps no reference to `raw`.

    Only an object without a name, or bytes that are not JSON, raise a RestowError.
    """
    try:
        return kind.read(_decoder(kind.wire_type).decode(raw))
    except (ValueError, OverflowError) as error:
        return _unreadable_record(kind, raw, str(error))


def _unreadable_record(kind: Kind, raw: bytes | msgspec.Raw, problem: str) -> Record:
    try:
        written = msgspec.json.decode(raw)
    except ValueError as error:
        raise RestowError(f"a {kind.name} is not valid JSON: {error}") from None
    name = _text(written, "metadata", "name")
    if not name:
        raise RestowError(f"a {kind.name} has no metadata.name")
    namespace = (_text(written, "metadata", "namespace") or "default") if kind.namespaced else ""
    if kind.name == "Node":
        return Node(name=name, ready=False, problem=problem)
    if kind.name != "Pod":
        return Unreadable(namespace, name, problem)
    spec = wire.PodSpec(scheduler_name=_text(written, "spec", "schedulerName"))
    shape = read_shape(spec, namespace)
    return Pod(
        name=name,
        uid=_text(written, "metadata", "uid"),
        shape=shape,
        footprint=shape.footprint,
        node=_text(written, "spec", "nodeName"),
        phase=_text(written, "status", "phase") or "Unknown",
        problem=problem,
    )


def _text(written: Any, *path: str) -> str:
    for key in path:
        written = written.get(key) if isinstance(written, dict) else None
    return written if isinstance(written, str) else ""
