"""The plugins that act before a pod is tried or after a node is chosen, and judge no node."""

from restow._cluster.pod import Pod
from restow._scheduler_model.framework import Api, Attempt, Plugin


class SchedulingGates(Plugin):
    """Leave a pod alone while it has a scheduling gate."""

    def pre_enqueue(self, pod: Pod) -> str | None:
        gates = pod.shape.gates
        return f"waiting for scheduling gates: [{' '.join(gates)}]" if gates else None


class PrioritySort(Plugin):
    """Try pods of higher priority first."""

    def queue_sort(self, pod: Pod) -> int:
        return -(pod.shape.priority or 0)


class DefaultBinder(Plugin):
    def bind(self, attempt: Attempt, node: str, api: Api) -> bool:
        api.bind(attempt.pod, node)
        return True
