"""Explain a pod, or a workload and its recent moves, given a name as a person types it."""

from dataclasses import dataclass

from restow._app import Feedback
from restow._app.inputs import Inputs
from restow._app.plan import plan
from restow._app.status import Subject
from restow._base.errors import RestowError
from restow._base.phrases import closest, quoted, series
from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._planning import explanation
from restow._planning.options import PlanOptions
from restow._planning.plan import Hold, Move
from restow._planning.workloads import workload_key
from restow._stored.config_map import Backoff, journal_of, stored_of
from restow._stored.journal import MoveRecord


@dataclass(frozen=True, slots=True)
class WorkloadExplanation:
    workload: str
    as_of: float
    gone: MoveRecord | None  # the move that took away the pod that was asked about
    pods: list[tuple[Pod, Move | Hold | None]]
    backoff: Backoff | None
    moves: list[MoveRecord]


def explain(
    inputs: Inputs, subject: Subject, feedback: Feedback
) -> explanation.Explanation | WorkloadExplanation:
    """Explain a pod or a workload. For a pod that was moved away, explain its workload."""
    state, now, policy, schedulers = inputs
    if subject.kind:
        return _explain_workload(inputs, _find_workload(state, subject), None, feedback)
    if state.pod(subject.namespace, subject.name) is None:
        key = f"{subject.namespace}/{subject.name}"
        if moves := [move for move in journal_of(state).moves if move.pod.key == key]:
            return _explain_workload(inputs, moves[-1].workload, moves[-1], feedback)
        # Without -n, deploy/web reads as a pod in a namespace called deploy.
        if _workloads_named(state, workload := Subject("", subject.namespace, subject.name)):
            return explain(inputs, workload, feedback)
    pod = _find_pod(state, subject.namespace, subject.name)
    with feedback.progress("Planning") as show:
        options = PlanOptions(progress=show)
        return explanation.explain(pod, state, policy, schedulers, now, options)


def _explain_workload(
    inputs: Inputs, workload: str, gone: MoveRecord | None, feedback: Feedback
) -> WorkloadExplanation:
    state, now, policy, _ = inputs
    decisions = explanation.decisions(plan(inputs, feedback).plan) if policy else {}
    own = (it for it in state.cohorts if workload and workload_key(state, it.shape) == workload)
    pods = sorted((pod for cohort in own for pod in cohort.pods), key=lambda pod: pod.name)
    decided = [(pod, decisions.get(pod.key)) for pod in pods]
    backoff = stored_of(state).backoffs.get(workload)
    backoff = backoff if backoff and backoff.until > now else None
    moves = journal_of(state).moves_of(workload) or ([gone] if gone else [])
    return WorkloadExplanation(workload, now, gone, decided, backoff, moves)


def _workloads_named(state: ClusterState, subject: Subject) -> list[str]:
    present = (workload_key(state, cohort.shape) or "" for cohort in state.cohorts)
    keys = {*present, *(move.workload for move in journal_of(state).moves)}
    return sorted(filter(subject.is_workload, keys - {""}))


def _find_workload(state: ClusterState, subject: Subject) -> str:
    found, typed = _workloads_named(state, subject), f"{subject.kind}/{subject.name}"
    if len(found) == 1:
        return found[0]
    if found:
        places = series([key.partition("/")[0] for key in found])
        raise RestowError(f"{typed} is in {places}; choose one with -n")
    others = [key.split("/", 1) for key in _workloads_named(state, Subject(name=subject.name))]
    hint = f"; did you mean {others[0][1]} -n {others[0][0]}?" if others else ""
    raise RestowError(f"the cluster has no {quoted(typed)}{hint}")


def _find_pod(state: ClusterState, namespace: str, name: str) -> Pod:
    pod = state.pod(namespace, name)
    if pod and pod.problem:
        raise RestowError(f"the pod {pod.key} can't be understood: {pod.problem}")
    if pod:
        return pod
    keys = state.keys("Pod")
    neighbours = sorted(each for space, each in keys if space == namespace)
    # People name a Deployment for its pod, or forget the namespace.
    guesses = [f"{namespace}/{each}" for each in neighbours if each.startswith(name)]
    guesses += sorted(f"{space}/{each}" for space, each in keys if each == name)
    if not guesses and (match := closest(name, neighbours)):
        guesses.append(f"{namespace}/{match}")
    hint = f"; did you mean {guesses[0]}?" if guesses else ""
    raise RestowError(f"the cluster has no pod {quoted(f'{namespace}/{name}')}{hint}")
