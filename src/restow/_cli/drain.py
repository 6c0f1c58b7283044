"""`restow drain`: its flags, and its exit status."""

from typing import Any

import click

from restow._app import Sources
from restow._cli.dispatch import subcommand
from restow._cli.goflags import DURATION
from restow._cli.options import output_option, source_options
from restow._reports.progress import ON_STDERR

_START_FIRST = {"never": "Never", "when-needed": "WhenNeeded", "always": "Always"}
_NOT_DONE = 3


@subcommand(
    "restow drain node-7 --dry-run",
    "restow drain pool=old --timeout 30m --delete-emptydir-data",
    "restow drain node-1 node-2 --max-outages 0",
)
@click.argument("nodes", metavar="NODES...", nargs=-1, required=True)
@click.option("--dry-run", is_flag=True, help="Show the rehearsal, and change nothing.")
@click.option(
    "--start-first",
    type=click.Choice(list(_START_FIRST)),
    default="when-needed",
    show_default=True,
    callback=lambda _, __, choice: _START_FIRST[choice],
    help="When to start a Deployment's new pod before the old one is evicted.",
)
@click.option(
    "--max-outages",
    type=click.IntRange(min=0),
    metavar="N",
    help="How many workloads may be down at once. Default: 3, or 1% of them if that is more.",
)
@click.option(
    "--probation",
    type=DURATION,
    default="2m",
    show_default=True,
    help="How long a new pod must stay Ready before more workloads may rest on new pods alone.",
)
@click.option(
    "--allow-pending", is_flag=True, help="Move pods that fit nowhere, for an autoscaler to place."
)
@click.option(
    "--timeout",
    type=DURATION,
    default="1h",
    show_default=True,
    help="End every wait after this long, and undo the moves that are half made. 0 is no limit.",
)
@click.option(
    "--force",
    is_flag=True,
    help="Also evict pods that nothing replaces, and at --timeout those that run once.",
)
@click.option("--disrupt", is_flag=True, help="Also move paused pods, and do-not-disrupt ones.")
@click.option("--delete-emptydir-data", is_flag=True, help="Also move pods that have an emptyDir.")
@click.option("--ignore-daemonsets", is_flag=True, hidden=True, expose_value=False)
@source_options(predicts=True)
@output_option("table", "json")
def drain(sources: Sources, output: str, dry_run: bool, **asked: Any) -> None:
    """Cordon nodes and move their pods away, with as little downtime as can be.

    NODES is a name, names with commas between them, or a label selector such as pool=old.
    DaemonSets' pods stay. Exits with 3 unless the nodes are empty and the replacements work.
    """
    if not dry_run and (sources.snapshots or sources.now is not None):
        raise click.UsageError("--snapshot and --now need --dry-run.")

    from restow._app.inputs import load_inputs
    from restow._drain.rehearsal import rehearse
    from restow._drain.strategy import DrainRequest
    from restow._reports.drain_report import DrainPrinter, print_rehearsal

    request = DrainRequest(**asked)
    if dry_run:
        state, now, _, schedulers = load_inputs(sources, ON_STDERR)
        rehearsal = rehearse(request, state, schedulers, now)
        print_rehearsal(rehearsal, output)
        done = not rehearsal.stuck
    else:
        from restow._app.drain import drain  # a dry run needs no client and no rebalancer

        printer = DrainPrinter(output)
        printer.ended(outcome := drain(sources, request, printer))
        done = outcome.ended == "emptied"
    if not done:
        raise click.exceptions.Exit(_NOT_DONE)
