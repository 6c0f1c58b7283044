"""Put a reading of Prometheus or its adapter into a snapshot, as NodeMetrics and PodMetrics."""

from collections.abc import Mapping

import msgspec

from restow._base.clock import format_duration, format_time
from restow._cluster.columns import NodeColumns
from restow._cluster.kinds import KINDS, read_object
from restow._cluster.load.metrics_api import NODE_METRICS, POD_METRICS, SOURCE_LABEL
from restow._cluster.load.reading import PodSamples
from restow._cluster.load.source import Source
from restow._cluster.node import Node
from restow._cluster.quantity import MEMORY
from restow._kube.client import Client
from restow._kube.listing import list_pages
from restow._policy.args import StrategyArgs
from restow._policy.model import Policy
from restow._snapshots.writing import SnapshotWriter
from restow._usage.fetch import fetch


class _NamedSamples(PodSamples):
    def __init__(self) -> None:
        super().__init__()
        self.by_pod: dict[tuple[str, str], tuple[float, dict[str, int]]] = {}

    def add(self, namespace: str, name: str, resource: str, amount: int, at: float) -> None:
        self.by_pod.setdefault((namespace, name), (at, {}))[1][resource] = amount


def save_reading(
    client: Client, source: Source, policy: Policy[StrategyArgs] | None, writer: SnapshotWriter
) -> tuple[str, ...]:
    """Read the source into the snapshot, and return any warnings for the user."""
    pods, kind = _NamedSamples(), KINDS["Node"]
    raws = (raw for page in list_pages(client, kind.path) for raw in page.items)
    listed = (read_object(kind, raw) for raw in raws)
    nodes = NodeColumns({each.name: each for each in listed if isinstance(each, Node)}.values())
    reading = fetch(client, source, policy, pods=pods).about(nodes)
    if reading.failure:
        return (*reading.warnings, f"the snapshot lacks a source of load: {reading.failure}")
    labels = {SOURCE_LABEL: source.tag}
    for name, sample in sorted(reading.nodes.items()):
        item: dict[str, object] = {
            "metadata": {"name": name, "labels": labels},
            "timestamp": format_time(sample.at),
            "window": format_duration(sample.window),
            "usage": _quantities(sample.used),
        }
        writer.add(NODE_METRICS, msgspec.json.encode(item))
    for (namespace, name), (at, used) in sorted(pods.by_pod.items()):
        item = {
            "metadata": {"name": name, "namespace": namespace, "labels": labels},
            "timestamp": format_time(at),
            "containers": [{"name": "all", "usage": _quantities(used)}],
        }
        writer.add(POD_METRICS, msgspec.json.encode(item))
    return reading.warnings


def _quantities(used: Mapping[str, int | None]) -> dict[str, str]:
    return {
        resource: "NaN" if amount is None else f"{amount}{'' if resource == MEMORY else 'm'}"
        for resource, amount in sorted(used.items())
    }
