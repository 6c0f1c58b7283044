"""JSON documents, written an entry at a time: a long list costs no memory, and diffs well.

The names of fields are a promise: they may be added to, never changed.
"""

import json
import math
import sys
from collections.abc import Iterable, Iterator, Mapping

from restow._base.clock import format_time
from restow._planning.plan import Hold, Move, Place, Plan, fenced_nodes
from restow._reports.words import HOURS_A_MONTH
from restow._strategies.framework.proposals import Outlook

# ASCII only, so the bytes don't depend on the locale and no control character reaches a terminal.
_encode = json.JSONEncoder(ensure_ascii=True, allow_nan=False, check_circular=False).encode


def write_document(kind: str, fields: Mapping[str, object]) -> None:
    """Print a document. A list or an iterator gets one line for each of its entries."""
    out = sys.stdout
    out.write(f'{{\n  "apiVersion": "restow/v1",\n  "kind": {_encode(kind)}')
    for name, value in fields.items():
        out.write(f",\n  {_encode(name)}: ")
        if isinstance(value, Iterator | list | tuple):
            opening = "["
            for entry in value:
                out.write(f"{opening}\n    {_encode(entry)}")
                opening = ","
            out.write("[]" if opening == "[" else "\n  ]")
        else:
            out.write(_encode(value))
    out.write("\n}\n")


Entry = dict[str, object]


def plan_fields(plan: Plan, summary: Mapping[str, int]) -> Entry:
    return {
        "asOf": format_time(plan.as_of),
        "summary": summary,
        "assumptions": plan.assumptions,
        "evictions": map(eviction_entry, plan.moves),
        "held": map(_held_entry, plan.holds),
        "emptied": [{"node": node, "price": price} for node, price in plan.emptied],
        "kept": [
            {"node": it.node, "pod": it.pod or None, "cause": it.cause, "detail": it.detail}
            for it in plan.kept
        ],
        "saving": _saving_entry(plan),
        "zoneLoss": _zone_loss_entry(plan.outlook),
        "placed": [{"pod": pod, "node": node} for pod, node in plan.placed],
        "fenced": fenced_nodes(plan.moves),
        "pending": (
            {"pod": it.pod, "workload": it.workload, "reason": it.reason, "already": it.already}
            for it in plan.pending
        ),
        "warnings": [each._asdict() for each in plan.warnings],
    }


def _saving_entry(plan: Plan) -> Entry | None:
    if plan.outlook is None:
        return None
    known = [each.price for each in plan.emptied if each.price is not None]
    is_known = bool(known) or not plan.emptied
    return {
        "nodes": len(plan.emptied),
        "unpriced": len(plan.emptied) - len(known),
        "perHour": round(sum(known), 6) if is_known else None,
        "perMonth": round(sum(known) * HOURS_A_MONTH, 2) if is_known else None,
        "share": round(plan.outlook.share, 6),
    }


def _zone_loss_entry(outlook: Outlook | None) -> Entry | None:
    if not (outlook and outlook.loss_before and outlook.loss_after):
        return None
    return {"before": outlook.loss_before._asdict(), "after": outlook.loss_after._asdict()}


def eviction_entry(move: Move) -> Entry:
    return {
        **_complaint(move),
        "wave": move.wave,
        "how": move.how.value,
        "startFirstDeclined": move.declined or None,
        "outage": move.outage,
        "onlyReplica": move.only_replica,
        "bookedOn": move.booked_on or None,
        "landing": landing_entries(move.landing),
    }


def _held_entry(hold: Hold) -> Entry:
    why = {"cause": hold.cause.value, "detail": hold.detail, "standing": hold.standing}
    return _complaint(hold) | why


def decision_entries(decision: Move | Hold | None) -> Entry:
    return {
        "eviction": eviction_entry(decision) if isinstance(decision, Move) else None,
        "held": _held_entry(decision) if isinstance(decision, Hold) else None,
    }


def landing_entries(landing: Iterable[Place]) -> list[Entry]:
    return [
        {"node": node, "chance": None if math.isnan(chance) else round(float(chance), 6)}
        for node, chance in landing
    ]


def _complaint(about: Move | Hold) -> Entry:
    return {
        "pod": about.pod.key,
        "uid": about.pod.uid,
        "node": about.pod.node,
        "workload": about.workload,
        "profile": about.profile,
        "strategy": about.strategy,
        "reason": about.reason,
    }
