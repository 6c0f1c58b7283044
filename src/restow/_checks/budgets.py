"""Disruption budgets that guard nothing, that allow nothing, or that overlap."""

from collections.abc import Iterator

from restow._base.phrases import count, series
from restow._checks.findings import Code, Finding
from restow._checks.inspection import Inspection
from restow._cluster.records import Budget
from restow._planning.landing.comeback import moved_by_webhook
from restow._simulation.budgets import allowed_when_ready, guarded_by

_KIND = "PodDisruptionBudget"
_MOST_NODES = 8


def overlapping_budgets(seen: Inspection) -> Iterator[Finding]:
    for key, pods in seen.running():
        budgets = {shape: seen.state.budgets_of(shape) for shape in {pod.shape for pod in pods}}
        if stuck := [pod for pod in pods if len(budgets[pod.shape]) > 1]:
            names = series(sorted({it.name for pod in stuck for it in budgets[pod.shape]}), most=5)
            nodes = tuple(sorted({pod.node for pod in stuck}))
            message = (
                f"The budgets {names} select {count(len(stuck), 'pod')} of it. The Eviction API "
                f"refuses a pod with several, so a drain of {series(nodes, most=_MOST_NODES)} "
                "would never end."
            )
            fix = "Narrow the selectors, or delete a budget, so that each pod has only one."
            yield Finding(Code.BUDGETS_OVERLAP, key, message, fix, nodes)


def useless_budgets(seen: Inspection) -> Iterator[Finding]:
    state = seen.state
    unreadable_in = {pod.namespace for pod in state.pods() if pod.problem and pod.live}
    for budget in state.all(_KIND, Budget):
        if not seen.wanted(key := f"{budget.namespace}/{_KIND}/{budget.name}"):
            continue
        pods = guarded_by(budget, state)
        if not seen.sees_all and len(pods) < budget.healthy:
            continue  # Its status counts pods that were not read.
        if budget.namespace in unreadable_in and not pods:
            continue  # It may select the pods whose labels could not be read.
        if not pods:
            message = "Its selector matches no pod, so a drain evicts what it was meant to guard."
            fix = "Give it the labels of its workload's pods, or delete it."
            yield Finding(Code.BUDGET_SELECTS_NOTHING, key, message, fix)
        # An operator that moves its own pods sets such a budget on purpose.
        elif not (allowed_when_ready(budget, state) or moved_by_webhook(pods[0], state)):
            nodes = tuple(sorted({it.node for it in pods if not it.shape.goes_with_node} - {""}))
            message = f"{_terms(budget)} allows no eviction, even with every replica Ready."
            if nodes:
                message += f" kubectl drain would hang on {series(nodes, most=_MOST_NODES)}."
            fix = "Set maxUnavailable: 1, or run more replicas than it needs."
            if budget.max_unavailable not in (None, 0, "0%"):
                fix = "Set minAvailable to a number: its pods' owner has no count of replicas."
            elif budget.means_never:
                fix = "Set maxUnavailable: 1."
            yield Finding(Code.BUDGET_ALLOWS_NOTHING, key, message, fix, nodes)


def _terms(budget: Budget) -> str:
    if budget.min_available is not None:
        return f"Its minAvailable of {budget.min_available}"
    if budget.max_unavailable is not None:
        return f"Its maxUnavailable of {budget.max_unavailable}"
    return "It sets neither minAvailable nor maxUnavailable, and so"
