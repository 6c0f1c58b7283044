"""Measure room and pods in one matrix: a row for each resource, real use and kind of device."""

from collections.abc import Iterable, Mapping

import numpy as np

from restow._cluster.load.source import LoadApi
from restow._cluster.pod import Pod
from restow._cluster.quantity import CPU, MEMORY
from restow._cluster.requests import Footprint
from restow._cluster.values import Resources
from restow._scheduler_model.devices import room
from restow._strategies.framework.view import View
from restow._strategies.packing.assignment import Amounts
from restow._strategies.utilization.gauge import Gauge, as_percent
from restow._strategies.utilization.load_gauge import LoadGauge


class Meter:
    """Measures room up to the `target` percentages or, with none, by requests up to allocatable."""

    def __init__(
        self,
        view: View,
        target: Mapping[str, float],
        sizes: Iterable[Resources],
        claiming: Iterable[Pod],
    ) -> None:
        """`claiming` are the replacements that need devices."""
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
        kinds = {it for pod in claiming for it in room.asked(state, pod) if not isinstance(it, str)}
        self._devices = sorted(kinds, key=repr)
        backed = (it for it in self.requested if room.is_backed(state, it) and it not in target)
        self._backed = [(self.requested.index(name), name) for name in backed]
        self._bounds_key = "packing bounds", *target.items(), *self.requested, self.used
        self._needs: dict[tuple[Footprint, tuple[int, ...]], Amounts] = {}

    def use_of(self, pod: Pod) -> tuple[int, ...]:
        """Return the most that the pod may use of each measured resource."""
        columns = self._load.load.columns if self._load else {}
        return tuple(columns[name].weight(pod).most for name in self.used)

    def need(self, replacement: Pod) -> Amounts:
        """Return how much of each resource a pod takes. Equal pods share the array: don't edit."""
        others = self.use_of(replacement) if self.used else ()
        if self._devices:
            asked = room.asked(self._state, replacement)
            others += tuple(asked.get(kind, 0) for kind in self._devices)
        key, requests = (replacement.shape.footprint, others), replacement.shape.requests
        if key not in self._needs:
            amounts = [*(requests.get(name, 0) for name in self.requested), *others]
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
        most = self._state.nodes.cached((self._bounds_key, share), lambda: self._most(share))
        free = np.array(taken, dtype=np.float64).reshape(most.shape)
        np.subtract(most, free, out=free)
        for row, name in self._backed:
            free[row] = room.free(self._state, name)
        devices = [room.free(self._state, kind) for kind in self._devices]
        return np.vstack([free, *devices]) if devices else free

    def describe(self, row: int) -> str:
        """Word the bound on one row, as in `85% of its cpu requested`."""
        name = (*self.requested, *self.used, *self._devices)[row]
        if not isinstance(name, str):
            return f"all of its {name} claimed"
        how = "requested" if row < len(self.requested) else "in use"
        return f"{as_percent(self._target.get(name, 100))} of its {name} {how}"

    def _most(self, share: float) -> Amounts:
        nodes, rows = self._state.nodes, []
        for name in (*self.requested, *self.used):
            percent = self._target[name] * share if name in self._target else 100
            rows.append(np.minimum(self._gauge.ceiling(name, percent), nodes.allocatable(name)))
        return np.array(rows, dtype=np.float64).reshape(len(rows), len(nodes))
