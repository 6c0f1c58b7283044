"""Clusters with real load, as dumps hold them, and plans for them."""

import json

from restow._app import Feedback
from restow._app.inputs import attach_dumped_load
from restow._base.clock import format_time
from restow._planning.load_sources import dump_only_sources, load_sources
from restow._planning.planner import make_plan
from restow._scheduler_model.config import parse_schedulers
from restow._scheduler_model.profiles import Schedulers
from restow._snapshots.reading import read_snapshots
from tests.support.builders import NAMESPACE, NOW, flatten, node, pod, workload
from tests.support.plans import policy

PROMETHEUS = {"type": "prometheus", "address": "http://127.0.0.1:1"}
GIB = 1 << 30


def load_aware(low=30, target=70, **more):
    bounds = {"thresholds": {"cpu": low}, "targetThresholds": {"cpu": target}}
    return {"LoadAware": {**bounds, "metrics": PROMETHEUS, **more}}


def low_by_metrics(resource="cpu", **utilization):
    bounds = {"thresholds": {resource: 30}, "targetThresholds": {resource: 70}}
    return {"LowNodeUtilization": {**bounds, "metricsUtilization": utilization}}


def usage_configuration(name="default-scheduler", **args):
    profile = {
        "schedulerName": name,
        "plugins": {"multiPoint": {"enabled": [{"name": "usage"}]}},
        "pluginConfig": [{"name": "usage", "args": args}],
    }
    header = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    return {**header, "profiles": [profile]}


def usage_scheduler(**args):
    return parse_schedulers(json.dumps(usage_configuration(**args)), "scheduler.json")


def _metrics(kind, metadata, at, window, **body):
    return {
        "apiVersion": "metrics.k8s.io/v1beta1",
        "kind": kind,
        "metadata": metadata,
        "timestamp": format_time(at),
        "window": window,
        **body,
    }


def _usage(cpu, memory):
    """Numbers are millicores and bytes, and are spelt as metrics-server spells them."""
    return {
        "cpu": cpu if isinstance(cpu, str) else f"{round(cpu * 10**6)}n",
        "memory": memory if isinstance(memory, str) else f"{int(memory) >> 10}Ki",
    }


def node_metrics(name, cpu, memory=GIB, *, at=NOW - 10, window="20s"):
    return _metrics("NodeMetrics", {"name": name}, at, window, usage=_usage(cpu, memory))


def pod_metrics(name, cpu, memory=0, *, at=NOW - 10, namespace=NAMESPACE):
    containers = [{"name": "app", "usage": _usage(cpu, memory)}]
    metadata = {"name": name, "namespace": namespace}
    return _metrics("PodMetrics", metadata, at, "15s", containers=containers)


def using(app, on, cpu, *, uses_memory=0, asks="10m", **more):
    """A workload with a pod on each node of `on`. A `cpu` of None leaves them without samples."""
    *pods, controller = workload(app, on, cpu=asks, **more)
    names = [each["metadata"]["name"] for each in pods] if cpu is not None else []
    return [pods, controller, [pod_metrics(name, cpu, uses_memory) for name in names]]


def machine(name, cpu, memory=GIB, **more):
    """A node of 4 cores and its reading."""
    return [node(name, **more), node_metrics(name, cpu, memory)]


def hot(*uses, reads=None, name="n1", **more):
    """A node with workloads `a`, `b`... of one pod each."""
    apps = [using(chr(97 + at), name, cpu, **more) for at, cpu in enumerate(uses)]
    return [machine(name, reads or sum(uses)), apps]


def reserving(on, cpu="1"):
    """An idle pod that makes kube-scheduler like its node less."""
    return [pod(f"idle-{on}", on, cpu=cpu), pod_metrics(f"idle-{on}", 0)]


def dump(folder, *objects):
    path = folder / "cluster.json"
    items = list(flatten(objects))
    path.write_text(json.dumps({"apiVersion": "v1", "items": items, "kind": "List"}))
    return path


def loaded(folder, objects, chosen, schedulers):
    state = read_snapshots([dump(folder, objects)]).state
    attach_dumped_load(
        state, [*load_sources(chosen, schedulers), *dump_only_sources(chosen)], NOW, Feedback()
    )
    return state


def plan_with_load(folder, objects, strategies, *, schedulers=None, **settings):
    """With steering, unless the settings say otherwise."""
    chosen = policy(strategies, **{"steerByTaint": True, **settings})
    schedulers = schedulers or Schedulers.default()
    return make_plan(loaded(folder, objects, chosen, schedulers), chosen, schedulers, NOW)


def warned(result, code):
    return " | ".join(each.message for each in result.warnings if each.code == code)
