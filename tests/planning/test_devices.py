"""Pods that claim devices, in plans and in everything else that stands on the model."""

import json

import pytest

from benchmarks.room.scenario import scenario
from restow._planning.plan import How
from restow._scheduler_model.profiles import Schedulers
from restow._simulation.needs import advice, needs_of_pending
from tests.checks.scenes import as_written, found, written
from tests.checks.test_apply import applying
from tests.support import devices as d
from tests.support.builders import cluster, flatten, manifest, node, pod, workload
from tests.support.plans import held, plan
from tests.support.workloads import deployment

TAINTS = {"RemovePodsViolatingNodeTaints": {}}
ROOM = {"MakeRoom": {"minPendingSeconds": 0}}
ONE, TWO = d.from_template("one"), d.from_template("two")
NUMA = f"{d.DRIVER}/numa"


def gpus(*objects, tainted="", **devices):
    """Each keyword is a node and its devices."""
    nodes = [node(name, taints=["old:NoSchedule"] * (name == tainted)) for name in devices]
    offers = [d.offer(name, own) for name, own in devices.items() if own]
    known = d.device_class(), d.template("one", 1), d.template("two", 2)
    return d.with_claims(nodes, offers, known, objects)


def landed(result):
    return {move.pod.name: move.booked_on for move in result.moves}


def test_one_free_device_is_promised_to_one_pod():
    result = plan(gpus(deployment("a", "n1 n1", **ONE), tainted="n1", n1=2, n2=1, n3=0), TAINTS)
    assert (landed(result), held(result)) == ({"a-0": "n2"}, {"a-1": "NoRoom"})


def test_a_pod_without_its_template_stays():
    objects = gpus(deployment("a", "n1 n2", **ONE), tainted="n1", n1=1, n2=2)
    (hold,) = plan([it for it in objects if it["metadata"]["name"] != "one"], TAINTS).holds
    assert 'resourceclaimtemplate "one" not found' in hold.detail


@pytest.mark.parametrize(("others", "expected"), [([], {"a-0": "n2"}), ([pod("b", "n1")], {})])
def test_a_named_claim_moves_only_with_its_last_user(others, expected):
    app = deployment("a", "n1", **d.named("c"))
    claim = d.allocated(d.claim("c", 1), "n1", ["gpu-0"], app[0], *others)
    result = plan(gpus(app, others, claim, tainted="n1", n1=1, n2=1), TAINTS)
    assert landed(result) == expected
    assert all(move.how is How.EVICT for move in result.moves)


@pytest.mark.parametrize(("most", "how"), [("2", How.START_FIRST), ("1", How.EVICT)])
def test_starting_first_needs_quota_for_a_second_device(most, how):
    name = f"{d.DRIVER}.deviceclass.resource.k8s.io/devices"
    quota = manifest(
        "ResourceQuota", "q", spec={"hard": {name: most}}, status={"used": {name: "1"}}
    )
    objects = gpus(deployment("a", "n1", **ONE), quota, tainted="n1", n1=1, n2=1)
    assert [move.how for move in plan(objects, TAINTS).moves] == [how]


def over_fabric(*more):
    app = deployment("a", "n1", **ONE)
    offer = d.offer(None, 1, pool="rack", allNodes=True)
    objects = gpus(app, more, tainted="n1", n1=1, n2=0)
    (own,) = (it for it in objects if it["metadata"]["name"] == "a-0-gpu")
    own |= d.allocated(own, "", ["gpu-0"], app[0], pool="rack")
    return [*(it for it in objects if it["kind"] != "ResourceSlice"), offer]


def test_a_replacement_may_wait_for_the_old_pods_device_unless_another_pod_waits_for_it():
    assert landed(plan(over_fabric(), TAINTS)) == {"a-0": "n2"}
    assert held(plan(over_fabric(pod("earlier", **ONE)), TAINTS)) == {"a-0": "NoRoom"}


def test_a_pod_stays_if_the_device_that_it_would_free_cannot_be_judged():
    *objects, offer = over_fabric()
    offer["spec"]["devices"][0]["taints"] = [{"key": "worn", "effect": "NoSchedule"}]
    assert held(plan([*objects, offer], TAINTS)) == {"a-0": "Unpredictable"}


def test_room_is_made_for_a_constraint_that_counting_does_not_see():
    devices = [d.device(f"gpu-{at}", numa=at % 2) for at in range(4)]
    pair = d.template("pair", 2, constraints=[{"matchAttribute": NUMA}])
    apps = deployment("a", "n1 n1", **ONE), pod("train", **d.from_template("pair"))
    result = plan(gpus(pair, apps, n1=devices, n2=1), ROOM, fence=True)
    assert (list(landed(result).values()), list(result.placed)) == (["n2"], [("shop/train", "n1")])


@pytest.mark.parametrize("seed", [2, 5])
def test_room_is_made_for_claims_as_for_an_extended_resource(seed):
    made = scenario(seed, 8)
    plain, claimed = (plan(made.manifests(claims), ROOM, fence=True) for claims in (False, True))
    assert plain.placed
    assert (claimed.placed, landed(claimed)) == (plain.placed, landed(plain))


def test_a_resource_that_devices_stand_in_for_moves_to_a_free_device():
    backing = d.device_class(extendedResourceName="example.com/gpu")
    app = deployment("a", "n1 n1", requests={"example.com/gpu": "1"})
    state = cluster(gpus(app, backing, tainted="n1", n1=0, n2=1, n3=0))
    state.version = 1, 36
    result = plan(state, TAINTS)
    assert (landed(result), held(result)) == ({"a-0": "n2"}, {"a-1": "NoRoom"})


FIRST_OF_TWO = d.template("one", [d.option(1), d.option(2)])


@pytest.mark.parametrize("template", [[], FIRST_OF_TWO], ids=["counted", "searched"])
def test_consolidate_packs_devices(template):
    apps = [deployment(f"a{at}", f"n{at}", **ONE) for at in range(4)]
    objects = gpus(template, apps, n0=2, n1=2, n2=2, n3=2)
    result = plan(objects, {"Consolidate": {"maxNodes": "100%"}}, fence=True)
    assert (len(result.emptied), len(set(landed(result).values()))) == (2, 2)


def test_consolidate_keeps_the_node_whose_devices_a_waiting_pod_needs():
    objects = gpus(deployment("a", "n1", **ONE), pod("train", **TWO), pod("b", "n2"), n1=2, n2=1)
    result = plan(objects, {"Consolidate": {"maxNodes": "100%"}}, fence=True)
    assert not result.emptied
    assert "shop/train" in " ".join(f"{each.pod} {each.detail}" for each in result.kept)


def test_the_nodes_to_add_have_the_devices_that_are_lacking():
    objects = gpus(workload("a", ["n2", "n2", None, None, None], **ONE), n1=0, n2=2)
    assert advice(needs_of_pending(cluster(objects), Schedulers.default())) == "add 2 nodes like n2"


def test_check_sees_a_rollout_that_lacks_a_second_device(cli):
    objects = gpus(deployment("web", "n1 n2", **ONE), n1=1, n2=1)
    assert "RolloutWouldStall web" in found(cli.json("check", objects))
    change = [as_written(d.template("three", 3)), written(app="new", **d.from_template("three"))]
    report = cli.json(f"check {applying(cli, change)}", objects)
    assert "cannot allocate all claims" in json.dumps(report["findings"])


def test_nodes_and_explain_tell_of_devices(cli):
    objects = gpus(deployment("a", "n1", **ONE), pod("train", **TWO), n1=2, n2=1)
    counts = cli.json("nodes", objects)["nodes"][0]["resources"][f"devices/{d.DRIVER}"]
    assert (counts["requests"], counts["allocatable"]) == (1, 2)
    said = cli.run("explain shop/train", objects)
    assert "cannot allocate all claims" in said
    assert "shop/a-0" in said


def test_a_snapshot_keeps_no_configuration_of_a_driver(cli):
    config = {"config": [{"opaque": {"driver": d.DRIVER, "parameters": {"token": "hunter2"}}}]}
    kinds = d.device_class(**config), d.template("one", 1, **config)
    objects = gpus(kinds, deployment("a", "n1", **ONE), n1=[d.device("gpu-0", numa=1)])
    (claim,) = (it for it in objects if it["kind"] == "ResourceClaim")
    claim["status"]["allocation"]["devices"] |= config
    claim["status"]["devices"] = [{"data": {"token": "hunter2"}}]
    saved = cli.run("snapshot", objects)
    assert "hunter2" not in saved
    before, after = cluster(list(flatten(objects))), cluster(json.loads(saved)["items"])
    for kind in ("DeviceClass", "ResourceSlice", "ResourceClaim", "ResourceClaimTemplate"):
        assert list(after.all(kind, object)) == list(before.all(kind, object))
    assert after.pod("shop", "a-0").status == before.pod("shop", "a-0").status
