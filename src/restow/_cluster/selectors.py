"""Label selectors: the structured form, the string form, and matching."""

import re
import sys
from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import lru_cache
from operator import attrgetter
from typing import Generic, TypeVar

import msgspec

from restow._cluster.values import Value

# A StatefulSet or an indexed Job gives each of its pods a different value for these labels.
INDEX_LABELS = frozenset(
    {
        "statefulset.kubernetes.io/pod-name",
        "apps.kubernetes.io/pod-index",
        "batch.kubernetes.io/job-completion-index",
    }
)

_LABEL_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_KEY = re.compile(rf"(?:(?=[^/]{{1,253}}/){_DNS_LABEL}(?:\.{_DNS_LABEL})*/)?{_NAME}")
_is_key = lru_cache(maxsize=256)(_KEY.fullmatch)
_VALUE = re.compile(rf"(?:{_NAME})?")
_KEY_OF = attrgetter("key")
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Expression(msgspec.Struct, frozen=True, omit_defaults=True):
    """One entry of `matchExpressions`, as it is written."""

    key: str
    operator: str
    values: list[str] | None = None


class LabelSelector(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """A selector as it is written."""

    match_labels: dict[str, str] | None = None
    match_expressions: list[Expression] | None = None


def parse_integer(text: str) -> int | None:
    """Parse a label value as Go's 64-bit parser does, or return None."""
    return int(text) if _INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63 else None


class Requirement(Value, frozen=True, order=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    @classmethod
    def of(cls, expression: Expression, *, numeric: bool = False) -> "Requirement":
        """Validate an expression. `numeric` allows Gt and Lt, as node affinity does."""
        key, operator, values = expression.key, expression.operator, expression.values or []
        known = (*_LABEL_OPERATORS, "Gt", "Lt") if numeric else _LABEL_OPERATORS
        if operator not in known:
            raise ValueError(f'"{operator}" is not an operator; use {", ".join(known)}')
        if operator in ("In", "NotIn") and not values:
            raise ValueError(f'{operator} on "{key}" needs at least one value')
        if operator in ("Exists", "DoesNotExist") and values:
            raise ValueError(f'{operator} on "{key}" takes no values')
        if operator in ("Gt", "Lt") and (len(values) != 1 or parse_integer(values[0]) is None):
            raise ValueError(f'{operator} on "{key}" needs exactly one whole number')
        if not _is_key(key):
            raise ValueError(f'"{key}" is not a label key')
        for value in values:
            if not _VALUE.fullmatch(value):
                raise ValueError(f'"{value}" is not a label value')
        distinct = tuple(sorted(map(sys.intern, set(values))))
        return cls(sys.intern(key), sys.intern(operator), distinct)

    def accepts(self, value: str | None) -> bool:
        """Whether a label value meets the requirement. None stands for a missing label."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        number = parse_integer(value or "")
        bound = int(self.values[0])
        return number is not None and (number > bound if self.operator == "Gt" else number < bound)


class Selector(Value, frozen=True):
    """Requirements that must all hold. With none, it selects everything."""

    requirements: tuple[Requirement, ...] = ()

    @classmethod
    def of(cls, written: LabelSelector | None) -> "Selector":
        """Read a selector, or raise ValueError. As in the API, an absent one selects nothing."""
        if written is None:
            return NOTHING
        labels = (Expression(key, "In", [to]) for key, to in (written.match_labels or {}).items())
        return cls.all_of(map(Requirement.of, (*labels, *(written.match_expressions or ()))))

    @classmethod
    def equal_to(cls, labels: Mapping[str, str]) -> "Selector":
        return cls.all_of(Requirement(key, "In", (value,)) for key, value in labels.items())

    @classmethod
    def all_of(cls, requirements: Iterable[Requirement]) -> "Selector":
        return cls(tuple(sorted(set(requirements))))

    def __and__(self, other: "Selector") -> "Selector":
        return Selector.all_of(self.requirements + other.requirements)

    @property
    def singles_out(self) -> bool:
        """Whether the selector reads a label that differs between a workload's replicas."""
        return not INDEX_LABELS.isdisjoint(map(_KEY_OF, self.requirements))

    def matches(self, labels: Mapping[str, str]) -> bool:
        for requirement in self.requirements:
            if not requirement.accepts(labels.get(requirement.key)):
                return False
        return True


EVERYTHING = Selector()
NOTHING = Selector((Requirement("", "In"),))

_WORD = r"[^\s!=<>(),]"
_CLAUSE = re.compile(
    rf"\s*(?:!\s*(?P<absent>{_WORD}+)|(?P<key>{_WORD}+)(?:"
    rf"\s*(?P<sign>==|!=|=|<|>)\s*(?P<value>{_WORD}*)"
    r"|\s+(?P<word>in|notin)\s*\((?P<values>[^()]*)\)"
    r")?)\s*(?:(?P<comma>,)|\Z)"
)
_SPELT = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", ">": "Gt", "<": "Lt"}


def parse_selector(text: str) -> Selector:
    """Parse a selector such as `a=b,c in (x,y),!d`. A blank one selects everything."""
    requirements = []
    position, more = 0, bool(text.strip())
    while more:
        clause = _CLAUSE.match(text, position)
        if not clause:
            raise ValueError(f'"{text}" is not a selector; write it like "a=b,c in (x,y),!d"')
        if spelt := clause["sign"] or clause["word"]:
            listed = (clause["value"] if clause["sign"] else clause["values"]).split(",")
            expression = Expression(clause["key"], _SPELT[spelt], [it.strip() for it in listed])
        elif clause["key"]:
            expression = Expression(clause["key"], "Exists")
        else:
            expression = Expression(clause["absent"], "DoesNotExist")
        requirements.append(Requirement.of(expression, numeric=True))
        position, more = clause.end(), bool(clause["comma"])
    return Selector.all_of(requirements)


_Item = TypeVar("_Item", bound=Hashable)
_Slot = tuple[str, str, str]  # namespace, label key, label value


class SelectorIndex(Generic[_Item]):
    """Finds the selectors that match some labels without trying each of them.

    A namespace may hold thousands of budgets, Services or affinity terms. Each is filed under one
    label that it demands, so a lookup tries only those filed under the labels at hand.
    """

    def __init__(self) -> None:
        self._slots: dict[_Slot, dict[_Item, Selector]] = {}
        self._filed: dict[_Item, list[_Slot]] = {}

    def __len__(self) -> int:
        return len(self._filed)

    def add(self, item: _Item, namespace: str, selector: Selector) -> None:
        self.discard(item)
        choices = [
            [(namespace, requirement.key, value) for value in requirement.values]
            for requirement in selector.requirements
            if requirement.operator == "In"
        ]
        # Pick the least crowded slots, since every selector may share a label such as `part-of`.
        slots = min(choices, key=self._crowding, default=[(namespace, "", "")])
        self._filed[item] = slots
        for slot in slots:
            self._slots.setdefault(slot, {})[item] = selector

    def discard(self, item: _Item) -> None:
        for slot in self._filed.pop(item, ()):
            del self._slots[slot][item]
            if not self._slots[slot]:
                del self._slots[slot]

    def selecting(self, namespace: str, labels: Mapping[str, str]) -> Iterator[_Item]:
        if not self._slots:
            return
        for key, value in (("", ""), *labels.items()):
            if filed := self._slots.get((namespace, key, value)):
                yield from (item for item, selector in filed.items() if selector.matches(labels))

    def _crowding(self, slots: list[_Slot]) -> int:
        return sum(len(self._slots.get(slot, ())) for slot in slots)
