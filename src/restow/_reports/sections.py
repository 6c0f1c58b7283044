"""The lists of a report as plain values, which the table and the page both draw."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from restow._app.conditions import workload_name
from restow._planning.plan import Cause, LeftPending, Place, Plan
from restow._reports import words

_PLACES_SHOWN = 3

# A cell is text, or lines of two parts each, such as a node's name and a remark.
Cell = str | list[tuple[str, str]]
CellKind = Literal["pod", "workload", "place", "term", "mark", "text"]


class Item(NamedTuple):
    cells: Sequence[Cell]
    workload: str | None = None  # namespace/Kind/name
    nodes: Sequence[str] = ()  # the nodes that it concerns, beside those in its cells
    saving: float | None = 0  # per month; None for a freed node that has no price
    serves: Sequence[str] = ()  # the pod that a move makes room for, and its workload


class Listing(NamedTuple):
    title: str
    noun: str  # what one item is
    columns: Mapping[str, CellKind]
    items: Sequence[Item]
    note: str = ""
    figure: str = ""  # the caption under its count, at the top of the page
    bad: bool = False  # its items are bad news, and are drawn so
    by: str = ""  # the column that a terminal groups by
    whole: bool = False  # about the whole cluster, so no filter narrows it


def freed(plan: Plan) -> Iterator[Listing]:
    """Yield two lists: the nodes that are emptied, and those that can't be."""
    items = []
    for node, price in plan.emptied:
        cells = [node, words.instance_type(plan, node), words.saving([price])]
        items.append(Item(cells, saving=price and price * words.HOURS_A_MONTH))
    items.sort(key=lambda item: (item.cells[1], item.cells[0]))
    columns: dict[str, CellKind] = {"Node": "place", "Instance type": "term", "Saving": "text"}
    types = Counter(words.instance_type(plan, node) for node, _ in plan.emptied)
    note = "; ".join(f"{number:,} of {name}" for name, number in types.most_common())
    yield Listing("Freed", "node", columns, items, note, "freed")
    kept = [Item([it.node, it.pod, it.detail], plan.owners.get(it.pod)) for it in plan.kept]
    columns = {"Node": "place", "Kept by": "pod", "Why": "text"}
    yield Listing("Kept", "node", columns, kept, "each with what keeps it from being emptied")


def outages(plan: Plan) -> Listing:
    items = [
        Item([workload_name(it.workload), it.pod.key, it.pod.node, it.declined], it.workload)
        for it in plan.moves
        if it.outage
    ]
    note = "each leaves its workload with no available pod until the replacement is Ready"
    columns: dict[str, CellKind] = {"Workload": "workload", "Pod": "pod", "From": "place"}
    columns["Note"] = "text"
    return Listing("Outages", "outage", columns, items, note, "outages", bad=True)


def pending(pods: Sequence[LeftPending]) -> Iterator[Listing]:
    columns: dict[str, CellKind] = {"Pod": "pod", "From": "place", "Why": "text"}
    new, old = (
        [Item([p.pod, p.node, p.reason], p.workload) for p in pods if p.already is already]
        for already in (False, True)
    )
    yield Listing("Left Pending", "pod", columns, new, figure="left Pending", bad=True)
    yield Listing("Was already Pending", "pod", columns, old, "and no node fits yet")


def placed(plan: Plan) -> Listing:
    items = [Item([pod, node], plan.owners.get(pod)) for pod, node in plan.placed]
    note = "Pending until the moves make room"
    return Listing("Placed", "pod", {"Pod": "pod", "On": "place"}, items, note, "given room")


def decisions(plan: Plan, moments: Iterable[str]) -> Iterator[Listing]:
    """List the page's moves, holds and warnings. `moments` says when each move is made."""
    moves, holds = [], []
    for move, moment in zip(plan.moves, moments, strict=True):
        target = places(words.booked_first(move)) or [words.destination(move)]
        about = [moment, words.mark(move), move.strategy, words.move_reason(move)]
        waiting = move.goal.pod if move.goal else ""
        serves = list(filter(None, (waiting, plan.owners.get(waiting))))
        cells: list[Cell] = [move.pod.key, move.pod.node, target, *about]
        moves.append(Item(cells, move.workload, serves=serves))
    columns: dict[str, CellKind] = {"Pod": "pod", "From": "place", "To": "place", "When": "term"}
    columns |= {"Note": "mark", "Strategy": "term", "Why": "text"}
    yield Listing("Moves", "eviction", columns, moves, figure="evictions")
    for it in plan.holds:
        why = [(words.hold_reason(it), ""), ("Complaint:", it.reason)]
        holds.append(Item([it.pod.key, it.pod.node, it.cause, it.strategy, why], it.workload))
    causes = filter({hold.cause for hold in plan.holds}.__contains__, Cause)
    columns = {"Pod": "pod", "On": "place", "Cause": "term", "Strategy": "term"}
    columns["Why it stays"] = "text"
    note = " ".join(f"{cause}: {words.MEANINGS[cause]}." for cause in causes)
    yield Listing("Held", "pod", columns, holds, note, "held")
    warnings = [Item(notice) for notice in plan.warnings]
    yield Listing("Warnings", "warning", {"Code": "term", "Message": "text"}, warnings, whole=True)


def places(landing: Sequence[Place]) -> list[tuple[str, str]]:
    return [words.node_and_chance([place]) for place in landing[:_PLACES_SHOWN]]
