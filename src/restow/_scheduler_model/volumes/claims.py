"""The claims of a pod, and the volumes and classes behind them."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from restow._cluster.pod import Pod
from restow._cluster.provisioning import StorageClass
from restow._cluster.shape import EphemeralVolume
from restow._cluster.state import ClusterState
from restow._cluster.storage import Claim, PersistentVolume
from restow._cluster.wire import Owner

CLAIM, VOLUME, CLASS = "PersistentVolumeClaim", "PersistentVolume", "StorageClass"


class Mount(NamedTuple):
    """One claim that a pod names. `claim` is None if there is none of that name."""

    name: str
    claim: Claim | None
    ephemeral: bool = False

    @property
    def not_found(self) -> str:
        return f'persistentvolumeclaim "{self.name}" not found'


def named_mounts(pod: Pod, state: ClusterState) -> Iterator[Mount]:
    """Yield the claims that the pod names, which leaves out its generic ephemeral volumes."""
    for each in pod.shape.volumes.claims:
        claim = state.get(CLAIM, Claim, each.namespace, each.name)
        if claim or CLAIM not in state.unread:
            yield Mount(each.name, claim)


def mounts(pod: Pod, state: ClusterState) -> Iterator[Mount]:
    yield from named_mounts(pod, state)
    for volume in pod.shape.volumes.ephemeral:
        name = f"{pod.name}-{volume.name}"
        if pod.planned or pod.origin:  # no controller makes a claim for an imagined pod
            yield Mount(name, _fresh_claim(pod, name, volume, state), ephemeral=True)
        elif CLAIM not in state.unread:
            yield Mount(name, state.get(CLAIM, Claim, pod.namespace, name), ephemeral=True)


def volume_of(claim: Claim, state: ClusterState) -> PersistentVolume | None:
    return state.get(VOLUME, PersistentVolume, "", claim.volume_name)


def class_of(claim: Claim, state: ClusterState) -> StorageClass | None:
    return state.get(CLASS, StorageClass, "", claim.demand.storage_class or "")


def _fresh_claim(pod: Pod, name: str, volume: EphemeralVolume, state: ClusterState) -> Claim:
    """The claim that the controller will make for a pod that doesn't exist yet."""
    demand = volume.demand
    if demand.storage_class is None:
        defaults = [each for each in state.all(CLASS, StorageClass) if each.is_default]
        if defaults:
            newest = min(defaults, key=lambda each: (-each.created, each.name))
            demand = replace(demand, storage_class=newest.name)
    return Claim(
        namespace=pod.namespace,
        name=name,
        uid="",
        owner=Owner("Pod", pod.name, pod.uid, controller=True),
        demand=demand,
        volume_name="",
        bound=False,
        selected_node=None,
        phase="Pending",
        terminating=False,
    )
