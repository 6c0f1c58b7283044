"""How full nodes are, and the thresholds that a utilization strategy holds them to."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from restow._cluster.columns import Mask

Percents = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Band:
    """A utilization strategy's view of the nodes, in percent, for a report."""

    profile: str
    strategy: str
    measure: str  # "requests" or "load"
    low: Mapping[str, float]
    target: Mapping[str, float]  # empty for a strategy that packs
    percent: Mapping[str, Percents]  # at the cycle's start
    percent_after: Mapping[str, Percents]
    judged: Mask
    under: Mask
    over: Mask
