"""Spare a proposal's later moves from being rehearsed again and again.

This is only for a strategy that `keeps_room`. Its own packing has shown that all its pods fit, so
a rehearsal has to show no more than that each kind of pod can be moved at all.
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

_TAKEN_IN_TURNS: Final = (Cause.PACE, Cause.DISRUPTION_BUDGET)


class LaterMoves:
    """Lasts for one wave."""

    def __init__(self, facts: Facts, memory: Memory, fences: FenceGate, strategies: int) -> None:
        self._memory, self._fences = memory, fences
        self._booked = Ledger(facts.state)  # this wave's moves, by shape
        # The queues that have had their turn in this wave, each with the reason. A queue holds the
        # pods of one shape, or those that wait for a probation to end.
        self._turns: dict[Hashable, Refusal] = {}
        policy = facts.policy
        has_limits = policy.limits != Limits() or policy.settings.max_moves_per_hour is not None
        # Only a full rehearsal shows that limits suffice, and where to keep room from others.
        self._siblings_vouch = strategies == 1 and not has_limits

    def rehearsed(self, proposal: Proposal) -> dict[str, int | None]:
        """Return, by pod, the node of each move that is known to work."""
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
        """Whether each pod that is left of a rehearsed goal is in a queue that has had its turn."""
        memory = self._memory
        if not (goal and self._siblings_vouch and goal in memory.rehearsed):
            return False
        return bool(queues := memory.waiting.goals[goal]) and queues <= self._turns.keys()

    def note_booked(self, pod: Pod) -> None:
        self._booked.add(pod.shape)

    def is_vouched_for(self, pod: Pod, proposal: Proposal) -> bool:
        """Whether a pod just like it has moved, and fences can steer this one to its room."""
        is_like = proposal.keeps_room and self._siblings_vouch and self._booked[pod.shape] > 0
        return is_like and self._fences.can_steer(pod)

    def note_refusal(self, pod: Pod, refusal: Refusal) -> None:
        """Note what a gate has said, in view of moves that are booked for good."""
        if refusal.waits and pod.ready and refusal.cause in _TAKEN_IN_TURNS:
            self._turns[pod.shape] = self._turns[self._queue(pod, refusal)] = refusal

    def turn_of(self, pod: Pod) -> Refusal | None:
        """Return why the pod must wait, if one just like it has been told to."""
        return self._turns.get(pod.shape) if pod.ready else None

    def _queue(self, pod: Pod, refusal: Refusal) -> Hashable:
        if refusal.setting == PROBATION:
            # A workload that passes may no longer be at stake, so each pass opens a new queue.
            return PROBATION, len(self._memory.probation.passed)
        return pod.shape if pod.ready else None
