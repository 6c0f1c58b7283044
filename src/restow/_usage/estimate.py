"""Estimate bounds on each node's load, from a reading that lags and the pods it holds now.

The estimate needs no memory of earlier moves, though it uses the journal where there is one. A node
that has lost pods reads more than its pods explain. A node that has gained some holds pods that are
younger than the reading.
"""

from dataclasses import dataclass
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from restow._cluster.columns import Mask, Vector
from restow._cluster.load.reading import NodeSample, Reading, key_of
from restow._cluster.load.source import METRIC_RESOURCE, WHOLE_METRIC, LoadApi, Source
from restow._cluster.load.tracking import GUESS, Load, LoadColumn, Table, family_of, room_of
from restow._cluster.quantity import CPU, MEMORY
from restow._cluster.state import ClusterState
from restow._stored.config_map import journal_of

# It takes this long, a scrape or two, until a sample can show a new pod.
LAG_SECONDS: Final = 60
# For this long a new pod may still use less than it will.
_WARM_UP_SECONDS: Final = 120
# The share of a node that the system's own use may take without a pod to explain it.
_MOST_OVERHEAD: Final = 0.1
# The system needs as much memory on a small node as on a large one. So if other nodes show such an
# overhead, it may reach this many bytes, but never more than this share of the node.
_SYSTEM_BYTES: Final = 1 << 30
_MOST_SYSTEM_SHARE: Final = 0.3
# A pod without a sample may explain this many times its requests. Any more, and moves that
# each count for their requests would strip the node.
_MOST_USE_PER_REQUEST: Final = 4
# The journal remembers the nodes with the largest shares of load that no pod explains.
_LEAST_GAP: Final = 0.02
_MOST_UNEXPLAINED: Final = 100

_POD_ROW = np.dtype(
    [
        ("key", np.int64),
        ("family", np.int64),
        ("node", np.int32),
        ("born", np.float64),
        ("pending", np.bool_),
        ("daemon", np.bool_),
        (CPU, np.int64),
        (MEMORY, np.int64),
    ]
)
_UNKNOWN = Table(np.zeros(0, dtype=np.int64), np.zeros(0, dtype=np.int64))


def estimate(
    state: ClusterState, reading: Reading, now: float, earlier: Load | None = None
) -> Load:
    """Bound the load of each node. `earlier` is the last estimate, if the caller kept one."""
    nodes = state.nodes
    faults = reading.faults(nodes.names, now)
    blank = NodeSample(now, 0.0, {})
    samples = [blank if name in faults else reading.nodes[name] for name in nodes.names] + [blank]
    live = _LivePods.of(state, samples, now)
    resting, steady = _by_journal(state, samples)
    gaps = np.zeros(len(samples))
    columns, unsettled = {}, np.zeros(len(samples), dtype=np.bool_)
    known, has_pod_samples = np.append(~nodes.named(faults), False), False
    for resource in reading.resources:
        read = np.array([each.used.get(resource) or 0 for each in samples], dtype=np.int64)
        if reading.api is LoadApi.QUERY:
            columns[resource] = _by_equal_shares(live, read, resting)
            unsettled |= live.total(live.new) > 0
            continue
        room = np.append(room_of(nodes, resource, of_capacity=reading.of_capacity), 0)
        families = earlier.columns[resource].families if earlier else _UNKNOWN
        overhead = np.append(earlier.overhead(nodes, resource), 0) if earlier else 0 * read
        use = _PodUse(live, resource, reading, families)
        columns[resource] = use.column(read, room * known, overhead, steady)
        gaps = np.maximum(gaps, use.gap * known / np.maximum(room, 1))
        has_pod_samples |= bool(use.measured.any())
        if resource == CPU:
            unsettled |= live.total(use.blind) > 0
    return Load(
        api=reading.api,
        of_capacity=reading.of_capacity,
        as_of=now,
        failure=reading.failure,
        warnings=reading.warnings,
        index=nodes.index,
        columns=columns,
        faults=faults,
        unsettled=frozenset(nodes.names[at] for at in np.flatnonzero(unsettled)),
        has_pod_samples=has_pod_samples,
        unexplained=tuple(
            nodes.names[at] for at in np.argsort(-gaps)[:_MOST_UNEXPLAINED] if gaps[at] > _LEAST_GAP
        ),
    )


def _by_journal(state: ClusterState, samples: list[NodeSample]) -> tuple[Mask, Mask]:
    """Find the nodes whose reading may still include a moved pod, and those that read steady.

    A reading is steady if its unexplained load is older than the sample's window, and no pod has
    been moved off the node since. That load is then real, and no effect of lag.
    """
    index, journal = state.nodes.index, journal_of(state)
    resting, steady = np.zeros((2, len(samples)), dtype=np.bool_)
    begins = [each.at - each.window - LAG_SECONDS for each in samples]
    for move in journal.moves:
        if (at := index.get(move.pod.node)) is not None:
            resting[at] |= move.in_flight or max(move.at, move.gone_at or 0) > begins[at]
    for name, since in journal.unexplained.items():
        if (at := index.get(name)) is not None:
            steady[at] = since < begins[at] and not resting[at]
    return resting, steady


@dataclass(frozen=True, slots=True)
class _LivePods:
    """The live pods on nodes, in order of key."""

    pods: NDArray[Any]
    slots: int
    now: float
    new: Mask  # too young for their node's reading to show them in full
    shown: NDArray[np.float64]  # the share of their use that it does show

    @classmethod
    def of(cls, state: ClusterState, samples: list[NodeSample], now: float) -> "_LivePods":
        rows = (
            (
                key_of(pod.shape.namespace, pod.name),
                family_of(pod),
                at,
                pod.started or pod.created,
                pod.phase == "Pending",
                pod.shape.is_daemon,
                pod.shape.requests.get(CPU, 0),
                pod.shape.requests.get(MEMORY, 0),
            )
            for name, at in state.nodes.index.items()
            for pod in state.pods_on(name)
            if pod.live
        )
        pods = np.fromiter(rows, dtype=_POD_ROW)
        pods = pods[pods["key"].argsort()]
        read_at = np.array([each.at for each in samples])[pods["node"]]
        window = np.array([max(each.window, 1.0) for each in samples])[pods["node"]]
        age = read_at - pods["born"]
        return cls(pods, len(samples), now, age < window + LAG_SECONDS, (age / window).clip(0, 1))

    @property
    def arrived(self) -> Mask:
        """The new pods that may have come from another node."""
        return np.asarray(self.new & ~self.pods["daemon"])

    def total(self, amounts: Vector | Mask) -> Vector:
        """Add up the pods' amounts by node."""
        sums = np.zeros(self.slots, dtype=np.int64)
        np.add.at(sums, self.pods["node"], amounts.astype(np.int64))
        return sums

    def column(
        self, resource: str, read: Vector, bounds: Vector, weights: Vector, families: Table
    ) -> LoadColumn:
        least, most = bounds
        overhead = np.maximum(least - self.total(weights[:, 0]), 0)
        pods = Table(np.ascontiguousarray(self.pods["key"]), weights)
        return LoadColumn(resource, read, least, most, overhead, pods, families, 0 * read, 0 * read)


class _PodUse:
    """Estimates each pod's use of one resource, from its own samples or else its siblings'."""

    def __init__(self, live: _LivePods, resource: str, reading: Reading, before: Table) -> None:
        self._live, self._resource = live, resource
        pods, new = live.pods, live.new
        keys, named_family, amounts = reading.pods.fresh(resource, live.now)
        self._sample = sample = Table(keys, amounts).look_up(pods["key"])
        self.measured = measured = sample >= 0
        gone = ~np.isin(keys, pods["key"], assume_unique=True)
        self._pods_have_moved = bool(gone.any() or live.arrived.any())
        newcomers = pods["family"][new]
        self._families = _largest(
            np.concatenate((pods["family"][measured], named_family[gone], newcomers)),
            np.concatenate((sample[measured], amounts[gone], before.look_up(newcomers))),
        )
        family_peak = self._families.look_up(pods["family"])
        asked = np.where(pods["pending"] & ~new, 0, pods[resource])
        guess = np.where(family_peak >= 0, family_peak, np.maximum(asked, GUESS[resource]))
        warming = new & (live.now - pods["born"] < _WARM_UP_SECONDS)
        self._most = np.where(
            measured,
            np.where(warming, np.maximum(sample, family_peak), sample),
            np.where(new | (asked == 0), guess, asked),
        )
        self._least = np.where(measured, sample, np.minimum(asked, self._most))
        self.blind = new & ~measured & (family_peak < 0) & (asked < GUESS[resource])

    def column(
        self, read: Vector, room: Vector, earlier_overhead: Vector, steady: Mask
    ) -> LoadColumn:
        """Bound each node's load. `room` is 0 for a node whose load is not known."""
        live, measured = self._live, self.measured
        explained = live.total(self._least)
        overhead = earlier_overhead.clip(self._usual_overhead(read, room, explained))
        fixed = _SYSTEM_BYTES if self._resource == MEMORY else 0
        ceiling = np.clip(fixed, room * _MOST_OVERHEAD, room * _MOST_SYSTEM_SHARE)
        overhead = overhead.clip(max=np.asarray(ceiling).astype(np.int64))
        least = np.minimum(read, explained + overhead)
        if not self._pods_have_moved:
            doubt = (_MOST_USE_PER_REQUEST - 1) * live.total(self._least * ~measured)
            least = np.where(read <= explained + doubt + room * _MOST_OVERHEAD, read, least)
        self.gap, least = read - least, np.where(steady, read, least)
        shown = (np.maximum(self._sample, 0) * live.shown).astype(np.int64)
        most = read + live.total((self._most - shown) * live.new)
        held = live.total(self._most * (measured | live.new))
        most = np.where(held > read, np.maximum(most, held + overhead), most)
        carried = np.maximum(self._most, self._with_share_of(read - explained - overhead))
        weights = np.stack((self._least, carried), axis=1)
        return live.column(self._resource, read, np.stack((least, most)), weights, self._families)

    def _with_share_of(self, unexplained: Vector) -> Vector:
        """Share each node's unexplained load among its pods without a sample, by their requests."""
        live, asked = self._live, self._least * ~self.measured
        factor = 1 + unexplained.clip(0) / np.maximum(live.total(asked), 1)
        by_pod = factor.clip(max=_MOST_USE_PER_REQUEST)[live.pods["node"]]
        return np.asarray(asked * by_pod).round().astype(np.int64)

    def _usual_overhead(self, read: Vector, room: Vector, explained: Vector) -> int:
        """Estimate the system's own use by a low quantile, since lag inflates it on some nodes."""
        sampled = (self._live.total(self.measured) > 0) & (room > 0)
        if sampled.sum() < 2:
            return 0
        shares, gaps = read / np.maximum(room, 1), read - explained
        cooler = sampled & (shares <= shares[room > 0].mean() + 1e-9)
        return max(0, min(_lower_quartile(gaps[sampled]), _lower_quartile(gaps[cooler])))


def _lower_quartile(amounts: Vector) -> int:
    return int(np.sort(amounts)[(len(amounts) - 1) // 4]) if len(amounts) else 0


def _by_equal_shares(live: _LivePods, read: Vector, resting: Mask) -> LoadColumn:
    """Split a custom query's reading evenly among each node's pods, since it measures no pod.

    A node may have lost a pod if one of its pods has a new sibling. Its lower bound is then 0.
    """
    pods = live.pods
    counts = live.total(np.ones(len(pods), dtype=np.int64))
    shares = -(-read // np.maximum(counts, 1))[pods["node"]]
    lost_a_pod = live.total(np.isin(pods["family"], pods["family"][live.arrived]) & ~live.new)
    least = np.where(lost_a_pod + resting > 0, 0, read)
    weights, families = np.stack((shares, shares), axis=1), _largest(pods["family"], shares)
    return live.column(METRIC_RESOURCE, read, np.stack((least, read)), weights, families)


def _largest(keys: Vector, amounts: Vector) -> Table:
    """Find the largest amount of each key. A negative amount stands for none, and is ignored."""
    distinct, code = np.unique(keys[amounts >= 0], return_inverse=True)
    largest = np.zeros(len(distinct), dtype=np.int64)
    np.maximum.at(largest, code, amounts[amounts >= 0])
    return Table(distinct, largest)


def stand_in(state: ClusterState, source: Source, now: float) -> Reading:
    """Return a dump's reading of this source, or else of any that measures CPU and memory."""
    dumped = state.loads.dumped
    others = sorted(tag for tag, it in dumped.items() if it.api is not LoadApi.QUERY)
    found = (dumped.get(tag) for tag in (source.tag, *others))
    reading = next((each for each in found if each and each.nodes), None)
    if reading is None:
        return Reading(failure="the snapshot has no NodeMetrics")
    same_form = source.api is not LoadApi.QUERY or reading.api is LoadApi.QUERY
    if same_form or reading.pods.any_fresh(now):
        return reading
    # Recast a reading of nodes as a custom query's, which needs no samples of pods.
    resource = source.likely_resource
    nodes, shares = state.nodes, Reading(LoadApi.QUERY)
    rooms = room_of(nodes, resource, of_capacity=reading.of_capacity).tolist()
    for name, room in zip(nodes.names, rooms, strict=True):
        if sample := reading.nodes.get(name):
            amount = sample.used.get(resource)
            share = None if amount is None or not room else round(amount * WHOLE_METRIC / room)
            shares.nodes[name] = sample._replace(used={METRIC_RESOURCE: share})
    return shares
