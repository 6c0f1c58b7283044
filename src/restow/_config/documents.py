"""Configuration files, YAML or JSON, as trees of located nodes.

The tree is built from the parser's events, so a limit stops a hostile file while it is being read,
and an alias is shared, never copied. Bare words mean what they do to Kubernetes' YAML 1.1 reader.
"""

import json
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import yaml

from restow._base.textfile import MEBIBYTE, FilePath, display_name, read_text
from restow._config.located import Located, Scalar
from restow._config.problems import Finding, InvalidFileError

# A chart rendered with large CRDs has about 4 MiB, 100,000 values and 40 levels.
MAX_BYTES = 8 * MEBIBYTE
MAX_VALUES = 250_000
MAX_DEPTH = 100

LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS: dict[str, Scalar] = {
    spelling: value
    for words, value in (("y yes true on", True), ("n no false off", False), ("~ null", None))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"([-+]?)(0[0-7]+|0|[1-9][0-9]*|0x[0-9a-fA-F]+|0o[0-7]+|0b[01]+)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
TYPED_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null")}
_ESCAPE = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\.")
_HINTS = {
    r"\{\{|\{%": "it looks like a template; render it first, as with helm template",
    r"%\{": "it looks like a Terraform template; render it first",
    r"^ +\.\.\.$": "remove the dots that stand for what an example left out",
    r"^ *\t": "indent with spaces, not tabs",
    "\N{NO-BREAK SPACE}": "replace the no-break spaces, as from a web page, with plain ones",
    r"^ *```": "remove the Markdown fence",
    r"^ *//": "a comment starts with #",
}
# What is under these keys is an old copy, such as last-applied-configuration.
STALE_KEYS = ("metadata", "status")
# An Argo CD Application in a ConfigMap, with values that hold a string, is three deep.
_MAX_EMBEDDING = 4
_LITERAL_NAME = re.compile(r"^[\w.-]+=")  # as a Kustomization's generator has it


def read_documents(path: FilePath) -> list[Located]:
    return parse_documents(read_text(path, MAX_BYTES), display_name(path))


def parse_documents(text: str, file: str, first_line: int = 1) -> list[Located]:
    """Parse the documents of a file, and leave out the empty ones."""
    return _Composer(text, file, lambda line: line + first_line).documents()


def embedded_documents(string: Located, file: str) -> list[Located]:
    """The documents in a string, such as a ConfigMap's, with the lines of the outer file."""
    first = string.block_line
    text = string.text.removeprefix("\ufeff")
    return _Composer(text, file, lambda line: first + line if first else string.line).documents()


def resolve_bare(text: str) -> Scalar:
    """Return the value of an unquoted YAML scalar, as Kubernetes reads it."""
    if not text or text in _WORDS:
        return _WORDS.get(text)
    if text[0] not in "+-.0123456789" or len(text) > 64:
        return text
    digits = text.replace("_", "")
    if integer := _INTEGER.fullmatch(digits):
        return int(digits, 8 if re.fullmatch("0[0-7]+", integer[2]) else 0)
    # A hash such as 882e551 overflows, so Go reads it as text, and kubectl does not quote it.
    if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)):
        return float(digits)
    return text


def as_yaml(value: object) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False)


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def represent_data(self, data: Any) -> Any:
        if not isinstance(data, str):
            return super().represent_data(data)
        # PyYAML leaves `y` and `1e3` bare, which Go reads as a boolean and a number.
        style = None if resolve_bare(data) == data else '"'
        return yaml.ScalarNode("tag:yaml.org,2002:str", str(data), style=style)


class _Anchor(NamedTuple):
    node: Located
    size: int
    height: int


class _Composer:
    def __init__(self, text: str, file: str, file_line: Callable[[int], int]) -> None:
        self._text = _json_as_yaml(text)
        self._file = file
        self._file_line = file_line
        self._events: Iterator[yaml.Event] = iter(yaml.parse(self._text, LOADER))
        self._anchors: dict[str, _Anchor] = {}
        self._values = 0
        self._deepest = 0

    def documents(self) -> list[Located]:
        try:
            starts = (event for event in self._events if isinstance(event, yaml.NodeEvent))
            roots = [self._node(event, 0) for event in starts]
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line if error.problem_mark else 0
            message = f"not valid YAML or JSON: {error.problem}"
            if error.context and error.context_mark and error.context_mark.line != line:
                message += f" {error.context} from line {self._file_line(error.context_mark.line)}"
            raise self._error(line, message) from None
        except (yaml.YAMLError, UnicodeError):
            odd = yaml.reader.Reader.NON_PRINTABLE.search(self._text)
            line = self._text.count("\n", 0, odd.start() if odd else 0)
            raise self._error(line, "a control character, which YAML does not allow") from None
        return [root for root in roots if root.value is not None]

    def _node(self, event: yaml.Event, depth: int) -> Located:
        assert isinstance(event, yaml.NodeEvent)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        values_before, deepest_before, self._deepest = self._values, self._deepest, depth
        self._count(event, 1, depth)
        line = self._file_line(_line(event))
        if isinstance(event, yaml.ScalarEvent):
            is_bare = (not event.style and event.tag is None) or event.tag in TYPED_TAGS
            value = resolve_bare(event.value) if is_bare else event.value
            node = Located(value, line, event.value, line + 1 if event.style == "|" else 0)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Located([self._node(each, depth + 1) for each in self._until_end()], line)
        else:
            node = Located(self._entries(depth + 1), line)
        if event.anchor is not None:
            size, height = self._values - values_before, self._deepest - depth
            self._anchors[event.anchor] = _Anchor(node, size, height)
        self._deepest = max(self._deepest, deepest_before)
        return node

    def _alias(self, event: yaml.AliasEvent, depth: int) -> Located:
        anchor = self._anchors.get(event.anchor or "")
        if anchor is None:
            need = f"a whole value marked &{event.anchor} above it"
            raise self._error(_line(event), f"the alias *{event.anchor} needs {need}")
        self._count(event, anchor.size, depth + anchor.height)
        anchor.node.aliased = True
        line = self._file_line(_line(event))
        return replace(anchor.node, line=line, shadowed_line=0, aliased=False)

    def _entries(self, depth: int) -> dict[str, Located]:
        entries: dict[str, Located] = {}
        merged: dict[str, Located] = {}
        for event in self._until_end():
            key = self._node(event, depth)
            if isinstance(key.value, dict | list):
                raise self._error(_line(event), "a key must be text")
            value = self._node(next(self._events), depth)
            if key.text == "<<":
                for source in reversed(value.items if isinstance(value.value, list) else [value]):
                    if not isinstance(source.value, dict):
                        raise self._error(_line(event), "<< takes a mapping or a list of mappings")
                    merged.update(source.entries)
                continue
            value.line = key.line
            if key.text in entries:
                value.shadowed_line = entries[key.text].line
            entries[key.text] = value
        return merged | entries

    def _until_end(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _count(self, event: yaml.Event, values: int, depth: int) -> None:
        self._values += values
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise self._error(_line(event), f"nested deeper than the limit of {MAX_DEPTH} levels")
        if self._values > MAX_VALUES:
            message = f"more than the limit of {MAX_VALUES:,} values, with aliases expanded"
            raise self._error(_line(event), message)

    def _error(self, line: int, message: str) -> InvalidFileError:
        # The parser often stumbles one line after the cause.
        source = "\n".join(self._text.split("\n", line + 1)[max(line - 1, 0) : line + 1])
        for pattern, hint in _HINTS.items():
            if re.search(pattern, source, re.MULTILINE):
                message += f"; {hint}"
                break
        return InvalidFileError(Finding(self._file, self._file_line(line), "", message))


def _line(event: yaml.Event) -> int:
    return event.start_mark.line if event.start_mark else 0


def _json_as_yaml(text: str) -> str:
    """Make JSON valid YAML by replacing its tabs and surrogate pairs. Line numbers are kept."""
    if not re.match(r'\s*(\[\s*)?\{\s*"', text):
        return text

    def unescaped(match: re.Match[str]) -> str:
        is_pair = re.fullmatch(r"(\\u[0-9a-fA-F]{4}){2}", match[0])
        return json.loads(f'"{match[0]}"') if is_pair else match[0]

    return _ESCAPE.sub(unescaped, text.replace("\t", " "))


class EmbeddedFiles:
    """Parses the files that are embedded in one file's strings, and limits their total size."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._depth = self._bytes = 0

    def search(self, string: Located, *, is_sure: bool) -> Iterator[Located]:
        """Yield the documents in a string. Invalid YAML is an error only if `is_sure` is set."""
        if self._depth == _MAX_EMBEDDING:
            return
        try:
            documents = self.parse(replace(string, text=_LITERAL_NAME.sub("", string.text)))
        except InvalidFileError:
            if is_sure or self._bytes > MAX_BYTES:
                raise
            return
        self._depth += 1
        yield from documents
        self._depth -= 1

    def parse(self, string: Located) -> list[Located]:
        # Aliases can repeat one string many times, and each may hold many aliases of its own.
        self._bytes += len(string.text)
        documents = embedded_documents(string, self._file)
        self._bytes += sum(map(_size, documents))
        if self._bytes > MAX_BYTES:
            raise InvalidFileError(Finding(self._file, string.line, "", "too many embedded files"))
        return documents


def _size(node: Located) -> int:
    """About the bytes that the value would take if it were written out, aliases expanded."""
    return 16 + sum(map(_size, node.children()))
