"""`plan` and `simulate` give the same answer, and neither claims what it can't know."""

import json

import pytest

from tests.scheduler_model import storage_builders as storage
from tests.scheduler_model.test_placing import DEVICE, FOLLOWS_DB, ONE_VOLUME
from tests.support.builders import node, pod, prefers_node, spread, workload
from tests.support.plans import policy_document

TAINTS = {"RemovePodsViolatingNodeTaints": {}}

WAITING = {
    "two claims have one volume": (ONE_VOLUME, ["b"]),
    "a pod follows a later one": (
        [node("n1"), pod("a", affinity=FOLLOWS_DB), pod("db", labels={"app": "db"})],
        [],
    ),
    "a pod preempts, and its victim's replacement has no room": (
        [node("n1"), workload("low", "n1", cpu="3"), pod("high", cpu="3", priority=9)],
        ["low-0"],
    ),
    "a pod waits for one that is terminating": (
        [node("n1"), pod("old", "n1", cpu="3", terminating=True), pod("new", cpu="3")],
        [],
    ),
    "a nomination is out of date": (
        [node("n1", cordoned=True), pod("p", status={"nominatedNodeName": "n1"})],
        ["p"],
    ),
    "a pod claims a device": ([node("n1"), pod("p", **DEVICE)], ["p"]),
}


@pytest.mark.parametrize(("objects", "left"), WAITING.values(), ids=list(WAITING))
def test_the_same_pods_are_left_pending(cli, objects, left):
    rules = policy_document(TAINTS)
    for answer in (cli.json("plan", objects, rules), cli.json("simulate", objects, rules)):
        assert [each["pod"] for each in answer["pending"]] == [f"shop/{name}" for name in left]


@pytest.mark.parametrize("landing_check", [True, False])
def test_a_cycle_ends_as_the_plan_does(cli, landing_check):
    """The pods prefer the node that they are evicted from, so without the check they return."""
    spot = node("n1", labels={"cost": "spot"})
    objects = [spot, node("n2"), workload("web", "n1 n1", affinity=prefers_node("cost", "spot"))]
    objects.append(workload("api", "n2 n2", cpu="1"))
    rules = policy_document({"RemoveDuplicates": {}}, landingCheck=landing_check)
    planned = cli.json("plan", objects, rules)
    simulated = cli.json("simulate --max-cycles 1", objects, rules)
    assert planned["evictions"]
    assert [each | {"cycle": 1} for each in planned["evictions"]] == simulated["evictions"]
    returns = any(each["bookedOn"] == each["node"] for each in planned["evictions"])
    assert returns != landing_check


UNKNOWN = {
    "nodeName": workload("web", "n1", nodeName="n1"),
    "claims a device": workload("web", "n1", **DEVICE),
    "was not read": workload("web", "n1", volumes=storage.claiming("data")),
}


@pytest.mark.parametrize(("why", "web"), UNKNOWN.items(), ids=list(UNKNOWN))
def test_a_pod_whose_node_cannot_be_known_is_not_placed(cli, why, web):
    (displaced,) = cli.json("simulate --drain n1", [node("n1"), node("n2"), web])["displaced"]
    assert (displaced["outcome"], displaced["landing"]) == ("Pending", [])
    assert why in displaced["detail"]


def test_a_replacement_gets_an_ephemeral_volume_of_its_own(cli):
    web = workload("web", "n1", volumes=storage.ephemeral("fast"))
    objects = [node("n1"), node("n2"), storage.storage_class("fast"), storage.claim("other"), web]
    (displaced,) = cli.json("simulate --drain n1", objects)["displaced"]
    assert displaced["landing"] == [{"node": "n2", "chance": 1}]


def test_a_drain_names_the_pod_that_is_stuck_on_an_unreachable_node(cli):
    dead = node("dead", ready=False, taints=["node.kubernetes.io/unreachable:NoExecute"])
    db = workload("db", "dead", kind="StatefulSet", terminating=True)
    answer = cli.json("simulate --drain dead", [dead, node("n1"), db])
    assert [(it["pod"], it["outcome"]) for it in answer["displaced"]] == [("shop/db-0", "Blocked")]
    assert answer["summary"]["blocked"] == 1


def test_a_drained_node_no_longer_counts_for_a_spread_that_honors_taints(cli):
    rule = spread("web", key="kubernetes.io/hostname", nodeTaintsPolicy="Honor")
    objects = [node(name) for name in ("n1", "n2", "n3")]
    objects += workload("web", "n1 n2 n3", topologySpreadConstraints=[rule])
    rehearsal = json.loads(cli.run("drain n3 --dry-run -o json", objects))
    assert [each["pod"] for each in rehearsal["evictions"]] == ["shop/web-2"]
    assert len(cli.json("simulate --drain n3", objects)["pending"]) == 0
