"""Find the policy in whatever holds it: a ConfigMap, Helm values, a release, a rendered chart.

Every tool that deploys a chart has its own place for the values, so no list of places is kept.
The whole file is searched, and so is every string in it that looks like another file.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from restow._base.checker import given_twice
from restow._base.documents import MAX_BYTES, embedded_documents
from restow._base.nodes import Node, join_path
from restow._base.problems import Finding, InvalidFileError, Severity
from restow._policy import v1alpha1
from restow._policy.v1alpha2 import KIND, PolicyFile

_VALUES_KEY = "deschedulerPolicy"
_VERSION_KEY = "deschedulerPolicyAPIVersion"
_BODY_KEYS = {*PolicyFile.__struct_encode_fields__, "strategies"} - {"apiVersion", "kind"}
# Keys that only a policy has. A chart has a nodeSelector of its own, and may be called restow.
_OWN_KEYS = {*_BODY_KEYS, *v1alpha1.EVICTOR_SWITCHES} - {"nodeSelector", "restow"}
_FILE_KEY = re.compile(r"\.(ya?ml|json)$|^values(Content)?$|policy", re.IGNORECASE)
_SURE_SIGN = re.compile(r"[dD]eschedulerPolicy|descheduler/v1alpha")
_LIKELY_SIGN = re.compile(r"\b(profiles|strategies)\"?:")
# An Argo CD Application in a ConfigMap, with values that hold a string, is three deep.
_MAX_EMBEDDING = 4


@dataclass(frozen=True, slots=True)
class Found:
    """A policy's mapping, and what its envelope says about it."""

    node: Node
    where: str
    in_values: bool = False  # a chart supplies the header, so none is needed
    chart_version: Node | None = None
    notes: tuple[Finding, ...] = ()


def find_policy(documents: list[Node], file: str) -> Found:
    """The one policy in a file."""
    search = _Search(file)
    found = [
        policy
        for number, document in enumerate(documents, 1)
        for policy in search.walk(document, _title(document) or f"document {number}")
    ]
    if not found:
        found = [Found(each, "a fragment") for each in documents if _is_fragment(each)]
        found += search.fragments
    if len(found) == 1:
        return replace(found[0], notes=tuple(search.notes))
    if found:
        places = "; ".join(f"{each.where} on line {each.node.line}" for each in found[:10])
        message = f"has {len(found)} policies ({places}); keep one in the file"
    else:
        message = _why_none(documents)
    raise InvalidFileError(Finding(file, 0, "", message))


class _Search:
    def __init__(self, file: str) -> None:
        self.notes: list[Finding] = []
        self.fragments: list[Found] = []  # embedded files that count if there is nothing better
        self._file = file
        self._embedding = 0
        self._embedded_bytes = 0

    def walk(self, node: Node, where: str, path: str = "") -> Iterator[Found]:
        if _has_header(node) or _is_unmistakable(node):
            yield Found(node, f"{where}, {path}" if path else where)
            return
        if node.text.startswith(f"{_VALUES_KEY}."):
            message = "a parameter that overrides the values is not applied; use helm template"
            self._note(node, node.text, message)
        for index, item in enumerate(node.items):
            title = _title(item)
            yield from self.walk(item, title or where, "" if title else f"{path}[{index}]")
        for key, child in node.entries.items():
            below = join_path(path, key)
            if key == _VALUES_KEY:
                found = [*self._values(child, node.entries.get(_VERSION_KEY), f"{where}, {below}")]
            elif isinstance(child.value, str) and (path.endswith("data") or _FILE_KEY.search(key)):
                found = [*self._string(child, f"{where}, {below}")]
            elif key not in ("metadata", "status"):  # These hold stale copies.
                found = [*self.walk(child, where, below)]
            else:
                continue
            if found:
                self._check_holder(node, key, path)
            yield from found

    def _check_holder(self, holder: Node, key: str, path: str) -> None:
        """What was meant for the policy under `key`, and is lost before it is read."""
        child = holder.entries[key]
        if child.shadowed_line:
            self._note(child, join_path(path, key), given_twice(child))
        if key == _VALUES_KEY or isinstance(child.value, str):
            for stray in sorted(_OWN_KEYS & holder.entries.keys()):
                message = f"is outside the policy, and ignored; indent it under {key}"
                self._note(holder.entries[stray], join_path(path, stray), message)

    def _note(self, node: Node, key: str, message: str) -> None:
        self.notes.append(Finding(self._file, node.line, key, message, Severity.MISTAKE))

    def _values(self, node: Node, version: Node | None, where: str) -> Iterator[Found]:
        policies = self._parse(node) if isinstance(node.value, str) else [_without_nulls(node)]
        for policy in policies:
            if policy.value is not None:
                yield Found(policy, where, in_values=True, chart_version=version)

    def _string(self, node: Node, where: str) -> Iterator[Found]:
        is_sure = _SURE_SIGN.search(node.text)
        if self._embedding == _MAX_EMBEDDING or not (is_sure or _LIKELY_SIGN.search(node.text)):
            return
        try:
            documents = self._parse(node)
        except InvalidFileError:
            if is_sure or self._embedded_bytes > MAX_BYTES:
                raise
            return  # Another program's file, which need not be YAML.
        self.fragments += [Found(each, where) for each in documents if _is_fragment(each)]
        self._embedding += 1
        for document in documents:
            yield from self.walk(document, where)
        self._embedding -= 1

    def _parse(self, string: Node) -> list[Node]:
        # Aliases can repeat one string many times, and each may hold many aliases of its own.
        documents = embedded_documents(string, self._file)
        self._embedded_bytes += len(string.text) + sum(map(_size, documents))
        if self._embedded_bytes > MAX_BYTES:
            raise InvalidFileError(Finding(self._file, string.line, "", "too many embedded files"))
        return documents


def _size(node: Node) -> int:
    """About the bytes that the value would take if it were written out, aliases expanded."""
    return 16 + sum(map(_size, node.children()))


def _has_header(node: Node) -> bool:
    version = node.get("apiVersion").text
    is_reference = "name" in node.entries and not _BODY_KEYS & node.entries.keys()
    return not is_reference and (
        version.startswith("descheduler/") or node.get("kind").text == KIND
    )


def _is_fragment(root: Node) -> bool:
    """Whether a whole file, which holds no other policy, could be one with no header."""
    is_object = root.get("apiVersion").text or root.get("kind").text
    return not is_object and bool((_BODY_KEYS - {"nodeSelector"}) & root.entries.keys())


def _is_unmistakable(node: Node) -> bool:
    """Whether this can only be a policy's body, wherever it stands."""
    points = {key for each in node.get("profiles").items for key in each.get("plugins").entries}
    strategies = node.get("strategies").entries.keys()
    is_body = points & {"deschedule", "balance"} or strategies & v1alpha1.STRATEGIES
    return bool(is_body) and not node.get("apiVersion").text and not node.get(_VALUES_KEY).value


def _without_nulls(node: Node) -> Node:
    """To Helm, a null deletes the chart's default for that key."""
    if not node.entries:
        return node
    kept = {
        key: _without_nulls(each) for key, each in node.entries.items() if each.value is not None
    }
    return replace(node, value=kept)


def _title(node: Node) -> str:
    kind, name = node.get("kind").text, node.get("metadata", "name").text
    return f"{kind} {name}" if kind and name else ""


def _why_none(documents: list[Node]) -> str:
    kinds = sorted({document.get("kind").text for document in documents} - {""})
    if not documents:
        return "is empty"
    if "KubeDescheduler" in kinds:
        return "a KubeDescheduler is not a policy; use the ConfigMap that its operator writes"
    if {"HelmRelease", "Application", "HelmChart"} & set(kinds):
        return f"sets no {_VALUES_KEY}, so the chart's own applies; render it with helm template"
    seen = f" (it has {', '.join(kinds[:5])})" if kinds else ""
    return f"has no policy{seen}; expected kind: {KIND}, a ConfigMap of one, or {_VALUES_KEY}"
