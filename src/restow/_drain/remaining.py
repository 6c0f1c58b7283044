"""List the pods that are still on drained nodes, why each stays, and which flag would move it."""

from collections.abc import Iterable
from typing import Final, NamedTuple

from restow._cluster.placement import Taint, tolerated
from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._drain.strategy import MOVING, RUNNING, Drain
from restow._planning.fences.gate import ANOTHERS_FENCE
from restow._planning.landing.replacement import replacement_of
from restow._planning.operators import lifted_by_cordon
from restow._planning.plan import Cause, Hold
from restow._planning.probation import PROBATION
from restow._planning.reservations import awaited_replacements
from restow._planning.workloads import Workloads
from restow._scheduler_model.placing import Placer
from restow._scheduler_model.profiles import Schedulers
from restow._stored.config_map import BACKOFF_KEY, PLACE, journal_of
from restow._stored.release import release_of

# These are why a pod stays, besides the causes that the planner gives.
STOPPING: Final = "Stopping"
NODE_NOT_READY: Final = "NodeNotReady"
WAITING: Final = "NodeNotBegun"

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
    pod: str
    node: str
    cause: str
    detail: str
    passing: bool = False  # waiting may be enough

    @property
    def goes_by_itself(self) -> bool:
        return self.cause in (RUNNING, STOPPING, MOVING)


def remaining(
    drain: Drain, state: ClusterState, holds: Iterable[Hold], schedulers: Schedulers, now: float
) -> list[Remaining]:
    held, workloads = {hold.pod.key: hold for hold in holds}, Workloads(state)

    def fits_only_later_nodes(pod: Pod) -> bool:
        with state.trial():
            state.set_terminating(pod)
            fits = Placer(schedulers).try_place(replacement_of(pod, state, now), state).feasible
        return bool(drain.later) and not (fits & ~state.nodes.named(drain.later)).any()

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
            if hold.cause is Cause.NO_GAIN and fits_only_later_nodes(pod):
                return Cause.NO_ROOM, "it fits only nodes that are to be drained too", False
            flag = None if pod.problem else _FLAGS.get(hold.setting) or _FLAGS.get(hold.cause)
            if hold.cause is Cause.NO_ROOM and drain.may_pend:
                flag = "a workload's only pod may wait for a node only if it starts first"
            if hold.cause is Cause.WOULD_RETURN and tolerated(_CORDON, pod.shape.tolerations):
                flag = "it tolerates a cordon"
            helps = flag and pod.key != drain.request.own_pod
            detail = f"{hold.detail}; {flag}" if helps else hold.detail
            return hold.cause, detail, _may_pass(hold, pod, state, workloads)
        return MOVING, "its move has not been made yet", True

    pods = (pod for pod in drain.pods(state) if not drain.gives_up_on(pod, now))
    return sorted(Remaining(pod.lineage, pod.node, *why(pod)) for pod in pods)


def _may_pass(hold: Hold, pod: Pod, state: ClusterState, workloads: Workloads) -> bool:
    """Whether a hold may end by itself, so that a drain does well to wait."""
    if hold.cause in (Cause.PROTECTED, Cause.PAUSED, Cause.BACKOFF, Cause.BRAKED):
        return False
    if hold.setting in (ANOTHERS_FENCE, PROBATION):
        return True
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
