"""Default preemption: which pods of lower priority would have to go for a pod to fit.

A trial on one node costs as much as filtering all of them. So a shortlist first rules out, by what
is known of the common filters, the nodes where no preemption could help. Only the nodes that are
left get a trial, which decides.
"""

import math
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from restow._cluster.cohorts import Query
from restow._cluster.columns import Mask, Vector
from restow._cluster.placement import TermKind
from restow._cluster.pod import Pod
from restow._cluster.shape import HostPort
from restow._cluster.state import ClusterState
from restow._config.problems import Problem
from restow._scheduler_model.framework import Attempt, Check, FilterProfile, Nomination, Plugin
from restow._scheduler_model.judgement import Judgement, summarize
from restow._scheduler_model.plugins.node_resources import NodeResourcesFit
from restow._scheduler_model.preemption.outranked import Outranked, outranked_by, priority_of

PREEMPTED = "PreemptionByScheduler"


class Candidate(NamedTuple):
    node: str
    victims: list[Pod]  # the most important first
    violations: int  # how many of them a disruption budget would protect

    def cost(self) -> tuple[float, ...]:
        priorities = [priority_of(each) for each in self.victims]
        # The offset makes every victim cost something, even at a negative priority.
        total = sum(priority + 2**31 for priority in priorities)
        first_start = _importance(self.victims[0])[1]
        return self.violations, priorities[0], total, len(priorities), -first_start


def can_preempt(profile: FilterProfile, pod: Pod, state: ClusterState) -> bool:
    """Whether the scheduler would preempt other pods for a pod that fits nowhere."""
    if not pod.shape.may_preempt or not profile.plugins["postFilter"]:
        return False
    if not outranked_by(priority_of(pod), state).present.any():
        return False
    search = Search(profile, pod, state, profile.judge(pod, state))
    return next(search.candidates(0.0), None) is not None


class Search:
    """One search for victims. It leaves the state as it found it."""

    def __init__(
        self, profile: FilterProfile, pod: Pod, state: ClusterState, judgement: Judgement
    ) -> None:
        self._profile, self._pod, self._state = profile, pod, state
        self._outranked: Outranked = outranked_by(priority_of(pod), state)
        self._resolvable = judgement.resolvable
        attempt = Attempt(pod, state, explaining=True)
        for plugin in profile.plugins["preFilter"] if judgement.resolvable.any() else ():
            plugin.pre_filter(attempt)  # its filter may rely on the notes that this leaves
        among = judgement.resolvable & self._outranked.present
        self._shortlist = Shortlist(attempt, profile.plugins["filter"], self._outranked, among)
        self._failed_trials: list[int] = []

    def best(self, start: float, wanted: Callable[[int], int]) -> Candidate | None:
        """Pick the cheapest candidate. `wanted` maps a number of nodes to how many to compare."""
        enough = wanted(int(np.count_nonzero(self._resolvable)))
        found, within_budgets = [], False
        for candidate in self.candidates(start):
            found.append(candidate)
            within_budgets |= not candidate.violations
            if within_budgets and len(found) >= enough:
                break
        return min(found, key=Candidate.cost, default=None)

    def candidates(self, start: float) -> Iterator[Candidate]:
        """Yield each node's victims, beginning at `start`, a fraction of the list of nodes."""
        nodes = self._shortlist.open.nonzero()[0]
        for node in np.roll(nodes, -int(start * len(nodes))).tolist():
            if candidate := self._on(node):
                yield candidate
            else:
                self._failed_trials.append(node)

    def failure_message(self) -> str:
        """Return the scheduler's message for a search that has found no candidate."""
        resolvable, reasons = self._resolvable, self._shortlist.reasons.copy()
        reasons["Preemption is not helpful for scheduling"] = int((~resolvable).sum())
        no_victims = resolvable & ~self._outranked.present
        reasons["No preemption victims found for incoming pod"] = int(no_victims.sum())
        for node in (*self._failed_trials, *self._shortlist.unexplained.nonzero()[0]):
            with self._state.trial():
                self._remove(self._outranked.on(node))
                reasons.update(self._profile.judge(self._pod, self._state).reasons(node))
        return summarize(len(resolvable), reasons)

    def _on(self, node: int) -> Candidate | None:
        lower = sorted(self._outranked.on(node), key=_importance)
        protected = _beyond_budgets(lower, self._state)
        lower.sort(key=lambda each: each not in protected)
        # Resources are nearly always all that matters, and one trial shows whether they were.
        victims = self._shortlist.crowded_out(node, lower)
        if self._shortlist.has_affinity or not (victims and self._fits_without(victims, node)):
            victims = self._reprieve_one_by_one(lower, node)
        if not victims:
            return None
        violations = len(protected.intersection(victims))
        return Candidate(victims[0].node, sorted(victims, key=_importance), violations)

    def _fits_without(self, pods: list[Pod], node: int) -> bool:
        with self._state.trial():
            self._remove(pods)
            return self._profile.fits(self._pod, self._state, node)

    def _reprieve_one_by_one(self, lower: list[Pod], node: int) -> list[Pod]:
        state, victims = self._state, []
        with state.trial():
            self._remove(lower)
            if not self._profile.fits(self._pod, state, node):
                return []
            for each in lower:
                with state.trial() as reprieve:
                    state.put("Pod", each)
                    reprieve.keep = self._profile.fits(self._pod, state, node)
                if not reprieve.keep:
                    victims.append(each)
        return victims

    def _remove(self, pods: list[Pod]) -> None:
        for each in pods:
            self._state.delete("Pod", each.namespace, each.name)


def awaited_victims(pod: Pod, state: ClusterState, judgement: Judgement) -> list[Pod]:
    """Return the victims of an earlier preemption that are still on the pod's nominated node."""
    node = state.nodes.index.get(pod.status.nominated_node)
    if node is None or not judgement.resolvable[node]:
        return []
    neighbours = state.pods_on(pod.status.nominated_node)
    lower = (each for each in neighbours if priority_of(each) < priority_of(pod))
    return sorted(filter(is_preempted, lower), key=_importance)


def is_preempted(pod: Pod) -> bool:
    """Whether the pod is a victim that still holds its room, as a finished pod does not."""
    marked = any(each.reason == PREEMPTED for each in pod.status.conditions)
    return marked and pod.terminating and not pod.finished


def _importance(pod: Pod) -> tuple[int, float, str]:
    return -priority_of(pod), math.inf if pod.started is None else pod.started, pod.key


def _beyond_budgets(pods: list[Pod], state: ClusterState) -> set[Pod]:
    """Return the pods whose deletion, in this order, would violate a disruption budget."""
    used: Counter[tuple[str, str]] = Counter()
    beyond = set()
    for pod in pods:
        for budget in state.budgets_of(pod.shape) if pod.shape.labels else ():
            if budget.selector.requirements and pod.name not in budget.disrupted_pods:
                used[budget.namespace, budget.name] += 1
                if used[budget.namespace, budget.name] > budget.allowed:
                    beyond.add(pod)
    return beyond


class DefaultPreemption(Plugin):
    """Make room for a pod by deleting pods of lower priority."""

    min_candidate_nodes_percentage: int = 10
    min_candidate_nodes_absolute: int = 100

    idle_at = ("preEnqueue",)

    def problems(self) -> Iterator[Problem]:
        share, count = self.min_candidate_nodes_percentage, self.min_candidate_nodes_absolute
        if not 0 <= share <= 100:
            yield Problem("minCandidateNodesPercentage", f"{share} is not from 0 to 100")
        if count < 0:
            yield Problem("minCandidateNodesAbsolute", "must not be negative")
        if share == count == 0:
            yield Problem("minCandidateNodesAbsolute", "can't be 0 while the percentage is 0")

    def post_filter(
        self, attempt: Attempt, judgement: Judgement, profile: FilterProfile
    ) -> Nomination | str:
        pod = attempt.pod
        if not pod.shape.may_preempt:
            return "preemption: not eligible due to preemptionPolicy=Never."
        if awaited_victims(pod, attempt.state, judgement):
            why = "preemption: not eligible due to a terminating pod on the nominated node."
            return Nomination(pod.status.nominated_node, note=why)
        search = Search(profile, pod, attempt.state, judgement)
        if best := search.best(random.random(), self._enough):
            return Nomination(best.node, best.victims)
        return f"preemption: {search.failure_message()}"

    def _enough(self, nodes: int) -> int:
        share = nodes * self.min_candidate_nodes_percentage // 100
        return max(share, self.min_candidate_nodes_absolute)


class Shortlist:
    """Rules out the nodes where no preemption could help, and leaves the rest in `open`.

    `reasons` counts why nodes were ruled out. It omits the `unexplained` nodes, where an earlier
    filter might fail first.
    """

    def __init__(
        self, attempt: Attempt, filters: Iterable[Plugin], outranked: Outranked, among: Mask
    ) -> None:
        self._attempt, self._outranked = attempt, outranked
        # For each resource that is checked, what each node lacks for the pod.
        self._lacking: dict[str, Vector] = {}
        self.open, self.unexplained = among, attempt.nodes.nowhere
        self.reasons: Counter[str] = Counter()
        # With an affinity, the pod may need the very pods that it outranks.
        self.has_affinity = any(term.kind is TermKind.AFFINITY for term in attempt.shape.terms)
        doubtful = attempt.nodes.nowhere
        for plugin in filters if among.any() else ():
            entered = self.open
            for check, curable in self._checks(plugin):
                stuck = ~check.passes & ~curable
                stuck &= entered if plugin.reports_all else self.open
                self.reasons[check.reason] += int(np.count_nonzero(stuck & ~doubtful))
                self.unexplained = self.unexplained | (stuck & doubtful)
                self.open = self.open & ~stuck
                if not isinstance(plugin, NodeResourcesFit):  # whose cure is certain
                    doubtful = doubtful | (self.open & ~check.passes)

    def crowded_out(self, node: int, pods: list[Pod]) -> list[Pod]:
        """Put the pods back in order beside the incoming pod, and return those that don't fit."""
        room = {
            name: int(self._outranked.held(name)[node] - lacking[node])
            for name, lacking in self._lacking.items()
        }
        left_out = []
        for pod in pods:
            held = pod.footprint.under(self._attempt.state.version).requests
            after = {name: amount - held.get(name, 0) for name, amount in room.items()}
            if min(after.values(), default=0) < 0:
                left_out.append(pod)
            else:
                room = after
        return left_out

    def _checks(self, plugin: Plugin) -> Iterator[tuple[Check, Mask]]:
        """Each check of a filter, with the nodes where preemption could make it pass."""
        attempt, nodes = self._attempt, self._attempt.nodes
        if isinstance(plugin, NodeResourcesFit):
            for name, check in plugin.by_resource(attempt):
                wanted = attempt.state.occupancy.requested[name] + attempt.shape.requests[name]
                self._lacking[name] = wanted - nodes.allocatable(name)
                yield check, self._lacking[name] <= self._outranked.held(name)
            return
        for check in plugin.filter(attempt):
            involved = self._involved(plugin)
            curable = nodes.everywhere if involved is None else self._outranked.hosting(involved)
            yield check, curable & check.resolvable

    def _involved(self, plugin: Plugin) -> list[Query] | None:
        """Select the pods whose removal could change this filter's verdict, or None if unknown."""
        shape = self._attempt.shape
        if plugin.name == "NodePorts":
            return [
                HostPort(each.protocol, each.port, "", of_sidecar)
                for each in shape.host_ports
                for of_sidecar in (False, True)
            ]
        if plugin.name == "PodTopologySpread" and shape.spread:
            return [each.counted(shape.namespace) for each in shape.spread if each.hard]
        if plugin.name == "InterPodAffinity":
            theirs = self._attempt.state.cohorts.terms_matching(shape)
            return [
                *(term.pods for term in shape.terms if term.kind is TermKind.ANTI_AFFINITY),
                *(term for term in theirs if term.kind is TermKind.ANTI_AFFINITY),
            ]
        return None
