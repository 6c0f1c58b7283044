"""Roll twelve nodes on a real control plane, with Restow and with a loop of `kubectl drain`."""

import contextlib
import subprocess
import threading
import time

from urllib3.exceptions import HTTPError

from benchmarks.rehearsal.trial import is_counted
from benchmarks.roll.scenario import whole_pool
from benchmarks.tables import print_table
from tests.support.api import is_ready
from tests.support.availability import Availability
from tests.support.commands import run, script
from tests.support.processes import Child, scratch_directory
from tests.support.programs import program
from tests.support.waiting import eventually

PROBATION = "--probation=1s"
START_SECONDS, STOP_SECONDS, NODE_SECONDS = 0.3, 0.2, 1.0
KUBECTL_SECONDS = 12  # It tries a refused eviction again every 5 seconds.
BATCHES = {"replacing": 2, "in place": 1}
# It asks the stand-in cloud for the node's replacement or reboot, and ends once that has begun.
SCRIPT = 'touch "{0}/$RESTOW_NODE"; while [ -e "{0}/$RESTOW_NODE" ]; do sleep 0.1; done'


def stage(cluster, made):
    cluster.reset()
    cluster.stage(made.manifests())
    cluster.kubelet.termination_seconds = STOP_SECONDS
    cluster.kubelet.behave(after=START_SECONDS)
    eventually(lambda: is_counted(cluster), "the controllers to count their pods", interval=0.3)


class Cloud:
    """Replaces or reboots the nodes that the script names, and watches what the roll does."""

    def __init__(self, cluster, made, in_place):
        self._cluster, self._made, self._in_place = cluster, made, in_place
        self._folder, self._done = scratch_directory(), threading.Event()
        self.script = SCRIPT.format(self._folder)
        self.begun, self.rolled, self.unschedulable = [], set(), set()
        self.most_cordoned, self.first_batch = 0, set()

    def __enter__(self):
        for work in (self._serve, self._watch_nodes, self._watch_pods):
            threading.Thread(target=work, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._done.set()

    def _serve(self):
        while not self._done.wait(0.1):
            for request in list(self._folder.iterdir()):
                self.begun.append(name := request.name)
                if not self._in_place:
                    self._cluster.api.delete("Node", name)
                request.unlink()
                threading.Timer(NODE_SECONDS, self._bring_back, [name]).start()

    def _bring_back(self, name):
        if self._in_place:
            self._cluster.api.patch_status("Node", name, {"nodeInfo": {"bootID": "second"}})
        else:
            self._cluster.etcd.put([self._made.nodes[name].manifest(f"for-{name}")])
        self.rolled.add(name)

    def _changes(self, kind):
        with contextlib.suppress(HTTPError):
            for change in self._cluster.api.watch(kind):
                if self._done.is_set():
                    return
                yield change

    def _watch_nodes(self):
        cordoned = set()
        for change, node in self._changes("Node"):
            closed = change != "DELETED" and node["spec"].get("unschedulable")
            (cordoned.add if closed else cordoned.discard)(node["metadata"]["name"])
            self.most_cordoned = max(self.most_cordoned, len(cordoned))
            if not self.begun:
                self.first_batch = set(cordoned)

    def _watch_pods(self):
        for _, pod in self._changes("Pod"):
            if any(
                it.get("reason") == "Unschedulable" for it in pod["status"].get("conditions", ())
            ):
                self.unschedulable.add(pod["metadata"]["uid"])


def with_restow(cluster, cloud, made, way, log):
    flags = [f"--batch={BATCHES[way]}", f"--then={cloud.script}", PROBATION, "--timeout=20m"]
    flags += ["--uncordon"] if way == "in place" else []
    command = [script(), "drain", "pool=old", *flags, f"--kubeconfig={cluster.kubeconfig}"]
    with Child(command, log=log) as child:
        child.wait(timeout=1500)


def with_kubectl(cluster, cloud, made, way, log):
    """Node by node, waiting for each to come back. A node whose drain times out is opened again."""
    kubectl = [program("kubectl"), f"--kubeconfig={cluster.kubeconfig}"]
    with log.open("w") as out:
        for name in made.pool:
            drained = run([*kubectl, "drain", name, f"--timeout={KUBECTL_SECONDS}s"])
            out.write(drained.stdout + drained.stderr)
            if not drained.returncode:
                subprocess.run(cloud.script, shell=True, env={"RESTOW_NODE": name}, check=True)
                eventually(lambda name=name: name in cloud.rolled, "the node to come back")
            if drained.returncode or way == "in place":
                run([*kubectl, "uncordon", name])


TOOLS = {"restow": with_restow, "kubectl": with_kubectl}


def trial(cluster, made, tool, way, log):
    stage(cluster, made)
    with Availability(cluster) as seen, Cloud(cluster, made, way == "in place") as cloud:
        began = time.monotonic()
        TOOLS[tool](cluster, cloud, made, way, log)
        seconds = time.monotonic() - began
        eventually(lambda: cloud.rolled == set(cloud.begun), "the last node to come back")
        with contextlib.suppress(TimeoutError):
            eventually(lambda: all(map(is_ready, cluster.pods())), timeout=12)
    again = made.pods_on(cloud.first_batch) if tool == "restow" else 0
    must_move = made.pods_on(cloud.rolled)
    return {
        "Nodes rolled": len(cloud.rolled),
        "Most cordoned at once": cloud.most_cordoned,
        "Pods that found no room, even for a moment": len(cloud.unschedulable),
        "Deployments that allow a surge, down": len(seen.went_down & made.surging),
        "Other workloads down": len(seen.went_down - made.surging),
        "Pods on the nodes rolled": must_move,
        "Moves": len(seen.stopped),
        "Pods of the first batch": again or "-",
        "Other moves for each pod": round((len(seen.stopped) - again) / must_move, 2)
        if must_move
        else "-",
        "Seconds taken": round(seconds),
    }


def report_rolls(cluster, seed, tools, logs):
    """Returns whether Restow has met its targets."""
    made, columns, met = whole_pool(seed), {}, True
    for tool in tools:
        for way, batch in BATCHES.items():
            log = logs / f"{tool} {way}.log"
            found = columns[f"{tool}, {way}"] = trial(cluster, made, tool, way, log)
            met &= tool != "restow" or (
                found["Nodes rolled"] == len(made.pool)
                and found["Most cordoned at once"] <= batch
                and not found["Pods that found no room, even for a moment"]
                and not found["Deployments that allow a surge, down"]
                and found["Other moves for each pod"] <= 1.15
            )
    rows = [[name, *(column[name] for column in columns.values())] for name in found]
    print_table(
        f"Rolling {len(made.pool)} nodes with {made.pods_on(made.pool)} pods", ["", *columns], rows
    )
    return met
