"""Run `restow schedule` against a control plane, and read back what it did."""

import json
from collections import Counter
from contextlib import contextmanager

from tests.support.builders import NAMESPACE, pod
from tests.support.commands import start_restow
from tests.support.waiting import eventually


def ours(name, **more):
    return pod(name, schedulerName="restow", **more)


def configuration(directory, settings=None, **profile):
    path = directory / "scheduler.json"
    header = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    profiles = [{"schedulerName": "restow", **profile}]
    path.write_text(json.dumps({**header, **(settings or {}), "profiles": profiles}))
    return path


def with_stock_roles(cluster):
    """A kubeconfig that may do only what kube-scheduler may."""
    roles = ("system:kube-scheduler", "system:volume-scheduler")
    rules = [rule for role in roles for rule in cluster.api.get("ClusterRole", role)["rules"]]
    return cluster.kubeconfig_allowing(rules)


def start_scheduler(kubeconfig, *flags, **options):
    serving = ("--bind-address=127.0.0.1", "--secure-port=0")
    return start_restow("schedule", "--kubeconfig", kubeconfig, *serving, *flags, **options)


@contextmanager
def scheduling(kubeconfig, *flags, **options):
    """The scheduler is at work inside the block, and must stop cleanly after it."""
    with start_scheduler(kubeconfig, *flags, **options) as child:
        child.wait_for_output('"Scheduling"')
        try:
            yield child
        except (AssertionError, TimeoutError) as error:
            error.add_note(child.output()[-4000:])
            raise
        assert (status := child.terminate()) == 0, f"status {status}:\n{child.output()}"
        assert "Traceback" not in child.output()


def fetch(cluster, name):
    return cluster.api.get("Pod", name, NAMESPACE)


def landing(cluster, name):
    return eventually(lambda: fetch(cluster, name)["spec"].get("nodeName"), f"a node for {name}")


def all_placed(cluster, count):
    def placement():
        placed = cluster.placement(NAMESPACE)
        return len(placed) == count and all(placed.values()) and placed

    return eventually(placement, f"{count} placed pods")


def refusal(cluster, name, reason="Unschedulable"):
    """The message of the pod's PodScheduled condition, once it has this reason."""

    def message():
        for each in fetch(cluster, name)["status"].get("conditions", ()):
            if (each["type"], each.get("reason")) == ("PodScheduled", reason):
                assert each["status"] == "False"
                return each["message"]
        return None

    return eventually(message, f"{name} to be {reason}")


def event(cluster, name, reason):
    query = f"involvedObject.name={name},reason={reason}"
    found = eventually(lambda: cluster.api.list("Event", fieldSelector=query), f"{reason} {name}")
    return found[0]


def pods_by_node(cluster, **labels):
    return Counter(cluster.placement(NAMESPACE, **labels).values())
