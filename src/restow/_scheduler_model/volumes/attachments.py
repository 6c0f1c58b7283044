"""The volumes that each node has attached, by CSI driver, and how many it may attach."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from restow._cluster.columns import Mask, Vector
from restow._cluster.pod import Pod
from restow._cluster.provisioning import Attachment, CsiDriver, CsiNode
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState
from restow._cluster.storage import (
    AZURE_DRIVER,
    CINDER_DRIVER,
    EBS_DRIVER,
    GCE_DRIVER,
    Claim,
    CsiVolume,
    PersistentVolume,
)
from restow._cluster.versions import Since
from restow._scheduler_model.volumes.claims import CLAIM, CLASS, VOLUME, class_of, mounts, volume_of

UNLIMITED = 2**40

_ATTACHMENT = "VolumeAttachment"
_DRIVER_OF_DISK = {"awsElasticBlockStore": EBS_DRIVER, "gcePersistentDisk": GCE_DRIVER}
_DRIVER_OF_PROVISIONER = {
    "kubernetes.io/aws-ebs": EBS_DRIVER,
    "kubernetes.io/gce-pd": GCE_DRIVER,
    "kubernetes.io/azure-disk": AZURE_DRIVER,
    "kubernetes.io/cinder": CINDER_DRIVER,
}


def has_volumes(shape: Shape) -> bool:
    volumes = shape.volumes
    return bool(volumes.claims or volumes.ephemeral or volumes.disks)


def attachable(pod: Pod, state: ClusterState) -> Iterator[CsiVolume]:
    for disk in pod.shape.volumes.disks:
        if disk.kind in _DRIVER_OF_DISK:
            yield CsiVolume(_DRIVER_OF_DISK[disk.kind], disk.identity)
    for mount in mounts(pod, state):
        if mount.claim and (volume := _csi_volume_of(mount.claim, state)):
            yield volume


def _csi_volume_of(claim: Claim, state: ClusterState) -> CsiVolume | None:
    """Return a claim's CSI volume. An unbound claim counts as a new one of its provisioner."""
    if volume := volume_of(claim, state):
        return volume.csi
    if storage_class := class_of(claim, state):
        driver = _DRIVER_OF_PROVISIONER.get(storage_class.provisioner, storage_class.provisioner)
        return CsiVolume(driver, f"claim {claim.namespace}/{claim.name}")
    return None


def attach_limits(state: ClusterState) -> dict[str, Vector]:
    """Return each node's limit of attachments, for each driver that has a limit on any node."""
    nodes = state.nodes

    def gather() -> dict[str, Vector]:
        limits: defaultdict[str, Vector] = defaultdict(lambda: np.full(len(nodes), UNLIMITED))
        for record in state.all("CSINode", CsiNode):
            for driver, limit in record.limits.items() if record.name in nodes.index else ():
                limits[driver][nodes.index[record.name]] = limit
        return dict(limits)

    return state.occupancy.cached(("attach limits", state.revisions["CSINode"]), gather)


def required_driver(state: ClusterState, name: str) -> Mask | None:
    """Return the nodes that run a driver, or None if its pods may go to other nodes too."""
    if state.version < Since.MISSING_DRIVER_REFUSES or "CSINode" in state.unread:
        return None
    driver = state.get("CSIDriver", CsiDriver, "", name)
    if not (driver and driver.must_be_installed):
        return None
    running = (each.name for each in state.all("CSINode", CsiNode) if name in each.drivers)
    key = "installed", name, state.revisions["CSINode"]
    return state.occupancy.cached(key, lambda: state.nodes.named(running))


class Attachments:
    """Counts the volumes on each node. It follows pods, and recounts when any storage changes."""

    def __init__(self, node_count: int) -> None:
        self.counts: defaultdict[str, Vector] = defaultdict(lambda: np.zeros(node_count, np.int64))
        self._users: dict[CsiVolume, tuple[int, ...]] = {}
        # Nearly every volume is on one node, so those of a node share a tuple.
        self._only = [(node,) for node in range(node_count)]
        # Each node's volumes are in a list, which takes a tenth of the memory of a set.
        self._in_use: defaultdict[int, list[CsiVolume]] = defaultdict(list)  # once for each pod
        self._attached: defaultdict[int, list[CsiVolume]] = defaultdict(list)
        self._storage_revisions: list[int] = []
        self._pod_revision = 0

    @classmethod
    def of(cls, state: ClusterState) -> "Attachments":
        known = state.occupancy.cached("attachments", lambda: cls(len(state.nodes)))
        known._catch_up(state)
        return known

    def users(self, volume: CsiVolume) -> list[int]:
        """Return the nodes on which a pod uses this volume."""
        return list(self._users.get(volume, ()))

    def _catch_up(self, state: ClusterState) -> None:
        revisions = [state.revisions[kind] for kind in (CLAIM, VOLUME, CLASS, _ATTACHMENT)]
        missed = state.occupancy.changes_since(self._pod_revision)
        if missed is None or revisions != self._storage_revisions:
            self._recount(state)
        else:
            net: Counter[tuple[Pod, int]] = Counter()  # Most changes were trials, and cancel out.
            for change in missed:
                if change.present and has_volumes(change.shape):
                    net[change.pod, change.node] += change.present
            for (pod, node), present in net.items():
                step = self._use if present > 0 else self._release
                for volume in attachable(pod, state) if present else ():
                    step(volume, node)
        self._storage_revisions, self._pod_revision = revisions, state.occupancy.revision

    def _recount(self, state: ClusterState) -> None:
        for table in (self.counts, self._users, self._in_use, self._attached):
            table.clear()
        for volume, node in _attached(state) if state.version >= Since.ATTACHMENTS_COUNTED else ():
            self._attached[node].append(volume)
        for name, node in state.nodes.index.items():
            pods = (it for it in state.pods_on(name) if has_volumes(it.shape) and not it.finished)
            self._in_use[node] = [volume for pod in pods for volume in attachable(pod, state)]
            for volume in (used := set(self._in_use[node])):
                self._users[volume] = self._users.get(volume, ()) + self._only[node]
            drivers = Counter([volume.driver for volume in used.union(self._attached[node])])
            for driver, count in drivers.items():
                self.counts[driver][node] = count

    def _use(self, volume: CsiVolume, node: int) -> None:
        self._in_use[node].append(volume)
        if node not in (users := self._users.get(volume, ())):
            self._users[volume] = users + self._only[node]
            if volume not in self._attached[node]:
                self.counts[volume.driver][node] += 1

    def _release(self, volume: CsiVolume, node: int) -> None:
        self._in_use[node].remove(volume)
        if volume not in self._in_use[node]:
            if others := tuple(each for each in self._users.pop(volume) if each != node):
                self._users[volume] = others
            if volume not in self._attached[node]:
                self.counts[volume.driver][node] -= 1


def _attached(state: ClusterState) -> Iterator[tuple[CsiVolume, int]]:
    """Yield the volume and node of each VolumeAttachment, which may outlast the last pod."""
    for attachment in state.all(_ATTACHMENT, Attachment):
        node = state.nodes.index.get(attachment.node)
        volume = state.get(VOLUME, PersistentVolume, "", attachment.volume_name)
        if node is not None and volume and (csi := volume.csi):
            same = csi.driver == attachment.driver
            yield csi if same else CsiVolume(attachment.driver, csi.volume_handle), node
