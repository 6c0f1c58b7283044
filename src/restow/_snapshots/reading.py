"""Read dumps, in any of their forms, into one ClusterState."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path

import msgspec

from restow._base.clock import parse_time
from restow._base.errors import RestowError
from restow._base.phrases import quoted
from restow._base.textfile import STANDARD_INPUT, FilePath, display_name, expanded, read_chunks
from restow._cluster.kinds import KINDS, Kind, read_object
from restow._cluster.load.metrics_api import ObjectMetrics
from restow._cluster.node import Node
from restow._cluster.state import ClusterState, Unread
from restow._cluster.versions import DEFAULT_VERSION
from restow._snapshots import items
from restow._snapshots.completeness import PodCensus
from restow._snapshots.fitting import fit
from restow._snapshots.items import DumpError, DumpItem, Head, KindlessError, Unpacker
from restow._snapshots.json_reader import read_json
from restow._snapshots.templates import DIGESTED_KINDS, TemplateDigests, WholeWorkload
from restow._snapshots.writing import RECORD_KIND, RECORD_VERSION, STORED_KINDS, SnapshotRecord
from restow._stored.config_map import stored_in, stored_of

Tap = Callable[[Kind, bytes | memoryview], None]

# YAML's flow style opens with a bracket too, but doesn't quote its keys.
_JSON_START = re.compile(rb'[\s\[]*+(\{\s*+(["}/]|$)|[]/]|$)')
# Tools other than kubectl write null for a field that is left out, and 1.0 for a whole number.
_MENDABLE = re.compile("got `(null|float)`")
_START_BYTES = 200  # enough of a file to recognise its format
_VERSION = re.compile(r"v?(\d{1,4})\.(\d{1,4})")
_REDO = "use `restow snapshot`, or kubectl get with -o json"
# How files start that are given in place of a dump.
_OTHER_FILES = {
    rb"(NAMESPACE|NAME) +[A-Z]": f"it is kubectl's table; {_REDO}",
    rb"Name: +\S+\n\w+:  ": f"it is the output of kubectl describe; {_REDO}",
    rb"[a-z.]+/[\w.-]+\n": f"it is a list of names; {_REDO}",
    rb"```": "it is in a Markdown fence; remove that",
    rb"(?i:<!doctype html|<html)": "it is a web page; download the raw file",
    rb"version https://git-lfs": "it is a Git LFS pointer; run git lfs pull",
}
_MESSAGE = re.compile(
    rb"(Warning:|error:|Error from server|Unable to connect|The connection to|[EWI]\d{4} \d\d:).*"
)
_DUMP_NAME = re.compile(r"[^.].*\.(jsonl?|ya?ml)(\.gz)?", re.IGNORECASE)
# A file that can't be read and starts like this is a damaged dump, and not something else.
_DUMP_START = re.compile(
    rb'\bitems"?:|\bkind"?: *"?(%b)(List)?\b' % "|".join(STORED_KINDS).encode()
)
_NEEDED_NAMES = "|".join(f"{kind.name}|{kind.plural}" for kind in STORED_KINDS.values())
_NEEDED_PATH = re.compile(rf"\b(pvc?s|{_NEEDED_NAMES})\b", re.IGNORECASE)
_CLOSING_LINE = b"\nCluster info dumped to standard output"
_LOG_START = re.compile(rb"==== START(?<=\n==== START)( logs for container \S+ of pod \S+ ====)")
_LONGEST_MARK = 512  # with the longest names that a container, a namespace and a pod may have


@dataclass(frozen=True, slots=True)
class Snapshot:
    state: ClusterState
    taken_at: float | None  # known only of what `restow snapshot` wrote
    passed_over: list[str]  # the files of a folder that are no dumps


def read_snapshots(
    paths: Iterable[FilePath],
    progress: Callable[[int], None] | None = None,
    tap: Tap | None = None,
    *,
    digests: bool = False,
) -> Snapshot:
    """Read files and folders into one state. Where files overlap, the later one's object wins.

    `progress` gets the count of objects so far, and `tap` the JSON of each one that is kept.
    With `digests`, the state also gets its `TemplateDigests`.
    """
    collector, names = _Collector(tap, progress, digests), []
    for path in paths:
        names.append(display_name(path))
        in_folder = path != STANDARD_INPUT and os.path.isdir(expanded(path))  # noqa: PTH112
        for file in files_in(expanded(path)) if in_folder else [path]:
            _read_dump(file, collector, in_folder=in_folder)
    return collector.finish(", ".join(names))


def _read_dump(file: FilePath, collector: "_Collector", *, in_folder: bool) -> None:
    name, chunks = display_name(file), collector.reporting(read_chunks(file, items.FILE_BYTES))
    first = b""
    while len(first) < _START_BYTES and (chunk := next(chunks, b"")):
        first += chunk
    kept, unpacker = collector.kept, Unpacker(collector)
    try:
        _parse(
            first, filter(None, _without_logs(chain([first], chunks))), unpacker, collector.digests
        )
    except DumpError as error:
        # A support bundle lists some kinds without naming them, and then only the path tells.
        if isinstance(error, KindlessError):
            is_needed = bool(_NEEDED_PATH.search("/".join(Path(file).parts[-2:]).replace("-", "")))
        else:
            is_needed = bool(_DUMP_START.search(first, 0, 200))
        if in_folder and collector.kept == kept and not is_needed:
            collector.passed_over.append(name)
        elif instead := _what_it_is_instead(first):
            raise RestowError(f"{name}: not a Kubernetes dump: {instead}") from None
        else:
            raise RestowError(f"{name}{f':{error.line}' if error.line else ''}: {error}") from None


def _parse(start: bytes, chunks: Iterator[bytes], unpacker: Unpacker, whole: bool) -> None:
    try:
        if _JSON_START.match(start) and start.strip():
            read_json(chunks, unpacker)
        else:
            from restow._snapshots.yaml_reader import read_yaml

            read_yaml(chunks, unpacker, whole=whole)
    except RecursionError:
        raise DumpError(items.TOO_DEEP) from None
    if unpacker.is_empty:
        raise DumpError("empty; the command that wrote it may have failed")


def _what_it_is_instead(start: bytes) -> str | None:
    """Recognise a file that is often given in place of a dump, such as kubectl's table."""
    start = start.lstrip()
    if message := _MESSAGE.match(start):
        line = quoted(message[0].decode(errors="replace"))
        return f"it starts with the message {line}; make it again without standard error (2>&1)"
    return next((what for form, what in _OTHER_FILES.items() if re.match(form, start)), None)


class _Collector:
    def __init__(
        self, tap: Tap | None, progress: Callable[[int], None] | None, digests: bool
    ) -> None:
        self.count = self.kept = 0
        self.passed_over: list[str] = []
        self._tap, self._progress, self.digests = tap, progress, digests
        self._saved_digests: dict[str, str] = {}  # from the record of the snapshot being read
        self._state = ClusterState()
        self._census = PodCensus()
        self._read: set[str] = set()
        self._forbidden: set[str] = set()
        self._unfinished: set[str] = set()
        self._taken_at: float | None = None
        self._version: tuple[int, int] | None = None

    def reporting(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            yield chunk
            if self._progress:
                self._progress(self.count)

    def take(self, head: Head, item: DumpItem) -> None:
        self.count += 1
        try:
            self._take(head, item)
        except RestowError as error:
            raise DumpError(str(error)) from None

    def _take(self, head: Head, item: DumpItem) -> None:
        self._census.note(head, item)
        if kind := _stored_kind(head.api_version, head.kind):
            self._read.add(kind.name)
            self.kept += 1
            raw = item.json(kind.wire_type)
            found = read_object(kind, msgspec.Raw(raw))
            if _MENDABLE.search(getattr(found, "problem", "")):
                mended = fit(msgspec.json.decode(raw), kind.wire_type)
                found = read_object(kind, msgspec.json.encode(mended))
            if isinstance(found, ObjectMetrics):
                found.add_to(self._state.loads.dumped_under(found.source))
            else:
                self._state.put(kind.name, found)
            if self._tap:
                self._tap(kind, raw)
            if self.digests and kind.name in DIGESTED_KINDS:
                whole = item.json(WholeWorkload)
                self._state.attached(TemplateDigests).note(kind.name, whole, self._saved_digests)
        elif head.kind == "ConfigMap":
            self._state.attach(stored_in(bytes(item.json(dict))) or stored_of(self._state))
        elif head.kind == RECORD_KIND and head.api_version.startswith("restow/"):
            self._take_record(head, item)

    def listed(self, head: Head) -> None:
        if kind := _stored_kind(head.api_version, head.kind):
            self._read.add(kind.name)
            (self._unfinished.add if head.continues else self._unfinished.discard)(kind.name)

    def finish(self, names: str) -> Snapshot:
        state = self._state
        if self._unfinished:
            kinds = " and ".join(sorted(self._unfinished))
            raise RestowError(
                f"{names}: {items.CUT_SHORT}: the {kinds} list is one page of several "
                "(it has metadata.continue); add the later pages, or dump with kubectl"
            )
        if not state.keys("Node"):
            raise RestowError(
                f"{names}: no nodes; make the dump with `restow snapshot`, "
                "or with at least `kubectl get nodes,pods -A -o json`"
            )
        for name in KINDS:
            if name not in self._read:
                state.unread[name] = Unread.FORBIDDEN if name in self._forbidden else Unread.ABSENT
        # No kubelet may be newer than the control plane, so the newest one is the best guess.
        kubelets = {_parse_version(node.kubelet_version) for node in state.all("Node", Node)}
        state.version = self._version or max(filter(None, kubelets), default=DEFAULT_VERSION)
        if self._taken_at is None:  # `restow snapshot` lists every namespace.
            state.incomplete = self._census.what_is_missing(state)
        return Snapshot(state, self._taken_at, self.passed_over)

    def _take_record(self, head: Head, item: DumpItem) -> None:
        if head.api_version != RECORD_VERSION:
            raise DumpError(f"a snapshot of format {head.api_version} needs a newer Restow")
        try:
            written = item.json(SnapshotRecord)
            found = msgspec.json.decode(written, type=SnapshotRecord)
            taken_at = parse_time(found.taken_at)
        except ValueError as error:
            raise DumpError(f"the snapshot's own record is damaged: {error}") from None
        self._state.incomplete = found.incomplete or self._state.incomplete
        self._saved_digests = found.template_digests
        self._read.update(found.read)
        self._forbidden.update(found.forbidden)
        if self._taken_at is None or taken_at >= self._taken_at:
            self._taken_at, self._version = taken_at, _parse_version(found.kubernetes_version)


def _parse_version(text: str) -> tuple[int, int] | None:
    found = _VERSION.match(text)
    return (int(found[1]), int(found[2])) if found else None


@lru_cache(maxsize=256)
def _stored_kind(api_version: str, name: str) -> Kind | None:
    """Look up a kind that Restow reads. A custom kind of the same name gives None."""
    if kind := STORED_KINDS.get(name):
        same_group = api_version.rpartition("/")[0] == kind.api_version.rpartition("/")[0]
        return kind if same_group or not api_version else None
    # Other kinds are passed over, so a slip in an edited dump would lose an object unseen.
    letters = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name))).lower()
    known = [RECORD_KIND] if api_version == RECORD_VERSION else STORED_KINDS
    if meant := next((each for each in known if each.lower() == letters and each != name), None):
        raise DumpError(f'"{name}" is not a kind; write {meant}')
    return None


def files_in(folder: Path) -> list[Path]:
    """List a folder's JSON and YAML files at any depth, sorted by path."""

    def refuse(error: OSError) -> None:
        raise RestowError(f"{error.filename}: {str(error.strerror).lower()}")

    files = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += [Path(parent, name) for name in names if _DUMP_NAME.fullmatch(name)]
    if not files:
        raise RestowError(f"{folder}: the folder has no .json or .yaml file")
    return sorted(files)


def _without_logs(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Blank the logs and the last line of `kubectl cluster-info dump`. A piece may be empty."""
    text = end = b""
    for chunk in chunks:
        text += chunk
        while True:
            if end and end in text:
                log, _, text = text.partition(end)
                yield b"\n" * log.count(b"\n")
                end = b""
            elif not end and (start := _LOG_START.search(text)):
                yield text[: start.start()]
                text, end = text[start.end() :], b"==== END" + start[1]
            else:
                break
        # Hold back the tail, where a START or END marker may be split. END may be in mid-line.
        if end:
            yield b"\n" * text[:-_LONGEST_MARK].count(b"\n")
            text = text[-_LONGEST_MARK:]
        else:
            whole = at if (at := text.rfind(b"\n", -_LONGEST_MARK)) >= 0 else len(text)
            yield text[:whole].replace(_CLOSING_LINE, b"\n")
            text = text[whole:]
    if end:
        raise DumpError(f"{items.CUT_SHORT}: it ends inside a container's log")
    yield text.replace(_CLOSING_LINE, b"\n")
