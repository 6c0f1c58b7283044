"""Run Restow's installed commands as a user would: in a subprocess, with a clean environment."""

import subprocess
import sysconfig
from pathlib import Path

from tests.support.processes import Child, clean_environment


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


def run_restow(*arguments, status=0, name="restow", **options):
    """Run to the end, checking the exit status (None: any) and that no traceback was shown."""
    result = run([script(name), *arguments], **options)
    assert "Traceback" not in result.stderr, result.stderr
    assert status in (None, result.returncode), f"exit {result.returncode}\n{result.stderr}"
    return result


def start_restow(*arguments, name="restow", **options):
    """Start in the background; use the Child as a context manager."""
    return Child([script(name), *arguments], **options)
