"""When new pods don't work, a run takes almost nothing down, and the next run remembers."""

import contextlib
import itertools
import random
from collections import Counter

import pytest

from restow._base.clock import format_time
from restow._base.errors import RestowError
from restow._kube.errors import ApiError, TransportError
from restow._planning.cycle import Cycle
from restow._planning.planner import steered_nodes
from restow._rebalancer.cycle import CycleOptions, run_cycle
from restow._scheduler_model.profiles import Schedulers
from restow._stored.config_map import config_map, journal_of
from restow._stored.journal import Fate
from tests.planning.scenes import LOW, TAINTS
from tests.rebalancer.imagined import ImaginedCluster, KilledError
from tests.support.builders import NOW, manifest, node, workload
from tests.support.plans import held, plan, policy

BIG = {"cpu": "64"}
RETIRING = [node("old", taints=["repair:NoSchedule"], **BIG), node("n1", **BIG), node("n2", **BIG)]


def singles(count):
    return [workload(f"one{number}", "old") for number in range(count)]


def triples(count, **spec):
    made = [workload(f"three{number}", "old old old") for number in range(count)]
    for each in made:
        each[-1]["spec"] |= spec
    return made


def runs(world, count, *, apart=120, **options):
    """As a CronJob makes them."""
    reports = []
    for _ in range(count):
        reports.append(world.cycle(TAINTS, **options))
        world.idle(apart)
    return reports


def batches(world):
    return [len(list(each)) for _, each in itertools.groupby(at for at, _ in world.evicted)]


def test_a_cycle_starts_with_one_pod_of_a_replicated_workload_and_doubles():
    world = ImaginedCluster(RETIRING, singles(1), [workload(f"w{n}", "old n1") for n in range(20)])
    assert world.cycle(TAINTS).landed == 21
    assert (world.evicted[0][1], batches(world)) == ("w0-0", [1, 2, 4, 8, 6])


def test_a_miss_sets_the_batch_back_to_one():
    world = ImaginedCluster(RETIRING, [workload(f"w{n:02}", "old n1") for n in range(13)])
    world.starts = lambda app, node: [(3, "crashing")] if app == "w06" else [(2, "ready")]
    world.cycle(TAINTS)
    assert batches(world) == [1, 2, 4, 1, 2, 3]


def test_clearing_pods_that_do_not_work_takes_no_trust_and_earns_none():
    broken = [workload(f"bad{n}", "n1", ready=False, restarts=9) for n in range(9)]
    world = ImaginedCluster(RETIRING, broken, [workload(f"w{n}", "old n1") for n in range(3)])
    world.cycle({"RemovePodsHavingTooManyRestarts": {"podRestartThreshold": 5}} | TAINTS)
    assert batches(world) == [10, 2]


@pytest.mark.parametrize("seconds", [5, 70])
def test_when_no_image_can_be_pulled_two_pods_are_lost_and_then_one_after_each_rest(seconds):
    world = ImaginedCluster(RETIRING, singles(20), triples(2))
    world.starts = lambda app, node: [(seconds, "no-image")]
    assert [report.ended for report in runs(world, 4)] == ["braked"] * 4
    assert (len(world.evicted), world.most_down) == (2, 0)
    assert sum(reason == "Braked" for *_, reason, _ in world.events) == 1
    runs(world, 48, apart=1800)
    assert 1 <= world.most_down <= 3
    assert len(world.evicted) <= 5


def test_the_brake_lifts_once_a_trial_ends_well():
    world = ImaginedCluster(RETIRING, triples(6))
    world.admits = lambda app: False
    assert runs(world, 1, apart=0)[0].ended == "braked"
    world.admits = lambda app: True
    world.idle(660)
    assert (world.cycle(TAINTS).ended, len(world.evicted)) == ("settled", 6 * 3)


@pytest.mark.parametrize("stored", ["forbidden", "{damaged", '{"version": 2}'])
def test_without_a_journal_at_most_one_more_pod_goes_in_a_run(stored, capsys):
    world = ImaginedCluster(RETIRING, singles(20))
    world.starts = lambda app, node: [(5, "no-image")]
    world.may_store = stored != "forbidden"
    world.config_map = config_map({"journal.json": stored})
    world.config_map["metadata"]["resourceVersion"] = "1"
    assert [report.evicted for report in runs(world, 8, apart=3600)] == [1, 1, 1, 0, 0, 0, 0, 0]
    assert world.config_map["data"]["journal.json"] == stored
    said = capsys.readouterr().err
    assert said.count("in memory only" if stored == "forbidden" else "journal.json in") == 8


def test_nor_with_a_role_that_may_update_a_config_map_that_is_not_there():
    world = ImaginedCluster(RETIRING, singles(20))
    world.starts, world.may_create = lambda app, node: [(5, "no-image")], False
    assert [report.evicted for report in runs(world, 5, apart=3600)] == [1, 1, 1, 0, 0]


def test_without_a_journal_someones_bad_release_counts_as_one_miss():
    crashing = {"ready": False, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}
    bad = workload("bad", ["n1"] * 9, each={n: {"age": 900 + n} for n in range(9)}, **crashing)
    world = ImaginedCluster(RETIRING, bad, singles(2))
    world.may_store = False
    assert world.cycle(TAINTS).evicted == 2


def test_the_moves_that_another_process_has_made_and_ended_count_before_the_next_batch():
    world = ImaginedCluster(RETIRING, singles(9))
    run = world.process()
    opening = run.journal.load

    def overtaken():
        found = opening()
        world.cycle(TAINTS, maxMovesPerHour=2)
        world.state.attach(found)
        return found

    run.journal.load = overtaken
    assert (world.cycle(TAINTS, run, maxMovesPerHour=2).evicted, len(world.evicted)) == (0, 2)


def test_an_eviction_with_no_answer_keeps_its_place_among_the_outages():
    world = ImaginedCluster(RETIRING, singles(3))
    world.starts = lambda app, node: [(30, "ready")]

    def arrives_late(name):
        world.refuses = lambda name: None
        world.later(10, world._evict, name)
        return TransportError("no answer", sent=True)

    world.refuses = arrives_late
    runs(world, 2, maxOutages=1)
    assert (len(world.evicted), world.most_down) == (3, 1)


def test_a_stop_in_mid_batch_leaves_no_record_of_a_move_that_was_not_made():
    world = ImaginedCluster(RETIRING, triples(3))
    run = world.process()
    world.on_step = lambda: len(world.evicted) == 2 and run._stop.set()
    assert world.cycle(TAINTS, run).ended == "stopped"
    stored = world.process().journal.load().journal
    assert [it.fate for it in stored.moves] == [Fate.AVAILABLE, Fate.IN_FLIGHT]


def test_a_node_that_cannot_start_pods_becomes_a_suspect_and_is_fed_no_more():
    busy = workload("busy", "n2", cpu="8")
    world = ImaginedCluster(RETIRING, busy, singles(20), triples(3))
    world.starts = lambda app, node: [] if node == "n1" else [(2, "ready")]
    reports = runs(world, 8, apart=1800)
    assert len(world.evicted) == 2
    assert any("failed to start" in hold.detail for hold in reports[-1].holds)
    world.starts = lambda app, node: [(2, "ready")]
    world.put(workload("proof", "n1", age=NOW - world.time))
    assert world.cycle(TAINTS).evicted > 20


def with_a_slow_node(start_seconds):
    apps = [workload(f"app{number}", "old n2") for number in range(80)]
    world = ImaginedCluster(RETIRING, node("n3", **BIG), node("slow", **BIG), apps)
    world.starts = lambda app, node: [(start_seconds if node == "slow" else 2, "ready")]
    return world


def test_a_node_whose_new_pods_hang_is_not_fed_until_they_time_out():
    world = with_a_slow_node(10**6)
    runs(world, 3)
    assert 2 <= len(list(world.state.pods_on("slow"))) <= 4


def test_a_node_that_is_only_slow_to_pull_gets_its_pods_all_the_same():
    world = with_a_slow_node(200)
    assert (runs(world, 2)[-1].missed, len(world.evicted)) == (0, 80)


def test_a_pod_that_is_never_created_is_a_miss_while_the_old_one_is_still_ending():
    world = ImaginedCluster(RETIRING, singles(30))
    world.admits, world.stop_seconds = lambda app: False, 150
    assert runs(world, 1)[0].missed == 2
    runs(world, 12, apart=1800)
    assert world.most_down == len(world.evicted) == 3


def test_a_replacement_is_trusted_only_after_min_ready_seconds():
    world = ImaginedCluster(RETIRING, triples(4, minReadySeconds=180))
    world.starts = lambda app, node: [(2, "ready"), (152, "crashing")]
    runs(world, 4)
    assert world.went_down == set()
    assert max(Counter(name.partition("-")[0] for _, name in world.evicted).values()) == 1


def crash_loop(ready_for):
    """With no readiness probe, it is Ready whenever it runs."""
    starts = range(2, 6000, ready_for + 60)
    return [it for at in starts for it in ((at, "ready"), (at + ready_for, "crashing"))]


@pytest.mark.parametrize(("ready_for", "proof", "lost"), [(1, "0s", 3), (150, "3m", 3)])
def test_a_workload_that_reads_ready_between_crashes_is_still_down(ready_for, proof, lost):
    world = ImaginedCluster(RETIRING, singles(20))
    world.starts = lambda app, node: crash_loop(ready_for)
    runs(world, 30, apart=170, minReady=proof)
    assert len(world.evicted) == lost
    assert {it.fate for it in journal_of(world.state).moves} == {Fate.CRASHING}


def test_a_crash_soon_after_a_move_has_ended_well_is_a_miss_for_the_next_run_too():
    world = ImaginedCluster(RETIRING, singles(2))
    world.starts = lambda app, node: [(2, "ready"), (60, "crashing")]
    reports = runs(world, 3)
    assert [(it.missed, it.ended) for it in reports] == [
        (0, "settled"),
        (2, "braked"),
        (0, "braked"),
    ]
    assert [it.is_open for it in journal_of(world.state).moves] == [True, True]


def test_slow_starts_delay_moves_and_stop_none():
    slow = workload("web", ["old"] * 12)
    for pod in slow[:-1]:
        pod["status"]["conditions"][0]["lastTransitionTime"] = format_time(NOW - 86_400 + 70)
    short, ample = (plan([RETIRING, slow], TAINTS, cycleTimeout=it) for it in ("10m", "15m"))
    assert [it.message for it in short.warnings if it.code == "CycleTooShort"] == [
        "as slowly as these pods start and pass probation, the moves take about 14m: with a "
        "cycleTimeout of 10m, a run makes about 9 moves and leaves the rest to later cycles"
    ]
    assert (len(ample.moves), [it.code for it in ample.warnings]) == (12, [])
    world = ImaginedCluster(RETIRING, slow)
    world.starts = lambda app, node: [(70, "ready")]
    assert [(it.ended, it.evicted) for it in runs(world, 2)] == [("timed out", 9), ("settled", 3)]


def test_one_slow_start_holds_up_no_other_workload():
    world = ImaginedCluster(RETIRING, triples(5))
    world.starts = lambda app, node: [(500 if app == "three0" else 2, "ready")]
    world.cycle(TAINTS)
    assert sum(at < NOW + 200 for at, _ in world.evicted) == 13


@pytest.mark.parametrize(("setting", "most"), [({}, 3), ({"maxOutages": 1}, 1)])
def test_only_replicas_go_down_a_few_at_a_time(setting, most):
    world = ImaginedCluster(RETIRING, singles(14))
    world.starts = lambda app, node: [(20, "ready")]
    assert (world.cycle(TAINTS, **setting).evicted, world.most_down) == (14, most)
    assert {move.down_seconds for move in journal_of(world.state).moves} == {20}


def pause(namespace, value="true"):
    return manifest("Namespace", namespace, meta={"annotations": {"restow/paused": value}})


SOON = format_time(NOW + 3)
TOLD = {
    "a pause of all": (lambda world, run: world.put(pause("kube-system")), {}, "Paused"),
    "a pause of the namespace": (lambda world, run: world.put(pause("shop")), {}, "Paused"),
    "a freeze": (None, {"freezes": [{"from": SOON, "until": "2027-01-01T00:00:00Z"}]}, "Window"),
    "a new policy": (lambda world, run: setattr(world, "has_new_policy", True), {}, None),
}


@pytest.mark.parametrize(("act", "settings", "cause"), TOLD.values(), ids=list(TOLD))
def test_what_people_say_in_mid_batch_is_heeded_before_the_next_move(act, settings, cause):
    world = ImaginedCluster(RETIRING, triples(9))
    run = world.process()

    def after_the_second():
        if len(world.evicted) == 2:
            world.time += 1
            act and act(world, run)

    world.on_step = after_the_second
    options = CycleOptions(reconfigured=lambda: hasattr(world, "has_new_policy"))
    report = run_cycle(run, policy(TAINTS, **settings), Schedulers.default(), options)
    assert (report.evicted, report.landed) == (2, 2)
    assert {hold.cause.value for hold in report.holds} == {cause} or cause is None


def test_a_pause_lifts_the_steering_taints(monkeypatch):
    monkeypatch.setattr(Cycle, "nodes_to_steer_from", lambda _: {"n1"})
    world = ImaginedCluster(RETIRING)
    for paused, steered in (("false", {"n1"}), ("true", set())):
        world.put(pause("kube-system", paused))
        world.cycle({}, steerByTaint=True)
        assert steered_nodes(world.state) == steered


def test_an_outage_whose_owner_has_left_only_a_failed_pod_ends_after_a_day():
    world = ImaginedCluster(RETIRING, workload("task", "old", kind="Workflow"))
    world.starts = lambda app, node: [(2, "crashing")]
    world.cycle(TAINTS)
    (failed,) = world.pods.values()
    world.put(failed | {"status": {"phase": "Failed"}})
    for seconds, is_open in ((3600, True), (86_400, False)):
        world.idle(seconds)
        world.cycle({})
        assert [it.is_open for it in journal_of(world.state).moves] == [is_open]


def test_ages_go_by_the_api_servers_clock():
    world = ImaginedCluster(RETIRING[1:], workload("web", "n1 n2", age=120))
    world.time, world.clock_offset = NOW + 7200, -7200
    assert world.cycle({"PodLifeTime": {"maxPodLifeTimeSeconds": 3600}}).evicted == 0


def test_a_move_leaves_events_on_its_workload():
    world = ImaginedCluster(RETIRING, singles(1))
    world.starts = lambda app, node: [(2, "crashing")]
    world.cycle(TAINTS)
    own = [(kind, reason) for kind, name, _, reason, _ in world.events if name == "one0"]
    assert own == [("ReplicaSet", "PodMoved"), ("ReplicaSet", "MoveMissed")]


def test_nothing_moves_for_balance_just_after_many_nodes_have_failed():
    def failed(name, ago):
        made = node(name, ready=False, taints=["node.kubernetes.io/not-ready:NoSchedule"])
        made["status"]["conditions"][0]["lastTransitionTime"] = format_time(NOW - ago)
        return made

    hot = [node("n1"), node("n2"), workload("web", "n1 n1 n1", cpu="1")]
    assert set(held(plan([hot, failed("a", 60), failed("b", 60)], LOW)).values()) == {"Pace"}
    assert plan([hot, failed("a", 60), failed("b", 7200)], LOW).moves


@pytest.mark.parametrize("seed", range(25))
def test_the_limits_hold_however_often_the_process_is_killed(seed):
    chance = random.Random(seed)
    kind = chance.choice(["ReplicaSet", "StatefulSet"])
    fours = [workload(f"four{n}", "old " * 4, kind=kind) for n in range(3)]
    world = ImaginedCluster(RETIRING, singles(10), fours)
    outages, hourly = chance.randint(1, 3), chance.randint(4, 12)
    stages = ["ready"] * chance.choice([3, 30]) + ["crashing", "no-image", "creating"]
    world.starts = lambda app, node: [(chance.choice([2, 30, 90]), chance.choice(stages))]
    world.admits = lambda app: chance.random() > 0.2
    world.refuses = lambda name: ApiError("", 500, b"") if chance.random() < 0.05 else None
    world.stop_seconds, steps_left, unavailable = chance.choice([1, 40, 150]), 0, []

    def step():
        nonlocal steps_left
        up = world.available()
        unavailable.extend(4 - up[f"four{n}"] for n in range(3) if f"four{n}" not in failed())
        if (steps_left := steps_left - 1) < 0:
            raise KilledError

    def failed():
        # A degraded workload may lose one more pod for a hard rule, so pace is held until a miss.
        return {
            it.pod.name.partition("-")[0] for it in journal_of(world.state).moves if it.fate.missed
        }

    for _ in range(25):
        world.on_step, steps_left = step, chance.choice([4, 8, 16, 150]) + chance.randrange(8)
        with contextlib.suppress(KilledError, RestowError):
            world.cycle(TAINTS, maxOutages=outages, maxMovesPerHour=hourly)
        world.on_step = lambda: None
        world.idle(chance.choice([1, 60, 900]))
    times = [at for at, _ in world.evicted]
    assert len(times) >= 2
    assert world.most_down <= outages
    assert max(unavailable) <= 1
    assert all(
        later - earlier >= 3600 for earlier, later in zip(times, times[hourly:], strict=False)
    )
    assert {it.pod.name for it in journal_of(world.state).moves} >= {
        name for _, name in world.evicted
    }
    assert Fate.UNKNOWN not in {it.fate for it in journal_of(world.state).moves}
