"""The budget gate: what the Eviction API would answer."""

from msgspec.structs import replace

from restow._cluster.pod import Pod
from restow._cluster.records import Budget
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState
from restow._planning.landing.comeback import moved_by_webhook
from restow._planning.memory import Ledger
from restow._planning.plan import Cause, Refusal

_KIND = "PodDisruptionBudget"


class BudgetGate:
    def __init__(self, state: ClusterState, in_flight: Ledger) -> None:
        self._state, self._in_flight = state, in_flight
        self._unreadable = {
            it.namespace: it.name for kind, it in state.unreadable() if kind == _KIND
        }

    def refusal(self, pod: Pod) -> Refusal | None:
        if name := self._unreadable.get(pod.namespace):
            return _refusal(f"the budget {name} can't be understood, and may select it")
        budgets = self._budgets_for(pod)
        if len(budgets) > 1:
            names = " and ".join(budget.name for budget in budgets)
            return _refusal(f"the budgets {names} select it, and the Eviction API allows only one")
        if not budgets or _is_exempt(budget := budgets[0], pod):
            return None
        if budget.stale:
            return _refusal(f"the budget {budget.name} is still being processed")
        if budget.allowed <= 0:
            return _refusal(f"the budget {budget.name} allows no disruption")
        if self._in_flight[budget.namespace, budget.name] >= budget.allowed:
            detail = f"the budget {budget.name} allows {budget.allowed} at a time"
            return _refusal(detail, waits=True)
        return None

    def count_eviction(self, pod: Pod) -> None:
        if (budgets := self._budgets_for(pod)) and not _is_exempt(budgets[0], pod):
            self._in_flight.add((budgets[0].namespace, budgets[0].name))

    def _budgets_for(self, pod: Pod) -> tuple[Budget, ...]:
        if not (budgets := self._state.budgets_of(pod.shape)):
            return ()
        is_exempt = pod.finished or pod.phase == "Pending" or moved_by_webhook(pod, self._state)
        return () if is_exempt else budgets


def recount_budgets(state: ClusterState, shape: Shape, gained: int) -> None:
    """Update the budgets as the disruption controller would, for a change in Ready pods."""
    for budget in state.budgets_of(shape) if gained else ():
        spare = gained if budget.healthy >= budget.desired_healthy else 0
        healthy, allowed = budget.healthy + gained, max(0, budget.allowed + spare)
        state.put(_KIND, replace(budget, healthy=healthy, allowed=allowed))


def _is_exempt(budget: Budget, pod: Pod) -> bool:
    """Whether the Eviction API lets this pod go without spending the budget, as it isn't Ready."""
    intact = budget.healthy >= budget.desired_healthy > 0
    return not pod.ready and (budget.always_allows_unhealthy or intact)


def _refusal(detail: str, *, waits: bool = False) -> Refusal:
    return Refusal(Cause.DISRUPTION_BUDGET, detail, waits)
