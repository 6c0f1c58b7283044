"""A released pod: one that goes on serving while its ReplicaSet starts its replacement.

All that is needed to finish or undo the move is written on the pod, so any process can do either.
"""

from collections.abc import Container
from contextlib import suppress
from typing import Final

import msgspec
from msgspec.structs import replace

from restow._cluster.controller import Controller
from restow._cluster.neighbours import ANY
from restow._cluster.pod import Pod
from restow._cluster.rollout import Rollout
from restow._cluster.shape import MID_MOVE, Shape
from restow._cluster.state import ClusterState
from restow._cluster.values import FrozenMap, Labels

HASH_LABEL: Final = "pod-template-hash"  # a Deployment's
HASH_LABELS: Final = (*ANY.hash_labels, HASH_LABEL)
NO_RIGHT_TO_PATCH: Final = "the role may not patch pods; grant patch on pods"
VERSION: Final = 1
DELETION_COST: Final = "controller.kubernetes.io/pod-deletion-cost"
LOWEST_COST: Final = str(-(2**31))


class _Envelope(msgspec.Struct):
    version: int = 1


class Release(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """The annotation's value. With only `hash` and `owner`, it is overdue and will be undone."""

    hash: str
    owner: str  # the UID of the ReplicaSet
    id: str = ""  # the ID of the move in the journal
    at: float = 0
    generation: int = 0  # the Deployment's or Rollout's, which a rollout or scaling raises
    replicas: int = 0
    serving: int = 0  # so many of the ReplicaSet's pods must be available before this one goes
    min_ready: float = 0
    # When the ReplicaSet's newest pod was created, and the pods created in that same second.
    newest: float = 0
    elders: tuple[str, ...] = ()
    # The replacement must land on a node in `on` or, if that is empty, on any but `not_on`.
    on: tuple[str, ...] = ()
    not_on: tuple[str, ...] = ()
    schedule_seconds: float = 0  # for the replacement to be created, and again to get a node
    start_seconds: float = 0

    @property
    def due(self) -> float:
        return self.at + self.schedule_seconds + self.start_seconds + self.min_ready

    @property
    def annotation(self) -> str:
        return msgspec.json.encode({"version": VERSION, **msgspec.to_builtins(self)}).decode()

    def cures(self, node: str) -> bool:
        return node in self.on if self.on else node not in self.not_on

    def came_after(self, pod: Pod) -> bool:
        return pod.created >= self.newest and pod.name not in self.elders


def release_of(pod: Pod) -> Release | None:
    """Read a released pod's annotation. A copy of it on a pod with a controller is ignored."""
    shape, written = pod.shape, pod.shape.annotations.released
    if written is None or shape.controller:
        return None
    with suppress(msgspec.DecodeError):
        if msgspec.json.decode(written, type=_Envelope).version <= VERSION:
            return msgspec.json.decode(written, type=Release)
    # Terms that are damaged, or of a later version, can only be undone. A Deployment names its
    # ReplicaSets after their hash.
    owner = next((each for each in shape.owners if each.kind == "ReplicaSet"), None)
    return Release(owner.name.rpartition("-")[2], owner.uid) if owner else None


def released_pods(state: ClusterState) -> list[Pod]:
    return [pod for pod in state.matching(MID_MOVE) if not pod.terminating and release_of(pod)]


def surplus_pods(state: ClusterState) -> list[Pod]:
    """List the replacements that an undo has marked for their ReplicaSet to delete."""
    marked = (pod for pod in state.matching(MID_MOVE) if pod.shape.annotations.surplus is not None)
    return [pod for pod in marked if pod.live]


def hash_label(keys: Container[str]) -> str:
    """Return the one of these label keys that ties a pod to its ReplicaSet."""
    return next((key for key in HASH_LABELS if key in keys), HASH_LABEL)


def released_labels(shape: Shape) -> Labels:
    removed = hash_label(shape.labels)
    return FrozenMap({key: value for key, value in shape.labels.items() if key != removed})


def as_released(pod: Pod) -> Pod:
    """Return the pod as the scheduler will see it once it is released."""
    return replace(pod, shape=replace(pod.shape, labels=released_labels(pod.shape)))


def manager_of(state: ClusterState, replica_set: Controller) -> Controller | Rollout | None:
    """Return the Deployment or the Argo Rollout that controls a ReplicaSet, if it was read."""
    owner, namespace = replica_set.owner, replica_set.namespace
    if owner and owner.kind == "Rollout":
        return state.get("Rollout", Rollout, namespace, owner.name)
    if owner and owner.kind == "Deployment":
        return state.get("Deployment", Controller, namespace, owner.name)
    return None
