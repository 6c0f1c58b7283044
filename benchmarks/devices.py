"""Plan for a fleet with 8 GPUs a node: once as device claims, and once as an extended resource."""

import argparse
import json
import re

from benchmarks.measuring import COST_HEADER, measure_in_turns
from benchmarks.room.scenario import scenario
from benchmarks.tables import print_table, ratio
from restow._base.clock import format_time
from tests.support.builders import NOW, taint
from tests.support.commands import script
from tests.support.plans import policy_document
from tests.support.processes import scratch_directory

# The strategy, and how many of every 20 nodes are tainted.
SCENES = {
    "taints": ({"RemovePodsViolatingNodeTaints": {}}, 2),
    "room": ({"MakeRoom": {"minPendingSeconds": 0}}, 0),
    "consolidate": ({"Consolidate": {"maxNodes": "2%"}}, 0),
}


def write(path, document):
    path.write_text(json.dumps(document))
    return path


def commands(scene, nodes, directory):
    (strategies, tainted), made = SCENES[scene], scenario(3, nodes)
    if scene != "room":
        made.waiting.clear()
        del made.running[::4]  # so that the pods that move have somewhere to go
    policy = write(directory / "policy.json", policy_document(strategies, fence=True))
    for name, claims in (("extended resource", False), ("claims", True)):
        items = made.manifests(claims)
        for at, node in enumerate(each for each in items if each["kind"] == "Node"):
            node["spec"]["taints"] = [taint("retiring:NoSchedule")] * (at % 20 < tainted)
        dump = write(directory / f"{claims}.json", {"kind": "List", "items": items})
        flags = [f"--snapshot={dump}", f"--policy-config-file={policy}", "-ojson"]
        yield name, [script(), "plan", *flags, f"--now={format_time(NOW)}"]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.devices", description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000, help="default: %(default)s")
    parser.add_argument("--scenes", nargs="+", choices=SCENES, default=list(SCENES))
    parser.add_argument("--repeat", type=int, default=1, help="report the median of so many runs")
    args, rows = parser.parse_args(), []
    for scene in args.scenes:
        runs = measure_in_turns(dict(commands(scene, args.nodes, scratch_directory())), args.repeat)
        plain = runs["extended resource"]
        for name, run in runs.items():
            moves = len(re.findall(r'"bookedOn"', run.output))
            cost = ratio(run.cpu_seconds, plain.cpu_seconds), ratio(run.peak_mib, plain.peak_mib)
            rows.append([f"{scene}, {name}", moves, *run.cells(), *cost])
    print_table(f"{args.nodes} nodes", ["Plan", "Moves", *COST_HEADER, "CPU", "Memory"], rows)


if __name__ == "__main__":
    main()
