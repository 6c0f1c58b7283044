"""Late crashes, deaths and hang-ups on a real control plane: the harm is bounded, and is told."""

import signal
import time

import pytest

from restow._base.clock import format_time
from tests.live.releases import document, guarded, released, replacement, stage
from tests.live.scenes import policy_of, stage_tainted
from tests.live.test_fences import daemon, marked
from tests.planning.scenes import HIGH, load, nodes
from tests.support import faulty_proxy as faults
from tests.support.access import UPSTREAM_RULES
from tests.support.builders import pod, workload
from tests.support.commands import run_restow, start_restow
from tests.support.plans import policy_document
from tests.support.runs import policy_flag, run_once
from tests.support.waiting import eventually


def status(cluster, *flags, exits=3):
    printed = run_restow(
        "status", f"--kubeconfig={cluster.kubeconfig}", *flags, status=exits
    ).stdout
    return " ".join(printed.split())


@pytest.mark.parametrize("command", ["run under upstream's role", "drain"])
def test_a_late_crash_takes_down_three_only_replicas_and_no_more(cluster, command):
    stage_tainted(cluster, apps=5)
    if command == "drain":
        words = ["drain", "n1", "--probation=2m", f"--kubeconfig={cluster.kubeconfig}"]
    else:
        role = f"--kubeconfig={cluster.kubeconfig_allowing(UPSTREAM_RULES)}"
        policy = policy_flag(cluster, policy_of(restow={"probation": "2m"}))
        words = ["run", policy, role, "--secure-port=0"]
    with start_restow(*words) as child:
        child.wait_for_output("new pods to stay Ready for their probation of 2m")
        cluster.kubelet.turn("crashing", node="n2")
        assert child.wait() == (3 if command == "drain" else 0)
    assert len(cluster.evicted()) == 3


def test_status_tells_of_no_run_of_a_crash_since_the_last_one_and_of_an_overdue_cycle(cluster):
    stage_tainted(cluster, apps=1)
    assert status(cluster, exits=0).startswith("No run is on record.")
    run_once(cluster, policy_of())
    assert status(cluster, exits=0).startswith("Nothing needs a person.")
    assert "A cycle is overdue" in status(cluster, f"--now={format_time(time.time() + 20 * 86400)}")
    cluster.kubelet.turn("crashing", node="n2")
    eventually(lambda: "CrashLoopBackOff" in str(cluster.pods(app="w0")))
    assert "ReplicaSet w0 in shop has been down" in status(cluster)


def releasing(cluster, kubeconfig=None):
    stage(cluster, guarded("web"))
    cluster.kubelet.behave("never-ready")
    connection = [f"--kubeconfig={kubeconfig or cluster.kubeconfig}", "--secure-port=0"]
    return start_restow("run", policy_flag(cluster, document()), *connection, "-v=1")


def test_status_tells_of_a_released_pod_that_has_outlived_a_rollout(cluster):
    with releasing(cluster) as child:
        replacement(cluster, "web")
        child.kill()
    rollout = {"spec": {"template": {"metadata": {"annotations": {"version": "2"}}}}}
    cluster.api.patch("Deployment", "web", rollout, "shop")
    assert "web-0 is released, and it has outlived a rollout or scaling" in status(cluster)


def test_a_hang_up_puts_a_released_pod_back_even_if_it_comes_twice(cluster):
    with releasing(cluster) as child:
        replacement(cluster, "web")
        child.process.send_signal(signal.SIGHUP)
        child.wait_for_output("Stopping")
        child.process.send_signal(signal.SIGHUP)
        assert child.wait() == 0
    assert released(cluster) == []


def test_an_interrupt_while_the_server_is_away_names_the_pod_and_the_cure(cluster):
    with faults.FaultyProxy.before(cluster) as proxy, releasing(cluster, proxy.kubeconfig) as child:
        child.wait_for_output("Released pod")
        replacement(cluster, "web")
        proxy.on("", faults.answer(503), times=faults.ALWAYS)
        child.process.send_signal(signal.SIGINT)
        assert child.wait() == 1
    assert "shop/web-0 may still be released; run restow undo" in child.output()
    assert released(cluster) == ["web-0"]


def test_only_its_holder_lifts_a_fence_and_status_tells_of_the_pods_behind_it(cluster, tmp_path):
    cluster.stage(nodes(2), load("n2", "2"), workload("db", "n1", kind="StatefulSet"))
    cluster.kubelet.termination_seconds = 120  # Its namesake comes late, so the fence stands.
    with daemon(cluster, policy_document(HIGH, fence=True)) as child:
        child.wait_for_output("Evicted pod")
        child.kill()
    (other := tmp_path / "other.json").write_text(
        '{"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy"}'
    )
    flags = [f"--policy-config-file={other}", f"--kubeconfig={cluster.kubeconfig}"]
    with start_restow("run", *flags, "--secure-port=0") as child:
        child.wait_for_output("Still waiting")
    assert marked(cluster) == {"n1"}
    cluster.stage([pod(f"burst-{n}", nodeSelector={"kubernetes.io/hostname": "n1"}) for n in "ab"])
    assert "The fence on n1 keeps out 2 Pending pods" in status(cluster)


@pytest.mark.parametrize("command", ["pause", "resume"])
def test_pause_and_resume_do_not_write_to_whatever_context_is_current(cluster, command):
    said = run_restow(command, env={"KUBECONFIG": str(cluster.kubeconfig)}, status=1).stderr
    assert "--context" in said
    assert cluster.apiserver.writes() == []
