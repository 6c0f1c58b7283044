"""Work out which nodes a replacement should land on, and ask the landing gate whether it would."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from restow._cluster.columns import Mask, has_any
from restow._cluster.pod import Pod
from restow._planning.active_strategy import ActiveStrategy
from restow._planning.facts import Facts
from restow._planning.fences.gate import FenceGate
from restow._planning.gates.order import ProposedMove
from restow._planning.gates.restraint import stalled_nodes, suspect_nodes
from restow._planning.landing.pending import Backlog
from restow._planning.landing.prediction import Landing, LandingGate, LandingRequest
from restow._planning.landing.replacement import next_shape
from restow._planning.memory import Memory
from restow._planning.options import PlanOptions
from restow._planning.plan import Cause, Refusal
from restow._planning.reservations import Reservations
from restow._stored.config_map import stored_of
from restow._strategies.framework.proposals import Concern, Drawback


class Forecaster:
    """Builds each move's `LandingRequest`, and tries fences where the landing is refused."""

    def __init__(
        self,
        facts: Facts,
        memory: Memory,
        strategies: Sequence[ActiveStrategy],
        fences: FenceGate,
        options: PlanOptions,
    ) -> None:
        state, settings = facts.state, facts.policy.settings
        self._facts, self._state, self._memory = facts, state, memory
        self._strategies, self._fences, self._options = strategies, fences, options
        self._suspect_nodes = stalled_nodes(state, settings, facts.now)
        self._suspect_nodes |= suspect_nodes(state, stored_of(state).lessons())
        backlog = Backlog(state, facts.schedulers)
        self._gate = LandingGate(state, facts.schedulers, settings, backlog)
        self._nodes_with_unreadable_pods = frozenset(
            pod.node for pod in state.pods() if pod.problem and not pod.finished
        )

    def land(
        self, move: ProposedMove, by: ActiveStrategy, reservations: Reservations, *, first: bool
    ) -> Landing | Refusal:
        """Judge the landing, and keep it off the room that is reserved for other pods."""
        pod = move.pod
        verdict = self._predict_or_steer(self._request(move, by, first=first), by)
        if isinstance(verdict, Refusal):
            # Once its siblings have landed, fewer nodes may be ruled out.
            undecided = _has_siblings_in_flight(move) and any(self._too_close(move))
            return verdict._replace(waits=True) if undecided else verdict
        if (reserved := reservations.conflicting_nodes(pod, verdict)) is None:
            return verdict
        older = reservations.older_on(pod, reserved)
        if self._fences.allowed and verdict.places and not (older and older.imminent):
            request = self._request(move, by, first=first)
            request.bar("whose room is kept for another pod", reserved)
            steered = self._predict_or_steer(request, by)
            if isinstance(steered, Landing) or steered.waits:
                return steered
        if older:
            node = self._state.nodes.names[older.at]
            detail = f"it may take the room on {node} that the replacement of {older.key} needs"
            return Refusal(Cause.NO_ROOM, detail, waits=True)
        return verdict

    def _predict_or_steer(self, request: LandingRequest, by: ActiveStrategy) -> Landing | Refusal:
        if isinstance(verdict := self._predict(request, by), Refusal):
            return self._fences.steer(request, verdict, lambda: self._predict(request, by))
        return verdict

    def _predict(self, request: LandingRequest, by: ActiveStrategy) -> Landing | Refusal:
        """Predict a landing, and again each time that another strategy objects to its nodes."""
        while isinstance(verdict := self._gate.judge(request, self._facts.now), Landing):
            if not (objection := next(self._objections_to(verdict, request, by), None)):
                break
            request.object(*objection)
        return verdict

    def _request(self, move: ProposedMove, by: ActiveStrategy, *, first: bool) -> LandingRequest:
        complaint, pod, nodes = move.complaint, move.pod, self._state.nodes
        workload, cures = move.workload, move.cures()
        wanted = cures & nodes.ready
        if self._nodes_with_unreadable_pods:
            wanted &= ~nodes.named(self._nodes_with_unreadable_pods)
        if complaint.concern is not Concern.HEALTH:
            wanted[nodes.index[pod.node]] = False
        node_fit = None if complaint.ailing else by.node_fit()
        request = LandingRequest(complaint, workload, cures, wanted, [], node_fit)
        request.first, request.moves_unpredictable = first, self._options.moves_unpredictable
        # Consolidate and MakeRoom, whose complaints are `sure`, may quote any wave's refusal.
        request.explains = self._memory.waiting.explaining or complaint.sure
        for name, why in self._suspect_nodes.items() if pod.ready else ():
            request.bar(why, nodes.named([name]))
        other_platforms = () if self._options.any_platform else self._facts.platforms.drawbacks(pod)
        for _, words, barred in (*other_platforms, *self._too_close(move)):
            request.bar(words, barred)
        if complaint.concern is Concern.BALANCE and has_any(wanted):
            self._ask_strategies(request, pod, but=by)
            # Landing on a node that a sibling has just left would undo the sibling's move.
            if workload and (left := self._memory.left.get(workload.key)):
                request.object("which its workload has just left", nodes.named(left))
            if (shape := next_shape(pod, self._state)).requests != pod.shape.requests:
                # The replacement has other requests, so even the strategy that moves it may object.
                self._ask_strategies(request, replace(pod, shape=shape), but=None)
        return request

    def _too_close(self, move: ProposedMove) -> Iterator[Drawback]:
        """Yield the nodes where a move for balance would bring replicas closer together."""
        if not move.for_balance:
            return iter(())
        return self._facts.keep_apart.drawbacks(move.pod, in_flight=_has_siblings_in_flight(move))

    def _ask_strategies(
        self, request: LandingRequest, pod: Pod, but: ActiveStrategy | None
    ) -> None:
        for other in self._strategies:
            if other is not but and (mask := other.survey.objects_to(pod)) is not None:
                request.object(_would_complain(other), mask)

    def _objections_to(
        self, landing: Landing, request: LandingRequest, mover: ActiveStrategy
    ) -> Iterator[tuple[str, Mask]]:
        """Put the replacement on each likely node, and yield other strategies' complaints of it.

        This is only for the strategies that have no `objects_to`.
        """
        others = [each for each in self._strategies if each.lacks_objects_to and each is not mover]
        replacement, state = landing.replacement, self._state
        if not (others and replacement) or request.complaint.concern is not Concern.BALANCE:
            return
        places = [state.nodes.index[place.node] for place in landing.places]
        for at in (at for at in places or (landing.node,) if at is not None and request.wanted[at]):
            with state.trial():
                state.set_terminating(request.complaint.pod)
                running = replace(replacement, phase="Running", ready=True)
                shown = self._facts.placer.bind(running, state.nodes.names[at], state)
                masks = [(other, other.objects_at(shown)) for other in others]
            yield from ((_would_complain(it), mask) for it, mask in masks if mask is not None)


def _has_siblings_in_flight(move: ProposedMove) -> bool:
    return move.workload is not None and move.context.in_flight[move.workload.key] > 0


def _would_complain(strategy: ActiveStrategy) -> str:
    return f"where {strategy.author.strategy} would then complain"
