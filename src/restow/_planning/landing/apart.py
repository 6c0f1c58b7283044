"""`keepApart`: the nodes on which a move for balance would leave a workload more fragile."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, tee

import numpy as np

from restow._cluster.columns import Mask, Vector
from restow._cluster.placement import HOSTNAME, ZONE, PodTerm, Spread
from restow._cluster.pod import Pod
from restow._cluster.selectors import SelectorIndex
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState
from restow._planning.workloads import Workloads
from restow._scheduler_model.plugins.pod_topology_spread import eligible_nodes
from restow._strategies.framework.proposals import Drawback, KeptCause


class KeepApart:
    """Keeps each workload as widely spread at the end of a cycle as it was at the start."""

    def __init__(self, state: ClusterState, workloads: Workloads, *, enabled: bool) -> None:
        self._state, self._workloads, self._enabled = state, workloads, enabled
        # These began the cycle in one zone or on one node, so they may end it that way too.
        self._in_one_zone: set[str] = set()
        self._on_one_node: set[str] = set()
        for key, pods in workloads.with_pods() if enabled else ():
            hosts, zones = self._places(self._counted(pods), by_zone=True)
            if len(zones) < 2:
                self._in_one_zone.add(key)
            if len(hosts) < 2:
                self._on_one_node.add(key)

    def refresh(self, workloads: Workloads) -> None:
        self._workloads = workloads
        vars(self).pop("_spreads", None)

    def replicas(self, pod: Pod) -> Iterator[Pod]:
        """Yield the pods that are kept apart with this one: its workload's, on Ready nodes."""
        return self._counted(self._workloads.pods_of(pod) if self._enabled else ())

    def has_soft_rules(self, shape: Shape) -> bool:
        """Whether a soft anti-affinity or spread rule, of any pod, bears on pods of this shape."""
        return self._enabled and bool(self._soft_terms(shape) or any(self._spreads_counting(shape)))

    def drawbacks(self, pod: Pod, *, in_flight: bool = False) -> Iterator[Drawback]:
        """Yield the nodes that a bound pod must not move to, with the reason for each set.

        With `in_flight`, siblings that are booked but not yet Ready may still land elsewhere, so
        they count only if the pod has no other siblings.
        """
        if not self._enabled or pod.finished:
            return
        siblings: Iterator[Pod] = (each for each in self.replicas(pod) if each.name != pod.name)
        if in_flight:
            siblings, booked = tee(siblings)
            settled = (each for each in siblings if each.ready or not each.planned)
            siblings = chain([first], settled) if (first := next(settled, None)) else booked
        if concentrating := self._concentrating(pod, siblings):
            yield concentrating
        at = self._state.nodes.index[pod.node]
        for term in self._soft_terms(pod.shape):
            if (nodes := self._breaking_term(pod.shape, at, term)).any():
                yield _drawback("which would break a preferred anti-affinity that is met", nodes)
        for carrier, spread in self._spreads_counting(pod.shape):
            if (nodes := self._breaking_spread(carrier, at, spread)).any():
                rule = f"a ScheduleAnyway spread whose maxSkew of {spread.max_skew} is met"
                yield _drawback(f"which would break {rule}", nodes)

    def _concentrating(self, pod: Pod, siblings: Iterable[Pod]) -> Drawback | None:
        """Find the nodes that would put all of a workload's pods in one zone, or on one node."""
        nodes, key = self._state.nodes, self._workloads.key_of(pod)
        if key in self._on_one_node:
            return None
        zones = nodes.domains(ZONE)
        at = nodes.index[pod.node]
        by_zone = key not in self._in_one_zone and bool(zones.labelled[at])
        hosts, codes = self._places(siblings, by_zone=by_zone)
        if by_zone and len(codes) == 1 and zones.code.item(at) not in codes:
            same = (zones.code == codes.pop()) | ~zones.labelled
            return _drawback("which would leave its workload in one zone", same)
        if len(hosts) == 1 and pod.node not in hosts:
            return _drawback("which would leave its workload on one node", nodes.named(hosts))
        return None

    def _counted(self, pods: Iterable[Pod]) -> Iterator[Pod]:
        index, records = self._state.nodes.index, self._state.nodes.records
        bound = (pod for pod in pods if pod.node in index and not pod.terminating)
        return (pod for pod in bound if records[index[pod.node]].ready)

    def _places(self, pods: Iterable[Pod], *, by_zone: bool) -> tuple[set[str], set[int]]:
        """Collect the pods' nodes and zones. Stop at two zones if `by_zone`, else at two nodes."""
        nodes = self._state.nodes
        zones, hosts, codes = nodes.domains(ZONE), set(), set()
        no_zone = len(zones.values)
        for pod in pods:
            hosts.add(pod.node)
            if (code := zones.code.item(nodes.index[pod.node])) != no_zone:
                codes.add(code)
            if len(codes if by_zone and no_zone > 1 else hosts) > 1:
                break
        return hosts, codes

    def _soft_terms(self, shape: Shape) -> list[PodTerm]:
        terms = (*shape.terms, *self._state.cohorts.terms_matching(shape))
        return list(dict.fromkeys(term for term in terms if term.weight < 0))

    def _breaking_term(self, shape: Shape, at: int, term: PodTerm) -> Mask:
        """Mark the nodes where the pod would break a preferred anti-affinity that is now met."""
        state, matches = self._state, self._state.cohorts.matches
        domains = state.nodes.domains(term.topology_key)
        own, is_matched = domains.code[at], matches(term.pods, shape)
        matched = domains.total(state.count(term.pods, terminating=False))
        broken = np.zeros(len(matched), dtype=np.bool_)
        if term in shape.terms and (matched[own] <= is_matched or not domains.labelled[at]):
            broken |= matched > 0
        if is_matched:
            itself = any(matches(term.pods, each.shape) for each in state.cohorts.find(term))
            holders = domains.total(state.count(term, terminating=False))
            broken |= (holders > 0) & (matched <= itself)
        broken[[own, -1]] = False
        return broken.take(domains.code)

    @cached_property
    def _spreads(self) -> SelectorIndex[tuple[Shape, Spread]]:
        index: SelectorIndex[tuple[Shape, Spread]] = SelectorIndex()
        for cohort in self._state.cohorts:
            shape = cohort.shape
            for spread in shape.spread:
                if not spread.hard and any(pod.live for pod in cohort.pods):
                    selector = spread.counted(shape.namespace).selector
                    index.add((shape, spread), shape.namespace, selector)
        return index

    def _spreads_counting(self, shape: Shape) -> Iterator[tuple[Shape, Spread]]:
        return self._spreads.selecting(shape.namespace, shape.labels)

    def _breaking_spread(self, carrier: Shape, at: int, spread: Spread) -> Mask:
        """Mark the nodes where the pod would break a `maxSkew` that is now met."""
        nodes = self._state.nodes
        domains = nodes.domains(spread.topology_key)
        eligible = eligible_nodes(nodes.unfenced, carrier, spread)
        # A node that is being emptied will soon be gone, but its zone will remain.
        counted = eligible & ~nodes.closed if spread.topology_key == HOSTNAME else eligible
        present = domains.present(counted & nodes.ready)
        on_node = self._state.count(spread.counted(carrier.namespace), terminating=False)
        counts: Vector = domains.total(on_node * counted)
        if not present.any() or np.ptp(counts[present]) > spread.max_skew:
            return nodes.nowhere
        counts[domains.code[at]] -= int(counted[at])
        sizes = counts[present]
        fewest, most = sizes.min(), sizes.max()
        raises_fewest = (counts == fewest) & (np.count_nonzero(sizes == fewest) == 1)
        skew = np.maximum(counts + 1, most) - fewest - raises_fewest
        after: Vector = np.where(counted, skew.take(domains.code), most - fewest)
        return after > spread.max_skew


def _drawback(words: str, nodes: Mask) -> Drawback:
    return Drawback(KeptCause.KEEP_APART, f"{words} (restow.keepApart)", nodes)
