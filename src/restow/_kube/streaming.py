"""Read a large list in one response from the API server's cache, a slice of items at a time.

The server answers that about three times faster than it answers page after page from etcd. It is
the list that every informer asks for, and is as fresh as a watch.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Final

import msgspec

from restow._base.errors import RestowError

_SLICE_BYTES: Final = 1 << 20
# Past this without the end of an item, the answer is not in the form that is expected.
_MOST_BYTES: Final = 16 << 20
_OPENING: Final = re.compile(rb'"metadata":\{"resourceVersion":"([^"]+)"\},"items":\[')
# It can't be inside a string, where quotes are escaped. Inside an item it fails to decode.
_NEXT_ITEM: Final = b',{"metadata":{"name":'
_CLOSING: Final = b"]}"

_decode_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


class StreamError(RestowError):
    """The list was cut short, or is laid out in another way."""


def slices(chunks: Iterable[bytes]) -> Iterator[tuple[list[msgspec.Raw], str]]:
    """Runs of whole items, each with the list's resource version. The last may be empty."""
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
    try:
        return _decode_items(array)
    except msgspec.DecodeError:
        return None
