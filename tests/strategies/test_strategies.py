"""Which pods each strategy names, argument by argument."""

import pytest

from restow._cluster.placement import HOSTNAME, ZONE
from restow._cluster.wire import PREFERRED, REQUIRED
from restow._planning.cycle import Cycle
from restow._scheduler_model.profiles import Schedulers
from tests.planning.scenes import (
    AFFINITY,
    ANTI_AFFINITY,
    DUPLICATES,
    HIGH,
    LOW,
    SPREAD,
    load,
    nodes,
    packing_scheduler,
)
from tests.support.builders import (
    DAY,
    NOW,
    apart_from,
    budget,
    cluster,
    manifest,
    node,
    prefers_node,
    record,
    requires_node,
    selecting,
    spread,
    toleration,
    workload,
)
from tests.support.plans import held, moved, plan, policy


def waiting(reason):
    return {"waiting": {"reason": reason}}


def exited(code, reason="Error"):
    return {"terminated": {"exitCode": code, "reason": reason}}


def init(**status):
    return {"status": {"initContainerStatuses": [{"name": "setup", **status}]}}


RESTARTS, LIFE, FAILED = "RemovePodsHavingTooManyRestarts", "PodLifeTime", "RemoveFailedPods"
FIVE, INIT, GONE = (
    {"podRestartThreshold": 5},
    {"includingInitContainers": True},
    {"phase": "Failed"},
)
DEBUGGER = {"status": {"ephemeralContainerStatuses": [{"state": exited(1)}]}}
UNREADY_FOR = {"type": "Ready", "status": "False", "minTimeSinceLastTransitionSeconds": 60}

# A strategy and its arguments, a pod that it names, and one that it doesn't.
HEALTH = {
    "restarts reach the threshold": (RESTARTS, FIVE, {"restarts": 5}, {"restarts": 4}),
    "init restarts add up on request": (
        RESTARTS,
        FIVE | INIT,
        {"restarts": 2, **init(restartCount=3)},
        init(restartCount=4),
    ),
    "init restarts don't otherwise": (RESTARTS, FIVE, {"restarts": 5}, init(restartCount=9)),
    "restarts in a state": (
        RESTARTS,
        FIVE | {"states": ["CrashLoopBackOff"]},
        {"restarts": 5, "state": waiting("CrashLoopBackOff")},
        {"restarts": 5},
    ),
    "a lifetime is passed, not reached": (
        LIFE,
        {"maxPodLifeTimeSeconds": 60},
        {"age": 61},
        {"age": 60},
    ),
    "a phase": (LIFE, {"states": ["Succeeded"]}, {"phase": "Succeeded"}, {}),
    "a pod's reason": (LIFE, {"states": ["Evicted"]}, {"status": {"reason": "Evicted"}}, {}),
    "an init container's reason": (
        LIFE,
        {"states": ["ErrImagePull"]} | INIT,
        init(state=waiting("ErrImagePull")),
        {},
    ),
    "an ephemeral container's reason": (
        LIFE,
        {"states": ["Error"], "includingEphemeralContainers": True},
        DEBUGGER,
        init(state=exited(1)),
    ),
    "an exit code, never an ephemeral one": (
        LIFE,
        {"exitCodes": [1], "includingEphemeralContainers": True},
        {"state": exited(1)},
        DEBUGGER,
    ),
    "a condition that has lasted": (
        LIFE,
        {"conditions": [UNREADY_FOR]},
        {"ready": False, "age": 60},
        {"ready": False, "age": 59},
    ),
    "all criteria must hold": (
        LIFE,
        {"maxPodLifeTimeSeconds": 60, "states": ["Pending"]},
        {"phase": "Pending"},
        {"phase": "Pending", "age": 5},
    ),
    "owners included": (
        LIFE,
        {"states": ["Running"], "ownerKinds": {"include": ["Job"]}},
        {"kind": "Job"},
        {},
    ),
    "owners excluded": (
        LIFE,
        {"states": ["Running"], "ownerKinds": {"exclude": ["Job"]}},
        {},
        {"kind": "Job"},
    ),
    "namespaces included": (
        LIFE,
        {"states": ["Running"], "namespaces": {"include": ["bank"]}},
        {"namespace": "bank"},
        {},
    ),
    "labels": (LIFE, {"states": ["Running"], "labelSelector": selecting("yes")}, {}, {}),
    "failed an hour after creation": (FAILED, {}, GONE | {"age": 3600}, GONE | {"age": 3599}),
    "failed, not succeeded": (FAILED, {}, GONE, {"phase": "Succeeded"}),
    "failed for a reason and with a code": (
        FAILED,
        {"reasons": ["OOMKilled"], "exitCodes": [137]},
        GONE | {"state": exited(137, "OOMKilled")},
        GONE | {"state": exited(1, "OOMKilled")},
    ),
    "failed in an init container": (
        FAILED,
        {"exitCodes": [2]} | INIT,
        GONE | init(state=exited(2)),
        GONE,
    ),
    "failed, but for some owners": (
        FAILED,
        {"excludeOwnerKinds": ["Job"]},
        GONE,
        GONE | {"kind": "Job"},
    ),
}


@pytest.mark.parametrize(("strategy", "args", "yes", "no"), HEALTH.values(), ids=list(HEALTH))
def test_health_strategies_name_the_right_pods(strategy, args, yes, no):
    result = plan(
        [nodes(2), workload("yes", "n1", **yes), workload("no", "n1", **no)], {strategy: args}
    )
    assert (moved(result), held(result)) == (["yes-0"], {})


def test_a_failed_bare_pod_goes_only_on_request():
    objects = [nodes(2), workload("bare", "n1", kind="Job", owners=None, phase="Failed")]
    assert held(plan(objects, {FAILED: {}})) == {"bare-0": "Protected"}
    assert moved(plan(objects, {FAILED: {}}, evictor={"evictFailedBarePods": True})) == ["bare-0"]


def test_the_worst_go_first():
    apps = [workload(app, "n1", age=DAY + n, restarts=5 + n) for n, app in enumerate("abc")]
    for strategies in ({RESTARTS: FIVE}, {LIFE: {"maxPodLifeTimeSeconds": 1}}):
        assert moved(plan([nodes(2), apps], strategies)) == ["c-0", "b-0", "a-0"]


def test_equal_candidates_go_by_priority_then_qos_then_their_annotation():
    limited = [{"name": "app", "resources": {"limits": {"cpu": "100m", "memory": "1Mi"}}}]
    reluctant = {"descheduler.alpha.kubernetes.io/prefer-no-eviction": ""}
    apps = [
        workload("a", "n1", priority=1, cpu=None),
        workload("b", "n1", priority=0, containers=limited),
        workload("c", "n1", priority=0, annotations=reluctant),
        workload("d", "n1", priority=0),
        workload("e", "n1", priority=0, cpu=None),
        workload("f", "n1"),
    ]
    objects = [node("n1", taints=["retire:NoSchedule"]), node("n2"), apps]
    result = plan(objects, {"RemovePodsViolatingNodeTaints": {}})
    assert moved(result) == ["f-0", "e-0", "d-0", "c-0", "b-0", "a-0"]


TAINT_CASES = {
    "a hard taint": ("k=v:NoSchedule", {}, [], True),
    "a tolerated one": ("k=v:NoSchedule", {}, ["k=v:NoSchedule"], False),
    "NoExecute is Kubernetes' own job": ("k=v:NoExecute", {}, [], False),
    "a soft taint": ("k=v:PreferNoSchedule", {}, [], False),
    "a soft taint on request": (
        "k=v:PreferNoSchedule",
        {"includePreferNoSchedule": True},
        [],
        True,
    ),
    "never our own": ("restow/hot:PreferNoSchedule", {"includePreferNoSchedule": True}, [], False),
    "excluded by key": ("k=v:NoSchedule", {"excludedTaints": ["k"]}, [], False),
    "another value is excluded": ("k=v:NoSchedule", {"excludedTaints": ["k=w"]}, [], True),
    "included by value": ("k=v:NoSchedule", {"includedTaints": ["k=v"]}, [], True),
    "nothing is included": ("k=v:NoSchedule", {"includedTaints": []}, [], False),
}


@pytest.mark.parametrize(
    ("taint", "args", "bears", "goes"), TAINT_CASES.values(), ids=list(TAINT_CASES)
)
def test_taints(taint, args, bears, goes):
    web = workload("web", "n1", tolerations=[toleration(each) for each in bears])
    objects = [node("n1", taints=[taint]), node("n2"), web]
    result = plan(objects, {"RemovePodsViolatingNodeTaints": args}, maxOutages=1)
    assert (len(result.moves), held(result)) == (goes, {})


def test_the_policys_node_selector_narrows_sources_and_not_landings():
    tainted = {"taints": ["k:NoSchedule"]}
    pool = [node(name, labels={"pool": "a"}, **tainted) for name in ("a1", "a2")]
    objects = [pool, node("b1", **tainted), node("b2"), workload("web", "a1 b1")]
    result = plan(objects, {"RemovePodsViolatingNodeTaints": {}}, top={"nodeSelector": "pool=a"})
    assert [(move.pod.node, move.booked_on) for move in result.moves] == [("a1", "b2")]


def test_node_affinity():
    apps = [
        workload("requires", "n1", affinity=requires_node("disk", "ssd")),
        workload("prefers", "n1", affinity=prefers_node("disk", "ssd")),
        workload("content", "n2", affinity=prefers_node("disk", "ssd")),
        workload("selects", "n1", nodeSelector={"disk": "ssd"}),
    ]
    objects = [node("n1"), node("n2", labels={"disk": "ssd"}), apps]
    for kinds, expected in (
        ([REQUIRED], ["requires-0"]),
        ([PREFERRED, REQUIRED], ["prefers-0", "requires-0"]),
    ):
        assert (
            moved(plan(objects, {AFFINITY: {"nodeAffinityType": kinds}}, maxOutages=2)) == expected
        )


ZONES = [node(name, zone=name[0]) for name in ("a1", "a2", "b1", "b2", "c1", "c2")]
ANTI_CASES = {
    "a mutual pair loses one": ([workload("web", "a1 a1", affinity=apart_from("web"))], ["web-0"]),
    "across a zone": ([workload("web", "a1 a2", affinity=apart_from("web", key=ZONE))], ["web-0"]),
    "only the pod with the rule": (
        [workload("db", "a1"), workload("web", "a1", affinity=apart_from("db"))],
        ["web-0"],
    ),
    "a terminating pod is no company": (
        [workload("db", "a1", terminating=True), workload("web", "a1", affinity=apart_from("db"))],
        [],
    ),
    "nor is another namespace's": (
        [workload("db", "a1", namespace="bank"), workload("web", "a1", affinity=apart_from("db"))],
        [],
    ),
    "unless the term selects that namespace": (
        [
            manifest("Namespace", "bank", meta={"labels": {"app": "vault"}}),
            workload("db", "a1", namespace="bank"),
            workload("web", "a1", affinity=apart_from("db", namespaceSelector=selecting("vault"))),
        ],
        ["web-0"],
    ),
    "a label that nodes lack makes no domain": (
        [workload("web", "a1 a1", affinity=apart_from("web", key="rack"))],
        [],
    ),
}


@pytest.mark.parametrize(("apps", "expected"), ANTI_CASES.values(), ids=list(ANTI_CASES))
def test_anti_affinity(apps, expected):
    result = plan([ZONES, apps], ANTI_AFFINITY)
    assert (moved(result), held(result)) == (expected, {})


def spread_over(on, *constraints, **more):
    return workload("web", on, topologySpreadConstraints=list(constraints), **more)


BOTH = {"constraints": ["DoNotSchedule", "ScheduleAnyway"]}
CRITICAL = {"priority": 2_000_000_000}
SPREAD_CASES = {
    "within the skew": (spread_over("a1 a2 b1 c1", spread("web")), {}, ""),
    "six in one zone": (spread_over("a1 a1 a1 a2 a2 a2", spread("web")), {}, "a a a a"),
    "skew stays flat for a move": (spread_over("a1 a1 a2 b1 b1 b2", spread("web")), {}, "a b"),
    "a wider skew": (spread_over("a1 a1 a2", spread("web", skew=2)), {}, "a"),
    "soft ones are ignored": (spread_over("a1 a2", spread("web", hard=False)), {}, ""),
    "unless asked for": (spread_over("a1 a2", spread("web", hard=False)), BOTH, "a"),
    "protected pods count": (spread_over("a1 a2", spread("web"), each={0: CRITICAL}), {}, "a"),
    "node affinity narrows the domains": (
        spread_over("a1 a2 b1 b2", spread("web"), affinity=requires_node(ZONE, "a", "b")),
        {},
        "",
    ),
}


@pytest.mark.parametrize(("web", "args", "zones"), SPREAD_CASES.values(), ids=list(SPREAD_CASES))
def test_topology_spread(web, args, zones):
    result = plan([ZONES, web], {SPREAD: args})
    assert sorted(move.pod.node[0] for move in result.moves) == zones.split()


@pytest.mark.parametrize(("hard", "moves"), [(False, 0), (True, 1)])
def test_only_a_hard_constraint_may_break_that_of_other_pods(hard, moves):
    front = {"labels": {"tier": "front"}}
    tier = spread("cache", hard=False, labelSelector={"matchLabels": front["labels"]})
    objects = [
        [node("a1", zone="a"), node("b1", zone="b")],
        workload("web", "a1 a1", topologySpreadConstraints=[spread("web", hard=hard)], **front),
        workload("cache", "b1 b1", topologySpreadConstraints=[tier], **front),
    ]
    result = plan(objects, {SPREAD: {"constraints": ["DoNotSchedule", "ScheduleAnyway"]}})
    assert len(result.moves) == moves


def test_a_pod_that_cannot_help_one_constraint_may_still_help_another():
    constraints = [spread("web", hard=False), spread("web", key=HOSTNAME, hard=False)]
    objects = [
        [node(name, zone=name[0]) for name in ("a1", "a2", "a3", "b1")],
        node("a4", zone="a", taints=["control-plane:NoSchedule"]),
        workload("web", "a1 a2 a3 a3 b1", topologySpreadConstraints=constraints),
    ]
    result = plan(objects, {SPREAD: {"constraints": ["ScheduleAnyway"]}})
    assert [(move.pod.node, move.booked_on) for move in result.moves] == [("a3", "b1")]


def test_one_move_serves_two_constraints():
    web = spread_over("a1 a2 a2 b1 b2 c1", spread("web"), spread("web", key=HOSTNAME))
    result = plan([ZONES, web], {SPREAD: {}})
    assert [(move.pod.node, move.booked_on) for move in result.moves] == [("a2", "c2")]


DUPLICATE_CASES = {
    "a share is rounded up": (workload("web", "n1 n1 n2 n3"), {}, 0),
    "the surplus goes": (workload("web", "n1 n1 n1"), {}, 2),
    "other images are no duplicates": (workload("web", "n1 n1", each={0: {"image": "x"}}), {}, 0),
    "excluded owners": (workload("web", "n1 n1"), {"excludeOwnerKinds": ["ReplicaSet"]}, 0),
    "excluded namespaces": (workload("web", "n1 n1"), {"namespaces": {"exclude": ["shop"]}}, 0),
    "pods tied to one node": (workload("web", "n1 n1", nodeSelector={HOSTNAME: "n1"}), {}, 0),
    "only the nodes that it may use share it": (
        workload("web", "n1 n1 n1 n1", affinity=requires_node(HOSTNAME, "n1", "n2")),
        {},
        2,
    ),
}


@pytest.mark.parametrize(
    ("web", "args", "moves"), DUPLICATE_CASES.values(), ids=list(DUPLICATE_CASES)
)
def test_duplicates(web, args, moves):
    result = plan([nodes(3), web], {"RemoveDuplicates": args})
    assert (len(result.moves), held(result)) == (moves, {})


def singles(on, count, cpu="400m", **more):
    return [workload(f"{on}-app{number}", on, cpu=cpu, **more) for number in range(count)]


HOT = [nodes(3), singles("n1", 8)]
GPU = {"nvidia.com/gpu": "1"}
LOW_CASES = {
    "down to the target": (HOT, {}, 3),
    "at the target is not over": ([nodes(3), singles("n1", 5)], {}, 0),
    "no node is idle": ([nodes(2), singles("n1", 8), singles("n2", 3)], {}, 0),
    "a cordoned node is not idle": (
        [node("n1"), node("n2", cordoned=True), singles("n1", 8)],
        {},
        0,
    ),
    "too few idle nodes": (HOT, {"numberOfNodes": 2}, 0),
    "its own limit": (HOT, {"evictionLimits": {"node": 2}}, 2),
    "an excluded namespace": (HOT, {"evictableNamespaces": {"exclude": ["shop"]}}, 0),
    "pods that ask for nothing don't help": ([HOT, workload("idle", "n1", cpu=None)], {}, 3),
    "around the mean": (
        [nodes(2), singles("n1", 8), singles("n2", 2)],
        {
            "useDeviationThresholds": True,
            "thresholds": {"cpu": 10},
            "targetThresholds": {"cpu": 10},
        },
        2,
    ),
    "by pod count": (
        [nodes(2, pods="10"), singles("n1", 7, cpu=None)],
        {"thresholds": {"pods": 20}, "targetThresholds": {"pods": 50}},
        2,
    ),
    "by an extended resource": (
        [nodes(2, resources={"nvidia.com/gpu": "4"}), singles("n1", 4, requests=GPU)],
        {"thresholds": dict.fromkeys(GPU, 20), "targetThresholds": dict.fromkeys(GPU, 50)},
        2,
    ),
}


@pytest.mark.parametrize(("objects", "args", "moves"), LOW_CASES.values(), ids=list(LOW_CASES))
def test_low_node_utilization(objects, args, moves):
    result = plan(objects, {"LowNodeUtilization": LOW["LowNodeUtilization"] | args})
    assert len(result.moves) == moves
    assert "idle-0" not in moved(result)


def test_the_node_furthest_above_its_target_goes_first():
    objects = [node("n1", memory="1Ti"), node("n2"), node("n3"), singles("n1", 6), singles("n2", 9)]
    result = plan(objects, LOW)
    assert result.moves[0].reason == "n2 has 90% of its cpu requested, above the 50% target"


BUSY = [nodes(3), load("n2", "2", memory="8Gi"), load("n3", "2", memory="8Gi")]
TWO = [workload("a", "n1"), workload("b", "n1")]
HIGH_CASES = {
    "a node is emptied": ([BUSY, TWO], {}, 2),
    "DaemonSet pods stay behind": ([BUSY, TWO, workload("log", "n1", kind="DaemonSet")], {}, 2),
    "over several waves": ([BUSY, workload("web", "n1 n1 n1")], {}, 3),
    "not with a protected pod": ([BUSY, TWO, load("n1", "100m")], {}, 0),
    "not with an excluded one": (
        [BUSY, TWO, workload("c", "n1", namespace="bank")],
        {"evictableNamespaces": {"exclude": ["bank"]}},
        0,
    ),
    "not with a closed budget": ([BUSY, TWO, budget("b", allowed=0)], {}, 0),
    "not with room for only some": (
        [nodes(2), load("n2", "3800m", memory="15Gi"), workload("web", "n1 n1 n1")],
        {},
        0,
    ),
    "not when every node is idle": ([nodes(3), TWO], {}, 0),
    "too few idle nodes": ([BUSY, TWO], {"numberOfNodes": 1}, 0),
    "only the pods that ask for the resource": (
        [BUSY, TWO, workload("c", "n1", cpu=None)],
        {"evictionModes": ["OnlyThresholdingResources"]},
        2,
    ),
}


@pytest.mark.parametrize(("objects", "args", "moves"), HIGH_CASES.values(), ids=list(HIGH_CASES))
def test_high_node_utilization(objects, args, moves, tmp_path):
    strategies = {"HighNodeUtilization": HIGH["HighNodeUtilization"] | args}
    assert len(plan(objects, strategies, schedulers=packing_scheduler(tmp_path)).moves) == moves


def test_a_node_that_joins_during_a_run_is_no_place_to_pack():
    state = cluster(nodes(2), load("n2", "2"), workload("web", "n1", cpu="500m"))
    cycle = Cycle(state, policy(HIGH), Schedulers.default(), NOW)
    state.put("Node", record(node("n3", cpu="64")))
    cycle.look_again(NOW)
    assert cycle.propose(10) == []
    assert [hold.cause.value for hold in cycle.memory.holds()] == ["NoGain"]


def test_a_limit_never_leaves_a_node_half_emptied(tmp_path):
    objects = [
        nodes(3),
        load("n3", "2", memory="8Gi"),
        workload("a", "n1 n1 n1"),
        singles("n2", 2, cpu="200m"),
    ]
    top = {"maxNoOfPodsToEvictTotal": 4}
    result = plan(objects, HIGH, top=top, schedulers=packing_scheduler(tmp_path))
    assert moved(result) == ["a-0", "a-1", "a-2"]
    assert set(held(result).values()) == {"Limit"}


def test_duplicates_are_not_parted_onto_a_node_that_packing_would_empty():
    objects = [nodes(2), workload("web", "n1 n1", cpu="700m")]
    assert moved(plan(objects, DUPLICATES)) == ["web-0"]
    assert moved(plan(objects, DUPLICATES | HIGH)) == []
