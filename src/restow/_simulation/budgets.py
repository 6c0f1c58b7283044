"""A budget's numbers, worked out from its spec as the disruption controller does."""

from collections import Counter

from msgspec.structs import replace

from restow._cluster.controller import Controller
from restow._cluster.placement import PodMatch
from restow._cluster.pod import Pod
from restow._cluster.records import Budget
from restow._cluster.state import ClusterState
from restow._planning.workloads import workload_key


def scaled(share: int | str, total: int, *, round_up: bool) -> int:
    """Turn a count or a percentage, such as `25%`, into a count."""
    if isinstance(share, int):
        return share
    percent = int(digits) if (digits := share.removesuffix("%")).isdecimal() else 0
    return (total * percent + 99 * round_up) // 100 if share.endswith("%") else percent


def guarded_by(budget: Budget, state: ClusterState) -> list[Pod]:
    return [
        pod for pod in state.matching(PodMatch(budget.selector, (budget.namespace,))) if pod.live
    ]


def allowed_when_ready(budget: Budget, state: ClusterState) -> int:
    """How many evictions the budget allows while every replica exists and is Ready."""
    pods = guarded_by(budget, state)
    replicas = len(pods) if budget.selector.singles_out else sum(_replicas(pods, state).values())
    needed = _needed(budget, pods, state)
    return 0 if needed is None else max(0, replicas - needed)


def recounted(budget: Budget, state: ClusterState) -> Budget:
    """The budget with the status that its controller would write now."""
    pods = guarded_by(budget, state)
    healthy, needed = sum(pod.ready for pod in pods), _needed(budget, pods, state)
    allowed = 0 if needed is None else max(0, healthy - needed)
    return replace(
        budget, healthy=healthy, desired_healthy=needed or 0, allowed=allowed, stale=False
    )


def _needed(budget: Budget, pods: list[Pod], state: ClusterState) -> int | None:
    """Return how many pods must stay Ready, or None if unknown, which allows no eviction."""
    if isinstance(budget.min_available, int):
        return budget.min_available
    owners = {pod.shape.controller.built_in_kind for pod in pods if pod.shape.controller}
    if not owners or owners & {"DaemonSet", "Job"}:  # these have no count of replicas
        return None
    expected = sum(_replicas([pod for pod in pods if pod.shape.controller], state).values())
    if budget.max_unavailable is not None:
        return max(0, expected - scaled(budget.max_unavailable, expected, round_up=True))
    return scaled(budget.min_available, expected, round_up=True) if budget.min_available else None


def _replicas(pods: list[Pod], state: ClusterState) -> Counter[str]:
    """Count each workload's desired replicas, or its pods if its controller was not read."""
    replicas = Counter(workload_key(state, pod.shape) or "" for pod in pods)
    for key in filter(None, replicas):
        namespace, kind, name = key.split("/", 2)
        if top := state.get(kind, Controller, namespace, name):
            replicas[key] = top.replicas
    return replicas
