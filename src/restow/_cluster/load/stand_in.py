"""The reading that a dump gives in place of a source."""

from restow._cluster.load.reading import Reading
from restow._cluster.load.source import METRIC_RESOURCE, WHOLE_METRIC, Api, Source
from restow._cluster.load.tracking import room_of
from restow._cluster.state import ClusterState


def stand_in(state: ClusterState, source: Source, now: float) -> Reading:
    """What it has from this very source, or else from any that measures cpu and memory."""
    dumped = state.loads.dumped
    others = sorted(tag for tag, it in dumped.items() if it.api is not Api.QUERY)
    found = (dumped.get(tag) for tag in (source.tag, *others))
    reading = next((each for each in found if each and each.nodes), None)
    if reading is None:
        return Reading(failure="the snapshot has no NodeMetrics")
    if source.api is Api.QUERY and reading.api is not Api.QUERY and not reading.pods.any_fresh(now):
        return _as_query(state, reading, source.likely_resource)
    return reading


def _as_query(state: ClusterState, reading: Reading, resource: str) -> Reading:
    """A query needs no samples of pods, so neither does what stands in for it."""
    nodes, shares = state.nodes, Reading(Api.QUERY)
    rooms = room_of(nodes, resource, of_capacity=reading.of_capacity).tolist()
    for name, room in zip(nodes.names, rooms, strict=True):
        if sample := reading.nodes.get(name):
            amount = sample.used.get(resource)
            share = None if amount is None or not room else round(amount * WHOLE_METRIC / room)
            shares.nodes[name] = sample._replace(used={METRIC_RESOURCE: share})
    return shares
