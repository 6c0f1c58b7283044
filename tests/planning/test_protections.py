import pytest

from restow._base.errors import RestowError
from restow._planning.options import PlanOptions
from restow._planning.planner import make_plan
from restow._scheduler_model.profiles import Schedulers
from tests.planning.scenes import DUPLICATES, RETIRING, TAINTS, nodes
from tests.support.builders import NOW, budget, cluster, local_volume, manifest, mounting, workload
from tests.support.plans import held, moved, plan, policy

EVICT = {"descheduler.alpha.kubernetes.io/evict": ""}
AUTOSCALER = "cluster-autoscaler.kubernetes.io/safe-to-evict"
SCRATCH = [{"name": "scratch", "emptyDir": {}}]
AROUND = [
    RETIRING,
    local_volume("data", "n2"),
    manifest("PriorityClass", "gold", value=500),
    manifest("Namespace", "shop", meta={"labels": {"tier": "prod"}}),
]


def extra(*names, **config):
    return {"podProtections": {"extraEnabled": list(names), "config": config}}


def lifted(*names):
    return {"podProtections": {"defaultDisabled": list(names)}}


def storage_classes(name):
    return extra("PodsWithPVC", PodsWithPVC={"protectedStorageClasses": [{"name": name}]})


# The pod, the evictor under which it stays, and one under which it goes.
PROTECTIONS = {
    "local storage": ({"volumes": SCRATCH}, {}, lifted("PodsWithLocalStorage")),
    "a host path": (
        {"volumes": [{"name": "logs", "hostPath": {"path": "/var/log"}}]},
        {},
        {"evictLocalStoragePods": True},
    ),
    "a DaemonSet": ({"kind": "DaemonSet"}, {}, lifted("DaemonSetPods")),
    "system-critical priority": ({"priority": 2_000_000_000}, {}, lifted("SystemCriticalPods")),
    "the critical-pod annotation": (
        {"annotations": {"scheduler.alpha.kubernetes.io/critical-pod": ""}},
        {},
        {"evictSystemCriticalPods": True},
    ),
    "a priority threshold, even with critical pods exposed": (
        {"priority": 500},
        {"priorityThreshold": {"value": 500}, "evictSystemCriticalPods": True},
        {"priorityThreshold": {"value": 501}},
    ),
    "a priority class": ({"priority": 500}, {"priorityThreshold": {"name": "gold"}}, {}),
    "a claim": ({"volumes": mounting("data")}, {"ignorePvcPods": True}, {}),
    "a storage class": (
        {"volumes": mounting("data")},
        storage_classes("local"),
        storage_classes("other"),
    ),
    "no budget": ({}, extra("PodsWithoutPDB"), {}),
    "labels": (
        {},
        {"labelSelector": {"matchLabels": {"app": "db"}}},
        {"labelSelector": {"matchLabels": {"app": "web"}}},
    ),
    "too few replicas": ({}, {"minReplicas": 2}, {}),
    "youth": ({"age": 59}, {"minPodAge": "1m"}, {"minPodAge": "59s"}),
    "prefer-no-eviction": (
        {"annotations": {"descheduler.alpha.kubernetes.io/prefer-no-eviction": ""}},
        {"noEvictionPolicy": "Mandatory"},
        {},
    ),
}


def outcome(shape, evictor=None, **settings):
    result = plan([AROUND, workload("web", "n1", **shape)], TAINTS, evictor=evictor, **settings)
    return "moves" if moved(result) else held(result).get("web-0")


@pytest.mark.parametrize(("shape", "on", "off"), PROTECTIONS.values(), ids=list(PROTECTIONS))
def test_a_protection_holds_until_it_is_lifted(shape, on, off):
    assert outcome(shape, on) == "Protected"
    assert outcome(shape, off) == "moves"
    assert outcome({**shape, "annotations": shape.get("annotations", {}) | EVICT}, on) == "moves"


OUTCOMES = {
    "a bare pod": ({"owners": None}, "Protected"),
    "a bare pod that asks for it": ({"owners": None, "annotations": EVICT}, "moves"),
    "a mirror pod that asks for it": (
        {"annotations": {"kubernetes.io/config.mirror": "x"} | EVICT},
        "Protected",
    ),
    "a static pod": ({"annotations": {"kubernetes.io/config.source": "file"}}, "Protected"),
    "a terminating pod that asks for it": ({"terminating": True, "annotations": EVICT}, None),
    "evict: false lifts nothing": (
        {"volumes": SCRATCH, "annotations": dict.fromkeys(EVICT, "false")},
        "Protected",
    ),
    "kube-system": ({"namespace": "kube-system"}, "Protected"),
    "not safe to evict": ({"annotations": {AUTOSCALER: "false"}}, "Protected"),
    "safe to evict": ({"volumes": SCRATCH, "annotations": {AUTOSCALER: "true"}}, "moves"),
    "its local volume is safe": (
        {"volumes": SCRATCH, "annotations": {f"{AUTOSCALER}-local-volumes": "tmp,scratch"}},
        "moves",
    ),
    "another local volume is safe": (
        {"volumes": SCRATCH, "annotations": {f"{AUTOSCALER}-local-volumes": "tmp"}},
        "Protected",
    ),
    "do not disrupt": ({"annotations": {"karpenter.sh/do-not-disrupt": "true"}}, "Protected"),
    "do not disrupt for an hour, a day ago": (
        {"annotations": {"karpenter.sh/do-not-disrupt": "1h"}},
        "moves",
    ),
    "a Job that was not read": ({"kind": "Job"}, "NotReplaced"),
}


@pytest.mark.parametrize(("shape", "expected"), OUTCOMES.values(), ids=list(OUTCOMES))
def test_what_protects_a_pod_by_default(shape, expected):
    assert outcome(shape) == expected


def test_settings_lift_restows_own_protections():
    assert outcome({"namespace": "kube-system"}, protectedNamespaces=[]) == "moves"
    unsafe = {"annotations": {AUTOSCALER: "false"}}
    assert outcome(unsafe, honorAutoscalerAnnotations=False) == "moves"


def test_a_resource_claim_protects_on_request():
    claims = {"resourceClaims": [{"name": "gpu"}]}
    assert outcome(claims, extra("PodsWithResourceClaims")) == "Protected"
    assert outcome(claims) == "Unpredictable"


@pytest.mark.parametrize(
    "shape",
    [
        {"schedulingGroup": {"podGroupName": "training"}},
        {"workloadRef": {"name": "training", "podGroup": "workers"}},
        {"status": {"extendedResourceClaimStatus": {"requestMappings": [{"resourceName": "a/b"}]}}},
    ],
)
def test_a_member_of_a_pod_group_or_a_user_of_a_device_class_stays(shape):
    assert outcome(shape) == "Unpredictable"


def test_the_evict_annotation_does_not_lift_the_namespace_selector():
    for tier, expected in (("prod", "moves"), ("test", "Protected")):
        evictor = {"namespaceLabelSelector": {"matchLabels": {"tier": tier}}}
        assert outcome({"annotations": EVICT}, evictor) == expected


def test_a_budget_exposes_a_pod_to_pods_without_pdb():
    objects = [RETIRING, workload("web", "n1"), budget("web", allowed=1)]
    assert moved(plan(objects, TAINTS, evictor=extra("PodsWithoutPDB"))) == ["web-0"]


@pytest.mark.parametrize("kind", ["Job", "PyTorchJob"])
def test_a_running_job_moves_for_balance_only_on_request(kind):
    objects = [nodes(2), workload("train", "n1 n1", kind=kind)]
    assert set(held(plan(objects, DUPLICATES)).values()) == {"Protected"}
    assert moved(plan(objects, DUPLICATES, balanceRunningJobs=True)) == ["train-0"]


def test_min_replicas_counts_only_live_pods_and_waits_for_replacements():
    dying = workload("web", "n1 n2", each={1: {"terminating": True}})
    assert held(plan([RETIRING, dying], TAINTS, evictor={"minReplicas": 2})) == {
        "web-0": "Protected"
    }
    both = plan(
        [RETIRING, workload("web", "n1 n1")], TAINTS, evictor={"minReplicas": 2}, maxUnavailable=2
    )
    assert [move.wave for move in both.moves] == [1, 2]


def test_restow_never_evicts_itself():
    state = cluster(RETIRING, workload("restow", "n1", annotations=EVICT))
    result = make_plan(
        state, policy(TAINTS), Schedulers.default(), NOW, PlanOptions(own_pod="shop/restow-0")
    )
    assert held(result) == {"restow-0": "Protected"}


def test_a_priority_class_that_does_not_exist_is_an_error():
    with pytest.raises(RestowError, match="PriorityClass platinum, which doesn't exist"):
        outcome({}, {"priorityThreshold": {"name": "platinum"}})
