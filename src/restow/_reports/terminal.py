"""Standard output as a person reads it: its width, its colours and the signs that it can show."""

import os
import sys
from dataclasses import dataclass
from typing import TextIO

from restow._reports.spans import Line, Span, Style, Text, to_line, wrapped

UNLIMITED = 1 << 30
_NARROWEST = 20
_TO_ASCII = str.maketrans({"→": ">", "■": "#", "·": ".", "↳": "`"})


@dataclass(slots=True)
class Terminal:
    out: TextIO
    width: int = UNLIMITED
    colour: bool = False
    unicode: bool = True

    @classmethod
    def of_stdout(cls) -> "Terminal":
        """A pipe gets whole lines, for grep, unless COLUMNS is set."""
        out = sys.stdout
        capable = out.isatty() and os.environ.get("TERM") != "dumb"
        wanted = capable or bool(os.environ.get("FORCE_COLOR"))
        return cls(
            out,
            width=max(_width(out), _NARROWEST),
            colour=wanted and not os.environ.get("NO_COLOR"),
            unicode=(out.encoding or "").lower().startswith("utf"),
        )

    def blank(self) -> None:
        self.out.write("\n")

    def say(self, *parts: str | Span, indent: int = 0, hang: int = 0) -> None:
        """A paragraph. Lines after the first are indented by `hang` more."""
        for number, line in enumerate(wrapped(to_line(parts), self.width - indent - hang)):
            self.write([Span(" " * (indent + (hang if number else 0))), *line])

    def heading(self, title: str, note: Text = "") -> None:
        self.blank()
        quiet = [Span(span.text, span.style or Style.QUIET) for span in to_line(note)]
        self.say(Span(title, Style.STRONG), "  " if quiet else "", *quiet, hang=2)

    def write(self, line: Line) -> None:
        """One line that `to_line` has made safe, and that fits."""
        if self.colour:
            text = "".join(f"\x1b[{style}m{text}\x1b[0m" if style else text for text, style in line)
        else:
            text = "".join(span.text for span in line)
        self.out.write((text if self.unicode else text.translate(_TO_ASCII)).rstrip(" ") + "\n")


def _width(out: TextIO) -> int:
    columns = os.environ.get("COLUMNS", "")
    if columns.isdecimal() and int(columns):
        return int(columns)
    return (os.get_terminal_size(out.fileno()).columns or 80) if out.isatty() else UNLIMITED
