"""Stream a YAML dump.

In block layout, as kubectl prints it, the first columns of a line show where an object starts.
So the text is cut into slices that ryaml parses, several times faster than events can be walked.
A slice with anchors or faults, and any other layout, take the exact way of `yaml_events`.
"""

import re
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import chain
from typing import Any

import ryaml
import yaml

from restow._cluster.snapshot.limits import OBJECT_BYTES, TOO_LARGE, TOP_KEYS, DumpError
from restow._cluster.snapshot.lists import Unpacker
from restow._cluster.snapshot.yaml_documents import Documents, YamlItem
from restow._cluster.snapshot.yaml_events import Anchors, Events

_BLANK = rb"(?:[ \t]*(?:#[^\n]*)?\n)"
_KEY = rb"""["']?(\w[\w./-]*)["']?[ \t]*:(?=\s)"""
_BLANKS = re.compile(_BLANK + rb"*+")
_MARKER = re.compile(rb"(?:---|\.\.\.)(?=\s)" + _BLANK)
_TOP_KEY = re.compile(_KEY)
_NEXT_SECTION = re.compile(rb"\n(?=[^ ])(?:(?:---|\.\.\.)\s|" + _KEY + rb")")
_BLOCK_ITEMS = re.compile(rb"""["']?items["']?[ \t]*:""" + _BLANK + rb"++(?= *-\s)")
_ENTRY = re.compile(rb" *-(?=\s)")
_ANCHOR = re.compile(rb"&(?<![^\s\[{,:]&)[\w-]")
# Nothing reads these, and they can be half of the text.
_MANAGED_FIELDS = re.compile(rb"\n( ++)managedFields:(?:\n\1(?:- | )[^\n]*+)++(?=\n\1\w)")
_LOOKAHEAD_BYTES = 4096
_SLICE_BYTES = 64 * 1024
# ryaml has no limits of its own, and its time grows with the square of the bracket depth.
_FAST_BYTES = 512 * 1024
_FAST_BRACKETS = 4000


def read_yaml(chunks: Iterator[bytes], unpacker: Unpacker) -> None:
    """Read any run of documents, each an object, a List or a sequence of those."""
    cursor, documents, anchors = _Cursor(chunks), Documents(unpacker), Anchors()
    try:
        while cursor.skip_blanks():
            if cursor.take(_MARKER):
                documents.mark_closed()
            else:
                _read_document(cursor, documents, anchors)
        documents.check_end(mid_line=cursor.ends_mid_line)
    except DumpError as error:
        error.line = error.line or cursor.line_taken
        raise


class _Cursor:
    """A window on the file that is always at the start of a line."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = self._with_final_break(chunks)
        self._text = b""
        self._at = 0
        self.line = 1
        self.line_taken = 1
        self.ends_mid_line = False

    def skip_blanks(self) -> bool:
        """False at the end of the file."""
        while self.take(_BLANKS):
            pass
        return self._at < len(self._text)

    def match(self, pattern: re.Pattern[bytes]) -> re.Match[bytes] | None:
        while len(self._text) - self._at < _LOOKAHEAD_BYTES and self._fill():
            pass
        return pattern.match(self._text, self._at)

    def take(self, pattern: re.Pattern[bytes]) -> bytes:
        found = self.match(pattern)
        return self._take_to(found.end()) if found else b""

    def section(self) -> bytes:
        """Everything up to the next top-level key or document marker."""
        while not (found := _NEXT_SECTION.search(self._text, self._at)):
            if not self._fill():
                return self._take_to(len(self._text))
        return self._take_to(found.start() + 1)

    def slices(self) -> Iterator[bytes]:
        """The block sequence that starts here, some whole entries at a time."""
        first = self.match(_ENTRY)
        assert first
        entry = re.compile(rb"\n" + first[0] + rb"\s")
        while True:
            later = entry.search(self._text, self._at + _SLICE_BYTES)
            end = later.start() + 1 if later else len(self._text)
            if after := _NEXT_SECTION.search(self._text, self._at, end):
                yield self._take_to(after.start() + 1)
                return
            if later:
                yield self._take_to(end)
            elif not self._fill():
                yield self._take_to(end)
                return

    def rest(self) -> Iterator[bytes]:
        text, self._text = self._text[self._at :], b""
        self._at = 0
        return chain([text], self._chunks)

    def _take_to(self, end: int) -> bytes:
        taken, self._at = self._text[self._at : end], end
        self.line += taken.count(b"\n")
        self.line_taken = max(self.line - 1, 1)
        return taken

    def _fill(self) -> bool:
        if len(self._text) - self._at > OBJECT_BYTES:
            raise DumpError(TOO_LARGE, self.line)
        wanted, parts = len(self._text) - self._at, [self._text[self._at :]]
        for chunk in self._chunks:
            parts.append(chunk)
            if (wanted := wanted - len(chunk)) < 0:
                break
        if len(parts) > 1:
            self._text, self._at = b"".join(parts), 0
        return len(parts) > 1

    def _with_final_break(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        chunk = b"\n"
        for chunk in chunks:
            yield chunk
        if not chunk.endswith(b"\n"):
            self.ends_mid_line = True
            yield b"\n"


class _Slice:
    """Some top-level keys, or some entries of a sequence."""

    def __init__(self, text: bytes, first_line: int, anchors: Anchors) -> None:
        self._text = text
        self._first_line = first_line
        self._anchors = anchors

    def fields(self) -> dict[str, Any]:
        return dict(self.whole().tree) if self._text else {}

    def whole(self) -> YamlItem:
        tree = self._parse_fast()
        return YamlItem(tree, lambda: self._exact[0]) if tree else YamlItem(self._exact[0])

    def entries(self) -> Iterator[YamlItem]:
        if trees := self._parse_fast():
            rereads = (partial(self._exact_entry, index) for index in range(len(trees)))
            return map(YamlItem, trees, rereads)
        return map(YamlItem, self._exact)

    def _exact_entry(self, index: int) -> Any:
        return self._exact[index]

    def _parse_fast(self) -> Any:
        text = self._text
        if len(text) > _FAST_BYTES or _ANCHOR.search(text):
            return None
        if b"managedFields:" in text:
            text = _MANAGED_FIELDS.sub(b"", text)
        if len(text) > _FAST_BRACKETS and text.count(b"[") + text.count(b"{") > _FAST_BRACKETS:
            return None
        try:
            return ryaml.loads(text)
        except Exception:
            return None  # the exact way reads it after all, or says what is wrong and where

    @cached_property
    def _exact(self) -> list[Any]:
        events = Events(iter([self._text]), self._first_line, self._anchors)
        events.skip(yaml.StreamStartEvent)
        events.skip(yaml.DocumentStartEvent)
        values = list(_entries(events) if events.at(yaml.SequenceStartEvent) else [events.value()])
        events.skip(yaml.DocumentEndEvent)
        if not events.at(yaml.StreamEndEvent):
            raise DumpError("invalid YAML: this line belongs to no object", events.line)
        return values


def _read_document(cursor: _Cursor, documents: Documents, anchors: Anchors) -> None:
    first_line = cursor.line
    keys: list[str] = []
    head = _take_fields(cursor, keys)
    is_list = bool(cursor.take(_BLOCK_ITEMS)) if "items" in keys else False
    if is_list or (not keys and cursor.match(_ENTRY)):
        fields = _Slice(head, first_line, anchors).fields()
        documents.open_list(fields)
        _read_slices(cursor, documents, anchors)
        first_line = cursor.line
        if tail := _take_fields(cursor, keys):
            documents.mark_closed()
        fields |= _Slice(tail, first_line, anchors).fields()
        documents.close_list(fields | {"items": None} if is_list else fields)
    elif keys and "items" not in keys:
        documents.add(_Slice(head, first_line, anchors).whole())
    else:
        _read_events(Events(chain([head], cursor.rest()), first_line, anchors), documents)


def _read_slices(cursor: _Cursor, documents: Documents, anchors: Anchors) -> None:
    first_line = cursor.line
    for text in cursor.slices():
        for item in _Slice(text, first_line, anchors).entries():
            documents.add(item)
        first_line = cursor.line


def _take_fields(cursor: _Cursor, keys: list[str]) -> bytes:
    """The document's text from here to `items` or to its end. Adds to its `keys`."""
    text = bytearray()
    while (found := cursor.match(_TOP_KEY)) and _is_new(found[1].decode(), keys, cursor.line):
        if keys[-1] == "items":
            break
        text += cursor.section()
        if len(text) > OBJECT_BYTES:
            raise DumpError(TOO_LARGE)
    return bytes(text)


def _is_new(key: str, keys: list[str], line: int) -> bool:
    """False where the first key comes again: dumps that were joined with >> have no `---`."""
    if key in keys[1:]:
        raise DumpError(f'the key "{key}" is given twice; put a line "---" between objects', line)
    if key in keys[:1]:
        return False
    if len(keys) >= TOP_KEYS:
        raise DumpError(f"not a Kubernetes dump: an object has over {TOP_KEYS} fields", line)
    keys.append(key)
    return True


def _entries(events: Events) -> Iterator[Any]:
    events.advance()
    while not events.skip(yaml.SequenceEndEvent):
        yield events.value()


def _read_events(events: Events, documents: Documents) -> None:
    events.skip(yaml.StreamStartEvent)
    try:
        while events.skip(yaml.DocumentStartEvent):
            documents.mark_closed()
            if events.at(yaml.SequenceStartEvent):
                for tree in _entries(events):
                    documents.add(YamlItem(tree))
            elif events.skip(yaml.MappingStartEvent):
                while not events.skip(yaml.MappingEndEvent):
                    _read_mapping(events, documents)
            elif (scalar := events.value()) is not None:
                documents.add(YamlItem(scalar))
            events.advance()
    except DumpError as error:
        error.line = error.line or events.line
        raise


def _read_mapping(events: Events, documents: Documents) -> None:
    """One object or List, whose items alone may be of any size."""
    keys: list[str] = []
    fields: dict[str, Any] = {}
    is_list = False
    while (key := events.next_key()) is not None and _is_new(key, keys, events.line):
        events.advance()
        if is_list:
            documents.mark_closed()
        if key == "items" and events.at(yaml.SequenceStartEvent):
            is_list = True
            documents.open_list(fields)
            for tree in _entries(events):
                documents.add(YamlItem(tree))
            fields[key] = None
        elif key == "<<":
            events.merge(fields, events.value())
        else:
            fields[key] = events.value()
    if is_list:
        documents.close_list(fields)
    else:
        documents.add(YamlItem(fields))
