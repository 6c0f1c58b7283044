"""Whose turn it is to move. A pod that only waits for a later wave keeps its own."""

import pytest

from restow._planning.booking import assume_ended
from restow._planning.cycle import Cycle
from tests.planning.scenes import HIGH, LOW, RETIRING, TAINTS, load, nodes, packing_scheduler
from tests.support.builders import NOW, budget, cluster, node, workload
from tests.support.plans import held, moved, plan, policy

RELUCTANT = {"descheduler.alpha.kubernetes.io/prefer-no-eviction": "true"}
BATCH = workload("batch", "n1 n1 n1 n1", cpu="500m", priority=0)
OTHERS = {
    "of a higher priority": workload("web", "n1 n1", cpu="500m", priority=1000),
    "that prefers no eviction": workload(
        "web", "n1 n1", cpu="500m", priority=0, annotations=RELUCTANT
    ),
    "that is an only replica": workload("web", "n1", cpu="1", priority=0),
}


@pytest.mark.parametrize("others", OTHERS.values(), ids=list(OTHERS))
def test_no_pod_goes_in_place_of_one_that_is_better_spared(others):
    result = plan([nodes(2), BATCH, others], LOW)
    assert [(move.pod.name, move.wave) for move in result.moves] == [("batch-0", 1), ("batch-1", 2)]
    assert held(result) == {}


def test_an_equal_goes_at_once():
    result = plan([nodes(2), BATCH, workload("web", "n1 n1", cpu="500m", priority=0)], LOW)
    assert [(move.pod.name, move.wave) for move in result.moves] == [("batch-0", 1), ("web-0", 1)]


def test_of_equals_the_pod_that_frees_most_of_the_excess_goes_first():
    small = [workload(f"app{number}", "n1", cpu="50m") for number in range(4)]
    objects = [nodes(2), load("n1", "1500m"), small, workload("web", "n1", cpu="1900m")]
    assert moved(plan(objects, LOW)) == ["web-0"]


def test_a_higher_priority_goes_for_what_the_waiting_pods_cannot_free():
    small = workload("batch", "n1 n1", cpu="100m", priority=0)
    result = plan([nodes(2), small, workload("web", "n1 n1 n1", cpu="900m", priority=1000)], LOW)
    assert [(move.pod.name, move.wave) for move in result.moves] == [("batch-0", 1), ("web-0", 1)]


def test_a_higher_priority_goes_once_the_waiting_pods_are_refused():
    one_a_cycle = workload("batch", "n1 n1 n1 n1", cpu="500m", priority=0, schedulerName="unknown")
    objects = [nodes(3), one_a_cycle, OTHERS["of a higher priority"]]
    assert moved(plan(objects, LOW)) == ["batch-0", "web-0"]


def crowded_and_retiring(**more):
    hot = [workload(f"app{number}", "n3", cpu="500m") for number in range(7)]
    return [RETIRING, node("n3"), node("n4"), workload("api", "n1 n1 n1", **more), hot]


@pytest.mark.parametrize("scope", ["Total", "PerNamespace"])
def test_balance_gets_only_what_hard_rules_leave_of_a_limit(scope):
    result = plan(crowded_and_retiring(), TAINTS | LOW, top={f"maxNoOfPodsToEvict{scope}": 4})
    assert moved(result) == ["api-0", "app0-0", "api-1", "api-2"]
    assert {hold.detail.split(",")[0] for hold in result.holds} == {f"maxNoOfPodsToEvict{scope}"}


def test_a_hard_rule_that_is_refused_keeps_none_of_a_limit():
    objects = [crowded_and_retiring(), budget("api", allowed=0)]
    result = plan(objects, TAINTS | LOW, top={"maxNoOfPodsToEvictTotal": 2})
    assert moved(result) == ["app0-0", "app1-0"]


def test_what_a_batch_cut_off_a_proposal_comes_before_all_else(tmp_path):
    blocker = budget("a", allowed=0)
    first, second = workload("a", "n1"), [workload(app, "n2", cpu="200m") for app in "bc"]
    state = cluster(nodes(3), load("n3", "2", memory="8Gi"), blocker, first, second)
    rules = policy(HIGH, top={"maxNoOfPodsToEvictTotal": 2})
    cycle = Cycle(state, rules, packing_scheduler(tmp_path), NOW)
    (made,) = cycle.propose(1)
    cycle.memory.made(made.move)
    assume_ended(cycle.facts, made)
    state.delete("PodDisruptionBudget", "shop", "a")
    cycle.look_again(NOW)
    assert [each.pod.name for each in (made, *cycle.propose(10))] == ["b-0", "c-0"]
