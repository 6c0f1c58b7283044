"""`restow plan` from a dump: the command as a whole, and phase by phase."""

import json
import sys
from pathlib import Path

import msgspec

from benchmarks.fleet import POLICY
from benchmarks.fleet.generator import fleet
from benchmarks.fleet.shapes import SHAPES
from benchmarks.measuring import COST_HEADER, measure, measure_in_turns, print_against_baseline
from benchmarks.tables import print_table, ratio
from restow._config.documents import as_yaml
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
        out.writelines(as_yaml([json.loads(json.dumps(each))]) for each in objects)
        out.write('kind: List\nmetadata:\n  resourceVersion: ""\n')


WRITERS = {"json": write_json, "yaml": write_yaml}


def write_shape(name, node_count, folder):
    """Write a shape's files, and return the flags that give them to `plan`."""
    shape, dump = SHAPES[name], folder / f"{name}-{node_count}.json"
    write_json(shape.objects(node_count), dump)
    flags = [f"--snapshot={dump}"]
    settings = {"policy-config-file": shape.policy, "scheduler-config": shape.scheduler}
    for flag, content in settings.items():
        if content:
            path = folder / f"{name}.{flag.partition('-')[0]}.yaml"
            path.write_text(as_yaml(json.loads(json.dumps(content))))
            flags.append(f"--{flag}={path}")
    return flags


def measure_plans(flags, programs, repeat):
    """Each program's median run, and each one's number of moves."""
    words = ["plan", *flags, "-ojson"]
    runs = measure_in_turns({name: [each, *words] for name, each in programs.items()}, repeat)
    return runs, {name: _count_moves(run.output) for name, run in runs.items()}


def _count_moves(output):
    plan, _ = json.JSONDecoder().raw_decode(output, output.index("{"))
    return len(plan["evictions"])


def report_format(form, node_count, programs, repeat):
    """Print the figures for a dump of the fleet, and return our run and its number of moves."""
    dump = scratch_directory() / f"fleet.{form}"
    WRITERS[form](fleet(node_count), dump)
    flags = [f"--policy-config-file={POLICY}", f"--snapshot={dump}"]
    runs, moves = measure_plans(flags, programs, repeat)
    stopwatch = measure([sys.executable, "-P", Path(__file__).with_name("phases.py"), POLICY, dump])
    phases = json.loads(stopwatch.output.splitlines()[-1])
    rows = [[name, "", f"{cpu:.2f} s", f"{mib:.0f} MiB", ""] for name, (cpu, mib) in phases.items()]
    rows += [[f"All of {name}", *run.cells(), moves[name]] for name, run in runs.items()]
    title = f"plan from {dump.stat().st_size / 2**20:.0f} MiB of {form.upper()}, {node_count} nodes"
    print_table(title, ["Phase", *COST_HEADER, "Moves"], rows)
    print_against_baseline(runs)
    dump.unlink()
    return runs["restow"], moves["restow"]


def report_losses(node_count, programs, repeat):
    """Print what it costs to lose each node, and return our run and the plain plan's moves."""
    dump = scratch_directory() / "fleet.json"
    write_json(fleet(node_count), dump)
    flags = [f"--snapshot={dump}", "-ojson"]
    commands = {name: [it, "simulate", "--lose-each=node", *flags] for name, it in programs.items()}
    commands["plan"] = [programs["restow"], "plan", f"--policy-config-file={POLICY}", *flags]
    runs = measure_in_turns(commands, repeat)
    plain = runs["plan"]
    rows = [
        [name, *it.cells(), ratio(it.cpu_seconds, plain.cpu_seconds)] for name, it in runs.items()
    ]
    title = f"simulate --lose-each node, {node_count} nodes"
    print_table(title, ["", *COST_HEADER, "CPU of the plan"], rows)
    dump.unlink()
    return runs["restow"], _count_moves(plain.output)


def report_shapes(shapes, sizes, programs, repeat):
    folder, rows, first = scratch_directory(), [], {}
    for shape in shapes:
        smallest = None
        for node_count in sizes:
            runs, moves = measure_plans(write_shape(shape, node_count, folder), programs, repeat)
            (folder / f"{shape}-{node_count}.json").unlink()
            smallest = smallest or runs
            for name, run in runs.items():
                ratios = [
                    ratio(getattr(run, cost), getattr(other, cost))
                    for other in (smallest[name], first.setdefault((name, node_count), run))
                    for cost in ("cpu_seconds", "peak_mib")
                ]
                rows.append([shape, name, node_count, *run.cells(), moves[name], *ratios])
                print(*rows[-1], sep="  ", file=sys.stderr)
    ratios = ["CPU grew", "RSS grew", f"CPU of {shapes[0]}", f"RSS of {shapes[0]}"]
    header = ["Shape", "", "Nodes", *COST_HEADER, "Moves", *ratios]
    print_table("plan from JSON, on shapes that break shortcuts", header, rows)
