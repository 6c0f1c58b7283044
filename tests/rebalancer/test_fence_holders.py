"""Whose a fence is, who may lift it, and how soon a dead process's Move fence goes."""

import json

import pytest

from restow._cluster.node import FENCE_ANNOTATION
from restow._drain.rehearsal import rehearse
from restow._drain.strategy import DrainRequest
from restow._scheduler_model.profiles import Schedulers
from restow._stored.fence import Purpose, fence_of, fences_of
from restow._stored.release import Release, release_of
from tests.planning.scenes import HIGH, TAINTS, load, nodes
from tests.planning.test_fences import fenced
from tests.rebalancer.imagined import ImaginedCluster, KilledError
from tests.rebalancer.test_drain import drain
from tests.rebalancer.test_fences import standing
from tests.support.builders import NOW, cluster, node, owner, pod, record, workload

THEIRS = {"holder": "other/Deployment/restow"}


def test_an_installation_lifts_another_s_fence_only_for_a_pending_pod():
    others = [fenced("n1", Purpose.MOVE, holder="drain/1"), fenced("n2", **THEIRS)]
    world = ImaginedCluster(others, load("n2", "3"))
    world.cycle(TAINTS)
    assert standing(world) == {"n1": "Move", "n2": "Empty"}
    world.put(pod("waits", cpu="2"))
    world.cycle(TAINTS)
    assert standing(world) == {"n2": "Empty"}


def test_a_move_fence_is_renewed_while_it_is_needed_and_expires_soon_after_a_kill():
    world = ImaginedCluster(nodes(2), load("n2", "2"), workload("db", "n1", kind="StatefulSet"))
    world.stop_seconds, left = 1000, []

    def die_late():
        if world.evicted:
            [fence] = fences_of(world.state.nodes).values()
            left.append(fence.expires - world.time)
        if world.time > NOW + 300:
            raise KilledError

    world.on_step = die_late
    with pytest.raises(KilledError):
        world.cycle(HIGH, fence=True)
    assert 60 < min(left) < max(left) <= 120


def test_a_fence_that_another_has_just_raised_is_not_lifted_in_place_of_an_expired_one():
    world = ImaginedCluster(nodes(1), fenced("n2", Purpose.MOVE, lasts=-1))
    theirs = json.dumps(fenced("n2", Purpose.MOVE, **THEIRS))
    expired = fence_of(record(world.nodes["n2"]))
    # The server has the new fence, and the cache still shows the old one.
    world.nodes["n2"] = json.loads(theirs.replace(expired.id, "newer"))
    world.cycle(TAINTS)
    assert fence_of(record(world.nodes["n2"])).id == "newer"


def test_a_dead_process_s_fence_stands_for_as_long_as_a_move_relies_on_it():
    dead = fenced("n3", Purpose.MOVE, lasts=100, **THEIRS)
    world = ImaginedCluster(
        nodes(2), load("n2", "2"), dead, workload("db", "n1", kind="StatefulSet")
    )
    world.stop_seconds = 300
    assert drain(world).ended == "emptied"
    assert (world.state.pod("shop", "db-0").node, standing(world)) == ("n2", {})


@pytest.mark.parametrize(("left", "took"), [({"lasts": 4000}, 0), ({"lasts": 100} | THEIRS, 100)])
def test_a_drain_outlasts_a_move_fence_that_was_left_behind(left, took, capsys):
    objects = [node("old"), fenced("spare", Purpose.MOVE, **left), workload("db", "old")]
    request = DrainRequest(nodes=("old",))
    assert not rehearse(request, cluster(objects), Schedulers.default(), NOW).stuck
    outcome = drain(ImaginedCluster(objects), "old", probation=0)
    assert outcome.ended == "emptied"
    assert took <= outcome.seconds < took + 30
    said = capsys.readouterr().out
    assert "--allow-pending" not in said
    assert ("spare is fenced for the moves of other/Deployment/restow" in said) == bool(took)


@pytest.mark.parametrize(("version", "holder"), [(None, ""), (1, ""), (2, "a newer Restow")])
def test_a_fence_of_any_version_stands_until_it_expires(version, holder):
    written = fenced("n1")
    notes = written["metadata"]["annotations"]
    fields = json.loads(notes[FENCE_ANNOTATION])
    assert fields.pop("version") == 1
    notes[FENCE_ANNOTATION] = json.dumps(fields | ({"version": version} if version else {}))
    fence = fence_of(record(written))
    assert (fence.holder, fence.expires, fence.closes) == (holder, NOW + 600, True)


@pytest.mark.parametrize(("version", "at"), [(None, 5), (1, 5), (2, 0)])
def test_a_release_of_a_later_version_is_read_as_overdue(version, at):
    former = owner("ReplicaSet", "web-abc") | {"controller": False}
    fields = json.loads(Release("abc", former["uid"], at=5).annotation)
    assert fields.pop("version") == 1
    notes = {"restow/released": json.dumps(fields | ({"version": version} if version else {}))}
    terms = release_of(record(pod("web-0", "n1", owners=[former], annotations=notes)))
    assert terms == Release("abc", former["uid"], at=at)
