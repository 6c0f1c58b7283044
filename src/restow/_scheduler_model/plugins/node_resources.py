"""The two plugins that judge a node by its requests, as in kube-scheduler's `noderesources`.

NodeResourcesFit needs room for a pod, and scores by what is left. NodeResourcesBalancedAllocation
favours nodes whose resources would be equally full. Their scores depend on a node's pods, and are
kept current by scoring only the changed nodes again.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np
from msgspec import field
from numpy.typing import NDArray

from restow._cluster.columns import Mask, NodeColumns, Vector
from restow._cluster.occupancy import Formula
from restow._cluster.quantity import CPU, MEMORY, PODS, STORAGE
from restow._cluster.versions import Since, Version
from restow._config.problems import Problem
from restow._scheduler_model.devices.demand import backed_resources
from restow._scheduler_model.framework import (
    MAX_SCORE,
    Attempt,
    Check,
    ConfigSection,
    Plugin,
    zeros,
)

NATIVE = (CPU, MEMORY, STORAGE)


class WeightedResource(ConfigSection):
    name: str
    weight: int = 0  # 0 stands for 1


def scored_resources(
    configured: list[WeightedResource], requests: Mapping[str, int]
) -> list[tuple[str, int]]:
    """List the resources to score, with weights. An extended one counts only if it is requested."""
    if not configured:
        return [(CPU, 1), (MEMORY, 1)]
    return [
        (each.name, each.weight or 1)
        for each in configured
        if each.name in NATIVE or (each.name != PODS and requests.get(each.name))
    ]


class _Usage:
    """What nodes would use with a pod added, and what they have, with a row for each resource."""

    def __init__(
        self,
        nodes: NodeColumns,
        held: Mapping[str, Vector],
        asked: Mapping[str, int],
        names: list[str],
    ) -> None:
        self._held = [held[name] for name in names]
        self._asked = np.array([[asked.get(name, 0)] for name in names])
        self._supply = nodes.cached_lasting(
            ("supply", *names), lambda: np.array([nodes.allocatable(name) for name in names])
        )
        # Whether every node has every resource. If so, the scores have a quicker formula.
        self.everywhere = bool(self._supply.all())

    def at(self, where: Vector) -> tuple[Vector, Vector]:
        """Return these nodes' use, capped at allocatable, and their allocatable."""
        supply = self._supply.take(where, axis=1)
        used = np.array([column[where] for column in self._held])
        used += self._asked
        return np.minimum(used, supply, out=used), supply


StrategyName = Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"]

_TOP_SHAPE_SCORE = 10


class ShapePoint(ConfigSection):
    utilization: int = 0
    score: int = 0

    def problems(self) -> Iterator[Problem]:
        if not 0 <= self.utilization <= 100:
            yield Problem("utilization", f"{self.utilization} is not from 0 to 100")
        if not 0 <= self.score <= _TOP_SHAPE_SCORE:
            yield Problem("score", f"{self.score} is not from 0 to {_TOP_SHAPE_SCORE}")


class Ratio(ConfigSection):
    shape: list[ShapePoint] = field(default_factory=list)

    def problems(self) -> Iterator[Problem]:
        if not self.shape:
            yield Problem("shape", "needs at least one point")
        for at, (before, point) in enumerate(pairwise(self.shape), start=1):
            if point.utilization <= before.utilization:
                yield Problem(f"shape[{at}].utilization", "must be above that of the point before")

    def curve(self) -> Vector:
        """The score for each percentage of use."""
        return np.array([self.score_at(utilization) for utilization in range(101)])

    def score_at(self, utilization: int) -> int:
        scale = MAX_SCORE // _TOP_SHAPE_SCORE
        if utilization <= self.shape[0].utilization:
            return scale * self.shape[0].score
        for left, right in pairwise(self.shape):
            if utilization <= right.utilization:
                rise = scale * (right.score - left.score) * (utilization - left.utilization)
                return scale * left.score + int(rise / (right.utilization - left.utilization))
        return scale * self.shape[-1].score


class ScoringStrategy(ConfigSection):
    type: StrategyName
    resources: list[WeightedResource] = field(default_factory=list)
    requested_to_capacity_ratio: Ratio | None = None

    def problems(self) -> Iterator[Problem]:
        for at, resource in enumerate(self.resources):
            if not 0 <= resource.weight <= 100:
                yield Problem(f"resources[{at}].weight", f"{resource.weight} is not from 1 to 100")
        if self.type == "RequestedToCapacityRatio" and not self.requested_to_capacity_ratio:
            yield Problem("type", "RequestedToCapacityRatio needs requestedToCapacityRatio.shape")


class NodeResourcesFit(Plugin):
    scoring_strategy: ScoringStrategy = field(
        default_factory=lambda: ScoringStrategy("LeastAllocated")
    )
    ignored_resources: list[str] = field(default_factory=list)
    ignored_resource_groups: list[str] = field(default_factory=list)

    reports_all = True
    idle_at = ("preFilter", "preScore")

    @cached_property
    def _curve(self) -> Vector | None:
        ratio = self.scoring_strategy.requested_to_capacity_ratio
        if self.scoring_strategy.type != "RequestedToCapacityRatio" or ratio is None:
            return None
        return ratio.curve()

    @property
    def packs(self) -> bool:
        if self._curve is None:
            return self.scoring_strategy.type == "MostAllocated"
        return bool(self._curve.max() > self._curve[0] <= self._curve[50])

    def problems(self) -> Iterator[Problem]:
        for at, group in enumerate(self.ignored_resource_groups):
            if "/" in group:
                yield Problem(f"ignoredResourceGroups[{at}]", 'a group is the part before the "/"')

    def filter(self, attempt: Attempt) -> Iterator[Check]:
        return (check for _, check in self.by_resource(attempt))

    def by_resource(self, attempt: Attempt) -> Iterator[tuple[str, Check]]:
        nodes, requested = attempt.nodes, attempt.state.occupancy.requested
        requests, version = attempt.shape.requests, attempt.state.version
        backed = backed_resources(attempt.shape, attempt.state)
        always_resolvable = not attempt.explaining or version < Since.SMALL_NODE_UNRESOLVABLE
        yield PODS, Check(requested[PODS] < nodes.allocatable(PODS), "Too many pods", True)
        for name in sorted(requests, key=_native_first) if attempt.explaining else requests:
            if requests[name] and (name in NATIVE or self._checks(name)):
                room = nodes.allocatable(name) - requests[name]
                passes = requested[name] <= room
                if name in attempt.shape.device_resources or name in backed:
                    passes |= nodes.allocatable(name) == 0  # there, DynamicResources decides
                yield name, Check(passes, f"Insufficient {name}", always_resolvable or room >= 0)

    def score(self, attempt: Attempt, feasible: Mask) -> Vector:
        key = self, attempt.shape.footprint
        return attempt.state.occupancy.by_node(key, lambda: self._formula(attempt))

    def _checks(self, name: str) -> bool:
        if "/" not in name or "kubernetes.io/" in name:
            return name != PODS
        group = name.partition("/")[0]
        return name not in self.ignored_resources and group not in self.ignored_resource_groups

    def _formula(self, attempt: Attempt) -> Formula:
        occupancy, asked = attempt.state.occupancy, attempt.shape.footprint.scored_when_incoming
        resources = scored_resources(self.scoring_strategy.resources, asked)
        if not resources:
            nothing = zeros(attempt.nodes).copy()
            return lambda where: nothing[where]
        held = {name: occupancy.requested[name] for name, _ in resources} | occupancy.scored
        usage = _Usage(attempt.nodes, held, asked, [name for name, _ in resources])
        weights: Vector = np.array([weight for _, weight in resources])
        curve = self._curve
        by_room, all_weights = self.scoring_strategy.type == "LeastAllocated", int(weights.sum())

        def score(where: Vector) -> Vector:
            used, supply = usage.at(where)
            part = (supply - used if by_room else used) * MAX_SCORE
            if usage.everywhere and curve is None:
                return weights @ (part // supply) // all_weights
            points: Vector = part // np.maximum(supply, 1)
            offered = supply > 0
            if curve is None:
                counted: Vector = np.maximum(weights @ offered, 1)
                return weights @ points // counted
            points = curve[points] * offered
            counted = np.maximum(weights @ (points > 0), 1)
            return (2 * (weights @ points) + counted) // (2 * counted)  # rounds half up

        return score


def _native_first(name: str) -> tuple[int, str]:
    return NATIVE.index(name) if name in NATIVE else len(NATIVE), name


_Floats = NDArray[np.float64]


class NodeResourcesBalancedAllocation(Plugin):
    resources: list[WeightedResource] = field(default_factory=list)

    idle_at = ("preScore",)

    def problems(self) -> Iterator[Problem]:
        for at, resource in enumerate(self.resources):
            if resource.weight not in (0, 1):
                yield Problem(f"resources[{at}].weight", "must be 1")
            if resource.name in (earlier.name for earlier in self.resources[:at]):
                yield Problem(f"resources[{at}].name", f"{resource.name} is listed twice")

    def score(self, attempt: Attempt, feasible: Mask) -> Vector | None:
        version, requests = attempt.state.version, attempt.shape.requests
        names = self._names(attempt)
        if version >= Since.BALANCE_SKIPS_BEST_EFFORT and not any(map(requests.get, names)):
            return None
        if not names:
            return zeros(attempt.nodes) + MAX_SCORE
        key = self, attempt.shape.footprint
        return attempt.state.occupancy.by_node(key, lambda: self._formula(attempt))

    def _names(self, attempt: Attempt) -> list[str]:
        return [name for name, _ in scored_resources(self.resources, attempt.shape.requests)]

    def _formula(self, attempt: Attempt) -> Formula:
        version, names = attempt.state.version, self._names(attempt)
        held = attempt.state.occupancy.requested
        after = _Usage(attempt.nodes, held, attempt.shape.requests, names)
        if version < Since.BALANCE_SCORES_THE_CHANGE:
            return lambda where: _balance(after, where, version)
        before, half = _Usage(attempt.nodes, held, {}, names), MAX_SCORE // 2

        def change(where: Vector) -> Vector:
            gain: Vector = _balance(after, where, version) - _balance(before, where, version)
            return half + (half + gain) // 2

        return change


def _balance(usage: _Usage, where: Vector, version: Version) -> Vector:
    used, supply = usage.at(where)
    fractions = used / (supply if usage.everywhere else np.maximum(supply, 1))
    if len(fractions) == 2 and version < Since.BALANCE_BY_DEVIATION:
        full = (used == supply).any(axis=0)
        deviation = np.where(full, 1, abs(fractions[0] - fractions[1]))
    elif len(fractions) == 2 and usage.everywhere:
        deviation = abs(fractions[0] - fractions[1]) * 0.5
    else:
        deviation = _deviation(fractions, supply > 0)
    return ((1.0 - deviation) * float(MAX_SCORE)).astype(np.int64)


def _deviation(fractions: _Floats, offered: Mask) -> _Floats:
    """Return the standard deviation of each node's fractions, over the resources that it has.

    For two resources, kube-scheduler takes half of the difference.
    """
    count = np.maximum(offered.sum(axis=0), 1)
    # Row by row, because the order of a float sum decides its last digit.
    mean = sum(fractions) / count
    spread = np.sqrt(sum((fractions - mean) ** 2 * offered) / count)
    gap = fractions.max(axis=0) - np.where(offered, fractions, 1).min(axis=0)
    deviation: _Floats = np.where(count == 2, gap / 2, spread)
    return deviation
