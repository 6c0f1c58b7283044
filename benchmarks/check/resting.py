"""A control plane with short timings, and how to know that it can do no more."""

import json
import time

from tests.support.api import is_ready, is_terminating, node_of
from tests.support.commands import run, script
from tests.support.waiting import eventually

QUIET_SECONDS = 2.5  # the scheduler's back-off is set to 1 second, and it looks once a second


def prepare(cluster, manifests):
    cluster.reset(scheduler=False)
    cluster.scheduler.start({"podInitialBackoffSeconds": 1, "podMaxBackoffSeconds": 1})
    cluster.kubelet.termination_seconds = 0.1
    cluster.stage(manifests)
    cluster.controllers.start("resourcequota")


def kubectl_apply(cluster, manifests):
    cluster.kubectl("apply", "-f", "-", stdin=as_list(manifests))


def as_list(manifests):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})


def check(cluster, *flags, stdin=""):
    words = ["check", f"--kubeconfig={cluster.kubeconfig}", "-ojson", *flags]
    result = run([script(), *words], stdin=stdin)
    if result.returncode:
        raise RuntimeError(result.stderr)
    return json.loads(result.stdout)


def come_to_rest(cluster):
    """Wait until no pod changes, even after the controllers have been made to try again."""
    seen = None
    while (latest := _quiet(cluster)) != seen:
        seen = latest
        # A controller whose pod a quota refused backs off for longer and longer.
        poke = {"metadata": {"annotations": {"poked": str(time.time())}}}
        limited = {each["metadata"]["namespace"] for each in cluster.api.list("ResourceQuota")}
        for kind in ("ReplicaSet", "StatefulSet", "DaemonSet"):
            for meta in (each["metadata"] for each in cluster.api.list(kind)):
                if meta["namespace"] in limited:
                    cluster.api.patch(kind, meta["name"], poke, meta["namespace"])


def _quiet(cluster):
    last, changed_at = None, 0.0

    def is_quiet():
        nonlocal last, changed_at
        pods = cluster.api.list("Pod")
        seen = {(pod["metadata"]["uid"], node_of(pod)) for pod in pods}
        if seen != last or not all(map(_is_settled, pods)):
            last, changed_at = seen, time.monotonic()
        return time.monotonic() > changed_at + QUIET_SECONDS

    cluster.controllers.catch_up()
    eventually(is_quiet, "the cluster to come to rest", timeout=300, interval=0.5)
    return last


def _is_settled(pod):
    if node_of(pod):
        return is_ready(pod) and not is_terminating(pod)
    return bool(pod["status"].get("conditions"))


def has_rolled_out(workload):
    """What `kubectl rollout status` waits for."""
    status = workload["status"]
    if workload["kind"] == "DaemonSet":
        counts = ("desiredNumberScheduled", "updatedNumberScheduled", "numberAvailable")
        return len({status.get(name, 0) for name in counts}) == 1
    counts = ("replicas", "updatedReplicas", "availableReplicas")
    return all(status.get(name, 0) == workload["spec"]["replicas"] for name in counts)
