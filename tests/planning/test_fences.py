"""Fences in a plan: when one goes up, what is predicted behind it, and when it is lifted."""

from dataclasses import replace

import pytest

from restow._cluster.node import FENCE_ANNOTATION, FENCE_KEY
from restow._planning.facts import Facts
from restow._planning.fences.gate import FenceGate
from restow._planning.fences.life import review
from restow._planning.memory import Memory
from restow._planning.planner import make_plan
from restow._scheduler_model.profiles import Schedulers
from restow._stored.fence import Fence, Purpose, fence_of, fences_of, instant
from restow._strategies.framework.proposals import Fencing
from restow.plugins import Complaint, Goal, Proposal, Strategy
from tests.planning.scenes import HIGH, LOW, SPREAD, TAINTS, load, nodes, packing_scheduler
from tests.support.builders import (
    NOW,
    budget,
    cluster,
    node,
    owner,
    pod,
    prefers_node,
    record,
    spread,
    workload,
)
from tests.support.plans import held, landings, moved, plan, policy, policy_document

HOSTNAME = "kubernetes.io/hostname"
HOMESICK = {"affinity": prefers_node(HOSTNAME, "n1")}
HOT = [nodes(2), [workload(app, "n1", cpu="800m", **HOMESICK) for app in "abc"]]
IDLE = [nodes(3), load("n3", "2"), workload("a", "n1"), workload("b", "n2")]


def fenced(name, purpose=Purpose.EMPTY, lasts=600, written=None, **fields):
    fence = Fence(id="f1", purpose=purpose, until=instant(NOW + lasts), **fields)
    written = written or node(name)
    written["spec"]["taints"] = [{"key": FENCE_KEY, "value": "f1", "effect": purpose.effect}]
    written["metadata"]["annotations"] = {FENCE_ANNOTATION: fence.annotation}
    return written


def agent(on, generation=1, **more):
    labels = {"pod-template-generation": str(generation)}
    return pod(f"agent-{on}", on, owners=[owner("DaemonSet", "agent")], labels=labels, **more)


def raised(result):
    return {name for move in result.moves for name, _ in move.fences}


def left_standing(result):
    return {result.nodes.names[at]: it.purpose.value for at, it in fences_of(result.nodes).items()}


def test_a_fence_turns_a_return_into_a_cure_and_is_lifted_afterwards():
    state = cluster(HOT)
    result = plan(state, LOW, fence=True)
    assert (len(result.moves), landings(result), raised(result)) == (1, {"n2"}, {"n1"})
    assert left_standing(result) == {}
    assert not fences_of(state.nodes)


def test_a_plan_shows_the_nodes_that_it_fences(cli):
    document = policy_document(LOW, fence=True)
    assert cli.json("plan", HOT, document)["fenced"] == ["n1"]
    assert "closed for these moves: n1" in cli.run("plan", HOT, document)


def test_none_goes_up_for_a_move_that_needs_none():
    result = plan([nodes(2), [workload(app, "n1", cpu="1") for app in "abc"]], LOW, fence=True)
    assert (len(result.moves), raised(result)) == (1, set())


def test_nor_under_a_scheduler_that_packs(tmp_path):
    result = plan(IDLE, HIGH, fence=True, schedulers=packing_scheduler(tmp_path))
    assert (moved(result), raised(result)) == (["a-0", "b-0"], set())


def test_idle_nodes_are_emptied_under_a_scheduler_that_spreads():
    result = plan(IDLE, HIGH, fence=True)
    assert (moved(result), landings(result)) == (["a-0", "b-0"], {"n3"})
    assert raised(result) == {"n1", "n2"}


def test_also_where_there_are_more_of_them_than_are_tried_one_by_one():
    idle = [workload(f"a{n}", f"n{n}", cpu=f"{n}00m") for n in range(1, 8)]
    result = plan([nodes(7), node("z", cpu="16"), load("z", "10"), idle], HIGH, fence=True)
    assert (len(result.moves), landings(result)) == (7, {"z"})


def test_a_fence_stands_through_the_waves_of_its_proposal():
    objects = [nodes(2), load("n2", "2"), workload("a", "n1 n1 n1"), budget("a", allowed=1)]
    result = plan(objects, HIGH, fence=True)
    assert ([move.wave for move in result.moves], landings(result)) == ([1, 2, 3], {"n2"})
    assert left_standing(result) == {}


ALL_TAINTS = {"tolerations": [{"operator": "Exists"}]}
ADVICE = {
    "a hot node": (HOT, LOW, "fence"),
    "idle nodes": (IDLE, HIGH, "fence"),
    "no other node has room": ([HOT, load("n2", "700m"), node("n2", cpu="4", pods="1")], LOW, ""),
    "the pod tolerates any taint": (
        [nodes(2), [workload(app, "n1", cpu="800m", **HOMESICK, **ALL_TAINTS) for app in "abc"]],
        LOW,
        "",
    ),
    "another pod would still keep the node": (
        [
            nodes(2),
            load("n2", "2"),
            workload("a", "n1"),
            workload("b", "n1", **HOMESICK, **ALL_TAINTS),
        ],
        HIGH,
        "",
    ),
}


@pytest.mark.parametrize(("objects", "strategies", "setting"), ADVICE.values(), ids=list(ADVICE))
def test_a_hold_names_the_setting_only_if_it_would_cure_it(objects, strategies, setting):
    result = plan(objects, strategies)
    assert moved(result) == []
    assert all(hold.setting == setting for hold in result.holds)
    assert all(("restow.fence" in hold.detail) == bool(setting) for hold in result.holds)
    assert bool(moved(plan(objects, strategies, fence=True))) == bool(setting)


def test_a_node_is_not_fenced_under_a_replacement_that_is_on_its_way_there():
    retiring = [node("n0", taints=["retire:NoSchedule"]), workload("r", "n0", **HOMESICK)]
    result = plan([HOT, retiring], TAINTS | LOW, fence=True)
    first, *later = result.moves
    assert (first.pod.name, first.booked_on, first.fences) == ("r-0", "n1", ())
    assert {move.wave for move in later} == {2}


def test_no_strategy_complains_of_a_fence_and_no_pod_lands_behind_one():
    rule = [spread("a", key=HOSTNAME, nodeTaintsPolicy="Honor")]
    objects = [
        fenced("n1", emptied=True),
        fenced("n2", Purpose.LATER),
        node("n3"),
        node("n4", taints=["retire:NoSchedule"]),
        workload("a", "n1 n2 n3", topologySpreadConstraints=rule),
        workload("b", "n4"),
    ]
    strategies = {"RemovePodsViolatingNodeTaints": {"includePreferNoSchedule": True}, SPREAD: {}}
    result = plan(objects, strategies)
    assert (moved(result), held(result), landings(result)) == (["b-0"], {}, {"n3"})


def test_a_fence_that_a_dead_process_left_is_predicted_to_be_lifted():
    retiring = [node("n1", taints=["retire:NoSchedule"]), workload("a", "n1")]
    assert landings(plan([retiring, fenced("n2", Purpose.MOVE)], TAINTS)) == {"n2"}


def test_no_fence_goes_up_while_a_daemon_set_rolls_out():
    rolling = [agent("n1"), agent("n2", generation=2, age=30)]
    result = plan([HOT, rolling], LOW, fence=True)
    assert moved(result) == []
    assert result.holds[0].detail.endswith("can't be fenced while DaemonSet shop/agent rolls out")
    resting = [agent("n1"), agent("n2", generation=2)]
    (move,) = plan([HOT, resting], LOW, fence=True).moves
    assert dict(move.fences)["n1"].daemons == ("shop/agent",)


class Clear(Strategy, frozen=True, kw_only=True):
    """Move everything off n1, behind a fence."""

    extension_point = "balance"
    purpose: Purpose = Purpose.EMPTY

    def complaints(self, view):
        waiting = view.state.pod("shop", "big") if self.purpose is Purpose.ROOM else None
        fences = [Fencing("n1", self.purpose, 1800, waiting)]
        if pods := [each for each in view.pods() if each.node == "n1" and each.name != "big"]:
            goal = Goal("n1", waiting.key if waiting else "")
            yield Proposal([Complaint(each, "in the way") for each in pods], goal, fences=fences)
        yield Proposal((), fences=[Fencing("n3", Purpose.LATER, 3600)])


def plan_with(strategy, objects, **settings):
    rules = policy({}, **settings)
    profiles = tuple(replace(each, balance=(strategy,)) for each in rules.profiles)
    return make_plan(cluster(objects), replace(rules, profiles=profiles), Schedulers.default(), NOW)


def test_an_emptied_node_stays_fenced_and_a_soft_fence_steers():
    result = plan_with(Clear(), [nodes(3), workload("a", "n1 n1", **HOMESICK)], fence=True)
    assert result.moves[1].booked_on == "n2"
    assert left_standing(result) == {"n1": "Empty", "n3": "Later"}
    assert fences_of(result.nodes)[0].expires == NOW + 1800


def test_a_later_batch_lifts_only_the_steering_fences_that_stand_in_its_way():
    state = cluster(nodes(3))
    gate = FenceGate(Facts(state, policy({}, fence=True), Schedulers.default(), NOW), Memory(state))
    fence = Fence(id="f", purpose=Purpose.MOVE, until=instant(NOW + 60), effect="NoSchedule")
    gate.raise_for(Proposal((), keeps_room=True), (("n1", fence), ("n2", fence)))
    gate.raise_for(Proposal(()), (("n3", fence),))
    assert gate.reopen(state.nodes.named(["n1", "n3"])) == ("n1",)
    assert state.nodes.closed.tolist() == [False, True, True]
    assert gate.reopen(state.nodes.everywhere) == ("n2",)


def test_a_proposal_is_tried_without_its_fences_where_they_are_not_allowed():
    result = plan_with(Clear(), [nodes(3), workload("a", "n1 n1", **HOMESICK)])
    assert (moved(result), {hold.setting for hold in result.holds}) == ([], {"fence"})
    assert left_standing(result) == {}


def test_room_is_kept_for_the_pod_that_waits_although_an_older_one_waits_too():
    objects = [nodes(3), load("n2", "2"), load("n3", "2"), workload("a", "n1", cpu="2", **HOMESICK)]
    waiting = [pod("big", cpu="4", age=60), pod("older", cpu="3", age=600)]
    result = plan_with(Clear(purpose=Purpose.ROOM), [objects, waiting], fence=True, maxOutages=1)
    assert moved(result) == ["a-0"]
    assert result.after["cpu"][0] == 4000
    assert "n1" not in left_standing(result)


ROOM = {"purpose": Purpose.ROOM, "pod": "shop/big", "priority": 10}
ADMITTED = [{"key": FENCE_KEY, "operator": "Equal", "value": "f1", "effect": "NoSchedule"}]
BIG = pod("big", cpu="4", priority=10, tolerations=ADMITTED)
LEAVING = pod("leaving", "n1", cpu="2", terminating=True)
KEPT = {"emptied": True}
WITH_AGENT = {**KEPT, "daemons": ("shop/agent",)}
LIFE = {
    "an empty node stays closed": (KEPT, [], "stands"),
    "until its time is up, and then it rests": ({**KEPT, "lasts": 0}, [], "Rest"),
    "but not for ever": ({**KEPT, "lasts": -2 * 86400}, [], None),
    "a node that was not emptied is opened": ({}, [pod("p", "n1")], None),
    "a Pending pod that fits elsewhere opens none": (KEPT, [pod("p")], "stands"),
    "nor one that fits nowhere": (KEPT, [pod("p", cpu="9")], "stands"),
    "one that needs the node does": (KEPT, [pod("p", cpu="3")], None),
    "also when a rival takes its other place": (KEPT, [pod("p", cpu="2"), pod("q", cpu="2")], None),
    "room is kept while the old pods stop": (ROOM, [BIG, LEAVING], "stands"),
    "against an equal": (ROOM, [BIG, LEAVING, load("n2", "2"), pod("p", priority=10)], "stands"),
    "not against a higher priority": (
        ROOM,
        [BIG, LEAVING, load("n2", "2"), pod("p", priority=11)],
        None,
    ),
    "nor if the room was not made": (ROOM, [BIG, pod("stays", "n1")], None),
    "nor once the pod is gone": (ROOM, [], None),
    "a DaemonSet's pod runs on behind it": (WITH_AGENT, [agent("n1")], "stands"),
    "one that is deleted must come back": (WITH_AGENT, [agent("n1", terminating=True)], None),
    "also if nobody saw it go": (WITH_AGENT, [], None),
    "a rollout needs the node": (WITH_AGENT, [agent("n1"), agent("n2", 2, age=5)], None),
}


@pytest.mark.parametrize(("fields", "objects", "fate"), LIFE.values(), ids=list(LIFE))
def test_how_long_a_fence_stands(fields, objects, fate):
    state = cluster(fenced("n1", **fields), node("n2", cpu="2"), objects)
    change = review(state, Schedulers.default(), NOW, ()).get("n1")
    assert (change.fence and change.fence.purpose.value if change else "stands") == fate


def test_one_pending_pod_opens_one_node():
    state = cluster([fenced(name, **KEPT) for name in ("n1", "n2", "n3")], pod("p"))
    assert list(review(state, Schedulers.default(), NOW, ())) == ["n1"]


@pytest.mark.parametrize(
    "annotation",
    [
        None,
        "",
        "{",
        "[]",
        '{"id":"f1"}',
        '{"id":"f1","purpose":"Empty","until":"2030-01-01T00:00:00"}',
    ],
)
def test_a_fence_whose_annotation_is_spoilt_has_expired(annotation):
    written = fenced("n1")
    written["metadata"]["annotations"] = {FENCE_ANNOTATION: annotation}
    read = record(written)
    assert (read.problem, read.taints, fence_of(read).closes, fence_of(read).expires) == (
        "",
        (),
        True,
        0,
    )


def test_so_has_one_whose_taint_a_person_took_off():
    written = fenced("n1")
    written["spec"]["taints"] = []
    assert (fence_of(record(written)).closes, fence_of(record(written)).expires) == (False, 0)
