"""How much Consolidate saves on generated clusters, beside an exact solver and beside upstream.

`plan` and `live` lift maxNodes. `plan-cycles` and `live-cycles` leave it at its default, and go on
until a cycle moves nothing. The solver needs the `bench` extra. Exits with 1 if a goal is missed.
"""

import argparse
import functools
import sys
from pathlib import Path

from benchmarks.consolidate import live, planned
from benchmarks.consolidate.cost import report_against, report_fleet
from benchmarks.consolidate.outcome import consolidating
from benchmarks.consolidate.scenario import scenario
from benchmarks.consolidate.survival import report_survival
from benchmarks.overlap import overlapping
from benchmarks.rivals import PEER_FLAGS, executable
from benchmarks.tables import print_table, share
from tests.support.commands import script
from tests.support.plans import policy_document
from tests.support.processes import scratch_directory
from tests.support.runs import with_probation

PARTS = ("plan", "plan-cycles", "live", "live-cycles", "survive", "cost")
LEAST_SHARE = {"plan": 0.97, "live": 0.95}  # of the solver's saving
MOST_MOVED_AGAIN = 0.1
PEER_CYCLES = 3


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.consolidate", description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS[:2], help="default: plan plan-cycles")
    add("--seeds", nargs="+", type=int, default=[1, 2, 3, 4, 5], help="one for each cluster")
    add("--nodes", type=int, default=30, help="in each cluster (default: 30)")
    add("--effort", type=float, default=10, help="CP-SAT's deterministic time (default: 10)")
    add("--fleet-nodes", nargs="*", type=int, default=[500, 5000], help="default: 500 5000")
    add("--baseline", type=executable, metavar="PATH", help="an earlier restow, for `cost`")
    add("--peer", type=executable, metavar="PATH", help="a descheduler binary, for `live`")
    add("--logs", type=Path, metavar="DIR", help="keep each cycle's output here")
    return parser.parse_args()


def outcomes_of(part, clusters, arguments):
    """{tool: an outcome for each cluster}."""
    document = consolidating() if part.endswith("cycles") else consolidating(maxNodes="100%")
    if part.startswith("plan"):
        return {"Restow": [planned.play(made, document) for made in clusters.values()]}
    tools = {"Restow": ((script(), "run"), with_probation(document), planned.MOST_CYCLES)}
    if arguments.peer and part == "live":
        idle = policy_document({"HighNodeUtilization": {"thresholds": {"cpu": 35, "memory": 35}}})
        del idle["restow"]
        tools["Upstream"] = (arguments.peer, *PEER_FLAGS), idle, PEER_CYCLES
    logs = arguments.logs or scratch_directory()
    logs.mkdir(parents=True, exist_ok=True)
    trials = [
        functools.partial(live.play, made, *how, logs / f"{part}-{tool}-{seed}", most_cycles=most)
        for tool, (*how, most) in tools.items()
        for seed, made in clusters.items()
    ]
    outcomes = iter(overlapping(trials, 2))
    return {tool: [next(outcomes) for _ in clusters] for tool in tools}


def figures(made, outcome, solved):
    saving = made.price_of(outcome.freed(made))
    return {
        "Freed": len(outcome.freed(made)),
        "Saving": f"{saving:.3f}",
        "Solver": f"{solved.saving:.3f}",
        "Its bound": f"{solved.bound:.3f}",
        "Share": share(saving, solved.saving),
        "Moves by cycle": ", ".join(map(str, outcome.moves)),
        "Moved again": outcome.moved_again(made),
        "Fullest": f"{outcome.fullest(made):.1%}",
        "Pending": outcome.pending,
        "Nodes added": outcome.added,
        "Down": outcome.down,
        "More fragile": len(outcome.more_fragile(made)),
    }


def meets_goals(part, made, outcome, solved):
    if outcome.pending or outcome.added or outcome.down or outcome.moves[-1]:
        return False
    if outcome.more_fragile(made):
        return False
    again = outcome.moved_again(made)
    if part not in LEAST_SHARE:
        return again <= MOST_MOVED_AGAIN * (sum(outcome.moves) - again)
    saving = made.price_of(outcome.freed(made))
    return saving >= LEAST_SHARE[part] * solved.saving and not any(outcome.moves[1:])


def report_clusters(parts, arguments):
    from benchmarks.consolidate.solver import solve

    clusters = {seed: scenario(seed, arguments.nodes) for seed in arguments.seeds}
    solved = [solve(made, arguments.effort) for made in clusters.values()]
    met = True
    for part in parts:
        rows = []
        for tool, outcomes in outcomes_of(part, clusters, arguments).items():
            for seed, *case in zip(clusters, clusters.values(), outcomes, solved, strict=True):
                rows.append({"": f"{tool}, seed {seed}"} | figures(*case))
                met &= tool != "Restow" or meets_goals(part, *case)
        title = f"{part}: clusters of {arguments.nodes} nodes; savings are for an hour"
        print_table(title, list(rows[0]), [row.values() for row in rows])
    return met


def main():
    arguments = parse_arguments()
    parts = [part for part in arguments.parts if part not in ("survive", "cost")]
    met = not parts or report_clusters(parts, arguments)
    if "survive" in arguments.parts:
        met &= report_survival(arguments.seeds, arguments.nodes)
    if "cost" in arguments.parts:
        met &= report_fleet(arguments.fleet_nodes)
    if "cost" in arguments.parts and arguments.baseline:
        met &= report_against(arguments.baseline, arguments.seeds, arguments.nodes)
    return not met


if __name__ == "__main__":
    sys.exit(main())
