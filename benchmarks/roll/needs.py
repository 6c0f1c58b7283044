"""Compare `needs` with the solver on tight clusters, add those nodes, and drain for real."""

import json

from benchmarks.fleet.dumps import write_json
from benchmarks.roll.live import PROBATION, stage
from benchmarks.roll.scenario import tight
from benchmarks.roll.solver import fewest_nodes
from benchmarks.tables import print_table
from tests.support.api import is_ready, node_of
from tests.support.commands import run_restow
from tests.support.processes import scratch_directory


def asked_for(made, cluster):
    source = f"--kubeconfig={cluster.kubeconfig}" if cluster else _dump(made)
    said = run_restow("drain", "pool=old", "--dry-run", "-ojson", source, status=None)
    return json.loads(said.stdout)["needs"]


def _dump(made):
    manifests = made.manifests()
    replicas = {app.name: len(app.on) for app in made.apps}
    for each in manifests:
        if each["kind"] == "PodDisruptionBudget":
            healthy = replicas[each["metadata"]["name"]]
            desired = max(healthy - 1, 1)
            each["status"] = {
                "currentHealthy": healthy,
                "desiredHealthy": desired,
                "expectedPods": healthy,
                "disruptionsAllowed": healthy - desired,
            }
    write_json(manifests, dump := scratch_directory() / "cluster.json")
    return f"--snapshot={dump}"


def ends_well(made, needs, cluster):
    models = [need["like"] for need in needs for _ in range(need["count"])]
    new = [made.nodes[model].manifest(f"added-{at}") for at, model in enumerate(models)]
    for each in new:
        each["metadata"]["labels"]["pool"] = "new"
    cluster.stage(new)
    flags = [PROBATION, "--timeout=3m", f"--kubeconfig={cluster.kubeconfig}"]
    said = run_restow("drain", "pool=old", *flags, status=None, timeout=300)
    placed = all(is_ready(pod) and node_of(pod) not in made.pool for pod in cluster.pods())
    if said.returncode or not placed:
        print(said.stdout, said.stderr)
    return said.returncode == 0 and placed


def report_needs(seeds, cluster):
    """Without a cluster, it only plans. Returns whether the targets are met."""
    above, drained, proofs = [], [], []
    for seed in seeds:
        made = tight(seed)
        if cluster:
            stage(cluster, made)
        needs, (least, proved) = asked_for(made, cluster), fewest_nodes(made)
        above.append(sum(need["count"] for need in needs) - least)
        proofs.append(proved)
        drained += [ends_well(made, needs, cluster)] if cluster else []
        told = "".join(f"; the drain ended {'well' if it else 'BADLY'}" for it in drained[-1:])
        print(
            f"seed {seed}: asks for {least + above[-1]}, the solver for {least}{told}", flush=True
        )
    rows = [
        ["The solver proved its count least", f"{sum(proofs)} of {len(seeds)}"],
        ["`needs` is that count", f"{above.count(0)} of {len(seeds)}"],
        ["Most nodes above it", max(above)],
        ["Drains that then ended well", f"{sum(drained)} of {len(drained)}"],
    ]
    print_table("The nodes to add, on random tight clusters", ["", "restow"], rows)
    return above.count(0) >= 0.9 * len(seeds) and set(above) <= {0, 1} and all(drained)
