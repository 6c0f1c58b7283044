"""What a reading command says on standard error: warnings, and on a terminal its progress."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from restow._app import Feedback
from restow._base.phrases import printable

_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.1
_ERASE = "\r\x1b[K"


def warn(message: str) -> None:
    print(f"warning: {printable(message)}", file=sys.stderr)


@contextmanager
def progress(label: str) -> Iterator[Callable[[str], None]]:
    """Show `label` while the block runs long. The block gets a function that sets the detail."""
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        with _ending_at_once(last_words=b""):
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
        with _ending_at_once(last_words=_ERASE.encode()):
            yield set_detail
    finally:
        done.set()
        painter.join()


@contextmanager
def _ending_at_once(last_words: bytes) -> Iterator[None]:
    """Make Ctrl-C exit at once, unless the command has its own handler. Nothing is written yet.

    A KeyboardInterrupt would first undo every planned move, and could strike in mid-change.
    """

    def end(*_: object) -> None:
        os.write(2, last_words)
        os._exit(130)

    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, end)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _paint(text: str) -> None:
    # A line that wraps could not be erased.
    width = (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1
    print(_ERASE + printable(text)[:width], end="", file=sys.stderr, flush=True)


ON_STDERR = Feedback(warn, progress)
