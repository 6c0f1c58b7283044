"""Measure and draw how full the nodes are before and after a plan: in rows, or as a histogram."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from restow._base.phrases import count
from restow._cluster.columns import Mask, NodeColumns, Vector
from restow._cluster.placement import ZONE
from restow._cluster.quantity import CPU, MEMORY, PODS
from restow._planning.plan import Plan
from restow._reports.tables import Column, print_table
from restow._reports.terminal import Span, Style, Terminal, Text
from restow._strategies.framework.proposals import Band, Percents

_MOST_NODES = 30
_STEP_PERCENT = 10
_ARROW = Span(" → ", Style.QUIET)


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
    """Build the meters for cpu, memory and any resource with a threshold, or for `every` one."""
    by_requests = [band for band in plan.bands if band.measure != "load"]
    judged = {resource for band in by_requests for resource in thresholded_resources(band)}
    if every:
        judged |= {*plan.before, *plan.after} - {PODS}
    meters = []
    for name in dict.fromkeys((CPU, MEMORY, *sorted(judged))):
        before, after = _percent(plan, plan.before, name), _percent(plan, plan.after, name)
        meters.append(NodeMeter(name, "requests", before, after, *_thresholds(by_requests, name)))
    for band in [band for band in plan.bands if band.measure == "load"][:1]:
        for name in thresholded_resources(band):
            if name != PODS and name in band.percent:
                before, after = band.percent[name], band.percent_after[name]
                meters.append(NodeMeter(name, "load", before, after, *_thresholds([band], name)))
    return meters


def thresholded_resources(band: Band) -> list[str]:
    """List the resources that have a threshold. 100% means that the policy set none."""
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


def pod_counts(plan: Plan) -> tuple[Vector, Vector]:
    none = np.zeros(len(plan.nodes), dtype=np.int64)
    return plan.before.get(PODS, none), plan.after.get(PODS, none)


def node_conditions(plan: Plan, changes: Mapping[str, str]) -> list[str]:
    """Return a tag for each node, such as `cordoned` or `emptied`, or "" for an ordinary one."""
    changes = {**{each.node: "emptied" for each in plan.emptied}, **changes}
    words = []
    for node, closed in zip(plan.nodes.records, plan.nodes.closed, strict=True):
        facts = {"not ready": not node.ready, "cordoned": node.unschedulable, "fenced": closed}
        facts["tainted"] = any(taint.effect != "PreferNoSchedule" for taint in node.taints)
        words.append(changes.get(node.name) or next(filter(facts.get, facts), ""))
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


def print_utilization(terminal: Terminal, plan: Plan, changes: Mapping[str, str]) -> None:
    if not len(plan.nodes):
        return
    meters = node_meters(plan)
    taken = "requested or used" if meters[-1].measure == "load" else "requested"
    if len(plan.nodes) <= _MOST_NODES:
        terminal.heading("Utilization", f"share of each node that is {taken}, before → after")
        _print_nodes(terminal, plan, [each for each in meters if each.resource != PODS], changes)
    else:
        terminal.heading("Utilization", f"nodes by the share that is {taken}, before → after")
        _print_histogram(terminal, meters)
    for band in plan.bands:
        counts = (f"{side} {a.sum():,} → {b.sum():,}" for side, a, b in sides(band, plan.nodes))
        judged = "" if band.judged.all() else f" of {count(int(band.judged.sum()), 'node')}"
        text = f"{band.strategy} ({describe_thresholds(band)}): {', '.join(counts)}{judged}"
        terminal.say(Span(text, Style.QUIET), indent=2, hang=2)


def _print_nodes(
    terminal: Terminal, plan: Plan, meters: list[NodeMeter], changes: Mapping[str, str]
) -> None:
    names, zones = plan.nodes.names, [it.labels.get(ZONE, "") for it in plan.nodes.records]
    conditions = node_conditions(plan, changes)
    pods_before, pods_after = pod_counts(plan)
    digits = len(str(max(pods_before.max(), pods_after.max())))
    taken = max(map(len, names)) + max(map(len, conditions)) + 2 * digits + 9
    length = _bar_length(terminal.width - taken, len(meters), len("100 → 100%"))

    def row(at: int) -> Iterator[Text]:
        yield names[at]
        yield Span(zones[at], Style.QUIET)
        for meter in meters:
            before, after = meter.before[at], meter.after[at]
            figures = _change(_percent_span(before, meter), _percent_span(after, meter))
            yield [*_bar(before, after, 100, length), *figures, "" if math.isnan(after) else "%"]
        yield _change(Span(f"{pods_before[at]:{digits}}"), Span(f"{pods_after[at]:{digits}}"))
        yield Span(conditions[at], Style.NOTE)

    gauges = (Column(meter.title.upper()) for meter in meters)
    columns = [Column("NODE"), Column("ZONE", spare=2), *gauges, Column("PODS", spare=1), Column()]
    order = sorted(range(len(names)), key=zones.__getitem__)
    print_table(terminal, columns, (list(row(at)) for at in order))


def _print_histogram(terminal: Terminal, meters: list[NodeMeter]) -> None:
    counts = [(_histogram(meter.before), _histogram(meter.after)) for meter in meters]
    most = max(max(*before, *after) for before, after in counts)
    digits = len(f"{most:,}")
    length = _bar_length(terminal.width - len("  90-100%"), len(meters), 2 * digits + 3)

    def row(step: int) -> Iterator[Text]:
        yield f"{step * _STEP_PERCENT}-{(step + 1) * _STEP_PERCENT}%"
        for before, after in ((each[step] for each in pair) for pair in counts):
            figures = _change(Span(f"{before:{digits},}"), Span(f"{after:{digits},}"))
            yield [*_bar(before, after, most, length), *figures]

    used = [step for pair in counts for side in pair for step, nodes in enumerate(side) if nodes]
    steps = range(max(used, default=0), min(used, default=0) - 1, -1)
    columns = [Column(right=True), *(Column(meter.title.upper()) for meter in meters)]
    print_table(terminal, columns, (list(row(step)) for step in steps))


def _histogram(percents: Percents) -> list[int]:
    """Count nodes by step. A node right on an edge counts below it, as for a threshold."""
    steps = np.ceil(percents[~np.isnan(percents)] / _STEP_PERCENT).astype(np.int64) - 1
    last = 100 // _STEP_PERCENT - 1
    return [int(each) for each in np.bincount(steps.clip(0, last), minlength=last + 1)]


def _bar_length(width: int, bars: int, figures: int) -> int:
    """Choose the length of a bar: 0 where there is no room for a bar worth drawing."""
    room = width // bars - figures - 3
    return 20 if room >= 28 else 10 if room >= 10 else 5 if room >= 5 else 0


def _bar(before: float, after: float, full: float, length: int) -> list[Span]:
    """Draw what stays, then what leaves (-) or arrives (+), as in a diffstat."""
    shares = (0.0 if math.isnan(each) or not full else each / full for each in (before, after))
    old, new = (min(round(share * length), length) for share in shares)
    return [
        Span("■" * min(old, new), Style.NAME),
        Span("-" * (old - new), Style.NOTE),
        Span("+" * (new - old), Style.GOOD),
        Span("·" * (length - max(old, new)), Style.QUIET),
        Span(" " if length else ""),
    ]


def _percent_span(percent: float, meter: NodeMeter) -> Span:
    if math.isnan(percent):
        return Span("  ?", Style.QUIET)
    over = meter.target is not None and percent > meter.target
    return Span(f"{math.floor(percent + 0.5):3}", Style.BAD if over else Style.PLAIN)


def _change(before: Span, after: Span) -> list[Span]:
    """Write `before → after`, or only the latter, aligned, if nothing changes."""
    if before.text == after.text:
        return [Span(" " * (len(before.text) + len(_ARROW.text))), after]
    return [before, _ARROW, after]


def describe_thresholds(band: Band) -> str:
    """Write the thresholds as in `cpu 20-50%, memory 30-60%`."""

    def span(resource: str) -> str:
        ends = (limits[resource] for limits in (band.low, band.target) if resource in limits)
        return "-".join(f"{end:.3g}" for end in ends)

    return ", ".join(
        f"{resource} {span(resource)}{'' if resource in band.counted else '%'}"
        for resource in thresholded_resources(band)
    )
