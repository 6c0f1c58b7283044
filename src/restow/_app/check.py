"""Check a cluster, or a change to it, with no policy."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from restow._app import Feedback, Sources
from restow._app.conditions import MOST_NAMED
from restow._app.inputs import Inputs, load_inputs
from restow._app.plan import consolidate_only
from restow._base.errors import RestowError
from restow._base.phrases import count, quoted, series, suggest
from restow._checks.check import Verdict, check_change, check_cluster
from restow._checks.findings import SEVERITIES, Code, Finding
from restow._checks.inspection import Inspection
from restow._cluster.kinds import KINDS
from restow._cluster.state import ClusterState, Unread
from restow._manifests.reading import Manifests
from restow._planning.options import PlanOptions
from restow._planning.plan import Notice, Plan
from restow._planning.planner import make_plan, requested, workload_keys
from restow._planning.planner import namespaces as namespaces_of
from restow._policy.model import Policy
from restow._policy.settings import MaxUnavailable
from restow._scheduler_model.config import load_schedulers
from restow._simulation.applying.merge import Applied

_ROOM = "whether pods fit a node, rollouts, the loss of a node, and the pods' own rules"
_ASSUMED = "every pod that gets a node becomes Ready, and no autoscaler adds a node"
_MOST_DOUBTS = 20
# Consolidate's search finds every spare node at once, but rehearsing all of their moves would take
# far longer than the other checks together.
_MOST_NODES_REHEARSED = 10
_NEEDED_FOR = {
    "Node": _ROOM,
    "PodDisruptionBudget": "budgets",
    "Deployment": "rollouts",
    "ReplicaSet": "rollouts",
    "ResourceQuota": "whether a new pod would be refused",
    "LimitRange": "whether a new pod would be refused",
}


@dataclass(frozen=True, slots=True)
class Gap:
    """Something that a check could not judge."""

    message: str
    fails_a_gate: bool = True


@dataclass(frozen=True, slots=True)
class CheckResult:
    findings: Sequence[Finding]
    gaps: Sequence[Gap]
    applied: Applied | None
    namespaces: Sequence[str]  # those that were asked about; empty for all
    cluster: Plan  # with no moves: the nodes, the assumptions and the warnings

    @property
    def summary(self) -> dict[str, int]:
        return {name: sum(it.severity == name for it in self.findings) for name in SEVERITIES}

    def failures(self, severity: str) -> Iterator[str]:
        """Describe what keeps the cluster from passing a gate at this severity."""
        counted = SEVERITIES[: SEVERITIES.index(severity) + 1]
        if found := [f"{it.object} ({it.code})" for it in self.findings if it.severity in counted]:
            yield f"{severity}: {series(found, most=MOST_NAMED)}"
        yield from (f"what was not judged: {it.message}" for it in self.gaps if it.fails_a_gate)


@dataclass(frozen=True, slots=True)
class _ReadOnlyIn:
    """Attached to a state whose pods were read in only these namespaces."""

    namespaces: tuple[str, ...] = ()


def load_for_check(sources: Sources, feedback: Feedback, namespaces: Collection[str]) -> Inputs:
    """Load the whole cluster or, if the role forbids that, what it allows in `namespaces`."""
    if sources.snapshots:
        return load_inputs(sources, feedback)
    from restow._kube.client import ServerClock, connect
    from restow._kube.errors import NoPermissionError
    from restow._kube.namespaced import load_namespaces

    try:
        return load_inputs(sources, feedback)
    except NoPermissionError as error:
        with connect(sources.kubeconfig, sources.context) as client:
            state, readable = load_namespaces(client, namespaces)
            now = sources.now or float(int(ServerClock(client).now()))
        if "Pod" in state.unread:
            raise RestowError(f"{error}; or name a namespace that you may read, with -n") from None
    state.attach(_ReadOnlyIn(readable))
    return Inputs(state, now, None, load_schedulers(sources.scheduler_config))


def require_whole_cluster(state: ClusterState) -> None:
    """Raise an error if `load_for_check` read part of the cluster, which suits only a check."""
    if state.attached(_ReadOnlyIn).namespaces or "Node" in state.unread:
        raise RestowError("only a check can do without the right to list every node and pod")


def check(
    inputs: Inputs,
    feedback: Feedback,
    namespaces: Sequence[str] = (),
    manifests: Manifests | None = None,
) -> CheckResult:
    """Find the faults in `namespaces`, or those that `manifests` would bring in any namespace."""
    state, now, _, schedulers = inputs
    partly_read = state.incomplete or state.attached(_ReadOnlyIn).namespaces
    sees_all = not (partly_read or state.unread.keys() & {"Node", "Pod"})
    if manifests is None and sees_all:
        _refuse_unknown(namespaces, state)
    with feedback.progress("Checking") as show:
        seen = Inspection(state, schedulers, now, sees_all)
        if manifests:
            verdict = check_change(seen, manifests, show)
        else:
            verdict = check_cluster(seen, namespaces, show)
    findings = verdict.findings
    if sees_all and not (namespaces or manifests):
        findings += _spare_nodes(inputs, feedback)
    warnings = [Notice(*each) for each in schedulers.warnings_for(state)]
    cluster = Plan(
        as_of=now,
        assumptions=(*schedulers.assumptions(state), _ASSUMED),
        moves=(),
        holds=(),
        warnings=(*(verdict.applied.notices if verdict.applied else ()), *warnings),
        nodes=state.nodes,
        pod_count=sum(1 for _ in state.pods()),
        before=requested(state),
        after=verdict.requested_after,
        bands=(),
        namespaces=namespaces_of(state),
        workloads=workload_keys(state),
    )
    asked = {each.namespace for each in manifests} - {""} if manifests else set(namespaces)
    gaps = [*_unread(state, asked), *_doubts(verdict)]
    gaps += map(Gap, verdict.applied.not_played if verdict.applied else ())
    return CheckResult(findings, gaps, verdict.applied, namespaces, cluster)


def _refuse_unknown(namespaces: Sequence[str], state: ClusterState) -> None:
    """Refuse a namespace that does not exist, since a misspelt one would pass every check."""
    known = {space for kind in KINDS for space, _ in state.keys(kind) if space}
    known |= {name for _, name in state.keys("Namespace")}
    for name in (name for name in namespaces if name not in known):
        hint = f"; {suggest(name, sorted(known))}" if 0 < len(known) <= 10 else ""
        raise RestowError(f"the cluster has no namespace {quoted(name)}{hint}")


def _spare_nodes(inputs: Inputs, feedback: Feedback) -> Iterator[Finding]:
    policy = consolidate_only(Policy(), MaxUnavailable(_MOST_NODES_REHEARSED))
    with feedback.progress("Looking for nodes to spare") as show:
        options = PlanOptions(progress=show)
        made = make_plan(inputs.state, policy, inputs.schedulers, inputs.now, options)
    unrehearsed = made.outlook.later if made.outlook else ()
    if nodes := tuple(sorted(each.node for each in (*made.emptied, *unrehearsed))):
        message = (
            f"Consolidate could free {'about ' * bool(unrehearsed)}{len(nodes):,} of "
            f"{count(len(made.nodes), 'node')}: {series(nodes, most=MOST_NAMED)}."
        )
        fix = "restow plan --consolidate shows them all, with the moves."
        yield Finding(Code.NODES_TO_SPARE, "Cluster", message, fix, nodes)


def _unread(state: ClusterState, asked: Collection[str]) -> Iterator[Gap]:
    if readable := state.attached(_ReadOnlyIn).namespaces:
        yield Gap(f"{_ROOM}, since the role may list pods only in {series(readable, most=9)}")
        if forbidden := sorted(set(asked) - set(readable)):
            yield Gap(f"anything in {series(forbidden)}, where the role may not list pods")
    if "Pod" in state.unread:
        yield Gap("any pod, since the dump has none")
    elif state.incomplete:
        yield Gap(f"{_ROOM}, since the dump is incomplete: {state.incomplete}")
    has_replica_sets = any(it.shape.labels.get("pod-template-hash") for it in state.cohorts)
    for why, opening in (
        (Unread.FORBIDDEN, "the role can't list"),
        (Unread.ABSENT, "the dump has no"),
    ):
        kinds = [kind for kind in _NEEDED_FOR if state.unread.get(kind) is why]
        kinds = [it for it in kinds if _NEEDED_FOR[it] != "rollouts" or has_replica_sets]
        if readable and "Node" in kinds:
            kinds.remove("Node")
        if kinds:
            effects = series(list(dict.fromkeys(map(_NEEDED_FOR.__getitem__, kinds))), most=9)
            names = series([KINDS[kind].plural for kind in kinds], most=9)
            # A dump of a cluster that has none of a kind looks the same as one that left it out.
            yield Gap(f"{effects}, since {opening} {names}", why is Unread.FORBIDDEN)
    broken = [f"the pod {pod.key}" for pod in state.pods() if pod.problem and pod.live]
    broken += (f"the node {node.name}" for node in state.nodes.records if node.problem)
    broken += (f"the {kind} {it.namespace}/{it.name}" for kind, it in state.unreadable())
    if broken:
        yield Gap(f"{series(sorted(broken), most=MOST_NAMED)}, which can't be understood")


def _doubts(verdict: Verdict) -> Iterator[Gap]:
    by_reason: defaultdict[str, list[str]] = defaultdict(list)
    for key, why in sorted(verdict.doubts.items()):
        is_listed = why in by_reason or len(by_reason) < _MOST_DOUBTS
        by_reason[why if is_listed else "restow explain gives the reason for each"].append(key)
    for why, keys in by_reason.items():
        yield Gap(f"where the pods of {series(keys, most=MOST_NAMED)} would land: {why}")
