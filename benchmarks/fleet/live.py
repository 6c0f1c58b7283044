"""`run --dry-run` against a real API server, beside a peer and beside merely listing everything."""

import time

from benchmarks.fleet import POLICY
from benchmarks.measuring import COST_HEADER, measure, median_run, print_against_baseline
from benchmarks.rivals import restows
from benchmarks.tables import print_table, ratio
from restow._cluster.kinds import KINDS
from restow._cluster.versions import DEFAULT_VERSION

DRY_RUN_EVICTION = "Evicted pod in dry run mode"


def dry_run_flags(cluster):
    return [
        f"--kubeconfig={cluster.kubeconfig}",
        f"--policy-config-file={POLICY}",
        "--dry-run",
        "--secure-port=0",
    ]


def list_everything(api):
    """The floor: each kind as JSON from the server's cache, undecoded. (seconds, requests)."""
    kinds = [kind for kind in KINDS.values() if not kind.custom and kind.since <= DEFAULT_VERSION]
    started = time.perf_counter()
    for kind in kinds:
        api.open("GET", kind.path, resourceVersion=0).data  # noqa: B018
    return time.perf_counter() - started, len(kinds)


def compare(cluster, title, arguments):
    """Print the comparison, and return Restow's run and its number of moves."""
    tools = {name: ([program, "run"], 3600) for name, program in restows(arguments).items()}
    if arguments.peer:
        tools["peer"] = ([arguments.peer], arguments.peer_timeout)
    floors, runs, requests = [], {name: [] for name in tools}, {}
    for _ in range(arguments.repeat):
        floors.append(list_everything(cluster.api))
        for name, (command, timeout) in tools.items():
            cluster.apiserver.forget_requests()
            runs[name].append(
                measure([*command, *dry_run_flags(cluster), "--v=1"], timeout=timeout)
            )
            requests[name] = len(cluster.apiserver.requests())
    floor_seconds, floor_requests = sorted(floors)[len(floors) // 2]
    peer_moves = [run.output.count(DRY_RUN_EVICTION) for run in runs.get("peer", ())]
    runs = {name: median_run(each) for name, each in runs.items()}
    moves = {name: run.output.count(DRY_RUN_EVICTION) for name, run in runs.items()}
    rows = [[name, *run.cells(), requests[name], moves[name]] for name, run in runs.items()]
    rows.append(["listing alone", f"{floor_seconds:.2f} s", "", "", floor_requests, ""])
    print_table(title, ["", *COST_HEADER, "API requests", "Moves"], rows)
    print_against_baseline(runs)
    ours = runs["restow"]
    print(f"\nRestow's wall time is {ratio(ours.wall_seconds, floor_seconds)} that of listing.")
    if peer := runs.get("peer"):
        print(
            f"The peer{'' if peer.finished else ' had not finished, and'} took"
            f" {ratio(peer.wall_seconds, ours.wall_seconds)} the wall time,"
            f" {ratio(peer.cpu_seconds, ours.cpu_seconds)} the CPU and"
            f" {ratio(peer.peak_mib, ours.peak_mib)} the memory,"
            f" for {ratio(moves['peer'], moves['restow'])} the moves."
        )
        print(
            "Its dry run may start before its copy of the cluster is whole, and then does less"
            f" work. Its moves in each run: {' '.join(map(str, peer_moves))}"
        )
    return ours, moves["restow"]
