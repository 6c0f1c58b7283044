"""Small clusters with every kind that a check reads, and manifests as a team writes them."""

import copy

from tests.support import builders as make
from tests.support.builders import NAMESPACE, manifest, node

APART = make.apart_from("web")


def nodes(number=3, **fields):
    return [node(f"n{at}", **fields) for at in range(1, number + 1)]


def budget(name="web", app="web", **spec):
    return manifest("PodDisruptionBudget", name, spec={"selector": make.selecting(app), **spec})


def quota(hard, used=None):
    return manifest("ResourceQuota", "team", spec={"hard": hard}, status={"used": used or {}})


def pace(surge, unavailable):
    return {"strategy": {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}}


def written(kind="Deployment", app="web", *, spec=None, **pod_fields):
    """A workload's manifest, with no UID and no status. `spec` holds fields such as replicas."""
    template = {"metadata": {"labels": {"app": app}}, "spec": make.pod_spec(**pod_fields)}
    return {
        "apiVersion": "batch/v1" if kind == "Job" else "apps/v1",
        "kind": kind,
        "metadata": {"name": app, "namespace": NAMESPACE},
        "spec": {"selector": make.selecting(app), "template": template, **(spec or {})},
    }


def as_written(stored):
    """An object that a builder made, without what the API server adds."""
    result = copy.deepcopy(stored)
    result.pop("status", None)
    kept = ("name", "namespace", "labels", "annotations")
    result["metadata"] = {key: to for key, to in stored["metadata"].items() if key in kept}
    return result


def found(report):
    """Each finding as `Code name`."""
    return [f"{it['code']} {it['object'].rpartition('/')[2]}" for it in report["findings"]]
