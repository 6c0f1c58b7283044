"""Roll a pool beside a loop of `kubectl drain`, and judge the nodes that a drain asks for.

  roll         twelve nodes at 70%, by replacing and in place, on a real control plane
  needs        the nodes to add against CP-SAT, and the real drain once they are added
  needs-plan   the same from dumps, with no drain
  fleet        the CPU time of a dry run for a tenth of a fleet

Exits with 1 if Restow misses a target that docs/performance.md names.
"""

import argparse
import contextlib
import sys
from pathlib import Path

from benchmarks.rehearsal.__main__ import seeds
from benchmarks.roll.fleet import report_fleet
from benchmarks.roll.live import TOOLS, report_rolls
from benchmarks.roll.needs import report_needs
from tests.support.control_plane import ControlPlane
from tests.support.processes import scratch_directory

PARTS = ("roll", "needs", "needs-plan", "fleet")


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.roll",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    usual = ["roll", "needs", "fleet"]
    add("--parts", nargs="+", choices=PARTS, default=usual, help=f"default: {' '.join(usual)}")
    add("--tools", nargs="+", choices=TOOLS, default=list(TOOLS), help="for roll (default: both)")
    add("--seed", type=int, default=1, help="seed of the pool that is rolled (default: 1)")
    add("--seeds", type=seeds, default="1-20", metavar="N[-M]", help="for needs (default: 1-20)")
    add("--nodes", type=int, default=1000, metavar="N", help="size of the fleet (default: 1000)")
    add("--logs", type=Path, metavar="DIR", help="keep each roll's output here")
    return parser.parse_args()


def main():
    arguments, met = parse_arguments(), []
    parts, logs = arguments.parts, arguments.logs or scratch_directory()
    logs.mkdir(parents=True, exist_ok=True)
    is_live = "roll" in parts or "needs" in parts
    with ControlPlane(small=True) if is_live else contextlib.nullcontext() as cluster:
        if "roll" in parts:
            met.append(report_rolls(cluster, arguments.seed, arguments.tools, logs))
        if "needs" in parts:
            met.append(report_needs(arguments.seeds, cluster))
    if "needs-plan" in parts:
        met.append(report_needs(arguments.seeds, None))
    if "fleet" in parts:
        met.append(report_fleet(arguments.nodes))
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
