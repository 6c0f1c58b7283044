"""The cost of a dry run for a tenth of a fleet's nodes, against that of the fleet's plain plan."""

import json

from benchmarks.fleet import POLICY
from benchmarks.fleet.dumps import write_json
from benchmarks.fleet.generator import fleet
from benchmarks.measuring import COST_HEADER, measure_in_turns
from benchmarks.tables import print_table, ratio
from tests.support.commands import script
from tests.support.processes import scratch_directory

MOST_TIMES_A_PLAN = 5
DRAINS = {
    "all at once": [],
    "--batch 10 --then": ["--batch=10", "--then=true"],
    "--then": ["--then=true"],
}
# A dry run that leaves a pod exits with 3, which is a result like any other here.
ANY_RESULT = ["/bin/sh", "-c", '"$@"; status=$?; [ $status = 0 ] || [ $status = 3 ]', "sh"]


def report_fleet(node_count):
    """Returns whether each dry run is within the target."""
    objects, dump = list(fleet(node_count)), scratch_directory() / "fleet.json"
    write_json(objects, dump)
    names = [each["metadata"]["name"] for each in objects[: node_count // 10]]
    common = [f"--snapshot={dump}", "-ojson"]
    commands = {"plan": [script(), "plan", f"--policy-config-file={POLICY}", *common]}
    for name, flags in DRAINS.items():
        commands[name] = [*ANY_RESULT, script(), "drain", *names, "--dry-run", *flags, *common]
    runs, rows = measure_in_turns(commands, 1), []
    for name, run in runs.items():
        shown, _ = json.JSONDecoder().raw_decode(run.output, run.output.index("{"))
        cost = ratio(run.cpu_seconds, runs["plan"].cpu_seconds)
        rows.append([name, *run.cells(), len(shown["evictions"]), len(shown["emptied"]), cost])
    header = ["", *COST_HEADER, "Moves", "Emptied", "CPU of the plan"]
    print_table(f"A dry run for {len(names)} of {node_count} nodes", header, rows)
    dump.unlink()
    return (
        max(it.cpu_seconds for it in runs.values()) <= MOST_TIMES_A_PLAN * runs["plan"].cpu_seconds
    )
