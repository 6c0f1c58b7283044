"""Run a command and write what it used to a file: launcher.py REPORT TIMEOUT COMMAND...

Linux starts a child's peak memory at its parent's, so the parent has to be this small.
"""

import os
import signal
import sys
import time


def main(report, timeout, *command):
    started = time.perf_counter()
    pid = os.posix_spawn(command[0], command, os.environ)
    signal.signal(signal.SIGALRM, lambda *_: os.kill(pid, signal.SIGKILL))
    signal.alarm(int(timeout))
    _, status, used = os.wait4(pid, 0)
    wall = time.perf_counter() - started
    figures = (wall, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
    with open(report, "w") as file:  # noqa: PTH123 (pathlib would add to the floor)
        print(*figures, file=file)
    return os.waitstatus_to_exitcode(status) != 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
