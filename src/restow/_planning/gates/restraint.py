"""The gates that limit harm: pauses, windows, the brake, the hourly limit and `maxOutages`."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache, cached_property, partial
from typing import Final

from restow._base.clock import format_time
from restow._base.phrases import count
from restow._cluster.records import Namespace, Pause
from restow._cluster.state import ClusterState
from restow._planning.facts import Facts
from restow._planning.memory import Ledger, Memory
from restow._planning.plan import Cause, Refusal
from restow._planning.workloads import is_down, name_of
from restow._policy.calendar import next_opening
from restow._policy.settings import Settings
from restow._stored.config_map import NAMESPACE, journal_of, pause_scope, stored_of
from restow._stored.journal import Lessons, MoveRecord

OUTAGES: Final = "outages"  # the key under which a wave counts its outages
NO_OUTAGE_FOR_BALANCE: Final = Refusal(
    Cause.OUTAGE,
    "its workload would be down for a while, which balance is worth only if maxOutages is set",
    setting="maxOutages",
)
DEFAULT_MAX_OUTAGES: Final = 3
_JUST_FAILED_SECONDS: Final = 1800
# A node that joins is not Ready at first, and that is no failure.
_JOINING_SECONDS: Final = 300


def pause_of(state: ClusterState, namespace: str, now: float) -> Pause | None:
    found = state.get("Namespace", Namespace, "", namespace)
    return found.pause if found and found.pause and found.pause.until > now else None


def pause_or_window(
    state: ClusterState, settings: Settings, now: float, namespace: str
) -> Refusal | None:
    """Refuse a move during a pause or outside the windows. A run asks again before each move."""
    for name in (NAMESPACE, namespace):
        if pause := pause_of(state, name, now):
            return Refusal(Cause.PAUSED, f"{pause_scope(name)} paused{pause}")
    opens = next_opening(settings.windows, settings.freezes, now)
    if opens > now:
        frozen = any(each.start <= now < each.until for each in settings.freezes)
        what = "this is a freeze" if frozen else "no window is open"
        detail = f"{what}; moves may start at {format_time(opens)}"
        return Refusal(Cause.WINDOW, detail, setting="freezes" if frozen else "windows")
    return None


def suspect_nodes(state: ClusterState, lessons: Lessons) -> dict[str, str]:
    """Find the nodes where two workloads' new pods failed to start, and none has started since."""
    return _nodes_with_two_failures(state, lessons.failed_starts, "failed to start")


def stalled_nodes(state: ClusterState, settings: Settings, now: float) -> dict[str, str]:
    """Find the nodes where two workloads' new pods have no container after `settleTimeout`.

    Their moves end only at `startTimeout`, by when a broken node would have been fed many more.
    """
    waiting: defaultdict[str, list[MoveRecord]] = defaultdict(list)
    due = now - settings.settle_timeout
    for move in journal_of(state).in_flight():
        for pod in state.matching(move.owner) if move.owner and move.at < due else ():
            if pod.live and pod.phase == "Pending" and (pod.started or pod.created) < due:
                waiting[pod.node].append(move)
    return _nodes_with_two_failures(state, waiting, "have yet to start")


def _nodes_with_two_failures(
    state: ClusterState, by_node: Mapping[str, list[MoveRecord]], what: str
) -> dict[str, str]:
    suspects = {}
    for name, failures in by_node.items():
        if (at := state.nodes.index.get(name)) is None:
            continue
        started = (pod.created for pod in state.pods_on(name) if pod.ready and pod.live)
        since = max(started, default=state.nodes.records[at].created)
        failed = sorted({name_of(each.workload) for each in failures if int(each.at) > since})
        if len(failed) > 1:
            suspects[name] = f"where new pods of {failed[0]} and {failed[1]} {what}"
    return suspects


class RestraintGate:
    def __init__(self, facts: Facts, memory: Memory, in_flight: Ledger) -> None:
        state, now = self._state, self._now = facts.state, facts.now
        self._settings, self._lessons = facts.policy.settings, stored_of(state).lessons()
        self._workloads, self._memory, self._in_flight = facts.workloads, memory, in_flight
        self.pause_or_window = cache(partial(pause_or_window, state, self._settings, now))
        self._earlier_in_hour = journal_of(state).moves_in_hour(now) - memory.spent["total"]
        floor, outages = self._settings.min_ready, self._lessons.outages
        lasting = (it for it in outages if it.in_flight or is_down(state, it, now, floor))
        # Each workload that a move has taken down, and whether that move is still in flight.
        self._down = {each.workload: each.in_flight for each in lasting}

    def hourly_limit(self) -> Refusal | None:
        most, setting = self._settings.max_moves_per_hour, "maxMovesPerHour"
        if most is None or self._earlier_in_hour + self._memory.spent["total"] < most:
            return None
        detail = f"{setting}, {most}, is reached"
        return Refusal(Cause.LIMIT, detail, setting=setting, for_good=True)

    def outage_refusal(self) -> Refusal | None:
        """Judge a move that would leave its workload with no available pod."""
        most, down = self.max_outages, self._down | dict.fromkeys(self._memory.left_down, False)
        if len(down) + self._in_flight[OUTAGES] < most:
            return None
        lasting = sorted(name_of(key) for key, in_flight in down.items() if not in_flight)
        if not most:
            detail = "its workload would be down for a while, and maxOutages is 0"
        elif len(lasting) >= most:
            others = f" and {count(len(lasting) - 1, 'other')}" if len(lasting) > 1 else ""
            detail = f"maxOutages, {most}, is reached: {lasting[0]}{others} did not come back"
        else:
            detail = f"maxOutages lets {count(most, 'workload')} be down at a time"
        return Refusal(Cause.OUTAGE, detail, waits=len(lasting) < most, setting="maxOutages")

    @cached_property
    def max_outages(self) -> int:
        most = self._settings.max_outages
        return max(DEFAULT_MAX_OUTAGES, len(self._workloads) // 100) if most is None else most

    @cached_property
    def brake(self) -> Refusal | None:
        brake = self._lessons.brake
        if brake is None or brake.until <= self._now:
            return None
        until = format_time(brake.until)
        return Refusal(Cause.BRAKED, f"the brake is on until {until}: {brake.why}", for_good=True)

    @cached_property
    def failing_nodes(self) -> Refusal | None:
        nodes, since = self._state.nodes.records, self._now - _JUST_FAILED_SECONDS
        failed = sum(
            it.failed_at is None or it.failed_at > max(since, it.created + _JOINING_SECONDS)
            for it in nodes
            if not it.ready
        )
        if failed <= max(1, len(nodes) / 10):
            return None
        detail = f"{failed} of {len(nodes)} nodes have just failed, so nothing moves for balance"
        return Refusal(Cause.PACE, detail)
