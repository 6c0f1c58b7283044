"""Stream a JSON dump object by object.

Python walks only the punctuation between objects. msgspec finds where each object ends: asked to
skip one value, it checks the syntax at full speed and names the byte at which more input follows.
"""

import re
from collections.abc import Iterator

import msgspec
import numpy as np

from restow._snapshots import items
from restow._snapshots.items import CUT_SHORT, DumpError, Head, Unpacker

_SPACE = re.compile(rb"[ \t\n]*")
_SEPARATORS = re.compile(rb"(?:[ \t\n]+|---(?=\n))*+")
_USUAL_START = re.compile(rb'\{\s*"apiVersion":\s*"([\w./-]+)",\s*"kind":\s*"(\w+)"')
_TRAILING = "JSON is malformed: trailing characters (byte "
_FAULT = re.compile(r"JSON is malformed: (.*) \(byte (\d+)\)")
_skip_value = msgspec.json.Decoder(msgspec.Raw).decode


class _PageMeta(msgspec.Struct):
    token: str | None = msgspec.field(name="continue", default=None)


class _Envelope(msgspec.Struct, rename="camel"):
    api_version: str | None = None
    kind: str | None = None
    metadata: _PageMeta | None = None
    items: msgspec.Raw = msgspec.Raw()
    message: msgspec.Raw = msgspec.Raw()


_decode_envelope = msgspec.json.Decoder(_Envelope).decode
_decode_members = msgspec.json.Decoder(list[msgspec.Raw] | None).decode


class JsonItem:
    __slots__ = ("_text",)

    def __init__(self, text: bytes | memoryview) -> None:
        self._text = text

    def head(self) -> Head:
        if usual := _USUAL_START.match(self._text):
            kind = usual[2].decode()
            if not kind.endswith(("List", "Status")):
                return Head(usual[1].decode(), kind)
        try:
            found = _decode_envelope(self._text)
        except msgspec.ValidationError as error:
            raise DumpError(f"not a Kubernetes object: {error}") from None
        continues = bool(found.metadata and found.metadata.token)
        version, kind = found.api_version or "", found.kind or ""
        message = bytes(found.message)[:500].decode(errors="replace")
        return Head(version, kind, len(found.items) > 0, continues, message)

    def members(self) -> Iterator["JsonItem"]:
        try:
            members = _decode_members(_decode_envelope(self._text).items)
        except msgspec.ValidationError:
            raise DumpError("the items of a List must be a list") from None
        return (JsonItem(memoryview(member)) for member in members or ())

    def json(self, wire_type: type) -> bytes | memoryview:
        # Decoded, a value takes far more memory than its text. Commas count them well enough.
        most = items.OBJECT_VALUES
        if len(self._text) > most and bytes(self._text).count(b",") > most:
            raise DumpError(items.TOO_MANY_VALUES)
        return self._text

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return JsonItem, (bytes(self._text),)


class _Cursor:
    """A window on the file that slides forward, and grows to fit one object."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._text = b""
        self._at = 0
        self._counted_to = 0
        self._counted_line = 1

    @property
    def line(self) -> int:
        self._counted_line, self._counted_to = self._line_of(self._at), self._at
        return self._counted_line

    def _line_of(self, at: int) -> int:
        """Return the line number of an offset, which must not lie before the last one counted."""
        # Several times faster than bytes.count, and every byte of the file passes here.
        passed = np.frombuffer(self._text, np.uint8)[self._counted_to : at]
        return self._counted_line + int(np.count_nonzero(passed == ord("\n")))

    def _fill(self) -> bool:
        """Drop what has been read, and add more. False at the end of the file."""
        parts = [self._text[self._at :]]
        if len(parts[0]) > items.OBJECT_BYTES:
            raise DumpError(items.TOO_LARGE, self.line)
        # Doubling keeps the rescans of a large object linear.
        wanted = min(len(parts[0]), items.OBJECT_BYTES - len(parts[0]))
        for chunk in self._chunks:
            parts.append(chunk)
            if (wanted := wanted - len(chunk)) < 0:
                break
        if len(parts) == 1:
            return False
        self._counted_line = self.line
        self._text, self._at, self._counted_to = b"".join(parts), 0, 0
        return True

    def peek(self, skipping: re.Pattern[bytes] = _SPACE) -> bytes:
        """Skip white space, and return the next character without taking it, or b"" at the end."""
        while True:
            skipped = skipping.match(self._text, self._at)
            assert skipped
            self._at = skipped.end()
            if self._at + len(b"---") < len(self._text) or not self._fill():
                return self._text[self._at : self._at + 1]

    def expect(self, characters: bytes) -> bytes:
        found = self._text[self._at : self._at + 1]
        if not (found and found in characters):
            found = self.peek()
        if not found:
            raise self._cut_short()
        if found not in characters:
            wanted = " or ".join(f"'{chr(each)}'" for each in characters)
            raise DumpError(f"invalid JSON: expected {wanted}", self.line)
        self._at += 1
        return found

    def value(self) -> memoryview:
        """Take the next JSON value, with the white space around it."""
        while (value := self.value_in_window()) is None:
            if not self._fill():
                raise self._cut_short()
        return value

    def value_in_window(self) -> memoryview | None:
        """Take the next JSON value, or return None if it may go on past the window."""
        rest = memoryview(self._text)[self._at :]
        try:
            _skip_value(rest)
        except msgspec.DecodeError as error:
            message = str(error)
            if message.startswith(_TRAILING):
                size = int(message[len(_TRAILING) : -1]) - 1
                self._at += size
                return rest[:size]
            # The window's edge may split a number, which then looks malformed.
            fault = _FAULT.fullmatch(message)
            if fault and (at := self._at + int(fault[2])) < len(self._text):
                raise DumpError(f"invalid JSON: {fault[1]}", self._line_of(at)) from None
        return None

    def _cut_short(self) -> DumpError:
        last = len(self._text.rstrip())
        return DumpError(f"{CUT_SHORT}: its JSON ends before it is closed", self._line_of(last))


def read_json(chunks: Iterator[bytes], unpacker: Unpacker) -> None:
    """Read any run of objects, Lists, and arrays of those."""
    cursor = _Cursor(chunks)
    try:
        while start := cursor.peek(_SEPARATORS):
            for _ in _elements(cursor, b"[]") if start == b"[" else [None]:
                _read_document(cursor, unpacker)
    except DumpError as error:
        error.line = error.line or cursor.line
        raise


def _elements(cursor: _Cursor, brackets: bytes) -> Iterator[None]:
    """Stop before each element of an array or an object, for the caller to read it."""
    closing = brackets[1:]
    cursor.expect(brackets[:1])
    if cursor.peek() == closing:
        cursor.expect(closing)
        return
    yield
    after_element = b"," + closing
    while cursor.expect(after_element) != closing:
        yield


def _read_document(cursor: _Cursor, unpacker: Unpacker) -> None:
    if cursor.peek() == b"{" and (whole := cursor.value_in_window()):
        unpacker.add(JsonItem(whole))
        return
    fields: dict[str, msgspec.Raw] = {}
    size = 0
    is_list = False
    for _ in _elements(cursor, b"{}"):
        if cursor.peek() != b'"':
            cursor.expect(b'"')
        key = msgspec.json.decode(cursor.value())
        cursor.expect(b":")
        if key == "items" and cursor.peek() == b"[":
            is_list = True
            unpacker.open_list(JsonItem(msgspec.json.encode(fields)).head())
            for _ in _elements(cursor, b"[]"):
                unpacker.add(JsonItem(cursor.value()))
        else:
            fields[key] = msgspec.Raw(bytes(cursor.value()))
            # A field costs far more memory than its text.
            if (size := size + len(key) + len(fields[key]) + 200) > items.OBJECT_BYTES:
                raise DumpError(items.TOO_LARGE)
    document = JsonItem(msgspec.json.encode(fields))
    if is_list:
        unpacker.close_list(document.head())
    else:
        unpacker.add(document)
