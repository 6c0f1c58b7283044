"""Find a node for each of a turn's pods, where the scheduler's own choices leave one without.

The scheduler spreads pods, which breaks the room up into gaps that are too small. This is
best-fit decreasing with backtracking, and it gives up after a fixed number of steps.
"""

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
        found = _Search(state, placer, [new[pod] for pod in order], usable, whole).place(0)
    return None if found is None else dict(zip(map(PodRef.of, order), found, strict=True))


class _Search:
    def __init__(
        self, state: ClusterState, placer: Placer, pods: list[Pod], usable: Mask, whole: np.ndarray
    ) -> None:
        self._state, self._placer, self._pods = state, placer, pods
        self._usable, self._whole = usable, whole
        self._asked = np.array([_asked(pod) for pod in pods])
        self._steps_left = len(pods) + _SPARE_STEPS

    def place(self, first: int) -> list[str] | None:
        """Return a node for each pod from this one on."""
        if first == len(self._pods):
            return []
        for name in self._candidates(first):
            if (steps := self._steps_left) <= 0:
                break
            self._steps_left = steps - 1
            with self._state.trial():
                self._placer.bind(self._pods[first], name, self._state)
                if (rest := self.place(first + 1)) is not None:
                    return [name, *rest]
        return None

    def _candidates(self, first: int) -> Iterator[str]:
        """Yield the nodes that take the pod, the fullest first, and one of each set of equals."""
        nodes, free, asked = self._state.nodes, _free(self._state), self._asked[first:]
        # A gap that even the smallest pod doesn't fit is lost.
        open_still = self._usable & (free >= asked.min(axis=0)[:, None]).all(axis=0)
        if (free[:, open_still].sum(axis=1) < asked.sum(axis=0)).any():
            return
        feasible = self._placer.try_place(self._pods[first], self._state).feasible & open_still
        room, zones, seen = (
            (free / self._whole[:, None]).sum(axis=0),
            nodes.domains(ZONE).code,
            set(),
        )
        for at in sorted(feasible.nonzero()[0].tolist(), key=room.__getitem__):
            if (kind := (zones[at], *free[:, at])) not in seen:
                seen.add(kind)
                yield nodes.names[at]


def _asked(pod: Pod) -> np.ndarray:
    return np.array([pod.shape.requests.get(name, 0) for name in _RESOURCES])


def _free(state: ClusterState) -> np.ndarray:
    used = state.occupancy.requested
    return np.array([state.nodes.allocatable(name) - used[name] for name in _RESOURCES])
