"""From a state, a policy and a clock to a Plan."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from restow._cluster.columns import Vector
from restow._cluster.placement import STEERING_TAINT
from restow._cluster.quantity import CPU, MEMORY, PODS
from restow._cluster.state import ClusterState
from restow._planning.cycle import Cycle, Progress
from restow._planning.duration import RunEstimate
from restow._planning.fences.life import put_up
from restow._planning.landing.pending import book_pending, left_pending
from restow._planning.plan import FenceChange, Move, Notice, Plan
from restow._planning.validator import Booking, assume_landed
from restow._policy.model import Policy
from restow._scheduler_model.profiles import Schedulers
from restow._strategies.framework.proposals import Band, Emptied, Kept, Placed
from restow._strategies.framework.strategy import Strategy

# A budget of one at a time over thousands of replicas would outlast any cycle.
MOST_WAVES = 200


class AssumingExecutor:
    """The executor of a plan. It takes each move to end well, and leaves it in the state."""

    def __init__(self, cycle: Cycle) -> None:
        self.moves: list[Move] = []
        self._cycle, self._facts, self._memory = cycle, cycle.facts, cycle.memory
        self._estimate = RunEstimate(cycle.facts)
        self._schedule()

    def batch_size(self) -> None:
        return None

    def carry_out(self, bookings: Sequence[Booking]) -> bool:
        self._fence(self._cycle.fence_changes)
        if not bookings:
            return False
        self._estimate.add_wave(bookings)
        for booking in bookings:
            self.moves.append(booking.move)
            self._memory.made(booking.move)
            for pod in filter(None, (booking.pod, assume_landed(self._facts, booking))):
                self._memory.parking.retire(pod)
        self._schedule()
        if self._memory.waves < MOST_WAVES:
            return True
        message = f"the plan stops after {MOST_WAVES} waves; the next cycle goes on from there"
        self._memory.notices[Notice("TooManyWaves", message)] = None
        return False

    def finish(self) -> None:
        self._fence(self._cycle.review_fences(ending=True))
        self._schedule()
        if notice := self._estimate.notice():
            self._memory.notices[notice] = None

    def _fence(self, changes: Mapping[str, FenceChange]) -> None:
        put_up(self._facts.state, ((name, change.fence) for name, change in changes.items()))

    def _schedule(self) -> None:
        for pod in book_pending(self._facts.state, self._facts.schedulers, guess=False):
            self._memory.leave_alone(pod)


def make_plan(
    state: ClusterState,
    policy: Policy[Strategy],
    schedulers: Schedulers,
    now: float,
    *,
    own_pod: str | None = None,
    progress: Progress | None = None,
) -> Plan:
    """The state is left as it was."""
    with state.trial():
        return _plan(
            state, Cycle(state, policy, schedulers, now, own_pod=own_pod), schedulers, now, progress
        )


def play_cycle(
    state: ClusterState,
    policy: Policy[Strategy],
    schedulers: Schedulers,
    now: float,
    *,
    progress: Progress | None = None,
) -> Plan:
    """The moves stay in the state, and their replacements become pods like any other."""
    plan = _plan(state, Cycle(state, policy, schedulers, now), schedulers, now, progress)
    for pod in [pod for pod in state.pods() if pod.planned]:
        running = bool(pod.node)
        state.put(
            "Pod",
            replace(
                pod,
                planned=False,
                uid=f"{pod.key}@{now}",
                phase="Running" if running else "Pending",
                ready=running,
                started=now if running else None,
            ),
        )
    return plan


def bands(state: ClusterState, policy: Policy[Strategy], now: float) -> tuple[Band, ...]:
    """How the policy's utilization strategies class the nodes."""
    return Cycle(state, policy, Schedulers.default(), now).bands()


def _plan(
    state: ClusterState, cycle: Cycle, schedulers: Schedulers, now: float, progress: Progress | None
) -> Plan:
    before, pod_count = requested(state), sum(1 for _ in state.pods())
    assumptions = tuple(schedulers.assumptions(state))
    if not cycle.facts.policy.settings.by_hand:
        steer(state, cycle.nodes_to_steer_from())
    executor = AssumingExecutor(cycle)
    cycle.play(executor, progress and (lambda count: progress(len(executor.moves) + count)))
    executor.finish()
    results = cycle.results()
    return Plan(
        as_of=now,
        assumptions=assumptions,
        moves=tuple(executor.moves),
        holds=cycle.memory.holds(),
        warnings=tuple(cycle.memory.notices),
        nodes=state.nodes,
        pod_count=pod_count,
        before=before,
        after=requested(state, tuple(before)),
        bands=cycle.bands(),
        strategy_seconds=cycle.memory.strategy_seconds,
        emptied=tuple(each for each in results if isinstance(each, Emptied)),
        kept=tuple(each for each in results if isinstance(each, Kept)),
        placed=tuple(each for each in results if isinstance(each, Placed)),
        pending=left_pending(state, schedulers, (move.pod for move in executor.moves)),
        namespaces=namespaces(state),
    )


def requested(state: ClusterState, resources: tuple[str, ...] = ()) -> dict[str, Vector]:
    live = state.occupancy.live
    in_use = sorted(name for name, column in live.items() if column.any())
    return {name: live[name].copy() for name in resources or (CPU, MEMORY, PODS, *in_use)}


def namespaces(state: ClusterState) -> tuple[str, ...]:
    return tuple(sorted({cohort.shape.namespace for cohort in state.cohorts}))


def steered_nodes(state: ClusterState) -> set[str]:
    return {node.name for node in state.nodes.records if STEERING_TAINT in node.taints}


def steer(state: ClusterState, hot: set[str]) -> None:
    """Predict with the steering taint where a run would put it: on exactly these nodes."""
    nodes = state.nodes
    for name in hot ^ steered_nodes(state):
        node = nodes.records[nodes.index[name]]
        taints = [each for each in node.taints if each != STEERING_TAINT]
        state.put("Node", replace(node, taints=(*taints, *[STEERING_TAINT] * (name in hot))))
