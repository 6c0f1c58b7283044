"""NodeResourcesBalancedAllocation: favour nodes whose resources would be equally full."""

from collections.abc import Iterator, Mapping

import numpy as np
from msgspec import field
from numpy.typing import NDArray

from restow._base.problems import Problem
from restow._cluster.columns import Mask, Vector
from restow._scheduling.framework import MAX_SCORE, Attempt, Plugin, zeros
from restow._scheduling.resources import WeightedResource, scored_resources
from restow._scheduling.running import Where, running_score

_Floats = NDArray[np.float64]

_DEVIATION_SINCE = (1, 22)
_SKIPS_BEST_EFFORT_SINCE = (1, 33)
_SCORES_THE_CHANGE_SINCE = (1, 36)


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
        asked = {
            name: requests.get(name, 0) for name, _ in scored_resources(self.resources, requests)
        }
        if version >= _SKIPS_BEST_EFFORT_SINCE and not any(asked.values()):
            return None
        if not asked:
            return zeros(attempt.nodes) + MAX_SCORE

        def compute(where: Where) -> Vector:
            after = _balance(attempt, asked, where)
            if version < _SCORES_THE_CHANGE_SINCE:
                return after
            before, half = _balance(attempt, dict.fromkeys(asked, 0), where), MAX_SCORE // 2
            return half + (half + after - before) // 2

        return running_score(attempt, (self, version, attempt.shape.footprint), compute)


def _balance(attempt: Attempt, asked: Mapping[str, int], where: Where) -> Vector:
    requested = attempt.state.occupancy.requested
    fractions, offered = [], []
    for name, amount in asked.items():
        supply = attempt.nodes.allocatable(name)[where]
        used = np.minimum(requested[name][where] + amount, supply)
        fractions.append(used / np.maximum(supply, 1))
        offered.append(supply > 0)
    if len(fractions) != 2:
        deviation = _deviation(np.array(fractions), np.array(offered))
    elif attempt.state.version < _DEVIATION_SINCE:
        full = (np.maximum(*fractions) >= 1) | ~(offered[0] & offered[1])
        deviation = np.where(full, 1, abs(fractions[0] - fractions[1]))
    else:
        deviation = abs(fractions[0] - fractions[1]) / 2 * (offered[0] & offered[1])
    return ((1 - deviation) * MAX_SCORE).astype(np.int64)


def _deviation(fractions: _Floats, offered: Mask) -> _Floats:
    """Over the resources that each node has. Two of them have their own, shorter formula."""
    count = np.maximum(offered.sum(axis=0), 1)
    # Row by row, because the order of a float sum decides its last digit.
    mean = sum(fractions) / count
    spread = np.sqrt(sum((fractions - mean) ** 2 * offered) / count)
    gap = fractions.max(axis=0) - np.where(offered, fractions, 1).min(axis=0)
    deviation: _Floats = np.where(count == 2, gap / 2, spread)
    return deviation
