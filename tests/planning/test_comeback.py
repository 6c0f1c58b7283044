"""What follows an eviction, by the pod's owner and its own fields."""

import pytest

from restow._cluster.state import Unread
from restow._planning.landing.admission import with_usage
from restow._planning.landing.comeback import comeback_of
from restow._planning.landing.replacement import next_shape
from restow._planning.plan import How, Order
from tests.planning.scenes import LOW, OLD, RETIRING, TAINTS, load, nodes
from tests.scheduler_model.storage_builders import claim
from tests.support.builders import (
    apart_from,
    budget,
    cluster,
    custom_owner,
    manifest,
    node,
    owner,
    pod,
    record,
    workload,
)
from tests.support.plans import held, landings, moved, plan

EVICT = {"descheduler.alpha.kubernetes.io/evict": "true"}
VM = {"descheduler.alpha.kubernetes.io/request-evict-only": ""}
MIGRATING = "descheduler.alpha.kubernetes.io/eviction-in-progress"
CRASHING = {"ready": False, "restarts": 200, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}
RESTARTS = {"RemovePodsHavingTooManyRestarts": {"podRestartThreshold": 100}}
FAILED = {"RemoveFailedPods": {}}
HOT = [nodes(2), load("n1", "1")]


def outcome(*objects, strategies=TAINTS, **options):
    result = plan(list(objects), strategies, **options)
    return [*("moves" for _ in result.moves), *held(result).values()]


def operated(kind, on="n1", **more):
    return workload("db", on, kind="Custom", owners=[custom_owner(kind, "db")], **more)


OWNERS = {
    "apps/v1/ReplicaSet": (Order.AT_ONCE, False, "n2"),
    "apps/v1/StatefulSet": (Order.ONCE_GONE, True, "n1"),
    "apps.kruise.io/v1beta1/StatefulSet": (Order.ONCE_GONE, True, "n1"),
    "core.strimzi.io/v1beta2/StrimziPodSet": (Order.ONCE_GONE, True, "n1"),
    "postgresql.cnpg.io/v1/Cluster": (Order.ONCE_GONE, True, "n1"),
    "/StrimziPodSet": (Order.ONCE_GONE, True, "n1"),
    "example.com/v1/Cluster": (Order.EITHER, False, "n1 n2"),
    "example.com/v1/ReplicaSet": (Order.EITHER, False, "n1 n2"),
}


@pytest.mark.parametrize(("kind", "expected"), OWNERS.items(), ids=list(OWNERS))
def test_the_owner_decides_whether_the_old_pod_is_still_there(kind, expected):
    db = operated(kind, cpu="1", affinity=apart_from("db"))
    (move,) = plan([node("n1", cpu="8"), node("n2"), db], OLD).moves
    places = " ".join(place.node for place in move.landing)
    assert (move.comeback.order, move.comeback.same_name, places) == expected


def test_a_custom_owner_is_not_taken_for_its_built_in_namesake():
    *_, built_in = workload("db", [], kind="StatefulSet")
    built_in["metadata"]["deletionTimestamp"] = "2026-12-01T11:00:00Z"
    result = plan([RETIRING, operated("apps.kruise.io/v1beta1/StatefulSet"), built_in], TAINTS)
    assert landings(result) == {"n2"}


@pytest.mark.parametrize(
    ("kind", "expected"), [("apps/v1/ReplicaSet", "moves"), ("example.com/v1/Pool", "WouldReturn")]
)
def test_a_pod_of_an_unknown_owner_moves_only_if_both_orders_cure(kind, expected):
    # The second node has more memory requested, so it wins only while the old pod is there.
    scene = [nodes(2), load("n1", "1100m"), load("n2", "100m", memory="10Gi")]
    db = operated(kind, cpu="1", affinity=apart_from("db"))
    assert held(plan([scene, db], LOW)).get("db-0", "moves") == expected


def job(on="n1", status=None, annotations=None, cpu="100m", **spec):
    pods = workload("etl", on, kind="Job", restartPolicy="Never", annotations=annotations, cpu=cpu)
    return [pods, manifest("Job", "etl", spec=spec, status=status or {})]


def rules(*each):
    return {"podFailurePolicy": {"rules": list(each)}}


def on_disruption(action):
    return {"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]}


def on_codes(action, operator, *values):
    return {"action": action, "onExitCodes": {"operator": operator, "values": values}}


INDEX_FAILED = {"batch.kubernetes.io/job-index-failure-count": "1"}
JOBS = {
    "six retries by default": ({"status": {"failed": 5}}, True),
    "all six used": ({"status": {"failed": 6}}, False),
    "no retry": ({"backoffLimit": 0}, False),
    "a failure not yet counted": (
        {"backoffLimit": 1, "status": {"uncountedTerminatedPods": {"failed": ["u"]}}},
        False,
    ),
    "a pod that has yet to stop": (
        {"backoffLimit": 1, "podReplacementPolicy": "Failed", "status": {"terminating": 1}},
        False,
    ),
    "disruptions are free": ({"backoffLimit": 0, **rules(on_disruption("Ignore"))}, True),
    "a disruption fails it": (rules(on_disruption("FailJob")), False),
    "a kill fails it first": (
        rules(on_codes("FailJob", "In", 137), on_disruption("Ignore")),
        False,
    ),
    "any error fails it": (rules(on_codes("FailJob", "NotIn", 0)), False),
    "a program that is stopped may fail it": (rules(on_codes("FailJob", "In", 1)), False),
    "or fail its index": (rules(on_codes("FailIndex", "In", 1)), False),
    "unless the disruption is ignored first": (
        rules(on_disruption("Ignore"), on_codes("FailJob", "In", 1)),
        True,
    ),
    "only a bug fails it": (rules(on_codes("FailJob", "In", 42), on_disruption("Ignore")), True),
    "its index has a retry": ({"backoffLimitPerIndex": 2, "annotations": INDEX_FAILED}, True),
    "its index has none": ({"backoffLimitPerIndex": 1, "annotations": INDEX_FAILED}, False),
    "a work queue that is ending": ({"status": {"succeeded": 1}}, False),
    "more completions to come": ({"completions": 5, "status": {"succeeded": 1}}, True),
    "suspended": ({"suspend": True}, False),
}


@pytest.mark.parametrize(("fields", "retries"), JOBS.values(), ids=list(JOBS))
def test_a_jobs_pod_obeys_a_hard_rule_only_if_the_job_retries(fields, retries):
    assert outcome(RETIRING, job(**fields)) == ["moves" if retries else "NotReplaced"]
    (move,) = plan([nodes(2), job(**fields)], OLD).moves
    assert (move.recreated, bool(move.landing)) == (retries, retries)


@pytest.mark.parametrize("at_once", [1, 3])
def test_each_move_uses_up_a_retry(at_once):
    found = outcome(RETIRING, job("n1 n1 n1", backoffLimit=2), maxUnavailable=at_once)
    assert found == ["moves", "moves", "NotReplaced"]


def test_a_job_that_was_not_read_is_not_known_to_retry():
    state = cluster(RETIRING, job()[0])
    state.unread["Job"] = Unread.FORBIDDEN
    result = plan(state, TAINTS)
    assert held(result) == {"etl-0": "NotReplaced"}
    assert "the role can't list jobs" in result.warnings[0].message


RUNNER = {"kind": "actions.github.com/v1alpha1/EphemeralRunner", "restartPolicy": "Never"}


def test_a_pod_that_runs_once_moves_for_balance_only_on_request():
    def moves(scene, **options):
        return moved(plan([HOT, scene], LOW, **options))

    runner = operated(**RUNNER, cpu="1500m")
    assert moves(runner) == moves(job(cpu="1500m")) == []
    assert moves(runner, balanceRunningJobs=True) == ["db-0"]
    assert moves(job(cpu="1500m"), balanceRunningJobs=True) == ["etl-0"]
    assert moves(job(cpu="1500m", backoffLimit=0), balanceRunningJobs=True) == []
    assert moves(operated(**RUNNER, cpu="1500m", annotations=EVICT)) == ["db-0"]


def test_a_runner_stays_on_a_cordoned_node_and_is_promised_no_landing_when_too_old():
    assert outcome(RETIRING, operated(**RUNNER)) == ["NotReplaced"]
    (move,) = plan([nodes(2), operated(**RUNNER)], OLD).moves
    assert (move.recreated, move.landing) == (False, ())


@pytest.mark.parametrize(
    "mark",
    [
        {"annotations": {"scheduling.k8s.io/group-name": "train"}},
        {"labels": {"scheduling.x-k8s.io/pod-group": "train"}},
        {"labels": {"kueue.x-k8s.io/pod-group-name": "train"}},
    ],
)
def test_a_gang_loses_no_member_that_works(mark):
    assert outcome(RETIRING, workload("train", "n1", **mark)) == ["Unpredictable"]
    crashing = workload("train", "n1", **mark, **CRASHING)
    assert outcome(nodes(2), crashing, strategies=RESTARTS) == ["moves"]


def test_a_pod_that_its_operator_pins_stays():
    engine = {"kind": "longhorn.io/v1beta2/InstanceManager", "restartPolicy": "Never"}
    scene = [nodes(2), operated(**engine, cpu="1800m"), workload("web", "n1", cpu="400m")]
    assert moved(plan(scene, LOW, balanceRunningJobs=True)) == ["web-0"]
    assert outcome(RETIRING, operated(**engine, annotations=EVICT)) == ["WouldReturn"]


def vms(cpu="1200m"):
    for name in ("a", "b"):
        machine = [custom_owner("kubevirt.io/v1/VirtualMachineInstance", name)]
        fields = {"labels": {"app": name}, "annotations": VM, "restartPolicy": "Never"}
        yield pod(name, "n1", owners=machine, cpu=cpu, **fields)


def test_a_vm_is_asked_to_migrate_though_its_budget_is_spent():
    budgets = [budget(name, allowed=0) for name in "ab"]
    (move,) = plan([nodes(2), *vms(), budgets], LOW).moves
    assert (move.how, move.booked_on, move.outage) == (How.REQUEST, "n2", False)


def test_a_migration_never_targets_its_own_node():
    result = plan([nodes(2), *vms("100m"), load("n2", "3")], OLD)
    assert (moved(result), landings(result)) == (["a", "b"], {"n2"})


@pytest.mark.parametrize(("most", "hows"), [(0, [How.REQUEST]), (1, [])])
def test_only_a_budget_that_never_allows_is_taken_for_the_drain_cleaners(most, hows):
    brokers = operated("core.strimzi.io/v1beta2/StrimziPodSet", "n1 n2")
    result = plan([RETIRING, brokers, budget("db", allowed=0, maxUnavailable=most)], TAINTS)
    assert [move.how for move in result.moves] == hows


@pytest.mark.parametrize(
    ("annotations", "expected"), [({"vpaUpdates": "container 0"}, "NoRoom"), ({}, "moves")]
)
def test_a_pod_that_vpa_has_sized_comes_back_at_that_size(annotations, expected):
    resized, replica_set = workload("web", "n1", each={0: {"cpu": "3", "annotations": annotations}})
    resized["metadata"]["generation"] = 2
    replica_set["metadata"]["ownerReferences"] = [owner("Deployment", "web")]
    assert outcome(RETIRING[0], node("n2", cpu="2"), resized, replica_set) == [expected]


def quota(hard, used, **spec):
    return manifest("ResourceQuota", "team", spec={"hard": hard, **spec}, status={"used": used})


def limits(type="Container", **item):
    return manifest("LimitRange", "sizes", spec={"limits": [{"type": type, **item}]})


def of_class(operator, *values):
    scope = {"scopeName": "PriorityClass", "operator": operator, "values": values}
    return {"scopeSelector": {"matchExpressions": [scope]}}


OVER = {"requests.cpu": "1"}, {"requests.cpu": "1500m"}
ADMISSION = {
    "a quota with room": (quota({"cpu": "2"}, {"cpu": "1500m"}), Order.AT_ONCE),
    "a quota that is exactly full": (quota({"pods": "3"}, {"pods": "3"}), Order.ONCE_GONE),
    "an overdrawn quota": (quota(*OVER), "team is overdrawn for requests.cpu"),
    "overdrawn for something else": (quota({"secrets": "1"}, {"secrets": "2"}), Order.AT_ONCE),
    "overdrawn for its class": (quota(*OVER, **of_class("In", "gold")), "overdrawn"),
    "overdrawn for another class": (quota(*OVER, **of_class("NotIn", "gold")), Order.AT_ONCE),
    "overdrawn for pods with a deadline": (quota(*OVER, scopes=["Terminating"]), Order.AT_ONCE),
    "overdrawn for pods with requests": (quota(*OVER, scopes=["NotBestEffort"]), "overdrawn"),
    "a quota that can't be understood": (quota({"cpu": "plenty"}, {}), "can't be understood"),
    "a quota on limits": (quota({"limits.memory": "9Gi"}, {}), "state limits.memory"),
    "a quota on limits, with a default": (
        [quota({"limits.memory": "9Gi"}, {}), limits(default={"memory": "1Gi"})],
        Order.AT_ONCE,
    ),
    "above a max": (limits(max={"cpu": "200m"}), "more cpu than its max"),
    "within a max": (limits(max={"cpu": "1"}), Order.AT_ONCE),
    "below a min": (limits(min={"cpu": "1"}), "less cpu than its min"),
    "above a default limit": (limits(default={"cpu": "200m"}), "than its default limit"),
    "a pod without a limit": (limits("Pod", max={"cpu": "1"}), "the pod has no cpu limit"),
    "a ratio": (limits(max={"cpu": "2"}, maxLimitRequestRatio={"cpu": "2"}), "Ratio for cpu"),
    "a default that fits no node": (limits(defaultRequest={"memory": "99Gi"}), "Insufficient"),
}


@pytest.mark.parametrize(("rule", "expected"), ADMISSION.values(), ids=list(ADMISSION))
def test_admission_decides_whether_a_replacement_can_be_created(rule, expected):
    web = workload("web", "n1 n2 n2", cpu="500m", priorityClassName="gold")
    result = plan([RETIRING, web, manifest("PriorityClass", "gold"), rule], TAINTS)
    if isinstance(expected, Order):
        assert [move.comeback.order for move in result.moves] == [expected]
    else:
        (hold,) = result.holds
        assert expected in hold.detail
        assert hold.cause == ("NoRoom" if expected == "Insufficient" else "NotReplaced")


FAST = "fast.storageclass.storage.k8s.io"
STORAGE_QUOTAS = {
    "room for a second claim": ("requests.storage", "40Gi", "30Gi", [Order.AT_ONCE]),
    "exactly full": ("requests.storage", "30Gi", "30Gi", [Order.ONCE_GONE]),
    "overdrawn": ("requests.storage", "25Gi", "30Gi", []),
    "too many claims": ("persistentvolumeclaims", "2", "3", []),
    "too many objects": ("count/persistentvolumeclaims", "2", "3", []),
    "overdrawn for the default class": (f"{FAST}/requests.storage", "25Gi", "30Gi", []),
    "overdrawn for another class": (f"un{FAST}/persistentvolumeclaims", "2", "3", [Order.AT_ONCE]),
}


@pytest.mark.parametrize(
    ("name", "hard", "used", "orders"), STORAGE_QUOTAS.values(), ids=list(STORAGE_QUOTAS)
)
def test_a_quota_must_admit_the_claim_of_an_ephemeral_volume(name, hard, used, orders):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "10Gi"}}}
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": spec}}}
    fast = manifest("StorageClass", "fast", provisioner="disks.example.com")
    fast["metadata"]["annotations"] = {"storageclass.kubernetes.io/is-default-class": "true"}
    web = workload("web", "n1 n2 n2", volumes=[scratch])
    result = plan([RETIRING, web, fast, quota({name: hard}, {name: used})], TAINTS)
    assert [move.comeback.order for move in result.moves] == orders
    assert [hold.cause for hold in result.holds] == ([] if orders else ["NotReplaced"])


def test_an_applied_quota_counts_the_claims_that_exist():
    state = cluster(RETIRING, [claim(name, "fast", size="3Gi") for name in "ab"])
    used = with_usage(record(quota({"requests.storage": "10Gi"}, {})), state).used
    assert (used["persistentvolumeclaims"], used["requests.storage"]) == (2000, 6000 * 2**30)


def test_a_quotas_last_room_serves_one_move_of_a_wave():
    scene = [RETIRING, workload("a", "n1 n1"), workload("b", "n1 n1")]
    result = plan([scene, quota({"pods": "5"}, {"pods": "4"})], TAINTS)
    assert [move.comeback.order for move in result.moves] == [Order.AT_ONCE, Order.ONCE_GONE] * 2


@pytest.mark.parametrize(("read", "expected"), [(True, "NotReplaced"), (False, "moves")])
def test_a_pod_whose_priority_class_is_gone_stays(read, expected):
    state = cluster(RETIRING, workload("web", "n1", priorityClassName="gone"))
    state.unread |= {} if read else {"PriorityClass": Unread.ABSENT}
    result = plan(state, TAINTS)
    assert held(result).get("web-0", "moves") == expected


def test_a_controller_that_fails_to_create_pods_loses_none():
    web = workload("web", "n1")
    web[-1]["status"] = {"conditions": [{"type": "ReplicaFailure", "status": "True"}]}
    assert outcome(RETIRING, web) == ["NotReplaced"]


def test_pods_that_crash_are_cleared_whatever_guards_those_that_work():
    web = workload("web", "n1 n1 n2", each={0: CRASHING, 1: CRASHING})
    scene = [nodes(2), load("n2", "3900m"), web]
    guards = {"evictor": {"nodeFit": True, "minReplicas": 5}}
    lenient = budget("web", allowed=0, desired=2, unhealthyPodEvictionPolicy="AlwaysAllow")
    assert outcome(scene, lenient, strategies=RESTARTS, **guards) == ["moves"] * 2
    strict = budget("web", allowed=0, desired=2)
    assert outcome(scene, strict, strategies=RESTARTS) == ["DisruptionBudget"] * 2


def test_a_protected_namespace_gives_up_only_finished_pods():
    each = {0: {"phase": "Failed"}, 1: CRASHING}
    scene = [nodes(2), workload("dns", "n1 n1", namespace="openshift-dns", each=each)]
    result = plan(scene, FAILED | RESTARTS, protectedNamespaces=["openshift-*"])
    assert (moved(result), held(result)) == (["dns-0"], {"dns-1": "Protected"})
    assert len(plan(scene, RESTARTS, protectedNamespaces=["openshift"]).moves) == 1


def test_evict_false_protects():
    kept = workload("dns", "n1", annotations=dict.fromkeys(EVICT, "false"))
    assert outcome(RETIRING, kept) == ["Protected"]


def test_a_migration_under_way_relieves_its_node_and_uses_up_the_limit():
    first, second = vms()
    first["metadata"]["annotations"] = VM | {MIGRATING: ""}
    relieved = plan([nodes(2), first, second], LOW)
    assert (moved(relieved), held(relieved)) == ([], {})
    limited = plan([RETIRING, first, second], TAINTS, top={"maxNoOfPodsToEvictPerNode": 1})
    assert (moved(limited), held(limited)) == ([], {"b": "Limit"})


def test_a_broker_that_is_marked_for_rolling_holds_up_its_siblings():
    marked = {0: {"annotations": {"strimzi.io/manual-rolling-update": "true"}}}
    brokers = operated("core.strimzi.io/v1beta2/StrimziPodSet", "n1 n1 n2", each=marked)
    assert outcome(RETIRING, brokers) == ["Pace"]


CANARIES = {
    "it has rested for a day": ({}, ["moves", "moves"]),
    "it has just taken a step": ({"age": 60}, ["Unpredictable"] * 2),
    "a pod of it is being deleted": ({"terminating": True}, ["Pace"] * 2),
}


@pytest.mark.parametrize(("canary", "expected"), CANARIES.values(), ids=list(CANARIES))
def test_a_rollout_that_rests_is_no_rollout(canary, expected):
    sets = [workload("stable", "n1 n1 n2"), workload("canary", "n2", **canary)]
    for *_, each in sets:
        each["metadata"]["ownerReferences"] = [custom_owner("argoproj.io/v1alpha1/Rollout", "shop")]
    assert outcome(RETIRING, sets) == expected


def test_an_edited_template_may_name_a_class_that_does_not_exist():
    *pods, replica_set = workload("web", "n1")
    replica_set["metadata"]["generation"] = 2
    replica_set["spec"]["template"]["spec"]["priorityClassName"] = "typo"
    assert outcome(RETIRING, pods, replica_set) == ["NotReplaced"]


def test_a_failed_pod_needs_no_room_elsewhere():
    wiki = workload("wiki", "n1 n1", cpu="500m", each={1: {"phase": "Failed"}})
    scene = [nodes(2), load("n2", "3900m"), wiki]
    assert moved(plan(scene, FAILED, evictor={"nodeFit": True})) == ["wiki-1"]


def test_what_is_known_of_a_shape_follows_a_new_record_and_its_rollback():
    state = cluster(node("n1"), workload("web", "n1", memory=None))
    (web,) = state.pods()

    def known():
        return comeback_of(web, state).order, next_shape(web, state).requests.get("memory")

    assert known() == (Order.AT_ONCE, None)
    with state.trial():
        state.put("LimitRange", record(limits(defaultRequest={"memory": "1Gi"})))
        assert known() == (Order.AT_ONCE, 2**30)
        state.put("LimitRange", record(limits(min={"cpu": "1"})))
        assert known() == (Order.NEVER, None)
    assert known() == (Order.AT_ONCE, None)
