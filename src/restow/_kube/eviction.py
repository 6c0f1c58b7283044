"""Ask for one pod's eviction, and say exactly what became of the request."""

import enum
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Final, NamedTuple

from restow._cluster import neighbours
from restow._cluster.pod import Pod
from restow._kube.client import Client, Wanted, always
from restow._kube.errors import ApiError, NoPermissionError, TransportError, ignoring

NO_RIGHT_TO_EVICT: Final = "no permission to evict; grant create on pods/eviction in a ClusterRole"

# A stop waits for the eviction in flight, and the kubelet waits 30 s for a stop.
_TIMEOUT_SECONDS: Final = 15.0


class Outcome(enum.Enum):
    EVICTED = enum.auto()
    RELEASED = enum.auto()  # It serves on while its replacement starts.
    BACKGROUND = enum.auto()  # A webhook took the request, and will move the pod by itself.
    GONE = enum.auto()  # No pod has this name and UID any more.
    BUDGET = enum.auto()  # A disruption budget refused, or the pod has two.
    WEBHOOK = enum.auto()  # A webhook refused or failed, and may have acted first.
    REFUSED = enum.auto()  # An admission policy refused this pod.
    WOULD_SHUT_DOWN = enum.auto()  # A dry run shows that no webhook would migrate this VM.
    FORBIDDEN = enum.auto()  # We may not evict.
    UNAVAILABLE = enum.auto()  # The server did not take the request.
    UNKNOWN = enum.auto()  # The pod may or may not have been evicted.


class Answer(NamedTuple):
    outcome: Outcome
    message: str = ""


def evict(
    client: Client,
    namespace: str,
    name: str,
    uid: str,
    *,
    version: str = "",
    grace_seconds: int | None = None,
    annotations: Mapping[str, str] | None = None,
    wanted: Wanted = always,
    dry_run: bool = False,
) -> Answer:
    """Evict a pod. The UID keeps the request from hitting a newer pod of the same name."""
    options: dict[str, Any] = {"preconditions": {"uid": uid}}
    if version:
        options["preconditions"]["resourceVersion"] = version
    if grace_seconds is not None:
        options["gracePeriodSeconds"] = grace_seconds
    body = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": namespace, "name": name, "annotations": annotations or {}},
        "deleteOptions": options,
    }
    path = f"/api/v1/namespaces/{namespace}/pods/{name}/eviction"
    timeout = min(client.timeout, _TIMEOUT_SECONDS)
    # A webhook is told of a dry run only if it is in the query, and not if it is in the body.
    query = {"dryRun": "All"} if dry_run else None
    try:
        client.request("POST", path, query=query, body=body, timeout=timeout, wanted=wanted)
    except TransportError as error:
        return Answer(Outcome.UNKNOWN if error.sent else Outcome.UNAVAILABLE, str(error))
    except ApiError as error:
        message = " ".join([error.message, *error.causes.values()]).strip()
        return Answer(_outcome_of(error), message or str(error))
    return Answer(Outcome.EVICTED)


def check_right_to_evict(client: Client, pods: Iterable[Pod], wanted: Wanted) -> bool:
    """Return whether the right is cluster-wide, and raise if it covers none of these pods."""
    allowed = partial(client.allows, "create", "pods", subresource="eviction", wanted=wanted)
    everywhere = True
    with ignoring(403):  # We may not even ask, so the first eviction will tell.
        everywhere = allowed()
    if not everywhere and not any(allowed(namespace=it) for it in {pod.namespace for pod in pods}):
        raise NoPermissionError(NO_RIGHT_TO_EVICT)
    return everywhere


def _outcome_of(error: ApiError) -> Outcome:
    message = error.message
    if any(words in message for words in neighbours.ANY.promises):
        return Outcome.BACKGROUND
    # A webhook chooses its own status, so only the text tells it from the server.
    if "admission webhook" in message or "failed calling webhook" in message:
        return Outcome.WEBHOOK
    budget_words = ("disruption budget", "poddisruptionbudget")
    if "DisruptionBudget" in error.causes or any(word in message.lower() for word in budget_words):
        return Outcome.BUDGET
    if error.status == 404 or (error.status == 409 and "UID" in message):
        return Outcome.GONE
    if error.status == 403 and 'cannot create resource "pods/eviction"' in message:
        return Outcome.FORBIDDEN
    if error.status in (401, 429):
        return Outcome.UNAVAILABLE
    return Outcome.UNKNOWN if error.status >= 500 else Outcome.REFUSED
