"""Choose the nodes whose turn it is, by rehearsing their moves on the model.

A dry run keeps the winning rehearsal in its state. A real drain undoes it, and makes the moves.
"""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Final

from msgspec.structs import replace

from restow._cluster.placement import ZONE
from restow._cluster.pod import Pod, PodRef
from restow._cluster.quantity import CPU, MEMORY
from restow._cluster.state import ClusterState
from restow._drain.packing import pack
from restow._drain.remaining import Remaining, remaining
from restow._drain.replacements import assume_earlier_moves_end
from restow._drain.strategy import Drain, DrainRequest
from restow._planning.facts import Facts
from restow._planning.landing.replacement import replacement_of
from restow._planning.operators import lift_budgets
from restow._planning.plan import Cause, Notice, Plan
from restow._planning.planner import play_cycle
from restow._planning.reservations import Reservations, awaited_replacements
from restow._scheduler_model.placing import Placer
from restow._scheduler_model.profiles import Schedulers
from restow._stored.fence import Purpose, fences_of, set_fences

_LIFTED_BY_TIME: Final = (Cause.PACE, Cause.DISRUPTION_BUDGET)
_ABOUT_ROOM: Final = (Cause.NO_ROOM, Cause.NO_GAIN, Cause.WOULD_PREEMPT)
_FOR_EVER_SECONDS: Final = 1e9  # a cycleTimeout that no rehearsal reaches
# Only so many more nodes than a batch holds are tried: if light nodes don't fit, heavy ones won't.
_SPARE_CANDIDATES: Final = 3


@dataclass(frozen=True, slots=True)
class Turn:
    """Nodes that are emptied together, and how that went in rehearsal."""

    drain: Drain
    plan: Plan
    left: tuple[Remaining, ...]
    roomless: tuple[Pod, ...]  # the replacements that no node has room for
    detours: tuple[Pod, ...]  # those that land on a node whose turn is still to come
    opened: tuple[str, ...] = ()  # nodes whose fences are lifted for it

    @property
    def nodes(self) -> tuple[str, ...]:
        return self.drain.nodes

    @property
    def booked(self) -> dict[PodRef, str]:
        return {move.pod: move.booked_on or "" for move in self.plan.moves}

    @property
    def stuck(self) -> list[Remaining]:
        return [each for each in self.left if not each.goes_by_itself]


_Test = Callable[[Turn], bool]


class TurnChooser:
    """Each method that returns a turn leaves that turn played out in the state."""

    def __init__(
        self,
        request: DrainRequest,
        state: ClusterState,
        schedulers: Schedulers,
        clock: Callable[[], float],
    ) -> None:
        self._request, self._state, self._schedulers = request, state, schedulers
        self._clock = clock
        self._waiting: Sequence[str] = ()
        self._with_stuck_pods: set[str] = (
            set()
        )  # nodes with a pod that stays, however much room there is
        self._zone: str | None = None  # that of the last turn
        self.refused: dict[str, Turn] = {}  # by node, its last rehearsal, if that lacked room

    def force_turn(self, nodes: Sequence[str], waiting: Sequence[str]) -> Turn:
        """Rehearse the draining of these nodes, whether or not their pods have room."""
        request = self._request
        self._zone = self._zone_of(nodes[0])
        # Behind fences on the later nodes, a pod would be Pending although there is room for it.
        self._waiting = () if request.allow_pending else waiting
        drain = self._drain(nodes, may_detour=bool(request.then))
        turn = self._play(replace(drain, may_pend=request.allow_pending))
        if turn.roomless:
            return dataclasses.replace(self._play_once(turn.drain, {}), opened=turn.opened)
        return turn

    def roomless_at_once(self, nodes: Sequence[str]) -> tuple[Pod, ...]:
        """Return the replacements that would lack room if all these nodes were drained together."""
        self._waiting = ()
        return self._play(self._drain(nodes, may_detour=False)).roomless

    def choose(self, waiting: Sequence[str], slots: int | None, *, make_do: bool) -> Turn | None:
        """Choose at most `slots` nodes whose pods all have room elsewhere.

        Only with `make_do` may a node keep a pod, or send one to a node that is drained later.
        """
        self._waiting, order = waiting, self.in_order(waiting)
        if slots is None:
            return self._largest_batch(order, len(order), _has_room, may_detour=False)
        may_detour = bool(self._request.then)
        zones = [list(names) for _, names in groupby(order, self._zone_of)]
        # A node that can't be emptied keeps its place in the batch for good, so it goes last.
        for test in (_is_direct, _is_whole, _has_room) if make_do else (_is_direct,):
            for zone in zones:
                names = [it for it in zone if (it in self._with_stuck_pods) == (test is _has_room)]
                names = names[: slots + _SPARE_CANDIDATES] if test is _is_direct else names
                if turn := self._largest_batch(names, slots, test, may_detour=may_detour):
                    self._zone = self._zone_of(turn.nodes[0])
                    return turn
        return None

    def in_order(self, names: Iterable[str]) -> list[str]:
        """Sort nodes by zone, with the present zone first, and then from light to heavy."""
        nodes, used = self._state.nodes, self._state.occupancy.requested

        def rank(name: str) -> tuple[bool, str, int, int, str]:
            zone, at = self._zone_of(name), nodes.index[name]
            return zone != self._zone, zone, int(used[CPU][at]), int(used[MEMORY][at]), name

        return sorted(names, key=rank)

    def _zone_of(self, name: str) -> str:
        nodes = self._state.nodes
        return nodes.records[nodes.index[name]].labels.get(ZONE, "")

    def _largest_batch(
        self, names: list[str], slots: int, test: _Test, *, may_detour: bool
    ) -> Turn | None:
        """Rehearse the largest batch of these nodes that passes the test. Earlier names win."""

        def attempt(nodes: Sequence[str]) -> Turn | None:
            with self._state.trial() as trial:
                turn = self._play(self._drain(nodes, may_detour=may_detour))
                trial.keep = test(turn)
            if len(nodes) == 1:
                self.refused.pop(nodes[0], None)
                if turn.roomless:
                    self.refused[nodes[0]] = turn
                elif turn.stuck:
                    self._with_stuck_pods.add(nodes[0])
            return turn if trial.keep else None

        if slots == 1 or len(names) <= 1:
            return next(filter(None, (attempt([name]) for name in names)), None)
        if turn := attempt(names[:slots]):
            return turn
        chosen: list[str] = []
        with self._state.trial():
            for name in names:
                if len(chosen) < slots and attempt([name]):
                    chosen.append(name)
        # Pods that fit one node after the other may not fit in the order of a single turn.
        while chosen and not (turn := attempt(chosen)):
            del chosen[len(chosen) // 2 :]
        return turn

    def _drain(self, nodes: Sequence[str], *, may_detour: bool) -> Drain:
        later = tuple(sorted(set(self._waiting).difference(nodes)))
        own = tuple(sorted(nodes))
        return Drain(request=self._request, nodes=own, later=later, may_detour=may_detour)

    def _play(self, drain: Drain) -> Turn:
        """Rehearse a turn, and open the nodes that Consolidate has fenced while room is short."""
        opened: tuple[str, ...] = ()
        # A fence for another process's moves is soon gone, and a real drain waits for that.
        names, fences = self._state.nodes.names, fences_of(self._state.nodes)
        for_moves = (names[at] for at, it in fences.items() if it.purpose is Purpose.MOVE)
        set_fences(self._state, dict.fromkeys(for_moves))
        while True:
            with self._state.trial() as trial:
                set_fences(self._state, dict.fromkeys(opened))
                turn = self._play_tightly(drain)
                name = self._worth_opening(turn)
                trial.keep = name is None
            if name is None:
                used = {move.booked_on for move in turn.plan.moves}
                return dataclasses.replace(turn, opened=tuple(it for it in opened if it in used))
            opened += (name,)

    def _worth_opening(self, turn: Turn) -> str | None:
        """Name the node, fenced to stay empty, that would take most of the pods that lack room."""
        state, short = self._state, (*turn.roomless, *turn.detours)
        fences = fences_of(state.nodes).items() if short else ()
        kept_empty = {state.nodes.names[at] for at, it in fences if it.purpose is Purpose.EMPTY}
        if not (names := sorted(kept_empty - {*turn.nodes, *turn.drain.later})):
            return None
        with state.trial():
            set_fences(state, dict.fromkeys(names))
            for pod in short:
                state.delete("Pod", pod.namespace, pod.origin)
            masks = [Placer(self._schedulers).try_place(pod, state).feasible for pod in short]
        takes = {name: sum(mask[state.nodes.index[name]] for mask in masks) for name in names}
        return max(names, key=takes.__getitem__) if any(takes.values()) else None

    def _play_tightly(self, drain: Drain) -> Turn:
        """Rehearse a turn with the scheduler's choices. If a pod has no room, try a tight packing.

        A turn that still lacks room is returned, but only its cordons stay in the state.
        """
        state = self._state
        for node in [state.nodes.records[state.nodes.index[name]] for name in drain.nodes]:
            state.put("Node", replace(node, unschedulable=True))
        with state.trial() as trial:
            turn = self._play_once(drain, {})
            trial.keep = not turn.roomless
        if not turn.roomless:
            return turn
        moving = {it.lineage for it in turn.roomless}
        moving |= {move.pod.lineage for move in turn.plan.moves if move.recreated}
        pods = [pod for pod in drain.pods(state) if pod.lineage in moving]
        closed = state.nodes.named(drain.nodes if drain.may_detour else drain.nodes + drain.later)
        placer = Placer(self._schedulers)
        if packed := pack(state, placer, pods, state.nodes.ready & ~closed, self._clock()):
            with state.trial() as trial:
                tight = self._play_once(drain, packed)
                trial.keep = not tight.roomless
            if not tight.roomless:
                return tight
        return turn

    def _play_once(self, drain: Drain, booked: dict[PodRef, str]) -> Turn:
        state, now = self._state, self._clock()
        before = {pod.key: pod for pod in drain.pods(state)}
        lifted = lift_budgets(state, drain.nodes)
        plan = self._play_cycles(drain, booked, now)
        waits = (Notice("AwaitsOperator", f"{key} waits: {how}") for key, how in lifted.items())
        plan = dataclasses.replace(plan, warnings=(*waits, *plan.warnings))

        def replacements(keys: Iterable[str]) -> tuple[Pod, ...]:
            return tuple(replacement_of(before[key], state, now) for key in keys if key in before)

        held = [it.pod.key for it in plan.holds if it.standing and it.cause in _ABOUT_ROOM]
        pending = [it.pod.key for it in plan.moves if it.recreated and not it.booked_on]
        detours = [it.pod.key for it in plan.moves if it.booked_on in drain.later]
        left = remaining(drain, state, plan.holds, self._schedulers, now)
        return Turn(drain, plan, tuple(left), replacements(held + pending), replacements(detours))

    def _play_cycles(self, drain: Drain, booked: dict[PodRef, str], now: float) -> Plan:
        """Rehearse cycles until nothing more moves, since some workloads allow one move a cycle."""
        state, schedulers = self._state, self._schedulers
        policy = self._request.policy(drain, _FOR_EVER_SECONDS)
        options = self._request.options(booked)
        plans = [play_cycle(state, policy, schedulers, now, options)]
        while any(it.standing and it.cause in _LIFTED_BY_TIME for it in plans[-1].holds):
            awaited = Reservations(Facts(state, policy, schedulers, now))
            awaited.reserve_awaited(awaited_replacements(state) if len(plans) == 1 else ())
            has_arrived = awaited.assume_arrived()
            if not (assume_earlier_moves_end(state) or has_arrived or plans[-1].moves):
                break
            plans.append(play_cycle(state, policy, schedulers, now, options))
        return in_sequence(plans)


def in_sequence(plans: Sequence[Plan]) -> Plan:
    """Join plans that were played one after the other. The holds are those of the last."""
    moves = list(plans[0].moves)
    for plan in plans[1:]:
        waves, batches = (moves[-1].wave, moves[-1].batch) if moves else (0, 0)
        moves += (replace(it, wave=it.wave + waves, batch=it.batch + batches) for it in plan.moves)
    warnings = dict.fromkeys(notice for plan in plans for notice in plan.warnings)
    return dataclasses.replace(
        plans[-1], moves=tuple(moves), warnings=tuple(warnings), before=plans[0].before
    )


def _has_room(turn: Turn) -> bool:
    return not turn.roomless


def _is_whole(turn: Turn) -> bool:
    return not (turn.roomless or turn.stuck)


def _is_direct(turn: Turn) -> bool:
    return _is_whole(turn) and not turn.detours
