"""Pods placed a second by `restow schedule` and by kube-scheduler, and the decision time alone."""

import argparse

from benchmarks.fleet.generator import FEWEST_NODES, PODS_PER_NODE
from benchmarks.tables import print_table, ratio
from benchmarks.throughput import decisions, race


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.throughput", description=__doc__)
    parser.add_argument("--nodes", type=int, default=500, help="for the race")
    parser.add_argument("--pods", type=int, default=5000, help="how many are Pending")
    parser.add_argument("--repeat", type=int, default=3, help="races each; 0 skips them")
    parser.add_argument("--decision-nodes", type=int, nargs="*", default=[500, 5000])
    arguments = parser.parse_args()
    for nodes in (arguments.nodes, *arguments.decision_nodes):
        if nodes < FEWEST_NODES or not 1 < arguments.pods <= nodes * PODS_PER_NODE:
            parser.error(f"use {FEWEST_NODES} nodes or more, and 2 to {PODS_PER_NODE} pods a node")
    return arguments


def report_race(node_count, pending, repeat):
    runs = {name: [] for name in race.CONTENDERS}
    for _ in range(repeat):
        for name, results in runs.items():
            results.append(race.race(name, node_count, pending))
    theirs, ours = medians = [
        sorted(results, key=lambda it: it.bound_a_second)[repeat // 2] for results in runs.values()
    ]
    title = f"{pending} Pending pods on {node_count} nodes, no rate limits, median of {repeat}"
    rows = [[name, *result.cells()] for name, result in zip(runs, medians, strict=True)]
    print_table(title, race.HEADER, rows)
    print(
        f"\nRestow's rate is {ratio(ours.bound_a_second, theirs.bound_a_second)} kube-scheduler's,"
        f" and {ratio(ours.announced_a_second, theirs.announced_a_second)} with events."
    )


def main():
    arguments = parse_arguments()
    if arguments.repeat:
        report_race(arguments.nodes, arguments.pods, arguments.repeat)
    if rows := [decisions.measure(nodes, arguments.pods) for nodes in arguments.decision_nodes]:
        print_table("CPU time of a decision, with every node scored", decisions.HEADER, rows)


if __name__ == "__main__":
    main()
