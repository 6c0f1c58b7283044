"""Measure Restow on a generated fleet with 30 pods to a node. Needs Linux.

  start    `restow --help` against a bare Python start
  json     `plan` from a JSON dump, phase by phase
  yaml     the same from YAML, at the smallest size
  losses   `simulate --lose-each node` from a JSON dump, beside `plan`
  live     `run --dry-run` on a real API server, beside the peer and a bare listing
  quiet    the same where etcd sends no progress notice, so that no list can be streamed
  daemon   a long-running process: its first cycle with /healthz, and one on the settled cluster
  shapes   `plan` on fleets built to break shortcuts

The API server needs about 10 GiB of memory for 5,000 nodes.
"""

import argparse
import itertools
import shlex
import sys
from collections import defaultdict
from pathlib import Path

from benchmarks.fleet import daemon, dumps, live
from benchmarks.fleet.generator import FEWEST_NODES, fleet
from benchmarks.fleet.shapes import SHAPES
from benchmarks.measuring import COST_HEADER, measure_in_turns
from benchmarks.rivals import add_rival_flags, restows
from benchmarks.tables import print_table, ratio
from tests.support.control_plane import ControlPlane

PARTS = ("start", "json", "yaml", "losses", "live", "quiet", "daemon", "shapes")
START_RUNS = 21


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.fleet",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    sizes = {"type": int, "nargs": "+", "metavar": "N"}
    add("--parts", nargs="+", choices=PARTS, default=PARTS, metavar="PART", help="default: all")
    add("--nodes", **sizes, default=[500], help="sizes of the fleet (default: 500)")
    add("--shape-nodes", **sizes, default=[100, 1000], help="sizes of shapes (default: 100 1000)")
    add("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES), help="default: all")
    add("--repeat", type=int, default=1, metavar="N", help="report the median of N runs")
    add_rival_flags(parser)
    add("--peer-timeout", type=int, default=900, metavar="SECONDS", help="default: 900")
    add("--write", type=Path, metavar="FILE", help="only write the fleet, as .json or .yaml")
    add("--write-shapes", type=Path, metavar="FOLDER", help="only write the shapes and policies")
    arguments = parser.parse_args()
    arguments.nodes.sort()
    arguments.shape_nodes.sort()
    if min(arguments.nodes + arguments.shape_nodes) < FEWEST_NODES:
        parser.error(f"the fleet needs {FEWEST_NODES} nodes or more")
    if min(arguments.repeat, arguments.peer_timeout) < 1:
        parser.error("--repeat and --peer-timeout must be 1 or more")
    if arguments.write and arguments.write.suffix[1:] not in dumps.WRITERS:
        parser.error("--write: the name must end in .json or .yaml")
    return arguments


def report_start(programs):
    commands = {"python -c pass": [sys.executable, "-c", "pass"]}
    commands |= {f"{name} --help": [program, "--help"] for name, program in programs.items()}
    runs = measure_in_turns(commands, START_RUNS)
    floor = runs["python -c pass"].wall_seconds
    rows = [
        [name, f"{run.wall_seconds * 1000:.1f} ms", ratio(run.wall_seconds, floor)]
        for name, run in runs.items()
    ]
    print_table("Start-up", ["Command", "Wall", "Of Python's"], rows)


def report_size(node_count, arguments):
    """Yield (part, run, moves) for the parts that are compared across sizes."""
    parts, programs = arguments.parts, restows(arguments)
    if "json" in parts:
        yield "json", *dumps.report_format("json", node_count, programs, arguments.repeat)
    if "yaml" in parts and node_count == arguments.nodes[0]:
        yield "yaml", *dumps.report_format("yaml", node_count, programs, arguments.repeat)
    if "losses" in parts:
        yield "losses", *dumps.report_losses(node_count, programs, arguments.repeat)
    for part in (each for each in ("live", "quiet") if each in parts):
        notices = part == "live"
        with ControlPlane(
            preload=fleet(node_count), idle=True, progress_notices=notices
        ) as cluster:
            title = f"run --dry-run, {node_count} nodes{'' if notices else ', no progress notices'}"
            yield part, *live.compare(cluster, title, arguments)
    if "daemon" in parts:
        # Each settles the fleet, and so needs one of its own.
        for name, program in programs.items():
            with ControlPlane(preload=fleet(node_count), idle=True) as cluster:
                daemon.report(cluster, node_count, name, program)


def print_summary(results):
    rows = []
    for part, by_size in results.items():
        smallest, its_moves = by_size[min(by_size)]
        for node_count, (run, moves) in by_size.items():
            growth = [ratio(run.cpu_seconds, smallest.cpu_seconds), ratio(moves, its_moves)]
            rows.append([part, node_count, *run.cells(), moves, *growth])
    print_table("Summary", ["Part", "Nodes", *COST_HEADER, "Moves", "CPU grew", "Moves grew"], rows)
    if "json" in results and "yaml" in results:
        [(node_count, (from_yaml, _))] = results["yaml"].items()
        from_json, _ = results["json"][node_count]
        print(f"\nYAML takes {ratio(from_yaml.wall_seconds, from_json.wall_seconds)} JSON's time.")


def main():
    arguments = parse_arguments()
    if arguments.write:
        dumps.WRITERS[arguments.write.suffix[1:]](fleet(arguments.nodes[0]), arguments.write)
        return
    if folder := arguments.write_shapes:
        folder.mkdir(parents=True, exist_ok=True)
        for shape, node_count in itertools.product(arguments.shapes, arguments.shape_nodes):
            print("restow plan", shlex.join(dumps.write_shape(shape, node_count, folder)))
        return
    if "start" in arguments.parts:
        report_start(restows(arguments))
    results = defaultdict(dict)
    for node_count in arguments.nodes:
        for part, run, moves in report_size(node_count, arguments):
            results[part][node_count] = run, moves
    if results:
        print_summary(results)
    if "shapes" in arguments.parts:
        dumps.report_shapes(
            arguments.shapes, arguments.shape_nodes, restows(arguments), arguments.repeat
        )


if __name__ == "__main__":
    main()
