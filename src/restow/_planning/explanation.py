"""Explain one pod: where the scheduler would put it, and why the policy moves it or leaves it.

A Pending pod is judged as it is. For a bound pod, its replacement is judged instead.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from restow._cluster.columns import NodeColumns, Vector
from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._planning.facts import Facts
from restow._planning.gates.order import GateContext, ProposedMove, refusals
from restow._planning.landing.comeback import comeback_of, is_recreated
from restow._planning.landing.departure import depart
from restow._planning.landing.doubts import doubt_about
from restow._planning.landing.replacement import replacement_of
from restow._planning.load_sources import usage_notices
from restow._planning.memory import Memory
from restow._planning.notices import unread_notices
from restow._planning.options import USUAL_OPTIONS, PlanOptions
from restow._planning.plan import (
    Author,
    Cause,
    Hold,
    How,
    Move,
    Notice,
    Order,
    Place,
    Places,
    Plan,
    Refusal,
)
from restow._planning.planner import make_plan
from restow._planning.room import Room, room_for
from restow._planning.workloads import Workloads, workload_key
from restow._policy.model import Policy
from restow._scheduler_model.judgement import Judgement
from restow._scheduler_model.placing import Placement, Placer
from restow._scheduler_model.preemption.search import Candidate, awaited_victims
from restow._scheduler_model.profiles import Profile, Schedulers
from restow._scheduler_model.unknowns import named_node, unread_volume, why_not_tried
from restow._stored.config_map import journal_of
from restow._stored.journal import MoveRecord
from restow._strategies.framework.proposals import Complaint, Concern
from restow._strategies.framework.strategy import Strategy

_DELAYED = Notice("Delayed", "its replacement stays Pending until the old pod is gone")


@dataclass(frozen=True, slots=True)
class SchedulerVerdict:
    """Holds what the scheduler would do with a pod that has no node."""

    candidate: Pod
    nodes: NodeColumns
    judgement: Judgement
    landing: tuple[Place, ...]
    preemption: Candidate | None
    free: dict[str, Vector]  # what each node has free of each resource that the pod requests


@dataclass(frozen=True, slots=True)
class PolicyVerdict:
    """Holds what a policy would do with a bound pod."""

    decision: Move | Hold | None  # None where no strategy complains
    obstacles: tuple[Refusal, ...]  # what would stop an eviction, whatever the complaint


@dataclass(frozen=True, slots=True)
class Explanation:
    pod: Pod
    as_of: float
    scheduling: SchedulerVerdict
    verdict: PolicyVerdict | None
    assumptions: tuple[str, ...]
    warnings: tuple[Notice, ...]
    moves: tuple[MoveRecord, ...] = ()  # of its workload, from the journal
    room: Room | None = None  # for a Pending pod that the scheduler has no way to place


def explain(
    pod: Pod,
    state: ClusterState,
    policy: Policy[Strategy] | None,
    schedulers: Schedulers,
    now: float,
    options: PlanOptions = USUAL_OPTIONS,
) -> Explanation:
    """Ask the scheduler and the policy about the pod. The state is left as it was."""
    candidate = replacement_of(pod, state, now) if pod.node else pod
    profile = schedulers.profile(candidate.shape.scheduler_name)
    verdict, room, delayed, first = None, None, False, False
    if pod.node:
        if policy:
            plan = make_plan(state, policy, schedulers, now, options)
            decision = decisions(plan).get(pod.key)
            first = isinstance(decision, Move) and decision.how is How.START_FIRST
            obstacles = (
                () if first else _obstacles(pod, Facts(state, policy, schedulers, now), options)
            )
            verdict = PolicyVerdict(decision, tuple(dict.fromkeys(obstacles)))
        order = comeback_of(pod, state).order
        with state.trial():
            scene = depart(state, pod, candidate, Placer(schedulers), order, first=first)
            scheduling = _scheduler_verdict(scene.placement)
        delayed = scene.old_pod_gone and bool(scheduling.landing) and order is not Order.ONCE_GONE
    else:
        scheduling = _scheduler_verdict(Placer(schedulers).try_place(candidate, state))
        if pod.live and not (scheduling.landing or scheduling.preemption or why_not_tried(pod)):
            room = room_for(pod, state, policy, schedulers, now, options)
    warnings = (
        *([_DELAYED] if delayed else []),
        *_caveats(pod, state, profile, scheduling.judgement, now),
        *(Notice(*each) for each in schedulers.warnings_for(state)),
        *unread_notices(state),
        *usage_notices(state, schedulers),
    )
    moves = tuple(journal_of(state).moves_of(workload_key(state, pod.shape)))
    assumptions = tuple(schedulers.assumptions(state))
    return Explanation(pod, now, scheduling, verdict, assumptions, warnings, moves, room)


def decisions(plan: Plan) -> dict[str, Move | Hold]:
    """Map each pod's key to its first move in the plan, or else to its first hold."""
    decided: tuple[Move | Hold, ...] = (*plan.moves, *plan.holds)
    return {each.pod.key: each for each in reversed(decided)}


def _scheduler_verdict(placement: Placement) -> SchedulerVerdict:
    pod, state = placement.pod, placement.state
    judgement = placement.profile.judge(pod, state)
    landing = tuple(Places(state.nodes.names, *placement.odds()))
    nodes, requested = state.nodes, state.occupancy.requested
    return SchedulerVerdict(
        candidate=pod,
        nodes=nodes,
        judgement=judgement,
        landing=landing,
        preemption=None if landing else _preemption(placement, judgement),
        free={name: nodes.allocatable(name) - requested[name] for name in pod.shape.requests},
    )


def _preemption(placement: Placement, judgement: Judgement) -> Candidate | None:
    if victims := awaited_victims(placement.pod, placement.state, judgement):
        return Candidate(placement.pod.status.nominated_node, victims, violations=0)
    return placement.preemption()


def _obstacles(pod: Pod, facts: Facts, options: PlanOptions) -> Iterator[Refusal]:
    """Yield what each gate would say against moving the pod, even for the gravest complaint."""
    context, profiles = GateContext(facts, Memory(facts.state)), facts.policy.profiles
    complaint = Complaint(pod, "", Concern.HEALTH)
    for profile in profiles:
        protections = facts.protections[id(profile)]
        move = ProposedMove(complaint, Author(profile.name, ""), protections, context)
        for refusal in refusals(options.gates, move):
            if len(profiles) > 1 and refusal.cause is Cause.PROTECTED:
                refusal = refusal._replace(detail=f"{refusal.detail} (profile {profile.name})")
            yield refusal


def _caveats(
    pod: Pod, state: ClusterState, profile: Profile, judgement: Judgement, now: float
) -> Iterator[Notice]:
    if pod.node and not is_recreated(pod, state):
        why = comeback_of(pod, state).obstacle or "no controller would replace it"
        yield Notice("NotReplaced", f"{why}; a copy of it is judged")
    if not pod.node and not pod.live:
        yield Notice("NotTried", "it has ended" if pod.finished else "it is being deleted")
    elif not pod.node and (reason := why_not_tried(pod)):
        yield Notice("NotTried", reason)
    if not profile.known:
        name = pod.shape.scheduler_name
        guess = "scores are a guess unless --scheduler-config describes it in full"
        yield Notice("Unpredictable", f"its scheduler, {name}, is not known; {guess}")
    workload = Workloads(state, now).of(pod) if pod.node else None
    # If a claim is known not to exist, the scheduler rejects the pod, so nothing is in doubt.
    unread = None if judgement.rejection else unread_volume(pod, state)
    for doubt in filter(None, (doubt_about(pod, workload, state), unread)):
        yield Notice("Unpredictable", doubt)
    if pod.node and named_node(pod, state) == pod.node:
        yield Notice("Unpredictable", f"its template sets nodeName, so it returns to {pod.node}")
