"""A roll whose command goes wrong, and a drain that asks before it begins."""

import os
import pty
import re
import signal
import subprocess

import pytest

from tests.live.rolling import machine, watched_pool
from tests.live.test_drain import cordoned, timed_out
from tests.support.commands import run_restow, script
from tests.support.processes import clean_environment
from tests.support.workloads import deployment

pool = pytest.fixture(watched_pool)


def test_a_command_that_fails_hangs_or_is_killed_stops_the_roll(pool):
    said = pool.fail_first_command()
    assert "n1 | ends with 7" in said
    assert "the command for n1 exited with 7" in said
    with pool.start() as child:
        pool.await_command(child)
        os.kill(pool.pid, signal.SIGKILL)
        assert child.wait() == 1
    hangs = "--then=echo hangs as $$; exec sleep 600"
    said = timed_out("pool=old", hangs, pool.connection, after="n1 | hangs as").stdout
    assert "the command for n1 was stopped" in said
    pool.pid = int(re.search(r"hangs as (\d+)", said)[1])
    assert pool.command_has_ended()
    assert cordoned(pool.cluster) == {"n1"}
    said = run_restow("status", pool.connection, status=3).stdout
    assert "has left n1 half done and 1 node not begun" in said
    assert "give --then again" in run_restow("drain", "pool=old", pool.connection, status=1).stderr
    pool.finish("n1", "n2")


def test_a_second_drain_does_not_repeat_a_command_that_is_still_running(pool):
    with pool.start() as first:
        assert pool.await_command(first) == "n1"
        with pool.start() as second:
            assert second.wait() == 1
        assert "another process is at work on the drain of pool=old" in second.output()
        assert "Running the command" not in second.output()
        pool.cluster.stage(machine("new-n1"))
        pool.end_command()
        pool.replace(first)
        assert first.wait() == 0, first.output()
    assert [call[0] for call in pool.calls] == ["n1", "n2"]


def test_on_a_terminal_it_asks_before_an_outage(cluster):
    cluster.kubelet.stop_slowly(600)
    recreated = deployment(
        "web", "n1", spec={"strategy": {"type": "Recreate"}}, terminationGracePeriodSeconds=600
    )
    cluster.stage(machine("n1"), machine("n2"), recreated)

    def on_terminal(typed, *flags):
        ours, its = pty.openpty()
        os.write(ours, typed)
        words = [script(), "drain", "n1", f"--kubeconfig={cluster.kubeconfig}", *flags]
        ended = subprocess.run(words, stdin=its, stdout=its, env=clean_environment(), timeout=120)
        shown = os.read(ours, 1 << 16).decode()
        os.close(ours), os.close(its)
        return ended.returncode, shown

    status, shown = on_terminal(b"n\n")
    assert (status, "Go ahead? [y/N]" in shown, cordoned(cluster)) == (3, True, set())
    status, shown = on_terminal(b"", "--yes", "--grace-period=1", "--probation=0")
    assert (status, "Go ahead" in shown, "\r\x1b[K0 of 1 node done" in shown) == (0, False, True)
