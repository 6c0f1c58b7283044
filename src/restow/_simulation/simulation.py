"""Play a what-if: change the nodes, place what that displaces, then run cycles until nothing moves.

The clock stands still, so no pod ages into a complaint. Only the replacements of each cycle are
made older before the next, or the back-off for young pods would hide strategies that fight.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from restow._base.errors import RestowError
from restow._base.phrases import series
from restow._cluster.columns import Mask, NodeColumns
from restow._cluster.pod import Pod, PodRef
from restow._cluster.state import ClusterState
from restow._planning.gates.pace import YOUNG_SECONDS
from restow._planning.gates.start_first import start_first_assumptions
from restow._planning.landing.pending import left_pending
from restow._planning.notices import cluster_notices
from restow._planning.options import PlanOptions
from restow._planning.plan import How, Move, Notice, Order, Plan
from restow._planning.planner import (
    bands,
    make_plan,
    namespaces,
    play_cycle,
    requested,
    workload_keys,
)
from restow._policy.model import Policy
from restow._scheduler_model.profiles import Schedulers
from restow._simulation.applying.merge import Applied, apply
from restow._simulation.availability import Replicas
from restow._simulation.nodes import NodeFate, change_nodes, zones_of
from restow._simulation.pods import Displacement, SimulatedCluster
from restow._simulation.scenario import Scenario
from restow._strategies.framework.proposals import Band
from restow._strategies.framework.strategy import Strategy

# A pod may well move twice, for a hard rule and then for balance. A third move is a fight.
_RESTLESS_MOVES = 3

_Cell = TypeVar("_Cell", bound=np.generic)
_Named = TypeVar("_Named", Pod, PodRef)


@dataclass(frozen=True, slots=True)
class Simulation:
    """The result of a what-if. A replacement has the name of the real pod that it stands for."""

    plan: Plan  # every cycle's moves and the last one's holds, over the old and the new nodes
    move_cycles: tuple[int, ...]  # for each move of the plan
    changes: tuple[str, ...]
    fates: Mapping[str, NodeFate]
    added_nodes: int
    displaced: tuple[Displacement, ...]
    stranded: tuple[str, ...]  # the pods that a drain evicts, and whose end no kubelet confirms
    workloads: tuple[Replicas, ...]  # those whose available replicas change
    has_policy: bool
    settled: bool
    fighting: tuple[str, ...]
    applied: Applied | None = None

    @property
    def cycles(self) -> int:
        """The number of cycles that evicted something."""
        return max(self.move_cycles, default=0)


def simulate(
    state: ClusterState,
    scenario: Scenario,
    policy: Policy[Strategy] | None,
    schedulers: Schedulers,
    now: float,
    *,
    most_cycles: int,
    progress: Callable[[str], None] = lambda detail: None,
) -> Simulation:
    """Play the scenario out on the state, which is left as the simulation ends."""
    nodes, before, pod_count = state.nodes, requested(state), sum(1 for _ in state.pods())
    first_bands = bands(state, policy, now) if policy else ()
    assumptions = tuple(schedulers.assumptions(state))
    cluster = SimulatedCluster(state, schedulers, now)
    applied: Applied | None = None

    def apply_manifests() -> None:
        nonlocal applied
        applied = apply(cluster, scenario.manifests) if scenario.manifests else None

    changes = change_nodes(state, scenario, apply_manifests)
    if applied:
        changes.descriptions.insert(0, f"apply {series(applied.objects) or 'the manifests'}")
        changes.notices += applied.notices
        changes.notices += (Notice("NotPlayed", f"left out: {it}") for it in applied.not_played)
    progress("placing displaced pods")
    cluster.follow(changes)
    cycles = _Cycles(state, cluster, schedulers, now)
    if policy:
        cycles.run(policy, most_cycles, progress)
    events: list[Displacement | Move] = [*cluster.displacements, *cycles.moves]
    pending = left_pending(state, schedulers, (each.pod for each in events))
    cluster.explain(pending)

    last_bands = bands(state, policy, now) if policy else ()
    frame = _AllNodes(nodes, state.nodes)
    last = cycles.plans[-1] if cycles.plans else None
    warnings = [each for plan in cycles.plans for each in plan.warnings] or [
        *(Notice(*each) for each in schedulers.warnings_for(state)),
        *cluster_notices(state),
    ]
    # A node that the scenario loses needs no warning that it is not Ready.
    lost = set(changes.having(NodeFate.LOST))
    warnings = [
        notice
        for notice in dict.fromkeys(warnings)
        if notice.code != "NodeNotReady" or notice.message.partition(" ")[0] not in lost
    ]
    uids = {each.pod.key: each.pod.uid for each in events}

    def real(pod: _Named) -> _Named:
        """Give a replacement the name and UID of the real pod that it stands for."""
        uid = uids.get(pod.lineage, "")
        return msgspec.structs.replace(pod, name=pod.origin, uid=uid) if pod.origin else pod

    emptied = {each.node: each for plan in cycles.plans for each in plan.emptied}
    plan = Plan(
        as_of=now,
        assumptions=(*assumptions, *start_first_assumptions(state, cycles.moves)),
        moves=tuple(msgspec.structs.replace(move, pod=real(move.pod)) for move in cycles.moves),
        holds=tuple(replace(hold, pod=real(hold.pod)) for hold in (last.holds if last else ())),
        warnings=(*changes.notices, *cluster.notices, *warnings),
        nodes=frame.nodes,
        pod_count=pod_count,
        before={name: _widen(column, frame.earlier, 0) for name, column in before.items()},
        after={name: _widen(column, frame.later, 0) for name, column in requested(state).items()},
        bands=tuple(frame.band(first_bands, band) for band in last_bands),
        emptied=tuple(emptied.values()),
        kept=tuple(each for each in (last.kept if last else ()) if each.node not in emptied),
        placed=tuple(dict.fromkeys(pod for each in cycles.plans for pod in each.placed)),
        pending=pending,
        namespaces=namespaces(state),
        workloads=workload_keys(state),
        owners={pod: owner for each in cycles.plans for pod, owner in each.owners.items()},
    )
    return Simulation(
        plan=plan,
        move_cycles=tuple(at for at, each in enumerate(cycles.plans, 1) for _ in each.moves),
        changes=tuple(changes.descriptions),
        fates=changes.fates,
        added_nodes=len(frame.nodes) - len(nodes),
        displaced=tuple(replace(each, pod=real(each.pod)) for each in cluster.displacements),
        stranded=tuple(cluster.stranded),
        workloads=tuple(cluster.availability.changed()),
        has_policy=policy is not None,
        settled=not (last and last.moves),
        fighting=cycles.fighting(),
        applied=applied,
    )


def losable(state: ClusterState, scenario: Scenario, unit: str) -> list[str]:
    """List the zones, or the nodes, that there are once the scenario has changed the nodes."""
    with state.trial():
        change_nodes(state, scenario)
        names = zones_of(state) if unit == "zone" else state.nodes.names
    if not names:
        raise RestowError("the cluster has no node to lose")
    return names


def with_loss(scenario: Scenario, unit: str, name: str) -> Scenario:
    if unit == "zone":
        return replace(scenario, lost_zones=(*scenario.lost_zones, name))
    return replace(scenario, lost_nodes=(*scenario.lost_nodes, name))


@dataclass
class _Cycles:
    _state: ClusterState
    _cluster: SimulatedCluster
    _schedulers: Schedulers
    _now: float
    plans: list[Plan] = field(default_factory=list)
    _loop: list[Plan] = field(default_factory=list)

    @property
    def moves(self) -> list[Move]:
        return [move for plan in self.plans for move in plan.moves]

    def run(self, policy: Policy[Strategy], most: int, progress: Callable[[str], None]) -> None:
        """Play cycles until one moves nothing, or the cluster returns to an earlier layout."""
        seen: dict[Hashable, int] = {}
        while (layout := self._age_replacements()) not in seen:
            if len(self.plans) == most:
                # The last cycle that was allowed may also have been the last one needed.
                if not (plan := make_plan(self._state, policy, self._schedulers, self._now)).moves:
                    self.plans.append(plan)
                return
            seen[layout] = len(self.plans)
            options = PlanOptions(
                progress=lambda it: progress(f"cycle {len(self.plans) + 1}, {it}")
            )
            # The planner changes the state itself, so a cycle ends as `plan` says it would.
            plan = play_cycle(self._state, policy, self._schedulers, self._now, options)
            self.plans.append(plan)
            self._count_waves(plan.moves)
            self._cluster.start_booked()
            self._cluster.settle()
            if not plan.moves:
                return
        self._loop = self.plans[seen[layout] :]

    def fighting(self) -> tuple[str, ...]:
        """Name the strategies that go round in a loop, or that keep moving the same pods."""
        if not self.plans or not self.plans[-1].moves:
            return ()
        times = Counter(move.pod.lineage for move in self.moves)
        looping = [move for plan in self._loop for move in plan.moves]
        restless = (move for move in self.moves if times[move.pod.lineage] >= _RESTLESS_MOVES)
        return tuple(sorted({move.strategy for move in looping or restless}))

    def _count_waves(self, moves: Iterable[Move]) -> None:
        """Count the replicas that each wave takes down. One that starts first never goes down."""
        availability = self._cluster.availability
        for _, moves_of_wave in groupby(moves, lambda move: move.wave):
            wave = [
                (move, move.workload or f"{move.pod.namespace}/Pod/{move.pod.name}")
                for move in moves_of_wave
                if move.how is not How.START_FIRST and move.comeback.order is not Order.BEFORE
            ]
            for move, workload in wave:
                if move.pod.ready:
                    availability.lose(workload, move.pod.node)
            for move, workload in wave:
                if move.booked_on:
                    availability.gain(workload)

    def _age_replacements(self) -> Hashable:
        """Make the replacements too old for the back-off, and return a key for the pods' layout."""
        born = self._now - YOUNG_SECONDS
        pods = list(self._state.pods())
        replacements = [pod for pod in pods if pod.origin]
        for pod in replacements:
            if pod.created > born:
                started = born if pod.node else None
                self._state.put("Pod", msgspec.structs.replace(pod, created=born, started=started))
        places = Counter((pod.shape, pod.node) for pod in replacements)
        return len(pods), frozenset(places.items())


class _AllNodes:
    """The nodes from before and after the change. `earlier` and `later` mark each group."""

    def __init__(self, earlier: NodeColumns, later: NodeColumns) -> None:
        gone = (node for node in earlier.records if node.name not in later.index)
        self.nodes = nodes = NodeColumns([*later.records, *gone])
        self.earlier, self.later = nodes.named(earlier.names), nodes.named(later.names)

    def band(self, firsts: Iterable[Band], last: Band) -> Band:
        names = (last.profile, last.strategy)
        first = next((each for each in firsts if (each.profile, each.strategy) == names), None)
        unknown, nowhere = np.full(len(self.nodes), np.nan), self.nodes.nowhere
        percent = first.percent if first else {}
        known = {name: _widen(each, self.earlier, np.nan) for name, each in percent.items()}
        after = {name: _widen(it, self.later, np.nan) for name, it in last.percent_after.items()}
        return replace(
            last,
            percent={name: known.get(name, unknown) for name in last.percent},
            percent_after=after,
            judged=_widen(last.judged, self.later, False),
            under=_widen(first.under, self.earlier, False) if first else nowhere,
            over=_widen(first.over, self.earlier, False) if first else nowhere,
        )


def _widen(column: NDArray[_Cell], places: Mask, blank: float) -> NDArray[_Cell]:
    spread = np.full(len(places), blank, dtype=column.dtype)
    spread[places] = column
    return spread
