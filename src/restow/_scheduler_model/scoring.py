"""Run a profile's score plugins, and normalise their raw scores over the nodes compared."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from restow._cluster.columns import Mask, Vector
from restow._scheduler_model.framework import IGNORED, Attempt, Plugin, zeros


class Scorer(NamedTuple):
    plugin: Plugin
    weight: int
    relative: bool  # a node's score depends on which nodes it is compared with

    def scaled(self, raw: Vector, lowest: Vector, highest: Vector) -> Vector:
        return self.weight * self.plugin.normalize(raw, lowest, highest)

    def among(self, raw: Vector) -> Vector:
        """The weighted scores of nodes that are all compared with each other."""
        if not self.relative:
            return self.weight * raw
        lowest, highest = raw[raw.argmin(), None], raw[raw.argmax(), None]  # quicker than `min`
        if lowest[0] != IGNORED:
            return self.scaled(raw, lowest, highest)
        scores, counted = np.zeros_like(raw), raw != IGNORED
        if counted.any():
            scores[counted] = self.among(raw[counted])
        return scores


@dataclass(frozen=True, slots=True)
class Scorers:
    pre_scorers: Sequence[Plugin]
    scorers: Sequence[Scorer]

    def raw(self, attempt: Attempt, feasible: Mask) -> Iterator[tuple[Scorer, Vector]]:
        for plugin in self.pre_scorers:
            plugin.pre_score(attempt, feasible)
        for scorer in self.scorers:
            raw = scorer.plugin.score(attempt, feasible)
            if raw is not None:
                yield scorer, raw

    def by_plugin(self, attempt: Attempt, feasible: Mask) -> dict[str, Vector]:
        """Weighted scores for every node, with all feasible nodes compared."""
        scores = {}
        for scorer, raw in self.raw(attempt, feasible):
            scores[scorer.plugin.name] = spread_out = np.zeros(len(feasible), dtype=np.int64)
            spread_out[feasible] = scorer.among(raw[feasible])
        return scores

    def split(
        self, attempt: Attempt, feasible: Mask, nodes: Vector
    ) -> tuple[Vector, list[tuple[Scorer, Vector]]]:
        """Return, for `nodes`, the sum of the absolute scores, and the raw relative scores."""
        absolute = flat = zeros(attempt.nodes)
        relative = []
        for scorer, raw in self.raw(attempt, feasible):
            if raw is flat:
                continue
            if scorer.relative:
                relative.append((scorer, raw.take(nodes)))
            else:
                weighted = raw if scorer.weight == 1 else scorer.weight * raw
                absolute = weighted if absolute is flat else absolute + weighted
        return absolute.take(nodes), relative

    def best(self, attempt: Attempt, feasible: Mask) -> Vector:
        """The feasible nodes with the top total."""
        nodes = feasible.nonzero()[0]
        if len(nodes) < 2:
            return nodes
        totals, relative = self.split(attempt, feasible, nodes)
        for scorer, raw in relative:
            totals = totals + scorer.among(raw)
        best: Vector = nodes[totals == totals[totals.argmax()]]
        return best
