"""Evaluate a device selector with the CEL library, which is imported when the first one is met.

Python functions can't return CEL's opaque types. So a quantity or a version is a list that holds
one tagged byte string. Two such lists are equal if their values are, and CEL refuses to order them
with `<` or to make a string of them, as Kubernetes does.
"""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any, TypeVar

from restow._cluster.devices.offers import Attribute, Device
from restow._cluster.quantity import parse_quantity

_T = TypeVar("_T")
_Opaque = Sequence[bytes]

_NO_LIBRARY = 'the CEL library is missing; install the extra "devices": restow[devices]'
_NUMBER = r"(?:0|[1-9][0-9]*)"
_SEMVER = re.compile(rf"({_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-[0-9A-Za-z.-]+)?)(?:\+[0-9A-Za-z.-]+)?")
# This matches an attribute or a capacity that is read by its literal domain and name.
_READ = re.compile(
    r"""\bdevice\.(attributes|capacity)\[(?:"([\w.-]*)"|'([\w.-]*)')\]\.(\w++)(?!\s*\()"""
)
_OTHER_USE = re.compile(r"\bdevice\b(?!\.driver\b)")
_WHOLE_MAP = re.compile(r"\bdevice\b(?!\.driver\b|\.(attributes|capacity)\[)")
_DOMAIN = re.compile(r"""\[\s*["']([\w.-]+)["']\s*\]""")


def look_up(values: Mapping[str, _T], driver: str, domain: str, name: str) -> _T | None:
    """Find an attribute or a capacity. The driver may leave out its own domain."""
    return values.get(f"{domain}/{name}") or (values.get(name) if domain == driver else None)


class DeviceSelector:
    """A compiled CEL expression. Its result is cached by the device fields that it reads."""

    def __init__(self, expression: str) -> None:
        self._program, self._fault = _compile(expression)
        self._reads: list[tuple[str, str, str]] | None = None  # None if it may read anything
        if not _OTHER_USE.search(_READ.sub("", expression)):
            self._reads = [(part, a or b, name) for part, a, b, name in _READ.findall(expression)]
        # Kubernetes reads an unknown domain as an empty map, though `in` denies that it is there.
        # A plain map can't do both. So if the expression uses a whole map, such a read is an error.
        self._domains = [] if _WHOLE_MAP.search(expression) else _DOMAIN.findall(expression)
        self._answers: dict[Hashable, bool | str] = {}

    def __call__(self, driver: str, device: Device) -> bool | str:
        """Return whether the device matches, or the error as a string if the expression fails."""
        if self._reads is None:
            key: Hashable = driver, device.attributes, device.capacity, device.shareable
        else:
            values = (look_up(getattr(device, it), driver, *name) for it, *name in self._reads)
            key = driver, *values
        if (answer := self._answers.get(key)) is None:
            if len(self._answers) > 20_000:
                self._answers.clear()
            answer = self._answers[key] = self._fault or self._evaluate(driver, device)
        return answer

    def _evaluate(self, driver: str, device: Device) -> bool | str:
        try:
            attributes = {name: _value(each) for name, each in device.attributes.items()}
        except ValueError as error:
            return str(error)
        capacity = {
            name: _quantity(Fraction(it.amount, 1000)) for name, it in device.capacity.items()
        }
        variable = {
            "driver": driver,
            "attributes": self._by_domain(attributes, driver),
            "capacity": self._by_domain(capacity, driver),
            "allowMultipleAllocations": device.shareable,
        }
        result = self._program.eval(data={"device": variable})
        if isinstance(value := result.value(), bool):
            return value
        failed = result.type().name().lower() == "error"
        return str(value).partition(": ")[2] if failed else "its result is not a boolean"

    def _by_domain(self, values: Mapping[str, object], driver: str) -> dict[str, dict[str, object]]:
        domains: dict[str, dict[str, object]] = {domain: {} for domain in self._domains}
        for qualified, value in values.items():
            domain, _, name = qualified.rpartition("/")
            domains.setdefault(domain or driver, {})[name] = value
        return domains


selector_for = lru_cache(maxsize=128)(DeviceSelector)


def _compile(expression: str) -> tuple[Any, str]:
    try:
        # The extensions take 8 MiB, so they are loaded only for a selector that needs them.
        with suppress(RuntimeError):
            return _environment(extended=False).compile(expression), ""
        return _environment(extended=True).compile(expression), ""
    except ImportError:
        return None, _NO_LIBRARY
    except RuntimeError as error:
        return None, re.sub(r".*?<input>:[-\d:]+ ", "", str(error).partition("\n")[0])


def _extensions() -> list[Any]:
    from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings

    return [ext_bindings.ExtBindings(), ext_optional.ExtOptional(), ext_strings.ExtStrings()]


@cache
def _environment(*, extended: bool) -> Any:
    from cel_expr_python import cel

    types, opaque = cel.Type, cel.Type.List(cel.Type.BYTES)

    def parser(name: str, read: Callable[[str], _Opaque]) -> cel.FunctionDecl:
        return cel.FunctionDecl(name, [cel.Overload(name, opaque, [types.STRING], impl=read)])

    def method(name: str, gives: cel.Type, arity: int, run: Callable[..., Any]) -> cel.FunctionDecl:
        overload = cel.Overload(name, gives, [opaque] * arity, is_member=True, impl=run)
        return cel.FunctionDecl(name, [overload])

    return cel.NewEnv(
        variables={"device": types.Map(types.STRING, types.DYN)},
        extensions=_extensions() if extended else [],
        functions=[
            parser("quantity", lambda text: _quantity(parse_quantity(text))),
            parser("semver", _version),
            method("compareTo", types.INT, 2, _compare),
            method("isGreaterThan", types.BOOL, 2, lambda a, b: _compare(a, b) > 0),
            method("isLessThan", types.BOOL, 2, lambda a, b: _compare(a, b) < 0),
            method("major", types.INT, 1, lambda version: _precedence(version)[0]),
            method("minor", types.INT, 1, lambda version: _precedence(version)[1]),
            method("patch", types.INT, 1, lambda version: _precedence(version)[2]),
        ],
    )


def _value(attribute: Attribute) -> object:
    if attribute.version is not None:
        return _version(attribute.version)
    for value in (attribute.number, attribute.flag, attribute.string):
        if value is not None:
            return value
    raise ValueError("the device has an attribute of an unknown type")


def _quantity(amount: Fraction) -> _Opaque:
    return [f"q{amount}".encode()]


def _version(text: str) -> _Opaque:
    if not (match := _SEMVER.fullmatch(text)):
        raise ValueError(f'"{text}" is not a semantic version')
    return [f"v{match[1]}".encode()]


def _precedence(version: _Opaque) -> tuple[Any, ...]:
    """Return the key by which Semantic Versioning 2.0 sorts the version."""
    if version[0][:1] != b"v":
        raise ValueError("a quantity is not a version")
    core, _, prerelease = version[0][1:].decode().partition("-")
    parts = [(0, int(it), "") if it.isdigit() else (1, 0, it) for it in prerelease.split(".")]
    return *map(int, core.split(".")), not prerelease, parts


def _compare(one: _Opaque, other: _Opaque) -> int:
    quantities = one[0][:1] == other[0][:1] == b"q"
    a: Any = Fraction(one[0][1:].decode()) if quantities else _precedence(one)
    b: Any = Fraction(other[0][1:].decode()) if quantities else _precedence(other)
    return int(a > b) - int(a < b)
