"""What each node has, what its pods ask of it, and what puts it at risk of overload.

Requests and limits are those of `kubectl describe node`: the specs of all pods that have not
finished, terminating ones included. Pod-level resources count, though kubectl 1.34 misses them.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from restow._app import Feedback
from restow._app.inputs import Inputs
from restow._base.phrases import count
from restow._cluster.load.source import KUBERNETES
from restow._cluster.node import Node
from restow._cluster.pod import Pod
from restow._cluster.quantity import CPU, MEMORY, PODS
from restow._cluster.requests import Footprint
from restow._cluster.state import ClusterState
from restow._planning import planner
from restow._planning.plan import Notice
from restow._scheduler_model.devices.inventory import Inventory
from restow._strategies.framework.proposals import Band

# Too little cpu only slows pods down, so its limits may go further than those of memory.
_LIMITS_AT_MOST = {CPU: 2.0, MEMORY: 1.5}
_USE_TO_REQUESTS_AT_MOST = 1.5
_UNREQUESTED_SHARE_THAT_MATTERS = 0.1
# A kubelet that reserves nothing still keeps back its default eviction threshold.
_EVICTION_THRESHOLD_BYTES = 100 * 2**20


class Amounts(NamedTuple):
    """One resource of one node, in millicores for cpu and whole units for the rest."""

    capacity: int
    allocatable: int
    requests: int
    limits: int
    used: int | None

    @property
    def reserved(self) -> int:
        return max(self.capacity - self.allocatable, 0)

    def percent(self, amount: int) -> int:
        """The amount as a share of allocatable, rounded down in floating point as kubectl does."""
        return int(amount / self.allocatable * 100) if self.allocatable else 0


class NodeClass(NamedTuple):
    """A node's class under one utilization strategy."""

    profile: str
    strategy: str
    name: str  # under, within, over, or skipped


@dataclass(frozen=True, slots=True)
class NodeInventory:
    node: Node
    resources: Mapping[str, Amounts]  # always cpu, memory and pods
    classes: tuple[NodeClass, ...]
    risks: tuple[Notice, ...]


class NodeReport(NamedTuple):
    as_of: float
    nodes: list[NodeInventory]  # in order of name
    bands: Sequence[Band]
    pending: list[str]  # the keys of the pods that have no node


def nodes(inputs: Inputs, feedback: Feedback) -> NodeReport:
    state, now, policy, _ = inputs
    bands = planner.bands(state, policy, now) if policy else ()
    loads = state.loads.attached
    for source, load in loads.items():
        if load.failure and source != KUBERNETES:
            feedback.warn(f"real use is not known: {load.failure}")
        for warning in load.warnings:
            feedback.warn(warning)
    used = {name: use for load in reversed(loads.values()) for name, use in load.measured()}
    pending = sorted(pod.key for pod in state.pods_on("") if pod.live)
    return NodeReport(now, list(inventories(state, bands, used)), bands, pending)


def inventories(
    state: ClusterState, bands: Sequence[Band], used: Mapping[str, Mapping[str, int]]
) -> Iterator[NodeInventory]:
    """Sum up each node's resources and risks. `used` is real use, by node and resource."""
    for at, node in enumerate(state.nodes.records):
        pods = [pod for pod in state.pods_on(node.name) if not pod.finished]
        footprints = [pod.shape.footprint for pod in pods]
        resources = _resources(node, footprints, used.get(node.name, {}))
        resources |= _devices(state, at)
        risks = (*_pod_risks(node, pods), *_resource_risks(resources))
        classes = []
        for band in bands:
            sides = {"over": band.over[at], "under": band.under[at], "within": band.judged[at]}
            side = next(filter(sides.get, sides), "skipped")
            classes.append(NodeClass(band.profile, band.strategy, side))
        yield NodeInventory(node, resources, tuple(classes), risks)


def total(nodes: Sequence[NodeInventory], resource: str) -> Amounts:
    """Add up one resource over the nodes. Real use is left out unless it is known of all."""
    resources = [each.resources[resource] for each in nodes]
    known = [each.used for each in resources if each.used is not None]
    return Amounts(
        capacity=sum(each.capacity for each in resources),
        allocatable=sum(each.allocatable for each in resources),
        requests=sum(each.requests for each in resources),
        limits=sum(each.limits for each in resources),
        used=sum(known) if known and len(known) == len(resources) else None,
    )


def _resources(
    node: Node, footprints: Iterable[Footprint], used: Mapping[str, int]
) -> dict[str, Amounts]:
    requests: Counter[str] = Counter()
    limits: Counter[str] = Counter()
    for footprint in footprints:
        requests.update(footprint.requests)
        limits.update(footprint.limits)
    others = {name for name, amount in (*node.capacity.items(), *requests.items()) if amount}
    return {
        name: Amounts(
            capacity=node.capacity.get(name, node.allocatable.get(name, 0)),
            allocatable=node.allocatable.get(name, 0),
            requests=requests[name],
            limits=limits[name],
            used=used.get(name),
        )
        for name in (CPU, MEMORY, PODS, *sorted(others))
    }


def _devices(state: ClusterState, node: int) -> dict[str, Amounts]:
    """Count, by driver, the devices that only this node can reach and those that claims hold."""
    inventory = Inventory.of(state)
    ids = [inventory.rows[row].id for row in inventory.on(node) if inventory.local[row]]
    offered = Counter(driver for driver, _, _ in ids)
    taken = Counter(each[0] for each in ids if each in state.devices.holders)
    return {
        f"devices/{driver}": Amounts(many, many, taken[driver], taken[driver], None)
        for driver, many in offered.items()
    }


def _pod_risks(node: Node, pods: Sequence[Pod]) -> Iterator[Notice]:
    if node.problem:
        yield Notice("Unreadable", f"the node can't be understood: {node.problem}")
    requests = [pod.shape.footprint.requests for pod in pods if not pod.problem]
    if unread := len(pods) - len(requests):
        message = f"{count(unread, 'pod')} that can't be understood, and not counted"
        yield Notice("Unreadable", message)
    without_memory = [each for each in requests if not each.get(MEMORY)]
    if without_any := sum(1 for each in without_memory if not each.get(CPU)):
        yield Notice("NoRequests", f"{count(without_any, 'pod')} with no requests")
    if cpu_only := len(without_memory) - without_any:
        yield Notice("NoMemoryRequest", f"{count(cpu_only, 'pod')} with no memory request")


def _resource_risks(resources: Mapping[str, Amounts]) -> Iterator[Notice]:
    for resource, at_most in _LIMITS_AT_MOST.items():
        amounts = resources[resource]
        if amounts.limits > at_most * amounts.allocatable > 0:
            percent = amounts.percent(amounts.limits)
            yield Notice("HighLimits", f"{resource} limits are {percent}% of allocatable")
    memory = resources[MEMORY]
    if memory.capacity and memory.reserved <= _EVICTION_THRESHOLD_BYTES:
        what = "no memory is" if resources[CPU].reserved else "nothing is"
        yield Notice("NothingReserved", f"{what} reserved for the kubelet and the system")
    for resource in (CPU, MEMORY):
        amounts = resources[resource]
        used = amounts.used or 0
        matters = used - amounts.requests > _UNREQUESTED_SHARE_THAT_MATTERS * amounts.allocatable
        if matters and used > _USE_TO_REQUESTS_AT_MOST * amounts.requests:
            in_use, requested = amounts.percent(used), amounts.percent(amounts.requests)
            message = f"{in_use}% of its {resource} is in use, but {requested}% is requested"
            yield Notice("UseAboveRequests", message)
