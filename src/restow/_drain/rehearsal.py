"""Rehearse a drain, and say which pods it leaves and why."""

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Final, NamedTuple

from msgspec.structs import replace

from restow._base.clock import format_time
from restow._cluster.placement import Taint, tolerated
from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._drain.replacements import Unavailable
from restow._drain.strategy import MOVING, RUNNING, Drain, DrainRequest
from restow._planning.facts import Facts
from restow._planning.gates.restraint import pause_or_window
from restow._planning.operators import lift_budgets, lifted_by_cordon
from restow._planning.options import PlanOptions
from restow._planning.plan import Cause, Hold, Notice, Plan
from restow._planning.planner import play_cycle
from restow._planning.reservations import Reservations, awaited_replacements
from restow._planning.workloads import Workloads
from restow._policy.model import Policy
from restow._policy.settings import Settings
from restow._scheduler_model.profiles import Schedulers
from restow._stored.config_map import BACKOFF_KEY, PLACE, journal_of
from restow._stored.journal import MoveRecord
from restow._stored.release import release_of
from restow._strategies.framework.strategy import Strategy

# Causes of a pod that is left, besides those of a hold.
STOPPING: Final = "Stopping"
NODE_NOT_READY: Final = "NodeNotReady"

_LIFTED_BY_TIME: Final = (Cause.PACE, Cause.DISRUPTION_BUDGET)
_FOR_EVER_SECONDS: Final = 1e9  # a drain runs cycle after cycle, so none is too short
_CORDON: Final = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")
_FLAGS: Final = {
    "startFirst": "--start-first=when-needed moves it",
    "maxOutages": "see --max-outages",
    Cause.NO_ROOM: "with --allow-pending its replacement waits for a new node",
    Cause.PROTECTED: "--force evicts it",
    Cause.NOT_REPLACED: "--force evicts it",
    Cause.UNPREDICTABLE: "--force evicts it",
    Cause.BACKOFF: f"removing {BACKOFF_KEY} from {PLACE} lifts that",
    Cause.PAUSED: "--disrupt moves it",
    Cause.BRAKED: "restow resume lifts the brake",
}


class Remaining(NamedTuple):
    """A pod that is still on a drained node."""

    pod: str
    node: str
    cause: str
    detail: str
    passing: bool = False  # waiting may be enough


@dataclass(frozen=True, slots=True)
class Rehearsal:
    nodes: tuple[str, ...]
    plan: Plan
    awaited: tuple[Remaining, ...]  # they finish or stop by themselves
    stuck: tuple[Remaining, ...]
    warnings: tuple[Notice, ...]


@dataclass(frozen=True, slots=True)
class DrainOutcome:
    """`ended` is `emptied`, or else says why the drain has not succeeded."""

    nodes: tuple[str, ...]
    ended: str
    left: tuple[Remaining, ...]
    unavailable: tuple[Unavailable, ...]
    moves: tuple[MoveRecord, ...]
    seconds: float


def rehearse(
    request: DrainRequest,
    state: ClusterState,
    schedulers: Schedulers,
    now: float,
    own_pod: str | None = None,
) -> Rehearsal:
    """Plan the drain as if its nodes were cordoned. The state is left as it was."""
    state.require_every_pod("A drain's rehearsal")
    drain = request.strategy(state, own_pod)
    with state.trial():
        for node in [state.nodes.records[state.nodes.index[name]] for name in drain.nodes]:
            state.put("Node", replace(node, unschedulable=True))
        lifted = lift_budgets(state, drain.nodes)
        plan = _play_out(
            state,
            request.policy(drain, _FOR_EVER_SECONDS),
            schedulers,
            now,
            request.options(own_pod),
        )
    moving = {move.pod.key for move in plan.moves}
    left = [it for it in remaining(drain, state, plan.holds, now) if it.pod not in moving]
    awaited = tuple(it for it in left if it.cause in (RUNNING, STOPPING, MOVING))
    stuck = tuple(it for it in left if it.cause not in (RUNNING, STOPPING, MOVING))
    waits = (Notice("AwaitsOperator", f"{key} waits: {how}") for key, how in lifted.items())
    warnings = (*_overruled(drain, state, now), *waits, *plan.warnings)
    return Rehearsal(drain.nodes, plan, awaited, stuck, warnings)


def _play_out(
    state: ClusterState,
    policy: Policy[Strategy],
    schedulers: Schedulers,
    now: float,
    options: PlanOptions,
) -> Plan:
    """Play cycles as one plan while they achieve anything, since some pods move one a cycle."""
    plan = last = play_cycle(state, policy, schedulers, now, options)
    while any(hold.standing and hold.cause in _LIFTED_BY_TIME for hold in last.holds):
        awaited = Reservations(Facts(state, policy, schedulers, now))
        awaited.reserve_awaited(awaited_replacements(state) if last is plan else ())
        if not (awaited.let_arrive() or last.moves):
            break
        last = play_cycle(state, policy, schedulers, now, options)
        waves, batches = (plan.moves[-1].wave, plan.moves[-1].batch) if plan.moves else (0, 0)
        later = (
            dataclasses.replace(it, wave=it.wave + waves, batch=it.batch + batches)
            for it in last.moves
        )
        pending = {each.pod: each for each in plan.pending}
        plan = dataclasses.replace(
            plan,
            moves=(*plan.moves, *later),
            holds=last.holds,
            after=last.after,
            pending=tuple(pending.get(each.pod, each) for each in last.pending),
        )
    return plan


def _overruled(drain: Drain, state: ClusterState, now: float) -> Iterator[Notice]:
    """Warn of the pauses and windows that would stop the rebalancer, but don't stop a drain."""
    namespaces = sorted({pod.namespace for pod in drain.pods(state) if drain.disrupt})
    pauses = (pause_or_window(state, Settings(), now, each) for each in namespaces)
    for pause in dict.fromkeys(filter(None, pauses)):
        yield Notice(Cause.PAUSED, f"{pause.detail}; a drain goes ahead all the same")
    last = journal_of(state).last_cycle
    if last and last.window_opens and last.window_opens > now:
        opens = format_time(last.window_opens)
        yield Notice(
            Cause.WINDOW, f"no window opens until {opens}; a drain goes ahead all the same"
        )


def remaining(
    drain: Drain, state: ClusterState, holds: Iterable[Hold], now: float
) -> list[Remaining]:
    """List the pods that are still on the drained nodes, each with the reason."""
    held, workloads = {hold.pod.key: hold for hold in holds}, Workloads(state)

    def why(pod: Pod) -> tuple[str, str, bool]:
        at = state.nodes.index.get(pod.node)
        if at is None or not state.nodes.ready[at]:
            return NODE_NOT_READY, "no kubelet would stop it; Kubernetes evicts it in time", False
        if pod.terminating:
            return STOPPING, "it is being deleted, and has not stopped yet", True
        if release_of(pod):
            return MOVING, "it is released from its ReplicaSet; restow undo puts it back", True
        if spared := drain.spares(pod, state, now):
            return *spared, spared[0] == RUNNING
        hold = held.get(pod.key)
        by_budget = hold and hold.cause is Cause.DISRUPTION_BUDGET
        if by_budget and (lifting := lifted_by_cordon(pod, state, drain.nodes)):
            return Cause.DISRUPTION_BUDGET, lifting.how, lifting.has_begun
        if hold:
            flag = None if pod.problem else _FLAGS.get(hold.setting) or _FLAGS.get(hold.cause)
            if hold.cause is Cause.WOULD_RETURN and tolerated(_CORDON, pod.shape.tolerations):
                flag = "it tolerates a cordon"
            detail = f"{hold.detail}; {flag}" if flag and pod.key != drain.own_pod else hold.detail
            return hold.cause, detail, _may_pass(hold, pod, state, workloads)
        return MOVING, "its move has not been made yet", True

    return sorted(Remaining(pod.key, pod.node, *why(pod)) for pod in drain.pods(state))


def _may_pass(hold: Hold, pod: Pod, state: ClusterState, workloads: Workloads) -> bool:
    """Whether a hold may end by itself, so that a drain does well to wait."""
    if hold.cause in (Cause.PROTECTED, Cause.PAUSED, Cause.BACKOFF, Cause.BRAKED):
        return False
    if hold.cause is Cause.NO_ROOM and any(awaited_replacements(state)):
        return True
    workload = workloads.of(pod)
    unsettled = workload is not None and (workload.rolling or workload.ready < workload.size)
    lagging = any(it.stale or it.healthy < it.desired_healthy for it in state.budgets_of(pod.shape))
    # A process may have died in mid-move, or an outage may wait for an autoscaler's new node.
    unended = any(
        it.workload == hold.workload or (hold.cause is Cause.OUTAGE and it.outage)
        for it in journal_of(state).moves
        if it.is_open and not it.fate.missed
    )
    return unsettled or lagging or unended or hold.cause is Cause.REFUSED
