"""Tell without playing a step that a replacement is sure to find a node."""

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
    """Remembers its answers, so the state must be the same whenever it is asked."""

    def __init__(self, state: ClusterState, schedulers: Schedulers, now: float) -> None:
        self._state, self._placer, self._now = state, Placer(schedulers), now
        self._counts: dict[Shape, int] = {}

    def of(self, pod: Pod) -> int:
        """A lower bound on the nodes that take this pod's replacement, wherever other pods land.

        Each other pod that arrives can use up one of them at most. So a step with fewer arrivals
        than this need not be played. It is 0 where a rule reaches beyond one node.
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
        feasible = self._placer.try_place(
            replace(pod, shape=replace(shape, spread=soft)), state
        ).feasible
        domains = state.nodes.domains(hard[0].topology_key)
        eligible = eligible_nodes(state.nodes, shape, hard[0])
        counts = domains.total((feasible & eligible).astype(np.int64))[domains.present(eligible)]
        return int(counts.min()) if len(counts) >= hard[0].min_domains else 0
