"""What `restow check` finds in a cluster as it stands."""

import json
import random

import pytest

from restow._simulation.sure_places import SurePlaces
from tests.checks.scenes import APART, budget, found, nodes, pace, quota
from tests.scheduler_model import storage_builders as storage
from tests.support import builders as make
from tests.support.builders import node, pod, workload
from tests.support.workloads import deployment

WEB = deployment("web", "n1 n2")
ZONES = [node(f"n{at}", zone="ab"[at // 3]) for at in range(1, 5)]
SSD = make.requires_node("disk", "ssd")
OLD_TAINT = [node("n1", taints=["repair:NoSchedule"]), node("n2"), node("n3")]


def mid_rollout(cpu):
    newer = deployment("web", [None], cpu=cpu, age=60)
    text = json.dumps(newer[:2]).replace("5d8f7c9b4", "newer").replace("web-0", "web-9")
    return [WEB, json.loads(text)]


CASES = {
    "a sound cluster": ([nodes(), WEB, budget(maxUnavailable=1)], []),
    "a pod that fits nowhere": ([nodes(), pod("big", cpu="9")], ["PodWaits big"]),
    "a pod that is about to be placed": ([nodes(), pod("small")], []),
    "a gated pod waits by design": ([nodes(), pod("p", schedulingGates=[{"name": "g"}])], []),
    "a lost label is one fault": (
        [nodes(), deployment("web", "n1 n1", affinity=SSD)],
        ["WouldNotComeBack web"],
    ),
    "a disk on a cordoned node": (
        [
            node("n1", cordoned=True),
            node("n2"),
            workload("db", "n1", kind="StatefulSet", volumes=make.mounting("data")),
            make.local_volume("data", "n1"),
        ],
        ["WouldNotComeBack db"],
    ),
    "a pod that fits only in its own room comes back": (
        [nodes(1), workload("db", "n1", kind="StatefulSet", cpu="3")],
        [],
    ),
    "an overdrawn quota": (
        [nodes(), WEB, quota({"pods": "1"}, {"pods": "2"})],
        ["WouldNotComeBack web"],
    ),
    "a workload whose every pod is refused": (
        [nodes(), pod("other", "n1", namespace="ml"), WEB[-2:], quota({"pods": "0"})],
        ["PodWaits web"],
    ),
    "a full quota leaves no surge": (
        [nodes(), WEB, quota({"pods": "2"}, {"pods": "2"})],
        ["RolloutWouldStall web"],
    ),
    "one pod a node leaves no surge": (
        [nodes(2), deployment("web", "n1 n2", affinity=APART)],
        ["RolloutWouldStall web", "NoRoomAfterLoss web"],
    ),
    "unless an old pod may go first": (
        [nodes(2), deployment("web", "n1 n2", affinity=APART, spec=pace(1, 1))],
        ["NoRoomAfterLoss web"],
    ),
    "or the rule counts only one revision": (
        [
            nodes(2),
            deployment(
                "web",
                "n1 n2",
                affinity=make.apart_from("web", matchLabelKeys=["pod-template-hash"]),
            ),
        ],
        ["NoRoomAfterLoss web"],
    ),
    "a rollout that has stalled is not also a waiting pod": (
        [nodes(), mid_rollout("9")],
        ["RolloutWouldStall web"],
    ),
    "a rollout that is only under way": ([nodes(), mid_rollout("1")], []),
    "two budgets": (
        [nodes(), WEB, budget(maxUnavailable=1), budget("also", minAvailable=1)],
        ["BudgetsOverlap web"],
    ),
    "a percentage is rounded up": (
        [nodes(), WEB, budget(minAvailable="51%")],
        ["BudgetAllowsNothing web"],
    ),
    "a budget that is only spent for now": (
        [nodes(), deployment("web", "n1 n2", ready=False), budget(minAvailable=1)],
        [],
    ),
    "a misspelt selector": (
        [nodes(), WEB, budget(app="wbe", maxUnavailable=1)],
        ["BudgetSelectsNothing web"],
    ),
    "one node": ([ZONES, deployment("web", "n1 n1")], ["OneNodeTakesItDown web"]),
    "one zone of several": ([ZONES, WEB], ["OneZoneTakesItDown web"]),
    "the only zone": ([nodes(zone="a"), WEB], []),
    "an only replica": ([ZONES, deployment("web", "n1")], []),
    "a new taint": ([OLD_TAINT, WEB], ["BreaksItsOwnRule web"]),
    "a cordon breaks no rule": (
        [
            node("n1", cordoned=True, taints=["node.kubernetes.io/unschedulable:NoSchedule"]),
            node("n2"),
            node("n3"),
            WEB,
        ],
        [],
    ),
    "a nodeSelector that no longer holds": (
        [
            node("n1"),
            [node(f"n{at}", labels={"a": "b"}) for at in (2, 3)],
            deployment("web", "n1 n2", nodeSelector={"a": "b"}),
        ],
        ["BreaksItsOwnRule web"],
    ),
}


def faults(report):
    return [each for each in found(report) if not each.startswith("NodesToSpare")]


@pytest.mark.parametrize(("objects", "expected"), CASES.values(), ids=list(CASES))
def test_findings(cli, objects, expected):
    assert faults(cli.json("check -n shop", objects)) == expected


def test_the_fix_for_a_waiting_pod_names_the_moves_or_the_nodes(cli):
    def fix(cpu):
        objects = [nodes(2), deployment("web", "n1 n2", cpu="1"), pod("big", cpu=cpu)]
        objects += node("n3", cpu="2"), pod("other", "n2", cpu="2")
        return cli.json("check -n shop", objects)["findings"][0]["fix"]

    assert "To free n1 for it, move shop/web-0 to n3" in fix("3500m")
    assert fix("9") == "Lower its requests."
    objects = [nodes(1), pod("first", "n1", cpu="3"), pod("big", cpu="3")]
    assert "add 1 node like n1" in cli.json("check", objects)["findings"][0]["fix"]


@pytest.mark.parametrize("name", ["classless", "missing"])
def test_the_fix_for_a_claim_that_cannot_bind_is_about_the_claim(cli, name):
    objects = [nodes(), storage.claim("classless", None), pod("db", volumes=storage.claiming(name))]
    [finding] = cli.json("check -n shop", objects)["findings"]
    assert finding["fix"].startswith("Make sure that its claims exist, and have a storage class")


def test_a_budget_names_the_nodes_on_which_a_drain_would_hang(cli):
    [finding] = cli.json("check -n shop", [nodes(), WEB, budget(minAvailable=2)])["findings"]
    assert finding["message"].endswith("kubectl drain would hang on n1 and n2.")


def test_a_team_sees_its_own_and_a_gate_counts_by_severity(cli):
    objects = [nodes(), deployment("web", "n1 n1"), pod("big", namespace="ml", cpu="9")]
    assert cli.json("check", objects)["summary"] == {"error": 1, "warning": 1, "note": 1}
    assert "ml/Pod/big (PodWaits)" in cli.run("check --fail-on error", objects, status=3)
    cli.run("check -n shop --fail-on error", objects)
    assert "OneNodeTakesItDown" in cli.run("check -n shop --fail-on warning", objects, status=3)
    assert "did you mean shop?" in cli.run("check -n shpo", objects, status=1)


def test_what_was_not_read_is_no_all_clear(cli):
    text = cli.run("check -n shop", [nodes(), WEB])
    assert text.startswith("Restow found no fault in what could be judged.")
    assert "the dump has no poddisruptionbudgets" in text
    broken = pod("odd", "n1", cpu="lots")
    assert "shop/odd" in cli.run("check --fail-on error", [nodes(), broken], status=3)


def test_a_budget_is_not_blamed_for_pods_that_can_not_be_read(cli):
    objects = [nodes(), workload("web", "n1", cpu="lots"), budget(maxUnavailable=1)]
    assert found(cli.json("check -n shop", objects)) == []


def test_a_pod_that_waits_for_no_reason_that_the_model_knows_passes_no_gate(cli):
    stuck = pod("stuck", age=600)
    stuck["status"]["conditions"] = [
        {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    ]
    said = cli.run("check --fail-on error", [nodes(), stuck], status=3)
    assert "the scheduler finds no node for stuck" in said


def test_every_spare_node_is_counted(cli):
    objects = [nodes(15), [workload(f"app{at}", f"n{at} n{at + 1}") for at in range(1, 15, 2)]]
    [note] = [it for it in cli.json("check", objects)["findings"] if it["severity"] == "note"]
    assert len(note["nodes"]) == len(cli.json("plan --consolidate", objects)["emptied"]) > 10


def test_the_demo_shows_each_kind_of_error_worst_first(cli):
    report = cli.json("demo check")
    assert found(report)[:3] == ["PodWaits train", "WouldNotComeBack db", "RolloutWouldStall cache"]
    assert all(each["message"] and each["fix"] for each in report["findings"])


@pytest.mark.parametrize("seed", range(8))
def test_the_bound_on_room_changes_no_finding(cli, monkeypatch, seed):
    rng = random.Random(seed)
    hosts = [node(f"n{at}", zone="abc"[at % 3], cpu=str(rng.randint(2, 4))) for at in range(9)]
    objects = [hosts]
    for app in "abcde":
        rule = rng.choice(
            [
                {},
                {"affinity": make.apart_from(app)},
                {"topologySpreadConstraints": [make.spread(app)]},
            ]
        )
        on = [f"n{at}" for at in rng.sample(range(9), rng.randint(1, 3))]
        objects.append(deployment(app, on, cpu=rng.choice(["500m", "1", "2"]), **rule))
    quick = cli.json("check -n shop", objects)["findings"]
    losses = cli.json("simulate --lose-each node", objects)["losses"]
    tight = {each["lost"] for each in losses if each["summary"]["pending"]}
    assert {
        node for it in quick if it["code"] == "NoRoomAfterLoss" for node in it["nodes"]
    } <= tight
    monkeypatch.setattr(SurePlaces, "of", lambda self, pod: 0)
    assert cli.json("check -n shop", objects)["findings"] == quick
