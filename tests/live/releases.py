"""Deployments that must leave a node, and what must hold however their moves end."""

from contextlib import contextmanager, suppress

from restow._cluster.node import FENCE_KEY
from tests.live.scenes import policy_of
from tests.support import builders as make
from tests.support.api import ApiError, is_ready, node_of
from tests.support.availability import Availability
from tests.support.waiting import eventually
from tests.support.workloads import deployment

NODES = [make.node("n1", cpu="16", taints=["repair:NoSchedule"]), make.node("n2", cpu="16")]


def guarded(app, replicas=1, *, on="n1", least=None, **more):
    """A Deployment behind a budget that allows no eviction."""
    spec = {"selector": make.selecting(app), "minAvailable": least or replicas}
    budget = make.manifest("PodDisruptionBudget", app, spec=spec)
    return [deployment(app, [on] * replicas, **more), budget]


def stage(cluster, *objects, nodes=NODES):
    cluster.kubelet.termination_seconds = 0.1
    cluster.stage(nodes, *objects)

    def counted():
        budgets = cluster.api.list("PodDisruptionBudget")
        return all(each["status"].get("currentHealthy") for each in budgets)

    eventually(counted, "the budgets' status")


def moving(*apps, **settings):
    """A policy for these workloads, or for all."""
    only = {"matchExpressions": [{"key": "app", "operator": "In", "values": apps}]}
    args = {"labelSelector": only} if apps else {}
    return {"args": args, "restow": {"startFirst": "WhenNeeded", **settings}}


def document(*apps, **settings):
    return policy_of(**moving(*apps, **settings))


def notes(pod):
    return pod["metadata"].get("annotations", {})


def released(cluster):
    return [pod["metadata"]["name"] for pod in cluster.pods() if "restow/released" in notes(pod)]


def replacement(cluster, app):
    """Waits for it to have a node."""

    def found():
        return [
            it for it in cluster.pods(app=app) if node_of(it) and "generateName" in it["metadata"]
        ]

    return eventually(found, f"a new pod of {app}")[0]


def nodes_of(cluster, app):
    return sorted(cluster.placement(app=app).values())


def forget_journal(cluster):
    with suppress(ApiError):
        cluster.api.delete("ConfigMap", "restow-backoff", "kube-system")


@contextmanager
def never_short(cluster, *, except_for=()):
    """No workload ever has fewer serving pods than replicas, and nothing is left half done."""

    def replicas():
        found = cluster.api.list("Deployment", make.NAMESPACE)
        return {it["metadata"]["name"]: it["spec"]["replicas"] for it in found}

    at_first = replicas()
    with Availability(cluster) as seen:
        yield seen
        assert released(cluster) == []
        at_last = replicas()

        def tidy():
            for app in at_first:
                pods = cluster.pods(app=app)
                assert len(pods) == at_last.get(app, 0), app
                for pod in pods:
                    assert is_ready(pod), app
                    assert "pod-template-hash" in pod["metadata"]["labels"]
                    assert pod["metadata"]["ownerReferences"][0]["controller"]
                    assert "restow/surplus" not in notes(pod)
            return True

        eventually(tidy, "every workload to have its replicas, and no more")
    assert FENCE_KEY not in str([node["spec"] for node in cluster.api.list("Node")])
    least = {app: min(count, at_last.get(app, 0)) for app, count in at_first.items()}
    short = [app for app in least if seen.lowest[app] < least[app] and app not in except_for]
    assert short == []
