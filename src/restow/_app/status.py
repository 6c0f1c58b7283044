"""What Restow has done and is doing, read from the journal and from the cluster itself."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from restow._app import Feedback, Sources, trouble
from restow._app.inputs import Inputs, load_inputs
from restow._base.clock import format_time
from restow._base.errors import RestowError
from restow._cluster.pod import Pod
from restow._cluster.records import Namespace, Pause
from restow._planning.gates.restraint import suspect_nodes
from restow._planning.workloads import is_down, name_of
from restow._policy.calendar import next_opening
from restow._policy.settings import Settings
from restow._stored.config_map import Backoff, stored_of
from restow._stored.fence import Fence, fences_of
from restow._stored.journal import ADVICE, Brake, CycleRecord, MoveRecord
from restow._stored.release import released_pods
from restow._stored.roll import running_drains, unfinished_drains

_SHORT_KINDS = {
    "deploy": "deployment",
    "rs": "replicaset",
    "sts": "statefulset",
    "ds": "daemonset",
    "rc": "replicationcontroller",
    "cj": "cronjob",
}


@dataclass(frozen=True, slots=True)
class Status:
    as_of: float
    last_cycle: CycleRecord | None
    brake: Brake | None
    pauses: dict[str, Pause]  # by namespace
    window_opens: float | None  # None while moves may start, or where that is not known
    backoffs: dict[str, Backoff]
    in_flight: list[MoveRecord]
    down: list[MoveRecord]  # moves whose workload has not come back
    suspects: dict[str, str]  # nodes on which replacements fail to start, each with why
    fences: dict[str, Fence]
    released: list[Pod]
    has_a_record: bool  # Some run or drain has written to the journal.
    trouble: list[str]  # what else needs a person
    unseen: list[str]  # what could not be seen

    def attention(self) -> Iterator[str]:
        """Describe each thing that needs a person, and what to do about it."""
        if self.brake and self.brake.until > self.as_of:
            why = self.brake.why
            advice = f"{ADVICE[self.brake.cause.fate]}; then run restow resume"
            yield f"the brake is on until {format_time(self.brake.until)}: {why}; {advice}"
        for move in self.down:
            since = f"since {move.pod.name} was moved at {format_time(move.at)}"
            yield f"{name_of(move.workload)} in {move.pod.namespace} has been down {since}"
        for name, why in self.suspects.items():
            yield f"no move may land on {name}, {why}; mend it, or run restow resume"
        yield from self.trouble


def status(inputs: Inputs) -> Status:
    state, now, policy, schedulers = inputs
    stored, nodes = stored_of(state), state.nodes
    journal, lessons = stored.journal, stored.lessons()
    opens = journal.last_cycle.window_opens if journal.last_cycle else None
    if policy:
        opens = next_opening(policy.settings.windows, policy.settings.freezes, now)
    spaces = sorted(state.all("Namespace", Namespace), key=lambda each: each.name)
    down = [it for it in lessons.outages if not it.in_flight and is_down(state, it, now)]
    failing = trouble.failing_replacements(state, policy.settings if policy else Settings(), now)
    return Status(
        as_of=now,
        last_cycle=journal.last_cycle,
        brake=lessons.brake,
        pauses={it.name: it.pause for it in spaces if it.pause and it.pause.until > now},
        window_opens=opens if opens and opens > now else None,
        backoffs={key: it for key, it in sorted(stored.backoffs.items()) if it.until > now},
        in_flight=list(journal.in_flight()),
        down=down,
        suspects=suspect_nodes(state, lessons),
        fences={nodes.names[at]: it for at, it in sorted(fences_of(nodes).items()) if it.effect},
        released=sorted(released_pods(state), key=lambda pod: pod.key),
        has_a_record=bool(journal.last_cycle or journal.moves),
        trouble=[
            *trouble.stopped_cycles(state, now),
            *failing,
            *trouble.stranded_releases(state, now),
            *trouble.stranded_fences(state, schedulers, now),
            *unfinished_drains(stored.rolls, state, now),
            *trouble.blind_spots(state),
        ],
        unseen=[*trouble.unseen(state), *running_drains(stored.rolls, now)],
    )


class Subject(NamedTuple):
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


def history(
    sources: Sources, subject: Subject, since_seconds: float | None, feedback: Feedback
) -> list[MoveRecord]:
    """List the subject's moves, oldest first. From a live cluster, only the journal is read."""
    if sources.snapshots:
        state, now, *_ = load_inputs(sources, feedback)
        stored = stored_of(state)
    else:
        from restow._kube.client import ServerClock, connect
        from restow._kube.journal import JournalStore

        with connect(sources.kubeconfig, sources.context) as client:
            stored = JournalStore(client, clock := ServerClock(client)).load()
            now = clock.now() if sources.now is None else sources.now
    if stored.doubt:
        raise RestowError(f"there is no history to show: {stored.doubt}")
    since = 0 if since_seconds is None else now - since_seconds
    moves = (it for it in stored.journal.moves if it.at >= since)
    own = (it for it in moves if subject.is_pod_of(it) or subject.is_workload(it.workload))
    return sorted(own, key=lambda move: (move.at, move.pod.key))
