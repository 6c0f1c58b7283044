"""Plugins that Kubernetes has removed, and that a legacy Policy or an old profile may name."""

from collections.abc import Iterator, Mapping

import msgspec
import numpy as np
from msgspec import field
from numpy.typing import NDArray

from restow._cluster import wire
from restow._cluster.columns import Mask, NodeColumns, Vector
from restow._cluster.placement import PodMatch
from restow._cluster.selectors import Selector
from restow._config.problems import Problem
from restow._scheduler_model.framework import MAX_SCORE, Attempt, Check, Plugin, zeros
from restow._scheduler_model.plugins.pod_topology_spread import default_selector
from restow._scheduler_model.sampling import zone_of


class NodeLabel(Plugin):
    """Requires or prefers nodes that have, or lack, some labels. It was removed in 1.23."""

    present_labels: list[str] = field(default_factory=list)
    absent_labels: list[str] = field(default_factory=list)
    present_labels_preference: list[str] = field(default_factory=list)
    absent_labels_preference: list[str] = field(default_factory=list)

    def problems(self) -> Iterator[Problem]:
        required = self.present_labels, self.absent_labels
        preferred = self.present_labels_preference, self.absent_labels_preference
        pairs = {"absentLabels": required, "absentLabelsPreference": preferred}
        for key, (present, absent) in pairs.items():
            for label in sorted(set(present) & set(absent)):
                yield Problem(key, f"{label} can't be both present and absent")

    def filter(self, attempt: Attempt) -> Iterator[Check]:
        for passes in _meeting(attempt.nodes, self.present_labels, self.absent_labels):
            yield Check(passes, "node(s) didn't have the requested labels")

    def score(self, attempt: Attempt, feasible: Mask) -> Vector:
        met = _meeting(attempt.nodes, self.present_labels_preference, self.absent_labels_preference)
        return MAX_SCORE * sum(met, zeros(attempt.nodes)) // max(len(met), 1)


def _meeting(nodes: NodeColumns, present: list[str], absent: list[str]) -> list[Mask]:
    having = [nodes.domains(label).labelled for label in present]
    return having + [~nodes.domains(label).labelled for label in absent]


class _Signature(wire.Wire):
    pod_controller: wire.Owner | None = None


class _AvoidEntry(wire.Wire):
    pod_signature: _Signature = field(default_factory=_Signature)


class _Annotation(wire.Wire):
    prefer_avoid_pods: list[_AvoidEntry] | None = None


class NodePreferAvoidPods(Plugin):
    """Avoids nodes whose annotation names the pod's controller. It was removed in 1.23."""

    def score(self, attempt: Attempt, feasible: Mask) -> Vector:
        nodes, owner = attempt.nodes, attempt.shape.controller
        scores = zeros(nodes) + MAX_SCORE
        if owner and owner.kind in ("ReplicationController", "ReplicaSet"):
            avoiding = nodes.cached("shunned controllers", lambda: _avoiding_nodes(nodes))
            scores[avoiding.get((owner.kind, owner.uid), [])] = 0
        return scores


def _avoiding_nodes(nodes: NodeColumns) -> dict[tuple[str, str], list[int]]:
    """Map a controller's kind and UID to the nodes whose annotation names it."""
    found: dict[tuple[str, str], list[int]] = {}
    for at, node in enumerate(nodes.records):
        try:
            written = msgspec.json.decode(node.prefer_avoid_pods or "{}", type=_Annotation)
        except (msgspec.DecodeError, RecursionError):
            continue
        for entry in written.prefer_avoid_pods or ():
            if owner := entry.pod_signature.pod_controller:
                found.setdefault((owner.kind, owner.uid), []).append(at)
    return found


_ZONE_SHARE = 2 / 3
_NODE_SHARE = 1 - _ZONE_SHARE


class SelectorSpread(Plugin):
    """Prefers nodes and zones with few of the pod's siblings. It was last in 1.28."""

    idle_at = ("preScore",)

    def score(self, attempt: Attempt, feasible: Mask) -> Vector:
        nodes, counts = attempt.nodes, zeros(attempt.nodes)
        if attempt.shape.spread:
            return counts
        if (selector := default_selector(attempt.state, attempt.shape)).requirements:
            siblings = PodMatch(selector, (attempt.shape.namespace,))
            counts = attempt.state.count(siblings, terminating=False) * feasible
        zones = nodes.cached("zone codes", lambda: _zone_codes(nodes))
        by_zone = np.bincount(zones, counts * (zones > 0)).astype(np.float64)
        own = _emptiness(counts.astype(np.float64))
        blended = np.add(own * _NODE_SHARE, _ZONE_SHARE * _emptiness(by_zone)[zones])
        return np.where(zones > 0, blended, own).astype(np.int64)


def _emptiness(counts: NDArray[np.float64]) -> NDArray[np.float64]:
    most = max(float(counts.max()), 1)
    return MAX_SCORE * ((most - counts) / most)


def _zone_codes(nodes: NodeColumns) -> Vector:
    """Number each node's zone from 1. A node without a zone gets 0."""
    codes: dict[tuple[str, ...], int] = {("", ""): 0}
    return np.array([codes.setdefault(zone_of(node), len(codes)) for node in nodes.records])


class ServiceAffinity(Plugin):
    """Keeps a Service's pods together, or apart, by node label. It was removed in 1.23."""

    affinity_labels: list[str] = field(default_factory=list)
    anti_affinity_labels_preference: list[str] = field(default_factory=list)

    idle_at = ("preFilter",)

    def filter(self, attempt: Attempt) -> Iterator[Check]:
        if not self.affinity_labels:
            return
        selected = attempt.shape.node_rule.selector.requirements
        known = {**_peers_node_labels(attempt), **{each.key: each.values[0] for each in selected}}
        wanted = {label: known[label] for label in self.affinity_labels if label in known}
        passes = attempt.nodes.selected(Selector.equal_to(wanted))
        yield Check(passes, "node(s) didn't match service affinity", resolvable=True)

    def score(self, attempt: Attempt, feasible: Mask) -> Vector:
        counts, labels = zeros(attempt.nodes), self.anti_affinity_labels_preference
        if services := attempt.state.services_of(attempt.shape):
            peers = PodMatch(services[0].selector, (attempt.shape.namespace,))
            counts = attempt.state.count(peers, terminating=False) * feasible
        scores, total = np.zeros(len(counts)), max(int(counts.sum()), 1)
        for domains in map(attempt.nodes.domains, labels):
            elsewhere = total - domains.total(counts)[domains.code]
            scores += MAX_SCORE * (elsewhere / total) / len(labels) * domains.labelled
        return scores.astype(np.int64)


def _peers_node_labels(attempt: Attempt) -> Mapping[str, str]:
    """Return the labels of the first node with a peer of the pod, if the pod has a Service."""
    if not attempt.state.services_of(attempt.shape):
        return {}
    peers = PodMatch(Selector.equal_to(attempt.shape.labels), (attempt.shape.namespace,))
    hosts = attempt.state.count(peers, terminating=True).nonzero()[0]
    return attempt.nodes.records[int(hosts[0])].labels if len(hosts) else {}
