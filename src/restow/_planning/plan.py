"""The values that planning produces: what would move, where to and why, and what is held."""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from restow._cluster.columns import Mask, NodeColumns, Vector
from restow._cluster.pod import Pod, PodRef
from restow._stored.fence import Fence
from restow._strategies.framework.proposals import Band, Emptied, Goal, Kept, Outlook, Placed

PLACES_SHOWN = 10

Chances = NDArray[np.float64]
Fences = tuple[tuple[str, Fence], ...]  # each with its node


class Cause(StrEnum):
    PROTECTED = "Protected"
    LIMIT = "Limit"
    DISRUPTION_BUDGET = "DisruptionBudget"
    PACE = "Pace"
    BACKOFF = "Backoff"
    NO_ROOM = "NoRoom"
    WOULD_RETURN = "WouldReturn"
    NO_GAIN = "NoGain"
    WOULD_PREEMPT = "WouldPreempt"
    UNPREDICTABLE = "Unpredictable"
    REFUSED = "Refused"  # by the API server, for another reason than a budget
    NOT_REPLACED = "NotReplaced"
    OUTAGE = "Outage"
    WINDOW = "Window"
    PAUSED = "Paused"
    BRAKED = "Braked"


class How(StrEnum):
    EVICT = "Evict"
    START_FIRST = "StartFirst"
    REQUEST = "Request"  # a webhook refuses the eviction, and moves the pod itself


class Order(StrEnum):
    """When an evicted pod's replacement is created."""

    NEVER = "Never"
    BEFORE = "Before"  # a migration: the old pod runs until the new one has taken over
    AT_ONCE = "AtOnce"  # beside the terminating pod
    ONCE_GONE = "OnceGone"
    EITHER = "Either"  # AT_ONCE or ONCE_GONE, and it can't be known which


class Comeback(NamedTuple):
    """How an evicted pod is replaced. If no replacement comes it is a miss, unless `optional`."""

    order: Order = Order.AT_ONCE
    same_name: bool = False
    pinned: bool = False  # its operator writes the node's name into it
    runs_once: bool = False  # the pod runs to completion, so an eviction loses its work
    optional: bool = False
    delay_seconds: int = 0  # how long its controller waits before it creates the pod
    obstacle: str = ""  # why no replacement comes, though the owner wants one


class Refusal(NamedTuple):
    """Why a move may not be made."""

    cause: Cause
    detail: str
    waits: bool = False  # only moves that are under way stand in its way
    setting: str = ""  # the setting that stands in the way, or that would help
    for_good: bool = False  # no other complaint against the pod, and no later wave, could pass


class Obstacle(NamedTuple):
    """The pod that stops a proposal, and why."""

    pod: Pod
    refusal: Refusal


class FenceChange(NamedTuple):
    fence: Fence | None  # the node's new fence, or None to lift the old one
    why: str
    gave_way: bool = False  # a pod needs the node, so it must not be fenced again at once


class Author(NamedTuple):
    profile: str
    strategy: str


class Place(NamedTuple):
    node: str
    chance: float  # NaN under a scheduler that is not known


class Places(Sequence[Place]):
    """The likeliest nodes of a landing, packed because a large plan has thousands of these."""

    __slots__ = ("_names", "_packed")

    def __init__(self, names: list[str], nodes: Vector, chances: Chances) -> None:
        shown = [*nodes[:PLACES_SHOWN].tolist(), *chances[:PLACES_SHOWN].tolist()]
        self._names, self._packed = names, array("d", shown).tobytes()

    def __len__(self) -> int:
        return len(self._packed) // 16

    def __iter__(self) -> Iterator[Place]:
        nodes = map(self._names.__getitem__, self.indexes())
        return map(Place, nodes, array("d", self._packed)[len(self) :])

    def indexes(self) -> Iterator[int]:
        return map(int, array("d", self._packed[: len(self._packed) // 2]))

    def __getitem__(self, index: Any) -> Any:
        if index == 0 and (numbers := array("d", self._packed)):
            return Place(self._names[int(numbers[0])], numbers[len(numbers) // 2])
        return tuple(self)[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and tuple(self) == tuple(other)


def indexes_of(places: Sequence[Place], nodes: NodeColumns) -> Iterator[int]:
    return places.indexes() if type(places) is Places else (nodes.index[it.node] for it in places)


def blend(usual: Sequence[Place], other: Sequence[Place], chance: float) -> tuple[Place, ...]:
    """Mix two landings, of which the `other` happens with the given chance."""
    total = {node: own * (1 - chance) for node, own in usual}
    for node, own in other:
        total[node] = total.get(node, 0.0) + own * chance
    ranked = sorted(total.items(), key=lambda item: (-round(item[1], 9), item[0]))
    return tuple(Place(*each) for each in ranked[:PLACES_SHOWN])


@lru_cache(maxsize=32)
def _interned(bits: bytes) -> bytes:
    """Share equal bytes, since thousands of moves in a row may be cured on the same nodes."""
    return bits


class NodeSet(Struct, frozen=True, gc=False):
    """A set of nodes, held as one bit for each of the sorted `names`."""

    names: Sequence[str] = ()
    bits: bytes = b""

    def __repr__(self) -> str:
        return f"NodeSet({self.bits!r})"

    @classmethod
    def of(cls, nodes: NodeColumns, mask: Mask) -> "NodeSet":
        return cls(nodes.names, _interned(np.packbits(mask).tobytes()))

    def mask(self) -> Mask:
        return np.unpackbits(np.frombuffer(self.bits, np.uint8), count=len(self.names)).view(bool)

    def __contains__(self, name: str) -> bool:
        at = bisect_left(self.names, name)
        known = at < len(self.names) and self.names[at] == name
        return known and bool(self.bits[at // 8] & (0x80 >> at % 8))


class Move(Struct, frozen=True, gc=False):
    pod: PodRef
    profile: str
    strategy: str
    reason: str
    wave: int
    batch: int  # the moves of one batch are started together
    workload: str | None  # namespace/Kind/name of the top controller
    only_replica: bool
    landing: Sequence[Place]  # the ten likeliest; empty where none is needed or predicted
    booked_on: str | None  # the node that later moves were planned on
    recreated: bool  # a controller will make a replacement
    may_return: bool  # a landing on its own node is not a miss
    may_pend: bool  # a replacement that stays Pending is not a miss
    cure_chance: float | None  # None without a prediction
    cures: NodeSet  # where a landing cures the complaint
    goal: Goal | None = None
    how: How = How.EVICT
    comeback: Comeback = Comeback()
    on_probation: bool = False  # it leaves its workload with no proven pod
    outage: bool = False  # it leaves its workload with no available pod for a while
    shared_fences: Fences = ()  # its proposal's fences; many moves share this tuple
    steering: Fences = ()  # the fences that keep its replacement off unwanted nodes
    declined: str = ""  # why it doesn't start first, where that was asked for or would help
    only_if_migrated: bool = False  # a VM, which is left alone if its eviction would shut it down

    @property
    def fences(self) -> Fences:
        """The fences that are raised before the move starts."""
        return self.shared_fences + self.steering

    @property
    def author(self) -> Author:
        return Author(self.profile, self.strategy)


def fenced_nodes(moves: Iterable[Move]) -> list[str]:
    """Return the nodes that are closed for these moves."""
    distinct = {id(it): it for move in moves for it in (move.shared_fences, move.steering)}
    return sorted({name for fences in distinct.values() for name, it in fences if it.closes})


@dataclass(frozen=True, slots=True)
class Hold:
    """A pod that a strategy wanted to move, and the reason why it stays."""

    pod: PodRef
    profile: str
    strategy: str
    reason: str  # the complaint
    cause: Cause
    detail: str
    standing: bool = True  # False where the moves of other pods have cured the complaint
    setting: str = ""  # the setting that stands in the way, or that would help
    workload: str | None = None


class LeftPending(NamedTuple):
    """A pod that ends the plan with no node. A replacement is listed under the old pod's key."""

    pod: str
    workload: str | None
    node: str  # the node that the old pod was on
    reason: str  # the scheduler's failure message
    already: bool  # it was Pending before the plan


class Notice(NamedTuple):
    """A warning in a plan."""

    code: str
    message: str


@dataclass(frozen=True, slots=True)
class Plan:
    as_of: float
    assumptions: tuple[str, ...]
    moves: tuple[Move, ...]
    holds: tuple[Hold, ...]
    warnings: tuple[Notice, ...]
    nodes: NodeColumns
    pod_count: int
    # The requests on each node by resource, `pods` among them, without terminating pods.
    before: Mapping[str, Vector]
    after: Mapping[str, Vector]
    bands: tuple[Band, ...]  # one for each utilization strategy
    strategy_seconds: Mapping[Author, float] = field(default_factory=dict, compare=False)
    emptied: tuple[Emptied, ...] = ()
    kept: tuple[Kept, ...] = ()
    outlook: Outlook | None = None  # None without Consolidate
    placed: tuple[Placed, ...] = ()
    pending: tuple[LeftPending, ...] = ()
    namespaces: tuple[str, ...] = ()  # the namespaces that have pods
    workloads: tuple[str, ...] = ()  # the workloads that have pods
    # The workload of each pod that is named in `kept` or `placed`, by the pod's key.
    owners: Mapping[str, str | None] = field(default_factory=dict)
