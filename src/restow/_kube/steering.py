"""The writes that steer a scheduler: our taints and cordons, and a waiting pod's toleration.

Each write changes only Restow's own entries, and leaves the rest of the object as it is.
"""

from collections.abc import Callable, Collection, Iterator
from typing import Any, Final
from urllib.parse import quote

import msgspec

from restow._base.errors import RestowError
from restow._cluster.kinds import KINDS
from restow._cluster.node import FENCE_ANNOTATION, FENCE_KEY
from restow._cluster.placement import STEERING_TAINT, Taint, Toleration
from restow._cluster.pod import Pod
from restow._kube.client import Client, Wanted, always
from restow._kube.editing import Edited, Patch, edit, pod_path
from restow._kube.errors import ApiError, NoPermissionError, explaining
from restow._kube.listing import list_pages
from restow._stored.fence import Fence

_NODES: Final = KINDS["Node"].path

_Entries = list[dict[str, Any]]
_Patching = Callable[["_Steered"], Patch]


class _SteeredSpec(msgspec.Struct):
    taints: _Entries | None = None
    tolerations: _Entries | None = None
    unschedulable: bool = False


class _Steered(Edited):
    """A node or a pod. Its methods return the patch that it needs, which may be empty."""

    spec: _SteeredSpec = msgspec.field(default_factory=_SteeredSpec)

    def steering(self, steered: bool) -> Patch:
        return self._tainting(STEERING_TAINT.key, STEERING_TAINT if steered else None)

    def fencing(self, fence: Fence | None) -> Patch:
        patch = self._tainting(FENCE_KEY, fence.taint if fence and fence.effect else None)
        annotation = fence.annotation if fence else None
        if annotation != self.metadata.annotations.get(FENCE_ANNOTATION):
            patch["metadata"] = {"annotations": {FENCE_ANNOTATION: annotation}}
        return patch

    def _tainting(self, key: str, taint: Taint | None) -> Patch:
        taints, wanted = self.spec.taints or [], [taint] if taint else []
        if [msgspec.convert(each, Taint) for each in taints if each.get("key") == key] == wanted:
            return {}
        others = [each for each in taints if each.get("key") != key]
        return {"spec": {"taints": others + [_entry(each) for each in wanted]}}


def _entry(value: Taint | Toleration) -> dict[str, Any]:
    return {key: it for key, it in msgspec.structs.asdict(value).items() if it}


def _nodes(client: Client, wanted: Wanted) -> Iterator[_Steered]:
    for page in list_pages(client, _NODES, wanted):
        yield from [client.decode(item, _Steered, _NODES) for item in page.items]


def list_steered(client: Client, wanted: Wanted = always) -> Iterator[str]:
    return (node.metadata.name for node in _nodes(client, wanted) if node.steering(False))


def set_steered(client: Client, name: str, steered: bool, wanted: Wanted = always) -> bool:
    """Add or remove the steering taint, and return whether the node changed."""
    return _edit_node(client, name, lambda node: node.steering(steered), wanted)


def set_fence(
    client: Client,
    name: str,
    fence: Fence | None,
    wanted: Wanted = always,
    *,
    replacing: Collection[str] | None = None,
) -> bool:
    """Write a node's fence, or lift it for None, and say whether that changed anything.

    With `replacing`, a node is left alone if its fence has none of those IDs: another process has
    raised it since the caller last saw the node.
    """

    def patch(node: _Steered) -> Patch:
        ids = [it.get("value") for it in node.spec.taints or () if it.get("key") == FENCE_KEY]
        is_unknown = replacing is not None and any(ids) and set(ids).isdisjoint(replacing)
        return {} if is_unknown else node.fencing(fence)

    return _edit_node(client, name, patch, wanted)


def cordon(client: Client, name: str, wanted: Wanted = always, *, closed: bool = True) -> bool:
    def patch(node: _Steered) -> Patch:
        return {} if node.spec.unschedulable == closed else {"spec": {"unschedulable": closed}}

    return _edit_node(client, name, patch, wanted, "cordon")


def lift_all(client: Client, wanted: Wanted = always) -> Iterator[str]:
    """Remove every fence and steering taint, and yield each node's name. Raise errors last."""
    marked = [it for it in _nodes(client, wanted) if it.steering(False) or it.fencing(None)]
    refusals = []
    for name in sorted({node.metadata.name for node in marked}):
        try:
            if set_fence(client, name, None, wanted) | set_steered(client, name, False, wanted):
                yield name
        except ApiError as error:
            refusals.append(str(error))
    if refusals:
        raise RestowError("\n".join(refusals))


def tolerate(client: Client, pod: Pod, toleration: Toleration, wanted: Wanted = always) -> bool:
    """Add a toleration to a pod, and return whether it changed. Kubernetes allows no removal."""

    def patch(latest: _Steered) -> Patch:
        own, entry = latest.spec.tolerations or [], _entry(toleration)
        needed = latest.metadata.uid == pod.uid and entry not in own
        return {"spec": {"tolerations": [*own, entry]}} if needed else {}

    refusal = f"no permission to add a toleration to {pod.key}; grant patch on pods"
    with explaining({403: NoPermissionError(refusal)}):
        return edit(client, pod_path(pod), _Steered, patch, wanted) is not None


def _edit_node(
    client: Client,
    name: str,
    patch: _Patching,
    wanted: Wanted,
    action: str = "change the taints of",
) -> bool:
    """Patch a node, and return whether it changed. A node that is gone is no error."""
    path = f"{_NODES}/{quote(name, safe='')}"
    refusal = f"no permission to {action} {name}; grant patch on nodes"
    with explaining({403: NoPermissionError(refusal)}):
        return edit(client, path, _Steered, patch, wanted) is not None
