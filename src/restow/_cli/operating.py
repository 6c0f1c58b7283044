"""The commands with which an operator looks after a running Restow."""

from typing import Any

import click

from restow._app import Sources
from restow._base.phrases import printable
from restow._cli.dispatch import subcommand
from restow._cli.goflags import DURATION
from restow._cli.options import CONTEXT_OPTION, KUBECONFIG_OPTION, output_option, source_options
from restow._reports.progress import ON_STDERR

_ALL = "kube-system"


def _namespace(_: click.Context, __: click.Parameter, name: str) -> str:
    # An empty variable in a script must not widen a command to the whole cluster.
    if not name.strip(". "):
        raise click.BadParameter("name a namespace, or leave the option out")
    return name


_SCOPE = click.option(
    "-n",
    "--namespace",
    metavar="NAME",
    default=_ALL,
    callback=_namespace,
    help="Only this namespace. Default: the whole cluster.",
)


@subcommand("restow status", "restow status --policy-config-file policy.yaml -o json")
@source_options(policy=True)
@output_option("table", "json")
def status(sources: Sources, output: str) -> None:
    """Show the last cycle, the brake, pauses, the next window, back-offs, moves and fences.

    It exits with 3 if something needs a person.
    """
    from restow._app.inputs import load_inputs
    from restow._app.status import status
    from restow._reports.status_report import print_status

    found = status(load_inputs(sources, ON_STDERR))
    print_status(found, output)
    if any(found.attention()):
        raise click.exceptions.Exit(3)


@subcommand(
    "restow history --since 12h",
    "restow history deploy/web -n shop",
    "restow history -o json | jq '.moves[] | select(.outage)'",
)
@click.argument("subject", metavar="[KIND/NAME]", default="")
@click.option("-n", "--namespace", metavar="NAME", default="", help="Only this namespace.")
@click.option("--since", type=DURATION, help="Only the moves of so long ago or less, as in 24h.")
@source_options()
@output_option("table", "json")
def history(
    subject: str, namespace: str, since: float | None, sources: Sources, output: str
) -> None:
    """Show the last thousand moves: why each was made, and how it ended."""
    from restow._app.status import Subject, history
    from restow._reports.status_report import print_history

    if subject.count("/") > 1:
        raise click.UsageError(f"Name a workload as KIND/NAME, with -n, not as {subject!r}.")
    kind, _, name = subject.rpartition("/")
    print_history(history(sources, Subject(namespace, kind, name), since, ON_STDERR), output)


@subcommand(
    "restow pause --context prod",
    'restow pause --context prod -n shop --for 2h --reason "a sale is on"',
)
@_SCOPE
@click.option("--for", "seconds", type=DURATION, help="End by itself after this, as in 2h.")
@click.option("--reason", metavar="TEXT", help="Shown with each held pod, and by status.")
@KUBECONFIG_OPTION
@CONTEXT_OPTION
def pause(namespace: str, seconds: float | None, reason: str | None, **server: Any) -> None:
    """Let no more moves start. A move in flight is finished."""
    from restow._app.operate import pause

    if seconds == 0:
        raise click.BadParameter("must be longer than 0s", param_hint="--for")
    _tell(pause(Sources(**server), namespace, seconds, reason))


@subcommand("restow resume --context prod", "restow resume --context prod -n shop")
@_SCOPE
@KUBECONFIG_OPTION
@CONTEXT_OPTION
def resume(namespace: str, **server: Any) -> None:
    """End a pause. Without -n, also lift the brake and forgive suspect nodes."""
    from restow._app.operate import resume

    resume(Sources(**server), namespace, _tell)


def _tell(sentence: str) -> None:
    click.echo(printable(f"{sentence[0].upper()}{sentence[1:]}."))
