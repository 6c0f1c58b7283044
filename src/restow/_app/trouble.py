"""Find what Restow's moves and fences have left in the cluster that needs a person.

The journal alone can't tell, since the process that wrote it may have died long ago.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Final

from msgspec.structs import replace

from restow._base.clock import format_duration, format_time
from restow._base.phrases import count, series
from restow._cluster.kinds import KINDS
from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState, Unread
from restow._cluster.wire import Owner
from restow._planning.fences.life import waiting_behind_fences
from restow._policy.settings import Settings
from restow._rebalancer.moves.release_terms import is_outlived, judge_release
from restow._rebalancer.moves.replacements import candidates, failure_of, has_left, judge
from restow._rebalancer.phases import TrackedMove
from restow._scheduler_model.profiles import Schedulers
from restow._stored.config_map import JOURNAL_KEY, journal_of, stored_of
from restow._stored.fence import fences_of
from restow._stored.journal import ADVICE, MISSES, UNKNOWN_TIMETABLE_SECONDS, Fate, MoveRecord
from restow._stored.release import release_of, released_pods

_NEEDS_A_NODE: Final = "it was allowed to wait, so add a node, or see why your autoscaler has not"
_ESSENTIAL_KINDS: Final = ("Pod", "Node")
_CONTROLLERS: Final = frozenset({"Deployment", "ReplicaSet"})
_JUDGED_BY: Final = {
    "Namespace": "pauses",
    "Deployment": "whether a released pod has outlived a rollout",
    "ReplicaSet": "whether a workload still wants its pod",
}


def blind_spots(state: ClusterState) -> Iterator[str]:
    """Describe unread data without which `status` can give no all-clear."""
    stored = stored_of(state)
    others = (why for key, why in stored.unreadable.items() if key != JOURNAL_KEY)
    for why in filter(None, (stored.doubt, *others)):
        yield f"what Restow remembers is not known: {why}"
    for kind in (kind for kind in _ESSENTIAL_KINDS if kind in state.unread):
        yield f"nothing can be judged, since {_why_unread(state, kind)}"


def unseen(state: ClusterState) -> Iterator[str]:
    """Describe unread data that leaves only one question open, and so needs no person."""
    for kind, question in _JUDGED_BY.items():
        if kind in state.unread:
            yield f"{question}, since {_why_unread(state, kind)}"
    if state.incomplete:
        yield f"every pod, since the dump is incomplete: {state.incomplete}"


def _why_unread(state: ClusterState, kind: str) -> str:
    is_forbidden = state.unread[kind] is Unread.FORBIDDEN
    return f"{'the role may not list' if is_forbidden else 'the dump has no'} {KINDS[kind].plural}"


def stopped_cycles(state: ClusterState, now: float) -> Iterator[str]:
    cycle = journal_of(state).last_cycle
    if cycle and cycle.ended == "failed":
        yield "the last cycle failed; its log says why"
    if cycle and cycle.overdue_after < now:
        ago = format_duration(round(now - cycle.at))
        yield (
            f"a cycle is overdue: the last one ended at {format_time(cycle.at)}, {ago} ago; "
            "see whether Restow still runs, and read its log"
        )
    # A drain records no cycle, but a run that has moved a pod should have by now.
    runs = (it.at for it in journal_of(state).moves if it.strategy != "Drain")
    if not cycle and (began := min(runs, default=now)) < now - UNKNOWN_TIMETABLE_SECONDS:
        yield (
            f"no cycle has ended, though one moved a pod at {format_time(began)}; "
            "see whether Restow still runs, and read its log"
        )


def failing_replacements(state: ClusterState, settings: Settings, now: float) -> Iterator[str]:
    """Name each replacement that is missing, Pending or failing now, however old its move."""
    for move, pod, fate in (*_ended(state), *_in_flight(state, settings, now)):
        if move.pod.ready and fate and fate.missed:
            name = f", {pod.name}," if pod else ""
            advice = _NEEDS_A_NODE if move.may_pend and fate is Fate.PENDING else ADVICE[fate]
            yield f"the replacement of {move.pod.key}{name} {MISSES[fate]}; {advice}"


def _ended(state: ClusterState) -> Iterator[tuple[MoveRecord, Pod, Fate | None]]:
    for move in journal_of(state).moves:
        pod = state.current(move.replacement) if move.replacement else None
        if not (pod and pod.live) or pod.shape.runs_once:
            continue
        if not pod.node:
            yield move, pod, Fate.PENDING
        elif not pod.ready:
            yield move, pod, failure_of(pod) or (move.fate if move.fate.failed_to_start else None)


def _in_flight(
    state: ClusterState, settings: Settings, now: float
) -> Iterator[tuple[MoveRecord, Pod | None, Fate]]:
    """Judge the evictions in flight as a run would, since none may be following them."""
    journal = journal_of(state)
    by_owner: defaultdict[Owner, list[MoveRecord]] = defaultdict(list)
    for move in journal.in_flight():
        old = state.current(move.pod)
        if move.owner and (old is None or old.terminating):
            gone_at = move.gone_at or (move.at if has_left(state, move.pod) else None)
            by_owner[move.owner].append(replace(move, gone_at=gone_at))
    claimed = {move.replacement.uid for move in journal.moves if move.replacement}
    for owner, moves in by_owner.items():
        new_pods = candidates(state, owner, moves, claimed)
        for it in judge(state, [TrackedMove(move) for move in moves], new_pods, settings, now):
            pod, fate = it.replacement, it.fate
            if pod and not pod.node and fate is not Fate.IN_FLIGHT:
                yield it.record, pod, Fate.PENDING
            elif fate is not Fate.RETURNED:  # A pod that is back on its node works all the same.
                yield it.record, pod, fate


def stranded_releases(state: ClusterState, now: float) -> Iterator[str]:
    moving = {move.pod.uid for move in journal_of(state).in_flight()}
    for pod in sorted(released_pods(state), key=lambda pod: pod.key):
        if terms := release_of(pod):
            fate, _ = judge_release(state, pod, terms, None, now)
            if is_outlived(state, pod, terms) and not state.unread.keys() & _CONTROLLERS:
                why = "it has outlived a rollout or scaling"
            elif pod.uid not in moving:
                why = "no move of it is in flight"
            elif terms.due < now:
                why = "its move is overdue"
            elif fate.missed:
                why = f"its replacement {MISSES[fate]}"
            else:
                continue
            yield f"{pod.key} is released, and {why}; run restow undo"


def stranded_fences(state: ClusterState, schedulers: Schedulers, now: float) -> Iterator[str]:
    for at, fence in sorted(fences_of(state.nodes).items()):
        if fence.effect and fence.expires <= now:
            name = state.nodes.names[at]
            yield f"the fence on {name} has expired, and no run has lifted it; run restow undo"
    for name, pods in sorted(waiting_behind_fences(state, schedulers).items()):
        waiting = f"{count(len(pods), 'Pending pod')} ({series([it.key for it in pods], most=3)})"
        yield f"the fence on {name} keeps out {waiting}; run restow undo"
