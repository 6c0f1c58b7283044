"""Moves that start first, over hours: their timing rules, and processes that die at any point."""

import contextlib
import copy
import json
import random

import pytest

from restow._app.inputs import Inputs
from restow._app.status import status
from restow._base.clock import format_time
from restow._base.errors import RestowError
from restow._kube.errors import ApiError, TransportError
from restow._rebalancer.cycle import end_released
from restow._stored.config_map import journal_of
from restow._stored.release import DELETION_COST, HASH_LABEL, released_pods, surplus_pods
from tests.planning.scenes import LOW, RETIRING, TAINTS, load
from tests.planning.test_fences import HOMESICK
from tests.rebalancer.imagined import ImaginedCluster, KilledError, merged
from tests.support.builders import NOW, node
from tests.support.plans import policy
from tests.support.workloads import deployment

FIRST = {"startFirst": "Always"}


class WithReplicaSets(ImaginedCluster):
    """Its ReplicaSets replace a released pod, and delete one when it is put back."""

    def request(self, method, path, *, body=None, query=None, **more):
        name = path.rpartition("/")[2]
        if method != "PATCH" or name not in self.pods:
            return super().request(method, path, body=body, **more)
        before = copy.deepcopy(self.pods[name])
        if query:
            return json.dumps(merged(before, body)).encode()
        self.later(0, self._reconcile, before)
        return super().request(method, path, body=body, **more)

    def _reconcile(self, before):
        after = self.pods.get(before["metadata"]["name"])
        was, now = (it and HASH_LABEL in it["metadata"]["labels"] for it in (before, after))
        app = before["metadata"]["labels"]["app"]
        if was and not now:
            self._replace(merged(before, {"metadata": {"deletionTimestamp": ""}}), False)
        elif now and not was and self._own(app)[self._replicas(app) :]:
            worst = self.pods[min(self._own(app), key=self._worth).name]
            worst["metadata"]["deletionTimestamp"] = format_time(self.time)
            self.put(worst)
            self.later(self.stop_seconds, self._remove, worst)

    def _replace(self, old, keeps_name):
        labels = old["metadata"]["labels"]
        if HASH_LABEL in labels and len(self._own(labels["app"])) < self._replicas(labels["app"]):
            super()._replace(old, keeps_name)

    def _schedule(self, new):
        if "deletionTimestamp" not in new["metadata"]:
            super()._schedule(new)

    def _own(self, app):
        pods = (it for it in self.state.pods() if it.live and HASH_LABEL in it.shape.labels)
        return [pod for pod in pods if pod.shape.labels["app"] == app]

    def _replicas(self, app):
        return self.state.get("Deployment", object, "shop", app).replicas

    def _worth(self, pod):
        cost = self.pods[pod.name]["metadata"].get("annotations", {}).get(DELETION_COST, 0)
        return pod.ready, int(cost), pod.created

    def results(self):
        return [move.fate.value for move in journal_of(self.state).moves]

    def half_made(self):
        return [pod.name for pod in (*released_pods(self.state), *surplus_pods(self.state))]

    def places(self, app):
        return sorted(pod.node for pod in self._own(app))


def web(*more, on="n1", **fields):
    return WithReplicaSets(RETIRING, deployment("web", on, **fields), *more)


# How the replacement starts, the settings, the result, and when the old pod goes if it does.
STARTS = {
    "slowly": ([(300, "ready")], {}, "Available", 300),
    "past cycleTimeout": ([(300, "ready")], {"cycleTimeout": "1m"}, "Available", 300),
    "past startTimeout": ([(300, "ready")], {"startTimeout": "2m"}, "NotStarted", None),
    "with minReady": ([(10, "ready")], {"minReady": "3m"}, "Available", 190),
    "and crashes": ([(10, "ready"), (150, "crashing")], {"minReady": "3m"}, "Crashed", None),
    "with no image": ([(5, "no-image")], {}, "ImageNotPulled", None),
}  # fmt: skip


@pytest.mark.parametrize(("starts", "settings", "result", "at"), STARTS.values(), ids=list(STARTS))
def test_the_old_pod_goes_only_once_the_new_one_is_available(starts, settings, result, at):
    world = web()
    world.starts = lambda app, node: starts
    world.cycle(TAINTS, **FIRST, **settings)
    assert (world.results(), world.went_down, world.half_made()) == ([result], set(), [])
    assert [when - NOW for when, _ in world.evicted] == pytest.approx([at] if at else [], abs=5)
    assert world.places("web") == ["n2" if at else "n1"]


@pytest.mark.parametrize(("joins", "result"), [(240, "Available"), (3600, "Pending")])
def test_with_allow_pending_the_old_pod_serves_until_a_node_joins(joins, result):
    world = web(load("n2", "4"))
    world.later(joins, world.put, node("n3"))
    world.cycle(TAINTS, allowPending=True, **FIRST)
    assert (world.results(), world.went_down) == ([result], set())


def test_a_fence_stands_until_the_replacement_has_a_node():
    hot = [deployment(app, "n1", cpu="1", **HOMESICK) for app in ("api", "db", "web")]
    world = WithReplicaSets(node("n1"), node("n2"), hot)
    report = world.cycle(LOW, fence=True, **FIRST)
    assert (report.evicted, report.missed, world.went_down) == (1, 0, set())
    assert [name for name, _ in world.patches] == ["n1", "api-0", "n1"]
    assert not any(each.fence_mark for each in world.state.nodes.records)


def killed_in_mid_move(world):
    def die():
        if world.half_made():
            raise KilledError

    world.on_step = die
    with pytest.raises(KilledError):
        world.cycle(TAINTS, **FIRST)
    world.on_step = lambda: None
    return world


def test_status_calls_for_a_person_once_a_move_is_overdue():
    world = killed_in_mid_move(web())
    world.state.attach(world.process().journal.load())
    for seconds, expected in ((60, False), (3600, True)):
        attention = status(Inputs(world.state, world.time + seconds, None, None)).attention()
        assert any("restow undo" in each for each in attention) == expected


def test_a_process_that_waits_for_its_schedule_ends_a_move_that_it_finds():
    world = killed_in_mid_move(web())
    end_released(world.process(), policy(TAINTS, **FIRST))
    assert (world.results(), world.places("web"), world.half_made()) == (["Available"], ["n2"], [])


@pytest.mark.parametrize("damage", ["", "{", "[]", '{"hash": 1}', "null"])
def test_a_pod_whose_annotation_is_damaged_is_put_back(damage):
    world = killed_in_mid_move(web())
    world.idle(5)
    world.put(
        merged(world.pods["web-0"], {"metadata": {"annotations": {"restow/released": damage}}})
    )
    world.cycle({})
    assert (world.half_made(), len(world.places("web")), world.went_down) == ([], 1, set())


def test_an_undo_that_is_refused_ends_the_cycle_and_says_so(capsys):
    world = web()
    world.starts = lambda app, node: [(2, "crashing")]
    world.refuses_patch = lambda name: world.half_made() and ApiError("", 403, b"no")
    world.cycle(TAINTS, **FIRST)
    assert "cannot restore shop/web-0" in capsys.readouterr().err
    assert world.half_made() == ["web-0"]
    world.refuses_patch = lambda name: None
    world.cycle({})
    assert (world.half_made(), world.places("web"), world.went_down) == ([], ["n1"], set())


@pytest.mark.parametrize("seed", range(10))
def test_no_workload_is_ever_short_whenever_the_process_dies(seed):
    chance = random.Random(seed)
    sizes = {f"app{number}": chance.randint(1, 3) for number in range(4)}
    world = WithReplicaSets(RETIRING, [deployment(app, ["n1"] * n) for app, n in sizes.items()])
    stages = ["ready"] * chance.choice([3, 20]) + ["crashing", "no-image", "creating"]
    world.starts = lambda app, node: [(chance.choice([2, 30]), chance.choice(stages))]
    world.admits = lambda app: chance.random() > 0.1
    errors = [ApiError("", 500, b""), TransportError("cut", sent=True), *[None] * 18]
    world.refuses = world.refuses_patch = lambda name: chance.choice(errors)
    steps_left, settings = 0, FIRST | {"startTimeout": "1m", "maxOutages": 0}

    def step():
        nonlocal steps_left
        assert all(world.available()[app] >= size for app, size in sizes.items())
        if (steps_left := steps_left - 1) < 0:
            raise KilledError

    for _ in range(12):
        world.on_step, steps_left = step, chance.choice([8, 16, 60]) + chance.randrange(12)
        with contextlib.suppress(KilledError, RestowError):
            world.cycle(TAINTS, **settings)
        world.on_step = lambda: None
        world.config_map = world.config_map if chance.random() < 0.7 else None
        world.idle(chance.choice([1, 60, 900]))
    world.cycle({}, **settings)
    world.idle(30)
    assert world.patches
    assert world.half_made() == []
    assert dict(world.available()) == {app: len(world.places(app)) for app in sizes} == sizes
