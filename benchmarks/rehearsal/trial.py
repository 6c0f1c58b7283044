"""One cluster's dry run and drain, and how the two differ."""

import json
import signal
import time
from dataclasses import dataclass

from tests.support.api import is_ready, is_terminating, key_of, node_of
from tests.support.commands import run, script
from tests.support.processes import Child
from tests.support.waiting import eventually

SAVED_KINDS = (
    "Namespace Node Pod Deployment ReplicaSet StatefulSet PodDisruptionBudget"
    " PersistentVolume PersistentVolumeClaim"
)
TIMEOUT_SECONDS = 60
STRANDED_SECONDS = 12  # kube-scheduler's longest back-off is 10


@dataclass(frozen=True)
class Ending:
    status: int
    emptied: list
    left: list

    def __str__(self):
        emptied, left = (" ".join(names) or "none" for names in (self.emptied, self.left))
        return f"exit {self.status}, emptied {emptied}, left {left}"


@dataclass(frozen=True)
class Outcome:
    rehearsed: Ending  # as the dry run printed it
    real: Ending  # as the API server shows it, whatever the drain printed
    pending: list
    moves: int
    seconds: float

    @property
    def agrees(self):
        return self.rehearsed == self.real

    @property
    def is_right(self):
        return self.agrees and not self.pending


def play(cluster, restow, made, folder):
    """`folder` gets the cluster before and after, and what the two commands printed."""
    began = time.monotonic()
    folder.mkdir(parents=True, exist_ok=True)
    cluster.reset()
    cluster.stage(made.manifests)
    for app, seconds in made.stop_seconds.items():
        cluster.kubelet.stop_slowly(seconds, labels={"app": app})
    eventually(lambda: is_counted(cluster), "the controllers to count their pods")
    _save(cluster, folder / "before.json")
    before = {pod["metadata"]["uid"] for pod in cluster.pods()}

    command = [restow, "drain", *made.drained, f"--kubeconfig={cluster.kubeconfig}"]
    command += ["--probation=1s"] if restow == script() else []  # A baseline may lack the flag.
    rehearsed = _rehearse(command, folder / "dry-run.json")
    with Child([*command, f"--timeout={TIMEOUT_SECONDS}s"], log=folder / "drain.log") as child:
        pending = _follow(cluster, child, len(before))
        status = child.wait()
    _save(cluster, folder / "after.json")

    pods = cluster.pods()
    left = [pod for pod in pods if node_of(pod) in made.drained]
    emptied = sorted(set(made.drained) - set(map(node_of, left)))
    real = Ending(status, emptied, sorted(map(key_of, left)))
    moves = len(before - {pod["metadata"]["uid"] for pod in pods})
    return Outcome(rehearsed, real, pending, moves, time.monotonic() - began)


def is_counted(cluster):
    budgets = (each["status"] for each in cluster.api.list("PodDisruptionBudget"))
    owners = cluster.api.list("Deployment") + cluster.api.list("StatefulSet")
    return all(0 < it["expectedPods"] == it["currentHealthy"] for it in budgets) and all(
        it["status"].get("availableReplicas") == it["spec"]["replicas"] for it in owners
    )


def _save(cluster, path):
    items = [each for kind in SAVED_KINDS.split() for each in cluster.api.list(kind)]
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))


def _rehearse(command, path):
    result = run([*command, "--dry-run", "--output=json"])
    if result.returncode not in (0, 3):
        raise RuntimeError(f"the dry run failed:\n{result.stderr}")
    path.write_text(result.stdout)
    said = json.loads(result.stdout)
    left = sorted(each["pod"] for each in said["left"])
    return Ending(result.returncode, sorted(said["emptied"]), left)


def _follow(cluster, child, replicas):
    """Wait until the drain has ended and the cluster is at rest. Returns the pods with no node.

    Once a pod is stranded the drain is interrupted, since it would wait for minutes.
    """
    last_seen, changed_at = None, time.monotonic()

    def at_rest():
        nonlocal last_seen, changed_at
        ended, pods = not child.running, cluster.api.list("Pod")
        seen = {(it["metadata"]["uid"], node_of(it), is_terminating(it)) for it in pods}
        if seen != last_seen:
            last_seen, changed_at = seen, time.monotonic()
        if not all(map(node_of, pods)):
            return time.monotonic() > changed_at + STRANDED_SECONDS
        serving = all(is_ready(it) and not is_terminating(it) for it in pods)
        return ended and serving and len(pods) >= replicas

    eventually(at_rest, "the drain to end", timeout=4 * TIMEOUT_SECONDS, interval=0.2)
    pending = sorted(key for key, node in cluster.placement().items() if not node)
    if child.running:
        child.process.send_signal(signal.SIGINT)
    return pending
