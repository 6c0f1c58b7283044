"""A fence: a taint that closes a node for a while, and an annotation that says why and how long.

The two are all that another process needs to tell whether the fence should still stand.
"""

from collections.abc import Mapping
from datetime import UTC, datetime
from enum import StrEnum
from functools import lru_cache
from typing import Annotated, Final

import msgspec

from restow._cluster.columns import FenceTest, NodeColumns
from restow._cluster.node import FENCE_KEY, FenceMark, Node
from restow._cluster.placement import Taint, Toleration
from restow._cluster.state import ClusterState
from restow._cluster.values import Value

VERSION: Final = 1
DRAIN: Final = "drain/"  # the start of a drain's name as a holder
_NEWER: Final = "a newer Restow"
_MOST_CACHED: Final = 10_000  # two fences for each node of the largest cluster


class Purpose(StrEnum):
    MOVE = "Move"  # keeps replacements off the node until they are scheduled
    EMPTY = "Empty"  # keeps the node empty, for an autoscaler to remove it
    ROOM = "Room"  # keeps the node for one waiting pod, which tolerates it
    LATER = "Later"  # is a soft taint on a node that will be emptied later
    REST = "Rest"  # has no taint: it records that nobody removed the emptied node

    @property
    def effect(self) -> str:
        return {Purpose.LATER: "PreferNoSchedule", Purpose.REST: ""}.get(self, "NoSchedule")


_PURPOSES: Final = {purpose: number for number, purpose in enumerate(Purpose, 1)}


class Fence(Value, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """One fence. Its JSON is the annotation, except `effect`, which comes from the taint."""

    id: str
    purpose: Purpose
    until: Annotated[datetime, msgspec.Meta(tz=True)]
    holder: str = ""  # the installation or drain that raised it; 0.1.0 named none
    keep_seconds: float = 0  # Empty: how long it stays once the node is empty
    emptied: bool = False  # Empty: that time has begun, and ends at `until`
    pod: str = ""  # Room: namespace/name
    priority: int = 0  # Room: that pod's priority
    daemons: tuple[str, ...] = ()  # namespace/name of the node's DaemonSets that it would repel
    effect: str = ""

    @property
    def expires(self) -> float:
        return self.until.timestamp()

    @property
    def closes(self) -> bool:
        return self.effect == "NoSchedule"

    @property
    def taint(self) -> Taint:
        return Taint(FENCE_KEY, self.id, self.effect)

    @property
    def toleration(self) -> Toleration:
        """A toleration of this one fence only, since it can't be taken off a pod again."""
        return Toleration(FENCE_KEY, "Equal", self.id, "NoSchedule")

    @property
    def annotation(self) -> str:
        fields = msgspec.to_builtins(msgspec.structs.replace(self, effect=""))
        return msgspec.json.encode({"version": VERSION, **fields}).decode()

    def belongs_to(self, holder: str) -> bool:
        """Whether the holder may lift it when it is idle. Anyone may lift a nameless Move fence."""
        if self.holder:
            return self.holder == holder
        return self.purpose is Purpose.MOVE or not holder.startswith(DRAIN)


class _Envelope(msgspec.Struct):
    """The fields that every version of the annotation has."""

    until: Annotated[datetime, msgspec.Meta(tz=True)]
    version: int = 1


def instant(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), UTC)


def fence_of(node: Node) -> Fence | None:
    return _read(node.fence_mark) if node.fence_mark else None


def fences_of(nodes: NodeColumns) -> dict[int, Fence]:
    """Return every fence, by the index of its node."""
    return {at: _read(mark) for at, mark in nodes.fence_marks().items()}


def fenced_for(nodes: NodeColumns, purpose: Purpose) -> list[int]:
    """Return the index of each node that is fenced for this purpose."""
    found: list[int] = nodes.fenced(serves(purpose)).nonzero()[0].tolist()
    return found


def serves(purpose: Purpose) -> FenceTest:
    """Return the test of whether a fence has this purpose."""
    return FenceTest(_purpose_of, _PURPOSES[purpose])


def _purpose_of(mark: FenceMark) -> int:
    return _PURPOSES[_read(mark).purpose]


def set_fences(state: ClusterState, fences: Mapping[str, Fence | None]) -> None:
    """Put up fences in the model, by node name. None takes a node's fence down."""
    state.mark_fences({name: _mark(fence) if fence else None for name, fence in fences.items()})


@lru_cache(maxsize=_MOST_CACHED)
def _mark(fence: Fence) -> FenceMark:
    return FenceMark(fence.taint if fence.effect else Taint(), fence.annotation)


@lru_cache(maxsize=_MOST_CACHED)
def _read(mark: FenceMark) -> Fence:
    """Decode a fence. One that is damaged reads as a Move fence that expired long ago.

    One of a later version reads as another's Move fence, which stands until it expires.
    """
    taint = mark.taint
    try:
        envelope = msgspec.json.decode(mark.annotation, type=_Envelope)
        if envelope.version > VERSION:
            newer = Fence(id=taint.value, purpose=Purpose.MOVE, until=envelope.until, holder=_NEWER)
            return msgspec.structs.replace(newer, effect=taint.effect)
        fence = msgspec.json.decode(mark.annotation, type=Fence)
    except msgspec.DecodeError:
        fence = None
    if fence is None or fence.purpose.effect != taint.effect or taint.value not in ("", fence.id):
        fence = Fence(id=taint.value, purpose=Purpose.MOVE, until=instant(0))
    return msgspec.structs.replace(fence, effect=taint.effect)
