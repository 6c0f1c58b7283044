"""`restow plan` from a dump: the command as a whole, and phase by phase."""

import json
import sys
from pathlib import Path

import msgspec
import ryaml

from benchmarks.fleet import POLICY
from benchmarks.fleet.generator import fleet
from benchmarks.fleet.shapes import SHAPES, policy_with_clean_up
from benchmarks.measuring import COST_HEADER, measure, median_run
from benchmarks.tables import print_table, ratio
from tests.support.commands import script
from tests.support.processes import scratch_directory


def write_json(objects, path):
    with path.open("wb") as out:
        out.write(b'{"apiVersion":"v1","items":[\n')
        for index, each in enumerate(objects):
            out.write((b"," if index else b"") + msgspec.json.encode(each) + b"\n")
        out.write(b'],"kind":"List","metadata":{"resourceVersion":""}}\n')


def write_yaml(objects, path):
    with path.open("w") as out:
        out.write("apiVersion: v1\nitems:\n")
        # By way of JSON, or parts that are shared would become anchors, which kubectl never writes.
        out.writelines(ryaml.dumps([json.loads(json.dumps(each))]) for each in objects)
        out.write('kind: List\nmetadata:\n  resourceVersion: ""\n')


WRITERS = {"json": write_json, "yaml": write_yaml}


def measure_plan(dump, policy, repeat):
    """The median run, and its number of moves."""
    command = [script(), "plan", f"--policy-config-file={policy}", f"--snapshot={dump}", "-ojson"]
    run = median_run([measure(command) for _ in range(repeat)])
    plan, _ = json.JSONDecoder().raw_decode(run.output, run.output.index("{"))
    return run, len(plan["evictions"])


def report_format(form, node_count, repeat):
    """Print the figures for a dump of the fleet, and return the run and its number of moves."""
    dump = scratch_directory() / f"fleet.{form}"
    WRITERS[form](fleet(node_count), dump)
    run, moves = measure_plan(dump, POLICY, repeat)
    stopwatch = measure([sys.executable, "-P", Path(__file__).with_name("phases.py"), POLICY, dump])
    phases = json.loads(stopwatch.output.splitlines()[-1])
    rows = [[name, "", f"{cpu:.2f} s", f"{mib:.0f} MiB"] for name, (cpu, mib) in phases.items()]
    size = f"{dump.stat().st_size / 2**20:.0f} MiB"
    title = f"plan from {size} of {form.upper()}, {node_count} nodes: {moves} moves"
    print_table(title, ["Phase", *COST_HEADER], [*rows, ["The command", *run.cells()]])
    dump.unlink()
    return run, moves


def report_shapes(names, sizes, repeat):
    directory = scratch_directory()
    dump, policy = directory / "shape.json", directory / "policy.json"
    policy.write_text(json.dumps(policy_with_clean_up()))
    rows = []
    for name in names:
        smallest = None
        for node_count in sizes:
            write_json(SHAPES[name](node_count), dump)
            run, moves = measure_plan(dump, policy, repeat)
            smallest = smallest or run
            growth = [
                ratio(node_count, sizes[0]),
                ratio(run.cpu_seconds, smallest.cpu_seconds),
                ratio(run.peak_mib, smallest.peak_mib),
            ]
            rows.append([name, node_count, *run.cells(), moves, *growth])
            print(*rows[-1], sep="  ", file=sys.stderr)
    header = ["Shape", "Nodes", *COST_HEADER, "Moves", "Size grew", "CPU grew", "RSS grew"]
    print_table("plan from JSON, on shapes that break shortcuts", header, rows)
    dump.unlink()
