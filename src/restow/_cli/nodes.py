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
    from restow._planning.planner import bands
    from restow._reports.node_ledger import node_ledgers
    from restow._reports.node_report import print_nodes

    inputs = load_inputs(sources)
    thresholds = bands(inputs.state, inputs.policy, inputs.now) if inputs.policy else ()
    ledgers = list(node_ledgers(inputs.state, thresholds, used={}))
    print_nodes(ledgers, thresholds, inputs.now, output)
