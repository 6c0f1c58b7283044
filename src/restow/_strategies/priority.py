"""The number behind a `priorityThreshold`."""

from restow._base.errors import RestowError
from restow._cluster.records import PriorityClass
from restow._cluster.state import ClusterState
from restow._policy.evictor import SYSTEM_CRITICAL_PRIORITY, PriorityThreshold

_IN_EVERY_CLUSTER = {
    "system-cluster-critical": SYSTEM_CRITICAL_PRIORITY,
    "system-node-critical": SYSTEM_CRITICAL_PRIORITY + 1000,
}


def resolve_threshold(state: ClusterState, threshold: PriorityThreshold) -> int | None:
    if not threshold.name:
        return threshold.value
    named = state.get("PriorityClass", PriorityClass, "", threshold.name)
    value = named.value if named else _IN_EVERY_CLUSTER.get(threshold.name)
    about = f"priorityThreshold names the PriorityClass {threshold.name}"
    if value is None:
        unread = "PriorityClass" in state.unread
        raise RestowError(
            f"{about}, " + ("and none were read" if unread else "which doesn't exist")
        )
    if value > SYSTEM_CRITICAL_PRIORITY:
        raise RestowError(f"{about}, whose value is above {SYSTEM_CRITICAL_PRIORITY}")
    return value
