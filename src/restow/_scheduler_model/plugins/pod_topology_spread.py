"""PodTopologySpread: keep a group's pods even over zones, nodes or any other label."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal

import numpy as np
from msgspec import field
from msgspec.structs import replace
from numpy.typing import NDArray

from restow._cluster import wire
from restow._cluster.columns import Mask, NodeColumns, Vector
from restow._cluster.placement import HOSTNAME, ZONE, Spread
from restow._cluster.selectors import EVERYTHING, INDEX_LABELS, Selector
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState
from restow._config.problems import Problem
from restow._scheduler_model.framework import IGNORED, MAX_SCORE, Attempt, Check, Plugin
from restow._scheduler_model.plugins.node_filters import untainted

_REASON = "node(s) didn't match pod topology spread constraints"
_SYSTEM_DEFAULTS = (Spread(HOSTNAME, 3, False, EVERYTHING), Spread(ZONE, 5, False, EVERYTHING))
_FEW_DOMAINS = 16


class PodTopologySpread(Plugin):
    defaulting_type: Literal["System", "List"] = "System"
    default_constraints: list[wire.SpreadConstraint] = field(default_factory=list)

    idle_at = ("preFilter", "preScore")

    @cached_property
    def _defaults(self) -> Sequence[Spread]:
        if self.defaulting_type == "System":
            return _SYSTEM_DEFAULTS
        return [Spread.of(each, {}) for each in self.default_constraints]

    def problems(self) -> Iterator[Problem]:
        if self.defaulting_type == "System" and self.default_constraints:
            yield Problem("defaultConstraints", "needs defaultingType: List")
        seen = set()
        for at, each in enumerate(self.default_constraints):
            key = f"defaultConstraints[{at}]"
            if each.max_skew < 1:
                yield Problem(f"{key}.maxSkew", "must be at least 1")
            if not each.topology_key:
                yield Problem(f"{key}.topologyKey", "must not be empty")
            if each.when_unsatisfiable not in ("DoNotSchedule", "ScheduleAnyway"):
                yield Problem(f"{key}.whenUnsatisfiable", "use DoNotSchedule or ScheduleAnyway")
            if each.label_selector is not None:
                yield Problem(f"{key}.labelSelector", "leave it out; it is deduced for each pod")
            if (each.topology_key, each.when_unsatisfiable) in seen:
                yield Problem(key, "repeats an earlier topologyKey and whenUnsatisfiable")
            seen.add((each.topology_key, each.when_unsatisfiable))

    def filter(self, attempt: Attempt) -> Iterator[Check]:
        if not (constraints := self._constraints(attempt, hard=True)):
            return
        keys = tuple(each.topology_key for each in constraints)
        for constraint in constraints:
            labelled = attempt.nodes.domains(constraint.topology_key).labelled
            yield Check(labelled, f"{_REASON} (missing required label)")
            yield Check(_within_skew(attempt, constraint, keys), _REASON, resolvable=True)

    def score(self, attempt: Attempt, feasible: Mask) -> Vector | None:
        constraints = self._constraints(attempt, hard=False)
        if not constraints:
            return None
        # The system defaults must work on nodes without zones, so they ignore no node.
        lenient = self.defaulting_type == "System" and not attempt.shape.spread
        keys = () if lenient else tuple(each.topology_key for each in constraints)
        complete = _with_labels(attempt.nodes, keys)
        compared = feasible & complete if keys else feasible
        by_selector = {each.selector: each for each in constraints}  # the defaults share one
        counts = {selector: _counts(attempt, each) for selector, each in by_selector.items()}
        total, *others = (
            _crowding(attempt, each, counts[each.selector], keys, compared) for each in constraints
        )
        raw = (sum(others, total) + 0.5).astype(np.int64)
        return raw if complete is attempt.nodes.everywhere else np.where(complete, raw, IGNORED)

    def normalize(self, raw: Vector, lowest: Vector, highest: Vector) -> Vector:
        top = np.maximum(highest, 1)
        return MAX_SCORE * (top + lowest - raw) // top

    def defaults_for(self, state: ClusterState, shape: Shape) -> tuple[Spread, ...]:
        """The constraints that stand in for those of a pod that has none."""
        selector, nodes = default_selector(state, shape), state.nodes
        lenient = self.defaulting_type == "System"
        return tuple(
            replace(each, selector=selector)
            for each in self._defaults
            if selector.requirements and (not lenient or nodes.domains(each.topology_key).values)
        )

    def _constraints(self, attempt: Attempt, *, hard: bool) -> list[Spread]:
        chosen = [each for each in attempt.shape.spread or self._defaults if each.hard == hard]
        if attempt.shape.spread or not chosen:
            return chosen
        selector = default_selector(attempt.state, attempt.shape)
        return [replace(each, selector=selector) for each in chosen if selector.requirements]


def eligible_nodes(nodes: NodeColumns, shape: Shape, constraint: Spread) -> Mask:
    """The nodes whose pods and domains count for one of a pod's constraints."""
    keys = (each.topology_key for each in shape.spread if each.hard == constraint.hard)
    return _eligible(nodes, shape, constraint, (*keys, constraint.topology_key))


def _with_labels(nodes: NodeColumns, keys: tuple[str, ...]) -> Mask:
    if not keys:
        return nodes.everywhere
    return nodes.cached_lasting(
        ("having", keys),
        lambda: _intersection(nodes, [nodes.domains(key).labelled for key in keys]),
    )


def _eligible(nodes: NodeColumns, shape: Shape, constraint: Spread, keys: tuple[str, ...]) -> Mask:
    rule = shape.node_rule if constraint.honors_affinity else None
    tolerations = shape.tolerations if constraint.honors_taints else None

    def compute() -> Mask:
        admitting = nodes.everywhere if rule is None else nodes.admitting(rule)
        tolerated = nodes.everywhere if tolerations is None else untainted(nodes, tolerations)
        return _intersection(nodes, [_with_labels(nodes, keys), admitting, tolerated])

    cached = nodes.cached_lasting if tolerations is None else nodes.cached_with_fences
    return cached(("eligible", keys, rule, tolerations), compute)


def _intersection(nodes: NodeColumns, masks: list[Mask]) -> Mask:
    """Intersect masks. If no node is left out, return `nodes.everywhere` itself, to save work."""
    common: Mask = np.all(masks, axis=0)
    return nodes.everywhere if common.all() else common


def _counts(attempt: Attempt, constraint: Spread) -> Vector:
    if attempt.nominees and not constraint.selector.requirements:
        # An empty selector counts no placed pod, yet kube-scheduler lets it count nominated ones.
        added = [pod.node for pod in attempt.nominees if pod.namespace == attempt.shape.namespace]
        return len(added) * attempt.nodes.named(added).astype(np.int64)
    return attempt.state.count(constraint.counted(attempt.shape.namespace), terminating=False)


def _by_domain(nodes: NodeColumns, key: str, counts: Vector, eligible: Mask) -> Vector:
    return nodes.domains(key).total(counts if eligible is nodes.everywhere else counts * eligible)


def _occupied(nodes: NodeColumns, key: str, among: Mask) -> Mask:
    """Mark, by code, the domains that hold one of these nodes. The last is that of no label."""
    domains = nodes.domains(key)
    codes = len(domains.values) + 1
    if codes > _FEW_DOMAINS:
        return np.bincount(domains.code[among], minlength=codes) > 0
    members = nodes.cached_lasting(
        ("members", key), lambda: np.arange(codes)[:, None] == domains.code
    )
    occupied: Mask = members @ among  # for booleans, it stops at the first hit
    return occupied


def _within_skew(attempt: Attempt, constraint: Spread, keys: tuple[str, ...]) -> Mask:
    nodes, key = attempt.nodes, constraint.topology_key
    eligible = _eligible(nodes, attempt.shape, constraint, keys)
    counts = _by_domain(nodes, key, _counts(attempt, constraint), eligible)
    everywhere = eligible is nodes.everywhere
    rivals = counts[:-1] if everywhere else counts[_occupied(nodes, key, eligible)]
    fewest = rivals.min() if len(rivals) >= max(constraint.min_domains, 1) else 0
    itself = constraint.selector.matches(attempt.shape.labels)
    return (counts <= fewest + constraint.max_skew - itself).take(nodes.domains(key).code)


def _crowding(
    attempt: Attempt, constraint: Spread, counts: Vector, keys: tuple[str, ...], compared: Mask
) -> NDArray[np.float64]:
    """Return one constraint's part of the raw score. With more domains, each pod weighs more."""
    nodes, key = attempt.nodes, constraint.topology_key
    domains, slack = nodes.domains(key), constraint.max_skew - 1.0
    rivals = compared if key == HOSTNAME else _occupied(nodes, key, compared)
    weight = math.log(min(int(np.count_nonzero(rivals)), attempt.sample_size) + 2)
    if key == HOSTNAME:
        crowding = counts * weight + slack
        return crowding if domains.are_nodes else crowding * domains.labelled
    eligible = _eligible(nodes, attempt.shape, constraint, keys)
    crowding = _by_domain(nodes, key, counts, eligible) * weight + slack
    crowding[-1] = 0
    return crowding.take(domains.code)


_SPREADING_KINDS = ("ReplicaSet", "StatefulSet", "ReplicationController")
_TEMPLATE_HASH = "pod-template-hash"
_PER_POD_LABELS = INDEX_LABELS | {"controller-revision-hash"}


def default_selector(state: ClusterState, shape: Shape) -> Selector:
    """Select the pods that a pod with no constraints is spread against.

    As in kube-scheduler, those match both its controller's selector and its Services'.
    """
    selector = _controller_selector(state, shape)
    for service in state.services_of(shape):
        selector &= service.selector
    return selector


def _controller_selector(state: ClusterState, shape: Shape) -> Selector:
    if shape.controller is None or shape.controller.built_in_kind not in _SPREADING_KINDS:
        return EVERYTHING
    if controller := state.controller_of(shape):
        return controller.selector
    if shape.controller.kind not in state.unread:
        return EVERYTHING
    # The scheduler can read the controller though we can't: infer what its replicas share.
    if _TEMPLATE_HASH in shape.labels:
        return Selector.equal_to({_TEMPLATE_HASH: shape.labels[_TEMPLATE_HASH]})
    shared = {key: value for key, value in shape.labels.items() if key not in _PER_POD_LABELS}
    return Selector.equal_to(shared)
