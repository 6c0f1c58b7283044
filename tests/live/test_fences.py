"""Fences before the real scheduler and controllers, and when the process ends under them."""

import signal
import time

import pytest

from restow._cluster.node import FENCE_ANNOTATION, FENCE_KEY
from restow._kube.client import connect
from restow._kube.steering import lift_all, set_fence, set_steered, tolerate
from restow._stored.fence import Fence, Purpose, fence_of, instant
from tests.planning.scenes import HIGH, TAINTS, load, nodes
from tests.support.api import node_of
from tests.support.builders import node, pod, pod_spec, record, taint, workload
from tests.support.commands import start_restow
from tests.support.plans import policy_document
from tests.support.runs import policy_flag, run_once
from tests.support.waiting import eventually

LABELS = {"agent": "logs"}
AGENT = {
    "apiVersion": "apps/v1",
    "kind": "DaemonSet",
    "metadata": {"name": "agent", "namespace": "shop"},
    "spec": {
        "selector": {"matchLabels": LABELS},
        "updateStrategy": {"type": "RollingUpdate"},
        "template": {"metadata": {"labels": LABELS}, "spec": pod_spec()},
    },
}


def marked(cluster):
    """The nodes that have the fence's taint or its annotation."""
    return {
        it["metadata"]["name"]
        for it in cluster.api.list("Node")
        if FENCE_ANNOTATION in it["metadata"].get("annotations", {})
        or any(each["key"] == FENCE_KEY for each in it["spec"].get("taints", ()))
    }


def agents(cluster):
    return {node_of(it): it["metadata"]["uid"] for it in cluster.pods(**LABELS)}


def daemon(cluster, document, *flags):
    connection = [f"--kubeconfig={cluster.kubeconfig}", "--secure-port=0"]
    flags = [policy_flag(cluster, document), "--descheduling-interval=1h", "-v=1", *flags]
    return start_restow("run", *connection, *flags)


def kept(purpose=Purpose.EMPTY, **fields):
    until = instant(time.time() + 600)
    return Fence(id="f1", purpose=purpose, until=until, effect="NoSchedule", **fields)


def test_idle_nodes_are_emptied_under_the_default_scheduler_and_keep_their_daemons(cluster):
    cluster.stage(nodes(3), load("n3", "2"), workload("a", "n1 n2 n3"), workload("b", "n1"), AGENT)
    cluster.wait_for_ready(3, **LABELS)
    before = agents(cluster)
    log = run_once(cluster, policy_document(HIGH, fence=True, maxOutages=3, keepApart=False))
    assert "Fenced a node" in log
    assert {node_of(it) for app in "ab" for it in cluster.pods(app=app)} == {"n3"}
    assert (len(cluster.evicted()), marked(cluster), agents(cluster)) == (3, set(), before)


@pytest.mark.parametrize("end", ["SIGKILL", "SIGTERM", "lost Lease"])
def test_no_fence_is_left_once_the_next_cycle_has_run(cluster, end):
    cluster.stage(nodes(2), load("n2", "2"), workload("db", "n1", kind="StatefulSet"))
    cluster.kubelet.termination_seconds = 120  # Its namesake comes late, so the fence stands.
    election = ["--leader-elect", "--leader-elect-retry-period=200ms"]
    with daemon(cluster, policy_document(HIGH, fence=True), *election) as child:
        child.wait_for_output("Evicted pod")
        assert marked(cluster) == {"n1"}
        if end == "lost Lease":
            rival = {"spec": {"holderIdentity": "rival"}}
            cluster.api.patch("Lease", "descheduler", rival, "kube-system")
        else:
            child.process.send_signal(getattr(signal, end))
        child.wait()
    assert marked(cluster) == (set() if end == "SIGTERM" else {"n1"})
    with daemon(cluster, policy_document(TAINTS)):
        eventually(lambda: not marked(cluster), "the fence to be lifted")


def test_a_daemon_set_rolls_out_to_a_fenced_node(cluster):
    cluster.stage(nodes(2), AGENT)
    cluster.wait_for_ready(2, **LABELS)
    before = agents(cluster)
    with connect(str(cluster.kubeconfig), None, writing=True) as client:
        set_fence(client, "n1", kept(emptied=True, daemons=("shop/agent",)))
    with daemon(cluster, policy_document(TAINTS, fence=True)) as child:
        child.wait_for_output("Number of evictions")
        assert (marked(cluster), agents(cluster)) == ({"n1"}, before)
        update = {"spec": {"template": {"metadata": {"annotations": {"version": "2"}}}}}
        cluster.api.patch("DaemonSet", "agent", update, "shop")

        def renewed():
            return len(agents(cluster).items() - before.items()) == 2

        child.wait_until(renewed, "a new pod on each node")
    assert marked(cluster) == set()


def test_only_the_pod_that_is_given_the_toleration_passes_and_all_can_be_lifted(cluster):
    cluster.stage(node("n1", taints=["theirs:PreferNoSchedule"]))
    fence = kept(Purpose.ROOM, pod="shop/chosen")
    with connect(str(cluster.kubeconfig), None, writing=True) as client:
        set_fence(client, "n1", fence)
        set_steered(client, "n1", True)
        assert fence_of(record({"kind": "Node"} | cluster.api.get("Node", "n1"))) == fence
        cluster.stage(pod("other"), pod("chosen"))
        chosen = record({"kind": "Pod"} | cluster.api.get("Pod", "chosen", "shop"))
        assert tolerate(client, chosen, fence.toleration)
        assert not tolerate(client, chosen, fence.toleration)
        eventually(lambda: node_of(cluster.api.get("Pod", "chosen", "shop")))
        assert not node_of(cluster.api.get("Pod", "other", "shop"))
        assert list(lift_all(client)) == ["n1"]
    assert marked(cluster) == set()
    (left,) = cluster.api.get("Node", "n1")["spec"]["taints"]
    assert left.items() <= taint("theirs:PreferNoSchedule").items()
