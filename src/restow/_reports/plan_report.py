"""The Plan for a person: the verdict, utilization, moves by strategy and holds by cause."""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from restow._app.conditions import evictions, summary
from restow._app.plan import PlanResult
from restow._base.phrases import count, series
from restow._planning.plan import Cause, Hold, Move, Notice, Plan, fenced_nodes
from restow._reports import sections, words
from restow._reports.documents import plan_fields, write_document
from restow._reports.page import render_page
from restow._reports.sections import Item, Listing
from restow._reports.tables import Aside, Column, Row, print_table
from restow._reports.terminal import Span, Style, Terminal, Text
from restow._reports.utilization import print_utilization
from restow._reports.words import grouped

_T = TypeVar("_T")

_ROOM_FOR_MARKS = 80  # columns; with fewer, a column of marks would break the pods' names
# In a list that is longer than these limits, each group shows only its first rows.
_MOST_MOVES = 200
_MOST_ROWS = 30
_MOST_WARNINGS = 20
_ROWS_A_GROUP = 5


def print_plan(result: PlanResult, output: str) -> None:
    plan, breaches = result
    if output == "json":
        write_document("Plan", plan_fields(plan, summary(breaches)))
    elif output == "html":
        sys.stdout.write(plan_page(plan))
    else:
        terminal = Terminal.of()
        terminal.say(Span(words.verdict(plan), Style.STRONG))
        terminal.say(Span(words.subject(plan), Style.QUIET))
        print_freed(terminal, plan)
        for listing in (*sections.pending(plan.pending), sections.placed(plan)):
            print_listing(terminal, listing)
        print_utilization(terminal, plan, {})
        print_moves(terminal, plan.moves, words.waves(plan))
        if fenced := fenced_nodes(plan.moves):
            terminal.heading("Fenced", f"closed for these moves: {series(fenced, most=10)}")
        print_holds(terminal, plan.holds)
        print_caveats(terminal, plan.warnings, plan.assumptions)


def plan_page(plan: Plan) -> str:
    listings = (
        *sections.freed(plan),
        sections.outages(plan),
        *sections.pending(plan.pending),
        sections.placed(plan),
        *sections.decisions(plan, words.waves(plan)),
    )
    return render_page(words.verdict(plan), words.subject(plan), plan, {}, listings)


def print_freed(terminal: Terminal, plan: Plan) -> None:
    """Print the freed nodes, one row for each instance type, and those that are kept."""
    types = grouped(plan.emptied, lambda each: words.instance_type(plan, each.node))
    if types:
        terminal.heading("Freed", f"{len(plan.emptied):,} of {count(len(plan.nodes), 'node')}")
    rows: list[Row] = []
    for name, alike in sorted(types.items(), key=lambda item: (-len(item[1]), item[0])):
        saved = Span(words.saving([each.price for each in alike]), Style.GOOD)
        names = series([each.node for each in alike], most=_ROWS_A_GROUP)
        rows.append([count(len(alike), "node"), Span(name, Style.NAME), saved, names])
    print_table(terminal, [Column(), Column(), Column(right=True), Column(prose=True)], rows)
    _, kept = sections.freed(plan)
    print_listing(terminal, kept)


def print_listing(terminal: Terminal, listing: Listing) -> None:
    if not listing.items:
        return
    titles = list(listing.columns)
    by = titles.index(listing.by) if listing.by else None
    groups = grouped(listing.items, lambda item: "" if by is None else str(item.cells[by]))
    columns = {at: kind for at, kind in enumerate(listing.columns.values()) if at != by}

    def row(item: Item) -> Row:
        cells: list[Text] = []
        for at, kind in columns.items():
            cell, style = item.cells[at], Style.BAD if kind == "mark" else Style.PLAIN
            cells.append(Span(cell, style) if isinstance(cell, str) else arrow_to(*cell[0]))
        return cells

    def rows() -> Iterator[Row]:
        whole = len(listing.items) <= (_MOST_MOVES if listing.by else _MOST_ROWS)
        for title, group in groups.items():
            if title:
                yield group_heading(title, Style.NAME, count(len(group), listing.noun))
            yield from abridged(group, row, whole=whole, first=_ROWS_A_GROUP * (1 if title else 2))

    size = "" if listing.by else count(len(listing.items), listing.noun)
    terminal.heading(listing.title, ", ".join(filter(None, (size, listing.note))))
    heads = [Column(prose=kind == "text") for kind in columns.values()]
    print_table(terminal, heads, rows(), indent=4 if listing.by else 2)


def print_moves(terminal: Terminal, moves: Sequence[Move], moments: Sequence[str]) -> None:
    """Print the moves by strategy. `moments` says when each move is made."""
    if not moves:
        return
    several = len({move.profile for move in moves}) > 1
    groups: dict[str, list[tuple[Move, str]]] = {}
    for move, moment in zip(moves, moments, strict=True):
        author = f"{move.strategy} ({move.profile})" if several else move.strategy
        groups.setdefault(author, []).append((move, moment))

    def row(entry: tuple[Move, str]) -> Row:
        move, moment = entry
        target = arrow_to(*words.destination(move))
        mark = Span(words.mark(move), Style.BAD if move.outage else Style.GOOD)
        route = (Span(moment, Style.QUIET), move.pod.key, move.pod.node, target)
        if mark.text and terminal.width < _ROOM_FOR_MARKS:
            return [*route, "", [mark, Span(f": {words.move_reason(move)}")]]
        return [*route, mark, words.move_reason(move)]

    def rows() -> Iterator[Row]:
        for author, group in groups.items():
            yield group_heading(author, Style.NAME, evictions([move for move, _ in group]))
            yield from abridged(group, row, whole=len(moves) <= _MOST_MOVES)

    terminal.heading("Moves", "each with the node planned for its replacement")
    print_table(terminal, [*[Column()] * 5, Column(prose=True)], rows(), indent=4)


def print_holds(terminal: Terminal, holds: Sequence[Hold]) -> None:
    if not holds:
        return
    whole = len(holds) <= _MOST_ROWS
    groups = grouped(sorted(holds, key=lambda hold: not hold.standing), lambda hold: hold.cause)

    def row(alike: list[Hold]) -> Row:
        hold = alike[0]
        if len(alike) > 1:
            return [[hold.pod.key, Span(f" +{len(alike) - 1:,}", Style.QUIET)], "", "", hold.detail]
        strategy = Span(hold.strategy, Style.QUIET)
        return [hold.pod.key, hold.pod.node, strategy, words.hold_reason(hold)]

    def rows() -> Iterator[Row]:
        for cause in filter(groups.__contains__, Cause):
            group = groups[cause]
            note = f"{count(len(group), 'pod')}: {words.MEANINGS[cause]}"
            yield group_heading(cause.value, Style.NOTE, note)
            # Every node has its protected pods, so they get a row for each protection.
            alike = [[hold] for hold in group]
            if cause is Cause.PROTECTED:
                alike = list(grouped(group, lambda hold: hold.detail).values())
            yield from abridged(alike, row, whole=whole)

    terminal.heading("Held", "a strategy wants these moved, but they stay")
    columns = [Column(), Column(), Column(spare=1), Column(prose=True)]
    print_table(terminal, columns, rows(), indent=4)


def print_caveats(terminal: Terminal, warnings: Sequence[Notice], assumed: Sequence[str]) -> None:
    if warnings:
        terminal.heading("Warnings")
        rows: list[Row] = []
        for group in grouped(warnings, lambda notice: notice.code).values():
            rows += abridged(group, _warning_row, whole=len(warnings) <= _MOST_WARNINGS)
        print_table(terminal, [Column(), Column(prose=True)], rows)
    if assumed:
        terminal.blank()
    for assumption in assumed:
        terminal.say(Span(f"Assumed: {assumption}", Style.QUIET), hang=2)


def abridged(
    group: Sequence[_T], row: Callable[[_T], Row], *, whole: bool, first: int = _ROWS_A_GROUP
) -> Iterator[Row]:
    whole = whole or len(group) <= first + 1
    yield from map(row, group if whole else group[:first])
    if not whole:
        rest = f"and {len(group) - first:,} more; -o json and -o html list them all"
        yield Aside(Span(rest, Style.QUIET), indent=4)


def group_heading(title: str, style: Style, note: str) -> Aside:
    return Aside([Span(title, style), Span(f"  {note}", Style.QUIET)], indent=2)


def arrow_to(node: str, remark: str) -> Text:
    gap = " " if node and remark else ""
    return [Span("→ ", Style.QUIET), node, Span(gap + remark, Style.QUIET)]


def _warning_row(notice: Notice) -> Row:
    return [Span(notice.code, Style.NOTE), notice.message]
