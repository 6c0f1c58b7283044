"""TaintToleration: an untolerated hard taint rules a node out, and a soft one lowers its score."""

from collections.abc import Iterator

import numpy as np

from restow._cluster.columns import Mask, Vector
from restow._cluster.placement import HARD_EFFECTS, Taint, tolerated
from restow._cluster.versions import Since
from restow._scheduler_model.framework import MAX_SCORE, Attempt, Check, Plugin, zeros


class TaintToleration(Plugin):
    idle_at = ("preScore",)

    def filter(self, attempt: Attempt) -> Iterator[Check]:
        passes = attempt.nodes.tolerated_by(attempt.shape.tolerations)
        if attempt.explaining and attempt.state.version < Since.TAINT_UNNAMED:
            yield from _naming_taints(attempt, ~passes)
        else:
            yield Check(passes, "node(s) had untolerated taint(s)")

    def score(self, attempt: Attempt, feasible: Mask) -> Vector:
        nodes, tolerations = attempt.nodes, attempt.shape.tolerations

        def deters(taint: Taint) -> bool:
            return taint.effect == "PreferNoSchedule" and not tolerated(taint, tolerations)

        def count() -> Vector | None:
            counts = nodes.count_taints(deters, tolerations)
            return counts if counts.any() else None

        counts = nodes.cached_with_fences(("soft taints", tolerations), count)
        return zeros(nodes) if counts is None else counts

    def normalize(self, raw: Vector, lowest: Vector, highest: Vector) -> Vector:
        return MAX_SCORE - MAX_SCORE * raw // np.maximum(highest, 1)


def _naming_taints(attempt: Attempt, refused: Mask) -> Iterator[Check]:
    names: dict[str, list[str]] = {}
    for at in refused.nonzero()[0]:
        node = attempt.nodes.records[at]
        first = next(
            taint
            for taint in (*node.taints, *([node.fence_mark.taint] if node.fence_mark else ()))
            if taint.effect in HARD_EFFECTS and not tolerated(taint, attempt.shape.tolerations)
        )
        names.setdefault(f"{{{first.key}: {first.value}}}", []).append(node.name)
    for taint, tainted in names.items():
        yield Check(~attempt.nodes.named(tainted), f"node(s) had untolerated taint {taint}")
