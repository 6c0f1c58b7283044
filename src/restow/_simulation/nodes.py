"""Make a scenario's changes to the nodes. What follows for their pods is decided elsewhere."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum

from msgspec.structs import replace

from restow._base.errors import RestowError
from restow._base.phrases import count, quoted, series, suggest
from restow._cluster import neighbours
from restow._cluster.devices.offers import SLICE, Reach, ResourceSlice
from restow._cluster.node import Node
from restow._cluster.node_names import all_named, nodes_named
from restow._cluster.placement import HOSTNAME, ZONE, Taint
from restow._cluster.pod import Pod, Status
from restow._cluster.state import ClusterState
from restow._cluster.values import FrozenMap
from restow._planning.plan import Notice
from restow._scheduler_model.devices.reservation import assume_devices
from restow._simulation.daemons import pinned
from restow._simulation.scenario import Addition, CordonEdit, LabelEdit, Scenario

UNREACHABLE = tuple(
    Taint("node.kubernetes.io/unreachable", "", effect) for effect in ("NoSchedule", "NoExecute")
)
# These taints describe one node's passing state, so a copy of the node does not get them.
TRANSIENT_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    *neighbours.ANY.removal_taints,
    *neighbours.ANY.candidate_taints,
)


class NodeFate(StrEnum):
    """What a scenario does to a node. If several apply, the last in this list is reported."""

    RELABELLED = "changed"
    ADDED = "new"
    DRAINED = "drained"
    BLOCKED = "blocked"  # its drain never ends
    LOST = "lost"
    REMOVED = "removed"


@dataclass(slots=True)
class NodeChanges:
    descriptions: list[str] = field(default_factory=list)
    fates: dict[str, NodeFate] = field(default_factory=dict)
    models: dict[str, str] = field(default_factory=dict)  # the real node that a new one is like
    relabelled: set[str] = field(default_factory=set)
    lost_alone: set[str] = field(default_factory=set)  # lost by name, and not as part of a zone
    notices: list[Notice] = field(default_factory=list)

    def having(self, fate: NodeFate) -> list[str]:
        return sorted(name for name, own in self.fates.items() if own is fate)


def is_unreachable(node: Node) -> bool:
    """Whether the node has no kubelet to confirm that a pod has stopped."""
    return not node.ready and any(taint in UNREACHABLE for taint in node.taints)


def change_nodes(
    state: ClusterState, scenario: Scenario, once_edited: Callable[[], None] = lambda: None
) -> NodeChanges:
    """Apply the scenario to the nodes. New nodes come first, so other changes can name them.

    `once_edited` is called before any node is drained, lost or removed.
    """
    changes = NodeChanges()

    def change(names: list[str], fate: NodeFate, edit: Callable[[Node], Node | None]) -> None:
        for node in _records(state, names):
            if edited := edit(node):
                state.put("Node", edited)
            else:
                state.delete("Node", "", node.name)
            if fate is not NodeFate.RELABELLED or node.name not in changes.fates:
                changes.fates[node.name] = fate

    for addition in scenario.additions:
        _add(state, addition, changes)
    for edit in scenario.edits:
        cordons = isinstance(edit, CordonEdit) and edit.cordons
        names = nodes_named(state.nodes, edit.nodes, changes.models if cordons else ())
        changes.descriptions.append(edit.describe(series(names)))
        if all(edit.applied_to(node) == node for node in _records(state, names)):
            message = f"to {changes.descriptions[-1]} changes nothing, since that is so already"
            changes.notices.append(Notice("NoChange", message))
        change(names, NodeFate.RELABELLED, edit.applied_to)
        changes.relabelled.update(names if isinstance(edit, LabelEdit) else ())
    once_edited()
    if drained := all_named(state.nodes, scenario.drained, changes.models):
        change(drained, NodeFate.DRAINED, CordonEdit("", cordons=True).applied_to)
        changes.descriptions.append(f"drain {series(drained)}")
    if lost := all_named(state.nodes, scenario.lost_nodes):
        change(lost, NodeFate.LOST, unreachable)
        changes.lost_alone.update(lost)
        changes.descriptions.append(f"lose {series(lost)}")
    for zone in dict.fromkeys(scenario.lost_zones):
        names = _nodes_in(state, zone)
        change(names, NodeFate.LOST, unreachable)
        changes.descriptions.append(f"lose the zone {zone} with its {count(len(names), 'node')}")
    if removed := all_named(state.nodes, scenario.removed, changes.models):
        change(removed, NodeFate.REMOVED, lambda node: None)
        changes.descriptions.append(f"remove {series(removed)}")
    return changes


def unreachable(node: Node) -> Node:
    """Mark the node as lost. Its object stays, so topology spread still counts its zone."""
    return replace(node, ready=False, taints=tuple(dict.fromkeys((*node.taints, *UNREACHABLE))))


def _records(state: ClusterState, names: list[str]) -> list[Node]:
    return [state.nodes.records[state.nodes.index[name]] for name in names]


def _add(state: ClusterState, addition: Addition, changes: NodeChanges) -> None:
    nodes = state.nodes
    pool = _records(state, nodes_named(nodes, addition.like, changes.models))
    numbered = (f"new-{number}" for number in itertools.count(1))
    unused = (name for name in numbered if name not in nodes.index)
    for model, number in _models(pool, addition.number):
        residents = [it for it in state.pods_on(model.name) if it.live and it.shape.goes_with_node]
        for name in itertools.islice(unused, number):
            _add_copy(state, model, residents, name)
            changes.fates[name] = NodeFate.ADDED
            changes.models[name] = changes.models.get(model.name, model.name)
        kinds = Counter("DaemonSet pod" if p.shape.is_daemon else "mirror pod" for p in residents)
        pods = series([count(many, kind) for kind, many in sorted(kinds.items())])
        company = f" (with its {pods})" if pods else ""
        changes.descriptions.append(f"add {count(number, 'node')} like {model.name}{company}")


def _models(pool: list[Node], number: int) -> Iterator[tuple[Node, int]]:
    """Pick a node to copy in each zone. Each zone gets one copy, then more by its node count."""
    zones: defaultdict[str, list[Node]] = defaultdict(list)
    for node in pool:
        if not node.problem:
            zones[node.labels.get(ZONE, "")].append(node)
    if not zones:
        raise RestowError(f"the node {pool[0].name} can't be understood: {pool[0].problem}")
    shares = dict.fromkeys(sorted(zones), 0)
    for _ in range(number):
        shares[min(shares, key=lambda z: (shares[z] / len(zones[z]), -len(zones[z])))] += 1
    for zone in filter(shares.get, shares):
        # A node that is down, or on its way in or out, may lack some of its DaemonSet pods.
        yield min(zones[zone], key=lambda node: (not node.ready, node.unschedulable)), shares[zone]


def _add_copy(state: ClusterState, model: Node, residents: list[Pod], name: str) -> None:
    """Copy a node without its images. A label that held the model's name gets the new name."""
    own = {key: name if value == model.name else value for key, value in model.labels.items()}
    node = Node(
        name=name,
        labels=FrozenMap(own | {HOSTNAME: name}),
        taints=tuple(each for each in model.taints if not each.key.startswith(TRANSIENT_TAINTS)),
        capacity=model.capacity,
        allocatable=model.allocatable,
        kubelet_version=model.kubelet_version,
        declared_features=model.declared_features,
    )
    state.put("Node", node)
    for each in [it for it in state.all(SLICE, ResourceSlice) if it.reach == Reach(model.name)]:
        offer = replace(each, name=f"{each.name}@{name}", pool=f"{each.pool}@{name}")
        state.put(SLICE, replace(offer, reach=Reach(name)))
    for load in state.loads.attached.values():
        if name not in load.index:  # An earlier trial may have added it already.
            load.add_idle_node(name)
    for pod in residents:
        copy = f"{pod.name}@{name}"
        fresh = Status(qos=pod.status.qos)
        started = {"phase": "Running", "ready": True, "status": fresh, "condition_times": b""}
        shape = pinned(pod.shape, name) if pod.shape.node_rule.terms else pod.shape
        resident = replace(pod, name=copy, uid=copy, node=name, shape=shape, **started)
        if shape.device_claims:
            assume_devices(resident, name, state)
        state.put("Pod", resident)


def zones_of(state: ClusterState) -> list[str]:
    if zones := sorted(state.nodes.domains(ZONE).values):
        return zones
    raise RestowError(f"no node has the label {ZONE}, so there is no zone to lose")


def _nodes_in(state: ClusterState, zone: str) -> list[str]:
    if zone not in (zones := zones_of(state)):
        raise RestowError(f"the cluster has no zone {quoted(zone)}; {suggest(zone, zones)}")
    return [node.name for node in state.nodes.records if node.labels.get(ZONE) == zone]
