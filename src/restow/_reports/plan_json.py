"""The Plan as JSON. These names are a promise: fields may be added, never changed."""

from collections.abc import Iterable

from restow._base.clock import format_time
from restow._planning.plan import Hold, Move, Notice, Place, Plan

Entry = dict[str, object]


def plan_fields(plan: Plan) -> Entry:
    return {
        "asOf": format_time(plan.as_of),
        "assumptions": plan.assumptions,
        "evictions": map(eviction_entry, plan.moves),
        "held": map(held_entry, plan.holds),
        "warnings": warning_entries(plan.warnings),
    }


def eviction_entry(move: Move) -> Entry:
    return {
        **_complaint(move),
        "wave": move.wave,
        "onlyReplica": move.only_replica,
        "landing": landing_entries(move.landing),
    }


def held_entry(hold: Hold) -> Entry:
    return {
        **_complaint(hold),
        "cause": hold.cause.value,
        "detail": hold.detail,
        "standing": hold.standing,
    }


def landing_entries(landing: Iterable[Place]) -> list[Entry]:
    return [{"node": each.node, "chance": round(float(each.chance), 6)} for each in landing]


def warning_entries(warnings: Iterable[Notice]) -> list[Entry]:
    return [{"code": each.code, "message": each.message} for each in warnings]


def _complaint(about: Move | Hold) -> Entry:
    return {
        "pod": about.pod.key,
        "uid": about.pod.uid,
        "node": about.pod.node,
        "profile": about.profile,
        "strategy": about.strategy,
        "reason": about.reason,
    }
