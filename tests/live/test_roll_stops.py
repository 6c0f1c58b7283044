"""A roll that is stopped by a signal or a person, and the run that ends it."""

import signal

import pytest

from tests.live.releases import replacement
from tests.live.rolling import watched_pool
from tests.support.waiting import eventually

pool = pytest.fixture(watched_pool)


def test_a_roll_that_is_killed_before_or_during_the_command_is_ended_by_the_next(pool):
    pool.cluster.kubelet.termination_seconds = 120  # The node is not empty before the kill.
    with pool.start() as child:
        child.wait_until(pool.cluster.evicted, "the last eviction")
        child.process.send_signal(signal.SIGKILL)
    pool.cluster.api.delete("Pod", "on-n1-0", "shop", gracePeriodSeconds=0)
    pool.cluster.kubelet.termination_seconds = 0.1
    with pool.start() as child:
        pool.cluster.api.delete("Node", pool.await_command(child))
        child.process.send_signal(signal.SIGKILL)
    eventually(pool.command_has_ended, "the command to be stopped")
    pool.finish("n1", "n2")
    assert pool.calls[0] == ["n1", "a", "cloud://n1"]


def test_a_person_who_uncordons_the_present_node_stops_the_roll(pool):
    pool.cluster.kubelet.behave("never-ready")
    with pool.start("-ojson") as child:
        replacement(pool.cluster, "on-n1")
        pool.cluster.api.patch("Node", "n1", {"spec": {"unschedulable": False}})
        pool.cluster.kubelet.behave()
        pool.cluster.kubelet.turn("ready", node="n2")
        assert child.wait() == 3
    assert '"ended": "uncordoned"' in child.output()
    assert "Running the command" not in child.output()
    pool.finish("n1", "n2")
