"""Set the terms of a release, and judge from the cluster alone how such a move stands."""

from collections.abc import Callable
from typing import Final

import numpy as np

from restow._cluster.controller import Controller
from restow._cluster.placement import PodMatch
from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._planning.booking import Booking
from restow._planning.plan import Move
from restow._planning.workloads import is_available, min_ready
from restow._policy.settings import Settings
from restow._rebalancer.moves.replacements import failure_of
from restow._stored.journal import Fate, MoveRecord
from restow._stored.release import Release, hash_label, manager_of, released_pods

_MOST_NODES_NAMED: Final = 100


def terms_of(
    state: ClusterState, booking: Booking, record: MoveRecord, settings: Settings
) -> Release:
    """Gather all that another process would need in order to finish or undo this move."""
    pod, move, now = booking.pod, booking.move, record.at
    owner, replica_set = pod.shape.owner, state.controller_of(pod.shape)
    deployment = replica_set and manager_of(state, replica_set)
    if not (owner and replica_set and deployment):
        return Release("", "")  # The pod has just lost its owners, and these terms match no pod.
    siblings, ready_for = list(state.matching(owner)), min_ready(state, pod, settings.min_ready)
    newest = max(each.created for each in siblings)
    others = sum(
        is_available(state, each, now, ready_for) for each in siblings if each.uid != pod.uid
    )
    to_schedule = settings.start_timeout if move.may_pend else settings.settle_timeout
    on, not_on = _named_cures(move)
    return Release(
        hash=pod.shape.labels.get(hash_label(pod.shape.labels), ""),
        owner=owner.uid,
        id=record.id,
        generation=deployment.generation,
        replicas=replica_set.replicas,
        serving=min(others + 1, replica_set.replicas),
        min_ready=float(ready_for),
        schedule_seconds=float(to_schedule),
        start_seconds=float(settings.start_timeout),
        newest=newest,
        elders=tuple(each.name for each in siblings if each.created == newest),
        on=on,
        not_on=not_on,
    )


def _named_cures(move: Move) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the release's `on` and `not_on`. Only one is filled, to keep the annotation short."""
    if not move.cures.names:
        return (), () if move.may_return and not move.may_pend else (move.pod.node,)
    names = move.cures.names
    cures = np.unpackbits(np.frombuffer(move.cures.bits, np.uint8), count=len(names))
    good, bad = (np.flatnonzero(cures == wanted)[: _MOST_NODES_NAMED + 1] for wanted in (1, 0))
    if len(bad) <= min(_MOST_NODES_NAMED, max(len(good), 10)):
        return (), tuple(names[at] for at in bad)
    likely = (place.node for place in move.landing if place.node in move.cures)
    return tuple(dict.fromkeys((*likely, *(names[at] for at in good)))), ()


def judge_release(
    state: ClusterState, old: Pod, terms: Release, move: Move | None, now: float
) -> tuple[Fate, Pod | None]:
    """Return a release's fate so far, and its replacement. `move` is None in another process."""
    replica_set = _replica_set_of(state, old, terms.owner)
    if replica_set is None:
        return Fate.UNDONE, None
    siblings = _pods_of(state, replica_set)
    new_pods = [pod for pod in siblings if terms.came_after(pod)]

    def cures(node: str) -> bool:
        known = move is not None and node in move.cures
        return known or terms.cures(node)

    # Where scaling or an eviction has made several, the best one counts.
    judged: list[tuple[Fate, Pod | None]] = [
        (_fate_of(state, pod, old, terms, cures, now), pod)
        for pod in new_pods
        if not pod.terminating
    ]
    ranks = {Fate.AVAILABLE: 0, Fate.IN_FLIGHT: 1}
    fate, new = min(judged, key=lambda it: ranks.get(it[0], 2), default=(Fate.IN_FLIGHT, None))
    changed = is_outlived(state, old, terms)
    if changed or any(pod.live and pod.shape.annotations.surplus is not None for pod in siblings):
        return Fate.UNDONE, new
    if fate is Fate.STRAYED and move is None and terms.on:
        return Fate.UNDONE, new  # `terms.on` may be cut short, so this is no proven miss.
    overdue = now > terms.due
    if fate is Fate.AVAILABLE:
        if sum(is_available(state, pod, now, terms.min_ready) for pod in siblings) >= terms.serving:
            return fate, new
        return Fate.UNDONE if overdue else Fate.IN_FLIGHT, new
    if not new_pods and now > terms.at + terms.schedule_seconds:
        return Fate.NOT_CREATED, None
    return Fate.NOT_STARTED if overdue and fate is Fate.IN_FLIGHT else fate, new


def is_outlived(state: ClusterState, old: Pod, terms: Release) -> bool:
    """Whether the released pod's workload has been rolled out, scaled or deleted since."""
    replica_set = _replica_set_of(state, old, terms.owner)
    deployment = replica_set and manager_of(state, replica_set)
    wanted = replica_set and deployment and (deployment.generation, replica_set.replicas)
    return wanted != (terms.generation, terms.replicas)


def _fate_of(
    state: ClusterState,
    new: Pod,
    old: Pod,
    terms: Release,
    cures: Callable[[str], bool],
    now: float,
) -> Fate:
    if not new.node:
        return Fate.PENDING if now > new.created + terms.schedule_seconds else Fate.IN_FLIGHT
    if not cures(new.node):
        return Fate.RETURNED if new.node == old.node else Fate.STRAYED
    if is_available(state, new, now, terms.min_ready):
        return Fate.AVAILABLE
    allowed = terms.start_seconds + terms.min_ready * new.ready
    late = now > (new.started or new.created) + allowed
    return failure_of(new) or (Fate.NOT_STARTED if late else Fate.IN_FLIGHT)


def has_survived_undo(state: ClusterState, pod: Pod) -> bool:
    """Whether an undo is over, and has left this pod though it was marked as surplus."""
    owner = pod.shape.controller
    replica_set = _replica_set_of(state, pod, owner.uid) if owner else None
    if replica_set is None:
        return True
    if any(_replica_set_of(state, each, replica_set.uid) for each in released_pods(state)):
        return False
    return sum(each.live for each in _pods_of(state, replica_set)) <= replica_set.replicas


def removed_label(state: ClusterState, released: Pod, terms: Release) -> str:
    """Return the key of the label that the pod's ReplicaSet selects on, and a release removed."""
    replica_set = _replica_set_of(state, released, terms.owner)
    return hash_label({it.key for it in replica_set.selector.requirements} if replica_set else ())


def _replica_set_of(state: ClusterState, pod: Pod, uid: str) -> Controller | None:
    name = next((each.name for each in pod.shape.owners if each.uid == uid), "")
    found = state.get("ReplicaSet", Controller, pod.namespace, name)
    return found if found and found.uid == uid and not found.terminating else None


def _pods_of(state: ClusterState, replica_set: Controller) -> list[Pod]:
    selected = state.matching(PodMatch(replica_set.selector, (replica_set.namespace,)))
    return [
        it for it in selected if it.shape.controller and it.shape.controller.uid == replica_set.uid
    ]
