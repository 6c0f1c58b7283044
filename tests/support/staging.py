"""Put manifests into a live cluster exactly as written: placement, UID, age and status included."""

import copy
from itertools import groupby

from tests.support.api import node_of
from tests.support.pod_status import status_in

# An owner comes after what it owns, or its controller would make replicas of its own.
STORED_DIRECTLY = (
    ("Node", "Pod"),
    ("ReplicaSet", "StatefulSet", "DaemonSet", "Job"),
    ("Deployment",),
)
KEPT_METADATA = ("uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds")


def stage(cluster, manifests):
    api = cluster.api
    _create_namespaces(api, manifests)
    late = {"PodDisruptionBudget"}
    elsewhere = {"Namespace", *late}.union(*STORED_DIRECTLY)
    for manifest in manifests:
        if manifest["kind"] not in elsewhere:
            _create_with_status(api, manifest)
    for kinds in STORED_DIRECTLY:
        chosen = sorted((it for it in manifests if it["kind"] in kinds), key=_is_unbound_pod)
        # Pending pods follow in a write of their own. In one burst with the bound pods, a busy
        # scheduler can place one before it has counted what a node already holds.
        for _, group in groupby(chosen, key=_is_unbound_pod):
            cluster.etcd.put([_admitted(api, manifest) for manifest in group])
            cluster.controllers.catch_up()
    for manifest in manifests:
        if manifest["kind"] in late:
            _create_with_status(api, manifest)


def _is_unbound_pod(manifest):
    return manifest["kind"] == "Pod" and not node_of(manifest)


def _create_namespaces(api, manifests):
    wanted = {
        name: {"kind": "Namespace", "metadata": {"name": name}}
        for manifest in manifests
        if (name := manifest["metadata"].get("namespace"))
    }
    wanted |= {it["metadata"]["name"]: it for it in manifests if it["kind"] == "Namespace"}
    for name, namespace in wanted.items():
        if not api.get("Namespace", name):
            api.create(namespace)
        elif labels := namespace["metadata"].get("labels"):
            api.patch("Namespace", name, {"metadata": {"labels": labels}})


def _create_with_status(api, manifest):
    metadata = api.create(_as_new(manifest))["metadata"]
    if status := manifest.get("status"):
        path = api.path(
            manifest["kind"],
            metadata["name"],
            metadata.get("namespace"),
            manifest.get("apiVersion"),
        )
        api.request("PATCH", f"{path}/status", {"status": status})


def _as_new(manifest):
    request = copy.deepcopy(manifest)
    for field in (*KEPT_METADATA, "resourceVersion"):
        request["metadata"].pop(field, None)
    return request


def _admitted(api, manifest):
    """The object as the server validates and defaults it, plus what a client can't set."""
    request = _as_new(manifest)
    if manifest["kind"] in ("StatefulSet", "DaemonSet"):
        # Staged pods carry no revision, so a rolling update would replace them all.
        request["spec"].setdefault("updateStrategy", {"type": "OnDelete"})
    # Admission accepts a priority only by way of a class.
    priority = request.get("spec", {}).pop("priority", None)
    admitted = api.create(request, dryRun="All")
    given = manifest["metadata"]
    admitted["metadata"] |= {field: given[field] for field in KEPT_METADATA if field in given}
    if priority is not None:
        admitted["spec"]["priority"] = priority
    admitted["status"] = admitted.get("status", {}) | _status(manifest, admitted)
    return admitted


def _status(manifest, admitted):
    given = manifest.get("status", {})
    if manifest["kind"] != "Pod":
        return given
    # The stand-in kubelet starts a bound pod unless it has a start time.
    if not node_of(manifest):
        return {field: value for field, value in given.items() if field != "startTime"}
    return {
        "startTime": admitted["metadata"]["creationTimestamp"],
        **(given or status_in(admitted)),
    }
