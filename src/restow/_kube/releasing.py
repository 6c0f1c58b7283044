"""The writes of a move that starts first. Each is idempotent, and checks the pod's UID."""

from collections.abc import Callable
from functools import partial
from typing import Any

from restow._cluster.kinds import KINDS, read_object
from restow._cluster.pod import Pod
from restow._cluster.shape import RELEASED, SURPLUS
from restow._cluster.state import ClusterState
from restow._kube.client import Client, Wanted, always
from restow._kube.editing import Edited, EditedMeta, edit, fetch, pod_path
from restow._kube.errors import ApiError, TransportError, ignoring
from restow._kube.eviction import Answer, Outcome
from restow._stored.release import (
    DELETION_COST,
    LOWEST_COST,
    NO_RIGHT_TO_PATCH,
    Release,
    hash_label,
)

_Change = Callable[[EditedMeta], dict[str, Any] | None]


def unpatchable(client: Client, state: ClusterState, wanted: Wanted = always) -> frozenset[str]:
    """Find the namespaces in which the role can't release a pod, so that no plan counts on it.

    None are reported if the role can't evict either: it then previews a run under another role.
    """
    may_patch = partial(client.allows, "patch", "pods", wanted=wanted)
    may_evict = partial(client.allows, "create", "pods", subresource="eviction", wanted=wanted)
    shapes = (cohort.shape for cohort in state.cohorts)
    namespaces = {it.namespace for it in shapes if hash_label(it.labels) in it.labels}
    with ignoring(403):  # We may not even ask, so the first release will tell.
        if namespaces and not may_patch() and may_evict():
            if "ReplicaSet" in state.unread:  # No pod could start first, so spare the questions.
                return frozenset(namespaces)
            return frozenset(it for it in namespaces if not may_patch(namespace=it))
    return frozenset()


def release(client: Client, pod: Pod, terms: Release, wanted: Wanted) -> Answer:
    """Take a pod out of its ReplicaSet. A dry run comes first, since admission may have a say."""
    label = hash_label(pod.shape.labels)

    def change(meta: EditedMeta) -> dict[str, Any] | None:
        if meta.labels.get(label) != terms.hash or not _is_controlled(meta):
            return None
        return {
            "labels": {label: None},
            "ownerReferences": _owners(meta, terms, controller=False),
            "annotations": {RELEASED: terms.annotation},
        }

    sent = False
    try:
        tried = _edit(client, pod, change, wanted, dry_run=True)
        if tried and (label in tried.labels or RELEASED not in tried.annotations):
            return Answer(Outcome.REFUSED, "an admission webhook reverts the release")
        sent = True
        done = tried and _edit(client, pod, change, wanted)
    except TransportError as error:
        return Answer(Outcome.UNKNOWN if sent and error.sent else Outcome.UNAVAILABLE, str(error))
    except ApiError as error:
        return _refusal(error, sent=sent)
    return Answer(Outcome.RELEASED if done else Outcome.GONE)


def _refusal(error: ApiError, *, sent: bool) -> Answer:
    message = error.message
    if error.status == 403 and 'cannot patch resource "pods"' in message:
        return Answer(Outcome.FORBIDDEN, NO_RIGHT_TO_PATCH)
    if error.status == 403 and "cannot set an ownerRef" in message:
        advice = "grant delete on pods, as the chart's rbac.deletePods does"
        return Answer(Outcome.FORBIDDEN, f"the role may not change owner references; {advice}")
    # A webhook chooses its own status, so only the text tells it from the server.
    if "webhook" in message or (error.status < 500 and error.status not in (401, 409, 429)):
        return Answer(Outcome.REFUSED, f"the API server refuses the release: {message}")
    unsure = sent and error.status >= 500
    return Answer(Outcome.UNKNOWN if unsure else Outcome.UNAVAILABLE, str(error))


def restore(client: Client, pod: Pod, terms: Release, label: str, wanted: Wanted) -> None:
    """Give a pod back to its ReplicaSet, which then has one too many and deletes one."""

    def change(meta: EditedMeta) -> dict[str, Any] | None:
        if RELEASED not in meta.annotations:
            return None
        return {
            "labels": {label: terms.hash},
            "ownerReferences": _owners(meta, terms, controller=not _is_controlled(meta)),
            "annotations": {RELEASED: None},
        }

    _edit(client, pod, change, wanted)


def set_surplus(client: Client, pod: Pod, surplus: bool, wanted: Wanted) -> None:
    """Make a pod its ReplicaSet's first choice to delete, or give it its own cost back."""

    def change(meta: EditedMeta) -> dict[str, Any] | None:
        notes = meta.annotations
        if (SURPLUS in notes) == surplus:
            return None
        if surplus:
            own_cost = notes.get(DELETION_COST, "")
            return {"annotations": {SURPLUS: own_cost, DELETION_COST: LOWEST_COST}}
        untouched = notes.get(DELETION_COST) == LOWEST_COST
        cost = {DELETION_COST: notes[SURPLUS] or None} if untouched else {}
        return {"annotations": {SURPLUS: None, **cost}}

    _edit(client, pod, change, wanted)


def latest(client: Client, pod: Pod, wanted: Wanted) -> tuple[Pod | None, str]:
    """Fetch the pod and its resourceVersion from the server, since a watch may lag."""
    path = pod_path(pod)
    found = fetch(client, path, wanted)
    record = read_object(KINDS["Pod"], found) if found else None
    if not (found and isinstance(record, Pod) and record.uid == pod.uid):
        return None, ""
    return record, client.decode(found, Edited, path).metadata.resource_version


def _edit(
    client: Client, pod: Pod, change: _Change, wanted: Wanted, *, dry_run: bool = False
) -> EditedMeta | None:
    def patch(found: Edited) -> dict[str, dict[str, Any]]:
        meta = found.metadata
        changed = change(meta) if meta.uid == pod.uid and not meta.deletion_timestamp else None
        return {"metadata": changed} if changed else {}

    edited = edit(client, pod_path(pod), Edited, patch, wanted, dry_run=dry_run)
    return edited.metadata if edited else None


def _is_controlled(meta: EditedMeta) -> bool:
    return any(each.get("controller") for each in meta.owner_references)


def _owners(meta: EditedMeta, terms: Release, *, controller: bool) -> list[dict[str, Any]]:
    changed = {"controller": controller}
    return [it | changed if it.get("uid") == terms.owner else it for it in meta.owner_references]
