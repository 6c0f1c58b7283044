"""What the JSON and YAML readers share: limits, and taking objects out of their Lists."""

import pickle
import tempfile
from collections.abc import Iterator
from typing import IO, NamedTuple, Protocol

from restow._base.textfile import MEBIBYTE, size_text

# These limits bound the time and memory that a dump can take. Real clusters are far below them.
FILE_BYTES = 16 * 1024 * MEBIBYTE
FILE_OBJECTS = 5_000_000
# etcd stores at most 1.5 MiB an object, which indentation can multiply.
OBJECT_BYTES = 32 * MEBIBYTE
OBJECT_VALUES = 500_000
TOP_KEYS = 100
NESTING = 200
# Aliases may add this many values to a file, and ALIAS_RATIO more for each one written out.
ALIAS_VALUES = 1_000_000
ALIAS_RATIO = 100

TOO_LARGE = f"one object is larger than the limit of {size_text(OBJECT_BYTES)}"
TOO_MANY_VALUES = f"one object is larger than the limit of {OBJECT_VALUES:,} values"
TOO_DEEP = f"nested deeper than the limit of {NESTING} levels"
CUT_SHORT = "the dump is cut short"


class DumpError(Exception):
    """A fault in a dump. Whoever opened the file adds its name."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


class KindlessError(DumpError):
    """An object names no kind, and neither does its list."""


class Head(NamedTuple):
    """The top-level fields that identify an object or a List. A missing field is empty."""

    api_version: str = ""
    kind: str = ""
    has_items: bool = False
    continues: bool = False
    message: str = ""

    @property
    def of_members(self) -> "Head":
        """The `apiVersion` and `kind` that the items of a typed list, such as a PodList, omit."""
        kind = self.kind.removesuffix("List")
        return Head(self.api_version, kind) if kind != self.kind else Head()


class DumpItem(Protocol):
    """One object of a dump, in the form that its reader found cheapest. It can be pickled."""

    def head(self) -> Head: ...

    def members(self) -> Iterator["DumpItem"]:
        """Yield the `items` of a List."""

    def json(self, wire_type: type) -> bytes | memoryview:
        """The object as JSON, with every field of `wire_type` that it has."""


class Receiver(Protocol):
    def take(self, head: Head, item: DumpItem) -> None: ...

    def listed(self, head: Head) -> None:
        """Note that a typed list has ended, so its kind counts as read even with no items."""


class Unpacker:
    """Takes a file's objects out of their Lists, and passes each to the receiver with its kind."""

    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._count = 0
        self._list: Head | None = None
        self._spool: IO[bytes] | None = None
        self.is_empty = True

    def open_list(self, head: Head) -> None:
        """Start a List. `head` holds the fields before its items, and so may lack the kind."""
        self._list = head
        self.is_empty = False

    def add(self, item: DumpItem) -> None:
        self.is_empty = False
        self._count += 1
        if self._count > FILE_OBJECTS:
            raise DumpError(f"more objects than the limit of {FILE_OBJECTS:,}")
        head = item.head()
        if self._list and not head.kind and not self._list.kind:
            # Sorted keys put a typed list's kind after its items, so these have to wait on disk.
            self._spool = self._spool or tempfile.SpooledTemporaryFile(1 << 23)  # noqa: SIM115
            pickle.dump(item, self._spool)
        else:
            self._hand_on(item, head, self._list)

    def close_list(self, head: Head) -> None:
        self._list = None
        if self._spool:
            spool, self._spool = self._spool, None
            with spool:
                size = spool.tell()
                spool.seek(0)
                while spool.tell() < size:
                    item = pickle.load(spool)
                    self._hand_on(item, item.head(), head)
        self._end_of_list(head)

    def _hand_on(self, item: DumpItem, head: Head, parent: Head | None) -> None:
        if head.has_items and (head.kind.endswith("List") or not head.kind):
            for member in item.members():
                self._hand_on(member, member.head(), head)
            self._end_of_list(head)
            return
        if not head.kind and parent:
            head = parent.of_members
        if not head.kind:
            doubt = "not a Kubernetes dump, or one that is cut short"
            raise KindlessError(f"an object has no kind: {doubt}")
        if head.kind == "Status":
            raise DumpError(f"holds an error from the API server, not objects: {head.message}")
        if head.kind == "List":
            raise DumpError(f"{CUT_SHORT}: its List has no items")
        self._receiver.take(head, item)

    def _end_of_list(self, head: Head) -> None:
        self._receiver.listed(head.of_members._replace(continues=head.continues))
