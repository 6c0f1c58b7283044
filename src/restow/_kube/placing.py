"""What a scheduler writes: bindings, conditions, preemptions and the claims of volumes."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any, Final

from restow._base.clock import format_time
from restow._base.errors import RestowError
from restow._cluster.pod import Pod
from restow._cluster.storage import Claim
from restow._kube.client import Client, Wanted
from restow._kube.errors import ApiError, TransportError

_TRIES: Final = 3
_STRATEGIC: Final = "application/strategic-merge-patch+json"
_SELECTED_NODE: Final = "volume.kubernetes.io/selected-node"
_BOUND_BY_CONTROLLER: Final = "pv.kubernetes.io/bound-by-controller"


class ClusterWriter:
    """Safe on any thread. Every write names a UID or a version, so it can't hit a namesake."""

    def __init__(self, client: Client, wanted: Wanted) -> None:
        self._client, self._wanted = client, wanted

    def request(self, method: str, path: str, body: Any = None) -> Any:
        """Any call to the API server, with JSON as plain data. A PATCH is a strategic merge."""
        return self._client.decode(self._send(method, path, body), dict, path)

    def bind(self, pod: Pod, node: str) -> None:
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid},
            "target": {"kind": "Node", "name": node},
        }
        for tries_left in reversed(range(_TRIES)):
            try:
                self._send("POST", f"{_path(pod)}/binding", binding)
                return
            except (ApiError, TransportError) as error:
                # Its room must not be freed while a request without an answer may yet take effect.
                unanswered = error.status == 504 if isinstance(error, ApiError) else error.sent
                if unanswered and tries_left:
                    continue
                if not self._is_on(pod, node):
                    raise
                return

    def mark_unscheduled(
        self, pod: Pod, uid: str, reason: str, message: str, nominated: str
    ) -> None:
        """Leaves alone a pod that has been bound meanwhile, or that says all this already."""
        wanted = {"type": "PodScheduled", "status": "False", "reason": reason, "message": message}
        for tries_left in reversed(range(_TRIES)):
            with _unless(404, 409) if tries_left else _unless(404):
                latest = self.request("GET", _path(pod))
                meta = latest["metadata"]
                if meta["uid"] != uid or latest["spec"].get("nodeName"):
                    return
                if change := _status_change(latest.get("status", {}), wanted, nominated):
                    self._patch_status(
                        pod, change, uid=uid, resourceVersion=meta["resourceVersion"]
                    )
                return

    def clear_nomination(self, pod: Pod) -> None:
        with _unless(404):
            self._patch_status(pod, {"nominatedNodeName": None})

    def preempt(self, victim: Pod, scheduler: str) -> None:
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "PreemptionByScheduler",
            "message": f"{scheduler}: preempting to accommodate a higher priority pod",
            "lastTransitionTime": format_time(time.time()),
        }
        with _unless(404, 409):
            self._patch_status(victim, {"conditions": [condition]})
            self._send("DELETE", _path(victim), {"preconditions": {"uid": victim.uid}})

    def give_volume(self, claim: Claim, volume: str) -> None:
        """Point a volume at a claim, for the volume controller to complete the binding."""
        path = f"/api/v1/persistentvolumes/{volume}"
        latest = self.request("GET", path)
        holder = latest["spec"].get("claimRef")
        if holder is None:
            reference = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "uid": claim.uid}
            reference |= {"namespace": claim.namespace, "name": claim.name}
            self._annotate(path, latest, _BOUND_BY_CONTROLLER, "yes", claimRef=reference)
        elif (holder.get("namespace"), holder.get("name")) != (claim.namespace, claim.name):
            raise RestowError(f'persistentvolume "{volume}" has been taken by another claim')

    def select_node(self, claim: Claim, node: str) -> None:
        """Ask the claim's provisioner for a volume that this node can reach."""
        path = f"/api/v1/namespaces/{claim.namespace}/persistentvolumeclaims/{claim.name}"
        latest = self.request("GET", path)
        selected = latest["metadata"].get("annotations", {}).get(_SELECTED_NODE)
        if selected is None:
            self._annotate(path, latest, _SELECTED_NODE, node)
        elif selected != node:
            raise RestowError(f'persistentvolumeclaim "{claim.name}" has chosen node {selected}')

    def _is_on(self, pod: Pod, node: str) -> bool:
        with contextlib.suppress(ApiError, TransportError):
            latest = self.request("GET", _path(pod))
            return (latest["metadata"]["uid"], latest["spec"].get("nodeName")) == (pod.uid, node)
        return False

    def _annotate(self, path: str, latest: Any, key: str, value: str, **spec: Any) -> None:
        version = latest["metadata"]["resourceVersion"]
        meta = {"resourceVersion": version, "annotations": {key: value}}
        self._send("PATCH", path, {"metadata": meta, "spec": spec})

    def _patch_status(self, pod: Pod, status: dict[str, Any], **meta: str) -> None:
        body = {"metadata": {"uid": pod.uid, **meta}, "status": status}
        self._send("PATCH", f"{_path(pod)}/status", body)

    def _send(self, method: str, path: str, body: Any) -> bytes:
        media = _STRATEGIC if method == "PATCH" else "application/json"
        return self._client.request(
            method, path, body=body, content_type=media, wanted=self._wanted
        )


def _path(pod: Pod) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"


def _status_change(status: Any, wanted: dict[str, str], nominated: str) -> dict[str, Any]:
    conditions = status.get("conditions") or ()
    earlier: Any = next((each for each in conditions if each["type"] == wanted["type"]), {})
    if status.get("nominatedNodeName", "") == nominated and wanted.items() <= earlier.items():
        return {}
    if earlier.get("status") != wanted["status"]:
        wanted = {**wanted, "lastTransitionTime": format_time(time.time())}
    return {"conditions": [wanted], "nominatedNodeName": nominated or None}


@contextlib.contextmanager
def _unless(*harmless: int) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status not in harmless:
            raise
