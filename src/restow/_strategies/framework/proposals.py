"""The values that a strategy returns: badly placed pods, why, and the nodes that cure them."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from restow._cluster.columns import Mask, NodeColumns
from restow._cluster.pod import Pod
from restow._cluster.values import Value
from restow._stored.fence import Purpose


class Concern(Enum):
    """Says why a pod should move. A move for balance must not cause another complaint."""

    HARD_RULE = "hard rule"
    HEALTH = "health"
    BALANCE = "balance"


@dataclass(slots=True)
class Complaint:
    """Asks for one pod to be moved, and names the nodes where it would be well placed.

    `cured_on` may be a function, which is called only if the pod passes the cheaper gates. None
    means any node, and for a health complaint that includes the pod's own.
    """

    pod: Pod
    reason: str
    concern: Concern = Concern.BALANCE
    cured_on: Mask | Callable[[], Mask] | None = None
    uncured: str = "where the complaint would stand"  # follows "it would land on n2, "
    return_hint: str = ""  # added to a WouldReturn hold
    needs_fit: bool = False  # it must fit a node that cures it, even without the landing check
    node_limit: int | None = None  # this strategy's own limit for the pod's node
    # The nodes that may be fenced to keep the replacement off them. True means the pod's own.
    may_fence: Mask | bool = False
    sure: bool = False  # refuse the move if the replacement might land where it is not cured
    too_soon: str = ""  # if set, the pod stays, because the problem may pass by itself
    keeps_room: bool = False  # while the pod waits its turn, no other move may take its room
    # Complaints that share this key promise to have the same `cured_on` for the whole cycle.
    cure_key: Hashable = None
    tolerable: Mask | None = None  # nodes that are no cure, but where a landing is not a miss
    may_pend: bool = True  # False exempts this pod from `allowPending`, unless it starts first
    waits: bool = False  # set by the gates: it was refused only until a later wave

    @property
    def ailing(self) -> bool:
        """Whether the pod has finished or is unhealthy, so that evicting it loses no work."""
        return self.pod.finished or (self.concern is Concern.HEALTH and not self.pod.ready)

    def cures(self, nodes: NodeColumns) -> Mask:
        mask = self.cured_on() if callable(self.cured_on) else self.cured_on
        return nodes.everywhere if mask is None else mask


class Goal(NamedTuple):
    """Names a node to empty or, if `pod` is the key of a Pending pod, to make room on."""

    node: str
    pod: str = ""

    @property
    def failure(self) -> str:
        if self.pod:
            return f"no room can be made for {self.pod} on {self.node}"
        return f"{self.node} can't be emptied"


class Fencing(Value, frozen=True):
    """Asks for a node to be fenced, if `restow.fence` allows it."""

    node: str
    purpose: Purpose = Purpose.MOVE
    keep_for: float = 0  # seconds: for EMPTY once the node is empty, and for LATER from now
    pod: Pod | None = None  # for ROOM, the one that waits


@dataclass(slots=True)
class Proposal:
    """Asks for moves that are all made or all refused. With a goal, it resumes in later waves."""

    complaints: Sequence[Complaint]
    goal: Goal | None = None
    pinned: Pod | None = None  # a pod that must go too, but that the strategy's arguments spare
    fences: Sequence[Fencing] = ()  # raised together, even if there are no complaints
    in_turn: bool = False  # a move that doesn't fit yet may wait for the earlier ones to end
    # The strategy keeps room for the later moves, so they are rehearsed once and not in each wave.
    keeps_room: bool = False
    refused: "Refused | None" = None  # set by the gates if they refuse it outright


class Refused(NamedTuple):
    """Names the pod that stopped a proposal, why, and the setting in the way, if there is one."""

    pod: Pod
    detail: str
    setting: str
    cause: str  # the `cause` that a hold would have


class KeptCause(StrEnum):
    """Says why a node is not emptied. If a gate refuses a pod, its cause is used instead."""

    ANNOTATED = "Annotated"
    CONTROL_PLANE = "ControlPlane"
    CORDONED = "Cordoned"
    FENCED = "Fenced"
    FREE = "Free"
    JUST_FILLED = "JustFilled"
    KEEP_APART = "KeepApart"
    LEAVING = "Leaving"
    MAX_NODES = "MaxNodes"
    MIN_NODE_AGE = "MinNodeAge"
    MIN_NODES = "MinNodes"
    NEEDED = "Needed"
    NO_AUTOSCALER = "NoAutoscaler"
    NO_FENCE = "NoFence"
    NO_NODE = "NoNode"
    NOT_CHOSEN = "NotChosen"
    NOT_READY = "NotReady"
    OTHER_STRATEGY = "OtherStrategy"
    PENDING_POD = "PendingPod"
    PLATFORM = "Platform"
    POOL_RESTS = "PoolRests"
    RESIDENT_POD = "ResidentPod"
    SIBLING_LEFT = "SiblingLeft"
    SURVIVE = "Survive"
    TARGET = "Target"
    UNFINISHED = "Unfinished"
    VIRTUAL = "Virtual"


class Drawback(NamedTuple):
    """Names the nodes that a move must avoid, though the scheduler would take them."""

    cause: KeptCause
    words: str  # these follow "it would land on n2, "
    nodes: Mask


class Emptied(NamedTuple):
    node: str
    price: float | None = None  # per hour


class Kept(NamedTuple):
    """Says why a node is not emptied, with the key of the pod that keeps it, if one does."""

    node: str
    pod: str
    detail: str
    cause: str


class ZoneLoss(NamedTuple):
    """Counts the pods that the loss of a zone leaves Pending."""

    zone: str
    pending: int
    estimated: bool = False


class Outlook(NamedTuple):
    """Sums up what removing the emptied nodes would save, and what it would risk."""

    share: float  # the saving, as a share of the price of all nodes
    later: tuple[Emptied, ...]  # the nodes that `maxNodes` leaves to later cycles
    # The loss of the worst zone before and after the moves, if asked for and there are zones.
    loss_before: ZoneLoss | None = None
    loss_after: ZoneLoss | None = None


class Placed(NamedTuple):
    """Names a Pending pod, by its key, and the node where room was made for it."""

    pod: str
    node: str


Percents = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Band:
    """Reports each node's utilization against a strategy's thresholds, in percent."""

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
    counted: tuple[str, ...] = ()  # the resources whose figures are counts, not percentages
