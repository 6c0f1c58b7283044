"""What became of a move, told from the pods that its owner has made since."""

import pytest
from msgspec.structs import replace

from restow._cluster.pod import PodRef
from restow._planning.plan import Move, NodeSet, Place
from restow._policy.settings import Settings
from restow._rebalancer.moves.replacements import judge
from restow._rebalancer.phases import TrackedMove
from restow._stored.journal import Fate, MoveRecord
from tests.support.builders import (
    NOW,
    cluster,
    manifest,
    mounting,
    node,
    owner,
    pod,
    record,
    workload,
)

OWNED = {"labels": {"app": "web"}, "owners": [owner("ReplicaSet", "web")]}
LONG_AGO = NOW - 3600


def waiting(reason):
    return {"on": "x", "ready": False, "state": {"waiting": {"reason": reason}}}


def flight(text, number=0, **fields):
    """`n1>n2,n3` leaves n1, and is predicted to land on n2 or n3."""
    source, places = text.split(">")
    old = record(pod(f"old-{number}", source, **OWNED))
    noted = MoveRecord(
        id="", at=LONG_AGO, gone_at=LONG_AGO, pod=PodRef.of(old), owner=old.shape.owner
    )
    move = Move(
        batch=1,
        pod=noted.pod,
        profile="default",
        strategy="Test",
        reason="",
        wave=1,
        workload="shop/ReplicaSet/web",
        only_replica=False,
        landing=tuple(Place(name, 0.5) for name in places.split(",")),
        booked_on=None,
        recreated=True,
        may_return=False,
        may_pend=False,
        cure_chance=1.0,
        cures=NodeSet(),
    )
    return TrackedMove(replace(noted, **fields), move)


def wanting(replicas, *more):
    return cluster(node("n1"), workload("web", ["n1"] * replicas)[-1], *more)


PAIRINGS = {
    "replacements may come in either order": ("a>x b>y", "y x", "predicted predicted"),
    "a loose prediction yields to a tight one": ("a>x,y b>x", "x y", "predicted predicted"),
    "along a chain": ("a>x,y b>y,z c>x", "x y z", "predicted predicted predicted"),
    "one pod serves one move": ("a>x b>x", "x z", "predicted AVAILABLE"),
    "a return is laid at its own move's door": ("a>x b>y", "b z", "AVAILABLE RETURNED"),
    "two that swap nodes have both returned": ("a>x b>y", "b a", "RETURNED RETURNED"),
    "a sibling's node is fine where it was predicted": ("a>b b>y", "b y", "predicted predicted"),
    "an unlikely return is a miss all the same": ("a>x,a", "a", "RETURNED"),
    "a scale-up's extra pod is no miss": ("a>x", "a z", "AVAILABLE"),
    "one is missing": ("a>x b>y", "y", "NOT_CREATED predicted"),
}


@pytest.mark.parametrize(("moves", "landed", "seen"), PAIRINGS.values(), ids=list(PAIRINGS))
def test_replacements_are_interchangeable(moves, landed, seen):
    made = [flight(text, number) for number, text in enumerate(moves.split())]
    pods = [record(pod(f"new-{at}", name, **OWNED)) for at, name in enumerate(landed.split())]
    verdicts = judge(wanting(9), made, pods, Settings(), NOW)
    assert ["predicted" if it.predicted else it.fate.name for it in verdicts] == seen.split()


STARTING = waiting("ContainerCreating")
TURNED_AWAY = {"conditions": [{"type": "PodScheduled", "status": "False"}]}
BROKEN = PodRef("shop", "old", "", "a", ready=False)
FATES = {
    "starting": (STARTING | {"age": 599}, {}, Fate.IN_FLIGHT),
    "starting for too long": (STARTING | {"age": 601}, {}, Fate.NOT_STARTED),
    "waiting for the old pod's disk": (
        STARTING | {"volumes": mounting("data")},
        {"gone_at": None},
        Fate.IN_FLIGHT,
    ),
    "without its image": (waiting("ErrImagePull") | {"age": 1}, {"gone_at": None}, Fate.NO_IMAGE),
    "crashing": (waiting("CrashLoopBackOff") | {"age": 1}, {"gone_at": None}, Fate.CRASHING),
    "restarted once": ({"on": "x", "ready": False, "age": 9, "restarts": 1}, {}, Fate.IN_FLIGHT),
    "restarted twice": ({"on": "x", "ready": False, "age": 9, "restarts": 2}, {}, Fate.CRASHING),
    "rejected by its kubelet": ({"on": "x", "phase": "Failed"}, {}, Fate.CRASHING),
    "a Job that is done": ({"on": "x", "phase": "Succeeded"}, {}, Fate.AVAILABLE),
    "Pending": ({"age": 61}, {}, Fate.PENDING),
    "Pending for a moment": ({"age": 59}, {}, Fate.IN_FLIGHT),
    "Pending while the old pod holds the room": ({}, {"gone_at": None}, Fate.IN_FLIGHT),
    "Pending as planned": ({"status": TURNED_AWAY, "age": 1}, {"may_pend": True}, Fate.DONE),
    "back home as planned": ({"on": "a"}, {"may_return": True}, Fate.AVAILABLE),
    "crashing as the old pod was": (waiting("CrashLoopBackOff"), {"pod": BROKEN}, Fate.DONE),
    "Pending for a pod that didn't work": ({}, {"pod": BROKEN}, Fate.DONE),
}


@pytest.mark.parametrize(("newcomer", "fields", "fate"), FATES.values(), ids=list(FATES))
def test_what_counts_as_a_miss(newcomer, fields, fate):
    pods = [record(pod("new", **newcomer, **OWNED))]
    assert judge(wanting(1), [flight("a>x", **fields)], pods, Settings(), NOW)[0].fate is fate


OF_A_JOB = {"owner": record(pod("old", owners=[owner("Job", "web")])).shape.owner}
ABSENCES = {
    "the old pod is slow to end": (wanting(1), {"gone_at": None}, Fate.NOT_CREATED),
    "a namesake waits for it": (wanting(1), {"gone_at": None, "after_old": True}, Fate.IN_FLIGHT),
    "a namesake's time starts late": (
        wanting(1),
        {"gone_at": NOW - 59, "after_old": True},
        Fate.IN_FLIGHT,
    ),
    "the workload was scaled down": (wanting(1, pod("other", "a", **OWNED)), {}, Fate.UNNEEDED),
    "the Job runs on": (cluster(manifest("Job", "web", "shop")), OF_A_JOB, Fate.NOT_CREATED),
    "the Job was suspended": (
        cluster(manifest("Job", "web", "shop", spec={"suspend": True})),
        OF_A_JOB,
        Fate.UNNEEDED,
    ),
    "the Job was deleted": (cluster(manifest("Job", "other", "shop")), OF_A_JOB, Fate.UNNEEDED),
    "the workload was deleted": (cluster(node("n1")), {}, Fate.UNNEEDED),
}


@pytest.mark.parametrize(("state", "fields", "fate"), ABSENCES.values(), ids=list(ABSENCES))
def test_a_replacement_is_missed_only_when_it_is_due(state, fields, fate):
    assert judge(state, [flight("a>x", **fields)], [], Settings(), NOW)[0].fate is fate


def test_a_replacement_that_someone_deleted_while_it_started_was_created_all_the_same():
    deleted = replace(record(pod("new", **STARTING, **OWNED)), terminating=True)
    assert judge(wanting(1), [flight("a>x")], [deleted], Settings(), NOW)[0].fate is Fate.UNNEEDED
