"""Count the waiting pods that MakeRoom places, and its moves, beside an exact solver's.

With --live it also runs one cycle beside the default kube-scheduler. With --no-solver it times
plans for clusters too large to solve.
"""

import argparse
import json
import time

from benchmarks.drift.movements import Movements
from benchmarks.drift.scenario import wait_until_quiet
from benchmarks.room.scenario import scenario
from benchmarks.tables import print_table, ratio
from tests.support.api import node_of
from tests.support.builders import cluster as state_of
from tests.support.commands import script
from tests.support.control_plane import ControlPlane
from tests.support.plans import plan, policy_document
from tests.support.processes import Child

RULES = {"MakeRoom": {"minPendingSeconds": 0}}


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.room", description=__doc__)
    add = parser.add_argument
    add("--nodes", type=int, default=24, help="nodes in each cluster (default: 24)")
    add("--clusters", type=int, default=20, help="how many clusters (default: 20)")
    add("--seed", type=int, default=1, help="seed of the first cluster (default: 1)")
    add("--effort", type=float, default=6, help="the solver's deterministic seconds (default: 6)")
    add("--live", action="store_true", help="also run each cluster on a control plane")
    add("--claims", action="store_true", help="ask for the GPUs by device claims")
    add("--no-solver", action="store_true")
    return parser.parse_args()


def solved(made, arguments):
    from benchmarks.room.solver import solve

    placed, moves, proved = solve(made, arguments.effort)
    return {"Solver places": placed, "its moves": moves, "proved best": int(proved)}


def planned(made, claims):
    state, began = state_of(made.manifests(claims)), time.process_time()
    result = plan(state, RULES, fence=True)
    spent = round(1000 * (time.process_time() - began))
    return {"Plan places": len(result.placed), "moves": len(result.moves), "CPU ms": spent}


def live(made, cluster, claims):
    cluster.reset()
    cluster.stage(made.manifests(claims))
    cluster.controllers.start(*["resourceclaim-controller"] * claims)
    for app in made.running:
        cluster.wait_for_ready(len(app.on), app=app.name)
    cluster.controllers.catch_up()
    policy = cluster.directory / "room-policy.json"
    policy.write_text(json.dumps(policy_document(RULES, fence=True, probation="0s")))
    flags = [f"--kubeconfig={cluster.kubeconfig}", f"--policy-config-file={policy}"]
    with Movements(cluster.api) as movements:
        with Child([script(), "run", *flags, "--secure-port=0", "-v=2"]) as child:
            if child.wait(timeout=900) != 0:
                raise RuntimeError(f"restow failed:\n{child.output()[-4000:]}")
        pods = wait_until_quiet(cluster)
    unbound = [pod["metadata"]["name"] for pod in pods if not node_of(pod)]
    waiting = sum(name.startswith("train-") for name in unbound)
    return {
        "Run places": len(made.waiting) - waiting,
        "evictions": movements.left.total(),
        "stranded": len(unbound) - waiting,
    }


def measure(arguments, cluster):
    for seed in range(arguments.seed, arguments.seed + arguments.clusters):
        made = scenario(seed, arguments.nodes)
        row = {"Cluster": seed, "Waiting": len(made.waiting)}
        row |= {} if arguments.no_solver else solved(made, arguments)
        row |= planned(made, arguments.claims)
        row |= live(made, cluster, arguments.claims) if cluster else {}
        print(", ".join(f"{name} {value}" for name, value in row.items()), flush=True)
        yield row


def main():
    arguments = parse_arguments()
    if arguments.live:
        with ControlPlane() as cluster:
            rows = list(measure(arguments, cluster))
    else:
        rows = list(measure(arguments, None))
    total = {name: sum(row[name] for row in rows) for name in rows[0]} | {"Cluster": "all"}
    title = f"{arguments.clusters} clusters of {arguments.nodes} nodes"
    print_table(title, list(total), [row.values() for row in (*rows, total)])
    for name in ("moves", "evictions"):
        if name in total and "its moves" in total:
            print(f"{name}: {ratio(total[name], total['its moves'])} the solver's")


if __name__ == "__main__":
    main()
