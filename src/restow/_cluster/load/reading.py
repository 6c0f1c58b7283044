"""What one source measured, before anything is inferred from it."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from restow._base.clock import format_duration, format_time
from restow._cluster.columns import Vector
from restow._cluster.load.source import METRIC_RESOURCE, LoadApi
from restow._cluster.quantity import CPU, MEMORY

STALE_SECONDS = 300
# A petabyte. Below it, the sum over a node's pods fits in 64 bits.
ABSURD_AMOUNT = 2**50


class NodeSample(NamedTuple):
    """An average over the `window` seconds up to `at`. A value that is no number is None."""

    at: float
    window: float
    used: Mapping[str, int | None]


def key_of(namespace: str, name: str) -> int:
    """Hash a name to save memory: 150,000 names as strings would take 20 MiB."""
    return hash((namespace, name))


class PodSamples:
    """The samples of pods, packed for each resource as rows of pod, family, amount and time."""

    def __init__(self) -> None:
        self._rows: defaultdict[str, array[int]] = defaultdict(lambda: array("q"))

    def add(self, namespace: str, name: str, resource: str, amount: int, at: float) -> None:
        # A controller names its pods after itself, which tells the family of one that is gone.
        family = key_of(namespace, name.rpartition("-")[0])
        self._rows[resource].extend((key_of(namespace, name), family, amount, int(at)))

    def fresh(self, resource: str, now: float) -> tuple[Vector, Vector, Vector]:
        """Return the sorted keys, families and amounts of each pod's last sample that is fresh."""
        rows = np.frombuffer(self._rows[resource], dtype=np.int64).reshape(-1, 4)[::-1]
        usable = np.flatnonzero(np.abs(now - rows[:, 3]) <= STALE_SECONDS)
        keys, first = np.unique(rows[usable, 0], return_index=True)
        return keys, rows[usable[first], 1], rows[usable[first], 2]

    def any_fresh(self, now: float) -> bool:
        return any(len(self.fresh(resource, now)[0]) for resource in (CPU, MEMORY))


@dataclass(slots=True)
class Reading:
    """One source's samples. `failure` says why it could not be read to the end."""

    api: LoadApi = LoadApi.METRICS
    nodes: dict[str, NodeSample] = field(default_factory=dict)
    pods: PodSamples = field(default_factory=PodSamples)
    failure: str = ""
    warnings: tuple[str, ...] = ()  # the source's own, as of a partial response

    @property
    def resources(self) -> tuple[str, ...]:
        return (METRIC_RESOURCE,) if self.api is LoadApi.QUERY else (CPU, MEMORY)

    @property
    def of_capacity(self) -> bool:
        """Whether 100% means capacity, not allocatable: node-exporter measures the machine."""
        return self.api in (LoadApi.PROMETHEUS, LoadApi.ADAPTER)

    def faults(self, names: Iterable[str], now: float) -> dict[str, str]:
        """The nodes whose load is not known, each with the end of a sentence that says why."""
        return {name: fault for name in names if (fault := self._fault(name, now))}

    def _fault(self, name: str, now: float) -> str:
        sample = self.nodes.get(name)
        if sample is None:
            return "has no metrics"
        if not sample.at:
            return "has metrics without a timestamp"
        if abs(now - sample.at) > STALE_SECONDS:
            side = "before" if sample.at < now else "after"
            gap = f"over {format_duration(STALE_SECONDS)} {side} the clock"
            return f"has stale metrics, from {format_time(sample.at)}, {gap}"
        for resource in self.resources:
            if resource not in sample.used:
                return f"has no metrics for {resource}"
            if sample.used[resource] is None:
                return f"has metrics for {resource} that are NaN, infinite or out of range"
        return ""
