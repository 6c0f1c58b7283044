"""A drain as the planner sees it: one strategy under a policy of its own, and what it leaves."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, Final, Literal, NamedTuple

from msgspec.structs import replace

from restow._base.clock import format_time
from restow._cluster.node_names import all_named
from restow._cluster.placement import Taint, tolerated
from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._planning.gates.restraint import pause_or_window
from restow._planning.landing.comeback import comeback_of, is_recreated, moved_by_webhook
from restow._planning.plan import Cause, Hold, Notice, Plan
from restow._planning.planner import make_plan
from restow._planning.workloads import Workloads
from restow._policy.args import Duration
from restow._policy.evictor import DefaultEvictor
from restow._policy.model import Policy, PolicyProfile
from restow._policy.settings import Settings
from restow._scheduler_model.profiles import Schedulers
from restow._stored.config_map import BACKOFF_KEY, PLACE, journal_of
from restow._stored.journal import MoveRecord
from restow._strategies.framework.proposals import Complaint, Concern
from restow._strategies.framework.strategy import Strategy
from restow._strategies.framework.view import View

# Causes of a pod that is left, besides those of a hold.
RUNNING: Final = "Running"
STOPPING: Final = "Stopping"
MOVING: Final = "Moving"
NODE_NOT_READY: Final = "NodeNotReady"

_CORDON: Final = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")
_FLAGS: Final = {
    "startFirst": "--start-first=when-needed moves it",
    "maxOutages": "see --max-outages",
    Cause.NO_ROOM: "with --allow-pending its replacement waits for a new node",
    Cause.PROTECTED: "--force evicts it",
    Cause.NOT_REPLACED: "--force evicts it",
    Cause.UNPREDICTABLE: "--force evicts it",
    Cause.BACKOFF: f"removing {BACKOFF_KEY} from {PLACE} lifts that",
    Cause.BRAKED: "restow resume lifts the brake",
}


class Drain(Strategy, frozen=True, kw_only=True):
    """Move every pod off these nodes. Each is a move of its own: a node half emptied is a gain."""

    extension_point = "deschedule"

    nodes: tuple[str, ...] = ()
    force: bool = False
    delete_emptydir_data: bool = False
    time_is_up: bool = False  # so with `force`, pods that run once are waited for no longer
    own_pod: str | None = None

    def complaints(self, view: View) -> Iterator[Complaint]:
        state = view.state
        others = ~state.nodes.named(self.nodes)
        pods = view.in_order(view.among(self.pods(state)))
        # The largest first, before small pods have taken the few gaps that they would fit.
        for pod in sorted(pods, key=lambda pod: -_largest_share(pod, state)):
            if not self.spares(pod, state):
                yield Complaint(
                    pod,
                    f"{pod.node} is being drained",
                    Concern.HARD_RULE,
                    cured_on=others,
                    uncured="which is being drained too",
                    needs_fit=self.force and is_recreated(pod, state),
                    forced=self.force and pod.key != self.own_pod,
                )

    def pods(self, state: ClusterState) -> Iterator[Pod]:
        """Those that would be lost with their node. A finished pod has nothing left to lose."""
        pods = (pod for name in self.nodes for pod in state.pods_on(name) if not pod.finished)
        return (pod for pod in pods if not pod.shape.goes_with_node)

    def spares(self, pod: Pod, state: ClusterState) -> tuple[str, str] | None:
        """The cause and the reason for which a pod is not even offered to the gates."""
        migrates = moved_by_webhook(pod, state)
        runs_once = not migrates and (pod.shape.runs_once or comeback_of(pod, state).runs_once)
        keeps_data = pod.shape.volumes.has_empty_dir and not (self.delete_emptydir_data or migrates)
        if runs_once and (keeps_data or not (self.force and self.time_is_up)):
            return RUNNING, "it runs once, and has not finished"
        if keeps_data:
            return Cause.PROTECTED, "it would lose its emptyDir; --delete-emptydir-data evicts it"
        return None


def _largest_share(pod: Pod, state: ClusterState) -> float:
    """Of its node, by whichever resource it asks most of."""
    room = state.nodes.records[state.nodes.index[pod.node]].allocatable
    asked = pod.shape.requests.items()
    return max((amount / room[name] for name, amount in asked if room.get(name)), default=0)


class _ByHand(Settings, frozen=True, kw_only=True):
    by_hand: ClassVar[bool] = True


@dataclass(frozen=True, slots=True, kw_only=True)
class DrainRequest:
    """What a person has asked for. Each of `nodes` is a name, several, or a selector."""

    nodes: tuple[str, ...]
    force: bool = False
    delete_emptydir_data: bool = False
    start_first: Literal["Never", "WhenNeeded", "Always"] = "WhenNeeded"
    max_outages: int | None = None
    allow_pending: bool = False
    timeout: float = 0  # 0 is none

    def strategy(self, state: ClusterState, own_pod: str | None = None) -> Drain:
        return Drain(
            nodes=tuple(all_named(state.nodes, self.nodes)),
            force=self.force,
            delete_emptydir_data=self.delete_emptydir_data,
            own_pod=own_pod,
        )

    def policy(self, drain: Drain, seconds: float = 600) -> Policy[Strategy]:
        """As for kubectl, no namespace, priority or annotation for an autoscaler protects."""
        evictor = DefaultEvictor(evict_local_storage_pods=True, evict_system_critical_pods=True)
        settings = _ByHand(
            protected_namespaces=(),
            honor_autoscaler_annotations=False,
            start_first=self.start_first,
            max_outages=self.max_outages,
            allow_pending=self.allow_pending,
            cycle_timeout=Duration(seconds),
        )
        return Policy((PolicyProfile("drain", evictor, deschedule=(drain,)),), settings=settings)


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
    """`ended` is `emptied`, `stuck`, `timed out`, `uncordoned` or `interrupted`."""

    nodes: tuple[str, ...]
    ended: str
    left: tuple[Remaining, ...]
    moves: tuple[MoveRecord, ...]
    seconds: float


def rehearse(
    request: DrainRequest,
    state: ClusterState,
    schedulers: Schedulers,
    now: float,
    own_pod: str | None = None,
) -> Rehearsal:
    """The state is left as it was."""
    drain = request.strategy(state, own_pod)
    with state.trial():
        for node in [state.nodes.records[state.nodes.index[name]] for name in drain.nodes]:
            state.put("Node", replace(node, unschedulable=True))
        plan = make_plan(state, request.policy(drain), schedulers, now, own_pod=own_pod)
    moving = {move.pod.key for move in plan.moves}
    left = [it for it in remaining(drain, state, plan.holds) if it.pod not in moving]
    awaited = tuple(it for it in left if it.cause in (RUNNING, STOPPING, MOVING))
    stuck = tuple(it for it in left if it.cause not in (RUNNING, STOPPING, MOVING))
    warnings = (*_overruled(drain, state, now), *plan.warnings)
    return Rehearsal(drain.nodes, plan, awaited, stuck, warnings)


def _overruled(drain: Drain, state: ClusterState, now: float) -> Iterator[Notice]:
    """What would stop the rebalancer. Of its windows, only its last cycle's word is known."""
    namespaces = sorted({pod.namespace for pod in drain.pods(state)})
    pauses = (pause_or_window(state, Settings(), now, each) for each in namespaces)
    for pause in dict.fromkeys(filter(None, pauses)):
        yield Notice(Cause.PAUSED, f"{pause.detail}; a drain goes ahead all the same")
    last = journal_of(state).last_cycle
    if last and last.window_opens and last.window_opens > now:
        opens = format_time(last.window_opens)
        yield Notice(
            Cause.WINDOW, f"no window opens until {opens}; a drain goes ahead all the same"
        )


def remaining(drain: Drain, state: ClusterState, holds: Iterable[Hold]) -> list[Remaining]:
    held, workloads = {hold.pod.key: hold for hold in holds}, Workloads(state)

    def why(pod: Pod) -> tuple[str, str, bool]:
        at = state.nodes.index.get(pod.node)
        if at is None or not state.nodes.ready[at]:
            return NODE_NOT_READY, "no kubelet would stop it; Kubernetes evicts it in time", False
        if pod.terminating:
            return STOPPING, "it is being deleted, and has not stopped yet", True
        if spared := drain.spares(pod, state):
            return *spared, spared[0] == RUNNING
        if hold := held.get(pod.key):
            flag = None if pod.problem else _FLAGS.get(hold.setting) or _FLAGS.get(hold.cause)
            if hold.cause is Cause.WOULD_RETURN and tolerated(_CORDON, pod.shape.tolerations):
                flag = "it tolerates a cordon"
            detail = f"{hold.detail}; {flag}" if flag and pod.key != drain.own_pod else hold.detail
            return hold.cause, detail, _may_pass(hold, pod, state, workloads)
        return MOVING, "its move has not been made yet", True

    return sorted(Remaining(pod.key, pod.node, *why(pod)) for pod in drain.pods(state))


def _may_pass(hold: Hold, pod: Pod, state: ClusterState, workloads: Workloads) -> bool:
    if hold.cause in (Cause.PROTECTED, Cause.BACKOFF, Cause.BRAKED):
        return False
    workload = workloads.of(pod)
    unsettled = workload is not None and (workload.rolling or workload.ready < workload.size)
    lagging = any(it.stale or it.healthy < it.desired_healthy for it in state.budgets_of(pod.shape))
    # Such as the move of a process that died, or an outage that waits for an autoscaler's node.
    unended = any(
        it.workload == hold.workload or (hold.cause is Cause.OUTAGE and it.outage)
        for it in journal_of(state).moves
        if it.is_open and not it.fate.missed
    )
    return unsettled or lagging or unended or hold.cause is Cause.REFUSED
