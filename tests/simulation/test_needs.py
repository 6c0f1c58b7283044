"""The fewest nodes that would let Pending pods run."""

import pytest

from restow._scheduler_model.profiles import Schedulers
from restow._simulation.needs import advice, needs_of_pending
from tests.support.builders import apart_from, cluster, node, pod, workload
from tests.support.zonal import zonal_stateful_set

FULL = [
    [node(name, zone=name[0], cpu=cpu), pod(f"load-{name}", name, cpu=cpu)]
    for name, cpu in {"a1": "4", "b1": "4", "b2": "8"}.items()
]
CASES = {
    "the smallest node that will do": (workload("web", [None], cpu="1"), "1 node like a1 in a"),
    "one large node, not two": (workload("web", [None] * 2, cpu="3"), "1 node like b2 in b"),
    "a disk chooses the zone": (
        [zonal_stateful_set("db", [None], "a", cpu="3"), workload("web", [None], cpu="1")],
        "1 node like a1 in a",
    ),
    "pods that keep apart": (
        workload("web", [None] * 3, affinity=apart_from("web")),
        "3 nodes like a1 in a",
    ),
    "a pod that no node would help": (
        [pod("huge", cpu="9"), workload("web", [None], cpu="5")],
        "1 node like b2 in b",
    ),
}


@pytest.mark.parametrize(("pods", "wanted"), CASES.values(), ids=list(CASES))
def test_it_names_the_nodes_to_add(pods, wanted):
    state = cluster(FULL, pods)
    assert advice(needs_of_pending(state, Schedulers.default())) == f"add {wanted}"
    assert state.nodes.names == ["a1", "b1", "b2"]


def test_pods_that_fit_need_none():
    assert needs_of_pending(cluster(node("n1"), pod("web")), Schedulers.default()) == ()


def test_simulate_says_what_to_add(cli):
    objects = [node("a1", zone="a"), node("b1", zone="b"), workload("web", "a1 b1", cpu="3")]
    assert cli.json("simulate --lose-zone a", objects)["needs"] == [
        {"like": "b1", "zone": "b", "count": 1}
    ]
    assert "add 1 node like b1 in b" in cli.run("simulate --drain a1", objects)
