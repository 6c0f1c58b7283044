"""A roll: the nodes of one drain and how far each has come, kept until the drain is complete.

Nodes are known by their UIDs, so one that joins later is not of the roll, whatever its name.
"""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import Final

import msgspec

from restow._base.clock import format_duration
from restow._base.phrases import count, series
from restow._cluster.node import Node
from restow._cluster.state import ClusterState

HEARTBEAT_SECONDS: Final = 30
_SILENT_SECONDS: Final = 4 * HEARTBEAT_SECONDS


class Stage(StrEnum):
    WAITING = "Waiting"  # its turn is still to come
    DRAINING = "Draining"
    COMMAND = "Command"  # it is empty, and the command for it has not succeeded yet
    RETURNING = "Returning"  # it is to be uncordoned, once it shows that it is alive
    DONE = "Done"


class RolledNode(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    name: str
    uid: str
    stage: Stage = Stage.WAITING
    # These are read before its command starts, since the node may be gone when that runs again.
    zone: str = ""
    provider_id: str = ""
    boot_id: str = ""

    def find(self, state: ClusterState) -> Node | None:
        """Return the node, unless it is gone or another has taken its name."""
        node = state.get("Node", Node, "", self.name)
        return node if node and node.uid == self.uid else None

    def is_cordoned(self, state: ClusterState) -> bool:
        node = self.find(state)
        return node is not None and node.unschedulable


class Roll(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, kw_only=True):
    """A stored roll. Fields may be added within one version, so each new one has a default."""

    began: float
    nodes: tuple[RolledNode, ...]
    has_command: bool = False  # The command itself is not stored, since it may hold a secret.
    usable_nodes: int = 0  # With so many nodes that take pods, the room has come back.
    process: str = ""  # the process that is at work on it, or "" once that has ended
    seen_at: float = 0  # when that process last wrote

    def at(self, *stages: Stage) -> list[RolledNode]:
        return [node for node in self.nodes if node.stage in stages]

    def is_running(self, now: float) -> bool:
        return bool(self.process) and now < self.seen_at + _SILENT_SECONDS

    def half_done(self, state: ClusterState) -> list[str]:
        """Name the nodes that were begun and not finished, unless a person has opened them."""
        begun = self.at(Stage.DRAINING, Stage.COMMAND, Stage.RETURNING)
        return [it.name for it in begun if it.is_cordoned(state) or it.stage is Stage.COMMAND]

    def has_progress(self, state: ClusterState) -> bool:
        """Whether a second run should resume it. One with no command is void once uncordoned."""
        if self.has_command and self.at(Stage.COMMAND, Stage.RETURNING, Stage.DONE):
            return True
        return any(it.stage is not Stage.WAITING and it.is_cordoned(state) for it in self.nodes)


def unfinished_drains(rolls: Mapping[str, Roll], state: ClusterState, now: float) -> Iterator[str]:
    """Say what each drain that is no longer running has left undone, and how to end it."""
    for name, roll in sorted(rolls.items()):
        half_done = roll.half_done(state)
        waiting = [node for node in roll.at(Stage.WAITING) if node.find(state)]
        if roll.is_running(now) or not roll.has_progress(state):
            continue
        parts = [f"{series(half_done, most=10)} half done"] if half_done else []
        parts += [f"{count(len(waiting), 'node')} not begun"] if waiting else []
        advice = "run it again, or give it up with restow undo"
        if left := " and ".join(parts):
            yield f"the drain of {name} has left {left}; {advice} and kubectl uncordon"
        elif roll.has_command:
            # While this roll is stored, the same command goes on with it, and rolls no node anew.
            yield f"the drain of {name} has no node left to do, but did not end well; {advice}"


def running_drains(rolls: Mapping[str, Roll], now: float) -> Iterator[str]:
    """Name each drain that seems to be running. A killed one seems so for two minutes."""
    for name, roll in sorted(rolls.items()):
        if roll.is_running(now):
            ago = format_duration(max(0, round(now - roll.seen_at)))
            done = f"{len(roll.at(Stage.DONE))} of {count(len(roll.nodes), 'node')} done"
            yield f"whether the drain of {name} still runs; it reported {done} {ago} ago"
