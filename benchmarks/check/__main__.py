"""Whether what `restow check` says is what then happens on a real control plane, and its cost.

Exits with 1 if a finding was false or missed, or if a change ended in another way than foretold.
"""

import argparse
import json
import sys
from collections import Counter

from benchmarks.check import changes, faults
from benchmarks.fleet import POLICY
from benchmarks.fleet.dumps import write_json
from benchmarks.fleet.generator import fleet
from benchmarks.measuring import measure_in_turns
from benchmarks.tables import print_table, ratio
from tests.support import builders as make
from tests.support.commands import script
from tests.support.control_plane import ControlPlane
from tests.support.processes import scratch_directory


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.check", description=__doc__)
    parts = ["faults", "changes", "cost"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--clusters", type=int, default=16, help="for the part faults")
    parser.add_argument("--changes", type=int, default=60, help="for the part changes")
    parser.add_argument("--seed", type=int, default=1, help="that of the first cluster or change")
    parser.add_argument("--at-once", type=int, default=20, help="how many share the control plane")
    parser.add_argument(
        "--nodes", type=int, nargs="+", default=[500], help="the fleets' sizes, for the part cost"
    )
    return parser.parse_args()


def _give_deployments(objects):
    """Give each of the fleet's ReplicaSets a Deployment, or no rollout would be checked."""
    deployments = []
    for each in (each for each in objects if each["kind"] == "ReplicaSet"):
        name, namespace = each["metadata"]["name"], each["metadata"]["namespace"]
        each["metadata"]["ownerReferences"] = [make.owner("Deployment", name, namespace)]
        spec = each["spec"] | {"selector": make.selecting(name)}
        deployments.append(make.manifest("Deployment", name, namespace, spec=spec))
    return deployments


def _commands(nodes):
    """Write the fleet, and a change to a large Deployment's requests. Return what to measure."""
    folder, objects = scratch_directory(), list(fleet(nodes))
    write_json([*objects, *_give_deployments(objects)], dump := folder / "fleet.json")
    model = next(
        it for it in objects if it["kind"] == "ReplicaSet" and it["spec"]["replicas"] >= 30
    )
    app, namespace = model["metadata"]["labels"]["app"], model["metadata"]["namespace"]
    template = {"metadata": {"labels": {"app": app}}, "spec": make.pod_spec(cpu="750m")}
    spec = {"replicas": model["spec"]["replicas"], "selector": make.selecting(app)}
    manifest = make.manifest("Deployment", app, namespace, spec=spec | {"template": template})
    (change := folder / "change.json").write_text(json.dumps(manifest))
    commands = {
        "plan": ["plan", f"--policy-config-file={POLICY}"],
        "check --apply": ["check", f"--apply={change}"],
        "check": ["check"],
    }
    return {
        (name, nodes): [script(), *words, f"--snapshot={dump}", "-ojson"]
        for name, words in commands.items()
    }


def measure_cost(sizes):
    """Print each command's CPU against that of the plan, and against its own on the first fleet."""
    commands = {key: words for nodes in sizes for key, words in _commands(nodes).items()}
    cpu = {key: run.cpu_seconds for key, run in measure_in_turns(commands, 1).items()}
    rows = [
        [
            name,
            nodes,
            f"{own:.1f} s",
            ratio(own, cpu["plan", nodes]),
            ratio(own, cpu[name, sizes[0]]),
        ]
        for (name, nodes), own in cpu.items()
    ]
    header = ["Command", "Nodes", "CPU", "To the plan", f"To {sizes[0]} nodes"]
    print_table("The cost of a check of the fleet", header, rows)


def main():
    arguments, wrong = parse_arguments(), 0
    live = {"faults": (faults, arguments.clusters), "changes": (changes, arguments.changes)}
    if parts := [name for name in live if name in arguments.parts]:
        with ControlPlane(small=True) as cluster:
            for module, number in map(live.get, parts):
                seeds, outcomes = range(arguments.seed, arguments.seed + number), Counter()
                for at in range(0, number, arguments.at_once):
                    outcomes += module.play(cluster, seeds[at : at + arguments.at_once])
                verdicts = ["true", "false", "missed"]
                names = sorted({name for name, _ in outcomes})
                rows = [[name, *(outcomes[name, it] for it in verdicts)] for name in names]
                print_table(module.__doc__.splitlines()[0], ["", *verdicts], rows)
                wrong += sum(number for (_, it), number in outcomes.items() if it != "true")
    if "cost" in arguments.parts:
        measure_cost(arguments.nodes)
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
