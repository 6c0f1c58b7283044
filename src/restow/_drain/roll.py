"""Take a drain's nodes in turn: empty a batch, run the command for it, and choose the next.

A dry run and a real drain both run `Roller`, and differ only in their executor.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Protocol

from msgspec.structs import replace

from restow._base.errors import RestowError
from restow._base.phrases import count, series
from restow._cluster.node import Node
from restow._cluster.state import ClusterState
from restow._drain.remaining import WAITING, Remaining, remaining
from restow._drain.strategy import Drain, DrainRequest
from restow._drain.turns import Turn, TurnChooser
from restow._planning.plan import Cause, Notice
from restow._planning.workloads import workload_key
from restow._scheduler_model.placing import queued
from restow._scheduler_model.profiles import Schedulers
from restow._stored.config_map import journal_of, stored_of
from restow._stored.roll import Roll, RolledNode, Stage


class RollEndedError(Exception):
    """The drain must stop. `ended` is the value for the JSON's field, and `why` has the details."""

    def __init__(self, ended: str, why: str = "") -> None:
        super().__init__(why or ended)
        self.ended, self.why = ended, why


class Executor(Protocol):
    """Carries out a roll's steps, for real or on the model. Any method may raise RollEndedError."""

    is_dry_run: bool  # If so, each turn's rehearsal stays in the state, in place of real moves.

    def now(self) -> float: ...

    def save(self, roll: Roll) -> None: ...

    def empty(self, turn: Turn) -> Sequence[Remaining]:
        """Cordon the turn's nodes and move their pods. Return the pods that stay."""

    def await_replacements(self) -> None:
        """Return once the replacement of every pod that the roll has moved is available."""

    def identify(self, node: RolledNode) -> RolledNode:
        """Return the node with its zone, provider ID and boot ID filled in."""

    def run_commands(self, nodes: Sequence[RolledNode]) -> Iterable[RolledNode]:
        """Run the command for all these nodes at once, and yield each for which it succeeds."""

    def reopen(self, nodes: Sequence[RolledNode]) -> Iterable[RolledNode]:
        """Uncordon each node once it has shown that it is alive, and yield it."""

    def wait_for(self, what: str, done: Callable[[], bool]) -> bool:
        """Wait for the cluster to change, and return False if `--start-timeout` passes first."""


def open_roll(request: DrainRequest, state: ClusterState, now: float) -> tuple[Roll, list[Notice]]:
    """Resume the stored roll of these nodes, checked against the cluster, or begin a new one."""
    stored = stored_of(state).rolls.get(request.name)
    if stored is None or not stored.has_progress(state):
        records = (state.nodes.records[state.nodes.index[it]] for it in request.named(state))
        nodes = tuple(RolledNode(node.name, node.uid) for node in records)
        roll = Roll(began=int(now), nodes=nodes, has_command=bool(request.then))
        return replace(roll, usable_nodes=_usable_nodes(roll, state)), []
    if stored.has_command and not request.then:
        advice = "give --then again, or give that drain up with restow undo"
        raise RestowError(f"an unfinished drain of {request.name} has a command; {advice}")
    nodes = tuple(replace(it, stage=_stage_now(it, stored, state)) for it in stored.nodes)
    roll = replace(stored, nodes=nodes, has_command=bool(request.then))
    if not stored.has_command:
        roll = replace(roll, usable_nodes=_usable_nodes(roll, state))
    done = f"{len(roll.at(Stage.DONE))} of its {count(len(nodes), 'node')} done"
    notices = [Notice("DrainGoesOn", f"this goes on with an earlier drain, which has {done}")]
    with suppress(RestowError):  # The nodes that were named may be gone by now.
        if later := sorted(set(request.named(state)) - {it.name for it in nodes if it.find(state)}):
            message = f"nodes that joined after it began are not drained: {series(later)}"
            notices.append(Notice("NodesJoinedLater", message))
    return roll, notices


def _stage_now(node: RolledNode, stored: Roll, state: ClusterState) -> Stage:
    """Return the stage at which a node resumes. It may have new pods, so it is emptied again."""
    if stored.has_command and node.stage in (Stage.RETURNING, Stage.DONE):
        return node.stage
    if found := node.find(state):
        begun = found.unschedulable and node.stage is not Stage.WAITING
        return Stage.DRAINING if begun else Stage.WAITING
    # A command that was cut off runs again, but never for a new node that has taken the name.
    is_due = node.stage is Stage.COMMAND and node.name not in state.nodes.index
    return Stage.COMMAND if is_due else Stage.DONE


def _usable_nodes(roll: Roll, state: ClusterState) -> int:
    """Count the nodes that take pods, and those of the roll that have yet to give up their room."""
    ours = {node.name for node in roll.nodes if node.stage is not Stage.DONE and node.find(state)}

    def takes_pods(node: Node) -> bool:
        return node.ready and not (node.unschedulable or any(it.transient for it in node.taints))

    return sum(node.name in ours or takes_pods(node) for node in state.nodes.records)


class Roller:
    def __init__(
        self,
        request: DrainRequest,
        roll: Roll,
        state: ClusterState,
        schedulers: Schedulers,
        executor: Executor,
    ) -> None:
        self.roll, self._request, self._state, self._executor = roll, request, state, executor
        self._schedulers = schedulers
        self.chooser = TurnChooser(request, state, schedulers, executor.now)
        self._tried: set[str] = set()  # the nodes that have had their turn in this process
        self._nodes_given_up = 0  # so many nodes have not come back, and are not waited for again
        earlier = (it for it in journal_of(state).moves if it.at >= roll.began)
        self._moved: set[str | None] = {move.workload for move in earlier}

    @property
    def is_complete(self) -> bool:
        return all(node.stage is Stage.DONE for node in self.roll.nodes)

    def run(self) -> None:
        """Take turns until every node is done, or no other can be begun."""
        self._run_commands()
        while turn := self._next_turn():
            self._tried.update(turn.nodes)
            self._moved.update(move.workload for move in turn.plan.moves if move.workload)
            self._advance(self._named(turn.nodes), Stage.DRAINING)
            stayed = self._executor.empty(turn)
            self._skip_removed_nodes()
            emptied = self._named(set(turn.nodes) - {each.node for each in stayed})
            if self._request.then:
                self._advance(map(self._executor.identify, emptied), Stage.COMMAND)
                self._run_commands()
            else:
                self._advance(emptied, Stage.DONE)

    def left_waiting(self) -> list[Remaining]:
        """List the pods of the nodes that were never begun, each with the reason."""
        names = tuple(it.name for it in self.roll.at(Stage.WAITING) if it.find(self._state))
        drain = Drain(request=self._request, nodes=names)
        refused = {name: turn for name, turn in self.chooser.refused.items() if name in names}
        known = {each.pod: each for turn in refused.values() for each in turn.stuck}

        def explained(each: Remaining) -> Remaining:
            if each.pod in known or each.cause == Cause.PROTECTED:
                return known.get(each.pod, each)._replace(node=each.node)
            lacks_room = each.node in refused
            why = "there is no room for all its pods" if lacks_room else "its turn had not come"
            return Remaining(each.pod, each.node, WAITING, f"{each.node} is not begun, since {why}")

        now = self._executor.now()
        return list(map(explained, remaining(drain, self._state, (), self._schedulers, now)))

    def _run_commands(self) -> None:
        """Run the command for the emptied nodes, and open them again if that is asked for."""
        after = Stage.RETURNING if self._request.uncordon else Stage.DONE
        if due := self.roll.at(Stage.COMMAND):
            for node in self._executor.run_commands(due):
                self._advance([node], after)
        if due := self.roll.at(Stage.RETURNING):
            for node in self._executor.reopen(due):
                self._advance([node], Stage.DONE)

    def _next_turn(self) -> Turn | None:
        while True:
            if self._tried.issuperset(it.name for it in self.roll.at(Stage.DRAINING)):
                self._executor.await_replacements()
            self._skip_removed_nodes()
            begun = [it.name for it in self.roll.at(Stage.DRAINING)]
            waiting = [it.name for it in self.roll.at(Stage.WAITING)]
            batch = self._request.batch or (1 if self._request.then else None)
            slots = None if batch is None else batch - len(begun)
            if resumed := [name for name in begun if name not in self._tried]:
                if self._request.allow_pending:
                    return self._force_turn(resumed[0], waiting)
                return self._rehearse(partial(self.chooser.force_turn, resumed[:batch], waiting))
            if not waiting or (slots is not None and slots <= 0):
                return None
            if len(self.roll.nodes) == 1:
                return self._force_turn(waiting[0], ())
            usable = _usable_nodes(self.roll, self._state)
            make_do = (
                not self._request.then or usable + self._nodes_given_up >= self.roll.usable_nodes
            )
            if turn := self._rehearse(
                partial(self.chooser.choose, waiting, slots, make_do=make_do)
            ):
                return turn
            if not make_do:
                self._await_room(usable)
            elif not self._request.allow_pending:
                return None
            elif not self._pods_wait():
                return self._force_turn(self.chooser.in_order(waiting)[0], waiting)
            elif not self._await_pending_pods():
                return None

    def _force_turn(self, name: str, waiting: Sequence[str]) -> Turn | None:
        """Begin one node with or without room, but not while another's pods are Pending."""
        if len(self.roll.nodes) > 1 and not self._await_pending_pods():
            return None
        return self._rehearse(partial(self.chooser.force_turn, [name], waiting))

    def _rehearse(self, choose: Callable[[], Turn | None]) -> Turn | None:
        with self._state.trial() as trial:
            trial.keep = self._executor.is_dry_run
            return choose()

    def _await_room(self, usable: int) -> None:
        def has_grown() -> bool:
            return _usable_nodes(self.roll, self._state) > usable

        if not self._executor.wait_for("the room of the finished nodes to come back", has_grown):
            self._nodes_given_up = self.roll.usable_nodes - _usable_nodes(self.roll, self._state)

    def _pods_wait(self) -> bool:
        state = self._state
        return any(workload_key(state, pod.shape) in self._moved for pod in queued(state))

    def _await_pending_pods(self) -> bool:
        return self._executor.wait_for("a node for the Pending pods", lambda: not self._pods_wait())

    def _skip_removed_nodes(self) -> None:
        """Mark as done the nodes that someone else has removed, and don't wait for their room."""
        unfinished = self.roll.at(Stage.WAITING, Stage.DRAINING)
        if gone := [node for node in unfinished if not node.find(self._state)]:
            lost = sum(node.name not in self._state.nodes.index for node in gone)
            self.roll = replace(self.roll, usable_nodes=self.roll.usable_nodes - lost)
            self._advance(gone, Stage.DONE)

    def _named(self, names: Iterable[str]) -> list[RolledNode]:
        wanted = set(names)
        return [it for it in self.roll.at(Stage.WAITING, Stage.DRAINING) if it.name in wanted]

    def _advance(self, nodes: Iterable[RolledNode], stage: Stage) -> None:
        if changed := {node.name: replace(node, stage=stage) for node in nodes}:
            updated = tuple(changed.get(it.name, it) for it in self.roll.nodes)
            self.roll = replace(self.roll, nodes=updated)
            self._executor.save(self.roll)
