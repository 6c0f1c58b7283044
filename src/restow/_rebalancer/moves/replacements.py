"""Judge evictions by the pods that their owners have created since.

Nothing ties a replacement to the pod that it replaces, and the replicas of one owner are
interchangeable. So moves and new pods are paired in the way that fits the predictions best.
"""

import math
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Sequence
from typing import Final

from msgspec.structs import replace

from restow._cluster.pod import Pod, PodRef
from restow._cluster.state import ClusterState
from restow._cluster.wire import Owner
from restow._planning.plan import PLACES_SHOWN
from restow._planning.workloads import is_available, is_down, min_ready, wants_more, workload_key
from restow._policy.settings import Settings
from restow._rebalancer.phases import Phase, TrackedMove
from restow._stored.config_map import after_miss, journal_of, stored_of
from restow._stored.journal import (
    CLOCK_SLACK_SECONDS,
    HOUR,
    LONGEST_BACKOFF_SECONDS,
    Fate,
    MoveRecord,
)

_STARTING: Final = frozenset({"", "ContainerCreating", "PodInitializing"})
_NO_IMAGE: Final = frozenset(
    {"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"}
)


def has_left(state: ClusterState, pod: PodRef) -> bool:
    """Whether a pod has given up its room. A finalizer may keep it for long after that."""
    latest = state.current(pod)
    return latest is None or (latest.finished and (latest.terminating or not pod.finished))


def candidates(
    state: ClusterState, owner: Owner, records: Sequence[MoveRecord], claimed: set[str]
) -> list[Pod]:
    """List the pods that may be these moves' replacements, except those with a `claimed` UID."""
    first = records[0]
    names = {it.pod.name for it in records} if all(it.same_name for it in records) else None
    return [
        pod
        for pod in state.matching(owner)
        if pod.created >= first.at - CLOCK_SLACK_SECONDS
        and pod.uid not in claimed
        and pod.uid not in first.siblings
        and pod.namespace == first.pod.namespace
        and (names is None or (pod.origin or pod.name) in names)
    ]


def judge(
    state: ClusterState,
    moves: Sequence[TrackedMove],
    new_pods: Sequence[Pod],
    settings: Settings,
    now: float,
) -> list[TrackedMove]:
    """Pair the moves of one owner with its new pods, and say how each move stands."""
    records = [tracked.record for tracked in moves]
    left = {record.pod.node for record in records if not record.may_return}
    # A scale-up or a failed try leaves more new pods than moves; the best ones count.
    spare = sorted(
        (pod for pod in new_pods if not pod.terminating),
        key=lambda pod: (pod.phase == "Failed", not pod.node, pod.node in left, not pod.ready),
    )
    pairs = _pair_as_predicted(moves, [it for it in spare if it.node and it.phase != "Failed"])
    predicted, taken = set(pairs), set(pairs.values())
    unpaired = [at for at in range(len(records)) if at not in pairs]
    others = [pod for pod in spare if pod not in taken][: len(unpaired)]
    for other in sorted(others, key=lambda pod: pod.node not in left):
        at = next((at for at in unpaired if records[at].pod.node == other.node), unpaired[0])
        unpaired.remove(at)
        pairs[at] = other
    unneeded = len(pairs) < len(records) and not wants_more(state, records[0])
    # A rollout or scale-down deletes a starting pod first. That shows even if owners can't be read.
    unneeded |= any(pod.terminating and not pod.ready for pod in new_pods)
    results = []
    for at, tracked in enumerate(moves):
        record, pod = tracked.record, pairs.get(at)
        if pod and pod.node in left and at not in predicted:
            fate = Fate.RETURNED
        elif pod is None and unneeded:
            fate = Fate.UNNEEDED
        elif pod and pod.node:
            fate = _fate_on_node(state, record, pod, settings, now)
        else:
            fate = _fate_without_node(record, pod, settings, now)
        if fate.missed and not record.pod.ready:
            fate = Fate.DONE
        elif fate is Fate.IN_FLIGHT and now > record.at + LONGEST_BACKOFF_SECONDS:
            fate = Fate.UNKNOWN
        judged = tracked.judged(fate, pod, on_failure=Phase.ENDED)
        results.append(judged._replace(predicted=at in predicted))
    return results


def failure_of(pod: Pod) -> Fate | None:
    """Return the fate of a new pod that plainly doesn't work, or None.

    One exit is no failure: many healthy pods exit once, until their sidecar or database is up.
    """
    status = pod.status
    stopped = status.stopped_among(init=True)
    if any(each.reason in _NO_IMAGE for each in stopped):
        return Fate.NO_IMAGE
    stuck = any(it.exit_code is None and it.reason not in _STARTING for it in stopped)
    exits = status.restarts + status.init_restarts + any(it.exit_code for it in stopped)
    return Fate.CRASHING if stuck or exits > 1 or pod.phase == "Failed" else None


def relapses(state: ClusterState, settings: Settings, now: float) -> list[TrackedMove]:
    """Find the moves that ended well, but whose replacement has failed within `startTimeout`.

    A pod doesn't say when it first crashed. So where no cycle has looked since that time was up,
    one that is failing now is taken to have failed within it. A pod that hangs doesn't crash, and
    has failed once it has not been Ready for `settleTimeout`.
    """
    journal, results = journal_of(state), []
    looked_at = max(
        journal.last_cycle.at if journal.last_cycle else 0, now - LONGEST_BACKOFF_SECONDS
    )
    for record in journal.moves:
        until = record.ended_at + settings.start_timeout
        counts = until > min(now, looked_at) and record.fate is Fate.AVAILABLE and record.pod.ready
        if not (counts and record.replacement):
            continue
        pod, fate = state.current(record.replacement), None
        if not (pod and pod.live):
            pod = _failing_successor(state, record, now)
        elif now < until and record.restarts is not None and pod.status.restarts > record.restarts:
            fate = Fate.CRASHING
        elif not pod.ready and _unready_since(state, pod) < min(
            until, now - settings.settle_timeout
        ):
            fate = failure_of(pod) or Fate.NOT_STARTED
        if not pod or pod.shape.runs_once:
            continue
        if fate := fate or (None if pod.ready else failure_of(pod)):
            outage = record.outage or is_down(state, replace(record, fate=fate), now)
            reopened = replace(record, outage=outage, down_seconds=None)
            results.append(TrackedMove(reopened, None, Phase.ENDED, pod, fate))
    return results


def _unready_since(state: ClusterState, pod: Pod) -> float:
    """Return when a pod stopped being Ready, or infinity if that is unknown or its node's fault."""
    at = state.nodes.index.get(pod.node)
    times = (since for each, since in pod.conditions() if each.type == "Ready")
    return (at is not None and state.nodes.records[at].ready and next(times, None)) or math.inf


def _failing_successor(state: ClusterState, record: MoveRecord, now: float) -> Pod | None:
    """Find the pod that fails in place of a replacement that someone else has deleted."""
    owner, first = record.owner, record.replacement
    if not (record.on_probation and owner and first):
        return None
    failing = (it for it in state.matching(owner) if it.live and not it.ready and failure_of(it))
    if not ((pod := next(failing, None)) and is_down(state, record, now)):
        return None
    return None if any(it.pod.uid == first.uid for it in journal_of(state).moves) else pod


def assume_relapses_noted(state: ClusterState, settings: Settings, now: float) -> None:
    """For a command that writes nothing, count the misses that the next run would note."""
    stored, missed = stored_of(state), {}
    for tracked in relapses(state, settings, now):
        miss = missed[tracked.record.id] = replace(tracked.record, fate=tracked.fate, ended_at=now)
        earlier = stored.backoffs.get(miss.workload)
        stored.backoffs[miss.workload] = after_miss(earlier, now, miss.why)
    if missed:
        moves = [missed.get(record.id, record) for record in stored.journal.moves]
        stored.journal = replace(stored.journal, moves=moves)


def inferred_misses(
    state: ClusterState, known: Sequence[MoveRecord], settings: Settings, now: float
) -> Iterator[MoveRecord]:
    """Yield a made-up miss for each young pod that is stuck, in case the journal has been lost.

    A workload counts once, since no run would have gone on to move its second pod.
    """
    ours = {record.workload for record in known}
    for pod in state.pods():
        owner = pod.shape.owner
        if pod.ready or not (owner and pod.live and pod.node and pod.created > now - 24 * HOUR):
            continue
        slow = Fate.NOT_STARTED if now > pod.created + settings.start_timeout else None
        workload = workload_key(state, pod.shape) or ""
        fate = failure_of(pod) or slow
        if fate and owner.built_in_kind in ("ReplicaSet", "StatefulSet") and workload not in ours:
            ours.add(workload)
            old = PodRef(pod.namespace, pod.name, "", "")
            yield MoveRecord(
                id=pod.uid,
                at=pod.created,
                pod=old,
                workload=workload,
                outage=True,
                owner=owner,
                fate=fate,
                ended_at=pod.created,
                replacement=PodRef.of(pod),
            )


def _fate_on_node(
    state: ClusterState, record: MoveRecord, pod: Pod, settings: Settings, now: float
) -> Fate:
    ready_for = min_ready(state, pod, settings.min_ready)
    if pod.phase == "Succeeded" or is_available(state, pod, now, ready_for):
        return Fate.AVAILABLE
    if not record.pod.ready:
        return Fate.DONE
    began = pod.started or pod.created
    if pod.shape.volumes.claims:  # A disk stays with the old pod for as long as that is there.
        began = max(began, record.gone_at or now)
    overdue = now > began + settings.start_timeout + ready_for * pod.ready
    return failure_of(pod) or (Fate.NOT_STARTED if overdue else Fate.IN_FLIGHT)


def _fate_without_node(record: MoveRecord, pod: Pod | None, settings: Settings, now: float) -> Fate:
    conditions = pod.status.conditions if pod and record.may_pend else ()
    if any((it.type, it.status) == ("PodScheduled", "False") for it in conditions):
        return Fate.DONE
    # A Pending pod may be waiting for the very room that the old one still holds.
    began = record.gone_at if pod or record.after_old else record.at
    if began is None:
        return Fate.IN_FLIGHT
    due = max(began, pod.created) if pod else began + record.delay_seconds
    if now <= due + settings.settle_timeout:
        return Fate.IN_FLIGHT
    if pod is None:
        return Fate.DONE if record.optional else Fate.NOT_CREATED
    return Fate.DONE if record.may_pend else Fate.PENDING


def _pair_as_predicted(moves: Sequence[TrackedMove], pods: Sequence[Pod]) -> dict[int, Pod]:
    """Match as many moves as can be, by index, with pods on the nodes predicted for them."""
    free: dict[str, list[Pod]] = defaultdict(list)
    for pod in reversed(pods):
        free[pod.node].append(pod)
    options = [_predicted_among(tracked, free) for tracked in moves]
    pairs: dict[int, Pod] = {}
    for start in range(len(moves)):
        _augment(start, options, free, pairs)
    return pairs


def _augment(
    start: int, options: list[list[str]], free: dict[str, list[Pod]], pairs: dict[int, Pod]
) -> None:
    """Match one more move to a new pod, by an augmenting path (bipartite matching)."""
    wanted_by: dict[int, int] = {}
    seen: set[str] = set()
    queue = deque([start])
    while queue:
        at = queue.popleft()
        if node := next((node for node in options[at] if free[node]), None):
            pod = free[node].pop()
            while at != start:
                pairs[at], pod, at = pod, pairs[at], wanted_by[at]
            pairs[start] = pod
            return
        if nodes := set(options[at]) - seen:
            seen |= nodes
            holders = [other for other, pod in pairs.items() if pod.node in nodes]
            wanted_by.update(dict.fromkeys(holders, at))
            queue.extend(holders)


def _predicted_among(tracked: TrackedMove, nodes: Collection[str]) -> list[str]:
    record, move = tracked.record, tracked.move
    places = [place.node for place in move.landing] if move else [record.booked_on]
    # An unlikely return may be among the places, and is a miss all the same.
    named = {node for node in places if node != record.pod.node or record.may_return}
    unnamed = move.cures if move and len(places) >= PLACES_SHOWN else ()
    return [node for node in nodes if node in named or node in unnamed]
