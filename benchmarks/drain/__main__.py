"""Drain a pool of a live cluster with Restow and with kubectl, and count what goes down.

Each tool gets its own copy of the cluster, and the same time in all. Pods take 5 to 70 s to start
and 10 s to end. Exits with 1 if Restow leaves a node that can be emptied, or if a Deployment that
allows a surge is down for a moment.
"""

import argparse
import functools
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.drain.scenario import NODES, PINNED_NODE, POOL, scenario
from benchmarks.overlap import overlapping
from benchmarks.rivals import executable
from benchmarks.tables import print_table
from tests.support.api import is_ready, node_of
from tests.support.availability import Availability
from tests.support.commands import script
from tests.support.processes import Child, scratch_directory
from tests.support.programs import program
from tests.support.waiting import eventually

TOOLS = ("restow", "restow-always", "restow-never", "kubectl")
TIMEOUT_SECONDS = 900
STOP_SECONDS = 10
PROBATION_SECONDS = 120
CAN_BE_EMPTIED = set(POOL) - {PINNED_NODE}


@dataclass(frozen=True)
class Outcome:
    seen: Availability
    emptied: set
    left_over: int  # pods that a Deployment has too many, or that no ReplicaSet controls
    seconds: float
    status: int


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.drain", description=__doc__)
    add = parser.add_argument
    add(
        "--tools",
        nargs="+",
        choices=TOOLS,
        default=["restow", "kubectl"],
        help="default: restow kubectl; the suffixes are values of --start-first",
    )
    add("--baseline", type=executable, metavar="PATH", help="another version's `restow`")
    add("--speed", type=float, default=1, metavar="N", help="divide all times by N (default: 1)")
    add("--seed", type=int, default=1, help="seed of the cluster (default: 1)")
    add("--logs", type=Path, metavar="DIR", help="keep each tool's output here")
    arguments = parser.parse_args()
    if arguments.speed < 1:
        parser.error("--speed must be 1 or more")
    return arguments


def command_of(tool, timeout):
    if tool == "kubectl":
        # It takes the nodes one by one, each with the whole of its timeout.
        flags = ["--ignore-daemonsets", f"--timeout={timeout / len(POOL):.0f}s"]
        return [program("kubectl"), "drain", "--selector=pool=old", *flags]
    if isinstance(tool, Path):
        return [tool, "drain", "pool=old", f"--timeout={timeout:.0f}s"]
    _, _, start_first = tool.partition("-")
    flags = [f"--start-first={start_first}"] if start_first else []
    flags.append(f"--probation={PROBATION_SECONDS * timeout / TIMEOUT_SECONDS:g}s")
    return [script(), "drain", "pool=old", f"--timeout={timeout:.0f}s", *flags]


def drain(tool, made, speed, log, cluster):
    cluster.stage(made.manifests)
    cluster.wait_for_ready(len(NODES), agent="log-shipper")
    eventually(lambda: _is_at_rest(cluster), "the controllers to count their pods", interval=0.5)
    cluster.kubelet.termination_seconds = STOP_SECONDS / speed
    for app, seconds in made.start_seconds.items():
        cluster.kubelet.behave(after=seconds / speed, labels={"app": app})
    for app, seconds in made.job_seconds.items():
        cluster.kubelet.turn("succeeded", after=seconds / speed, labels={"app": app})
    command = [*command_of(tool, TIMEOUT_SECONDS / speed), f"--kubeconfig={cluster.kubeconfig}"]
    with Availability(cluster) as seen:
        began = time.monotonic()
        with Child(command, log=log) as child:
            status = child.wait(timeout=3 * TIMEOUT_SECONDS)
        seconds = time.monotonic() - began
        in_use = {node_of(pod) for pod in _working(cluster)}
        eventually(lambda: not seen.down, "every workload to be back", timeout=TIMEOUT_SECONDS)
    pods = [pod for pod in cluster.pods() if _app(pod) in made.surging]
    released = sum("pod-template-hash" not in pod["metadata"]["labels"] for pod in pods)
    left_over = max(released, len(pods) - sum(made.surging.values()))
    return Outcome(seen, set(POOL) - in_use, left_over, seconds, status)


def _app(pod):
    return pod["metadata"]["labels"].get("app")


def _working(cluster):
    """Pods that would be lost with their node: all but the finished and the DaemonSet's."""
    pods = filter(_app, cluster.api.list("Pod"))
    return [pod for pod in pods if pod["status"]["phase"] not in ("Succeeded", "Failed")]


def _is_at_rest(cluster):
    budgets = (each["status"] for each in cluster.api.list("PodDisruptionBudget"))
    deployments = cluster.api.list("Deployment")
    return (
        all(map(is_ready, cluster.pods()))
        and all(0 < it["expectedPods"] == it["currentHealthy"] for it in budgets)
        and all(
            it["status"].get("availableReplicas") == it["spec"]["replicas"] for it in deployments
        )
    )


def figures(outcome, made, speed):
    seen = outcome.seen
    surging = seen.went_down & made.surging.keys()
    seconds_down = {app: seconds * speed for app, seconds in seen.seconds_down.items()}
    return {
        "Nodes emptied": f"{len(outcome.emptied)} of {len(CAN_BE_EMPTIED)}",
        "Serving pods stopped": len(seen.stopped),
        "Deployments that allow a surge, down": f"{len(surging)} of {len(made.surging)}",
        "Their seconds down": f"{sum(seconds_down[app] for app in surging):.0f}",
        "Other workloads down": len(seen.went_down - surging),
        "Seconds down, in all": f"{sum(seconds_down.values()):.0f}",
        "Most down at once": seen.most_down,
        "Jobs cut short": sum(_app(pod) in made.job_seconds for pod in seen.stopped),
        "Pods left over": outcome.left_over,
        "Seconds taken": f"{outcome.seconds * speed:.0f}",
        "Exit status": outcome.status,
    }


def main():
    arguments = parse_arguments()
    scratch, made, tools = scratch_directory(), scenario(arguments.seed), arguments.tools
    programs = {tool: tool for tool in tools}
    if arguments.baseline:
        programs["baseline"], tools = arguments.baseline, [*tools, "baseline"]
    logs = arguments.logs or scratch
    logs.mkdir(parents=True, exist_ok=True)
    trials = [
        functools.partial(drain, programs[tool], made, arguments.speed, logs / f"{tool}.log")
        for tool in tools
    ]
    outcomes = dict(zip(tools, overlapping(trials, len(tools)), strict=True))
    columns = [figures(outcome, made, arguments.speed) for outcome in outcomes.values()]
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    title = f"Draining {len(POOL)} of {len(NODES)} nodes at {arguments.speed:g}x speed"
    print_table(f"{title}; seconds are given at full length", ["", *tools], rows)
    ours = outcomes.get("restow")
    return bool(
        ours and (CAN_BE_EMPTIED - ours.emptied or ours.seen.went_down & made.surging.keys())
    )


if __name__ == "__main__":
    sys.exit(main())
