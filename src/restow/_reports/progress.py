"""What a reading command says on standard error: warnings, and on a terminal its progress."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from restow._app import Feedback
from restow._base.phrases import printable

_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.1


def warn(message: str) -> None:
    print(f"warning: {printable(message)}", file=sys.stderr)


@contextmanager
def progress(label: str) -> Iterator[Callable[[str], None]]:
    """Show `label` while the block runs long. The block gets a function that sets the detail."""
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield lambda detail: None
        return
    detail, done, started = "", threading.Event(), time.monotonic()

    def set_detail(text: str) -> None:
        nonlocal detail
        detail = text

    def paint_until_done() -> None:
        if done.wait(_QUIET_SECONDS):
            return
        while not done.is_set():
            work = f"{label}: {detail}" if detail else label
            _paint(f"{work} ({time.monotonic() - started:.0f}s)")
            done.wait(_REDRAW_SECONDS)
        _paint("")

    painter = threading.Thread(target=paint_until_done, daemon=True)
    painter.start()
    try:
        yield set_detail
    finally:
        done.set()
        painter.join()


def _paint(text: str) -> None:
    # A line that wraps could not be erased.
    width = (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1
    print("\r\x1b[K" + printable(text)[:width], end="", file=sys.stderr, flush=True)


ON_STDERR = Feedback(warn, progress)
