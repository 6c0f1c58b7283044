"""What a scheduler writes: bindings, conditions, preemptions, and whatever its plugins ask."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any, Final

from restow._base.clock import format_time
from restow._cluster.pod import Pod
from restow._kube.client import MERGE_PATCH, Client, Wanted
from restow._kube.editing import pod_path
from restow._kube.errors import ApiError, TransportError

_TRIES: Final = 3
_JSON: Final = "application/json"
_STRATEGIC: Final = "application/strategic-merge-patch+json"


class ClusterWriter:
    """Writes from any thread. Each write names a pod's UID, to spare a newer pod of that name."""

    def __init__(self, client: Client, wanted: Wanted) -> None:
        self._client, self._wanted = client, wanted

    def request(self, method: str, path: str, body: Any = None) -> Any:
        """Send and return JSON as plain data. A PATCH is sent as a JSON merge patch."""
        media = MERGE_PATCH if method == "PATCH" else _JSON
        return self._client.decode(self._send(method, path, body, media), dict, path)

    def bind(self, pod: Pod, node: str) -> None:
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid},
            "target": {"kind": "Node", "name": node},
        }
        for tries_left in reversed(range(_TRIES)):
            try:
                self._send("POST", f"{pod_path(pod)}/binding", binding)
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
        """Set `PodScheduled` to False, unless the pod has been bound or says so already."""
        wanted = {"type": "PodScheduled", "status": "False", "reason": reason, "message": message}
        for tries_left in reversed(range(_TRIES)):
            with _unless(404, 409) if tries_left else _unless(404):
                latest = self.request("GET", pod_path(pod))
                meta = latest["metadata"]
                if meta["uid"] != uid or latest["spec"].get("nodeName"):
                    return
                if change := _status_change(latest.get("status", {}), wanted, nominated):
                    version = meta["resourceVersion"]
                    self._patch_status(pod, change, uid=uid, resourceVersion=version)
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
            self._send("DELETE", pod_path(victim), {"preconditions": {"uid": victim.uid}})

    def _is_on(self, pod: Pod, node: str) -> bool:
        with contextlib.suppress(ApiError, TransportError):
            latest = self.request("GET", pod_path(pod))
            return (latest["metadata"]["uid"], latest["spec"].get("nodeName")) == (pod.uid, node)
        return False

    def _patch_status(self, pod: Pod, status: dict[str, Any], **meta: str) -> None:
        body = {"metadata": {"uid": pod.uid, **meta}, "status": status}
        self._send("PATCH", f"{pod_path(pod)}/status", body, _STRATEGIC)

    def _send(self, method: str, path: str, body: Any, media: str = _JSON) -> bytes:
        return self._client.request(
            method, path, body=body, content_type=media, wanted=self._wanted
        )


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
        # If the pod was replaced, the server refuses the patch as an attempt to change a UID.
        gone = error.status == 422 and "metadata.uid" in error.message
        if (404 if gone else error.status) not in harmless:
            raise
