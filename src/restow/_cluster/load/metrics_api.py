"""NodeMetrics and PodMetrics, as metrics.k8s.io serves them and as a dump holds them."""

import math
import re
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from restow._base.clock import parse_duration
from restow._cluster import wire
from restow._cluster.kinds import Kind
from restow._cluster.load.reading import ABSURD_AMOUNT, NodeSample, Reading
from restow._cluster.quantity import CPU, MEMORY, Quantity, parse_quantity, to_amount

API_VERSION = "metrics.k8s.io/v1beta1"
# `restow snapshot` puts this label on what it read from another source.
SOURCE_LABEL = "restow/source"

# metrics-server writes these forms. They get a fast path, since values this varied can't be cached.
_USUAL = re.compile(r"([0-9]{1,18})(n|Ki)")


class _MetricsLabels(wire.Wire):
    source: str | None = wire.annotation(SOURCE_LABEL)


class _MetricsMeta(wire.Wire):
    name: str
    namespace: str = ""
    labels: _MetricsLabels | None = None


class _Container(wire.Wire):
    name: str = ""
    usage: dict[str, Quantity | None] | None = None


class WireMetrics(wire.Wire):
    metadata: _MetricsMeta
    timestamp: datetime | None = None
    window: str = ""
    usage: dict[str, Quantity | None] | None = None
    containers: list[_Container] | None = None


class ObjectMetrics(NamedTuple):
    """The sample of one pod or, if there is no namespace, of one node."""

    namespace: str
    name: str
    source: str
    sample: NodeSample

    def add_to(self, reading: Reading) -> None:
        if not self.namespace:
            reading.nodes[self.name] = self.sample
            return
        for resource, amount in self.sample.used.items():
            if amount is not None:
                reading.pods.add(self.namespace, self.name, resource, amount, self.sample.at)


def _read_node(written: WireMetrics) -> ObjectMetrics:
    used = {name: _amount(name, each) for name, each in (written.usage or {}).items()}
    return _metrics("", written, used)


def _read_pod(written: WireMetrics) -> ObjectMetrics:
    used: dict[str, int | None] = {}
    containers = written.containers or ()
    for resource in (CPU, MEMORY) if containers else ():
        parts = [_amount(resource, (it.usage or {}).get(resource)) for it in containers]
        if None not in parts:
            used[resource] = min(sum(filter(None, parts)), ABSURD_AMOUNT)
    return _metrics(written.metadata.namespace or "default", written, used)


def _metrics(namespace: str, written: WireMetrics, used: dict[str, int | None]) -> ObjectMetrics:
    meta, at = written.metadata, wire.seconds(written.timestamp) or 0.0
    source = meta.labels.source or "" if meta.labels else ""
    sample = NodeSample(at, _seconds(written.window), used)
    return ObjectMetrics(namespace, meta.name, source, sample)


def _amount(resource: str, quantity: Quantity | None) -> int | None:
    """Parse a usage as bytes of memory or thousandths of anything else, or None if invalid."""
    if isinstance(quantity, str) and (usual := _USUAL.fullmatch(quantity)):
        millis = -(-int(usual[1]) // 10**6) if usual[2] == "n" else int(usual[1]) * 1024_000
    else:
        try:
            value = parse_quantity("" if quantity is None else quantity)
        except ValueError:
            return None
        if value < 0:
            return None
        millis = math.ceil(value * 1000)
    amount = to_amount(MEMORY if resource == MEMORY else CPU, millis)
    return amount if amount < ABSURD_AMOUNT else None


@lru_cache(maxsize=256)
def _seconds(window: str) -> float:
    with suppress(ValueError):
        return max(0.0, parse_duration(window))
    return 0.0


NODE_METRICS = Kind("NodeMetrics", API_VERSION, "nodes", _read_node, namespaced=False)
POD_METRICS = Kind("PodMetrics", API_VERSION, "pods", _read_pod)
