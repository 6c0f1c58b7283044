"""List a kind page by page, and a whole cluster into a ClusterState.

The server is the slow part, so the next page is on its way while this one is decoded. No more than
two pages are in memory at once. A long list is streamed from the server's cache instead, which
is about three times faster. That cache must first show that it has caught up, which it can't while
nothing of its kind changes and etcd sends no progress notice. So paging goes on until the stream
has begun, and takes over if the stream fails.
"""

import re
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from typing import Final, NamedTuple, TypeVar

import msgspec

from restow._base import log
from restow._base.errors import RestowError
from restow._cluster.kinds import KINDS, Kind, read_object
from restow._cluster.state import ClusterState, Unread
from restow._kube.client import Client, Wanted, always
from restow._kube.errors import ApiError, NoPermissionError, TransportError
from restow._snapshots.writing import STORED_KINDS, SnapshotWriter

PAGE_SIZE = 500
_MOST_RESTARTS: Final = 3
STREAMED_ABOVE = 2500
# A server that asks etcd for a progress notice does so every 100 ms.
_HEAD_START_SECONDS = 0.25

_T = TypeVar("_T")

Progress = Callable[[str, int, int], None]  # a kind, the objects so far, and about how many in all


class _ServedListMeta(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    token: str = msgspec.field(default="", name="continue")
    remaining_item_count: int = 0


class _List(msgspec.Struct):
    metadata: _ServedListMeta
    items: list[msgspec.Raw] | None


class _ServerVersion(msgspec.Struct):
    major: str
    minor: str


class Page(NamedTuple):
    """One page of a list. Its items are valid only until the next page is asked for.

    `first` is true again when the list had to start over: what came before it no longer counts.
    """

    items: list[msgspec.Raw]
    first: bool
    resource_version: str
    total: int = 0  # about how many items the whole list has


def list_pages(client: Client, path: str, wanted: Wanted = always) -> Iterator[Page]:
    first = client.get(path, _List, {"limit": str(PAGE_SIZE)}, wanted)
    total = len(first.items or ()) + first.metadata.remaining_item_count
    with closing(_pages_from(first, client, path, wanted)) as pages:
        for page in pages:
            yield page._replace(total=total)


def _pages_from(
    first: _List, client: Client, path: str, wanted: Wanted
) -> Generator[Page, None, None]:
    pages, remaining = _paged(client, path, wanted, first), first.metadata.remaining_item_count
    if remaining <= STREAMED_ABOVE:
        yield from pages
        return
    over = threading.Event()
    seen = first.metadata.resource_version
    stream = _streamed(client, path, seen, lambda: wanted() and not over.is_set())
    begun = _in_background(lambda: next(stream))
    try:
        wait([begun], _HEAD_START_SECONDS)
        # Past the middle, it is quicker to go on than to start again.
        for _ in range(remaining // PAGE_SIZE // 2):
            if begun.done() or not (page := next(pages, None)):
                break
            yield page
        if begun.done():
            try:
                start = begun.result()
                pages = _paged(client, path, wanted)
                yield start
                yield from stream
                return
            except (ApiError, TransportError, StreamError) as error:
                log.info("Listing page by page instead", v=2, path=path, err=error)
        yield from pages
    finally:
        over.set()
        begun.add_done_callback(lambda _: stream.close())


def _streamed(client: Client, path: str, seen: str, wanted: Wanted) -> Generator[Page, None, None]:
    """Stream the whole list from the server's cache, at the version `seen` or a later one."""
    query = {"resourceVersion": seen, "resourceVersionMatch": "NotOlderThan"}
    chunks = client.chunks(path, query, 2 * client.timeout, wanted)
    for number, (items, version) in enumerate(slices(chunks)):
        if version.isdecimal() and seen.isdecimal() and int(version) < int(seen):
            raise StreamError(f"the list is of version {version}, older than {seen}")
        yield Page(items, number == 0, version)


def _paged(
    client: Client, path: str, wanted: Wanted, listed: _List | None = None
) -> Iterator[Page]:
    """Yield every page. `listed` is the first, if the caller has it already."""

    def fetch(token: str) -> Future[bytes]:
        query = {"limit": str(PAGE_SIZE)} | ({"continue": token} if token else {})
        return _in_background(lambda: client.request("GET", path, query=query, wanted=wanted))

    restarts, first, coming = 0, True, None if listed else fetch("")
    while True:
        try:
            listed = client.decode(coming.result(), _List, path) if coming else listed
        except ApiError as error:
            # The token that a 410 offers would go on from a newer state, and mix the two.
            if error.status != 410 or restarts == _MOST_RESTARTS:
                raise
            restarts, first, coming = restarts + 1, True, fetch("")
            continue
        assert listed
        if listed.metadata.token:
            coming = fetch(listed.metadata.token)
        items = listed.items or []
        yield Page(items, first, listed.metadata.resource_version)
        items.clear()
        if not listed.metadata.token:
            return
        first = False


def _in_background(call: Callable[[], _T]) -> Future[_T]:
    """Run a call on a daemon thread. An executor's would let a hung server hold up Ctrl-C."""
    future: Future[_T] = Future()

    def work() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, name="list", daemon=True).start()
    return future


def why_unread(kind: Kind, error: ApiError) -> Unread:
    """Say why an optional kind is unread after a 403 or a 404. Raise for any other failure."""
    if kind.required and error.status == 403:
        raise NoPermissionError(
            f"no permission to list {kind.plural}; grant get, list and watch on them "
            f"in a ClusterRole ({error.message})"
        )
    if kind.required or error.status not in (403, 404):
        raise error
    return Unread.FORBIDDEN if error.status == 403 else Unread.ABSENT


def server_version(client: Client, wanted: Wanted = always) -> tuple[int, int]:
    version = client.get("/version", _ServerVersion, wanted=wanted)
    # Managed clusters write a minor such as "34+".
    numbers = re.match(r"(\d+)\.(\d+)", f"{version.major}.{version.minor}")
    if numbers is None:
        raise RestowError(f"{client.server} does not say which version of Kubernetes it runs")
    return int(numbers[1]), int(numbers[2])


def load_state(
    client: Client, progress: Progress = lambda *_: None, wanted: Wanted = always
) -> ClusterState:
    state = ClusterState()
    state.version = server_version(client, wanted)
    for kind in (each for each in KINDS.values() if each.since <= state.version):
        try:
            for page in _kind_pages(client, kind, progress, wanted):
                if page.first:
                    _forget(state, kind)
                for item in page.items:
                    state.put(kind.name, read_object(kind, item))
        except ApiError as error:
            state.unread[kind.name] = why_unread(kind, error)
            _forget(state, kind)
    return state


def _kind_pages(client: Client, kind: Kind, progress: Progress, wanted: Wanted) -> Iterator[Page]:
    count = 0
    for page in list_pages(client, kind.path, wanted):
        count = len(page.items) + (0 if page.first else count)
        yield page
        progress(kind.name, count, max(count, page.total))


def _forget(state: ClusterState, kind: Kind) -> None:
    for namespace, name in state.keys(kind.name):
        state.delete(kind.name, namespace, name)


def capture(client: Client, writer: SnapshotWriter, progress: Progress) -> ClusterState:
    """List a cluster into `writer`. The state that comes back has the version and unread kinds."""
    about = ClusterState()
    about.version = server_version(client)
    for kind in (each for each in STORED_KINDS.values() if each.since <= about.version):
        try:
            for page in _kind_pages(client, kind, progress, always):
                if page.first:
                    writer.forget(kind)
                for item in page.items:
                    writer.add(kind, item)
        except ApiError as error:
            writer.forget(kind)
            if kind.name in KINDS:
                about.unread[kind.name] = why_unread(kind, error)
        except TransportError:
            if kind.name in KINDS:
                raise
            writer.forget(kind)  # A metrics server that hangs is no reason to lose the rest.
    return about


_SLICE_BYTES: Final = 1 << 20
# Past this without the end of an item, the answer is not in the form that is expected.
_MOST_BYTES: Final = 16 << 20
_OPENING: Final = re.compile(rb'"metadata":\{"resourceVersion":"([^"]+)"\},"items":\[')
# This starts an item. It can't occur in a string, and a cut inside an item fails to decode.
_NEXT_ITEM: Final = b',{"metadata":{"name":'
_CLOSING: Final = b"]}"


class StreamError(RestowError):
    """The list was cut short, or is laid out in another way."""


def slices(chunks: Iterable[bytes]) -> Iterator[tuple[list[msgspec.Raw], str]]:
    """Split a streamed list into batches of whole items, each with the list's resourceVersion."""
    held, version, wanted = bytearray(), "", _SLICE_BYTES
    for chunk in chunks:
        held += chunk
        if not version and (opening := _OPENING.search(held, 0, 1000)):
            version = opening[1].decode()
            del held[: opening.end() - 1]
        if len(held) < wanted:
            continue
        cut = held.rfind(_NEXT_ITEM) if version else -1
        if cut > 0 and (items := _items(held[:cut] + b"]")) is not None:
            held[: cut + 1], wanted = b"[", _SLICE_BYTES
            yield items, version
        elif (wanted := len(held) + _SLICE_BYTES // 4) > _MOST_BYTES:
            raise StreamError("the list is not laid out as expected")
    rest = held.rstrip()
    if not version or not rest.endswith(_CLOSING) or (items := _items(rest[:-1])) is None:
        raise StreamError("the list is cut short")
    yield items, version


def _items(array: bytearray) -> list[msgspec.Raw] | None:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(array, type=list[msgspec.Raw])
    return None
