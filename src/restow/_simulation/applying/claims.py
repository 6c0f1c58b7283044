"""New claims: their default class, and the volumes that a provisioner is taken to make for them."""

from msgspec.structs import replace

from restow._cluster.placement import ZONE, NodeTerm
from restow._cluster.provisioning import StorageClass
from restow._cluster.selectors import Selector
from restow._cluster.state import ClusterState
from restow._cluster.storage import Claim, PersistentVolume, VolumeOffer
from restow._cluster.values import FrozenMap
from restow._scheduler_model.volumes.claims import CLAIM, CLASS, VOLUME, class_of

_NO_PROVISIONER = ("", "kubernetes.io/no-provisioner")


def create_claim(state: ClusterState, claim: Claim) -> None:
    """Add a claim unless it exists, and bind it unless its class waits for a pod."""
    if state.get(CLAIM, Claim, claim.namespace, claim.name):
        return
    defaults = [each for each in state.all(CLASS, StorageClass) if each.is_default]
    if claim.demand.storage_class is None and defaults:
        newest = min(defaults, key=lambda each: (-each.created, each.name))
        claim = replace(claim, demand=replace(claim.demand, storage_class=newest.name))
    state.put(CLAIM, claim)
    storage_class = class_of(claim, state)
    if storage_class and storage_class.waits_for_consumer and not claim.volume_name:
        return
    if volume := _free_volume(state, claim):
        _bind(state, claim, volume)
    elif storage_class and storage_class.provisioner not in _NO_PROVISIONER:
        _provision(state, claim, storage_class.allowed_topologies)


def provision_for_node(state: ClusterState, namespace: str, name: str) -> None:
    """Make the volume of a claim for which the scheduler has chosen a node, in that node's zone."""
    claim = state.get(CLAIM, Claim, namespace, name)
    if claim and not claim.bound and claim.selected_node in state.nodes.index:
        zone = state.nodes.records[state.nodes.index[claim.selected_node]].labels.get(ZONE)
        _provision(state, claim, (NodeTerm(Selector.equal_to({ZONE: zone})),) if zone else None)


def _free_volume(state: ClusterState, claim: Claim) -> PersistentVolume | None:
    demand = claim.demand
    suitable = (
        each
        for each in state.all(VOLUME, PersistentVolume)
        if claim.volume_name in ("", each.name)
        and each.claim in (None, *claim.references)
        and each.offer.storage_class == (demand.storage_class or "")
        and each.offer.size_bytes >= demand.size_bytes
        and set(demand.access_modes) <= set(each.offer.access_modes)
        and demand.selector.matches(each.offer.labels)
    )
    return min(suitable, key=lambda it: (not it.claim, it.offer.size_bytes, it.name), default=None)


def _provision(state: ClusterState, claim: Claim, reach: tuple[NodeTerm, ...] | None) -> None:
    demand = claim.demand
    offer = VolumeOffer(
        labels=FrozenMap(),
        storage_class=demand.storage_class or "",
        size_bytes=demand.size_bytes,
        access_modes=demand.access_modes,
        volume_mode=demand.volume_mode,
        attributes_class=demand.attributes_class,
        node_terms=reach,
        phase="Bound",
        terminating=False,
    )
    _bind(state, claim, PersistentVolume(f"{claim.namespace}/{claim.name}", offer, None, None))


def _bind(state: ClusterState, claim: Claim, volume: PersistentVolume) -> None:
    state.put(VOLUME, replace(volume, claim=claim.references[1]))
    state.put(CLAIM, replace(claim, volume_name=volume.name, bound=True, phase="Bound"))
