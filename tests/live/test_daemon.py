"""The `descheduler` script as a drop-in: roles, timetables, a changing policy, the probe."""

import json

import pytest

from tests.process.launch import (
    CYCLE_END,
    ELECTION,
    LEADS,
    TAINTS,
    events,
    holder,
    pods_with_events,
    stage_workloads,
    start,
    taint_old_node,
    write_policy,
)
from tests.process.probes import fetch, metric
from tests.support import builders as build
from tests.support.access import UPSTREAM_RULES, rule, without
from tests.support.plans import policy_document

VOLCANO_RULES = [
    rule("", "nodes namespaces"),
    rule("", "pods", ["get", "list", "watch", "delete"]),
    rule("", "pods/eviction", ["create"]),
    rule("events.k8s.io", "events", ["create", "update"]),
    rule("scheduling.k8s.io", "priorityclasses"),
    rule("metrics.k8s.io", "pods"),
]


@pytest.fixture
def policy(tmp_path):
    return write_policy(tmp_path / "policy.yaml")


def test_with_upstreams_role_and_arguments_it_serves_leads_evicts_and_stops(cluster, policy):
    pods = stage_workloads(cluster, 3)
    flags = ("--descheduling-interval=5m", "--v=3", "--leader-elect=true")
    with start(cluster.kubeconfig_allowing(UPSTREAM_RULES), policy, *flags) as child:
        child.wait_for_output("Waiting for the next cycle", count=2)
        assert holder(cluster)
        assert fetch(child.port, "/healthz") == (200, "ok")
        labels = {"result": "success", "strategy": TAINTS, "namespace": "shop", "node": "old"}
        assert metric(child.port, "descheduler_pods_evicted_total", **labels) == 3
        assert metric(child.port, "restow_landings_total", result="predicted") == 3
        assert metric(child.port, "descheduler_loop_duration_seconds_count") == 1
        assert child.terminate() == 0
    assert sorted(cluster.evicted()) == pods_with_events(cluster) == pods
    assert set(cluster.placement().values()) == {"new"}
    assert holder(cluster) == ""
    assert f'"Evicted pod" pod="{pods[0]}"' in child.output()


def test_with_volcanos_role_it_evicts_on_a_cron_schedule(cluster, policy):
    pods = stage_workloads(cluster, 2)
    flags = ("--descheduling-interval-cron-expression=@every 1s", "--leader-elect=false")
    with start(cluster.kubeconfig_allowing(VOLCANO_RULES), policy, *flags) as child:
        child.wait_for_output(CYCLE_END, count=2)
        assert child.terminate() == 0
    assert sorted(cluster.evicted()) == pods


def test_cron_waits_for_its_first_match_and_a_signal_ends_the_wait(cluster, policy):
    stage_workloads(cluster, 1)
    policy.write_text(json.dumps(policy_document({TAINTS: {}}, startFirst="Never")))
    flags = ("--descheduling-interval-cron-expression=TZ=UTC 0 0 29 2 *", "-v=3")
    with start(cluster.kubeconfig, policy, *flags) as child:
        child.wait_for_output("Waiting for the next cycle")
        assert child.terminate() == 0
    assert cluster.evicted() == []
    assert CYCLE_END not in child.output()
    # Even with startFirst off, an earlier process may have left a pod released.
    assert any(it.resource == "pods" for it in cluster.apiserver.requests())


def test_a_dry_run_logs_json_and_writes_nothing(cluster, policy):
    pods = stage_workloads(cluster, 2)
    with start(cluster.kubeconfig, policy, "--dry-run", "--logging-format=json") as child:
        assert child.wait() == 0
    lines = map(json.loads, child.output().splitlines())
    logged = [line["pod"] for line in lines if line["msg"] == "Evicted pod in dry run mode"]
    assert ["{namespace}/{name}".format(**pod) for pod in logged] == pods
    assert cluster.apiserver.writes() == []


def swap_policy(mount, text):
    """As the kubelet updates a mounted ConfigMap: a new directory, then one link renamed."""
    version = mount / f"..{len(list(mount.iterdir()))}"
    version.mkdir()
    (version / "policy.yaml").write_text(text)
    (mount / "..new").symlink_to(version.name)
    (mount / "..new").rename(mount / "..data")


def test_a_broken_policy_skips_cycles_until_it_is_mended(cluster, policy, tmp_path):
    pods = stage_workloads(cluster, 1, tainted=False)
    mount, good = tmp_path / "mount", policy.read_text()
    mount.mkdir()
    swap_policy(mount, good)
    (mount / "policy.yaml").symlink_to("..data/policy.yaml")
    flags, own_pod = ["--descheduling-interval=300ms"], {"HOSTNAME": "me", "POD_NAMESPACE": "shop"}
    with start(cluster.kubeconfig, mount / "policy.yaml", *flags, env=own_pod) as child:
        child.wait_for_output(CYCLE_END)
        swap_policy(mount, good.replace('"profiles"', '"maxNoOfPodsToEvictTotal": "x", "profiles"'))
        child.wait_for_output("Skipping the cycle")
        taint_old_node(cluster)
        skips = child.output().count("Skipping the cycle")
        child.wait_for_output("Skipping the cycle", count=skips + 2)
        assert cluster.evicted() == []
        assert "policy.yaml:4: maxNoOfPodsToEvictTotal" in child.output()
        assert metric(child.port, "restow_policy_valid") == 0
        assert metric(child.port, "restow_policy_load_failures_total") >= 2
        event = child.wait_until(lambda: events(cluster, "Load Config Error"), "an event")[0]
        assert (event["type"], event["regarding"]["name"]) == ("Warning", "me")
        assert "maxNoOfPodsToEvictTotal" in event["note"]

        # A misspelt limit is refused too, but the last good policy stays in force.
        swap_policy(mount, good.replace('"profiles"', '"maxNoOfPodToEvictTotal": 5, "profiles"'))
        child.wait_for_output("Keeping the last good policy")
        child.wait_until(lambda: cluster.evicted() == pods, "the eviction")
        assert metric(child.port, "restow_policy_valid") == 0

        swap_policy(mount, good)
        child.wait_until(lambda: metric(child.port, "restow_policy_valid") == 1, "a good policy")


def test_a_failed_cycle_is_followed_by_a_good_one(cluster, policy):
    pods = stage_workloads(cluster, 1, tainted=False)
    kubeconfig = cluster.kubeconfig_allowing(UPSTREAM_RULES)
    [role] = [it["metadata"]["name"] for it in cluster.api.list("ServiceAccount", "kube-system")]
    with start(kubeconfig, policy, "--descheduling-interval=300ms") as child:
        child.wait_for_output(CYCLE_END, count=2)
        cluster.api.patch("ClusterRole", role, {"rules": without(UPSTREAM_RULES, "pods/eviction")})
        child.wait_for_output('"Cycle failed" err="no permission to evict', count=2)
        assert metric(child.port, "restow_cycles_total", result="failed") >= 1
        taint_old_node(cluster)
        cluster.api.patch("ClusterRole", role, {"rules": UPSTREAM_RULES})
        child.wait_until(lambda: cluster.evicted() == pods, "the eviction")


@pytest.mark.parametrize("missing", ["nodes", "pods/eviction"])
def test_a_leader_that_can_never_work_gives_up_the_lease_and_fails(cluster, policy, missing):
    stage_workloads(cluster, 1)
    kubeconfig = cluster.kubeconfig_allowing(without(UPSTREAM_RULES, missing))
    with start(kubeconfig, policy, "--descheduling-interval=5m", *ELECTION) as child:
        assert child.wait() == 1
    assert LEADS in child.output()
    assert "error: no permission to" in child.output()
    assert holder(cluster) == ""


def test_the_probe_is_answered_while_a_large_plan_is_computed(cluster_without_scheduler, policy):
    cluster = cluster_without_scheduler
    cluster.controllers.stop()
    old = [build.node(f"old{number}", taints=["retired:NoSchedule"]) for number in range(20)]
    new = [build.node(f"new{number}") for number in range(20)]
    apps = [build.workload(f"a{n}", [f"old{n % 20}"], cpu=f"{n % 30 + 1}m") for n in range(600)]
    cluster.etcd.put(build.flatten([old, new, apps]))
    with start(cluster.kubeconfig, policy, "--dry-run", "--descheduling-interval=1ms") as child:
        child.wait_for_output(CYCLE_END)
        answers = []

        def probe():
            answers.append(fetch(child.port, "/healthz"))
            return child.output().count(CYCLE_END) >= 3

        child.wait_until(probe, "two more plans")
    assert set(answers) == {(200, "ok")}
    assert child.output().count("Evicted pod in dry run mode") >= 3 * len(apps)
