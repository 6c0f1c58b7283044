"""The filters that need only a node's name, cordon, ports or declared features."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product

import numpy as np

from restow._cluster.columns import Mask, NodeColumns
from restow._cluster.placement import Taint, Toleration, tolerated
from restow._cluster.shape import ANY_ADDRESS, HostPort
from restow._cluster.versions import Since
from restow._scheduler_model.framework import Attempt, Check, Plugin

_CORDON = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")


@lru_cache(maxsize=64)
def _tolerates_cordon(tolerations: tuple[Toleration, ...]) -> bool:
    return tolerated(_CORDON, tolerations)


class NodeUnschedulable(Plugin):
    """Keep a pod off cordoned nodes, unless it tolerates the cordon's taint."""

    def filter(self, attempt: Attempt) -> Iterator[Check]:
        if not _tolerates_cordon(attempt.shape.tolerations):
            yield Check(~attempt.nodes.unschedulable, "node(s) were unschedulable")


class NodeName(Plugin):
    """Keep a pod that sets `nodeName` to that node."""

    def filter(self, attempt: Attempt) -> Iterator[Check]:
        if name := attempt.pod.node:
            yield Check(attempt.nodes.named([name]), "node(s) didn't match the requested node name")


_PORT_TAKEN = "node(s) didn't have free ports for the requested pod ports"


class NodePorts(Plugin):
    """Keep a pod off nodes where one of its host ports is taken."""

    idle_at = ("preFilter",)

    def filter(self, attempt: Attempt) -> Iterator[Check]:
        holder_kinds = (False, True) if attempt.state.version >= Since.SIDECAR_PORTS else (False,)
        for port in attempt.shape.host_ports:
            if port.of_sidecar not in holder_kinds:
                continue
            rivals = ("",) if port.address == ANY_ADDRESS else (port.address, ANY_ADDRESS)
            for address, of_sidecar in product(rivals, holder_kinds):
                taken = HostPort(port.protocol, port.port, address, of_sidecar)
                holders = attempt.state.count(taken, terminating=True)
                yield Check(holders == 0, _PORT_TAKEN, resolvable=True)


class NodeDeclaredFeatures(Plugin):
    """Keep a pod off nodes whose kubelet doesn't declare a feature that the pod needs."""

    idle_at = ("preFilter",)

    def filter(self, attempt: Attempt) -> Iterator[Check]:
        nodes, needed, version = attempt.nodes, attempt.shape.needed_features, attempt.state.version
        if not needed or version < Since.DECLARED_FEATURES:
            return
        for names, passes in nodes.cached(("features", needed), lambda: _lacking(nodes, needed)):
            named = f"node declared features check failed - unsatisfied requirements: {names}"
            unnamed = "node(s) didn't match Pod's required features"
            yield Check(passes, named if version < Since.MISSING_FEATURES_UNNAMED else unnamed)


def _lacking(nodes: NodeColumns, needed: tuple[str, ...]) -> list[tuple[str, Mask]]:
    """Pair each list of features that some node lacks with the mask of all the other nodes."""
    lacks = [
        ", ".join(it for it in needed if it not in node.declared_features) for node in nodes.records
    ]
    return [(names, np.array(lacks) != names) for names in sorted(set(lacks) - {""})]


def untainted(nodes: NodeColumns, tolerations: tuple[Toleration, ...]) -> Mask:
    """Mark the nodes whose hard taints, and cordon if they have one, are tolerated."""
    tolerating = nodes.tolerated_by(tolerations)
    return tolerating if _tolerates_cordon(tolerations) else tolerating & ~nodes.unschedulable


def open_to(nodes: NodeColumns, tolerations: tuple[Toleration, ...]) -> Mask:
    """Mark the `untainted` nodes, ignoring Restow's own fences, which are temporary."""
    return untainted(nodes.unfenced, tolerations)
