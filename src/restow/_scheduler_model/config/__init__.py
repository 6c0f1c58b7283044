"""Find the scheduler's configuration in a file, wherever it sits, and read it."""

import re
from collections.abc import Iterator

from restow._base.textfile import FilePath, display_name, read_text
from restow._cluster.shape import DEFAULT_SCHEDULER
from restow._config.checker import Checker
from restow._config.documents import MAX_BYTES, STALE_KEYS, EmbeddedFiles, parse_documents
from restow._config.located import Located
from restow._config.problems import Finding, InvalidFileError
from restow._scheduler_model.config.legacy import read_policy
from restow._scheduler_model.config.modern import read_configuration
from restow._scheduler_model.profiles import Schedulers

_MODERN, _LEGACY = "KubeSchedulerConfiguration", "Policy"
_HEADER_KEYS = {"apiVersion", "kind"}
_REFERENCE_KEYS = {*_HEADER_KEYS, "name", "namespace", "apiGroup", "group", "version"}
_KIND = r"""\bkind"?\s*:\s*["']?"""
_SURE = re.compile(rf'{_KIND}{_MODERN}|"(predicates|priorities)"\s*:\s*\[')
_LIKELY = re.compile(rf'{_KIND}({_MODERN}|{_LEGACY})\b|\b(predicates|priorities)"?\s*:')


def load_schedulers(path: FilePath | None, unnamed: str = DEFAULT_SCHEDULER) -> Schedulers:
    """Read the profiles of a file, if any. The default profile and a Policy's get `unnamed`."""
    if path is None:
        return Schedulers.default(unnamed)
    return parse_schedulers(read_text(path, MAX_BYTES), display_name(path), unnamed)


def parse_schedulers(text: str, file: str, unnamed: str = DEFAULT_SCHEDULER) -> Schedulers:
    documents = parse_documents(text, file)
    files = EmbeddedFiles(file)
    found = [each for document in documents for each in _configurations(document, files)]
    if len(found) != 1:
        raise InvalidFileError(Finding(file, 0, "", _why_not_one(documents, found)))
    checker = Checker(file)
    if found[0].get("kind").text == _MODERN:
        schedulers = read_configuration(found[0], checker)
    else:
        schedulers = read_policy(found[0], checker, unnamed)
    checker.raise_errors()
    assert schedulers is not None
    schedulers.source = file
    schedulers.warnings += [("SchedulerConfig", str(each)) for each in checker.ordered()]
    return schedulers


def _configurations(
    node: Located, files: EmbeddedFiles, *, is_root: bool = True
) -> Iterator[Located]:
    # Inside a document, a kind with a name is a reference, and `priorities` may be anyone's key.
    keys = node.entries.keys()
    is_whole = keys == _HEADER_KEYS or ("kind" in keys and keys - _REFERENCE_KEYS)
    if _is_configuration(node) and (is_root or is_whole):
        yield node
    elif _LIKELY.search(node.text):
        for document in files.search(node, is_sure=bool(_SURE.search(node.text))):
            yield from _configurations(document, files)
    else:
        current = [child for key, child in node.entries.items() if key not in STALE_KEYS]
        for child in (*current, *node.items):
            yield from _configurations(child, files, is_root=False)


def _is_configuration(document: Located) -> bool:
    kind, group = document.get("kind").text, document.get("apiVersion").text.rpartition("/")[0]
    if kind == _LEGACY:
        return group in ("", "kubescheduler.config.k8s.io")  # audit policies have this kind too
    return kind == _MODERN or bool(not kind and {"predicates", "priorities"} & {*document.entries})


def _why_not_one(documents: list[Located], found: list[Located]) -> str:
    if found:
        lines = ", ".join(str(each.line) for each in found[:10])
        return f"has {len(found)} scheduler configurations (lines {lines}); keep one in the file"
    if not documents:
        return "is empty"
    kinds = sorted({document.get("kind").text for document in documents} - {""})
    seen = f" (it has {', '.join(kinds[:5])})" if kinds else ""
    return f"kind: expected {_MODERN}, a scheduler's {_LEGACY} or a ConfigMap of either{seen}"
