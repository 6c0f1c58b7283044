"""What a release leaves in a cluster when it is killed in mid-move, and how to put that back."""

import json
import re
import time
from datetime import UTC, datetime

from tests.released.questions import INPUTS
from tests.support import builders as make
from tests.support.api import node_of
from tests.support.commands import run
from tests.support.processes import Child
from tests.support.waiting import eventually
from tests.support.workloads import deployment

KINDS = "Namespace Node Pod ReplicaSet Deployment PodDisruptionBudget ConfigMap"
OWN_NAMES = {"shop", "sale", "vault", "restow-backoff"}
# A stored time is RFC 3339 or seconds since the epoch, also inside an annotation's own JSON.
_TIME = re.compile(r'\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ|(?<=":)\d{10}(?=[.,}])')


def scene():
    """`web` must start first, and would come back to `idle` but for a fence.

    `done` is on a tainted node, and so are the pods of two namespaces that get paused.
    """
    budget = {"selector": make.selecting("web"), "minAvailable": 1}
    return [
        make.node("idle"),
        make.node("busy", labels={"pool": "busy"}),
        make.node("retired", cpu="400m", taints=["retired=yes:NoSchedule"]),
        make.pod("ballast", "busy", cpu="2"),
        deployment("web", "idle"),
        make.manifest("PodDisruptionBudget", "web", spec=budget),
        [
            deployment(app, "retired busy", namespace=namespace, nodeSelector={"pool": "busy"})
            for app, namespace in (("done", "shop"), ("cart", "sale"), ("safe", "vault"))
        ],
    ]


def run_command(cluster, restow, policy):
    flags = [f"--kubeconfig={cluster.kubeconfig}", "--secure-port=0"]
    return [restow, "run", f"--policy-config-file={INPUTS / policy}", *flags]


def kill_in_mid_move(cluster, restow):
    """Pause two namespaces, end one move, and die in the next. Returns what the cluster holds."""
    cluster.stage(scene())
    eventually(lambda: cluster.api.list("PodDisruptionBudget")[0]["status"]["currentHealthy"])
    pause = [restow, "pause", f"--kubeconfig={cluster.kubeconfig}"]
    for command in (
        [*pause, "-n", "sale", "--for=48h", "--reason=a sale is on"],
        [*pause, "-n", "vault"],
        run_command(cluster, restow, "policy-taints.yaml"),
    ):
        result = run(command)
        assert result.returncode == 0, result.stderr
    # The fence stands until the replacement has a node.
    cluster.scheduler.stop()
    with Child(run_command(cluster, restow, "policy-mid-move.yaml")) as child:
        child.wait_until(lambda: len(cluster.pods(app="web")) == 2, "the replacement")
    cluster.controllers.catch_up()
    assert sorted(map(bool, map(node_of, cluster.pods(app="web")))) == [False, True]
    items = [it for kind in KINDS.split() for it in cluster.api.list(kind) if _is_ours(it)]
    for each in items:
        each["metadata"].pop("managedFields", None)
    return {"apiVersion": "v1", "kind": "List", "killedAt": _rfc3339(time.time()), "items": items}


def _is_ours(found):
    return found["kind"] not in ("Namespace", "ConfigMap") or found["metadata"]["name"] in OWN_NAMES


def as_if_killed(recorded, seconds_ago):
    """The recorded objects, with every time in them moved by the same amount."""
    shift = round(time.time() - seconds_ago - _seconds(recorded["killedAt"]))

    def moved(match):
        text = match[0]
        return str(int(text) + shift) if text.isdigit() else _rfc3339(_seconds(text) + shift)

    items = json.loads(_TIME.sub(moved, json.dumps(recorded["items"])))
    for each in items:
        del each["metadata"]["resourceVersion"]
    return items


def _seconds(text):
    return datetime.fromisoformat(text).timestamp()


def _rfc3339(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
