"""Short cuts that avoid rehearsing a proposal's later moves again in every wave.

They apply only to a proposal with `keeps_room`, as Consolidate makes. Its packing has shown that
all its pods fit, so a rehearsal need only show that each kind of pod can be moved at all.
"""

from collections.abc import Hashable, Iterable
from typing import Final

from restow._cluster.pod import Pod
from restow._planning.facts import Facts
from restow._planning.fences.gate import FenceGate
from restow._planning.memory import Ledger, Memory
from restow._planning.plan import Cause, Refusal
from restow._planning.probation import PROBATION
from restow._policy.model import Limits
from restow._strategies.framework.proposals import Complaint, Goal, Proposal

# If a pod must wait for one of these causes, so must the other pods of its shape.
_TAKEN_IN_TURNS: Final = (Cause.PACE, Cause.DISRUPTION_BUDGET)


class LaterMoves:
    """Tracks, for one wave, which moves need no rehearsal and which pods would only wait."""

    def __init__(self, facts: Facts, memory: Memory, fences: FenceGate, strategies: int) -> None:
        self._memory, self._fences = memory, fences
        self._booked = Ledger(facts.state)  # this wave's moves, by shape
        # The queues from which no more pods may move in this wave, each with the reason. A queue
        # holds the pods of one shape, or those that wait for a probation to end.
        self._closed_queues: dict[Hashable, Refusal] = {}
        policy = facts.policy
        has_limits = policy.limits != Limits() or policy.settings.max_moves_per_hour is not None
        # Only a full rehearsal shows that limits suffice, and where to keep room from others.
        self._may_skip_rehearsal = strategies == 1 and not has_limits

    def rehearsed(self, proposal: Proposal) -> dict[str, int | None]:
        """Return, by pod key, the node of each move that an earlier rehearsal has passed."""
        if not (proposal.keeps_room and proposal.goal):
            return {}
        return self._memory.rehearsed.get(proposal.goal, {})

    def note_rehearsed(self, proposal: Proposal, nodes: dict[str, int | None]) -> None:
        if proposal.keeps_room and proposal.goal:
            self._memory.rehearsed[proposal.goal] = self.rehearsed(proposal) | nodes

    def note_waiting(
        self, proposal: Proposal, waiting: Iterable[tuple[Complaint, Refusal]]
    ) -> None:
        """Remember the queues in which a proposal's pods wait, once its other moves are booked."""
        if proposal.keeps_room and proposal.goal:
            queues = {self._queue(complaint.pod, refusal) for complaint, refusal in waiting}
            self._memory.waiting.goals[proposal.goal] = queues

    def must_wait_again(self, goal: Goal | None) -> bool:
        """Whether every remaining pod of a rehearsed goal is in a queue that is closed."""
        memory = self._memory
        if not (goal and self._may_skip_rehearsal and goal in memory.rehearsed):
            return False
        queues = memory.waiting.goals[goal]
        return bool(queues) and queues <= self._closed_queues.keys()

    def note_booked(self, pod: Pod) -> None:
        self._booked.add(pod.shape)

    def sibling_has_moved(self, pod: Pod, proposal: Proposal) -> bool:
        """Whether this wave has booked a pod of its shape, and fences can steer this one too."""
        is_like = proposal.keeps_room and self._may_skip_rehearsal and self._booked[pod.shape] > 0
        return is_like and self._fences.can_steer(pod)

    def note_refusal(self, pod: Pod, refusal: Refusal) -> None:
        """Close a pod's queue if it must wait. The moves that it waits for must stay booked."""
        if refusal.waits and pod.ready and refusal.cause in _TAKEN_IN_TURNS:
            for queue in (pod.shape, self._queue(pod, refusal)):
                self._closed_queues[queue] = refusal

    def wait_reason(self, pod: Pod) -> Refusal | None:
        """Return why the pod must wait, if a pod of its shape has been told to in this wave."""
        return self._closed_queues.get(pod.shape) if pod.ready else None

    def _queue(self, pod: Pod, refusal: Refusal) -> Hashable:
        if refusal.setting == PROBATION:
            # A workload that passes may no longer be at stake, so each pass opens a new queue.
            return PROBATION, len(self._memory.probation.passed)
        return pod.shape if pod.ready else None
