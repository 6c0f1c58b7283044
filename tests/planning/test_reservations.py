"""Room that a replacement is still to take, and complaints that are judged each on its own."""

from dataclasses import replace

import pytest

from restow._drain.rehearsal import rehearse
from restow._drain.strategy import DrainRequest
from restow._planning.planner import make_plan
from restow._scheduler_model.profiles import Schedulers
from restow.plugins import Complaint, Concern, Strategy
from tests.support.builders import NOW, apart_from, cluster, flatten, node, pod, workload
from tests.support.plans import policy
from tests.support.workloads import deployment
from tests.support.zonal import zonal_stateful_set

SPARE = node("spare", cpu="2", zone="a")
# It has room for `web`, but is so full that the scheduler prefers `spare`.
FAR = [node("far", cpu="32", zone="b"), pod("ballast", "far", cpu="25")]
WEB = deployment("web", ["other", "far"], cpu="1200m")
OTHER = node("other", cpu="1400m", zone="a")


def drained(objects, *nodes, **asked):
    return rehearse(DrainRequest(nodes=nodes, **asked), cluster(objects), Schedulers.default(), NOW)


def stopping(objects):
    """Mark the first pod as being deleted."""
    objects = list(flatten(objects))
    meta = next(each for each in objects if each["kind"] == "Pod")["metadata"]
    meta["deletionTimestamp"] = meta["creationTimestamp"]
    return objects


def booked(rehearsal):
    return {move.pod.name: move.booked_on for move in rehearsal.moves}


def test_a_pod_with_one_place_keeps_it_while_another_goes_first():
    database = zonal_stateful_set("db", "old", "a", cpu="1500m")
    objects = [node("old", zone="a"), SPARE, FAR, OTHER, database, WEB]
    rehearsal = drained(objects, "old", "other")
    assert booked(rehearsal) == {"web-0": "far", "db-0": "spare"}
    assert not rehearsal.stuck


def test_a_stopping_pod_keeps_the_room_that_its_replacement_needs():
    database = stopping(zonal_stateful_set("db", "old", "a", cpu="1500m"))
    objects = [node("old", zone="a", cordoned=True), SPARE, FAR, OTHER, database, WEB]
    rehearsal = drained(objects, "other")
    assert booked(rehearsal) == {"web-0": "far"}
    assert not rehearsal.moves[0].fences


@pytest.mark.parametrize(("cpu", "together"), [("1", True), ("7", False)])
def test_moves_share_a_batch_only_if_each_has_room_whatever_the_other_takes(cpu, together):
    nodes = [node("old", cpu="16"), node("a", cpu="8"), node("b", cpu="4")]
    pods = [workload("first", ["old", "b"], cpu="100m"), workload("x", "old", cpu=cpu)]
    moves = drained([nodes, pods, workload("y", "old", cpu="500m")], "old").moves
    assert len(moves) == 3
    assert (moves[1].batch == moves[2].batch) is together


def test_a_pod_with_a_hard_rule_shares_a_batch_with_pods_that_only_take_room():
    nodes = [node("old", cpu="16"), node("a", cpu="8"), node("b", cpu="8")]
    pods = [workload(name, "old b", cpu="500m", affinity=apart_from(name)) for name in "xyz"]
    moves = drained([nodes, pods], "old").moves
    assert [move.batch for move in moves] == [1, 2, 2]


class Twice(Strategy, frozen=True, kw_only=True):
    """Asks for a full node first, and then for one with room, in the same words."""

    extension_point = "deschedule"

    def complaints(self, view):
        for each in list(view.state.pods_on("old")):
            for name in ("full", "free"):
                yield Complaint(each, "", Concern.HARD_RULE, view.state.nodes.named([name]))


def test_a_second_complaint_against_a_pod_does_not_inherit_the_first_ones_refusal():
    nodes = [node("old", cpu="2"), node("full", cpu="1"), node("free", cpu="16")]
    rules = policy({})
    rules = replace(rules, profiles=(replace(rules.profiles[0], deschedule=(Twice(),)),))
    state = cluster(nodes, workload("web", "old", cpu="1500m"))
    assert [
        move.booked_on for move in make_plan(state, rules, Schedulers.default(), NOW).moves
    ] == ["free"]


def test_a_pod_that_began_to_stop_after_the_rehearsal_outranks_the_rehearsed_room():
    database, closed = zonal_stateful_set("db", "old", "a", cpu="1500m"), {"cordoned": True}
    rest = [node("old", zone="a", **closed), node("other", zone="a", **closed), SPARE, FAR, WEB]
    rehearsal = drained([rest, database], "other")
    assert booked(rehearsal) == {"web-0": "spare"}
    request, state = DrainRequest(nodes=("other",)), cluster(rest, stopping(database))
    rules, options = (
        request.policy(rehearsal.turns[0].drain),
        request.options(rehearsed=rehearsal.turns[0].booked),
    )
    plan = make_plan(state, rules, Schedulers.default(), NOW, options)
    assert [move.booked_on for move in plan.moves] == ["far"]


def test_a_pod_that_could_be_diverted_to_a_stopping_pods_room_moves_alone():
    labels = {"kept": {"a": "1"}, "x": {"a": "1", "b": "1"}, "y": {"b": "1"}, "z": {"b": "1"}}
    nodes = [
        node(name, cpu="3" if name == "x" else "2", zone="a" if name == "kept" else "b", labels=own)
        for name, own in labels.items()
    ]
    closed = [node(name, cpu="16", zone="a", cordoned=True) for name in ("gone", "old", "home")]
    pods = [
        stopping(zonal_stateful_set("db", "gone", "a", cpu="1500m")),
        workload("first", "old home", cpu="100m", nodeSelector={"first": "1"}),
        workload("a", "old home", cpu="1700m", nodeSelector={"a": "1"}),
        workload("b", "old home", cpu="1600m", nodeSelector={"b": "1"}),
    ]
    plan = drained([nodes, closed, node("w", zone="b", labels={"first": "1"}), pods], "old")
    assert [move.batch for move in plan.moves] == [1, 2, 3]


def test_force_does_not_evict_an_unpredictable_pod_that_would_come_back():
    fields = {"tolerations": [{"operator": "Exists"}], "schedulingGroup": {"podGroupName": "g"}}
    objects = [node("old", cpu="32"), node("b"), workload("web", "old b", cpu="500m", **fields)]
    assert [each.cause for each in drained(objects, "old").stuck] == ["Unpredictable"]
    assert [each.cause for each in drained(objects, "old", force=True).stuck] == ["WouldReturn"]


LATER_CYCLES = {
    "an unknown scheduler": (workload("web", "old old", schedulerName="other"), 2),
    "a stopping sibling": (stopping(workload("db", "b old b", kind="StatefulSet")), 1),
}


@pytest.mark.parametrize(("pods", "moves"), LATER_CYCLES.values(), ids=list(LATER_CYCLES))
def test_a_rehearsal_plays_the_later_cycles_of_a_drain(pods, moves):
    rehearsal = drained([node("old"), node("b"), pods], "old")
    assert (len(rehearsal.moves), rehearsal.stuck) == (moves, ())
