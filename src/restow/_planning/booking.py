"""Enter a move in the working state, so that later moves are planned after it."""

from msgspec import Struct
from msgspec.structs import replace

from restow._cluster.pod import Pod, PodRef
from restow._planning.facts import Facts
from restow._planning.gates.budgets import recount_budgets
from restow._planning.gates.order import ProposedMove
from restow._planning.gates.restraint import OUTAGES
from restow._planning.landing.comeback import book_comeback, moved_by_webhook, settle_comeback
from restow._planning.landing.prediction import Landing
from restow._planning.plan import Fences, How, Move, NodeSet, Order
from restow._strategies.framework.proposals import Complaint, Concern, Goal


class Booking(Struct, frozen=True):
    """A move, with the pod, the replacement and the complaint that it was planned for."""

    move: Move
    pod: Pod
    replacement: Pod | None
    complaint: Complaint
    aims: NodeSet  # those of the move's cures on which the plan expects it to land
    reopened: tuple[str, ...] = ()  # the nodes whose steering fences are lifted before it starts


def book(
    proposed: ProposedMove,
    landing: Landing,
    batch: int,
    goal: Goal | None,
    fences: Fences,
    *,
    shuts_down_vms: bool,
) -> Booking:
    """Mark the old pod as terminating, bind its replacement, and count the move at each gate."""
    context, pod, workload = proposed.context, proposed.pod, proposed.workload
    facts, state = context.facts, context.facts.state
    aims = NodeSet() if landing.cures is None else NodeSet.of(state.nodes, landing.cures)
    move = _move_of(proposed, landing, aims, batch, goal, fences)
    if move.comeback.order is Order.BEFORE and not (shuts_down_vms or proposed.complaint.ailing):
        move = replace(move, only_if_migrated=True)
    context.memory.count(move)
    if landing.first and workload:
        context.start_first.count_move(workload)
    else:
        context.budgets.count_eviction(pod)
    if move.outage:
        context.in_flight.add(OUTAGES)
    book_comeback(state, pod, landing.replacement)
    state.set_terminating(pod)
    if landing.needs_own_room:
        state.delete("Pod", pod.namespace, pod.name)
    if replacement := landing.replacement:
        replacement = facts.placer.bind(replacement, move.booked_on or "", state)
    if workload:
        context.in_flight.add(workload.key)
        if not (pod.ready and replacement):
            facts.workloads.changed(workload.key)
    return Booking(move, pod, replacement, proposed.complaint, aims)


def assume_ended(facts: Facts, booking: Booking) -> None:
    """Let the old pod go, and its replacement become Ready if it was booked on a node."""
    state, pod, replacement = facts.state, booking.pod, booking.replacement
    state.delete("Pod", pod.namespace, pod.name)
    runs = replacement is not None and bool(replacement.node)
    if replacement:
        started = replace(replacement, phase="Running", ready=True) if runs else replacement
        facts.placer.bind(started, replacement.node, state)
    settle_comeback(state, pod, replacement)
    recount_budgets(state, pod.shape, runs - pod.ready)
    if booking.move.workload and not (pod.ready and runs):
        facts.workloads.changed(booking.move.workload)


def _move_of(
    proposed: ProposedMove,
    landing: Landing,
    aims: NodeSet,
    batch: int,
    goal: Goal | None,
    fences: Fences,
) -> Move:
    complaint, pod, workload = proposed.complaint, proposed.pod, proposed.workload
    state = proposed.context.facts.state
    how = How.REQUEST if moved_by_webhook(pod, state) else How.EVICT
    cures = aims
    if landing.cures is not None and complaint.tolerable is not None:
        cures = NodeSet.of(state.nodes, landing.cures | complaint.tolerable)
    return Move(
        pod=PodRef.of(pod),
        profile=proposed.author.profile,
        strategy=proposed.author.strategy,
        reason=complaint.reason,
        wave=proposed.context.memory.waves,
        batch=batch,
        workload=workload.key if workload else None,
        only_replica=bool(workload and workload.size == 1),
        landing=landing.places,
        booked_on=None if landing.node is None else state.nodes.names[landing.node],
        recreated=landing.replacement is not None,
        may_return=complaint.concern is Concern.HEALTH or not landing.places,
        may_pend=landing.may_pend,
        cure_chance=landing.cure_chance,
        cures=cures,
        goal=goal,
        shared_fences=fences,
        steering=landing.fences,
        how=How.START_FIRST if landing.first else how,
        comeback=landing.comeback,
        outage=not landing.first and proposed.is_outage(),
        on_probation=bool(workload and proposed.context.probation.is_at_stake(pod, workload)),
        declined=landing.declined,
    )
