"""Read one source of a live cluster: metrics.k8s.io, the Prometheus adapter, or Prometheus."""

import math
import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field
from datetime import datetime
from typing import Final, TypeVar

import msgspec

from restow._base.errors import RestowError
from restow._base.phrases import printable
from restow._cluster.columns import NodeColumns
from restow._cluster.kinds import Kind, read_object
from restow._cluster.load.metrics_api import NODE_METRICS, POD_METRICS, ObjectMetrics
from restow._cluster.load.reading import PodSamples, Reading
from restow._cluster.load.source import LoadApi, Source
from restow._cluster.quantity import CPU, MEMORY, Quantity, parse_quantity
from restow._kube.client import Client, Wanted, always
from restow._kube.errors import StoppedError, explaining
from restow._policy.args import StrategyArgs
from restow._policy.model import Policy
from restow._snapshots.items import DumpError, DumpItem, Head, Unpacker
from restow._snapshots.json_reader import read_json
from restow._usage import prometheus
from restow._usage.http import Prometheus, endpoint_of
from restow._usage.prometheus import Share, node_samples

_CUSTOM_GROUP: Final = "custom.metrics.k8s.io"
_ADAPTER_METRICS: Final = {CPU: "node_cpu_usage_avg", MEMORY: "node_memory_usage_avg"}
# The adapter seldom says what its rules average over. The longest that Volcano uses is assumed.
_ASSUMED_WINDOW_SECONDS: Final = 600.0

_T = TypeVar("_T")


@dataclass(slots=True)
class Fetched:
    """A reading that is not yet matched to nodes, because another thread owns the state."""

    partial: Reading
    shares: list[Share] = field(default_factory=list)

    def about(self, nodes: NodeColumns) -> Reading:
        reading = self.partial
        if self.shares:
            reading.nodes = node_samples(self.shares, nodes)
        if not reading.nodes and not reading.failure:
            reading.failure = self._why_empty()
        return reading

    def _why_empty(self) -> str:
        if self.shares:
            example = printable(next(filter(None, self.shares[0].labels.values()), "")[:80])
            such = f', such as "{example}",' if example else ""
            return f"none of the metrics{such} has the name or address of a node"
        if self.partial.api is LoadApi.PROMETHEUS:
            return "Prometheus has no recent node_cpu_seconds_total; is node-exporter up?"
        if self.partial.api is LoadApi.QUERY:
            return "the Prometheus query gave no samples"
        return "the metrics API has no metrics of any node yet"


def fetch(
    client: Client,
    source: Source,
    policy: Policy[StrategyArgs] | None = None,
    *,
    wanted: Wanted = always,
    pods: PodSamples | None = None,
) -> Fetched:
    """Read a source. If that fails, the reading's `failure` says why, and nothing is raised.

    `policy` names the provider of a custom query. The samples of pods go into `pods`.
    """
    answer = Fetched(Reading(source.api, pods=pods or PodSamples()))
    reading = answer.partial
    try:
        if source.api is LoadApi.METRICS:
            _read_metrics(client, NODE_METRICS, reading, wanted)
            _read_metrics(client, POD_METRICS, reading, wanted)
        elif source.api is LoadApi.ADAPTER:
            answer.shares = list(_read_adapter(client, wanted))
            _read_metrics(client, POD_METRICS, reading, wanted)
        else:
            endpoint = endpoint_of(source, policy or Policy(), client, wanted)
            with Prometheus(endpoint, client.timeout, wanted) as server:
                if source.api is LoadApi.QUERY:
                    answer.shares = list(prometheus.read_custom(server, source, time.time()))
                else:
                    answer.shares = list(prometheus.read_nodes(server, source, time.time()))
                    prometheus.read_pods(server, source, time.time(), reading.pods)
                reading.warnings = tuple(server.warnings)
    except StoppedError:
        raise
    except RestowError as error:
        reading.failure = str(error)
    return answer


def _read_metrics(client: Client, kind: Kind, into: Reading, wanted: Wanted) -> None:
    """Stream a list of metrics, since metrics-server has no pages and a list can be 100 MiB."""
    receiver = _Receiver(kind, into)
    with _explained(f"{kind.plural}.metrics.k8s.io", "metrics-server"):
        try:
            with closing(client.stream(kind.path, wanted)) as chunks:
                read_json(chunks, Unpacker(receiver))
        except (DumpError, RecursionError, UnicodeDecodeError):
            receiver.is_whole = False
    if not receiver.is_whole:
        raise RestowError(f"{kind.path} did not answer with a whole {kind.name}List")


class _Receiver:
    def __init__(self, kind: Kind, reading: Reading) -> None:
        self._kind, self._reading = kind, reading
        self.is_whole = False

    def take(self, head: Head, item: DumpItem) -> None:
        if head.kind == self._kind.name:
            found = read_object(self._kind, msgspec.Raw(item.json(self._kind.wire_type)))
            if isinstance(found, ObjectMetrics):
                found.add_to(self._reading)

    def listed(self, head: Head) -> None:
        self.is_whole = head.kind == self._kind.name and not head.continues


class _GroupVersion(msgspec.Struct):
    version: str


class _ApiGroup(msgspec.Struct, rename="camel"):
    preferred_version: _GroupVersion


class _Described(msgspec.Struct):
    name: str


class _Value(msgspec.Struct, rename="camel"):
    described_object: _Described
    value: Quantity
    timestamp: datetime | None = None
    window_seconds: int | None = None  # v1beta2
    window: int | None = None  # v1beta1


class _Values(msgspec.Struct):
    items: list[_Value] | None


def _read_adapter(client: Client, wanted: Wanted) -> Iterator[Share]:
    def get(path: str, into: type[_T]) -> _T:
        return client.decode(client.request("GET", path, attempts=1, wanted=wanted), into, path)

    with _explained(_CUSTOM_GROUP, "the Prometheus adapter"):
        version = get(f"/apis/{_CUSTOM_GROUP}", _ApiGroup).preferred_version.version
    if not re.fullmatch("v[0-9a-z]+", version):
        raise RestowError(f"{_CUSTOM_GROUP} names no usable version")
    for resource, metric in _ADAPTER_METRICS.items():
        with _explained(f"nodes/{metric} of {_CUSTOM_GROUP}", "the adapter's rule for it"):
            values = get(f"/apis/{_CUSTOM_GROUP}/{version}/nodes/*/{metric}", _Values)
        for each in values.items or ():
            window = each.window_seconds or each.window or _ASSUMED_WINDOW_SECONDS
            at = each.timestamp.timestamp() if each.timestamp else 0.0
            yield Share({"node": each.described_object.name}, resource, _ratio(each), at, window)


def _ratio(written: _Value) -> float:
    try:
        return float(parse_quantity(written.value))
    except (ValueError, OverflowError):
        return math.nan


def _explained(what: str, provider: str) -> AbstractContextManager[None]:
    messages = {
        403: f"no permission to read {what}; grant get and list on it",
        404: f"the cluster does not serve {what}; install {provider}",
        503: f"{what} is unavailable; check {provider}",
    }
    return explaining({status: RestowError(message) for status, message in messages.items()})
