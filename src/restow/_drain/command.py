"""Run `--then` for one node. The node's details go in its environment, never in its text."""

import os
import signal
import subprocess
from contextlib import suppress
from typing import Final

from restow._stored.roll import RolledNode

_GRACE_SECONDS: Final = 10
# If Restow is killed, the pipe closes with no line in it, and this stops the command. It would
# otherwise still be at work on the node when a second run starts it again.
_WATCHDOG: Final = 'read -r _ || kill -TERM "-$1"'
_LONGEST_LINE_BYTES: Final = 1 << 16


class NodeCommand:
    """A shell command in a process group of its own, so that all of it can be stopped."""

    def __init__(self, command: str, node: RolledNode) -> None:
        self.node, self._unended = node, b""
        variables = {
            "RESTOW_NODE": node.name,
            "RESTOW_ZONE": node.zone,
            "RESTOW_PROVIDER_ID": node.provider_id,
        }
        self._process = subprocess.Popen(
            command,
            shell=True,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        assert self._process.stdout
        self._output = self._process.stdout
        os.set_blocking(self._output.fileno(), False)
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "restow", str(self._process.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def has_ended(self) -> bool:
        if self._process.poll() is not None and self._watchdog.returncode is None:
            self._watchdog.communicate(b"\n")
        return self._process.returncode is not None

    @property
    def failure(self) -> str:
        """How the command failed, or "" if it has not."""
        if not (status := self._process.returncode):
            return ""
        return f"exited with {status}" if status > 0 else f"was killed by signal {-status}"

    def new_lines(self) -> list[str]:
        """Return what the command has printed since the last call."""
        *lines, self._unended = (self._unended + (self._output.read() or b"")).split(b"\n")
        if self._unended and (self.has_ended or len(self._unended) > _LONGEST_LINE_BYTES):
            lines, self._unended = [*lines, self._unended], b""
        return [line.decode(errors="replace").rstrip() for line in lines]

    def close(self) -> None:
        """Ask the command to end, and kill what is left of it after a grace period."""
        if not self.has_ended:
            self._signal(signal.SIGTERM)
            # The shell dies at once, but the output ends only when the programs that it ran have.
            with suppress(subprocess.TimeoutExpired):
                self._process.communicate(timeout=_GRACE_SECONDS)
            self._signal(signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_GRACE_SECONDS)
        self._watchdog.kill()
        self._output.close()

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)
