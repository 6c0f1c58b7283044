"""Nodes as NumPy columns, so that one rule is judged for every node at once.

A `NodeColumns` never changes: a changed node makes a new one. That is why an answer can be cached
under the rule that asked for it. Cached arrays are shared, and therefore read-only. There are three
caches, so that a change drops only the answers that it can affect:

- `cached_with_fences` is dropped when a fence changes, which happens in every trial.
- `cached` outlives that, and is dropped when a taint, a cordon or a node's readiness changes.
- `cached_lasting` outlives those too, and is dropped at any other change to the nodes.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import reduce
from operator import and_
from typing import Any, NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from restow._cluster import placement
from restow._cluster.node import FENCE_KEY, FenceMark, Node
from restow._cluster.placement import NodePreference, NodeRule, NodeTerm, Taint, Toleration
from restow._cluster.selectors import Requirement, Selector
from restow._cluster.values import Recent

Mask = NDArray[np.bool_]
Vector = NDArray[np.int64]

# A trait turns one property of a fence, such as its effect or purpose, into a small number above 0.
# The numbers are kept in a column, in which a node without a fence has 0.
FenceTrait = Callable[[FenceMark], int]


class FenceTest(NamedTuple):
    """Selects the fences with one value of a property, such as the effect NoSchedule."""

    trait: FenceTrait
    number: int


_T = TypeVar("_T")
_Cell = TypeVar("_Cell", bound=np.generic)
_CACHED_AT_MOST = 512
_MOST_TAINT_SETS = 256


def frozen(value: _T) -> _T:
    """Make an array read-only. Any other value passes unchanged."""
    if isinstance(value, np.ndarray):
        value.flags.writeable = False
    return value


def has_any(mask: Mask) -> bool:
    """Say whether any node is marked. This takes under half the time of `mask.any()`."""
    return len(mask) > 0 and bool(mask[mask.argmax()])


def _with_entry(column: NDArray[_Cell], at: int, value: int) -> NDArray[_Cell]:
    changed = column.copy()
    changed[at] = value
    return frozen(changed)


def _copy_status(new: Node, old: Node) -> Node:
    fields = ("taints", "tainted_at", "unschedulable", "ready", "failed_at")
    return replace(old, **{name: getattr(new, name) for name in fields})


_EFFECTS = {"NoSchedule": 2, "PreferNoSchedule": 3, "NoExecute": 4}


def _effect_of(mark: FenceMark) -> int:
    return _EFFECTS.get(mark.taint.effect, 1)


_HAS_EFFECT = {effect: FenceTest(_effect_of, number) for effect, number in _EFFECTS.items()}


def _new_cache() -> Recent:
    return Recent(_CACHED_AT_MOST, prepare=frozen)


@dataclass(frozen=True, slots=True)
class Domains:
    """Nodes grouped by the value of one label, such as the zone.

    Each value has a number, its code. Nodes without the label share the last code, `len(values)`.
    """

    values: dict[str, int]
    code: Vector
    labelled: Mask

    @property
    def are_nodes(self) -> bool:
        """Whether each node is a domain of its own, as with the hostname label."""
        return len(self.values) == len(self.code)

    def total(self, per_node: NDArray[Any]) -> Vector:
        """The sum over each domain, by code."""
        sums = np.zeros(len(self.values) + 1, dtype=np.int64)
        if self.are_nodes:
            sums[:-1] = per_node
            return sums
        where = (per_node != 0).nonzero()[0]  # pods of one selector are on few nodes
        np.add.at(sums, self.code.take(where), per_node.take(where))
        return sums

    def present(self, nodes: Mask) -> Mask:
        """Mark each domain that holds one of these nodes. Nodes without the label mark none."""
        found = np.zeros(len(self.values) + 1, dtype=np.bool_)
        found[self.code[nodes]] = True
        found[-1] = False
        return found


class NodeColumns:
    """Every array has one entry a node, in order of name."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.records = records = sorted(nodes, key=lambda node: node.name)
        self.names = [node.name for node in self.records]
        self.index = {name: at for at, name in enumerate(self.names)}
        self.everywhere = frozen(np.ones(len(self), dtype=np.bool_))
        self.nowhere = frozen(np.zeros(len(self), dtype=np.bool_))
        self.ready = self.where(lambda node: node.ready)
        self.unschedulable = self.where(lambda node: node.unschedulable)
        codes: dict[tuple[Taint, ...], int] = {}
        self._taint_code = self._vector(codes.setdefault(it.taints, len(codes)) for it in records)
        self._taint_sets = list(codes)
        effects = (_effect_of(it.fence_mark) if it.fence_mark else 0 for it in records)
        self._fence_numbers: dict[FenceTrait, NDArray[np.int8]] = {}
        self._fence_numbers[_effect_of] = np.fromiter(effects, np.int8, len(records))
        self._fence_traits = dict.fromkeys(self._fence_numbers)  # shared with every copy
        self.has_fences = bool(self._fence_numbers[_effect_of].any())
        self._allocatable: dict[str, Vector] = {}
        self._lasting_cache, self._by_label = _new_cache(), _new_cache()
        self._cache, self._fenced_cache = _new_cache(), _new_cache()

    def __len__(self) -> int:
        return len(self.records)

    def cached(self, key: Hashable, compute: Callable[[], _T]) -> _T:
        """Remember something that depends on the nodes alone, and not on their pods."""
        return self._cache.recall(key, compute)

    def cached_lasting(self, key: Hashable, compute: Callable[[], _T]) -> _T:
        """Like `cached`, for what depends on no node's taints, cordon or readiness."""
        return self._lasting_cache.recall(key, compute)

    def cached_with_fences(self, key: Hashable, compute: Callable[[], _T]) -> _T:
        """Like `cached`, for what depends on the fences too."""
        cache = self._fenced_cache if self.has_fences else self._cache
        return cache.recall(key, compute)

    def fenced(self, test: FenceTest) -> Mask:
        """Mark the nodes whose fence passes a test."""
        passes: Mask = self._numbered_by(test.trait) == test.number
        return passes

    def fence_marks(self) -> dict[int, FenceMark]:
        """Return every fence, by the index of its node."""
        places = self._fence_numbers[_effect_of].nonzero()[0].tolist() if self.has_fences else ()
        return {at: mark for at in places if (mark := self.records[at].fence_mark)}

    def with_fences_of(self, changed: Sequence[Node]) -> "NodeColumns":
        """Copy the columns with these nodes replaced. They may differ only in their fence."""
        records, places = list(self.records), [self.index[node.name] for node in changed]
        for at, node in zip(places, changed, strict=True):
            records[at] = node
        where, marks = np.array(places), [node.fence_mark for node in changed]
        # A trial ends by going back to these columns, so they get every trait's numbers too.
        numbers = {trait: self._numbered_by(trait).copy() for trait in self._fence_traits}
        for trait, column in numbers.items():
            column[where] = [trait(mark) if mark else 0 for mark in marks]
        other = self._with_fences(numbers)
        other.records = records
        return other

    def without_fences(self, test: FenceTest) -> "NodeColumns":
        """Return the columns without the fences that pass a test. `records` still shows them."""
        if not has_any(lifted := self.fenced(test)):
            return self
        return self.cached_with_fences(("without fences", test), lambda: self._only_on(~lifted))

    def with_status_of(self, node: Node) -> "NodeColumns | None":
        """Copy the columns with a node replaced, if only its taints, cordon or readiness differ."""
        at = self.index.get(node.name)
        if at is None or node != _copy_status(node, self.records[at]):
            return None
        if len(self._taint_sets) > _MOST_TAINT_SETS:
            return None  # Have the columns built anew, which drops the taint sets no longer used.
        other = copy(self)
        other._cache, other._fenced_cache = _new_cache(), _new_cache()
        other.records = list(self.records)
        other.records[at] = node
        if node.taints not in self._taint_sets:
            other._taint_sets = [*self._taint_sets, node.taints]
        other._taint_code = _with_entry(self._taint_code, at, other._taint_sets.index(node.taints))
        other.ready = _with_entry(self.ready, at, node.ready)
        other.unschedulable = _with_entry(self.unschedulable, at, node.unschedulable)
        return other

    @property
    def unfenced(self) -> "NodeColumns":
        """The nodes without their fences, so that a strategy never complains of a fence."""
        if not self.has_fences:
            return self
        return self.cached_with_fences("unfenced", lambda: self._only_on(self.nowhere))

    @property
    def closed(self) -> Mask:
        """The nodes that take no new pod, because they are cordoned or fenced."""
        return self.cached_with_fences(
            "closed", lambda: self.unschedulable | self.fenced(_HAS_EFFECT["NoSchedule"])
        )

    def where(self, test: Callable[[Node], bool]) -> Mask:
        return frozen(np.fromiter(map(test, self.records), dtype=np.bool_, count=len(self)))

    def named(self, names: Iterable[str]) -> Mask:
        mask = self.nowhere.copy()
        mask[[self.index[name] for name in names if name in self.index]] = True
        return mask

    def allocatable(self, resource: str) -> Vector:
        if resource not in self._allocatable:
            amounts = (node.allocatable.get(resource, 0) for node in self.records)
            self._allocatable[resource] = frozen(self._vector(amounts))
        return self._allocatable[resource]

    def capacity(self, resource: str) -> Vector:
        amounts = ((it.capacity or it.allocatable).get(resource, 0) for it in self.records)
        return self.cached_lasting(("capacity", resource), lambda: self._vector(amounts))

    def domains(self, label: str) -> Domains:
        found: Domains | None = self._by_label.get(label)
        return found or self._by_label.keep(label, self._domains(label))

    def selected(self, selector: Selector) -> Mask:
        return self.cached_lasting(
            selector, lambda: self._all(map(self._meeting, selector.requirements))
        )

    def admitting(self, rule: NodeRule) -> Mask:
        """The nodes that satisfy a pod's nodeSelector and required node affinity."""
        return self.cached_lasting(rule, lambda: self._admitting(rule))

    def preferred(self, preferences: tuple[NodePreference, ...]) -> Vector:
        """The summed weights of the preferences that each node meets."""
        zero = np.zeros(len(self), dtype=np.int64)
        return self.cached_lasting(
            ("preferred", preferences),
            lambda: sum((each.weight * self._matching(each.term) for each in preferences), zero),
        )

    def count_taints(
        self, counts: Callable[[Taint], bool], tolerations: Iterable[Toleration] = ()
    ) -> Vector:
        """Count, on each node, the taints and the fence for which `counts` is true.

        Fences are judged by effect alone, unless one of the `tolerations` names the fence's key.
        """
        # Thousands of nodes share a few taint sets, so judge each set once.
        per_set = [sum(map(counts, taints)) for taints in self._taint_sets]
        totals = np.array(per_set, dtype=np.int64)[self._taint_code]
        naming = [each for each in tolerations if each.key == FENCE_KEY]
        if any(each.operator != "Equal" or not each.value for each in naming):
            marks = self.fence_marks().items()
            totals[[at for at, it in marks if it.taint.effect and counts(it.taint)]] += 1
        elif self.has_fences:
            fenced = self.nowhere.copy()
            for effect, test in _HAS_EFFECT.items():
                if counts(Taint(FENCE_KEY, effect=effect)):
                    fenced |= self.fenced(test)
            named = {each.value for each in naming}
            for at, mark in self.fence_marks().items() if named else ():
                if mark.taint.value in named:
                    fenced[at] = bool(mark.taint.effect) and counts(mark.taint)
            totals += fenced
        return totals

    def tolerated_by(self, tolerations: tuple[Toleration, ...]) -> Mask:
        """The nodes with no NoSchedule or NoExecute taint beyond these tolerations."""

        def repels(taint: Taint) -> bool:
            is_hard = taint.effect in placement.HARD_EFFECTS
            return is_hard and not placement.tolerated(taint, tolerations)

        key = ("tolerated", tolerations)
        return self.cached_with_fences(
            key, lambda: ~self.count_taints(repels, tolerations).astype(np.bool_)
        )

    def without_taints(self, counts: Callable[[Taint], bool]) -> Mask:
        return ~self.count_taints(counts).astype(np.bool_)

    def _numbered_by(self, trait: FenceTrait) -> NDArray[np.int8]:
        if trait not in self._fence_numbers:
            self._fence_traits[trait] = None
            marks, numbers = self.fence_marks(), np.zeros(len(self), np.int8)
            numbers[list(marks)] = list(map(trait, marks.values()))
            self._fence_numbers[trait] = numbers
        return self._fence_numbers[trait]

    def _only_on(self, nodes: Mask) -> "NodeColumns":
        """Copy the columns with only the fences of these nodes."""
        return self._with_fences({it: column * nodes for it, column in self._fence_numbers.items()})

    def _with_fences(self, numbers: dict[FenceTrait, NDArray[np.int8]]) -> "NodeColumns":
        other = copy(self)
        other._fence_numbers, other._fenced_cache = numbers, _new_cache()
        other.has_fences = bool(np.count_nonzero(numbers[_effect_of]))
        return other

    def _vector(self, values: Iterable[int]) -> Vector:
        return np.fromiter(values, dtype=np.int64, count=len(self))

    def _domains(self, label: str) -> Domains:
        own = [node.labels.get(label) for node in self.records]
        distinct = dict.fromkeys(value for value in own if value is not None)
        values = {value: code for code, value in enumerate(distinct)}
        code = self._vector(len(values) if value is None else values[value] for value in own)
        return Domains(values, frozen(code), frozen(code < len(values)))

    def _all(self, masks: Iterable[Mask]) -> Mask:
        return reduce(and_, masks, self.everywhere)

    def _meeting(self, requirement: Requirement) -> Mask:
        domains = self.domains(requirement.key)
        if requirement.operator in ("In", "NotIn"):
            # Avoid a pass over every value: the hostname label has one for each node.
            accepted = np.zeros(len(domains.values) + 1, dtype=np.bool_)
            accepted[[domains.values[v] for v in requirement.values if v in domains.values]] = True
            if requirement.operator == "NotIn":
                accepted = ~accepted
        else:
            accepted = np.array([requirement.accepts(v) for v in (*domains.values, None)])
        return accepted.take(domains.code)

    def _matching(self, term: NodeTerm) -> Mask:
        by_name = (self.named(rule.values) == (rule.operator == "In") for rule in term.names)
        return self._all((self.selected(term.labels), *by_name))

    def _admitting(self, rule: NodeRule) -> Mask:
        any_term = self.everywhere if rule.terms is None else self.nowhere
        for term in rule.terms or ():
            any_term = any_term | self._matching(term)
        return self.selected(rule.selector) & any_term
