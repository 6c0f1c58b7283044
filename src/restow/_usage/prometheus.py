"""Load from Prometheus: one query for all nodes and two for all pods, or the user's own.

No text of a user's goes into the built-in queries: the window is a number by the time it is here.
"""

import math
from collections.abc import Iterator
from typing import Final

from restow._cluster.load.reading import ABSURD_AMOUNT, PodSamples
from restow._cluster.load.source import METRIC_RESOURCE, Source
from restow._cluster.quantity import CPU, MEMORY
from restow._usage.http import Prometheus
from restow._usage.shares import NODE_LABELS, Share

_BY_NODE: Final = f"by ({', '.join(NODE_LABELS)})"
_IDLE: Final = 'node_cpu_seconds_total{mode="idle"}'
_CONTAINERS: Final = '{pod!="",container!="",container!="POD"}'
_WHOLE_PODS: Final = '{pod!="",container="",name=""}'
_STEPS: Final = 8


def node_query(window: float) -> str:
    """`rate` would count the time before a node's first sample, or after its last, as busy."""
    span, step = _promql(window), _promql(min(window / _STEPS, 30))
    available, total = (f"node_memory_Mem{part}_bytes" for part in ("Available", "Total"))
    free = f"(avg_over_time({available}[{span}]) or {available}) / {total}"
    parts = {
        CPU: f"1 - avg_over_time((avg {_BY_NODE} (irate({_IDLE}[5m])))[{span}:{step}])",
        MEMORY: f"max {_BY_NODE} (1 - {free})",
        "age": f"time() - max {_BY_NODE} (timestamp({_IDLE}))",
    }
    return " or ".join(
        f'label_replace({query}, "measure", "{name}", "", "")' for name, query in parts.items()
    )


def pod_queries(window: float) -> dict[str, str]:
    span = _promql(window)

    def cores(selector: str) -> str:
        # A pod that is younger than the window has its latest rate, not an average with zeros.
        series = f"container_cpu_usage_seconds_total{selector}"
        average = f"rate({series}[{span}]) and {series} offset {span}"
        return f"{average} or irate({series}[5m]) and {series}"

    def by_pod(containers: str, whole_pods: str) -> str:
        # The inner maximum keeps a kubelet that is scraped twice from counting twice.
        return (
            f"sum by (namespace, pod) (max by (namespace, pod, container) ({containers}))"
            f" or max by (namespace, pod) ({whole_pods})"
        )

    memory = "container_memory_working_set_bytes"
    return {
        CPU: by_pod(cores(_CONTAINERS), cores(_WHOLE_PODS)),
        MEMORY: by_pod(memory + _CONTAINERS, memory + _WHOLE_PODS)
        + f" or max by (namespace, pod) (container_memory_usage_bytes{_WHOLE_PODS})",
    }


def read_nodes(server: Prometheus, source: Source, now: float) -> Iterator[Share]:
    by_target: dict[tuple[str, ...], dict[str, float]] = {}
    for labels, value in server.vector(node_query(source.window)):
        target = tuple(labels.get(label, "") for label in NODE_LABELS)
        by_target.setdefault(target, {})[labels.get("measure", "")] = value
    for target, values in by_target.items():
        # A target that is down still has an average, but no age.
        if 0 <= (age := values.get("age", math.inf)) < now:
            labels = dict(zip(NODE_LABELS, target, strict=True))
            for resource in values.keys() & {CPU, MEMORY}:
                yield Share(labels, resource, values[resource], now - age, source.window)


def read_pods(server: Prometheus, source: Source, now: float, into: PodSamples) -> None:
    for resource, query in pod_queries(source.window).items():
        for labels, value in server.vector(query):
            amount = value * 1000 if resource == CPU else value
            if 0 <= amount < ABSURD_AMOUNT:
                namespace, name = labels.get("namespace", ""), labels.get("pod", "")
                into.add(namespace, name, resource, round(amount), now)


def read_custom(server: Prometheus, source: Source, now: float) -> Iterator[Share]:
    for labels, value in server.vector(source.query):
        yield Share(labels, METRIC_RESOURCE, value, now, source.window)


def _promql(seconds: float) -> str:
    millis = max(1, round(seconds * 1000))
    return f"{millis}ms" if millis % 1000 else f"{millis // 1000}s"
