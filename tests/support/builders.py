"""Manifests for tests. Builders fill in the defaults, so a test shows only what matters.

They are plain dicts that a real API server accepts, and `cluster` loads them into a state.
"""

import json
import uuid

from restow._base.clock import format_time, parse_time
from restow._cluster.kinds import KINDS, read_object
from restow._cluster.placement import HOSTNAME, ZONE
from restow._cluster.state import ClusterState
from restow._cluster.wire import PREFERRED, REQUIRED

NOW = parse_time("2026-12-01T12:00:00Z")
DAY = 86_400
NAMESPACE = "shop"


def uid(kind, name, namespace=NAMESPACE):
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{kind}/{namespace}/{name}"))


def manifest(kind, name, namespace=NAMESPACE, *, meta=None, age=DAY, **body):
    known = KINDS[kind]
    metadata = {
        "name": name,
        **({"namespace": namespace} if known.namespaced else {}),
        "uid": uid(kind, name, namespace),
        "creationTimestamp": format_time(NOW - age),
        **{key: value for key, value in (meta or {}).items() if value is not None},
    }
    return {"apiVersion": known.api_version, "kind": kind, "metadata": metadata, **body}


def taint(text):
    """From `key=value:Effect`."""
    pair, effect = text.split(":")
    key, _, value = pair.partition("=")
    return {"key": key, "value": value, "effect": effect}


def toleration(text):
    parts = taint(text)
    return {**parts, "operator": "Equal" if parts["value"] else "Exists"}


def node(
    name,
    *,
    cpu="4",
    memory="16Gi",
    pods="110",
    zone=None,
    labels=None,
    taints=(),
    cordoned=False,
    ready=True,
    resources=None,
):
    room = {"cpu": cpu, "memory": memory, "pods": pods, **(resources or {})}
    return manifest(
        "Node",
        name,
        meta={"labels": {HOSTNAME: name, **({ZONE: zone} if zone else {}), **(labels or {})}},
        spec={"taints": [taint(each) for each in taints], "unschedulable": cordoned},
        status={
            "capacity": room,
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": str(ready)}],
        },
    )


def pod_spec(*, cpu="100m", memory=None, requests=None, image="example.com/app:1", **spec):
    """Any other keyword is a field of the spec, as the API spells it."""
    asked = {"cpu": cpu, "memory": memory, **(requests or {})}
    resources = {"requests": {name: amount for name, amount in asked.items() if amount}}
    return {"containers": [{"name": "app", "image": image, "resources": resources}], **spec}


def owner(kind, name, namespace=NAMESPACE):
    version = KINDS[kind].api_version if kind in KINDS else "apps/v1"
    return {
        "apiVersion": "batch/v1" if kind == "Job" else version,
        "kind": kind,
        "name": name,
        "uid": uid(kind, name, namespace),
        "controller": True,
    }


def custom_owner(version_and_kind, name, namespace=NAMESPACE):
    """From `example.com/v1/Kind`."""
    version, _, kind = version_and_kind.rpartition("/")
    return owner(kind, name, namespace) | {"apiVersion": version}


def pod(
    name,
    on=None,
    *,
    namespace=NAMESPACE,
    labels=None,
    annotations=None,
    owners=None,
    age=DAY,
    phase=None,
    ready=None,
    terminating=False,
    restarts=0,
    state=None,
    status=None,
    **spec,
):
    phase = phase or ("Running" if on else "Pending")
    ready = phase == "Running" if ready is None else ready
    born = format_time(NOW - age)
    container = {"name": "app", "restartCount": restarts, "state": state or {}}
    return manifest(
        "Pod",
        name,
        namespace,
        age=age,
        meta={
            "labels": labels,
            "annotations": annotations,
            "ownerReferences": owners,
            "deletionTimestamp": format_time(NOW + 30) if terminating else None,
        },
        spec={**pod_spec(**spec), **({"nodeName": on} if on else {})},
        status={
            "phase": phase,
            "startTime": born,
            "conditions": [{"type": "Ready", "status": str(ready), "lastTransitionTime": born}],
            "containerStatuses": [container],
            **(status or {}),
        },
    )


_NOT_SPEC = {"annotations", "age", "phase", "ready", "terminating", "restarts", "state", "status"}


def workload(app, on, *, kind="ReplicaSet", namespace=NAMESPACE, labels=None, each=None, **more):
    """Pods `app-0`, `app-1`... on the nodes named in `on`, then their controller.

    `each` gives, by ordinal, what differs for one pod.
    """
    labels = {"app": app, **(labels or {})}
    nodes = on.split() if isinstance(on, str) else on
    common = {"namespace": namespace, "labels": labels, "owners": [owner(kind, app, namespace)]}
    pods = [
        pod(f"{app}-{ordinal}", name, **{**common, **more, **(each or {}).get(ordinal, {})})
        for ordinal, name in enumerate(nodes)
    ]
    if kind not in KINDS or kind in ("Job", "DaemonSet"):
        return pods
    spec = pod_spec(**{key: value for key, value in more.items() if key not in _NOT_SPEC})
    wanted = {
        "replicas": len(pods),
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": spec},
    }
    return [*pods, manifest(kind, app, namespace, meta={"generation": 1}, spec=wanted)]


def budget(app, *, allowed, healthy=1, desired=1, name=None, namespace=NAMESPACE, **spec):
    return manifest(
        "PodDisruptionBudget",
        name or app,
        namespace,
        spec={"selector": selecting(app), "maxUnavailable": allowed, **spec},
        status={
            "disruptionsAllowed": allowed,
            "currentHealthy": healthy,
            "desiredHealthy": desired,
        },
    )


def local_volume(claim, on, *, namespace=NAMESPACE, storage_class="local"):
    """A bound claim, and its volume that exists on one node."""
    size, modes = {"storage": "1Gi"}, ["ReadWriteOnce"]
    common = {"accessModes": modes, "storageClassName": storage_class}
    return [
        manifest(
            "PersistentVolumeClaim",
            claim,
            namespace,
            meta={"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
            spec={**common, "resources": {"requests": size}, "volumeName": f"pv-{claim}"},
            status={"phase": "Bound"},
        ),
        manifest(
            "PersistentVolume",
            f"pv-{claim}",
            spec={
                **common,
                "capacity": size,
                "local": {"path": "/data"},
                "claimRef": {"namespace": namespace, "name": claim},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [node_term(HOSTNAME, on)]}},
            },
            status={"phase": "Bound"},
        ),
    ]


def mounting(claim):
    return [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]


def selecting(app):
    return {"matchLabels": {"app": app}}


def node_term(key, *values):
    return {"matchExpressions": [{"key": key, "operator": "In", "values": list(values)}]}


def requires_node(key, *values):
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [node_term(key, *values)]}}}


def prefers_node(key, *values, weight=100):
    return {
        "nodeAffinity": {PREFERRED: [{"weight": weight, "preference": node_term(key, *values)}]}
    }


def apart_from(app, *, key=HOSTNAME, weight=None, **more):
    """Required anti-affinity, or preferred with a weight."""
    term = {"labelSelector": selecting(app), "topologyKey": key, **more}
    if weight is None:
        return {"podAntiAffinity": {REQUIRED: [term]}}
    return {"podAntiAffinity": {PREFERRED: [{"weight": weight, "podAffinityTerm": term}]}}


def spread(app, *, key=ZONE, skew=1, hard=True, **more):
    return {
        "maxSkew": skew,
        "topologyKey": key,
        "whenUnsatisfiable": "DoNotSchedule" if hard else "ScheduleAnyway",
        "labelSelector": selecting(app),
        **more,
    }


def flatten(objects):
    for each in objects:
        if isinstance(each, dict):
            yield each
        else:
            yield from flatten(each)


def record(written):
    return read_object(KINDS[written["kind"]], json.dumps(written).encode())


def cluster(*objects):
    """A state that holds these manifests, which may come in nested lists."""
    state = ClusterState()
    for each in (it for it in flatten(objects) if it["kind"] in KINDS):
        state.put(each["kind"], record(each))
    return state
