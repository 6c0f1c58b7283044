"""Limits, budgets, pace and back-off."""

from collections import Counter

import pytest

from restow._cluster.state import Unread
from restow._planning.cycle import Cycle
from restow._planning.options import USUAL_OPTIONS, PlanOptions
from restow._planning.plan import Cause, Refusal
from restow._scheduler_model.profiles import Schedulers
from restow._stored.config_map import Backoff, stored_of
from tests.planning.scenes import DUPLICATES, OLD, RETIRING, TAINTS, nodes
from tests.support.builders import NOW, budget, cluster, node, owner, record, workload
from tests.support.plans import held, moved, plan, policy

LIMITS = {
    "in all": ({"maxNoOfPodsToEvictTotal": 3}, 3),
    "for each node": ({"maxNoOfPodsToEvictPerNode": 1}, 2),
    "for each namespace": ({"maxNoOfPodsToEvictPerNamespace": 3}, 6),
    "zero forbids all": ({"maxNoOfPodsToEvictTotal": 0}, 0),
}


@pytest.mark.parametrize(("top", "moves"), LIMITS.values(), ids=list(LIMITS))
def test_limits_count_across_the_waves_of_a_cycle(top, moves):
    apps = [workload(name, "n1 n1 n2 n2", namespace=name) for name in ("shop", "bank")]
    result = plan([nodes(2), apps], OLD, top=top)
    assert len(result.moves) == moves
    assert Counter(hold.cause for hold in result.holds) == {Cause.LIMIT: 8 - moves}


def waves(result):
    return list(Counter(move.wave for move in result.moves).values())


def test_a_wave_is_what_the_budget_allows():
    objects = [
        RETIRING,
        workload("web", ["n1"] * 5),
        budget("web", allowed=2, healthy=5, desired=3),
    ]
    assert waves(plan(objects, TAINTS, maxUnavailable="100%")) == [2, 2, 1]


def stale(written):
    return written | {"metadata": written["metadata"] | {"generation": 2}}


def unreadable(written):
    return written | {"status": {"disruptionsAllowed": "many"}}


UNREADY = {"ready": False}
BUDGETS = {
    "two budgets": ({}, [budget("web", allowed=1), budget("web", allowed=1, name="b")], False),
    "a budget still being processed": ({}, [stale(budget("web", allowed=1))], False),
    "an empty selector selects all": ({}, [budget("db", allowed=0, selector={})], False),
    "no selector selects none": ({}, [budget("web", allowed=0, selector=None)], True),
    "a budget that can't be understood": ({}, [unreadable(budget("db", allowed=1))], False),
    "not Ready under an intact budget": (UNREADY, [budget("web", allowed=0)], True),
    "not Ready under a broken budget": (UNREADY, [budget("web", allowed=0, healthy=0)], False),
    "not Ready and always allowed": (
        UNREADY,
        [budget("web", allowed=0, healthy=0, unhealthyPodEvictionPolicy="AlwaysAllow")],
        True,
    ),
    "Pending pods skip budgets": (
        {"phase": "Pending"},
        [budget("web", allowed=0, healthy=0)],
        True,
    ),
}


@pytest.mark.parametrize(("shape", "budgets", "goes"), BUDGETS.values(), ids=list(BUDGETS))
def test_budgets_answer_as_the_eviction_api_does(shape, budgets, goes):
    result = plan([RETIRING, workload("web", "n1", **shape), budgets], TAINTS)
    assert held(result) == ({} if goes else {"web-0": "DisruptionBudget"})
    assert len(result.moves) == goes


def test_pace_is_a_tenth_of_the_workload_rounded_down():
    assert waves(plan([RETIRING, workload("web", ["n1"] * 5 + ["n2"] * 24)], TAINTS)) == [2, 2, 1]


def test_one_pod_a_wave_where_the_role_cannot_read_budgets():
    state = cluster(RETIRING, workload("web", ["n1"] * 3))
    state.unread["PodDisruptionBudget"] = Unread.FORBIDDEN
    result = plan(state, TAINTS, maxUnavailable=3)
    assert waves(result) == [1, 1, 1]
    assert [notice.code for notice in result.warnings] == ["KindsNotRead"]


DEGRADED = {
    "one old bad replica lets one pod go": ("n1 n1 n2", {2: {"ready": False, "age": 10**6}}, 1),
    "never the last Ready pod": ("n1 n2", {1: {"ready": False, "age": 10**6}}, 0),
    "not while the newest is not Ready": ("n1 n1 n2", {2: {"ready": False, "age": 60}}, 0),
    "not while a replica is missing": ("n1 n1 n2", {2: {"terminating": True}}, 0),
    "the bad replica itself goes, and then the rest": (
        "n1 n1",
        {1: {"ready": False, "age": 60}},
        2,
    ),
}


@pytest.mark.parametrize(("on", "each", "moves"), DEGRADED.values(), ids=list(DEGRADED))
def test_a_degraded_workload_moves_with_care(on, each, moves):
    result = plan([RETIRING, workload("web", on, each=each)], TAINTS)
    assert len(result.moves) == moves
    assert list(held(result).values()) == ["Pace"] * (on.count("n1") - moves)


@pytest.mark.parametrize(("management", "expected"), [("OrderedReady", []), ("Parallel", ["db-1"])])
def test_a_stateful_set_replaces_no_pod_behind_one_that_is_not_ready(management, expected):
    bad = {"ready": False, "age": 10**6}
    *pods, controller = workload("db", "n2 n1 n2", kind="StatefulSet", each={0: bad})
    controller["spec"]["podManagementPolicy"] = management
    assert [move.pod.name for move in plan([RETIRING, pods, controller], TAINTS).moves] == expected
    ahead = workload("db", "n1 n2 n2", kind="StatefulSet", each={1: bad})
    assert len(plan([RETIRING, ahead], TAINTS).moves) == 1


def test_finished_pods_skip_pace():
    failed = workload("batch", ["n1"] * 4, kind="Job", phase="Failed")
    result = plan([nodes(2), failed], {"RemoveFailedPods": {}})
    assert waves(result) == [4]
    assert not any(move.landing or move.recreated for move in result.moves)


def replica_set(digest, on, *, read, **more):
    *pods, controller = workload(f"web-{digest}", on, labels={"pod-template-hash": digest}, **more)
    controller["metadata"]["ownerReferences"] = [owner("Deployment", "web")]
    return [*pods, controller] if read else pods


@pytest.mark.parametrize("read", [True, False], ids=["read", "inferred"])
def test_a_workload_is_the_deployment(read):
    settled = plan([RETIRING, replica_set("aaa", "n1", read=read)], TAINTS)
    assert [move.workload for move in settled.moves] == ["shop/Deployment/web"]
    rolling = [replica_set("aaa", "n1", read=read), replica_set("bbb", "n2", read=read, age=60)]
    assert held(plan([RETIRING, rolling], TAINTS)) == {"web-aaa-0": "Unpredictable"}


def test_an_only_replica_moves_after_its_equals_and_is_marked():
    result = plan([RETIRING, workload("a", "n1"), workload("b", "n1 n2")], TAINTS)
    assert [(move.pod.name, move.only_replica) for move in result.moves] == [
        ("b-0", False),
        ("a-0", True),
    ]


def test_a_workload_rests_until_its_backoff_ends():
    for until, expected in ((NOW + 1, {"web-0": "Backoff"}), (NOW, {})):
        state = cluster(RETIRING, workload("web", "n1"))
        stored_of(state).backoffs["shop/ReplicaSet/web"] = Backoff(until, 600, "it came back")
        assert held(plan(state, TAINTS)) == expected


def test_a_young_pod_beside_old_siblings_is_not_moved_for_balance():
    young = {0: {"age": 60}}
    result = plan([nodes(2), workload("web", "n1 n1", each=young)], DUPLICATES)
    assert (moved(result), held(result)) == (["web-1"], {"web-0": "Backoff"})
    assert not result.holds[0].standing
    assert moved(plan([nodes(2), workload("web", "n1 n1", age=60)], DUPLICATES)) == ["web-0"]
    assert moved(plan([RETIRING, workload("web", "n1 n2", each=young)], TAINTS)) == ["web-0"]


def test_a_plan_has_a_last_wave():
    roomy = [node(name, cpu="64", pods="500") for name in ("n1", "n2")]
    result = plan(
        [roomy, workload("web", ["n1"] * (USUAL_OPTIONS.max_waves + 1))], OLD, maxUnavailable=1
    )
    assert len(result.moves) == USUAL_OPTIONS.max_waves
    assert "TooManyWaves" in [notice.code for notice in result.warnings]


class TestRunning:
    def start(self, planning=USUAL_OPTIONS, **options):
        state = cluster(RETIRING, [workload(app, "n1") for app in "abc"])
        return state, Cycle(state, policy(TAINTS, **options), Schedulers.default(), NOW, planning)

    def names(self, cycle, limit=10):
        cycle.look_again(NOW)
        return [booking.pod.name for booking in cycle.propose(limit)]

    def test_a_proposal_changes_nothing(self):
        state, cycle = self.start(top={"maxNoOfPodsToEvictTotal": 2})
        assert self.names(cycle, 1) == ["a-0"]
        assert self.names(cycle) == self.names(cycle) == ["a-0", "b-0"]
        assert [pod.terminating for pod in state.pods()] == [False] * 3

    def test_a_proposal_can_be_broken_off_and_leaves_nothing_booked(self):
        interruptions = [InterruptedError]

        def stop_once(_):
            if interruptions:
                raise interruptions.pop()

        state, cycle = self.start(
            PlanOptions(progress=stop_once), top={"maxNoOfPodsToEvictTotal": 2}
        )
        with pytest.raises(InterruptedError):
            cycle.propose(10)
        assert [pod.terminating for pod in state.pods()] == [False] * 3
        assert self.names(cycle) == ["a-0", "b-0"]

    def test_a_pod_born_during_the_cycle_is_left_alone(self):
        state, cycle = self.start()
        cycle.memory.halted["shop/ReplicaSet/c"] = Refusal(Cause.PACE, "slow")
        assert self.names(cycle) == ["a-0", "b-0"]
        reborn = workload("a", "n1")[0]
        reborn["metadata"]["uid"] = "another"
        state.put("Pod", record(reborn))
        assert self.names(cycle) == ["b-0"]
