"""The filters on a pod's volumes, other than VolumeBinding."""

from collections.abc import Iterator

from restow._cluster.columns import Mask, NodeColumns
from restow._cluster.selectors import Requirement, Selector
from restow._cluster.shape import ClaimName, Disk
from restow._cluster.state import ClusterState
from restow._cluster.versions import Since
from restow._scheduler_model.framework import Attempt, Check, Plugin
from restow._scheduler_model.sampling import BETA_LABELS
from restow._scheduler_model.volumes import attachments
from restow._scheduler_model.volumes.claims import (
    CLASS,
    VOLUME,
    Mount,
    class_of,
    named_mounts,
    volume_of,
)

_IN_USE = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode"
    " already in-use by another pod"
)
_IN_USE_OLD_TEXT = (
    "node has pod using PersistentVolumeClaim with the same name and ReadWriteOncePod access mode"
)


class VolumeRestrictions(Plugin):
    """Keep a pod from sharing an inline disk on a node, or a ReadWriteOncePod claim anywhere."""

    def pre_filter(self, attempt: Attempt) -> str | None:
        if not attempt.shape.volumes.claims:
            return None
        mounts = named_mounts(attempt.pod, attempt.state)
        return next((mount.not_found for mount in mounts if mount.claim is None), None)

    def filter(self, attempt: Attempt) -> Iterator[Check]:
        state, volumes = attempt.state, attempt.shape.volumes
        for disk in volumes.disks:
            shareable = disk.read_only and disk.kind != "awsElasticBlockStore"
            for read_only in (False,) if shareable else (False, True):
                users = state.count(Disk(disk.kind, disk.identity, read_only), terminating=True)
                yield Check(users == 0, "node(s) had no available disk", resolvable=True)
        for _, claim, _ in named_mounts(attempt.pod, state) if volumes.claims else ():
            if claim and "ReadWriteOncePod" in claim.demand.access_modes:
                users = state.count(ClaimName(claim.namespace, claim.name), terminating=True)
                if users.any():
                    old = state.version < Since.CLAIM_IN_USE_REWORDED
                    yield Check(attempt.nodes.nowhere, _IN_USE_OLD_TEXT if old else _IN_USE, True)


class NodeVolumeLimits(Plugin):
    """Keep a pod off nodes that lack its CSI driver, or can attach no more of its volumes."""

    idle_at = ("preFilter",)

    def filter(self, attempt: Attempt) -> Iterator[Check]:
        if not attachments.has_volumes(attempt.shape):
            return
        limits = attachments.attach_limits(attempt.state)
        wanted = set(attachments.attachable(attempt.pod, attempt.state))
        drivers = {volume.driver for volume in wanted}
        for driver in sorted(drivers):
            if (installed := attachments.required_driver(attempt.state, driver)) is not None:
                yield Check(installed, f"{driver} CSI driver is not installed on the node", True)
        for driver in limits.keys() & drivers:
            attached = attachments.Attachments.of(attempt.state)
            before = attached.counts[driver]
            after = before.copy()
            for volume in wanted:
                if volume.driver == driver:
                    after += 1
                    after[attached.users(volume)] -= 1
            passes = (after == before) | (after <= limits[driver])
            yield Check(passes, "node(s) exceed max volume count", resolvable=True)


# This maps each zone or region label to the one that is read if a node lacks it.
_FALLBACKS = {key: key for key in BETA_LABELS} | {beta: key for key, beta in BETA_LABELS.items()}


class VolumeZone(Plugin):
    """Keep a pod in the zone and region that its volumes are labelled with."""

    def pre_filter(self, attempt: Attempt) -> str | None:
        if not attempt.shape.volumes.claims:
            return None
        faults = (_fault(each, attempt.state) for each in named_mounts(attempt.pod, attempt.state))
        return next(filter(None, faults), None)

    def filter(self, attempt: Attempt) -> Iterator[Check]:
        if not attempt.shape.volumes.claims:
            return
        for _, claim, _ in named_mounts(attempt.pod, attempt.state):
            volume = volume_of(claim, attempt.state) if claim else None
            for key, text in volume.offer.labels.items() if volume else ():
                values = tuple(value.strip() for value in text.split("__"))
                if key in _FALLBACKS and all(values):
                    passes = _within(attempt.nodes, key, values)
                    yield Check(passes, "node(s) had no available volume zone")


def _fault(mount: Mount, state: ClusterState) -> str | None:
    claim = mount.claim
    if claim is None:
        return mount.not_found
    if claim.volume_name:
        missing = volume_of(claim, state) is None and VOLUME not in state.unread
        return f'persistentvolume "{claim.volume_name}" not found' if missing else None
    if not claim.demand.storage_class:
        return "PersistentVolumeClaim had no pv name and storageClass name"
    if storage_class := class_of(claim, state):
        return None if storage_class.waits_for_consumer else "PersistentVolume had no name"
    missing_class = f'storageclass.storage.k8s.io "{claim.demand.storage_class}" not found'
    return None if CLASS in state.unread else missing_class


def _within(nodes: NodeColumns, key: str, values: tuple[str, ...]) -> Mask:
    """Mark the nodes in these zones or regions. A node with no such label at all passes too."""

    def having(label: str) -> Mask:
        return nodes.selected(Selector((Requirement(label, "In", values),)))

    unlabelled = Selector.all_of(Requirement(label, "DoesNotExist") for label in _FALLBACKS)
    by_fallback = ~nodes.domains(key).labelled & having(_FALLBACKS[key])
    return having(key) | by_fallback | nodes.selected(unlabelled)
