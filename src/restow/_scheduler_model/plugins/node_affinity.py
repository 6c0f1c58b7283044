"""NodeAffinity: a pod's nodeSelector and node affinity, and what its profile adds to them."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from restow._cluster import wire
from restow._cluster.columns import Mask, Vector
from restow._cluster.placement import (
    NodePreference,
    NodeRule,
    read_name_rule,
    read_node_preferences,
    read_node_terms,
)
from restow._cluster.selectors import Requirement
from restow._config.problems import Problem
from restow._scheduler_model.framework import MAX_SCORE, Attempt, Check, Plugin

_ANY_NODE = NodeRule()


class NodeAffinity(Plugin):
    added_affinity: wire.NodeAffinitySpec | None = None

    idle_at = ("preScore",)

    @cached_property
    def _added_rule(self) -> NodeRule | None:
        terms = read_node_terms(self.added_affinity.required if self.added_affinity else None)
        return None if terms is None else NodeRule(terms=terms)

    @cached_property
    def _added_preferences(self) -> tuple[NodePreference, ...]:
        return read_node_preferences(self.added_affinity)

    def problems(self) -> Iterator[Problem]:
        added = self.added_affinity or wire.NodeAffinitySpec()
        required = (added.required.node_selector_terms if added.required else None) or ()
        for at, term in enumerate(required):
            key = f"addedAffinity.{wire.REQUIRED}.nodeSelectorTerms[{at}]"
            yield from _term_problems(key, term)
        for at, preferred in enumerate(added.preferred or ()):
            if preferred.preference:
                key = f"addedAffinity.{wire.PREFERRED}[{at}].preference"
                yield from _term_problems(key, preferred.preference)

    def pre_filter(self, attempt: Attempt) -> str | Mask | None:
        """Consider only the named nodes, if every term selects nodes by name."""
        terms = attempt.shape.node_rule.terms
        names: set[str] = set()
        for term in terms or ():
            named = [set(rule.values) for rule in term.names if rule.operator == "In"]
            if not named:
                return None
            names |= set.intersection(*named)
        if not terms:
            return None
        return attempt.nodes.named(names) if names else "pod affinity terms conflict"

    def filter(self, attempt: Attempt) -> Iterator[Check]:
        nodes, rule = attempt.nodes, attempt.shape.node_rule
        if self._added_rule:
            reason = "node(s) didn't match scheduler-enforced node affinity"
            yield Check(nodes.admitting(self._added_rule), reason)
        if rule != _ANY_NODE:
            yield Check(nodes.admitting(rule), "node(s) didn't match Pod's node affinity/selector")

    def score(self, attempt: Attempt, feasible: Mask) -> Vector | None:
        preferences = self._added_preferences + attempt.shape.node_preferences
        return attempt.nodes.preferred(preferences) if preferences else None

    def normalize(self, raw: Vector, lowest: Vector, highest: Vector) -> Vector:
        return MAX_SCORE * raw // np.maximum(highest, 1)


def _term_problems(key: str, term: wire.NodeSelectorTerm) -> Iterator[Problem]:
    try:
        for expression in term.match_expressions or ():
            Requirement.of(expression, numeric=True)
        for expression in term.match_fields or ():
            read_name_rule(expression)
    except ValueError as error:
        yield Problem(key, str(error))
