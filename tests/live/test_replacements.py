"""On a real control plane, no pod is stopped that would not come back, whoever brings it back."""

import copy
import json
import threading
from contextlib import contextmanager

from tests.live.releases import moving
from tests.live.scenes import TAINTS, causes, cycle, one_cycle, running, stage_tainted
from tests.support.admission import refuse_evictions
from tests.support.api import is_terminating
from tests.support.availability import Availability
from tests.support.builders import custom_owner, manifest, node, workload
from tests.support.commands import run_restow
from tests.support.faulty_proxy import FaultyProxy
from tests.support.plans import policy_document
from tests.support.runs import logged_pods, run_once
from tests.support.waiting import eventually
from tests.support.workloads import job

FOREIGN_STATEFUL_SET = "apps.kruise.io/v1beta1/StatefulSet"
POD_SET = "core.strimzi.io/v1beta2/StrimziPodSet"
ROLL = "strimzi.io/manual-rolling-update"


def test_a_job_with_no_retry_left_survives_a_cordon(cluster):
    cluster.kubelet.termination_seconds = 0.1
    jobs = [job(name, "n1", spec={"backoffLimit": n}) for name, n in (("last", 0), ("spare", 1))]
    cluster.stage(node("n1"), node("n2"), jobs)
    cordon = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
    cluster.api.patch("Node", "n1", {"spec": {"unschedulable": True, "taints": [cordon]}})
    report = one_cycle(cluster.kubeconfig)
    assert causes(report) == {"last-0": "NotReplaced"}
    assert (cluster.evicted(), report.landed, report.missed) == (["shop/spare-0"], 1, 0)
    for each in cluster.api.list("Job", "shop"):
        assert "conditions" not in each["status"]


def test_no_pod_goes_whose_replacement_admission_would_refuse(cluster):
    apps = [
        workload("web", "n1 n1 n2", namespace="lowered", cpu="500m"),
        workload("web", "n1", namespace="classless", priorityClassName="gold"),
        workload("web", "n1", namespace="ranged", cpu="500m"),
        workload("web", "n1 n2", namespace="full"),
    ]
    cluster.api.create({"kind": "PriorityClass", "metadata": {"name": "gold"}, "value": 5})
    stage_tainted(cluster, apps)
    cluster.api.delete("PriorityClass", "gold")
    sizes = {"limits": [{"type": "Container", "max": {"cpu": "200m"}}]}
    cluster.stage(
        manifest("ResourceQuota", "team", "lowered", spec={"hard": {"requests.cpu": "1"}}),
        manifest("ResourceQuota", "team", "full", spec={"hard": {"pods": "2"}}),
        manifest("LimitRange", "sizes", "ranged", spec=sizes),
    )
    cluster.controllers.start("resourcequota")
    eventually(lambda: all(it["status"].get("used") for it in cluster.api.list("ResourceQuota")))
    snapshot = cluster.directory / "snapshot.json"
    snapshot.write_text(run_restow("snapshot", f"--kubeconfig={cluster.kubeconfig}").stdout)
    report = one_cycle(cluster.kubeconfig)
    holds = {hold.pod.key: hold.cause.value for hold in report.holds}
    stayers = ("lowered/web-0", "lowered/web-1", "classless/web-0", "ranged/web-0")
    assert holds == dict.fromkeys(stayers, "NotReplaced")
    assert (cluster.evicted(), report.landed, report.missed) == (["full/web-0"], 1, 0)
    policy = cluster.directory / "policy.json"
    policy.write_text(json.dumps(policy_document({TAINTS: {}})))
    flags = f"--snapshot={snapshot}", f"--policy-config-file={policy}", "--output=json"
    planned = json.loads(run_restow("plan", *flags).stdout)
    assert {each["pod"]: each["cause"] for each in planned["held"]} == holds


def operated(app, kind, on):
    return workload(app, on, kind="Custom", owners=[custom_owner(kind, app)])


@contextmanager
def operator(cluster, pods):
    """Makes each pod again once it is gone, and rolls those that are marked, all at once."""
    done = threading.Event()

    def is_due(pod):
        return ROLL in pod["metadata"].get("annotations", {}) and not is_terminating(pod)

    def reconcile():
        while not done.wait(0.3):
            found = {it["metadata"]["name"]: it for it in cluster.api.list("Pod", "shop")}
            for model in pods:
                name = model["metadata"]["name"]
                if name not in found:
                    fresh = copy.deepcopy(model)
                    del fresh["spec"]["nodeName"], fresh["status"], fresh["metadata"]["uid"]
                    cluster.api.create(fresh)
                elif is_due(found[name]):
                    cluster.api.delete("Pod", name, "shop")

    thread = threading.Thread(target=reconcile)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_a_namesake_is_awaited_and_one_that_never_comes_is_a_miss(cluster):
    served, orphaned = (operated(app, FOREIGN_STATEFUL_SET, "n1 n1 n1") for app in ("db", "lost"))
    stage_tainted(cluster, served, orphaned)
    with operator(cluster, served), Availability(cluster) as seen:
        reports = [
            one_cycle(cluster.kubeconfig, **moving(app, settleTimeout=patience))
            for app, patience in (("db", "60s"), ("lost", "1s"))
        ]
    assert [(it.evicted, it.landed, it.missed) for it in reports] == [(3, 3, 0), (1, 0, 1)]
    assert seen.lowest == {"db": 2, "lost": 2}


def test_a_webhook_that_rolls_pods_itself_stays_within_the_limit_and_the_pace(cluster):
    brokers, marked = operated("kafka", POD_SET, "n1 n1 n1"), []
    stage_tainted(cluster, brokers)

    def mark(name):
        marked.append(name)
        cluster.api.patch("Pod", name, {"metadata": {"annotations": {ROLL: "true"}}}, "shop")

    words = "The pod will be rolled by the Strimzi Cluster Operator"
    with FaultyProxy.before(cluster) as webhook, Availability(cluster) as seen:
        refuse_evictions(cluster, webhook, "kafka", 500, words, then=mark)
        with running(cluster.kubeconfig) as run:
            limited = cycle(run, maxNoOfPodsToEvictTotal=1, restow={"settleTimeout": "1s"})
            assert (limited.requested, marked) == (1, ["kafka-0"])
            dry = run_once(cluster, policy_document({TAINTS: {}}), "--dry-run")
            assert logged_pods(dry, "Evicted pod in dry run mode") == []
            with operator(cluster, brokers):
                eventually(lambda: cycle(run) and len(marked) == 3)
                cluster.wait_for_ready(3, app="kafka")
    assert set(cluster.placement(app="kafka").values()) == {"n2"}
    assert (marked, seen.lowest) == (["kafka-0", "kafka-1", "kafka-2"], {"kafka": 2})
