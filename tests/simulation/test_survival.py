"""Would we survive it: `simulate` by workload, every loss in turn, and `--fail-on`."""

import json

import pytest

from restow._cluster.placement import ZONE
from tests.planning.test_comeback import job, operated, quota
from tests.reports.clusters import LEVELLING
from tests.support.builders import (
    budget,
    node,
    owner,
    pod,
    requires_node,
    spread,
    workload,
)
from tests.support.plans import policy_document
from tests.support.workloads import deployment

THREE = [node(f"n{at}", zone=zone) for at, zone in enumerate("abc", 1)]
DEAD = node("dead", ready=False, taints=["node.kubernetes.io/unreachable:NoExecute"])
VM = pod(
    "launcher",
    "n1",
    owners=[owner("VirtualMachineInstance", "vm")],
    annotations={"descheduler.alpha.kubernetes.io/request-evict-only": ""},
    restartPolicy="Never",
)
BROKERS = [
    operated("core.strimzi.io/v1beta2/StrimziPodSet", "n1 n1 n2"),
    budget("db", allowed=0, healthy=3, desired=3),
]
TAINTS = policy_document({"RemovePodsViolatingNodeTaints": {}})
FOR_EVER = policy_document({"PodLifeTime": {"maxPodLifeTimeSeconds": 60}})


def courses(simulation):
    return {
        each["workload"].rpartition("/")[2]: (each["before"], each["worst"], each["after"])
        for each in simulation["workloads"]
    }


COURSES = {
    "a lost zone takes its pods at once, and strands a StatefulSet's": (
        "--lose-zone a",
        [workload("web", "n1 n2 n3 " * 3), workload("redis", "n1", kind="StatefulSet")],
        {"redis": (1, 0, 0), "web": (9, 6, 9)},
    ),
    "a lost node likewise": (
        "--lose-node n1",
        [workload("web", "n1 n2"), workload("redis", "n1", kind="StatefulSet")],
        {"redis": (1, 0, 0), "web": (2, 1, 2)},
    ),
    "a drain with no budget takes every replica": (
        "--drain n1",
        [workload("web", "n1 n1 n1")],
        {"web": (3, 0, 3)},
    ),
    "a budget paces it": (
        "--drain n1",
        [workload("web", "n1 n1 n1"), budget("web", allowed=1, healthy=3, desired=2)],
        {"web": (3, 2, 3)},
    ),
    "a pod that is not Ready is no loss": (
        "--remove n1",
        [workload("web", "n1 n2", each={0: {"ready": False}})],
        {"web": (1, 1, 2)},
    ),
    "one that only reads Ready is no help": (
        "--drain n1",
        [DEAD, workload("web", "n1 dead")],
        {"web": (1, 0, 1)},
    ),
    "a victim of preemption goes down too": (
        "--drain n1 --cordon n3",
        [workload("vip", "n1", cpu="3", priority=5), workload("low", "n2", cpu="3")],
        {"low": (1, 0, 0), "vip": (1, 0, 1)},
    ),
    "a drain migrates a VM": ("--drain n1", [VM], {}),
    "and rolls one broker at a time": ("--drain n1", BROKERS, {"db": (3, 2, 3)}),
    "a loss takes a VM down": ("--remove n1", [VM], {"vm": (1, 0, 1)}),
    "a bare pod is a workload, and a DaemonSet or a Job is none": (
        "--remove n1",
        [
            pod("bare", "n1"),
            pod("other", "n2"),
            workload("logs", "n1", kind="DaemonSet"),
            pod("backup", "n1", owners=[owner("Job", "backup")], restartPolicy="Never"),
            pod("of-an-old-snapshot", "n1", owners=[owner("Job", "report")]),
            operated("longhorn.io/v1beta2/InstanceManager"),
        ],
        {"bare": (1, 0, 0)},
    ),
}


@pytest.mark.parametrize(("flags", "objects", "expected"), COURSES.values(), ids=list(COURSES))
def test_available_replicas_before_at_the_worst_moment_and_after(cli, flags, objects, expected):
    simulation = cli.json(f"simulate {flags}", [THREE, objects])
    assert list(courses(simulation).items()) == list(expected.items())
    assert simulation["summary"]["outage"] == sum(not worst for _, worst, _ in expected.values())
    table = cli.run(f"simulate {flags}", [THREE, objects])
    lines = [line.split()[:6] for line in table.splitlines()]
    for name, (before, worst, after) in expected.items():
        assert f"shop/{name} {before} → {worst} → {after}".split() in lines


@pytest.mark.parametrize("landing_check", [True, False])
def test_the_policys_moves_count_a_wave_at_a_time(cli, landing_check):
    objects = [THREE, workload("web", "n1 n1 n1"), workload("one", "n1")]
    rules = TAINTS | {"restow": {"landingCheck": landing_check}}
    simulation = cli.json("simulate --taint n1 repair:NoSchedule", objects, rules)
    assert courses(simulation) == {"one": (1, 0, 1), "web": (3, 2, 3)}


def test_a_broker_that_its_operator_rolls_is_down_meanwhile(cli):
    simulation = cli.json("simulate --taint n1 repair:NoSchedule", [THREE, BROKERS], TAINTS)
    assert courses(simulation) == {"db": (3, 2, 3)}


def test_a_move_that_stops_a_job_is_an_outage_as_in_a_plan(cli):
    objects = [node("n1", taints=["repair:NoSchedule"]), node("n2"), job()]
    for command in ("plan", "simulate"):
        assert "shop/etl" in cli.run(f"{command} --fail-on outage", objects, TAINTS, status=3)


def test_room_is_made_for_a_pod_that_the_change_displaces(cli):
    objects = [THREE, workload("web", "n2 n3", cpu="1"), workload("big", "n1", cpu="3500m")]
    rules = policy_document({"MakeRoom": {}}, fence=True, keepApart=False)
    simulation = cli.json("simulate --drain n1", objects, rules)
    assert courses(simulation) == {"big": (1, 0, 1), "web": (2, 1, 2)}
    (displaced,), (placed,) = simulation["displaced"], simulation["placed"]
    assert (displaced["outcome"], placed["pod"]) == ("Placed", "shop/big-0")
    assert simulation["evictions"][0]["reason"].startswith("shop/big-0 fits no node")


def machine(name):
    notes = VM["metadata"]["annotations"]
    owners = [owner("VirtualMachineInstance", name)]
    return pod(name, "n1", owners=owners, annotations=notes, restartPolicy="Never", cpu="2")


COMEBACKS = {
    "a VM with no room stays": (
        [pod("bare", "n2", cpu="1"), machine("a"), machine("b")],
        ["Placed", "Blocked"],
        "can't be migrated: 0/2 nodes",
    ),
    "so does one with a full quota": (
        [machine("a"), quota({"pods": "1"}, {"pods": "1"})],
        ["Blocked"],
        "the quota team has no room",
    ),
    "each pod of a Job uses a retry": (
        job("n1 n1", backoffLimit=1),
        ["Placed", "NotReplaced"],
        "has no retry left",
    ),
    "an overdrawn quota admits as many as it has room for": (
        [workload("web", "n1 n1"), quota({"pods": "1"}, {"pods": "2"})],
        ["NotReplaced", "Placed"],
        "overdrawn",
    ),
    "an operator's pod for one node goes to no other": (
        operated("longhorn.io/v1beta2/InstanceManager"),
        ["NotReplaced"],
        "no other node",
    ),
}


@pytest.mark.parametrize(("objects", "outcomes", "says"), COMEBACKS.values(), ids=list(COMEBACKS))
def test_a_drain_knows_what_comes_back(cli, objects, outcomes, says):
    displaced = cli.json("simulate --drain n1", [THREE[:2], objects])["displaced"]
    assert sorted(each["outcome"] for each in displaced) == sorted(outcomes)
    assert any(says in each["detail"] for each in displaced)


def test_a_workload_that_starts_first_is_never_down(cli):
    rules = TAINTS | {"restow": {"startFirst": "WhenNeeded"}}
    flags = "simulate --taint n1 repair:NoSchedule --fail-on outage"
    simulation = cli.json(flags, [THREE, deployment("web", "n1")], rules)
    assert (simulation["summary"]["moves"], simulation["workloads"]) == (1, [])


FRAGILE = [
    THREE,
    workload("web", "n1 n1 n2 n3", cpu="1"),
    workload("tied", "n1 n1 n3", affinity=requires_node(ZONE, "a")),
    workload("db", "n2", kind="StatefulSet"),
]


@pytest.mark.parametrize(("unit", "order"), [("zone", "b a c"), ("node", "n2 n1 n3")])
def test_each_loss_is_tried_and_the_worst_reported(cli, unit, order):
    worst = cli.json(f"simulate --lose-each {unit}", FRAGILE)
    assert [each["lost"] for each in worst["losses"]] == order.split()
    assert courses(worst)["db"] == (1, 0, 0)


@pytest.mark.parametrize("unit", ["zone", "node"])
def test_no_loss_leaves_a_trace_on_the_next(cli, unit):
    flags = "simulate --add-nodes 1 --like n1 --drain n3"
    objects = [FRAGILE, budget("web", allowed=1, healthy=4, desired=3)]
    worst = cli.json(f"{flags} --lose-each {unit}", objects, LEVELLING)
    losses = worst["losses"]
    alone = [cli.json(f"{flags} --lose-{unit} {e['lost']}", objects, LEVELLING) for e in losses]
    assert len(losses) == {"zone": 3, "node": 4}[unit]
    assert [each["summary"] for each in losses] == [each["summary"] for each in alone]
    assert worst | {"losses": []} == alone[0]


def test_a_check_covers_every_loss_and_not_only_the_worst(cli):
    message = cli.run("simulate --lose-each zone --fail-on pending", FRAGILE, status=3)
    assert message.startswith("failed on pending: without a, 2 pods would be left Pending")


def pool(zones):
    labels = {"pool": "old"}
    return [node(f"n{at}", zone=zone, labels=labels) for at, zone in enumerate(zones, 1)]


@pytest.mark.parametrize(
    ("zones", "number", "added"),
    [("abc", 3, "111"), ("aaaab", 2, "11"), ("aaaabb", 6, "42"), ("abb", 1, "1")],
)
def test_new_nodes_follow_the_zones_of_their_pool(cli, zones, number, added):
    objects = [pool(zones), node("other"), workload("web", "other")]
    changes = cli.json(f"simulate --add-nodes {number} --like pool=old", objects)["changes"]
    assert "".join(each.split()[1] for each in changes) == added


@pytest.mark.parametrize("flag", ["--drain", "--remove", "--cordon pool=old --drain"])
def test_a_pool_can_be_replaced_by_nodes_like_it(cli, flag):
    bound = [
        workload(z, [f"n{at}"], affinity=requires_node(ZONE, z)) for at, z in enumerate("abc", 1)
    ]
    web = workload("web", "n1 n2 n3", topologySpreadConstraints=[spread("web")])
    flags = f"simulate --add-nodes 3 --like pool=old {flag} pool=old --fail-on pending"
    displaced = cli.json(flags, [pool("abc"), bound, web])["displaced"]
    assert {each["landing"][0]["node"] for each in displaced} == {"new-1", "new-2", "new-3"}


TAINTED = [node("n1", taints=["repair:NoSchedule"]), node("n2")]
GUARDED = [workload("db", "n1 n2"), budget("db", allowed=0, healthy=2, desired=2)]
CHECKS = {
    "plan moves": (
        [TAINTED, workload("web", "n1 n2")],
        TAINTS,
        "1 eviction would be made: shop/web-0",
    ),
    "plan held": ([TAINTED, GUARDED], TAINTS, "shop/db-0 (DisruptionBudget)"),
    "plan blocked": ([TAINTED, GUARDED], TAINTS, "the budget db allows no disruption"),
    "plan pending": ([THREE, pod("big", cpu="9")], TAINTS, "shop/big (0/3 nodes are available"),
    "plan outage": ([TAINTED, workload("web", "n1")], TAINTS, "no available pod: shop/web"),
    "plan unsettled": ([THREE, workload("web", "n1 n2")], FOR_EVER, "PodLifeTime keeps evicting"),
    "simulate --drain n3 moves": ([THREE, workload("web", "n1 n2")], FOR_EVER, "shop/web-0"),
    "simulate --drain n1 blocked": ([THREE, GUARDED], None, "shop/db-0 (the budget db"),
    "simulate --drain dead blocked": ([THREE, DEAD, pod("p", "dead")], None, "no kubelet answers"),
    "simulate --drain n1 outage": ([THREE, workload("web", "n1")], None, "shop/web 1 → 0 → 1"),
    "simulate --drain n1 pending": (FRAGILE, None, "2 pods would be left Pending: shop/tied-0"),
    "simulate unsettled": ([THREE, workload("web", "n1 n2")], FOR_EVER, "never settles"),
}
EVERY = "moves,held,pending,blocked,outage,unsettled"


@pytest.mark.parametrize("line", CHECKS)
def test_a_condition_that_is_met_exits_3_and_says_why(cli, line):
    objects, policy, why = CHECKS[line]
    command, _, condition = line.rpartition(" ")
    message = cli.run(f"{command} --fail-on {condition} -o json", objects, policy, status=3)
    assert message.startswith(f"failed on {condition}: ")
    assert why in message
    assert json.loads(cli.printed.out)["summary"][condition] > 0
    cli.run(command, objects, policy)


@pytest.mark.parametrize("command", ["plan", "simulate --drain n1", "simulate --lose-each node"])
def test_a_cluster_that_meets_no_condition_passes(cli, command):
    result = cli.json(f"{command} --fail-on {EVERY}", [THREE, workload("web", "n1 n2")], TAINTS)
    assert result["summary"] == dict.fromkeys(EVERY.split(","), 0)


def test_a_change_does_not_fail_for_a_pod_that_already_waited(cli):
    result = cli.json("simulate --drain n1 --fail-on pending", [THREE, pod("big", cpu="9")])
    assert [(each["pod"], each["already"]) for each in result["pending"]] == [("shop/big", True)]


@pytest.mark.parametrize(("given", "words"), [("outages", "did you mean"), ("", "no condition")])
def test_a_misspelt_or_empty_condition_is_refused(cli, given, words):
    assert words in cli.run(["simulate", "--drain=n1", "--fail-on", given], THREE, status=2)


def test_a_node_that_one_cycle_frees_is_not_kept_by_the_next(cli, tmp_path):
    planned = cli.json(f"demo consolidate --save {tmp_path}")
    command = (
        f"simulate --snapshot {tmp_path}/cluster.json --policy-config-file {tmp_path}/policy.yaml"
    )
    simulation = cli.json(command)
    freed, kept = ({each["node"] for each in simulation[name]} for name in ("emptied", "kept"))
    assert freed >= {each["node"] for each in planned["emptied"]} != set()
    assert kept
    assert not freed & kept
    assert f"Restow would free {len(freed)} nodes" in cli.run(command).splitlines()[1]
