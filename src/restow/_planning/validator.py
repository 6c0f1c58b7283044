"""The validator takes a proposal through the gates, judges its landings, and books it."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Final, NamedTuple

from msgspec.structs import replace

from restow._cluster.columns import Mask, has_any
from restow._cluster.pod import Pod, PodRef
from restow._cluster.shape import Shape
from restow._planning.active_strategy import ActiveStrategy
from restow._planning.batches import Batches
from restow._planning.booking import Booking, assume_ended, book
from restow._planning.facts import Facts
from restow._planning.fences.gate import FenceGate
from restow._planning.forecast import Forecaster
from restow._planning.gates.order import GateContext, ProposedMove, first_refusal
from restow._planning.gates.start_first import declined
from restow._planning.landing.comeback import is_recreated
from restow._planning.landing.prediction import Landing
from restow._planning.landing.replacement import next_shape
from restow._planning.later import LaterMoves
from restow._planning.memory import Memory
from restow._planning.options import PlanOptions
from restow._planning.plan import Cause, Obstacle, Refusal
from restow._planning.refusals import Refusals, open_cures, with_room
from restow._planning.reservations import Reservations, awaited_replacements
from restow._planning.ties import Ties
from restow._scheduler_model.sampling import ALWAYS_SCORED
from restow._stored.release import released_pods
from restow._strategies.framework.proposals import Complaint, Concern, Proposal

_NOT_EVICTABLE: Final = Refusal(Cause.PROTECTED, "its namespace is not evictable")
_NOT_FIRST: Final = Refusal(Cause.OUTAGE, "a move that is no outage is tried first", waits=True)


class Step(NamedTuple):
    """One move of a proposal that has passed the gates, and what must happen before it starts."""

    complaint: Complaint
    landing: Landing
    new_batch: bool = False  # the open batch must end first
    reopens: Mask | None = None  # the nodes on which earlier batches' fences must be lifted first
    later: bool = False  # the move is made in a later wave
    booking: Booking | None = None  # set if the move is booked in the state already


class Validator:
    """Judges and books proposals. A run makes a new one for each batch, and a plan keeps one.

    Call `begin_wave` inside the trial of each wave, before anything else.
    """

    batches: Batches
    later: LaterMoves
    reservations: Reservations

    def __init__(
        self,
        facts: Facts,
        memory: Memory,
        strategies: Sequence[ActiveStrategy],
        options: PlanOptions,
    ) -> None:
        self._facts, self._state, self._memory, self._options = facts, facts.state, memory, options
        self.context = GateContext(facts, memory)
        self.fences = FenceGate(facts, memory)
        self._forecaster = Forecaster(facts, memory, strategies, self.fences, options)
        remember = options.remember_refusals
        self._refusals = {it.author: Refusals(facts.state, enabled=remember) for it in strategies}
        self._strategies = strategies
        self.awaited = list(awaited_replacements(facts.state))
        # The first move shows whether new pods work at all, so it should not be an outage. While
        # `outages_wait`, such a move is refused, and `outage_put_off` records that.
        self.outages_wait = self.outage_put_off = False
        # Set once later moves count against the limits. They may be dropped, and free those again.
        self._spent_ahead = False
        for each in strategies:
            each.view.screen = partial(self._screen, by=each)
            each.view.refusals = self._refusals[each.author]
            each.view.others = [other.survey for other in strategies if other is not each]

    def begin_wave(self, trust: int) -> None:
        """Mark the pods that are leaving already, and reserve room for replacements to come."""
        state, memory = self._state, self._memory
        for pod, is_sure in self.context.under_way.items():
            if is_sure:
                state.set_terminating(pod)
        reservations = self.reservations = Reservations(self._facts)
        self.batches = Batches(self._facts, trust, reservations)
        self._ties = Ties(state, self._facts.schedulers)
        self.later = LaterMoves(self._facts, memory, self.fences, len(self._strategies))
        for pod in released_pods(state):  # Its eviction is due, as a booked pod's is.
            state.set_terminating(pod)
        self.outages_wait = self.outage_put_off = self._spent_ahead = False
        reservations.reserve_awaited(self.awaited)
        for ref, node in (*self._options.rehearsed.items(), *memory.kept_room.items()):
            if (due := state.current(ref)) and due.live and not memory.is_left_alone(due):
                reservations.reserve(due, node)

    def judge(self, proposal: Proposal, by: ActiveStrategy) -> list[Step] | Obstacle:
        """Pass all of a proposal's moves, or return what stops it.

        The state is left as it was, except that steps which carry a `booking` stay booked.
        """
        if proposal.pinned:
            return Obstacle(proposal.pinned, _NOT_EVICTABLE)
        if len(proposal.complaints) == 1:
            move = self._proposed(proposal.complaints[0], by)
            if refusal := self._screen_alone(move, proposal):
                return Obstacle(move.pod, refusal)
            attempt = partial(self._try_alone, move, proposal, by)
        else:
            # A rehearsal asks the gates too, but may work out many landings before it gets there.
            for complaint in () if self.later.rehearsed(proposal) else proposal.complaints:
                if (refusal := self._screen(complaint, by)) and not refusal.waits:
                    return Obstacle(complaint.pod, refusal)
            attempt = partial(self._rehearse, proposal, by)
        with self._state.trial() as trial:
            outcome = self.fences.judge(proposal, attempt)
            trial.keep = isinstance(outcome, list) and any(step.booking for step in outcome)
        if isinstance(outcome, Obstacle) and proposal.in_turn:
            waits = outcome.refusal.waits or self._memory.moves_hold_room()
            return Obstacle(outcome.pod, outcome.refusal._replace(waits=waits))
        return outcome

    def book(self, step: Step, by: ActiveStrategy, proposal: Proposal) -> Booking:
        """Enter a move that has passed in the working state, and in the open batch."""
        pod, batches = step.complaint.pod, self.batches
        if step.new_batch:
            batches.end()
        reopened = () if step.reopens is None else self.fences.reopen(step.reopens)
        batches.add(pod, step.landing)
        self.reservations.release(pod)
        self.later.note_booked(pod)
        fences = self.fences.raise_for(proposal, step.landing.fences)
        number = self._memory.batches + batches.index + 1
        proposed, forced = self._proposed(step.complaint, by), self._options.shuts_down_vms
        made = book(proposed, step.landing, number, proposal.goal, fences, shuts_down_vms=forced)
        self.fences.note_booked(made.move.booked_on)
        places = made.move.landing if step.later else self._ties.landing(made)
        if places is not made.move.landing:
            made = replace(made, move=replace(made.move, landing=places))
        batches.end_if_full()
        return replace(made, reopened=reopened) if reopened else made

    def keep_for_later(self, step: Step, by: ActiveStrategy, proposal: Proposal) -> None:
        """Keep the room and the limits that a proposal's move needs in a later wave."""
        self._memory.spend(step.complaint.pod, by.author)
        self._spent_ahead = True
        # A strategy that keeps its own room needs it reserved only against the others.
        if step.landing.node is not None and (by.view.others or not proposal.keeps_room):
            self.reservations.reserve(
                step.complaint.pod, self._state.nodes.names[step.landing.node]
            )

    def keep_while_waiting(self, complaint: Complaint) -> None:
        """Keep some room for a pod that has few places, until its turn comes."""
        pod, reservations = complaint.pod, self.reservations
        if pod not in reservations and is_recreated(pod, self._state):
            node = reservations.free_node(pod, complaint.cures(self._state.nodes))
            reservations.reserve(pod, node)
            self._memory.kept_room[PodRef.of(pod)] = node

    def give_up_room(self, pod: Pod) -> None:
        """Release the room that was kept for a waiting pod, which is now refused outright."""
        if self._memory.kept_room.pop(PodRef.of(pod), ""):
            self.reservations.release(pod)

    def _proposed(self, complaint: Complaint, by: ActiveStrategy) -> ProposedMove:
        return ProposedMove(complaint, by.author, by.view.protections, self.context)

    def _screen(self, complaint: Complaint, by: ActiveStrategy) -> Refusal | None:
        return first_refusal(self._options.gates, self._proposed(complaint, by))

    def _screen_alone(self, move: ProposedMove, proposal: Proposal) -> Refusal | None:
        """Ask the gates about a single move, and then whether it has anywhere at all to go."""
        refusal = first_refusal(self._options.gates, move)
        if refusal and not refusal.waits:
            if refusal.for_good and not self._spent_ahead:
                self._refusals[move.author].note_for_good(move.pod)
            elif move.complaint.cure_key is not None and not proposal.goal:
                self._nowhere_to_go(move)  # If it has no room either, later waves pass over it.
            return refusal
        return refusal if proposal.goal else self._nowhere_to_go(move) or refusal

    def _nowhere_to_go(self, move: ProposedMove) -> Refusal | None:
        """Refuse a move that no node could take, without the cost of predicting its landing."""
        complaint, state, settings = move.complaint, self._state, self._facts.policy.settings
        may_pend = settings.allow_pending and complaint.concern is Concern.HARD_RULE
        # On a small cluster, or for a hard rule, a hold is worth the scheduler's own reasons.
        needs_reasons = not move.for_balance or len(state.nodes) <= ALWAYS_SCORED
        explains = self._memory.waiting.explaining
        if complaint.concern is Concern.HEALTH or may_pend or (explains and needs_reasons):
            return None
        if not settings.landing_check or self._options.moves_unpredictable:
            return None
        shape = next_shape(move.pod, state)
        nodes = open_cures(state, shape, move.cures())
        nodes[state.nodes.index[move.pod.node]] = False
        if not has_any(nodes):
            detail = f"it could only come back, or land on a node {complaint.uncured}"
            refusal = Refusal(Cause.NO_GAIN, detail)
        elif not (explains or has_any(with_room(state, shape, nodes))):
            refusal = Refusal(Cause.NO_ROOM, "no node that would cure it has room")
        else:
            return None
        if not is_recreated(move.pod, state):
            return None
        self._refusals[move.author].note_roomless(complaint, shape)
        return refusal

    def _try_alone(
        self, move: ProposedMove, proposal: Proposal, by: ActiveStrategy
    ) -> list[Step] | Obstacle:
        """Judge a single move's landing. An outage is put off if it would be the first move."""
        is_first = self.outages_wait and self.batches.is_first_move
        waits = is_first and not proposal.goal and move.is_outage()
        if waits and self.outage_put_off and not move.how()[1].first:
            return Obstacle(move.pod, _NOT_FIRST)
        step = self._judge_step(move, proposal, by)
        if isinstance(step, Refusal):
            return Obstacle(move.pod, step)
        if waits and not step.landing.first:
            self.outage_put_off = True
            return Obstacle(move.pod, _NOT_FIRST)
        return [step]

    def _rehearse(self, proposal: Proposal, by: ActiveStrategy) -> list[Step] | Obstacle:
        """Play a proposal's moves out in as many waves as budgets and pace demand.

        If no later wave had to be played, the bookings stay in the state. Otherwise all are undone,
        and the caller books this wave's steps again.
        """
        steps: list[Step] = []
        complaints, later, taken = proposal.complaints, False, self._pods_bound_on_goal(proposal)
        earlier = self.later.rehearsed(proposal)
        with self._state.trial() as trial:
            while complaints:
                bookings: list[Booking] = []
                waiting: list[tuple[Complaint, Refusal]] = []
                for complaint, verdict in self._judge_each(complaints, proposal, by, later=later):
                    if isinstance(verdict, Step):
                        steps.append(verdict._replace(later=later))
                        bookings.append(self.book(steps[-1], by, proposal))
                        if self._pods_bound_on_goal(proposal) > taken:
                            return steps  # A Pending pod has the node, so the rest need not move.
                    elif verdict.waits or (proposal.in_turn and (bookings or waiting)):
                        waiting.append((complaint, verdict))
                    else:
                        return Obstacle(complaint.pod, verdict)
                if not later:
                    self.later.note_waiting(proposal, waiting)
                elif not bookings:
                    return Obstacle(waiting[0][0].pod, waiting[0][1])
                complaints = [complaint for complaint, _ in waiting]
                if all(
                    it.pod.key in earlier or self.later.sibling_has_moved(it.pod, proposal)
                    for it in complaints
                ):
                    # The moves that are left are known to work, so they need not be played.
                    if bookings and not later:
                        trial.keep, booked = True, zip(steps, bookings, strict=True)
                        steps = [step._replace(booking=booking) for step, booking in booked]
                    landings = ((it, Landing(None, earlier.get(it.pod.key))) for it in complaints)
                    steps += (Step(*each, later=True) for each in landings)
                    break
                later = True
                self.batches.end()
                for booking in bookings:
                    assume_ended(self._facts, booking)
                self.context.in_flight.clear()
                self.context.probation.assume_passed()
                self.fences.end_wave(proposal, complaints)
        self.later.note_rehearsed(proposal, {it.complaint.pod.key: it.landing.node for it in steps})
        return steps

    def _pods_bound_on_goal(self, proposal: Proposal) -> int:
        """Count the Pending pods that this wave has bound to the node that a proposal frees."""
        pods = (
            self._state.pods_on(proposal.goal.node) if proposal.goal and proposal.goal.pod else ()
        )
        return len(self.batches.scheduled.intersection(pods))

    def _judge_each(
        self,
        complaints: Sequence[Complaint],
        proposal: Proposal,
        by: ActiveStrategy,
        *,
        later: bool,
    ) -> Iterator[tuple[Complaint, Step | Refusal]]:
        """Judge each complaint in turn. The caller books a step before the next one is judged."""
        earlier = {} if later else self.later.rehearsed(proposal)
        # A refusal of these shapes may be due to a move that is then undone, so it is not noted.
        tried: set[Shape] = set()
        for complaint in complaints:
            pod = complaint.pod
            if pod.key in earlier and (refusal := self.later.wait_reason(pod)):
                yield complaint, refusal
                continue
            move = self._proposed(complaint, by)
            if refusal := first_refusal(self._options.gates, move):
                if pod.key in earlier and pod.shape not in tried:
                    self.later.note_refusal(pod, refusal)
                yield complaint, refusal
                continue
            tried.add(pod.shape)
            if not (later and proposal.keeps_room):
                yield complaint, self._judge_step(move, proposal, by)
            elif isinstance(landing := self._land(move, by), Refusal):
                yield complaint, landing
            else:
                # It is enough that it can land. Its batch and its fences are settled in its wave.
                yield complaint, Step(complaint, replace(landing, fences=(), feasible=None))

    def _judge_step(
        self, move: ProposedMove, proposal: Proposal, by: ActiveStrategy
    ) -> Step | Refusal:
        """Judge a landing in the open batch or, if it can't join that one, in the next."""
        landing = self._land(move, by)
        # A landing that waits only for earlier moves' fences can go in the next batch, once those
        # are lifted. It need not wait for the next wave.
        reopens = None
        if isinstance(landing, Refusal):
            if not (landing.waits and proposal.keeps_room):
                return landing
            reopens = move.cures()
        elif self.batches.admits(move.pod, landing, for_goal=proposal.goal is not None):
            return Step(move.complaint, landing)
        with self._state.trial():
            self.batches.end()
            if reopens is not None:
                self.fences.reopen(reopens)
            landing = self._land(move, by)
        if isinstance(landing, Refusal):
            return landing
        return Step(move.complaint, landing, new_batch=True, reopens=reopens)

    def _land(self, move: ProposedMove, by: ActiveStrategy) -> Landing | Refusal:
        """Start first where that is chosen and would cure the complaint; otherwise evict."""
        land = partial(self._forecaster.land, move, by, self.reservations)
        against_eviction, choice = move.how()
        if choice.first:
            verdict = land(first=True)
            if isinstance(verdict, Landing) or verdict.waits:
                return verdict
            choice = declined(f"beside the old pod, {verdict.detail}")
        verdict = land(first=False)
        if isinstance(verdict, Refusal):
            return verdict
        if against_eviction:
            return choice.explain(against_eviction)
        return replace(verdict, declined=choice.declined) if choice.declined else verdict
