"""Workloads: the top controller of each pod, and how healthy its replicas are."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from restow._cluster.controller import Controller
from restow._cluster.job import Job
from restow._cluster.placement import PodMatch
from restow._cluster.pod import Pod
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState
from restow._cluster.wire import Owner
from restow._stored.config_map import journal_of
from restow._stored.journal import Fate, MoveRecord

_CONTROLLERS = ("ReplicaSet", "StatefulSet", "ReplicationController")
_STEP_SECONDS = 600  # a rollout whose pods are all this old has paused at one step
_BETWEEN_CRASHES_SECONDS = 120  # a pod in a crash loop may look Ready for this long


def ordinal(pod: Pod) -> int:
    """Return the number at the end of the name of a StatefulSet's pod."""
    number = pod.name.rpartition("-")[2]
    return int(number) if number.isdecimal() else 0


def workload_key(state: ClusterState, shape: Shape) -> str | None:
    """Return `namespace/Kind/name` of the top controller: the Deployment, not its ReplicaSet."""
    owner = shape.owner
    if owner is None:
        return None
    kind, name = owner.kind, owner.name
    if controller := state.controller_of(shape):
        if controller.owner and kind != "StatefulSet":
            kind, name = controller.owner.kind, controller.owner.name
    elif kind == "ReplicaSet" and name.endswith(f"-{shape.labels.get('pod-template-hash')}"):
        kind, name = "Deployment", name.rpartition("-")[0]
    return f"{shape.namespace}/{kind}/{name}"


@lru_cache(maxsize=256)
def name_of(key: str) -> str:
    """Turn a workload's key into words, such as `Deployment web`."""
    return " ".join(key.split("/", 2)[1:])


def min_ready(state: ClusterState, pod: Pod, floor: float) -> float:
    controller = state.controller_of(pod.shape)
    return max(floor, controller.min_ready if controller else 0)


def is_available(state: ClusterState, pod: Pod, now: float = 0, for_seconds: float = 0) -> bool:
    """Whether the pod and its node are Ready, and the pod has been so for `for_seconds`."""
    at = state.nodes.index.get(pod.node)
    if not pod.ready or pod.terminating or (at is not None and not state.nodes.records[at].ready):
        return False
    return not for_seconds or (pod.ready_since or 0) + for_seconds <= now


def wants_more(state: ClusterState, move: MoveRecord) -> bool:
    """Whether the moved pod's owner still wants a pod: it is not deleted, scaled down or done."""
    owner, namespace = move.owner, move.pod.namespace
    kind = owner.built_in_kind if owner else ""
    if owner is None or kind not in (*_CONTROLLERS, "Job") or kind in state.unread:
        return owner is not None
    if kind == "Job":
        job = state.get(kind, Job, namespace, owner.name)
        return job is not None and job.makes_pods
    controller = state.get(kind, Controller, namespace, owner.name)
    live = sum(pod.live and pod.uid != move.pod.uid for pod in state.matching(owner))
    return controller is not None and not controller.terminating and live < controller.replicas


def wants_replacement(state: ClusterState, pod: Pod) -> bool:
    """Whether the controller of a terminating pod lacks a replica, as far as is known."""
    owner, controller = pod.shape.controller, state.controller_of(pod.shape)
    if owner is None or controller is None:
        return owner is not None and not pod.shape.is_daemon
    return sum(each.live for each in state.matching(owner)) < controller.replicas


def serving(state: ClusterState, move: MoveRecord, now: float, floor: float) -> Iterator[Pod]:
    """Yield the available pods of a move's workload, even if it has been rolled out since."""
    top = _top_controller(state, move)
    query = PodMatch(top.selector, (top.namespace,)) if top else move.owner
    for pod in state.matching(query) if query else ():
        loops = move.fate is Fate.CRASHING and pod.status.restarts > 0
        seconds = max(min_ready(state, pod, floor), loops * _BETWEEN_CRASHES_SECONDS)
        if is_available(state, pod, now, seconds):
            yield pod


def is_down(state: ClusterState, move: MoveRecord, now: float, floor: float = 0) -> bool:
    """Whether a move's workload wants a pod, and has none that works."""
    if move.owner is None or any(serving(state, move, now, floor)):
        return False
    if top := _top_controller(state, move):
        return top.replicas > 0 and not top.terminating
    own = [pod for pod in state.matching(move.owner) if not pod.terminating]
    done = any(pod.phase == "Succeeded" for pod in own)
    return not done and (any(pod.live for pod in own) or wants_more(state, move))


def _top_controller(state: ClusterState, move: MoveRecord) -> Controller | None:
    namespace, kind, name = move.workload.split("/", 2) if move.workload else ("", "", "")
    built_in = move.owner is not None and bool(move.owner.built_in_kind)
    return state.get(kind, Controller, namespace, name) if built_in else None


@dataclass(frozen=True, slots=True)
class Workload:
    """A workload's health, as it will be once the booked moves have landed."""

    key: str
    size: int
    ready: int  # the replicas that are Ready and available
    missing: int  # replicas that don't exist yet
    newest_is_ready: bool
    oldest: float  # when its oldest live pod was created
    rolling: bool
    stuck_at: int | None  # an ordered StatefulSet makes no pod beyond this ordinal for now

    @property
    def name(self) -> str:
        return name_of(self.key)


class Workloads:
    """Looks up the workload of a pod. Each workload's health is computed on first use."""

    def __init__(self, state: ClusterState, now: float = math.inf, min_ready: float = 0) -> None:
        self._state, self._now, self._min_ready = state, now, min_ready
        self._keys: dict[Owner, str] = {}
        self._owners: defaultdict[str, list[Owner]] = defaultdict(list)
        self._summaries: dict[str, Workload] = {}
        for cohort in self._state.cohorts:
            owner = cohort.shape.owner
            if owner and owner not in self._keys:
                key = self._keys[owner] = workload_key(self._state, cohort.shape) or ""
                self._owners[key].append(owner)
        self._scaling: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for each in self._state.all("ReplicaSet", Controller):
            if each.owner and each.replicas:
                key = f"{each.namespace}/{each.owner.kind}/{each.owner.name}"
                self._scaling[key][each.name] = each.replicas

    def __len__(self) -> int:
        return len(self._owners)

    def of(self, pod: Pod) -> Workload | None:
        if (key := self.key_of(pod)) is None:
            return None
        return self._summaries.get(key) or self._summaries.setdefault(key, self._summarize(key))

    def key_of(self, pod: Pod) -> str | None:
        return self._keys.get(owner) if (owner := pod.shape.owner) else None

    def pods_of(self, pod: Pod) -> Iterator[Pod]:
        """Yield the unfinished pods of this pod's workload."""
        return iter(()) if (key := self.key_of(pod)) is None else self.pods(key)

    def with_pods(self) -> Iterator[tuple[str, Iterator[Pod]]]:
        return ((key, self.pods(key)) for key in self._owners)

    def changed(self, key: str) -> None:
        self._summaries.pop(key, None)
        self._state.on_rollback(lambda: self._summaries.pop(key, None))

    def pods(self, key: str) -> Iterator[Pod]:
        namespace = key.partition("/")[0]
        pods = (pod for owner in self._owners[key] for pod in self._state.matching(owner))
        return (pod for pod in pods if pod.shape.namespace == namespace and not pod.finished)

    def _is_paused(self, live: list[Pod], wanted: dict[str, int]) -> bool:
        """Whether a rollout has long been paused at one step, with every ReplicaSet at its size."""
        if Counter(pod.shape.owner and pod.shape.owner.name for pod in live) != Counter(wanted):
            return False
        young = {it.uid for it in live if not it.planned and self._now - it.created < _STEP_SECONDS}
        moves = journal_of(self._state).moves if young else ()
        return young <= {move.replacement.uid for move in moves if move.replacement}

    def _summarize(self, key: str) -> Workload:
        namespace, kind, name = key.split("/", 2)
        pods = list(self.pods(key))
        live = [pod for pod in pods if not pod.terminating]
        kinds = {each.name: each.built_in_kind for each in self._owners[key]}
        owners = [self._state.get(of, Controller, namespace, it) for it, of in kinds.items()]
        custom = not any(kinds.values())
        top = None if custom else self._state.get(kind, Controller, namespace, name)
        size = max(
            len(live), top.replicas if top else sum(each.replicas for each in owners if each)
        )
        if top is None and (custom or kind == "StatefulSet"):
            # Terminating pods have no replacement yet, so they count. Planned pods don't.
            size = max(size, sum(not pod.planned for pod in pods))
        newest = max((pod.created for pod in live if not pod.planned), default=0.0)
        seconds = max([self._min_ready, *(each.min_ready for each in owners if each)])
        unready = [
            it
            for it in live
            if not ((it.planned and it.node) or is_available(self._state, it, self._now, seconds))
        ]
        generations: set[object] = {pod.shape.owner for pod in live}
        if top is None and kind == "StatefulSet":
            generations = {pod.shape.labels.get("controller-revision-hash") for pod in live}
        ordered = kind == "StatefulSet" and not (top and top.parallel)
        scaling = self._scaling.get(key, {})
        rolling = bool(top and top.rolling) or max(len(generations), len(scaling)) > 1
        return Workload(
            key,
            size,
            ready=len(live) - len(unready),
            missing=size - len(live),
            newest_is_ready=all(pod.created < newest for pod in unready),
            oldest=min((pod.created for pod in live), default=0.0),
            rolling=rolling
            and not (len(scaling) > 1 and not unready and self._is_paused(live, scaling)),
            stuck_at=min(map(ordinal, unready), default=None) if ordered else None,
        )
