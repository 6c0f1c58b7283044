"""Decide when a fence changes or is lifted. A plan and a run decide alike, from the state alone.

A fence is a taint that Restow puts on a node for a while, to keep replacements off it.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Final

from msgspec.structs import replace

from restow._cluster.node import FENCE_KEY
from restow._cluster.placement import Taint, tolerated
from restow._cluster.pod import Pod
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState
from restow._cluster.wire import Owner
from restow._planning.plan import FenceChange
from restow._scheduler_model.placing import Placer, in_queue_order, queued
from restow._scheduler_model.preemption.outranked import priority_of
from restow._scheduler_model.profiles import Schedulers
from restow._stored.fence import Fence, Purpose, fences_of, instant, set_fences

REST_SECONDS: Final = 24 * 3600
# A DaemonSet that has made no new pod for this long waits for a person, as with OnDelete.
_ROLLOUT_PAUSE_SECONDS: Final = 600
ANY_FENCE: Final = Taint(FENCE_KEY, effect="NoSchedule")


def put_up(state: ClusterState, fences: Iterable[tuple[str, Fence | None]]) -> None:
    """Set these fences in the state. A pod that a fence keeps room for gets its toleration."""
    by_node = dict(fences)
    set_fences(state, by_node)
    for fence in by_node.values():
        if fence and fence.pod and (pod := waiting_for(state, fence)):
            tolerations = pod.shape.tolerations
            if not tolerated(fence.taint, tolerations):
                shape = replace(pod.shape, tolerations=(*tolerations, fence.toleration))
                state.put("Pod", replace(pod, shape=shape))


def waiting_for(state: ClusterState, fence: Fence) -> Pod | None:
    """Return the pod that the fence keeps room for, if that pod is still Pending."""
    namespace, _, name = fence.pod.partition("/")
    pod = state.pod(namespace, name)
    return pod if pod and pod.live and not pod.node else None


def review(
    state: ClusterState,
    schedulers: Schedulers,
    now: float,
    in_use: Collection[str],
    is_own: Callable[[str, Fence], bool] = lambda node, fence: True,
) -> dict[str, FenceChange]:
    """Say by node which fences must change. Moves still rely on the nodes that are `in_use`.

    Another's fence changes only when it has expired, or when a pod needs its node.
    """
    nodes, daemons, placer = state.nodes, Daemons(state, now), Placer(schedulers)
    changes: dict[str, FenceChange] = {}
    for at, fence in fences_of(nodes).items():
        name = nodes.names[at]
        if fence.expires <= now:
            changes[name] = FenceChange(
                _after_expiry(fence, now), "it has expired", gave_way=fence.emptied
            )
        elif why := daemons.need(name, fence.daemons):
            changes[name] = FenceChange(None, why, gave_way=True)
        elif not is_own(name, fence):
            continue
        elif fence.purpose is Purpose.ROOM and not waiting_for(state, fence):
            changes[name] = FenceChange(None, f"{fence.pod} waits no more")
        elif name not in in_use and (change := _when_idle(state, placer, now, name, fence)):
            changes[name] = change
    with state.trial():
        set_fences(state, {name: change.fence for name, change in changes.items()})
        for name, (pod, *_) in waiting_behind_fences(state, schedulers).items():
            changes[name] = FenceChange(None, f"{pod.key} fits no other node", gave_way=True)
    return changes


def waiting_behind_fences(state: ClusterState, schedulers: Schedulers) -> dict[str, list[Pod]]:
    """By fenced node, list the Pending pods that would run there if it were open."""
    waiting = defaultdict(list)
    with state.trial():
        for name, pod in _needed_by_pending(state, Placer(schedulers)):
            waiting[name].append(pod)
    return waiting


def _after_expiry(fence: Fence, now: float) -> Fence | None:
    """If nothing removed an emptied node, return the mark that lets its pool rest for a day."""
    until = fence.expires + REST_SECONDS
    rests = fence.emptied and until > now
    return Fence(id=fence.id, purpose=Purpose.REST, until=instant(until)) if rests else None


def _when_idle(
    state: ClusterState, placer: Placer, now: float, name: str, fence: Fence
) -> FenceChange | None:
    """Return how one of our own fences changes once no move relies on it, if it does."""
    if fence.purpose is Purpose.MOVE:
        return FenceChange(None, "its moves have ended")
    if fence.purpose is Purpose.EMPTY and not fence.emptied:
        if any(each.live and not each.shape.is_removed_with_node for each in state.pods_on(name)):
            return FenceChange(None, "the node was not emptied")
        kept = replace(fence, emptied=True, until=instant(now + fence.keep_seconds))
        return FenceChange(kept, "the node is empty")
    if fence.purpose is Purpose.ROOM and (pod := waiting_for(state, fence)):
        admitted = tolerated(fence.taint, pod.shape.tolerations)
        if not (admitted and placer.will_fit(pod, name, state)):
            return FenceChange(None, f"no room was made for {fence.pod}")
    return None


def _needed_by_pending(state: ClusterState, placer: Placer) -> Iterator[tuple[str, Pod]]:
    """Yield each fenced node that a Pending pod needs, with the pod. Call it in a trial."""
    lifted: set[str] = set()
    hopeless: set[Shape] = set()
    for pod in in_queue_order(queued(state)) if state.nodes.has_fences else ():
        names = state.nodes.names
        closed = {names[at]: it for at, it in fences_of(state.nodes).items() if it.closes}
        if not (closed or lifted):
            return
        if pod.shape in hopeless:
            continue
        opened = []
        with state.trial():
            if not (best := placer.try_place(pod, state).best()).size:
                opened = [name for name, fence in closed.items() if _gives_way_to(fence, pod)]
                set_fences(state, dict.fromkeys(opened))
                best = placer.try_place(pod, state).best()
        if not best.size:
            hopeless.add(pod.shape)
            continue
        if (node := names[best[0]]) in opened:
            set_fences(state, {node: None})
            lifted.add(node)
        if node in lifted:
            yield node, pod
        placer.bind(pod, node, state)


def _gives_way_to(fence: Fence, pod: Pod) -> bool:
    """Whether a fence is lifted for this Pending pod. Kept room yields to a higher priority."""
    kept = fence.purpose is Purpose.ROOM and priority_of(pod) <= fence.priority
    return not kept or pod.shape.is_daemon


class Daemons:
    """Tells when a DaemonSet needs a fenced node to be opened.

    Its pod stays behind a fence, but a rollout deletes that pod and could not make a new one.
    """

    def __init__(self, state: ClusterState, now: float) -> None:
        self._state, self._now = state, now
        self._newest: dict[Owner, tuple[int, float]] = {}
        self._on: dict[str, dict[str, list[Pod]]] = {}

    def on(self, node: str) -> tuple[str, ...]:
        """Name the DaemonSets that have a pod on the node, and don't tolerate a fence."""
        return tuple(sorted(self._pods(node)))

    def need(self, node: str, names: Iterable[str] | None = None) -> str | None:
        """Say why a DaemonSet needs the node unfenced. `names` limits which DaemonSets count."""
        for name in self.on(node) if names is None else names:
            live = [pod for pod in self._pods(node).get(name, ()) if pod.live]
            if not live:
                return f"DaemonSet {name} replaces its pod there"
            if any(map(self._is_outdated, live)):
                return f"DaemonSet {name} rolls out"
        return None

    def _pods(self, node: str) -> dict[str, list[Pod]]:
        if node not in self._on:
            found = self._on[node] = defaultdict(list)
            for pod in self._state.pods_on(node):
                shape = pod.shape
                if shape.is_daemon and shape.owner and not tolerated(ANY_FENCE, shape.tolerations):
                    found[f"{shape.namespace}/{shape.owner.name}"].append(pod)
        return self._on[node]

    def _is_outdated(self, pod: Pod) -> bool:
        """Whether a rollout will replace the pod. This reads only pods, as every role may."""
        owner = pod.shape.owner
        if owner is None:
            return False
        if owner not in self._newest:
            siblings = self._state.matching(owner)
            self._newest[owner] = max((_generation(each), each.created) for each in siblings)
        generation, created = self._newest[owner]
        return generation > _generation(pod) and self._now - created < _ROLLOUT_PAUSE_SECONDS


def _generation(pod: Pod) -> int:
    written = pod.shape.labels.get("pod-template-generation", "")
    return int(written) if written.isdecimal() else 0
