"""RemovePodsViolatingTopologySpreadConstraint: bring skew back within `maxSkew`."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, compress, groupby
from typing import Literal

import numpy as np
from msgspec.structs import replace

from restow._cluster.columns import Mask, Vector
from restow._cluster.placement import Spread
from restow._cluster.pod import Pod
from restow._cluster.selectors import SelectorIndex
from restow._cluster.shape import Shape
from restow._scheduler_model.plugins.pod_topology_spread import PodTopologySpread, eligible_nodes
from restow._strategies.framework.proposals import Complaint, Concern
from restow._strategies.framework.strategy import ScopedStrategy, Survey
from restow._strategies.framework.view import View

WhenUnsatisfiable = Literal["DoNotSchedule", "ScheduleAnyway"]


class RemovePodsViolatingTopologySpreadConstraint(ScopedStrategy, frozen=True, kw_only=True):
    """Move pods until their topology spread constraints hold."""

    extension_point = "balance"

    constraints: tuple[WhenUnsatisfiable, ...] = ()
    """This says which of `DoNotSchedule` and `ScheduleAnyway` count. Unset, only the first does."""
    topology_balance_node_fit: bool = True
    """A pod moves only if it fits a node of an emptier domain."""
    include_default_constraints: bool = False
    """A pod with no constraints is judged by the scheduler's `defaultConstraints`."""
    include_soft_constraints: bool = False
    """This is the older way, and Volcano's, to add `ScheduleAnyway`."""

    def enforced(self) -> frozenset[str]:
        """Return the values of `whenUnsatisfiable` whose constraints are enforced."""
        soft = ("ScheduleAnyway",) if self.include_soft_constraints else ()
        return frozenset((*(self.constraints or ("DoNotSchedule",)), *soft))

    def start(self, view: View) -> Survey:
        return _SpreadSurvey(self, view)


@dataclass(frozen=True, slots=True)
class Skew:
    """Holds a constraint's pod counts, by domain code, as kube-scheduler counts them now."""

    constraint: Spread
    eligible: Mask
    code: Vector
    counts: Vector
    domains: Mask
    fewest: int
    most: int

    @classmethod
    def of(cls, view: View, shape: Shape, constraint: Spread) -> "Skew":
        nodes = view.state.nodes.unfenced
        by_label = nodes.domains(constraint.topology_key)
        eligible = eligible_nodes(nodes, shape, constraint)
        on_node = view.state.count(constraint.counted(shape.namespace), terminating=False)
        counts = by_label.total(on_node * eligible)
        keys = tuple(each.topology_key for each in shape.spread if each.hard == constraint.hard)
        rules = (shape.node_rule, shape.tolerations, constraint.honors_affinity)
        listed = nodes.cached(
            ("listed domains", view.node_selector, constraint.topology_key, keys, *rules,
             constraint.honors_taints),
            lambda: by_label.present(eligible & view.listed),
        )  # fmt: skip
        domains = listed | (counts > 0)
        sizes = counts[domains]
        fewest = int(sizes.min()) if len(sizes) >= constraint.min_domains else 0
        return cls(constraint, eligible, by_label.code, counts, domains, fewest, int(counts.max()))

    @property
    def broken(self) -> bool:
        return self.most - self.fewest > self.constraint.max_skew

    def size_at(self, nodes: Vector) -> Vector:
        """Return, for each of these nodes, how many pods its domain holds."""
        return self.counts.take(self.code[nodes]) * self.eligible.take(nodes)

    def improved_from(self, source: int) -> Mask:
        """Return the nodes whose domain, with one more pod, holds fewer than the source's."""
        emptier: Mask = self.counts + 1 < self.counts[self.code[source]]
        return self.eligible & emptier.take(self.code)

    def worsened_from(self, source: int) -> Mask:
        """Return the nodes where a pod from `source` would break the constraint, or worsen it."""
        own, counted = self.code[source], bool(self.eligible[source])
        left = self.counts.copy()
        left[own] -= counted
        sizes = left[self.domains]
        fewest, lowest = np.zeros_like(left), 0
        if len(sizes) >= self.constraint.min_domains:
            lowest = int(sizes.min())
            fewest += lowest
            if np.count_nonzero(sizes == lowest) == 1:
                fewest += left == lowest
        skew = np.maximum(left + 1, left.max()) - fewest
        # Moving to a fuller domain is worse too, even if the skew stays the same.
        uphill = (left >= self.counts[own]) & counted
        worse = (skew > self.constraint.max_skew) & ((skew > self.most - self.fewest) | uphill)
        # If it lands on a node that the constraint ignores, the pod just stops being counted.
        missed = int(left.max()) - lowest > max(self.constraint.max_skew, self.most - self.fewest)
        return np.where(self.eligible, worse.take(self.code), missed)


# A constraint with the shape of one of the pods that carry it, which decides its eligible nodes.
_Rule = tuple[Shape, Spread]


def _placement(shape: Shape) -> Hashable:
    return shape.namespace, shape.spread, shape.node_rule, shape.tolerations


def _hard_first(rule: _Rule) -> tuple[bool, str, str, str]:
    shape, constraint = rule
    return not constraint.hard, shape.namespace, repr(constraint), repr(_placement(shape))


class _SpreadSurvey(Survey):
    def __init__(self, strategy: RemovePodsViolatingTopologySpreadConstraint, view: View) -> None:
        self._view, self._in_scope = view, strategy.scope()
        self._needs_fit = strategy.topology_balance_node_fit
        enforced = {value == "DoNotSchedule" for value in strategy.enforced()}
        self._with_defaults = strategy.include_default_constraints
        self._defaulted: dict[Shape, Shape] = {}
        cohorts = strategy.cohorts(view)
        if self._with_defaults:  # Defaults depend on Services, which may select one replica.
            cohorts = (part for cohort in cohorts for part in cohort.apart())
        carriers = {
            _placement(shape): shape
            for cohort in cohorts
            if (shape := self._constrained(cohort.shape)).spread
            and any(pod.live for pod in cohort.pods)
        }
        defaults = (each for shape in self._defaulted.values() for each in shape.spread)
        if self._with_defaults and not any(each.hard in enforced for each in defaults):
            view.warn(
                "NoDefaultConstraints",
                "includeDefaultConstraints finds none of the kinds that `constraints` names; "
                "pass the scheduler's defaultConstraints with --scheduler-config",
            )
        rules = [(s, each) for s in carriers.values() for each in s.spread if each.hard in enforced]
        self._counting: SelectorIndex[_Rule] = SelectorIndex()
        for shape, constraint in rules:
            selector = constraint.counted(shape.namespace).selector
            self._counting.add((shape, constraint), shape.namespace, selector)
        self._broken = sorted((it for it in rules if Skew.of(view, *it).broken), key=_hard_first)

    def complaints(self) -> Iterator[Complaint]:
        for rule in self._broken:
            if (skew := Skew.of(self._view, *rule)).broken:
                yield from self._even_out(rule[0], skew)

    def objects_to(self, pod: Pod) -> Mask | None:
        return self._worsened(pod, self._counting.selecting(pod.namespace, pod.shape.labels))

    def _constrained(self, shape: Shape) -> Shape:
        """Return the shape with the scheduler's default constraints, if those are asked for."""
        if shape.spread or not self._with_defaults:
            return shape
        if shape not in self._defaulted:
            plugins = self._view.scheduler(shape).plugins
            acting = (*plugins["filter"], *plugins["score"])
            plugin = next((it for it in acting if isinstance(it, PodTopologySpread)), None)
            spread = plugin.defaults_for(self._view.state, shape) if plugin else ()
            self._defaulted[shape] = replace(shape, spread=spread)
        return self._defaulted[shape]

    def _worsened(self, pod: Pod, rules: Iterable[_Rule]) -> Mask | None:
        source = self._view.place(pod)
        worsened = [Skew.of(self._view, *rule).worsened_from(source) for rule in rules]
        return np.logical_or.reduce(worsened) if worsened else None

    def _even_out(self, shape: Shape, skew: Skew) -> Iterator[Complaint]:
        view, constraint = self._view, skew.constraint
        pods = view.in_order(self._pods_with(shape, constraint))
        places = np.array([view.place(pod) for pod in pods], dtype=np.int64)
        index = {pod: at for at, pod in enumerate(pods)}
        untried = np.ones(len(pods), dtype=np.bool_)
        while skew.broken:
            others = [Skew.of(view, shape, each) for each in shape.spread if each != constraint]
            sizes = skew.size_at(places)
            elsewhere = sum((other.size_at(places) for other in others), np.zeros_like(sizes))
            over = sizes - skew.fewest > constraint.max_skew
            if not over.any():
                self._warn_of_unconstrained(shape, skew)
            excess = np.flatnonzero(untried & over)
            if not any(view.unparked(pods[at] for at in excess)):
                return
            unbound = len(view.state.pods_on(""))
            # The fullest domains first. The sort is stable, so equals keep their order.
            fullness = sizes * (elsewhere.max(initial=0) + 1) + elsewhere
            order = excess[np.argsort(-fullness[excess], kind="stable")].tolist()
            levels = groupby(order, key=fullness.item)
            for pod in chain.from_iterable(view.by_gain(pods[at] for at in it) for _, it in levels):
                at = index[pod]
                untried[at] = False
                yield self._complaint(pod, shape, int(sizes[at]), skew)
                # The counts also change if the planner has bound a Pending pod meanwhile.
                if view.moved(pod) or unbound != len(view.state.pods_on("")):
                    skew = Skew.of(view, shape, constraint)
                    break
            else:
                return

    def _warn_of_unconstrained(self, shape: Shape, skew: Skew) -> None:
        view, constraint = self._view, skew.constraint
        unconstrained = [
            pod
            for pod in view.among(view.state.matching(constraint.counted(shape.namespace)))
            if pod.live
            and not pod.planned
            and constraint not in self._constrained(pod.shape).spread
        ]
        sizes = skew.size_at(np.array([view.place(pod) for pod in unconstrained], dtype=np.int64))
        over = sizes - skew.fewest > constraint.max_skew
        if key := min((pod.key for pod in compress(unconstrained, over)), default=None):
            unit = constraint.topology_key.rpartition("/")[2]
            fact = f"a spread by {unit} is skewed by pods that lack the constraint, such as {key}"
            view.warn("SkewedByOthers", f"{fact}; only pods that have it are moved")

    def _pods_with(self, shape: Shape, constraint: Spread) -> Iterator[Pod]:
        counted = self._view.state.cohorts.find(constraint.counted(shape.namespace))
        for cohort in (part for each in counted for part in each.apart()):
            alike = _placement(self._constrained(cohort.shape)) == _placement(shape)
            if alike and self._in_scope(cohort.shape):
                yield from (pod for pod in self._view.among(cohort.pods) if pod.live)

    def _complaint(self, pod: Pod, shape: Shape, size: int, skew: Skew) -> Complaint:
        constraint, source = skew.constraint, self._view.place(pod)
        domain = self._view.domain_name(source, constraint.topology_key)
        unit = constraint.topology_key.rpartition("/")[2]
        proviso = ", or worsen another constraint" if len(shape.spread) > 1 else ""
        return Complaint(
            pod,
            f"{domain} holds {size} of its pods and the emptiest {skew.fewest}; "
            f"maxSkew is {constraint.max_skew}",
            Concern.HARD_RULE if constraint.hard else Concern.BALANCE,
            cured_on=partial(self._cures, pod, shape, constraint),
            uncured=f"which would spread its pods no better by {unit}{proviso}",
            needs_fit=self._needs_fit,
        )

    def _cures(self, pod: Pod, shape: Shape, constraint: Spread) -> Mask:
        """Return the nodes where the pod would lessen this skew and worsen no other."""
        source = self._view.place(pod)
        cured = Skew.of(self._view, shape, constraint).improved_from(source)
        for other in shape.spread:
            if other != constraint and other.selector.matches(pod.shape.labels):
                cured &= ~Skew.of(self._view, shape, other).worsened_from(source)
        if not constraint.hard:
            # A move for balance must spare the constraints of other pods that count this one.
            counting = self._counting.selecting(pod.namespace, pod.shape.labels)
            own = self._constrained(pod.shape).spread
            foreign = (rule for rule in counting if rule[1] not in own)
            if (worsened := self._worsened(pod, foreign)) is not None:
                cured &= ~worsened
        return cured
