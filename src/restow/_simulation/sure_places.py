"""A cheap lower bound on the nodes that fit a replacement, which spares most simulations."""

import numpy as np
from msgspec.structs import replace

from restow._cluster.placement import HOSTNAME, TermKind
from restow._cluster.pod import Pod
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState
from restow._planning.landing.replacement import replacement_of
from restow._scheduler_model.devices.room import is_node_local
from restow._scheduler_model.placing import Placer
from restow._scheduler_model.plugins.pod_topology_spread import eligible_nodes
from restow._scheduler_model.profiles import Schedulers
from restow._scheduler_model.unknowns import why_unknown


class SurePlaces:
    """Caches its bounds by pod shape, so the state must be the same at every call."""

    def __init__(self, state: ClusterState, schedulers: Schedulers, now: float) -> None:
        self._state, self._placer, self._now = state, Placer(schedulers), now
        self._counts: dict[Shape, int] = {}

    def of(self, pod: Pod) -> int:
        """Count the nodes that surely fit this pod's replacement.

        Each other pod that is placed can use up at most one of them, so the replacement has room
        if fewer pods than this are placed with it. The count is 0 if a rule spans several nodes.
        """
        if pod.shape not in self._counts:
            self._counts[pod.shape] = self._count(replacement_of(pod, self._state, self._now))
        return self._counts[pod.shape]

    def _count(self, pod: Pod) -> int:
        state, shape = self._state, pod.shape
        hard = [each for each in shape.spread if each.hard]
        own = [term for term in shape.terms if term.kind is not TermKind.PREFERENCE]
        others = [
            t for t in state.cohorts.terms_matching(shape) if t.kind is TermKind.ANTI_AFFINITY
        ]
        reaches_far = any(
            t.kind is TermKind.AFFINITY or t.topology_key != HOSTNAME for t in own + others
        )
        reaches_far = reaches_far or not is_node_local(state, pod)
        if reaches_far or len(hard) > 1 or why_unknown(pod, state):
            return 0
        if not hard:
            return int(self._placer.try_place(pod, state).feasible.sum())
        # A spread always lets a pod into its emptiest domain, so every domain must have room.
        soft = tuple(each for each in shape.spread if not each.hard)
        unspread = replace(pod, shape=replace(shape, spread=soft))
        feasible = self._placer.try_place(unspread, state).feasible
        domains = state.nodes.domains(hard[0].topology_key)
        eligible = eligible_nodes(state.nodes, shape, hard[0])
        counts = domains.total((feasible & eligible).astype(np.int64))[domains.present(eligible)]
        return int(counts.min()) if len(counts) >= hard[0].min_domains else 0
