"""The limits gate: how many pods a whole cycle may evict."""

from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._planning.ledger import Ledger
from restow._planning.plan import Cause, Refusal
from restow._policy.model import Limits


class LimitGate:
    """`by` is the profile and strategy that take the pod, which may have a limit of its own."""

    def __init__(self, state: ClusterState, limits: Limits) -> None:
        self._limits, self._used = limits, Ledger(state)

    def refusal(self, pod: Pod, by: tuple[str, str], own_limit: int | None) -> Refusal | None:
        limits, used = self._limits, self._used
        if limits.total is not None and used["total"] >= limits.total:
            return _reached("maxNoOfPodsToEvictTotal", limits.total)
        if limits.per_node is not None and used["node", pod.node] >= limits.per_node:
            return _reached("maxNoOfPodsToEvictPerNode", limits.per_node, pod.node)
        most = limits.per_namespace
        if most is not None and used["namespace", pod.namespace] >= most:
            return _reached("maxNoOfPodsToEvictPerNamespace", most, pod.namespace)
        if own_limit is not None and used[by, pod.node] >= own_limit:
            return _reached("evictionLimits.node", own_limit, pod.node)
        return None

    def count(self, pod: Pod, by: tuple[str, str], step: int = 1) -> None:
        self._used.add((by, pod.node), step)
        if self._limits.total is not None:
            self._used.add("total", step)
        if self._limits.per_node is not None:
            self._used.add(("node", pod.node), step)
        if self._limits.per_namespace is not None:
            self._used.add(("namespace", pod.namespace), step)


def _reached(setting: str, limit: int, scope: str = "") -> Refusal:
    return Refusal(
        Cause.LIMIT, f"{setting}, {limit}, is reached" + (f" in {scope}" if scope else "")
    )
