"""`restow nodes`."""

import click

from restow._cli.dispatch import examples
from restow._cli.options import output_option, source_options
from restow._cli.sources import Sources


@click.command(
    "nodes",
    epilog=examples(
        "restow nodes",
        "restow nodes --snapshot cluster.json --policy-config-file policy.yaml",
        "restow nodes -o json | jq '.nodes[] | select(.risks != []) | .node'",
    ),
)
@source_options(policy="optional")
@output_option("table", "json")
def command(sources: Sources, output: str) -> None:
    """Show each node's capacity, requests, limits and real use, and what puts it at risk.

    With a policy, it also shows whether a node is under or over the thresholds.
    """
    from restow._cli.inputs import load_inputs
    from restow._cluster.load.source import KUBERNETES
    from restow._planning.planner import bands
    from restow._reports.node_ledger import node_ledgers
    from restow._reports.node_report import print_nodes

    inputs = load_inputs(sources, usual_load=[KUBERNETES])
    thresholds = bands(inputs.state, inputs.policy, inputs.now) if inputs.policy else ()
    loads = inputs.state.loads.attached
    for source, load in loads.items():
        if load.failure and source != KUBERNETES:
            click.echo(f"warning: real use is not known: {load.failure}", err=True)
    used = {name: use for load in reversed(loads.values()) for name, use in load.measured()}
    ledgers = list(node_ledgers(inputs.state, thresholds, used))
    print_nodes(ledgers, thresholds, inputs.now, output)
