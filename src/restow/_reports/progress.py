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
    line = _ProgressLine(label)
    painter = threading.Thread(target=line.paint_until_done, daemon=True)
    painter.start()
    try:
        yield line.set_detail
    finally:
        line.done.set()
        painter.join()


ON_STDERR = Feedback(warn, progress)


class _ProgressLine:
    def __init__(self, label: str) -> None:
        self.done = threading.Event()
        self._label = label
        self._detail = ""

    def set_detail(self, detail: str) -> None:
        self._detail = detail

    def paint_until_done(self) -> None:
        started = time.monotonic()
        if self.done.wait(_QUIET_SECONDS):
            return
        while not self.done.is_set():
            work = f"{self._label}: {self._detail}" if self._detail else self._label
            self._paint(f"{work} ({time.monotonic() - started:.0f}s)")
            self.done.wait(_REDRAW_SECONDS)
        self._paint("")

    def _paint(self, text: str) -> None:
        # A line that wraps could not be erased.
        width = (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1
        sys.stderr.write("\r\x1b[K" + printable(text)[:width])
        sys.stderr.flush()
