"""Deployments and Jobs with pods on chosen nodes, which their controllers take as their own."""

import json

from tests.support import builders as make

HASH = "5d8f7c9b4"
ROLLOUT_HASH = "rollouts-pod-template-hash"


def deployment(app, on, *, namespace=make.NAMESPACE, spec=None, labels=None, **pod_fields):
    """Pods `app-0`, `app-1`..., their ReplicaSet, and a Deployment with the fields in `spec`."""
    labels = {"app": app, **(labels or {})}
    hashed = labels | {"pod-template-hash": HASH}
    name = f"{app}-{HASH}"
    *pods, replica_set = make.workload(app, on, namespace=namespace, labels=hashed, **pod_fields)
    for pod in pods:
        pod["metadata"]["ownerReferences"] = [_owner("ReplicaSet", name, namespace)]
    wanted = replica_set["spec"]
    meta = {"labels": hashed, "ownerReferences": [_owner("Deployment", app, namespace)]}
    spec = spec or {}
    inherited = {"minReadySeconds": spec.get("minReadySeconds", 0)}
    unhashed = {
        "selector": {"matchLabels": labels},
        "template": wanted["template"] | {"metadata": {"labels": labels}},
    }
    return [
        *pods,
        make.manifest("ReplicaSet", name, namespace, meta=meta, spec=wanted | inherited),
        _manifest("apps/v1", "Deployment", app, namespace, wanted | unhashed | spec),
    ]


def rollout(app, on, *, strategy=None, **status):
    """Pods, their ReplicaSet, and an Argo Rollout that by default is a canary at rest."""
    *below, top = json.loads(
        json.dumps(deployment(app, on)).replace("pod-template-hash", ROLLOUT_HASH)
    )
    below[-1]["metadata"]["ownerReferences"] = [_owner("Rollout", app, make.NAMESPACE)]
    spec = top["spec"] | {"strategy": strategy or {"canary": {}}}
    resting = {"observedGeneration": "1", "stableRS": HASH, "currentPodHash": HASH}
    status = {"phase": "Healthy", **resting, **status}
    return [*below, make.manifest("Rollout", app, meta={"generation": 1}, spec=spec, status=status)]


def job(app, on, *, namespace=make.NAMESPACE, spec=None, **pod_fields):
    """A Job with the fields in `spec`, and its running pod `app-0`."""
    pod_fields = {"restartPolicy": "Never", **pod_fields}
    pod, model = make.workload(app, [on], namespace=namespace, **pod_fields)
    pod["metadata"] |= {
        "ownerReferences": [_owner("Job", app, namespace)],
        "finalizers": ["batch.kubernetes.io/job-tracking"],
    }
    wanted = {field: model["spec"][field] for field in ("selector", "template")}
    wanted |= {"manualSelector": True, **(spec or {})}
    return [pod, _manifest("batch/v1", "Job", app, namespace, wanted)]


def _owner(kind, name, namespace):
    return make.owner(kind, name, namespace) | {"blockOwnerDeletion": True}


def _manifest(api_version, kind, name, namespace, spec):
    model = make.manifest("ReplicaSet", name, namespace, spec=spec)
    model["metadata"]["uid"] = make.uid(kind, name, namespace)
    return model | {"apiVersion": api_version, "kind": kind}
