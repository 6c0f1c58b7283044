"""How many replicas of each workload are available: before, at the worst moment and at the end.

Pods that go in one step are all down before any of their replacements is Ready.
"""

from collections import Counter, defaultdict
from itertools import compress
from typing import NamedTuple

from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._planning.landing.comeback import usual_comeback
from restow._planning.workloads import workload_key


class Replicas(NamedTuple):
    workload: str  # namespace/Kind/name; a pod with no owner is of the kind Pod
    before: int
    worst: int
    after: int
    nodes: tuple[str, ...]  # where it lost pods

    @property
    def outage(self) -> bool:
        return self.before > 0 and self.worst == 0


def workload_of(state: ClusterState, pod: Pod) -> str:
    return workload_key(state, pod.shape) or f"{pod.namespace}/Pod/{pod.name}"


class Availability:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._worst: dict[str, int] = {}
        self._nodes: defaultdict[str, set[str]] = defaultdict(set)
        self.recount()
        self.before = self._available.copy()

    def recount(self) -> None:
        """Count the available replicas anew. Call it once the placed replacements are Ready."""
        state = self._state
        nodes = self._ready_nodes = set(compress(state.nodes.names, state.nodes.ready))
        self._available: Counter[str] = Counter()
        for cohort in state.cohorts:
            pods = [pod for pod in cohort.pods if pod.ready and pod.node in nodes and pod.live]
            if not pods or not is_replica(pods[0]):
                continue
            if cohort.shape.owners:
                self._available[workload_of(state, pods[0])] += len(pods)
            else:
                self._available.update(workload_of(state, pod) for pod in pods)

    def stop(self, pod: Pod) -> None:
        """Count the pod as down. Call it before the state changes the pod."""
        if pod.ready and pod.node in self._ready_nodes and pod.live and is_replica(pod):
            self.lose(workload_of(self._state, pod), pod.node)

    def lose(self, workload: str, node: str) -> None:
        if not self._available[workload]:
            return
        left = self._available[workload] = self._available[workload] - 1
        self._worst[workload] = min(left, self._worst.get(workload, self.before[workload]))
        self._nodes[workload].add(node)

    def gain(self, workload: str) -> None:
        if workload in self._available:
            self._available[workload] += 1

    def changed(self) -> list[Replicas]:
        """List the workloads whose count changed, the worst hit first."""
        found = []
        for workload in self.before | self._available:
            before, after = self.before[workload], self._available[workload]
            worst = min(self._worst.get(workload, before), after)
            if not before == worst == after:
                nodes = tuple(sorted(self._nodes[workload]))
                found.append(Replicas(workload, before, worst, after, nodes))
        return sorted(found, key=severity)


def is_replica(pod: Pod) -> bool:
    """Whether the pod counts towards availability. A Job's or a DaemonSet's pod does not."""
    usual = usual_comeback(pod.shape)
    runs_once = usual.runs_once if pod.shape.owner else pod.shape.runs_once
    return not (pod.shape.goes_with_node or usual.pinned or runs_once)


def severity(each: Replicas) -> tuple[bool, float, float, str]:
    """Return a sort key that puts outages first, and then the largest share lost."""
    after, worst = (min(n / each.before, 1) if each.before else 1 for n in (each.after, each.worst))
    return not each.outage, after, worst, each.workload
