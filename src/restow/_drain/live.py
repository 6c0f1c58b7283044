"""`restow drain`: rehearse, cordon, and run cycles for as long as they can achieve anything."""

import dataclasses
import math
import threading
from collections.abc import Sequence
from typing import Final, Protocol

from msgspec.structs import replace

from restow._base import log
from restow._base.errors import RestowError
from restow._cluster.node import Node
from restow._drain.keeper import RollKeeper
from restow._drain.rehearsal import (
    DrainOutcome,
    Rehearsal,
    Remaining,
    rehearse,
    remaining,
)
from restow._drain.replacements import Unavailable, unavailable
from restow._drain.strategy import RUNNING, DrainRequest
from restow._kube.client import connect
from restow._kube.errors import StoppedError
from restow._kube.eviction import check_right_to_evict
from restow._kube.steering import cordon
from restow._planning.plan import Hold
from restow._process.signals import stop_on_signals
from restow._rebalancer.cycle import CycleOptions, run_cycle
from restow._rebalancer.metrics import CycleMetrics
from restow._rebalancer.run import Run, RunOptions
from restow._scheduler_model.profiles import Schedulers
from restow._stored.config_map import journal_of, stored_of
from restow._stored.journal import MoveRecord
from restow._stored.roll import Roll, RolledNode, Stage

_FIRST_PAUSE_SECONDS: Final = 2.0
_LONGEST_PAUSE_SECONDS: Final = 15.0
_LONGEST_CYCLE_SECONDS: Final = 3600.0
_SEEN_WITHIN_SECONDS: Final = 30.0
_FORCED_SECONDS: Final = 60.0  # for the evictions that --force makes once the time is up


class DrainWatcher(Protocol):
    def rehearsed(self, rehearsal: Rehearsal) -> None: ...

    def cordoned(self, nodes: tuple[str, ...]) -> None: ...

    def moved(self, record: MoveRecord, pods_left: int) -> None:
        """Report a move that has just begun or ended."""

    def waits(self, pods: Sequence[Remaining | Unavailable]) -> None: ...


def drain_cluster(
    request: DrainRequest,
    schedulers: Schedulers,
    watcher: DrainWatcher,
    kubeconfig: str | None,
    context: str | None,
) -> DrainOutcome:
    # The watcher tells the story, so the log has only what goes wrong.
    log.configure(log.LogSettings(verbosity=-1))
    stop = threading.Event()
    with (
        stop_on_signals(stop),
        connect(kubeconfig, context, writing=True) as client,
        Run(client, RunOptions(once=False), stop, meter=CycleMetrics()) as run,
    ):
        try:
            drainer = Drainer(run, request, schedulers, watcher)
        except StoppedError:
            raise KeyboardInterrupt from None
        return drainer.drain()


class Drainer:
    def __init__(
        self, run: Run, request: DrainRequest, schedulers: Schedulers, watcher: DrainWatcher
    ) -> None:
        self._run, self._request, self._schedulers = run, request, schedulers
        self._watcher, self._began = watcher, run.clock.monotonic()
        self._state = run.opening_state()
        self._drain = request.strategy(self._state, run.own_pod)
        self._holds: dict[str, Hold] = {}
        self._earlier = {record.id for record in journal_of(self._state).moves}
        self._reported: dict[str, MoveRecord] = {}
        self._keeper = RollKeeper(run, request.name)
        earlier = stored_of(self._state).rolls.get(request.name)
        goes_on = earlier and earlier.has_left_a_mark(self._state)
        self._since = earlier.began if earlier and goes_on else int(run.clock.now())
        # A person asked for these moves, and an installation may be at work beside them.
        self._options = CycleOptions(
            planning=request.options(),
            records_cycle=False,
            began=self._since,
            reconfigured=self._is_uncordoned,
            on_look=self._look,
        )

    def drain(self) -> DrainOutcome:
        run, state = self._run, self._state
        try:
            check_right_to_evict(run.client, state.pods(), run.may_act)
            now = run.clock.now()
            rehearsal = rehearse(self._request, state, self._schedulers, now, run.own_pod)
            self._watcher.rehearsed(rehearsal)
            self._keep_to(rehearsal)
            self._cordon()
            self._keeper.save(self._roll())
            ended = self._empty()
        except StoppedError:
            ended = "interrupted"
        self._report_moves()
        left, seconds = tuple(self._left()), run.clock.monotonic() - self._began
        moves = tuple(self._reported.values())
        lacking = tuple(self._unavailable())
        if not left and ended in ("emptied", "stuck"):
            ended = "unavailable"
        ended = ended if left or lacking else "emptied"
        self._keeper.close(self._roll(), complete=ended == "emptied")
        return DrainOutcome(self._drain.nodes, ended, left, lacking, moves, seconds)

    def _roll(self) -> Roll:
        busy = {pod.node for pod in self._drain.pods(self._state)}
        found = (self._state.get("Node", Node, "", name) for name in self._drain.nodes)
        nodes = (
            RolledNode(it.name, it.uid, Stage.DRAINING if it.name in busy else Stage.DONE)
            for it in found
            if it
        )
        return Roll(began=self._since, nodes=tuple(nodes))

    def _unavailable(self) -> list[Unavailable]:
        moves = (it for it in journal_of(self._state).moves if it.at >= self._since)
        own = (it for it in moves if it.pod.node in self._drain.nodes)
        allowed = self._request.allow_pending
        return unavailable(self._state, own, self._run.clock.now(), allow_pending=allowed)

    def _look(self) -> None:
        self._report_moves()
        self._keeper.beat()

    def _keep_to(self, rehearsal: Rehearsal) -> None:
        """Have the real moves follow the rehearsal's order, and leave each other its room."""
        moves = rehearsal.plan.moves
        self._drain = replace(self._drain, rehearsed_order=tuple(move.pod.key for move in moves))
        planning = self._request.options(rehearsed=moves)
        self._options = dataclasses.replace(self._options, planning=planning)

    def _cordon(self) -> None:
        """Cordon all the nodes before the first move, so that no pod moves between them."""
        run = self._run
        for name in self._drain.nodes:
            cordon(run.client, name, run.may_act)
        ends_at = run.clock.monotonic() + _SEEN_WITHIN_SECONDS
        if not run.wait_for(
            "the cordons to show", lambda: not self._is_uncordoned(), ends_at, run.catch_up
        ):
            raise RestowError("the nodes don't stay cordoned; something else opens them again")
        self._watcher.cordoned(self._drain.nodes)

    def _is_uncordoned(self) -> bool:
        nodes = (self._state.get("Node", Node, "", name) for name in self._drain.nodes)
        return any(node and not node.unschedulable for node in nodes)

    def _empty(self) -> str:
        """Run cycles until the nodes are empty or waiting can't help, and say how that ended."""
        clock, idle_cycles = self._run.clock, 0
        ends_at = self._began + (self._request.timeout or math.inf)
        while self._left() or self._unavailable():
            if self._is_uncordoned():
                return "uncordoned"
            if clock.monotonic() >= ends_at:
                if self._request.force and any(it.cause == RUNNING for it in self._left()):
                    self._drain = replace(self._drain, time_is_up=True)
                    self._cycle(clock.monotonic() + _FORCED_SECONDS)
                return "timed out"
            if self._cycle(ends_at):
                idle_cycles = 0
                continue
            unfinished: list[Remaining | Unavailable] = [*self._left(), *self._unavailable()]
            awaited = [each for each in unfinished if each.passing]
            # It takes two idle cycles, since a controller may have been a moment behind.
            if idle_cycles and not awaited:
                return "stuck"
            self._watcher.waits(awaited)
            pause = min(_FIRST_PAUSE_SECONDS * 2 ** min(idle_cycles, 3), _LONGEST_PAUSE_SECONDS)
            self._await_change(min(ends_at, clock.monotonic() + pause))
            idle_cycles += 1
        return "emptied"

    def _cycle(self, deadline: float) -> bool:
        """Run one cycle, and say whether it moved anything."""
        seconds = min(deadline - self._run.clock.monotonic(), _LONGEST_CYCLE_SECONDS)
        policy = self._request.policy(self._drain, seconds)
        options = dataclasses.replace(self._options, deadline=deadline)
        report = run_cycle(self._run, policy, self._schedulers, options)
        if self._run.clock.monotonic() >= deadline:
            self._run.catch_up(max_age=0)  # to see the pods that the cycle has just put back
        self._holds = {hold.pod.key: hold for hold in report.holds}
        self._run.heed_stop()
        self._report_moves()
        return bool(report.evicted or report.requested)

    def _await_change(self, ends_at: float) -> None:
        run, at_first = self._run, self._pods_left()

        def has_changed() -> bool:
            return not 0 < self._pods_left() == at_first

        run.wait_for("a pod to leave the nodes", has_changed, ends_at, run.catch_up)
        self._keeper.beat()

    def _pods_left(self) -> int:
        return sum(1 for _ in self._drain.pods(self._state))

    def _left(self) -> list[Remaining]:
        return remaining(self._drain, self._state, self._holds.values(), self._run.clock.now())

    def _report_moves(self) -> None:
        for record in journal_of(self._state).moves:
            if record.id in self._earlier or record.pod.node not in self._drain.nodes:
                continue
            reported, self._reported[record.id] = self._reported.get(record.id), record
            if reported is None or reported.fate is not record.fate:
                self._watcher.moved(record, self._pods_left())
