"""What Restow rehearses is what happens, on seeded random clusters and policies.

RESTOW_TEST_SEEDS=1000 tries that many seeds, and RESTOW_TEST_SEEDS=417-417 only those in a range.
"""

import difflib
import functools
import itertools
import os
import random
from collections import Counter

import pytest

from restow._planning.options import PlanOptions
from restow._planning.plan import How
from restow._planning.planner import make_plan
from restow._simulation.scenario import Scenario
from restow._simulation.simulation import simulate
from tests.planning.arrival_orders import BatchPlayer, ancestor_of
from tests.planning.random_clusters import ARGUMENTS, RandomCluster
from tests.support.builders import NOW, cluster

# With 86, a rehearsed outage turns out to be none. With 258, a Job's only pod moves.
DEFAULT_SEEDS = [*range(4 * len(ARGUMENTS)), 86, 258]


def chosen_seeds():
    first, dash, last = os.environ.get("RESTOW_TEST_SEEDS", "").partition("-")
    if not first:
        return DEFAULT_SEEDS
    return range(int(first), int(last) + 1) if dash else range(int(first))


each_seed = pytest.mark.parametrize("seed", chosen_seeds())


@functools.lru_cache(maxsize=len(DEFAULT_SEEDS))
def planned(seed):
    world = RandomCluster(seed)
    return world, make_plan(world.state(), world.policy(), world.schedulers(), NOW)


def plan_without_memory(world):
    options = PlanOptions(remember_refusals=False)
    return make_plan(world.state(), world.policy(), world.schedulers(), NOW, options)


def batches(plan):
    return [list(moves) for _, moves in itertools.groupby(plan.moves, lambda move: move.batch)]


def assert_alike(world, **accounts):
    """Each keyword names a list of lines. Show how each differs from the first."""
    (first, expected), *others = accounts.items()
    differences = [
        line
        for name, lines in others
        for line in list(difflib.unified_diff(expected, lines, first, name, n=1, lineterm=""))[:20]
        if not line.startswith("@@")
    ]
    if differences:
        pytest.fail("\n".join([str(world), *differences]), pytrace=False)


def describe_move(move):
    fences = "".join(f", {name} fenced" for name, _ in move.fences)
    route = f"{move.pod.node} to {move.booked_on}"
    return f"{ancestor_of(move)} from {route} ({move.strategy}, {move.how}{fences})"


def describe_plan(plan):
    return [
        *(f"batch {move.batch}: {describe_move(move)}" for move in plan.moves),
        *sorted(f"{hold.pod.name} is held: {hold.cause}" for hold in plan.holds if hold.standing),
        *(f"{each.pod} is Pending" for each in plan.pending),
    ]


@each_seed
def test_a_plan_is_the_same_with_the_memory_of_refusals_off(seed):
    world, plan = planned(seed)
    assert_alike(world, on=describe_plan(plan), off=describe_plan(plan_without_memory(world)))


def describe_end(moved, places, pending):
    """`places` has an app and a node for each pod that has a node."""
    return [
        *(f"{name} moves" for name in moved),
        *(f"{node} has {count} of {app}" for (app, node), count in sorted(Counter(places).items())),
        *(f"{name} is Pending" for name in sorted(pending)),
    ]


def places_in(state):
    return [(pod.shape.labels["app"], pod.node) for pod in state.pods() if pod.live and pod.node]


def pending_in(plan):
    return [each.pod.partition("/")[2] for each in plan.pending]


def end_of_plan(world, plan, waited):
    """A plan names no node for a pod that was Pending, so those `waited` apps are left out."""
    pods = {pod.name: pod for pod in cluster(world.objects).pods() if pod.live}
    nodes = {name: pod.node for name, pod in pods.items()}
    nodes |= {ancestor_of(move): move.booked_on for move in plan.moves}
    places = [(pod.shape.labels["app"], nodes[name]) for name, pod in pods.items() if nodes[name]]
    places = [(app, node) for app, node in places if app not in waited]
    return describe_end(map(ancestor_of, plan.moves), places, pending_in(plan))


def describe_cpu(names, millis):
    return [f"{name} has {each}m requested" for name, each in zip(names, millis, strict=True)]


def cpu_in(state):
    return describe_cpu(state.nodes.names, state.occupancy.live["cpu"])


@each_seed
def test_plan_simulate_and_run_end_alike(seed):
    world, plan = planned(seed)
    waited = {pod.shape.labels["app"] for pod in cluster(world.objects).pods_on("")}

    def ends(moved, state, pending):
        """Give the end in full, and as far as a plan tells it."""
        places = places_in(state)
        told = [(app, node) for app, node in places if app not in waited]
        in_full = describe_end(moved, places, pending)
        return in_full, describe_end(moved, told, pending) + cpu_in(state)

    # The CPU on each node shows where the plan has put the pods that were Pending.
    by_plan = end_of_plan(world, plan, waited) + describe_cpu(plan.nodes.names, plan.after["cpu"])

    state = world.state()
    simulated = simulate(state, Scenario(), world.policy(), world.schedulers(), NOW, most_cycles=1)
    moved = [ancestor_of(move) for move in simulated.plan.moves]
    simulate_in_full, by_simulate = ends(moved, state, pending_in(simulated.plan))

    live = world.live()
    live.run(world.policy())
    if len(live.moved_at_readings) > len(state.loads.attached):
        # The run has read the load again, and rightly went by that from then on.
        count = live.moved_at_readings[len(state.loads.attached)]
        assert_alike(world, plan=by_plan, simulate=by_simulate)
        assert_alike(world, plan=moved[:count], run=live.moved[:count])
        return
    pending = [live.ancestors[pod.name] for pod in live.state.pods_on("") if pod.live]
    run_in_full, by_run = ends(live.moved, live.state, pending)
    assert_alike(world, plan=by_plan, simulate=by_simulate, run=by_run)
    assert_alike(world, simulate=simulate_in_full, run=run_in_full)


@each_seed
def test_a_batch_is_sound_in_every_order_of_its_replacements(seed):
    world, plan = planned(seed)
    player = BatchPlayer(world.objects, world.schedulers(), random.Random(seed))
    for batch in batches(plan):
        if faults := player.faults(batch):
            moves = [f"batch {move.batch}: {describe_move(move)}" for move in batch]
            pytest.fail("\n".join([str(world), *moves, *faults]), pytrace=False)


def test_the_default_seeds_make_every_kind_of_move():
    worlds_and_plans = [planned(seed) for seed in DEFAULT_SEEDS]
    moves = [move for _, plan in worlds_and_plans for move in plan.moves]
    assert {move.strategy for move in moves} == set(ARGUMENTS)
    assert any(len({move.strategy for move in plan.moves}) > 2 for _, plan in worlds_and_plans)
    assert any(move.fences for move in moves)
    assert any(move.how is How.START_FIRST for move in moves)
    assert any(move.outage for move in moves)
    assert {ancestor_of(move)[:3] for move in moves if move.booked_on} == {"dep", "sta", "job"}
    assert any(len(batch) > 2 for _, plan in worlds_and_plans for batch in batches(plan))
    causes = {hold.cause for _, plan in worlds_and_plans for hold in plan.holds}
    assert causes >= {"Limit", "DisruptionBudget", "NoRoom", "Outage"}
    assert any(
        "metricsUtilization" in world.strategies.get(move.strategy, ())
        for world, plan in worlds_and_plans
        for move in plan.moves
    )
