"""What a policy with no settings of Restow's may do to a workload."""

import pytest

from restow._planning.plan import How
from tests.planning.scenes import DUPLICATES, LOW, OLD, RETIRING, TAINTS, load, nodes
from tests.support.builders import pod, workload
from tests.support.plans import moved, plan
from tests.support.workloads import deployment

BALANCE = {
    "LowNodeUtilization": (LOW, [nodes(2), load("n1", "1500m")]),
    "Consolidate": ({"Consolidate": {}}, [nodes(2), load("n2", "1")]),
    "MakeRoom": (
        {"MakeRoom": {}},
        [nodes(2), load("n2", "1"), pod("big", cpu="3500m", age=600)],
    ),
}


@pytest.mark.parametrize(("strategy", "scene"), BALANCE.values(), ids=list(BALANCE))
def test_no_move_for_balance_is_an_outage_unless_max_outages_is_set(strategy, scene):
    only = workload("db", "n1", kind="StatefulSet", cpu="1")
    result = plan([scene, only], strategy, fence=True, maxOutages=None)
    assert moved(result) == []
    assert "only if maxOutages is set" in str([result.holds, result.kept, result.warnings])
    [move] = plan([scene, only], strategy, fence=True, maxOutages=1).moves
    assert move.outage
    surging = deployment("web", "n1", cpu="1")
    [move] = plan([scene, surging], strategy, fence=True, maxOutages=None).moves
    assert (move.how, move.outage) == (How.START_FIRST, False)


@pytest.mark.parametrize("strategy", [TAINTS, OLD], ids=["a hard rule", "health"])
def test_other_moves_may_still_be_outages(strategy):
    [move] = plan([RETIRING, workload("db", "n1", kind="StatefulSet")], strategy).moves
    assert move.outage


def test_a_pod_that_is_last_only_while_its_sibling_moves_waits_for_it():
    scene = [nodes(3), load("n1", "2"), workload("db", "n1 n1", kind="StatefulSet", cpu="500m")]
    result = plan(scene, LOW | DUPLICATES, maxUnavailable=2, maxOutages=None)
    assert [(move.wave, move.outage) for move in result.moves] == [(1, False), (2, False)]


@pytest.mark.parametrize(("medium", "moves"), [("Memory", ["web-0"]), ("", [])])
def test_an_empty_dir_in_memory_is_not_local_storage(medium, moves):
    volumes = [
        {"name": "shm", "emptyDir": {"medium": "Memory"}},
        {"name": "data", "emptyDir": {"medium": medium}},
    ]
    assert moved(plan([RETIRING, workload("web", "n1", volumes=volumes)], TAINTS)) == moves
