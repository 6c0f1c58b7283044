"""The pace and back-off gates: how fast one workload may move, and when it must pause."""

from collections.abc import Iterable
from functools import cache

from restow._base.clock import format_duration, format_time
from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState, Unread
from restow._planning.facts import Facts
from restow._planning.memory import Ledger, Memory
from restow._planning.plan import Cause, Refusal
from restow._planning.workloads import Workload, ordinal, workload_key
from restow._stored.config_map import journal_of, stored_of

# A pod this young beside a much older sibling is probably the replacement from an earlier run.
YOUNG_SECONDS = 600


class PaceGate:
    def __init__(
        self, facts: Facts, memory: Memory, in_flight: Ledger, under_way: Iterable[Pod]
    ) -> None:
        state = self._state = facts.state
        self._settings, self._in_flight, self._left = facts.policy.settings, in_flight, memory.left
        self._allowed = cache(self._settings.max_unavailable.of)
        self._moving = {move.workload for move in journal_of(state).in_flight() if move.pod.ready}
        self._moving |= {workload_key(state, pod.shape) or "" for pod in under_way}

    def earlier_move_refusal(self, workload: Workload) -> Refusal | None:
        """Make a workload wait while an earlier move of one of its pods is in flight."""
        if workload.key in self._moving:
            return _pace(f"an earlier move of {workload.name} has not ended yet", waits=True)
        return None

    def refusal(
        self, pod: Pod, workload: Workload, *, predictable: bool, for_balance: bool
    ) -> Refusal | None:
        name, in_flight = workload.name, self._in_flight[workload.key]
        moved = self._left.get(workload.key)
        if moved and not predictable:
            return _pace(f"its scheduler is not known, so {name} moves one pod a cycle")
        unready = workload.size - workload.ready
        allowed = self._allowed(workload.size)
        if unready and pod.ready and for_balance:
            return _pace(
                f"{name} has {unready} of {workload.size} not Ready, so it loses none for balance"
            )
        if unready and pod.ready and workload.ready - in_flight <= 1:
            return _pace(f"it is the last Ready pod of {name}", waits=workload.ready > 1)
        if workload.missing and pod.ready:
            return _pace(f"{name} lacks a replica already, so it may not get a replacement")
        if unready and pod.ready and not workload.newest_is_ready:
            return _pace(f"the newest pod of {name} is not Ready, so its replacement may not be")
        if workload.stuck_at is not None and ordinal(pod) > workload.stuck_at:
            return _pace(f"{name} wouldn't replace it while pod {workload.stuck_at} is not Ready")
        if unready >= allowed:
            detail = f"{name} has {unready} of {workload.size} not Ready, and moves one pod a cycle"
            return _pace(detail) if moved else None
        if in_flight and self._state.unread.get("PodDisruptionBudget") is Unread.FORBIDDEN:
            return _pace(f"budgets can't be read, so {name} moves one pod a wave", waits=True)
        if in_flight + unready >= allowed:
            return _pace(f"{name} may have {allowed} unavailable at a time", waits=True)
        return None


def backoff_refusal(
    state: ClusterState, pod: Pod, workload: Workload, now: float, *, for_balance: bool
) -> Refusal | None:
    backoff = stored_of(state).backoffs.get(workload.key)
    if backoff and backoff.until > now:
        detail = f"{workload.name} rests until {format_time(backoff.until)}: {backoff.reason}"
        return Refusal(Cause.BACKOFF, detail)
    young = now - pod.created < YOUNG_SECONDS
    if for_balance and young and pod.created - workload.oldest > YOUNG_SECONDS:
        age = format_duration(YOUNG_SECONDS)
        detail = f"it is under {age} old beside older replicas, so it may just have been moved"
        return Refusal(Cause.BACKOFF, detail)
    return None


def _pace(detail: str, *, waits: bool = False) -> Refusal:
    return Refusal(Cause.PACE, detail, waits)
