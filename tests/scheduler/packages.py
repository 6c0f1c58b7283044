"""Plugin packages for tests: the manual's own examples, and small ones written on the spot."""

import functools
import re
import sys
from pathlib import Path

from tests.support.commands import run
from tests.support.processes import scratch_directory

MANUAL = Path(__file__).parents[2] / "docs/reference/python.md"


@functools.cache
def documented_package():
    """The directory of the manual's files, and an environment in which they are installed."""
    source, target = scratch_directory(), scratch_directory()
    for name, text in re.findall(r"^```\w+\n# (\S+)\n(.*?)^```", MANUAL.read_text(), re.M | re.S):
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_text(text)
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check")
    result = run([sys.executable, "-m", "pip", "install", *offline, "--target", target, source])
    assert result.returncode == 0, result.stdout + result.stderr
    return source, {"PYTHONPATH": str(target)}


def offer(directory, group, name, code, package="extras"):
    """An environment in which a package of one module offers `name` as an entry point."""
    metadata = directory / f"{package}-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(f"[restow.{group}]\n{name} = {package}:{name}\n")
    (directory / f"{package}.py").write_text(f"from restow.plugins import *\n{code}")
    return {"PYTHONPATH": str(directory)}
