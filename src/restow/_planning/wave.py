"""One wave: every strategy makes its proposals, and each is booked or held."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from restow._cluster.pod import Pod
from restow._planning.active_strategy import ActiveStrategy, Facts
from restow._planning.landing.pending import book_pending
from restow._planning.landing.ties import Ties
from restow._planning.memory import Held, Memory
from restow._planning.parking import Obstacle
from restow._planning.plan import Cause, Refusal
from restow._planning.validator import Booking, Validator
from restow._policy.model import Limits
from restow._stored.fence import Fence
from restow._stored.release import released_pods
from restow._strategies.framework.proposals import Complaint, Concern, Proposal, Refused

_NEWBORN = Refusal(Cause.PACE, "it arrived, or was tried, in this cycle")
_FOLLOWS = Refusal(Cause.PACE, "it follows in a later wave", waits=True)


class Wave:
    """Lives inside a trial, which takes all of its bookings back."""

    def __init__(self, facts: Facts, memory: Memory, validator: Validator) -> None:
        self.bookings: list[Booking] = []
        self.held: dict[str, Held] = {}
        self.fences: dict[str, Fence] = {}  # those of proposals without a move
        self._state, self._memory, self._validator = facts.state, memory, validator
        for pod in validator.leaving:
            facts.state.set_terminating(pod)
        self._has_limits = facts.policy.limits != Limits()
        self._ties = Ties(facts.state, facts.schedulers)
        # Pods that have just been given a node, or whose move is set for a later wave.
        self._taken = set(book_pending(facts.state, facts.schedulers))
        if memory.spares_only_replicas:
            validator.put_off_outages()
        for pod in released_pods(facts.state):  # like a booked move, it only takes room
            facts.state.set_terminating(pod)

    def fill(self, strategies: Sequence[ActiveStrategy]) -> Iterator[None]:
        """Yields after each proposal, so the caller may stop early."""
        begun, seconds = self._memory.begun, self._memory.strategy_seconds
        parking = self._memory.parking
        # What is half done has the first claim on room and limits.
        for goal, author in list(begun.items()):
            by = next(each for each in strategies if each.author == author)
            rest = by.survey.resume(goal)
            if not (rest and rest.complaints and self._decide(rest, by)):
                del begun[goal]
            yield
        for by in strategies:
            began = time.perf_counter()  # for a metric; it decides nothing
            try:
                for said in by.survey.complaints():
                    if not isinstance(said, Complaint):
                        if said.goal not in begun:
                            self._decide(said, by)
                    elif parking.is_queued(said.pod):
                        said.waits = True
                    elif not parking.is_parked(said.pod, by.author) and self._is_open(said.pod, by):
                        self._decide(Proposal((said,)), by)
                    yield
            finally:
                seconds[by.author] += time.perf_counter() - began

    def _is_open(self, pod: Pod, by: ActiveStrategy) -> bool:
        """A strategy from another package may name any pod at all."""
        at = self._state.nodes.index.get(pod.node)
        if at is None or not by.view.listed[at] or by.view.moved(pod):
            return False
        return pod not in self._taken and not self._memory.is_left_alone(pod)

    def _decide(self, proposal: Proposal, by: ActiveStrategy) -> bool:
        """Whether it goes ahead, now or in a later wave."""
        if not (proposal.complaints or proposal.pinned):
            self.fences.update(self._validator.fences.raise_alone(proposal))
            return True
        shut = (each.pod for each in proposal.complaints if not self._is_open(each.pod, by))
        newborn = next(shut, None) if proposal.goal else None
        outcome = Obstacle(newborn, _NEWBORN) if newborn else self._validator.judge(proposal, by)
        if isinstance(outcome, Obstacle):
            for complaint in proposal.complaints:
                if complaint.pod is outcome.pod and not newborn:
                    self._hold(complaint, by, outcome.refusal)
                elif self._is_open(complaint.pod, by):
                    self._hold(complaint, by, _because_of(proposal, outcome))
            refusal = outcome.refusal
            if len(proposal.complaints) == 1 and not (proposal.goal or self._keeps_limits(refusal)):
                self._memory.parking.hold(outcome.pod, by.author, refusal)
            if not refusal.waits:
                proposal.refused = Refused(outcome.pod, refusal.detail, refusal.setting)
            return refusal.waits
        for step in outcome:
            pod = step.complaint.pod
            if step.later:
                self._hold(step.complaint, by, _FOLLOWS)
                self._validator.keep_room(step, by)
                self._taken.add(pod)
            else:
                self.bookings.append(self._as_odds_are(self._validator.book(step, by, proposal)))
                self.held.pop(pod.key, None)
        return True

    def _keeps_limits(self, refusal: Refusal) -> bool:
        """Under a limit, a waiting pod must be offered in every wave to keep its share."""
        return refusal.waits and self._has_limits

    def _as_odds_are(self, booking: Booking) -> Booking:
        move = booking.move
        places = self._ties.landing(move, booking.pod, booking.replacement)
        if places is move.landing:
            return booking
        return replace(booking, move=replace(move, landing=places))

    def _hold(self, complaint: Complaint, by: ActiveStrategy, refusal: Refusal) -> None:
        pod, complaint.waits = complaint.pod, refusal.waits
        if refusal.waits:
            self._memory.parking.waiting.add(pod)
        if (key := pod.key) not in self.held:
            self.held[key] = Held(by.author, complaint.reason, refusal, pod)
            if refusal.waits and refusal is not _FOLLOWS and complaint.concern is Concern.HARD_RULE:
                self._validator.limits.promise(pod)


def _because_of(proposal: Proposal, obstacle: Obstacle) -> Refusal:
    pod, refusal = obstacle
    aim = proposal.goal.failure if proposal.goal else "it moves only with others"
    culprit = "a replacement" if pod.planned else pod.key
    return refusal._replace(detail=f"{aim}, because of {culprit}: {refusal.detail}")
