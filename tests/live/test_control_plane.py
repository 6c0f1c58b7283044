"""The test control plane itself: other tests' conclusions rest on these."""

import io
import json
import sys

import pytest

from tests.support.access import rule
from tests.support.api import ApiError, is_ready, node_of
from tests.support.availability import Availability
from tests.support.builders import node, workload
from tests.support.commands import run
from tests.support.processes import Child, finished_lines
from tests.support.waiting import eventually
from tests.support.workloads import deployment, job

ROOM = {"cpu": "4", "memory": "8Gi", "pods": "110"}
NODE = {"kind": "Node", "metadata": {"name": "n1"}, "status": {"allocatable": ROOM}}
TEMPLATE = {
    "metadata": {"labels": {"app": "web"}},
    "spec": {"containers": [{"name": "app", "image": "web"}]},
}
WEB = {
    "kind": "Deployment",
    "metadata": {"name": "web", "namespace": "shop"},
    "spec": {"replicas": 3, "selector": {"matchLabels": {"app": "web"}}, "template": TEMPLATE},
}


def test_a_deployment_is_scheduled_and_started_and_a_reset_removes_it(cluster):
    cluster.stage(NODE, WEB)
    assert {node_of(pod) for pod in cluster.wait_for_ready(3)} == {"n1"}
    cluster.reset()
    assert cluster.pods() == []
    assert cluster.api.list("Deployment") == []
    assert cluster.api.get("Namespace", "shop") is None


def test_the_kubelet_can_make_pods_crash(cluster):
    cluster.kubelet.behave("crashing", labels={"app": "web"})
    cluster.stage(NODE, WEB)
    [pod, *_] = eventually(lambda: [p for p in cluster.pods() if "startTime" in p["status"]])
    assert not is_ready(pod)
    assert pod["status"]["containerStatuses"][0]["restartCount"] > 0


def test_pods_fail_by_workload_and_by_node_and_each_outage_is_seen(cluster):
    apps = {"fine": "n1", "unpulled": "n1", "brief": "n1", "cursed": "n2"}
    on_own_node = [
        deployment(app, on, nodeSelector={"kubernetes.io/hostname": on}) for app, on in apps.items()
    ]
    cluster.stage(node("n1"), node("n2"), on_own_node, job("batch", "n1"))
    cluster.kubelet.behave(after=0.2)
    cluster.kubelet.behave("no-image", labels={"app": "unpulled"})
    cluster.kubelet.behave(then="crashing", lasting=0.2, labels={"app": "brief"})
    cluster.kubelet.behave("creating", node="n2")
    cluster.kubelet.stop_slowly(30, name="fine-0")

    def states():
        return {
            pod["metadata"]["labels"]["app"]: state.get("reason", is_ready(pod))
            for pod in cluster.pods()
            for container in pod["status"].get("containerStatuses", [])
            for state in container["state"].values()
        }

    with Availability(cluster) as seen:
        cluster.kubelet.turn("succeeded", name="batch-0")
        with cluster.kubelet.paused():
            for app in apps:
                cluster.api.delete("Pod", f"{app}-0", "shop")
        expected = {"unpulled": "ImagePullBackOff", "brief": "CrashLoopBackOff"}
        expected |= {"fine": True, "cursed": "ContainerCreating", "batch": "Completed"}
        eventually(lambda: states() == expected)
        eventually(lambda: not cluster.api.get("Pod", "brief-0", "shop"))
    assert cluster.api.get("Pod", "fine-0", "shop")
    assert (seen.went_down, seen.most_down, len(seen.stopped)) == (set(apps), 4, 4)
    assert seen.down == set(apps) - {"fine"}
    assert {app for app, seconds in seen.seconds_down.items() if seconds > 0} == set(apps)
    eventually(lambda: cluster.api.get("Job", "batch", "shop")["status"].get("succeeded"))


def test_a_released_pod_counts_as_serving_and_one_on_a_lost_node_does_not(cluster):
    cluster.stage(node("n1"), node("n2"), deployment("web", "n1"), workload("db", "n1 n2"))
    cluster.kubelet.termination_seconds = 0
    cluster.kubelet.lose("n2", pods_read_ready=True)
    with Availability(cluster) as seen:
        release = {"metadata": {"labels": {"pod-template-hash": None}}}
        cluster.api.patch("Pod", "web-0", release, "shop")
        cluster.wait_for_ready(2, app="web")
        for name in ("db-1", "web-0"):
            cluster.api.delete("Pod", name, "shop")
        eventually(lambda: not cluster.api.get("Pod", "web-0", "shop"))
    assert (seen.lowest, seen.most_down) == ({"web": 1, "db": 1}, 0)
    assert cluster.api.get("Pod", "db-1", "shop")
    cluster.kubelet.recover("n2")
    eventually(lambda: not cluster.api.get("Pod", "db-1", "shop"))


def test_a_role_limits_its_user_and_requests_are_recorded(cluster):
    kubeconfig = cluster.kubeconfig_allowing([rule("", "nodes")])
    token = json.loads(kubeconfig.read_text())["users"][0]["user"]["token"]
    user = cluster.apiserver.client(token)
    assert user.list("Node") == []
    with pytest.raises(ApiError, match="403"):
        user.create(NODE)
    [write] = eventually(cluster.apiserver.writes)
    assert (write.verb, write.resource, write.status) == ("create", "nodes", 403)


def test_a_line_that_is_being_written_is_not_read_in_halves():
    class GrowingFile(io.RawIOBase):
        arrivals = iter([b"one\ntw", b"", b"o\n"])  # the end of the file, and then more

        def readable(self):
            return True

        def readinto(self, buffer):
            data = next(self.arrivals, b"")
            buffer[: len(data)] = data
            return len(data)

    assert finished_lines(io.BufferedReader(GrowingFile())) == [b"one"]


def test_a_child_ends_when_its_parent_is_killed(request):
    parent = (
        "from tests.support.processes import Child; import time;"
        "print(Child(['sleep', '600']).pid, flush=True); time.sleep(600)"
    )
    with Child([sys.executable, "-c", parent], cwd=request.config.rootpath) as started:
        started.wait_for_output("\n")
        orphan = int(started.output())
        assert _is_alive(orphan)
    eventually(lambda: not _is_alive(orphan), "the orphan to end")


def _is_alive(pid):
    state = run(["ps", "-o", "stat=", "-p", pid]).stdout.strip()
    return bool(state) and not state.startswith("Z")
