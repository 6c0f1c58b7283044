"""The devices that each node can reach, as NumPy columns with one row a device.

The inventory is rebuilt when nodes, slices, classes or taint rules change. When a claim changes,
only the rows of its devices are updated.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from restow._cluster.columns import Mask, NodeColumns, Vector, frozen
from restow._cluster.devices.claims import DeviceKind
from restow._cluster.devices.offers import (
    CLASS,
    SLICE,
    TAINT_RULE,
    Capacity,
    Device,
    DeviceClass,
    DeviceId,
    Reach,
    ResourceSlice,
    TaintRule,
)
from restow._cluster.placement import HARD_EFFECTS, NodeRule, tolerated
from restow._cluster.state import ClusterState
from restow._cluster.values import FrozenMap, Recent, Resources
from restow._cluster.versions import Since
from restow._scheduler_model.devices.selectors import selector_for

_Nodes = frozenset[int]


def nodes_in_reach(reach: Reach, nodes: NodeColumns) -> Mask:
    if reach.node:
        return nodes.named([reach.node])
    return nodes.admitting(NodeRule(terms=reach.terms))


@dataclass(slots=True, eq=False)
class Pool:
    counters: dict[str, int] = field(default_factory=dict)
    rows: list[int] = field(default_factory=list)
    # The counters that each device consumes, whether or not a node can reach that device.
    partitions: dict[DeviceId, Resources] = field(default_factory=dict)


class Row(NamedTuple):
    id: DeviceId
    device: Device
    reach: Reach
    pool: Pool


class Matches(NamedTuple):
    """Which rows of the inventory match one DeviceKind."""

    selected: Mask  # the devices that pass its selectors and have the capacity that it asks for
    usable: Mask  # the selected devices whose taints it tolerates
    exclusive: bool  # no usable device is shared or consumes counters, so counting them is exact
    failing: Mask  # the devices that the model can't judge
    failure: str  # why it can't judge the first of them
    is_local: bool  # only one node can reach each usable device


class Inventory:
    def __init__(self, state: ClusterState) -> None:
        self._state, self._nodes, self.use = state, state.nodes, state.devices
        self.version, self.size = state.version, len(state.nodes)
        self.rows: list[Row] = []
        self.tables = Recent(256)  # caches what is derived from this inventory
        # For each node, the name of a pool that lacks a slice, and of one that repeats a device.
        self.incomplete: dict[int, str] = {}
        self.invalid: dict[int, str] = {}
        self._rows_of: dict[DeviceId, tuple[int, ...]] = {}
        # Devices that the same nodes can reach form a group. A group of one node has that node's
        # index. Wider groups are numbered after the last node.
        self._wide: dict[_Nodes, int] = {}
        self._reached: dict[Reach, _Nodes] = {}
        groups: list[int] = []
        for slices in self._pools():
            groups += self._add_pool(slices)
        self._group = np.array(groups, dtype=np.int64)
        self._masks = [np.isin(np.arange(self.size), list(nodes)) for nodes in self._wide]
        self._members: defaultdict[int, list[int]] = defaultdict(list)
        for row, group in enumerate(groups):
            self._members[group].append(row)
        self.free = np.ones(len(self.rows), dtype=np.bool_)  # a partly shared device counts as free
        self.load = np.zeros(len(self.rows), dtype=np.int64)  # a fingerprint of each device's use
        self._free_counts: dict[DeviceKind, Vector] = {}  # caches `count_free` until `update`
        self.use.take_changes()
        self.update(self.use.holders)

    @classmethod
    def of(cls, state: ClusterState) -> "Inventory":
        cached, revisions = state.attached(_Cached), state.revisions
        key = state.version, revisions[SLICE], revisions[CLASS], revisions[TAINT_RULE]
        inventory = cached.inventory
        if not (inventory and cached.key == key and inventory._nodes.index is state.nodes.index):
            inventory = cached.inventory = cls(state)
            cached.key = key
        elif changed := state.devices.take_changes():
            inventory.update(changed)
        return inventory

    def update(self, changed: Iterable[DeviceId]) -> None:
        self._free_counts.clear()
        for device in changed:
            held = device in self.use.holders
            for row in self._rows_of.get(device, ()):
                shared = held and self.rows[row].device.shareable
                used = self.use.consumed(device) if shared else None
                self.free[row] = not held or used is not None
                self.load[row] = held if used is None else hash(frozenset(used.items()))

    def on(self, node: int) -> list[int]:
        """The rows of the devices that a node can reach, in the order in which they are tried."""
        rows = self._members.get(node, [])
        wide = (group for nodes, group in self._wide.items() if node in nodes)
        others = [row for group in wide for row in self._members[group]]
        return sorted(rows + others) if others else rows

    def rows_of(self, devices: Iterable[DeviceId]) -> list[int]:
        return [row for each in devices for row in self._rows_of.get(each, ())]

    def count(self, rows: Mask) -> Vector:
        """For each node, how many of these devices it can reach."""
        by_group = np.bincount(self._group[rows], minlength=self.size + len(self._masks))
        counts: Vector = by_group[: self.size]
        for group in by_group[self.size :].nonzero()[0].tolist():
            counts = counts + self._masks[group] * by_group[self.size + group]
        return counts

    def count_free(self, kind: DeviceKind) -> Vector:
        """For each node, how many free devices of this kind it can use."""
        if kind not in self._free_counts:
            self._free_counts[kind] = frozen(self.count(self.matches(kind).usable & self.free))
        return self._free_counts[kind]

    @cached_property
    def local(self) -> Mask:
        """The devices that only one node can reach."""
        return self._group < self.size

    @cached_property
    def backed(self) -> dict[str, DeviceKind]:
        """Map each extended resource that a DeviceClass backs to the newest such class."""
        if self.version < Since.DEVICES_BACK_RESOURCES or self.use.allocating:
            return {}
        classes = sorted(self._state.all(CLASS, DeviceClass), key=lambda c: (-c.created, c.name))
        return {
            name: DeviceKind(each.name)
            for each in reversed(classes)
            for name in (f"deviceclass.resource.kubernetes.io/{each.name}", each.extended_resource)
            if name
        }

    def matches(self, kind: DeviceKind) -> Matches:
        return self.tables.recall(kind, lambda: self._match(kind))

    def _match(self, kind: DeviceKind) -> Matches:
        found = self._state.get(CLASS, DeviceClass, "", kind.device_class)
        selectors = [
            selector_for(it) for it in (*(found.selectors if found else ()), *kind.selectors)
        ]
        selected, usable, failing = np.zeros((3, len(self.rows)), dtype=np.bool_)
        has_rules = self.version >= Since.DEVICE_TAINT_RULES
        rules = list(self._state.all(TAINT_RULE, TaintRule)) if has_rules else []
        failure, exclusive = "", True
        for at, (name, device, _, _) in enumerate(self.rows if found else ()):
            answer: bool | str = True
            for selector in selectors:
                if (answer := selector(name[0], device)) is not True:
                    break
            if isinstance(answer, str):
                failing[at] = True
                failure = failure or f"a selector fails on the device {'/'.join(name)}: {answer}"
            elif answer and (feature := self._unmodelled_feature(device)):
                failing[at] = True
                failure = failure or f"the device {'/'.join(name)} {feature}"
            elif answer and (not kind.capacity or share_of(device, kind.capacity) is not None):
                selected[at] = True
                taints = (*device.taints, *(it.taint for it in rules if it.selects(name)))
                hard = (it for it in taints if it.effect in HARD_EFFECTS)
                if not taints or all(tolerated(it, kind.tolerations) for it in hard):
                    usable[at] = True
                    exclusive = exclusive and not (device.counters or device.shareable)
        is_local = bool(self.local[usable].all())
        return Matches(selected, usable, exclusive, failing, failure, is_local)

    def _unmodelled_feature(self, device: Device) -> str | None:
        """Name a feature of the device whose effect on the scheduler can't be predicted.

        The API server drops a field whose feature gate is off. So a field that is too new for this
        version shows that someone has turned its gate on, but not that the scheduler has it on too.
        """
        if device.has_binding_conditions:
            return "has binding conditions, which are not modelled"
        for used, since, feature in (
            (device.taints, Since.DEVICE_TAINTS, "has taints"),
            (device.counters or device.reach, Since.PARTITIONABLE_DEVICES, "is partitionable"),
            (device.shareable, Since.CONSUMABLE_CAPACITY, "allows multiple allocations"),
            (device.binds_to_node, Since.DEVICE_BINDING, "binds to a node"),
        ):
            if used and self.version < since:
                return f"{feature}, which is modelled only from Kubernetes {since[0]}.{since[1]}"
        return None

    def _pools(self) -> list[list[ResourceSlice]]:
        """Group the slices by pool, in the order of 1.36. Older schedulers use a random order."""
        pools: defaultdict[tuple[str, str], list[ResourceSlice]] = defaultdict(list)
        for each in sorted(self._state.all(SLICE, ResourceSlice), key=lambda each: each.name):
            pools[each.driver, each.pool].append(each)

        def order(slices: list[ResourceSlice]) -> tuple[bool, str, str]:
            waits = any(it.has_binding_conditions for each in slices for it in each.devices)
            return waits, slices[0].driver, slices[0].pool

        return sorted(pools.values(), key=order)

    def _add_pool(self, slices: list[ResourceSlice]) -> Iterator[int]:
        """Add a row for each device that some node may use, and yield its group."""
        pool, newest = Pool(), max(each.generation for each in slices)
        for each, nodes in zip(slices, self._offered_to(slices, newest), strict=True):
            pool.counters |= each.counters if each.generation == newest else {}
            for device in each.devices:
                name, reach = (each.driver, each.pool, device.name), each.reach or device.reach
                if device.counters:
                    pool.partitions[name] = device.counters
                if reach and (own := nodes if each.reach else nodes & self._nodes_in(reach)):
                    pool.rows.append(len(self.rows))
                    self._rows_of[name] = (*self._rows_of.get(name, ()), len(self.rows))
                    self.rows.append(Row(name, device, reach, pool))
                    wide = len(own) > 1 and self._wide.setdefault(own, self.size + len(self._wide))
                    yield wide or min(own)

    def _offered_to(self, slices: list[ResourceSlice], newest: int) -> list[_Nodes]:
        """List the nodes that use each slice. A node uses the newest generation that reaches it."""
        reaching: defaultdict[int, list[int]] = defaultdict(list)
        for number, each in enumerate(slices):
            reaches = {each.reach} if each.reach else {device.reach for device in each.devices}
            for node in frozenset().union(*map(self._nodes_in, filter(None, reaches))):
                reaching[node].append(number)
        views: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
        for node, numbers in reaching.items():
            views[tuple(numbers)].append(node)
        users: list[set[int]] = [set() for _ in slices]
        strict, label = self.version >= Since.BROKEN_POOLS_SKIPPED, slices[0].pool
        for view, nodes in views.items():
            generation = max(slices[number].generation for number in view)
            seen = [number for number in view if slices[number].generation == generation]
            incomplete = len(seen) != (wanted := slices[seen[0]].slice_count)
            if strict and incomplete:
                if generation < newest:
                    continue
                incomplete = sum(each.generation == newest for each in slices) != wanted
            names = Counter(device.name for number in seen for device in slices[number].devices)
            invalid = names.total() > len(names)
            self.incomplete |= dict.fromkeys(nodes if incomplete else (), label)
            self.invalid |= dict.fromkeys(nodes if invalid else (), label)
            for number in () if strict and (incomplete or invalid) else seen:
                users[number].update(nodes)
        return list(map(frozenset, users))

    def _nodes_in(self, reach: Reach) -> _Nodes:
        if reach.node:
            at = self._nodes.index.get(reach.node)
            return frozenset(() if at is None else [at])
        if reach not in self._reached:
            self._reached[reach] = frozenset(
                nodes_in_reach(reach, self._nodes).nonzero()[0].tolist()
            )
        return self._reached[reach]


@dataclass(slots=True)
class _Cached:
    inventory: Inventory | None = None
    key: object = None


def share_of(device: Device, asked: Resources) -> Resources | None:
    """What a request would consume of each capacity, or None if the device can never meet it."""
    if not asked.keys() <= device.capacity.keys():
        return None
    share = {}
    for name, capacity in device.capacity.items():
        amount = _rounded_up(asked.get(name), capacity)
        if amount is None or amount > capacity.amount:
            return None
        share[name] = amount
    return FrozenMap(share)


def _rounded_up(asked: int | None, capacity: Capacity) -> int | None:
    if asked is None:
        return capacity.amount if capacity.default is None else capacity.default
    if capacity.least is not None:
        above, step = max(asked - capacity.least, 0), capacity.step or 1
        asked = capacity.least - above // -step * step
        return None if capacity.most is not None and asked > capacity.most else asked
    return next((each for each in capacity.valid or [asked] if each >= asked), None)
