"""`restow schedule` when bindings fail, watches break and the process is killed."""

import pytest

from tests.live.scheduling import (
    all_placed,
    event,
    landing,
    ours,
    pods_by_node,
    refusal,
    scheduling,
    start_scheduler,
)
from tests.support.builders import NAMESPACE, node, pod, uid
from tests.support.faulty_proxy import (
    ALWAYS,
    POD_WATCH,
    FaultyProxy,
    answer,
    carry_out_then,
    drop,
    first,
    hang,
)
from tests.support.waiting import eventually

BINDING = r"^POST .*/binding"


@pytest.fixture
def cluster(cluster_without_scheduler):
    return cluster_without_scheduler


@pytest.fixture
def proxy(cluster):
    with FaultyProxy.before(cluster) as started:
        yield started


def test_a_failed_binding_frees_the_room_and_is_tried_again(cluster, proxy):
    cluster.stage(node("a", pods="1"), ours("unlucky", age=60), ours("other", age=30))
    proxy.on(r"^POST .*/unlucky/binding", answer(500), times=ALWAYS)
    with scheduling(proxy.kubeconfig):
        assert landing(cluster, "other") == "a"
        told = event(cluster, "unlucky", "FailedScheduling")["message"]
        assert told.startswith('running Bind plugin "DefaultBinder": ')
        proxy.mend()
        cluster.stage(node("b"))
        assert landing(cluster, "unlucky") == "b"


def test_a_pod_that_another_binds_first_gives_its_room_back(cluster, proxy):
    elsewhere = node("elsewhere", cordoned=True)
    cluster.stage(node("a", pods="1"), elsewhere, ours("contested", age=60), ours("other", age=30))

    def bind_elsewhere(_):
        binding = {"metadata": {"name": "contested"}, "target": {"name": "elsewhere"}}
        path = cluster.api.path("Pod", "contested", NAMESPACE)
        cluster.api.request("POST", f"{path}/binding", binding)

    proxy.on(BINDING, first(bind_elsewhere))
    with scheduling(proxy.kubeconfig):
        assert all_placed(cluster, 2) == {"shop/contested": "elsewhere", "shop/other": "a"}
    assert 409 in [each.status for each in cluster.apiserver.writes() if "contested" in each.key]


def test_a_binding_whose_answer_is_lost_keeps_its_room(cluster, proxy):
    cluster.stage(node("a", pods="1"), ours("first", age=60), ours("second", age=30))

    def unseen(exchange):
        eventually(lambda: proxy.open_watches(POD_WATCH))
        proxy.silence_watches(POD_WATCH)
        carry_out_then(drop)(exchange)

    proxy.on(BINDING, unseen)
    with scheduling(proxy.kubeconfig):
        event(cluster, "first", "Scheduled")
        assert "Too many pods" in refusal(cluster, "second")
    assert cluster.placement(NAMESPACE) == {"shop/first": "a", "shop/second": None}


def test_a_victim_that_a_namesake_has_replaced_counts_as_gone(cluster, proxy):
    cluster.stage(node("a"), pod("db-0", "a", cpu="4", priority=0), ours("vip", priority=9))

    def replace_victim(_):
        cluster.api.delete("Pod", "db-0", NAMESPACE, gracePeriodSeconds=0)
        namesake = pod("db-0", schedulerName="nobody")
        namesake["metadata"]["uid"] = uid("Pod", "another")
        cluster.stage(namesake)

    proxy.on(r"^PATCH .*/db-0/status", first(replace_victim))
    with scheduling(proxy.kubeconfig) as child:
        assert landing(cluster, "vip") == "a"
        assert "Error scheduling pod" not in child.output()
    assert cluster.placement(NAMESPACE) == {"shop/db-0": None, "shop/vip": "a"}


def test_it_lists_again_when_a_watch_cannot_resume(cluster, proxy):
    cluster.stage(node("a", pods="1"), node("b", pods="1"), pod("leaving", "a"))
    with scheduling(proxy.kubeconfig):
        eventually(lambda: proxy.open_watches(POD_WATCH))
        proxy.silence_watches(POD_WATCH)
        cluster.api.delete("Pod", "leaving", NAMESPACE, gracePeriodSeconds=0)
        cluster.stage(pod("arriving", "b"), ours("waiting"))
        proxy.fail_watches(410, POD_WATCH)
        assert landing(cluster, "waiting") == "a"


def test_pods_that_cannot_be_judged_get_an_event_and_the_queue_goes_on(cluster):
    asking = {"limits": {"deviceclass.resource.kubernetes.io/gpu": "1"}}
    cluster.stage(
        node("a"),
        ours("devices", age=60, containers=[{"name": "a", "image": "a", "resources": asking}]),
        ours("vast", age=60, cpu="1e30"),
        ours("plain", age=30),
    )
    with scheduling(cluster.kubeconfig):
        assert landing(cluster, "plain") == "a"
        assert "kube-scheduler" in refusal(cluster, "devices", "SchedulerError")
        assert event(cluster, "vast", "FailedScheduling")


def test_after_kills_in_mid_flight_every_pod_is_placed_and_no_node_is_overfull(cluster, proxy):
    nodes = [node(f"n{n}", cpu="4") for n in range(10)]
    cluster.stage(nodes, [ours(f"p{n}", cpu="500m") for n in range(80)])
    for _ in range(2):
        # It dies with bindings done, done but unanswered, and never sent.
        proxy.on(BINDING, carry_out_then(hang), skip=10, times=5)
        unsent = proxy.on(BINDING, hang, skip=10, times=ALWAYS)
        with start_scheduler(proxy.kubeconfig) as child:
            child.wait_until(lambda rule=unsent: rule.fired, "a binding to hang")
        proxy.mend()
    assert 0 < pods_by_node(cluster)[None] < 80
    with scheduling(cluster.kubeconfig):
        all_placed(cluster, 80)
    assert pods_by_node(cluster) == {f"n{n}": 8 for n in range(10)}
