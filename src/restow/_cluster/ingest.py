"""One object's JSON in, one slim record out. A strange object is flagged; it ends nothing."""

from functools import cache
from typing import Any

import msgspec

from restow._base.errors import RestowError
from restow._cluster import wire
from restow._cluster.kinds import Kind
from restow._cluster.node import Node
from restow._cluster.pod import Pod
from restow._cluster.records import Record, Unreadable
from restow._cluster.shape import read_shape


@cache
def _decoder(wire_type: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(wire_type)


def read_object(kind: Kind, raw: bytes | msgspec.Raw) -> Record:
    """The record keeps no reference to `raw`. Safe to call from any thread.

    Only an object without a name, or bytes that are not JSON, raise a RestowError.
    """
    try:
        return kind.read(_decoder(kind.wire_type).decode(raw))
    except (ValueError, OverflowError) as error:
        return _flagged(kind, raw, str(error))


def _flagged(kind: Kind, raw: bytes | msgspec.Raw, problem: str) -> Record:
    try:
        written = msgspec.json.decode(raw)
    except ValueError as error:
        raise RestowError(f"a {kind.name} is not valid JSON: {error}") from None
    name = _text(written, "metadata", "name")
    if not name:
        raise RestowError(f"a {kind.name} has no metadata.name")
    namespace = (_text(written, "metadata", "namespace") or "default") if kind.namespaced else ""
    if kind.name == "Node":
        return Node(name=name, ready=False, problem=problem)
    if kind.name != "Pod":
        return Unreadable(namespace, name, problem)
    spec = wire.PodSpec(scheduler_name=_text(written, "spec", "schedulerName"))
    shape = read_shape(spec, namespace)
    return Pod(
        name=name,
        uid=_text(written, "metadata", "uid"),
        shape=shape,
        footprint=shape.footprint,
        node=_text(written, "spec", "nodeName"),
        phase=_text(written, "status", "phase") or "Unknown",
        problem=problem,
    )


def _text(written: Any, *path: str) -> str:
    for key in path:
        written = written.get(key) if isinstance(written, dict) else None
    return written if isinstance(written, str) else ""
