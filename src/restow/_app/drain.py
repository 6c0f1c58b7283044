"""Drain nodes, or rehearse it. Only a real drain imports the client and the rebalancer."""

from typing import TYPE_CHECKING

from restow._app import Sources
from restow._app.inputs import Inputs
from restow._drain.rehearsal import DrainOutcome, Rehearsal, rehearse
from restow._drain.strategy import DrainRequest
from restow._scheduler_model.config import load_schedulers

if TYPE_CHECKING:
    from restow._drain.live import DrainWatcher


def rehearse_drain(inputs: Inputs, request: DrainRequest) -> Rehearsal:
    return rehearse(request, inputs.state, inputs.schedulers, inputs.now)


def drain(sources: Sources, request: DrainRequest, watcher: "DrainWatcher") -> DrainOutcome:
    from restow._drain.live import drain_cluster

    schedulers = load_schedulers(sources.scheduler_config)
    return drain_cluster(request, schedulers, watcher, sources.kubeconfig, sources.context)
