"""List namespace by namespace, for a role such as a team's that can't list the whole cluster."""

from collections.abc import Collection
from urllib.parse import quote

from restow._cluster.kinds import KINDS, Kind, read_object
from restow._cluster.records import Record
from restow._cluster.state import ClusterState, Unread
from restow._kube.client import Client
from restow._kube.errors import ApiError
from restow._kube.listing import list_pages, server_version


def load_namespaces(
    client: Client, namespaces: Collection[str]
) -> tuple[ClusterState, tuple[str, ...]]:
    """Return the state and the namespaces of its pods, or () if it has the pods of all.

    Without `namespaces`, try every namespace that can be listed, or else this pod's own.
    """
    state = ClusterState()
    state.version = server_version(client)
    listed = None if namespaces else _list(client, KINDS["Namespace"])
    tried = (
        sorted(namespaces) or [it.name for it in listed or ()] or [client.namespace or "default"]
    )
    readable: tuple[str, ...] = ()
    for kind in sorted(KINDS.values(), key=lambda kind: kind.name != "Pod"):
        records = _list(client, kind)
        if records is None and kind.namespaced:
            parts = {name: _list(client, kind, name) for name in readable or tried}
            if kind.name == "Pod":
                readable = tuple(name for name, part in parts.items() if part is not None)
            if readable and all(parts[name] is not None for name in readable):
                records = [each for name in readable for each in parts[name] or ()]
        if records is None:
            state.unread[kind.name] = Unread.FORBIDDEN
        for record in records or ():
            state.put(kind.name, record)
    return state, readable


def _list(client: Client, kind: Kind, namespace: str = "") -> list[Record] | None:
    """List a kind, or return None if the role forbids that."""
    root, _, plural = kind.path.rpartition("/")
    path = f"{root}/namespaces/{quote(namespace, safe='')}/{plural}" if namespace else kind.path
    records: list[Record] = []
    try:
        for page in list_pages(client, path):
            if page.first:
                records.clear()
            records += [read_object(kind, it) for it in page.items]
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return None if error.status == 403 else []
    return records
