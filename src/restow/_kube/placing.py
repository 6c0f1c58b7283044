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
from restow._kube.errors import ApiError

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
        self._send("POST", f"{_path(pod)}/binding", binding)

    def mark_unscheduled(self, pod: Pod, reason: str, message: str, nominated: str) -> None:
        """Leaves alone a pod that has been bound meanwhile, or that says all this already."""
        with _unless(404, 409):
            latest = self.request("GET", _path(pod))
            meta, status = latest["metadata"], latest.get("status", {})
            if meta["uid"] != pod.uid or latest["spec"].get("nodeName"):
                return
            wanted = {"type": "PodScheduled", "status": "False", "reason": reason}
            wanted["message"] = message
            conditions = status.get("conditions") or ()
            earlier = next((each for each in conditions if each["type"] == "PodScheduled"), {})
            same_node = status.get("nominatedNodeName", "") == nominated
            if same_node and wanted.items() <= earlier.items():
                return
            if earlier.get("status") != "False":
                wanted["lastTransitionTime"] = format_time(time.time())
            change = {"conditions": [wanted], "nominatedNodeName": nominated or None}
            self._patch_status(pod, change, resourceVersion=meta["resourceVersion"])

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


@contextlib.contextmanager
def _unless(*harmless: int) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status not in harmless:
            raise
