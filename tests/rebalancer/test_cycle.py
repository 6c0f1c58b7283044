"""Whole cycles of a run, against a cluster in memory."""

import itertools
import json

import pytest

from restow._kube.errors import ApiError
from restow._policy.evictor import DefaultEvictor
from restow._policy.model import Policy, PolicyProfile
from restow._rebalancer.cycle import run_cycle
from restow._scheduler_model.profiles import Schedulers
from restow._stored.config_map import Stored, after_miss, config_map
from restow.plugins import Complaint, Concern, Strategy
from tests.planning.scenes import DUPLICATES, RETIRING, TAINTS
from tests.rebalancer.imagined import ImaginedCluster, merged
from tests.support.builders import NOW, node, owner, spread, workload

RESTARTS = {"RemovePodsHavingTooManyRestarts": {"podRestartThreshold": 5}}
SPREAD = {"RemovePodsViolatingTopologySpreadConstraint": {}}


def evicted(world):
    return [name for _, name in world.evicted]


@pytest.mark.parametrize("second", [DUPLICATES, SPREAD], ids=["duplicates", "spread"])
def test_a_move_that_the_api_server_refuses_cures_no_other_complaint(second):
    zoned = [node(f"n{number}", zone=f"z{number}") for number in (1, 2)]
    web = workload(
        "web", "n1 n1", topologySpreadConstraints=[spread("web")], each={0: {"restarts": 9}}
    )
    world = ImaginedCluster(zoned, web)
    world.refuses = lambda name: (
        ApiError("", 400, b"an admission policy says no") if name == "web-0" else None
    )
    report = world.cycle(RESTARTS | second, maxUnavailable=2)
    assert evicted(world) == ["web-1"]
    assert [(hold.pod.name, hold.cause.value) for hold in report.holds] == [("web-0", "Refused")]


def test_the_landing_of_a_pod_whose_owner_is_no_controller_is_checked():
    loose = [owner("Broker", "web") | {"controller": None}]
    world = ImaginedCluster(RETIRING, workload("web", "n1", kind="Broker", owners=loose))
    world.starts = lambda app, node: [(1, "crashing")]
    report = world.cycle(TAINTS)
    assert (report.evicted, report.missed) == (1, 1)


def test_the_lifting_of_a_back_off_is_saved_once_it_can_be():
    world = ImaginedCluster(RETIRING, workload("web", "n1"))
    over = {"shop/ReplicaSet/web": after_miss(None, NOW - 3600, "it crashed")}
    world.config_map = config_map(Stored(over).data())
    world.config_map["metadata"]["resourceVersion"] = "1"
    world.on_step = lambda: setattr(world, "may_store", not world.evicted)
    run = world.process()
    assert world.cycle(TAINTS, run).landed == 1
    world.on_step, world.may_store = lambda: None, True
    world.cycle(TAINTS, run)
    assert json.loads(world.config_map["data"]["backoff.json"])["workloads"] == {}


def counting_steps(world, also=lambda step: None):
    steps = itertools.count()

    def on_step():
        step = next(steps)
        assert step < 200, "the cycle spins"
        also(step)

    world.on_step = on_step


def test_a_pod_that_changes_under_every_plan_is_held_and_the_others_move():
    world = ImaginedCluster(RETIRING, workload("api", "n1 n2"), workload("web", "n1 n2"))

    def relabel(step):
        world.put(merged(world.pods["api-0"], {"metadata": {"labels": {"step": str(step)}}}))

    counting_steps(world, relabel)
    report = world.cycle(TAINTS)
    assert (report.ended, evicted(world)) == ("settled", ["web-0"])
    assert [(hold.pod.name, hold.cause.value) for hold in report.holds] == [("api-0", "Refused")]


def test_a_strategy_that_keeps_an_old_pod_does_not_make_the_cycle_spin():
    world = ImaginedCluster(RETIRING, workload("web", "n1 n2"))
    old = world.state.pod("shop", "web-0")
    world.put(merged(world.pods["web-0"], {"metadata": {"labels": {"new": "label"}}}))

    class Forgetful(Strategy, frozen=True):
        extension_point = "deschedule"

        def complaints(self, view):
            if view.state.current(old):
                yield Complaint(old, "it is old", Concern.HEALTH, view.state.nodes.everywhere)

    counting_steps(world)
    rules = Policy((PolicyProfile("default", DefaultEvictor(), deschedule=(Forgetful(),)),))
    report = run_cycle(world.process(), rules, Schedulers.default())
    assert (report.ended, report.evicted + len(report.holds)) == ("settled", 1)
