"""What Restow has done and is doing, read from the journal and from the cluster itself."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from restow._base.clock import format_time
from restow._cluster.pod import Pod
from restow._cluster.records import Namespace, Pause
from restow._cluster.state import ClusterState
from restow._planning.gates.restraint import suspect_nodes
from restow._planning.plan import Hold, Move, Plan
from restow._planning.workloads import is_down, name_of, workload_key
from restow._policy.calendar import next_opening
from restow._policy.settings import Settings
from restow._stored.config_map import Backoff, journal_of, stored_of
from restow._stored.fence import Fence, fences_of
from restow._stored.journal import ADVICE, Brake, CycleRecord, Journal, MoveRecord
from restow._stored.release import release_of, released_pods

_SHORT_KINDS = {
    "deploy": "deployment",
    "rs": "replicaset",
    "sts": "statefulset",
    "ds": "daemonset",
    "rc": "replicationcontroller",
    "cj": "cronjob",
}


@dataclass(frozen=True, slots=True)
class Overview:
    as_of: float
    last_cycle: CycleRecord | None
    brake: Brake | None
    pauses: dict[str, Pause]  # by namespace
    window_opens: float | None  # None while moves may start, or where that is not known
    backoffs: dict[str, Backoff]
    in_flight: list[MoveRecord]
    down: list[MoveRecord]  # moves whose workload has not come back
    suspects: dict[str, str]
    fences: dict[str, Fence]
    released: list[Pod]
    doubt: str

    def attention(self) -> Iterator[str]:
        """What needs a person."""
        if self.brake and self.brake.until > self.as_of:
            why = self.brake.why
            advice = f"{ADVICE[self.brake.cause.fate]}; then run restow resume"
            yield f"the brake is on until {format_time(self.brake.until)}: {why}; {advice}"
        for move in self.down:
            since = f"since {move.pod.name} was moved at {format_time(move.at)}"
            yield f"{name_of(move.workload)} in {move.pod.namespace} has been down {since}"
        for name, why in self.suspects.items():
            yield f"no move may land on {name}, {why}; mend it, or run restow resume"
        if self.last_cycle and self.last_cycle.ended == "failed":
            yield "the last cycle failed; its log says why"
        moving = {move.pod.uid for move in self.in_flight}
        for pod in self.released:
            if pod.uid not in moving:
                yield f"{pod.key} is released, and no move of it is in flight; run restow undo"
            elif (terms := release_of(pod)) and terms.due < self.as_of:
                yield f"{pod.key} is released, and its move is overdue; run restow undo"
        for name in (name for name, it in self.fences.items() if it.expires <= self.as_of):
            yield f"the fence on {name} has expired, and no run has lifted it; run restow undo"
        if self.doubt:
            yield f"what Restow remembers is not known: {self.doubt}"


def overview(state: ClusterState, settings: Settings | None, now: float) -> Overview:
    journal, lessons, nodes = journal_of(state), stored_of(state).lessons(), state.nodes
    opens = journal.last_cycle.window_opens if journal.last_cycle else None
    if settings:
        opens = next_opening(settings.windows, settings.freezes, now)
    spaces = sorted(state.all("Namespace", Namespace), key=lambda each: each.name)
    return Overview(
        as_of=now,
        last_cycle=journal.last_cycle,
        brake=lessons.brake,
        pauses={it.name: it.pause for it in spaces if it.pause and it.pause.until > now},
        window_opens=opens if opens and opens > now else None,
        backoffs={
            key: it for key, it in sorted(stored_of(state).backoffs.items()) if it.until > now
        },
        in_flight=list(journal.in_flight()),
        down=[it for it in lessons.outages if not it.in_flight and is_down(state, it, now)],
        suspects=suspect_nodes(state, lessons),
        fences={nodes.names[at]: it for at, it in sorted(fences_of(nodes).items()) if it.effect},
        released=sorted(released_pods(state), key=lambda pod: pod.key),
        doubt=stored_of(state).doubt,
    )


class Named(NamedTuple):
    """A pod or a workload as a person names it. An empty part matches any."""

    namespace: str = ""
    kind: str = ""  # as kubectl takes it: deploy, deployments, deployment.apps
    name: str = ""

    def is_workload(self, key: str) -> bool:
        namespace, kind, name = key.split("/", 2) if key else ("", "", "")
        word = self.kind.lower().partition(".")[0]
        kinds = (kind.lower(), f"{kind.lower()}s") if word else ("",)
        return (
            _SHORT_KINDS.get(word, word) in kinds
            and self.namespace in ("", namespace)
            and self.name in ("", name)
        )

    def is_pod_of(self, move: MoveRecord) -> bool:
        names = (move.pod.name, move.replacement.name if move.replacement else "", "")
        as_pod = self.kind in ("", "po", "pod", "pods") and self.name in names
        return as_pod and self.namespace in ("", move.pod.namespace)


def history(journal: Journal, named: Named, since: float = 0) -> list[MoveRecord]:
    """Oldest first."""
    moves = (it for it in journal.moves if named.is_pod_of(it) or named.is_workload(it.workload))
    return sorted((move for move in moves if move.at >= since), key=lambda it: (it.at, it.pod.key))


@dataclass(frozen=True, slots=True)
class WorkloadStory:
    workload: str
    as_of: float
    gone: MoveRecord | None  # the move of the pod that was asked about, which is no more
    pods: list[tuple[Pod, Move | Hold | None]]
    backoff: Backoff | None
    moves: list[MoveRecord]


def workloads_named(state: ClusterState, named: Named) -> list[str]:
    present = (workload_key(state, cohort.shape) or "" for cohort in state.cohorts)
    keys = {*present, *(move.workload for move in journal_of(state).moves)}
    return sorted(filter(named.is_workload, keys - {""}))


def moves_of(state: ClusterState, workload: str | None) -> list[MoveRecord]:
    return [move for move in journal_of(state).moves if workload and move.workload == workload]


def story_of(
    state: ClusterState, workload: str, gone: MoveRecord | None, plan: Plan | None, now: float
) -> WorkloadStory:
    decided: Iterable[Move | Hold] = (*plan.holds, *plan.moves) if plan else ()
    decisions = {each.pod.key: each for each in decided}
    own = (it for it in state.cohorts if workload and workload_key(state, it.shape) == workload)
    pods = sorted((pod for cohort in own for pod in cohort.pods), key=lambda pod: pod.name)
    backoff = stored_of(state).backoffs.get(workload)
    return WorkloadStory(
        workload=workload,
        as_of=now,
        gone=gone,
        pods=[(pod, decisions.get(pod.key)) for pod in pods],
        backoff=backoff if backoff and backoff.until > now else None,
        moves=moves_of(state, workload) or ([gone] if gone else []),
    )
