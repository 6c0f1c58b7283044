"""Measure room and pods in one matrix: a row for each requested resource, and for real use."""

from collections.abc import Iterable, Mapping

import numpy as np

from restow._cluster.load.source import LoadApi
from restow._cluster.pod import Pod
from restow._cluster.quantity import CPU, MEMORY
from restow._cluster.values import Resources
from restow._strategies.framework.view import View
from restow._strategies.packing.assignment import Amounts
from restow._strategies.utilization.gauge import Gauge, as_percent
from restow._strategies.utilization.load_gauge import LoadGauge


class Meter:
    """With no `target` it measures as the scheduler does: by requests, up to allocatable."""

    def __init__(self, view: View, target: Mapping[str, float], sizes: Iterable[Resources]) -> None:
        state = self._state = view.state
        self._target, self._gauge = target, Gauge(state)
        # A custom query says nothing of cpu or memory.
        sources = (
            source for source, it in state.loads.attached.items() if it.api is not LoadApi.QUERY
        )
        gauges = (LoadGauge(state, source) for source in sources if target)
        self._load = next((each for each in gauges if each.known().any()), None)
        self.requested = sorted({name for it in sizes for name in it if it[name]} | target.keys())
        self.used = (CPU, MEMORY) if self._load else ()
        self._needs: dict[tuple[Resources, tuple[int, ...]], Amounts] = {}

    def use_of(self, pod: Pod) -> tuple[int, ...]:
        """Return the most that the pod may use of each measured resource."""
        columns = self._load.load.columns if self._load else {}
        return tuple(columns[name].weight(pod).most for name in self.used)

    def need(self, replacement: Pod) -> Amounts:
        """Return the column that a pod takes. Equal pods share one, so it must not be changed."""
        key = requests, use = replacement.shape.requests, self.use_of(replacement)
        if key not in self._needs:
            amounts = [*(requests.get(name, 0) for name in self.requested), *use]
            self._needs[key] = np.array(amounts, dtype=np.float64)[:, None]
        return self._needs[key]

    def free(self, share: float = 1) -> Amounts:
        """Return what each node can take within a share of the target; negative if past it."""
        requested = self._state.occupancy.requested
        taken = [requested[name] for name in self.requested]
        if load := self._load:
            taken += [
                np.where(load.known(), load.most(it, None), requested[it]) for it in self.used
            ]
        key = "packing bounds", *self._target.items(), *self.requested, self.used, share
        most = self._state.nodes.cached(key, lambda: self._most(share))
        return np.asarray(most - np.array(taken).reshape(most.shape))

    def describe(self, row: int) -> str:
        """Word the bound on one row, as in `85% of its cpu requested`."""
        name = (*self.requested, *self.used)[row]
        how = "requested" if row < len(self.requested) else "in use"
        return f"{as_percent(self._target.get(name, 100))} of its {name} {how}"

    def _most(self, share: float) -> Amounts:
        nodes, rows = self._state.nodes, []
        for name in (*self.requested, *self.used):
            percent = self._target[name] * share if name in self._target else 100
            rows.append(np.minimum(self._gauge.ceiling(name, percent), nodes.allocatable(name)))
        return np.array(rows, dtype=np.float64).reshape(len(rows), len(nodes))
