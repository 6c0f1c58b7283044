"""A roll that is stopped by a signal or a person, and the run that ends it."""

import signal

import pytest

from tests.live.rolling import watched_pool
from tests.support.waiting import eventually

pool = pytest.fixture(watched_pool)


def test_a_roll_that_is_killed_before_or_during_the_command_is_ended_by_the_next(pool):
    pool.cluster.kubelet.termination_seconds = 1.5
    with pool.start() as child:
        child.wait_until(pool.cluster.evicted, "the last eviction")
        child.process.send_signal(signal.SIGKILL)
    pool.cluster.kubelet.termination_seconds = 0.1
    with pool.start() as child:
        pool.cluster.api.delete("Node", pool.await_command(child))
        child.process.send_signal(signal.SIGKILL)
    eventually(pool.command_has_ended, "the command to be stopped")
    pool.finish("n1", "n2")
    assert pool.calls[0] == ["n1", "a", "cloud://n1"]


def test_a_person_who_uncordons_the_present_node_stops_the_roll(pool):
    pool.cluster.kubelet.behave(after=1.5)
    with pool.start("-ojson") as child:
        child.wait_for_output("while its replacement starts")
        pool.cluster.api.patch("Node", "n1", {"spec": {"unschedulable": False}})
        assert child.wait() == 3
    assert '"ended": "uncordoned"' in child.output()
    assert "Running the command" not in child.output()
    pool.cluster.kubelet.behave()
    pool.finish("n1", "n2")
