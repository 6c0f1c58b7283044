"""What the DaemonSet controller does in a simulation.

A DaemonSet is known only through its pods. They show its nodeSelector and tolerations, but not its
node affinity, which the controller replaces with the name of each pod's node.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from restow._cluster.columns import Mask, NodeColumns
from restow._cluster.placement import NodeRule, NodeTerm
from restow._cluster.pod import Pod
from restow._cluster.selectors import Requirement
from restow._cluster.shape import Shape
from restow._planning.landing.replacement import planned_like


@dataclass(frozen=True, slots=True)
class DaemonSet:
    name: str
    newest: Pod
    runs_on: frozenset[str]

    @property
    def key(self) -> str:
        return f"{self.newest.namespace}/{self.name}"

    def open_to(self, nodes: NodeColumns) -> Mask:
        """Mark the nodes that its nodeSelector and tolerations allow."""
        shape = self.newest.shape
        return nodes.selected(shape.node_rule.selector) & nodes.tolerated_by(shape.tolerations)

    def hides_a_rule(self, nodes: NodeColumns) -> bool:
        """Whether the DaemonSet skips a node for a reason that its pods don't show."""
        return bool((self.open_to(nodes) & nodes.ready & ~nodes.named(self.runs_on)).any())

    def pod_for(self, node: str, now: float) -> Pod:
        shape = pinned(self.newest.shape, node)
        pod = planned_like(self.newest, f"{self.name}@{node}", shape, now)
        return replace(pod, origin=pod.name)  # it is new, but replaces no other pod


def daemon_sets(pods: Iterable[Pod]) -> Iterator[DaemonSet]:
    members: defaultdict[tuple[str, str], list[Pod]] = defaultdict(list)
    for pod in pods:
        if pod.shape.is_daemon and not pod.problem:
            members[pod.namespace, daemon_set_name(pod)].append(pod)
    for (_, name), own in sorted(members.items()):
        # With no live pod, it is being deleted.
        if live := [pod for pod in own if pod.live]:
            newest = max(live, key=lambda pod: (pod.created, pod.name))
            yield DaemonSet(name, newest, frozenset(map(node_of, own)))


def daemon_set_name(pod: Pod) -> str:
    return next(owner.name for owner in pod.shape.owners if owner.kind == "DaemonSet")


def node_of(pod: Pod) -> str:
    """The node that a DaemonSet's pod is on, or waits for."""
    names = (each for term in pod.shape.node_rule.terms or () for each in term.names)
    return pod.node or next((each.values[0] for each in names if each.operator == "In"), "")


def pinned(shape: Shape, node: str) -> Shape:
    """Tie the shape to one node by node affinity, as the DaemonSet controller does."""
    term = NodeTerm(names=(Requirement("metadata.name", "In", (node,)),))
    return replace(shape, node_rule=NodeRule(shape.node_rule.selector, (term,)))
