"""The scheduler's verdict on one pod for every node, with kube-scheduler's reasons and scores."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from restow._cluster.columns import Mask, Vector


class FilterFailure(NamedTuple):
    """Holds the nodes that one plugin refuses for one reason."""

    plugin: str
    reason: str
    nodes: Mask


def summarize(node_count: int, reasons: Mapping[str, int]) -> str:
    """Write kube-scheduler's failure message. It sorts the reasons as text, so 10 precedes 2."""
    items = ", ".join(sorted(f"{count} {reason}" for reason, count in reasons.items() if count))
    return f"0/{node_count} nodes are available:{f' {items}.' if items else ''}"


@dataclass(slots=True)
class Judgement:
    """Holds the verdicts, as arrays by node. Scores are valid only where `feasible` is true."""

    feasible: Mask
    resolvable: Mask  # the nodes that fail, but where preemption might help
    refusals: list[FilterFailure]  # a node is listed only under the first plugin that fails it
    rejection: str = ""  # a PreFilter plugin's reason for refusing the pod altogether
    counted_nodes: Mask | None = None  # the nodes that the failure message counts, if not all
    scores: dict[str, Vector] = field(default_factory=dict)  # weighted; none for a skipped plugin

    @property
    def totals(self) -> Vector:
        return sum(self.scores.values(), np.zeros(len(self.feasible), dtype=np.int64))

    @property
    def within_reach(self) -> Mask:
        """The nodes that fit now, or might once other pods have freed their room and devices."""
        return self.feasible | self.resolvable | self.failed_by("DynamicResources")

    def failed_by(self, plugin: str) -> Mask:
        """Mark the nodes that this plugin's filter was the first to refuse."""
        own = (each.nodes for each in self.refusals if each.plugin == plugin and not self.rejection)
        return np.asarray(np.any([np.zeros_like(self.feasible), *own], axis=0))

    @property
    def failure_message(self) -> str:
        """kube-scheduler's FailedScheduling text without the PostFilter part; "" if a node fits."""
        if not len(self.feasible):
            return "no nodes available to schedule pods"
        if self.feasible.any():
            return ""
        if self.rejection:
            return f"0/{len(self.feasible)} nodes are available: {self.rejection}."
        return summarize(len(self.feasible), self.reason_counts(self.counted_nodes))

    def reason_counts(self, among: Mask | None = None) -> Counter[str]:
        counts: Counter[str] = Counter()
        for refusal in self.refusals:
            nodes = refusal.nodes if among is None else refusal.nodes & among
            counts[refusal.reason] += int(np.count_nonzero(nodes))
        return +counts

    def reasons(self, node: int) -> list[str]:
        return [refusal.reason for refusal in self.refusals if refusal.nodes[node]]

    def failed_plugin(self, node: int) -> str | None:
        return next((refusal.plugin for refusal in self.refusals if refusal.nodes[node]), None)

    def overrule(self, node: int, other: "Judgement") -> None:
        """Replace the verdict on one node with that of another judgement."""
        only = np.arange(len(self.feasible)) == node
        self.feasible = np.where(only, other.feasible, self.feasible)
        self.resolvable = np.where(only, other.resolvable, self.resolvable)
        self.refusals = [
            *(each._replace(nodes=each.nodes & ~only) for each in self.refusals),
            *(each._replace(nodes=only) for each in other.refusals if each.nodes[node]),
        ]
