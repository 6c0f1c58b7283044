"""What the checks share: the cluster at rest, its workloads, and the scheduler's answers."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

from restow._base.phrases import either
from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._scheduler_model.judgement import Judgement
from restow._scheduler_model.placing import Placer
from restow._scheduler_model.profiles import Schedulers
from restow._scheduler_model.unknowns import unmodelled, why_not_tried, why_unknown
from restow._simulation.availability import workload_of
from restow._simulation.pods import SimulatedCluster
from restow._simulation.sure_places import SurePlaces

_FOR_ELIGIBLE_NODES = {
    "NodeResourcesFit": "lower its requests",
    "DynamicResources": "free a device that its claims accept",
    "NodePorts": "do without its host port",
    "VolumeBinding": "let a node that reaches its volume take it",
    "VolumeZone": "let a node that reaches its volume take it",
    "PodTopologySpread": "loosen its topology spread",
    "InterPodAffinity": "loosen its pod affinity rules",
}
_FOR_NO_ELIGIBLE_NODE = {
    "NodeAffinity": "mend its node affinity or the nodes' labels",
    "TaintToleration": "tolerate the taint",
    "NodeUnschedulable": "uncordon a node",
}
_UNUSABLE_CLAIM = "make sure that its claims exist, and have a storage class that can bind them"


class NoNode(NamedTuple):
    reason: str  # in the scheduler's words
    remedy: str  # a clause, such as "lower its requests or uncordon a node"


def _remedies(judgement: Judgement) -> str:
    """Name what would help, by the filters that refuse the nodes."""
    plugins = {each.plugin for each in judgement.refusals}
    if judgement.rejection and "VolumeBinding" in plugins:
        return _UNUSABLE_CLAIM
    if judgement.rejection and "DynamicResources" in plugins:
        return "make sure that its resource claims, their templates and their classes exist"
    # A taint or a label hides whatever else would refuse its node, so those come last.
    for remedies in (_FOR_ELIGIBLE_NODES, _FOR_NO_ELIGIBLE_NODE):
        if found := dict.fromkeys(it for name, it in remedies.items() if name in plugins):
            return either(found)
    return "add a node that it fits"


class Inspection:
    """One look at a state, which must not change while it lasts except inside a trial.

    `wanted` says, for the key of a workload or a budget, whether to judge it. Without
    `sees_all`, some pods or the nodes were not read, so nothing can be said about room.
    """

    def __init__(
        self,
        state: ClusterState,
        schedulers: Schedulers,
        now: float,
        wanted: Callable[[str], bool],
        *,
        sees_all: bool,
    ) -> None:
        self.state, self.schedulers, self.now = state, schedulers, now
        self.placer, self.wanted, self.sees_all = Placer(schedulers), wanted, sees_all
        self.doubts: dict[str, str] = {}  # by workload, why it could not be judged
        self.sure_places = SurePlaces(state, schedulers, now).of

    @cached_property
    def workloads(self) -> dict[str, list[Pod]]:
        """The live pods of each wanted workload, the newest first."""
        found: defaultdict[str, list[Pod]] = defaultdict(list)
        for cohort in self.state.cohorts:
            pods = [pod for pod in cohort.pods if pod.live and not pod.problem]
            for alike in (
                ([pods] if cohort.shape.owner else [[pod] for pod in pods]) if pods else ()
            ):
                found[workload_of(self.state, alike[0])] += alike
        return {
            key: sorted(found[key], key=lambda pod: (-pod.created, pod.name))
            for key in sorted(filter(self.wanted, found))
        }

    def running(self) -> Iterator[tuple[str, list[Pod]]]:
        """Yield each workload with its pods that have a node, unless that node is not Ready."""
        nodes = self.state.nodes
        down = {name for name, ready in zip(nodes.names, nodes.ready, strict=True) if not ready}
        for key, pods in self.workloads.items():
            if bound := [pod for pod in pods if pod.node and pod.node not in down]:
                yield key, bound

    def simulated(self) -> SimulatedCluster:
        return SimulatedCluster(self.state, self.schedulers, self.now, counts=False)

    def why_no_node(self, pod: Pod) -> NoNode | None:
        """Say why a pod got no node. Where that is not sure, note a doubt instead."""
        state, doubt = self.state, why_not_tried(pod) or unmodelled(pod, self.state)
        if self.sees_all and not doubt:
            judgement = self.placer.try_place(pod, state).profile.judge(pod, state)
            if judgement.failure_message:
                return NoNode(judgement.failure_message, _remedies(judgement))
        if self.sees_all:
            self.doubt(pod, doubt or why_unknown(pod, state) or "its node can't be known")
        return None

    def doubt(self, pod: Pod, why: str) -> None:
        if self.wanted(key := workload_of(self.state, pod)):
            self.doubts.setdefault(key, why)
