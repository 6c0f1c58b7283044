"""Make a Plan from a state, a policy and a time, by playing a cycle in which all ends well."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from restow._cluster.columns import Vector
from restow._cluster.placement import STEERING_TAINT
from restow._cluster.quantity import CPU, MEMORY, PODS
from restow._cluster.state import ClusterState
from restow._planning.batches import LARGEST_BATCH
from restow._planning.booking import Booking, assume_ended
from restow._planning.cycle import Cycle
from restow._planning.duration import RunEstimate
from restow._planning.fences.life import put_up
from restow._planning.gates.budgets import recount_budgets
from restow._planning.gates.start_first import start_first_assumptions
from restow._planning.landing.pending import book_pending, left_pending
from restow._planning.options import USUAL_OPTIONS, PlanOptions
from restow._planning.plan import FenceChange, Move, Notice, Plan
from restow._planning.under_way import assumed_migrations
from restow._planning.workloads import workload_key
from restow._policy.model import Policy
from restow._scheduler_model.profiles import Schedulers
from restow._strategies.framework.proposals import Band, Emptied, Kept, Outlook, Placed
from restow._strategies.framework.strategy import Strategy


class AssumingExecutor:
    """The executor of a plan. It takes each move to end well, and leaves it in the state."""

    def __init__(self, cycle: Cycle) -> None:
        self.moves: list[Move] = []
        self._cycle, self._facts, self._memory = cycle, cycle.facts, cycle.memory
        self._estimate, self._trust = RunEstimate(cycle.facts), 1
        self._schedule()

    def batch_size(self) -> int:
        return min(self._trust, LARGEST_BATCH)

    def carry_out(self, bookings: Sequence[Booking]) -> bool:
        self._fence(self._cycle.fence_changes)
        if not bookings:
            return self._cycle.assume_awaited_arrive() or self._await_probation()
        self._estimate.add_batch(bookings)
        for booking in bookings:
            self.moves.append(move := booking.move)
            self._memory.made(move)
            assume_ended(self._facts, booking)
            self._trust += move.pod.ready and move.booked_on is not None
            if move.outage and move.workload and not move.booked_on:
                self._memory.left_down.add(move.workload)
        self._schedule()
        most = self._cycle.options.max_waves
        if most is None or self._memory.waves < most or not self._cycle.wave_is_over:
            return True
        message = f"the plan stops after {most} waves; the next cycle goes on from there"
        self._memory.notices[Notice("TooManyWaves", message)] = None
        return False

    def finish(self) -> None:
        self._fence(self._cycle.review_fences(ending=True))
        self._schedule()
        if notice := self._estimate.notice():
            self._memory.notices[notice] = None

    def _await_probation(self) -> bool:
        if ended := self._cycle.assume_probation_ends():
            self._estimate.await_probation()
        return ended

    def _fence(self, changes: Mapping[str, FenceChange]) -> None:
        put_up(self._facts.state, ((name, change.fence) for name, change in changes.items()))

    def _schedule(self) -> None:
        """Let the scheduler place what waits. A replacement that gets a node becomes Ready."""
        facts = self._facts
        for pod in book_pending(facts.state, facts.schedulers, guess=False):
            self._memory.leave_alone(pod)
            if pod.planned and (workload := facts.workloads.of(pod)):
                facts.state.put("Pod", replace(pod, phase="Running", ready=True))
                recount_budgets(facts.state, pod.shape, 1)
                facts.workloads.changed(workload.key)
                self._memory.left_down.discard(workload.key)


def make_plan(
    state: ClusterState,
    policy: Policy[Strategy],
    schedulers: Schedulers,
    now: float,
    options: PlanOptions = USUAL_OPTIONS,
) -> Plan:
    """Plan one cycle. The state is left as it was."""
    with state.trial():
        return _plan(Cycle(state, policy, schedulers, now, options))


def make_last_plan(
    state: ClusterState,
    policy: Policy[Strategy],
    schedulers: Schedulers,
    now: float,
    options: PlanOptions = USUAL_OPTIONS,
) -> Plan:
    """Like `make_plan`, but quicker: it undoes nothing, so the state can't be used again."""
    return _plan(Cycle(state, policy, schedulers, now, options))


def play_cycle(
    state: ClusterState,
    policy: Policy[Strategy],
    schedulers: Schedulers,
    now: float,
    options: PlanOptions = USUAL_OPTIONS,
) -> Plan:
    """Plan one cycle and leave its moves in the state. The replacements become ordinary pods."""
    plan = _plan(Cycle(state, policy, schedulers, now, options))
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
    """Return how the policy's utilization strategies class the nodes."""
    return Cycle(state, policy, Schedulers.default(), now).bands()


def _plan(cycle: Cycle) -> Plan:
    state, schedulers = cycle.facts.state, cycle.facts.schedulers
    before, pod_count = requested(state), sum(1 for _ in state.pods())
    assumptions = tuple(schedulers.assumptions(state))
    if cycle.options.manages_taints:
        steer(state, cycle.nodes_to_steer_from())
    executor = AssumingExecutor(cycle)
    if cycle.options.weighs_zone_loss:
        cycle.note_start()
    cycle.play(executor)
    executor.finish()
    results = cycle.results()
    keys = (each.pod for each in results if isinstance(each, Kept | Placed) and each.pod)
    named = (state.pod(*key.split("/", 1)) for key in keys)
    return Plan(
        as_of=cycle.facts.now,
        assumptions=(*assumptions, *start_first_assumptions(state, executor.moves)),
        moves=tuple(executor.moves),
        holds=cycle.memory.holds(),
        warnings=(*cycle.memory.notices, *assumed_migrations(executor.moves)),
        nodes=state.nodes,
        pod_count=pod_count,
        before=before,
        after=requested(state, tuple(before)),
        bands=cycle.bands(),
        strategy_seconds=cycle.memory.strategy_seconds,
        emptied=tuple(each for each in results if isinstance(each, Emptied)),
        kept=tuple(each for each in results if isinstance(each, Kept)),
        outlook=_summed([each for each in results if isinstance(each, Outlook)]),
        placed=tuple(each for each in results if isinstance(each, Placed)),
        pending=left_pending(state, schedulers, (move.pod for move in executor.moves)),
        namespaces=namespaces(state),
        workloads=workload_keys(state),
        owners={pod.key: workload_key(state, pod.shape) for pod in named if pod},
    )


def _summed(outlooks: Sequence[Outlook]) -> Outlook | None:
    """Add up the outlooks of several profiles."""
    share, later = sum(it.share for it in outlooks), tuple(n for it in outlooks for n in it.later)
    return outlooks[0]._replace(share=share, later=later) if outlooks else None


def requested(state: ClusterState, resources: tuple[str, ...] = ()) -> dict[str, Vector]:
    """Copy each node's requests, without those of terminating pods, by resource."""
    live = state.occupancy.live
    in_use = sorted(name for name, column in live.items() if column.any())
    return {name: live[name].copy() for name in resources or (CPU, MEMORY, PODS, *in_use)}


def namespaces(state: ClusterState) -> tuple[str, ...]:
    return tuple(sorted({cohort.shape.namespace for cohort in state.cohorts}))


def workload_keys(state: ClusterState) -> tuple[str, ...]:
    return tuple(sorted({workload_key(state, each.shape) or "" for each in state.cohorts} - {""}))


def steered_nodes(state: ClusterState) -> set[str]:
    return {node.name for node in state.nodes.records if STEERING_TAINT in node.taints}


def steer(state: ClusterState, hot: set[str]) -> None:
    """Put the steering taint on exactly the `hot` nodes of the state, as a run would."""
    nodes = state.nodes
    for name in hot ^ steered_nodes(state):
        node = nodes.records[nodes.index[name]]
        taints = [each for each in node.taints if each != STEERING_TAINT]
        state.put("Node", replace(node, taints=(*taints, *[STEERING_TAINT] * (name in hot))))
