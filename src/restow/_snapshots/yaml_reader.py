"""Stream a YAML dump from libyaml's events, one object at a time and within the limits.

A parser that returns finished values won't do. It guesses the type of a bare scalar, which only
the field can tell, and it needs a whole List in memory to resolve the aliases between its items.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

import yaml
from yaml import MappingEndEvent, ScalarEvent, SequenceEndEvent

from restow._cluster.values import Recent
from restow._config.documents import LOADER, TYPED_TAGS, resolve_bare
from restow._snapshots import items
from restow._snapshots.fitting import Bare
from restow._snapshots.items import DumpError, Unpacker
from restow._snapshots.yaml_objects import YamlObjects

_MAY_BE_CUT = re.compile("end of stream|not find expected")
# Only a template's digest needs these fields, which are over half of a dump's text. So those that
# hold no anchor become blank lines, which cost no events and keep the line numbers right.
UNREAD_FIELDS = "managedFields|env|args|command|volumeMounts|livenessProbe|readinessProbe|projected"
_UNREAD_BLOCK = re.compile(
    rb"\n( ++)(?:%b):(?=\n *+(?:- |\w+:))(?:\n\1(?:- | )[^\n&]*+)++(?=\n(?!\1[ -]) *\w)"
    % UNREAD_FIELDS.encode()
)
# Replicas repeat these word for word. Marked as text, each costs one event, and is parsed once.
_REPEATED_BLOCK = re.compile(
    rb"(\n( ++)(?:ownerReferences|labels|containers|initContainers|tolerations|affinity"
    rb"|topologySpreadConstraints):)(?=\n *+(?:- |[\w./-]+:))"
    rb"((?:\n++\2(?:- | )[^\n&*]*+)++)(?=\n++(?!\2[ -]) *\w)"
)
_BLOCK_TAG = "!repeated"
_BLOCK_BYTES = 16 * 1024
_BLOCKS_KEPT = 64
# A long scalar counts as several values, so that aliases of it are limited too.
_BYTES_A_VALUE = items.OBJECT_BYTES // items.OBJECT_VALUES


def _blanked(block: re.Match[bytes]) -> bytes:
    """Replace a block with blank lines, unless it has bind options, which affect placement."""
    return block[0] if b"bindMountOptions" in block[0] else b"\n" * block[0].count(b"\n")


def _as_text(block: re.Match[bytes]) -> bytes:
    lines = block[3].replace(b"\n", b"\n ")
    marked = b"%b %b |%b" % (block[1], _BLOCK_TAG.encode(), lines)
    return marked if len(lines) <= _BLOCK_BYTES else block[0]


def read_yaml(chunks: Iterator[bytes], unpacker: Unpacker, *, whole: bool) -> None:
    """Read any run of objects, Lists and sequences. Skip `UNREAD_FIELDS` unless `whole`."""
    reader = _YamlReader(chunks, YamlObjects(unpacker), whole)
    try:
        reader.read_documents()
    except DumpError as error:
        error.line = error.line + reader.lines_before_block if error.line else reader.line
        raise
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark if "simple key" in str(error.context) else error.problem_mark
        line = reader.lines_before_block + (mark.line + 1 if mark else 1)
        if "nesting depth" in str(error.problem):
            raise DumpError(items.TOO_DEEP, line) from None
        doubt = ", or cut short" if _MAY_BE_CUT.search(str(error.problem)) else ""
        raise DumpError(f"invalid YAML{doubt}: {error.problem}", line) from None
    except yaml.YAMLError as error:
        raise DumpError(f"invalid YAML: {str(error).splitlines()[0]}", reader.line) from None


class _YamlReader:
    def __init__(self, chunks: Iterator[bytes], objects: YamlObjects, whole: bool) -> None:
        self.line = 1  # where the object in hand starts
        self.lines_before_block = 0  # while a repeated block is parsed
        self._blocks = Recent(_BLOCKS_KEPT)
        self._chunks, self._objects, self._whole = chunks, objects, whole
        self._ends_mid_line = False
        self._bytes = self._values = 0  # of the object in hand
        self._anchors: dict[str, Any] = {}
        self._alias_allowance = items.ALIAS_VALUES
        self._events: Iterator[Any] = iter(LOADER(self).get_event, None)

    def read(self, size: int = -1, /) -> bytes:
        """Give libyaml the next chunk, as a file would. An object that is too large is an error."""
        if chunk := next(self._chunks, b""):
            self._ends_mid_line = not chunk.endswith(b"\n")
        self._bytes += len(chunk)
        if self._bytes > items.OBJECT_BYTES:
            raise DumpError(items.TOO_LARGE)
        needed = chunk if self._whole else _UNREAD_BLOCK.sub(_blanked, chunk)
        return _REPEATED_BLOCK.sub(_as_text, needed)

    def read_documents(self) -> None:
        for event in self._events:
            if isinstance(event, yaml.MappingStartEvent):
                key = next(self._events)
                while not isinstance(key, MappingEndEvent):
                    key = self._read_mapping(key)
            elif isinstance(event, yaml.SequenceStartEvent):
                self._read_items()
            elif isinstance(event, yaml.NodeEvent):
                if (value := self._object(event)) is not None:
                    self._objects.add(value)
            elif getattr(event, "explicit", False):  # a line of --- or ...
                self._objects.mark_closed()
        self._objects.check_end(mid_line=self._ends_mid_line)

    def _read_items(self) -> None:
        while not isinstance(event := next(self._events), SequenceEndEvent):
            self._objects.add(self._object(event))

    def _read_mapping(self, event: Any) -> Any:
        """Read one top-level object, or stream a List's items. Return the event that follows."""
        pairs: list[Any] = []
        is_list = False
        self._start_object(event)
        while not isinstance(event, MappingEndEvent) and _is_new_key(event, pairs[::2]):
            if is_list:
                self._objects.mark_closed()
            key, event = event.value, next(self._events)
            if key == "items" and isinstance(event, yaml.SequenceStartEvent):
                is_list = True
                self._objects.open_list(_mapping(pairs))
                self._read_items()
                pairs += key, None
            else:
                pairs += key, self._value(event, 1)
            event = next(self._events)
        (self._objects.close_list if is_list else self._objects.add)(_mapping(pairs))
        return event

    def _start_object(self, event: Any) -> None:
        self.line = _line(event)
        self._bytes = self._values = 0

    def _object(self, event: Any) -> Any:
        self._start_object(event)
        return self._value(event, 1)

    def _value(self, event: Any, depth: int) -> Any:
        if depth > items.NESTING:
            raise DumpError(items.TOO_DEEP, _line(event))
        kind = type(event)
        value: Any
        if kind is yaml.MappingStartEvent:
            value = _mapping(self._members(depth + 1))
        elif kind is yaml.SequenceStartEvent:
            value = self._members(depth + 1)
        elif kind is ScalarEvent and event.tag == _BLOCK_TAG and len(event.value) <= _BLOCK_BYTES:
            value, size = self._blocks.recall(event.value, lambda: self._parse_block(event, depth))
            self._values += size
        elif kind is ScalarEvent:
            is_bare = event.implicit[0] or event.tag in TYPED_TAGS
            value = _bare(event.value) if is_bare else event.value
        elif event.anchor in self._anchors:
            self._count_alias(self._anchors[event.anchor], depth)
            return self._anchors[event.anchor]
        else:
            message = f"invalid YAML: no anchor &{event.anchor} ends before *{event.anchor}"
            raise DumpError(message, _line(event))
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _parse_block(self, marked: Any, depth: int) -> tuple[Any, int]:
        """Parse a block that `_as_text` marked. Return it with its count of values."""
        outer = self._events, self._values, self.lines_before_block
        self.lines_before_block += _line(marked)
        self._events, self._values = iter(LOADER(marked.value).get_event, None), 0
        starts = (event for event in self._events if isinstance(event, yaml.NodeEvent))
        values = [self._value(event, depth + 1) for event in starts]
        parsed = values[0] if values else None, self._values
        self._events, self._values, self.lines_before_block = outer
        return parsed

    def _members(self, depth: int) -> list[Any]:
        """Read a sequence's items, or a mapping's keys and values in turn. This is the hot loop."""
        members: list[Any] = []
        for event in islice(self._events, items.OBJECT_VALUES + 1):
            kind = type(event)
            if kind is ScalarEvent and event.implicit[0] and not event.anchor:
                text = event.value
                members.append(_short_bare(text) if len(text) <= 64 else text)
            elif kind is MappingEndEvent or kind is SequenceEndEvent:
                break
            else:
                members.append(self._value(event, depth))
        self._values += len(members)
        self._alias_allowance += items.ALIAS_RATIO * len(members)
        if self._values > items.OBJECT_VALUES:
            raise DumpError(items.TOO_MANY_VALUES)
        return members

    def _count_alias(self, value: Any, depth: int) -> None:
        """Count an alias's whole value against the limits, since every use is walked later."""
        size = 1 + len(value) // _BYTES_A_VALUE if isinstance(value, str) else 1
        self._values += size
        self._alias_allowance -= size
        if self._alias_allowance < 0 or self._values > items.OBJECT_VALUES:
            raise DumpError("aliases expand past the limit")
        if depth > items.NESTING:
            raise DumpError(items.TOO_DEEP)
        if isinstance(value, dict | list):
            for member in [*value, *value.values()] if isinstance(value, dict) else value:
                self._count_alias(member, depth + 1)


def _bare(text: str) -> str | None:
    meaning = resolve_bare(text)
    return meaning if meaning is None or isinstance(meaning, str) else Bare(text)


_short_bare = lru_cache(maxsize=4096)(_bare)


def _mapping(members: list[Any]) -> dict[str, Any]:
    in_turn = iter(members)
    try:
        fields = dict(zip(in_turn, in_turn))  # noqa: B905 (the keyword costs time)
    except TypeError:
        raise DumpError("a key must be text, not a list or a mapping") from None
    if None in fields:
        fields["null"] = fields.pop(None)
    if "<<" in fields:
        merged = fields.pop("<<")
        for mapping in merged if isinstance(merged, list) else [merged]:
            if not isinstance(mapping, dict):
                raise DumpError("invalid YAML: << takes mappings only")
            fields = mapping | fields
    return fields


def _is_new_key(event: Any, keys: list[str]) -> bool:
    """Whether the key continues this object. In joined dumps, its first key starts the next."""
    if not isinstance(event, ScalarEvent):
        raise DumpError("a key must be text, not a list or a mapping", _line(event))
    if event.value in keys[1:]:
        message = f'the key "{event.value}" is given twice; put a line "---" between objects'
        raise DumpError(message, _line(event))
    if len(keys) >= items.TOP_KEYS:
        message = f"not a Kubernetes dump: an object has over {items.TOP_KEYS} fields"
        raise DumpError(message, _line(event))
    return event.value not in keys


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
