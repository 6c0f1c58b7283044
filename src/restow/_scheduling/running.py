"""Scores that depend on a node's pods, kept current by scoring again only the changed nodes."""

from collections import OrderedDict
from collections.abc import Callable, Hashable

import numpy as np

from restow._cluster.columns import Vector
from restow._scheduling.framework import Attempt

# Some nodes, or all of them.
Where = Vector | slice

_KEPT = 96
_EVERY_NODE = slice(None)


def running_score(attempt: Attempt, key: Hashable, compute: Callable[[Where], Vector]) -> Vector:
    """`compute` must give each node a value that depends on that node's own pods alone."""
    occupancy = attempt.state.occupancy
    known: OrderedDict[Hashable, tuple[Vector, int]] = attempt.nodes.cached("running", OrderedDict)
    scores, revision = known.pop(key, (None, 0))
    few = scores is not None and 16 * (occupancy.revision - revision) <= len(scores)
    missed = occupancy.changes_since(revision) if few else None
    if scores is None or missed is None:
        scores = compute(_EVERY_NODE)
    elif changed := [change.node for change in missed if change.present]:
        where = np.array(changed)
        scores[where] = compute(where)
    known[key] = scores, occupancy.revision
    if len(known) > _KEPT:
        known.popitem(last=False)
    return scores
