"""A drain's rehearsal and its outcome, for a person or a program."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

from restow._base.clock import format_duration
from restow._base.phrases import count, series
from restow._drain.rehearsal import Rehearsal
from restow._drain.remaining import WAITING, Remaining
from restow._planning.plan import How
from restow._reports.documents import Entry, eviction_entry, write_document
from restow._reports.plan_report import print_caveats, print_moves
from restow._reports.status_report import move_entry
from restow._reports.tables import Column, print_table
from restow._reports.terminal import Span, Style, Terminal
from restow._simulation.needs import Need, advice
from restow._stored.roll import Stage

if TYPE_CHECKING:  # A dry run needs no client and no rebalancer.
    from restow._drain.progress import DrainOutcome

_ENDINGS = {
    "stuck": "Nothing more can be moved",
    "unavailable": "Not every replacement works",
    "timed out": "The time is up",
    "uncordoned": "Someone has uncordoned a node",
    "interrupted": "Interrupted",
    "failed": "The drain has failed",
    "not back": "A node has not come back",
    "taken over": "Another run of this drain has taken over",
    "given up": "The drain was given up by restow undo",
}


def print_rehearsal(rehearsal: Rehearsal, output: str) -> None:
    """Print the result of a dry run, as a `table` or as `json`."""
    if output == "json":
        fields = {
            "dryRun": True,
            **_shared_fields(rehearsal.nodes, rehearsal.emptied, rehearsal.stuck, rehearsal.needs),
            "batches": [{"nodes": it.nodes, "opened": it.opened} for it in rehearsal.turns],
            "evictions": map(eviction_entry, rehearsal.moves),
            "awaited": map(_entry, rehearsal.awaited),
            "assumptions": rehearsal.assumptions,
            "warnings": [each._asdict() for each in rehearsal.warnings],
        }
        write_document("Drain", fields)
    else:
        show_rehearsal(Terminal.of(), rehearsal, with_moves=True, note=" Nothing was changed.")


def show_rehearsal(
    terminal: Terminal, rehearsal: Rehearsal, *, with_moves: bool, note: str = ""
) -> None:
    moves, turns = rehearsal.moves, rehearsal.turns
    first = sum(move.how is How.START_FIRST for move in moves)
    outages = [
        Remaining(it.pod.key, it.pod.node, "Outage", it.declined) for it in moves if it.outage
    ]
    how = f"{count(len(moves), 'move')}, {first} of them starting first"
    share = f"{len(rehearsal.emptied)} of {count(len(rehearsal.nodes), 'node')}"
    outlook = f"{share} can be emptied, with {how}, and {count(len(outages), 'outage')}."
    terminal.say(Span(outlook + note, Style.STRONG))
    _print_needs(terminal, rehearsal.needs)
    if len(turns) > 1 or any(turn.opened for turn in turns):
        terminal.heading("Order")
        rows = (
            [
                Span(f"batch {number}", Style.QUIET),
                series(turn.nodes, most=6),
                count(len(turn.plan.moves), "move"),
                f"{len(turn.detours)} to be made again" if turn.detours else "",
                f"opens {series(turn.opened)}" if turn.opened else "",
            ]
            for number, turn in enumerate(turns, 1)
        )
        print_table(terminal, [*[Column()] * 4, Column(prose=True)], rows)
    if with_moves:
        print_moves(terminal, moves, [f"wave {move.wave}" for move in moves])
    _print_left(terminal, "Can't move", "", rehearsal.stuck)
    _print_pods(terminal, "Awaited", "until --timeout", rehearsal.awaited)
    _print_pods(terminal, "Down for a while", "--max-outages=0 leaves them", outages)
    print_caveats(terminal, rehearsal.warnings, rehearsal.assumptions)


def show_outcome(terminal: Terminal, outcome: "DrainOutcome") -> None:
    roll, names = outcome.roll, [node.name for node in outcome.roll.nodes]
    moves = count(len(outcome.moves), "move")
    took = f"after {moves} in {format_duration(round(outcome.seconds))}"
    terminal.blank()
    if outcome.ended in ("emptied", "declined"):
        verdict = f"{'Rolled' if roll.has_command else 'Emptied'} {series(names)} {took}."
        terminal.say(
            Span(verdict if outcome.ended == "emptied" else "Nothing was changed.", Style.STRONG)
        )
        return
    done = len(roll.at(Stage.DONE))
    share = f"{done} of {count(len(names), 'node')} {'done' if roll.has_command else 'empty'}"
    terminal.say(Span(f"{_ENDINGS[outcome.ended]}: {share} {took}.", Style.STRONG))
    if outcome.ended == "taken over":
        return  # What is left is the other run's work, and a rerun or an undo would stop that one.
    if outcome.why and outcome.ended != "failed":
        terminal.say(f"Why: {outcome.why}.")
    if outcome.half_done:
        ways = "Run the drain again to go on, or give it up with restow undo and kubectl uncordon."
        terminal.say(f"Half done: {series(outcome.half_done, most=10)}. {ways}")
    _print_needs(terminal, outcome.needs)
    _print_left(terminal, "Left", "kubectl uncordon opens a node again", outcome.left)
    if outcome.unavailable:
        terminal.heading("Not replaced")
        rows = (
            [
                it.workload,
                Span("is down" if it.down else "lacks a pod", Style.BAD),
                it.pod,
                it.detail,
            ]
            for it in outcome.unavailable
        )
        print_table(terminal, [Column(), Column(), Column(), Column(prose=True)], rows)


def write_outcome(outcome: "DrainOutcome") -> None:
    names = [node.name for node in outcome.roll.nodes]
    fields = {
        "dryRun": False,
        "ended": outcome.ended,
        **_shared_fields(names, outcome.emptied, outcome.left, outcome.needs),
        "halfDone": outcome.half_done,
        "unavailable": (
            {"pod": it.pod, "workload": it.workload, "down": it.down, "detail": it.detail}
            for it in outcome.unavailable
        ),
        "moves": map(move_entry, outcome.moves),
    }
    write_document("Drain", fields)


def _print_needs(terminal: Terminal, needs: Sequence[Need]) -> None:
    if needs:
        terminal.say(Span(f"Room is short: {advice(needs)}.", Style.NOTE))


def _print_left(terminal: Terminal, title: str, note: str, pods: Sequence[Remaining]) -> None:
    """List the pods that stay. Those that only wait for their node's turn are just counted."""
    _print_pods(terminal, title, note, [each for each in pods if each.cause != WAITING])
    if nodes := sorted({each.node for each in pods if each.cause == WAITING}):
        waiting = count(sum(each.cause == WAITING for each in pods), "more pod")
        terminal.heading("Not begun", f"{series(nodes, most=20)}, with {waiting}")


def _print_pods(terminal: Terminal, title: str, note: str, pods: Sequence[Remaining]) -> None:
    if pods:
        terminal.heading(title, note)
        rows = ([it.pod, it.node, Span(it.cause, Style.NOTE), it.detail] for it in pods)
        print_table(terminal, [Column(), Column(), Column(), Column(prose=True)], rows)


def _shared_fields(
    nodes: Sequence[str], emptied: Sequence[str], left: Sequence[Remaining], needs: Sequence[Need]
) -> Entry:
    return {
        "nodes": nodes,
        "emptied": emptied,
        "left": map(_entry, left),
        "needs": map(dataclasses.asdict, needs),
    }


def _entry(each: Remaining) -> Entry:
    return {"pod": each.pod, "node": each.node, "cause": each.cause, "detail": each.detail}
