"""The objects of a YAML dump, and how to tell that its end is missing.

YAML has no closing bracket. kubectl happens to print a List's `kind` after its items, which
serves as one. In any other layout the last object itself has to look whole.
"""

from collections.abc import Iterator
from typing import Any

import msgspec

from restow._snapshots.fitting import fit
from restow._snapshots.items import CUT_SHORT, DumpError, Head, Unpacker

_ALWAYS_THERE = {"Pod": "spec.containers", "Node": "status"}
# The API server always writes these status fields, so a last object that alone lacks one is cut.
_SERVED = ("phase", "allocatable", "replicas", "disruptionsAllowed", "expectedPods")


class YamlItem:
    def __init__(self, tree: Any) -> None:
        if not isinstance(tree, dict):
            raise DumpError("not a Kubernetes dump, or one that is cut short: expected an object")
        self.tree: dict[str, Any] = tree

    def head(self) -> Head:
        keys = ("apiVersion", "kind", "message")
        version, kind, message = (str(self.tree.get(key) or "") for key in keys)
        continues = bool(_find(self.tree, "metadata.continue"))
        return Head(version, kind, "items" in self.tree, continues, message)

    def members(self) -> Iterator["YamlItem"]:
        members = self.tree["items"] or []
        if not isinstance(members, list):
            raise DumpError("the items of a List must be a list")
        return map(YamlItem, members)

    def json(self, wire_type: type) -> bytes:
        return msgspec.json.encode(fit(self.tree, wire_type))


class YamlObjects:
    """Passes a file's objects on, and compares the last with the others to see if it is cut off."""

    def __init__(self, unpacker: Unpacker) -> None:
        self._unpacker = unpacker
        self._list: Head | None = None
        self._last: dict[str, Any] | None = None  # None once something has closed it
        self._last_kind = ""
        self._peers: dict[str, _Peers] = {}

    def open_list(self, fields: dict[str, Any]) -> None:
        self._list = YamlItem(fields).head()
        self._unpacker.open_list(self._list)

    def add(self, tree: Any) -> None:
        self.mark_closed()
        self._unpacker.add(YamlItem(tree))
        self._last = tree
        self._last_kind = str(tree.get("kind") or (self._list or Head()).of_members.kind)

    def mark_closed(self) -> None:
        """Note that more text follows the last object, which therefore is whole."""
        if self._last is not None:
            self._peers.setdefault(self._last_kind, _Peers()).note(self._last)
            self._last = None

    def close_list(self, fields: dict[str, Any]) -> None:
        head = YamlItem(fields).head()
        if not head.kind.endswith("List"):
            raise DumpError(f'{CUT_SHORT}: the line "kind: List" is missing after its items')
        self._list = None
        self._unpacker.close_list(head)

    def check_end(self, *, mid_line: bool) -> None:
        last, kind = self._last, self._last_kind
        if last is None:
            return
        if kind.endswith("List"):
            if list(last)[-1] == "items" and last["items"] is None:
                raise DumpError(f"{CUT_SHORT}: its List has no items")
            return
        if not self._peers and _find(last, "metadata") is None:
            raise DumpError(f"not a Kubernetes dump, or one that is cut short: it is a lone {kind}")
        peers = self._peers.get(kind)
        for path in ("metadata.name", _ALWAYS_THERE.get(kind), *(peers.served if peers else ())):
            if path and _find(last, path) is None:
                raise DumpError(f"{CUT_SHORT}: its last object, a {kind}, has no {path}")
        if mid_line and peers and not peers.end_like(last):
            advice = "If it is whole, end it with a line break"
            raise DumpError(f"{CUT_SHORT}: it ends in the middle of a line. {advice}")


class _Peers:
    """What the whole objects of one kind have in common."""

    def __init__(self) -> None:
        self.served = [f"status.{field}" for field in _SERVED]
        self._endings: dict[tuple[str, ...], str] = {}

    def note(self, tree: dict[str, Any]) -> None:
        self.served = [path for path in self.served if _find(tree, path) is not None]
        if len(self._endings) < 100:
            path, text = _ending(tree)
            self._endings[path] = text

    def end_like(self, tree: dict[str, Any]) -> bool:
        """Whether this object ends as a whole one does: in the same field, with a whole value."""
        path, text = _ending(tree)
        usual = self._endings.get(path)
        return usual is not None and (usual == text or not usual.startswith(text))


def _find(value: Any, path: str) -> Any:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _ending(value: Any) -> tuple[tuple[str, ...], str]:
    """Return the path and the text of an object's last scalar."""
    path = []
    while value and isinstance(value, dict | list):
        if isinstance(value, dict):
            path.append(next(reversed(value)))
        value = value[path[-1] if isinstance(value, dict) else -1]
    return tuple(path), "" if value is None else str(value)
