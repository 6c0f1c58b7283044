"""HighNodeUtilization: empty idle nodes, so that an autoscaler can remove them."""

from collections.abc import Iterator
from typing import Literal

from msgspec import field

from restow._base.problems import Problem
from restow._policy.args import EvictableNamespaces, Thresholds, threshold_problems
from restow._strategies.base import Strategy


class HighNodeUtilization(Strategy, frozen=True, kw_only=True):
    """Empty the nodes at or below `thresholds`. Needs a scheduler that packs."""

    extension_point = "balance"

    thresholds: Thresholds = field(default_factory=dict)
    number_of_nodes: int = 0
    evictable_namespaces: EvictableNamespaces = EvictableNamespaces()
    eviction_modes: tuple[Literal["OnlyThresholdingResources"], ...] = ()

    def problems(self) -> Iterator[Problem]:
        yield from threshold_problems("thresholds", self.thresholds)
