import pytest

from restow._cluster.placement import HOSTNAME
from restow._cluster.wire import REQUIRED
from restow._planning.plan import Place
from tests.planning.scenes import AFFINITY, DUPLICATES, LOW, OLD, RETIRING, TAINTS, load, nodes
from tests.support.builders import (
    apart_from,
    local_volume,
    mounting,
    node,
    owner,
    pod,
    pod_spec,
    prefers_node,
    requires_node,
    workload,
)
from tests.support.plans import held, landings, moved, plan


def test_ties_share_the_chance():
    result = plan([RETIRING, node("n3"), workload("web", "n1")], TAINTS)
    assert tuple(result.moves[0].landing) == (Place("n2", 0.5), Place("n3", 0.5))
    assert [name in result.moves[0].cures for name in ("n1", "n2", "n3")] == [False, True, True]


def test_a_tie_with_a_useless_node_needs_a_lower_min_cure_chance():
    objects = [RETIRING, node("n3"), node("n4", ready=False), workload("web", "n1")]
    assert held(plan(objects, TAINTS, minCureChance=0.9)) == {"web-0": "NoGain"}
    assert moved(plan(objects, TAINTS, minCureChance=0.6)) == ["web-0"]


def test_pending_pods_take_their_room_first():
    objects = [RETIRING, workload("web", "n1", cpu="3")]
    assert moved(plan(objects, TAINTS)) == ["web-0"]
    assert held(plan([objects, pod("waiting", cpu="2")], TAINTS)) == {"web-0": "NoRoom"}
    gated = pod("waiting", cpu="2", schedulingGates=[{"name": "quota"}])
    assert moved(plan([objects, gated], TAINTS)) == ["web-0"]


@pytest.mark.parametrize(
    ("kind", "priority", "cause"),
    [
        ("ReplicaSet", 0, "NoRoom"),
        ("ReplicaSet", -1, None),
        ("StatefulSet", 0, "NoRoom"),
        ("StatefulSet", -1, "WouldPreempt"),
    ],
)
def test_a_pending_pod_takes_the_room_that_the_old_pod_leaves(kind, priority, cause):
    objects = [nodes(2), load("n2", "4"), workload("web", "n1", cpu="3", kind=kind)]
    result = plan([objects, pod("waiting", cpu="2", priority=priority)], OLD)
    assert (held(result).get("web-0"), moved(result)) == (cause, [] if cause else ["web-0"])
    elsewhere = pod("waiting", cpu="2", nodeSelector={"pool": "gpu"})
    assert moved(plan([objects, elsewhere], OLD)) == ["web-0"]


def test_room_that_a_move_frees_is_used_by_the_next_wave():
    objects = [
        RETIRING,
        node("n3", labels={"disk": "ssd"}, cpu="3"),
        workload("big", "n1", cpu="4"),
        workload("db", "n2", cpu="1", affinity=requires_node("disk", "ssd")),
    ]
    result = plan(objects, TAINTS | {AFFINITY: {"nodeAffinityType": [REQUIRED]}})
    assert [(move.pod.name, move.wave) for move in result.moves] == [("db-0", 1), ("big-0", 2)]
    assert not result.holds


def test_room_that_a_wave_frees_goes_to_a_pending_pod_before_the_next_wave():
    objects = [
        RETIRING,
        node("n3", labels={"disk": "ssd"}, cpu="1"),
        workload("big", "n1", cpu="4"),
        workload("db", "n2", cpu="1", affinity=requires_node("disk", "ssd")),
        pod("waiting", cpu="4"),
    ]
    result = plan(objects, TAINTS | {AFFINITY: {"nodeAffinityType": [REQUIRED]}})
    assert (moved(result), held(result)) == (["db-0"], {"big-0": "NoRoom"})


def test_a_replacement_that_only_its_old_pod_blocks_lands_once_that_is_gone():
    objects = [nodes(2), workload("web", "n1 n2", affinity=apart_from("web"))]
    result = plan(objects, OLD)
    assert [(move.pod.node, move.booked_on) for move in result.moves] == [
        ("n1", "n1"),
        ("n2", "n2"),
    ]


def test_a_pod_whose_owner_is_not_its_controller_needs_a_landing_too():
    objects = [RETIRING, pod("loose", "n1", owners=[{**owner("Cache", "c"), "controller": False}])]
    assert landings(plan(objects, TAINTS)) == {"n2"}
    assert held(plan([objects, load("n2", "4")], TAINTS)) == {"loose": "NoRoom"}


def test_a_daemon_set_does_not_replace_a_pod_on_a_node_that_it_does_not_tolerate():
    agent = workload("agent", "n1", kind="DaemonSet", affinity=requires_node(HOSTNAME, "n1"))
    exposed = {"evictor": {"evictDaemonSetPods": True}}
    assert [move.recreated for move in plan([RETIRING, agent], TAINTS, **exposed).moves] == [False]
    assert landings(plan([nodes(2), agent], OLD, **exposed)) == {"n1"}


def test_a_replacement_that_would_preempt_is_held():
    objects = [RETIRING, load("n2", "4", priority=0)]
    for options in ({}, {"allowPending": True}):
        result = plan([objects, workload("web", "n1", priority=10)], TAINTS, **options)
        assert held(result) == {"web-0": "WouldPreempt"}
    meek = workload("web", "n1", priority=10, preemptionPolicy="Never")
    assert held(plan([objects, meek], TAINTS)) == {"web-0": "NoRoom"}


def test_allow_pending_is_for_hard_rules_only():
    full = [load("n2", "4"), workload("web", "n1")]
    result = plan([RETIRING, full], TAINTS, allowPending=True)
    assert [(move.landing, move.may_pend) for move in result.moves] == [((), True)]
    assert held(plan([RETIRING, full], OLD, allowPending=True))["web-0"] == "NoRoom"


def test_without_the_landing_check_node_fit_alone_decides():
    objects = [RETIRING, load("n2", "3"), workload("web", "n1 n1", cpu="1")]
    blind = plan(objects, TAINTS, landingCheck=False)
    assert (moved(blind), landings(blind)) == (["web-0", "web-1"], set())
    fitted = plan(objects, TAINTS, landingCheck=False, evictor={"nodeFit": True})
    assert (moved(fitted), held(fitted)) == (["web-0"], {"web-1": "NoRoom"})


def test_without_the_landing_check_an_objection_is_not_called_a_lack_of_room():
    objects = [nodes(2), load("n1", "2"), workload("web", "n1 n2", cpu="500m")]
    assert held(plan(objects, LOW | DUPLICATES, landingCheck=False))["web-0"] == "NoGain"


def test_node_fit_looks_only_at_the_evictors_nodes():
    evictor = {"nodeFit": True, "nodeSelector": "pool=blue"}
    assert held(plan([RETIRING, workload("web", "n1")], TAINTS, evictor=evictor)) == {
        "web-0": "NoRoom"
    }


def test_a_pod_that_is_not_ready_needs_no_landing_for_a_fresh_start():
    crashing = workload("web", "n1", ready=False, restarts=9, cpu="1")
    restarts = {"RemovePodsHavingTooManyRestarts": {"podRestartThreshold": 5}}
    result = plan([RETIRING, load("n2", "4"), crashing], restarts)
    assert [(move.pod.name, move.landing) for move in result.moves] == [("web-0", ())]


def test_an_unknown_scheduler_moves_one_pod_a_workload_by_the_filters():
    result = plan([RETIRING, workload("web", "n1 n1", schedulerName="volcano")], TAINTS)
    assert (moved(result), landings(result), held(result)) == (["web-0"], {"n2"}, {"web-1": "Pace"})


def test_a_volume_that_was_not_read_allows_no_move():
    db = workload("db", "n1", kind="StatefulSet", volumes=mounting("data"))
    claim_alone = local_volume("data", "n1")[0]
    assert held(plan([RETIRING, db, claim_alone], TAINTS)) == {"db-0": "Unpredictable"}
    assert held(plan([RETIRING, db], TAINTS)) == {"db-0": "Unpredictable"}


def edited(objects, generation=2, **spec):
    *pods, controller = objects
    controller["metadata"]["generation"] = generation
    template = controller["spec"]["template"]
    template["spec"] = {key: to for key, to in (template["spec"] | spec).items() if to is not None}
    return [*pods, controller]


def asking(cpu, name="app"):
    return {"name": name, "image": "app", "resources": {"requests": {"cpu": cpu}}}


POOLS = [RETIRING[0], node("n2", labels={"pool": "a"}), node("n3", cpu="8", labels={"pool": "b"})]
IN_POOL_A = {"nodeSelector": {"pool": "a"}}
TEMPLATES = {
    "a changed selector applies": (
        edited(workload("web", "n1", **IN_POOL_A), nodeSelector={"pool": "b"}),
        {"n3"},
    ),
    "a removed selector is gone": (
        edited(workload("web", "n1", cpu="1", **IN_POOL_A), nodeSelector=None),
        {"n3"},
    ),
    "a selector that admission added stays": (
        edited(workload("web", "n1", cpu="1", **IN_POOL_A), 1, nodeSelector=None),
        {"n2"},
    ),
    "raised requests apply": (edited(workload("web", "n1"), containers=[asking("9")]), set()),
    "an injected sidecar stays": (
        edited(
            workload("web", "n1", containers=[asking("1"), asking("8", "proxy")]),
            containers=[asking("1")],
        ),
        set(),
    ),
}


@pytest.mark.parametrize(("objects", "expected"), TEMPLATES.values(), ids=list(TEMPLATES))
def test_the_replacement_follows_the_template_and_admission(objects, expected):
    assert landings(plan([POOLS, objects], TAINTS)) == expected


@pytest.mark.parametrize(("cpu", "expected"), [("1", ["web-0"]), ("2500m", [])])
def test_the_target_is_kept_with_what_the_replacement_will_request(cpu, expected):
    old, controller = workload("web", "n1", cpu="500m")
    controller["metadata"]["generation"] = 2
    controller["spec"]["template"]["spec"] = pod_spec(cpu=cpu)
    assert moved(plan([nodes(2), load("n1", "2"), old, controller], LOW)) == expected


def test_a_balance_move_raises_no_new_complaint():
    web = workload(
        "web", "n1 n2", cpu="200m", affinity=prefers_node("kubernetes.io/hostname", "n2")
    )
    both = [nodes(2), load("n1", "3"), web]
    assert moved(plan(both, LOW, keepApart=False)) == ["web-0"]
    assert held(plan(both, LOW | DUPLICATES, keepApart=False))["web-0"] == "NoGain"


def test_a_node_that_is_not_ready_is_left_to_kubernetes():
    down = node("n3", ready=False, taints=["node.kubernetes.io/not-ready:NoSchedule"])
    result = plan([nodes(2), down, workload("web", "n3 n3")], TAINTS)
    assert not result.moves
    assert [notice.message for notice in result.warnings] == [
        "n3 is not Ready: its 2 pods are left to Kubernetes' own eviction"
    ]


def test_one_node_is_too_few():
    result = plan([node("n1"), workload("web", "n1")], OLD)
    assert (moved(result), [notice.code for notice in result.warnings]) == ([], ["TooFewNodes"])


def test_what_cannot_be_understood_is_reported_and_the_rest_goes_on():
    odd_pod, odd_node = pod("odd", "n1", cpu="lots"), node("n3", cpu="plenty")
    result = plan([RETIRING, odd_node, odd_pod, workload("web", "n1")], TAINTS)
    assert (moved(result), held(result)) == (["web-0"], {"odd": "Unpredictable"})
    assert [notice.code for notice in result.warnings] == ["Unreadable", "Unreadable"]
    assert all("is not a quantity" in notice.message for notice in result.warnings)


def test_a_node_with_a_pod_of_unknown_size_is_no_landing():
    objects = [RETIRING, pod("odd", "n2", cpu="lots"), workload("web", "n1")]
    assert held(plan(objects, TAINTS)) == {"web-0": "NoGain"}
