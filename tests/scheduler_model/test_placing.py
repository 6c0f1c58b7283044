"""The placer: what binding takes, what a trial gives back, and how the queue runs."""

import numpy as np
import pytest

from restow._scheduler_model.framework import POINTS, Plugin
from restow._scheduler_model.placing import Placer
from restow._scheduler_model.profiles import Profile, Schedulers
from restow._scheduler_model.registry import DEFAULT_WEIGHTS, default_plugins
from tests.scheduler_model import storage_builders as storage
from tests.support import devices
from tests.support.builders import (
    NAMESPACE,
    cluster,
    node,
    pod,
    selecting,
    spread,
    toleration,
    workload,
)

PLACER = Placer(Schedulers.default())
DEVICE = {"resourceClaims": [{"name": "gpu"}]}  # as in a snapshot that doesn't name the claim
ONE_VOLUME = [
    node("n1"),
    storage.storage_class("local", "kubernetes.io/no-provisioner"),
    storage.volume("only", "local"),
    [storage.claim(name, "local") for name in "ab"],
    [pod(name, volumes=storage.claiming(name)) for name in "ab"],
]


def fits(state, name):
    return bool(PLACER.try_place(state.pod(NAMESPACE, name), state).feasible.any())


def test_a_pod_without_devices_holds_back_only_those_that_need_as_many():
    held = devices.allocated(devices.claim("held", 2), "n1", ["gpu-0", "gpu-1"])
    objects = devices.with_claims(
        node("n1"),
        devices.device_class(devices.DRIVER),
        devices.offer("n1", 3),
        [held, devices.template("one", 1), devices.template("two", 2)],
        [pod(name, **devices.from_template("two")) for name in "ab"],
        pod("c", **devices.named("held")),
        pod("d", **devices.from_template("one")),
    )
    assert [each.pod.name for each in PLACER.run_queue(cluster(objects))] == ["c", "d"]


def test_binding_takes_a_volume_and_a_trial_gives_it_back():
    state = cluster(ONE_VOLUME)
    with state.trial():
        PLACER.bind(state.pod(NAMESPACE, "a"), "n1", state)
        assert not fits(state, "b")
    assert fits(state, "b")
    assert state.pod(NAMESPACE, "a").node == ""


def test_the_reserve_of_another_package_never_runs_on_an_imagined_state():
    reserved = []

    class Licences(Plugin):
        def reserve(self, attempt, node):
            reserved.append(node)

    plugins = dict.fromkeys(POINTS, (Licences(), *default_plugins()))
    name = "default-scheduler"
    placer = Placer(Schedulers({name: Profile(name, plugins, DEFAULT_WEIGHTS)}))
    assert [each.pod.name for each in placer.run_queue(cluster(ONE_VOLUME))] == ["a"]
    assert not reserved


NOMINATED = {"cpu": "3", "priority": 9, "status": {"nominatedNodeName": "n1"}}
BESIDE_DB = {"labelSelector": selecting("db"), "topologyKey": "kubernetes.io/hostname"}
FOLLOWS_DB = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [BESIDE_DB]}}
QUEUES = {
    "the higher priority goes first": (
        [pod("a", cpu="3"), pod("b", cpu="3", priority=1)],
        {"b": []},
    ),
    "a pod is tried again after the one it follows": (
        [pod("a", affinity=FOLLOWS_DB), pod("db", labels={"app": "db"})],
        {"a": [], "db": []},
    ),
    "a pod preempts": (
        [pod("low", "n1", cpu="3"), pod("high", cpu="3", priority=9)],
        {"high": ["low"]},
    ),
    "but not under an unknown scheduler": (
        [pod("low", "n1", cpu="3"), pod("high", cpu="3", priority=9, schedulerName="other")],
        {},
    ),
    "a nominated pod waits for its victim, and takes no other": (
        [pod("low", "n1", cpu="3", terminating=True), pod("high", **NOMINATED)],
        {"high": []},
    ),
    "a nomination that can't come true gives no node": (
        [pod("top", "n1", cpu="3", priority=99), pod("high", **NOMINATED)],
        {},
    ),
    "a gated pod stays": ([pod("a", schedulingGates=[{"name": "quota"}])], {}),
    "a pod that claims a device stays": ([pod("a", **DEVICE)], {}),
}


@pytest.mark.parametrize(("pods", "victims"), QUEUES.values(), ids=list(QUEUES))
def test_the_queue(pods, victims):
    scheduled = PLACER.run_queue(cluster(node("n1"), pods))
    assert {it.pod.name: [each.name for each in it.victims] for it in scheduled} == victims


def test_a_pod_that_tolerates_a_taint_is_tried_after_one_of_its_size_that_does_not():
    pods = pod("a"), pod("b", tolerations=[toleration("gpu:NoSchedule")])
    scheduled = PLACER.run_queue(cluster(node("n1", taints=["gpu:NoSchedule"]), *pods))
    assert [each.pod.name for each in scheduled] == ["b"]


def test_a_guess_takes_room_and_gives_no_chance():
    state = cluster(node("n1"), pod("a", cpu="3", **DEVICE), pod("b", cpu="3"))
    assert "claims a device" in PLACER.try_place(state.pod(NAMESPACE, "a"), state).doubt
    (guessed,) = PLACER.run_queue(state, guess=True)
    assert (guessed.pod.name, guessed.pod.node) == ("a", "n1")
    assert np.isnan(guessed.odds.chances).all()


@pytest.mark.parametrize(("policy", "placed"), [("Honor", True), ("Ignore", False)])
def test_a_cordon_is_a_taint_to_a_spread(policy, placed):
    rule = spread("web", key="kubernetes.io/hostname", nodeTaintsPolicy=policy)
    web = workload("web", ["n1", None], topologySpreadConstraints=[rule])
    assert fits(cluster(node("n1"), node("n2", cordoned=True), web), "web-1") == placed
