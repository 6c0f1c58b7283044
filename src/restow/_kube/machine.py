"""Fetch the identity and heartbeat of the machine behind a node, which the state doesn't hold."""

from typing import NamedTuple
from urllib.parse import quote

import msgspec
from msgspec import field

from restow._cluster.kinds import KINDS
from restow._kube.client import Client, Wanted
from restow._kube.editing import Edited, fetch
from restow._kube.errors import ignoring

_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"


class Machine(NamedTuple):
    uid: str
    provider_id: str
    boot_id: str
    ready: bool


class _Spec(msgspec.Struct):
    provider_id: str = field(default="", name="providerID")
    renew_time: str | None = field(default=None, name="renewTime")


class _Info(msgspec.Struct):
    boot_id: str = field(default="", name="bootID")


class _Condition(msgspec.Struct):
    type: str = ""
    status: str = ""


class _Status(msgspec.Struct, rename="camel"):
    node_info: _Info = field(default_factory=_Info)
    conditions: list[_Condition] | None = None


class _NodeOrLease(Edited):
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


def read_machine(client: Client, name: str, wanted: Wanted) -> Machine | None:
    if (node := _read(client, KINDS["Node"].path, name, wanted)) is None:
        return None
    ready = _Condition("Ready", "True") in (node.status.conditions or ())
    return Machine(node.metadata.uid, node.spec.provider_id, node.status.node_info.boot_id, ready)


def lease_renewal(client: Client, name: str, wanted: Wanted) -> str | None:
    """Return when the kubelet last renewed the node's Lease, by its own clock, if that is known."""
    with ignoring(403):
        lease = _read(client, _LEASES, name, wanted)
        return lease.spec.renew_time if lease else None
    return None


def _read(client: Client, collection: str, name: str, wanted: Wanted) -> _NodeOrLease | None:
    found = fetch(client, path := f"{collection}/{quote(name, safe='')}", wanted)
    return client.decode(found, _NodeOrLease, path) if found else None
