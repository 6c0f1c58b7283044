"""Read manifests from files, folders and standard input, as `kubectl apply -f` takes them.

Only the kinds that bear on where pods run are kept. The others are counted and dropped at once,
so a Secret is never held, and no message can quote one.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from unicodedata import normalize

from restow._base.errors import RestowError
from restow._base.phrases import closest, quoted
from restow._base.textfile import (
    MEBIBYTE,
    STANDARD_INPUT,
    FilePath,
    display_name,
    expanded,
    read_text,
)
from restow._cluster.kinds import KINDS
from restow._config.documents import parse_documents
from restow._config.located import Located
from restow._config.problems import Finding, InvalidFileError
from restow._snapshots.reading import files_in

AUTOSCALER = "HorizontalPodAutoscaler"
# These kinds are passed over: no team applies the first three, and the last places no pod.
_PASSED_OVER = ("Node", "CSINode", "VolumeAttachment", "NetworkPolicy")
_VERSIONS = {name: kind.api_version for name, kind in KINDS.items() if name not in _PASSED_OVER}
_VERSIONS["DaemonSet"] = "apps/v1"
_MOST_BYTES = 64 * MEBIBYTE
_SEPARATOR = re.compile(r"^(?=---(?:\s|$))", re.MULTILINE)
_SECRET = re.compile(r"""\bkind["']?\s*:\s*["']?Secret""")


@dataclass(frozen=True)
class Manifest:
    kind: str
    namespace: str  # empty for a kind that has none
    name: str
    file: str
    tree: Located

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.kind}/{self.name}".removeprefix("/")

    @cached_property
    def body(self) -> dict[str, Any]:
        """The object as the API server would store it: with no status, and no null."""
        body: dict[str, Any] = without_nulls(self.tree.plain())
        given = {
            key: to for key, to in body["metadata"].items() if key in ("labels", "annotations")
        }
        body.pop("status", None)
        return body | {"metadata": given | {"name": self.name, "namespace": self.namespace}}

    def fault(self, path: str, message: str) -> Finding:
        return Finding(self.file, self.tree.find(path).line, path, message)


@dataclass
class Manifests:
    objects: dict[str, Manifest] = field(default_factory=dict)  # by key; a later one wins
    passed_over: Counter[str] = field(default_factory=Counter)  # by kind
    repeats: list[str] = field(default_factory=list)  # a sentence for each object given twice

    def __iter__(self) -> Iterator[Manifest]:
        return iter(self.objects.values())


def read_manifests(paths: Iterable[FilePath], namespace: str | None = None) -> Manifests:
    """Read every path. A manifest that names no namespace is for `namespace`, or for `default`."""
    manifests = Manifests()
    for path in paths:
        is_folder = path != STANDARD_INPUT and expanded(path).is_dir()
        found = 0
        for file in files_in(expanded(path)) if is_folder else [path]:
            for tree in _objects(read_text(file, _MOST_BYTES), display_name(file)):
                _add(manifests, tree, display_name(file), namespace or "default")
                found += 1
        # In a pipeline, a renderer that failed must not look like a change that does no harm.
        if not found:
            cause = "the command that wrote it may have failed"
            raise RestowError(f"{display_name(path)}: holds no manifest; {cause}")
    return manifests


def _objects(text: str, file: str) -> Iterator[Located]:
    """Yield each object. Documents are parsed singly, or a chart's CRDs could exceed the limits."""
    line = 1
    for document in _SEPARATOR.split(text):
        try:
            trees = parse_documents(document, file, line)
        except InvalidFileError as error:
            if not _SECRET.search(document):
                raise
            # The parser's own words can quote a value, such as a password that starts with *.
            fault = Finding(file, error.findings[0].line, "", "a Secret is not valid YAML")
            raise InvalidFileError(fault) from None
        for tree in trees:
            is_list = tree.get("kind").text.endswith("List") and "items" in tree.entries
            yield from tree.get("items").items if is_list else [tree]
        line += document.count("\n")


def _add(manifests: Manifests, tree: Located, file: str, namespace: str) -> None:
    def refuse(path: str, message: str) -> InvalidFileError:
        return InvalidFileError(Finding(file, tree.find(path).line, path, message))

    kind, version = tree.get("kind").text, tree.get("apiVersion").text
    if kind == "Kustomization" and version.startswith("kustomize.config.k8s.io/"):
        raise refuse("kind", "render a kustomization first: kubectl kustomize DIR")
    if not (kind and version):
        hint = "render a chart or a kustomization first, with helm template or kubectl kustomize"
        raise refuse("apiVersion" if kind else "kind", f"is required in a manifest; {hint}")
    if fault := _fault_of_kind(kind, version):
        raise refuse(*fault)
    if _VERSIONS.get(kind) != version and not (kind == AUTOSCALER and version == "autoscaling/v1"):
        manifests.passed_over[kind] += 1
        return
    meta = tree.get("metadata")
    if not (name := meta.get("name").text or meta.get("generateName").text.rstrip("-")):
        raise refuse("metadata.name", "is required")
    namespaced = kind not in KINDS or KINDS[kind].namespaced
    manifest = Manifest(
        kind, (meta.get("namespace").text or namespace) * namespaced, name, file, tree
    )
    if earlier := manifests.objects.get(manifest.key):
        places = f"{earlier.file}:{earlier.tree.line} and {file}:{tree.line}"
        manifests.repeats.append(f"{manifest.key} is given in {places}; the later one counts")
    manifests.objects[manifest.key] = manifest


def _fault_of_kind(kind: str, version: str) -> tuple[str, str] | None:
    """Find a typo in `kind` or `apiVersion` by which a workload would be silently passed over."""
    group = version.rpartition("/")[0]
    if "." in group or (kind == AUTOSCALER and version == "autoscaling/v1"):
        return None  # a custom resource, or a group that serves several versions
    if kind in _VERSIONS and version != _VERSIONS[kind]:
        return "apiVersion", f"{quoted(version)} serves no {kind}; write {_VERSIONS[kind]}"
    # The group apps has nothing but workloads, so there a looser match is safe.
    likeness = 0.5 if group == "apps" and kind != "ControllerRevision" else 0.85
    if kind not in _VERSIONS and (meant := closest(normalize("NFKC", kind), _VERSIONS, likeness)):
        return "kind", f"{quoted(kind)} is not a kind; did you mean {meant}?"
    return None


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return [without_nulls(each) for each in value if each is not None]
    return value
