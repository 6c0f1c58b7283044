"""Print a result on standard output, in the format that was asked for."""

import sys

from restow._planning.plan import Plan
from restow._reports.documents import write_document
from restow._reports.plan_json import plan_fields
from restow._reports.plan_table import print_plan_table
from restow._reports.terminal import Terminal


def print_plan(plan: Plan, output: str) -> None:
    """`output` is `table`, `json` or `html`."""
    if output == "json":
        write_document("Plan", plan_fields(plan), sys.stdout)
    else:
        print_plan_table(Terminal.of_stdout(), plan)
