"""One topology spread constraint, counted as kube-scheduler counts it."""

from dataclasses import dataclass

import numpy as np

from restow._cluster.columns import Mask, Vector
from restow._cluster.placement import Spread
from restow._cluster.shape import Shape
from restow._scheduler_model.plugins.pod_topology_spread import eligible_nodes
from restow._strategies.framework.view import View


@dataclass(frozen=True, slots=True)
class Skew:
    """Holds a constraint's pod counts at one moment. `counts` is indexed by domain code."""

    constraint: Spread
    eligible: Mask
    code: Vector
    counts: Vector
    domains: Mask
    fewest: int
    most: int

    @classmethod
    def of(cls, view: View, shape: Shape, constraint: Spread) -> "Skew":
        nodes = view.state.nodes.unfenced
        by_label = nodes.domains(constraint.topology_key)
        eligible = eligible_nodes(nodes, shape, constraint)
        on_node = view.state.count(constraint.counted(shape.namespace), terminating=False)
        counts = by_label.total(on_node * eligible)
        keys = tuple(each.topology_key for each in shape.spread if each.hard == constraint.hard)
        rules = (shape.node_rule, shape.tolerations, constraint.honors_affinity)
        listed = nodes.cached(
            ("listed domains", view.node_selector, constraint.topology_key, keys, *rules,
             constraint.honors_taints),
            lambda: by_label.present(eligible & view.listed),
        )  # fmt: skip
        domains = listed | (counts > 0)
        sizes = counts[domains]
        fewest = int(sizes.min()) if len(sizes) >= constraint.min_domains else 0
        return cls(constraint, eligible, by_label.code, counts, domains, fewest, int(counts.max()))

    @property
    def broken(self) -> bool:
        return self.most - self.fewest > self.constraint.max_skew

    def size_at(self, nodes: Vector) -> Vector:
        """Return, for each of these nodes, how many pods its domain holds."""
        return self.counts.take(self.code[nodes]) * self.eligible.take(nodes)

    def improved_from(self, source: int) -> Mask:
        """Return the nodes whose domain, with one more pod, holds fewer than the source's."""
        emptier: Mask = self.counts + 1 < self.counts[self.code[source]]
        return self.eligible & emptier.take(self.code)

    def worsened_from(self, source: int) -> Mask:
        """Return the nodes where a pod from `source` would break the constraint, or worsen it."""
        own, counted = self.code[source], bool(self.eligible[source])
        left = self.counts.copy()
        left[own] -= counted
        sizes = left[self.domains]
        fewest, lowest = np.zeros_like(left), 0
        if len(sizes) >= self.constraint.min_domains:
            lowest = int(sizes.min())
            fewest += lowest
            if np.count_nonzero(sizes == lowest) == 1:
                fewest += left == lowest
        skew = np.maximum(left + 1, left.max()) - fewest
        # Skew can stay flat while a full domain gains from a less full one.
        uphill = (left >= self.counts[own]) & counted
        worse = (skew > self.constraint.max_skew) & ((skew > self.most - self.fewest) | uphill)
        # On a node that the constraint ignores, the pod only leaves the count.
        missed = int(left.max()) - lowest > max(self.constraint.max_skew, self.most - self.fewest)
        return np.where(self.eligible, worse.take(self.code), missed)
