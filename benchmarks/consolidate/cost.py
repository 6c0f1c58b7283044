"""What `plan --consolidate` costs: beside the fleet's usual plan, and beside an earlier Restow."""

import json

from benchmarks.consolidate.outcome import consolidating
from benchmarks.consolidate.scenario import scenario
from benchmarks.fleet import POLICY
from benchmarks.fleet.dumps import measure_plans, write_json
from benchmarks.fleet.generator import fleet
from benchmarks.tables import print_table, ratio
from tests.support.commands import script
from tests.support.processes import scratch_directory

MOST_MIB, MOST_TIMES_USUAL, MOST_GROWTH_AT_TEN_TIMES, MOST_OF_BASELINE = 512, 8, 14, 1 / 3
SMALLEST_BOUNDED = 500
SHORT_RUNS = 5  # A run of a second varies too much, so the median of these counts.


def report_fleet(sizes):
    """Print the figures, and return whether each size is within the bounds."""
    dump = scratch_directory() / "fleet.json"
    asked = {"The usual plan": f"--policy-config-file={POLICY}", "Consolidate": "--consolidate"}
    rows, within, seconds = [], True, {}
    for size in sizes:
        write_json(fleet(size), dump)
        usual = None
        for name, flag in asked.items():
            runs, moves = measure_plans([flag, f"--snapshot={dump}"], {"": script()}, 1)
            run, usual = runs[""], usual or runs[""]
            times = ratio(run.cpu_seconds, usual.cpu_seconds)
            rows.append([name, size, *run.cells()[1:], moves[""], times])
        dump.unlink()
        seconds[size] = run.cpu_seconds
        within &= run.peak_mib <= MOST_MIB
        within &= size < SMALLEST_BOUNDED or run.cpu_seconds <= MOST_TIMES_USUAL * usual.cpu_seconds
        if tenth := seconds.get(size / 10):
            within &= run.cpu_seconds <= MOST_GROWTH_AT_TEN_TIMES * tenth
    header = ["", "Nodes", "CPU", "Peak RSS", "Moves", "CPU against the usual"]
    print_table("plan from JSON, on the fleet", header, rows)
    return within


def report_against(baseline, seeds, node_count):
    """Print both programs' CPU on the generated clusters, and return whether ours is in bounds."""
    directory = scratch_directory()
    dump, policy = directory / "cluster.json", directory / "policy.json"
    policy.write_text(json.dumps(consolidating()))
    flags = ["--consolidate", f"--snapshot={dump}", f"--policy-config-file={policy}"]
    programs, seconds = {"ours": script(), "baseline": baseline}, {}
    for seed in seeds:
        write_json(scenario(seed, node_count).manifests(), dump)
        runs, _ = measure_plans(flags, programs, SHORT_RUNS)
        seconds[f"Seed {seed}"] = [runs[name].cpu_seconds for name in programs]
    ours, theirs = seconds["All"] = [sum(each) for each in zip(*seconds.values(), strict=True)]
    rows = [[name, f"{a:.2f} s", f"{b:.2f} s", ratio(a, b)] for name, (a, b) in seconds.items()]
    header = ["", "CPU", "The baseline's", "Ratio"]
    print_table(f"plan --consolidate on {node_count} nodes", header, rows)
    return ours <= MOST_OF_BASELINE * theirs
