"""Read, modify and patch an object, and retry if someone else changes it meanwhile."""

from collections.abc import Callable
from typing import Any, Final, TypeVar
from urllib.parse import quote

import msgspec

from restow._cluster.pod import Pod
from restow._kube.client import MERGE_PATCH, Client, Wanted
from restow._kube.errors import ignoring

_MOST_CONFLICTS: Final = 8
# Short, since some edits are made in the grace period of a process that is being stopped.
_TIMEOUT_SECONDS: Final = 5.0

Patch = dict[str, dict[str, Any]]


class EditedMeta(msgspec.Struct, rename="camel"):
    name: str
    resource_version: str
    uid: str = ""
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: list[dict[str, Any]] = []


class Edited(msgspec.Struct):
    """An object to patch. Its lists keep every field, since a merge patch replaces a list whole."""

    metadata: EditedMeta


_E = TypeVar("_E", bound=Edited)


def pod_path(pod: Pod) -> str:
    return f"/api/v1/namespaces/{quote(pod.namespace, safe='')}/pods/{quote(pod.name, safe='')}"


def fetch(client: Client, path: str, wanted: Wanted) -> bytes | None:
    with ignoring(404):
        return client.request("GET", path, timeout=_TIMEOUT_SECONDS, attempts=2, wanted=wanted)
    return None


def edit(
    client: Client,
    path: str,
    into: type[_E],
    patch: Callable[[_E], Patch],
    wanted: Wanted,
    *,
    dry_run: bool = False,
) -> _E | None:
    """Apply `patch` and return the result, or None if the object is gone or needs no change."""
    for tries_left in reversed(range(_MOST_CONFLICTS)):
        found = fetch(client, path, wanted)
        if not found or not (body := patch(latest := client.decode(found, into, path))):
            return None
        # A patch replaces a whole list, so the version keeps it from undoing another's change.
        body.setdefault("metadata", {})["resourceVersion"] = latest.metadata.resource_version
        with ignoring(404, 409) if tries_left else ignoring(404):
            answer = client.request(
                "PATCH",
                path,
                query={"dryRun": "All"} if dry_run else None,
                body=body,
                content_type=MERGE_PATCH,
                timeout=_TIMEOUT_SECONDS,
                attempts=2,
                wanted=wanted,
            )
            return client.decode(answer, into, path)
    return None
