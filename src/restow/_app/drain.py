"""Drain the nodes of a live cluster."""

from restow._app import Sources
from restow._drain.live import drain_cluster
from restow._drain.progress import DrainOutcome, DrainWatcher
from restow._drain.strategy import DrainRequest
from restow._scheduler_model.config import load_schedulers


def drain(sources: Sources, request: DrainRequest, watcher: DrainWatcher) -> DrainOutcome:
    schedulers = load_schedulers(sources.scheduler_config)
    return drain_cluster(request, schedulers, watcher, sources.kubeconfig, sources.context)
