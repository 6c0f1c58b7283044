"""Run Restow's installed commands as a user would: in a process with a clean environment."""

import subprocess
import sysconfig
import tempfile
from pathlib import Path

from tests.support.forking import can_fork
from tests.support.processes import Script, clean_environment


def script(name="restow"):
    return Path(sysconfig.get_path("scripts")) / name


def run(command, *, stdin="", env=None, cwd=None, timeout=180):
    """Run any program to its end and return its CompletedProcess, with text output."""
    return subprocess.run(
        [str(word) for word in command],
        input=stdin,
        capture_output=True,
        text=True,
        env=clean_environment(**(env or {})),
        cwd=cwd,
        timeout=timeout,
    )


def _run_forked(command, *, stdin="", timeout=180, **options):
    with tempfile.TemporaryDirectory() as directory:
        files = {name: Path(directory, name) for name in ("stdin", "stdout", "log")}
        files["stdin"].write_text(stdin)
        files["stdout"].touch()
        with Script(command, **files, **options) as child:
            status = child.wait(timeout)
        stdout = files["stdout"].read_text()
        return subprocess.CompletedProcess(command, status, stdout, child.output())


def without_probation(arguments):
    """A live drain would wait for minutes, so it has no probation unless the test gives one."""
    words = [str(word) for word in arguments]
    is_live = words[:1] == ["drain"] and not {"--dry-run", "--help"} & set(words)
    return [words[0], "--probation=0s", *words[1:]] if is_live else words


def run_restow(*arguments, status=0, name="restow", **options):
    """Run to the end, checking the exit status (None: any) and that no traceback was shown."""
    runner = _run_forked if can_fork(options.get("env")) else run
    result = runner([script(name), *without_probation(arguments)], **options)
    assert "Traceback" not in result.stderr, result.stderr
    assert status in (None, result.returncode), f"exit {result.returncode}\n{result.stderr}"
    return result


def start_restow(*arguments, name="restow", **options):
    """Start in the background; use the Child as a context manager."""
    return Script([script(name), *without_probation(arguments)], **options)
