"""PodDisruptionBudgets that stop covering a pod once its operator sees the node cordoned.

Such a budget allows no eviction, but it blocks no drain: `kubectl drain` retries until it is gone.
"""

from collections.abc import Collection
from typing import NamedTuple

from restow._cluster.neighbours import ANY
from restow._cluster.node import Node
from restow._cluster.pod import Pod
from restow._cluster.records import Budget
from restow._cluster.state import ClusterState


class BudgetLift(NamedTuple):
    budget: Budget
    how: str  # what the operator does first, in words
    has_begun: bool  # the operator can act now, without waiting for another pod to leave


def lifted_by_cordon(pod: Pod, state: ClusterState, drained: Collection[str]) -> BudgetLift | None:
    """Say how the pod's operator would free it from its budget during this drain, if it would."""
    shape, owner = pod.shape, pod.shape.owner
    retires = shape.is_owned_by(ANY.retiring_owners)
    if not (owner and pod.live and (retires or shape.has(ANY.primary))):
        return None
    budgets = state.budgets_of(shape)
    if len(budgets) != 1 or (budget := budgets[0]).allowed > 0:
        return None
    if retires:
        how = (
            f"its operator removes the budget {budget.name} once the volumes on {pod.node} are "
            "detached, unless a volume has its last replica there"
        )
        alone = not any(map(_uses_a_volume, state.pods_on(pod.node)))
        return BudgetLift(budget, how, alone) if budget.name == owner.name else None
    on_role = {it.key for it in ANY.primary} & {it.key for it in budget.selector.requirements}
    replicas = [it for it in state.matching(owner) if it.uid != pod.uid and not it.finished]
    elsewhere = [it for it in replicas if it.node not in drained and _takes_pods(it.node, state)]
    # A replica on a drained node can be promoted too, once it has moved.
    promotable = elsewhere or [it for it in replicas if it.node in drained]
    if not (on_role and promotable and all(it.ready for it in replicas)):
        return None
    how = f"its operator promotes a replica, which takes it out of the budget {budget.name}"
    return BudgetLift(budget, how, bool(elsewhere) and all(it.node != pod.node for it in replicas))


def _uses_a_volume(pod: Pod) -> bool:
    """Whether the pod must leave in a drain and has a claim, which the operator may be serving."""
    volumes, leaves = pod.shape.volumes, not (pod.finished or pod.shape.goes_with_node)
    return leaves and bool(volumes.claims or volumes.ephemeral)


def _takes_pods(name: str, state: ClusterState) -> bool:
    node = state.get("Node", Node, "", name)
    return node is not None and node.ready and not node.unschedulable


def lift_budgets(state: ClusterState, drained: Collection[str]) -> dict[str, str]:
    """Delete the budgets that operators would lift. Return what each operator does, by pod key."""
    pods = (pod for name in drained for pod in state.pods_on(name))
    lifted = {pod.key: it for pod in pods if (it := lifted_by_cordon(pod, state, drained))}
    for budget, _, _ in lifted.values():
        state.delete("PodDisruptionBudget", budget.namespace, budget.name)
    return {key: lifted[key].how for key in sorted(lifted)}
