"""One wave: every strategy makes its proposals, and each is booked or held."""

import dataclasses
import time
from collections.abc import Iterator, Sequence
from typing import Final

from msgspec.structs import replace

from restow._cluster.pod import Pod
from restow._planning.active_strategy import ActiveStrategy
from restow._planning.booking import Booking
from restow._planning.facts import Facts
from restow._planning.memory import Held, Memory
from restow._planning.plan import Cause, Fences, Obstacle, Refusal
from restow._planning.validator import Step, Validator
from restow._policy.model import Limits
from restow._strategies.framework.proposals import Complaint, Concern, Goal, Proposal, Refused

_TRIED: Final = Refusal(Cause.PACE, "it arrived, or was tried, in this cycle")
_FOLLOWS: Final = Refusal(Cause.PACE, "it follows in a later wave", waits=True)


class Wave:
    """Collects one wave's bookings and holds. Use it inside a trial, which undoes the bookings."""

    def __init__(
        self,
        facts: Facts,
        memory: Memory,
        validator: Validator,
        strategies: Sequence[ActiveStrategy],
    ) -> None:
        self.bookings: list[Booking] = []
        self.held: dict[str, Held] = {}
        # The fences of proposals that have no move, each with the index of the batch then open.
        self.lone_fences: list[tuple[int, Fences]] = []
        self._state, self._memory, self._validator = facts.state, memory, validator
        self._strategies = {each.author: each for each in strategies}
        self._has_limits = facts.policy.limits != Limits()
        self._goals: set[Goal] = set()  # the goals that go ahead, and are not judged again
        self._later: set[Pod] = set()  # pods that a proposal moves in a later wave
        self._promised: set[Pod] = set()  # waiting pods for which a share of the limits is kept
        memory.waiting.wave_has_moves = False

    def fill(self) -> Iterator[None]:
        """Judge every proposal, and yield after each so that the caller may stop early."""
        validator = self._validator
        validator.outages_wait = True
        yield from self._resume_goals()
        for _ in self._judge_proposals():
            yield
            if validator.outage_put_off and not validator.batches.is_first_move:
                break
        if validator.outage_put_off:
            # Another move has gone first, or there is none: give the outages their turn.
            validator.outages_wait, self.held = False, {}
            self._memory.waiting.begin_wave(explaining=self._memory.waiting.explaining)
            self._memory.waiting.pods |= self._later
            yield from self._judge_proposals()

    def confirm(self, rehearsed: Booking) -> Booking | None:
        """Judge a rehearsed move again. Return it, up to date, or None if it would now differ."""
        move, by = rehearsed.move, self._strategies[rehearsed.move.author]
        pod = self._state.current(rehearsed.pod)
        if pod is None or (pod.status, pod.shape) != (rehearsed.pod.status, rehearsed.pod.shape):
            return None
        cured_on = rehearsed.aims.mask() if rehearsed.aims.names else rehearsed.complaint.cured_on
        complaint = dataclasses.replace(rehearsed.complaint, pod=pod, cured_on=cured_on)
        count = len(self.bookings)
        if self._may_move(pod, by):
            self._decide(Proposal((complaint,), move.goal), by)
        if len(self.bookings) == count:
            return None
        now = self.bookings[-1].move
        same = (now.batch, now.booked_on, now.how) == (move.batch, move.booked_on, move.how)
        # The batch's fences are up already, so a move that asks for one now needs a new one.
        if not same or now.fences or now.outage > move.outage:
            return None
        # A sibling may have become Ready since, so that the move is no outage after all.
        move = replace(move, outage=now.outage, on_probation=now.on_probation)
        return replace(rehearsed, pod=pod, move=move)

    def _resume_goals(self) -> Iterator[None]:
        """Judge the half-done proposals first, since they have first claim on room and limits."""
        begun = self._memory.begun
        for goal, author in list(begun.items()):
            if self._validator.later.must_wait_again(goal):
                self._goals.add(goal)
                continue
            by = self._strategies[author]
            rest = by.survey.resume(goal)
            if not (rest and rest.complaints and self._decide(rest, by)):
                del begun[goal]
            yield

    def _judge_proposals(self) -> Iterator[None]:
        later = self._validator.later
        for by in self._strategies.values():
            began = time.perf_counter()  # for a metric; it decides nothing
            try:
                for offer in by.survey.complaints():
                    if isinstance(offer, Complaint):
                        self._decide_complaint(offer, by)
                    elif not (offer.goal in self._goals or later.must_wait_again(offer.goal)):
                        self._decide(offer, by)
                    yield
            finally:
                self._memory.strategy_seconds[by.author] += time.perf_counter() - began

    def _decide_complaint(self, complaint: Complaint, by: ActiveStrategy) -> None:
        if by.view.is_refused(complaint.pod):
            return
        if self._memory.waiting.must_wait_again(complaint.pod):
            complaint.waits = True
        elif self._refresh_and_check(complaint, by):
            self._judge(Proposal((complaint,)), by)

    def _refresh_and_check(self, complaint: Complaint, by: ActiveStrategy) -> bool:
        """Give a complaint its pod's latest record, and say whether that pod may be moved."""
        complaint.pod = self._state.current(complaint.pod) or complaint.pod
        return self._may_move(complaint.pod, by)

    def _may_move(self, pod: Pod, by: ActiveStrategy) -> bool:
        """Whether the pod may be moved. A strategy from another package may name any pod."""
        at = self._state.nodes.index.get(pod.node)
        if at is None or not by.view.listed[at] or by.view.moved(pod):
            return False
        taken = pod in self._later or pod in self._validator.batches.scheduled
        return not (taken or self._memory.is_left_alone(pod))

    def _decide(self, proposal: Proposal, by: ActiveStrategy) -> bool:
        """Book or hold a proposal, and say whether it goes ahead, now or in a later wave."""
        validator = self._validator
        if not (proposal.complaints or proposal.pinned):
            fences = validator.fences.raise_alone(proposal)
            self.lone_fences.append((validator.batches.index, fences))
            return True
        immovable = [
            each.pod for each in proposal.complaints if not self._refresh_and_check(each, by)
        ]
        if immovable:
            self._refuse(proposal, by, Obstacle(immovable[0], _TRIED))
            return False
        return self._judge(proposal, by)

    def _judge(self, proposal: Proposal, by: ActiveStrategy) -> bool:
        """Like `_decide`, for a proposal whose pods are known to be free to move."""
        outcome = self._validator.judge(proposal, by)
        if isinstance(outcome, Obstacle):
            self._refuse(proposal, by, outcome)
        else:
            for step in outcome:
                self._book_or_put_off(step, by, proposal)
        goes_ahead = not isinstance(outcome, Obstacle) or outcome.refusal.waits
        if goes_ahead and proposal.goal and (self.bookings or proposal.goal in self._memory.begun):
            self._goals.add(proposal.goal)
        return goes_ahead

    def _book_or_put_off(self, step: Step, by: ActiveStrategy, proposal: Proposal) -> None:
        validator, pod = self._validator, step.complaint.pod
        if step.later:
            self._hold(step.complaint, by, _FOLLOWS)
            validator.keep_for_later(step, by, proposal)
            self._later.add(pod)
            return
        self.bookings.append(step.booking or validator.book(step, by, proposal))
        self.held.pop(pod.key, None)
        # Another wave will follow this one, so this wave's holds need no full reasons.
        self._memory.waiting.wave_has_moves, self._memory.waiting.explaining = True, False

    def _refuse(self, proposal: Proposal, by: ActiveStrategy, obstacle: Obstacle) -> None:
        pod, refusal = obstacle
        for complaint in proposal.complaints:
            if complaint.pod is pod and refusal is not _TRIED:
                self._hold(complaint, by, refusal)
            elif self._may_move(complaint.pod, by):
                self._hold(complaint, by, _because_of(proposal, obstacle))
        if not refusal.waits:
            proposal.refused = Refused(pod, refusal.detail, refusal.setting, refusal.cause)
        # Under a limit, a waiting pod must be offered in every wave to keep its share.
        elif len(proposal.complaints) == 1 and not (proposal.goal or self._has_limits):
            self._memory.waiting.enqueue(pod, refusal)

    def _hold(self, complaint: Complaint, by: ActiveStrategy, refusal: Refusal) -> None:
        pod, complaint.waits = complaint.pod, refusal.waits
        held = Held(by.author, complaint.reason, refusal, pod)
        self.held.setdefault(pod.key, held)
        if not refusal.waits:
            self._memory.note_refusal(held)
            self._validator.give_up_room(pod)
            return
        self._memory.waiting.pods.add(pod)
        if complaint.keeps_room:
            self._validator.keep_while_waiting(complaint)
        is_hard = complaint.concern is Concern.HARD_RULE and refusal is not _FOLLOWS
        if is_hard and self._has_limits and pod not in self._promised:
            self._promised.add(pod)
            self._validator.context.limits.hold_back(pod)


def _because_of(proposal: Proposal, obstacle: Obstacle) -> Refusal:
    """Word the hold of a pod whose proposal was stopped by another of its pods."""
    pod, refusal = obstacle
    aim = proposal.goal.failure if proposal.goal else "it moves only with others"
    culprit = "a replacement" if pod.planned else pod.key
    return refusal._replace(detail=f"{aim}, because of {culprit}: {refusal.detail}")
