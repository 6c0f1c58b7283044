"""`restow drain` on a live cluster: rehearse, and then do for real what each turn asks."""

import dataclasses
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Final

from msgspec.structs import replace

from restow._base import log
from restow._base.clock import format_duration
from restow._base.errors import RestowError
from restow._base.phrases import series
from restow._cluster.placement import ZONE
from restow._drain.command import NodeCommand
from restow._drain.emptying import Emptier
from restow._drain.keeper import RollKeeper
from restow._drain.progress import DrainOutcome, DrainWatcher, Progress
from restow._drain.rehearsal import needs_of, rehearse
from restow._drain.remaining import Remaining
from restow._drain.returning import NodeLiveness
from restow._drain.roll import RollEndedError, Roller
from restow._drain.strategy import DrainRequest
from restow._drain.turns import Turn
from restow._drain.waiting import Waiter
from restow._kube.client import connect
from restow._kube.errors import StoppedError
from restow._kube.eviction import check_right_to_evict
from restow._kube.machine import lease_renewal, read_machine
from restow._kube.steering import cordon
from restow._process.signals import stop_on_signals
from restow._rebalancer.metrics import CycleMetrics
from restow._rebalancer.run import Run, RunOptions
from restow._scheduler_model.profiles import Schedulers
from restow._stored.roll import Roll, RolledNode, Stage

_POLL_SECONDS: Final = 1.0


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
    """The executor of a real drain: it moves pods, runs `--then`, and uncordons nodes."""

    is_dry_run = False

    def __init__(
        self, run: Run, request: DrainRequest, schedulers: Schedulers, watcher: DrainWatcher
    ) -> None:
        self._request = request = dataclasses.replace(request, own_pod=run.own_pod)
        self._run, self._schedulers, self._watcher = run, schedulers, watcher
        self._state = state = run.opening_state()
        check_right_to_evict(run.client, state.pods(), run.may_act)
        self._rehearsal = rehearse(request, state, schedulers, run.clock.now())
        roll, self._began = self._rehearsal.roll, run.clock.monotonic()
        self._keeper = RollKeeper(run, request.name)
        self._waiter = Waiter(run, self._keeper, request, self._show_progress)
        self._emptier = Emptier(run, request, schedulers, roll, watcher, self._waiter)
        self._roller = Roller(request, roll, state, schedulers, self)
        self._commands: list[NodeCommand] = []  # An ended one's background jobs may still print.
        self._stack = ExitStack()

    def drain(self) -> DrainOutcome:
        try:
            with self._stack:
                ended, why = self._roll(), ""
        except RollEndedError as end:
            ended, why = end.ended, end.why
        except StoppedError:
            ended, why = "interrupted", ""
        except RestowError as error:
            ended, why = "failed", str(error)
        return self._close(ended, why)

    def _roll(self) -> str:
        run = self._run
        agreed = self._watcher.rehearsed(self._rehearsal, run.may_act)
        run.catch_up()
        if not agreed:
            return "declined"
        self._keeper.refuse_to_repeat_commands()
        self._began = run.clock.monotonic()
        self._waiter.begin_step()
        self.save(self._roller.roll)
        self._roller.run()
        if not self._roller.is_complete:
            return "stuck"
        self._waiter.begin_step()
        self._emptier.await_probation()
        # Without a command, the user goes on to work on the nodes, so all must still be empty.
        emptied = self._nodes_to_stay_empty()
        if not all(node.is_cordoned(self._state) for node in emptied):
            return "uncordoned"
        return "stuck" if self._emptier.left([node.name for node in emptied]) else "emptied"

    def _nodes_to_stay_empty(self) -> list[RolledNode]:
        roll = self._roller.roll
        nodes = roll.at(Stage.DRAINING, *[Stage.DONE] * (not roll.has_command))
        return [node for node in nodes if node.find(self._state)]

    def _close(self, ended: str, why: str) -> DrainOutcome:
        run, state, roll = self._run, self._state, self._roller.roll
        self._emptier.report_moves()
        begun = [node.name for node in self._nodes_to_stay_empty()]
        left = sorted([*self._emptier.left(begun), *self._roller.left_waiting()])
        unfinished = {each.node for each in left} | {it.name for it in roll.at(Stage.WAITING)}
        emptied = tuple(node.name for node in roll.nodes if node.name not in unfinished)
        if not roll.has_command:
            stages = dict.fromkeys(begun, Stage.DRAINING) | dict.fromkeys(emptied, Stage.DONE)
            nodes = (replace(it, stage=stages.get(it.name, it.stage)) for it in roll.nodes)
            roll = replace(roll, nodes=tuple(nodes))
        self._keeper.close(roll, complete=ended == "emptied")
        asked = self._request, roll, state, self._schedulers, run.clock.now()
        return DrainOutcome(
            roll=roll,
            ended=ended,
            why=why,
            emptied=emptied,
            half_done=tuple(roll.half_done(state)),
            left=tuple(left),
            unavailable=tuple(self._emptier.unavailable()),
            needs=needs_of(*asked) if ended == "stuck" else (),
            moves=tuple(self._emptier.moves.values()),
            seconds=run.clock.monotonic() - self._began,
        )

    def now(self) -> float:
        return self._run.clock.now()

    def save(self, roll: Roll) -> None:
        """Store the roll, and wait for an API server that the command may have rebooted."""
        for _ in self._polls("the API server, to store the drain's progress"):
            if self._keeper.save(roll):
                self._waiter.raise_if_lost()
                self._show_progress("")
                return
        raise RestowError("the drain's progress can't be stored, so it can't go on")

    def empty(self, turn: Turn) -> Sequence[Remaining]:
        self._waiter.begin_step()
        self._waiter.raise_if_ended()
        return self._emptier.empty(turn)

    def await_replacements(self) -> None:
        self._emptier.await_replacements()

    def identify(self, node: RolledNode) -> RolledNode:
        found = node.find(self._state)
        machine = read_machine(self._run.client, node.name, self._run.may_act)
        if found is None or machine is None:
            return node
        zone = found.labels.get(ZONE, "")
        return replace(node, zone=zone, provider_id=machine.provider_id, boot_id=machine.boot_id)

    def run_commands(self, nodes: Sequence[RolledNode]) -> Iterator[RolledNode]:
        self._waiter.begin_step()
        self._waiter.raise_if_ended()
        running, failures = [self._start_command(node) for node in nodes], []
        while running:
            what = f"the command for {series([each.node.name for each in running])}"
            if not self._waiter.wait_for(
                what, lambda: any(it.has_ended for it in running), math.inf, watching=False
            ):
                raise RollEndedError("timed out", f"{what} was stopped")
            for command in [each for each in running if each.has_ended]:
                running.remove(command)
                self._relay_output()
                told = f"the command for {command.node.name} {command.failure or 'succeeded'}"
                if command.failure:
                    failures.append(told)
                else:
                    self._watcher.did(f"T{told[1:]}")
                    yield command.node
        if failures:
            raise RollEndedError("failed", "; ".join(failures))
        self._catch_up()

    def reopen(self, nodes: Sequence[RolledNode]) -> Iterator[RolledNode]:
        away = {node: NodeLiveness(node.boot_id) for node in nodes}
        for _ in self._polls(f"a sign of life from {series([it.name for it in nodes])}"):
            for node in [it for it, signs in away.items() if self._try_to_reopen(it, signs)]:
                del away[node]
                yield node
            if not away:
                self._catch_up()
                return
        names = series([it.name for it in away])
        patience = format_duration(self._request.start_timeout)
        raise RollEndedError("not back", f"{names} has shown no sign of life in {patience}")

    def wait_for(self, what: str, done: Callable[[], bool]) -> bool:
        if self._waiter.wait_for(what, done, self._request.start_timeout):
            return True
        self._waiter.raise_if_ended()
        self._watcher.did(f"Stopped waiting for {what}")
        return False

    def _start_command(self, node: RolledNode) -> NodeCommand:
        try:
            command = self._stack.enter_context(closing(NodeCommand(self._request.then, node)))
        except (OSError, ValueError) as error:
            raise RestowError(f"the command for {node.name} can't be started: {error}") from None
        self._commands.append(command)
        self._watcher.did(f"Running the command for {node.name}")
        return command

    def _relay_output(self) -> None:
        for command in self._commands:
            for line in command.new_lines():
                self._watcher.did(f"{command.node.name} | {line}")

    def _try_to_reopen(self, node: RolledNode, signs: NodeLiveness) -> bool:
        """Uncordon the node if it is alive, and return True if it is now open or gone."""
        client, wanted = self._run.client, self._run.may_act
        with suppress(RestowError):
            machine = read_machine(client, node.name, wanted)
            if machine is None or machine.uid != node.uid:
                return True
            renewal = lease_renewal(client, node.name, wanted)
            if signs.is_alive(machine, renewal, self._run.clock.monotonic()):
                cordon(client, node.name, wanted, closed=False)
                self._watcher.did(f"Uncordoned {node.name}")
                return True
        return False

    def _polls(self, what: str) -> Iterator[None]:
        """Yield at once, and then every second until `--start-timeout`."""
        ends_at = self._run.clock.monotonic() + self._request.start_timeout
        yield
        while self._run.clock.monotonic() < ends_at:
            self._waiter.wait_for(what, lambda: False, _POLL_SECONDS, watching=False)
            self._waiter.raise_if_ended()
            yield

    def _catch_up(self) -> None:
        """Bring the cache up to date after a command or an uncordon, retrying while that fails."""
        for _ in self._polls("the API server"):
            with suppress(RestowError):
                return self._run.catch_up(max_age=0)
        return self._run.catch_up(max_age=0)

    def _show_progress(self, waits_for: str) -> None:
        self._relay_output()
        roll, at_first = self._roller.roll, self._rehearsal.roll
        done, seconds = len(roll.at(Stage.DONE)), self._run.clock.monotonic() - self._began
        # The estimate assumes that a node's command takes as long as emptying that node.
        moves, nodes = len(self._rehearsal.moves), len(roll.nodes) - len(at_first.at(Stage.DONE))
        shares = [sum(not it.in_flight for it in self._emptier.moves.values()) / (moves or 1)]
        if roll.has_command:
            shares.append((done - len(at_first.at(Stage.DONE))) / (nodes or 1))
        share = sum(shares) / len(shares)
        batch = tuple(it.name for it in roll.at(Stage.DRAINING, Stage.COMMAND, Stage.RETURNING))
        left = share and seconds * max(0, 1 - share) / share + self._probation_seconds_left()
        progress = Progress(done, len(roll.nodes), batch, waits_for, seconds, left or None)
        self._watcher.progressed(progress)

    def _probation_seconds_left(self) -> float:
        """Add up the rest of the present probation, and one more if later moves will start one."""
        probation, moves = self._request.probation, self._emptier.moves.values()
        began = [it.ended_at for it in moves if it.on_probation and not it.in_flight]
        more_to_come = len(began) < sum(it.on_probation for it in self._rehearsal.moves)
        return max(0, max(began, default=0) + probation - self.now()) + probation * more_to_come
