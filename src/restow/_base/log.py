"""The log, in klog's text and JSON formats, so that rules written for upstream's lines still match.

Values often come from the cluster, where any tenant can write them. They are always quoted and
escaped: one call is one line, and no value can forge another or steer a terminal.
"""

import contextlib
import json
import math
import os
import sys
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePath

_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}
_writing = threading.Lock()


@dataclass(frozen=True, slots=True)
class LogSettings:
    verbosity: int = 0
    as_json: bool = False
    # Pairs of a file's pattern, without `.py`, and its verbosity. The first match counts.
    file_levels: tuple[tuple[str, int], ...] = ()
    info_to_stdout: bool = False


_settings = LogSettings()


class ObjectName(str):
    """The name of an object with no namespace. The JSON log writes it as `{"name": ...}`."""


def configure(settings: LogSettings) -> None:
    global _settings
    _settings = settings


def info(message: str, /, *, v: int = 0, **fields: object) -> None:
    """Log at verbosity `v`. A `pod` field is written as `namespace/name`."""
    if v <= _settings.verbosity or _settings.file_levels:
        _write("I", v, message, fields)


def warning(message: str, /, **fields: object) -> None:
    _write("W", 0, message, fields)


def error(message: str, /, **fields: object) -> None:
    """Log a failure. Its cause, an exception or a text, goes first, as `err`."""
    _write("E", 0, message, fields)


def _write(severity: str, level: int, message: str, fields: Mapping[str, object]) -> None:
    settings = _settings
    frame = sys._getframe(2)
    source = PurePath(frame.f_code.co_filename)
    by_file = (most for glob, most in settings.file_levels if fnmatchcase(source.stem, glob))
    if level > settings.verbosity and level > next(by_file, 0):
        return
    caller = f"{source.name}:{frame.f_lineno}"
    if settings.as_json:
        line = _json_line(None if severity == "E" else level, caller, message, fields)
    else:
        line = _text_line(severity, caller, message, fields)
    stream = sys.stdout if settings.info_to_stdout and severity == "I" else sys.stderr
    # A full disk or a closed pipe must not end a wave half way.
    with _writing, contextlib.suppress(OSError, ValueError):
        stream.write(line + "\n")
        stream.flush()


def _text_line(severity: str, caller: str, message: str, fields: Mapping[str, object]) -> str:
    seconds, micros = divmod(time.time_ns() // 1000, 10**6)
    stamp = time.strftime("%m%d %H:%M:%S", time.localtime(seconds))
    pairs = "".join(f" {key}={_text_value(_plain(value))}" for key, value in fields.items())
    return f"{severity}{stamp}.{micros:06} {os.getpid():7} {caller}] {_quote(message)}{pairs}"


def _text_value(plain: object) -> str:
    return _quote(plain) if isinstance(plain, str) else _compact(plain)


def _json_line(level: int | None, caller: str, message: str, fields: Mapping[str, object]) -> str:
    entry: dict[str, object] = {"ts": round(time.time() * 1000, 3), "caller": caller}
    entry["msg"] = message
    if level is not None:  # klog marks an error by leaving the verbosity out
        entry["v"] = level
    for key, value in fields.items():
        if key == "pod" and isinstance(value, str) and "/" in value:
            namespace, _, name = value.partition("/")
            value = {"name": name, "namespace": namespace}
        elif isinstance(value, ObjectName):
            value = {"name": value}
        entry.setdefault(key, _plain(value))
    return _compact(entry)


def _plain(value: object) -> object:
    """Convert a value to JSON's types. Any other type becomes a string."""
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value)


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _quote(text: str) -> str:
    """A Go string literal, as `strconv.Quote` writes it."""
    if text.isprintable() and '"' not in text and "\\" not in text:
        return f'"{text}"'
    return '"' + "".join(map(_escape, text)) + '"'


def _escape(character: str) -> str:
    if character in _ESCAPES:
        return _ESCAPES[character]
    if character.isprintable():
        return character
    code = ord(character)
    # Python spells a character as Go does, except that Go keeps \x for ASCII.
    return f"\\u{code:04x}" if 0x80 <= code <= 0xFF else ascii(character)[1:-1]
