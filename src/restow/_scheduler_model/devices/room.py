"""Count devices like any other resource, for the cheap bounds that guide a search for room.

A pod never fits a node that has less `free` than it `asked`. Having enough proves a fit only for
countable claims, so the placer must confirm each result.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
from msgspec.structs import replace

from restow._cluster.columns import Mask, Vector
from restow._cluster.devices.claims import DeviceKind
from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._cluster.versions import Since
from restow._scheduler_model.devices.allocator import AllocationError, allocate
from restow._scheduler_model.devices.demand import (
    backed_resources,
    demand_of,
    extended_claim,
    uses_devices,
)
from restow._scheduler_model.devices.fitting import (
    Claims,
    fewest_devices,
    is_countable,
    unread_devices,
)
from restow._scheduler_model.devices.inventory import Inventory, nodes_in_reach

Resource = str | DeviceKind


def asked(state: ClusterState, pod: Pod) -> Mapping[Resource, int]:
    """Return what the pod, or a placed pod's replacement, needs to find free on a node."""
    amounts: dict[Resource, int] = {name: n for name, n in pod.shape.requests.items() if n}
    if pod.shape.device_claims and not unread_devices(pod.shape, state):
        claims = demand_of(pod, state, anew=bool(pod.node)).unallocated
        inventory = Inventory.of(state)
        for kind, count in fewest_devices(claims).items():
            if not (matches := inventory.matches(kind)).failure and matches.exclusive:
                amounts[kind] = count
    return amounts


def supply(state: ClusterState, resource: Resource) -> Vector:
    if (kind := _kind_of(state, resource)) is None:
        return state.nodes.allocatable(str(resource))
    inventory = Inventory.of(state)
    devices = inventory.count(inventory.matches(kind).usable)
    if isinstance(resource, str):
        return np.where(own := state.nodes.allocatable(resource), own, devices)
    return devices


def free(state: ClusterState, resource: Resource) -> Vector:
    if isinstance(resource, str):
        left = state.nodes.allocatable(resource) - state.occupancy.requested[resource]
        if (kind := _kind_of(state, resource)) is None:
            return left
        return np.where(state.nodes.allocatable(resource), left, free(state, kind))
    return Inventory.of(state).count_free(resource)


def free_at_rest(state: ClusterState, resource: Resource) -> Vector:
    """What will be free once the terminating pods have gone."""
    if isinstance(resource, str):
        return supply(state, resource) - state.occupancy.live[resource]
    inventory = Inventory.of(state)
    rows = inventory.free.copy()
    for pod in (each for each in state.terminating if each.shape.device_claims):
        rows[inventory.rows_of(state.devices.freed_by(pod))] = True
    return inventory.count(inventory.matches(resource).usable & rows)


class Holdings:
    """Tells what each pod would free by leaving. It keeps the allocations that it began with."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._devices = {
            pod: tuple(state.devices.freed_by(pod))
            for cohort in state.cohorts
            if cohort.shape.device_claims
            for pod in cohort.pods
        }
        self._counts: dict[tuple[Pod, DeviceKind], int] = {}

    def of(self, pod: Pod, resource: Resource) -> int:
        if isinstance(resource, str):
            return pod.footprint.requests.get(resource, 0)
        if not (devices := self._devices.get(pod)):
            return 0
        if (pod, resource) not in self._counts:
            inventory = Inventory.of(self._state)
            usable = inventory.matches(resource).usable
            self._counts[pod, resource] = int(usable[inventory.rows_of(set(devices))].sum())
        return self._counts[pod, resource]


def overlap(state: ClusterState, one: Resource, other: Resource) -> bool:
    """Whether a pod that asks for one resource may take some of the other."""
    if one == other or isinstance(one, str) or isinstance(other, str):
        return one == other
    inventory = Inventory.of(state)
    return bool((inventory.matches(one).usable & inventory.matches(other).usable).any())


def claims_to_allocate(state: ClusterState, pod: Pod) -> Claims | None:
    """Return the specs of the pod's claims, if they alone decide where it can get its devices.

    They don't if a claim is allocated already or is rejected, or if the devices were not read.
    """
    if not pod.shape.device_claims:
        return ()
    if unread_devices(pod.shape, state):
        return None
    demand = demand_of(pod, state)
    claims = demand.unallocated
    return None if demand.rejection or len(claims) < len(demand.claims) else claims


def without_counted_claims(state: ClusterState, pod: Pod) -> Pod:
    """Return the pod without its claims if counting decides them, and otherwise unchanged."""
    if not pod.shape.device_claims or (claims := claims_to_allocate(state, pod)) is None:
        return pod
    if not is_countable(Inventory.of(state), claims):
        return pod
    return replace(pod, shape=replace(pod.shape, device_claims=()))


def counting_suffices(state: ClusterState, pods: Sequence[Pod]) -> bool:
    """Whether adding up `asked` is enough to tell where these unplaced pods get their devices."""
    users = [pod for pod in pods if uses_devices(pod.shape, state)]
    kinds = {kind for pod in users for kind in kinds_for(state, pod)}
    counted = (without_counted_claims(state, pod) for pod in users)
    return (
        not any(uses_devices(pod.shape, state) for pod in counted)
        and all(is_node_local(state, pod) for pod in users)
        and not any(overlap(state, *pair) for pair in combinations(kinds, 2))
    )


def is_node_local(state: ClusterState, pod: Pod) -> bool:
    """Whether the devices that the pod takes on one node leave every other node unaffected."""
    if not uses_devices(pod.shape, state) or unread_devices(pod.shape, state):
        return True
    if any(each.claim for each in pod.shape.device_claims):
        return False  # The first user of a named claim decides where the others can go.
    inventory = Inventory.of(state)
    return all(inventory.matches(it).is_local for it in kinds_for(state, pod))


def kinds_for(state: ClusterState, pod: Pod) -> set[DeviceKind]:
    """Every kind of device that the pod may take."""
    claims = demand_of(pod, state, anew=bool(pod.node)).unallocated
    kinds = {each.kind for claim in claims for options in claim.requests for each in options}
    return kinds | set(backed_resources(pod.shape, state).values())


def devices_when_empty(state: ClusterState, pod: Pod) -> Mask:
    """The nodes that may have the devices for an unplaced pod once they are empty."""
    demand, nodes = demand_of(pod, state), state.nodes
    fits = nodes.nowhere if demand.rejection else nodes.everywhere
    for claim in demand.claims:
        if claim.allocation:
            fits = fits & nodes_in_reach(claim.allocation.reach, nodes)
            continue
        for options in claim.spec.requests:
            fits = fits & np.any([supply(state, it.kind) >= (it.count or 1) for it in options], 0)
    return fits


def have_devices(state: ClusterState, pods: Sequence[Pod], node: int) -> bool:
    """Whether the node has devices for all of these unplaced pods together."""
    claims = [
        claim
        for pod in pods
        for claim in (
            *demand_of(pod, state).unallocated,
            *extended_claim(pod.shape, backed_resources(pod.shape, state), state.nodes, node),
        )
    ]
    try:
        return allocate(Inventory.of(state), claims, node) is not None
    except AllocationError:
        return False


def is_backed(state: ClusterState, resource: str) -> bool:
    """Whether a DeviceClass backs this extended resource, on the nodes that have none of it."""
    return _kind_of(state, resource) is not None


def _kind_of(state: ClusterState, resource: Resource) -> DeviceKind | None:
    if not isinstance(resource, str):
        return resource
    may_be_backed = "/" in resource and state.version >= Since.DEVICES_BACK_RESOURCES
    return Inventory.of(state).backed.get(resource) if may_be_backed else None
