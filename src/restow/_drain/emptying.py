"""Empty the nodes of one turn in a live cluster: cordon them, and run cycles while that helps."""

import hashlib
import math
import os
from collections.abc import Iterator, Sequence
from typing import Final

from msgspec.structs import replace

from restow._base.clock import format_duration
from restow._base.errors import RestowError
from restow._base.phrases import series
from restow._cluster.node import Node
from restow._cluster.pod import PodRef
from restow._drain.progress import DrainWatcher
from restow._drain.remaining import Remaining, remaining
from restow._drain.replacements import Unavailable, unavailable
from restow._drain.roll import RollEndedError
from restow._drain.strategy import MOVING, RUNNING, Drain, DrainRequest
from restow._drain.turns import Turn
from restow._drain.waiting import Waiter
from restow._kube.steering import cordon, set_fence
from restow._planning.plan import Hold
from restow._planning.workloads import is_available
from restow._rebalancer.cycle import CycleOptions, run_cycle
from restow._rebalancer.run import Run
from restow._scheduler_model.profiles import Schedulers
from restow._stored.config_map import journal_of
from restow._stored.fence import DRAIN, Purpose, fence_of
from restow._stored.journal import Fate, MoveRecord
from restow._stored.roll import Roll

_FIRST_PAUSE_SECONDS: Final = 2.0
_LONGEST_PAUSE_SECONDS: Final = 15.0
_LONGEST_CYCLE_SECONDS: Final = 3600.0
_SEEN_WITHIN_SECONDS: Final = 30.0
_FORCED_SECONDS: Final = 60.0  # for the evictions that --force makes once the time is up


class Emptier:
    def __init__(
        self,
        run: Run,
        request: DrainRequest,
        schedulers: Schedulers,
        roll: Roll,
        watcher: DrainWatcher,
        waiter: Waiter,
    ) -> None:
        self._run, self._request, self._schedulers = run, request, schedulers
        self._state, self._watcher, self._waiter = run.cache.state, watcher, waiter
        self._since, self._names = roll.began, {node.name for node in roll.nodes}
        self._drain = Drain(request=request)
        # A second run of the same drain has the same name, and so lifts a killed one's fences.
        self._holder = DRAIN + hashlib.blake2s(os.fsencode(request.name), digest_size=4).hexdigest()
        self._rehearsed: dict[PodRef, str] = {}
        self._holds: dict[str, Hold] = {}
        self._earlier = {record.id for record in journal_of(self._state).moves}
        self.moves: dict[str, MoveRecord] = {}  # those of this process, by their IDs

    def empty(self, turn: Turn) -> list[Remaining]:
        """Cordon the turn's nodes, move their pods as rehearsed, and return the pods that stay."""
        self._rehearsed = turn.booked
        order = tuple(move.pod.key for move in turn.plan.moves)
        self._drain = replace(turn.drain, rehearsed_order=order)
        self._cordon()
        return self._settle(turn.opened)

    def await_replacements(self) -> None:
        self._drain = replace(self._drain, nodes=())
        self._settle()

    def await_probation(self) -> None:
        """Wait until no workload rests wholly on new pods that may still crash.

        `--timeout` ends this wait without failing the drain, since every replacement is available.
        """
        probation = format_duration(self._request.probation)
        while pods := self._unproven():
            what = f"{series(pods)} to stay Ready for the probation of {probation}"
            has_changed = self._waiter.wait_for(what, lambda: self._unproven() != pods, math.inf)
            self.await_replacements()
            if not has_changed:
                self._watcher.did(f"Stopped waiting for {what}")
                break

    def _unproven(self) -> list[str]:
        """List the replacements that are available, and whose workloads are still on probation."""
        state, now, seconds = self._state, self._run.clock.now(), self._request.probation
        new = (it.replacement for it in self._moves_of_roll() if it.on_probation)
        pods = filter(None, map(state.current, filter(None, new)))
        available = (it for it in pods if is_available(state, it))
        return [it.key for it in available if not is_available(state, it, now, seconds)]

    def _settle(self, opened: Sequence[str] = ()) -> list[Remaining]:
        """Run cycles until the pods have working replacements, or waiting can't help."""
        idle_cycles = 0
        while not self._is_uncordoned() and (self.left() or self.unavailable()):
            if self._waiter.time_is_up and self._force_last_pods():
                break
            self._waiter.raise_if_ended()
            self._open(opened)
            if self._cycle(self._waiter.deadline):
                idle_cycles = 0
                continue
            unfinished: list[Remaining | Unavailable] = [*self.left(), *self.unavailable()]
            awaited = self._worth_awaiting(unfinished)
            # It takes two idle cycles, since a controller may have been a moment behind.
            if not unfinished or (idle_cycles and not awaited):
                break
            self._watcher.waits(awaited)
            pause = min(_FIRST_PAUSE_SECONDS * 2 ** min(idle_cycles, 3), _LONGEST_PAUSE_SECONDS)
            self._await_change(series([each.pod for each in awaited or unfinished]), pause)
            idle_cycles += 1
        if self._is_uncordoned():
            raise RollEndedError("uncordoned")
        if self.unavailable():
            raise RollEndedError("stuck" if self.left() else "unavailable")
        return self.left()

    def _worth_awaiting(
        self, unfinished: Sequence[Remaining | Unavailable]
    ) -> list[Remaining | Unavailable]:
        """List the pods and replacements for which waiting may help.

        It can't help a pod that is held while a sibling's replacement has failed.
        """
        failed = {
            it.workload for it in unfinished if isinstance(it, Unavailable) and not it.passing
        }
        in_vain = {(key, it.cause) for key, it in self._holds.items() if it.workload in failed}
        return [
            it
            for it in unfinished
            if it.passing and not (isinstance(it, Remaining) and (it.pod, it.cause) in in_vain)
        ]

    def left(self, nodes: Sequence[str] | None = None) -> list[Remaining]:
        """List the pods that are on these nodes, or on those of the last turn."""
        state, names = self._state, self._drain.nodes if nodes is None else nodes
        drain = replace(self._drain, nodes=tuple(it for it in names if it in state.nodes.index))
        now = self._run.clock.now()
        # A stop ends the watches, so a pod that was put back after it still reads as released.
        fates = {record.pod.key: record.fate for record in self.moves.values()}
        return [
            each._replace(detail="its move was undone, and it is back in its ReplicaSet")
            if each.cause == MOVING
            and fates.get(each.pod) is Fate.UNDONE
            and each.pod not in self._run.left_released
            else each
            for each in remaining(drain, state, self._holds.values(), self._schedulers, now)
        ]

    def unavailable(self) -> list[Unavailable]:
        """List the pods that the roll has moved, and whose replacements don't work now."""
        now, allowed = self._run.clock.now(), self._request.allow_pending
        return unavailable(self._state, self._moves_of_roll(), now, allow_pending=allowed)

    def _moves_of_roll(self) -> Iterator[MoveRecord]:
        """Yield the roll's moves from the journal, also those that an earlier process made."""
        moves = (it for it in journal_of(self._state).moves if it.at >= self._since)
        return (
            it for it in moves if it.pod.node in self._names and it.strategy == self._drain.name
        )

    def report_moves(self) -> None:
        for record in journal_of(self._state).moves:
            if record.id in self._earlier or record.pod.node not in self._names:
                continue
            reported, self.moves[record.id] = self.moves.get(record.id), record
            if reported is None or reported.fate is not record.fate:
                self._watcher.moved(record, self._pods_left())

    def _cordon(self) -> None:
        """Cordon all the turn's nodes before the first move, so that no pod moves between them."""
        run = self._run
        for name in self._drain.nodes:
            cordon(run.client, name, run.may_act)
        what, ends_at = "the cordons to show", run.clock.monotonic() + _SEEN_WITHIN_SECONDS
        if not run.wait_for(what, lambda: not self._is_uncordoned(), ends_at, run.catch_up):
            raise RestowError("the nodes don't stay cordoned; something else opens them again")
        self._watcher.did(f"Cordoned {series(self._drain.nodes)}")

    def _open(self, names: Sequence[str]) -> None:
        """Lift the fences that keep these nodes empty. Consolidate may have raised one again."""

        def fenced() -> dict[str, str]:
            nodes = filter(None, (self._state.get("Node", Node, "", name) for name in names))
            fences = ((node.name, fence_of(node)) for node in nodes)
            return {name: it.id for name, it in fences if it and it.purpose is Purpose.EMPTY}

        if closed := fenced():
            for name, fence_id in closed.items():
                set_fence(self._run.client, name, None, self._run.may_act, replacing=[fence_id])
            self._waiter.wait_for("the fences to go", lambda: not fenced(), _SEEN_WITHIN_SECONDS)
            self._watcher.did(f"Opened {series(list(closed))}, which Consolidate had fenced")

    def _is_uncordoned(self) -> bool:
        nodes = (self._state.get("Node", Node, "", name) for name in self._drain.nodes)
        return any(node and not node.unschedulable for node in nodes)

    def _force_last_pods(self) -> bool:
        """With --force, evict the pods that run once. Return True if the nodes are then done."""
        if not (self._request.force and any(it.cause == RUNNING for it in self.left())):
            return False
        self._drain = replace(self._drain, time_is_up=True)
        self._cycle(self._run.clock.monotonic() + _FORCED_SECONDS)
        return not (self.left() or self.unavailable())

    def _cycle(self, deadline: float) -> bool:
        """Run one cycle, and say whether it moved anything."""
        run = self._run
        seconds = min(deadline - run.clock.monotonic(), _LONGEST_CYCLE_SECONDS)
        options = CycleOptions(
            planning=self._request.options(self._rehearsed, self._holder),
            records_cycle=False,  # The last cycle on record is that of `restow run`.
            began=self._since,
            reconfigured=lambda: self._is_uncordoned() or self._waiter.is_lost,
            on_look=self._look,
            deadline=deadline,
        )
        policy = self._request.policy(self._drain, seconds)
        report = run_cycle(run, policy, self._schedulers, options)
        self._holds |= {hold.pod.key: hold for hold in report.holds}
        run.raise_if_stopped()
        if run.clock.monotonic() >= deadline:
            run.catch_up(max_age=0)  # to see the pods that the cycle has just put back
        self.report_moves()
        return bool(report.evicted or report.requested)

    def _look(self) -> None:
        self.report_moves()
        moving = [record.pod.key for record in self.moves.values() if record.in_flight]
        other = self._run.waits_for or "the next move"
        self._waiter.look(f"the replacement of {series(moving)}" if moving else other)

    def _await_change(self, what: str, seconds: float) -> None:
        at_first = self._pods_left()
        self._waiter.wait_for(what, lambda: self._pods_left() != at_first, seconds)

    def _pods_left(self) -> int:
        return sum(1 for _ in self._drain.pods(self._state))
