"""A cluster that needs mending, and the `descheduler` script started against it."""

import json

from tests.support import builders as build
from tests.support.commands import start_restow
from tests.support.processes import free_port
from tests.support.runs import with_probation
from tests.support.waiting import eventually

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
# A standby looks often, but the Lease lasts minutes: no stall of the machine loses it.
ELECTION = ("--leader-elect", "--leader-elect-retry-period=500ms")


def write_policy(path, body=MEND_TAINTS, **more):
    path.write_text(json.dumps(with_probation({**HEADER, **body, **more}), indent=1))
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


def wait_until_in_force(cluster, role, account):
    """The API server learns of a role and of its binding a moment after it has stored them."""
    rule = role["rules"][0]
    resource, _, subresource = rule["resources"][0].partition("/")
    asked = {
        "namespace": role["metadata"].get("namespace", ""),
        "group": rule["apiGroups"][0],
        "resource": resource,
        "subresource": subresource,
        "name": rule.get("resourceNames", [""])[0],
        "verb": rule["verbs"][0],
    }
    spec = {
        "user": "system:serviceaccount:{namespace}:{name}".format(**account),
        "groups": ["system:serviceaccounts"],
        "resourceAttributes": asked,
    }
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    eventually(lambda: cluster.api.request("POST", path, {"spec": spec})["status"]["allowed"])


def holder(cluster, name="descheduler", namespace="kube-system"):
    return cluster.api.get("Lease", name, namespace)["spec"].get("holderIdentity", "")


def shorten_lease(cluster):
    """Spare a standby the wait for a leader that can no longer renew."""
    cluster.api.patch("Lease", "descheduler", {"spec": {"leaseDurationSeconds": 1}}, "kube-system")


def events(cluster, reason):
    found = cluster.api.request("GET", "/apis/events.k8s.io/v1/events")["items"]
    return [event for event in found if event["reason"] == reason]


def pods_with_events(cluster):
    subjects = (event["regarding"] for event in events(cluster, TAINTS))
    return sorted(f"{pod['namespace']}/{pod['name']}" for pod in subjects)
