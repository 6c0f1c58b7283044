"""The validator: each proposal meets the gates, cheapest first, and is booked if it passes."""

import sys
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from restow._cluster.columns import Mask
from restow._cluster.pod import Pod, PodRef
from restow._planning.active_strategy import ActiveStrategy, Facts
from restow._planning.fences.gate import FenceGate
from restow._planning.gates.budgets import BudgetGate, recount_budgets
from restow._planning.gates.comeback import comeback_refusal
from restow._planning.gates.limits import LimitGate
from restow._planning.gates.pace import PaceGate, backoff_refusal
from restow._planning.gates.restraint import OUTAGES, RestraintGate, stalled_nodes, suspect_nodes
from restow._planning.gates.start_first import StartFirstGate, declined
from restow._planning.landing.comeback import (
    book_comeback,
    comeback_of,
    moved_by_webhook,
    settle_comeback,
)
from restow._planning.landing.pending import Backlog
from restow._planning.landing.prediction import Landing, LandingGate, LandingRequest
from restow._planning.landing.replacement import next_shape
from restow._planning.memory import Ledger, Memory
from restow._planning.parking import Obstacle
from restow._planning.plan import Cause, How, Move, NodeSet, Order, Refusal
from restow._planning.under_way import under_way
from restow._planning.workloads import Workload
from restow._scheduler_model.placing import Placer
from restow._stored.config_map import stored_of
from restow._strategies.framework.proposals import Complaint, Concern, Proposal

_NOT_EVICTABLE = Refusal(Cause.PROTECTED, "its namespace is not evictable")


class Step(NamedTuple):
    """One move of a proposal that has passed. It is `later` if it must wait for another wave."""

    complaint: Complaint
    landing: Landing
    later: bool = False


@dataclass(frozen=True, slots=True)
class Booking:
    """A move, with the records that it was planned on."""

    move: Move
    pod: Pod
    replacement: Pod | None


def assume_landed(facts: Facts, booking: Booking) -> Pod | None:
    """The old pod has gone, and its replacement is Ready."""
    state, pod, replacement = facts.state, booking.pod, booking.replacement
    state.delete("Pod", pod.namespace, pod.name)
    if landed := replacement and replace(replacement, phase="Running", ready=True):
        landed = Placer(facts.schedulers).bind(landed, landed.node, state)
    settle_comeback(state, pod, replacement)
    recount_budgets(state, pod, recreated=replacement is not None)
    if booking.move.workload and not (pod.ready and replacement):
        facts.workloads.changed(booking.move.workload)
    return landed


class Validator:
    def __init__(self, facts: Facts, memory: Memory, strategies: Sequence[ActiveStrategy]) -> None:
        state, settings = facts.state, facts.policy.settings
        self._facts, self._state, self._memory = facts, state, memory
        self._strategies = strategies
        self._in_flight = Ledger(state)  # by budget and by workload, the moves of this wave
        self.limits = LimitGate(state, facts.policy.limits, memory.spent)
        self._budgets = BudgetGate(state, self._in_flight)
        moving = under_way(state)
        self.leaving = [pod for pod, sure in moving.items() if sure]  # as good as booked
        self._pace = PaceGate(state, settings, self._in_flight, memory.left, moving)
        self._start_first = StartFirstGate(state, settings, facts.now, memory, self._in_flight)
        lessons = stored_of(state).lessons()
        self._restraint = RestraintGate(
            state, settings, facts.now, lessons, facts.workloads, memory.spent, self._in_flight
        )
        self._suspects = stalled_nodes(state, settings, facts.now) | suspect_nodes(state, lessons)
        backlog = Backlog(state, facts.schedulers)
        self._landing = LandingGate(state, facts.schedulers, settings, backlog)
        self.fences = FenceGate(facts, memory)
        self._last_refusal: tuple[Hashable, Refusal | None] = None, None
        puzzling = {pod.node for pod in state.pods() if pod.problem and not pod.finished}
        self._puzzling = frozenset(puzzling)
        for each in strategies:
            each.view.screen = partial(self._screen, by=each)
            each.view.rivals = [other.survey for other in strategies if other is not each]

    def judge(self, proposal: Proposal, by: ActiveStrategy) -> list[Step] | Obstacle:
        """All of its moves, or none. The state is left as it was."""
        if proposal.pinned:
            return Obstacle(proposal.pinned, _NOT_EVICTABLE)
        several = len(proposal.complaints) != 1
        for complaint in proposal.complaints:
            if (refusal := self._screen(complaint, by)) and not (several and refusal.waits):
                return Obstacle(complaint.pod, refusal)
        # One strategy may have several complaints against a pod, each with its own cure.
        cures = ((it.pod.name, it.pod.namespace, it.uncured) for it in proposal.complaints)
        asked = (by, *cures)
        parking = self._memory.parking
        if obstacle := parking.recall(self._state, asked, proposal):
            return obstacle._replace(pod=self._state.current(obstacle.pod) or obstacle.pod)
        attempt = self._rehearse if several else self._alone
        outcome = self.fences.judge(
            proposal, lambda: attempt(proposal, by), parking.refused_before.get(asked)
        )
        if isinstance(outcome, Obstacle) and proposal.in_turn:
            waits = outcome.refusal.waits or self._memory.moves_hold_room()
            return Obstacle(outcome.pod, outcome.refusal._replace(waits=waits))
        if isinstance(outcome, Obstacle) and not (outcome.refusal.waits or proposal.fences):
            parking.refused[asked] = outcome
        return outcome

    def book(self, step: Step, by: ActiveStrategy, proposal: Proposal) -> Booking:
        state, (complaint, landing, _) = self._state, step
        pod = complaint.pod
        workload = None if pod.finished else self._facts.workloads.of(pod)
        how = How.REQUEST if moved_by_webhook(pod, state) else How.EVICT
        how = How.START_FIRST if landing.first else how
        cures = aims = NodeSet()
        if landing.cures is not None:
            cures = aims = NodeSet.of(state.nodes, landing.cures)
            if complaint.tolerable is not None:
                cures = NodeSet.of(state.nodes, landing.cures | complaint.tolerable)
        move = Move(
            pod=PodRef.of(pod),
            profile=by.author.profile,
            strategy=by.author.strategy,
            reason=complaint.reason,
            wave=self._memory.waves,
            workload=workload.key if workload else None,
            only_replica=bool(workload and workload.size == 1),
            landing=landing.places,
            booked_on=None if landing.node is None else state.nodes.names[landing.node],
            recreated=landing.replacement is not None,
            may_return=complaint.concern is Concern.HEALTH or not landing.places,
            may_pend=landing.may_pend,
            cure_chance=landing.cure_chance,
            cures=cures,
            aims=aims,
            goal=proposal.goal,
            fences=self.fences.raise_for(proposal, landing.fences),
            how=how,
            comeback=landing.comeback,
            outage=not landing.first and self._is_outage(pod, workload),
            declined=landing.declined,
        )
        self._memory.count(move)
        if landing.first and workload:
            self._start_first.take_off(workload)
        else:
            self._budgets.take_off(pod)
        if move.outage:
            self._in_flight.add(OUTAGES)
        book_comeback(state, pod, landing.replacement)
        state.set_terminating(pod)
        if landing.needs_own_room:
            state.delete("Pod", pod.namespace, pod.name)
        if replacement := landing.replacement:
            placer = Placer(self._facts.schedulers)
            replacement = placer.bind(replacement, move.booked_on or "", state)
        if workload:
            self._in_flight.add(workload.key)
            if not (pod.ready and replacement):
                self._facts.workloads.changed(workload.key)
        return Booking(move, pod, replacement)

    def put_off_outages(self) -> None:
        """To a later wave than this one."""
        self._in_flight.add(OUTAGES, sys.maxsize)

    def keep_room(self, step: Step, by: ActiveStrategy) -> None:
        """Keep the room and the limits that a move of a later wave needs."""
        self._memory.spend(step.complaint.pod, by.author)
        replacement, node = step.landing.replacement, step.landing.node
        if replacement and node is not None:
            # Terminating, it takes room but is no replica of its workload yet.
            kept = replace(replacement, node=self._state.nodes.names[node], terminating=True)
            self._state.put("Pod", kept)

    def _alone(self, proposal: Proposal, by: ActiveStrategy) -> list[Step] | Obstacle:
        (complaint,) = proposal.complaints
        landing = self._choose_way(complaint, by)
        if isinstance(landing, Refusal):
            return Obstacle(complaint.pod, landing)
        return [Step(complaint, landing)]

    def _rehearse(self, proposal: Proposal, by: ActiveStrategy) -> list[Step] | Obstacle:
        """Play the moves out in as many waves as budgets and pace demand, and undo them."""
        steps: list[Step] = []
        complaints, later = proposal.complaints, False
        with self._state.trial():
            while complaints:
                bookings: list[Booking] = []
                waiting: list[tuple[Complaint, Refusal]] = []
                for complaint in complaints:
                    verdict = self._screen(complaint, by) or self._choose_way(complaint, by)
                    if isinstance(verdict, Landing):
                        steps.append(Step(complaint, verdict, later))
                        bookings.append(self.book(steps[-1], by, proposal))
                    elif verdict.waits or (proposal.in_turn and (bookings or waiting)):
                        waiting.append((complaint, verdict))
                    else:
                        return Obstacle(complaint.pod, verdict)
                if later and not bookings:
                    return Obstacle(waiting[0][0].pod, waiting[0][1])
                for booking in bookings if waiting else ():
                    assume_landed(self._facts, booking)
                self._in_flight.clear()
                if waiting:
                    self.fences.end_wave(proposal, (complaint for complaint, _ in waiting))
                complaints, later = [complaint for complaint, _ in waiting], True
        return steps

    def _screen(self, complaint: Complaint, by: ActiveStrategy) -> Refusal | None:
        """Every gate but the landing. A refusal that lasts comes before one that only waits."""
        pod, facts, protections = complaint.pod, self._facts, by.view.protections
        if pod.problem:
            return Refusal(Cause.UNPREDICTABLE, f"it can't be understood: {pod.problem}")
        for_balance = complaint.concern is Concern.BALANCE
        if not complaint.forced and (reason := protections.reason(pod, facts.now)):
            return Refusal(Cause.PROTECTED, reason)
        if refusal := self._restraint.refusal(pod, for_balance=for_balance):
            return refusal
        if complaint.too_soon:
            return Refusal(Cause.PROTECTED, complaint.too_soon, setting="transientTaintAge")
        workload = None if pod.finished else facts.workloads.of(pod)
        if workload and not complaint.ailing and (refusal := self._pace.awaits(workload)):
            return refusal
        eviction = self._against_eviction(pod, workload)
        choice = self._start_first.choose(pod, workload, eviction)
        works, settings = not complaint.ailing, facts.policy.settings
        refusals = [
            comeback_refusal(pod, complaint.concern, self._state, settings)
            if works and not complaint.forced
            else None,
            protections.too_few_replicas(pod) if works else None,
            self.limits.refusal(pod, by.author, complaint.node_limit, for_balance=for_balance),
            choice.explain(eviction) if eviction and not choice.first else None,
        ]
        if workload:
            known = facts.schedulers.profile(pod.shape.scheduler_name).known
            predictable = known or not facts.policy.settings.landing_check
            refusals += [
                self._pace.refusal(pod, workload, predictable=predictable, for_balance=for_balance)
                if works
                else None,
                self._memory.halted.get(workload.key),
                self._start_first.turn(workload, choice),
                backoff_refusal(self._state, pod, workload, facts.now, for_balance=for_balance),
            ]
        return min(filter(None, refusals), key=lambda refusal: refusal.waits, default=None)

    def _against_eviction(self, pod: Pod, workload: Workload | None) -> Refusal | None:
        """The gates that starting first gets round."""
        budget = self._budgets.refusal(pod)
        if (budget and not budget.waits) or not self._is_outage(pod, workload):
            return budget
        return self._restraint.outage_refusal() or budget

    def _choose_way(self, complaint: Complaint, by: ActiveStrategy) -> Landing | Refusal:
        """Start first where that is chosen and would cure the complaint; otherwise evict."""
        pod = complaint.pod
        workload = None if pod.finished else self._facts.workloads.of(pod)
        eviction = self._against_eviction(pod, workload)
        choice = self._start_first.choose(pod, workload, eviction)
        if choice.first:
            verdict = self._land(complaint, by, first=True)
            if isinstance(verdict, Landing) or verdict.waits:
                return verdict
            choice = declined(f"beside the old pod, {verdict.detail}")
        verdict = self._land(complaint, by, first=False)
        if isinstance(verdict, Refusal):
            return verdict
        if eviction:
            return choice.explain(eviction)
        return replace(verdict, declined=choice.declined) if choice.declined else verdict

    def _is_outage(self, pod: Pod, workload: Workload | None) -> bool:
        """Whether stopping the pod leaves its workload with none that works, until the next."""
        if not (workload and pod.ready and workload.ready - self._in_flight[workload.key] <= 1):
            return False
        return comeback_of(pod, self._state).order not in (Order.NEVER, Order.BEFORE)

    def _land(self, complaint: Complaint, by: ActiveStrategy, *, first: bool) -> Landing | Refusal:
        pod = complaint.pod
        cures = complaint.cures(self._state.nodes)
        if refusal := self._landing.plain_refusal(complaint, cures):
            return refusal
        request = self._request(complaint, by, cures)
        request.first = first
        # Replicas on one node are offered in a row, and get the same no while nothing changes.
        twin = (by, first, pod.shape, pod.node, pod.ready, pod.status, request.wanted.tobytes())
        case, refusal = self._last_refusal
        if refusal and case == (self._moment(), twin):
            return refusal
        if isinstance(verdict := self._predict(request, by), Refusal):
            verdict = self.fences.steer(request, verdict, lambda: self._predict(request, by))
        if isinstance(verdict, Refusal):
            self._last_refusal = (self._moment(), twin), verdict
        return verdict

    def _predict(self, request: LandingRequest, by: ActiveStrategy) -> Landing | Refusal:
        while isinstance(verdict := self._landing.judge(request, self._facts.now), Landing):
            if not (objection := next(self._objections_at(verdict, request, by), None)):
                break
            request.object(*objection)
        return verdict

    def _moment(self) -> Hashable:
        occupancy = self._state.occupancy
        return occupancy, occupancy.revision, self._state.revisions["Node"], self.fences.allowed

    def _request(self, complaint: Complaint, by: ActiveStrategy, cures: Mask) -> LandingRequest:
        pod, nodes = complaint.pod, self._state.nodes
        workload = self._facts.workloads.of(pod)
        wanted = cures & nodes.ready
        if self._puzzling:
            wanted &= ~nodes.named(self._puzzling)
        if complaint.concern is not Concern.HEALTH:
            wanted[nodes.index[pod.node]] = False
        node_fit = None if complaint.ailing else by.node_fit()
        request = LandingRequest(complaint, workload, cures, wanted, [], node_fit)
        request.blind = complaint.forced
        for name, why in self._suspects.items() if pod.ready else ():
            request.bar(why, nodes.named([name]))
        if complaint.concern is Concern.BALANCE and wanted.any():
            self._ask_others(request, pod, by)
            # To go where a sibling has just left would be a return by another name.
            if workload and (left := self._memory.left.get(workload.key)):
                request.object("which its workload has just left", nodes.named(left))
            if (shape := next_shape(pod, self._state)).requests != pod.shape.requests:
                # The cure was worked out for the old pod's size, so the mover is asked as well.
                self._ask_others(request, replace(pod, shape=shape), None)
        return request

    def _ask_others(self, request: LandingRequest, pod: Pod, mover: ActiveStrategy | None) -> None:
        for other in self._strategies:
            if other is not mover and (mask := other.survey.objects_to(pod)) is not None:
                request.object(_would_complain(other), mask)

    def _objections_at(
        self, landing: Landing, request: LandingRequest, mover: ActiveStrategy
    ) -> Iterator[tuple[str, Mask]]:
        """Show the replacement, on each of its likeliest nodes, to those that must be shown it."""
        others = [each for each in self._strategies if each.must_be_shown and each is not mover]
        replacement, state = landing.replacement, self._state
        if not (others and replacement) or request.complaint.concern is not Concern.BALANCE:
            return
        places = [state.nodes.index[place.node] for place in landing.places]
        for at in (at for at in places or (landing.node,) if at is not None and request.wanted[at]):
            with state.trial():
                state.set_terminating(request.complaint.pod)
                shown = replace(
                    replacement, node=state.nodes.names[at], phase="Running", ready=True
                )
                state.put("Pod", shown)
                masks = [(other, other.objects_at(shown)) for other in others]
            yield from ((_would_complain(it), mask) for it, mask in masks if mask is not None)


def _would_complain(strategy: ActiveStrategy) -> str:
    return f"where {strategy.author.strategy} would then complain"
