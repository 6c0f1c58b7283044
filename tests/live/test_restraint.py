"""What `restow run` must not do on a real control plane: protections, budgets and dry runs."""

import json
import time

import pytest

from restow._base.clock import format_time
from tests.support.access import UPSTREAM_RULES, without
from tests.support.builders import (
    budget,
    local_volume,
    mounting,
    node,
    pod,
    selecting,
    spread,
    workload,
)
from tests.support.commands import run_restow
from tests.support.plans import policy_document
from tests.support.runs import logged_pods, policy_flag, run_once
from tests.support.waiting import eventually

TAINTS = "RemovePodsViolatingNodeTaints"
NODES = [node("old", taints=["retired:NoSchedule"]), node("new", cpu="16")]
EVICT = "descheduler.alpha.kubernetes.io/evict"
PREFER_NO_EVICTION = "descheduler.alpha.kubernetes.io/prefer-no-eviction"


def extra(protection):
    return {"podProtections": {"extraEnabled": [protection]}}


def annotated(key, value="true"):
    return {"annotations": {key: value}}


# By the namespace that shows it: DefaultEvictor's args, and what protects the pod `kept-0`.
PROTECTIONS = {
    "mirror": ({}, annotated("kubernetes.io/config.mirror")),
    "static": ({}, annotated("kubernetes.io/config.source", "file")),
    "daemon": ({}, {"kind": "DaemonSet"}),
    "bare": ({}, {"kind": None}),
    "critical": ({}, {"priority": 2_000_000_000}),
    "annotated-critical": ({}, annotated("scheduler.alpha.kubernetes.io/critical-pod")),
    "empty-dir": ({}, {"volumes": [{"name": "data", "emptyDir": {}}]}),
    "host-path": ({}, {"volumes": [{"name": "data", "hostPath": {"path": "/data"}}]}),
    "not-safe": ({}, annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "false")),
    "do-not-disrupt": ({}, annotated("karpenter.sh/do-not-disrupt")),
    "own-pod": ({}, {}),
    "no-eviction": ({"noEvictionPolicy": "Mandatory"}, annotated(PREFER_NO_EVICTION)),
    "priority": ({"priorityThreshold": {"value": 100}}, {"priority": 100}),
    "labels": ({"labelSelector": selecting("moved")}, {}),
    "min-replicas": ({"minReplicas": 2}, {}),
    "min-age": ({"minPodAge": "1h"}, {"status": {"startTime": format_time(time.time())}}),
    "claim": (extra("PodsWithPVC"), {"volumes": mounting("data")}),
    "no-budget": (extra("PodsWithoutPDB"), {}),
    "device": (
        extra("PodsWithResourceClaims"),
        {"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]},
    ),
}


def kept(namespace, kind="ReplicaSet", **more):
    if kind is None:
        return [pod("kept-0", "old", namespace=namespace)]
    # Without its controller: a real one would add pods, and has no part in the protection.
    return workload("kept", "old", kind=kind, namespace=namespace, **more)[:1]


def profile_for(namespace, evictor):
    strategies = {TAINTS: {"namespaces": {"include": [namespace]}}}
    return policy_document(strategies, evictor=evictor)["profiles"][0] | {"name": namespace}


def wait_for_budget(cluster, name, allowed, namespace="shop"):
    def is_counted():
        status = cluster.api.get("PodDisruptionBudget", name, namespace)["status"]
        return status.get("expectedPods") and status["disruptionsAllowed"] == allowed

    eventually(is_counted, f"the budget {name} to allow {allowed}")


def test_every_protection_holds_while_the_pod_beside_it_moves(cluster):
    leaving = workload("kept", "old", namespace="terminating", terminating=True)[0]
    leaving["metadata"]["finalizers"] = ["example.com/stay"]
    whole = {
        "kube-system": {},
        "unlabelled": {"namespaceLabelSelector": {"matchLabels": {"evict": "yes"}}},
    }
    evictors = {name: args for name, (args, _) in PROTECTIONS.items()} | {"terminating": {}}
    cluster.stage(
        NODES,
        leaving,
        [kept(namespace, **how) for namespace, (_, how) in PROTECTIONS.items()],
        [kept(namespace) for namespace in whole],
        [workload("moved", "old new", namespace=namespace) for namespace in evictors],
        local_volume("data", "new", namespace="claim"),
        budget("moved", allowed=1, namespace="no-budget"),
    )
    wait_for_budget(cluster, "moved", 1, "no-budget")
    profiles = [profile_for(*each) for each in (evictors | whole).items()]
    own_pod = {"POD_NAMESPACE": "own-pod", "POD_NAME": "kept-0"}

    log = run_once(cluster, policy_document({}, top={"profiles": profiles}), "-v=4", env=own_pod)

    assert sorted(cluster.evicted()) == sorted(f"{namespace}/moved-0" for namespace in evictors)
    protected = "\n".join(line for line in log.splitlines() if 'cause="Protected"' in line)
    expected = {f"{namespace}/kept-0" for namespace in (*PROTECTIONS, *whole)}
    assert set(logged_pods(protected, "Held pod")) - {"terminating/kept-0"} == expected


def test_the_evict_annotation_lifts_a_protection_but_not_a_budget(cluster):
    lifted = {"annotations": {EVICT: "true"}, "volumes": [{"name": "data", "emptyDir": {}}]}
    cluster.stage(
        NODES,
        workload("free", "old", **lifted),
        workload("guarded", "old", **lifted),
        budget("guarded", allowed=0),
    )
    wait_for_budget(cluster, "guarded", 0)
    run_once(cluster, policy_document({TAINTS: {}}))
    assert cluster.evicted() == ["shop/free-0"]


@pytest.mark.parametrize("reads_budgets", [True, False], ids=["read", "learnt from the server"])
def test_a_disruption_budget_refuses(cluster, reads_budgets):
    cluster.stage(NODES, workload("db", "old old"), budget("db", allowed=0), workload("web", "old"))
    wait_for_budget(cluster, "db", 0)
    rules = UPSTREAM_RULES if reads_budgets else without(UPSTREAM_RULES, "poddisruptionbudgets")
    kubeconfig = cluster.kubeconfig_allowing(rules)

    log = run_once(cluster, policy_document({TAINTS: {}}), kubeconfig=kubeconfig)

    assert cluster.evicted() == ["shop/web-0"]
    assert cluster.placement(app="db") == {"shop/db-0": "old", "shop/db-1": "old"}
    assert "DisruptionBudget=2" in log
    refusals = [each for each in cluster.apiserver.writes() if each.status == 429]
    assert bool(refusals) != reads_budgets


def test_a_dry_run_writes_nothing_and_logs_exactly_the_plan(cluster):
    cluster.stage(
        node("old", zone="a", taints=["retired:NoSchedule"]),
        [node(name, zone=name) for name in "abc"],
        workload("web", "old old a"),
        workload("api", "a a a a", topologySpreadConstraints=[spread("api")]),
        workload("db", "old"),
        budget("db", allowed=0),
    )
    wait_for_budget(cluster, "db", 0)
    strategies = {TAINTS: {}, "RemovePodsViolatingTopologySpreadConstraint": {}}
    document = policy_document(strategies, top={"evictionFailureEventNotification": True})
    before = cluster.placement()

    log = run_once(cluster, document, "--dry-run")

    assert cluster.apiserver.requests()
    assert cluster.apiserver.writes() == []
    assert cluster.placement() == before
    flags = [policy_flag(cluster, document), f"--kubeconfig={cluster.kubeconfig}", "-o", "json"]
    planned = [move["pod"] for move in json.loads(run_restow("plan", *flags).stdout)["evictions"]]
    assert len(planned) == 4
    assert logged_pods(log, "Evicted pod in dry run mode") == planned
    assert logged_pods(log, "Evicted pod") == []
