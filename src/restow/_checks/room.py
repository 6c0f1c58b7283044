"""The fix for pods that wait: the moves that would make room for them, or the nodes to add."""

from collections.abc import Sequence
from dataclasses import replace

from restow._base.phrases import series
from restow._checks.findings import Finding
from restow._checks.inspection import Inspection
from restow._planning.options import USUAL_OPTIONS
from restow._planning.room import room_for
from restow._simulation.needs import advice, needs_of_pending

# Each search costs about as much as a plan, so later findings keep their general fix.
_MOST_SEARCHES = 20


def with_room(seen: Inspection, findings: Sequence[Finding]) -> list[Finding]:
    """Give the findings about Pending pods a fix that names the moves or the nodes to add."""
    searched = [each for each in findings if each.waiting][:_MOST_SEARCHES]
    return [replace(it, fix=_fix(seen, it)) if it in searched else it for it in findings]


def _fix(seen: Inspection, finding: Finding) -> str:
    state, pod = seen.state, finding.waiting[0]
    room = room_for(pod, state, None, seen.schedulers, seen.now, USUAL_OPTIONS)
    if room.moves:
        moves = [f"{move.pod.lineage} to {move.booked_on or 'another node'}" for move in room.moves]
        whom = "it" if len(finding.waiting) == 1 else "the first"
        return f"To free {room.node} for {whom}, move {series(moves, most=5)}, as MakeRoom would."
    with state.trial():
        for other in [each for each in state.pods_on("") if each not in finding.waiting]:
            state.delete("Pod", other.namespace, other.name)
        needs = needs_of_pending(state, seen.schedulers)
    return f"No safe move makes room, so {advice(needs)}." if needs else finding.fix
