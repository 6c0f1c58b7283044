"""Moves that a webhook makes in its own time, and taints whose age only a run can know."""

import itertools
import json

import pytest

from restow._base import log
from restow._kube.cache import Change
from restow._kube.errors import ApiError
from restow._rebalancer.run import RunOptions, forget_lifted
from restow._stored.config_map import journal_of
from restow._stored.journal import Fate
from tests.planning.scenes import RETIRING, TAINTS
from tests.rebalancer.imagined import ImaginedCluster
from tests.support.builders import NOW, budget, custom_owner, node, record, workload

DENIED = 'admission webhook "guard.example.com" denied the request: '
ROLLED = {"strimzi.io/manual-rolling-update": "true"}
ANSWERS = {
    "the Drain Cleaner": (500, DENIED + "The pod will be rolled by the Strimzi Cluster Operator"),
    "an unknown webhook": (429, DENIED + "leave it to us"),
}


def refusal(status, message):
    return ApiError("", status, json.dumps({"kind": "Status", "message": message}).encode())


def with_webhook(answer, *objects, rolls_after=20, marks=None):
    """It refuses every eviction, and then replaces the pod itself."""
    world = ImaginedCluster(RETIRING, *objects)
    world.asked = []

    def roll(name):
        world.refuses = lambda _: None
        world._evict(name)
        world.refuses = refuses

    def refuses(name):
        world.asked.append(name)
        if marks:
            world.pods[name]["metadata"]["annotations"] = marks
            world.put(world.pods[name])
        if rolls_after:
            world.later(rolls_after, roll, name)
        return refusal(*answer)

    world.refuses = refuses
    return world


def brokers(on="n1 n1 n1"):
    owners = [custom_owner("core.strimzi.io/v1beta2/StrimziPodSet", "kafka")]
    return workload("kafka", on, kind="StrimziPodSet", owners=owners)


def fates(world):
    return [(move.how, move.fate) for move in journal_of(world.state).moves]


@pytest.mark.parametrize("answer", ANSWERS.values(), ids=list(ANSWERS))
def test_a_refusal_uses_up_the_limit_in_this_run_and_the_next(answer):
    world = with_webhook(answer, brokers(), workload("web", "n1 n2"), rolls_after=300)
    for _ in range(2):
        world.cycle(TAINTS, top={"maxNoOfPodsToEvictTotal": 1})
    assert world.asked == ["kafka-0"]


def test_brokers_are_rolled_one_after_another_and_each_is_followed():
    world = with_webhook(ANSWERS["the Drain Cleaner"], brokers())
    report = world.cycle(TAINTS)
    assert (report.requested, report.landed, report.evicted) == (3, 3, 0)
    assert fates(world) == [("Request", Fate.AVAILABLE)] * 3
    times = [at for at, _ in world.evicted]
    assert min(later - earlier for earlier, later in itertools.pairwise(times)) > 20


def test_a_budgets_refusal_is_a_request_if_the_pod_is_marked_meanwhile():
    answer = (429, "Cannot evict pod as it would violate the pod's disruption budget.")
    world = with_webhook(answer, brokers("n1 n2"), budget("kafka", allowed=0), marks=ROLLED)
    assert world.cycle(TAINTS).requested == 1


def test_an_unknown_webhook_takes_down_no_more_than_max_outages():
    apps = [workload(f"app{number}", "n1") for number in range(5)]
    world = with_webhook(ANSWERS["an unknown webhook"], apps)
    world.cycle(TAINTS, maxOutages=2)
    world.idle(60)
    assert (len(world.asked), world.most_down) == (2, 2)


def test_a_webhook_that_only_refuses_starves_no_other_workload():
    world = ImaginedCluster(RETIRING, workload("db", "n1 n2"), workload("web", "n1 n2"))
    world.refuses = lambda name: name == "db-0" and refusal(*ANSWERS["an unknown webhook"])
    for _ in range(3):
        world.cycle(TAINTS, top={"maxNoOfPodsToEvictTotal": 1})
        world.idle(400)
    assert fates(world) == [("Request", Fate.CALLED_OFF), ("Evict", Fate.AVAILABLE)]


def test_a_request_is_called_off_when_its_mark_is_taken_away():
    world = with_webhook(
        ANSWERS["the Drain Cleaner"], brokers("n1 n2"), rolls_after=0, marks=ROLLED
    )
    world.cycle(TAINTS)
    assert fates(world) == [("Request", Fate.IN_FLIGHT)]
    del world.pods["kafka-0"]["metadata"]["annotations"]
    world.put(world.pods["kafka-0"])
    assert world.cycle(TAINTS).complaints_by_cause == {"Backoff": 1}
    assert fates(world) == [("Request", Fate.CALLED_OFF)]


AGENT = ["node.cilium.io/agent-not-ready:NoSchedule"]


def test_a_taint_of_unknown_age_counts_from_the_run_that_first_saw_it():
    world = ImaginedCluster(node("n1", taints=AGENT), node("n2"), workload("web", "n1 n2"))
    for _ in range(3):
        world.cycle(TAINTS)
        world.idle(400)
    assert [at - NOW for at, _ in world.evicted] == [pytest.approx(800, abs=10)]


def test_a_taint_that_was_lifted_meanwhile_has_not_stood():
    world = ImaginedCluster(node("n1", taints=AGENT), node("n2"), workload("web", "n1 n2"))
    run = world.process()
    world.cycle(TAINTS, run)
    forget_lifted(run.journal, Change("Node", "", "n1", record(node("n1"))))
    world.idle(800)
    assert world.cycle(TAINTS, run).evicted == 0


def test_a_dry_run_marks_an_only_replica_and_gives_no_chance_that_it_lacks(capsys):
    world = ImaginedCluster(RETIRING, workload("solo", "n1", schedulerName="custom"))
    run = world.process()
    run.options = RunOptions(dry_run=True, once=False)
    log.configure(log.LogSettings(verbosity=1))
    try:
        world.cycle(TAINTS, run)
    finally:
        log.configure(log.LogSettings())
    assert 'landing="n2" onlyReplica=true outage=true' in capsys.readouterr().err


def test_only_the_namesake_passes_for_a_stateful_sets_replacement():
    world = ImaginedCluster(RETIRING, workload("db", "n1 n2", kind="StatefulSet"))
    world.admits = lambda _: False
    other = workload("db", "n2 n2 n2", kind="StatefulSet", age=0)
    other[-1]["spec"]["replicas"] = 3
    world.later(5, world.put, other[2:])
    assert world.cycle(TAINTS).missed == 1
