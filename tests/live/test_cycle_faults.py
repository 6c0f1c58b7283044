"""Faults in the middle of a cycle. None may evict a pod twice, past a limit or on stale state."""

import pytest

from restow._base.errors import RestowError
from tests.kube.hangs import follow_deadlines, hang_past_the_deadline
from tests.live.scenes import causes, cycle, evictions_counted, one_cycle, running, stage_tainted
from tests.support import faulty_proxy as faults
from tests.support.access import UPSTREAM_RULES, without
from tests.support.admission import refuse_evictions
from tests.support.builders import budget, pod, workload
from tests.support.faulty_proxy import ALWAYS, EVICTION, FaultyProxy, answer, first
from tests.support.waiting import eventually

EVICT_ONLY = {"descheduler.alpha.kubernetes.io/request-evict-only": ""}


@pytest.fixture
def proxy(cluster, monkeypatch):
    follow_deadlines(monkeypatch)
    with FaultyProxy.before(cluster) as started:
        yield started


def asked(proxy):
    return [line.split("/")[-2] for line in proxy.seen(EVICTION)]


def untaint(cluster):
    cluster.api.patch("Node", "n1", {"spec": {"taints": None}})


# The fault hits the second eviction. Of a limit of 3: how many are asked for, how many happen.
WAVE_FAULTS = {
    "throttling is waited out": (answer(429, b"Too many requests", Retry_After=1), 4, 3),
    "a 429 uses up no limit": (answer(429), 4, 3),
    "a 500 may have evicted": (answer(500), 3, 2),
    "a 410 is a refusal": (answer(410), 4, 3),
    "a hang may have evicted": (hang_past_the_deadline, 3, 2),
    "a lost answer has evicted": (faults.carry_out_then(faults.drop), 3, 3),
}


@pytest.mark.parametrize(("fault", "sent", "evicted"), WAVE_FAULTS.values(), ids=list(WAVE_FAULTS))
def test_a_fault_in_a_wave_passes_no_limit(fault, sent, evicted, cluster, proxy):
    stage_tainted(cluster, apps=5)
    proxy.on(EVICTION, fault, skip=1)
    with running(proxy.kubeconfig) as run:
        cycle(run, maxNoOfPodsToEvictTotal=3)
    assert len(asked(proxy)) == sent
    assert len(cluster.evicted()) == len(set(cluster.evicted())) == evicted


def test_after_a_lost_answer_the_pod_of_that_name_is_left_alone(cluster, proxy):
    stage_tainted(cluster, workload("db", "n1 n1", kind="StatefulSet"))
    proxy.on(EVICTION, faults.carry_out_then(faults.drop))
    lifetime = {"strategy": "PodLifeTime", "args": {"maxPodLifeTimeSeconds": 0}}
    report = one_cycle(proxy.kubeconfig, **lifetime)
    assert (len(asked(proxy)), report.landed) == (1, 1)


def test_evictions_that_keep_failing_fail_the_cycle_and_the_next_one_works(cluster, proxy):
    stage_tainted(cluster, apps=4)
    proxy.on(EVICTION, answer(429), times=ALWAYS)
    with running(proxy.kubeconfig) as run:
        pauses = []
        run.idle = pauses.append
        with pytest.raises(RestowError, match="evictions keep failing"):
            cycle(run)
        assert (len(asked(proxy)), pauses) == (3, [2, 4])
        proxy.mend()
        assert cycle(run).evicted == 4


def test_a_restart_of_the_api_server_in_a_wave_is_outlived(cluster, proxy):
    def restart(exchange):
        cluster.apiserver.stop()
        proxy.cut_watches()
        faults.drop(exchange)
        cluster.apiserver.start()
        cluster.scheduler.start()
        cluster.controllers.stop()
        cluster.controllers.start()

    stage_tainted(cluster, apps=4)
    proxy.on(EVICTION, restart, skip=1)
    with running(proxy.kubeconfig) as run:
        assert cycle(run, maxNoOfPodsToEvictTotal=3).missed == 0
        assert len(asked(proxy)) == len(set(asked(proxy))) == 3
        # The eviction that got no answer holds its workload for so long.
        assert cycle(run, restow={"settleTimeout": "2s"}).evicted == 2
    assert sorted(cluster.evicted()) == [f"shop/w{number}-0" for number in range(4)]


def test_a_silent_watch_does_not_let_a_cured_complaint_be_acted_on(cluster, proxy):
    stage_tainted(cluster, apps=2)
    with running(proxy.kubeconfig) as run:
        assert len(cycle(run, maxNoOfPodsToEvictTotal=0).holds) == 2
        eventually(lambda: proxy.open_watches(faults.NODE_WATCH + r".*timeoutSeconds=\d\d"))
        proxy.silence_watches()
        untaint(cluster)
        run.idle(1.1)  # A cycle may begin on state that was proved within the last second.
        assert cycle(run).holds == ()
    assert asked(proxy) == []


def test_nothing_is_evicted_while_a_watch_is_down(cluster, proxy, monkeypatch):
    def lose_the_nodes(_):
        proxy.on(faults.NODE_WATCH, answer(500), times=ALWAYS)
        # Again and again: a watch that was being opened escapes one cut.
        eventually(lambda: proxy.cut_watches(faults.NODE_WATCH) or "500" in run.cache.problem)
        patience.setattr("restow._rebalancer.run._PATIENCE_IN_TIMEOUTS", 0)

    stage_tainted(cluster, apps=3)
    proxy.on(EVICTION, first(lose_the_nodes))
    with running(proxy.kubeconfig) as run:
        with (
            monkeypatch.context() as patience,
            pytest.raises(RestowError, match=r"cannot see the cluster as it is now: .*500"),
        ):
            cycle(run)
        assert len(asked(proxy)) == 1
        proxy.mend()
        assert cycle(run).evicted == 2


def test_the_rest_of_a_batch_is_dropped_when_its_complaint_is_cured(cluster, proxy):
    def cure(_):
        untaint(cluster)
        eventually(
            lambda: any(feed.delivery for feed in run.cache._feeds if feed.kind.name == "Node")
        )

    stage_tainted(cluster, apps=3)
    proxy.on(EVICTION, first(cure))
    with running(proxy.kubeconfig) as run:
        cycle(run)
    assert len(asked(proxy)) == 1


def test_a_process_that_no_longer_leads_evicts_nothing_more(cluster, proxy):
    stage_tainted(cluster, apps=4)
    with running(proxy.kubeconfig, leading=lambda: len(asked(proxy)) < 2) as run:
        report = cycle(run)
    assert (report.ended, report.evicted, len(asked(proxy))) == ("stopped", 2, 2)


@pytest.mark.parametrize("replaced", [False, True], ids=["deleted", "replaced under its name"])
def test_a_pod_that_went_after_the_plan_is_no_error(replaced, cluster, proxy):
    def swap(_):
        cluster.api.delete("Pod", "w0-0", "shop", gracePeriodSeconds=0)
        if replaced:
            cluster.api.create(pod("w0-0", "n2"))

    stage_tainted(cluster, apps=2)
    proxy.on(EVICTION, first(swap))
    with running(proxy.kubeconfig) as run:
        cycle(run, maxNoOfPodsToEvictTotal=1)
        assert evictions_counted(run, "error") == 0
    assert cluster.evicted() == ["shop/w1-0"]
    assert ("shop/w0-0" in cluster.placement()) == replaced


@pytest.mark.parametrize("visible", [True, False], ids=["seen", "unseen"])
def test_two_budgets_or_a_spent_one_hold_a_pod_and_the_cycle_goes_on(visible, cluster):
    two = [budget("w0", allowed=1, name=name) for name in ("a", "b")]
    stage_tainted(cluster, two, budget("w1", allowed=0), apps=3)
    rules = UPSTREAM_RULES if visible else without(UPSTREAM_RULES, "poddisruptionbudgets")
    report = one_cycle(cluster.kubeconfig_allowing(rules), maxNoOfPodsToEvictTotal=2)
    assert causes(report) == {"w0-0": "DisruptionBudget", "w1-0": "DisruptionBudget"}
    assert cluster.evicted() == ["shop/w2-0"]


def test_a_webhook_refuses_one_workload_which_is_not_asked_for_pod_by_pod(cluster, proxy):
    stage_tainted(cluster, workload("db", ["n1"] * 6), apps=1)
    refuse_evictions(cluster, proxy, "db", 404, "not during a backup")
    with running(proxy.kubeconfig) as run:
        report = cycle(run, evictionFailureEventNotification=True)
        assert evictions_counted(run, "error") == 1
    assert cluster.evicted() == ["shop/w0-0"]
    assert list(causes(report).values()) == ["Refused"] + ["Pace"] * 5
    events = cluster.api.list("Event", "shop", fieldSelector="reason=EvictionFailed")
    assert ["not during a backup" in event["message"] for event in events] == [True]


def test_an_eviction_in_the_background_uses_up_the_limit_until_its_pod_has_gone(cluster, proxy):
    stage_tainted(cluster, workload("vm", "n1", annotations=EVICT_ONLY), apps=1)
    refuse_evictions(cluster, proxy, "vm", 429, "Eviction triggered evacuation of VMI shop/vm")
    one = {"maxNoOfPodsToEvictTotal": 1, "restow": {"settleTimeout": "2s"}}
    with running(proxy.kubeconfig) as run:
        reports = [cycle(run, **one) for _ in range(2)]
        assert [(it.requested, it.evicted) for it in reports] == [(1, 0), (0, 0)]
        cluster.api.delete("Pod", "vm-0", "shop", gracePeriodSeconds=0)
        run.catch_up(max_age=0)
        assert cycle(run, **one).evicted == 1
        assert [evictions_counted(run, it) for it in ("background", "success")] == [1, 2]
    assert asked(proxy) == ["vm-0", "vm-0", "w0-0"]  # The first is a dry run.


def test_a_vm_that_no_webhook_would_migrate_is_left_running(cluster, proxy):
    stage_tainted(cluster, workload("vm", "n1", annotations=EVICT_ONLY), apps=1)
    with running(proxy.kubeconfig) as run:
        report = cycle(run)
    assert cluster.evicted() == ["shop/w0-0"]
    assert list(causes(report).values()) == ["Protected"]
