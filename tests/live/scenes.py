"""A cluster with pods to move, and Restow's cycles on it, in this process."""

import json
import threading
from contextlib import contextmanager

from restow._base import log
from restow._kube.client import connect
from restow._policy.reading import parse_policy
from restow._rebalancer.cycle import run_cycle
from restow._rebalancer.metrics import CycleMetrics
from restow._rebalancer.run import Run, RunOptions
from restow._scheduler_model.profiles import Schedulers
from restow._strategies import STRATEGIES
from tests.support.builders import node, workload
from tests.support.runs import with_probation

TAINTS = "RemovePodsViolatingNodeTaints"


def stage_tainted(cluster, *more, apps=0, **spec):
    """n1 is tainted and n2 is free. Workloads `w0`, `w1`... have one pod each, on n1."""
    cluster.kubelet.termination_seconds = 0.1
    singles = [it for number in range(apps) for it in workload(f"w{number}", "n1", **spec)]
    nodes = [node("n1", cpu="16", taints=["repair:NoSchedule"]), node("n2", cpu="16")]
    cluster.stage(nodes, singles, *more)


def policy_of(strategy=TAINTS, args=None, point="deschedule", **top):
    profile = {
        "name": "default",
        "pluginConfig": [{"name": strategy, "args": args or {}}],
        "plugins": {point: {"enabled": [strategy]}},
    }
    header = {"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy"}
    return {**header, "profiles": [profile], **top}


@contextmanager
def running(kubeconfig, *, timeout=30, leading=lambda: True, **options):
    """What a long-running process keeps between cycles."""
    log.configure(log.LogSettings(verbosity=3))
    try:
        with connect(str(kubeconfig), timeout=timeout) as client:
            chosen = RunOptions(once=False, **options)
            with Run(
                client, chosen, threading.Event(), leading=leading, meter=CycleMetrics()
            ) as run:
                yield run
    finally:
        log.configure(log.LogSettings())


def cycle(run, **policy):
    return run_cycle(
        run,
        parse_policy(json.dumps(with_probation(policy_of(**policy))), STRATEGIES),
        Schedulers.default(),
    )


def one_cycle(kubeconfig, **policy):
    with running(kubeconfig) as run:
        return cycle(run, **policy)


def counted(run, metric, result):
    samples = (it for family in run.meter.registry.collect() for it in family.samples)
    return sum(it.value for it in samples if it.name == metric and it.labels["result"] == result)


def evictions_counted(run, result):
    return counted(run, "descheduler_pods_evicted_total", result)


def causes(report):
    return {hold.pod.name: hold.cause.value for hold in report.holds}
