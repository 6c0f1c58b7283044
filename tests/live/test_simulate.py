"""What `restow simulate` says is what then happens. No scene leaves the layout to a tie."""

import json
from collections import Counter

from tests.reports.clusters import LEVELLING
from tests.support.api import is_ready, key_of, node_of
from tests.support.builders import NAMESPACE, budget, node, pod, pod_spec, selecting, workload
from tests.support.commands import run_restow
from tests.support.processes import Child
from tests.support.programs import program
from tests.support.runs import policy_flag, run_once
from tests.support.waiting import eventually


def start_daemons(cluster, nodes):
    spec = pod_spec(cpu="1", priorityClassName="system-node-critical")
    template = {"metadata": {"labels": {"app": "logs"}}, "spec": spec}
    cluster.api.create(
        {
            "apiVersion": "apps/v1",
            "kind": "DaemonSet",
            "metadata": {"name": "logs", "namespace": NAMESPACE},
            "spec": {"selector": selecting("logs"), "template": template},
        }
    )
    cluster.wait_for_ready(nodes, app="logs")


def app_of(key):
    return key.removeprefix(f"{NAMESPACE}/").partition("-")[0]


def layout(cluster):
    """How many pods of each app are on each node, or on None. The DaemonSet's are left out."""
    places = Counter((app_of(key), name) for key, name in cluster.placement().items())
    return Counter({place: pods for place, pods in places.items() if place[0] != "logs"})


def simulate(cluster, *flags):
    """The report, and the layout that it promises."""
    words = ["simulate", *flags, "--kubeconfig", cluster.kubeconfig, "-o", "json"]
    report, promised = json.loads(run_restow(*words).stdout), layout(cluster)
    for each in (*report["displaced"], *report["evictions"]):
        if each.get("outcome") != "Blocked":
            promised[app_of(each["pod"]), each["node"] or None] -= 1
        if each["landing"]:
            promised[app_of(each["pod"]), each["landing"][0]["node"]] += 1
    promised.update((app_of(each["pod"]), None) for each in report["pending"])
    return report, +promised


def wait_for_layout(cluster, promised):
    def settled():
        pods = cluster.api.list("Pod")
        assert layout(cluster) == promised
        assert len(pods) == len(cluster.pods()), "a pod is terminating"
        return all(is_ready(each) if node_of(each) else refusal(each) for each in pods)

    eventually(settled, "the cluster to be as simulated")


def refusal(manifest):
    conditions = manifest["status"].get("conditions", ())
    return next((each.get("message") for each in conditions if each["status"] == "False"), None)


def test_a_drain_goes_as_simulated(cluster):
    web, data = {"web": "yes"}, {"data": "yes"}
    cluster.stage(
        node("old", cpu="16", labels=web | data),
        node("big", cpu="8", labels=web),
        node("small", cpu="3", labels=web),
        node("store", cpu="4", labels=data),
        workload("web", ["old"] * 5, cpu="1", nodeSelector=web),
        workload("db", ["old"] * 3, cpu="2", kind="StatefulSet", nodeSelector=data),
        budget("db", allowed=1, healthy=3, desired=2),
        pod("bare", "old"),
    )
    start_daemons(cluster, 4)
    cluster.controllers.catch_up()
    report, promised = simulate(cluster, "--drain", "old")
    outcomes = Counter(each["outcome"] for each in report["displaced"])
    assert outcomes == {"Placed": 6, "Pending": 1, "Blocked": 1, "NotReplaced": 1}
    # With a tie, the scheduler's random choice could give another layout than the one promised.
    assert {it["chance"] for each in report["displaced"] for it in each["landing"]} == {1}

    flags = ["--kubeconfig", cluster.kubeconfig, "--ignore-daemonsets", "--force"]
    with Child([program("kubectl"), "drain", "old", *flags]) as drain:
        wait_for_layout(cluster, promised)
        # The budget has nothing to give, and can't win anything back: the drain is stuck.
        cluster.controllers.catch_up()
        spent = cluster.api.get("PodDisruptionBudget", "db", NAMESPACE)["status"]
        assert (spent["disruptionsAllowed"], drain.running) == (0, True)
    [waiting] = [each for each in cluster.pods() if not node_of(each)]
    assert refusal(waiting).startswith(report["pending"][0]["reason"]), key_of(waiting)


def test_new_nodes_take_the_pending_pods_that_were_simulated(cluster):
    cluster.stage(node("n1"), pod("seed", "n1"))
    start_daemons(cluster, 1)
    cluster.stage(workload("web", [None] * 10, cpu="1")[-1])  # the ReplicaSet alone
    wait_for_layout(cluster, Counter({("seed", "n1"): 1, ("web", "n1"): 2, ("web", None): 8}))
    report, promised = simulate(cluster, "--add-nodes", "2", "--like", "n1")
    assert len(report["pending"]) == 2

    # A real node turns Ready only after its DaemonSet pods have been created.
    cluster.scheduler.stop()
    cluster.stage(node("new-1"), node("new-2"))
    eventually(lambda: len(cluster.pods(app="logs")) == 3, "the new nodes' DaemonSet pods")
    cluster.scheduler.start()
    wait_for_layout(cluster, promised)


def test_a_policy_fills_a_new_node_as_simulated(cluster):
    cluster.stage(node("n1", cpu="8"), workload("web", ["n1"] * 4, cpu="1500m", age=400 * 86_400))
    start_daemons(cluster, 1)
    quick = LEVELLING | {"restow": {"maxUnavailable": "50%"}}
    adding = ["--add-nodes", "1", "--like", "n1", policy_flag(cluster, quick)]
    report, promised = simulate(cluster, *adding)
    assert (report["cycles"], report["settled"], promised["web", "new-1"]) == (1, True, 2)

    cluster.stage(node("new-1", cpu="8"))
    cluster.wait_for_ready(2, app="logs")
    run_once(cluster, quick)
    wait_for_layout(cluster, promised)


def test_a_daemon_set_comes_to_an_opened_node_as_simulated(cluster):
    cluster.stage(node("n1"), node("kept", taints=["kept:NoSchedule"]), pod("seed", "n1"))
    start_daemons(cluster, 1)
    report, _ = simulate(cluster, "--taint", "kept", "kept-")
    added = [(each["pod"], each["landing"][0]["node"]) for each in report["displaced"]]
    assert added == [(f"{NAMESPACE}/logs@kept", "kept")]

    flags = ["--kubeconfig", cluster.kubeconfig]
    with Child([program("kubectl"), "taint", "node", "kept", "kept-", *flags]):
        cluster.wait_for_ready(2, app="logs")
    assert sorted(map(node_of, cluster.pods(app="logs"))) == ["kept", "n1"]
