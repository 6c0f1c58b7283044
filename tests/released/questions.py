"""What any Restow is asked: a release, to record its answers, and today's, to compare them."""

import json
import re
import tomllib
from pathlib import Path

from tests.live.scheduling import configuration, ours
from tests.process.probes import fetch, metric, samples
from tests.support import builders as make
from tests.support.processes import Child, free_port, scratch_directory
from tests.support.waiting import eventually

INPUTS = Path(__file__).with_name("inputs")
PLAN = "plan --snapshot snapshot.json --policy-config-file"
EXPLAIN = "explain --snapshot snapshot.json"
SIMULATE = "simulate --snapshot snapshot.json"
KILLED = "--snapshot killed.json --now {killed_at}"
# Each is run in a release's folder, with `-o json`.
COMMANDS = {
    "plan": f"{PLAN} ../inputs/policy.yaml",
    "plan from YAML": "plan --snapshot snapshot.yaml --policy-config-file ../inputs/policy.yaml",
    "plan after the back-off": f"{PLAN} ../inputs/policy.yaml --now 2100-01-01T00:00:00Z",
    "plan by v1alpha1": f"{PLAN} ../inputs/policy-v1alpha1.yaml",
    "plan by load": f"{PLAN} ../inputs/policy-load.yaml",
    "explain a move": f"{EXPLAIN} shop/web-0 --policy-config-file ../inputs/policy.yaml",
    "explain a hold": f"{EXPLAIN} bare -n shop --policy-config-file ../inputs/policy.yaml",
    "explain a preemption": f"{EXPLAIN} shop/urgent",
    "simulate a drain": f"{SIMULATE} --drain old",
    "simulate cycles": f"{SIMULATE} --cordon hot --policy-config-file ../inputs/policy.yaml",
    "nodes": "nodes --snapshot snapshot.json --policy-config-file ../inputs/policy-load.yaml",
    "validate": "validate ../inputs/policy.yaml",
    "validate a faulty policy": "validate ../inputs/policy-faulty.yaml",
    "convert": "convert ../inputs/policy-v1alpha1.yaml",
    "plan with the manual's strategy": f"{PLAN} package/policy.yaml",
    "explain with the manual's plugins": f"{EXPLAIN} shop/priced"
    " --scheduler-config package/scheduler.yaml",
    "plan with the reading strategy": f"{PLAN} ../inputs/policy-reader.yaml",
    "validate every setting": "validate settings.yaml",
    "convert every setting": "convert settings.yaml",
    "plan by every setting": f"{PLAN} settings.yaml --now 2099-12-24T13:30:00Z",
    "history in mid-move": f"history {KILLED}",
    "status in mid-move": f"status {KILLED}",
    "plan under pauses": f"plan {KILLED} --policy-config-file ../inputs/policy-taints.yaml",
}
SERVING = "--bind-address=127.0.0.1"


def scene():
    """Plain cases: of the pods on `old`, only `web-0` may go, and only to `free`."""
    retiring = {"example.com/retiring": "yes", "price": "90"}
    return [
        make.node("old", zone="a", labels=retiring, taints=["retired=yes:NoSchedule"]),
        make.node("free", zone="b", labels={"pool": "web", "price": "10"}),
        make.node("hot", zone="b", labels={"price": "40"}),
        make.node("small", cpu="1", labels={"pool": "small", "price": "60"}),
        make.workload("web", "old free", memory="1Gi", nodeSelector={"pool": "web"}),
        make.workload("rested", "old free", nodeSelector={"pool": "web"}),
        make.workload("guarded", "old free", nodeSelector={"pool": "web"}),
        make.budget("guarded", allowed=0),
        make.workload("safe", "old free", namespace="vault", nodeSelector={"pool": "web"}),
        make.workload("db", "old", kind="StatefulSet", volumes=make.mounting("data")),
        make.local_volume("data", "old"),
        make.workload("busy", "hot free"),
        make.pod("heavy", "hot"),
        make.pod("bare", "old"),
        make.pod("low", "small", cpu="1", priority=-1),
    ]


def answer(printed):
    """A command's JSON, with what the reading strategy reported as a field."""
    document = json.loads(printed)
    reports = [it["message"] for it in document.get("warnings", ()) if it["code"] == "Read"]
    return document | ({"read": [json.loads(it) for it in reports]} if reports else {})


def with_plugins(release):
    """An environment in which the manual's package and the readers are installed."""
    package = release / "package"
    groups = tomllib.loads((package / "pyproject.toml").read_text())["project"]["entry-points"]
    groups["restow.strategies"]["ReadingStrategy"] = "readers:ReadingStrategy"
    groups["restow.scheduler_plugins"]["ReadingPlugin"] = "readers:ReadingPlugin"
    metadata = scratch_directory() / "rules-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: rules\nVersion: 1\n")
    with (metadata / "entry_points.txt").open("w") as file:
        for group, points in groups.items():
            print(f"[{group}]", *map(" = ".join, points.items()), sep="\n", file=file)
    return {"PYTHONPATH": f"{metadata.parent}:{package}:{INPUTS}", "PYTHONDONTWRITEBYTECODE": "1"}


def scrape(port):
    """Each series' type and labels, with the values that its labels took."""
    text = fetch(port, "/metrics")[1]
    types = dict(re.findall(r"(?m)^# TYPE (\S+) (\S+)", text))
    return {
        name: {
            "type": types.get(name) or types[name.rpartition("_")[0]],
            "labels": {
                label: [] if "Version" in label else sorted({it[label] for it, _ in series})
                for label in series[0][0]
            },
        }
        for name, series in samples(text).items()
        if not name.startswith("process_")  # the client library's, and only on Linux
    }


def ask_run(cluster, restow, backoffs):
    """One cycle on the scene, under a stored back-off that still lasts."""
    # Without the journal, whose bearing on a cycle would depend on the day of the test.
    backoffs = backoffs | {"data": {"backoff.json": backoffs["data"]["backoff.json"]}}
    stored = re.sub(r'(until\\":\\")\d{4}', r"\g<1>2104", json.dumps(backoffs))
    cluster.stage(scene(), json.loads(stored))
    port = free_port()
    command = [restow, "run", f"--kubeconfig={cluster.kubeconfig}", "--descheduling-interval=1h"]
    command += [f"--policy-config-file={INPUTS / 'policy.yaml'}", SERVING, f"--secure-port={port}"]
    with Child(command) as child:
        child.wait_until(cluster.evicted, "an eviction")
        child.wait_until(lambda: metric(port, "restow_cycles_total"), "a cycle")
        return {"evicted": " ".join(cluster.evicted()), "metrics": scrape(port)}


def ask_schedule(cluster, restow, release):
    """The reading plugin sends one pod to `hot`, and refuses another and names its victim."""
    folder, port = scratch_directory(), free_port()
    plugins = {
        "multiPoint": {"enabled": [{"name": "ReadingPlugin", "weight": 100}]},
        "postFilter": {"disabled": [{"name": "DefaultPreemption"}]},
        "bind": {"disabled": [{"name": "DefaultBinder"}]},
    }
    arguments = [{"name": "ReadingPlugin", "args": {"folder": str(folder)}}]
    config = configuration(scratch_directory(), plugins=plugins, pluginConfig=arguments)
    cluster.stage(make.node("free"), make.node("hot"), make.pod("victim", "free"))
    command = [restow, "schedule", f"--kubeconfig={cluster.kubeconfig}"]
    command += [f"--scheduler-config={config}", SERVING, f"--secure-port={port}"]
    with Child(command, env=with_plugins(release)) as child:
        cluster.stage(ours("placed", labels={"fits": "yes"}))
        child.wait_until((folder / "post_bind.json").exists, "a binding")
        cluster.stage(ours("refused", labels={"fits": "no"}))
        child.wait_until(lambda: "shop/victim" not in cluster.placement(), "a preemption")
        for result in ("scheduled", "unschedulable"):
            eventually(
                lambda it=result: metric(port, "scheduler_schedule_attempts_total", result=it)
            )
        seen = {path.stem: json.loads(path.read_text()) for path in folder.glob("*.json")}
        return {"read": seen, "metrics": scrape(port)}
