"""A plan or a simulation as one HTML page that needs no network.

The page carries its content as JSON and draws it a part at a time, which keeps it quick at
thousands of nodes. Its security policy lets nothing load and only its own script run.
"""

import base64
import hashlib
import html
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from importlib.resources import files
from string import Template

from restow._base.phrases import printable
from restow._cluster import neighbours
from restow._cluster.placement import ZONE
from restow._planning.plan import Plan
from restow._reports import utilization, words
from restow._reports.documents import Entry
from restow._reports.sections import Listing
from restow._strategies.framework.proposals import Percents


def render_page(
    verdict: str, subject: str, plan: Plan, fates: Mapping[str, str], listings: Iterable[Listing]
) -> str:
    """Render the page, all in ASCII so that it survives any shell's redirection."""
    style, script = _asset("page.css"), _asset("page.js")
    facts: dict[str, int] = {}  # thousands of nodes share most of their labels
    nodes = list(_nodes(plan, fates, facts))
    report = {
        "thresholds": [f"{b.strategy}: {utilization.describe_thresholds(b)}" for b in plan.bands],
        "assumptions": plan.assumptions,
        "namespaces": plan.namespaces,
        "workloads": plan.workloads,
        "meters": [
            {"title": meter.title, "low": meter.low, "target": meter.target}
            | {"before": _rounded(meter.before), "after": _rounded(meter.after)}
            for meter in utilization.node_meters(plan, every=True)
        ],
        "sides": [
            (f"nodes {side}-used", before.astype(int).tolist(), after.astype(int).tolist())
            for band in plan.bands[:1]
            for side, before, after in utilization.sides(band, plan.nodes)
        ],
        "nodes": nodes,
        "facts": list(facts),
        "lists": [each._asdict() for each in listings if each.items],
    }
    data = json.dumps(_spelt_out(report), separators=(",", ":"), allow_nan=False)
    lead, stop, rest = verdict.partition(". ")
    return Template(_asset("page.html")).substitute(
        policy=f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'",
        verdict=_escaped(verdict),
        lead=_escaped(lead + stop.strip()),
        rest=_escaped(rest),
        subject=_escaped(subject),
        style=style,
        script=script,
        report=data.replace("<", "\\u003c"),
    )


def _spelt_out(value: object) -> object:
    """Escape control and right-to-left characters in every string, as the table does."""
    if isinstance(value, dict):
        return {key: _spelt_out(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_spelt_out, value))
    return printable(value) if isinstance(value, str) else value


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="ascii")


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _escaped(text: str) -> str:
    return html.escape(printable(text)).encode("ascii", "xmlcharrefreplace").decode()


def _rounded(percents: Percents) -> list[float | None]:
    return [None if math.isnan(each) else round(each, 2) for each in percents.tolist()]


def _nodes(plan: Plan, fates: Mapping[str, str], facts: dict[str, int]) -> Iterator[Entry]:
    conditions = utilization.node_conditions(plan, fates)
    before, after = utilization.pod_counts(plan)
    for at, node in enumerate(plan.nodes.records):
        labels = (f"{key}={value}" for key, value in sorted(node.labels.items()))
        own = (*(f"taint {taint}" for taint in node.taints), *labels)
        kind = (node.labels.get(words.INSTANCE_TYPE), neighbours.capacity_type(node.labels))
        yield {
            "name": node.name,
            "zone": node.labels.get(ZONE, ""),
            "tag": conditions[at],
            "kind": list(filter(None, (*kind, words.node_size(node)))),
            "pods": (int(before[at]), int(after[at])),
            "facts": [facts.setdefault(fact, len(facts)) for fact in own],
        }
