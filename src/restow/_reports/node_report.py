"""Print what each node has and what is asked of it, as a table or as JSON."""

from collections.abc import Iterator, Sequence

from restow._app.nodes import Amounts, NodeInventory, NodeReport, total
from restow._base.clock import format_time
from restow._base.phrases import count, series
from restow._cluster.placement import ZONE
from restow._cluster.quantity import CPU, MEMORY, PODS
from restow._reports.documents import write_document
from restow._reports.tables import Aside, Column, Row, print_table
from restow._reports.terminal import Span, Style, Terminal, Text
from restow._reports.utilization import describe_thresholds
from restow._reports.words import amount_text

_COLUMNS = (
    Column("RESOURCE"),
    Column("CAPACITY", right=True, spare=2),
    Column("RESERVED", right=True, spare=1),
    Column("ALLOCATABLE", right=True),
    Column("REQUESTS", right=True),
    Column("LIMITS", right=True),
    Column("USED", right=True),
)
_CLASS_STYLES = {"over": Style.BAD, "under": Style.GOOD}
_WHY_RISKY = {
    "NoRequests": "The scheduler counts such pods as taking no room, so it can overfill the node.",
    "NoMemoryRequest": "The scheduler doesn't see the memory that such pods take.",
    "HighLimits": "The pods may grow, together, far past what the node has.",
    "NothingReserved": "Pods may take the memory that the kubelet needs to stay alive.",
    "UseAboveRequests": "The node looks emptier to the scheduler than it is.",
    "Unreadable": "The figures are incomplete.",
}


def print_nodes(report: NodeReport, output: str) -> None:
    now, nodes, bands, waiting = report
    if output == "json":
        fields = {"asOf": format_time(now), "nodes": map(_json, nodes)}
        write_document("NodeReport", fields | {"pending": [{"pod": key} for key in waiting]})
        return
    terminal = Terminal.of()
    pods = count(total(nodes, PODS).requests, "pod")
    size = f"{count(len(nodes), 'node')} with {pods} at {format_time(now)}."
    terminal.say(Span(size, Style.STRONG), Span(" Percentages are of allocatable.", Style.QUIET))
    if waiting:
        terminal.say(
            Span(f"{count(len(waiting), 'pod')} Pending: {series(waiting)}.", Style.NOTE),
            Span(" `restow explain` says why.", Style.QUIET),
        )
    for band in bands:
        terminal.say(Span(f"{band.strategy}: {describe_thresholds(band)}", Style.QUIET), hang=2)
    terminal.blank()
    print_table(terminal, _COLUMNS, _rows(nodes))
    if any(each.risks for each in nodes):
        terminal.heading("Risks", "what can make a node fall over unseen")
    for code, why in _WHY_RISKY.items():
        if names := [it.node.name for it in nodes if any(risk.code == code for risk in it.risks)]:
            terminal.say(Span(code, Style.NOTE), f" on {series(names)}. {why}", indent=2, hang=2)


def _json(inventory: NodeInventory) -> dict[str, object]:
    return {
        "node": inventory.node.name,
        "zone": inventory.node.labels.get(ZONE),
        "ready": inventory.node.ready,
        "cordoned": inventory.node.unschedulable,
        "resources": {
            name: {"reserved": amounts.reserved, **amounts._asdict()}
            for name, amounts in inventory.resources.items()
        },
        "classes": [
            {"profile": each.profile, "strategy": each.strategy, "class": each.name}
            for each in inventory.classes
        ],
        "risks": [risk._asdict() for risk in inventory.risks],
    }


def _rows(nodes: Sequence[NodeInventory]) -> Iterator[Row]:
    for inventory in nodes:
        yield Aside(_title(inventory))
        for name, amounts in inventory.resources.items():
            if name in (CPU, MEMORY) or (name != PODS and amounts.requests):
                yield _row(name, amounts)
        for risk in inventory.risks:
            yield Aside(Span(f"! {risk.message}", Style.NOTE), indent=2)
    if len(nodes) > 1:
        yield Aside(Span("All nodes", Style.STRONG))
        yield from (_row(name, total(nodes, name)) for name in (CPU, MEMORY))


def _title(inventory: NodeInventory) -> Text:
    node, pods = inventory.node, inventory.resources[PODS]
    facts = [f"{pods.requests} of {count(pods.allocatable, 'pod')}"]
    if zone := node.labels.get(ZONE):
        facts.append(f"zone {zone}")
    if not node.ready:
        facts.append("not ready")
    if node.unschedulable:
        facts.append("cordoned")
    title = [Span(node.name, Style.NAME), Span("  " + ", ".join(facts), Style.QUIET)]
    for each in inventory.classes:
        text = f"{each.name} ({each.strategy})" if len(inventory.classes) > 1 else each.name
        title += [Span(", ", Style.QUIET), Span(text, _CLASS_STYLES.get(each.name, Style.QUIET))]
    return title


def _row(resource: str, amounts: Amounts) -> Row:
    def share(amount: int | None) -> Text:
        if amount is None:
            return ""
        percent = f"{amounts.percent(amount)}%"
        return [amount_text(resource, amount), Span(f" {percent:>4}", Style.QUIET)]

    room = (amounts.capacity, amounts.reserved, amounts.allocatable)
    return [
        resource,
        *(amount_text(resource, amount) for amount in room),
        *map(share, (amounts.requests, amounts.limits, amounts.used)),
    ]
