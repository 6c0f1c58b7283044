"""A check as JSON, as a table, as Markdown for a pull request, and as the page."""

import sys
from collections.abc import Iterator

from restow._app.check import CheckResult
from restow._app.conditions import workload_name
from restow._base.clock import format_time
from restow._base.phrases import count, series
from restow._checks.findings import SEVERITIES, Finding
from restow._reports import markdown, words
from restow._reports.applied import applied_entries, applied_sentence
from restow._reports.documents import Entry, write_document
from restow._reports.page import render_page
from restow._reports.plan_report import abridged, print_caveats
from restow._reports.sections import CellKind, Item, Listing
from restow._reports.tables import Aside
from restow._reports.terminal import Span, Style, Terminal, to_line

_STYLES = {"error": Style.BAD, "warning": Style.NOTE, "note": Style.NAME}
_MOST_FINDINGS = 40  # of a table, past which each code shows only its first ones
_MOST_CHARACTERS = 60_000  # GitHub refuses a comment of over 65,536


def print_check(result: CheckResult, output: str) -> None:
    if output == "json":
        write_document("Check", check_fields(result))
    elif output == "markdown":
        sys.stdout.writelines(f"{block}\n\n" for block in _markdown(result))
    elif output == "html":
        page = render_page(
            _verdict(result), _subject(result), result.cluster, {}, _listings(result)
        )
        sys.stdout.write(page)
    else:
        _print_table(Terminal.of(), result)


def check_fields(result: CheckResult) -> Entry:
    return {
        "asOf": format_time(result.cluster.as_of),
        "summary": result.summary,
        "assumptions": result.cluster.assumptions,
        "findings": map(_finding_entry, result.findings),
        "notJudged": [each.message for each in result.gaps],
        **applied_entries(result.applied),
        "warnings": [each._asdict() for each in result.cluster.warnings],
    }


def _finding_entry(finding: Finding) -> Entry:
    about = {"code": finding.code.value, "severity": finding.severity, "object": finding.object}
    return about | {"message": finding.message, "fix": finding.fix, "nodes": list(finding.nodes)}


def _verdict(result: CheckResult) -> str:
    counts = [count(number, name) for name, number in result.summary.items() if number]
    opening = "This change would bring" if result.applied else "Restow found"
    if not (counts or result.gaps):
        return f"{opening} no fault."
    if not counts:
        return f"{opening} no fault in what could be judged."
    return f"{opening} {series(counts)}.{' Not everything could be judged.' * bool(result.gaps)}"


def _subject(result: CheckResult) -> str:
    scope = f"Only {series(result.namespaces)} was checked. " * bool(result.namespaces)
    if result.applied:
        scope = f"{applied_sentence(result.applied)} "
    return scope + words.subject(result.cluster)


def _print_table(terminal: Terminal, result: CheckResult) -> None:
    terminal.say(Span(_verdict(result), Style.STRONG))
    terminal.say(Span(_subject(result), Style.QUIET))
    whole = len(result.findings) <= _MOST_FINDINGS
    for code, findings in words.grouped(result.findings, lambda each: each.code).items():
        severity = findings[0].severity
        terminal.heading(code, Span(count(len(findings), severity), _STYLES[severity]))
        rows = abridged(findings, lambda it: [it.object, it.message, it.fix], whole=whole)
        for row in rows:
            if isinstance(row, Aside):
                terminal.say(*to_line(row.text), indent=2)
                continue
            name, message, fix = map(str, row)
            terminal.say(Span(name, Style.NAME), indent=2)
            terminal.say(message, indent=4)
            terminal.say(Span("Fix: ", Style.GOOD), fix, indent=4, hang=5)
    if result.gaps:
        terminal.heading("Not judged")
    for gap in result.gaps:
        terminal.say(gap.message, indent=2, hang=2)
    print_caveats(terminal, result.cluster.warnings, result.cluster.assumptions)


def _markdown(result: CheckResult) -> Iterator[str]:
    """Yield the Markdown blocks. No line starts with cluster text, which could pass for markup."""
    prose = markdown.prose
    yield f"### {_verdict(result)}"
    yield prose(_subject(result))
    caveats = [f"- **Not judged:** {prose(each.message)}" for each in result.gaps]
    caveats += (f"- **{code}:** {prose(message)}" for code, message in result.cluster.warnings)
    blocks = [
        f"- **{each.severity.capitalize()}: {each.code}** in {markdown.code(each.object)}\n\n"
        f"  What happens: {prose(each.message)}\n\n  Fix: {prose(each.fix)}"
        for each in result.findings
    ]
    room = _MOST_CHARACTERS
    for at, block in enumerate(blocks + caveats):
        if (room := room - len(block) - 2) < 0:
            yield f"{len(blocks + caveats) - at:,} more are left out; `-o json` lists them all."
            break
        yield block
    yield f"Assumed: {prose('; '.join(result.cluster.assumptions))}."


def _listings(result: CheckResult) -> Iterator[Listing]:
    columns: dict[str, CellKind] = {"Object": "workload", "Finding": "term", "What happens": "text"}
    for severity in SEVERITIES:
        items = [
            Item(
                [workload_name(it.object), it.code, [(it.message, ""), ("Fix:", it.fix)]],
                it.object,
                it.nodes,
            )
            for it in result.findings
            if it.severity == severity
        ]
        title = f"{severity}s"
        yield Listing(title.capitalize(), severity, columns, items, "", title, severity == "error")
    gaps = [Item([each.message]) for each in result.gaps]
    yield Listing("Not judged", "gap", {"What": "text"}, gaps, whole=True)
    notices = [Item(each) for each in result.cluster.warnings]
    yield Listing("Caveats", "caveat", {"Code": "term", "Message": "text"}, notices, whole=True)
