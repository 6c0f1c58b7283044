"""Resolve a pod's device claims, and tell which of them are allocated already."""

from collections import Counter
from itertools import chain
from typing import Final

from msgspec import Struct

from restow._cluster.columns import NodeColumns
from restow._cluster.devices.claims import (
    CLAIM,
    TEMPLATE,
    ClaimSpec,
    ClaimTemplate,
    DeviceClaim,
    DeviceKind,
    Option,
)
from restow._cluster.devices.offers import CLASS, DeviceClass
from restow._cluster.devices.use import as_consumer
from restow._cluster.pod import Pod
from restow._cluster.shape import PodClaim, Shape
from restow._cluster.state import ClusterState
from restow._cluster.versions import Since
from restow._scheduler_model.devices.allocator import MOST_DEVICES
from restow._scheduler_model.devices.inventory import Inventory

_MOST_CONSUMERS: Final = 256


class Demand(Struct, frozen=True):
    claims: tuple[DeviceClaim, ...] = ()  # each with the allocation that is in force, if one is
    missing: str = ""  # names a claim or template without which the pod is never queued
    rejection: str = ""  # the scheduler's reason for refusing every node

    @property
    def unallocated(self) -> tuple[ClaimSpec, ...]:
        return tuple([each.spec for each in self.claims if not each.allocation])


def demand_of(pod: Pod, state: ClusterState, *, anew: bool = False) -> Demand:
    """Resolve the pod's claims. With `anew`, resolve its replacement's, once the pod has gone."""
    claims: dict[str, DeviceClaim] = {}
    consumer, rejection = as_consumer(pod), ""
    for entry in pod.shape.device_claims:
        claim = _claim_of(entry, pod, state, anew=anew)
        if isinstance(claim, str):
            return Demand(missing=claim, rejection=claim)
        if claim is None:
            continue
        allocated, users = state.devices.allocated(claim.namespace, claim.name)
        if allocated is None or (anew and (entry.template or users == {consumer})):
            rejection = rejection or _missing_class(claim.spec, state)
            claims[claim.name] = DeviceClaim(claim.namespace, claim.name, claim.spec)
        else:
            if len(users - {consumer}) >= _MOST_CONSUMERS:
                rejection = rejection or "resourceclaim in use"
            claims[claim.name] = allocated
    return Demand(tuple(claims.values()), rejection=rejection)


def _claim_of(
    entry: PodClaim, pod: Pod, state: ClusterState, *, anew: bool
) -> DeviceClaim | str | None:
    """Return the claim, or why it is missing. None means that the pod needs none after all."""
    name = entry.claim or (None if anew else dict(pod.status.device_claims).get(entry.name))
    claim = state.get(CLAIM, DeviceClaim, pod.namespace, name) if name else None
    # The controller makes a pod's own claim again if it is missing, and its watch may be behind.
    if name is None or (name and entry.template and claim is None):
        template = state.get(TEMPLATE, ClaimTemplate, pod.namespace, entry.template)
        if state.devices.allocating:
            return f'pod "{pod.key}": ResourceClaim not created yet'
        if template is None:
            return f'resourceclaimtemplate "{entry.template}" not found'
        # The controller will create this claim. The slash keeps its name apart from real ones.
        return DeviceClaim(pod.namespace, f"{pod.name}/{entry.name}", template.spec)
    if not name:
        return None
    if claim is None:
        return f'could not find ResourceClaim "{pod.namespace}/{name}"'
    if claim.terminating:
        return f'resourceclaim "{name}" is being deleted'
    if entry.template and claim.owner_uid != pod.uid:
        key = f"{claim.namespace}/{name}"
        return f"ResourceClaim {key} was not created for pod {pod.key} (pod is not owner)"
    return claim


def _missing_class(spec: ClaimSpec, state: ClusterState) -> str:
    for option in chain.from_iterable(spec.requests):
        if not state.get(CLASS, DeviceClass, "", name := option.kind.device_class):
            return f"request {option.name}: device class {name} does not exist"
    return ""


def backed_resources(shape: Shape, state: ClusterState) -> dict[str, DeviceKind]:
    """Map the pod's extended resources that a DeviceClass backs to that class's devices."""
    if state.version < Since.DEVICES_BACK_RESOURCES or "/" not in "".join(shape.requests):
        return {}
    backed = Inventory.of(state).backed
    return {
        name: backed[name] for name, asked in shape.requests.items() if asked and name in backed
    }


def extended_claim(
    shape: Shape, backed: dict[str, DeviceKind], nodes: NodeColumns, node: int
) -> tuple[ClaimSpec, ...]:
    """The claim that the scheduler makes for these resources on one node, if it needs one."""
    requests = tuple(
        (Option(name, kind, shape.requests[name]),)
        for name, kind in sorted(backed.items())
        if not nodes.allocatable(name)[node]
    )
    return (ClaimSpec(requests),) if requests else ()


def uses_devices(shape: Shape, state: ClusterState) -> bool:
    return bool(shape.device_claims or backed_resources(shape, state))


def quota_charge(shape: Shape, state: ClusterState) -> Counter[str]:
    """Return what a ResourceQuota is charged for the claims that a pod's templates generate."""
    charge: Counter[str] = Counter()
    for entry in shape.device_claims:
        if template := state.get(TEMPLATE, ClaimTemplate, shape.namespace, entry.template):
            charge["count/resourceclaims.resource.k8s.io"] += 1
            for options in template.spec.requests:
                most: Counter[str] = Counter()
                for each in options:
                    name = f"{each.kind.device_class}.deviceclass.resource.k8s.io/devices"
                    most[name] = max(most[name], each.count or MOST_DEVICES)
                charge += most
    return charge
