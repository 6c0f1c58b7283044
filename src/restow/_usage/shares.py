"""From shares of a machine, under the names that a monitoring system gives it, to node samples."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Final, NamedTuple

from restow._cluster.columns import NodeColumns
from restow._cluster.load.reading import NodeSample
from restow._cluster.load.tracking import room_of

# The labels that name a node, the most trusted first.
NODE_LABELS: Final = ("instance", "node", "nodename", "kubernetes_node", "kubernetes_io_hostname")
# A rate is a little off when a scrape is late, so an idle node can read just below 0.
_JITTER: Final = 0.05


class Share(NamedTuple):
    """From 0 to 1."""

    labels: Mapping[str, str]
    resource: str
    value: float
    at: float
    window: float


def node_samples(shares: Iterable[Share], nodes: NodeColumns) -> dict[str, NodeSample]:
    """Of several series for one node, the one that names it best counts, and then the highest."""
    owners = Counter(address for node in nodes.records for address in set(node.addresses))
    by_address = {
        address: node.name
        for node in nodes.records
        for address in node.addresses
        if owners[address] == 1
    }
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
        samples[name] = NodeSample(
            float(int(min(at, share.at))), max(window, share.window), {**used, resource: amount}
        )
    return samples


def _names(labels: Mapping[str, str], by_address: Mapping[str, str]) -> Iterator[str]:
    yield from (labels.get(label, "") for label in NODE_LABELS)
    instance = labels.get("instance", "")
    host, _, port = instance.rpartition(":")
    host = host.strip("[]") if port.isdecimal() else instance
    yield host
    yield by_address.get(instance.strip("[]")) or by_address.get(host, "")
