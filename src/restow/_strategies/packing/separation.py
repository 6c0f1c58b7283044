"""Keep each workload of a packing in two zones, or on two nodes, without asking the planner.

Two of a workload's pods are enough to show that it is apart. So only those two are confined, each
by a rule that stays true wherever a later exchange puts the other pods.
"""

from collections.abc import Sequence

import numpy as np

from restow._cluster.columns import Domains, Mask, NodeColumns, Vector
from restow._cluster.placement import ZONE
from restow._cluster.pod import Pod
from restow._strategies.packing.assignment import Confinement, Replicas


def replicas_apart(nodes: NodeColumns, pods: Sequence[Pod]) -> Replicas | None:
    """Describe a workload by zone or else by node, or return None if it is all on one node."""
    homes = {pod: nodes.index[pod.node] for pod in pods}
    zones = nodes.cached("zone codes", lambda: _codes(nodes.domains(ZONE)))
    for code in (zones, nodes.cached("host codes", lambda: np.arange(len(nodes)))):
        if len({code.item(at) for at in homes.values()} - {-1}) > 1:
            return Replicas(homes, code)
    return None


def _codes(domains: Domains) -> Vector:
    return np.where(domains.labelled, domains.code, -1)


class Separation:
    """Follows one packing. The caller may add nodes to `stays` as it goes."""

    def __init__(self, stays: Mask) -> None:
        self._stays = stays
        self._placed: set[Pod] = set()
        self._first: dict[int, int] = {}  # by workload, the domain of its first confined pod
        self._apart: set[int] = set()

    def before(self, pod: Pod, replicas: Replicas) -> tuple[int | None, bool] | None:
        """Return the one domain that its workload holds so far, and whether this pod is its last.

        None means that the workload is apart already.
        """
        if (key := id(replicas)) in self._apart:
            return None
        held, is_last = {self._first.get(key, -1)}, True
        for each, at in replicas.homes.items():
            if self._stays[at]:
                held.add(replicas.code.item(at))
            elif each is not pod and each not in self._placed:
                is_last = False
        held.discard(-1)
        if len(held) > 1:
            self._apart.add(key)
            return None
        return next(iter(held), None), is_last

    def after(self, pod: Pod, replicas: Replicas, held: int | None, at: int) -> Confinement | None:
        """Note where a pod has been put, and return where it must remain, if that matters."""
        self._placed.add(pod)
        if (domain := replicas.code.item(at)) in (held, -1):
            return None
        if held is None:
            self._first[id(replicas)] = domain
            return Confinement(replicas.code, domain, inside=True)
        self._apart.add(id(replicas))
        return Confinement(replicas.code, held, inside=False)
