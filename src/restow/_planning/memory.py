"""All that one cycle remembers from wave to wave."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from restow._cluster.pod import Pod, PodRef
from restow._cluster.state import ClusterState
from restow._planning.plan import Author, FenceChange, Hold, Move, Notice, Refusal
from restow._planning.probation import Probation
from restow._planning.waiting import Waiting
from restow._planning.workloads import workload_key
from restow._strategies.framework.proposals import Goal


class Ledger:
    """A set of counters whose changes a trial undoes along with the state's."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._counts: dict[Hashable, int] = {}

    def __getitem__(self, key: Hashable) -> int:
        return self._counts.get(key, 0)

    def add(self, *keys: Hashable) -> None:
        counts = self._counts
        for key in keys:
            counts[key] = counts.get(key, 0) + 1
        self._state.on_rollback(Ledger._subtract, self, keys)

    def clear(self) -> None:
        self._state.assign(self, "_counts", {})

    def _subtract(self, keys: tuple[Hashable, ...]) -> None:
        counts = self._counts
        for key in keys:
            if count := counts.pop(key) - 1:
                counts[key] = count


class Held(NamedTuple):
    """A refused complaint. It becomes a `Hold` if no later wave moves the pod."""

    by: Author
    reason: str
    refusal: Refusal
    pod: Pod


class Memory:
    def __init__(self, state: ClusterState, holder: str = "") -> None:
        self._state = state
        self.holder = holder  # the name on this process's fences
        self.waves = self.batches = 0
        self.spent = Ledger(state)  # the moves that count against the policy's limits
        self.left: dict[str, list[str]] = {}  # by workload, the nodes that its pods have left
        self.moved: set[Pod] = set()  # the pods of the moves that have been made
        self.left_down: set[str] = set()  # workloads that a plan leaves with only Pending pods
        self.probation = Probation(state)
        self.halted: dict[str, Refusal] = {}  # the workloads that move no more in this cycle
        self.no_release: dict[str, str] = {}  # by namespace or workload, why it can't start first
        self.begun: dict[Goal, Author] = {}  # proposals of which only some moves are made
        # By goal and pod, the node of each later move, for as long as its rehearsal holds.
        self.rehearsed: dict[Goal, dict[str, int | None]] = {}
        self.waiting = Waiting()
        self.kept_room: dict[PodRef, str] = {}  # the node that is kept for each waiting pod
        self.fenced: set[str] = set()  # the nodes that this cycle has fenced
        self.fences_in_use: set[str] = set()  # nodes that replacements must still be kept off
        self.fences_ahead: set[str] = set()  # nodes whose fences the wave's later batches need
        self.opened: dict[str, str] = {}  # nodes that must not be fenced again, and why
        self.fences_frozen = ""  # why no fence is raised or lifted any more, if that is so
        self.notices: dict[Notice, None] = {}
        self.strategy_seconds: defaultdict[Author, float] = defaultdict(float)
        self.first_pods: set[str] | None = None  # in a run, the UIDs of the pods at its start
        self._tried: set[tuple[str, str]] = set()
        self._first_refused: dict[str, Held] = {}
        self._refused_by_server: dict[str, Held] = {}
        self._standing: dict[str, Held] = {}

    def count(self, move: Move) -> None:
        """Count a move against the limits of the whole cycle. A trial undoes this."""
        self.spend(move.pod, move.author)
        if move.workload:
            left = self.left.setdefault(move.workload, [])
            left.append(move.pod.node)
            self._state.on_rollback(left.pop)
            if move.on_probation:
                self.probation.begin(move.workload)

    def spend(self, pod: Pod | PodRef, by: Author | None = None) -> None:
        """Count one move of this pod against the limits, in total and by node and namespace."""
        self.spent.add("total", ("node", pod.node), ("namespace", pod.namespace), (by, pod.node))

    def made(self, move: Move) -> None:
        """Note that an executor has made a move."""
        self.count(move)
        if pod := self._state.current(move.pod):
            self.moved.add(pod)
        for held in (self._first_refused, self._standing):
            held.pop(move.pod.key, None)
        if move.goal:
            self.begun[move.goal] = move.author

    def refused(self, move: Move, pod: Pod, refusal: Refusal) -> None:
        """Note that the API server refused a move that the gates had let through."""
        self.leave_alone(pod)
        self._refused_by_server[pod.key] = Held(move.author, move.reason, refusal, pod)

    def busy_nodes(self) -> set[str]:
        """Return the nodes whose fences the cycle's moves still rely on."""
        return self.fences_in_use | self.fences_ahead | {goal.node for goal in self.begun}

    def moves_hold_room(self) -> bool:
        """Whether a pod is still stopping on a node that this cycle has moved a pod from."""
        nodes = {node for left in self.left.values() for node in left}
        pods = (pod for node in nodes for pod in self._state.pods_on(node))
        return any(pod.terminating and not pod.finished for pod in pods)

    def note_opened(self, changes: Mapping[str, FenceChange]) -> None:
        self.opened |= {name: it.why for name, it in changes.items() if it.gave_way}

    def leave_alone(self, pod: Pod) -> None:
        self._tried.add((pod.key, pod.uid))

    def is_left_alone(self, pod: Pod) -> bool:
        """Whether the pod may not move, because this cycle has tried it or has seen it arrive."""
        if pod.planned or (self.first_pods is not None and pod.uid not in self.first_pods):
            return True
        return bool(self._tried) and (pod.key, pod.uid) in self._tried

    def note_refusal(self, held: Held) -> None:
        """Keep a pod's first lasting refusal, to report if other moves cure its complaint."""
        self._first_refused.setdefault(held.pod.key, held)

    def note_holds(self, held: Mapping[str, Held], *, complete: bool) -> None:
        """Note a wave's holds. A `complete` wave judged every pod, so they replace all others."""
        if complete:
            self._standing = {}
        self._standing |= held

    def standing(self) -> Iterator[Refusal]:
        """Yield the refusal of each complaint that still stands."""
        return (held.refusal for held in (self._standing | self._refused_by_server).values())

    def holds(self) -> tuple[Hold, ...]:
        """Return the plan's holds. A pod that only waited, and then needn't move, is left out."""
        standing = self._standing | self._refused_by_server
        return tuple(
            self._as_hold(held, standing=key in standing)
            for key, held in sorted((self._first_refused | standing).items())
        )

    def _as_hold(self, held: Held, *, standing: bool) -> Hold:
        by, reason, refusal, pod = held
        cause, detail, setting = refusal.cause, refusal.detail, refusal.setting
        workload = workload_key(self._state, pod.shape)
        return Hold(PodRef.of(pod), *by, reason, cause, detail, standing, setting, workload)
