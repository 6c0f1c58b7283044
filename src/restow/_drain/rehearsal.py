"""Rehearse a drain: roll its nodes on the model, and say what stays and which nodes to add."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Final

from msgspec.structs import replace

from restow._base.clock import format_time
from restow._cluster.placement import ZONE
from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._drain.remaining import Remaining
from restow._drain.roll import Roller, open_roll
from restow._drain.strategy import Drain, DrainRequest
from restow._drain.turns import Turn, in_sequence
from restow._planning.gates.restraint import pause_or_window
from restow._planning.landing.pending import book_pending
from restow._planning.plan import Cause, Move, Notice
from restow._policy.settings import Settings
from restow._scheduler_model.profiles import Schedulers
from restow._simulation.needs import Need, fewest_nodes
from restow._simulation.nodes import change_nodes
from restow._simulation.scenario import Addition, CordonEdit, Scenario
from restow._stored.config_map import journal_of
from restow._stored.roll import Roll, RolledNode, Stage

# The search for fewer nodes to add rehearses at most about so many moves, and so many drains.
_SEARCHED_MOVES: Final = 3000
_SEARCHED_DRAINS: Final = 24
_ROOM_RETURNS: Final = "each node's room comes back once its command has run"


@dataclass(frozen=True, slots=True)
class Rehearsal:
    roll: Roll  # as it stands before the drain
    turns: tuple[Turn, ...]
    moves: tuple[Move, ...]
    emptied: tuple[str, ...]
    awaited: tuple[Remaining, ...]  # they finish or stop by themselves
    stuck: tuple[Remaining, ...]
    needs: tuple[Need, ...]
    assumptions: tuple[str, ...]
    warnings: tuple[Notice, ...]

    @property
    def nodes(self) -> list[str]:
        return [node.name for node in self.roll.nodes]


def rehearse(
    request: DrainRequest,
    state: ClusterState,
    schedulers: Schedulers,
    now: float,
    additions: Sequence[Addition] = (),
    progress: Callable[[str], None] = lambda how_far: None,
) -> Rehearsal:
    """Rehearse the drain, with the `additions` as new nodes. The state is left as it was."""
    state.require_every_pod("A drain's rehearsal")
    roll, notices = open_roll(request, state, now)
    everything = Drain(request=request, nodes=tuple(it.name for it in roll.nodes))
    with state.trial():
        change_nodes(state, Scenario(tuple(additions)))
        with state.trial():
            total = f"of {len(roll.nodes):,} nodes"
            executor = _DryRun(state, schedulers, now, lambda n: progress(f"{n:,} {total}"))
            roller = Roller(request, roll, state, schedulers, executor)
            roller.run()
            waiting = roller.left_waiting()
        turns, needs = executor.turns, tuple[Need, ...]()
        if any(turn.roomless for turn in turns) or (waiting and roller.chooser.refused):
            needs = needs_of(request, roll, state, schedulers, now)
    plan = in_sequence([turn.plan for turn in turns]) if turns else None
    left = [each for turn in turns for each in turn.left]
    stuck = sorted([*(each for each in left if not each.goes_by_itself), *waiting])
    assumptions = turns[0].plan.assumptions if turns else ()
    return Rehearsal(
        roll=roll,
        turns=tuple(turns),
        moves=tuple(map(_with_real_name, plan.moves if plan else ())),
        emptied=tuple(node.name for node in roller.roll.at(Stage.DONE)),
        awaited=tuple(each for each in left if each.goes_by_itself),
        stuck=tuple(stuck),
        needs=needs,
        assumptions=(*assumptions, *[_ROOM_RETURNS] * roll.has_command),
        warnings=(
            *notices,
            *_ignored_restraints(everything, state, now),
            *(plan.warnings if plan else ()),
        ),
    )


def needs_of(
    request: DrainRequest, roll: Roll, state: ClusterState, schedulers: Schedulers, now: float
) -> tuple[Need, ...]:
    """Return the fewest nodes with which the rest of the roll would find room."""
    request = dataclasses.replace(request, allow_pending=False)
    names = [it.name for it in roll.at(Stage.WAITING, Stage.DRAINING) if it.find(state)]

    def roomless() -> list[Pod]:
        executor = _DryRun(state, schedulers, now)
        roller = Roller(request, roll, state, schedulers, executor)
        if not (request.batch or request.then):
            return list(roller.chooser.roomless_at_once(names))
        roller.run()
        turns = [roller.chooser.refused.get(it.name) for it in roller.roll.at(Stage.WAITING)]
        refused = list(filter(None, turns))
        if request.then:  # The room that one node needs comes back, and serves its whole zone.
            zones = {node.name: node.labels.get(ZONE) for node in state.nodes.records}
            by_zone = sorted(refused, key=lambda turn: -len(turn.roomless))
            refused = list({zones[turn.nodes[0]]: turn for turn in by_zone}.values())
        return [pod for turn in (*executor.turns, *refused) for pod in turn.roomless]

    pods = sum(len(state.pods_on(name)) for name in names)
    tries = min(_SEARCHED_MOVES // (pods + 1), _SEARCHED_DRAINS)
    return fewest_nodes(state, schedulers, roomless, tries, set(names)) if names else ()


class _DryRun:
    """The executor of a dry run. Each command succeeds, and gives its node's room back."""

    is_dry_run = True

    def __init__(
        self,
        state: ClusterState,
        schedulers: Schedulers,
        now: float,
        on_emptied: Callable[[int], None] = lambda nodes: None,
    ) -> None:
        self._state, self._schedulers, self._now = state, schedulers, now
        self._on_emptied, self._emptied = on_emptied, set[str]()
        self.turns: list[Turn] = []

    def now(self) -> float:
        return self._now

    def save(self, roll: Roll) -> None:
        pass

    def empty(self, turn: Turn) -> Sequence[Remaining]:
        self.turns.append(turn)
        self._emptied.update(turn.nodes)
        self._on_emptied(len(self._emptied))
        gone = {each.pod for each in turn.left if each.goes_by_itself}
        for pod in [pod for pod in turn.drain.pods(self._state) if pod.lineage in gone]:
            self._state.delete("Pod", pod.namespace, pod.name)
        return turn.stuck

    def await_replacements(self) -> None:
        pass

    def identify(self, node: RolledNode) -> RolledNode:
        return node

    def run_commands(self, nodes: Sequence[RolledNode]) -> Iterable[RolledNode]:
        return self.reopen(nodes)

    def reopen(self, nodes: Sequence[RolledNode]) -> Iterable[RolledNode]:
        state = self._state
        for node in filter(None, [each.find(state) for each in nodes]):
            state.put("Node", CordonEdit(node.name, cordons=False).applied_to(node))
        for pod in book_pending(state, self._schedulers, guess=False):
            state.put("Pod", replace(pod, phase="Running", ready=True))
        return nodes

    def wait_for(self, what: str, done: Callable[[], bool]) -> bool:
        return done()


def _with_real_name(move: Move) -> Move:
    """Name a pod that moves a second time by its real name, and not by its replacement's."""
    if not move.pod.origin:
        return move
    return replace(move, pod=replace(move.pod, name=move.pod.origin, uid=""))


def _ignored_restraints(drain: Drain, state: ClusterState, now: float) -> Iterator[Notice]:
    """Warn of the pauses and windows that would stop the rebalancer, but don't stop this drain."""
    namespaces = sorted({pod.namespace for pod in drain.pods(state) if drain.request.disrupt})
    pauses = (pause_or_window(state, Settings(), now, each) for each in namespaces)
    for pause in dict.fromkeys(filter(None, pauses)):
        yield Notice(Cause.PAUSED, f"{pause.detail}; a drain goes ahead all the same")
    last = journal_of(state).last_cycle
    if last and last.window_opens and last.window_opens > now:
        closed = f"no window opens until {format_time(last.window_opens)}"
        yield Notice(Cause.WINDOW, f"{closed}; a drain goes ahead all the same")
