"""The limits gate: how many pods a whole cycle may evict."""

from collections.abc import Hashable, Iterator

from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._planning.memory import Ledger
from restow._planning.plan import Author, Cause, Refusal
from restow._policy.model import Limits

TOTAL = "maxNoOfPodsToEvictTotal"
PER_NODE = "maxNoOfPodsToEvictPerNode"
PER_NAMESPACE = "maxNoOfPodsToEvictPerNamespace"


class LimitGate:
    def __init__(self, state: ClusterState, limits: Limits, spent: Ledger) -> None:
        self._limits, self._spent, self._held_back = limits, spent, Ledger(state)

    def refusal(
        self, pod: Pod, by: Author, own_limit: int | None, *, for_balance: bool
    ) -> Refusal | None:
        kept = None
        for key, limit, setting, scope in self._policy_limits(pod):
            if self._spent[key] >= limit:
                return _reached(setting, limit, scope)
            if for_balance and self._spent[key] + self._held_back[key] >= limit:
                kept = f"the rest of {setting} is kept for pods that break a hard rule"
        if own_limit is not None and self._spent[by, pod.node] >= own_limit:
            return _reached("evictionLimits.node", own_limit, pod.node, is_shared=False)
        return Refusal(Cause.LIMIT, kept, waits=True) if kept else None

    def hold_back(self, pod: Pod) -> None:
        """Hold back a share of each limit for this pod, so that moves for balance can't use it."""
        for key, *_ in self._policy_limits(pod):
            self._held_back.add(key)

    def _policy_limits(self, pod: Pod) -> Iterator[tuple[Hashable, int, str, str]]:
        """Yield each of the policy's limits on this pod: its counter, value, name and scope."""
        limits, node, namespace = self._limits, pod.node, pod.namespace
        if limits.total is not None:
            yield "total", limits.total, TOTAL, ""
        if limits.per_node is not None:
            yield ("node", node), limits.per_node, PER_NODE, node
        if limits.per_namespace is not None:
            yield ("namespace", namespace), limits.per_namespace, PER_NAMESPACE, namespace


def _reached(setting: str, limit: int, scope: str, *, is_shared: bool = True) -> Refusal:
    detail = f"{setting}, {limit}, is reached" + (f" in {scope}" if scope else "")
    return Refusal(Cause.LIMIT, detail, setting=setting, for_good=is_shared)
