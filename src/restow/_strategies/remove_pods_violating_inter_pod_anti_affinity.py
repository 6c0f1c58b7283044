"""RemovePodsViolatingInterPodAntiAffinity: separate pods that break a required rule."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial

from restow._cluster.cohorts import Cohort
from restow._cluster.placement import PodTerm, TermKind
from restow._cluster.pod import Pod
from restow._cluster.shape import Shape
from restow._strategies.framework.proposals import Complaint, Concern
from restow._strategies.framework.strategy import PodRuleSurvey, ScopedStrategy, Survey
from restow._strategies.framework.view import View


class RemovePodsViolatingInterPodAntiAffinity(ScopedStrategy, frozen=True, kw_only=True):
    """Move pods whose required anti-affinity is broken."""

    extension_point = "deschedule"

    def start(self, view: View) -> Survey:
        holders: defaultdict[PodTerm, list[Cohort]] = defaultdict(list)
        for cohort in self.cohorts(view):
            for term in _hard_terms(cohort.shape):
                holders[term] += cohort.as_seen_by(term.pods.selector)
        suspects = {pod for term, each in holders.items() for pod in _breaking(view, term, each)}
        return _AntiAffinitySurvey(view, (view.in_order(suspects), partial(_judge, view)))


class _AntiAffinitySurvey(PodRuleSurvey):
    def to_judge(self, pods: Iterable[Pod]) -> Iterator[Pod]:
        """Put first the pods whose move also cures other complaints, as either of a pair may go."""
        view = self.view
        return view.due(view.by_gain(view.among(filter(None, map(view.state.current, pods)))))


def _hard_terms(shape: Shape) -> Iterator[PodTerm]:
    return (term for term in shape.terms if term.kind is TermKind.ANTI_AFFINITY)


def _breaking(view: View, term: PodTerm, cohorts: list[Cohort]) -> Iterator[Pod]:
    state = view.state
    domains, index = state.nodes.domains(term.topology_key), state.nodes.index
    matching = domains.total(state.count(term.pods, terminating=False))
    matching[-1] = 0  # as for the scheduler, a node without the label is in no domain
    for cohort in cohorts:
        itself = state.cohorts.matches(term.pods, cohort.shape)
        for pod in view.among(cohort.pods):
            if pod.live and matching[domains.code[index[pod.node]]] > itself:
                yield pod


def _judge(view: View, pod: Pod) -> Complaint | None:
    state, at = view.state, view.place(pod)
    for term in _hard_terms(pod.shape):
        domains = state.nodes.domains(term.topology_key)
        if pod.finished or not domains.labelled[at]:
            continue
        matching = domains.total(state.count(term.pods, terminating=False))
        others = matching[domains.code[at]] - state.cohorts.matches(term.pods, pod.shape)
        if others > 0:
            domain = view.domain_name(at, term.topology_key)
            whom = "a pod" if others == 1 else f"{others} pods"
            reason = f"it shares {domain} with {whom} that its anti-affinity forbids"
            # Wherever the scheduler puts the replacement, the rule holds.
            return Complaint(pod, reason, Concern.HARD_RULE)
    return None
