"""Read a located document as a msgspec type, and report every problem in it at once.

msgspec itself stops at the first fault and knows no lines. Here a value that can't be read is
reported and replaced by its default, so the rest of the file is still checked.
"""

import operator
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple, TypeVar, cast

from msgspec import inspect

from restow._base.clock import parse_duration
from restow._base.phrases import closest, either, quoted, suggest
from restow._config.documents import resolve_bare
from restow._config.located import Located, join_path
from restow._config.problems import Finding, InvalidFileError, Problem, Severity

T = TypeVar("T")

MAX_FINDINGS = 200

_BOUNDS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}
_UNUSABLE: Any = object()
_Sequence = inspect.VarTupleType | inspect.ListType | inspect.FrozenSetType
_Number = inspect.IntType | inspect.FloatType


class _Place(NamedTuple):
    key: str
    unknown: Severity

    def below(self, step: str) -> "_Place":
        return _Place(join_path(self.key, step), self.unknown)


@dataclass
class Checker:
    """Collects the findings of one file.

    A null, or an empty string where text is expected, leaves a field at its default, as in Go.
    A `Located` field is passed through, for a second `read` once its type is known. A struct's
    `problems()` method, if it has one, is asked what is wrong beyond the types.
    """

    file: str
    misplaced: Mapping[str, str] = field(
        default_factory=dict
    )  # advice for keys that belong elsewhere
    restraints: Collection[str] = ()  # keys that hold moves back, so that losing one is an error
    findings: list[Finding] = field(default_factory=list)
    error_count: int = 0  # counts only the errors that leave a part of the file unread

    def read(
        self, node: Located, kind: type[T], key: str = "", unknown: Severity = Severity.ERROR
    ) -> T | None:
        """Read a node as `kind`, with defaults for faulty parts. Return None if it is unusable."""
        value = self._value(node, type_info(cast(Any, kind)), _Place(key, unknown))
        return None if value is _UNUSABLE else cast(T, value)

    def report(self, node: Located, key: str, problem: Problem) -> None:
        """Record a problem of the value at `node`, whose own path is `key`."""
        if len(self.findings) == MAX_FINDINGS:
            message = "too many problems; the rest are left out"
            self.findings.append(Finding(self.file, 0, "", message))
            self.raise_errors()
        line, path = node.find(problem.key).line, join_path(key, problem.key)
        details = problem.message, problem.severity, problem.lost_restraint
        self.findings.append(Finding(self.file, line, path, *details))
        self.error_count += problem.severity is Severity.ERROR and not problem.lost_restraint

    def ordered(self) -> list[Finding]:
        """Return the findings in order of line, without those that a YAML alias repeats."""
        distinct: dict[tuple[int, str, str], Finding] = {}
        for each in self.findings:
            distinct.setdefault((each.line, each.key.rpartition("]")[2], each.message), each)
        return sorted(distinct.values(), key=lambda finding: finding.line)

    def raise_errors(self) -> None:
        if any(finding.severity is Severity.ERROR for finding in self.findings):
            raise InvalidFileError(*self.ordered())

    def check_repeat(self, node: Located, key: str) -> None:
        if node.shadowed_line:
            loses = self.restrains(key.rpartition(".")[2], node)
            severity = Severity.ERROR if loses else Severity.MISTAKE
            self.report(node, key, Problem("", given_twice(node), severity, lost_restraint=loses))

    def restrains(self, meant: str | None, node: Located) -> bool:
        """Whether a key, or one of the keys below it, would hold moves back."""
        below = (self.restrains(key, child) for key, child in node.entries.items())
        listed = (self.restrains(None, item) for item in node.items)
        return meant in self.restraints or any(below) or any(listed)

    def _fail(self, node: Located, place: _Place, message: str) -> Any:
        self.report(node, place.key, Problem("", message))
        return _UNUSABLE

    def _value(self, node: Located, expected: inspect.Type, place: _Place) -> Any:
        expected = _variant(expected, node)
        if getattr(expected, "cls", None) is Located:
            return node
        if isinstance(expected, inspect.AnyType):
            return node.plain()
        if isinstance(expected, inspect.StructType | inspect.DictType):
            if not isinstance(node.value, dict | None):
                return self._fail(node, place, _not_a_mapping(node, expected))
            if isinstance(expected, inspect.DictType):
                return self._mapping(node, expected, place)
            return self._struct(node, expected, place)
        if isinstance(expected, _Sequence):
            return self._sequence(node, expected, place)
        return self._scalar(node, expected, place)

    def _scalar(self, node: Located, expected: inspect.Type, place: _Place) -> Any:
        if node.value is None and isinstance(expected, inspect.StrType | inspect.FloatType):
            zero = "" if isinstance(expected, inspect.StrType) else 0.0
            message = f"has no value, so it counts as {zero!r}; fill it in or remove it"
            self.report(node, place.key, Problem("", message, Severity.MISTAKE))
            return zero
        try:
            return _read_scalar(node, expected)
        except ValueError as error:
            fix = _respelt(node, place.key)
            return self._fail(node, place, f"{error}; write {fix}" if fix else str(error))

    def _sequence(self, node: Located, expected: _Sequence, place: _Place) -> Any:
        if not isinstance(node.value, list | None):
            fix = 'start each entry with "- "' if node.entries else "put it in [brackets]"
            return self._fail(node, place, f"must be a list, not {describe(node)}; {fix}")
        values = [
            self._value(item, expected.item_type, place.below(f"[{index}]"))
            for index, item in enumerate(node.items)
        ]
        if any(value is _UNUSABLE for value in values):
            return _UNUSABLE
        if isinstance(expected, inspect.ListType):
            return values
        return tuple(values) if isinstance(expected, inspect.VarTupleType) else frozenset(values)

    def _mapping(self, node: Located, expected: inspect.DictType, place: _Place) -> Any:
        values = {}
        for key, child in node.entries.items():
            self.check_repeat(child, place.below(key).key)
            values[key] = self._value(child, expected.value_type, place.below(key))
        return _UNUSABLE if any(value is _UNUSABLE for value in values.values()) else values

    def _struct(self, node: Located, expected: inspect.StructType, place: _Place) -> Any:
        fields = {each.encode_name: each for each in expected.fields}
        values: dict[str, Any] = {}
        faulty: set[str | None] = set()
        for key, child in node.entries.items():
            errors_before = self.error_count
            if key not in fields:
                self._unknown_key(key, child, expected, place)
            else:
                below, known = place.below(key), fields[key]
                self.check_repeat(child, below.key)
                if not _is_unset(child, known.type):
                    values[known.name] = self._value(child, known.type, below)
            if self.error_count > errors_before:
                faulty.add(closest(key, fields))
        values = {name: value for name, value in values.items() if value is not _UNUSABLE}
        missing = [key for key, each in fields.items() if each.required and each.name not in values]
        for key in (key for key in missing if key not in faulty):
            self._fail(node, place.below(key), "is required")
        if missing:
            return _UNUSABLE
        struct = expected.cls(**values)
        for problem in _own_problems(struct, faulty):
            self.report(node, place.key, problem)
        return struct

    def _unknown_key(
        self, key: str, node: Located, struct: inspect.StructType, place: _Place
    ) -> None:
        known = [each.encode_name for each in struct.fields]
        is_fatal = place.unknown is Severity.ERROR
        if match := closest(key, known, likeness=0.9):
            fix = f"did you mean {match}?"
        elif parents := [path for name, path in key_places(struct) if name == key]:
            fix = f"it belongs under {either(sorted(parents, key=len))}"
        elif node.entries and node.entries.keys() <= set(known) and not _holds_anchor(node):
            fix = f"remove it, and put {', '.join(node.entries)} straight under its parent"
        elif longer := [each for each in known if each.lower().endswith(key.lower() or " ")]:
            fix = f"did you mean {either(longer)}?"
        elif key in self.misplaced:
            fix = self.misplaced[key]
        elif not is_fatal and _holds_anchor(node) and not closest(key, known):
            return  # It is only there to define what aliases refer to.
        else:
            fix = suggest(key, known)
        path = place.below(key).key
        meant = (
            closest(key, [*known, *self.misplaced, *self.restraints]) if self.restraints else None
        )
        if not is_fatal and self.restrains(meant, node):
            lost = "unknown key, and ignoring it could evict pods that it is meant to keep"
            self.report(node, path, Problem("", f"{lost}; {fix}", lost_restraint=True))
        else:
            fate = "unknown key" if is_fatal else "unknown key, ignored"
            self.report(node, path, Problem("", f"{fate}; {fix}", place.unknown))


type_info = cache(inspect.type_info)


def given_twice(node: Located) -> str:
    return f"is given twice, and the one on line {node.shadowed_line} is lost; keep one"


def key_places(expected: inspect.Type, path: str = "") -> Iterator[tuple[str, str]]:
    """Yield every key of a type, with the path of its parent. The type must not be recursive."""
    expected = _variant(expected, Located({}))
    if isinstance(expected, _Sequence):
        yield from key_places(expected.item_type, f"{path}[]")
    elif isinstance(expected, inspect.StructType):
        for each in expected.fields:
            yield each.encode_name, path
            yield from key_places(each.type, join_path(path, each.encode_name))


def _variant(expected: inspect.Type, node: Located) -> inspect.Type:
    """Strip a type's annotations and, if it is a union, pick the member that suits the node."""
    if isinstance(expected, inspect.Metadata):
        return _variant(expected.type, node)
    if not isinstance(expected, inspect.UnionType):
        return expected
    members = [_variant(each, node) for each in expected.types if each != inspect.NoneType()]
    suitable: dict[type, Any] = {
        bool: inspect.BoolType,
        int: inspect.IntType | inspect.FloatType,
        float: inspect.FloatType,
        str: inspect.StrType | inspect.LiteralType,
        list: _Sequence,
        dict: inspect.StructType | inspect.DictType,
    }
    wanted = suitable.get(type(node.value), ())
    return next((each for each in members if isinstance(each, wanted)), members[0])


def _is_unset(node: Located, expected: inspect.Type) -> bool:
    is_text = isinstance(_variant(expected, node), inspect.StrType | inspect.LiteralType)
    return node.value is None or (is_text and node.value == "")


def _not_a_mapping(node: Located, expected: inspect.StructType | inspect.DictType) -> str:
    message = f"must be a mapping, not {describe(node)}"
    if node.items and all(item.entries for item in node.items):
        return f'{message}; remove the "- " before its keys'
    if isinstance(expected, inspect.StructType) and expected.fields:
        return f"{message}; it takes {either(each.encode_name for each in expected.fields)}"
    return message


def _own_problems(struct: Any, faulty: set[str | None]) -> Iterator[Problem]:
    """Yield `struct.problems()`, less those of faulty fields and a second warning for one key."""
    seen = set()
    for problem in getattr(struct, "problems", tuple)():
        head = problem.key.partition(".")[0].partition("[")[0]
        follows = head in faulty if head else bool(faulty)
        if not follows and (problem.severity is Severity.ERROR or problem.key not in seen):
            seen.add(problem.key)
            yield problem


def _holds_anchor(node: Located) -> bool:
    return node.aliased or any(map(_holds_anchor, node.children()))


def _read_scalar(node: Located, expected: inspect.Type) -> Any:
    """Read a scalar, or raise a ValueError. A custom class is read by its `parse(text)`."""
    if isinstance(expected, inspect.BoolType):
        if not isinstance(node.value, bool):
            raise _mismatch(node, "true or false", bool)
        return node.value
    if isinstance(expected, _Number):
        return _number(node, expected)
    if node.value is None or isinstance(node.value, dict | list):
        raise _mismatch(node, "text")
    if isinstance(expected, inspect.LiteralType):
        for choice in expected.values:
            if str(choice) == node.text:
                return choice
        choices = map(str, expected.values)
        raise ValueError(f"{quoted(node.text)} is not allowed; {suggest(node.text, choices)}")
    parse = getattr(getattr(expected, "cls", None), "parse", None)
    return parse(node.text) if parse else node.text


def describe(node: Located) -> str:
    """Describe a value for a message such as "must be a list, not ..."."""
    if isinstance(node.value, dict | list):
        return "a mapping" if isinstance(node.value, dict) else "a list"
    return "an empty value" if node.value is None else quoted(node.text)


def _respelt(node: Located, key: str) -> str | None:
    """Suggest the right form for a value that is written in the style of another field."""
    if key.endswith("Selector") and node.entries:
        labels = node.get("matchLabels").entries or node.entries
        if all(value.text for value in labels.values()):
            return quoted(",".join(f"{name}={value.text}" for name, value in labels.items()))
    if key.endswith("]") and node.get("name").text:
        return f"just the name, {quoted(node.get('name').text)}"
    if key.endswith("Seconds") and isinstance(node.value, str):
        with suppress(ValueError):
            return f"{parse_duration(node.text):.0f}"
    return None


def _number(node: Located, expected: _Number) -> int | float:
    value = node.value
    whole = isinstance(expected, inspect.IntType)
    if isinstance(value, bool) or not isinstance(value, int | float) or (whole and value % 1):
        raise _mismatch(node, "a whole number" if whole else "a number", int, float)
    for name, words in _BOUNDS.items():
        bound = getattr(expected, name)
        if bound is not None and not getattr(operator, name)(value, bound):
            raise ValueError(f"must be {words} {bound}, not {node.text}")
    return int(value) if whole else float(value)


def _mismatch(node: Located, wanted: str, *bare_types: type) -> ValueError:
    message = f"must be {wanted}, not {describe(node)}"
    if isinstance(node.value, str):
        if type(resolve_bare(node.text)) in bare_types:
            message += "; remove the quotes"
        elif int in bare_types and re.fullmatch(r"[0-9.]+ ?%", node.text):
            message += "; leave out the %"
        elif re.search(r"\$[{(]|\{\{", node.text):
            message += "; fill in the variable first"
    return ValueError(message)
