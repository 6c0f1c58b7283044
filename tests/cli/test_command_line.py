"""The frame around every command: help, exit statuses, completion, progress."""

import json
import os
import pty
import shlex
import signal
import subprocess
import sys

import click
import pytest

from restow import __version__
from restow._cli import COMMANDS
from restow._cli.dispatch import root
from restow._cli.main import descheduler, restow
from restow._reports import progress as progress_module
from tests.snapshots.dumps import as_list, sample
from tests.support.commands import run, script
from tests.support.processes import clean_environment
from tests.support.waiting import eventually


def test_the_overview_imports_no_library():
    result = run([sys.executable, "-X", "importtime", "-m", "restow", "--help"])
    assert all(f"\n  {name} " in result.stdout for name in COMMANDS)
    assert "restow._cli.main" in result.stderr
    assert not any(heavy in result.stderr for heavy in ("click", "numpy", "msgspec", "rich"))


@pytest.mark.parametrize("name", sorted(set(COMMANDS) - {"version"}))
def test_every_command_shows_examples_that_use_its_own_options(name, capsys):
    assert restow(["help", name]) == 0
    examples = capsys.readouterr().out.partition("Examples:")[2]
    assert f"restow {name}" in examples
    command = root.get_command(click.Context(root), name)
    known = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
    for line in examples.replace("\\\n", " ").splitlines():
        own = line.partition(f"restow {name}")[2].split("|")[0].split()
        assert {word.split("=")[0] for word in own if word.startswith("--")} <= known


@pytest.mark.parametrize("name", ["drain", "pause", "resume", "undo", "untaint", "run", "schedule"])
def test_a_command_that_writes_promises_no_default_kubeconfig(name, capsys):
    assert restow([name, "--help"]) == 0
    shown = capsys.readouterr().out
    assert "--kubeconfig" in shown
    assert "~/.kube/config" not in shown


def test_versions(capsys):
    assert (restow(["--version"]), restow(["version"]), descheduler(["version"])) == (0, 0, 0)
    own = f"restow {__version__}"
    assert capsys.readouterr().out.splitlines() == [own, own, f"Descheduler version {own}"]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "Commands:"),
        ("plna", 2, "Did you mean 'plan'?"),
        ("plan --snapshot x", 2, "--policy-config-file"),
        ("nodes --snapshot x --now yesterday", 2, "is not a time"),
        ("nodes --snapshot x --context prod", 2, "not both"),
        ("plan --snapshot - --policy-config-file -", 2, "Only one file"),
        ("nodes --snapshot gone.json", 1, "error: gone.json: no such file"),
        ("nodes --snapshot '\x1b[31m'", 1, "error: \\x1b[31m: no such file"),
        ("nodes --kubeconfig gone.yaml", 1, "gone.yaml"),
    ],
)
def test_exit_statuses(line, status, message, capsys):
    assert restow(shlex.split(line)) == status
    shown = capsys.readouterr()
    assert message in shown.err
    assert shown.out == ""


def start_snapshot():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [script(), "snapshot", "--snapshot=-"]
    return subprocess.Popen(command, env=clean_environment(), **pipes)


def test_a_reader_that_leaves_early_gets_no_traceback():
    with start_snapshot() as child:
        child.stdout.close()
        child.stdin.write(json.dumps(as_list(sample())).encode())
        child.stdin.close()
        assert (child.stderr.read(), child.wait()) == (b"", 141)


def test_help_into_a_closed_pipe_gets_no_traceback():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        streams = {"stdout": pipe, "stderr": subprocess.PIPE}
        result = subprocess.run(
            [script(), "--help"], env=clean_environment(), check=False, **streams
        )
    assert (result.stderr, result.returncode) == (b"", 141)


def test_ctrl_c_gets_no_traceback_and_numpy_starts_no_thread():
    # A shell's background jobs inherit an ignored SIGINT, and would pass that on.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    with start_snapshot() as child:
        signal.signal(signal.SIGINT, earlier)
        # More than a pipe holds, so the reader is running by the time this returns.
        child.stdin.write(b"[" + b" " * (1 << 21))
        child.stdin.flush()
        if sys.platform == "linux":
            assert os.listdir(f"/proc/{child.pid}/task") == [str(child.pid)]  # noqa: PTH208
        child.send_signal(signal.SIGINT)
        assert (child.communicate()[1], child.returncode) == (b"", 130)


def test_bash_completes_commands_and_options():
    shell = """
        eval "$(restow completion bash)" 2>/dev/null
        function=$(complete -p restow | sed 's/.*-F \\([^ ]*\\).*/\\1/')
        ask() { COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)) COMPREPLY=(); $function restow; }
        ask restow sna; echo "${COMPREPLY[@]}"
        ask restow plan --pol; echo "${COMPREPLY[@]}"
    """
    path = f"{script().parent}{os.pathsep}{os.environ['PATH']}"
    result = run(["bash", "-c", shell], env={"PATH": path})
    assert result.stdout.split() == ["snapshot", "--policy-config-file"], result.stderr


def test_progress_shows_on_a_terminal_and_is_erased(monkeypatch):
    monkeypatch.setattr(progress_module, "_QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    screen, device = pty.openpty()
    os.set_blocking(screen, False)
    seen = bytearray()

    def has(test):
        seen.extend(window.read() or b"")
        return test(seen)

    with os.fdopen(screen, "rb", 0) as window, os.fdopen(device, "w") as terminal:
        monkeypatch.setattr(sys, "stderr", terminal)
        with progress_module.progress("Reading") as show:
            show("7 objects")
            eventually(lambda: has(lambda text: b"Reading: 7 objects" in text), "progress")
        eventually(lambda: has(lambda text: text.endswith(b"\r\x1b[K")), "an empty line")


def test_a_plan_from_a_dump_imports_no_client_and_no_simulation(tmp_path):
    (dump := tmp_path / "dump.json").write_text(json.dumps(as_list(sample())))
    words = ["-m", "restow", "plan", "--consolidate", f"--snapshot={dump}", "-ojson"]
    result = run([sys.executable, "-X", "importtime", *words])
    assert (result.returncode, "restow._planning.cycle" in result.stderr) == (0, True)
    assert not any(heavy in result.stderr for heavy in ("urllib3", "restow._simulation"))


def test_ctrl_c_ends_long_work_without_undoing_it():
    program = """
import signal
from restow._reports.progress import progress
with progress("Planning"):
    try:
        signal.raise_signal(signal.SIGINT)
    finally:
        print("undoing")
"""
    handled = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    result = run([sys.executable, "-c", handled + program])
    assert (result.returncode, result.stdout, result.stderr) == (130, "", "")


def test_progress_stays_out_of_a_log(monkeypatch, capsys):
    monkeypatch.setattr(progress_module, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress_module.threading, "Thread", None)
    with progress_module.progress("Reading") as show:
        show("7 objects")
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("plan", "--policy-config-file"),
        ("simulate", "--scheduler-config"),
        ("nodes", "--kubeconfig"),
        ("validate policy.yaml", "--scheduler-config"),
    ],
)
def test_a_flag_for_one_file_is_not_given_twice(command, flag, capsys):
    assert restow([*command.split(), flag, "a.yaml", f"{flag}=b.yaml"]) == 2
    assert f"{flag} takes one file, but is given 2 times" in capsys.readouterr().err


def test_a_process_with_threads_at_work_ends_before_its_libraries_are_taken_apart(tmp_path):
    script = tmp_path / "watching.py"
    script.write_text(
        "import atexit, os, sys, threading\n"
        "from restow._cli.main import restow\n"
        "atexit.register(os._exit, 99)  # stands in for a library that crashes as it ends\n"
        "threading.Thread(target=threading.Event().wait, daemon=True).start()\n"
        "status = restow()\n"
        "print('still buffered')\n"
        "sys.exit(status)\n"
    )
    command = [sys.executable, script, "version"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0
    assert result.stdout.endswith("still buffered\n")
