"""Keep the pages that threads fetch from piling up in the C heap.

glibc gives each thread an arena of its own, and an arena keeps what was freed in it, so every
relist would leave megabytes behind in yet another. Threads that take turns under the interpreter's
lock gain nothing from having one each.
"""

import ctypes
import sys
from typing import Final

_M_ARENA_MAX: Final = -8


def share_one_heap() -> None:
    """Call before starting threads. Other C libraries have no such setting, nor the need."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_ARENA_MAX, 1)
