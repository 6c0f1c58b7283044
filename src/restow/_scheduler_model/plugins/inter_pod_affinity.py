"""InterPodAffinity: a pod's terms about other pods, and other pods' terms about it."""

from collections.abc import Iterator

import numpy as np

from restow._cluster.cohorts import Query
from restow._cluster.columns import Mask, Vector
from restow._cluster.placement import PodTerm, TermKind
from restow._config.problems import Problem
from restow._scheduler_model.framework import MAX_SCORE, Attempt, Check, Plugin

_SKIPPED = "InterPodAffinity is skipped"


class InterPodAffinity(Plugin):
    hard_pod_affinity_weight: int = 1
    ignore_preferred_terms_of_existing_pods: bool = False

    idle_at = ("preScore",)

    def problems(self) -> Iterator[Problem]:
        if not 0 <= (weight := self.hard_pod_affinity_weight) <= 100:
            yield Problem("hardPodAffinityWeight", f"{weight} is not from 0 to 100")

    def pre_filter(self, attempt: Attempt) -> None:
        """As upstream, skip the filter if it has nothing to do without the nominated pods."""
        if attempt.state.nominated:
            bound = any(term.kind is not TermKind.PREFERENCE for term in attempt.shape.terms)
            if not bound and all(check.passes.all() for check in self.filter(attempt)):
                attempt.notes[_SKIPPED] = True

    def filter(self, attempt: Attempt) -> Iterator[Check]:
        if _SKIPPED in attempt.notes:
            return
        own = attempt.shape.terms
        if required := [term for term in own if term.kind is TermKind.AFFINITY]:
            yield Check(_meeting(attempt, required), "node(s) didn't match pod affinity rules")
        for term in own:
            if term.kind is TermKind.ANTI_AFFINITY:
                clear = _nearby(attempt, term.pods, term.topology_key) == 0
                yield Check(clear, "node(s) didn't match pod anti-affinity rules", True)
        for term in attempt.state.cohorts.terms_matching(attempt.shape):
            if term.kind is TermKind.ANTI_AFFINITY:
                clear = _nearby(attempt, term, term.topology_key) == 0
                yield Check(clear, "node(s) didn't satisfy existing pods anti-affinity rules", True)

    def score(self, attempt: Attempt, feasible: Mask) -> Vector | None:
        total = None
        for pods, key, weight in self._scoring_terms(attempt):
            nearby = _nearby(attempt, pods, key)
            if np.count_nonzero(nearby):
                total = weight * nearby if total is None else total + weight * nearby
        return total

    def normalize(self, raw: Vector, lowest: Vector, highest: Vector) -> Vector:
        share = (raw - lowest) / np.maximum(highest - lowest, 1)
        return np.array(MAX_SCORE * share, dtype=np.int64)

    def _scoring_terms(self, attempt: Attempt) -> Iterator[tuple[Query, str, int]]:
        """Yield each term that scores: its pods, its topology key, and the weight of each pod."""
        own = [term for term in attempt.shape.terms if term.kind is TermKind.PREFERENCE]
        if self.ignore_preferred_terms_of_existing_pods and not own:
            return
        for term in own:
            yield term.pods, term.topology_key, term.weight
        for term in attempt.state.cohorts.terms_matching(attempt.shape):
            if term.kind is TermKind.PREFERENCE:
                yield term, term.topology_key, term.weight
            elif term.kind is TermKind.AFFINITY and self.hard_pod_affinity_weight:
                yield term, term.topology_key, self.hard_pod_affinity_weight


def _nearby(attempt: Attempt, pods: Query, key: str) -> Vector:
    """Count, for each node, the pods in its topology domain. A node without the key has 0."""
    domains = attempt.nodes.domains(key)
    by_domain = domains.total(attempt.state.count(pods, terminating=True))
    by_domain[-1] = 0
    return by_domain.take(domains.code)


def _meeting(attempt: Attempt, terms: list[PodTerm]) -> Mask:
    """Mark the nodes that meet the affinity terms. Only a pod that matches all of them counts."""
    pods = tuple(term.pods for term in terms)
    beside = np.array([_nearby(attempt, pods, term.topology_key) > 0 for term in terms])
    if not beside.any() and attempt.state.cohorts.matches(pods, attempt.shape):
        # The first pod of a group that wants to be together may go to any domain.
        beside = np.array([attempt.nodes.domains(term.topology_key).labelled for term in terms])
    return np.asarray(beside.all(axis=0))
