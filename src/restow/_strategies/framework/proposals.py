"""What a strategy says: which pods are badly placed, why, and which nodes would cure them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from restow._cluster.columns import Mask, NodeColumns
from restow._cluster.pod import Pod
from restow._stored.fence import Purpose


class Concern(Enum):
    """A move for balance may raise no new complaint; the other two may."""

    HARD_RULE = "hard rule"
    HEALTH = "health"
    BALANCE = "balance"


@dataclass(slots=True)
class Complaint:
    """A proposal of one move.

    `cured_on` may be a function, which is called only if the cheaper gates let the pod by. None
    means any node, and for a health complaint that includes the pod's own.
    """

    pod: Pod
    reason: str
    concern: Concern = Concern.BALANCE
    cured_on: Mask | Callable[[], Mask] | None = None
    uncured: str = "where the complaint would stand"  # ends "it would land on n2, ..."
    return_hint: str = ""  # added to a WouldReturn hold
    needs_fit: bool = False  # it must fit a node that cures it, even without the landing check
    node_limit: int | None = None  # this strategy's own limit for the pod's node
    # The nodes that may be fenced if the replacement would else land there. True is its own.
    may_fence: Mask | bool = False
    sure: bool = False  # no chance of a landing that doesn't cure it is taken
    too_soon: str = ""  # why it may yet pass by itself
    forced: bool = False  # a person insists: no protection or doubt stops it
    tolerable: Mask | None = None  # not aimed at, but a run counts a landing there as no miss
    waits: bool = False  # set by the gates: it was refused only until a later wave

    @property
    def ailing(self) -> bool:
        """The pod does no work, so nothing is lost with it."""
        return self.pod.finished or (self.concern is Concern.HEALTH and not self.pod.ready)

    def cures(self, nodes: NodeColumns) -> Mask:
        mask = self.cured_on() if callable(self.cured_on) else self.cured_on
        return nodes.everywhere if mask is None else mask


class Goal(NamedTuple):
    """A node to empty or, with the key of a waiting `pod`, to make room on."""

    node: str
    pod: str = ""

    @property
    def failure(self) -> str:
        if self.pod:
            return f"no room can be made for {self.pod} on {self.node}"
        return f"{self.node} can't be emptied"


class Fencing(NamedTuple):
    """A node to fence, where `restow.fence` allows it."""

    node: str
    purpose: Purpose = Purpose.MOVE
    keep_for: float = 0  # seconds: for EMPTY once the node is empty, and for LATER from now
    pod: Pod | None = None  # for ROOM, the one that waits


@dataclass(slots=True)
class Proposal:
    """Moves that stand or fall together. One with a goal is taken up again until it is done."""

    complaints: Sequence[Complaint]
    goal: Goal | None = None
    pinned: Pod | None = None  # it would have to go too, but the strategy's arguments spare it
    fences: Sequence[Fencing] = ()  # they go up together, also if there is no complaint
    in_turn: bool = False  # a move that can't land yet waits for those under way to end
    attempt: int = 0  # a refused landing is remembered for a while, unless this changes
    refused: "Refused | None" = None  # set by the gates, unless it passed or only waits


class Refused(NamedTuple):
    """The pod that stopped a proposal, why, and the setting that stands in the way, if one does."""

    pod: Pod
    detail: str
    setting: str


class Emptied(NamedTuple):
    node: str
    price: float | None = None  # of an hour


class Kept(NamedTuple):
    """A node that stays, with the key of the pod that keeps it, if one does."""

    node: str
    pod: str
    detail: str


class Placed(NamedTuple):
    """A waiting pod, by its key, and the node where room was made for it."""

    pod: str
    node: str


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
    counted: tuple[str, ...] = ()  # the resources whose figures are counts instead
