"""`restow plan`."""

import click

from restow._cli.dispatch import examples
from restow._cli.options import output_option, source_options
from restow._cli.progress import progress
from restow._cli.sources import Sources


@click.command(
    "plan",
    epilog=examples(
        "restow plan --policy-config-file policy.yaml",
        "restow plan --policy-config-file values.yaml --context prod -o html > plan.html",
        "restow plan --policy-config-file policy.yaml --snapshot cluster.json -o json",
    ),
)
@source_options(policy="required", predicts=True)
@output_option("table", "json", "html")
def command(sources: Sources, output: str) -> None:
    """Show which pods one cycle would evict, where they would land, and why others stay.

    It changes nothing in the cluster.
    """
    from restow._cli.inputs import load_inputs
    from restow._planning.planner import make_plan
    from restow._reports.printing import print_plan

    inputs = load_inputs(sources)
    assert inputs.policy
    with progress("Planning") as show:
        plan = make_plan(
            inputs.state,
            inputs.policy,
            inputs.schedulers,
            inputs.now,
            progress=lambda moves: show(f"{moves:,} moves"),
        )
    print_plan(plan, output)
