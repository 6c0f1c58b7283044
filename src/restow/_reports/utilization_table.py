"""Utilization before and after: a row for each node, or for many nodes a histogram."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from restow._base.phrases import count
from restow._cluster.quantity import PODS
from restow._planning.plan import Plan
from restow._reports import utilization
from restow._reports.spans import Span, Style, Text
from restow._reports.tables import Column, print_table
from restow._reports.terminal import Terminal
from restow._reports.utilization import Meter
from restow._strategies.gauge import Band, Percents

_MOST_NODES = 30
_STEP_PERCENT = 10
_ARROW = Span(" → ", Style.QUIET)


def print_utilization(terminal: Terminal, plan: Plan, changes: Mapping[str, str]) -> None:
    if not len(plan.nodes):
        return
    meters = utilization.meters(plan)
    if len(plan.nodes) <= _MOST_NODES:
        terminal.heading("Utilization", "share of each node that is requested, before → after")
        _print_nodes(terminal, plan, [each for each in meters if each.resource != PODS], changes)
    else:
        terminal.heading("Utilization", "nodes by the share that is requested, before → after")
        _print_histogram(terminal, meters)
    for band in plan.bands:
        terminal.say(*_describe(band), indent=2, hang=2)


def _print_nodes(
    terminal: Terminal, plan: Plan, meters: list[Meter], changes: Mapping[str, str]
) -> None:
    names, zones = plan.nodes.names, utilization.zones(plan)
    conditions = utilization.conditions(plan, changes)
    pods_before, pods_after = utilization.pod_counts(plan)
    digits = len(str(max(pods_before.max(), pods_after.max())))
    length = _bar_length(terminal, max(map(len, names)) + 40, len(meters))
    columns = [Column("NODE"), Column("ZONE", spare=2)]
    for at, meter in enumerate(meters):
        columns += [Column(meter.title.upper(), spare=3 + at), Column()]
        if not length or (at and terminal.width < 78):
            columns[-2:] = Column(), Column(meter.title.upper())
    columns += [Column("PODS", spare=1), Column()]

    def row(at: int) -> Iterator[Text]:
        yield names[at]
        yield Span(zones[at], Style.QUIET)
        for meter, column in zip(meters, columns[2::2], strict=False):
            before, after = meter.before[at], meter.after[at]
            yield _bar(before, after, 100, length) if column.title else ""
            yield _change(_percent(before, meter), _percent(after, meter))
        yield _change(Span(f"{pods_before[at]:{digits}}"), Span(f"{pods_after[at]:{digits}}"))
        yield Span(conditions[at], Style.NOTE)

    order = sorted(range(len(names)), key=zones.__getitem__)
    print_table(terminal, columns, (list(row(at)) for at in order))


def _print_histogram(terminal: Terminal, meters: list[Meter]) -> None:
    counts = [(_histogram(meter.before), _histogram(meter.after)) for meter in meters]
    most = max(max(*before, *after) for before, after in counts)
    digits = len(f"{most:,}")
    length = _bar_length(terminal, 12 + 2 * len(meters), len(meters))
    columns = [Column("", right=True)]
    for meter in meters:
        title = meter.title.upper()
        columns += [Column(title), Column()] if length else [Column(), Column(title)]

    def row(step: int) -> Iterator[Text]:
        yield f"{step * _STEP_PERCENT}-{(step + 1) * _STEP_PERCENT}%"
        for before, after in counts:
            yield _bar(before[step], after[step], most, length, track=" ")
            yield _change(Span(f"{before[step]:{digits},}"), Span(f"{after[step]:{digits},}"))

    used = [step for pair in counts for side in pair for step, nodes in enumerate(side) if nodes]
    steps = range(max(used, default=0), min(used, default=0) - 1, -1)
    print_table(terminal, columns, (list(row(step)) for step in steps))


def _histogram(percents: Percents) -> list[int]:
    """A node right on an edge counts below it, as it does for a threshold."""
    steps = np.ceil(percents[~np.isnan(percents)] / _STEP_PERCENT).astype(np.int64) - 1
    last = 100 // _STEP_PERCENT - 1
    return [int(each) for each in np.bincount(steps.clip(0, last), minlength=last + 1)]


def _bar_length(terminal: Terminal, taken: int, bars: int) -> int:
    """0 where there is no room for a bar worth drawing."""
    room = (terminal.width - taken) // bars - 13
    return 20 if room >= 26 else 10 if room >= 0 else 0


def _bar(before: float, after: float, full: float, length: int, track: str = "·") -> Text:
    """What stays, then what leaves (-) or arrives (+), as in a diffstat."""
    if math.isnan(before) or math.isnan(after) or not full:
        return ""
    old, new = (min(round(each / full * length), length) for each in (before, after))
    return [
        Span("■" * min(old, new), Style.NAME),
        Span("-" * (old - new), Style.NOTE),
        Span("+" * (new - old), Style.GOOD),
        Span(track * (length - max(old, new)), Style.QUIET),
    ]


def _percent(percent: float, meter: Meter) -> Span:
    if math.isnan(percent):
        return Span("   -", Style.QUIET)
    over = meter.target is not None and percent > meter.target
    return Span(f"{percent:3.0f}%", Style.BAD if over else Style.PLAIN)


def _change(before: Span, after: Span) -> Text:
    return before if before.text == after.text else [before, _ARROW, after]


def _describe(band: Band) -> Iterator[Span]:
    tallies = (f"{side} {was:,} → {now:,}" for side, was, now in utilization.tallies(band))
    judged = "" if band.judged.all() else f" of {count(int(band.judged.sum()), 'node')}"
    text = f"{band.strategy} ({utilization.describe_thresholds(band)}): {', '.join(tallies)}"
    yield Span(text + judged, Style.QUIET)
