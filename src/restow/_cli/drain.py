"""`restow drain`: its flags, and its exit status."""

from typing import Any

import click
from click.core import ParameterSource

from restow._app import Sources
from restow._base.errors import RestowError
from restow._cli.dispatch import subcommand
from restow._cli.goflags import DURATION, GoCommand
from restow._cli.options import output_option, source_options
from restow._reports.progress import ON_STDERR

_START_FIRST = {"never": "Never", "when-needed": "WhenNeeded", "always": "Always"}
_NOT_DONE = 3
_MOST_NEW_NODES = 5000
_AS_KUBECTL = "Accepted and ignored, for scripts that call kubectl drain."
_KUBECTL_DRY_RUNS = {
    "--dry-run=client": "--dry-run",
    "--dry-run=server": "--dry-run",
    "--dry-run=none": "--dry-run=false",
}


class _KubectlCommand(GoCommand):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, [_KUBECTL_DRY_RUNS.get(word, word) for word in args])


def _not_blank(_: click.Context, __: click.Parameter, text: str | None) -> str:
    # An empty variable in a script must neither widen a drain nor switch its command off.
    if text is not None and not text.strip():
        raise click.BadParameter("must not be empty")
    return text or ""


def _selector(context: click.Context, option: click.Parameter, text: str | None) -> str:
    if text := _not_blank(context, option, text):
        from restow._cluster.selectors import parse_selector

        try:
            parse_selector(text)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None
    return text or ""


def _refuse_deletion(_: click.Context, __: click.Parameter, given: bool) -> None:
    if given:
        raise click.UsageError(
            "--disable-eviction is not supported, since deleting a pod gets round its disruption "
            "budget. Restow starts a replacement first where a budget allows no eviction."
        )


@subcommand(
    "restow drain node-7 --dry-run",
    "restow drain node-1 node-2 --context prod --max-outages 0 --timeout 30m",
    "restow drain pool=old --dry-run --add-nodes 2 --like node-7",
    "restow drain pool=old --context prod --batch 2 --then ./replace.sh",
    "restow drain pool=old --context prod --then ./reboot.sh --uncordon",
    cls=_KubectlCommand,
)
@click.argument("nodes", metavar="NODES...", nargs=-1)
@click.option(
    "-l",
    "--selector",
    metavar="LABELS",
    callback=_selector,
    help="Nodes by label, in place of NODES.",
)
@click.option(
    "--pod-selector",
    metavar="LABELS",
    callback=_selector,
    help="Move only the pods with these labels.",
)
@click.option("--dry-run", is_flag=True, help="Show the rehearsal, and change nothing.")
@click.option(
    "--add-nodes",
    type=click.IntRange(1, _MOST_NEW_NODES),
    multiple=True,
    metavar="N",
    help="In a dry run, first add N nodes like those of the matching --like.",
)
@click.option("--like", multiple=True, metavar="NODES", help="The models for --add-nodes.")
@click.option(
    "--batch",
    type=click.IntRange(min=1),
    metavar="N",
    help="Drain at most N nodes at a time. Default: 1 with --then, or all that there is room for.",
)
@click.option(
    "--then",
    metavar="COMMAND",
    callback=_not_blank,
    help="Run this for each emptied node. It gets RESTOW_NODE, RESTOW_ZONE, RESTOW_PROVIDER_ID.",
)
@click.option("--uncordon", is_flag=True, help="After --then, open the node once it is alive.")
@click.option("-y", "--yes", is_flag=True, help="On a terminal, don't ask before an outage.")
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
    help="End every wait after this long; 0 is no limit. The default is for each step of a roll.",
)
@click.option(
    "--start-timeout",
    type=DURATION,
    default="10m",
    show_default=True,
    help="How long a new pod may take to start, and a node to come back.",
)
@click.option(
    "--force",
    is_flag=True,
    help="Also evict pods that nothing replaces, and at --timeout those that run once.",
)
@click.option("--disrupt", is_flag=True, help="Also move paused pods, and do-not-disrupt ones.")
@click.option("--delete-emptydir-data", is_flag=True, help="Also move pods that have an emptyDir.")
@click.option(
    "--any-platform", is_flag=True, help="Let pods land on nodes of another OS or architecture."
)
@click.option(
    "--ignore-daemonsets", is_flag=True, help=_AS_KUBECTL, hidden=True, expose_value=False
)
@click.option("--chunk-size", type=int, help=_AS_KUBECTL, hidden=True, expose_value=False)
@click.option(
    "--disable-eviction",
    is_flag=True,
    help="Refused, since it would get round disruption budgets.",
    hidden=True,
    expose_value=False,
    callback=_refuse_deletion,
)
@click.option(
    "--grace-period",
    type=int,
    metavar="SECONDS",
    callback=lambda _, __, seconds: None if seconds is None or seconds < 0 else seconds,
    help="How long each pod gets to stop. Default, or if negative: its own time.",
)
@click.option(
    "--skip-wait-for-delete-timeout",
    "skip_deleted_after",
    type=int,
    default=0,
    metavar="SECONDS",
    help="Don't wait for a pod that should have stopped this long ago.",
)
@source_options(predicts=True, writes=True)
@output_option("table", "json")
def drain(
    sources: Sources,
    output: str,
    dry_run: bool,
    yes: bool,
    add_nodes: tuple[int, ...],
    like: tuple[str, ...],
    **asked: Any,
) -> None:
    """Empty nodes in turn, with as little downtime as can be.

    NODES is a name, names with commas between them, or a label selector such as pool=old.
    DaemonSets' pods stay. Exits with 3 unless the nodes are empty and the replacements work, and
    with 1 if the command of --then fails. A second run goes on from where the first has stopped.
    """
    misuses = {
        "Name the nodes, or give --selector, but not both.": bool(asked["nodes"])
        == bool(asked["selector"]),
        "--snapshot and --now need --dry-run.": not dry_run
        and (sources.snapshots or sources.now is not None),
        "--add-nodes needs --dry-run.": not dry_run and add_nodes,
        "Give one --like NODES for each --add-nodes N.": len(add_nodes) != len(like),
        "--uncordon needs --then.": asked["uncordon"] and not asked["then"],
        "--start-timeout must be longer than 0s.": not asked["start_timeout"],
    }
    if misuse := next(filter(misuses.get, misuses), None):
        raise click.UsageError(misuse)

    from restow._app.inputs import load_inputs
    from restow._drain.rehearsal import rehearse
    from restow._drain.strategy import DrainRequest
    from restow._reports.drain_report import print_rehearsal
    from restow._simulation.scenario import Addition

    source = click.get_current_context().get_parameter_source("timeout")
    rolls = asked["batch"] or asked["then"]
    request = DrainRequest(
        **asked, timeout_is_per_step=bool(rolls) and source is ParameterSource.DEFAULT
    )
    if dry_run:
        state, now, _, schedulers = load_inputs(sources, ON_STDERR)
        additions = tuple(map(Addition, add_nodes, like))
        with ON_STDERR.progress("Rehearsing") as show:
            rehearsal = rehearse(
                request, state, schedulers, now, additions=additions, progress=show
            )
        print_rehearsal(rehearsal, output)
        done = not rehearsal.stuck
    else:
        from restow._app.drain import drain  # a dry run needs no client and no rebalancer
        from restow._reports.drain_progress import DrainPrinter

        printer = DrainPrinter(output, asks=not yes)
        printer.ended(outcome := drain(sources, request, printer))
        if outcome.ended == "failed":
            raise RestowError(outcome.why)
        done = outcome.ended == "emptied"
    if not done:
        raise click.exceptions.Exit(_NOT_DONE)
