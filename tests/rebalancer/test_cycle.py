"""Whole cycles of a run, against a cluster in memory."""

import json

import pytest

from restow._kube.errors import ApiError
from restow._stored.config_map import Stored, after_miss, config_map
from tests.planning.scenes import DUPLICATES, RETIRING, TAINTS
from tests.rebalancer.imagined import ImaginedCluster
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
