"""A cluster that needs mending, and the `descheduler` script started against it."""

import json

from tests.support import builders as build
from tests.support.commands import start_restow
from tests.support.processes import free_port

HEADER = {"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy"}
TAINTS = "RemovePodsViolatingNodeTaints"
MEND_TAINTS = {
    "profiles": [
        {
            "name": "default",
            "pluginConfig": [{"name": "DefaultEvictor"}, {"name": TAINTS}],
            "plugins": {"deschedule": {"enabled": [TAINTS]}},
        }
    ]
}
CYCLE_END = "Number of evictions/requests"
LEADS = "Successfully acquired lease"
# Short enough to wait out, long enough to renew on a busy machine.
QUICK_ELECTION = (
    "--leader-elect",
    "--leader-elect-lease-duration=6s",
    "--leader-elect-renew-deadline=5s",
    "--leader-elect-retry-period=500ms",
)


def write_policy(path, body=MEND_TAINTS, **more):
    path.write_text(json.dumps({**HEADER, **body, **more}, indent=1))
    return path


def stage_workloads(cluster, count, *, tainted=True):
    """`count` workloads of one pod, all on the node `old`. Returns the pods' keys."""
    apps = [f"app{number}" for number in range(count)]
    cluster.stage(
        build.node("old", taints=["retired:NoSchedule"] if tainted else []),
        build.node("new"),
        *(build.workload(app, "old", cpu="10m") for app in apps),
    )
    return sorted(f"{build.NAMESPACE}/{app}-0" for app in apps)


def taint_old_node(cluster):
    cluster.api.patch("Node", "old", {"spec": {"taints": [build.taint("retired:NoSchedule")]}})


def on_loopback(kubeconfig, port):
    """The flags that every test adds, to keep the process to its own control plane."""
    return [f"--kubeconfig={kubeconfig}", "--bind-address=127.0.0.1", f"--secure-port={port}"]


def start(kubeconfig, policy, *flags, **options):
    """A Child, with the `port` that it serves on."""
    port = free_port()
    arguments = [f"--policy-config-file={policy}", *flags, *on_loopback(kubeconfig, port)]
    child = start_restow(*arguments, name="descheduler", **options)
    child.port = port
    return child


def holder(cluster, name="descheduler", namespace="kube-system"):
    return cluster.api.get("Lease", name, namespace)["spec"].get("holderIdentity", "")


def events(cluster, reason):
    found = cluster.api.request("GET", "/apis/events.k8s.io/v1/events")["items"]
    return [event for event in found if event["reason"] == reason]


def pods_with_events(cluster):
    subjects = (event["regarding"] for event in events(cluster, TAINTS))
    return sorted(f"{pod['namespace']}/{pod['name']}" for pod in subjects)
