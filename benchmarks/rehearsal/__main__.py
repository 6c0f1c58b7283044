"""Drain random tight clusters, and see whether each drain ends as its dry run said.

Each cluster has Deployments and StatefulSets with zonal disks, and the real scheduler places their
replacements. A drain agrees with its dry run if the exit status, the nodes emptied and the pods
left are the same. Exits with 1 if one of Restow's drains disagrees, or leaves a pod Pending.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.rehearsal.scenario import scenario
from benchmarks.rehearsal.trial import play
from benchmarks.rivals import executable, restows
from benchmarks.tables import print_table
from tests.support.control_plane import ControlPlane


def seeds(text):
    first, _, last = text.partition("-")
    if chosen := range(int(first), int(last or first) + 1):
        return chosen
    raise argparse.ArgumentTypeError(f"{text} holds no seed; put the lower number first")


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rehearsal", description=__doc__)
    add = parser.add_argument
    add(
        "--seeds",
        nargs="+",
        type=seeds,
        default=[seeds("1-30")],
        metavar="N[-M]",
        help="the seeds of the clusters, as in `7 12-15` (default: 1-30)",
    )
    add("--baseline", type=executable, metavar="PATH", help="another version's `restow`")
    add("--only-baseline", action="store_true", help="leave out this checkout's Restow")
    add(
        "--logs",
        type=Path,
        metavar="DIR",
        help="keep every drain's files here (default: those that went wrong, in a new folder)",
    )
    arguments = parser.parse_args()
    if arguments.only_baseline and not arguments.baseline:
        parser.error("--only-baseline needs --baseline")
    return arguments


def report(seed, tool, outcome, folder):
    verdict = "as rehearsed" if outcome.agrees else "NOT AS REHEARSED"
    pending = f"; PENDING: {' '.join(outcome.pending)}" if outcome.pending else ""
    took = f"{outcome.moves} moved, {outcome.seconds:.1f} s"
    print(f"seed {seed}, {tool}: {verdict}{pending}; {outcome.real} ({took})", flush=True)
    if outcome.is_right:
        return
    rehearsal = json.loads((folder / "dry-run.json").read_text())
    lines = [
        f"The dry run: {outcome.rehearsed}",
        *(
            f"  wave {it['wave']}: {it['pod']}, {it['how']}, to {it.get('bookedOn') or _ties(it)}"
            for it in rehearsal["evictions"]
        ),
        *(f"  {it['pod']} stays, {it['cause']}: {it['detail']}" for it in rehearsal["left"]),
        "The drain:",
        *(f"  {line}" for line in (folder / "drain.log").read_text().splitlines() if line),
        f"Both are in {folder}, with before.json and after.json for --snapshot.",
    ]
    print(*(f"    {line}" for line in lines), sep="\n", flush=True)


def _ties(eviction):
    return " or ".join(place["node"] for place in eviction["landing"])


def figures(outcomes):
    def clusters(holds):
        return f"{sum(map(holds, outcomes))} of {len(outcomes)}"

    return {
        "Ended as the dry run said": clusters(lambda it: it.agrees),
        "Left a pod Pending": clusters(lambda it: bool(it.pending)),
        "Dry runs that emptied every node": clusters(lambda it: not it.rehearsed.left),
        "Drains that emptied every node": clusters(lambda it: not it.real.left),
        "Pods moved": sum(it.moves for it in outcomes),
        "Pods left": sum(len(it.real.left) for it in outcomes),
        "Seconds a cluster": f"{sum(it.seconds for it in outcomes) / len(outcomes):.1f}",
    }


def main():
    arguments = parse_arguments()
    tools = {"baseline": arguments.baseline} if arguments.only_baseline else restows(arguments)
    logs = arguments.logs or Path(tempfile.mkdtemp(prefix="restow-rehearsal-"))
    outcomes = {tool: [] for tool in tools}
    with ControlPlane() as cluster:
        for seed in (seed for chosen in arguments.seeds for seed in chosen):
            for tool, restow in tools.items():
                folder = logs / f"{seed}-{tool}"
                outcome = play(cluster, restow, scenario(seed), folder)
                outcomes[tool].append(outcome)
                report(seed, tool, outcome, folder)
                if outcome.is_right and not arguments.logs:
                    shutil.rmtree(folder)
    if not any(logs.iterdir()):
        logs.rmdir()
    columns = [figures(each) for each in outcomes.values()]
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    print_table("Drains of random tight clusters", ["", *tools], rows)
    judged = outcomes["baseline" if arguments.only_baseline else "restow"]
    return not all(outcome.is_right for outcome in judged)


if __name__ == "__main__":
    sys.exit(main())
