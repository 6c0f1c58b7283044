"""Variants of the fleet that break shortcuts. Each grows in step with the number of nodes.

At 500 nodes they have 15,000 templates, 10,000 replicas, 5,000 budgets and 20,000 finished pods.
"""

import random

import yaml

from benchmarks.fleet import POLICY
from benchmarks.fleet import generator as make
from tests.support.builders import apart_from, spread

NAMESPACE = "team-000"


def _slots(node_count):
    """The fleet's nodes and namespaces, and the node of each of its pods."""
    ground, slots = [], []
    for each in make.fleet(node_count):
        if each["kind"] == "Pod":
            slots.append(each["spec"]["nodeName"])
        elif each["kind"] in ("Node", "Namespace"):
            ground.append(each)
    return ground, slots


def _workload(rng, app, spec, slots):
    owner = make.make_owner(rng, app, NAMESPACE, {"app": app}, spec, len(slots))
    managed = make.managed_fields(spec)
    yield owner
    yield from (make.make_pod(rng, owner, spec, managed, node) for node in slots)


def own_templates(node_count):
    rng, (ground, slots) = random.Random(1), _slots(node_count)
    yield from ground
    for index, node in enumerate(slots):
        app = f"app-{index:06}"
        _, rule = make.placement_rule(rng, app)
        spec = make.make_spec(app, rng.randrange(50, 750), rng.randrange(128, 1500), rule)
        yield from _workload(rng, app, spec, [node])


def all_constrained(node_count):
    for each in make.fleet(node_count):
        if each["kind"] in ("Pod", "ReplicaSet"):
            app = each["metadata"]["labels"]["app"]
            spec = each["spec"].get("template", each)["spec"]
            spec["affinity"] = {**spec.get("affinity", {}), **apart_from(app)}
            by_host = spread(app, key=make.HOST, hard=False)
            spec["topologySpreadConstraints"] = [spread(app), by_host]
        yield each


def one_giant(node_count):
    rng, (ground, slots) = random.Random(1), _slots(node_count)
    yield from ground
    replicas = 20 * node_count
    rule = {"topologySpreadConstraints": [spread("giant")]}
    yield from _workload(rng, "giant", make.make_spec("giant", 400, 512, rule), slots[:replicas])
    for start in range(replicas, len(slots), 10):
        app = f"app-{start:06}"
        yield from _workload(rng, app, make.make_spec(app, 400, 512, {}), slots[start : start + 10])


def many_budgets(node_count):
    rng, (ground, slots) = random.Random(1), _slots(node_count)
    yield from ground
    for start in range(0, len(slots), 3):
        app = f"app-{start:06}"
        spec = make.make_spec(app, rng.choice([100, 250, 500, 750]), 512, {})
        yield from _workload(rng, app, spec, slots[start : start + 3])
        yield make.make_budget(rng, app, NAMESPACE, 3)


def finished_jobs(node_count):
    """One Job to a pod, as a CronJob leaves them; a tenth of them failed."""
    rng = random.Random(1)
    yield from make.fleet(node_count)
    for index in range(40 * node_count):
        name = f"job-{index:06}"
        job = {"kind": "Job", "metadata": make.meta(rng, name, NAMESPACE, labels={"job": name})}
        spec = {**make.make_spec(name, 500, 512, {}), "restartPolicy": "Never"}
        node = f"node-{rng.randrange(node_count):05}"
        pod = make.make_pod(rng, job, spec, make.managed_fields(spec), node)
        pod["metadata"]["ownerReferences"][0]["apiVersion"] = "batch/v1"
        failed = index % 10 == 0
        ended = {"terminated": {"exitCode": int(failed), "finishedAt": make.BORN}}
        pod["status"] |= {"phase": "Failed" if failed else "Succeeded", "conditions": []}
        pod["status"]["containerStatuses"][0] |= {"ready": False, "state": ended}
        yield pod


def policy_with_clean_up():
    """The fleet's policy, and a profile that looks at finished pods."""
    policy = yaml.safe_load(POLICY.read_text())
    plugins = {"deschedule": {"enabled": ["RemoveFailedPods"]}}
    clean_up = {"name": "clean-up", "pluginConfig": [{"name": "RemoveFailedPods"}]}
    policy["profiles"].append({**clean_up, "plugins": plugins})
    return policy


SHAPES = {
    "plain": make.fleet,
    "own-templates": own_templates,
    "all-constrained": all_constrained,
    "one-giant": one_giant,
    "many-budgets": many_budgets,
    "finished-jobs": finished_jobs,
}
