"""An explanation as JSON, with every node, and for a person, with the nodes that matter."""

import math
from collections.abc import Iterator

import numpy as np

from restow._app.explain import WorkloadExplanation
from restow._base.clock import format_time
from restow._base.phrases import count, series
from restow._cluster.pod import Pod
from restow._planning.explanation import Explanation, PolicyVerdict, SchedulerVerdict
from restow._planning.plan import Move
from restow._planning.room import Room
from restow._reports import documents, words
from restow._reports.documents import Entry
from restow._reports.plan_report import print_caveats
from restow._reports.status_report import move_entry, print_recent_moves, print_workload
from restow._reports.tables import Aside, Column, Row, print_table
from restow._reports.terminal import Span, Style, Terminal, Text
from restow._reports.words import amount_text

_FEW_NODES = 30
_BEST_NODES = 10
_SHORT_TITLES = {
    "NodeResourcesFit": "RESOURCES",
    "NodeResourcesBalancedAllocation": "BALANCE",
    "PodTopologySpread": "SPREAD",
    "InterPodAffinity": "POD AFFINITY",
    "NodeAffinity": "NODE AFFINITY",
    "TaintToleration": "TAINTS",
    "ImageLocality": "IMAGES",
}


def print_explanation(explanation: Explanation | WorkloadExplanation, output: str) -> None:
    if isinstance(explanation, WorkloadExplanation):
        print_workload(explanation, output)
    elif output == "json":
        documents.write_document("Explanation", explanation_fields(explanation))
    else:
        _print_table(Terminal.of(), explanation)


def explanation_fields(explanation: Explanation) -> Entry:
    scheduling, verdict = explanation.scheduling, explanation.verdict
    obstacles = verdict.obstacles if verdict else ()
    victims = scheduling.preemption.victims if scheduling.preemption else []
    return {
        "pod": explanation.pod.key,
        "node": explanation.pod.node,
        "asOf": format_time(explanation.as_of),
        "assumptions": explanation.assumptions,
        "message": scheduling.judgement.failure_message,
        "landing": documents.landing_entries(scheduling.landing),
        "victims": [{"pod": each.key, "node": each.node} for each in victims],
        **documents.decision_entries(verdict.decision if verdict else None),
        "obstacles": [{"cause": each.cause.value, "detail": each.detail} for each in obstacles],
        "moves": map(move_entry, explanation.moves),
        "room": _room_entry(explanation.room) if explanation.room else None,
        "nodes": _node_entries(scheduling),
        "warnings": [each._asdict() for each in explanation.warnings],
    }


def _room_entry(room: Room) -> Entry:
    moves = list(map(documents.eviction_entry, room.moves))
    return {"node": room.node, "evictions": moves, "planned": room.planned, "detail": room.why_not}


def _node_entries(scheduling: SchedulerVerdict) -> Iterator[Entry]:
    judgement, totals = scheduling.judgement, scheduling.judgement.totals
    for at in (*_ranked(scheduling), *_refusing(scheduling)):
        fits = bool(judgement.feasible[at])
        yield {
            "node": scheduling.nodes.names[at],
            "feasible": fits,
            "reasons": [] if fits else _reasons(scheduling, at),
            "scores": {name: int(each[at]) for name, each in judgement.scores.items() if fits},
            "total": int(totals[at]) if fits else None,
        }


def _ranked(scheduling: SchedulerVerdict) -> list[int]:
    """The feasible nodes, best first and ties by name."""
    nodes = np.flatnonzero(scheduling.judgement.feasible)
    return [int(at) for at in nodes[np.argsort(-scheduling.judgement.totals[nodes], kind="stable")]]


def _refusing(scheduling: SchedulerVerdict) -> list[int]:
    return [int(at) for at in np.flatnonzero(~scheduling.judgement.feasible)]


def _reasons(scheduling: SchedulerVerdict, at: int) -> list[str]:
    return scheduling.judgement.reasons(at) or [scheduling.judgement.rejection]


def _print_table(terminal: Terminal, explanation: Explanation) -> None:
    pod, scheduling = explanation.pod, explanation.scheduling
    requests = scheduling.candidate.shape.requests
    asked = [f"{amount_text(n, each)} {n}" for n, each in sorted(requests.items()) if n != "pods"]
    terminal.say(Span(_headline(explanation), Style.STRONG))
    terminal.say(Span(f"It requests {series(asked, most=9) or 'nothing'}.", Style.QUIET))
    if explanation.verdict:
        _print_verdict(terminal, explanation.verdict)
    if explanation.room:
        _print_room(terminal, explanation.room)
    _print_fitting(terminal, scheduling, pod.node)
    _print_refusing(terminal, scheduling, pod.node)
    print_recent_moves(terminal, explanation.moves)
    print_caveats(terminal, explanation.warnings, explanation.assumptions)


def _headline(explanation: Explanation) -> str:
    pod, scheduling = explanation.pod, explanation.scheduling
    opening = _opening(pod, replaced=all(it.code != "NotReplaced" for it in explanation.warnings))
    if preemption := scheduling.preemption:
        victims = series([each.key for each in preemption.victims])
        return f"{opening} would get onto {preemption.node} by preempting {victims}."
    if not scheduling.landing:
        return f"{opening} fits no node."
    node, chance = words.node_and_chance(scheduling.landing)
    if math.isnan(scheduling.landing[0].chance):
        fitting = count(len(_ranked(scheduling)), "node")
        return f"{opening} fits {fitting}; which it gets is not known."
    place = "come back there" if node == pod.node else f"land on {node}"
    outlook = f"most likely {place} ({chance})" if chance else place
    return f"{opening} would {outlook}."


def _opening(pod: Pod, *, replaced: bool) -> str:
    if pod.node and replaced:
        return f"{pod.key} is on {pod.node}. A replacement"
    if pod.node:
        return f"{pod.key} is on {pod.node}, and nothing would replace it. A copy of it"
    if not pod.live:
        return f"{pod.key} will get no node. A copy of it"
    if pod.shape.gates:
        return f"{pod.key} is gated. Once released, it"
    return f"{pod.key} is Pending. It"


def _print_verdict(terminal: Terminal, verdict: PolicyVerdict) -> None:
    decision = verdict.decision
    rows: list[Row] = []
    if isinstance(decision, Move):
        node, remark = words.destination(decision)
        route = f"in wave {decision.wave}; once the moves before it are made, it lands on {node}"
        outcome = f"{route} {remark}" if node else f"in wave {decision.wave}; then {remark}"
        mark = words.mark(decision)
        rows += [[Span("Evicted", Style.NAME), outcome.rstrip() + (mark and f" ({mark})")]]
        rows += [["", decision.declined]] if decision.declined else []
    elif decision:
        rows += [[Span(decision.cause.value, Style.NOTE), words.hold_reason(decision)]]
    if decision:
        rows.insert(0, ["Complaint", f"{decision.strategy}: {decision.reason}"])
    if not isinstance(decision, Move):
        told = decision.cause if decision else None
        others = (each for each in verdict.obstacles if each.cause != told)
        rows += ([Span(each.cause.value, Style.NOTE), each.detail] for each in others)
    title = "it moves" if isinstance(decision, Move) else "it is held"
    terminal.heading("Policy", title if decision else "it stays: no strategy asks to move it")
    print_table(terminal, [Column(), Column(prose=True)], rows)


def _print_room(terminal: Terminal, room: Room) -> None:
    if not room.moves:
        terminal.heading("Room", "none can be made")
        print_table(terminal, [Column(prose=True)], [[room.why_not]])
        return
    terminal.heading("Room", f"{count(len(room.moves), 'move')} would let it run on {room.node}")
    rows: list[Row] = []
    for move in room.moves:
        target = " ".join(filter(None, words.destination(move)))
        note = Span("an outage" if move.outage else "", Style.NOTE)
        rows.append([Span(move.pod.key, Style.NAME), move.pod.node, target, note])
    print_table(terminal, [Column("POD"), Column("FROM"), Column("TO"), Column()], rows)
    hint = "MakeRoom finds these, given restow.fence: true, when it serves this pod alone."
    terminal.say(Span("The policy makes these moves." if room.planned else hint, Style.QUIET))


def _print_fitting(terminal: Terminal, scheduling: SchedulerVerdict, own: str) -> None:
    ranked, scores = _ranked(scheduling), scheduling.judgement.scores
    if not ranked:
        return
    names, totals = scheduling.nodes.names, scheduling.judgement.totals
    chances = dict(scheduling.landing)
    spreads = {name: int(np.ptp(each[ranked])) for name, each in scores.items()}
    plugins = sorted(filter(spreads.get, spreads), key=spreads.__getitem__, reverse=True)
    shown = ranked if len(ranked) <= _FEW_NODES else ranked[:_BEST_NODES]
    shown = shown + [at for at in ranked[len(shown) :] if names[at] == own]

    def row(at: int) -> Row:
        chance = Span(words.percent(chances[names[at]]), Style.GOOD) if names[at] in chances else ""
        parts = (Span(str(scores[name][at]), Style.QUIET) for name in plugins)
        return [_node_name(names[at], own), chance, str(totals[at]), *parts]

    rows = list(map(row, shown))
    if len(shown) < len(ranked):
        rest = f"and {len(ranked) - len(shown):,} more; -o json lists them all"
        rows.append(Aside(Span(rest, Style.QUIET), indent=2))
    parts = (
        Column(_SHORT_TITLES.get(name, name), right=True, spare=at)
        for at, name in enumerate(plugins, 1)
    )
    fixed = [Column("NODE"), Column("CHANCE", right=True), Column("SCORE", right=True)]
    note = ", with the scores that tell them apart" if plugins else ""
    terminal.heading("Fits", count(len(ranked), "node") + note)
    print_table(terminal, [*fixed, *parts], rows)


def _print_refusing(terminal: Terminal, scheduling: SchedulerVerdict, own: str) -> None:
    refusing, names = _refusing(scheduling), scheduling.nodes.names
    if not refusing:
        return
    terminal.heading("Refused by", count(len(refusing), "node"))
    rows: list[Row] = []
    if len(refusing) <= _FEW_NODES:
        rows += ([_node_name(names[at], own), _detailed(scheduling, at)] for at in refusing)
    else:
        groups = words.grouped(refusing, lambda at: "; ".join(_reasons(scheduling, at)))
        for why, group in sorted(groups.items(), key=lambda item: -len(item[1])):
            which = Span(f": {series([names[at] for at in group])}", Style.QUIET)
            rows.append([count(len(group), "node"), [why, which]])
    print_table(terminal, [Column(), Column(prose=True)], rows)


def _node_name(name: str, own: str) -> Text:
    return [name, Span(" (its own)" if name == own else "", Style.QUIET)]


def _detailed(scheduling: SchedulerVerdict, at: int) -> str:
    reasons = []
    for reason in _reasons(scheduling, at):
        if (resource := reason.removeprefix("Insufficient ")) in scheduling.free:
            reason += f" ({amount_text(resource, max(int(scheduling.free[resource][at]), 0))} free)"
        reasons.append(reason)
    return "; ".join(reasons)
