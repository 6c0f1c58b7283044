"""The list of gates, in order. Each takes a proposed move, and gives a refusal or nothing."""

from collections.abc import Callable, Iterable, Iterator
from typing import Final

from restow._cluster.columns import Mask
from restow._planning.facts import Facts
from restow._planning.gates.budgets import BudgetGate
from restow._planning.gates.comeback import comeback_refusal
from restow._planning.gates.limits import LimitGate
from restow._planning.gates.pace import PaceGate, backoff_refusal
from restow._planning.gates.probation import ProbationGate
from restow._planning.gates.restraint import NO_OUTAGE_FOR_BALANCE, RestraintGate
from restow._planning.gates.start_first import Choice, StartFirstGate
from restow._planning.landing.comeback import comeback_of
from restow._planning.memory import Ledger, Memory
from restow._planning.plan import Author, Cause, Order, Refusal
from restow._planning.protections import Protections
from restow._planning.under_way import under_way
from restow._strategies.framework.proposals import Complaint, Concern


class GateContext:
    """What the gates know of the cluster, and of the moves that this wave has booked so far."""

    def __init__(self, facts: Facts, memory: Memory) -> None:
        state, settings = facts.state, facts.policy.settings
        self.facts, self.memory = facts, memory
        self.in_flight = in_flight = Ledger(state)  # this wave's moves, by budget and by workload
        self.under_way = under_way(state)
        self.limits = LimitGate(state, facts.policy.limits, memory.spent)
        self.budgets = BudgetGate(state, in_flight)
        self.pace = PaceGate(facts, memory, in_flight, self.under_way)
        self.start_first = StartFirstGate(state, settings, facts.now, memory, in_flight)
        self.restraint = RestraintGate(facts, memory, in_flight)
        self.probation = ProbationGate(facts, memory, self.restraint.max_outages)


class ProposedMove:
    """A complaint as the gates see it. It caches answers, so make a new one after a booking."""

    def __init__(
        self, complaint: Complaint, author: Author, protections: Protections, context: GateContext
    ) -> None:
        self.complaint, self.author, self.protections = complaint, author, protections
        self.context, self.pod = context, complaint.pod
        self.workload = None if self.pod.finished else context.facts.workloads.of(self.pod)
        self.for_balance, self.ailing = complaint.concern is Concern.BALANCE, complaint.ailing
        self._how: tuple[Refusal | None, Choice] | None = None
        self._cures: tuple[object, Mask] | None = None

    def cures(self) -> Mask:
        """Return the nodes that cure the complaint, working them out again only after a change."""
        state = self.context.facts.state
        moment = state.nodes, state.occupancy.revision
        if self._cures is None or self._cures[0] != moment:
            self._cures = moment, self.complaint.cures(state.nodes)
        return self._cures[1]

    def is_outage(self) -> bool:
        """Whether evicting the pod leaves its workload with no available pod for a while."""
        pod, workload, context = self.pod, self.workload, self.context
        if not (workload and pod.ready and workload.ready - context.in_flight[workload.key] <= 1):
            return False
        return comeback_of(pod, context.facts.state).order not in (Order.NEVER, Order.BEFORE)

    def how(self) -> tuple[Refusal | None, Choice]:
        """Return what forbids a plain eviction, and whether the replacement starts first."""
        if self._how is None:
            context = self.context
            refusal = context.budgets.refusal(self.pod)
            if (refusal is None or refusal.waits) and self.is_outage():
                refusal = self._outage_refusal() or refusal
            self._how = refusal, context.start_first.choose(self.pod, self.workload, refusal)
        return self._how

    def _outage_refusal(self) -> Refusal | None:
        context = self.context
        if not self.for_balance or context.facts.policy.settings.max_outages is not None:
            return context.restraint.outage_refusal()
        # With siblings on the move, the pod is the last one only until they have arrived.
        waits = self.workload is not None and self.workload.ready > 1
        return NO_OUTAGE_FOR_BALANCE._replace(waits=waits)


Gate = Callable[[ProposedMove], Refusal | None]


def readable(move: ProposedMove) -> Refusal | None:
    problem = move.pod.problem
    return Refusal(Cause.UNPREDICTABLE, f"it can't be understood: {problem}") if problem else None


def protections(move: ProposedMove) -> Refusal | None:
    reason = move.protections.reason(move.pod, move.context.facts.now)
    return Refusal(Cause.PROTECTED, reason, for_good=True) if reason else None


def own_pod(move: ProposedMove) -> Refusal | None:
    own = move.context.facts.own_pod
    is_own = own is not None and move.pod.key == own
    return Refusal(Cause.PROTECTED, "it is Restow's own pod") if is_own else None


def pauses_and_windows(move: ProposedMove) -> Refusal | None:
    return move.context.restraint.pause_or_window(move.pod.shape.namespace)


def brake(move: ProposedMove) -> Refusal | None:
    return move.context.restraint.brake


def hourly_limit(move: ProposedMove) -> Refusal | None:
    return move.context.restraint.hourly_limit()


def failing_nodes(move: ProposedMove) -> Refusal | None:
    return move.context.restraint.failing_nodes if move.for_balance else None


def passing_problem(move: ProposedMove) -> Refusal | None:
    why = move.complaint.too_soon
    return Refusal(Cause.PROTECTED, why, setting="transientTaintAge") if why else None


def earlier_move(move: ProposedMove) -> Refusal | None:
    workload = None if move.ailing else move.workload
    return move.context.pace.earlier_move_refusal(workload) if workload else None


def comeback(move: ProposedMove) -> Refusal | None:
    complaint, facts = move.complaint, move.context.facts
    if move.ailing:
        return None
    return comeback_refusal(move.pod, complaint.concern, facts.state, facts.policy.settings)


def min_replicas(move: ProposedMove) -> Refusal | None:
    return None if move.ailing else move.protections.too_few_replicas(move.pod)


def limits(move: ProposedMove) -> Refusal | None:
    return move.context.limits.refusal(
        move.pod, move.author, move.complaint.node_limit, for_balance=move.for_balance
    )


def budgets_and_outages(move: ProposedMove) -> Refusal | None:
    refusal, choice = move.how()
    return choice.explain(refusal) if refusal and not choice.first else None


def pace(move: ProposedMove) -> Refusal | None:
    facts, pod = move.context.facts, move.pod
    if move.ailing or not (workload := move.workload):
        return None
    known = facts.schedulers.profile(pod.shape.scheduler_name).known
    predictable = known or not facts.policy.settings.landing_check
    return move.context.pace.refusal(
        pod, workload, predictable=predictable, for_balance=move.for_balance
    )


def refused_by_server(move: ProposedMove) -> Refusal | None:
    workload = move.workload
    return move.context.memory.halted.get(workload.key) if workload else None


def one_start_at_a_time(move: ProposedMove) -> Refusal | None:
    workload = move.workload
    return move.context.start_first.turn_refusal(workload, move.how()[1]) if workload else None


def backoff(move: ProposedMove) -> Refusal | None:
    facts, workload = move.context.facts, move.workload
    if workload is None:
        return None
    return backoff_refusal(facts.state, move.pod, workload, facts.now, for_balance=move.for_balance)


def probation(move: ProposedMove) -> Refusal | None:
    return move.context.probation.refusal(move.pod, move.workload) if move.workload else None


GATES: Final[tuple[Gate, ...]] = (
    readable,
    protections,
    own_pod,
    pauses_and_windows,
    brake,
    hourly_limit,
    failing_nodes,
    passing_problem,
    earlier_move,
    comeback,
    min_replicas,
    limits,
    budgets_and_outages,
    pace,
    refused_by_server,
    one_start_at_a_time,
    backoff,
    probation,
)


def refusals(gates: Iterable[Gate], move: ProposedMove) -> Iterator[Refusal]:
    """Yield each gate's refusal, lazily and in order."""
    for gate in gates:
        if refusal := gate(move):
            yield refusal
            if gate is earlier_move:
                return  # The later gates might object only because that move has not ended.


def first_refusal(gates: Iterable[Gate], move: ProposedMove) -> Refusal | None:
    """Return the first refusal that lasts or, if none does, the first that only waits."""
    waiting = None
    for refusal in refusals(gates, move):
        if not refusal.waits:
            return refusal
        waiting = waiting or refusal
    return waiting
