"""Plant faults in random clusters, ask `restow check`, and then find out on the control plane.

Each cluster is a pool of nodes with namespaces of its own, so that many share one control plane.
What happens is found out in the same way for every workload, whatever was planted in it.
"""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from benchmarks.check.resting import check, come_to_rest, has_rolled_out, prepare
from tests.support import builders as make
from tests.support.api import is_terminating, node_of
from tests.support.commands import run
from tests.support.programs import program
from tests.support.workloads import deployment

PLANTS = (
    "lost label",
    "tainted pool",
    "overdrawn quota",
    "new LimitRange",
    "too large",
    "one a node",
    "one a zone",
    "host port",
    "full quota",
    "full nodes",
    "two budgets",
    "tight budget",
)
CODES = (
    "PodWaits",
    "WouldNotComeBack",
    "RolloutWouldStall",
    "BudgetsOverlap",
    "BudgetAllowsNothing",
)
SOUND_EVERY = 4


def _cluster(seed):
    """Return the manifests. Every fourth cluster is sound; the others have three plants each."""
    rng, pool = random.Random(seed), f"c{seed}"
    names = [f"{pool}-n{at}" for at in range(rng.choice([4, 6]))]
    objects = [
        make.node(name, zone="ab"[at % 2], cpu="16", labels={"pool": pool})
        for at, name in enumerate(names)
    ]
    plants = [PLANTS[(3 * seed + at + seed // 4) % len(PLANTS)] for at in range(3)]
    for at, plant in enumerate(["sound"] + (plants if seed % SOUND_EVERY else ["sound"] * 2)):
        objects += _workload(rng, f"{pool}-team{at}", pool, names, plant)
    return objects


def _beside(rng, namespace, replicas, plant):
    """Return the budgets, quotas and LimitRanges of a plant."""

    def of(kind, name, **spec):
        return make.manifest(kind, name, namespace, spec=spec)

    def budget(name, **spec):
        return of("PodDisruptionBudget", name, selector=make.selecting("web"), **spec)

    least = [{"type": "Container", "min": {"cpu": "1"}}]
    return {
        "sound": [budget("web", **rng.choice([{"maxUnavailable": 1}, {"minAvailable": 1}]))],
        "overdrawn quota": [of("ResourceQuota", "team", hard={"pods": str(replicas - 1)})],
        "full quota": [of("ResourceQuota", "team", hard={"pods": str(replicas)})],
        "new LimitRange": [of("LimitRange", "team", limits=least)],
        "two budgets": [budget("web", maxUnavailable=1), budget("also", minAvailable=1)],
        "tight budget": [budget("web", minAvailable=rng.choice([replicas, "100%", "70%", "30%"]))],
    }.get(plant, [])


def _workload(rng, namespace, pool, names, plant):
    on, extra = names[: rng.randint(2, 3)], []
    fields = {"cpu": rng.choice(["100m", "250m", "500m"]), "nodeSelector": {"pool": pool}}
    # Either way of pacing is drawn for every plant, so some plants do no harm.
    surge, unavailable = rng.choice([("25%", "25%"), (1, 0), (1, 0), (1, 1)])
    match plant:
        case "sound" if rng.random() < 0.5:
            fields["topologySpreadConstraints"] = [make.spread("web", hard=False)]
        case "lost label":
            fields["affinity"] = make.requires_node("disk", "ssd")
        case "tainted pool":
            on = [f"{namespace}-n{at}" for at in range(2)]
            fields["nodeSelector"] = labels = {"pool": namespace}
            extra = [make.node(name, labels=labels, taints=["old:NoSchedule"]) for name in on]
        case "too large":
            on, fields["cpu"] = [None], "20"
        case "one a node":
            on, fields["affinity"] = names[: len(names) - rng.randint(0, 1)], make.apart_from("web")
        case "one a zone":
            on, fields["affinity"] = names[:2], make.apart_from("web", key=make.ZONE)
        case "host port":
            [app] = make.pod_spec()["containers"]
            ports = [{"containerPort": 80, "hostPort": 80}]
            on, fields["containers"] = names, [app | {"ports": ports}]
        case "full nodes":
            on, fields["cpu"] = names, "9"
    extra += _beside(rng, namespace, len(on), plant)
    pace = {"strategy": {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}}
    return [*deployment("web", on, namespace=namespace, spec=pace, **fields), *extra]


def play(cluster, seeds):
    """Return a count of outcomes, each a code with `true`, `false` or `missed`."""
    objects = [each for seed in seeds for each in _cluster(seed)]
    late = [each for each in objects if each["kind"] in ("LimitRange", "ResourceQuota")]
    prepare(cluster, [each for each in objects if each not in late])
    cluster.stage(late)
    come_to_rest(cluster)
    findings = [each for each in check(cluster)["findings"] if each["severity"] != "note"]
    said = {(each["object"].partition("/")[0], each["code"]) for each in findings}
    happened = _find_out(cluster)
    outcomes = Counter()
    for namespace, code in sorted(happened | {each for each in said if each[1] in CODES}):
        both = (namespace, code) in said & happened
        verdict = "true" if both else "false" if (namespace, code) in said else "missed"
        outcomes[code, verdict] += 1
        if not both:
            print(f"{namespace}: {code} was {verdict}", flush=True)
    for seed in (seed for seed in seeds if not seed % SOUND_EVERY):
        alarms = sorted(each for each in said if each[0].startswith(f"c{seed}-"))
        outcomes["Sound clusters", "false" if alarms else "true"] += 1
        if alarms:
            print(f"the sound cluster {seed} drew {alarms}", flush=True)
    outcomes["Workloads", "true"] += len(cluster.api.list("Deployment"))
    return outcomes


def _find_out(cluster):
    """Drain, delete a pod and restart each workload. Of the last two, its first failure counts."""
    api = cluster.api

    def deployments():
        return {each["metadata"]["namespace"]: each for each in api.list("Deployment")}

    waiting = {pod["metadata"]["namespace"] for pod in cluster.pods() if not node_of(pod)}
    failed = dict.fromkeys(waiting, "PodWaits")
    guarded = sorted({it["metadata"]["namespace"] for it in api.list("PodDisruptionBudget")})
    with ThreadPoolExecutor(len(guarded)) as threads:
        drains = list(threads.map(lambda namespace: _drain(cluster, namespace), guarded))
    for node in api.list("Node"):
        if node["spec"].get("unschedulable"):
            api.patch("Node", node["metadata"]["name"], {"spec": {"unschedulable": False}})
    come_to_rest(cluster)
    for namespace in deployments().keys() - failed.keys():
        api.delete("Pod", cluster.pods(namespace)[0]["metadata"]["name"], namespace)
    restart = {"spec": {"template": {"metadata": {"annotations": {"restarted": "now"}}}}}
    for code in ("WouldNotComeBack", "RolloutWouldStall"):
        come_to_rest(cluster)
        for namespace, workload in deployments().items():
            if not has_rolled_out(workload):
                failed.setdefault(namespace, code)
            elif code == "WouldNotComeBack":
                api.patch("Deployment", "web", restart, namespace)
    return {*failed.items(), *(pair for pair in zip(guarded, drains, strict=True) if pair[1])}


def _drain(cluster, namespace):
    """Drain one pod of the workload with kubectl, and return the code for a refusal, if any."""
    pod = cluster.pods(namespace)[0]
    name = pod["metadata"]["name"]
    cluster.api.patch("Pod", name, {"metadata": {"labels": {"drain": namespace}}}, namespace)
    words = ["drain", node_of(pod), f"--pod-selector=drain={namespace}", "--timeout=4s"]
    result = run([program("kubectl"), f"--kubeconfig={cluster.kubeconfig}", *words])
    if (left := cluster.api.get("Pod", name, namespace)) is None or is_terminating(left):
        return None
    if "more than one PodDisruptionBudget" in result.stderr:
        return "BudgetsOverlap"
    if "would violate the pod's disruption budget" in result.stderr:
        return "BudgetAllowsNothing"
    raise RuntimeError(result.stderr)
