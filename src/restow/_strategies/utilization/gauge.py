"""Measure how full nodes are, and compare that with a strategy's thresholds."""

from collections.abc import Hashable, Mapping

import numpy as np

from restow._cluster.columns import Mask, Vector
from restow._cluster.pod import Pod
from restow._cluster.quantity import PODS
from restow._cluster.state import ClusterState
from restow._strategies.framework.proposals import Percents


class Gauge:
    """Measures nodes by the requests of their live pods, booked moves included."""

    measure = "requests"
    counted: tuple[str, ...] = ()  # the resources whose bounds are plain numbers, not percentages

    def __init__(self, state: ClusterState) -> None:
        self.state = state

    def known(self) -> Mask:
        """Return the nodes that can be measured."""
        return self.state.nodes.everywhere

    def open(self) -> Mask:
        """Return the measured nodes that may be destinations."""
        return self.known()

    def used(self, resource: str) -> Vector:
        return self.state.occupancy.live[resource]

    def least(self, resource: str) -> Vector:
        """Return a lower bound on each node's use, which decides whether pods must leave it."""
        return self.used(resource)

    def most(self, resource: str, adding: Pod | None) -> Vector:
        """Return an upper bound on each node's use with `adding`, which decides if it has room."""
        return self.used(resource) + (self.weight(adding, resource) if adding else 0)

    def scale(self, resource: str) -> Hashable:
        """Return a cache key that is equal for gauges with the same `room`."""
        return resource

    def room(self, resource: str) -> Vector:
        """Return the amount that counts as 100% on each node."""
        return self.state.nodes.allocatable(resource)

    def weight(self, pod: Pod, resource: str) -> int:
        """Return how much a move of the pod takes off its node."""
        return pod.shape.requests.get(resource, 0)

    def percent(self, resource: str) -> Percents:
        """Return each node's use in percent. A resource that a node lacks reads 0%."""
        room = self.room(resource)
        percent = np.zeros(len(room))
        np.divide(self.used(resource) * 100.0, room, out=percent, where=room > 0)
        return percent

    def ceiling(self, resource: str, percent: float) -> Vector:
        """Return the most that each node can use and still be at or below this percentage."""

        def compute() -> Vector:
            room = self.room(resource)
            # A mean is a float: without the allowance, nodes that are all equal could exceed it.
            most = np.floor(room * percent / 100 * (1 + 1e-14)).astype(np.int64)
            return np.where(room > 0, most, np.iinfo(np.int64).max)

        return self.state.nodes.cached(("ceiling", self.scale(resource), percent), compute)

    def within(self, bounds: Mapping[str, float], adding: Pod | None = None) -> Mask:
        """Return the open nodes at or below every bound, with the pod `adding` counted in."""
        mask = self.open()
        for resource, percent in bounds.items():
            mask = mask & (self.most(resource, adding) <= self.ceiling(resource, percent))
        return mask

    def above(self, bounds: Mapping[str, float]) -> Mask:
        """Return the measured nodes that are above any bound."""
        mask = self.state.nodes.nowhere
        for resource, percent in bounds.items():
            mask = mask | (self.least(resource) > self.ceiling(resource, percent))
        return mask & self.known()

    def excess(self, resource: str, percent: float, at: int) -> int:
        return int(self.least(resource)[at]) - int(self.ceiling(resource, percent)[at])

    def exceeded(self, bounds: Mapping[str, float], at: int, less: Pod | None = None) -> list[str]:
        """Return the resources on which one node is above its bound, without the pod `less`."""
        return [
            resource
            for resource, percent in bounds.items()
            if self.excess(resource, percent, at) > (self.weight(less, resource) if less else 0)
        ]

    def percent_at(self, resource: str, at: int) -> float:
        room = int(self.room(resource)[at])
        return 100 * int(self.least(resource)[at]) / room if room else 0.0

    def describe(self, resource: str, at: int) -> str:
        """Describe a node's use, as in `n1 has 75% of its cpu requested`."""
        name, share = self.state.nodes.names[at], as_percent(self.percent_at(resource, at))
        if resource == PODS:
            return f"{name} has {share} of its pod slots taken"
        return f"{name} has {share} of its {resource} requested"


def as_percent(value: float) -> str:
    return f"{round(value, 1):g}%"
