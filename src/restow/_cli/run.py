"""`run` (also the script `descheduler`), `schedule`, and the commands that tidy after a run."""

import sys
from dataclasses import replace
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import click

from restow._app import Sources
from restow._base import log
from restow._base.clock import format_duration
from restow._base.errors import RestowError
from restow._cli.dispatch import subcommand
from restow._cli.goflags import DURATION, GoCommand, comma_separated, parse_boolean
from restow._cli.options import CONTEXT_OPTION, FILE, KUBECONFIG_OPTION, SCHEDULER_HELP
from restow._cli.process_options import ignored_option, process_options
from restow._config.problems import InvalidFileError
from restow._process.settings import Election, ProcessSettings
from restow._process.timetable import Timetable, every, on_cron

if TYPE_CHECKING:
    from restow._scheduler_model.profiles import Schedulers

_CRON_FLAG = "--descheduling-interval-cron-expression"
_FEATURE_GATES = ("AllAlpha", "AllBeta", "EvictionsInBackground")
_NO_TRACING = "traces are not exported"


def default_election(program: str) -> Election:
    """Use the Lease of the descheduler that Restow replaces, so the two never lead at once."""
    if PurePath(program).name == "vc-descheduler":
        return Election("volcano-system", "vc-descheduler", 137, 107, 26)
    return Election("kube-system", "descheduler", 137, 107, 26)


def _check_feature_gates(_: click.Context, __: click.Parameter, given: list[str]) -> None:
    for item in comma_separated(given):
        name, has_value, value = (part.strip() for part in item.partition("="))
        if name not in _FEATURE_GATES:
            raise click.BadParameter(f'"{name}" is not one of {", ".join(_FEATURE_GATES)}')
        if not has_value:
            raise click.BadParameter(f"write {name}=true or {name}=false")
        try:
            parse_boolean(value)
        except ValueError as error:
            raise click.BadParameter(f"{name}: {error}") from None


@subcommand(
    "restow run --policy-config-file policy.yaml --context staging --dry-run",
    "restow run --policy-config-file policy.yaml --descheduling-interval 5m --leader-elect",
    cls=GoCommand,
)
@click.option(
    "--policy-config-file",
    type=FILE,
    metavar="FILE",
    required=True,
    help="The policy. It is read again before each cycle.",
)
@click.option("--scheduler-config", type=FILE, metavar="FILE", help=SCHEDULER_HELP)
@click.option("--dry-run", is_flag=True, help="Log what would be evicted, and write nothing.")
@click.option(
    "--descheduling-interval",
    "interval",
    type=DURATION,
    default="0",
    help="Start a cycle this often, such as 5m. Without it there is one cycle.",
)
@click.option(
    _CRON_FLAG,
    "cron",
    metavar="CRON",
    help="Start a cycle at each match of this, unless there is an interval.",
)
@click.option(
    "--feature-gates",
    multiple=True,
    callback=_check_feature_gates,
    metavar="NAME=BOOL,...",
    expose_value=False,
    help="EvictionsInBackground, AllAlpha and AllBeta are accepted, and change nothing.",
)
@ignored_option("--otel-collector-endpoint", _NO_TRACING)
@ignored_option("--otel-transport-ca-cert", _NO_TRACING)
@ignored_option("--otel-trace-namespace", _NO_TRACING)
@ignored_option("--otel-service-name", _NO_TRACING)
@ignored_option("--otel-sample-rate", _NO_TRACING, type=float)
@ignored_option("--otel-fallback-no-op-on-error", _NO_TRACING, is_flag=True)
@process_options(port=10258, election=default_election(sys.argv[0]))
def run(
    settings: ProcessSettings,
    policy_config_file: str,
    scheduler_config: str | None,
    dry_run: bool,
    interval: float,
    cron: str | None,
) -> None:
    """Evict the pods whose replacements will land somewhere better.

    Takes the flags of kubernetes-sigs/descheduler and of Volcano's descheduler.
    """
    timetable = _timetable(interval, cron)
    if settings.election and timetable is None:
        raise RestowError(f"--leader-elect needs --descheduling-interval or {_CRON_FLAG}")
    if settings.election and dry_run:
        log.warning("Ignoring a flag", flag="--leader-elect", reason="a dry run takes no Lease")
        settings = replace(settings, election=None)

    from restow._process.process import run_process
    from restow._rebalancer.daemon import ConfigurationFiles, Daemon
    from restow._rebalancer.metrics import CycleMetrics
    from restow._rebalancer.run import RunOptions

    options = RunOptions(dry_run=dry_run, once=timetable is None)
    metrics = CycleMetrics()
    files = ConfigurationFiles(policy_config_file, scheduler_config)
    run_process(settings, metrics.registry, Daemon(files, timetable, options, metrics).work)


def _timetable(interval: float, cron: str | None) -> Timetable | None:
    if interval and cron:
        log.warning("Ignoring a flag", flag=_CRON_FLAG, reason="--descheduling-interval wins")
    if interval:
        return every(interval)
    try:
        return on_cron(cron) if cron else None
    except ValueError as error:
        raise RestowError(f"{_CRON_FLAG}: {error}") from None


@subcommand("restow untaint --context prod")
@KUBECONFIG_OPTION
@CONTEXT_OPTION
def untaint(**server: Any) -> None:
    """Remove the taint that steerByTaint puts on hot nodes from every node. Others stay."""
    from restow._app.operate import untaint

    untaint(Sources(**server), click.echo)


@subcommand("restow undo --context prod")
@KUBECONFIG_OPTION
@CONTEXT_OPTION
@click.option(
    "--timeout", type=DURATION, default="30s", help="Try a write that fails for this long."
)
def undo(timeout: float, **server: Any) -> None:
    """Finish or undo every half-made move, and lift every fence and steering taint.

    A released pod is evicted if its replacement is available, and otherwise put back.
    """
    from restow._app.operate import undo

    undo(Sources(**server), timeout, click.echo)


def _read_schedulers(
    ctx: click.Context, _: click.Parameter, path: str | None
) -> "Schedulers | None":
    """Read the configuration before the other flags, because it gives some their defaults."""
    if ctx.resilient_parsing:
        return None
    from restow._scheduler_model.config import load_schedulers
    from restow._scheduler_model.profiles import OWN_NAME

    schedulers = load_schedulers(path, unnamed=OWN_NAME)
    if doubts := schedulers.doubts:
        refusal = "`restow schedule` can't run the profile, as"
        raise InvalidFileError(*(replace(it, message=f"{refusal} {it.message}") for it in doubts))
    election = schedulers.settings.leader_election
    connection = schedulers.settings.client_connection
    lease, renew, retry = map(format_duration, election.seconds())
    defaults = {
        "kubeconfig": connection.kubeconfig,
        "client_connection_qps": connection.qps,
        "client_connection_burst": connection.burst,
        "leader_elect": election.leader_elect,
        "leader_elect_lease_duration": lease,
        "leader_elect_renew_deadline": renew,
        "leader_elect_retry_period": retry,
        "leader_elect_resource_name": election.resource_name,
        "leader_elect_resource_namespace": election.resource_namespace,
    }
    ctx.default_map = {flag: value for flag, value in defaults.items() if value}
    return schedulers


@subcommand(
    "restow schedule --context staging",
    "restow schedule --scheduler-config scheduler.yaml --leader-elect",
    cls=GoCommand,
)
@click.option(
    "--scheduler-config",
    "schedulers",
    type=FILE,
    is_eager=True,
    callback=_read_schedulers,
    metavar="FILE",
    help="A KubeSchedulerConfiguration or legacy Policy, instead of the default profile.",
)
@process_options(port=10259, election=Election("kube-system", "restow-scheduler", 15, 10, 2))
def schedule(settings: ProcessSettings, schedulers: "Schedulers") -> None:
    """Place the pods whose schedulerName is restow, or a profile of the configuration."""
    from restow._process.process import Process, run_process
    from restow._scheduler.loop import schedule
    from restow._scheduler.metrics import SchedulerMetrics

    for _, message in schedulers.warnings:
        log.warning("Scheduler configuration", finding=message)
    metrics = SchedulerMetrics()

    def work(process: Process) -> None:
        schedule(process, schedulers, metrics)

    run_process(settings, metrics.registry, work)
