"""Judge moves in flight by the pods that their owners have made since.

Nothing ties a replacement to the pod that it replaces, and the replicas of one owner are
interchangeable. So moves and newcomers are paired in the way that fits the predictions best.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Sequence
from typing import Final, NamedTuple

from msgspec.structs import replace

from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._planning.plan import PLACES_SHOWN, Move
from restow._planning.workloads import is_available, is_down, min_ready, wants_more
from restow._policy.settings import Settings
from restow._stored.config_map import journal_of
from restow._stored.journal import LONGEST_REST_SECONDS, Fate, MoveRecord

_STARTING: Final = frozenset({"", "ContainerCreating", "PodInitializing"})
_NO_IMAGE: Final = frozenset(
    {"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"}
)


class Flight(NamedTuple):
    record: MoveRecord
    move: Move | None = None  # with its whole prediction, if this process made it


class Verdict(NamedTuple):
    flight: Flight
    replacement: Pod | None
    fate: Fate
    predicted: bool = False

    @property
    def earns_trust(self) -> bool:
        record, move = self.flight
        if not (move and record.pod.ready and self.replacement and self.fate is Fate.AVAILABLE):
            return False
        return self.predicted or not move.landing or self.replacement.node in move.cures


def judge(
    state: ClusterState,
    flights: Sequence[Flight],
    newcomers: Sequence[Pod],
    settings: Settings,
    now: float,
) -> list[Verdict]:
    """The flights are of one owner."""
    records = [flight.record for flight in flights]
    left = {record.pod.node for record in records if not record.may_return}
    # A scale-up or a failed try leaves more newcomers than moves; the best ones count.
    spare = sorted(
        (pod for pod in newcomers if not pod.terminating),
        key=lambda pod: (pod.phase == "Failed", not pod.node, pod.node in left, not pod.ready),
    )
    pairs = _pair_as_predicted(flights, [it for it in spare if it.node and it.phase != "Failed"])
    predicted, taken = set(pairs), set(pairs.values())
    unpaired = [at for at in range(len(records)) if at not in pairs]
    others = [pod for pod in spare if pod not in taken][: len(unpaired)]
    for other in sorted(others, key=lambda pod: pod.node not in left):
        at = next((at for at in unpaired if records[at].pod.node == other.node), unpaired[0])
        unpaired.remove(at)
        pairs[at] = other
    unneeded = len(pairs) < len(records) and not wants_more(state, records[0])
    # A rollout or a scale-down deletes a starting pod first, which shows even where no owner does.
    unneeded |= any(pod.terminating and not pod.ready for pod in newcomers)
    verdicts = []
    for at, flight in enumerate(flights):
        record, pod = flight.record, pairs.get(at)
        if pod and pod.node in left and at not in predicted:
            fate = Fate.RETURNED
        elif pod is None and unneeded:
            fate = Fate.UNNEEDED
        elif pod and pod.node:
            fate = _fate_on_node(state, record, pod, settings, now)
        else:
            fate = _fate_without_node(record, pod, settings, now)
        if fate.missed and not record.pod.ready:
            fate = Fate.DONE
        elif fate is Fate.IN_FLIGHT and now > record.at + LONGEST_REST_SECONDS:
            fate = Fate.UNKNOWN
        verdicts.append(Verdict(flight, pod, fate, at in predicted))
    return verdicts


def failure_of(pod: Pod) -> Fate | None:
    """What shows at once that a new pod doesn't work.

    Many a sound pod exits once, for want of its sidecar or database, and is restarted at once.
    """
    status = pod.status
    stopped = status.stopped_among(init=True)
    if any(each.reason in _NO_IMAGE for each in stopped):
        return Fate.NO_IMAGE
    stuck = any(it.exit_code is None and it.reason not in _STARTING for it in stopped)
    exits = status.restarts + status.init_restarts + any(it.exit_code for it in stopped)
    return Fate.CRASHING if stuck or exits > 1 or pod.phase == "Failed" else None


def relapses(state: ClusterState, settings: Settings, now: float) -> list[Verdict]:
    """Moves that seemed to have ended well. Without a probe, a pod is Ready until it crashes."""
    since, verdicts = now - settings.start_timeout, []
    for record in journal_of(state).moves:
        lately = record.ended_at > since and record.fate is Fate.AVAILABLE and record.pod.ready
        pod = state.current(record.replacement) if lately and record.replacement else None
        failing = pod and not pod.ready and pod.live and not pod.shape.runs_once
        if pod and failing and (fate := failure_of(pod)):
            outage = record.outage or is_down(state, record, now, settings.min_ready)
            flight = Flight(replace(record, outage=outage, down_seconds=None))
            verdicts.append(Verdict(flight, pod, fate))
    return verdicts


def _fate_on_node(
    state: ClusterState, record: MoveRecord, pod: Pod, settings: Settings, now: float
) -> Fate:
    proof = min_ready(state, pod, settings.min_ready)
    if pod.phase == "Succeeded" or is_available(state, pod, now, proof):
        return Fate.AVAILABLE
    if not record.pod.ready:
        return Fate.DONE
    began = pod.started or pod.created
    if pod.shape.volumes.claims:  # A disk stays with the old pod for as long as that is there.
        began = max(began, record.gone_at or now)
    overdue = now > began + settings.start_timeout + proof * pod.ready
    return failure_of(pod) or (Fate.NOT_STARTED if overdue else Fate.IN_FLIGHT)


def _fate_without_node(record: MoveRecord, pod: Pod | None, settings: Settings, now: float) -> Fate:
    if pod and record.may_pend and _is_turned_away(pod):
        return Fate.DONE
    # A Pending pod may be waiting for the very room that the old one still holds.
    began = record.gone_at if pod or record.after_old else record.at
    due = (
        None if began is None else max(began, pod.created) if pod else began + record.delay_seconds
    )
    if due is None or now <= due + settings.settle_timeout:
        return Fate.IN_FLIGHT
    if pod is None:
        return Fate.DONE if record.optional else Fate.NOT_CREATED
    return Fate.DONE if record.may_pend else Fate.PENDING


def _is_turned_away(pod: Pod) -> bool:
    return any((it.type, it.status) == ("PodScheduled", "False") for it in pod.status.conditions)


def _pair_as_predicted(flights: Sequence[Flight], pods: Sequence[Pod]) -> dict[int, Pod]:
    """The largest matching of moves, by index, with pods on nodes that were predicted for them."""
    free: dict[str, list[Pod]] = defaultdict(list)
    for pod in reversed(pods):
        free[pod.node].append(pod)
    options = [_foreseen(flight, free) for flight in flights]
    pairs: dict[int, Pod] = {}
    for start in range(len(flights)):
        _augment(start, options, free, pairs)
    return pairs


def _augment(
    start: int, options: list[list[str]], free: dict[str, list[Pod]], pairs: dict[int, Pod]
) -> None:
    """Find `start` a pod, if need be by passing pods along a chain of moves that have one."""
    wanted_by: dict[int, int] = {}
    seen: set[str] = set()
    queue = deque([start])
    while queue:
        at = queue.popleft()
        if node := next((node for node in options[at] if free[node]), None):
            pod = free[node].pop()
            while at != start:
                pairs[at], pod, at = pod, pairs[at], wanted_by[at]
            pairs[start] = pod
            return
        if nodes := set(options[at]) - seen:
            seen |= nodes
            holders = [other for other, pod in pairs.items() if pod.node in nodes]
            wanted_by.update(dict.fromkeys(holders, at))
            queue.extend(holders)


def _foreseen(flight: Flight, nodes: Collection[str]) -> list[str]:
    record, move = flight
    places = [place.node for place in move.landing] if move else [record.booked_on]
    # An unlikely return may be among the places, and is a miss all the same.
    named = {node for node in places if node != record.pod.node or record.may_return}
    unnamed = move.cures if move and len(places) >= PLACES_SHOWN else ()
    return [node for node in nodes if node in named or node in unnamed]
