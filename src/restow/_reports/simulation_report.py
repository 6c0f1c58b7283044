"""A simulation as JSON, which is a Plan with added fields, and for a person."""

import dataclasses
import sys
from collections.abc import Iterator

from restow._app import conditions
from restow._app.simulate import SimulationResult
from restow._base.phrases import count, series
from restow._reports import documents, plan_report, sections, words
from restow._reports.applied import applied_entries, rollouts_listing
from restow._reports.documents import Entry
from restow._reports.page import render_page
from restow._reports.sections import CellKind, Item, Listing
from restow._reports.terminal import Span, Style, Terminal
from restow._reports.utilization import print_utilization
from restow._simulation.availability import Replicas
from restow._simulation.needs import advice
from restow._simulation.nodes import NodeFate
from restow._simulation.pods import Displacement, DisplacementCause, PodOutcome
from restow._simulation.simulation import Simulation

_CAUSES = {
    DisplacementCause.NODE_REMOVED: "Node removed",
    DisplacementCause.ZONE_LOST: "Zone lost",
    DisplacementCause.NODE_LOST: "Node lost",
    DisplacementCause.NO_EXECUTE: "Expelled by a taint",
    DisplacementCause.DRAINED: "Evicted by the drain",
    DisplacementCause.PREEMPTED: "Preempted",
    DisplacementCause.NODE_OPENED: "Added by a DaemonSet",
    DisplacementCause.APPLIED: "Created for a manifest",
}


def print_simulation(result: SimulationResult, output: str) -> None:
    simulation, losses = result.simulation, result.losses
    if output == "json":
        documents.write_document("Plan", simulation_fields(result))
        return
    plan, moments = simulation.plan, words.waves(simulation.plan)
    if simulation.cycles > 1:
        moments = list(map("cycle {}, {}".format, simulation.move_cycles, moments))
    question = f"What if we {', and '.join(simulation.changes) or 'only run the policy'}?"
    if losses:
        question += f" That is the worst of {len(losses):,} tried."
    answer, subject = _answer(simulation), words.subject(plan, simulation.added_nodes)
    if result.needs:
        answer += f" Room is short: {advice(result.needs)}."
    listings = list(_listings(simulation, losses))
    if output == "html":
        listings[:2] = _of_every_loss(result) if losses else listings[:2]
        listings += (*sections.freed(plan), *sections.decisions(plan, moments))
        page = render_page(answer, f"{question} {subject}", plan, simulation.fates, listings)
        sys.stdout.write(page)
        return
    terminal = Terminal.of()
    terminal.say(question)
    terminal.say(Span(answer, Style.STRONG))
    terminal.say(Span(subject, Style.QUIET))
    for listing in listings:
        plan_report.print_listing(terminal, listing)
    plan_report.print_freed(terminal, plan)
    print_utilization(terminal, plan, simulation.fates)
    plan_report.print_moves(terminal, plan.moves, moments)
    plan_report.print_holds(terminal, plan.holds)
    plan_report.print_caveats(terminal, plan.warnings, plan.assumptions)


def simulation_fields(result: SimulationResult) -> Entry:
    simulation, breaches, losses, *_ = result
    moves = zip(simulation.plan.moves, simulation.move_cycles, strict=True)
    return documents.plan_fields(simulation.plan, conditions.summary(breaches)) | {
        "evictions": (documents.eviction_entry(move) | {"cycle": cycle} for move, cycle in moves),
        "changes": simulation.changes,
        "workloads": map(_workload_entry, simulation.workloads),
        "displaced": map(_displaced_entry, simulation.displaced),
        "losses": (
            {"lost": lost, "summary": conditions.summary(each)} for lost, each in losses.items()
        ),
        **applied_entries(simulation.applied),
        "needs": map(dataclasses.asdict, result.needs),
        "cycles": simulation.cycles,
        "settled": simulation.settled,
        "fighting": simulation.fighting,
    }


def _workload_entry(each: Replicas) -> Entry:
    counts = {"before": each.before, "worst": each.worst, "after": each.after}
    return {"workload": each.workload, **counts, "outage": each.outage}


def _displaced_entry(displacement: Displacement) -> Entry:
    return {
        "pod": displacement.pod.key,
        "uid": displacement.pod.uid,
        "node": displacement.pod.node,
        "workload": displacement.workload,
        "cause": displacement.cause.value,
        "outcome": displacement.outcome.value,
        "detail": displacement.detail,
        "landing": documents.landing_entries(displacement.landing),
    }


def _answer(simulation: Simulation) -> str:
    """Sum up the result, bad news first. Pods that were already Pending are counted apart."""
    sentences = []
    if blocked := sorted(n for n, fate in simulation.fates.items() if fate is NodeFate.BLOCKED):
        sentences.append(f"Blocked: the drain of {series(blocked)} would never end.")
    if stalled := conditions.stalled(simulation):
        sentences.append(f"Blocked: the rollout of {series(stalled)} would never finish.")
    if down := [each for each in simulation.workloads if each.outage]:
        named = series(list(map(conditions.replica_history, down)))
        sentences.append(f"{count(len(down), 'workload')} would go down: {named}.")
    elif simulation.workloads:
        sentences.append("No workload would go down.")
    waiting = {each.pod for each in simulation.plan.pending if not each.already}
    moved = _with_outcome(simulation, PodOutcome.PLACED)
    tallies = (
        (len({each.pod.key for each in moved} - waiting), "would be placed"),
        (len(waiting), "would be left Pending"),
        (len(_with_outcome(simulation, PodOutcome.NOT_REPLACED)), "would not be replaced"),
        (len(_with_outcome(simulation, PodOutcome.BLOCKED)), "would block the drain"),
    )
    if facts := [f"{count(number, 'pod')} {fact}" for number, fact in tallies if number]:
        sentences.append(f"{series(facts, most=4)}.")
    elif simulation.changes:
        sentences.append("No pod would be displaced.")
    if old := len(simulation.plan.pending) - len(waiting):
        sentences.append(f"{count(old, 'pod')} {'was' if old == 1 else 'were'} already Pending.")
    if simulation.has_policy:
        sentences.append(f"The policy {conditions.settling(simulation)}.")
    return " ".join(filter(None, (*sentences, words.gains(simulation.plan))))


def _with_outcome(simulation: Simulation, outcome: PodOutcome) -> list[Displacement]:
    return [each for each in simulation.displaced if each.outcome is outcome]


def _listings(simulation: Simulation, losses: dict[str, conditions.Breaches]) -> Iterator[Listing]:
    note = "available replicas before → at the worst moment → at the end"
    columns: dict[str, CellKind] = {"Workload": "workload", "Available": "term", "Note": "mark"}
    down = [_replicas(each) for each in simulation.workloads if each.outage]
    yield Listing("Outages", "workload", columns, down, note, "outages", bad=True)
    yield from sections.pending(simulation.plan.pending)
    if simulation.applied:
        yield rollouts_listing(simulation.applied)
    for title, outcome, figure in (
        ("Blocked", PodOutcome.BLOCKED, "blocking the drain"),
        ("Not replaced", PodOutcome.NOT_REPLACED, "not replaced"),
    ):
        items = [
            Item([each.pod.key, each.pod.node, each.detail], each.workload)
            for each in _with_outcome(simulation, outcome)
        ]
        stays: dict[str, CellKind] = {"Pod": "pod", "On": "place", "Why": "text"}
        yield Listing(title, "pod", stays, items, figure=figure, bad=True)
    results = [Item([lost, _harm(each)]) for lost, each in losses.items()]
    tried: dict[str, CellKind] = {"Lost": "term", "What follows": "text"}
    yield Listing("Each loss", "trial", tried, results, "the worst first", whole=True)
    others = [_replicas(each) for each in simulation.workloads if not each.outage]
    yield Listing("Other workloads", "workload", columns, others, note)
    yield from _landed(simulation)


def _of_every_loss(result: SimulationResult) -> list[Listing]:
    """List the outages and Pending pods of every loss, so that the page's filter finds them all."""
    simulation, worst = result.simulation, next(iter(result.losses))
    down = [*((worst, it) for it in simulation.workloads if it.outage), *result.other_outages]
    left = [
        *((worst, it) for it in simulation.plan.pending if not it.already),
        *result.other_pending,
    ]
    outages, pending, *_ = _listings(simulation, {})
    rows = ((lost, _replicas(each)) for lost, each in down)
    down_items = [item._replace(cells=[*item.cells, lost]) for lost, item in rows]
    left_items = [Item([it.pod, lost, it.reason], it.workload, [it.node]) for lost, it in left]
    return [
        outages._replace(
            noun="outage", columns={**outages.columns, "Without": "term"}, items=down_items
        ),
        pending._replace(
            columns={"Pod": "pod", "Without": "term", "Why": "text"}, items=left_items
        ),
    ]


def _landed(simulation: Simulation) -> Iterator[Listing]:
    displaced, admitted = [], []
    for each in _with_outcome(simulation, PodOutcome.PLACED):
        key, target = each.pod.key, sections.places(each.landing)
        if each.cause is DisplacementCause.WAS_PENDING:
            admitted.append(Item([key, target], each.workload))
        else:
            displaced.append(Item([key, each.pod.node, target, _CAUSES[each.cause]], each.workload))
    columns: dict[str, CellKind] = {"Pod": "pod", "From": "place", "To": "place", "Cause": "term"}
    note = "where Kubernetes itself would put them"
    yield Listing("Displaced", "pod", columns, displaced, note, "placed anew", by="Cause")
    note = "Pending before, and not at the end"
    yield Listing("Placed", "pod", {"Pod": "pod", "To": "place"}, admitted, note, "given room")


def _replicas(each: Replicas) -> Item:
    short = f"{each.before - each.after:,} short" if each.after < each.before else ""
    cells = [conditions.workload_name(each.workload), conditions.replica_counts(each)]
    return Item([*cells, short if each.after else "stays down"], each.workload, each.nodes)


def _harm(found: conditions.Breaches) -> str:
    facts = (
        found["outage"] and f"down: {series(found['outage'])}",
        found["pending"] and f"{count(len(found['pending']), 'pod')} left Pending",
        found["blocked"] and f"{count(len(found['blocked']), 'pod')} blocked",
        found["unsettled"] and "the policy doesn't settle",
    )
    return "; ".join(fact for fact in facts if fact) or "nothing goes down or stays Pending"
