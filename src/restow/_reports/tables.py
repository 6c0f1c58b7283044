"""Tables that fit the terminal. Nothing is ever cut off, since a name must be copied whole."""

import math
from collections.abc import Iterable, Sequence
from statistics import median_high
from typing import NamedTuple

from restow._reports.terminal import Line, Span, Style, Terminal, Text, to_line, width_of, wrapped

_GAP = 2
_AMPLE_PROSE = 60
_LEAST_CELL = 4
_DITTO = Span("the same", Style.QUIET)


class Column(NamedTuple):
    title: str = ""
    right: bool = False
    spare: int = 0  # above 0: left out when room is short, the highest first
    prose: bool = False  # the last column only: it wraps, or goes under its row


class Aside(NamedTuple):
    """A line between the rows, such as the heading of a group."""

    text: Text
    indent: int = 0


Row = Sequence[Text] | Aside


def print_table(
    terminal: Terminal, columns: Sequence[Column], rows: Iterable[Row], *, indent: int = 2
) -> None:
    """Print the rows. Empty columns are left out, and so is a header with no titles."""
    body = [row if isinstance(row, Aside) else [to_line(cell) for cell in row] for row in rows]
    cells = [row for row in body if not isinstance(row, Aside)]
    layout = _Layout(terminal, columns, cells, indent)
    if cells and any(column.title for column in columns):
        layout.print_cells([to_line(Span(column.title, Style.QUIET)) for column in columns])
    for row, following in zip(body, [*body[1:], None], strict=False):
        if isinstance(row, Aside):
            terminal.say(*to_line(row.text), indent=row.indent, hang=2)
            continue
        layout.print_cells(layout.without_repetition(row))
        # Rows that share a sentence get it once, under the last of them.
        if following is None or isinstance(following, Aside) or following[-1] != row[-1]:
            layout.print_prose_below(row[-1])


class _Layout:
    def __init__(
        self, terminal: Terminal, columns: Sequence[Column], cells: list[list[Line]], indent: int
    ) -> None:
        widths = {
            at: max(widest, len(column.title))
            for at, column in enumerate(columns)
            if (widest := max((width_of(row[at]) for row in cells), default=0))
        }
        usual_prose = median_high([size for row in cells if (size := width_of(row[-1]))] or [0])
        self._terminal, self._columns, self._widths = terminal, columns, widths
        self._indent = indent
        self._latest: Line = []
        last = len(columns) - 1
        prose = widths.pop(last, 0) if columns[last].prose else 0
        self._fit()
        room = self._room() - _GAP
        self._prose_below = prose > 0 and room < min(usual_prose, _AMPLE_PROSE)
        if prose and not self._prose_below:
            widths[last] = min(prose, room)

    def _room(self) -> int:
        used = sum(self._widths.values()) + _GAP * (len(self._widths) - 1)
        return self._terminal.width - self._indent - used

    def _fit(self) -> None:
        widths, columns = self._widths, self._columns
        spare = sorted((columns[at].spare, at) for at in widths if columns[at].spare)
        while spare and self._room() < 0:
            del widths[spare.pop()[1]]
        while self._room() < 0 and max(widths.values(), default=0) > _LEAST_CELL:
            widths[max(widths, key=widths.__getitem__)] -= 1

    def without_repetition(self, row: list[Line]) -> list[Line]:
        """Replace a long last cell with "the same" if it repeats that of the row above."""
        repeated, self._latest = row[-1] == self._latest, row[-1]
        folds = width_of(row[-1]) > self._widths.get(len(row) - 1, math.inf)
        return [*row[:-1], [_DITTO]] if repeated and folds and self._columns[-1].prose else row

    def print_cells(self, row: Sequence[Line]) -> None:
        folded = {at: wrapped(row[at], width) for at, width in self._widths.items()}
        for depth in range(max(map(len, folded.values()), default=0)):
            line = [Span(" " * self._indent)]
            for at, lines in folded.items():
                cell = lines[depth] if depth < len(lines) else []
                padding = Span(" " * (self._widths[at] - width_of(cell)))
                line += [padding, *cell] if self._columns[at].right else [*cell, padding]
                line.append(Span(" " * _GAP))
            self._terminal.write(line)

    def print_prose_below(self, prose: Line) -> None:
        if self._prose_below and prose:
            quiet = (Span(span.text, span.style or Style.QUIET) for span in prose)
            self._terminal.say(Span("↳ ", Style.QUIET), *quiet, indent=self._indent + 2, hang=2)
