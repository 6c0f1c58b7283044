"""The journal and the back-offs: what they teach, and how they are stored."""

import json

import pytest

from restow._cluster.pod import PodRef
from restow._cluster.wire import Owner
from restow._kube.journal import JournalStore
from restow._stored.config_map import Stored, after_miss, config_map, stored_in
from restow._stored.journal import Fate, Journal, Lessons, MoveRecord
from tests.rebalancer.imagined import ImaginedCluster
from tests.support.builders import NOW


def move(app, at, fate=Fate.AVAILABLE, *, ready=True, **fields):
    pod = PodRef("shop", f"{app}-0", "", "n1", ready=ready)
    workload = f"shop/ReplicaSet/{app}"
    return MoveRecord(
        id=f"{app}@{at}", at=at, pod=pod, workload=workload, fate=fate, ended_at=at + 1, **fields
    )


def story(text):
    """A word a move: a capital letter is a miss of that workload. A number is minutes that pass."""
    moves, now = [], NOW
    for word in text.split():
        if word.isdecimal():
            now += 60 * int(word)
        else:
            moves.append(
                move(word.lower(), now, Fate.CRASHING if word.isupper() else Fate.AVAILABLE)
            )
            now += 2
    return Journal(moves=moves)


RESTS = {
    "one miss is tolerated": ("a B c", None),
    "two in a row, of different workloads": ("a B C", 10),
    "two in a row, of one workload": ("a B B", None),
    "three that are apart": ("A x B x C", None),
    "four that are apart": ("A x B x C x D", 10),
    "four among forty": ("x " * 33 + "A x B x C x D", None),
    "four over several hours": ("A x 61 B x 61 C x 61 D", None),
    "the trial after a rest misses": ("A B 10 C", 20),
    "and again": ("A B 10 C 20 D", 40),
    "no rest is longer than a day": ("A B" + " 1440 C" * 9, 1440),
    "the trial ends well": ("A B 10 c", None),
    "and then the count starts afresh": ("A B 10 C 20 d E F", 10),
}


@pytest.mark.parametrize(("text", "minutes"), RESTS.values(), ids=list(RESTS))
def test_when_the_brake_engages_and_for_how_long(text, minutes):
    brake = Lessons(story(text)).brake
    assert (brake and (brake.until - brake.since) / 60) == minutes


def test_a_move_that_was_already_in_flight_neither_lifts_nor_doubles_the_brake():
    for fate in (Fate.AVAILABLE, Fate.CRASHING):
        late = MoveRecord(id="", at=NOW, pod=move("c", NOW).pod, fate=fate, ended_at=NOW + 99)
        brake = Lessons(Journal(moves=[*story("A B").moves, late])).brake
        assert brake.until == NOW + 3 + 600


def test_replacing_a_pod_that_did_not_work_proves_nothing():
    cleared = move("c", NOW + 700, ready=False)
    assert Lessons(Journal(moves=[*story("A B").moves, cleared])).on_trial


def test_a_back_off_doubles_up_to_a_day_and_is_forgotten_a_day_after_it_ends():
    last, now, minutes = None, NOW, []
    for _ in range(10):
        last = after_miss(last, now, "")
        minutes.append((last.until - now) / 60)
        now = last.until
    assert minutes == [10, 20, 40, 80, 160, 320, 640, 1280, 1440, 1440]
    assert after_miss(last, now + 86_400, "").seconds == 600


BACKOFFS = (
    '{"version":1,"workloads":{"shop/Deployment/web":'
    '{"until":"2026-12-01T12:10:00Z","seconds":600,"reason":"why"}}}'
)
JOURNAL = (
    '{"version":1,"journal":{"moves":[{"id":"u@1","at":1.0,"pod":{"namespace":"shop","name":"web-0",'
    '"uid":"u","node":"n1","ready":true,"finished":false,"origin":""},"workload":"shop/Deployment/web",'
    '"outage":true,"fate":"ImageNotPulled","endedAt":9.0}],"resumedAt":5.0}}'
)


def test_the_stored_forms_stay_readable():
    data = {"backoff.json": BACKOFFS, "journal.json": JOURNAL}
    stored = stored_in(json.dumps(config_map(data)).encode())
    assert stored.backoffs == {"shop/Deployment/web": after_miss(None, NOW, "why")}
    assert [(it.fate, it.is_open) for it in stored.journal.moves] == [(Fate.NO_IMAGE, True)]
    assert {key: json.loads(it) for key, it in stored.data().items()} == {
        key: json.loads(it) for key, it in data.items()
    }
    another = config_map(data) | {"metadata": {"name": "another", "namespace": "kube-system"}}
    assert stored_in(json.dumps(another).encode()) is None


def test_it_fits_a_config_map_at_any_scale_and_still_counts_the_hours_moves():
    long, now = "x" * 253, NOW + 3000
    pod, owner = PodRef(long[:63], long, long[:36], long), Owner(long[:63], long, long[:36])
    fields = {
        "pod": pod,
        "owner": owner,
        "replacement": pod,
        "workload": long,
        "reason": "\x01" * 200,
    }
    moves = [MoveRecord(id=str(n), at=NOW + n, fate=Fate.AVAILABLE, **fields) for n in range(3000)]
    flying = MoveRecord(id="flying", at=NOW, **fields)
    rests = {f"{long}{n}": after_miss(None, now, "\x01" * 200) for n in range(3000)}
    unexplained = {f"{long}{n}": NOW for n in range(100)}
    stored = Stored(rests, Journal(moves=[flying, *moves], unexplained=unexplained))
    stored.trim(now)
    assert sum(len(each.encode()) for each in stored.data().values()) < 2**20
    assert (stored.journal.moves_in_hour(now), list(stored.journal.in_flight())) == (3001, [flying])


def test_two_processes_that_write_it_lose_nothing():
    world = ImaginedCluster()
    ours, theirs = JournalStore(world, world), JournalStore(world, world)
    theirs.note(move("shared", NOW, Fate.IN_FLIGHT))
    theirs.sync()
    world.config_map["data"]["someone else's"] = "stays"
    ours.note(move("ours", NOW), move("shared", NOW, Fate.IN_FLIGHT, gone_at=NOW))
    theirs.note(move("theirs", NOW), move("shared", NOW, Fate.CRASHING))
    steps = iter([None, theirs.sync])  # between our read and our write
    world.on_step = lambda: (step := next(steps, None)) and step()
    ours.sync()
    fates = {it.pod.name: it.fate.value for it in JournalStore(world, world).load().journal.moves}
    assert fates == {"ours-0": "Available", "theirs-0": "Available", "shared-0": "Crashed"}
    assert world.config_map["data"]["someone else's"] == "stays"


def test_a_move_that_another_process_has_ended_is_not_brought_back():
    world = ImaginedCluster()
    ours, theirs = JournalStore(world, world), JournalStore(world, world)
    for store, fate in ((ours, Fate.IN_FLIGHT), (theirs, Fate.AVAILABLE)):
        store.note(move("shared", NOW, fate))
        store.sync()
    ours.sync()
    theirs.note(*(move("later", NOW + 1 + n) for n in range(1000)))
    theirs.sync()
    assert list(ours.load().journal.in_flight()) == []
