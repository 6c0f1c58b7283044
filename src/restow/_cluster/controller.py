"""The record of a ReplicaSet, StatefulSet, ReplicationController or Deployment."""

import sys
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import field

from restow._cluster import wire
from restow._cluster.selectors import LabelSelector, Selector
from restow._cluster.values import Value, share

_Selector = TypeVar("_Selector")


class UpdateStrategy(Value, frozen=True):
    """Says how a Deployment rolls out a new template. None stands for the API's default."""

    type: str = "RollingUpdate"
    max_surge: int | str | None = None
    max_unavailable: int | str | None = None
    paused: bool = False


class Controller(Value, frozen=True, kw_only=True):
    namespace: str
    name: str
    uid: str
    generation: int
    owner: wire.Owner | None
    terminating: bool
    replicas: int
    selector: Selector
    rolling: bool  # its own status says that a rollout is under way
    cannot_create: bool  # it reports ReplicaFailure
    revision: str  # a StatefulSet's updateRevision
    parallel: bool  # a StatefulSet that makes a pod without waiting for those before it
    min_ready: int  # seconds for which a pod must be Ready to count as available
    node_name: str  # the nodeName in its pod template, if any
    packed_template: bytes  # few templates are ever looked at, so they are not parsed
    no_surge: str = ""  # why a Deployment allows no extra pod: `Recreate` or `maxSurge`
    strategy: UpdateStrategy = UpdateStrategy()  # set only for a Deployment

    def template(self) -> wire.PodSpec | None:
        if not self.packed_template:
            return None
        return msgspec.msgpack.decode(self.packed_template, type=wire.PodSpec)


class _Template(wire.Wire):
    spec: wire.PodSpec | None = None


class _UpdateStrategy(wire.Wire):
    type: str = ""


class _RollingUpdate(wire.Wire):
    max_surge: int | str | None = None
    max_unavailable: int | str | None = None


class _DeploymentStrategy(wire.Wire):
    type: str = ""
    rolling_update: _RollingUpdate | None = None


class _ControllerSpec(wire.Wire, Generic[_Selector]):
    selector: _Selector | None = None
    replicas: int = 1
    paused: bool = False
    min_ready_seconds: int = 0
    strategy: _DeploymentStrategy | None = None
    pod_management_policy: str = ""
    template: _Template = field(default_factory=_Template)
    update_strategy: _UpdateStrategy = field(default_factory=_UpdateStrategy)


class _ControllerCondition(wire.Wire):
    type: str = ""
    status: str = ""
    reason: str = ""


class _ControllerStatus(wire.Wire):
    conditions: list[_ControllerCondition] | None = None
    replicas: int = 0
    updated_replicas: int = 0
    observed_generation: int = 0
    current_revision: str = ""
    update_revision: str = ""


class WireController(wire.Wire, Generic[_Selector]):
    metadata: wire.Meta
    spec: _ControllerSpec[_Selector]
    status: _ControllerStatus = field(default_factory=_ControllerStatus)


def read_replica_set(written: WireController[LabelSelector]) -> Controller:
    return _read(written, Selector.of(written.spec.selector))


def read_replication_controller(written: WireController[dict[str, str]]) -> Controller:
    return _read(written, Selector.equal_to(written.spec.selector or {}))


def read_stateful_set(written: WireController[LabelSelector]) -> Controller:
    status = written.status
    updating = status.current_revision not in ("", status.update_revision)
    rolling = updating and written.spec.update_strategy.type != "OnDelete"
    return _read(written, Selector.of(written.spec.selector), rolling=rolling)


def read_deployment(written: WireController[LabelSelector]) -> Controller:
    status = written.status
    unseen = 0 < status.observed_generation < written.metadata.generation
    behind = status.observed_generation > 0 and status.updated_replicas < status.replicas
    written.spec.template.spec = None  # pods come from its ReplicaSets' templates
    rolling = (unseen or behind) and not written.spec.paused
    return _read(written, Selector.of(written.spec.selector), rolling=rolling)


def _read(written: WireController[Any], selector: Selector, *, rolling: bool = False) -> Controller:
    meta, spec = written.metadata, written.spec
    # A Deployment keeps up to ten old ReplicaSets, whose templates will make no pod.
    template = spec.template.spec if spec.replicas else None
    strategy = spec.strategy or _DeploymentStrategy()
    update = strategy.rolling_update or _RollingUpdate()
    no_surge = "maxSurge" if update.max_surge in wire.ZERO_VALUES else ""
    pace = (update.max_surge, update.max_unavailable)
    return Controller(
        namespace=sys.intern(meta.namespace or "default"),
        name=meta.name,
        uid=meta.uid,
        generation=meta.generation,
        owner=wire.controller_of(meta.owner_references),
        terminating=meta.deletion_timestamp is not None,
        replicas=spec.replicas,
        selector=selector,
        rolling=rolling,
        cannot_create=any(
            (each.type, each.status) == ("ReplicaFailure", "True") and each.reason != "FailedDelete"
            for each in written.status.conditions or ()
        ),
        revision=written.status.update_revision,
        no_surge="Recreate" if strategy.type == "Recreate" else no_surge,
        strategy=share(UpdateStrategy(strategy.type or "RollingUpdate", *pace, spec.paused)),
        parallel=spec.pod_management_policy == "Parallel",
        min_ready=spec.min_ready_seconds,
        node_name=template.node_name if template else "",
        packed_template=_pack(template) if template else b"",
    )


def _pack(template: wire.PodSpec) -> bytes:
    """Encode a template without images and volumes, so that many come out equal and are shared."""
    for container in (*(template.init_containers or ()), *(template.containers or ())):
        container.image = ""
        if not template.host_network:
            container.ports = [port for port in container.ports or () if port.host_port]
    template.volumes = None
    # The copy drops the unused capacity of the encoder's buffer.
    return share(bytes(memoryview(msgspec.msgpack.encode(template))))
