"""JSON documents, written an entry at a time: a long list costs no memory, and diffs well."""

import json
from collections.abc import Iterator, Mapping
from typing import TextIO

API_VERSION = "restow/v1"

# ASCII only, so the bytes don't depend on the locale and no control character reaches a terminal.
_encode = json.JSONEncoder(ensure_ascii=True, allow_nan=False, check_circular=False).encode


def write_document(kind: str, fields: Mapping[str, object], out: TextIO) -> None:
    """A field that is a list or an iterator gets one line for each of its entries."""
    out.write(f'{{\n  "apiVersion": "{API_VERSION}",\n  "kind": {_encode(kind)}')
    for name, value in fields.items():
        out.write(f",\n  {_encode(name)}: ")
        if isinstance(value, Iterator | list | tuple):
            _write_entries(iter(value), out)
        else:
            out.write(_encode(value))
    out.write("\n}\n")


def _write_entries(entries: Iterator[object], out: TextIO) -> None:
    opening = "["
    for entry in entries:
        out.write(f"{opening}\n    {_encode(entry)}")
        opening = ","
    out.write("[]" if opening == "[" else "\n  ]")
