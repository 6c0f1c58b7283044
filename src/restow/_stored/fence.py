"""A fence: a taint that closes a node for a while, and an annotation that says why and how long.

The two are all that another process needs to tell whether the fence should still stand.
"""

from collections.abc import Mapping
from datetime import UTC, datetime
from enum import StrEnum
from functools import lru_cache
from typing import Annotated

import msgspec

from restow._cluster.columns import NodeColumns
from restow._cluster.node import FENCE_KEY, FenceMark, Node
from restow._cluster.placement import Taint, Toleration
from restow._cluster.state import ClusterState
from restow._cluster.values import Value


class Purpose(StrEnum):
    MOVE = "Move"  # keeps replacements off the node until they are scheduled
    EMPTY = "Empty"  # and stays while the node is empty, for an autoscaler to remove it
    ROOM = "Room"  # keeps the node for one waiting pod, which tolerates it
    LATER = "Later"  # only deters: the node will be emptied later
    REST = "Rest"  # has no taint: it records that nobody removed the emptied node

    @property
    def effect(self) -> str:
        return {Purpose.LATER: "PreferNoSchedule", Purpose.REST: ""}.get(self, "NoSchedule")


class Fence(Value, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """One fence. Its JSON is the annotation, except `effect`, which comes from the taint."""

    id: str
    purpose: Purpose
    until: Annotated[datetime, msgspec.Meta(tz=True)]
    keep_seconds: float = 0  # Empty: how long it stays once the node is empty
    emptied: bool = False  # Empty: that time has begun, and ends at `until`
    pod: str = ""  # Room: namespace/name
    priority: int = 0  # Room: that pod's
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
        return msgspec.json.encode(msgspec.structs.replace(self, effect="")).decode()


def instant(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), UTC)


def fence_of(node: Node) -> Fence | None:
    return _read(node.fence_mark) if node.fence_mark else None


def fences_of(nodes: NodeColumns) -> dict[int, Fence]:
    """The fences that stand, by the node's index."""
    return {at: fence for at in nodes.fence_taints if (fence := fence_of(nodes.records[at]))}


def set_fences(state: ClusterState, fences: Mapping[str, Fence | None]) -> None:
    """Put up fences in the model, by node name. None takes a node's fence down."""
    state.mark_fences({name: _mark(fence) if fence else None for name, fence in fences.items()})


@lru_cache(maxsize=8192)
def _mark(fence: Fence) -> FenceMark:
    return FenceMark(fence.taint if fence.effect else Taint(), fence.annotation)


@lru_cache(maxsize=8192)
def _read(mark: FenceMark) -> Fence:
    """A fence that has been tampered with reads as one that expired long ago."""
    taint = mark.taint
    try:
        fence = msgspec.json.decode(mark.annotation, type=Fence)
    except msgspec.DecodeError:
        fence = None
    if fence is None or fence.purpose.effect != taint.effect or taint.value not in ("", fence.id):
        fence = Fence(id=taint.value, purpose=Purpose.MOVE, until=instant(0))
    return msgspec.structs.replace(fence, effect=taint.effect)
