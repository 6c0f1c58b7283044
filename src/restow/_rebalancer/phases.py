"""The phases of a move, and the four methods with which an action takes a move through them."""

from enum import Enum, auto
from typing import NamedTuple, Protocol

from restow._cluster.pod import Pod
from restow._kube.client import Wanted
from restow._kube.eviction import Outcome
from restow._planning.plan import Move
from restow._stored.journal import Fate, MoveRecord


class Phase(Enum):
    """How far a move has come. It is read from the cluster at every look, and never stored."""

    RECORDED = auto()  # The journal has the move, but nothing shows that it was made.
    REQUESTED = auto()  # A webhook was asked to move the pod, which still runs.
    SCHEDULING = auto()  # The replacement does not exist yet, or has no node.
    STARTING = auto()  # The replacement has a node, but is not available yet.
    FINISHING = auto()  # The replacement is available, so the old pod may go.
    UNDOING = auto()  # The move is given up, and what it changed is being put back.
    ENDED = auto()  # The move has a fate, which the journal keeps.
    DROPPED = auto()  # The move was never made, so it leaves the journal.


class TrackedMove(NamedTuple):
    """One move, as it was last seen."""

    record: MoveRecord
    move: Move | None = None  # Only the process that planned it has the whole prediction.
    phase: Phase = Phase.SCHEDULING
    replacement: Pod | None = None
    fate: Fate = Fate.IN_FLIGHT
    predicted: bool = False  # The replacement is on a node that was predicted for it.

    def judged(self, fate: Fate, replacement: Pod | None, *, on_failure: Phase) -> "TrackedMove":
        """Return the move in the phase that follows from how its replacement is doing."""
        if fate is Fate.IN_FLIGHT:
            phase = Phase.STARTING if replacement and replacement.node else Phase.SCHEDULING
        else:
            phase = Phase.FINISHING if fate is Fate.AVAILABLE else on_failure
        return self._replace(phase=phase, replacement=replacement, fate=fate)

    @property
    def landed_on(self) -> str:
        return self.replacement.node if self.replacement else ""

    @property
    def earns_trust(self) -> bool:
        """Whether this process moved a working pod, and got a working one where it expected."""
        move = self.move
        if not (move and self.record.pod.ready and self.landed_on and self.fate is Fate.AVAILABLE):
            return False
        return self.predicted or not move.landing or self.landed_on in move.cures


class Attempt(NamedTuple):
    """What came of the request that starts a move."""

    outcome: Outcome
    message: str = ""
    tracked: TrackedMove | None = None  # None if the request certainly moved nothing.
    no_release_in: str | None = None  # The namespace or workload whose pods can't start first.


class Action(Protocol):
    """One way to move a pod. `finish` and `undo` return the move unchanged if it must wait."""

    def start(self, pod: Pod, move: Move, record: MoveRecord, wanted: Wanted) -> Attempt:
        """Send the move's first request. `wanted` is asked again before each retry."""

    def observe(self) -> list[TrackedMove]:
        """Read from the cluster which phase each of this action's moves is in."""

    def finish(self, tracked: TrackedMove) -> TrackedMove:
        """Do what is left to do, now that the replacement is available."""

    def undo(self, tracked: TrackedMove) -> TrackedMove:
        """Give the move up, as far as it can be taken back."""
