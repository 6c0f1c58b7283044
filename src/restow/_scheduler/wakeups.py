"""Requeue an unschedulable pod when something changes that matters to a plugin that refused it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Final

from restow._cluster.placement import TermKind
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState
from restow._scheduler.queue import SchedulingQueue
from restow._scheduler_model.volumes.claims import CLAIM, CLASS, VOLUME

# A cause is one of these, or the name of a kind.
ROOM: Final = "a pod left or shrank"
ARRIVAL: Final = "a pod came"
TERMINATION: Final = "a pod began to terminate"
REFRESH: Final = "outside data was read"

_STORAGE = (CLAIM, VOLUME, CLASS, "CSINode", "CSIDriver", "CSIStorageCapacity", "VolumeAttachment")
# A change to a node counts for all. A plugin that is not listed cares about every cause.
_CAUSES = {
    "NodeUnschedulable": (),
    "NodeName": (),
    "TaintToleration": (),
    "NodeAffinity": (),
    "NodeDeclaredFeatures": (),
    "NodePorts": (ROOM,),
    "NodeResourcesFit": (ROOM,),
    "VolumeRestrictions": (ROOM, *_STORAGE),
    "NodeVolumeLimits": (ROOM, *_STORAGE),
    "VolumeBinding": (ROOM, *_STORAGE),
    "VolumeZone": _STORAGE,
    "PodTopologySpread": (ROOM, ARRIVAL, TERMINATION, "Service"),
    "DynamicResources": (ROOM, "ResourceClaim", "ResourceSlice", "DeviceClass", "DeviceTaintRule"),
    "InterPodAffinity": (ROOM, ARRIVAL, "Namespace"),
}


class Wakeups:
    """Collects what has changed in the cluster, until `wake` requeues the pods that it may help."""

    def __init__(self, state: ClusterState, queue: SchedulingQueue) -> None:
        self._state, self._queue = state, queue
        self._causes: set[str] = set()
        self._newcomers: set[Shape] = set()

    def note(self, cause: str) -> None:
        self._causes.add(cause)

    def note_newcomer(self, shape: Shape) -> None:
        self._newcomers.add(shape)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Note whatever changes in the state inside the block."""
        state = self._state
        if not self._queue.has_parked:
            yield
            return
        occupancy, kinds, nominated = state.occupancy, dict(state.revisions), self._nominations()
        revision = occupancy.revision
        yield
        self._causes.update(kind for kind, at in state.revisions.items() if at != kinds.get(kind))
        if nominated - self._nominations():
            self.note(ROOM)
        changes = occupancy.changes_since(revision)
        if changes is None:
            self.note("Node")
        # An update takes a pod out and puts it back, so only the sums mean anything.
        present: Counter[tuple[Shape, int]] = Counter()
        live = present.copy()
        for change in changes or ():
            present[change.shape, change.node] += change.present
            live[change.shape, change.node] += change.live
        self._newcomers.update(shape for shape, _ in +present)
        self._causes.update(
            cause for cause, sums in ((ROOM, present), (TERMINATION, live)) if -sums
        )

    def wake(self, now: float) -> None:
        causes, newcomers = self._causes, self._newcomers
        self._causes, self._newcomers = set(), set()
        if causes:
            self._queue.wake(lambda plugins: _any_cares(plugins, causes), now)
        if newcomers:
            self._queue.wake(lambda plugins: not plugins <= _CAUSES.keys(), now)
            # Default constraints count a pod's siblings, which are in its namespace.
            namespaces = {shape.namespace for shape in newcomers}
            self._queue.wake(
                lambda plugins: "PodTopologySpread" in plugins,
                now,
                lambda pod: not pod.shape.spread and pod.namespace in namespaces,
            )
            helped = cache(lambda shape: any(self._wants(shape, each) for each in newcomers))
            self._queue.wake(
                lambda it: _any_cares(it, {ARRIVAL}), now, lambda pod: helped(pod.shape)
            )

    def _nominations(self) -> set[tuple[str, str]]:
        return {(pod.uid, pod.status.nominated_node) for pod in self._state.nominated}

    def _wants(self, waiting: Shape, newcomer: Shape) -> bool:
        wanted = [
            *(term.pods for term in waiting.terms if term.kind is TermKind.AFFINITY),
            *(each.counted(waiting.namespace) for each in waiting.spread if each.hard),
        ]
        return any(self._state.cohorts.matches(pods, newcomer) for pods in wanted)


def _any_cares(plugins: frozenset[str], causes: set[str]) -> bool:
    return "Node" in causes or any(
        plugin not in _CAUSES or not causes.isdisjoint(_CAUSES[plugin]) for plugin in plugins
    )
