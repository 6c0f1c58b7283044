"""Load from the two aggregated APIs: metrics.k8s.io, and the Prometheus adapter's."""

import math
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing
from datetime import datetime
from typing import Final, TypeVar

import msgspec

from restow._base.errors import RestowError
from restow._cluster.kinds import Kind, read_object
from restow._cluster.load.metrics_api import ObjectMetrics
from restow._cluster.load.reading import Reading
from restow._cluster.quantity import CPU, MEMORY, Quantity, parse_quantity
from restow._kube.client import Client, Wanted
from restow._kube.errors import explaining
from restow._snapshots.items import DumpError, DumpItem, Head, Unpacker
from restow._snapshots.json_reader import read_json
from restow._usage.prometheus import Share

_CUSTOM_GROUP: Final = "custom.metrics.k8s.io"
_NODE_METRICS: Final = {CPU: "node_cpu_usage_avg", MEMORY: "node_memory_usage_avg"}
# The adapter seldom says what its rules average over. The longest that Volcano uses is assumed.
_ASSUMED_WINDOW_SECONDS: Final = 600.0

_T = TypeVar("_T")


def read_metrics(client: Client, kind: Kind, into: Reading, wanted: Wanted) -> None:
    """As a stream: metrics-server has no pages, and its list of pods can be 100 MiB."""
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


def read_adapter(client: Client, wanted: Wanted) -> Iterator[Share]:
    def get(path: str, into: type[_T]) -> _T:
        return client.decode(client.request("GET", path, attempts=1, wanted=wanted), into, path)

    with _explained(_CUSTOM_GROUP, "the Prometheus adapter"):
        version = get(f"/apis/{_CUSTOM_GROUP}", _ApiGroup).preferred_version.version
    if not re.fullmatch("v[0-9a-z]+", version):
        raise RestowError(f"{_CUSTOM_GROUP} names no usable version")
    for resource, metric in _NODE_METRICS.items():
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
