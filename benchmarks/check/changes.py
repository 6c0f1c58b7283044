"""Ask `restow check --apply` about random changes, and then apply them with kubectl.

Each change has a tight pool of nodes and a namespace of its own. The real scheduler has placed
the workload that it changes.
"""

import random
from collections import Counter

from benchmarks.check.resting import (
    as_list,
    check,
    come_to_rest,
    has_rolled_out,
    kubectl_apply,
    prepare,
)
from tests.support import builders as make
from tests.support.api import node_of

KINDS = ["Deployment"] * 7 + ["StatefulSet"] * 2 + ["DaemonSet"]
PACES = [("25%", "25%"), (1, 0), (0, 1), (2, 1), ("50%", 0), ("100%", "50%"), "Recreate"]
DRAWS = {
    "replicas": lambda rng: rng.randint(1, 7),
    "requests": lambda rng: rng.choice(["250m", "500m", "1", "1500m", "2", "3", "5"]),
    "affinity": lambda rng: rng.choice(
        [
            make.apart_from("web"),
            make.apart_from("web", key=make.ZONE),
            make.apart_from("web", weight=100),
            make.requires_node(make.ZONE, "a"),
            make.requires_node(make.ZONE, "z"),
        ]
    ),
    "spread": lambda rng: make.spread(
        "web",
        key=rng.choice([make.ZONE, make.HOSTNAME]),
        **rng.choice([{}, {"matchLabelKeys": ["pod-template-hash"]}, {"minDomains": 3}]),
    ),
    "budget": lambda rng: rng.choice(
        [{"minAvailable": 1}, {"minAvailable": 3}, {"minAvailable": "80%"}, {"maxUnavailable": 1}]
    ),
    "strategy": lambda rng: rng.choice(PACES),
}


def _scene(seed):
    """Return the pool, and the workload's manifests before and after the change."""
    rng, name = random.Random(seed), f"c{seed}"
    staged = [make.manifest("Namespace", name)]
    for at in range(rng.randint(2, 4)):
        node = make.node(f"{name}-n{at}", zone="ab"[at % 2], labels={"pool": name})
        ballast = rng.choice(["100m", "700m", "1300m", "2100m"])
        staged += node, make.pod(f"other-{at}", f"{name}-n{at}", namespace=name, cpu=ballast)
    if rng.random() < 0.2:
        hard = {"requests.cpu": str(rng.randint(6, 12))}
        staged.append(make.manifest("ResourceQuota", "team", name, spec={"hard": hard}))
    kind = rng.choice(KINDS)
    before = {"replicas": rng.randint(1, 4), "requests": rng.choice(["250m", "500m", "1"])}
    before |= {key: DRAWS[key](rng) for key in ("strategy", "budget") if rng.random() < 0.5}
    if rng.random() < 0.25:
        before["affinity"] = make.apart_from("web")
    changed = rng.sample(sorted(DRAWS), rng.randint(1, 3))
    after = before | {key: DRAWS[key](rng) for key in changed}
    after["image"] = rng.choice(["example.com/app:1", "example.com/app:2"])
    if "replicas" not in changed and rng.random() < 0.3:
        after["replicas"] = before["replicas"] + 1
    return staged, _manifests(kind, name, before), _manifests(kind, name, after)


def _manifests(kind, name, chosen):
    pod = make.pod_spec(
        cpu=chosen["requests"],
        image=chosen.get("image", "example.com/app:1"),
        nodeSelector={"pool": name},
        affinity=chosen.get("affinity"),
        topologySpreadConstraints=[chosen["spread"]] if "spread" in chosen else None,
    )
    spec = {
        "selector": make.selecting("web"),
        "template": {"metadata": {"labels": {"app": "web"}}, "spec": pod},
    }
    if kind != "DaemonSet":
        spec["replicas"] = chosen["replicas"]
    if kind == "Deployment" and (pace := chosen.get("strategy")) == "Recreate":
        spec["strategy"] = {"type": "Recreate", "rollingUpdate": None}
    elif kind == "Deployment" and pace:
        limits = dict(zip(("maxSurge", "maxUnavailable"), pace, strict=True))
        spec["strategy"] = {"type": "RollingUpdate", "rollingUpdate": limits}
    meta = {"name": "web", "namespace": name}
    manifests = [{"apiVersion": "apps/v1", "kind": kind, "metadata": meta, "spec": spec}]
    if budget := chosen.get("budget"):
        head = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": meta}
        manifests.append(head | {"spec": {"selector": make.selecting("web"), **budget}})
    return manifests


def play(cluster, seeds):
    """Return a count of outcomes, each a question with `true` or `false`."""
    staged, before, after = (sum(each, []) for each in zip(*map(_scene, seeds), strict=True))  # noqa: RUF017
    prepare(cluster, staged)
    cluster.kubelet.behave(after=0.4)
    come_to_rest(cluster)
    kubectl_apply(cluster, before)
    come_to_rest(cluster)
    old = {(each["object"], each["code"]) for each in check(cluster)["findings"]}
    report = check(cluster, "--apply=-", stdin=as_list(after))
    said = {(each["object"], each["code"]) for each in report["findings"]}
    kubectl_apply(cluster, after)
    come_to_rest(cluster)
    outcomes = Counter()
    for rollout in report["rollouts"]:
        key = rollout["workload"]
        namespace, kind, name = key.split("/")
        finished = has_rolled_out(cluster.api.get(kind, name, namespace))
        waiting = sum(not node_of(pod) for pod in cluster.pods(namespace))
        errors = {(key, code) for code in ("PodWaits", "RolloutWouldStall")} & (said | old)
        answers = {
            "The same rollouts finish": rollout["finishes"] == finished,
            "The same number of pods wait": rollout["waiting"] == waiting,
        }
        if not finished:
            answers["One that never finishes has an error"] = bool(errors)
        budget = cluster.api.get("PodDisruptionBudget", name, namespace)
        if budget and finished:
            finding = (f"{namespace}/PodDisruptionBudget/{name}", "BudgetAllowsNothing")
            allows = budget["status"]["disruptionsAllowed"] > 0
            right = finding not in said if allows else finding in said | old
            answers["The same budgets allow nothing"] = right
        outcomes.update((question, str(right).lower()) for question, right in answers.items())
        if not all(answers.values()):
            wrong = [question for question, right in answers.items() if not right]
            print(f"{wrong}: {rollout}, but finished is {finished} and {waiting} wait", flush=True)
    return outcomes
