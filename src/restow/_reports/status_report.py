"""The status, the history and the explanation of a workload, as JSON and for a person."""

import math
from collections.abc import Sequence

from restow._app.conditions import workload_name
from restow._app.explain import WorkloadExplanation
from restow._app.status import Status
from restow._base.clock import format_duration, format_time
from restow._base.phrases import count
from restow._cluster.pod import Pod
from restow._planning.plan import Hold, Move
from restow._reports import words
from restow._reports.documents import Entry, decision_entries, write_document
from restow._reports.tables import Column, Row, print_table
from restow._reports.terminal import Span, Style, Terminal
from restow._stored.config_map import Backoff, pause_scope
from restow._stored.journal import MISSES, CycleRecord, Fate, MoveRecord

_RECENT_MOVES = 10


def print_history(moves: Sequence[MoveRecord], output: str) -> None:
    if output == "json":
        write_document("History", {"moves": list(map(move_entry, moves))})
        return
    terminal = Terminal.of()
    missed, outages = sum(it.fate.missed for it in moves), sum(it.outage for it in moves)
    summary = f"{count(len(moves), 'move')}: {missed:,} missed, {count(outages, 'outage')}."
    terminal.say(Span(summary if moves else "The journal has no such move.", Style.STRONG))
    if moves:
        terminal.blank()
        _print_moves(terminal, moves)


def print_recent_moves(terminal: Terminal, moves: Sequence[MoveRecord]) -> None:
    if moves:
        more = f"the last {_RECENT_MOVES} of {len(moves):,}" if len(moves) > _RECENT_MOVES else ""
        terminal.heading("Recent moves", more)
        _print_moves(terminal, moves[-_RECENT_MOVES:])


def move_entry(move: MoveRecord) -> Entry:
    lasting = move.outage and move.down_seconds is None
    return {
        "at": format_time(move.at),
        "pod": move.pod.key,
        "workload": move.workload or None,
        "node": move.pod.node,
        "bookedOn": move.booked_on or None,
        "landedOn": move.landed_on or None,
        "replacement": move.replacement.key if move.replacement else None,
        "profile": move.profile,
        "strategy": move.strategy,
        "reason": move.reason,
        "how": move.how,
        "result": move.fate.value,
        "outage": move.outage,
        "downSeconds": None if lasting else move.down_seconds or 0,
    }


def _print_moves(terminal: Terminal, moves: Sequence[MoveRecord]) -> None:
    def row(move: MoveRecord) -> Row:
        result = Span(move.fate.value, Style.BAD if move.fate.missed else Style.PLAIN)
        why = f"{move.strategy}: {move.reason}"
        at, landed = format_time(move.at), move.landed_on
        lasted = "still" if move.down_seconds is None else format_duration(move.down_seconds)
        down = lasted if move.outage else ""
        return [at, move.pod.key, move.pod.node, landed, move.how, result, down, why]

    titles = ("AT", "POD", "FROM", "TO", "HOW", "RESULT", "DOWN")
    print_table(terminal, [*map(Column, titles), Column("WHY", prose=True)], map(row, moves))


def print_status(status: Status, output: str) -> None:
    attention = list(status.attention())
    if output == "json":
        write_document("Status", _status_fields(status, attention))
        return
    terminal = Terminal.of()
    headline = f"A person is needed for {count(len(attention), 'thing')}."
    if not attention:
        headline = "Nothing needs a person." if status.has_a_record else "No run is on record."
    terminal.say(Span(headline, Style.STRONG))
    for each in attention:
        terminal.say(Span(each[0].upper() + each[1:] + ".", Style.BAD), indent=2, hang=2)
    for each in status.unseen:
        terminal.say(Span(f"Not seen: {each}.", Style.NOTE), indent=2, hang=2)
    terminal.blank()
    opens, brake = status.window_opens, "rested; one pod is tried" if status.brake else "off"
    if status.brake and status.brake.until > status.as_of:
        brake = f"on until {format_time(status.brake.until)}"
    lines = {
        "Last cycle": [_cycle(status.last_cycle, status.as_of)],
        "Brake": [brake],
        "Pauses": [f"{pause_scope(name)} paused{it}" for name, it in status.pauses.items()],
        "Window": [f"closed until {format_time(opens)}" if opens else "open"],
        "Back-offs": [f"{key} {_backoff_text(it)}" for key, it in status.backoffs.items()],
        "Fences": [
            f"{name}: {it.purpose}, until {format_time(it.expires)}"
            for name, it in status.fences.items()
        ],
        "Released": [f"{pod.key} on {pod.node}" for pod in status.released],
    }
    rows: list[Row] = []
    for title, texts in lines.items():
        first, *rest = texts or ["none"]
        rows += [[Span(title, Style.NAME), first], *(["", text] for text in rest)]
    print_table(terminal, [Column(), Column(prose=True)], rows)
    if status.in_flight:
        terminal.heading("In flight", count(len(status.in_flight), "move"))
        _print_moves(terminal, status.in_flight)


def _cycle(cycle: CycleRecord | None, now: float) -> str:
    if cycle is None:
        return "none is recorded"
    ago = format_duration(max(0, round(now - cycle.at)))
    causes = ", ".join(f"{number:,} {cause}" for cause, number in sorted(cycle.held.items()))
    figures = f"{count(cycle.moved, 'move')}, {cycle.missed:,} missed; held: {causes or 'none'}"
    return f"{cycle.ended} at {format_time(cycle.at)}, {ago} ago: {figures}"


def _backoff_text(backoff: Backoff) -> str:
    return f"rests until {format_time(backoff.until)}: {backoff.reason}"


def _time(seconds: float | None) -> str | None:
    return format_time(seconds) if seconds and seconds < math.inf else None


def _backoff_entry(workload: str, backoff: Backoff) -> Entry:
    return {"workload": workload, "until": format_time(backoff.until), "reason": backoff.reason}


def _status_fields(status: Status, attention: list[str]) -> Entry:
    cycle, brake = status.last_cycle, status.brake
    return {
        "asOf": format_time(status.as_of),
        "attention": attention,
        "onRecord": status.has_a_record,
        "unseen": status.unseen,
        "lastCycle": cycle
        and {
            "at": format_time(cycle.at),
            "ended": cycle.ended,
            "moved": cycle.moved,
            "missed": cycle.missed,
            "held": cycle.held,
        },
        "brake": brake
        and {
            "since": format_time(brake.since),
            "until": format_time(brake.until),
            "cause": move_entry(brake.cause),
        },
        "pauses": [
            {"namespace": name, "until": _time(it.until), "reason": it.reason}
            for name, it in status.pauses.items()
        ],
        "nextWindow": _time(status.window_opens),
        "backoffs": [_backoff_entry(*each) for each in status.backoffs.items()],
        "inFlight": list(map(move_entry, status.in_flight)),
        "down": list(map(move_entry, status.down)),
        "suspects": list(status.suspects),
        "fences": [
            {"node": name, "purpose": it.purpose.value, "until": format_time(it.expires)}
            for name, it in status.fences.items()
        ],
        "released": [pod.key for pod in status.released],
    }


def print_workload(found: WorkloadExplanation, output: str) -> None:
    if output == "json":
        fields = {
            "workload": found.workload or None,
            "asOf": format_time(found.as_of),
            "gone": found.gone and move_entry(found.gone),
            "backoff": found.backoff and _backoff_entry(found.workload, found.backoff),
            "pods": [
                {"pod": pod.key, "node": pod.node, "ready": pod.ready, **decision_entries(it)}
                for pod, it in found.pods
            ],
            "moves": list(map(move_entry, found.moves)),
        }
        write_document("WorkloadExplanation", fields)
        return
    terminal = Terminal.of()
    if found.gone:
        terminal.say(Span(_departure(found.gone), Style.STRONG))
    if found.workload:
        live = [pod for pod, _ in found.pods if pod.live]
        ready = f"{sum(pod.ready for pod in live):,} of {count(len(live), 'pod')} Ready"
        moved = f"the journal has {count(len(found.moves), 'move')} of it"
        terminal.say(Span(f"{workload_name(found.workload)}: {ready}; {moved}.", Style.STRONG))
    if found.backoff:
        terminal.say(Span(f"It {_backoff_text(found.backoff)}.", Style.NOTE))
    if found.pods:
        terminal.heading("Pods")
        rows = ([pod.name, pod.node, _state(pod), _decision(it)] for pod, it in found.pods)
        print_table(terminal, [Column(), Column(), Column(), Column(prose=True)], rows)
    print_recent_moves(terminal, found.moves)


def _departure(move: MoveRecord) -> str:
    moved = f"{move.pod.key} was moved off {move.pod.node} at {format_time(move.at)}"
    why = f"{moved} by {move.strategy}: {move.reason}."
    if move.fate.missed:
        return f"{why} Its replacement {MISSES[move.fate]}."
    if move.fate is Fate.AVAILABLE and move.replacement:
        return f"{why} {move.replacement.name} took its place, on {move.landed_on}."
    return why


def _state(pod: Pod) -> str:
    return "Terminating" if pod.terminating else "Ready" if pod.ready else f"{pod.phase}, not Ready"


def _decision(decision: Move | Hold | None) -> str:
    if isinstance(decision, Move):
        return f"moves in wave {decision.wave}: {words.move_reason(decision)}"
    return f"held, {decision.cause}: {words.hold_reason(decision)}" if decision else ""
