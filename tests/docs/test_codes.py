"""The page of codes has every name that the code can print, and no other."""

import ast
import re
from importlib import import_module
from pathlib import Path

import pytest
import yaml

from restow._checks.findings import Code
from restow._drain import remaining, strategy
from restow._planning.plan import Cause
from restow._rebalancer.metrics import CycleMetrics
from restow._scheduler.metrics import SchedulerMetrics
from restow._simulation.pods import DisplacementCause, PodOutcome
from restow._stored.journal import Fate
from restow._strategies.framework.proposals import KeptCause

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "src"
NODE_REPORT = SOURCE / "restow/_app/nodes.py"
PAGE = (ROOT / "docs/reference/codes.md").read_text()
# The calls whose first argument is a warning's code.
WARNERS = {"Notice", "warn", "_warn_of_few", "_first_few"}


def section(title):
    return PAGE.split(f"\n## {title}\n")[1].split("\n## ")[0]


def first_column(title):
    rows = section(title).split("|---", 1)[1]
    return set(re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|(.*?)\|", rows, re.MULTILINE))))


def code_arguments(tree):
    """Yield each expression that is given as a code, to a call or in a list named `warnings`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and len(node.args) == 2:
            if getattr(node.func, "attr", getattr(node.func, "id", "")) in WARNERS:
                yield node.args[0]
        elif isinstance(node, ast.Expr | ast.AugAssign | ast.Return) and any(
            getattr(each, "attr", getattr(each, "id", "")) == "warnings" for each in ast.walk(node)
        ):
            pairs = (it for it in ast.walk(node) if isinstance(it, ast.Tuple) and len(it.elts) == 2)
            yield from (it.elts[0] for it in pairs if isinstance(it.elts[0], ast.Constant))


def warning_codes(paths):
    codes = set()
    for path in paths:
        for argument in code_arguments(ast.parse(path.read_text())):
            if (text := ast.unparse(argument)) != "code":  # A parameter only passes a code on.
                module = ".".join(path.relative_to(SOURCE).with_suffix("").parts)
                codes.add(eval(text, vars(import_module(module))))
    return codes


def drain_causes():
    values = (*vars(remaining).items(), *vars(strategy).items())
    return {it for name, it in values if name.isupper() and re.fullmatch("([A-Z][a-z]+)+", str(it))}


CODES = {
    "Why a pod is held": lambda: Cause,
    "Why a drain leaves a pod": drain_causes,
    "Why a node stays": lambda: KeptCause,
    "How a move ends": lambda: Fate,
    "Findings": lambda: Code,
    "Risks of a node": lambda: warning_codes([NODE_REPORT]),
    "What a simulation does to a pod": lambda: [*DisplacementCause, *PodOutcome],
    "Warnings": lambda: warning_codes(set(SOURCE.rglob("*.py")) - {NODE_REPORT}),
    "Alerts": lambda: [
        rule["alert"]
        for group in yaml.safe_load((ROOT / "deploy/chart/files/alerts.yaml").read_text())["groups"]
        for rule in group["rules"]
    ],
}


@pytest.mark.parametrize("title", CODES)
def test_the_page_and_the_code_have_the_same_names(title):
    assert first_column(title) == set(CODES[title]())


def test_the_page_has_every_series():
    served = {
        family.name + "_total" * (family.type == "counter")
        for metrics in (CycleMetrics(), SchedulerMetrics())
        for family in metrics.registry.collect()
    }
    # These exist only in a running process, or after a dry run.
    process, dry_run = (
        (SOURCE / "restow" / name).read_text()
        for name in ("_process/process.py", "_rebalancer/metrics.py")
    )
    served |= set(re.findall(r'"(restow_\w+)"', process))
    served |= {f"restow_dry_run_{it}" for it in re.findall(r'\bgauge\(\s*"(\w+)"', dry_run)}
    listed = re.findall(r"`((?:restow|descheduler|scheduler)_\w+)`", section("Metrics"))
    assert set(listed) == {it for it in served if not it.startswith("process_")}
