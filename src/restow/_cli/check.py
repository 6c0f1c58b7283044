"""`restow check`: what is wrong with a cluster, or what a change would bring."""

import click

from restow._app import Sources
from restow._cli.dispatch import subcommand
from restow._cli.options import APPLY_OPTION, fail_on, manifests_of, output_option, source_options
from restow._reports.progress import ON_STDERR


@subcommand(
    "restow check",
    "restow check -n shop --snapshot cluster.json",
    "restow check --apply manifests/ -o markdown --fail-on error",
    "helm template shop ./chart | restow check --apply - -n shop",
)
@APPLY_OPTION
@click.option(
    "-n",
    "--namespace",
    "namespaces",
    metavar="NAME",
    multiple=True,
    help="Check only this namespace. With --apply, put the manifests that name none in it.",
)
@source_options(predicts=True)
@output_option("table", "json", "markdown", "html")
@click.option(
    "--fail-on",
    "severity",
    type=click.Choice(["error", "warning"]),
    help="Exit 3 on a finding of this severity or worse, or if something could not be judged.",
)
def check(
    paths: tuple[str, ...],
    namespaces: tuple[str, ...],
    sources: Sources,
    output: str,
    severity: str | None,
) -> None:
    """Find pods that would not come back, rollouts that would stall, and drains that would hang.

    It needs no policy, and changes nothing in the cluster. With --apply, it reports only what
    those manifests would bring.
    """
    from restow._app.check import check, load_for_check
    from restow._reports.check_report import print_check

    if paths and len(namespaces) > 1:
        raise click.UsageError("With --apply, give -n only once.")
    manifests = manifests_of(paths, next(iter(namespaces), None), sources)
    needed = {each.namespace for each in manifests} - {""} if manifests else namespaces
    inputs = load_for_check(sources._replace(digests=bool(paths)), ON_STDERR, needed)
    if severity:
        inputs.state.require_every_pod("Whether --fail-on passes")
    result = check(inputs, ON_STDERR, namespaces, manifests)
    print_check(result, output)
    fail_on(result.failures(severity) if severity else ())
