"""A drain for a person or a program: its rehearsal, its progress and what it has left."""

import sys
from collections.abc import Sequence

from restow._base.clock import format_duration
from restow._base.phrases import count, printable, series
from restow._drain.rehearsal import DrainOutcome, Rehearsal, Remaining
from restow._drain.replacements import Unavailable
from restow._planning.plan import How
from restow._reports.documents import Entry, eviction_entry, write_document
from restow._reports.plan_report import print_caveats, print_moves
from restow._reports.status_report import move_entry
from restow._reports.tables import Column, print_table
from restow._reports.terminal import Span, Style, Terminal
from restow._reports.words import waves
from restow._stored.journal import MISSES, Fate, MoveRecord

_BEGINNINGS = {
    How.EVICT: "evicted from {node}",
    How.START_FIRST: "serves on {node} while its replacement starts",
    How.REQUEST: "is asked to leave {node}",
}
_ENDINGS = {
    "stuck": "Nothing more can be moved",
    "unavailable": "Not every replacement works",
    "timed out": "The time is up",
    "uncordoned": "Someone has uncordoned a node",
    "interrupted": "Interrupted",
}


def print_rehearsal(rehearsal: Rehearsal, output: str) -> None:
    """For a dry run. `output` is `table` or `json`."""
    plan = rehearsal.plan
    if output == "json":
        fields = {
            "dryRun": True,
            **_nodes(rehearsal.nodes, rehearsal.stuck),
            "evictions": map(eviction_entry, plan.moves),
            "awaited": map(_entry, rehearsal.awaited),
            "assumptions": rehearsal.plan.assumptions,
            "warnings": [each._asdict() for each in rehearsal.warnings],
        }
        write_document("Drain", fields)
        return
    terminal = Terminal.of()
    terminal.say(Span(f"{_outlook(rehearsal)} Nothing was changed.", Style.STRONG))
    print_moves(terminal, plan.moves, waves(plan))
    _print_obstacles(terminal, rehearsal)


class DrainPrinter:
    """With JSON, standard output has only the document at the end, and the rest is on stderr."""

    def __init__(self, output: str) -> None:
        self._as_json = output == "json"
        self._out = sys.stderr if self._as_json else sys.stdout
        self._terminal = Terminal.of(self._out)
        self._awaited: set[tuple[str, str]] = set()

    def rehearsed(self, rehearsal: Rehearsal) -> None:
        self._terminal.say(Span(_outlook(rehearsal), Style.STRONG))
        _print_obstacles(self._terminal, rehearsal)
        self._terminal.blank()

    def cordoned(self, nodes: tuple[str, ...]) -> None:
        self._line(f"Cordoned {series(nodes)}")

    def moved(self, record: MoveRecord, pods_left: int) -> None:
        if record.in_flight:
            news = _BEGINNINGS[How(record.how)].format(node=record.pod.node)
        elif record.fate is Fate.AVAILABLE:
            news = f"is replaced on {record.landed_on}"
        elif record.fate.missed:
            news = f"did not move well: its replacement {MISSES[record.fate]}"
        else:
            news = f"has ended its move: {record.fate.value}"
        self._line(f"[{pods_left} left] {record.pod.key} {news}")

    def waits(self, pods: Sequence[Remaining | Unavailable]) -> None:
        for each in pods:
            if (each.pod, each.detail) not in self._awaited:
                self._awaited.add((each.pod, each.detail))
                self._line(f"Waiting for {each.pod}: {each.detail}")

    def ended(self, outcome: DrainOutcome) -> None:
        nodes, left, terminal = outcome.nodes, outcome.left, self._terminal
        moves = count(len(outcome.moves), "move")
        took = f"after {moves} in {format_duration(round(outcome.seconds))}"
        terminal.blank()
        if outcome.ended != "emptied":
            verdict = f"{_ENDINGS[outcome.ended]}: {_share(nodes, left)} empty {took}."
            terminal.say(Span(verdict, Style.STRONG))
            _print_pods(terminal, "Left", "kubectl uncordon opens a node again", left)
            _print_unavailable(terminal, outcome.unavailable)
        else:
            terminal.say(Span(f"Emptied {series(nodes)} {took}.", Style.STRONG))
        if self._as_json:
            fields = {"dryRun": False, "ended": outcome.ended, **_nodes(nodes, left)}
            fields["unavailable"] = map(_unavailable_entry, outcome.unavailable)
            write_document("Drain", fields | {"moves": map(move_entry, outcome.moves)})

    def _line(self, text: str) -> None:
        print(printable(text), file=self._out, flush=True)


def _outlook(rehearsal: Rehearsal) -> str:
    moves = rehearsal.plan.moves
    first = sum(move.how is How.START_FIRST for move in moves)
    outages = count(sum(move.outage for move in moves), "outage")
    how = f"{count(len(moves), 'move')}, {first} of them starting first, and {outages}"
    return f"{_share(rehearsal.nodes, rehearsal.stuck)} can be emptied, with {how}."


def _share(nodes: Sequence[str], left: Sequence[Remaining]) -> str:
    return f"{len(_emptied(nodes, left))} of {count(len(nodes), 'node')}"


def _emptied(nodes: Sequence[str], left: Sequence[Remaining]) -> list[str]:
    return sorted(set(nodes) - {each.node for each in left})


def _print_obstacles(terminal: Terminal, rehearsal: Rehearsal) -> None:
    _print_pods(terminal, "Can't move", "", rehearsal.stuck)
    _print_pods(terminal, "Awaited", "until --timeout", rehearsal.awaited)
    down = (move for move in rehearsal.plan.moves if move.outage)
    outages = [Remaining(move.pod.key, move.pod.node, "Outage", move.declined) for move in down]
    _print_pods(terminal, "Down for a while", "--max-outages=0 leaves them", outages)
    print_caveats(terminal, rehearsal.warnings, rehearsal.plan.assumptions)


def _print_pods(terminal: Terminal, title: str, note: str, pods: Sequence[Remaining]) -> None:
    if pods:
        terminal.heading(title, note)
        rows = ([it.pod, it.node, Span(it.cause, Style.NOTE), it.detail] for it in pods)
        print_table(terminal, [Column(), Column(), Column(), Column(prose=True)], rows)


def _print_unavailable(terminal: Terminal, pods: Sequence[Unavailable]) -> None:
    if pods:
        terminal.heading("Not replaced")
        rows = (
            [
                it.workload,
                Span("is down" if it.down else "lacks a pod", Style.BAD),
                it.pod,
                it.detail,
            ]
            for it in pods
        )
        print_table(terminal, [Column(), Column(), Column(), Column(prose=True)], rows)


def _unavailable_entry(each: Unavailable) -> Entry:
    return {"pod": each.pod, "workload": each.workload, "down": each.down, "detail": each.detail}


def _nodes(nodes: Sequence[str], left: Sequence[Remaining]) -> Entry:
    return {"nodes": nodes, "emptied": _emptied(nodes, left), "left": map(_entry, left)}


def _entry(each: Remaining) -> Entry:
    return {"pod": each.pod, "node": each.node, "cause": each.cause, "detail": each.detail}
