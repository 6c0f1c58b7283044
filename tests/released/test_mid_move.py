"""Today's code ends the move in which a release was killed, from what that release had written."""

import json
from pathlib import Path

import pytest

from tests.released.mid_move import as_if_killed, run_command
from tests.support.api import node_of
from tests.support.availability import Availability
from tests.support.commands import run, run_restow, script
from tests.support.processes import Child
from tests.support.waiting import eventually

KILLED = sorted(Path(__file__).parent.glob("*/killed.json"))
BOTH_ENDED_WELL = [("shop/done-0", "Available", "busy"), ("shop/web-0", "Available", "busy")]
pytestmark = pytest.mark.parametrize("killed", KILLED, ids=lambda path: path.parent.name)


def restore(cluster, killed, *, seconds_ago):
    cluster.kubelet.termination_seconds = 0.1
    cluster.stage(as_if_killed(json.loads(killed.read_text()), seconds_ago))
    eventually(lambda: all(map(node_of, cluster.pods())), "the replacement to get a node")
    assert (marks(cluster, "Pod"), marks(cluster, "Node")) == ({"web-0"}, {"idle"})


def marks(cluster, kind):
    """The pods that are released, or the nodes that are fenced."""
    return {
        each["metadata"]["name"]
        for each in (cluster.pods() if kind == "Pod" else cluster.api.list(kind))
        if {"restow/released", "restow/fence"} & each["metadata"].get("annotations", {}).keys()
        or any(taint["key"].endswith("/restow") for taint in each["spec"].get("taints", ()))
    }


def assert_finished(cluster):
    assert cluster.evicted() == ["shop/web-0"]
    assert list(cluster.placement(app="web").values()) == ["busy"]
    assert marks(cluster, "Pod") == marks(cluster, "Node") == set()


def history(cluster):
    printed = run_restow("history", f"--kubeconfig={cluster.kubeconfig}", "-ojson").stdout
    return [(it["pod"], it["result"], it["landedOn"]) for it in json.loads(printed)["moves"]]


def test_a_run_waits_for_the_replacement_and_finishes_the_move(killed, cluster):
    cluster.kubelet.behave("never-ready")
    restore(cluster, killed, seconds_ago=5)
    command = run_command(cluster, script(), "policy-mid-move.yaml")
    with Availability(cluster) as seen, Child(command) as child:
        child.wait_until(lambda: not marks(cluster, "Node"), "the fence to be lifted")
        assert cluster.evicted() == []
        cluster.kubelet.turn("ready", labels={"app": "web"}, node="busy")
        assert child.wait() == 0, child.output()
    assert seen.lowest["web"] == 1
    assert_finished(cluster)
    assert history(cluster) == BOTH_ENDED_WELL


def test_a_run_hours_later_finishes_the_move_and_heeds_the_pauses(killed, cluster):
    restore(cluster, killed, seconds_ago=6 * 3600)
    cluster.wait_for_ready(2, app="web")
    # This policy neither starts first nor fences, and would move a pod of each paused namespace.
    result = run(run_command(cluster, script(), "policy-taints.yaml"))
    assert result.returncode == 0, result.stderr
    assert_finished(cluster)
    assert history(cluster) == BOTH_ENDED_WELL


def test_undo_finishes_the_move_and_lifts_the_fence(killed, cluster):
    restore(cluster, killed, seconds_ago=5)
    cluster.wait_for_ready(2, app="web")
    run_restow("undo", f"--kubeconfig={cluster.kubeconfig}")
    assert_finished(cluster)
