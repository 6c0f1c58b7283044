"""Whether an evicted pod is replaced, and when, by its own fields and the kind of its owner."""

from functools import lru_cache

from msgspec.structs import replace

from restow._cluster.controller import Controller
from restow._cluster.job import Job
from restow._cluster.neighbours import ANY, GANG_PROJECTS, is_listed
from restow._cluster.node import Node
from restow._cluster.pod import Pod
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState, once_per_shape
from restow._cluster.wire import Owner
from restow._planning.landing.admission import (
    full_quota,
    may_be_refused,
    recount_quotas,
    reserve_quotas,
    why_refused,
)
from restow._planning.landing.replacement import next_shape, template_edited
from restow._planning.plan import Comeback, Order

_AT_ONCE = Comeback(Order.AT_ONCE)
_SAME_NAME = Comeback(Order.ONCE_GONE, same_name=True)
_PINNED = Comeback(Order.ONCE_GONE, same_name=True, pinned=True)
_MIGRATED = Comeback(Order.BEFORE)
_UNKNOWN = Comeback(Order.EITHER)
_MAYBE_RETRIED = Comeback(Order.EITHER, runs_once=True, optional=True)
_NOTHING = Comeback(Order.NEVER)

# The Job controller waits 10 s after a failure, doubling up to this.
_LONGEST_JOB_DELAY_SECONDS = 600


def comeback_of(pod: Pod, state: ClusterState) -> Comeback:
    """Say what would follow the eviction of a bound pod, given the moves booked so far."""
    shape = pod.shape
    if not pod.finished and (certain := _certain_comeback(state, shape)):
        return certain
    controller = state.controller_of(shape)
    if not _is_wanted(pod, controller, state):
        return _NOTHING
    usual = usual_comeback(shape)
    if usual.pinned and _is_retired(pod, state):
        return _NOTHING
    if usual is _MAYBE_RETRIED and (job := _job_of(shape, state)):
        usual = _job_comeback(pod, job)
    if usual.order is Order.NEVER or not _may_fail(shape, controller, state):
        return usual
    new = next_shape(pod, state)
    obstacle = why_refused(shape, new, state)
    if not obstacle and controller and controller.cannot_create:
        obstacle = f"{controller.name} reports ReplicaFailure"
    if not (obstacle or usual.order is Order.ONCE_GONE) and (quota := full_quota(new, state)):
        if usual.order is not Order.BEFORE:
            return usual._replace(order=Order.ONCE_GONE)
        obstacle = f"the quota {quota.name} has no room for a migration's second pod"
    if obstacle:
        obstacle = f"no new pod could be created: {obstacle}"
        return Comeback(
            Order.NEVER, pinned=usual.pinned, runs_once=usual.runs_once, obstacle=obstacle
        )
    return usual


@once_per_shape
def _certain_comeback(state: ClusterState, shape: Shape) -> Comeback | None:
    """Say how all running pods of this shape come back, or None if it must be asked per pod."""
    usual, controller = usual_comeback(shape), state.controller_of(shape)
    if usual not in (_AT_ONCE, _SAME_NAME) or shape.is_daemon:
        return None
    is_doubtful = (controller and controller.terminating) or _may_fail(shape, controller, state)
    return None if is_doubtful else usual


def _may_fail(shape: Shape, controller: Controller | None, state: ClusterState) -> bool:
    """Say whether the API server might refuse to create this pod's replacement."""
    differs = controller and (controller.cannot_create or template_edited(shape, controller))
    return bool(differs) or may_be_refused(shape, state)


def is_recreated(pod: Pod, state: ClusterState) -> bool:
    return comeback_of(pod, state).order is not Order.NEVER


def why_not_replaced(pod: Pod, state: ClusterState) -> str | None:
    """Say why no replacement for this pod would reach the scheduler, or return None."""
    if pod.problem:
        return f"it can't be understood, so its replacement is left out: {pod.problem}"
    comeback = comeback_of(pod, state)
    if usual_comeback(pod.shape).pinned and not comeback.obstacle:
        return "its operator runs it on no other node"
    if comeback.order is Order.NEVER or pod.shape.is_static:
        return comeback.obstacle or "no controller will replace it"
    return None


def replaced_once_gone(pod: Pod) -> bool:
    """Whether the replacement is made only once the pod is gone, as it reuses its name or node."""
    return usual_comeback(pod.shape).order is Order.ONCE_GONE


@lru_cache(maxsize=256)
def in_gang(shape: Shape) -> bool:
    """Whether the pod stops or starts only with the rest of a group."""
    projects = GANG_PROJECTS if shape.has(ANY.gang) else ()
    return shape.in_pod_group or any(
        shape.has(project.gang) and not shape.has(project.gang_of_one) for project in projects
    )


def moved_by_webhook(pod: Pod, state: ClusterState) -> bool:
    """Whether a webhook is expected to refuse the pod's eviction, and then to move it itself."""
    return not pod.finished and _is_moved_by_webhook(state, pod.shape)


@once_per_shape
def _is_moved_by_webhook(state: ClusterState, shape: Shape) -> bool:
    if shape.has(ANY.migrated):
        return True
    if not shape.is_owned_by(ANY.rolled_owners) or shape.has(ANY.not_rolled):
        return False
    # The Drain Cleaner leaves no mark, but a budget that never allows an eviction is set for it.
    return any(budget.means_never for budget in state.budgets_of(shape))


def book_comeback(state: ClusterState, pod: Pod, replacement: Pod | None) -> None:
    """Use up what the move takes of its Job's retries and its namespace's quotas."""
    if replacement:
        reserve_quotas(state, replacement.shape)
    if not pod.finished and (job := _job_of(pod.shape, state)):
        state.put("Job", replace(job, booked=job.booked + 1))


def settle_comeback(state: ClusterState, pod: Pod, replacement: Pod | None) -> None:
    """Update the Job and the quotas as their controllers would, once a move has ended."""
    if not pod.finished:
        recount_quotas(state, pod.shape, replacement.shape if replacement else None)
        if job := _job_of(pod.shape, state):
            state.put("Job", replace(job, failures=job.failures + 1, booked=0))


def _is_wanted(pod: Pod, controller: Controller | None, state: ClusterState) -> bool:
    """Whether an owner wants the pod. Any owner counts, as not all operators set `controller`."""
    shape = pod.shape
    if pod.finished or not shape.owners or (controller is not None and controller.terminating):
        return False
    # A DaemonSet makes no pod for a node whose taints it doesn't tolerate.
    at = state.nodes.index.get(pod.node) if shape.is_daemon else None
    return at is None or bool(state.nodes.tolerated_by(shape.tolerations)[at])


def _is_retired(pod: Pod, state: ClusterState) -> bool:
    """Whether the pod is on a cordoned node, where its operator would make no other."""
    node = state.get("Node", Node, "", pod.node)
    return bool(node and node.unschedulable and pod.shape.is_owned_by(ANY.retiring_owners))


def returns_despite_cordon(shape: Shape) -> bool:
    """Whether the pod is always recreated on its node, so that a drain must skip it."""
    pinned = usual_comeback(shape).pinned and not shape.is_owned_by(ANY.retiring_owners)
    return pinned or shape.goes_with_node


@lru_cache(maxsize=256)
def usual_comeback(shape: Shape) -> Comeback:
    """Say how pods of this kind of owner are replaced, ignoring Job retries and quotas."""
    owner = shape.owner
    if owner is None:
        return _NOTHING
    if shape.has(ANY.migrated):
        return _MIGRATED
    if owner.api_version == "v1" and not (
        owner.controller or owner.kind == "ReplicationController"
    ):
        return Comeback(Order.NEVER, obstacle=f"its owner is a {owner.kind}, which makes no pods")
    return _by_owner(owner.api_version, owner.kind, shape.runs_once)


@lru_cache(maxsize=256)
def _by_owner(api_version: str, kind: str, runs_once: bool) -> Comeback:
    owner = Owner(kind, api_version=api_version)
    if is_listed(owner, ANY.pinned_owners):
        return _PINNED
    if is_listed(owner, ANY.same_name_owners):
        return _SAME_NAME
    if runs_once or kind.endswith("Job"):
        return _MAYBE_RETRIED
    if owner.built_in_kind in ("ReplicaSet", "ReplicationController"):
        return _AT_ONCE
    if kind == "DaemonSet":
        return Comeback(Order.ONCE_GONE)  # its node affinity names the node
    return _SAME_NAME if kind.endswith("StatefulSet") else _UNKNOWN


def _job_of(shape: Shape, state: ClusterState) -> Job | None:
    owner = shape.owner
    is_job = owner and owner.built_in_kind == "Job"
    return state.get("Job", Job, shape.namespace, owner.name) if owner and is_job else None


def _job_comeback(pod: Pod, job: Job) -> Comeback:
    if why := _why_no_retry(pod, job):
        return Comeback(Order.NEVER, runs_once=True, obstacle=f"its Job {job.name} {why}")
    order = Order.ONCE_GONE if job.waits_for_the_old_pod else Order.AT_ONCE
    delay = min(10 << min(job.failures + job.booked, 6), _LONGEST_JOB_DELAY_SECONDS)
    return Comeback(order, runs_once=True, delay_seconds=delay)


def _why_no_retry(pod: Pod, job: Job) -> str | None:
    if not job.makes_pods:
        return "makes no more pods"
    if job.on_eviction == "Ignore":
        return None
    if job.on_eviction != "Count":
        return f"has a podFailurePolicy that would answer with {job.on_eviction}"
    if job.failures + job.booked >= job.backoff_limit:
        return "has no retry left, and would fail for good"
    tries, limit = pod.shape.annotations.index_failures or "0", job.backoff_limit_per_index
    if limit is not None and (not tries.isdecimal() or int(tries[:10]) >= limit):
        return "has no retry left for this index"
    return None
