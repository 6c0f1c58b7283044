"""A drain does what its dry run said, and gives away no room that a replacement needs."""

import contextlib
import json
import sys
from pathlib import Path

import pytest

from tests.support.api import is_ready, key_of, node_of
from tests.support.builders import node, pod
from tests.support.commands import run_restow, start_restow
from tests.support.processes import Child
from tests.support.waiting import eventually
from tests.support.workloads import deployment
from tests.support.zonal import ZONE, zonal_stateful_set

SETTLE_SECONDS = 3
# Each pod below asks for over half of `spare`, the only other node in zone a.
SPARE = node("spare", cpu="2", zone="a")
# It has room for `web`, but is so full that the scheduler prefers `spare`.
FAR = [node("far", cpu="32", zone="b"), pod("ballast", "far", cpu="25")]


def database(app, on):
    return zonal_stateful_set(app, on, "a", cpu="1500m", terminationGracePeriodSeconds=75)


def web(on, **pod_fields):
    return deployment("web", [on, "far"], cpu="1200m", **pod_fields)


def stage(cluster, *manifests):
    cluster.kubelet.termination_seconds = 0.2
    cluster.stage(SPARE, FAR, *manifests)

    def counted():
        owners = cluster.api.list("Deployment") + cluster.api.list("StatefulSet")
        return all(it["status"].get("availableReplicas") == it["spec"]["replicas"] for it in owners)

    eventually(counted, "the controllers to count their pods")


def drain(cluster, name):
    return ["drain", name, f"--kubeconfig={cluster.kubeconfig}"]


def dry_run(cluster, name, *, status):
    printed = run_restow(*drain(cluster, name), "--dry-run", "-ojson", status=status).stdout
    return json.loads(printed)


def nodes_of(cluster, app):
    return sorted(node_of(it) or "no node" for it in cluster.pods(app=app))


def unschedulable(cluster):
    return [
        key_of(each)
        for each in cluster.pods("shop")
        for condition in each["status"].get("conditions", ())
        if condition.get("reason") == "Unschedulable"
    ]


def exit_status(cluster, child):
    """Fails as soon as a pod finds no room, rather than wait for the drain to give up on it."""
    eventually(lambda: unschedulable(cluster) or not child.running, "the drain to end")
    assert not unschedulable(cluster), child.output()
    return child.wait()


def allow_time_for(mistake, seconds):
    """A drain that is right does nothing meanwhile, so there is no event to wait for."""
    with contextlib.suppress(TimeoutError):
        eventually(mistake, timeout=seconds)


def finish_stopping(cluster, keys):
    for namespace, name in (key.split("/") for key in keys):
        cluster.api.delete("Pod", name, namespace, gracePeriodSeconds=0)


def test_a_quick_replacement_does_not_take_the_room_of_a_slow_one(cluster):
    # `cache` is the largest and moves first, which earns the drain a batch of two.
    cache = deployment("cache", "old far", cpu="1600m", nodeSelector={ZONE: "b"})
    stage(cluster, node("old", cpu="8", zone="a"), database("db", "old"), web("old"), cache)
    cluster.kubelet.stop_slowly(2, labels={"app": "db"})
    assert dry_run(cluster, "old", status=0)["emptied"] == ["old"]
    with start_restow(*drain(cluster, "old")) as child:
        assert exit_status(cluster, child) == 0, child.output()
    assert (nodes_of(cluster, "db"), nodes_of(cluster, "web")) == (["spare"], ["far", "far"])


def test_a_drain_keeps_to_the_order_that_let_its_dry_run_empty_the_node(cluster):
    stage(cluster, node("old", cpu="8", zone="a"), database("db", "old"), web("old"))
    assert dry_run(cluster, "old", status=0)["emptied"] == ["old"]
    with start_restow(*drain(cluster, "old")) as child:
        assert exit_status(cluster, child) == 0, child.output()
    assert (nodes_of(cluster, "db"), nodes_of(cluster, "web")) == (["spare"], ["far", "far"])


def test_a_pod_that_stops_for_longer_than_the_settle_timeout_keeps_its_room(cluster):
    stage(cluster, node("old", zone="a"), database("db", "old"), database("queue", "old"))
    cluster.kubelet.stop_slowly(75)
    rehearsed = dry_run(cluster, "old", status=3)
    [moving], [staying] = ([it["pod"] for it in rehearsed[key]] for key in ("evictions", "left"))
    impatient = [sys.executable, "-P", Path(__file__).with_name("impatient.py"), SETTLE_SECONDS]
    with Child([*impatient, *drain(cluster, "old"), "--probation=0s"]) as child:
        child.wait_until(cluster.evicted, "an eviction")
        allow_time_for(lambda: len(cluster.evicted()) > 1, 2 * SETTLE_SECONDS)
        assert cluster.evicted() == [moving], child.output()
        finish_stopping(cluster, [moving])
        assert exit_status(cluster, child) == 3, child.output()
    assert cluster.evicted() == [moving]
    assert cluster.placement("shop").items() >= {moving: "spare", staying: "old"}.items()


@pytest.mark.parametrize(
    ("selector", "status", "ends_on"),
    [({}, 0, "far"), ({ZONE: "a"}, 3, "other")],
    ids=["its pod can go to another zone", "its pod needs the same room"],
)
def test_a_second_drain_leaves_the_room_of_a_pod_that_is_stopping(
    cluster, selector, status, ends_on
):
    # `other` is too small for the database.
    nodes = [node("old", zone="a"), node("other", cpu="1400m", zone="a")]
    stage(cluster, nodes, database("db", "old"), web("other", nodeSelector=selector))
    cluster.kubelet.stop_slowly(75, labels={"app": "db"})
    with start_restow(*drain(cluster, "old")) as first:
        first.wait_until(cluster.evicted, "an eviction")
        with start_restow(*drain(cluster, "other")) as second:
            eventually(
                lambda: "Cordoned" in second.output() or not second.running, "the second drain"
            )
            allow_time_for(lambda: "spare" in nodes_of(cluster, "web") or not second.running, 2)
            finish_stopping(cluster, ["shop/db-0"])
            assert "spare" not in nodes_of(cluster, "web"), second.output()
            assert exit_status(cluster, second) == status, second.output()
        assert exit_status(cluster, first) == 0, first.output()
    assert (nodes_of(cluster, "db"), nodes_of(cluster, "web")) == (["spare"], ["far", ends_on])
    assert all(map(is_ready, cluster.pods("shop")))
