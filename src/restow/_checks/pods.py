"""Pods that wait, pods that would not come back, and rollouts that would never finish."""

from collections.abc import Iterable, Iterator

from restow._base.phrases import count, series
from restow._checks.findings import Code, Finding
from restow._checks.inspection import Inspection, NoNode
from restow._cluster.controller import Controller
from restow._cluster.pod import Pod
from restow._cluster.quotas import Quota
from restow._planning.landing.admission import why_refused, with_defaults
from restow._planning.landing.comeback import comeback_of, usual_comeback
from restow._planning.landing.departure import depart
from restow._planning.landing.replacement import next_shape, replacement_of
from restow._planning.plan import Order
from restow._scheduler_model.unknowns import named_node, why_unknown
from restow._simulation.applying.revisions import active_replica_sets, next_rollout, revisions
from restow._simulation.applying.rollouts import Rollout, play
from restow._simulation.applying.templates import template_shape

_MEND_ADMISSION = "Change its pod template, or the quota, LimitRange or class that refuses it."


def waiting_pods(seen: Inspection) -> Iterator[Finding]:
    for key, pods in seen.workloads.items():
        # A gated pod waits by design.
        waiting = [pod for pod in pods if not (pod.node or pod.shape.gates)]
        if waiting and (why := seen.why_no_node(waiting[0])):
            yield _waits(key, waiting, why)
        elif lacking := _refused_replicas(seen, pods):
            yield _refused(key, *lacking)


def workloads_without_pods(seen: Inspection) -> Iterator[Finding]:
    """Find the controllers that have no pod at all, because admission refuses each one."""
    state = seen.state
    for kind in ("ReplicaSet", "StatefulSet", "ReplicationController"):
        for each in state.all(kind, Controller):
            top = each.owner if kind != "StatefulSet" else None
            key = f"{each.namespace}/{top.kind if top else kind}/{(top or each).name}"
            if (
                each.replicas
                and not each.terminating
                and seen.wanted(key)
                and key not in seen.workloads
            ):
                shape = template_shape(each)
                why = shape and why_refused(None, with_defaults(shape, state), state)
                if why or each.cannot_create:
                    yield _refused(key, each.replicas, why or f"{each.name} reports ReplicaFailure")


def reported_unschedulable(seen: Inspection) -> Iterator[Finding]:
    """Report the pods that the scheduler marked Unschedulable, where the model can't judge room."""
    for key, pods in seen.workloads.items():
        if waiting := [pod for pod in pods if is_unschedulable(pod)]:
            message = f"The scheduler has found no node for {_named(waiting)}."
            fix = "kubectl describe pod shows its reason."
            yield Finding(Code.POD_WAITS, key, message, fix, size=len(waiting))


def is_unschedulable(pod: Pod) -> bool:
    return not pod.node and any(each.reason == "Unschedulable" for each in pod.status.conditions)


def lost_replacements(seen: Inspection) -> Iterator[Finding]:
    for key, pods in seen.running():
        judged = ((pod, _why_not_back(seen, pod)) for pod in _pods_at_risk(seen, pods))
        if lost := [(pod, why) for pod, why in judged if why]:
            (pod, (why, fix)), some = lost[0], [pod for pod, _ in lost]
            which = pod.lineage.partition("/")[2] if len(lost) == 1 else f"any of {_named(some)}"
            message = f"If {which} stopped, its replacement {why}"
            nodes = tuple(sorted({pod.node for pod in some}))
            yield Finding(Code.WOULD_NOT_COME_BACK, key, message, fix, nodes, len(lost))


def stalling_rollouts(seen: Inspection, *, under_way: bool) -> Iterator[Finding]:
    """Find the Deployments whose rollout stalls: the current one if `under_way`, else the next."""
    state, replica_sets = seen.state, active_replica_sets(seen.state)
    for key, pods in seen.workloads.items():
        namespace, kind, name = key.split("/", 2)
        top = state.get(kind, Controller, namespace, name) if kind == "Deployment" else None
        if not top or top.strategy.paused or top.terminating or not top.replicas:
            continue
        known = revisions(pods, replica_sets.get(key, ()), state)
        if (len(known) > 1) != under_way or (not under_way and _surely_rolls(seen, top, pods)):
            continue
        with state.trial():
            cluster = seen.simulated()
            [rollout] = play(cluster, [next_rollout(cluster, top, known)])
            finding = _stall(seen, rollout, under_way=under_way) if rollout.old else None
        # The API server fills in both, but the snapshots of 0.1.0 kept only maxSurge.
        if finding and top.strategy.max_surge is not None and top.strategy.max_unavailable is None:
            seen.doubts.setdefault(key, "the snapshot lacks its maxUnavailable; take a new one")
        elif finding:
            yield finding


def unfinished(seen: Inspection, rollouts: Iterable[Rollout]) -> Iterator[Finding]:
    """Report the applied rollouts that stall or are refused. `waiting_pods` finds the rest."""
    for rollout in rollouts:
        if rollout.old and (finding := _stall(seen, rollout, under_way=True)):
            yield finding
        elif rollout.missing and rollout.refusal:
            yield _refused(rollout.workload, rollout.missing, rollout.refusal)


def _stall(seen: Inspection, rollout: Rollout, *, under_way: bool) -> Finding | None:
    is_deployment = "/Deployment/" in rollout.workload
    looser = "Raise maxUnavailable, so that an old pod can go first, or "
    if rollout.waiting:
        if not (why := seen.why_no_node(rollout.waiting[0])):
            return None
        cause = f"fits no node: {why.reason}"
        fix = f"{why.remedy}."
    elif rollout.refusal:
        cause, fix = f"is refused: {rollout.refusal}.", "change the pod or what refuses it."
    else:
        seen.doubts.setdefault(rollout.workload, "its rollout waits for a pod on a lost node")
        return None
    helps = is_deployment and (not under_way or _fits_alone(seen, rollout))
    message = (
        f"{'Its' if under_way else 'Its next'} rollout would stall with "
        f"{count(rollout.old, 'old pod')} left. No more may stop, since {rollout.pace}, "
        f"and a new pod {cause}"
    )
    fix = looser + fix if helps else fix.capitalize()
    return Finding(Code.ROLLOUT_WOULD_STALL, rollout.workload, message, fix, under_way=under_way)


def _fits_alone(seen: Inspection, rollout: Rollout) -> bool:
    """Whether a new pod could run once the workload's other pods were gone."""
    if not rollout.waiting:
        return "overdrawn" in rollout.refusal
    with seen.state.trial():
        for pod in seen.workloads.get(rollout.workload, ()):
            seen.state.delete("Pod", pod.namespace, pod.name)
        return bool(seen.placer.try_place(rollout.waiting[0], seen.state).feasible.any())


def _surely_rolls(seen: Inspection, deployment: Controller, pods: list[Pod]) -> bool:
    """Whether every new pod has a node to itself and no quota, so no simulation is needed."""
    if seen.state.in_namespace("ResourceQuota", Quota, deployment.namespace):
        return False
    return seen.sure_places(pods[0]) >= deployment.replicas


def _waits(key: str, pods: list[Pod], why: NoNode) -> Finding:
    verb = "fits" if len(pods) == 1 else "fit"
    who = count(len(pods), "new pod") if pods[0].origin else _named(pods)
    message = f"{who} {verb} no node: {why.reason}"
    fix = f"{why.remedy.capitalize()}."
    return Finding(Code.POD_WAITS, key, message, fix, size=len(pods), waiting=tuple(pods))


def _refused(key: str, missing: int, why: str) -> Finding:
    message = f"The API server refuses {count(missing, 'pod')} of it: {why}."
    return Finding(Code.POD_WAITS, key, message, _MEND_ADMISSION, size=missing)


def _refused_replicas(seen: Inspection, pods: list[Pod]) -> tuple[int, str] | None:
    """Return how many pods a controller lacks and can't create, and why."""
    state, newest = seen.state, pods[0]
    controller = state.controller_of(newest.shape)
    if controller is None or (missing := controller.replicas - len(pods)) <= 0:
        return None
    why = why_refused(None, next_shape(newest, state), state)
    if why or controller.cannot_create:
        return missing, why or f"{controller.name} reports ReplicaFailure"
    return None


def _pods_at_risk(seen: Inspection, pods: list[Pod]) -> Iterator[Pod]:
    """Yield the pods whose replacement may be refused or lack room, to be simulated one by one."""
    state, safe = seen.state, {}
    for pod in pods:
        if pod.shape not in safe:
            usual = usual_comeback(pod.shape)
            if usual.order is Order.NEVER or usual.pinned or pod.shape.is_static:
                safe[pod.shape] = True
            else:
                sure = not seen.sees_all or seen.sure_places(pod) > 0
                safe[pod.shape] = sure and not comeback_of(pod, state).obstacle
        if not safe[pod.shape]:
            yield pod


def _why_not_back(seen: Inspection, pod: Pod) -> tuple[str, str] | None:
    """Say what would become of the pod's replacement, and the fix, if it would not run."""
    state = seen.state
    comeback = comeback_of(pod, state)
    if comeback.order is Order.NEVER:
        _, refused, why = comeback.obstacle.partition("no new pod could be created: ")
        return (f"would be refused: {why}.", _MEND_ADMISSION) if refused else None
    if not seen.sees_all:
        return None
    replacement = replacement_of(pod, state, seen.now)
    if node := named_node(replacement, state):
        gone = f"would name the node {node}, which is gone.", "Take nodeName out of its template."
        return None if node in state.nodes.index else gone
    # A VM that can't migrate is still started again once it has stopped.
    order = Order.ONCE_GONE if comeback.order is Order.BEFORE else comeback.order
    with state.trial():
        scene = depart(state, pod, replacement, seen.placer, order)
        if scene.preempts or scene.placement.feasible.any():
            if doubt := why_unknown(replacement, state):
                seen.doubt(pod, doubt)
            return None
        stuck = seen.why_no_node(replacement)
    return stuck and (f"would fit no node: {stuck.reason}", f"{stuck.remedy.capitalize()}.")


def _named(pods: Iterable[Pod]) -> str:
    return series(sorted(pod.origin or pod.name for pod in pods))
