"""The loss of one node, worked out from its own pods alone, against a whole simulation."""

import random

import pytest

from restow._scheduler_model.profiles import Schedulers
from restow._simulation.losses import NodeLosses
from restow._simulation.scenario import Scenario
from restow._simulation.simulation import simulate
from tests.planning.test_properties import World
from tests.support.builders import NOW, cluster, node, workload


def troubled(seed):
    """A random cluster, with more room, or with pods that wait, preempt or tolerate anything."""
    rng, objects = random.Random(seed), World(seed).objects
    extras = [
        [node(f"spare{at}", zone="abc"[at % 3], labels={"disk": "ssd"}) for at in range(15)],
        workload("waits", ["n0", None], cpu="1500m"),
        workload("urgent", "n0 n1", cpu="1900m", priority=1000),
        workload("anywhere", "n1", tolerations=[{"operator": "Exists", "tolerationSeconds": 5}]),
        node("down", ready=False),
    ]
    return cluster(objects, [each for each in extras if rng.random() < 0.45])


@pytest.mark.parametrize("seed", range(24))
def test_a_loss_is_what_a_whole_simulation_finds(seed):
    state, schedulers = troubled(seed), Schedulers.default()
    losses = NodeLosses(state, schedulers, NOW)
    for name in [each for each in state.nodes.names if not each.startswith("spare")]:
        loss = losses.of(name)
        fresh, scenario = troubled(seed), Scenario(lost_nodes=(name,))
        whole = simulate(fresh, scenario, None, schedulers, NOW, most_cycles=1)
        assert loss.workloads == [each for each in whole.workloads if each.nodes]
        assert loss.pending == whole.plan.pending


def test_no_pod_is_placed_where_room_is_certain(monkeypatch):
    monkeypatch.setattr("restow._scheduler_model.placing.Placer.run_queue", None)
    state = cluster([node(f"n{at}") for at in range(4)], workload("web", "n0 n0"))
    [web] = NodeLosses(state, Schedulers.default(), NOW).of("n0").workloads
    assert (web.before, web.worst, web.after) == (2, 0, 2)
