"""One scheduler works off a backlog on a control plane of its own.

The clock runs from its first binding, so its start-up and its first list are left out.
"""

import json
import time
from dataclasses import dataclass

import urllib3

from benchmarks.measuring import cpu_seconds, memory_mib
from benchmarks.throughput.backlog import fleet_with_backlog
from tests.support.commands import start_restow
from tests.support.control_plane import ControlPlane
from tests.support.processes import Child
from tests.support.programs import program
from tests.support.waiting import eventually

HEADER = ("Scheduler", "Pods a second", "With events", "CPU a pod", "Server CPU a pod", "Peak RSS")
# The cheapest watch for the server, and in a form that neither scheduler shares.
METADATA_ONLY = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"


@dataclass(frozen=True)
class Result:
    bound_a_second: float
    announced_a_second: float  # until the last Scheduled event is written too
    cpu_seconds_a_pod: float
    server_cpu_seconds_a_pod: float
    peak_mib: float

    def cells(self):
        return [
            f"{self.bound_a_second:.0f}",
            f"{self.announced_a_second:.0f}",
            f"{1e3 * self.cpu_seconds_a_pod:.2f} ms",
            f"{1e3 * self.server_cpu_seconds_a_pod:.2f} ms",
            f"{self.peak_mib:.0f} MiB",
        ]


def start_ours(_, kubeconfig):
    return start_restow("schedule", "--kubeconfig", kubeconfig, "--secure-port=0")


def start_theirs(cluster, kubeconfig):
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "leaderElection": {"leaderElect": False},
        "clientConnection": {"kubeconfig": str(kubeconfig), "qps": 100_000, "burst": 100_000},
    }
    path = cluster.directory / "unthrottled.json"
    path.write_text(json.dumps(config))
    return Child([program("kube-scheduler"), f"--config={path}", "--secure-port=0"])


CONTENDERS = {
    "kube-scheduler": ("default-scheduler", start_theirs),
    "restow schedule": ("restow", start_ours),
}


def race(contender, node_count, pending):
    name, start = CONTENDERS[contender]
    with ControlPlane(preload=fleet_with_backlog(node_count, pending, name), idle=True) as cluster:
        token = cluster.apiserver.tokens["harness"]  # whose requests are not audited
        bindings = _watch_bindings(cluster, token)
        with start(cluster, cluster.kubeconfig_with(token)) as scheduler:
            servers = cluster.apiserver.child.pid, cluster.etcd.child.pid

            def clocks():
                return time.monotonic(), cpu_seconds(scheduler.pid), sum(map(cpu_seconds, servers))

            _next_frame(bindings)
            before = clocks()
            for _ in range(pending - 1):
                _next_frame(bindings)
            bound = time.monotonic() - before[0]
            eventually(lambda: _count_events(cluster) >= pending, "the events", timeout=600)
            wall, *cpu = (after - at for after, at in zip(clocks(), before, strict=True))
            peak = memory_mib(scheduler.pid)[1]
        bindings.close()
        if left := cluster.api.list("Pod", fieldSelector="spec.nodeName="):
            raise RuntimeError(f"{contender} left {len(left)} pods unplaced")
    return Result(pending / bound, pending / wall, *(each / pending for each in cpu), peak)


def _watch_bindings(cluster, token):
    """One frame for each pod that gets a node from now on."""
    version = cluster.api.request("GET", "/api/v1/pods", limit=1)["metadata"]["resourceVersion"]
    query = {"watch": "1", "resourceVersion": version, "fieldSelector": "spec.nodeName!="}
    pool = urllib3.PoolManager(ca_certs=str(cluster.apiserver.ca_file), timeout=600)
    headers = {"Authorization": f"Bearer {token}", "Accept": METADATA_ONLY}
    url = f"{cluster.apiserver.url}/api/v1/pods"
    response = pool.request("GET", url, fields=query, headers=headers, preload_content=False)
    if response.status != 200:
        raise RuntimeError(f"the watch was refused: {response.data!r}")
    return response


def _next_frame(stream):
    if not stream.read(int.from_bytes(stream.read(4))):
        raise RuntimeError("the watch ended early")


def _count_events(cluster):
    page = cluster.api.request("GET", "/api/v1/events", limit=1)
    return len(page["items"]) + page["metadata"].get("remainingItemCount", 0)
