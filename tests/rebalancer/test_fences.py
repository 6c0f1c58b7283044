"""Fences in whole cycles: they stand while they are needed, and none outlives its purpose."""

import itertools

import pytest

from restow._kube.errors import ApiError
from restow._planning.options import PlanOptions
from restow._rebalancer.cycle import CycleOptions, run_cycle
from restow._scheduler_model.profiles import Schedulers
from restow._stored.fence import Purpose, fence_of
from tests.planning.scenes import HIGH, LOW, TAINTS, load, nodes
from tests.planning.test_fences import HOMESICK, HOT, IDLE, agent, fenced
from tests.rebalancer.imagined import ImaginedCluster, KilledError
from tests.support.builders import node, pod, workload
from tests.support.plans import policy


def standing(world):
    return {
        it.name: fence_of(it).purpose.value for it in world.state.nodes.records if it.fence_mark
    }


def newcomers(world):
    return sorted(pod.node for pod in world.state.pods() if pod.uid.startswith("uid-"))


def test_a_fence_goes_up_before_the_move_and_is_lifted_after_it():
    world = ImaginedCluster(HOT)
    report = world.cycle(LOW, fence=True)
    assert (report.evicted, report.missed, newcomers(world)) == (1, 0, ["n2"])
    assert ([name for name, _ in world.patches], standing(world)) == (["n1", "n1"], {})


def test_it_is_not_written_again_for_each_batch():
    world = ImaginedCluster(nodes(2), load("n2", "2"), [workload(app, "n1") for app in "abcdef"])
    assert world.cycle(HIGH, fence=True, probation="0s").evicted == 6
    assert (newcomers(world), len(world.patches)) == (["n2"] * 6, 2)


def test_it_waits_for_a_namesake_that_comes_late():
    slow = [workload(app, "n1", kind="StatefulSet", cpu="800m", **HOMESICK) for app in "abc"]
    world = ImaginedCluster(nodes(2), slow)
    world.stop_seconds = 200
    assert world.cycle(LOW, fence=True).missed == 0
    assert (newcomers(world), standing(world)) == (["n2"], {})


def test_but_not_for_a_replacement_that_is_only_slow_to_start():
    world, seen = ImaginedCluster(HOT), []
    world.starts = lambda app, node: [(400, "ready")]
    world.later(100, lambda: seen.append(standing(world)))
    world.cycle(LOW, fence=True)
    assert seen == [{}]


@pytest.mark.parametrize("end", ["killed", "stopped", "deposed"])
def test_none_is_left_wherever_a_process_ends(end):
    """A stopped process lifts its own. Any other's are the next cycle's, though that is paused."""
    left_some = False
    for last in itertools.count(1):
        world, steps = ImaginedCluster(IDLE), itertools.count(1)
        run = world.process()

        def step(run=run, steps=steps, last=last):
            if next(steps) == last:
                run._stop.set()
                if end != "stopped":
                    run._leading = run.fences._leading = lambda: False
                if end == "killed":
                    raise KilledError

        world.on_step = step
        try:
            ended = world.cycle(HIGH, run, fence=True).ended
        except KilledError:
            ended = "stopped"
        if ended != "stopped":
            break
        left_some |= bool(standing(world))
        frozen = [{"from": "2000-01-01T00:00:00Z", "until": "2100-01-01T00:00:00Z"}]
        assert world.cycle(HIGH, freezes=frozen).evicted == 0
        assert standing(world) == {}
    assert left_some == (end != "stopped")


def test_without_the_right_nothing_moves_that_needed_a_fence(capsys):
    world = ImaginedCluster(HOT)
    world.refuses_patch = lambda name: ApiError("", 403, b"forbidden")
    report = world.cycle(LOW, fence=True)
    assert (world.evicted, report.ended) == ([], "settled")
    assert all("grant patch on nodes" in hold.detail for hold in report.holds)
    assert capsys.readouterr().err.count("grant patch on nodes") == 1


def test_fences_go_up_together_or_no_move_is_made():
    world = ImaginedCluster(IDLE)
    world.refuses_patch = lambda name: ApiError("", 500, b"webhook") if name == "n2" else None
    world.cycle(HIGH, fence=True)
    assert (world.evicted, standing(world)) == ([], {})


def test_a_proposal_that_fails_halfway_loses_its_fence():
    world = ImaginedCluster(nodes(2), load("n2", "2"), [workload(app, "n1") for app in "abc"])
    world.refuses = lambda name: ApiError("", 400, b"denied") if name == "b-0" else None
    world.cycle(HIGH, fence=True)
    assert "b-0" in world.pods
    assert world.patches
    assert standing(world) == {}


def between_cycles(*objects, **fields):
    world = ImaginedCluster(fenced("n1", emptied=True, **fields), node("n2", cpu="2"), objects)
    run = world.process()
    world.cycle(TAINTS, run, fence=True)
    run.idle(60)
    assert standing(world) == {"n1": "Empty"}
    return world, run


def test_between_cycles_a_pending_pod_opens_the_node_at_once():
    world, run = between_cycles()
    world.put(pod("late", cpu="3"))
    run.idle(3)
    assert standing(world) == {}


def test_so_does_a_daemon_set_that_must_replace_its_pod():
    world, run = between_cycles(agent("n1"), daemons=("shop/agent",))
    world.put(agent("n1", terminating=True))
    run.idle(3)
    assert standing(world) == {}


def test_a_node_that_nobody_removes_is_opened_and_rests_for_a_day():
    world, run = between_cycles()
    run.idle(600)
    assert (standing(world), world.nodes["n1"]["spec"]["taints"]) == ({"n1": Purpose.REST}, [])
    run.idle(86400)
    world.cycle(TAINTS, run)
    assert standing(world) == {}


def test_replacements_are_kept_off_a_suspect_node():
    retiring = node("n0", taints=["retire:NoSchedule"])
    apps = [workload(f"app{number}", "n0 n2", **HOMESICK) for number in range(6)]
    world = ImaginedCluster(retiring, nodes(2), apps)
    world.starts = lambda app, node: [(2, "no-image" if node == "n1" else "ready")]
    for _ in range(4):
        world.cycle(TAINTS, fence=True)
        world.idle(3600)
    assert (newcomers(world), standing(world)) == (["n1"] * 2 + ["n2"] * 4, {})


def cycle_beside_an_installation(world, strategies):
    rules, options = (
        policy(strategies, fence=True),
        CycleOptions(planning=PlanOptions(manages_taints=False)),
    )
    return run_cycle(world.process(), rules, Schedulers.default(), options)


def test_a_cycle_that_owns_only_its_own_fences_raises_and_lifts_those():
    world = ImaginedCluster(HOT, fenced("n3", emptied=True))
    assert cycle_beside_an_installation(world, LOW).evicted == 1
    assert ([name for name, _ in world.patches], standing(world)) == (["n1", "n1"], {"n3": "Empty"})


def test_of_the_fences_of_others_it_lifts_only_those_that_have_expired():
    theirs = {"holder": "kube-system/Deployment/restow"}
    others = [fenced("n3", Purpose.MOVE, **theirs), fenced("n4", **theirs), fenced("n5", lasts=-1)]
    world = ImaginedCluster(node("n1", taints=["a:NoSchedule"]), node("n2"), others)
    world.put(workload("web", "n1 n2"))
    assert cycle_beside_an_installation(world, TAINTS).evicted == 1
    assert standing(world) == {"n3": "Move", "n4": "Empty"}
