"""Break a live cluster in many ways, and count what a descheduler then takes down.

Each tool runs several times in a row on its own copy of each cluster, as the chart's CronJob would
run it. Pods take 20 s to start and 10 s to end, unless the fault says otherwise. Exits with 1 if
this checkout's Restow misses a goal.
"""

import argparse
import functools
import sys
from pathlib import Path

from benchmarks.faults.scenes import FAULTS
from benchmarks.faults.trial import Tool, Trial
from benchmarks.overlap import overlapping
from benchmarks.rivals import add_rival_flags, restows
from benchmarks.tables import print_table
from tests.support.processes import scratch_directory

ROLES = ("full", "upstream")
HEADER = ["Fault", "Tool", "Pods stopped, by run", "Most down", "Left down", "Also", "Goal"]


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faults", description=__doc__)
    add = parser.add_argument
    add("--faults", nargs="+", choices=FAULTS, default=list(FAULTS), help="default: all")
    add("--runs", type=int, default=4, metavar="N", help="runs in a row (default: 4)")
    add("--roles", nargs="*", choices=ROLES, default=ROLES, help="Restow's RBAC (default: both)")
    add(
        "--speed",
        type=float,
        default=1,
        metavar="N",
        help="divide the pods' times, the schedule and Restow's timeouts by N (default: 1)",
    )
    add("--at-once", type=int, default=4, metavar="N", help="control planes (default: 4)")
    add("--logs", type=Path, metavar="DIR", help="keep each run's log here")
    add_rival_flags(parser)
    arguments = parser.parse_args()
    if min(arguments.runs, arguments.speed, arguments.at_once) < 1:
        parser.error("--runs, --speed and --at-once must be 1 or more")
    return arguments


def choose_tools(arguments):
    ours = restows(arguments)["restow"]
    names = {"full": "restow", "upstream": "restow-upstream-role"}
    tools = [Tool(names[role], ours, upstream_role=role == "upstream") for role in arguments.roles]
    if arguments.baseline:
        tools.append(Tool("baseline", arguments.baseline))
    if arguments.peer:
        tools.append(Tool("peer", arguments.peer, is_restow=False))
    return tools


def play(fault, tool, arguments, logs, cluster):
    trial = Trial(cluster, tool, arguments.speed, arguments.runs, logs / f"{fault}-{tool.name}")
    outcome = FAULTS[fault](trial)
    row = [
        fault,
        tool.name,
        " ".join(map(str, outcome.stopped_by_run)),
        f"{outcome.most_down} of {outcome.workloads}",
        outcome.left_down,
        "; ".join(outcome.notes),
        "met" if outcome.met else "missed",
    ]
    print(*row, sep="  ", file=sys.stderr)
    return row


def main():
    arguments = parse_arguments()
    scratch = scratch_directory()
    logs = arguments.logs or scratch
    logs.mkdir(parents=True, exist_ok=True)
    trials = [
        functools.partial(play, fault, tool, arguments, logs)
        for fault in arguments.faults
        for tool in choose_tools(arguments)
    ]
    rows = overlapping(trials, arguments.at_once)
    print_table(f"{arguments.runs} runs in a row, at {arguments.speed:g}x speed", HEADER, rows)
    return any(tool.startswith("restow") and goal == "missed" for _, tool, *_, goal in rows)


if __name__ == "__main__":
    sys.exit(main())
