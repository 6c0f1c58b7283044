"""Users' files, however they were saved, as a stream of UTF-8 with LF line ends."""

import codecs
import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import IO

from restow._base.errors import RestowError

STANDARD_INPUT = "-"
MEBIBYTE = 1 << 20
CHUNK_BYTES = 256 * 1024

FilePath = str | PathLike[str]

_GZIP_MAGIC = b"\x1f\x8b"
_OTHER_ARCHIVES = {
    "zip": re.compile(rb"PK\x03\x04"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd"),
    "xz": re.compile(rb"\xfd7zXZ"),
    "bzip2": re.compile(rb"BZh[1-9]1AY"),
    "tar": re.compile(rb".{257}ustar[\x00 ]", re.DOTALL),
}
# YAML 1.2, section 5.2: a byte order mark tells, or else the NULs around an ASCII character.
_WIDE_ENCODINGS = {
    "utf-32-be": re.compile(rb"\x00\x00(\xfe\xff|\x00[^\x00])"),
    "utf-32-le": re.compile(rb"(\xff\xfe|[^\x00]\x00)\x00\x00"),
    "utf-16-be": re.compile(rb"\xfe\xff|\x00[^\x00]\x00"),
    "utf-16-le": re.compile(rb"\xff\xfe|[^\x00]\x00.\x00", re.DOTALL),
}
_WINDOWS_1252 = "restow-windows-1252"


def display_name(path: FilePath) -> str:
    """What messages call the file."""
    return "standard input" if path == STANDARD_INPUT else str(path)


def read_text(path: FilePath, limit_bytes: int = 16 * MEBIBYTE) -> str:
    """A whole small file, such as a policy."""
    return b"".join(read_chunks(path, limit_bytes)).decode()


def read_chunks(path: FilePath, limit_bytes: int) -> Iterator[bytes]:
    """The file's text in pieces of valid UTF-8. The limit counts bytes after unpacking."""
    name = display_name(path)
    try:
        with _open(path) as file:
            size = 0
            for chunk in _unix_line_ends(_utf8(_unpacked(file), name)):
                size += len(chunk)
                if size > limit_bytes:
                    raise RestowError(f"{name}: larger than the limit of {size_text(limit_bytes)}")
                if b"\0" in chunk:
                    raise RestowError(f"{name}: not a text file: it has NUL bytes")
                if chunk:
                    yield chunk
    except EOFError:
        raise RestowError(f"{name}: the gzip data is cut short") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise RestowError(f"{name}: the gzip data is damaged: {error}") from None
    except OSError as error:
        raise RestowError(f"{name}: {(error.strerror or str(error)).lower()}") from None


def size_text(size_bytes: int) -> str:
    """A round size, for messages about limits."""
    for shift, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size_bytes >> shift:
            return f"{size_bytes / (1 << shift):g} {unit}"
    return f"{size_bytes} bytes"


def _open(path: FilePath) -> AbstractContextManager[IO[bytes]]:
    if path == "":
        raise RestowError("a file name is empty")
    if path != STANDARD_INPUT:
        # A shell leaves the tilde of --flag=~/file alone.
        return (Path.home() / str(path)[2:] if str(path).startswith("~/") else Path(path)).open(
            "rb"
        )
    if sys.stdin is None:
        raise RestowError("standard input is closed")
    return nullcontext(sys.stdin.buffer)


class _Rewound(io.RawIOBase):
    """A file with its first bytes put back, since a pipe can't seek."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head = io.BytesIO(head)
        self._rest = rest

    def read(self, size: int = -1, /) -> bytes:
        return self._head.read(size) or self._rest.read(size)


def _unpacked(file: IO[bytes]) -> Iterator[bytes]:
    head = file.read(CHUNK_BYTES)
    if head.startswith(_GZIP_MAGIC):
        return iter(partial(gzip.GzipFile(fileobj=_Rewound(head, file)).read, CHUNK_BYTES), b"")
    return chain([head], iter(partial(file.read, CHUNK_BYTES), b""))


def _utf8(chunks: Iterator[bytes], name: str) -> Iterator[bytes]:
    head = next(chunks, b"")
    for archive, magic in _OTHER_ARCHIVES.items():
        if magic.match(head):
            raise RestowError(f"{name}: a {archive} archive; unpack it first, or use plain gzip")
    wide = next((each for each, start in _WIDE_ENCODINGS.items() if start.match(head)), None)
    decoder = codecs.getincrementaldecoder(wide or "utf-8")("strict" if wide else _WINDOWS_1252)
    try:
        for chunk in chain([head], chunks):
            if not wide and chunk.isascii() and not decoder.getstate()[0]:
                yield chunk
            else:
                # Files that were joined with cat have byte order marks in the middle too.
                yield decoder.decode(chunk).replace("\ufeff", "").encode()
        yield decoder.decode(b"", final=True).encode()
    except UnicodeDecodeError as error:
        raise RestowError(f"{name}: cut short or damaged {error.encoding.upper()} text") from None


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    """Kubernetes' names are ASCII, so a wrong guess can only garble a comment or a message."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_WINDOWS_1252, _as_windows_1252)


def _unix_line_ends(chunks: Iterator[bytes]) -> Iterator[bytes]:
    after_return = False
    for chunk in filter(None, chunks):
        text = chunk.removeprefix(b"\n") if after_return else chunk
        after_return = chunk.endswith(b"\r")
        yield text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text
