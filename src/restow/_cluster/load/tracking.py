"""Keep an estimate of each node's load current as pods come and go.

Metrics lag, so a node has a lower and an upper estimate. Pods leave a node only if the lower one is
high, and go to a node only if the upper one is low. A pod's departure reduces only the lower
estimate. The upper one waits for the next reading.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from restow._cluster.columns import Mask, NodeColumns, Vector
from restow._cluster.load.reading import Reading, key_of
from restow._cluster.load.source import METRIC_RESOURCE, WHOLE_METRIC, LoadApi, Source
from restow._cluster.pod import Pod
from restow._cluster.quantity import CPU, MEMORY

# The least that a new pod is taken to use when nothing is known of it. The first two are Volcano's.
GUESS = {CPU: 250, MEMORY: 200 << 20, METRIC_RESOURCE: WHOLE_METRIC // 20}


class Weight(NamedTuple):
    """What a pod's departure surely frees, and what its arrival may add."""

    least: int
    most: int


class Table(NamedTuple):
    """Values by key, with the keys in ascending order."""

    keys: Vector
    values: Vector

    def get(self, key: int) -> int | None:
        at = self.keys.searchsorted(key)
        return int(at) if at < len(self.keys) and self.keys[at] == key else None

    def look_up(self, keys: Vector) -> Vector:
        """Look up many keys at once. A key that is absent gives -1."""
        if not len(self.keys):
            return np.full(len(keys), -1)
        at = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[at] == keys, self.values[at], -1)


def family_of(pod: Pod) -> int:
    """Return a key that the pods of one controller share."""
    owner = pod.shape.controller
    return key_of(pod.shape.namespace, owner.name if owner else f"{pod.name}/")


@dataclass(slots=True)
class LoadColumn:
    """The estimate of one resource. Each vector has an entry for each node of `Load.index`."""

    resource: str
    reading: Vector
    least: Vector
    most: Vector
    overhead: Vector  # the part of `least` that no pod explains
    pods: Table  # a Weight for each
    families: Table  # the most that one member uses
    least_moved: Vector
    most_moved: Vector

    def weight(self, pod: Pod) -> Weight:
        if (at := self.pods.get(key_of(pod.shape.namespace, pod.origin or pod.name))) is not None:
            return Weight(*self.pods.values[at].tolist())
        if (at := self.families.get(family_of(pod))) is not None:
            return Weight(0, int(self.families.values[at]))
        return Weight(0, max(pod.shape.requests.get(self.resource, 0), GUESS[self.resource]))


@dataclass(slots=True)
class Load:
    """One source's estimate. Methods answer in the order of the nodes that they are given."""

    api: LoadApi
    of_capacity: bool
    as_of: float
    failure: str
    index: Mapping[str, int]  # one more entry of each vector stands for every other node
    columns: Mapping[str, LoadColumn]
    faults: Mapping[str, str]
    unsettled: frozenset[str]  # they have a new pod whose use can't even be guessed
    has_pod_samples: bool
    warnings: tuple[str, ...] = ()
    unexplained: tuple[str, ...] = ()  # the nodes that read more than their pods account for
    _places: tuple[Mapping[str, int], Vector, Mask] | None = None

    def known(self, nodes: NodeColumns) -> Mask:
        return self._align(nodes)[2]

    def reading(self, nodes: NodeColumns, resource: str) -> Vector:
        return self._by_node(nodes, self.columns[resource].reading)

    def expected(self, nodes: NodeColumns, resource: str) -> Vector:
        """Return each node's reading, adjusted for the pods that have moved since."""
        column = self.columns[resource]
        return self._by_node(nodes, np.maximum(column.reading + column.least_moved, 0))

    def least(self, nodes: NodeColumns, resource: str) -> Vector:
        column = self.columns[resource]
        return self._by_node(nodes, column.least + column.least_moved)

    def most(self, nodes: NodeColumns, resource: str) -> Vector:
        column = self.columns[resource]
        return self._by_node(nodes, column.most + np.maximum(column.most_moved, 0))

    def overhead(self, nodes: NodeColumns, resource: str) -> Vector:
        return self._by_node(nodes, self.columns[resource].overhead)

    def room(self, nodes: NodeColumns, resource: str) -> Vector:
        """The amount that counts as 100% on each node."""
        return room_of(nodes, resource, of_capacity=self.of_capacity)

    def measured(self) -> Iterator[tuple[str, dict[str, int]]]:
        """The cpu and memory of each node whose load is known, as they were read."""
        for name, at in self.index.items() if self.api is not LoadApi.QUERY else ():
            if name not in self.faults:
                yield name, {key: int(column.reading[at]) for key, column in self.columns.items()}

    def change(self, pod: Pod, step: int) -> None:
        at = self.index.get(pod.node)
        if at is not None and not self.failure:
            for column in self.columns.values():
                least, most = column.weight(pod)
                column.least_moved[at] += step * least
                column.most_moved[at] += step * most

    def add_idle_node(self, name: str) -> None:
        self.index, self._places = {**self.index, name: len(self.index)}, None
        for column in self.columns.values():
            for vector in ("reading", "least", "most", "overhead", "least_moved", "most_moved"):
                setattr(column, vector, np.append(getattr(column, vector), 0))

    def _by_node(self, nodes: NodeColumns, vector: Vector) -> Vector:
        return vector[:-1] if nodes.index is self.index else vector.take(self._align(nodes)[1])

    def _align(self, nodes: NodeColumns) -> tuple[Mapping[str, int], Vector, Mask]:
        if self._places is None or self._places[0] is not nodes.index:
            slots = np.array([self.index.get(name, -1) for name in nodes.names], dtype=np.int64)
            self._places = nodes.index, slots, (slots >= 0) & ~nodes.named(self.faults)
        return self._places


def room_of(nodes: NodeColumns, resource: str, *, of_capacity: bool) -> Vector:
    if resource == METRIC_RESOURCE:
        return nodes.cached("whole metric", lambda: np.full(len(nodes), WHOLE_METRIC))
    return nodes.capacity(resource) if of_capacity else nodes.allocatable(resource)


@dataclass(slots=True)
class Loads:
    attached: dict[Source, Load] = field(default_factory=dict)
    dumped: dict[str, Reading] = field(default_factory=dict)  # by the tag of their source

    def change(self, pod: Pod, step: int) -> None:
        """Add a pod's load to its node if `step` is 1, or take it off if `step` is -1."""
        if not pod.finished:
            for load in self.attached.values():
                load.change(pod, step)

    def dumped_under(self, tag: str) -> Reading:
        if tag not in self.dumped:
            named = tag.partition("-")[0]
            api = LoadApi(named) if named in tuple(LoadApi) else LoadApi.METRICS
            self.dumped[tag] = Reading(api)
        return self.dumped[tag]
