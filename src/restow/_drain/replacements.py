"""Judge a drain's replacements. While one doesn't work, the drain has not succeeded."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from restow._cluster.state import ClusterState
from restow._planning.gates.budgets import recount_budgets
from restow._planning.workloads import Workloads, is_down, serving
from restow._rebalancer.moves.replacements import candidates, failure_of
from restow._stored.config_map import stored_of
from restow._stored.journal import MISSES, Fate, MoveRecord
from restow._stored.release import release_of


class Unavailable(NamedTuple):
    """A pod that has left its node, and whose replacement is not available."""

    pod: str
    workload: str
    down: bool  # The workload has no available pod at all.
    detail: str
    passing: bool  # Waiting may be enough.


def unavailable(
    state: ClusterState, moves: Iterable[MoveRecord], now: float, *, allow_pending: bool
) -> list[Unavailable]:
    """Judge each move by the cluster as it is now, since a replacement may fail or recover late."""
    workloads, found = Workloads(state), []
    last_moves = {move.pod.uid: move for move in moves}
    for move in last_moves.values():
        old = state.current(move.pod)
        moved_on = move.replacement and move.replacement.uid in last_moves
        if not (move.owner and move.pod.ready) or (old and old.live) or moved_on:
            continue
        new = state.current(move.replacement) if move.replacement else None
        if move.replacement and not (new and new.live):
            # Someone has deleted the replacement, so the pod that follows it must work.
            later = (it for it in state.matching(move.owner) if it.live and it.created >= move.at)
            new = next((it for it in later if not (it.ready or it.shape.runs_once)), new)
        if new and new.live:
            waits = allow_pending and not new.node
            works = waits or new in serving(state, move, now, 0)
        elif move.in_flight:
            works = False
        elif not move.fate.missed:
            works = move.optional or not is_down(state, move, now)
        else:
            # None came, or it has been replaced in turn, so only the whole workload can tell.
            workload = next(filter(None, map(workloads.of, state.matching(move.owner))), None)
            works = workload.ready >= workload.size if workload else not is_down(state, move, now)
        if not works:
            starts = new is not None and bool(new.node) and not failure_of(new)
            passing = move.in_flight or (starts and not move.fate.missed)
            what = "is not available yet" if move.in_flight else "is not available"
            what = MISSES.get(move.fate, "is Pending" if new and not new.node else what)
            down = is_down(state, move, now)
            detail = f"its replacement {what}"
            found.append(Unavailable(move.pod.key, move.workload, down, detail, passing))
    return found


def assume_earlier_moves_end(state: ClusterState) -> bool:
    """In a rehearsal, end each move in flight whose replacement has a node and hasn't failed.

    A real drain waits for those moves, and then goes on. Return whether there was any.
    """
    stored, ended = stored_of(state), dict[str, MoveRecord]()
    claimed = {it.replacement.uid for it in stored.journal.moves if it.replacement and it.ended_at}
    for move in stored.journal.in_flight():
        old = state.current(move.pod)
        if not move.owner or (old and not (old.terminating or release_of(old))):
            continue
        new_pods = candidates(state, move.owner, [move], claimed)
        if new := next((it for it in new_pods if it.live and it.node and not failure_of(it)), None):
            claimed.add(new.uid)
            if old:
                state.delete("Pod", old.namespace, old.name)
            state.put("Pod", replace(new, phase="Running", ready=True))
            old_was_ready = bool(old and old.live and old.ready)
            recount_budgets(state, new.shape, 1 - new.ready - old_was_ready)
            ended[move.id] = replace(move, fate=Fate.AVAILABLE, down_seconds=0)
    if ended:
        moves = [ended.get(it.id, it) for it in stored.journal.moves]
        state.assign(stored, "journal", replace(stored.journal, moves=moves))
    return bool(ended)
