"""Write a snapshot: a v1 List that holds the fields that Restow reads, and no others.

The allow-list is the wire types themselves. So a snapshot can neither leak a field that nothing
reads nor lack one that something does.
"""

import zlib
from collections.abc import Iterator
from typing import IO, Any

import msgspec

from restow._base.clock import format_time
from restow._cluster.kinds import KINDS, Kind
from restow._cluster.load.metrics_api import NODE_METRICS, POD_METRICS
from restow._cluster.state import ClusterState, Unread
from restow._config.documents import as_yaml
from restow._snapshots.fitting import fit
from restow._snapshots.templates import TemplateDigests
from restow._stored.config_map import config_map, journal_of, stored_of
from restow._stored.journal import Journal

# What every cycle lists, and what `restow snapshot` saves besides where the server has it.
STORED_KINDS = KINDS | {kind.name: kind for kind in (NODE_METRICS, POD_METRICS)}
RECORD_VERSION, RECORD_KIND = "restow/v1", "Snapshot"
_BATCH_OBJECTS = 200


class SnapshotRecord(msgspec.Struct, rename="camel", kw_only=True):
    """When a snapshot was taken, and what could be read.

    Fields may be added within one API version, so a reader passes over those it doesn't know.
    """

    api_version: str = RECORD_VERSION
    kind: str = RECORD_KIND
    metadata: dict[str, str] = msgspec.field(default_factory=lambda: {"name": "snapshot"})
    taken_at: str
    kubernetes_version: str = ""
    read: list[str] = []
    forbidden: list[str] = []
    incomplete: str | msgspec.UnsetType = msgspec.UNSET  # of a copy of a dump that lacks pods
    template_digests: dict[str, str] = {}


class SnapshotWriter:
    """Holds objects compressed until all are in, so that a failure leaves no half of a file.

    A temporary file would not do: in a pod, the file system may be read-only.
    """

    def __init__(self) -> None:
        self._batches: dict[str, list[bytes]] = {}
        self._pending: dict[str, list[bytes]] = {}

    def add(self, kind: Kind, raw: bytes | memoryview | msgspec.Raw) -> None:
        pending = self._pending.setdefault(kind.name, [])
        pending.append(_allowed_fields(kind, raw))
        if len(pending) == _BATCH_OBJECTS:
            self._batches.setdefault(kind.name, []).append(zlib.compress(b"\n".join(pending), 1))
            pending.clear()

    def forget(self, kind: Kind) -> None:
        self._batches.pop(kind.name, None)
        self._pending.pop(kind.name, None)

    def write(self, out: IO[bytes], about: ClusterState, taken_at: float, *, yaml: bool) -> None:
        """Write the snapshot. `about` gives what its record says, and the journal."""
        record = SnapshotRecord(
            taken_at=format_time(taken_at),
            kubernetes_version="{}.{}".format(*about.version),
            read=[name for name in KINDS if name not in about.unread],
            forbidden=[name for name in KINDS if about.unread.get(name) is Unread.FORBIDDEN],
            incomplete=about.incomplete or msgspec.UNSET,
            template_digests=dict(sorted(about.attached(TemplateDigests).items())),
        )
        own: list[Any] = [record]
        if stored_of(about).backoffs or stored_of(about).rolls or journal_of(about) != Journal():
            own.append(config_map(stored_of(about).data()))
        batches = self._all_batches(list(map(msgspec.json.encode, own)))
        if yaml:
            out.write(b"apiVersion: v1\nitems:\n")
            for batch in batches:
                out.write(as_yaml(list(map(msgspec.json.decode, batch))).encode())
            # Last, as kubectl has it, so that a reader can tell a whole file from a cut one.
            out.write(b"kind: List\n")
        else:
            out.write(b'{"apiVersion":"v1","kind":"List","items":[\n' + b",\n".join(next(batches)))
            out.writelines(b",\n" + b",\n".join(batch) for batch in batches)
            out.write(b"\n]}\n")

    def _all_batches(self, first: list[bytes]) -> Iterator[list[bytes]]:
        yield first
        for name, pending in self._pending.items():
            for batch in self._batches.get(name, ()):
                yield zlib.decompress(batch).split(b"\n")
            if pending:
                yield pending


def _allowed_fields(kind: Kind, raw: bytes | memoryview | msgspec.Raw) -> bytes:
    try:
        fields = msgspec.json.decode(raw, type=kind.wire_type)
    except msgspec.ValidationError:
        # A bug report needs the object that the model can't understand most of all.
        fields = fit(msgspec.json.decode(raw), kind.wire_type)
    head = f'{{"apiVersion":"{kind.api_version}","kind":"{kind.name}",'
    return head.encode() + msgspec.json.encode(fields)[1:]
