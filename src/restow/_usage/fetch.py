"""Read one source of a live cluster. A source that fails gives a reading that says why."""

import time
from dataclasses import dataclass, field

from restow._base.errors import RestowError
from restow._base.phrases import printable
from restow._cluster.columns import NodeColumns
from restow._cluster.load.metrics_api import NODE_METRICS, POD_METRICS
from restow._cluster.load.reading import PodSamples, Reading
from restow._cluster.load.source import LoadApi, Source
from restow._kube.client import Client, Wanted, always
from restow._kube.errors import StoppedError
from restow._policy.args import StrategyArgs
from restow._policy.model import Policy
from restow._usage import kubernetes, prometheus
from restow._usage.http import Prometheus, endpoint_of
from restow._usage.prometheus import Share, node_samples


@dataclass(slots=True)
class Fetched:
    """It is fetched without the nodes, which belong to another thread."""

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
    """The policy gives a custom query its provider. Pods' samples go into `pods`."""
    answer = Fetched(Reading(source.api, pods=pods or PodSamples()))
    reading = answer.partial
    try:
        if source.api is LoadApi.METRICS:
            kubernetes.read_metrics(client, NODE_METRICS, reading, wanted)
            kubernetes.read_metrics(client, POD_METRICS, reading, wanted)
        elif source.api is LoadApi.ADAPTER:
            answer.shares = list(kubernetes.read_adapter(client, wanted))
            kubernetes.read_metrics(client, POD_METRICS, reading, wanted)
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
