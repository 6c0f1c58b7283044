"""When a replacement starts before its pod is evicted, and why it sometimes doesn't."""

import pytest

from restow._cluster.kinds import KINDS
from restow._cluster.placement import ZONE
from restow._cluster.state import Unread
from restow._planning.explanation import explain
from restow._planning.plan import Cause, How
from restow._scheduler_model.profiles import Schedulers
from tests.planning.scenes import OLD, RETIRING, TAINTS, load, nodes
from tests.planning.test_comeback import quota
from tests.support import builders as make
from tests.support.builders import NOW, cluster, manifest, node
from tests.support.plans import held, landings, plan, policy
from tests.support.workloads import HASH, ROLLOUT_HASH, deployment, rollout

HASHED = {"pod-template-hash": HASH}
INSISTS = {"annotations": {"restow/start-first": "true"}}


def budget(healthy=1, desired=1, **spec):
    spec = {"maxUnavailable": None, "minAvailable": desired} | spec
    return make.budget("web", allowed=0, healthy=healthy, desired=desired, **spec)


def web(on="n1", **more):
    return deployment("web", on, **more)


def ways(result):
    return [move.how for move in result.moves]


FIRST, EVICT = How.START_FIRST, How.EVICT
WAYS = {
    "an only replica": ([web()], "WhenNeeded", [FIRST]),
    "an only replica behind a budget": ([web(), budget()], "WhenNeeded", [FIRST]),
    "a spent budget": ([web("n1 n1"), budget(2, 2)], "WhenNeeded", [FIRST, FIRST]),
    "replicas with room in their budget": (
        [web("n1 n1"), make.budget("web", allowed=1, healthy=2)],
        "WhenNeeded",
        [EVICT, EVICT],
    ),
    "replicas, always": ([web("n1 n1")], "Always", [FIRST, FIRST]),
    "a pod that is not Ready": ([web(ready=False)], "Always", [EVICT]),
    "a StatefulSet": ([make.workload("db", "n1", kind="StatefulSet")], "Always", [EVICT]),
    "with the setting off": ([web()], "Never", [EVICT]),
}


@pytest.mark.parametrize(("objects", "mode", "expected"), WAYS.values(), ids=list(WAYS))
def test_the_setting_says_who_starts_first(objects, mode, expected):
    result = plan([RETIRING, objects], TAINTS, startFirst=mode)
    assert ways(result) == expected
    assert not any(move.outage for move in result.moves if move.how is FIRST)


def test_a_replica_set_has_one_such_move_at_a_time():
    result = plan([RETIRING, web("n1 n1 n1")], TAINTS, startFirst="Always", maxUnavailable="100%")
    assert [move.wave for move in result.moves] == [1, 2, 3]


def strategy(**fields):
    return web(spec={"strategy": fields})


def claim(*modes):
    claim, volume = make.local_volume("data", "n1")
    del volume["spec"]["nodeAffinity"]
    claim["spec"]["accessModes"] = list(modes)
    return [web(volumes=make.mounting("data")), claim, volume]


def network_policy(namespace="shop", **spec):
    return manifest("NetworkPolicy", "lock", namespace, spec={"podSelector": {}} | spec)


def peer(**more):
    return [{"from": [{"podSelector": {"matchLabels": HASHED}, **more}]}]


def hpa(resource, source="resource", target="web", kind="Deployment"):
    spec = {
        "scaleTargetRef": {"kind": kind, "name": target},
        "metrics": [{source: {"name": resource}}],
    }
    return manifest("HorizontalPodAutoscaler", "scaler", spec=spec)


def hpa_on(source, target_type):
    scaler = hpa("cpu")
    scaler["spec"]["metrics"].append({source: {"target": {"type": target_type}}})
    return scaler


def argo(strategy=None, **status):
    return rollout("web", "n1", strategy=strategy, **status)


def daemon_set(app):
    return manifest("DaemonSet", "edge", spec={"selector": make.selecting(app)})


def rolling():
    *rest, top = web()
    return [rest, top | {"status": {"observedGeneration": 1, "replicas": 2, "updatedReplicas": 1}}]


NO_HASH = {"matchExpressions": [{"key": "pod-template-hash", "operator": "DoesNotExist"}]}
DISK = {"name": "disk", "gcePersistentDisk": {"pdName": "d"}}
# What the hold says, or None where it starts first all the same.
DECLINED = {
    "Recreate": (strategy(type="Recreate"), "Recreate"),
    "no surge": (strategy(rollingUpdate={"maxSurge": 0}), "maxSurge is 0"),
    "no surge, as a percentage": (strategy(rollingUpdate={"maxSurge": "0%"}), "maxSurge is 0"),
    "a small surge": (strategy(rollingUpdate={"maxSurge": "1%"}), None),
    "a rollout": (rolling(), "mid-rollout"),
    "an annotation": (web(annotations={"restow/start-first": "false"}), "annotated"),
    "an unread Deployment": (web()[:-1], "was not read"),
    "a claim for one node": (claim("ReadWriteOnce"), "attached twice"),
    "a claim for one pod": (claim("ReadWriteOncePod"), "attached twice"),
    "a claim for many": (claim("ReadWriteMany"), None),
    "an inline disk": (web(volumes=[DISK]), "attached twice"),
    "a Service on the hash": (
        [web(), manifest("Service", "blue", spec={"selector": HASHED})],
        "Service blue selects",
    ),
    "a Service on another hash": (
        [web(), manifest("Service", "green", spec={"selector": {"pod-template-hash": "x"}})],
        None,
    ),
    "a budget for pods with no hash": (
        [web(), make.budget("web", allowed=1, name="bare", selector=NO_HASH)],
        "budget bare selects",
    ),
    "a network policy on the hash": (
        [web(), network_policy(podSelector={"matchLabels": HASHED})],
        "network policy shop/lock",
    ),
    "a peer on the hash": ([web(), network_policy(ingress=peer())], "network policy"),
    "a peer from another namespace": (
        [web(), network_policy("bank", ingress=peer(namespaceSelector={}))],
        "network policy bank/lock",
    ),
    "a peer within another namespace": ([web(), network_policy("bank", ingress=peer())], None),
    "a controller that would adopt it": (
        [web(), make.workload("web", [], kind="ReplicaSet")],
        "ReplicaSet web would adopt",
    ),
    "a full quota": ([web(), quota({"pods": "1"}, {"pods": "1"})], "quota team has no room"),
    "an HPA on memory": ([web(), hpa("memory")], "scales on memory"),
    "an HPA on a container's memory": ([web(), hpa("memory", "containerResource")], "on memory"),
    "an HPA on memory, overridden": ([web(**INSISTS), hpa("memory")], None),
    "an HPA on CPU": ([web(), hpa("cpu")], None),
    "an HPA on an external Value": ([web(), hpa_on("external", "Value")], "a Value target"),
    "an HPA on an object's Value": ([web(), hpa_on("object", "Value")], "a Value target"),
    "an HPA on an AverageValue": ([web(), hpa_on("external", "AverageValue")], None),
    "a DaemonSet that would adopt it": ([web(), daemon_set("web")], "DaemonSet edge would adopt"),
    "another DaemonSet": ([web(), daemon_set("logs")], None),
    "a canary Rollout at rest": (argo(), None),
    "an unread Rollout": (argo()[:-1], "its Rollout was not read"),
    "a blue-green Rollout": (argo({"blueGreen": {"activeService": "web"}}), "blue-green"),
    "a Rollout's stable Service": (argo({"canary": {"stableService": "web"}}), "names a stable"),
    "a Rollout's canary Service": (argo({"canary": {"canaryService": "web"}}), "names a stable"),
    "a Rollout's ping-pong": (argo({"canary": {"pingPong": {}}}), "names a stable"),
    "a Rollout's routes": (argo({"canary": {"trafficRouting": {"istio": {}}}}), "trafficRouting"),
    "a Rollout with no surge": (argo({"canary": {"maxSurge": 0}}), "maxSurge of 0"),
    "a Rollout at a step": (argo(currentPodHash="next"), "not at rest"),
    "a Rollout that was aborted": (argo(phase="Degraded"), "not at rest, but Degraded"),
    "a Rollout whose change is unseen": (argo(observedGeneration="0"), "not at rest"),
    "a Service on a Rollout's hash": (
        [argo(), manifest("Service", "own", spec={"selector": {ROLLOUT_HASH: HASH}})],
        "Service own selects on rollouts-pod-template-hash",
    ),
    "a Rollout's HPA": ([argo(), hpa("memory", kind="Rollout")], "scales on memory"),
    "another's HPA": ([web(), hpa("memory", target="api")], None),
}


def check(result, says):
    if says is None:
        assert ways(result) == [FIRST]
    else:
        [hold] = result.holds
        assert (hold.cause, hold.setting, result.moves) == (Cause.DISRUPTION_BUDGET, "", ())
        assert says in hold.detail


@pytest.mark.parametrize(("objects", "says"), DECLINED.values(), ids=list(DECLINED))
def test_it_declines_and_says_why(objects, says):
    check(plan([RETIRING, objects, budget()], TAINTS, startFirst="WhenNeeded"), says)


BUDGETS = {
    "none may be unavailable": ([web(), budget(maxUnavailable=0)], "means never"),
    "all must be available": ([web(), budget(minAvailable="100%")], "means never"),
    "never, overridden": ([web(**INSISTS), budget(maxUnavailable=0)], None),
    "half must be available": ([web(), budget(minAvailable="50%")], None),
    "it is broken already": ([web(), budget(desired=2)], "would not satisfy"),
    "there are two": ([web(), budget(), budget(name="other")], "afterwards"),
}


@pytest.mark.parametrize(("objects", "says"), BUDGETS.values(), ids=list(BUDGETS))
def test_the_budget_must_let_the_old_pod_go_in_the_end(objects, says):
    check(plan([RETIRING, objects], TAINTS, startFirst="WhenNeeded"), says)


@pytest.mark.parametrize(("cpu", "expected"), [("100m", FIRST), ("200m", EVICT)])
def test_it_waits_for_room_in_a_quota_that_another_move_is_using(cpu, expected):
    used = {"cpu": f"{100 + int(cpu[:-1])}m"}
    hard = {"cpu": f"{200 + int(cpu[:-1])}m"}
    objects = [RETIRING, deployment("api", "n1"), web(cpu=cpu), quota(hard, used)]
    result = plan(objects, TAINTS, startFirst="WhenNeeded")
    assert {move.pod.name: move.how for move in result.moves} == {"api-0": FIRST, "web-0": expected}


def test_a_wave_leaves_a_workload_one_pod_whatever_its_pace():
    result = plan([RETIRING, web("n1 n1")], TAINTS, startFirst="WhenNeeded", maxUnavailable="100%")
    assert [(move.wave, move.outage) for move in result.moves] == [(1, False), (2, False)]


def test_a_declined_move_is_an_ordinary_eviction():
    [move] = plan([RETIRING, strategy(type="Recreate")], TAINTS, startFirst="Always").moves
    assert (move.how, move.outage) == (EVICT, True)
    assert "Recreate" in move.declined


def test_with_the_setting_off_what_it_would_cure_names_it():
    [hold] = plan([RETIRING, web(), budget()], TAINTS, startFirst="Never").holds
    [move] = plan([RETIRING, web()], TAINTS, startFirst="Never").moves
    assert hold.setting == "startFirst"
    assert "startFirst" in hold.detail
    assert "startFirst" in move.declined
    [down] = plan([RETIRING, web()], TAINTS, startFirst="Never", maxOutages=0).holds
    assert (down.cause, down.setting) == (Cause.OUTAGE, "startFirst")
    [hopeless] = plan(
        [RETIRING, strategy(type="Recreate"), budget()], TAINTS, startFirst="Never"
    ).holds
    assert "startFirst" not in hopeless.setting + hopeless.detail


ZONED = [node("n1", zone="a", taints=["retire=true:NoSchedule"]), node("n2", zone="a")]
PORT = {"containers": [{"name": "app", "ports": [{"containerPort": 80, "hostPort": 80}]}]}


def test_the_old_pod_counts_with_the_labels_that_it_will_have():
    apart = web(affinity=make.apart_from("web", key=ZONE))
    [hold] = plan([ZONED, apart, budget()], TAINTS, startFirst="Always").holds
    assert "beside the old pod" in hold.detail
    # Unlike a terminating pod, it counts for spread, unless that is by revision.
    wide = [*ZONED, node("n3", zone="b"), load("n3", "3")]
    for more, expected in (({}, {"n3"}), ({"matchLabelKeys": ["pod-template-hash"]}, {"n2"})):
        spread = web(topologySpreadConstraints=[make.spread("web", **more)])
        assert landings(plan([wide, spread], TAINTS, startFirst="Always")) == expected


@pytest.mark.parametrize("needs", [{"cpu": "3"}, PORT], ids=["room", "a host port"])
@pytest.mark.parametrize("checked", [True, False])
def test_a_pod_that_needs_its_own_place_is_evicted(needs, checked):
    objects = [nodes(2), load("n2", "2", **(PORT if needs is PORT else {})), web(**needs)]
    [move] = plan(objects, OLD, startFirst="Always", landingCheck=checked).moves
    assert move.how is EVICT
    assert "beside the old pod" in move.declined


def test_with_allow_pending_it_waits_for_a_new_node():
    objects = [RETIRING, load("n2", "4"), web()]
    assert held(plan(objects, TAINTS, startFirst="WhenNeeded")) == {"web-0": "NoRoom"}
    [move] = plan(objects, TAINTS, startFirst="WhenNeeded", allowPending=True).moves
    assert (move.how, move.may_pend, move.outage) == (FIRST, True, False)


@pytest.mark.parametrize("kind", ["NetworkPolicy", "HorizontalPodAutoscaler"])
def test_a_kind_that_a_dump_lacks_is_assumed_and_one_that_is_forbidden_declines(kind):
    state, plural = cluster(RETIRING, web()), KINDS[kind].plural
    state.unread[kind] = Unread.ABSENT
    result = plan(state, TAINTS)
    assert (ways(result), result.warnings) == ([FIRST], ())
    assert plural in result.assumptions[-1]
    assert plural not in str(plan(state, TAINTS, startFirst="Never").assumptions)
    state.unread[kind] = Unread.FORBIDDEN
    [move] = plan(state, TAINTS).moves
    assert (move.how, move.declined.endswith(f"can't list {plural}")) == (EVICT, True)


def test_a_service_that_may_not_be_listed_might_drop_the_old_pod():
    state = cluster(RETIRING, web(), budget())
    state.unread["Service"] = Unread.FORBIDDEN
    [hold] = plan(state, TAINTS).holds
    assert hold.detail.endswith("can't list services")


def test_a_network_policy_that_cannot_be_understood_declines():
    broken = manifest("NetworkPolicy", "deny", spec={"podSelector": "all"})
    [move] = plan([RETIRING, web(), broken], TAINTS).moves
    assert (move.how, "shop/deny can't be understood" in move.declined) == (EVICT, True)


def test_a_released_pod_is_not_moved_again_and_its_siblings_wait():
    old, *rest = web("n1 n1")
    old["metadata"]["labels"] = {"app": "web"}
    old["metadata"]["ownerReferences"][0]["controller"] = False
    old["metadata"]["annotations"] = {"restow/released": "{}"}
    result = plan([RETIRING, old, rest], TAINTS, startFirst="Always")
    assert (result.moves, held(result)) == ((), {"web-1": "Pace"})
    assert [each.code for each in result.warnings] == ["Released"]


def test_explain_judges_the_replacement_beside_the_old_pod():
    spread = web(topologySpreadConstraints=[make.spread("web")])
    state = cluster(ZONED, node("n3", zone="b"), load("n3", "3"), spread, budget())
    rules = policy(TAINTS, startFirst="WhenNeeded")
    answer = explain(state.pod("shop", "web-0"), state, rules, Schedulers.default(), NOW)
    assert (answer.verdict.decision.how, answer.verdict.obstacles) == (FIRST, ())
    assert [place.node for place in answer.scheduling.landing] == ["n3"]
