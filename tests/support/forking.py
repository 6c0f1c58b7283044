"""Start a Python script in a process that has already imported Restow.

Importing takes most of a short command's time, and the tests start hundreds. The process is real:
it has its own ID, process group, environment, signals and exit status.
"""

import contextlib
import functools
import json
import os
import select
import signal
import socket
import subprocess
import sys
from pathlib import Path

# Only the tests turn this on. A benchmark must pay for the start, as users do.
enabled = False


def can_fork(env):
    """Variables such as PYTHONHASHSEED take effect only when an interpreter starts."""
    for_python = {name for name in env or () if name.startswith("PYTHON")}
    return enabled and for_python <= {"PYTHONPATH", "PYTHONDONTWRITEBYTECODE"}


@functools.cache
def _server():
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-I", Path(__file__).with_name("fork_server.py")],
            stdin=theirs,
            stdout=subprocess.DEVNULL,
            env={"LANG": "C.UTF-8"},
            process_group=0,
        )
    return ours, process


class Forked:
    """As much of `subprocess.Popen` as the tests use. The streams are paths of existing files."""

    def __init__(self, command, *, stdin, stdout, stderr, env, cwd=None):
        self.args, self.returncode = command, None
        self._channel, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(_server()[0], [b"."], [theirs.fileno()])
        paths = {"stdin": stdin, "stdout": stdout, "stderr": stderr, "cwd": cwd or "."}
        request = {name: Path(path).absolute() for name, path in paths.items()}
        request |= {"command": command, "env": env}
        self._channel.sendall(json.dumps(request, default=str).encode() + b"\n")
        # Unbuffered, or `wait` would miss a status that came together with the ID.
        self._lines = self._channel.makefile("rb", buffering=0)
        self.pid = self._read_number()

    def _read_number(self):
        if not (line := self._lines.readline()):
            raise RuntimeError("the fork server ended; its error is on standard error")
        return int(line)

    def wait(self, timeout=None):
        if self.returncode is None:
            waiting = select.poll()
            waiting.register(self._channel, select.POLLIN)
            if not waiting.poll(None if timeout is None else timeout * 1000):
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._channel, self._lines:
                self.returncode = self._read_number()
        return self.returncode

    def poll(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)
