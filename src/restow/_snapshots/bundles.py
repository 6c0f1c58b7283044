"""Dumps that come with other things: in a support bundle's folder, or between containers' logs."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from restow._base.errors import RestowError
from restow._snapshots.items import CUT_SHORT, DumpError
from restow._snapshots.writing import STORED_KINDS

_DUMP_NAME = re.compile(r"[^.].*\.(jsonl?|ya?ml)(\.gz)?", re.IGNORECASE)
# A file that can't be read and starts like this is a damaged dump, and not something else.
DUMP_START = re.compile(rb'\bitems"?:|\bkind"?: *"?(%b)(List)?\b' % "|".join(STORED_KINDS).encode())
_LOG_START = re.compile(rb"==== START(?<=\n==== START)( logs for container \S+ of pod \S+ ====)")
_LONGEST_MARK = 512  # with the longest names that a container, a namespace and a pod may have


def files_in(folder: Path) -> list[Path]:
    """The JSON and YAML files at any depth, by name."""

    def refuse(error: OSError) -> None:
        raise RestowError(f"{error.filename}: {str(error.strerror).lower()}")

    files = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += [Path(parent, name) for name in names if _DUMP_NAME.fullmatch(name)]
    if not files:
        raise RestowError(f"{folder}: the folder has no .json or .yaml file")
    return sorted(files)


def without_logs(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Blank the logs that `kubectl cluster-info dump` prints. A piece may be empty."""
    text = end = b""
    for chunk in chunks:
        text += chunk
        while True:
            if end and end in text:
                log, _, text = text.partition(end)
                yield b"\n" * log.count(b"\n")
                end = b""
            elif not end and (start := _LOG_START.search(text)):
                yield text[: start.start()]
                text, end = text[start.end() :], b"==== END" + start[1]
            else:
                break
        # The chunk's edge may split a mark. That of a log's end need not start a line.
        if end:
            yield b"\n" * text[:-_LONGEST_MARK].count(b"\n")
            text = text[-_LONGEST_MARK:]
        else:
            whole = at if (at := text.rfind(b"\n", -_LONGEST_MARK)) >= 0 else len(text)
            yield text[:whole]
            text = text[whole:]
    if end:
        raise DumpError(f"{CUT_SHORT}: it ends inside a container's log")
    yield text
