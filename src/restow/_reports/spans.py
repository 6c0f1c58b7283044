"""Styled text as plain values. No markup is ever parsed, so a cluster's text stays text."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from restow._base.phrases import printable


class Style(StrEnum):
    """The values are SGR codes of the basic palette, which every theme makes readable."""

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
    """Broken at spaces, and inside a word only when it is longer than a whole line."""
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
            _extend(lines[-1], piece, style)
            used += _columns(piece)
    return [each for each in lines if each]


def _extend(line: Line, text: str, style: Style) -> None:
    if line and line[-1].style is style:
        text = line.pop().text + text
    line.append(Span(text, style))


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
