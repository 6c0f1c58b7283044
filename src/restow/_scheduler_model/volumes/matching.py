"""How a pod's WaitForFirstConsumer claims would be met on each node: by a volume, or a new one."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from restow._cluster.columns import Mask, NodeColumns, Vector
from restow._cluster.placement import NodeRule, NodeTerm
from restow._cluster.provisioning import CsiDriver, StorageCapacity, StorageClass
from restow._cluster.storage import Claim, PersistentVolume
from restow._scheduler_model.framework import Attempt, zeros
from restow._scheduler_model.volumes.claims import VOLUME, class_of, mounts

_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_CAPACITY = "CSIStorageCapacity"
_REACHES_KEPT = 20_000


class VolumeChoice(NamedTuple):
    claim: Claim
    volume: PersistentVolume | None  # None: it is provisioned


class Supply(NamedTuple):
    """How each node would meet a pod's unbound claims."""

    satisfied: Mask
    has_space: Mask
    claims: list[Claim]
    volumes: list[PersistentVolume]
    chosen: list[Vector]  # for each claim and node, an index into `volumes`, or -1 to provision


def choices(attempt: Attempt, node: int) -> list[VolumeChoice]:
    """Choose a volume for each of the pod's unbound claims, on a node that passed the filter."""
    if not (claims := delayed_claims(attempt)):
        return []
    found = supply(attempt, claims)
    return [
        VolumeChoice(claim, found.volumes[chosen[node]] if chosen[node] >= 0 else None)
        for claim, chosen in zip(found.claims, found.chosen, strict=True)
    ]


def delayed_claims(attempt: Attempt) -> list[Claim]:
    claims = (mount.claim for mount in mounts(attempt.pod, attempt.state))
    return [claim for claim in claims if claim and is_delayed(attempt, claim)]


def is_delayed(attempt: Attempt, claim: Claim) -> bool:
    storage_class = None if claim.volume_name else class_of(claim, attempt.state)
    return storage_class is not None and storage_class.waits_for_consumer


def reach(nodes: NodeColumns, terms: tuple[NodeTerm, ...] | None) -> Mask:
    """Where a volume's node affinity holds. The scheduler looks at labels only."""
    if terms is None:
        return nodes.everywhere
    return nodes.admitting(NodeRule(terms=tuple(replace(term, names=()) for term in terms)))


def supply(attempt: Attempt, claims: list[Claim]) -> Supply:
    nodes = attempt.nodes
    pinned = [claim for claim in claims if claim.selected_node is not None]
    free = [claim for claim in claims if claim.selected_node is None]
    ordered = pinned + sorted(free, key=lambda claim: claim.demand.size_bytes)
    classes = {claim.demand.storage_class for claim in free}
    every = attempt.state.all(VOLUME, PersistentVolume)
    volumes = [each for each in every if each.offer.storage_class in classes]
    volumes.sort(key=lambda volume: (volume.offer.size_bytes, volume.name))
    satisfied, has_space = nodes.everywhere, nodes.everywhere
    for claim in pinned:
        satisfied = satisfied & nodes.named([claim.selected_node or ""])
    chosen: list[Vector] = []
    for claim in ordered:
        candidates = () if claim in pinned else _candidates(claim, volumes, len(claims))
        chosen.append(_smallest(nodes, volumes, candidates, chosen))
        # A node reports the first claim that can't be provisioned, and no later one.
        unmatched = satisfied & has_space & (chosen[-1] < 0)
        if unmatched.any() and (storage_class := class_of(claim, attempt.state)):
            possible = _can_provision(attempt, storage_class)
            space = _free_bytes(attempt, claim, storage_class)
            roomy = nodes.everywhere if space is None else space >= 0
            satisfied = satisfied & ~(unmatched & ~possible)
            has_space = has_space & ~(unmatched & possible & ~roomy)
    return Supply(satisfied, has_space, ordered, volumes, chosen)


def _candidates(claim: Claim, volumes: list[PersistentVolume], claim_count: int) -> Iterator[int]:
    """Yield the volumes that suit the claim, smallest first, or only the one pre-bound to it."""
    demand, references = claim.demand, claim.references
    suitable = [
        (at, volume)
        for at, volume in enumerate(volumes)
        if not (offer := volume.offer).terminating
        and (offer.storage_class, offer.volume_mode, offer.attributes_class)
        == (demand.storage_class, demand.volume_mode, demand.attributes_class)
        and offer.size_bytes >= demand.size_bytes
    ]
    for at, volume in suitable:
        if volume.claim in references:
            yield at
            return
    # Of the volumes that reach the same nodes, no more are needed than the pod has claims.
    alike: Counter[tuple[NodeTerm, ...] | None] = Counter()
    for at, volume in suitable:
        if (
            volume.claim is None
            and volume.offer.phase == "Available"
            and alike[volume.offer.node_terms] < claim_count
            and demand.selector.matches(volume.offer.labels)
            and set(demand.access_modes) <= set(volume.offer.access_modes)
        ):
            alike[volume.offer.node_terms] += 1
            yield at


def _smallest(
    nodes: NodeColumns,
    volumes: list[PersistentVolume],
    candidates: Iterable[int],
    taken: list[Vector],
) -> Vector:
    """For each node, its first candidate that no earlier claim has taken there, or -1."""
    best = np.full(len(nodes), len(volumes))
    reaches = {at: _reached(nodes, volumes[at].offer.node_terms) for at in candidates}
    if reaches:
        where = np.concatenate(list(reaches.values()))
        which = np.repeat(list(reaches), [len(each) for each in reaches.values()])
        for earlier in taken:
            which[earlier[where] == which] = len(volumes)
        np.minimum.at(best, where, which)
    return np.where(best < len(volumes), best, -1)


def _reached(nodes: NodeColumns, terms: tuple[NodeTerm, ...] | None) -> Vector:
    """Return `reach` as cached indexes, since masks for thousands of local volumes are too big."""
    known: dict[tuple[NodeTerm, ...] | None, Vector] = nodes.cached_lasting("volume reach", dict)
    if terms not in known:
        if len(known) > _REACHES_KEPT:
            known.clear()
        known[terms] = reach(nodes, terms).nonzero()[0]
    return known[terms]


def _can_provision(attempt: Attempt, storage_class: StorageClass) -> Mask:
    if storage_class.provisioner not in ("", _NO_PROVISIONER):
        return reach(attempt.nodes, storage_class.allowed_topologies)
    unknown = VOLUME in attempt.state.unread
    return attempt.nodes.everywhere if unknown else attempt.nodes.nowhere


def _free_bytes(attempt: Attempt, claim: Claim, storage_class: StorageClass) -> Vector | None:
    """Return each node's free storage, or -1 if the claim won't fit. None means unreported."""
    state, nodes = attempt.state, attempt.nodes
    driver = state.get("CSIDriver", CsiDriver, "", storage_class.provisioner)
    if not (driver and driver.reports_capacity) or _CAPACITY in state.unread:
        return None
    free = np.full(len(nodes), -1)
    for capacity in state.all(_CAPACITY, StorageCapacity):
        largest = capacity.largest_bytes or -1
        if capacity.storage_class == storage_class.name and claim.demand.size_bytes <= largest:
            # Of several that reach one node, the scheduler takes any.
            free[_reached(nodes, (NodeTerm(capacity.nodes),))] = capacity.free_bytes
    return free


def utilization(attempt: Attempt, found: Supply) -> Iterator[tuple[Vector, Mask]]:
    """For each class, yield the percentage of storage that the claims take, and on which nodes.

    On a node where some claim gets an existing volume, only such claims count.
    """
    sizes = np.array([*(volume.offer.size_bytes for volume in found.volumes), 0])
    provisions_all = np.all(np.array(found.chosen) < 0, axis=0)
    asked: defaultdict[str, Vector] = defaultdict(lambda: zeros(attempt.nodes))
    offered: defaultdict[str, Vector] = defaultdict(lambda: zeros(attempt.nodes))
    counted: defaultdict[str, Mask] = defaultdict(lambda: attempt.nodes.nowhere)
    for claim, chosen in zip(found.claims, found.chosen, strict=True):
        name, storage_class = claim.demand.storage_class or "", class_of(claim, attempt.state)
        counts = chosen >= 0
        offered[name] = offered[name] + sizes[chosen]
        if storage_class and (free := _free_bytes(attempt, claim, storage_class)) is not None:
            provisioned = provisions_all & (free >= 0)
            offered[name] = np.where(provisioned, free, offered[name])
            counts = counts | provisioned
        asked[name] = asked[name] + claim.demand.size_bytes * counts
        counted[name] = counted[name] | counts
    for name, room in offered.items():
        percent = 100 * np.minimum(asked[name], room) // np.maximum(room, 1)
        yield np.where(room > 0, percent, 100), counted[name]
