"""The options that the reading commands share."""

import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

from restow._app import Sources
from restow._base.clock import parse_time
from restow._base.phrases import printable, quoted, suggest
from restow._cli.goflags import comma_separated

if TYPE_CHECKING:
    from restow._manifests.reading import Manifests

Handler = Callable[..., None]
Decorator = Callable[[Handler], Handler]

_CONDITIONS = ("moves", "held", "pending", "blocked", "outage", "unsettled")

# The readers open files themselves, so that a missing one is bad input, not wrong usage.
FILE = click.Path(readable=False, allow_dash=True)


def _instant(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    try:
        return None if text is None else parse_time(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _only_one(_: click.Context, option: click.Parameter, paths: tuple[str, ...]) -> str | None:
    if len(paths) > 1:
        raise click.UsageError(f"{option.opts[0]} takes one file, but is given {len(paths)} times.")
    return paths[0] if paths else None


def with_options(handler: Handler, options: Sequence[Decorator]) -> Handler:
    for option in reversed(options):
        handler = option(handler)
    return handler


def file_option(*names: str, **settings: Any) -> Decorator:
    """An option that takes one file. Given several, click alone would silently keep the last."""
    return click.option(
        *names, type=FILE, metavar="FILE", multiple=True, callback=_only_one, **settings
    )


_FOR_READING = "Default: $KUBECONFIG, in-cluster credentials, then ~/.kube/config."
_FOR_WRITING = "Outside a pod, changing a cluster needs this or --context."
KUBECONFIG_OPTION = file_option("--kubeconfig", help=_FOR_WRITING)
CONTEXT_OPTION = click.option("--context", metavar="NAME", help="The kubeconfig's context to use.")
_SNAPSHOT_OPTION = click.option(
    "--snapshot",
    "snapshots",
    type=FILE,
    metavar="FILE",
    multiple=True,
    help="Read a dump or folder instead of a live cluster. Repeatable; - is standard input.",
)
_NOW_OPTION = click.option(
    "--now", metavar="TIME", callback=_instant, help="Fix the clock, as in 2026-12-01T12:00:00Z."
)
SCHEDULER_HELP = (
    "The cluster's KubeSchedulerConfiguration or legacy Policy, if not the default profile."
)


APPLY_OPTION = click.option(
    "--apply",
    "paths",
    type=FILE,
    metavar="FILE",
    multiple=True,
    help="Try manifests, as from a file or a folder. Repeatable; - is standard input.",
)


def manifests_of(
    paths: Sequence[str], namespace: str | None, sources: Sources
) -> "Manifests | None":
    from restow._manifests.reading import read_manifests

    if [*paths, *sources.snapshots, sources.policy_file, sources.scheduler_config].count("-") > 1:
        raise click.UsageError("Only one file can be read from standard input.")
    return read_manifests(paths, namespace) if paths else None


def output_option(*formats: str) -> Decorator:
    """`-o`, passed as `output`. The first format is the default."""
    return click.option(
        "-o",
        "--output",
        type=click.Choice(formats),
        default=formats[0],
        show_default=True,
        help="The output format.",
    )


def _conditions(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> list[str]:
    names = list(dict.fromkeys(comma_separated(given)))
    # An empty variable in a pipeline must not switch its check off.
    for name in names or given:
        if name not in _CONDITIONS:
            hint = suggest(name, _CONDITIONS)
            raise click.BadParameter(f"{quoted(name)} is no condition; {hint}")
    return names


FAIL_ON_OPTION = click.option(
    "--fail-on",
    "conditions",
    metavar="LIST",
    multiple=True,
    callback=_conditions,
    help=f"Exit 3 if the result has any of these: {', '.join(_CONDITIONS)}.",
)


def fail_on(failures: Iterable[str]) -> None:
    if lines := [f"failed on {printable(failure)}" for failure in failures]:
        sys.stdout.flush()  # in a log, the reasons come after the report
        click.echo("\n".join(lines), err=True)
        raise click.exceptions.Exit(3)


def source_options(
    *, policy: bool = False, predicts: bool = False, writes: bool = False
) -> Decorator:
    """The options that say what to read, passed as one `sources: Sources`."""
    kubeconfig = KUBECONFIG_OPTION if writes else file_option("--kubeconfig", help=_FOR_READING)
    options: list[Decorator] = [_SNAPSHOT_OPTION, _NOW_OPTION, kubeconfig, CONTEXT_OPTION]
    if policy:
        holders = "The policy, or a ConfigMap or Helm values that hold it."
        options.insert(0, file_option("--policy-config-file", "policy_file", help=holders))
    if predicts:
        options.append(file_option("--scheduler-config", help=SCHEDULER_HELP))

    def decorate(handler: Handler) -> Handler:
        @functools.wraps(handler)
        def with_sources(*arguments: Any, **given: Any) -> None:
            sources = Sources(**{key: given.pop(key) for key in Sources._fields if key in given})
            if sources.snapshots and (sources.kubeconfig or sources.context):
                message = "Give either --snapshot, or --kubeconfig and --context, not both."
                raise click.UsageError(message)
            if [*sources.snapshots, sources.policy_file, sources.scheduler_config].count("-") > 1:
                raise click.UsageError("Only one file can be read from standard input.")
            handler(*arguments, sources=sources, **given)

        return with_options(with_sources, options)

    return decorate
