"""Standard output as a person reads it. No markup is parsed, so a cluster's text stays text."""

import os
import re
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, TextIO

from restow._base.phrases import printable


class Style(StrEnum):
    """Text styles, as ANSI codes of the basic palette, which is readable in every theme."""

    PLAIN = ""
    STRONG = "1"
    QUIET = "2"
    BAD = "31"
    GOOD = "32"
    NOTE = "33"
    NAME = "36"


class Span(NamedTuple):
    text: str
    style: Style = Style.PLAIN


Text = str | Span | Sequence[str | Span]
Line = list[Span]

_WORDS = re.compile(r" *[^ ]+| +")


def to_line(text: Text) -> Line:
    parts = (text,) if isinstance(text, str | Span) else text
    spans = (Span(part) if isinstance(part, str) else part for part in parts)
    return [Span(printable(span.text), span.style) for span in spans if span.text]


def width_of(line: Line) -> int:
    return sum(_columns(span.text) for span in line)


def wrapped(line: Line, width: int) -> list[Line]:
    """Wrap at spaces, and inside a word only when it is longer than a whole line."""
    if width_of(line) <= width:
        return [line]
    lines: list[Line] = [[]]
    used = 0
    for word, style in ((word, span.style) for span in line for word in _WORDS.findall(span.text)):
        if used and used + _columns(word) > width:
            lines.append([])
            used = 0
        pieces = _pieces(word if used else word.lstrip(" "), width)
        for number, piece in enumerate(pieces):
            if number:
                lines.append([])
                used = 0
            used += _columns(piece)
            last = lines[-1]
            earlier = last.pop().text if last and last[-1].style is style else ""
            last.append(Span(earlier + piece, style))
    return [each for each in lines if each]


def _pieces(word: str, width: int) -> Iterator[str]:
    start = used = 0
    for at, character in enumerate(word):
        size = _columns(character)
        if used and used + size > width:
            yield word[start:at]
            start, used = at, 0
        used += size
    if word:
        yield word[start:]


def _columns(text: str) -> int:
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(each) in "WF" for each in text)
    return len(text) + wide - sum(unicodedata.combining(each) > 0 for each in text)


_UNLIMITED = 1 << 30
_NARROWEST = 20
_TO_ASCII = str.maketrans({"→": ">", "■": "#", "·": ".", "↳": "`"})


@dataclass(slots=True)
class Terminal:
    out: TextIO
    width: int = _UNLIMITED
    colour: bool = False
    unicode: bool = True

    @classmethod
    def of(cls, out: TextIO | None = None) -> "Terminal":
        """Detect width and colour. A pipe gets whole lines, for grep, unless COLUMNS is set."""
        out = out or sys.stdout
        capable = out.isatty() and os.environ.get("TERM") != "dumb"
        wanted = capable or bool(os.environ.get("FORCE_COLOR"))
        colour = wanted and not os.environ.get("NO_COLOR")
        unicode = (out.encoding or "").lower().startswith("utf")
        return cls(out, max(_width(out), _NARROWEST), colour, unicode)

    def blank(self) -> None:
        self.out.write("\n")

    def say(self, *parts: str | Span, indent: int = 0, hang: int = 0) -> None:
        """Print a wrapped paragraph. Lines after the first are indented by `hang` more."""
        for number, line in enumerate(wrapped(to_line(parts), self.width - indent - hang)):
            self.write([Span(" " * (indent + (hang if number else 0))), *line])

    def heading(self, title: str, note: Text = "") -> None:
        self.blank()
        quiet = [Span(span.text, span.style or Style.QUIET) for span in to_line(note)]
        self.say(Span(title, Style.STRONG), "  " if quiet else "", *quiet, hang=2)

    def write(self, line: Line) -> None:
        """Print one line, which the caller has escaped with `to_line` and wrapped."""
        if self.colour:
            text = "".join(f"\x1b[{style}m{text}\x1b[0m" if style else text for text, style in line)
        else:
            text = "".join(span.text for span in line)
        self.out.write((text if self.unicode else text.translate(_TO_ASCII)).rstrip(" ") + "\n")


def _width(out: TextIO) -> int:
    columns = os.environ.get("COLUMNS", "")
    if columns.isdecimal() and int(columns):
        return int(columns)
    return (os.get_terminal_size(out.fileno()).columns or 80) if out.isatty() else _UNLIMITED
