"""`restow simulate`, on dumps."""

import re

import pytest

from restow._cluster.placement import ZONE
from tests.reports.clusters import LEVELLING
from tests.support.builders import (
    apart_from,
    budget,
    node,
    owner,
    pod,
    prefers_node,
    spread,
    toleration,
    uid,
    workload,
)
from tests.support.plans import policy_document

TWO = [node("n1", zone="a", labels={"pool": "old"}), node("n2", zone="b")]
DAEMON = {"kind": "DaemonSet", "tolerations": [{"operator": "Exists"}]}
UNREACHABLE = toleration("node.kubernetes.io/unreachable:NoExecute")
CORDON = "node.kubernetes.io/unschedulable:NoSchedule"
DEAD = node("dead", ready=False, taints=["node.kubernetes.io/unreachable:NoExecute"])


def fates(simulation):
    """For each displaced pod, the node that it lands on or else its outcome."""
    return {
        each["pod"].removeprefix("shop/"): (each["landing"] or [{"node": each["outcome"]}])[0][
            "node"
        ]
        for each in simulation["displaced"]
    }


CASES = {
    "a drain moves a workload": ("--drain n1", [workload("web", "n1 n2")], {"web-0": "n2"}),
    "a selector names nodes": ("--drain pool=old", [workload("web", "n1")], {"web-0": "n2"}),
    "a list names nodes": (
        "--drain n1,node/n2",
        [workload("web", "n1 n2")],
        {"web-0": "Pending", "web-1": "Pending"},
    ),
    "a cordon keeps a pod out": ("--cordon n1", [pod("p")], {"p": "n2"}),
    "an uncordon lets a pod in": (
        "--uncordon n3",
        [node("n3", cpu="8", cordoned=True, taints=[CORDON]), pod("big", cpu="6")],
        {"big": "n3"},
    ),
    "a drain of an unreachable node strands a StatefulSet's pod": (
        "--drain dead",
        [DEAD, workload("db", "dead", kind="StatefulSet"), workload("web", "dead")],
        {"db-0": "NotReplaced", "web-0": "n1"},
    ),
    "its removal sets that pod free": (
        "--remove dead",
        [
            DEAD,
            workload("db", "dead", kind="StatefulSet", terminating=True),
            workload("web", "dead", terminating=True),
        ],
        {"db-0": "n1"},
    ),
    "but not a pod that was being scaled away": (
        "--remove dead",
        [
            DEAD,
            workload("db", "n1", kind="StatefulSet"),
            pod("db-1", "dead", owners=[owner("StatefulSet", "db")], terminating=True),
        ],
        {},
    ),
    "a drain leaves DaemonSet, mirror and finished pods": (
        "--drain n1",
        [
            workload("logs", "n1", **DAEMON),
            pod("etcd", "n1", annotations={"kubernetes.io/config.mirror": "x"}),
            pod("done", "n1", phase="Succeeded"),
        ],
        {},
    ),
    "a bare pod is lost": ("--drain n1", [pod("bare", "n1")], {"bare": "NotReplaced"}),
    "a spent budget blocks a drain": (
        "--drain n1",
        [workload("db", "n1"), budget("db", allowed=0)],
        {"db-0": "Blocked"},
    ),
    "a budget lets pods go one by one": (
        "--drain n1",
        [workload("db", "n1 n1 n1"), budget("db", allowed=1, healthy=3, desired=2)],
        {"db-0": "n2", "db-1": "n2", "db-2": "n2"},
    ),
    "a Pending replacement never gives the budget back": (
        "--drain n1",
        [
            workload("db", "n1 n1 n1", cpu="1"),
            pod("filler", "n2", cpu="3"),
            budget("db", allowed=1, healthy=3, desired=2),
        ],
        {"db-0": "n2", "db-1": "Pending", "db-2": "Blocked"},
    ),
    "a removal asks no budget": (
        "--remove n1",
        [workload("db", "n1", kind="StatefulSet"), budget("db", allowed=0)],
        {"db-0": "n2"},
    ),
    "the higher priority gets the last room": (
        "--remove n1",
        [
            workload("a", "n1", cpu="2"),
            workload("b", "n1", cpu="2", priority=5),
            pod("f", "n2", cpu="1"),
        ],
        {"b-0": "n2", "a-0": "Pending"},
    ),
    "a displaced pod preempts": (
        "--drain n1",
        [workload("vip", "n1", cpu="3", priority=5), workload("low", "n2", cpu="3")],
        {"vip-0": "n2", "low-0": "Pending"},
    ),
    "a terminating pod frees its room": (
        "--drain n1",
        [workload("web", "n1", cpu="3"), pod("old", "n2", cpu="3", terminating=True)],
        {"web-0": "n2"},
    ),
    "NoSchedule displaces nothing": ("--taint n1 a=b:NoSchedule", [workload("web", "n1")], {}),
    "NoExecute spares only a lasting toleration": (
        "--taint n1 a:NoExecute",
        [
            workload("web", "n1"),
            workload("stays", "n1", tolerations=[toleration("a:NoExecute")]),
        ],
        {"web-0": "n2"},
    ),
    "a label lets a Pending pod in": (
        "--label n2 disk=ssd",
        [pod("picky", nodeSelector={"disk": "ssd"})],
        {"picky": "n2"},
    ),
    "a label can be taken off": (
        "--label n1 pool-",
        [pod("picky", nodeSelector={"pool": "old"})],
        {"picky": "Pending"},
    ),
    "a new node has its model's DaemonSet pods": (
        "--add-nodes 1 --like n1",
        [workload("logs", "n1 n2", cpu="2", **DAEMON), pod("big", cpu="3")],
        {"big": "Pending"},
    ),
    "and none of its other pods": (
        "--add-nodes 1 --like n1",
        [workload("web", "n1 n2", cpu="2"), pod("big", cpu="3")],
        {"big": "new-1"},
    ),
    "a gated pod waits": (
        "--add-nodes 1 --like n1",
        [pod("gated", schedulingGates=[{"name": "quota"}])],
        {"gated": "Pending"},
    ),
    "a lost zone strands a StatefulSet's pod": (
        "--lose-zone a",
        [
            workload("db", "n1", kind="StatefulSet"),
            workload("web", "n1", tolerations=[UNREACHABLE | {"tolerationSeconds": 300}]),
            workload("tough", "n1", tolerations=[UNREACHABLE]),
        ],
        {"db-0": "NotReplaced", "web-0": "n2", "tough-0": "NotReplaced"},
    ),
    "a lost zone still counts for spread": (
        "--lose-zone a",
        [workload("web", "n1 n2", topologySpreadConstraints=[spread("web")])],
        {"web-0": "Pending"},
    ),
    "a removed zone does not": (
        f"--remove {ZONE}=a",
        [workload("web", "n1 n2", topologySpreadConstraints=[spread("web")])],
        {"web-0": "n2"},
    ),
    "the last node goes": (
        "--remove n1 --remove n2",
        [workload("web", "n1")],
        {"web-0": "Pending"},
    ),
}


@pytest.mark.parametrize(("flags", "objects", "expected"), CASES.values(), ids=list(CASES))
def test_what_is_displaced_and_where_it_lands(cli, flags, objects, expected):
    simulation = cli.json(f"simulate {flags}", [TWO, objects])
    assert fates(simulation) == expected
    waiting = sorted(f"shop/{name}" for name, fate in expected.items() if fate == "Pending")
    assert [each["pod"] for each in simulation["pending"]] == waiting
    assert all(each["reason"] for each in simulation["pending"])
    table = cli.run(f"simulate {flags}", [TWO, objects], LEVELLING)
    assert all(f"shop/{name} " in table for name in expected)


def test_a_taint_can_be_taken_off_and_a_new_node_keeps_only_lasting_ones(cli):
    taints = ["gpu:NoSchedule", "node.kubernetes.io/disk-pressure:NoSchedule"]
    objects = [node("n1", taints=taints, cordoned=True), pod("p")]
    adding = "simulate --add-nodes 1 --like n1"
    assert fates(cli.json(adding, objects)) == {"p": "Pending"}
    assert fates(cli.json(f"{adding} --taint new-1 gpu-", objects)) == {"p": "new-1"}


def test_a_drain_names_the_flags_that_kubectl_would_need(cli):
    scratch = workload("web", "n1", volumes=[{"name": "tmp", "emptyDir": {}}])
    hosted = workload("agent", "n1", volumes=[{"name": "log", "hostPath": {"path": "/log"}}])
    warnings = cli.json("simulate --drain n1", [TWO, pod("bare", "n1"), scratch, hosted])[
        "warnings"
    ]
    assert [each["message"] for each in warnings if each["code"] == "DrainNeedsFlag"] == [
        "kubectl drain needs --force for 1 pod with no controller: shop/bare",
        "kubectl drain needs --delete-emptydir-data for 1 pod with an emptyDir: shop/web-0",
    ]


WARNINGS = {
    "--label n1 pol-": ("NoChange", "take the label pol off n1 changes nothing"),
    "--taint n1 gpu-": ("NoChange", "take the taint gpu off n1 changes nothing"),
    "--drain dead": ("DrainHangs", "wait for ever on dead"),
}


@pytest.mark.parametrize("flags", WARNINGS)
def test_a_change_that_would_not_do_what_it_says_draws_a_warning(cli, flags):
    code, words = WARNINGS[flags]
    warnings = cli.json(f"simulate {flags}", [TWO, DEAD, workload("web", "dead")])["warnings"]
    assert [words in each["message"] for each in warnings if each["code"] == code] == [True]


def test_the_model_of_a_new_node_is_a_healthy_one(cli):
    pool = [node("a", labels={"pool": "x"}, ready=False), node("b", labels={"pool": "x"})]
    assert cli.json("simulate --add-nodes 1 --like pool=x", [pool, workload("web", "b")])[
        "changes"
    ] == ["add 1 node like b"]


FULL = [node("n1"), workload("web", "n1 n1 n1 n1", cpu="1")]
SLOW = LEVELLING | {"maxNoOfPodsToEvictTotal": 1}
GROW = "simulate --add-nodes 2 --like n1"


def test_cycles_run_until_the_cluster_is_settled(cli):
    simulation = cli.json(GROW, FULL, SLOW)
    assert (simulation["kind"], simulation["cycles"], simulation["settled"]) == ("Plan", 2, True)
    moves = [(each["cycle"], each["landing"][0]["node"]) for each in simulation["evictions"]]
    assert moves == [(1, "new-1"), (2, "new-2")]
    table = cli.run(GROW, FULL, SLOW)
    assert "The policy would settle after 2 evictions in 2 cycles." in table
    assert re.search(r"n1 .* 100 →  50% .* 4 → 2\n +new-1 .* 0 →  25% .* new\n", table)


def test_a_drained_node_is_not_counted_as_under_used(cli):
    table = cli.run("simulate --drain n1", [TWO, workload("web", "n1 n2", cpu="1")], LEVELLING)
    assert "over 0 → 0, under 0 → 0" in table


@pytest.mark.parametrize(("most", "settled"), [(1, False), (2, True)])
def test_a_slow_policy_is_not_called_a_fight(cli, most, settled):
    simulation = cli.json(f"{GROW} --max-cycles {most}", FULL, SLOW)
    assert (simulation["cycles"], simulation["settled"], simulation["fighting"]) == (
        most,
        settled,
        [],
    )


def test_strategies_that_fight_are_named(cli):
    """Without the landing check, one strategy undoes what the other did."""
    names = ["RemoveDuplicates", "RemovePodsViolatingNodeTaints"]
    rules = policy_document({names[0]: {}, names[1]: {"includePreferNoSchedule": True}})
    spot = node("n2", labels={"cost": "spot"}, taints=["spot:PreferNoSchedule"])
    torn = prefers_node("cost", "spot") | apart_from("web", weight=100)
    objects = [node("n1"), spot, workload("web", "n1 n2", affinity=torn)]
    assert cli.json("simulate", objects, rules)["settled"]
    blind = rules | {"restow": {"landingCheck": False}}
    simulation = cli.json("simulate", objects, blind)
    assert (simulation["settled"], simulation["fighting"]) == (False, sorted(names))
    assert simulation["cycles"] < 5
    real = {(f"shop/web-{at}", uid("Pod", f"web-{at}")) for at in range(2)}
    assert {(each["pod"], each["uid"]) for each in simulation["evictions"]} <= real
    assert f"never settles: {' and '.join(names)} fight" in cli.run("simulate", objects, blind)


def test_a_pod_that_is_evicted_for_ever_is_no_settled_policy(cli):
    rules = policy_document({"PodLifeTime": {"maxPodLifeTimeSeconds": 60}})
    table = cli.run("simulate", [TWO, workload("web", "n1 n2")], rules)
    assert "The policy never settles: PodLifeTime keeps evicting the same pods." in table


MISTAKES = {
    "": (2, "Give a change to try"),
    "--add-nodes 2": (2, "one --like NODE for each"),
    "--add-nodes 0 --like n1": (2, "--add-nodes"),
    "--taint n1 a=b": (2, "NoSchedule, PreferNoSchedule or NoExecute"),
    "--taint n1 :NoSchedule": (2, "not a label key"),
    "--label n1 disk": (2, "must be key=value"),
    "--label n1 disk=a/b": (2, "not a label value"),
    "--drain N1": (1, 'no node "N1"; did you mean n1?'),
    "--drain n1,n9": (1, 'no node "n9"'),
    "--drain pool=new": (1, 'no node has the labels "pool=new"'),
    "--drain a=(": (1, "not a selector"),
    "--lose-zone c": (1, 'no zone "c"; use a or b'),
}


@pytest.mark.parametrize("flags", MISTAKES)
def test_a_mistake_gets_one_clear_message(cli, flags):
    status, words = MISTAKES[flags]
    assert words in cli.run(f"simulate {flags}", [TWO, pod("p", "n1")], status=status)
