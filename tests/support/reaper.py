"""Clean up after a test process, however it ends.

Reads "+ENTRY" and "-ENTRY" lines, where an entry is a process group or a directory. Standard input
closes when the parent ends, even by SIGKILL; whatever is still listed then is killed or removed.
"""

import contextlib
import os
import shutil
import signal
import sys


def main():
    entries = set()
    for line in sys.stdin:
        (entries.add if line[0] == "+" else entries.discard)(line[1:-1])
    groups = {entry for entry in entries if entry.isdigit()}
    for group in groups:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(int(group), signal.SIGKILL)
    for directory in entries - groups:
        shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    main()
