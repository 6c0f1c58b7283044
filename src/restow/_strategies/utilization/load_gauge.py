"""Measure nodes by real load: a low estimate for sources, and a high one for destinations."""

from collections.abc import Hashable

import numpy as np

from restow._cluster.columns import Mask, Vector
from restow._cluster.load.source import METRIC_RESOURCE, LoadApi, Source
from restow._cluster.load.tracking import Load
from restow._cluster.pod import Pod
from restow._cluster.quantity import PODS
from restow._cluster.selectors import EVERYTHING, Selector
from restow._cluster.state import ClusterState
from restow._strategies.framework.proposals import Percents
from restow._strategies.utilization.gauge import Gauge, as_percent


class LoadGauge(Gauge):
    """Measures real load. With `counts_pods`, a threshold on `pods` is a count of pods."""

    measure = "load"

    def __init__(
        self,
        state: ClusterState,
        source: Source,
        selector: Selector = EVERYTHING,
        *,
        counts_pods: bool = False,
    ) -> None:
        super().__init__(state)
        self.source, self._selector = source, selector
        self.counted = (PODS,) if counts_pods else ()

    @property
    def load(self) -> Load:
        """The latest reading. A run reads its source again between batches."""
        return self.state.loads.attached[self.source]

    def selected(self) -> Mask:
        return self.state.nodes.selected(self._selector)

    def known(self) -> Mask:
        nodes, load = self.state.nodes, self.load
        return nodes.nowhere if load.failure else load.known(nodes) & self.selected()

    def open(self) -> Mask:
        unsettled = self.load.unsettled
        return self.known() & ~self.state.nodes.named(unsettled) if unsettled else self.known()

    def used(self, resource: str) -> Vector:
        if resource == PODS:
            return super().used(PODS)
        return self.load.expected(self.state.nodes, self._column(resource))

    def least(self, resource: str) -> Vector:
        if resource == PODS:
            return super().used(PODS)
        return self.load.least(self.state.nodes, self._column(resource))

    def most(self, resource: str, adding: Pod | None) -> Vector:
        if resource == PODS:
            return super().most(PODS, adding)
        load, name = self.load, self._column(resource)
        extra = load.columns[name].weight(adding).most if adding else 0
        return load.most(self.state.nodes, name) + extra

    def room(self, resource: str) -> Vector:
        nodes = self.state.nodes
        if resource in self.counted:
            return nodes.cached("a hundred", lambda: np.full(len(nodes), 100))
        if resource == PODS:
            return super().room(PODS)
        return self.load.room(nodes, self._column(resource))

    def scale(self, resource: str) -> Hashable:
        return self._column(resource), self.load.of_capacity, resource in self.counted

    def weight(self, pod: Pod, resource: str) -> int:
        if resource == PODS:
            return 1
        return self.load.columns[self._column(resource)].weight(pod).least

    def percent(self, resource: str) -> Percents:
        return np.where(self.known(), super().percent(resource), np.nan)

    def describe(self, resource: str, at: int) -> str:
        name, share = self.state.nodes.names[at], self.percent_at(resource, at)
        if resource in self.counted:
            return f"{name} has {share:g} pods"
        if resource == PODS:
            return super().describe(PODS, at)
        if resource == METRIC_RESOURCE:
            return f"{name} is at {as_percent(share)} by the Prometheus query"
        return f"{name} uses {as_percent(share)} of its {resource}"

    def _column(self, resource: str) -> str:
        if resource != METRIC_RESOURCE or self.load.api is LoadApi.QUERY:
            return resource
        return self.source.likely_resource
