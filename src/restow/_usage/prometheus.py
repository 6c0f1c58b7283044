"""Load from Prometheus: one query for all nodes and two for all pods, or the user's own.

No text of a user's goes into the built-in queries: the window is a number by the time it is here.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Final, NamedTuple

from restow._cluster.columns import NodeColumns
from restow._cluster.load.reading import ABSURD_AMOUNT, NodeSample, PodSamples
from restow._cluster.load.source import METRIC_RESOURCE, Source
from restow._cluster.load.tracking import room_of
from restow._cluster.quantity import CPU, MEMORY
from restow._usage.http import Prometheus

# The labels that name a node, the most trusted first.
NODE_LABELS: Final = ("instance", "node", "nodename", "kubernetes_node", "kubernetes_io_hostname")
# A rate is a little off when a scrape is late, so an idle node can read just below 0.
_JITTER: Final = 0.05


class Share(NamedTuple):
    """One series' reading of how much of a node's resource is in use, from 0 to 1."""

    labels: Mapping[str, str]
    resource: str
    value: float
    at: float
    window: float


def node_samples(shares: Iterable[Share], nodes: NodeColumns) -> dict[str, NodeSample]:
    """Match series to nodes. Of several, prefer the most trusted label, then the highest value."""
    owners = Counter(address for node in nodes.records for address in set(node.addresses))
    by_address = {ip: it.name for it in nodes.records for ip in it.addresses if owners[ip] == 1}
    best: dict[tuple[str, str], tuple[tuple[int, float, int], Share, int | None]] = {}
    for share in shares:
        found = enumerate(_names(share.labels, by_address))
        rank, name = next((each for each in found if each[1] in nodes.index), (0, ""))
        if not name:
            continue
        room = room_of(nodes, share.resource, of_capacity=True)[nodes.index[name]]
        valid = -_JITTER <= share.value <= 1
        amount = round(max(share.value, 0) * int(room)) if valid else None
        # A target that is gone, such as an exporter's last pod, lingers with an older time.
        merit = (-rank, share.at // 60, -1 if amount is None else amount)
        if (name, share.resource) not in best or merit > best[name, share.resource][0]:
            best[name, share.resource] = merit, share, amount
    samples: dict[str, NodeSample] = {}
    for (name, resource), (_, share, amount) in best.items():
        at, window, used = samples.get(name, (share.at, share.window, {}))
        at, window = float(int(min(at, share.at))), max(window, share.window)
        samples[name] = NodeSample(at, window, {**used, resource: amount})
    return samples


def _names(labels: Mapping[str, str], by_address: Mapping[str, str]) -> Iterator[str]:
    yield from (labels.get(label, "") for label in NODE_LABELS)
    instance = labels.get("instance", "")
    host, _, port = instance.rpartition(":")
    host = host.strip("[]") if port.isdecimal() else instance
    yield host
    yield by_address.get(instance.strip("[]")) or by_address.get(host, "")


_BY_NODE: Final = f"by ({', '.join(NODE_LABELS)})"
_IDLE: Final = 'node_cpu_seconds_total{mode="idle"}'
_CONTAINERS: Final = '{pod!="",container!="",container!="POD"}'
_WHOLE_PODS: Final = '{pod!="",container="",name=""}'
_STEPS: Final = 8


def node_query(window: float) -> str:
    """Build the query of all nodes. It avoids `rate`, which counts time without samples as busy."""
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
