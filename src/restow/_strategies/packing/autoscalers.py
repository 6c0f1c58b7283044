"""Whether an autoscaler would really remove a node that has been emptied for it."""

from collections.abc import Iterable, Iterator

from restow._base.phrases import series
from restow._cluster.neighbours import CLUSTER_AUTOSCALER, DO_NOT_DISRUPT, KARPENTER
from restow._cluster.node import Node
from restow._cluster.quantity import CPU, MEMORY
from restow._cluster.state import ClusterState
from restow._strategies.framework.view import View

# The default of cluster-autoscaler's --scale-down-utilization-threshold.
_UTILIZATION_THRESHOLD = 0.5


def is_karpenters(node: Node) -> bool:
    return any(key in node.labels for key in KARPENTER.pool_labels)


def only_karpenter_scales(state: ClusterState) -> bool:
    """Whether Karpenter has launched nodes, and there is no sign of cluster-autoscaler."""
    nodes, other = state.nodes.records, CLUSTER_AUTOSCALER
    if not any(map(is_karpenters, nodes)):
        return False
    taints = {taint.key for node in nodes for taint in node.taints}
    images = {each.image for cohort in state.cohorts for each in cohort.shape.containers}
    runs = any(part in image for image in images for part in other.images)
    return not runs and taints.isdisjoint(other.removal_taints + other.candidate_taints)


def kept_by_residents(state: ClusterState, node: Node) -> Iterator[str]:
    """Yield why the node's DaemonSet pods and other agents would keep an autoscaler from it."""
    for pod in state.pods_on(node.name):
        shape = pod.shape
        if not (pod.live and shape.is_removed_with_node):
            continue
        if shape.annotations.get(DO_NOT_DISRUPT) == "true":
            yield f"{pod.key} is annotated do-not-disrupt"
        # Longhorn keeps a budget on a manager for as long as a volume needs that node.
        for budget in () if shape.goes_with_node else state.budgets_of(shape):
            if budget.allowed <= 0:
                yield f"the budget {budget.name} allows no disruption of {pod.key}"


def warn_of_utilization(view: View, names: Iterable[str]) -> None:
    """Warn of the nodes that cluster-autoscaler finds too full even when they are empty."""
    nodes = view.state.nodes
    records = (nodes.records[nodes.index[name]] for name in sorted(names))
    if full := [node.name for node in records if _stays_full(view.state, node)]:
        message = (
            f"DaemonSet and mirror pods request half or more of {series(full)}, so by default "
            "cluster-autoscaler won't remove what is emptied there; see its flags "
            "--ignore-daemonsets-utilization and --scale-down-utilization-threshold"
        )
        view.warn("AutoscalerThreshold", message)


def _stays_full(state: ClusterState, node: Node) -> bool:
    # On a node with GPUs, cluster-autoscaler counts only the GPUs.
    gpus = [name for name, has in node.allocatable.items() if has and name.endswith("/gpu")]
    pods = [it for it in state.pods_on(node.name) if it.live and it.shape.is_removed_with_node]
    return not is_karpenters(node) and any(
        sum(pod.footprint.requests.get(name, 0) for pod in pods) >= has * _UTILIZATION_THRESHOLD
        for name in gpus or (CPU, MEMORY)
        if (has := node.allocatable.get(name))
    )
