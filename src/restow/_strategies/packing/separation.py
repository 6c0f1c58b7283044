"""Keep a workload's pods apart in a packing by counting, which is far cheaper than the placer.

Two of a workload's pods are enough to show that it is in two zones or on two nodes. So only those
two are confined, each by a rule that stays true wherever a later exchange puts the other pods.
"""

from collections.abc import Iterable, Sequence
from typing import Final

import numpy as np

from restow._cluster.columns import Mask, NodeColumns, Vector
from restow._cluster.placement import ZONE, PodTerm, Spread, TermKind
from restow._cluster.pod import Pod
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState
from restow._scheduler_model.plugins.pod_topology_spread import eligible_nodes
from restow._strategies.packing.assignment import Confinement, Group, OwnRule, Replicas

_NO_DOMAIN: Final = -1


def replicas_apart(nodes: NodeColumns, pods: Sequence[Pod]) -> Replicas | None:
    """Record where a workload's pods are, by zone or else by node. None if they share a node."""
    homes = {pod: nodes.index[pod.node] for pod in pods}
    for code in (_codes(nodes, ZONE), nodes.cached("host codes", lambda: np.arange(len(nodes)))):
        if len({code.item(at) for at in homes.values()} - {_NO_DOMAIN}) > 1:
            return Replicas(homes, code)
    return None


def own_rule(state: ClusterState, shape: Shape, *, soft: bool) -> OwnRule | None:
    """Return the shape's only inter-pod rule, if it does nothing but keep its own pods apart.

    With `soft`, a preferred anti-affinity that is met counts as a rule.
    """
    cohorts, nodes = state.cohorts, state.nodes.unfenced
    terms = (*shape.terms, *cohorts.terms_matching(shape))
    rules: set[PodTerm | Spread] = {*(each for each in shape.spread if soft or each.hard)}
    rules |= {it for it in terms if it.kind is not TermKind.PREFERENCE or (soft and it.weight < 0)}
    if len(rules) != 1 or shape.host_ports:
        return None
    rule = rules.pop()
    counted = rule.pods if isinstance(rule, PodTerm) else rule.counted(shape.namespace)
    found = [*cohorts.find(counted), *(cohorts.find(rule) if isinstance(rule, PodTerm) else ())]
    if {cohort.shape for cohort in found} != {shape} or not cohorts.matches(counted, shape):
        return None
    domains, pods = nodes.domains(rule.topology_key), found[0].pods
    homes = {pod: nodes.index[pod.node] for pod in pods if pod.live and pod.node in nodes.index}
    code = _codes(nodes, rule.topology_key)
    if isinstance(rule, PodTerm):
        is_met = len({code.item(at) for at in homes.values()}) == len(homes)
        usable = rule.kind is not TermKind.AFFINITY and is_met and bool(domains.labelled.all())
        return OwnRule(homes, code, len(domains.values), None) if usable else None
    usable = rule.hard and not rule.honors_taints and len(domains.values) >= rule.min_domains
    usable = usable and bool(eligible_nodes(nodes, shape, rule).all())
    return OwnRule(homes, code, len(domains.values), rule.max_skew) if usable else None


def _codes(nodes: NodeColumns, key: str) -> Vector:
    domains = nodes.domains(key)
    return nodes.cached(
        ("domain codes", key), lambda: np.where(domains.labelled, domains.code, _NO_DOMAIN)
    )


class Separation:
    """Keeps replicas apart during one packing. The caller may add nodes to `stays` meanwhile."""

    def __init__(self, stays: Mask, lost: Iterable[Pod] = ()) -> None:
        self._stays = stays
        self._placed: dict[Pod, int | None] = dict.fromkeys(lost)  # the node of each, if any
        self._first: dict[Replicas, int] = {}  # the domain of each workload's first confined pod
        self._apart: set[Replicas] = set()

    def allowed(self, pod: Pod, group: Group) -> Mask:
        """Return the group's nodes on which the pod would not be too close to its siblings."""
        allowed = group.allowed
        if rule := group.rule:
            places = (self._placed.get(it, at) for it, at in rule.homes.items() if it is not pod)
            codes = rule.code.take([at for at in places if at is not None])
            counts = np.bincount(codes, minlength=rule.domains)
            most = 0 if rule.max_skew is None else counts.min() + rule.max_skew - 1
            allowed = allowed & (counts <= most).take(rule.code)
        if (replicas := group.replicas) and replicas not in self._apart:
            held, is_last = self._domains_held(pod, replicas)
            if is_last and len(held) == 1:
                allowed = allowed & Confinement(replicas.code, held.pop(), inside=False).mask()
        return allowed

    def place(self, pod: Pod, group: Group, at: int) -> tuple[Confinement, ...]:
        """Record a pod's node, and return the domains that later exchanges must keep it within."""
        self._placed[pod], rule, replicas = at, group.rule, group.replicas
        bounds = (Confinement(rule.code, rule.code.item(at), inside=True),) if rule else ()
        if replicas is None or replicas in self._apart:
            return bounds
        held, domain = self._domains_held(pod, replicas)[0], replicas.code.item(at)
        if domain in held or domain == _NO_DOMAIN or len(held) > 1:
            return bounds
        if not held:
            self._first[replicas] = domain
            return *bounds, Confinement(replicas.code, domain, inside=True)
        self._apart.add(replicas)
        return *bounds, Confinement(replicas.code, held.pop(), inside=False)

    def take_back(self, pod: Pod) -> None:
        del self._placed[pod]

    def _domains_held(self, pod: Pod, replicas: Replicas) -> tuple[set[int], bool]:
        """Return the domains sure to hold a replica, and whether this pod is the last to place."""
        held, is_last = {self._first.get(replicas, _NO_DOMAIN)}, True
        for each, at in replicas.homes.items():
            if self._stays[at]:
                held.add(replicas.code.item(at))
            elif each is not pod and each not in self._placed:
                is_last = False
        held.discard(_NO_DOMAIN)
        if len(held) > 1:
            self._apart.add(replicas)
        return held, is_last
