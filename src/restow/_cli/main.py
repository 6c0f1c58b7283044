"""The entry points. They import next to nothing, so that `restow --help` answers at once."""

import atexit
import gc
import os
import sys
from collections.abc import Callable

from restow._cli import overview

_M_ARENA_MAX = -8


def restow(arguments: list[str] | None = None) -> int:
    """The scripts `restow` and `kubectl-restow`. Returns the exit status."""
    if arguments is None:
        return _as_process(restow)
    if arguments in (["--help"], ["-h"], ["help"]):
        try:
            print(overview(), flush=True)
        except OSError as error:
            from restow._cli.dispatch import output_failure

            return output_failure(error)
        return 0
    if arguments[:1] == ["help"]:
        arguments = [*arguments[1:], "--help"]
    return _start(None, arguments, "restow")


def descheduler(arguments: list[str] | None = None) -> int:
    """The script `descheduler`: `restow run`, under the name that existing manifests call."""
    if arguments is None:
        return _as_process(descheduler)
    if arguments[:1] == ["version"]:
        return _start("version", arguments[1:], "descheduler version")
    return _start("run", ["--help"] if arguments == ["help"] else arguments, "descheduler")


def _as_process(script: Callable[[list[str]], int]) -> int:
    """Run a script that has the process to itself, and keep its exit status to the end.

    Watches may still be reading when the process exits. OpenSSL would then free its tables under
    them, and turn a clean stop into a segmentation fault. So the process ends before that.
    """
    status: int | None = None

    @atexit.register  # first, so that it runs after the clean-ups that the command registers
    def leave() -> None:
        import threading

        if status is not None and threading.active_count() > 1:
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            os._exit(status)

    status = script(sys.argv[1:])
    return status


def _use_one_heap() -> None:
    """Keep glibc from giving threads a malloc arena each. Call this before any thread starts.

    A thread's arena keeps megabytes after each relist, and more arenas gain no speed under the GIL.
    """
    import ctypes

    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_ARENA_MAX, 1)


def _start(command: str | None, arguments: list[str], program: str) -> int:
    # Nothing here multiplies matrices, and a BLAS thread for each of a node's cores costs
    # start-up time and memory that count against the pod's limits.
    for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    _use_one_heap()
    # Restow makes few reference cycles, so frequent garbage collections would be wasted.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)  # or the cluster would be taken apart, record by record, at exit
    try:
        from restow._cli.dispatch import dispatch

        return dispatch(command, arguments, program)
    except KeyboardInterrupt:
        return 130
