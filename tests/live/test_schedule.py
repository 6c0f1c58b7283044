"""`restow schedule` on a real API server."""

import urllib3

from tests.live.scheduling import (
    all_placed,
    configuration,
    event,
    fetch,
    landing,
    ours,
    pods_by_node,
    refusal,
    scheduling,
    start_scheduler,
    with_stock_roles,
)
from tests.support.builders import (
    NAMESPACE,
    apart_from,
    budget,
    node,
    pod,
    requires_node,
    selecting,
    spread,
    toleration,
    workload,
)
from tests.support.commands import run_restow
from tests.support.processes import free_port
from tests.support.waiting import eventually


def replicas(app, count, **more):
    return workload(app, [None] * count, schedulerName="restow", **more)


def test_a_mixed_workload_is_placed_with_no_hard_rule_broken(cluster_without_scheduler):
    cluster = cluster_without_scheduler
    plain = [f"n{n}" for n in range(6)]
    beside = {"labelSelector": selecting("gpu"), "topologyKey": "kubernetes.io/hostname"}
    follow = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [beside]}}
    tolerant = {"tolerations": [toleration("gpu:NoSchedule")]}
    ported = [ours(f"port-{n}", labels={"app": "port"}) for n in range(6)]
    for each in ported:
        each["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    cluster.stage(
        [node(f"n{n}", cpu="8", zone=f"z{n % 3}", labels={"rack": str(n // 2)}) for n in range(6)],
        node("gpu", zone="z0", taints=["gpu:NoSchedule"], resources={"example.com/gpu": "2"}),
        node("cordoned", cpu="64", zone="z1", cordoned=True),
    )
    gpus = [ours(f"gpu-{n}", labels={"app": "gpu"}, **tolerant) for n in range(2)]
    for each in gpus:
        each["spec"]["containers"][0]["resources"]["limits"] = {"example.com/gpu": "1"}
    with scheduling(cluster.kubeconfig):
        cluster.stage(
            replicas("follower", 2, affinity=follow, **tolerant),  # before the pods that they need
            replicas("apart", 6, affinity=apart_from("apart")),
            replicas("zoned", 9, topologySpreadConstraints=[spread("zoned")]),
            replicas("racked", 5, affinity=requires_node("rack", "1")),
            replicas("big", 12, cpu="3"),
            ported,
        )
        assert "didn't match pod affinity rules" in refusal(cluster, "follower-0")
        cluster.stage(gpus)
        placed = all_placed(cluster, 42)
        told = event(cluster, "big-0", "Scheduled")
    assert told["message"] == f"Successfully assigned shop/big-0 to {placed['shop/big-0']}"
    assert (told["type"], told["action"]) == ("Normal", "Binding")
    assert told["reportingComponent"] == "restow"
    for app in ("apart", "port"):
        assert pods_by_node(cluster, app=app) == dict.fromkeys(plain, 1)
    assert pods_by_node(cluster, app="big") == dict.fromkeys(plain, 2)
    assert pods_by_node(cluster, app="gpu") == pods_by_node(cluster, app="follower") == {"gpu": 2}
    assert pods_by_node(cluster, app="racked").keys() <= {"n2", "n3"}
    zoned = pods_by_node(cluster, app="zoned")
    assert [zoned[f"n{n}"] + zoned[f"n{n + 3}"] for n in range(3)] == [3, 3, 3]


def test_beside_kube_scheduler_it_refuses_in_the_same_words_until_a_node_joins(cluster):
    cluster.stage(
        node("tainted", taints=["gpu:NoSchedule"]),
        node("small", cpu="1"),
        node("busy"),
        pod("tenant", "busy", cpu="3"),
    )
    with scheduling(cluster.kubeconfig):
        cluster.stage(ours("mine", cpu="2"), pod("theirs", cpu="2"), pod("x", schedulerName="x"))
        # DynamicResources adds this remark to every failure of kube-scheduler's.
        words = refusal(cluster, "theirs").replace("no new claims to deallocate, ", "")
        assert refusal(cluster, "mine") == words
        told = event(cluster, "mine", "FailedScheduling")
        assert (told["type"], told["action"], told["message"]) == ("Warning", "Scheduling", words)
        cluster.stage(node("new"))
        assert landing(cluster, "mine") == landing(cluster, "theirs") == "new"
    touched = {each.key for each in cluster.apiserver.writes() if each.resource.startswith("pods")}
    assert touched == {"shop/mine"}


def test_it_preempts_the_pod_that_no_budget_protects(cluster_without_scheduler):
    cluster = cluster_without_scheduler
    cluster.stage(
        node("a"),
        node("b"),
        workload("guarded", "a", cpu="3", each={0: {"priority": 1}}),
        budget("guarded", allowed=0),
        pod("victim", "b", cpu="3", priority=5),
        pod("bystander", "b", cpu="500m", priority=0),
    )
    with scheduling(with_stock_roles(cluster)):
        with cluster.kubelet.paused():
            cluster.stage(ours("vip", cpu="3", priority=100))
            eventually(lambda: fetch(cluster, "vip")["status"].get("nominatedNodeName") == "b")
            told = event(cluster, "victim", "Preempted")
            conditions = fetch(cluster, "victim")["status"]["conditions"]
            assert "PreemptionByScheduler" in [each.get("reason") for each in conditions]
            eventually(lambda: "a terminating pod on the nominated" in refusal(cluster, "vip"))
            cluster.stage(ours("late", cpu="2", priority=0))
            refusal(cluster, "late")
        assert landing(cluster, "vip") == "b"
        uid = fetch(cluster, "vip")["metadata"]["uid"]
    assert told["message"] == f"Preempted by pod {uid} on node b"
    deleted = [each.key for each in cluster.apiserver.writes() if each.verb == "delete"]
    assert deleted == ["shop/victim"]
    assert cluster.placement(NAMESPACE)["shop/late"] is None


def test_a_pod_waits_for_its_gate_and_another_for_room(cluster_without_scheduler):
    cluster, port = cluster_without_scheduler, free_port()
    cluster.stage(
        node("a"),
        pod("tenant", "a", cpu="3"),
        ours("gated", schedulingGates=[{"name": "example.com/quota"}]),
        ours("large", cpu="2"),
    )
    urllib3.disable_warnings()
    pool = urllib3.PoolManager(cert_reqs="CERT_NONE")

    def page(path):
        return pool.request("GET", f"https://127.0.0.1:{port}{path}").data.decode()

    with scheduling(cluster.kubeconfig, f"--secure-port={port}"):
        refusal(cluster, "large")
        assert page("/healthz") == "ok"
        assert 'scheduler_pending_pods{queue="gated"} 1.0' in page("/metrics")
        assert 'scheduler_pending_pods{queue="unschedulable"} 1.0' in page("/metrics")
        cluster.api.patch_status("Pod", "tenant", {"phase": "Succeeded"}, NAMESPACE)
        assert landing(cluster, "large") == "a"
        assert not [each for each in cluster.apiserver.writes() if "gated" in each.key]
        cluster.api.patch("Pod", "gated", {"spec": {"schedulingGates": None}}, NAMESPACE)
        assert landing(cluster, "gated") == "a"
        counted = 'scheduler_schedule_attempts_total{profile="restow",result="scheduled"} 2.0'
        eventually(lambda: counted in page("/metrics"))


def test_ties_are_broken_at_random(cluster_without_scheduler, tmp_path):
    cluster = cluster_without_scheduler
    cluster.stage([node(f"n{n}") for n in range(3)], [ours(f"p{n}", cpu="1m") for n in range(60)])
    unscored = configuration(tmp_path, plugins={"score": {"disabled": [{"name": "*"}]}})
    with scheduling(cluster.kubeconfig, "--scheduler-config", unscored):
        assert set(all_placed(cluster, 60).values()) == {"n0", "n1", "n2"}


def test_a_standby_takes_over_the_lease(cluster_without_scheduler, tmp_path):
    cluster = cluster_without_scheduler
    cluster.stage(node("a"), pod("tenant", "a"))
    elected = {"leaderElect": True, "resourceName": "from-file", "retryPeriod": "200ms"}
    path = configuration(tmp_path, settings={"leaderElection": elected})
    flags = ("--scheduler-config", path, "--leader-elect-resource-name=from-flag", "--v=2")
    with scheduling(cluster.kubeconfig, *flags) as leader:
        assert cluster.api.get("Lease", "from-flag", "kube-system")["spec"]["holderIdentity"]
        with start_scheduler(cluster.kubeconfig, *flags) as standby:
            standby.wait_for_output("from-flag")
            cluster.stage(ours("first"))
            leader.wait_for_output('pod="shop/first"')
            assert leader.terminate() == 0
            cluster.stage(ours("second"))
            standby.wait_for_output('pod="shop/second"')
            assert "shop/first" not in standby.output()


def test_a_wrong_configuration_names_its_key(tmp_path):
    wrong = [{"name": "DefaultPreemption", "args": {"minCandidateNodesPercentage": 101}}]
    path = configuration(tmp_path, pluginConfig=wrong)
    flags = ("--kubeconfig", tmp_path / "unread", "--scheduler-config", path)
    assert "minCandidateNodesPercentage: 101" in run_restow("schedule", *flags, status=1).stderr
    configuration(tmp_path, plugins={"filter": {"enabled": [{"name": "Coscheduling"}]}})
    assert run_restow("schedule", *flags, status=1).stderr == (
        f"error: {path}:1: profiles[0].plugins.filter.enabled[0].name: `restow schedule` can't run"
        " the profile, as it enables the unknown plugin Coscheduling\n"
    )
