"""Find the policy in whatever holds it: a ConfigMap, Helm values, a release, a rendered chart.

Every tool that deploys a chart has its own place for the values, so no list of places is kept.
The whole file is searched, and so is every string in it that looks like another file.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from restow._config.checker import given_twice
from restow._config.documents import STALE_KEYS, EmbeddedFiles
from restow._config.located import Located, join_path
from restow._config.problems import Finding, InvalidFileError, Severity
from restow._policy import v1alpha1
from restow._policy.parameters import Parameter, parameters_of
from restow._policy.v1alpha2 import KIND, PolicyFile

_VALUES_KEY = "deschedulerPolicy"
_VERSION_KEY = "deschedulerPolicyAPIVersion"
_INLINE_VALUES = ("valuesObject", "values", "valuesContent")
_OTHER_VALUES = ("valuesFrom", "valueFiles", "valuesFiles")
_FILE_KEY = re.compile(r"\.(ya?ml|json)$|^(values(Content)?|patch)$|policy", re.IGNORECASE)
_POLICY_PATH = re.compile(rf"(^|[./]){_VALUES_KEY}(APIVersion)?($|[./\[])")
_INSIDE_POLICY = re.compile(rf"([\w./-]{{0,200}}[./])?{_VALUES_KEY}[./](?!\S*(ya?ml|json)$)\S+")
_SURE_POLICY = re.compile(r"[dD]eschedulerPolicy|descheduler/v1alpha")
_LIKELY_POLICY = re.compile(r"\b(profiles|strategies)\"?:")
_HEADER = re.compile(rf'\bkind"?: *"?{KIND}\b')
_MAX_PARAMETERS = 1000
_NOT_APPLIED = (
    "this override is not applied; pipe in the output of helm template or kustomize build"
)
_BODY_KEYS = {*PolicyFile.__struct_encode_fields__, "strategies"} - {"apiVersion", "kind"}
# Keys that only a policy has. A chart has a nodeSelector of its own, and may be called restow.
_OWN_KEYS = {*_BODY_KEYS, *v1alpha1.EVICTOR_SWITCHES} - {"nodeSelector", "restow"}


@dataclass(frozen=True, slots=True)
class Found:
    """A policy's mapping, and what its envelope says about it."""

    node: Located
    where: str
    in_values: bool = False  # a chart supplies the header, so none is needed
    chart_version: Located | None = None
    notes: tuple[Finding, ...] = ()


def find_policy(documents: list[Located], file: str) -> Found:
    search = _Search(file)
    found = [
        policy
        for number, document in enumerate(documents, 1)
        for policy in search.walk(document, _title(document) or f"document {number}")
    ]
    # `deschedulerPolicy: {}` is how a chart is told that the ConfigMap comes from elsewhere.
    found = [each for each in found if each.node.value != {}] or found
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
    raise InvalidFileError(Finding(file, 0, "", message), *search.notes)


class _Search:
    def __init__(self, file: str) -> None:
        self.notes: list[Finding] = []
        self.fragments: list[Found] = []  # embedded files that count if there is nothing better
        self._file = file
        self._files = EmbeddedFiles(file)

    def walk(self, node: Located, where: str, path: str = "") -> Iterator[Found]:
        if _has_header(node) or _is_unmistakable(node):
            yield Found(node, f"{where}, {path}" if path else where)
            return
        if path.endswith("helm") or "valuesContent" in node.entries or node.get("set").entries:
            node = self._release(node, path)
        elif "op" in node.entries:
            node = _patched(node)
        if _INSIDE_POLICY.fullmatch(node.text):
            self._note(node, node.text, _NOT_APPLIED)
        if isinstance(node.value, str):
            yield from self._string(node, f"{where}, {path}", is_file=False)
        for index, item in enumerate(node.items):
            if isinstance(item.value, str) and path.endswith(("literals", "patchesStrategicMerge")):
                yield from self._string(item, f"{where}, {path}[{index}]")
            else:
                title = _title(item)
                yield from self.walk(item, title or where, "" if title else f"{path}[{index}]")
        yield from self._entries(node, where, path)

    def _entries(self, node: Located, where: str, path: str) -> Iterator[Found]:
        for key, child in node.entries.items():
            below = join_path(path, key)
            if _INSIDE_POLICY.fullmatch(key):
                self._note(child, below, "is ignored; in a file, nest the keys that the dots join")
            if key == _VALUES_KEY:
                found = [*self._values(child, node.entries.get(_VERSION_KEY), f"{where}, {below}")]
            elif isinstance(child.value, str) and (path.endswith("data") or _FILE_KEY.search(key)):
                found = [*self._string(child, f"{where}, {below}")]
            elif key not in STALE_KEYS:
                found = [*self.walk(child, where, below)]
            else:
                continue
            if found or key == _VALUES_KEY:
                self._check_holder(node, key, path)
            yield from found

    def _release(self, release: Located, path: str) -> Located:
        """Reduce an Argo CD or k3s release to the values that its tool would hand to Helm."""
        entries = dict(release.entries)
        given = [key for key in _INLINE_VALUES if release.get(key).value is not None]
        key = given[0] if given else "values"
        if key == "valuesObject" and self._mentions_policy(release.get("values")):
            place = join_path(path, "values")
            message = "is ignored, because Argo CD takes valuesObject in its place; keep one"
            if self._mentions_policy(entries[key]):
                self._note(entries.pop("values"), place, message, Severity.ADVICE)
            else:
                key = "values"
                self._note(entries[key], place, message)
        parameters = [each for each in parameters_of(release) if _POLICY_PATH.search(each.name)]
        if parameters:
            entries[key] = self._overridden(release.get(key), parameters)
            entries.pop("parameters", None)
            entries.pop("set", None)
        return replace(release, value=entries)

    def _overridden(self, values: Located, parameters: list[Parameter]) -> Located:
        if len(parameters) > _MAX_PARAMETERS:
            message = f"more than the limit of {_MAX_PARAMETERS:,} parameters"
            raise InvalidFileError(Finding(self._file, parameters[-1].value.line, "", message))
        if isinstance(values.value, str):
            values = next(iter(self._files.parse(values)), Located(None, values.line))
        for parameter in parameters:
            if parameter.is_readable:
                values = parameter.applied_to(values)
            else:
                self._note(parameter.value, parameter.name, _NOT_APPLIED)
        return values

    def _mentions_policy(self, values: Located) -> bool:
        if not isinstance(values.value, str):
            return _has_values_key(values)
        return _VALUES_KEY in values.text and any(map(_has_values_key, self._files.parse(values)))

    def _check_holder(self, holder: Located, key: str, path: str) -> None:
        """Report the keys beside `key` that were meant for the policy, and will be ignored."""
        child = holder.entries[key]
        if child.shadowed_line:
            self._note(child, join_path(path, key), given_twice(child))
        if key == _VALUES_KEY or isinstance(child.value, str):
            for stray in sorted(_OWN_KEYS & holder.entries.keys()):
                message = f"is outside the policy, and ignored; indent it under {key}"
                self._note(holder.entries[stray], join_path(path, stray), message)
        if key in _INLINE_VALUES:
            for other in (each for each in _OTHER_VALUES if holder.get(each).value):
                message = "is not read, so whatever it adds to the policy is missing here"
                self._note(holder.entries[other], join_path(path, other), message, Severity.ADVICE)

    def _note(
        self, node: Located, key: str, message: str, severity: Severity = Severity.MISTAKE
    ) -> None:
        self.notes.append(Finding(self._file, node.line, key, message, severity))

    def _values(self, node: Located, version: Located | None, where: str) -> Iterator[Found]:
        is_text = isinstance(node.value, str)
        for policy in self._files.parse(node) if is_text else [_without_nulls(node)]:
            if policy.value is not None:
                yield Found(policy, where, in_values=True, chart_version=version)

    def _string(self, node: Located, where: str, *, is_file: bool = True) -> Iterator[Found]:
        is_sure = is_file and bool(_SURE_POLICY.search(node.text))
        if is_sure or (_LIKELY_POLICY if is_file else _HEADER).search(node.text):
            for document in self._files.search(node, is_sure=is_sure):
                if _is_fragment(document):
                    self.fragments.append(Found(document, where))
                yield from self.walk(document, where)


def _patched(operation: Located) -> Located:
    """If a JSON patch sets a whole policy or file, return a mapping of that key to its value."""
    target = operation.get("path").text
    key = target.rpartition("/")[2]
    if not (key == _VALUES_KEY or _FILE_KEY.search(key)) or _INSIDE_POLICY.fullmatch(target):
        return operation
    return replace(operation, value={key: operation.get("value")})


def _without_nulls(node: Located) -> Located:
    """Drop the null entries of Helm values, where a null only deletes the chart's default."""
    if not node.entries:
        return node
    kept = {key: _without_nulls(it) for key, it in node.entries.items() if it.value is not None}
    return replace(node, value=kept)


def _title(node: Located) -> str:
    kind, name = node.get("kind").text, node.get("metadata", "name").text
    return f"{kind} {name}" if kind and name else ""


def _has_header(node: Located) -> bool:
    if "name" in node.entries and not _BODY_KEYS & node.entries.keys():
        return False  # it only refers to a policy
    return node.get("apiVersion").text.startswith("descheduler/") or node.get("kind").text == KIND


def _is_fragment(root: Located) -> bool:
    """Whether a whole file, which holds no other policy, could be one with no header."""
    is_object = root.get("apiVersion").text or root.get("kind").text
    is_holder = is_object or _VALUES_KEY in root.entries
    return not is_holder and bool((_BODY_KEYS - {"nodeSelector"}) & root.entries.keys())


def _is_unmistakable(node: Located) -> bool:
    """Whether this can only be a policy's body, wherever it stands."""
    points = {key for each in node.get("profiles").items for key in each.get("plugins").entries}
    strategies = node.get("strategies").entries.keys()
    is_body = points & {"deschedule", "balance"} or strategies & v1alpha1.STRATEGIES
    return bool(is_body) and not node.get("apiVersion").text and _VALUES_KEY not in node.entries


def _has_values_key(values: Located) -> bool:
    return _VALUES_KEY in values.entries or any(map(_has_values_key, values.entries.values()))


def _why_none(documents: list[Located]) -> str:
    objects = [each for document in documents for each in document.get("items").items or [document]]
    kinds = sorted({each.get("kind").text for each in objects} - {""})
    if not documents:
        return "is empty"
    if "KubeDescheduler" in kinds:
        return "a KubeDescheduler is not a policy; use the ConfigMap that its operator writes"
    if {"HelmRelease", "Application", "ApplicationSet", "HelmChart"} & set(kinds):
        return (
            f"sets no {_VALUES_KEY}; give the values file that does, "
            "or pipe in the output of helm template to see the chart's own"
        )
    if "Kustomization" in kinds:
        return "has no policy, and the files that it names are not read; pipe in kustomize build"
    # Values have a `kind` too, which chooses between a CronJob and a Deployment.
    if any(each.entries and "apiVersion" not in each.entries for each in objects):
        return (
            f"has no policy: no kind: {KIND}, and no {_VALUES_KEY} with a value; "
            "if these are Helm values, pipe in the output of helm template to see the chart's own"
        )
    seen = f" (it has {', '.join(kinds[:5])})" if kinds else ""
    return f"has no policy{seen}; expected kind: {KIND}, a ConfigMap of one, or {_VALUES_KEY}"
