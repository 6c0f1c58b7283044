"""Warnings about the cluster itself: what is left alone, and what could not be read."""

from collections.abc import Iterator

from restow._cluster.kinds import KINDS
from restow._cluster.state import ClusterState, Unread
from restow._planning.plan import Notice
from restow._stored.config_map import stored_of
from restow._stored.release import released_pods

_NAMED_AT_MOST = 20
_RELEASED = "serves until its replacement is available; `restow undo` ends that move by hand"
_WORKLOADS = "workloads are inferred from their pods"
_VOLUMES = "a pod with such a volume moves to no other node"
_DEVICE_KINDS = ("DeviceClass", "ResourceSlice", "ResourceClaim")
_EFFECT_IF_UNREAD = {
    "PodDisruptionBudget": "no budget is planned for",
    "Service": "the scheduler's spreading of a Service's pods is not predicted",
    "Deployment": _WORKLOADS,
    "ReplicaSet": _WORKLOADS,
    "StatefulSet": _WORKLOADS,
    "ReplicationController": _WORKLOADS,
    "Job": "a Job's pod moves for no hard rule",
    "PersistentVolumeClaim": _VOLUMES,
    "PersistentVolume": _VOLUMES,
    **dict.fromkeys(_DEVICE_KINDS, "a pod that claims a device is held"),
}


def cluster_notices(state: ClusterState) -> Iterator[Notice]:
    for node in state.nodes.records:
        if not node.ready:
            count = sum(not pod.finished for pod in state.pods_on(node.name))
            pods = "1 pod is" if count == 1 else f"{count} pods are"
            if node.problem:
                message = f"{node.name} can't be understood, so its {pods} held: {node.problem}"
                yield Notice("Unreadable", message)
            else:
                fate = f"its {pods} left to Kubernetes' own eviction" if count else "it has 0 pods"
                yield Notice("NodeNotReady", f"{node.name} is not Ready: {fate}")
    yield from _first_few("Unreadable", _unreadable(state))
    yield from _first_few("Released", (f"{pod.key} {_RELEASED}" for pod in released_pods(state)))
    yield from unread_notices(state)
    for why in stored_of(state).unreadable.values():
        yield Notice("Unreadable", f"{why}; it is left as it is, and a run begins as after a brake")


def _first_few(code: str, messages: Iterator[str]) -> Iterator[Notice]:
    ordered = sorted(messages)
    yield from (Notice(code, message) for message in ordered[:_NAMED_AT_MOST])
    if len(ordered) > _NAMED_AT_MOST:
        yield Notice(code, f"and {len(ordered) - _NAMED_AT_MOST} more like these")


def _unreadable(state: ClusterState) -> Iterator[str]:
    for pod in state.pods():
        if pod.problem:
            yield f"pod {pod.key} can't be understood, so it is held: {pod.problem}"
    for kind, record in state.unreadable():
        name = f"{record.namespace}/{record.name}".lstrip("/")
        yield f"{kind} {name} can't be understood: {record.problem}"


def unread_notices(state: ClusterState) -> Iterator[Notice]:
    """Warn of the needed kinds that the role may not list, and of those that a snapshot lacks."""
    needed = {"PodDisruptionBudget", "Service"}
    for cohort in state.cohorts:
        if cohort.shape.owner:
            needed.add(cohort.shape.owner.built_in_kind)
        if cohort.shape.device_claims:
            needed.update(_DEVICE_KINDS)
        if any(part.shape.volumes.claims for part in cohort.apart()):
            needed |= {"PersistentVolumeClaim", "PersistentVolume"}
    openings = {Unread.FORBIDDEN: "the role can't list", Unread.ABSENT: "the snapshot has no"}
    for why, opening in openings.items():
        kinds = [it for it in _EFFECT_IF_UNREAD if it in needed and state.unread.get(it) is why]
        if kinds:
            names = ", ".join(KINDS[kind].plural for kind in kinds)
            effects = "; ".join(dict.fromkeys(_EFFECT_IF_UNREAD[kind] for kind in kinds))
            yield Notice("KindsNotRead", f"{opening} {names}: {effects}")
