"""VolumeBinding: a node must reach the pod's bound volumes, and be able to bind its claims."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Final

import numpy as np
from msgspec import field
from msgspec.structs import replace

from restow._base.errors import RestowError
from restow._cluster.columns import Mask, Vector
from restow._cluster.records import Record
from restow._cluster.state import ClusterState
from restow._cluster.storage import Claim
from restow._cluster.versions import Since
from restow._config.problems import Problem
from restow._scheduler_model.framework import Api, Attempt, Check, Plugin, Wait, zeros
from restow._scheduler_model.plugins.node_resources import Ratio, ShapePoint
from restow._scheduler_model.volumes.claims import (
    CLAIM,
    CLASS,
    VOLUME,
    Mount,
    class_of,
    mounts,
    volume_of,
)
from restow._scheduler_model.volumes.matching import (
    VolumeChoice,
    choices,
    delayed_claims,
    is_delayed,
    reach,
    supply,
    utilization,
)

_OUT_OF_REACH = "node(s) didn't match PersistentVolume's node affinity"
_OUT_OF_REACH_OLD_TEXT = "node(s) had volume node affinity conflict"
_NO_VOLUME = "node(s) didn't find available persistent volumes to bind"
_NO_SPACE = "node(s) did not have enough free storage"
_VOLUME_GONE = "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"


class VolumeBinding(Plugin):
    bind_timeout_seconds: int = 600
    shape: list[ShapePoint] = field(default_factory=list)

    reports_all = True
    idle_at = ("preScore",)

    def problems(self) -> Iterator[Problem]:
        if self.bind_timeout_seconds < 0:
            yield Problem("bindTimeoutSeconds", "must not be negative")
        if self.shape:
            yield from Ratio(self.shape).problems()

    @cached_property
    def _curve(self) -> Vector:
        return Ratio(self.shape or [ShapePoint(0, 10), ShapePoint(100, 0)]).curve()

    def pre_filter(self, attempt: Attempt) -> str | None:
        if not (attempt.shape.volumes.claims or attempt.shape.volumes.ephemeral):
            return None
        mounted = list(mounts(attempt.pod, attempt.state))
        if fault := next(filter(None, (_fault(attempt, mount) for mount in mounted)), None):
            return fault
        if any(_blocks(attempt, mount) for mount in mounted):
            return "pod has unbound immediate PersistentVolumeClaims"
        return None

    def filter(self, attempt: Attempt) -> Iterator[Check]:
        if not (attempt.shape.volumes.claims or attempt.shape.volumes.ephemeral):
            return
        claims = [mount.claim for mount in mounts(attempt.pod, attempt.state) if mount.claim]
        reached, all_found = attempt.nodes.everywhere, True
        for claim in (claim for claim in claims if claim.bound):
            if volume := volume_of(claim, attempt.state):
                reached = reached & reach(attempt.nodes, volume.offer.node_terms)
            elif VOLUME not in attempt.state.unread:
                all_found = False
                break
        old = attempt.state.version < Since.VOLUME_AFFINITY_REWORDED
        yield Check(reached, _OUT_OF_REACH_OLD_TEXT if old else _OUT_OF_REACH)
        yield from _unbound_checks(attempt, [claim for claim in claims if not claim.bound])
        if not all_found:
            yield Check(~reached, _VOLUME_GONE)

    def score(self, attempt: Attempt, feasible: Mask) -> Vector | None:
        if attempt.state.version < Since.STORAGE_SCORED:
            return None
        total = classes = zeros(attempt.nodes)
        if not (claims := delayed_claims(attempt)):
            return total
        for percent, counts in utilization(attempt, supply(attempt, claims)):
            total, classes = total + self._curve[percent] * counts, classes + counts
        mean: Vector = (2 * total + classes) // np.maximum(2 * classes, 1)  # rounds half up
        return mean

    def reserve(self, attempt: Attempt, node: str) -> None:
        if attempt.shape.volumes.claims or attempt.shape.volumes.ephemeral:
            attempt.notes[self.name] = Reservation(attempt, node)

    def unreserve(self, attempt: Attempt, node: str) -> None:
        if reservation := attempt.notes.pop(self.name, None):
            reservation.undo()

    def pre_bind(self, attempt: Attempt, node: str, api: Api) -> Wait | None:
        reservation = attempt.notes.get(self.name)
        if reservation is None or not reservation.choices:
            return None
        reservation.write(api)
        return Wait(reservation.is_met, self.bind_timeout_seconds)


def _unbound_checks(attempt: Attempt, claims: list[Claim]) -> Iterator[Check]:
    if delayed := [claim for claim in claims if is_delayed(attempt, claim)]:
        found = supply(attempt, delayed)
        yield Check(found.satisfied, _NO_VOLUME)
        yield Check(found.has_space, _NO_SPACE)
    for claim in claims:
        # A planned pod's own claim will be bound before the pod is looked at.
        if claim not in delayed and (storage_class := class_of(claim, attempt.state)):
            yield Check(reach(attempt.nodes, storage_class.allowed_topologies), _NO_VOLUME)


def _fault(attempt: Attempt, mount: Mount) -> str | None:
    claim, about = mount.claim, f'persistentvolumeclaim "{mount.name}"'
    if claim is None:
        waiting = f"waiting for ephemeral volume controller to create the {about}"
        return waiting if mount.ephemeral else mount.not_found
    if claim.phase == "Lost":
        return f'{about} bound to non-existent persistentvolume "{claim.volume_name}"'
    if claim.terminating:
        return f"{about} is being deleted"
    if mount.ephemeral and (claim.owner is None or claim.owner.uid != attempt.pod.uid):
        key = f"{claim.namespace}/{claim.name}"
        return f"PVC {key} was not created for pod {attempt.pod.key} (pod is not owner)"
    return None


def _blocks(attempt: Attempt, mount: Mount) -> bool:
    """Whether the pod must wait for the volume controller to bind this claim."""
    claim, is_planned = mount.claim, attempt.pod.planned or attempt.pod.origin
    if claim is None or claim.bound or (mount.ephemeral and is_planned):
        return False
    return CLASS not in attempt.state.unread and not is_delayed(attempt, claim)


class Reservation:
    """Holds the volumes chosen for one pod's unbound claims, until the claims are bound.

    The choices go into the state at once, so that the next pod can't choose the same volumes.
    """

    def __init__(self, attempt: Attempt, node: str) -> None:
        self._state, self._node = attempt.state, node
        self.choices = choices(attempt, attempt.nodes.index[node])
        self._written = 0
        for choice in self.choices:
            kind, _, assumed = self._records(choice)
            self._state.put(kind, assumed)

    def write(self, api: Api) -> None:
        for claim, volume in self.choices:
            if volume:
                _give_volume(api, claim, volume.name)
            else:
                _select_node(api, claim, self._node)
            self._written += 1

    def undo(self) -> None:
        """Undo the choices that have not been written to the API server."""
        for choice in self.choices[self._written :]:
            kind, real, assumed = self._records(choice)
            if self._state.get(kind, type(real), real.namespace, real.name) == assumed:
                self._state.put(kind, real)

    def is_met(self, state: ClusterState) -> bool:
        # Every choice is checked, because `_is_bound` raises if one has failed.
        unmet = [choice for choice in self.choices if not self._is_bound(choice, state)]
        return not unmet

    def _is_bound(self, choice: VolumeChoice, state: ClusterState) -> bool:
        claim = state.get(CLAIM, Claim, choice.claim.namespace, choice.claim.name)
        about = f'binding volumes: persistentvolumeclaim "{choice.claim.name}"'
        if claim is None or claim.uid not in ("", choice.claim.uid):
            raise RestowError(f"{about} was deleted")
        if self._node not in state.nodes.index:
            raise RestowError(f"binding volumes: node {self._node} was deleted")
        if not claim.bound:
            # A provisioner that gives up removes the annotation, to ask for another node.
            if choice.volume is None and claim.selected_node != self._node:
                raise RestowError(f"{about} could not be provisioned on {self._node}")
            return False
        volume, at = volume_of(claim, state), state.nodes.index[self._node]
        if volume and not reach(state.nodes, volume.offer.node_terms)[at]:
            raise RestowError(f"{about} got a volume that {self._node} can't reach")
        return volume is not None

    def _records(self, choice: VolumeChoice) -> tuple[str, Record, Record]:
        """Return the kind of record that a choice changes, and the record before and after."""
        claim, volume = choice
        if volume is None:
            return CLAIM, claim, replace(claim, selected_node=self._node)
        return VOLUME, volume, replace(volume, claim=volume.claim or claim.references[0])


_SELECTED_NODE: Final = "volume.kubernetes.io/selected-node"
_BOUND_BY_CONTROLLER: Final = "pv.kubernetes.io/bound-by-controller"


def _give_volume(api: Api, claim: Claim, volume: str) -> None:
    """Point a volume at a claim, for the volume controller to complete the binding."""
    path = f"/api/v1/persistentvolumes/{volume}"
    latest = api.request("GET", path)
    holder = latest["spec"].get("claimRef")
    if holder is None:
        reference = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "uid": claim.uid}
        reference |= {"namespace": claim.namespace, "name": claim.name}
        patch = _annotating(latest, _BOUND_BY_CONTROLLER, "yes")
        api.request("PATCH", path, {**patch, "spec": {"claimRef": reference}})
    elif (holder.get("namespace"), holder.get("name")) != (claim.namespace, claim.name):
        raise RestowError(f'persistentvolume "{volume}" has been taken by another claim')


def _select_node(api: Api, claim: Claim, node: str) -> None:
    """Ask the claim's provisioner for a volume that this node can reach."""
    path = f"/api/v1/namespaces/{claim.namespace}/persistentvolumeclaims/{claim.name}"
    latest = api.request("GET", path)
    selected = latest["metadata"].get("annotations", {}).get(_SELECTED_NODE)
    if selected is None:
        api.request("PATCH", path, _annotating(latest, _SELECTED_NODE, node))
    elif selected != node:
        raise RestowError(f'persistentvolumeclaim "{claim.name}" has chosen node {selected}')


def _annotating(latest: Any, key: str, value: str) -> dict[str, Any]:
    """Build a patch that sets an annotation, and fails if the object has changed since."""
    version = latest["metadata"]["resourceVersion"]
    return {"metadata": {"resourceVersion": version, "annotations": {key: value}}}
