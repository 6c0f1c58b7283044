"""Room that a replacement is still to take, and complaints that are judged each on its own."""

from dataclasses import replace

import pytest

from restow._drain.rehearsal import rehearse
from restow._drain.strategy import DrainRequest
from restow._planning.planner import make_plan
from restow._scheduler_model.profiles import Schedulers
from restow.plugins import Complaint, Concern, Strategy
from tests.support.builders import NOW, cluster, flatten, node, pod, workload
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


def booked(rehearsal):
    return {move.pod.name: move.booked_on for move in rehearsal.plan.moves}


def test_a_pod_with_one_place_keeps_it_while_another_goes_first():
    database = zonal_stateful_set("db", "old", "a", cpu="1500m")
    objects = [node("old", zone="a"), SPARE, FAR, OTHER, database, WEB]
    rehearsal = drained(objects, "old", "other")
    assert booked(rehearsal) == {"web-0": "far", "db-0": "spare"}
    assert not rehearsal.stuck


def test_a_stopping_pod_keeps_the_room_that_its_replacement_needs():
    database = list(flatten(zonal_stateful_set("db", "old", "a", cpu="1500m")))
    stopping = next(each for each in database if each["kind"] == "Pod")
    stopping["metadata"]["deletionTimestamp"] = stopping["metadata"]["creationTimestamp"]
    objects = [node("old", zone="a", cordoned=True), SPARE, FAR, OTHER, database, WEB]
    rehearsal = drained(objects, "other")
    assert booked(rehearsal) == {"web-0": "far"}
    assert not rehearsal.plan.moves[0].fences


@pytest.mark.parametrize(("cpu", "together"), [("1", True), ("7", False)])
def test_moves_share_a_batch_only_if_each_has_room_whatever_the_other_takes(cpu, together):
    nodes = [node("old", cpu="16"), node("a", cpu="8"), node("b", cpu="4")]
    pods = [workload("first", ["old", "b"], cpu="100m"), workload("x", "old", cpu=cpu)]
    moves = drained([nodes, pods, workload("y", "old", cpu="500m")], "old").plan.moves
    assert len(moves) == 3
    assert (moves[1].batch == moves[2].batch) is together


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
