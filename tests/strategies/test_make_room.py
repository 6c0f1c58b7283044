"""MakeRoom: which pods it serves, which moves it chooses, and what it leaves alone."""

import json
import random

import pytest

from restow._base.clock import format_time
from restow._cli.main import restow
from restow._config.problems import InvalidFileError
from restow._planning.explanation import explain
from restow._planning.planner import play_cycle
from restow._scheduler_model.profiles import Schedulers
from restow._stored.fence import fences_of
from tests.planning.scenes import LOW
from tests.support.builders import (
    NOW,
    apart_from,
    budget,
    cluster,
    local_volume,
    manifest,
    mounting,
    node,
    owner,
    pod,
    workload,
)
from tests.support.plans import moved, plan, policy

GPU = "example.com/gpu"


def gpu_nodes(count, gpus=4):
    return [node(f"g{n}", cpu="32", resources={GPU: str(gpus)}) for n in range(1, count + 1)]


def using(gpus, app, on, **more):
    return workload(app, on, requests={GPU: str(gpus)}, **more)


def waiting(gpus, app="train", **more):
    return using(gpus, app, [None], **more)


def make_room(objects, *, fence=True, top=None, **args):
    return plan(objects, {"MakeRoom": args}, fence=fence, top=top)


def placed(result):
    return {key.partition("/")[2]: on for key, on in result.placed}


def warned(result):
    return [each.message for each in result.warnings if each.code == "NoRoomMade"]


def on_node(name):
    here = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [here]}}
    return {"nodeAffinity": required}


def with_port(written):
    for each in written:
        spec = each["spec"]["template"]["spec"] if "template" in each["spec"] else each["spec"]
        spec["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    return written


SCATTERED = [gpu_nodes(2), using(1, "a", "g1"), using(1, "b", "g2"), using(1, "c", "g2")]
ONLY_N1 = {"nodeSelector": {"kubernetes.io/hostname": "n1"}}
TWO = [node("n1"), node("n2")]

MOVES = {
    "the node that takes the fewest moves": ([SCATTERED, waiting(4)], ["a-0"], {"train-0": "g1"}),
    "of as few, those that are no outage": (
        [
            gpu_nodes(3),
            using(1, "a", "g1"),
            using(1, "b", "g2 g3"),
            using(1, "c", "g3"),
            waiting(4),
        ],
        ["b-0"],
        {"train-0": "g2"},
    ),
    "one large pod, not two small ones": (
        [
            TWO,
            workload("a", "n1 n1", cpu="500m"),
            workload("b", "n1", cpu="1"),
            workload("w", [None], cpu="3", **ONLY_N1),
        ],
        ["b-0"],
        {"w-0": "n1"},
    ),
    "a pod that frees both resources": (
        [
            TWO,
            workload("a", "n1", cpu="1500m", memory="1Gi"),
            workload("b", "n1", cpu="100m", memory="7Gi"),
            workload("c", "n1", cpu="1", memory="4Gi"),
            workload("w", [None], cpu="2", memory="8Gi", **ONLY_N1),
        ],
        ["c-0"],
        {"w-0": "n1"},
    ),
    "a pod slot": (
        [node("n1", pods="1"), node("n2"), workload("a", "n1"), workload("w", [None], **ONLY_N1)],
        ["a-0"],
        {"w-0": "n1"},
    ),
    "a host port": (
        [
            TWO,
            workload("a", "n1"),
            with_port(workload("b", "n1")),
            with_port(workload("w", [None], **ONLY_N1)),
        ],
        ["b-0"],
        {"w-0": "n1"},
    ),
    "anti-affinity, and room as well": (
        [
            TWO,
            workload("a", "n1", cpu="2"),
            workload("b", "n1", affinity=apart_from("w")),
            workload("c", "n1"),
            workload("w", [None], cpu="3", **ONLY_N1),
        ],
        ["b-0", "a-0"],
        {"w-0": "n1"},
    ),
    "a DaemonSet's pod": (
        [
            TWO,
            workload("a", "n1", cpu="3950m"),
            pod("agent", owners=[owner("DaemonSet", "agent")], affinity=on_node("n1")),
        ],
        ["a-0"],
        {"agent": "n1"},
    ),
    "a pod makes way for the one that must go": (
        [
            gpu_nodes(3),
            using(2, "a", "g1"),
            using(1, "b", "g2"),
            using(2, "fixed", "g2"),
            using(3, "stays", "g3"),
            budget("fixed", allowed=0),
            waiting(4),
        ],
        ["b-0", "a-0"],
        {"train-0": "g1"},
    ),
    "a budget lets them go one at a time": (
        [
            gpu_nodes(2),
            using(1, "a", "g1 g1"),
            using(2, "b", "g2"),
            budget("a", allowed=1),
            budget("b", allowed=0),
            waiting(4),
        ],
        ["a-0", "a-1"],
        {"train-0": "g1"},
    ),
    "no pod of a higher priority": (
        [
            gpu_nodes(2),
            using(1, "a", "g1", priority=10),
            using(1, "b", "g2"),
            using(1, "c", "g2"),
            waiting(4),
        ],
        ["b-0", "c-0"],
        {"train-0": "g2"},
    ),
    "the higher priority, where only one can run": (
        [SCATTERED, waiting(4, "early"), waiting(4, "vip", priority=5, preemptionPolicy="Never")],
        ["a-0"],
        {"vip-0": "g1"},
    ),
}


@pytest.mark.parametrize(("objects", "moves", "places"), MOVES.values(), ids=list(MOVES))
def test_it_frees_a_node(objects, moves, places):
    result = make_room(objects)
    assert (moved(result), placed(result)) == (moves, places)
    assert not fences_of(result.nodes)


def test_no_replacement_takes_the_room_that_another_waiting_pod_needs():
    # The scheduler would rather put each on the emptiest node.
    running = [using(1, "a", "g1"), using(1, "b", "g2"), using(2, "c", "g3", cpu="20")]
    result = make_room([gpu_nodes(3), running, waiting(4, "x"), waiting(4, "y")])
    assert {move.pod.name: move.booked_on for move in result.moves} == {"a-0": "g3", "b-0": "g3"}
    assert sorted(placed(result).values()) == ["g1", "g2"]


SHARING = [
    TWO,
    [workload(app, "n1", cpu="2") for app in "ab"],
    [workload(app, [None], cpu="2", **ONLY_N1) for app in "xy"],
]


def test_two_waiting_pods_share_a_node():
    result = make_room(SHARING)
    assert (moved(result), placed(result)) == (["a-0", "b-0"], {"x-0": "n1", "y-0": "n1"})


def test_it_tries_another_node_when_the_gates_refuse():
    anywhere = {"tolerations": [{"operator": "Exists"}]}
    objects = [gpu_nodes(2), using(1, "a", "g1", **anywhere), using(1, "b", "g2 g2", cpu="4")]
    result = make_room([objects, waiting(4)])
    assert (moved(result), placed(result)) == (["b-0", "b-1"], {"train-0": "g2"})


def unscheduled_for(seconds):
    since = format_time(NOW - seconds)
    return {
        "conditions": [{"type": "PodScheduled", "status": "False", "lastTransitionTime": since}]
    }


LEFT_ALONE = {
    "it has only just come": (waiting(4, age=60), {}),
    "it has only just been refused": (waiting(4, status=unscheduled_for(60)), {}),
    "it has waited less than asked": (waiting(4, age=600), {"minPendingSeconds": 900}),
    "it is gated": (waiting(4, schedulingGates=[{"name": "quota"}]), {}),
    "it is being deleted": (waiting(4, terminating=True), {}),
    "it is preempting": (waiting(4, priority=9, status={"nominatedNodeName": "g1"}), {}),
    "its namespace is not included": (waiting(4), {"namespaces": {"include": ["ml"]}}),
    "its labels differ": (waiting(4), {"labelSelector": {"matchLabels": {"app": "other"}}}),
    "it fits": (waiting(3), {}),
}


@pytest.mark.parametrize(("pending", "args"), LEFT_ALONE.values(), ids=list(LEFT_ALONE))
def test_it_leaves_a_pod_alone(pending, args):
    result = make_room([SCATTERED, pending], **args)
    assert (moved(result), placed(result), warned(result)) == ([], {}, [])


def test_nothing_moves_for_room_that_is_on_its_way():
    result = make_room(
        [gpu_nodes(2), using(1, "a", "g1", terminating=True), using(1, "b", "g2"), waiting(4)]
    )
    assert (moved(result), warned(result)) == ([], [])


def test_the_scope_chooses_who_waits_and_an_excluded_namespace_loses_no_pod():
    objects = [SCATTERED[0], using(1, "a", "g1", namespace="pay"), SCATTERED[2:], waiting(4)]
    assert moved(make_room(objects, labelSelector={"matchLabels": {"app": "train"}})) == ["a-0"]
    assert moved(make_room(objects, namespaces={"exclude": ["pay"]})) == ["b-0", "c-0"]


CROWDED = [gpu_nodes(2), using(1, "a", "g1 g1"), using(1, "b", "g2 g2"), waiting(4)]
HOPELESS = {
    "too little is free": ([SCATTERED, waiting(6)], {}, f"too little {GPU} free"),
    "no node is large enough": ([SCATTERED, waiting(5)], {}, "no move could help"),
    "no node has the label": ([SCATTERED, waiting(4, **ONLY_N1)], {}, "no move could help"),
    "a pod would be stranded": (
        [gpu_nodes(3), using(2, "a", "g1"), using(3, "b", "g2 g3"), waiting(4)],
        {},
        "strand no pod",
    ),
    "it takes too many moves": (CROWDED, {"maxMoves": 1}, "at most 1 move "),
    "a limit is too low": (CROWDED, {"top": {"maxNoOfPodsToEvictTotal": 1}}, "maxNoOfPods"),
    "a budget keeps the pods in the way": (
        [CROWDED, budget("a", allowed=0), budget("b", allowed=0)],
        {},
        "shop/a-0 can't leave g1: the budget a allows no disruption",
    ),
    "they outrank it": (
        [gpu_nodes(2), using(1, "a", "g1 g2", priority=5), waiting(4)],
        {},
        "its priority is higher",
    ),
    "its replicas would share a node": (
        [gpu_nodes(2), using(1, "a", "g1 g2"), waiting(4)],
        {},
        "shop/a-0 can't leave g1: it fits only g2, which would leave its workload on one node",
    ),
    "its scheduler is not known": ([SCATTERED, waiting(4, schedulerName="volcano")], {}, "volcano"),
}


@pytest.mark.parametrize(("objects", "args", "words"), HOPELESS.values(), ids=list(HOPELESS))
def test_it_says_why_it_cannot_help(objects, args, words):
    result = make_room(objects, **args)
    (warning,) = warned(result)
    assert (moved(result), placed(result)) == ([], {})
    assert warning.startswith("shop/train-0 keeps waiting: ")
    assert words in warning


def test_without_fences_it_moves_only_pods_that_would_not_come_back():
    result = make_room(
        [gpu_nodes(2), using(3, "a", "g1"), using(1, "b", "g2"), waiting(4)], fence=False
    )
    assert (len(result.moves), len(result.placed), result.moves[0].fences) == (1, 1, ())


def test_nor_does_another_strategy_fill_the_room():
    objects = [
        [node("a", cpu="8"), workload("small", "a", cpu="1")],
        [node("b", cpu="8"), pod("bare", "b", cpu="900m")],
        [node("hot", cpu="2"), workload("busy", "hot", cpu="1100m")],
        workload("big", [None], cpu="7600m"),
    ]
    result = plan(objects, {"MakeRoom": {}, **LOW})
    assert placed(result) == {"big-0": "a"}
    assert "a" not in {move.booked_on for move in result.moves}


def test_and_else_names_the_setting():
    objects = [
        gpu_nodes(2),
        using(1, "a", "g1"),
        using(1, "b", "g2", cpu="20"),
        budget("b", allowed=0),
    ]
    result = make_room([objects, waiting(4)], fence=False)
    assert [(hold.pod.name, hold.setting, hold.standing) for hold in result.holds] == [
        ("a-0", "fence", True)
    ]
    assert "restow.fence" in warned(result)[0]


@pytest.mark.parametrize("args", [{"maxMoves": 0}, {"minPendingSeconds": -1}, {"maxMoves": "5"}])
def test_bad_arguments_are_refused_by_name(args):
    with pytest.raises(InvalidFileError, match=next(iter(args))):
        policy({"MakeRoom": args})


@pytest.mark.parametrize("fence", [True, False])
@pytest.mark.parametrize("seed", range(6))
def test_on_any_cluster_each_move_serves_a_pod_and_the_next_cycle_has_none(seed, fence):
    rng, objects = random.Random(seed), [gpu_nodes(6, gpus=8)]
    for n in range(1, 7):
        free = 8
        while free > 3:
            free -= (gpus := rng.randint(1, 3))
            objects.append(using(gpus, f"a{n}{free}", f"g{n}", priority=rng.choice([0, 0, 0, 7])))
    objects += [waiting(rng.choice([4, 6]), f"w{n}") for n in range(3)]
    state, rules = cluster(objects), policy({"MakeRoom": {"maxMoves": 3}}, fence=fence)
    priorities = {each.key: each.shape.priority for each in state.pods()}
    result = play_cycle(state, rules, Schedulers.default(), NOW)
    goals = [move.goal.pod for move in result.moves]
    assert goals or not fence
    # With no fence, another waiting pod may be the one that gets the node.
    assert {move.goal.node for move in result.moves} <= {each.node for each in result.placed}
    assert set(goals) <= dict(result.placed).keys() or not fence
    assert max(map(goals.count, goals), default=0) <= 3
    assert not any(priorities[move.pod.key] for move in result.moves)
    assert all(each.already for each in result.pending)
    assert len(result.pending) == len(warned(result)) == 3 - len(result.placed)
    again = play_cycle(state, rules, Schedulers.default(), NOW + 3600)
    # A replacement that could not be steered may be in the way, and moves in a later cycle.
    assert not again.moves or (again.placed and not fence)


def room_of(objects, rules=None):
    state = cluster(objects)
    return explain(state.pod("shop", "train-0"), state, rules, Schedulers.default(), NOW).room


def test_explain_finds_the_moves_with_no_policy_and_for_a_pod_that_has_just_come():
    objects = [SCATTERED, waiting(4, "earlier"), waiting(4, age=5)]
    room = room_of(objects)
    assert (room.node, moved(room), room.planned) == ("g1", ["a-0"], False)
    assert [move.outage for move in room.moves] == [True]


def test_explain_goes_by_the_policy():
    objects = [SCATTERED, waiting(4)]
    assert room_of(objects, policy({"MakeRoom": {}}, fence=True)).planned
    only_c = {"labelSelector": {"matchLabels": {"app": "c"}}}
    assert "strand no pod" in room_of(objects, policy({}, evictor=only_c)).why_not
    assert room_of([SCATTERED, waiting(3)]) is None


def test_the_demo_and_explain_show_the_moves(tmp_path, capsys):
    assert restow(["demo", "make-room", "--save", str(tmp_path), "-ojson"]) == 0
    shown = json.loads(capsys.readouterr().out)
    assert (len(shown["placed"]), len(shown["evictions"]), len(shown["warnings"])) == (2, 3, 1)
    asked = ["explain", shown["placed"][0]["pod"], "--snapshot", str(tmp_path / "cluster.json")]
    assert restow([*asked, "-ojson"]) == 0
    room = json.loads(capsys.readouterr().out)["room"]
    assert restow(asked) == 0
    table = capsys.readouterr().out
    assert f"1 move would let it run on {room['node']}" in table
    assert room["evictions"][0]["pod"] in table


def test_room_is_made_for_only_one_of_two_pods_that_need_the_same_free_volume():
    (claim, volume), (rival, _) = local_volume("a", "g1"), local_volume("b", "g1")
    for each in (claim, rival):
        del each["spec"]["volumeName"], each["metadata"]["annotations"]
        each["status"]["phase"] = "Pending"
    del volume["spec"]["claimRef"], volume["spec"]["nodeAffinity"]
    volume["status"]["phase"] = "Available"
    local = manifest(
        "StorageClass",
        "local",
        provisioner="kubernetes.io/no-provisioner",
        volumeBindingMode="WaitForFirstConsumer",
    )
    trainers = [waiting(4, app, volumes=mounting(app)) for app in "ab"]
    nodes = [gpu_nodes(2), node("small", resources={GPU: "2"})]
    running = [using(1, "x", "g1"), using(1, "y", "g2")]
    result = make_room([nodes, running, trainers, local, claim, rival, volume])
    assert (len(placed(result)), len(result.moves)) == (1, 1)
