"""Pack a turn's pods tightly, for when the scheduler's own choices leave one without a node.

The scheduler spreads pods, which breaks the room up into gaps that are too small. This is
best-fit decreasing with backtracking, and it gives up after a fixed number of steps.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Final

import numpy as np

from restow._cluster.columns import Mask
from restow._cluster.placement import ZONE
from restow._cluster.pod import Pod, PodRef
from restow._cluster.quantity import CPU, MEMORY
from restow._cluster.state import ClusterState
from restow._planning.landing.replacement import replacement_of
from restow._scheduler_model.placing import Placer

_MOST_PODS: Final = 200  # With more, the gaps are a small share of the room.
_SPARE_STEPS: Final = 300
_RESOURCES: Final = (CPU, MEMORY)


def pack(
    state: ClusterState, placer: Placer, pods: Sequence[Pod], among: Mask, now: float
) -> dict[PodRef, str] | None:
    """Place every pod's replacement on one of these nodes. The state is left as it was."""
    if len(pods) > _MOST_PODS:
        return None
    new = {pod: replacement_of(pod, state, now) for pod in pods}
    with state.trial():
        for pod in pods:
            state.delete("Pod", pod.namespace, pod.name)
        fits = {pod: placer.try_place(new[pod], state).feasible & among for pod in pods}
        if not all(mask.any() for mask in fits.values()):
            return None
        usable = np.any(list(fits.values()), axis=0)
        whole = _free(state)[:, usable].sum(axis=1).clip(min=1)
        order = sorted(pods, key=lambda pod: (-(_asked(new[pod]) / whole).max(), fits[pod].sum()))
        found = _search(state, placer, [new[pod] for pod in order], usable, whole)
    return None if found is None else dict(zip(map(PodRef.of, order), found, strict=True))


def _search(
    state: ClusterState, placer: Placer, pods: list[Pod], usable: Mask, whole: np.ndarray
) -> list[str] | None:
    """Return a node for each pod, in order. `whole` is the free room of all `usable` nodes."""
    requests, steps = np.array([_asked(pod) for pod in pods]), itertools.count()

    def place_from(first: int) -> list[str] | None:
        if first == len(pods):
            return []
        for name in candidates(pods[first], requests[first:]):
            if next(steps) >= len(pods) + _SPARE_STEPS:
                break
            with state.trial():
                placer.bind(pods[first], name, state)
                if (rest := place_from(first + 1)) is not None:
                    return [name, *rest]
        return None

    def candidates(pod: Pod, unplaced: np.ndarray) -> Iterator[str]:
        """Yield the nodes that fit the pod, fullest first. Of equal nodes only one is tried."""
        nodes, free = state.nodes, _free(state)
        # A gap that even the smallest pod doesn't fit is lost.
        open_still = usable & (free >= unplaced.min(axis=0)[:, None]).all(axis=0)
        if (free[:, open_still].sum(axis=1) < unplaced.sum(axis=0)).any():
            return
        feasible = placer.try_place(pod, state).feasible & open_still
        room, zones, seen = (free / whole[:, None]).sum(axis=0), nodes.domains(ZONE).code, set()
        for at in sorted(feasible.nonzero()[0].tolist(), key=room.__getitem__):
            if (kind := (zones[at], *free[:, at])) not in seen:
                seen.add(kind)
                yield nodes.names[at]

    return place_from(0)


def _asked(pod: Pod) -> np.ndarray:
    return np.array([pod.shape.requests.get(name, 0) for name in _RESOURCES])


def _free(state: ClusterState) -> np.ndarray:
    used = state.occupancy.requested
    return np.array([state.nodes.allocatable(name) - used[name] for name in _RESOURCES])
