"""`restow drain` on a real control plane."""

import json
import signal

import pytest

from tests.live.test_fences import AGENT, LABELS, agents
from tests.support.access import UPSTREAM_RULES
from tests.support.api import node_of
from tests.support.availability import Availability
from tests.support.builders import manifest, node, pod, selecting, workload
from tests.support.commands import run_restow, start_restow
from tests.support.waiting import eventually
from tests.support.workloads import deployment, job

POOL = [node(f"old-{number}", labels={"pool": "old"}) for number in (1, 2)]


def cordoned(cluster):
    nodes = cluster.api.list("Node")
    return {it["metadata"]["name"] for it in nodes if it["spec"].get("unschedulable")}


def timed_out(*arguments, after):
    """Run a drain to its timeout. On a slow machine, give it more time until it prints `after`."""
    for seconds in (2, 10, 50):
        said = run_restow("drain", *arguments, f"--timeout={seconds}s", status=3)
        if after in said.stdout + said.stderr:
            return said
    pytest.fail(said.stdout + said.stderr)


def test_it_empties_a_node_that_kubectl_cannot_and_nothing_goes_down(cluster):
    spec = {"selector": selecting("web"), "minAvailable": 1}
    cluster.stage(
        [*POOL, node("new"), AGENT],
        deployment("web", "old-1"),
        manifest("PodDisruptionBudget", "web", spec=spec),
        workload("db", "old-1 new", kind="StatefulSet"),
        job("batch", "old-1"),
        pod("bare", "old-2"),
    )
    cluster.wait_for_ready(3, **LABELS)
    eventually(lambda: cluster.api.list("PodDisruptionBudget")[0]["status"]["currentHealthy"])
    before, connection = agents(cluster), f"--kubeconfig={cluster.kubeconfig}"
    with Availability(cluster) as seen, start_restow("drain", "pool=old", connection) as child:
        child.wait_for_output("Waiting for shop/batch-0")
        cluster.kubelet.turn("succeeded", labels={"app": "batch"})
        assert child.wait() == 3
    assert (seen.lowest["web"], seen.lowest["db"]) == (1, 1)
    assert {node_of(it) for app in ("web", "db") for it in cluster.pods(app=app)} == {"new"}
    assert (sorted(cluster.evicted()), agents(cluster)) == (["shop/db-0", "shop/web-0"], before)
    assert "Nothing more can be moved: 1 of 2 nodes empty" in child.output()
    forced = json.loads(run_restow("drain", "old-2", "--force", "-ojson", connection).stdout)
    assert (forced["emptied"], cordoned(cluster)) == (["old-2"], {"old-1", "old-2"})


def test_an_interrupt_puts_back_the_pod_that_waits_for_its_replacement(cluster):
    cluster.stage(POOL, deployment("web", "old-1"))
    cluster.kubelet.behave("never-ready")
    with start_restow("drain", "old-1", f"--kubeconfig={cluster.kubeconfig}") as child:
        child.wait_for_output("while its replacement starts")
        child.process.send_signal(signal.SIGINT)
        assert child.wait() == 3
    assert "Interrupted" in child.output()
    assert "it is back in its ReplicaSet" in child.output()
    eventually(lambda: [it["metadata"]["name"] for it in cluster.pods(app="web")] == ["web-0"])
    assert "pod-template-hash" in cluster.pods(app="web")[0]["metadata"]["labels"]


def test_a_role_that_cannot_cordon_moves_nothing(cluster):
    cluster.stage(POOL, workload("web", "old-1 old-2"))
    connection = f"--kubeconfig={cluster.kubeconfig_allowing(UPSTREAM_RULES)}"
    said = run_restow("drain", "old-1", connection, status=1).stderr
    assert "no permission to cordon old-1; grant patch on nodes" in said
    assert cluster.evicted() == []


@pytest.mark.parametrize(
    ("fault", "ended", "detail"),
    [
        ("no-image", "unavailable", "its replacement can't pull its image"),
        ("never-ready", "timed out", "its replacement is not available yet"),
        ("unscheduled", "timed out", "its replacement is not available yet"),
    ],
)
def test_an_empty_node_is_no_success_while_a_workload_is_down(cluster, fault, ended, detail):
    cluster.stage(POOL, workload("web", "old-1"))
    cluster.kubelet.termination_seconds = 0.1
    if fault == "unscheduled":
        cluster.scheduler.stop()
    else:
        cluster.kubelet.behave(fault)
    words = "old-1", "-ojson", f"--kubeconfig={cluster.kubeconfig}"
    if ended == "timed out":
        said = timed_out(*words, after="is down")
    else:
        said = run_restow("drain", *words, status=3)
    shown = json.loads(said.stdout)
    down = {"pod": "shop/web-0", "workload": "shop/ReplicaSet/web", "down": True, "detail": detail}
    assert (shown["ended"], shown["unavailable"]) == (ended, [down])
    assert "is down" in said.stderr


def test_the_timeout_puts_back_a_released_pod_and_status_names_the_node(cluster):
    cluster.stage(POOL, deployment("web", "old-1"))
    cluster.kubelet.behave("never-ready")
    connection = f"--kubeconfig={cluster.kubeconfig}"
    said = timed_out("old-1", connection, after="it is back in its ReplicaSet")
    assert "The time is up" in said.stdout
    eventually(lambda: [it["metadata"]["name"] for it in cluster.pods(app="web")] == ["web-0"])
    assert "pod-template-hash" in cluster.pods(app="web")[0]["metadata"]["labels"]
    assert "has left old-1 half done" in run_restow("status", connection, status=3).stdout
    assert "Gave up the drain of old-1" in run_restow("undo", connection).stdout
    assert "half done" not in run_restow("status", connection, status=None).stdout
