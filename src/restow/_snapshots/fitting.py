"""Fit parsed data to a wire type: keep only its fields, and type unquoted YAML scalars by them."""

import re
from functools import cache
from typing import Any

from msgspec import inspect

from restow._config.documents import resolve_bare

_NO_ZONE = re.compile(r"[\d-]{10}[T ][\d:.]+")  # a time with no zone, which YAML takes as UTC
_NUMBERS = {inspect.IntType, inspect.FloatType}


class Bare(str):
    """An unquoted YAML scalar. Only its field can say if `no` or `1.10` is a string."""

    __slots__ = ()


def fit(value: Any, wire_type: type) -> Any:
    """Keep only what the type names. No other text gets through, whatever shape the data has.

    A value of the wrong type becomes an empty one of that type, for the decoder to complain of.
    """
    return _field_of(wire_type).fit(value)


class _WireField:
    """Fits values to one field of a wire type, which may be a union."""

    def __init__(self, info: inspect.Type) -> None:
        choices = info.types if isinstance(info, inspect.UnionType) else (info,)
        self._takes = set(map(type, choices))
        self._is_time = inspect.DateTimeType in self._takes
        self._takes_any = inspect.AnyType in self._takes
        text = {inspect.StrType, inspect.LiteralType, inspect.EnumType}
        self._takes_text = self._takes_any or self._is_time or not text.isdisjoint(self._takes)
        self._is_plain_text = self._takes_text and not self._is_time
        self._fields: dict[str, _WireField] | None = None
        self._values = self._items = self if self._takes_any else None
        for each in choices:
            if isinstance(each, inspect.StructType):
                self._fields = {field.encode_name: _WireField(field.type) for field in each.fields}
            elif isinstance(each, inspect.DictType):
                self._values = _WireField(each.value_type)
            elif isinstance(each, inspect.CollectionType):
                self._items = _WireField(each.item_type)

    def fit(self, value: Any) -> Any:
        kind = type(value)
        if kind is str:
            if self._is_time and _NO_ZONE.fullmatch(value):
                return f"{value}Z"
            return value if self._takes_text else ""
        if kind is list:
            return [self._items.fit(member) for member in value] if self._items else []
        if kind is not dict:
            return self._scalar(value)
        if (fields := self._fields) is None:
            values = self._values
            return {str(key): values.fit(member) for key, member in value.items()} if values else {}
        # Most members are plain text, and a call for each would double the time.
        return {
            str(key): member if type(member) is str and field._is_plain_text else field.fit(member)
            for key, member in value.items()
            if (field := fields.get(key)) and member is not None
        }

    def _scalar(self, written: Any) -> Any:
        takes_int, is_bare = inspect.IntType in self._takes, type(written) is Bare
        value = resolve_bare(written) if is_bare else written
        if inspect.StrType in self._takes:
            if is_bare and not (takes_int and type(value) is int):
                return str(written)
            if value is None:
                return ""
        if not (self._takes_text or self._takes & _NUMBERS) and type(value) in (int, float):
            return 0
        return int(value) if takes_int and type(value) is float and value.is_integer() else value


@cache
def _field_of(wire_type: type) -> _WireField:
    return _WireField(inspect.type_info(wire_type))
