"""A pod that is Ready at first and crashes later takes few workloads down."""

import itertools

import pytest
from msgspec.structs import replace

from restow._app.inputs import Inputs
from restow._app.status import status
from restow._scheduler_model.profiles import Schedulers
from restow._stored.config_map import journal_of, stored_of
from restow._stored.journal import Fate
from restow._stored.roll import Roll, RolledNode, Stage
from tests.planning.scenes import TAINTS
from tests.rebalancer.imagined import ImaginedCluster
from tests.rebalancer.test_drain import drain
from tests.rebalancer.test_failing_pods import RETIRING, batches, runs, singles, triples
from tests.support.builders import DAY, NOW
from tests.support.plans import plan


def crashing_after(seconds, apps=lambda app: True):
    return lambda app, node: [(2, "ready"), *[(2 + seconds, "crashing")] * apps(app)]


def status_of(world, after=0):
    return status(Inputs(world.state, world.time + after, None, Schedulers.default()))


def stages(world):
    """Count the evictions between one wait for probation and the next."""
    times = [at for at, _ in world.evicted]
    ends = [n for n in range(1, len(times)) if times[n] - times[n - 1] > 100]
    return [last - first for first, last in itertools.pairwise([0, *ends, len(times)])]


def test_three_go_first_and_three_more_for_each_that_passes_as_the_plan_says():
    world = ImaginedCluster(RETIRING, singles(20))
    assert world.cycle(TAINTS).landed == 20
    assert stages(world) == [3, 12, 5]
    moves = plan([RETIRING, singles(20)], TAINTS).moves
    planned = [len(list(each)) for _, each in itertools.groupby(it.batch for it in moves)]
    assert batches(world) == planned


def test_a_greater_max_outages_lets_more_go_first():
    world = ImaginedCluster(RETIRING, singles(8))
    world.cycle(TAINTS, maxOutages=5)
    assert stages(world) == [5, 3]


def test_the_estimate_of_a_plan_includes_probation():
    [warning] = plan([RETIRING, singles(20)], TAINTS, cycleTimeout="3m").warnings
    assert "take about 4m: with a cycleTimeout of 3m, a run makes about 15 moves" in warning.message


@pytest.mark.parametrize("has_journal", [True, False])
@pytest.mark.parametrize("objects", [singles(8), triples(4)], ids=["singles", "triples"])
def test_a_crash_within_probation_takes_at_most_three_down(objects, has_journal):
    world = ImaginedCluster(RETIRING, objects)
    world.starts, world.may_store = crashing_after(100), has_journal
    runs(world, 4, apart=700)
    assert world.most_down == 3


@pytest.mark.parametrize("has_journal", [True, False])
def test_the_bound_holds_across_processes(has_journal):
    world = ImaginedCluster(RETIRING, singles(8))
    world.starts, world.may_store = crashing_after(100), has_journal
    runs(world, 8, apart=5, top={"maxNoOfPodsToEvictTotal": 1})
    assert world.most_down == 3


@pytest.mark.parametrize("has_journal", [True, False])
def test_the_bound_holds_for_pods_that_hang_without_a_crash(has_journal):
    world = ImaginedCluster(RETIRING, singles(6))
    world.starts, world.may_store = lambda app, node: [(2, "ready"), (60, "unready")], has_journal
    runs(world, 7, apart=200)
    assert (world.most_down, len(status_of(world).down)) == (3, 3)


def test_the_bound_holds_without_a_journal_when_no_replacement_gets_a_node():
    world = ImaginedCluster(RETIRING, singles(5))
    world._schedule, world.may_store = world.put, False
    runs(world, 5, apart=400)
    assert world.most_down == 3


def test_deleting_a_crashed_replacement_does_not_hide_the_miss():
    world = ImaginedCluster(RETIRING, singles(6))
    world.starts = crashing_after(60)
    runs(world, 1, apart=100, top={"maxNoOfPodsToEvictTotal": 3})
    for name in [name for name in world.pods if "-new" in name]:
        world.request("POST", "/eviction", body={"metadata": {"name": name}})
    world.idle(800)
    runs(world, 2, apart=800)
    assert (world.most_down, len(status_of(world).down)) == (3, 3)


def test_a_workload_passes_only_once_the_replacement_of_its_last_proven_pod_has():
    world = ImaginedCluster(RETIRING, triples(4))
    world.starts, world.stop_seconds, world.may_store = crashing_after(150), 10, False
    runs(world, 2)
    assert world.most_down == 3


def test_a_drain_stops_at_three_too():
    world = ImaginedCluster(RETIRING, singles(8))
    world.starts = crashing_after(60)
    outcome = drain(world, "old")
    assert (outcome.ended, world.most_down, len(outcome.left)) == ("stuck", 3, 5)


@pytest.mark.parametrize(
    ("crash_after", "asked", "ended", "seconds"),
    [
        (100, {}, "unavailable", 100),
        (200, {}, "emptied", 120),
        (100, {"timeout": 60}, "emptied", 60),
    ],
)
def test_a_drain_waits_out_its_last_probation(crash_after, asked, ended, seconds):
    world = ImaginedCluster(RETIRING, singles(2))
    world.starts = crashing_after(crash_after)
    outcome = drain(world, "old", **asked)
    assert outcome.ended == ended
    assert seconds <= outcome.seconds < seconds + 15


def test_a_drain_counts_probation_in_the_time_that_is_left(capsys):
    drain(ImaginedCluster(RETIRING, singles(4)), "old")
    lines = [it for it in capsys.readouterr().out.splitlines() if "probation of 2m" in it]
    assert "about 4m left" in lines[0]


def test_status_tells_of_a_roll_that_was_stopped_in_its_last_probation():
    world = ImaginedCluster(RETIRING, singles(1))
    roll = Roll(began=NOW, nodes=(RolledNode("gone", "uid", Stage.DONE),), has_command=True)
    stored_of(world.state).rolls = {"pool=old": replace(roll, process="killed", seen_at=NOW)}
    assert "it reported 1 of 1 node done 45s ago" in status_of(world, 45).unseen[-1]
    assert "did not end well; run it again" in status_of(world, 120).trouble[0]


def test_a_miss_voids_the_passes_of_the_moves_before_it():
    world = ImaginedCluster(RETIRING, singles(9))
    world.starts = crashing_after(60, lambda app: app == "one1")
    world.cycle(TAINTS)
    assert stages(world) == [3, 2, 4]


def test_a_restart_is_a_miss_though_the_pod_is_ready_again_when_a_run_looks():
    world = ImaginedCluster(RETIRING, singles(1))
    world.starts = lambda app, node: [(2, "ready"), (60, "crashing"), (61, "ready")]
    runs(world, 2)
    assert [it.fate for it in journal_of(world.state).moves] == [Fate.CRASHING]


@pytest.mark.parametrize(("apart", "fate"), [(3600, Fate.CRASHING), (700, Fate.AVAILABLE)])
def test_a_later_crash_is_a_miss_only_if_no_run_saw_the_pod_outlast_start_timeout(apart, fate):
    world = ImaginedCluster(RETIRING, singles(1))
    world.starts = crashing_after(1000)
    runs(world, 3, apart=apart)
    assert world.time > NOW + 1000
    assert [it.fate for it in journal_of(world.state).moves] == [fate]


@pytest.mark.parametrize(("by", "told"), [("run", 1), ("drain", 0)])
def test_status_tells_of_a_run_that_died_before_any_cycle_ended(by, told):
    world = ImaginedCluster(RETIRING, singles(1))
    world.cycle(TAINTS) if by == "run" else drain(world, "old")
    stored = stored_of(world.state)
    stored.journal = replace(stored.journal, last_cycle=None)
    assert (len(status_of(world).trouble), len(status_of(world, 2 * DAY).trouble)) == (0, told)
