"""Send a batch's moves one by one, and tell the planner what came of each."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Final, Self

from restow._base import log
from restow._base.errors import RestowError
from restow._cluster.node import Node
from restow._cluster.pod import Pod
from restow._cluster.records import Budget
from restow._cluster.state import ClusterState
from restow._kube.cache import Change, WatchCache
from restow._kube.errors import NoPermissionError, StoppedError
from restow._kube.eviction import NO_RIGHT_TO_EVICT, Outcome, check_right_to_evict
from restow._kube.feed import Key
from restow._planning.booking import Booking
from restow._planning.gates.start_first import refused_notice
from restow._planning.memory import Memory
from restow._planning.plan import Cause, Move, Refusal
from restow._rebalancer.announcer import Announcer
from restow._rebalancer.moves.tracker import MoveTracker
from restow._rebalancer.phases import Attempt, Phase
from restow._rebalancer.run import Run
from restow._stored.journal import MoveRecord

# After this many refusals, the rest of a workload would most likely be refused too.
_MOST_REFUSALS: Final = 3
_MOST_FAILURES_IN_A_ROW: Final = 3
_MOST_STALE_PLANS: Final = 3
_PAUSE_SECONDS: Final = 2
_CAUSES: Final = {Outcome.BUDGET: Cause.DISRUPTION_BUDGET, Outcome.WOULD_SHUT_DOWN: Cause.PROTECTED}
_STALE: Final = Refusal(Cause.REFUSED, "its move was out of date each time that it was planned")


class Batch:
    """Inside a `with` block, a batch watches for the changes that would invalidate its moves."""

    def __init__(self, cache: WatchCache, bookings: Sequence[Booking]) -> None:
        self._cache, self._breaks = cache, cache.breaks
        self._state = state = cache.state
        self._nodes = {name: _node(state, name) for each in bookings for name in _nodes_of(each)}
        owners = {owner for each in bookings if (owner := each.pod.shape.owner)}
        siblings = (pod for owner in owners for pod in state.matching(owner))
        self._serving = {(it.namespace, it.name): it for it in siblings if it.ready and it.live}
        self._invalid: set[object] = set()  # owners and nodes whose further moves need a new plan
        self.reached_server = False
        self.sent: list[Pod] = []
        self._budgets: dict[Key, Budget] = {
            (budget.namespace, budget.name): budget
            for each in bookings
            for budget in state.budgets_of(each.pod.shape)
        }

    def __enter__(self) -> Self:
        self._cache.listeners.append(self._notice)
        return self

    def __exit__(self, *_: object) -> None:
        self._cache.listeners.remove(self._notice)

    def still_stands(self, booking: Booking) -> bool:
        """Whether nothing that the move was planned on has changed. If not, it is planned anew."""
        planned, pod = booking.pod, self._state.current(booking.pod)
        if pod is None or pod.terminating or self._cache.breaks != self._breaks:
            return False
        return (
            (pod.node, pod.phase, pod.ready) == (planned.node, planned.phase, planned.ready)
            and pod.shape == planned.shape
            and self._invalid.isdisjoint((pod.shape.owner or pod.uid, pod.node))
            and all(_node(self._state, name) == self._nodes[name] for name in _nodes_of(booking))
        )

    def made(self, pod: Pod) -> None:
        self._serving.pop((pod.namespace, pod.name), None)
        self.sent.append(pod)

    def fell_through(self, pod: Pod) -> None:
        """Invalidate the later moves of the pod's workload and node, which counted on this one."""
        self._invalid.update((pod.shape.owner or pod.uid, pod.node))

    def budgets_agree(self, replaced: set[str]) -> bool:
        """Whether each budget counts the replacements of the pods with these UIDs."""
        lost: dict[Key, int] = defaultdict(int)
        for pod in self.sent:
            for budget in self._state.budgets_of(pod.shape):
                lost[budget.namespace, budget.name] += pod.ready and pod.uid not in replaced
                if budget.stale or pod.name in budget.disrupted_pods:
                    return False
        return all(
            latest.healthy >= self._budgets[key].healthy - count
            for key, count in lost.items()
            if key in self._budgets
            and (latest := self._state.get("PodDisruptionBudget", Budget, *key))
        )

    def _notice(self, change: Change) -> None:
        served = change.kind == "Pod" and self._serving.get((change.namespace, change.name))
        pod = change.record if isinstance(change.record, Pod) else None
        if served and not (pod and pod.uid == served.uid and pod.ready and pod.live):
            self._invalid.add(served.shape.owner)


def _nodes_of(booking: Booking) -> list[str]:
    fenced = (name for name, _ in booking.move.fences)
    return [name for name in (booking.pod.node, booking.move.booked_on, *fenced) if name]


def _node(state: ClusterState, name: str) -> Node | None:
    return state.get("Node", Node, "", name)


class Sender:
    """Sends moves, and asks `may_move` before each request, since a pause can begin at any time."""

    def __init__(
        self,
        run: Run,
        memory: Memory,
        announcer: Announcer,
        tracker: MoveTracker,
        may_move: Callable[[Pod], bool],
    ) -> None:
        self._run, self._memory, self._announcer = run, memory, announcer
        self._tracker, self._may_move = tracker, may_move
        pods = run.cache.state.pods()
        self._may_evict_anywhere = check_right_to_evict(run.client, pods, run.may_act)
        self._refusals: Counter[str] = Counter()  # by workload
        self._stale_plans: Counter[str] = Counter()  # by the pod's UID
        self._failures_in_a_row: list[str] = []

    def send(self, bookings: Sequence[Booking]) -> Batch:
        """Start these moves. They are journalled first, so that a crash leaves none unknown."""
        journal = self._run.journal
        unmade = {record.pod.uid: record for record in self._tracker.record(bookings)}
        with Batch(self._run.cache, bookings) as batch:
            try:
                for booking in bookings if self._store_journal() else ():
                    attempt = self._start(batch, booking, unmade[booking.pod.uid])
                    if attempt and attempt.tracked:
                        del unmade[booking.pod.uid]
                    if not self._note(batch, booking, attempt):
                        break
            finally:
                journal.strike(*unmade.values())
        return batch

    def slow_down(self, batch: Batch, bookings: Sequence[Booking]) -> None:
        """Pause after a batch that failed or sent no request, so that a cycle never spins."""
        setbacks = len(self._failures_in_a_row)
        if setbacks >= _MOST_FAILURES_IN_A_ROW:
            raise RestowError(f"evictions keep failing: {self._failures_in_a_row[-1]}")
        if not batch.reached_server:
            # One stale plan is normal. More suggest a strategy that holds on to an old Pod.
            self._stale_plans.update(each.pod.uid for each in bookings)
            setbacks += any(self._stale_plans[each.pod.uid] > 1 for each in bookings)
            if self._stale_plans[(first := bookings[0]).pod.uid] >= _MOST_STALE_PLANS:
                self._memory.refused(first.move, first.pod, _STALE)
        if setbacks:
            self._run.idle(setbacks * _PAUSE_SECONDS)

    def _store_journal(self) -> bool:
        """Write the journal. Return False if it has another process's new moves, or is lost."""
        stored = self._run.journal.stored
        known, doubted = {record.id for record in stored.journal.moves}, bool(stored.doubt)
        self._run.journal.sync()
        return all(it.id in known for it in stored.journal.moves) and (doubted or not stored.doubt)

    def _start(self, batch: Batch, booking: Booking, record: MoveRecord) -> Attempt | None:
        """Start one move, or return None if the cluster, the time or the policy has changed."""

        def still_wanted() -> bool:
            self._run.catch_up()
            return self._may_move(booking.pod) and batch.still_stands(booking)

        try:
            return self._tracker.start(booking, record, still_wanted) if still_wanted() else None
        except StoppedError:
            if self._run.may_act():
                return None
            raise

    def _note(self, batch: Batch, booking: Booking, attempt: Attempt | None) -> bool:
        """Enter an attempt in the planner's memory, and say whether the batch may go on."""
        move, pod = booking.move, booking.pod
        if attempt and attempt.tracked and attempt.tracked.phase is Phase.SCHEDULING:
            batch.made(pod)
        else:
            batch.fell_through(pod)
        if attempt is None:
            log.info("Planning the move again", v=3, pod=pod.key)
            return True
        batch.reached_server = True
        if attempt.outcome in (Outcome.UNKNOWN, Outcome.UNAVAILABLE):
            self._failed(move, pod, attempt)
            return False
        self._failures_in_a_row.clear()
        if attempt.outcome in (Outcome.EVICTED, Outcome.RELEASED, Outcome.BACKGROUND):
            self._memory.made(move)
            self._memory.leave_alone(pod)
        elif attempt.outcome is Outcome.GONE:
            log.info("Pod is already gone", v=1, pod=pod.key)
            gone = Refusal(Cause.REFUSED, "it was gone before its eviction")
            self._memory.refused(move, pod, gone)
        elif attempt.no_release_in is not None:
            # The next plan has the move as an ordinary eviction, if the gates allow that.
            self._memory.no_release[attempt.no_release_in] = attempt.message
            self._announcer.warnings([refused_notice(attempt.message)])
        else:
            self._refused(move, pod, attempt)
        return True

    def _failed(self, move: Move, pod: Pod, attempt: Attempt) -> None:
        self._failures_in_a_row.append(attempt.message)
        if attempt.outcome is Outcome.UNAVAILABLE:
            self._announcer.failure(move, attempt.message)
            return
        detail = f"the eviction may or may not have happened: {attempt.message}"
        self._announcer.failure(move, detail)
        self._memory.count(move)
        self._memory.refused(move, pod, Refusal(Cause.REFUSED, detail))
        self._halt(move, Refusal(Cause.PACE, f"the eviction of {pod.name} may have happened"))

    def _refused(self, move: Move, pod: Pod, attempt: Attempt) -> None:
        forbidden, why = attempt.outcome is Outcome.FORBIDDEN, attempt.message
        self._announcer.failure(move, why)
        if forbidden and self._may_evict_anywhere:
            raise NoPermissionError(f"{NO_RIGHT_TO_EVICT} ({why})")
        if attempt.tracked:  # A webhook may move the pod all the same, so the limits count it.
            self._memory.count(move)
        cause = _CAUSES.get(attempt.outcome, Cause.REFUSED)
        self._memory.refused(move, pod, Refusal(cause, why))
        self._refusals[move.workload or ""] += 1
        if forbidden or self._refusals[move.workload or ""] >= _MOST_REFUSALS:
            self._halt(move, Refusal(cause, why))

    def _halt(self, move: Move, refusal: Refusal) -> None:
        if move.workload:
            self._memory.halted[move.workload] = refusal
