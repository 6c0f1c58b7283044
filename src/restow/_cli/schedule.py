"""`restow schedule`."""

from dataclasses import replace
from typing import TYPE_CHECKING

import click

from restow._base import log
from restow._base.clock import format_duration
from restow._cli.dispatch import subcommand
from restow._cli.goflags import GoCommand
from restow._cli.options import FILE
from restow._cli.process_options import process_options
from restow._config.problems import InvalidFileError
from restow._process.settings import Election, ProcessSettings

if TYPE_CHECKING:
    from restow._scheduler_model.profiles import Schedulers


def _load(ctx: click.Context, _: click.Parameter, path: str | None) -> "Schedulers | None":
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
    callback=_load,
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
