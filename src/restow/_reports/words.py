"""The phrases that the table and the page share, so that both say the same."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from restow._base.clock import format_time
from restow._base.phrases import count
from restow._cluster.node import Node
from restow._cluster.quantity import CPU, MEMORY, STORAGE
from restow._planning.plan import Cause, Hold, How, Move, Place, Plan

_T = TypeVar("_T")
_K = TypeVar("_K")

HOURS_A_MONTH = 730
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
_MARKS = {How.START_FIRST: "starts first", How.REQUEST: "on request"}
MEANINGS = {
    Cause.PROTECTED: "a protection forbids the eviction",
    Cause.LIMIT: "an eviction limit is used up",
    Cause.DISRUPTION_BUDGET: "a disruption budget allows no eviction",
    Cause.PACE: "its workload can't spare another pod",
    Cause.BACKOFF: "its workload is resting after an earlier move",
    Cause.NO_ROOM: "no node has room for the replacement",
    Cause.WOULD_RETURN: "the replacement would come straight back",
    Cause.NO_GAIN: "the replacement would land somewhere no better",
    Cause.WOULD_PREEMPT: "the replacement would push out other pods",
    Cause.UNPREDICTABLE: "the landing can't be predicted",
    Cause.REFUSED: "the API server refused the eviction",
    Cause.NOT_REPLACED: "nothing would come back in its place",
    Cause.OUTAGE: "its workload would go down, and maxOutages allows no more",
    Cause.WINDOW: "no move may start at this time",
    Cause.PAUSED: "moves are paused",
    Cause.BRAKED: "the brake is on, after moves that went wrong",
}


def verdict(plan: Plan) -> str:
    """Sum up a plan in a few sentences: what is gained, then what it takes."""
    sentences = [gains(plan), _evictions(plan)]
    if plan.moves:
        outages = sum(move.outage for move in plan.moves)
        first = sum(move.how is How.START_FIRST for move in plan.moves)
        many = f"{outages:,} moves are outages"
        down = many if outages > 1 else f"{outages or 'No'} move is an outage"
        starts = f", and {first:,} start{'s' * (first == 1)} first" if first else ""
        sentences.append(f"{down}{starts}.")
    if plan.pending:
        sentences.append(f"{count(len(plan.pending), 'pod')} would be Pending afterwards.")
    return " ".join(filter(None, [*sentences, _zone_loss(plan)]))


def _zone_loss(plan: Plan) -> str:
    if not (
        plan.outlook and (before := plan.outlook.loss_before) and (after := plan.outlook.loss_after)
    ):
        return ""
    pods = "about " * before.estimated + count(before.pending, "pod")
    now = f"The loss of the worst zone, {before.zone}, leaves {pods} Pending now"
    if not plan.emptied:
        return f"{now}."
    other = f" (the worst is then {after.zone})" * (after.zone != before.zone and after.pending > 0)
    return f"{now}, and {'about ' * after.estimated}{after.pending:,} afterwards{other}."


def gains(plan: Plan) -> str:
    won = []
    if plan.emptied:
        saved = saving([price for _, price in plan.emptied])
        if saved and plan.outlook:
            saved += f" ({plan.outlook.share:.0%} of the bill)"
        won.append(f"free {count(len(plan.emptied), 'node')}{saved and f', saving {saved}'}")
    elif plan.kept:
        won.append("free no node")
    if plan.placed:
        won.append(f"make room for {count(len(plan.placed), 'Pending pod')}")
    return f"Restow would {', and '.join(won)}." if won else ""


def _evictions(plan: Plan) -> str:
    who = "It" if plan.emptied or plan.kept or plan.placed else "Restow"
    moves, holds = len(plan.moves), len(plan.holds)
    if moves:
        waves = count(max(move.wave for move in plan.moves), "wave")
        held = f", and hold {holds:,}" if holds else ""
        return f"{who} would evict {count(moves, 'pod')} in {waves}{held}."
    if holds:
        return f"{who} would evict nothing, and hold {count(holds, 'pod')}."
    return f"{who} would evict nothing{'' if who == 'It' else ': no strategy has a complaint'}."


def saving(prices: Sequence[float | None]) -> str:
    """Write the monthly saving, given hourly prices. No currency is known, so none is shown."""
    known = [price for price in prices if price is not None]
    least = "at least " if len(known) < len(prices) else ""
    return f"{least}{sum(known) * HOURS_A_MONTH:,.2f} a month" if known else ""


def instance_type(plan: Plan, node: str) -> str:
    """The node's instance type, or its size if it has no such label."""
    record = plan.nodes.records[plan.nodes.index[node]]
    return record.labels.get(INSTANCE_TYPE) or node_size(record)


def node_size(node: Node) -> str:
    memory = amount_text(MEMORY, node.capacity.get(MEMORY, 0))
    return f"{node.capacity.get(CPU, 0) / 1000:g} cpu, {memory}"


def waves(plan: Plan) -> list[str]:
    return [f"wave {move.wave}" for move in plan.moves]


def mark(move: Move) -> str:
    return "outage" if move.outage else _MARKS.get(move.how, "")


def subject(plan: Plan, added_nodes: int = 0) -> str:
    size = f"{count(len(plan.nodes) - added_nodes, 'node')} and {count(plan.pod_count, 'pod')}"
    return f"{size} at {format_time(plan.as_of)}. Nothing was changed."


def node_and_chance(landing: Sequence[Place]) -> tuple[str, str]:
    """Return the first of these nodes, and its chance as text, which is empty if it is certain."""
    node, chance = landing[0]
    return node, "" if chance >= 0.995 else percent(chance)


def percent(chance: float) -> str:
    """Write a chance. It is NaN where it can't be known, as under an unknown scheduler."""
    if math.isnan(chance):
        return "perhaps"
    return f"{chance:.0%}" if chance >= 0.01 else "<1%"


def booked_first(move: Move) -> list[Place]:
    """List the nodes where the replacement may land, with the booked one first."""
    places = dict(move.landing)
    if places and move.booked_on:
        places = {move.booked_on: math.nan} | places
    return [Place(*each) for each in places.items()]


def destination(move: Move) -> tuple[str, str]:
    """The node to show for a move's replacement, and a remark on how sure that is."""
    if move.landing:
        return node_and_chance(booked_first(move))
    if not move.recreated:
        return "", "not replaced"
    if move.booked_on:
        return move.booked_on, "or anywhere"
    return "", "Pending" if move.may_pend else "anywhere"


def move_reason(move: Move) -> str:
    reason = f"{move.reason} (its only replica)" if move.only_replica else move.reason
    return f"{reason}; {move.declined}" if move.declined else reason


def hold_reason(hold: Hold) -> str:
    return hold.detail if hold.standing else f"{hold.detail}; other moves cure the complaint"


_BINARY_UNITS = ((50, "Pi"), (40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki"))


def amount_text(resource: str, amount: int) -> str:
    if resource == CPU:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if resource in (MEMORY, STORAGE) or resource.startswith("hugepages-"):
        for shift, unit in _BINARY_UNITS:
            if amount >> shift:
                return f"{amount / (1 << shift):.1f}".removesuffix(".0") + unit
    return str(amount)


def grouped(entries: Iterable[_T], key: Callable[[_T], _K]) -> dict[_K, list[_T]]:
    groups: dict[_K, list[_T]] = {}
    for entry in entries:
        groups.setdefault(key(entry), []).append(entry)
    return groups
