"""A cycle on a real control plane: batches, landings, back-off and the brake."""

import json
import re

import pytest

from restow._planning.planner import make_plan
from tests.live.scenes import (
    TAINTS,
    causes,
    counted,
    cycle,
    evictions_counted,
    one_cycle,
    policy_of,
    running,
    stage_tainted,
)
from tests.process.launch import wait_until_in_force
from tests.support.access import UPSTREAM_RULES, rule, without
from tests.support.builders import budget, node, workload
from tests.support.commands import run_restow
from tests.support.runs import logged_pods, policy_flag, run_once
from tests.support.waiting import eventually
from tests.support.workloads import deployment


def live_plan(cluster):
    flags = [policy_flag(cluster, policy_of()), f"--kubeconfig={cluster.kubeconfig}", "-ojson"]
    return json.loads(run_restow("plan", *flags).stdout)


def test_batches_double_and_every_eviction_is_logged_counted_and_recorded(cluster, capsys):
    stage_tainted(cluster, apps=12)
    with running(cluster.kubeconfig_allowing(UPSTREAM_RULES)) as run:
        report = cycle(run, restow={"maxOutages": 12})
        assert (report.ended, report.evicted, report.landed, report.missed) == (
            "settled",
            12,
            12,
            0,
        )
        assert evictions_counted(run, "success") == 12
        assert counted(run, "restow_landings_total", "predicted") == 12
        assert cycle(run).evicted == 0
    assert set(cluster.placement().values()) == {"n2"}
    logged = capsys.readouterr().err
    steps = "".join(word[0] for word in re.findall('"(Evicted pod|Replacement landed)"', logged))
    assert [len(each) for each in re.findall("E+", steps)] == [1, 2, 4, 5]
    assert f'"Evicting pod" pod="shop/w0-0" reason="{TAINTS}"' in logged
    assert f'strategy="{TAINTS}" node="n1" profile="default" landing="n2 (100%)"' in logged
    assert logged.count('"Assuming"') == 1
    events = cluster.api.list("Event", "shop", fieldSelector=f"reason={TAINTS}")
    assert sorted(f"shop/{it['involvedObject']['name']}" for it in events) == sorted(
        cluster.evicted()
    )
    assert events[0]["message"].startswith("pod eviction from n1 node by sigs.k8s.io/descheduler")


@pytest.mark.parametrize("kind", ["ReplicaSet", "StatefulSet"])
def test_a_budget_of_one_is_waited_for_and_never_run_into(kind, cluster, monkeypatch):
    monkeypatch.setattr("restow._rebalancer.cycle._BUDGET_LAG_SECONDS", 60)
    stage_tainted(cluster, workload("web", "n1 n1 n1", kind=kind), budget("web", allowed=1))
    eventually(
        lambda: cluster.api.get("PodDisruptionBudget", "web", "shop")["status"]["expectedPods"]
    )
    report = one_cycle(cluster.kubeconfig, restow={"maxUnavailable": 3})
    assert (report.evicted, report.landed, report.holds) == (3, 3, ())
    assert [it for it in cluster.apiserver.writes() if it.status == 429] == []


def test_a_limit_holds_across_batches_and_is_reported_in_upstreams_words(cluster):
    stage_tainted(cluster, apps=6)
    with running(cluster.kubeconfig) as run:
        cycle(run, maxNoOfPodsToEvictPerNode=4, evictionFailureEventNotification=True)
        assert evictions_counted(run, "maximum number of evicted pods per node reached") == 1
    assert len(cluster.evicted()) == 4
    (event,) = cluster.api.list("Event", "shop", fieldSelector="reason=EvictionFailed")
    assert event["message"].endswith("failed: node eviction limit exceeded (4)")


def test_no_batch_starts_after_the_cycle_timeout(cluster):
    stage_tainted(cluster, apps=11)
    report = one_cycle(cluster.kubeconfig, restow={"cycleTimeout": "1ms"})
    assert (report.ended, len(cluster.evicted())) == ("timed out", 1)


def test_a_dry_run_logs_exactly_the_plan_and_writes_nothing(cluster):
    stage_tainted(cluster, workload("web", "n1 n1 n1"), apps=2)
    plan = live_plan(cluster)
    logged = run_once(cluster, policy_of(), "--dry-run")
    pods = logged_pods(logged, "Evicted pod in dry run mode")
    assert pods == [move["pod"] for move in plan["evictions"]]
    assert (len(pods), cluster.apiserver.writes()) == (5, [])


def test_a_stop_ends_a_dry_run_in_the_middle_of_its_plan(cluster, monkeypatch):
    def stopping(*arguments, **options):
        stops.append(True)
        return make_plan(*arguments, **options)

    stops = []
    monkeypatch.setattr("restow._rebalancer.cycle.make_plan", stopping)
    stage_tainted(cluster, apps=2)
    with running(cluster.kubeconfig, dry_run=True, leading=lambda: not stops) as run:
        report = cycle(run)
    assert (report.ended, report.evicted) == ("stopped", 0)


def test_a_missing_right_to_evict_is_one_message_before_any_attempt(cluster):
    stage_tainted(cluster, apps=1)
    kubeconfig = cluster.kubeconfig_allowing(without(UPSTREAM_RULES, "pods/eviction"))
    logged = run_once(cluster, policy_of(), kubeconfig=kubeconfig, status=1)
    assert logged.count("grant create on pods/eviction") == 1
    assert [it for it in cluster.apiserver.writes() if it.resource == "pods/eviction"] == []


def test_a_right_to_evict_in_one_namespace_is_used_there(cluster):
    stage_tainted(cluster, workload("api", "n1", namespace="bank"), apps=1)
    group = "rbac.authorization.k8s.io"
    meta = {"name": "evict", "namespace": "shop"}
    evicting = cluster.api.create(
        {"kind": "Role", "metadata": meta, "rules": [rule("", "pods/eviction", ["create"])]}
    )
    accounts = {"apiGroup": group, "kind": "Group", "name": "system:serviceaccounts"}
    role = {"apiGroup": group, "kind": "Role", "name": "evict"}
    cluster.api.create(
        {"kind": "RoleBinding", "metadata": meta, "roleRef": role, "subjects": [accounts]}
    )
    wait_until_in_force(cluster, evicting, {"namespace": "kube-system", "name": "any"})
    report = one_cycle(cluster.kubeconfig_allowing(without(UPSTREAM_RULES, "pods/eviction")))
    assert (cluster.evicted(), causes(report)) == (["shop/w0-0"], {"api-0": "Refused"})


def test_a_scheduler_that_packs_trips_the_brake_and_that_outlives_the_process(cluster):
    fit = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}
    packing = {"profiles": [{"schedulerName": "default-scheduler", "pluginConfig": [fit]}]}
    cluster.scheduler.start(packing)
    cluster.kubelet.termination_seconds = 0.1
    apps = [workload(f"w{number}", "n1", cpu="200m", memory="400Mi") for number in range(24)]
    cluster.stage([node(name, cpu="8") for name in ("n1", "n2", "n3")], *apps)
    bounds = {"thresholds": {"cpu": 10}, "targetThresholds": {"cpu": 25}}
    policy = policy_of("LowNodeUtilization", bounds, "balance", restow={"maxOutages": 3})

    logged = run_once(cluster, policy)
    assert len(cluster.evicted()) == 2
    assert re.search(
        r'"The brake ends this cycle".*is back on the node.*--scheduler-config', logged
    )
    by = 'plugin="LowNodeUtilization" ExtensionPoint="Balance"'
    assert f'"Node has been classified" {by} category="overutilized" node="n1"' in logged

    stored = cluster.api.get("ConfigMap", "restow-backoff", "kube-system")["data"]["backoff.json"]
    resting = {key.rpartition("/")[2] for key in json.loads(stored)["workloads"]}
    assert resting == {re.split("[/-]", key)[1] for key in cluster.evicted()}
    run_once(cluster, policy)
    assert len(cluster.evicted()) == 2


def test_crashing_replacements_trip_the_brake_and_the_next_run_knows(cluster, capsys):
    stage_tainted(cluster, apps=12)
    cluster.kubelet.behave("crashing")
    first, second = (one_cycle(cluster.kubeconfig) for _ in range(2))
    assert (first.ended, first.missed, len(cluster.evicted())) == ("braked", 2, 2)
    assert set(causes(second).values()) == {"Braked"}
    assert re.search("brake ends this cycle.*read the replacements' logs", capsys.readouterr().err)
    (event,) = cluster.api.list("Event", "kube-system", fieldSelector="reason=Braked")
    assert event["type"] == "Warning"


def test_one_pending_replacement_rests_its_workload_and_a_live_plan_knows(cluster):
    stage_tainted(cluster, workload("web", "n1 n1 n1"))
    cluster.scheduler.stop()
    report = one_cycle(cluster.kubeconfig, restow={"settleTimeout": "3s"})
    assert (report.ended, report.missed, len(cluster.evicted())) == ("settled", 1, 1)
    assert len(causes(report)) == 2
    cluster.scheduler.start()
    cluster.wait_for_ready(3)
    plan = live_plan(cluster)
    assert (plan["evictions"], [hold["cause"] for hold in plan["held"]]) == ([], ["Backoff"] * 2)
    cluster.api.patch(
        "ConfigMap", "restow-backoff", {"data": {"backoff.json": None}}, "kube-system"
    )
    assert one_cycle(cluster.kubeconfig).evicted == 2


def test_an_operator_pauses_resumes_and_asks_what_happened(cluster):
    def restow(*words, status=0):
        return run_restow(*words, f"--kubeconfig={cluster.kubeconfig}", status=status).stdout

    stage_tainted(cluster, deployment("web", "n1 n1"), apps=2)
    assert "paused until" in restow("pause", "-n", "shop", "--for", "2h", "--reason", "a sale")
    assert {it.detail.rpartition(": ")[2] for it in one_cycle(cluster.kubeconfig).holds} == {
        "a sale"
    }
    restow("resume", "-n", "shop")
    cluster.kubelet.behave("no-image")
    assert one_cycle(cluster.kubeconfig).ended == "braked"
    assert "The brake is on" in restow("status", status=3)
    assert "The brake is lifted." in restow("resume")
    cluster.kubelet.behave("ready")
    assert one_cycle(cluster.kubeconfig).landed == 1
    (move,) = json.loads(restow("history", "deploy/web", "-n", "shop", "-ojson"))["moves"]
    assert (move["result"], move["landedOn"]) == ("ImageNotPulled", "n2")
    uid = cluster.api.get("Deployment", "web", "shop")["metadata"]["uid"]
    events = cluster.api.list("Event", "shop", fieldSelector=f"involvedObject.uid={uid}")
    assert {"PodMoved", "MoveMissed"} <= {event["reason"] for event in events}
