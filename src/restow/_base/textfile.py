"""Read users' files, in any Unicode encoding and gzipped or not, as UTF-8 with LF line ends."""

import gzip
import io
import json
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any

from restow._base.errors import RestowError

STANDARD_INPUT = "-"
MEBIBYTE = 1 << 20
CHUNK_CHARACTERS = 256 * 1024

FilePath = str | PathLike[str]


def display_name(path: FilePath) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


def expanded(path: FilePath) -> Path:
    """Expand a leading `~/`, which a shell leaves alone in --flag=~/file."""
    if path == "":
        raise RestowError("a file name is empty")
    return Path.home() / str(path)[2:] if str(path).startswith("~/") else Path(path)


def read_text(path: FilePath, limit_bytes: int = 16 * MEBIBYTE) -> str:
    return b"".join(read_chunks(path, limit_bytes)).decode()


def read_chunks(path: FilePath, limit_bytes: int) -> Iterator[bytes]:
    """The file's text in pieces of valid UTF-8. The limit counts bytes after unpacking."""
    name, size = display_name(path), 0
    try:
        with ExitStack() as stack:
            file = _open(path, stack)
            while text := file.read(CHUNK_CHARACTERS):
                # Files that were joined with cat have byte order marks in the middle too.
                chunk = text.replace("\ufeff", "").encode()
                # Only the start tells: a container's log in a dump may hold any byte.
                if b"\0" in chunk[: max(0, 512 - size)]:
                    fix = "if it is an archive, unpack it first, or use plain gzip"
                    raise RestowError(f"{name}: not a text file: it has NUL bytes; {fix}")
                if (size := size + len(chunk)) > limit_bytes:
                    raise RestowError(f"{name}: larger than the limit of {size_text(limit_bytes)}")
                if chunk:
                    yield chunk
    except EOFError:
        raise RestowError(f"{name}: the gzip data is cut short") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise RestowError(f"{name}: the gzip data is damaged: {error}") from None
    except OSError as error:
        raise RestowError(f"{name}: {(error.strerror or str(error)).lower()}") from None


def size_text(size_bytes: int) -> str:
    """Write a size in its largest whole unit, as in `16 MiB`."""
    for shift, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size_bytes >> shift:
            return f"{size_bytes / (1 << shift):g} {unit}"
    return f"{size_bytes} bytes"


def _open(path: FilePath, stack: ExitStack) -> io.TextIOWrapper:
    if path == STANDARD_INPUT and sys.stdin is None:
        raise RestowError("standard input is closed")
    file: Any = sys.stdin.buffer if path == STANDARD_INPUT else None
    file = file or stack.enter_context(expanded(path).open("rb"))
    if file.peek(2).startswith(b"\x1f\x8b"):
        file = gzip.GzipFile(fileobj=file)
    text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), errors="replace")
    stack.callback(text.detach)  # or it would close standard input
    return text
