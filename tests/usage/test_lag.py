"""Readings lag behind moves."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from restow._cluster.load.reading import NodeSample, Reading
from restow._cluster.load.source import METRIC_RESOURCE, LoadApi
from restow._cluster.pod import PodRef
from restow._planning.planner import make_plan
from restow._scheduler_model.profiles import Schedulers
from restow._stored.config_map import Stored, config_map, stored_of
from restow._stored.journal import Fate, Journal, MoveRecord
from restow._usage.estimate import estimate
from tests.support.builders import NOW, cluster, node, workload
from tests.support.plans import held, moved, policy
from tests.usage.scenes import (
    GIB,
    hot,
    load_aware,
    loaded,
    low_by_metrics,
    machine,
    node_metrics,
    pod_metrics,
    using,
    warned,
)

COOL = machine("n2", 200)
JUST_BORN = {"age": 5}


def test_a_node_that_has_lost_pods_is_not_drained_again(plan):
    result = plan([hot(1300, 1300, reads=3600), COOL], load_aware())
    assert not moved(result)
    assert "n1 reads 90% cpu, but its pods explain only 65%" in warned(result, "LoadUnsettled")


STEADY = {
    "it has read so for an hour": (3600, None, ["a-0"]),
    "it has only just begun to": (30, None, []),
    "a pod was just moved off it": (3600, 30, []),
    "a pod was moved off it long ago": (3600, 1800, ["a-0"]),
}


@pytest.mark.parametrize(("since", "left", "moves"), STEADY.values(), ids=list(STEADY))
def test_a_node_that_stays_hot_with_no_move_behind_it_is_a_source(plan, since, left, moves):
    gone = PodRef("shop", "gone", "", "n1")
    behind = [MoveRecord(id="1", at=NOW - left, pod=gone, fate=Fate.DONE)] if left else []
    journal = Journal(moves=behind, unexplained={"n1": NOW - since})
    scene = [hot(1300, 1300, reads=3600), COOL, config_map(Stored(journal=journal).data())]
    assert moved(plan(scene, load_aware())) == moves


def test_the_nodes_whose_pods_do_not_explain_their_load_are_known_for_the_journal(tmp_path):
    scene = [hot(1300, 1300, reads=3600), hot(900, name="n3")[0], using("z", "n3", 900)]
    state = loaded(tmp_path, scene, policy(load_aware()), Schedulers.default())
    assert [load.unexplained for load in state.loads.attached.values()] == [("n1",)]


def test_a_node_whose_reading_lags_is_no_destination_yet(plan):
    other = [machine("n3", 3600), using("x", "n3 n3 n3 n3", 900)]
    closed = machine("n2", 0, taints=["gpu:NoSchedule"])
    assert not moved(plan([hot(500, reads=3600), closed, other], load_aware()))


def test_a_node_that_is_still_hot_loses_only_what_it_must(plan):
    scene = [hot(*[300] * 10, reads=3900), COOL]
    assert len(moved(plan(scene, load_aware()))) == 1


SIGNS_OF_A_MOVE = {
    "a new pod": using("x", "n2", None, asks="300m", **JUST_BORN),
    "the sample of a pod that is gone": pod_metrics("x-0", 300),
    "a terminating pod": using("x", "n1", 300, terminating=True),
}


@pytest.mark.parametrize("sign", SIGNS_OF_A_MOVE.values(), ids=list(SIGNS_OF_A_MOVE))
def test_a_small_gap_is_the_systems_use_unless_pods_have_moved(plan, sign):
    scene = [hot(*[300] * 9, reads=3000), COOL]
    assert len(moved(plan(scene, load_aware()))) == 1
    assert not moved(plan([scene, sign], load_aware()))


def test_the_overhead_that_other_nodes_show_counts_even_then(plan):
    scene = [hot(*[300] * 9, reads=3000), machine("n2", 400), using("y", "n2", 100)]
    assert len(moved(plan([scene, pod_metrics("gone-0", 1)], load_aware()))) == 1


def test_the_lag_of_many_nodes_is_not_taken_for_overhead(plan):
    drained = [[machine(f"h{at}", 3600), using(f"w{at}", f"h{at} " * 9, 300)] for at in range(6)]
    scene = [drained, machine("n2", 200), using("y", "n2", 200), pod_metrics("gone-0", 900)]
    assert not moved(plan(scene, load_aware()))


def test_a_small_nodes_system_memory_counts_where_other_nodes_show_as_much(plan):
    bounds = {"thresholds": {"memory": 40}, "targetThresholds": {"memory": 80}}
    sixteenth = GIB // 4

    def moves(system_on_n2):
        nodes = (
            [node(name, memory="4Gi") for name in ("n1", "n2")],
            node_metrics("n1", 0, 14 * sixteenth),
            node_metrics("n2", 0, sixteenth + system_on_n2),
        )
        apps = using("web", "n1 " * 5, 0, uses_memory=2 * sixteenth)
        return moved(
            plan([nodes, apps, using("y", "n2", 0, uses_memory=sixteenth)], load_aware(**bounds))
        )

    assert (moves(GIB), moves(0)) == (["web-0"], [])


def test_a_new_nodes_daemons_are_no_sign_of_a_move(plan):
    daemon = [workload("logs", "n2", kind="DaemonSet", **JUST_BORN), pod_metrics("logs-0", 10)]
    assert len(moved(plan([hot(*[300] * 9, reads=3000), COOL, daemon], load_aware()))) == 1


GAINED = {
    "by its own sample": [using("x", "n2", 2000, **JUST_BORN)],
    "by its own sample, however old it looks": [using("x", "n2", 2000)],
    "by its sibling": [
        workload("x", "n2 n3", each={0: JUST_BORN}),
        pod_metrics("x-1", 2000),
        machine("n3", 2000),
    ],
    "by its sibling, while it warms up": [
        workload("x", "n2 n3", each={0: {"age": 40}}),
        [pod_metrics("x-0", 100), pod_metrics("x-1", 2000)],
        machine("n3", 2000),
    ],
    "by its predecessor": [using("x", "n2", None, **JUST_BORN), pod_metrics("x-gone", 2000)],
    "by its requests": [using("x", "n2", None, asks="2", **JUST_BORN)],
    "not at all, so the node waits": [using("x", "n2", None, **JUST_BORN)],
}


@pytest.mark.parametrize("newcomer", GAINED.values(), ids=list(GAINED))
def test_a_node_that_has_gained_a_pod_is_not_filled_again(plan, newcomer):
    idle_but_closed = machine("n4", 0, taints=["gpu:NoSchedule"])
    scene = [hot(900, 900, 900, 900), COOL, idle_but_closed]
    assert len(moved(plan(scene, load_aware()))) == 1
    assert not moved(plan([scene, newcomer], load_aware()))


def test_a_pod_without_a_sample_weighs_its_requests(plan):
    scene = [hot(None, None, None, None, reads=3600, asks="500m"), COOL]
    assert moved(plan(scene, load_aware())) == ["a-0", "b-0"]


def test_its_destination_must_have_room_for_its_share_of_the_unexplained_load(plan):
    scene = [hot(*[None] * 10, reads=3600, asks="100m"), machine("n2", 1000)]
    # Each may use 360m, and n2 has 1800m to the target.
    assert len(moved(plan(scene, load_aware()))) == 5


@pytest.mark.parametrize("asks", ["10m", None])
def test_pods_without_samples_or_real_requests_dont_get_a_node_stripped(plan, asks):
    result = plan([hot(*[None] * 20, reads=3600, asks=asks), COOL], load_aware())
    assert not moved(result)
    assert "pods lack metrics" in warned(result, "LoadUnsettled")


def test_idle_pods_without_samples_dont_make_a_node_hot(plan):
    scene = [hot(2700, 900), COOL, using("idle", "n2", None, asks="3")]
    assert moved(plan(scene, load_aware())) == ["b-0"]


class TestCustomQuery:
    POLICY = policy(
        low_by_metrics(METRIC_RESOURCE, source="Prometheus", prometheus={"query": "rate(x[5m])"}),
        steerByTaint=True,
    )

    def plan(self, *objects, resting=()):
        state = cluster(node("n1"), node("n2"), node("n3", taints=["a:NoSchedule"]), objects)
        ((_, strategy),) = self.POLICY.strategies()
        source, values = strategy.load_source(), {"n1": 900, "n2": 100, "n3": 0}
        samples = {
            name: NodeSample(NOW, source.window, {METRIC_RESOURCE: value})
            for name, value in values.items()
        }
        reading = Reading(LoadApi.QUERY, samples)
        moves = [
            MoveRecord(id=it, at=NOW - 30, pod=PodRef("shop", "", "", it), fate=Fate.DONE)
            for it in resting
        ]
        stored_of(state).journal = Journal(moves=moves)
        state.loads.attached[source] = estimate(state, reading, NOW)
        return make_plan(state, self.POLICY, Schedulers.default(), NOW)

    def test_one_pod_moves_and_weighs_an_equal_share(self):
        assert moved(self.plan(workload("web", "n1 " * 9))) == ["web-0"]
        assert held(self.plan(workload("web", "n1"))) == {"web-0": "NoGain"}

    def test_a_node_with_a_pod_younger_than_the_querys_range_takes_no_more(self):
        assert not moved(self.plan(workload("web", "n1 " * 9), workload("x", "n2", age=200)))

    def test_a_new_daemon_does_not_make_its_siblings_nodes_rest(self):
        logs = workload("logs", "n3 n1", kind="DaemonSet", each={0: JUST_BORN})
        assert moved(self.plan(workload("web", "n1 " * 9), logs)) == ["web-0"]

    def test_a_node_rests_after_it_has_lost_a_pod(self):
        assert not moved(self.plan(workload("web", "n1 " * 9), resting=["n1"]))
        unremembered = self.plan(workload("web", "n3" + " n1" * 9, each={0: {"age": 200}}))
        assert not moved(unremembered)
        assert "may have just lost a pod" in warned(unremembered, "LoadUnsettled")


@given(
    st.lists(st.lists(st.integers(0, 900), max_size=8), min_size=2, max_size=5),
    st.integers(0, 300),
)
def test_no_node_goes_over_and_a_second_run_on_the_old_reading_evicts_nothing(
    tmp_path_factory, uses, overhead
):
    folder, chosen = tmp_path_factory.mktemp("lag"), policy(load_aware(), steerByTaint=True)
    schedulers = Schedulers.default()
    readings = [machine(f"n{at}", sum(own) + overhead) for at, own in enumerate(uses)]
    apps = {
        f"w{at}x{i}": (f"n{at}", cpu) for at, own in enumerate(uses) for i, cpu in enumerate(own)
    }

    def plan_for(young):
        pods = [
            using(app, *where, **(JUST_BORN if app in young else {})) for app, where in apps.items()
        ]
        state = loaded(folder, [readings, pods], chosen, schedulers)
        (load,) = state.loads.attached.values()
        result = make_plan(state, chosen, schedulers, NOW)
        assert not any(
            each.most_moved.any() or each.least_moved.any() for each in load.columns.values()
        )
        return result

    moves = {move.pod.name.removesuffix("-0"): move.booked_on for move in plan_for(()).moves}
    apps |= {app: (to, apps[app][1]) for app, to in moves.items()}
    for destination in moves.values():
        assert sum(cpu for on, cpu in apps.values() if on == destination) + overhead <= 2800
    assert not moved(plan_for(moves))
