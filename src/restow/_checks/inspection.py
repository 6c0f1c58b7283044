"""What the checks share: the cluster at rest, its workloads, and the scheduler's answers."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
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
    """Suggest what would let the pod fit, given the scheduler filters that refuse it."""
    plugins = {each.plugin for each in judgement.refusals}
    if judgement.rejection and plugins & {"VolumeRestrictions", "VolumeBinding", "VolumeZone"}:
        return _UNUSABLE_CLAIM
    if judgement.rejection and "DynamicResources" in plugins:
        return "make sure that its resource claims, their templates and their classes exist"
    # Prefer advice about the nodes that the pod may use to advice about taints and labels.
    for remedies in (_FOR_ELIGIBLE_NODES, _FOR_NO_ELIGIBLE_NODE):
        if found := dict.fromkeys(it for name, it in remedies.items() if name in plugins):
            return either(found)
    return "add a node that it fits"


@dataclass
class Inspection:
    """A view of the cluster that caches its answers, so the state may change only inside a trial.

    After any other change, `dataclasses.replace` gives a fresh one.
    """

    state: ClusterState
    schedulers: Schedulers
    now: float
    sees_all: bool  # Every node and pod was read. Otherwise nothing can be said about room.
    wanted: Callable[[str], bool] = lambda key: True  # whether to judge a workload or a budget

    def __post_init__(self) -> None:
        self.placer = Placer(self.schedulers)
        self.doubts: dict[str, str] = {}  # by workload, why it could not be judged
        self.sure_places = SurePlaces(self.state, self.schedulers, self.now).of

    @cached_property
    def workloads(self) -> dict[str, list[Pod]]:
        """The live pods of each wanted workload, the newest first."""
        found: defaultdict[str, list[Pod]] = defaultdict(list)
        for cohort in self.state.cohorts:
            pods = [pod for pod in cohort.pods if pod.live and not pod.problem]
            if pods and cohort.shape.owner:
                found[workload_of(self.state, pods[0])] += pods
            else:
                found.update((workload_of(self.state, pod), [pod]) for pod in pods)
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
