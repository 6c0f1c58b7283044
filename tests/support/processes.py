"""Child processes that cannot outlive the tests, with free ports and a clean environment."""

import contextlib
import functools
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.forking import Forked, can_fork
from tests.support.waiting import eventually

# Below the range that the kernel hands out, so no outgoing connection takes a port between
# our choosing it and a server binding it, or while that server restarts.
_PORTS = iter(random.SystemRandom().sample(range(12_000, 32_000), 20_000))


def free_port():
    for port in _PORTS:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise RuntimeError("no free port on 127.0.0.1")


def scratch_directory():
    """A new directory that is removed when this process ends."""
    directory = Path(tempfile.mkdtemp(prefix="restow-"))
    _tell_reaper(f"+{directory}")
    return directory


def finished_lines(log):
    """The whole lines that are left in a binary file that another process is writing."""
    # One read: a second one could bring the rest of a half-written line as if it were a line.
    return log.read().split(b"\n")[:-1]


def clean_environment(**extra):
    """An environment with no credentials, proxies or terminal settings of the caller's."""
    return {"PATH": os.environ["PATH"], "HOME": str(_empty_home()), "LANG": "C.UTF-8", **extra}


@functools.cache
def _empty_home():
    return scratch_directory()


@functools.cache
def _reaper():
    script = Path(__file__).with_name("reaper.py")
    return subprocess.Popen(
        [sys.executable, "-I", "-S", script],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    )


def _tell_reaper(line):
    _reaper().stdin.write(f"{line}\n".encode())


class Child:
    """A background program whose standard output and error go to one log file."""

    def __init__(self, command, *, log=None, env=None, cwd=None):
        self.name = Path(command[0]).name
        self.log = Path(log) if log else scratch_directory() / f"{self.name}.log"
        self.log.write_bytes(b"")
        words = [str(word) for word in command]
        self.process = self._start(words, clean_environment(**(env or {})), cwd)
        self.pid = self.process.pid
        self._stopped = False
        _tell_reaper(f"+{self.pid}")

    def _start(self, command, env, cwd):
        with self.log.open("wb") as output:
            return subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                env=env,
                cwd=cwd,
                # Not a session: Linux would give each one as much CPU as all the test processes.
                process_group=0,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def running(self):
        return self.process.poll() is None

    def output(self):
        return self.log.read_text(errors="replace")

    def wait_until(self, probe, what, *, timeout=120.0):
        """Like `eventually`, but fails at once, with the log, if the program ends first."""

        def while_running():
            running = self.running
            seen = probe()
            if not seen and not running:
                raise RuntimeError(f"{self.name} ended before {what}:\n{self.output()[-4000:]}")
            return seen

        try:
            return eventually(while_running, what, timeout=timeout)
        except TimeoutError as error:
            error.add_note(f"{self.name} logged:\n{self.output()[-4000:]}")
            raise

    def wait_for_output(self, text, *, count=1, timeout=120.0):
        self.wait_until(lambda: self.output().count(text) >= count, repr(text), timeout=timeout)

    def wait(self, timeout=120.0):
        """The exit status, once the program has ended."""
        self.process.wait(timeout)
        self.kill()
        return self.process.returncode

    def terminate(self, timeout=120.0):
        """Send SIGTERM and return the exit status."""
        self.process.terminate()
        return self.wait(timeout)

    def kill(self):
        if self._stopped:
            return
        self._stopped = True
        if self.running:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self.process.wait()
        _tell_reaper(f"-{self.pid}")


class Script(Child):
    """A Python script, forked with Restow already imported where that is possible.

    A forked one can read a file as its standard input, and write its output apart from the log.
    """

    def __init__(self, command, *, stdin=os.devnull, stdout=None, **options):
        self._stdin, self._stdout = stdin, stdout
        super().__init__(command, **options)

    def _start(self, command, env, cwd):
        if not can_fork(env):
            return super()._start([sys.executable, "-P", *command], env, cwd)
        streams = {"stdin": self._stdin, "stdout": self._stdout or self.log, "stderr": self.log}
        return Forked(command, **streams, env=env, cwd=cwd)
