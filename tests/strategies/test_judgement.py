"""Victims as a person would choose them, and no silence where nothing is done."""

import json
import math

import pytest

from restow._base.clock import format_time
from restow._scheduler_model.config import load_schedulers
from restow._stored.config_map import journal_of
from tests.planning.scenes import (
    DUPLICATES,
    HIGH,
    LOW,
    RETIRING,
    SPREAD,
    TAINTS,
    load,
    nodes,
    packing_scheduler,
)
from tests.support.builders import NOW, ZONE, cluster, node, spread, workload
from tests.support.plans import held, landings, moved, plan

GKE = "gke.io/optimize-utilization-scheduler"
ZONES = [node("a1", zone="a"), node("b1", zone="b")]


def warnings(result):
    return {notice.code: notice.message for notice in result.warnings}


STARTS = {
    "still starting": ({"age": 60, "state": {"waiting": {"reason": "PodInitializing"}}}, "web-0"),
    "never Ready in a day": ({}, "boot-0"),
    "crashing": ({"age": 60, "restarts": 3}, "boot-0"),
}


@pytest.mark.parametrize(("state", "victim"), STARTS.values(), ids=list(STARTS))
def test_a_pod_that_is_starting_stays_when_a_ready_one_will_do(state, victim):
    boot = workload("boot", "n1", cpu="700m", ready=False, **state)
    scene = [nodes(2), load("n1", "900m"), boot, workload("web", "n1", cpu="700m")]
    assert moved(plan(scene, LOW)) == [victim]


CILIUM, PRESSURE = "node.cilium.io/agent-not-ready", "node.kubernetes.io/disk-pressure"
TAINT_AGES = {
    "an agent's, of unknown age": ([CILIUM], {}, False),
    "a start-up taint": (["startup-taint.cluster-autoscaler.kubernetes.io/gpu"], {}, False),
    "pressure for a minute": ([PRESSURE], {"added": 60}, False),
    "pressure for an hour": ([PRESSURE], {"added": 3600}, True),
    "first seen a minute ago": ([CILIUM], {"seen": 60}, False),
    "first seen an hour ago": ([CILIUM], {"seen": 3600}, True),
    "with no wait asked for": ([CILIUM], {"least": "0s"}, True),
    "a cordon": (["node.kubernetes.io/unschedulable"], {"added": 1}, True),
    "an operator's beside an agent's": ([CILIUM, "retire"], {}, True),
}


@pytest.mark.parametrize(("keys", "ages", "moves"), TAINT_AGES.values(), ids=list(TAINT_AGES))
def test_a_transient_taint_must_have_stood(keys, ages, moves):
    tainted = node("n1", taints=[f"{key}:NoSchedule" for key in keys])
    if "added" in ages:
        tainted["spec"]["taints"][0]["timeAdded"] = format_time(NOW - ages["added"])
    state = cluster(tainted, node("n2"), workload("web", "n1"))
    if "seen" in ages:
        journal_of(state).taints_seen[f"n1/{keys[0]}"] = NOW - ages["seen"]
    result = plan(state, TAINTS, transientTaintAge=ages.get("least", "10m"))
    assert bool(result.moves) == moves
    assert all("transientTaintAge" in hold.detail for hold in result.holds)


def test_duplicates_fill_no_node_past_its_share():
    fill = [load("n1", "4", memory="16Gi"), load("n3", "6", memory="24Gi")]
    api = workload("api", "n1 n1 n1 n1 n1 n2 n2 n2 n3", memory="128Mi")
    result = plan([nodes(3, cpu="8", memory="32Gi", zone="a"), fill, api], DUPLICATES)
    assert (moved(result), set(held(result).values())) == ([], {"NoGain"})


def test_duplicates_count_only_nodes_that_could_hold_the_pod():
    gpus = [node(name, resources={"nvidia.com/gpu": "4"}) for name in ("g1", "g2")]

    def result(on):
        return plan(
            [gpus, nodes(4), workload("llm", on, requests={"nvidia.com/gpu": "1"})], DUPLICATES
        )

    assert (moved(result("g1 g1 g2 g2")), held(result("g1 g1 g2 g2"))) == ([], {})
    assert (len(result("g1 g1 g1 g2").moves), held(result("g1 g1 g1 g2"))) == (1, {})


def test_a_node_that_the_autoscaler_keeps_is_not_emptied(tmp_path):
    scene = [*nodes(2), load("n2", "2"), workload("web", "n1")]
    keep = {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}
    scene[0]["metadata"]["annotations"] = keep
    packing = {"schedulers": packing_scheduler(tmp_path)}
    result = plan(scene, HIGH, **packing)
    assert (moved(result), list(warnings(result))) == ([], ["NodeKept"])
    assert moved(plan(scene, HIGH, **packing, honorAutoscalerAnnotations=False)) == ["web-0"]


def test_packing_says_why_it_does_nothing(tmp_path):
    web = workload("web", "n1")
    all_idle = plan([nodes(2), web], HIGH, schedulers=packing_scheduler(tmp_path))
    assert list(warnings(all_idle)) == ["NoDestination"]
    assert "Consolidate" in warnings(all_idle)["NoDestination"]
    assert list(warnings(plan([nodes(2), load("n2", "2"), web], HIGH))) == ["SchedulerSpreads"]


def test_a_skew_that_only_others_cause_is_named():
    ruled = workload("web", "b1", topologySpreadConstraints=[spread("web")])
    others = workload("old", "a1 a1 a1 a1", labels={"app": "web"})
    result = plan([ZONES, ruled, others], {SPREAD: {}})
    assert not result.moves
    assert "such as shop/old-0" in warnings(result)["SkewedByOthers"]


def test_the_schedulers_default_constraints_count_on_request(tmp_path):
    rule = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    args = {"defaultingType": "List", "defaultConstraints": [rule]}
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [{"pluginConfig": [{"name": "PodTopologySpread", "args": args}]}],
    }
    (tmp_path / "scheduler.json").write_text(json.dumps(config))
    schedulers = load_schedulers(str(tmp_path / "scheduler.json"))
    scene, asked = [ZONES, workload("web", "a1 a1 a1")], {"includeDefaultConstraints": True}
    result = plan(scene, {SPREAD: asked}, schedulers=schedulers)
    assert (len(result.moves), landings(result), warnings(result)) == (1, {"b1"}, {})
    assert not plan(scene, {SPREAD: {}}, schedulers=schedulers).moves
    assert list(warnings(plan(scene, {SPREAD: asked}))) == ["NoDefaultConstraints"]


def test_the_built_in_default_constraints_are_soft_and_need_no_zones():
    args = {"includeDefaultConstraints": True, "constraints": ["ScheduleAnyway"]}
    assert len(plan([nodes(2), workload("web", "n1 n1 n1 n1")], {SPREAD: args}).moves) == 1


def test_gkes_scheduler_is_assumed_to_pack():
    apps = [workload(app, "n1", cpu="800m", memory="3Gi", schedulerName=GKE) for app in "abc"]
    result = plan([nodes(2), apps], LOW)
    assert (moved(result), set(held(result).values())) == ([], {"WouldReturn"})
    assert result.assumptions[-1].startswith(f"{GKE} packs")
    assert not result.warnings


def test_an_unknown_scheduler_is_named_and_gets_no_chance():
    result = plan([RETIRING, workload("web", "n1", schedulerName="custom")], TAINTS)
    assert "the scheduler custom is not known" in warnings(result)["UnknownScheduler"]
    assert [math.isnan(place.chance) for place in result.moves[0].landing] == [True]


def test_a_landing_that_rests_on_an_earlier_tie_is_not_called_sure():
    scene = [RETIRING, node("n3"), workload("a", "n1 n2 n3", cpu="500m")]
    second = workload("b", "n1 n2 n3", cpu="500m")
    result = plan([scene, second], TAINTS)
    assert [dict(move.landing) for move in result.moves] == [{"n2": 0.5, "n3": 0.5}] * 2
    confined = workload("b", "n1 n3", nodeSelector={"kubernetes.io/hostname": "n3"})
    assert dict(plan([scene, confined], TAINTS).moves[1].landing) == {"n3": 1}


def test_spread_takes_from_the_next_fullest_domain_when_the_fullest_is_pinned():
    pinned = {"annotations": {"descheduler.alpha.kubernetes.io/evict": "false"}}
    rule = {"topologySpreadConstraints": [spread("web")], "each": dict.fromkeys(range(4), pinned)}
    web = workload("web", "a1 a1 a1 a1 b1 b1 b1", **rule)
    result = plan([ZONES, node("c1", zone="c"), web], {SPREAD: {}})
    assert [(move.pod.node, move.booked_on) for move in result.moves] == [("b1", "c1")]
