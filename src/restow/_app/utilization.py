"""How full each node is before and after a plan, and on which side of the thresholds."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from restow._cluster.columns import Mask, NodeColumns, Vector
from restow._cluster.placement import ZONE
from restow._cluster.quantity import CPU, MEMORY, PODS
from restow._planning.plan import Plan
from restow._strategies.framework.proposals import Band, Percents


@dataclass(frozen=True, slots=True)
class NodeMeter:
    """One resource on every node, in percent of allocatable. NaN where it is not known."""

    resource: str
    measure: str  # "requests" or "load"
    before: Percents
    after: Percents
    low: float | None
    target: float | None

    @property
    def title(self) -> str:
        return f"{self.resource} load" if self.measure == "load" else self.resource


def node_meters(plan: Plan, *, every: bool = False) -> list[NodeMeter]:
    """Measure requests, then load: of cpu, memory and what has a threshold, or `every` resource."""
    by_requests = [band for band in plan.bands if band.measure != "load"]
    judged = {resource for band in by_requests for resource in thresholded_resources(band)}
    if every:
        judged |= {*plan.before, *plan.after} - {PODS}
    found = [
        NodeMeter(
            resource,
            "requests",
            _percent(plan, plan.before, resource),
            _percent(plan, plan.after, resource),
            *_thresholds(by_requests, resource),
        )
        for resource in dict.fromkeys((CPU, MEMORY, *sorted(judged)))
    ]
    for band in [band for band in plan.bands if band.measure == "load"][:1]:
        found += [
            NodeMeter(
                name,
                "load",
                band.percent[name],
                band.percent_after[name],
                *_thresholds([band], name),
            )
            for name in thresholded_resources(band)
            if name != PODS and name in band.percent
        ]
    return found


def thresholded_resources(band: Band) -> list[str]:
    """The resources with a threshold. One that a policy leaves out stands at 100%."""
    names = {**band.low, **band.target}
    below_full = (n for n in names if min(band.low.get(n, 100), band.target.get(n, 100)) < 100)
    return sorted({*below_full, *(names.keys() & band.counted)})


def sides(band: Band, nodes: NodeColumns) -> list[tuple[str, Mask, Mask]]:
    """Which nodes are `over` and `under` the thresholds, before and after the moves."""
    # A cordoned node is no use to a strategy that fills nodes, but one that packs may empty it.
    under = band.judged & (~nodes.unschedulable if band.target else nodes.everywhere)
    over = np.zeros_like(band.judged)
    for resource, percent in band.percent_after.items():
        under &= percent <= band.low.get(resource, np.inf)
        over |= percent > band.target.get(resource, np.inf)
    above = [("over", band.over, over & band.judged)] if band.target else []
    return [*above, ("under", band.under, under)]


def node_zones(plan: Plan) -> list[str]:
    return [node.labels.get(ZONE, "") for node in plan.nodes.records]


def pod_counts(plan: Plan) -> tuple[Vector, Vector]:
    none = np.zeros(len(plan.nodes), dtype=np.int64)
    return plan.before.get(PODS, none), plan.after.get(PODS, none)


def node_conditions(plan: Plan, changes: Mapping[str, str]) -> list[str]:
    """For each node, the one word that most sets it apart, or none."""
    words = [""] * len(plan.nodes)
    changes = {**{each.node: "emptied" for each in plan.emptied}, **changes}
    for at, node in enumerate(plan.nodes.records):
        if node.name in changes:
            words[at] = changes[node.name]
        elif not node.ready:
            words[at] = "not ready"
        elif node.unschedulable:
            words[at] = "cordoned"
        elif plan.nodes.closed[at]:
            words[at] = "fenced"
        elif any(taint.effect != "PreferNoSchedule" for taint in node.taints):
            words[at] = "tainted"
    return words


def _percent(plan: Plan, requests: Mapping[str, Vector], resource: str) -> Percents:
    room = plan.nodes.allocatable(resource)
    percent = np.full(len(room), np.nan)
    np.divide(100.0 * requests.get(resource, 0 * room), room, out=percent, where=room > 0)
    return percent


def _thresholds(bands: list[Band], resource: str) -> tuple[float | None, float | None]:
    for band in bands:
        if resource in thresholded_resources(band):
            return band.low.get(resource), band.target.get(resource)
    return None, None
