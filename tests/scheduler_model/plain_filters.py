"""A slow, plain model of the filters: one node at a time, from records, with no index or cache."""

from restow._cluster.node import Node
from restow._cluster.placement import HARD_EFFECTS, Spread, Taint, TermKind, tolerated
from restow._cluster.records import Service
from restow._cluster.selectors import EVERYTHING
from tests.scheduler_model import plain_volumes

CORDON = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")


class World:
    """The nodes, and the pods that count on each, found by a plain scan."""

    def __init__(self, state):
        self.state = state
        self.nodes = sorted(state.all("Node", Node), key=lambda node: node.name)
        self.pods = {node.name: [] for node in self.nodes}
        for pod in state.pods():
            if pod.node in self.pods and not pod.finished:
                self.pods[pod.node].append(pod)

    def placed(self):
        return [(pod, node) for node in self.nodes for pod in self.pods[node.name]]

    def requested(self, node, resource):
        return sum(pod.footprint.requests.get(resource, 0) for pod in self.pods[node.name])

    def selects(self, term, pod):
        match, labels = term.pods, self.state.namespace_labels(pod.namespace)
        by_label = match.namespace_selector and match.namespace_selector.matches(labels)
        in_reach = pod.namespace in match.namespaces or by_label
        return bool(in_reach) and match.selector.matches(pod.shape.labels)


def term_holds(term, node):
    named = all(rule.accepts(node.name) for rule in term.names)
    return named and term.labels.matches(node.labels)


def admits(rule, node):
    by_terms = rule.terms is None or any(term_holds(term, node) for term in rule.terms)
    return by_terms and rule.selector.matches(node.labels)


def tolerates(pod, node):
    hard = [taint for taint in node.taints if taint.effect in HARD_EFFECTS]
    return all(tolerated(taint, pod.shape.tolerations) for taint in hard)


def same_domain(key, node, other):
    return key in node.labels and node.labels[key] == other.labels.get(key)


def unschedulable(world, plugin, pod, node):
    return not node.unschedulable or tolerated(CORDON, pod.shape.tolerations)


def node_affinity(world, plugin, pod, node):
    added = plugin._added_rule
    return (added is None or admits(added, node)) and admits(pod.shape.node_rule, node)


def ports(world, plugin, pod, node):
    return not any(
        (mine.protocol, mine.port) == (theirs.protocol, theirs.port)
        and (mine.address == theirs.address or "0.0.0.0" in (mine.address, theirs.address))
        for other in world.pods[node.name]
        for theirs in other.shape.host_ports
        for mine in pod.shape.host_ports
    )


def resources(world, plugin, pod, node):
    return all(
        amount <= node.allocatable.get(name, 0) - world.requested(node, name)
        for name, amount in pod.shape.requests.items()
        if amount
        and name not in plugin.ignored_resources
        and name.partition("/")[0] not in plugin.ignored_resource_groups
    )


def constraints_of(world, plugin, pod, *, hard):
    if pod.shape.spread:
        return [each for each in pod.shape.spread if each.hard == hard]
    selector = EVERYTHING
    for service in world.state.all("Service", Service):
        if service.namespace == pod.namespace and service.selector.matches(pod.shape.labels):
            selector &= service.selector
    if controller := world.state.controller_of(pod.shape):
        selector &= controller.selector
    return [
        Spread(each.topology_key, each.max_skew, hard, selector, *_policies(each))
        for each in plugin._defaults
        if each.hard == hard and selector.requirements
    ]


def _policies(constraint):
    return constraint.min_domains, constraint.honors_affinity, constraint.honors_taints


def spread_count(world, constraint, pod, node):
    return sum(
        other.namespace == pod.namespace and constraint.selector.matches(other.shape.labels)
        for other in world.pods[node.name]
        if (constraint.selector.requirements or not other.node) and not other.terminating
    )


def domain_counts(world, constraint, pod, needed_keys):
    counts = {}
    for node in world.nodes:
        if (
            all(key in node.labels for key in needed_keys)
            and (not constraint.honors_affinity or admits(pod.shape.node_rule, node))
            and (not constraint.honors_taints or tolerates(pod, node))
        ):
            value = node.labels.get(constraint.topology_key)
            counts[value] = counts.get(value, 0) + spread_count(world, constraint, pod, node)
    return counts


def spread(world, plugin, pod, node):
    constraints = constraints_of(world, plugin, pod, hard=True)
    keys = [each.topology_key for each in constraints]
    for each in constraints:
        if each.topology_key not in node.labels:
            return False
        counts = domain_counts(world, each, pod, keys)
        fewest = min(counts.values()) if len(counts) >= each.min_domains else 0
        after = counts.get(node.labels[each.topology_key], 0) + each.selector.matches(
            pod.shape.labels
        )
        if after - fewest > each.max_skew:
            return False
    return True


def pod_affinity(world, plugin, pod, node):
    def of_kind(holder, kind):
        return [term for term in holder.shape.terms if term.kind is kind]

    # Nominated pods alone don't wake this filter.
    if all(term.kind is TermKind.PREFERENCE for term in pod.shape.terms) and not any(
        other.node and term.topology_key in host.labels and world.selects(term, pod)
        for other, host in world.placed()
        for term in of_kind(other, TermKind.ANTI_AFFINITY)
    ):
        return True
    for other, host in world.placed():
        for holder, target in ((pod, other), (other, pod)):
            for term in of_kind(holder, TermKind.ANTI_AFFINITY):
                if same_domain(term.topology_key, node, host) and world.selects(term, target):
                    return False
    terms = of_kind(pod, TermKind.AFFINITY)
    keys = [term.topology_key for term in terms]
    hosts = [
        host
        for other, host in world.placed()
        if any(key in host.labels for key in keys) and all(world.selects(t, other) for t in terms)
    ]
    if not hosts and all(world.selects(term, pod) for term in terms):
        return all(key in node.labels for key in keys)
    return all(any(same_domain(key, node, host) for host in hosts) for key in keys)


FILTERS = {
    "DynamicResources": lambda world, plugin, pod, node: not pod.shape.claims_devices,
    "NodeUnschedulable": unschedulable,
    "NodeName": lambda world, plugin, pod, node: pod.node in ("", node.name),
    "TaintToleration": lambda world, plugin, pod, node: tolerates(pod, node),
    "NodeAffinity": node_affinity,
    "NodePorts": ports,
    "NodeResourcesFit": resources,
    "VolumeRestrictions": plain_volumes.restrictions,
    "NodeVolumeLimits": plain_volumes.limits,
    "VolumeBinding": plain_volumes.binding,
    "VolumeZone": plain_volumes.zone,
    "PodTopologySpread": spread,
    "InterPodAffinity": pod_affinity,
    "NodeDeclaredFeatures": lambda *_: True,  # not in this version
}


def first_failure(world, profile, pod, node):
    """The name of the first filter that refuses the node, or None."""

    def failing():
        filters = profile.plugins["filter"]
        return next((it.name for it in filters if not FILTERS[it.name](world, it, pod, node)), None)

    own = world.pods[node.name]
    nominees = [
        other
        for other in world.state.pods()
        if (other.node, other.status.nominated_node) == ("", node.name)
        and other.key != pod.key
        and (other.shape.priority or 0) >= (pod.shape.priority or 0)
    ]
    world.pods[node.name] = own + nominees
    crowded = nominees and failing()
    world.pods[node.name] = own
    return crowded or failing()
