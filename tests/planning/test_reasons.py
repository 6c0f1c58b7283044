"""A hold names what stands in the way, and only a real new complaint does."""

import pytest

from restow._cluster.placement import ZONE
from restow._cluster.wire import PREFERRED
from tests.planning.scenes import (
    AFFINITY,
    ANTI_AFFINITY,
    DUPLICATES,
    LOW,
    RETIRING,
    SPREAD,
    TAINTS,
    load,
    nodes,
)
from tests.support.builders import apart_from, node, prefers_node, spread, workload
from tests.support.plans import moved, plan

PREFERS = {AFFINITY: {"nodeAffinityType": [PREFERRED]}}
SPOT = [nodes(2), node("spot", labels={"cost": "spot"})]
LIKES_SPOT = {"affinity": prefers_node("cost", "spot")}
BUT_NOT_BANK = {
    "LowNodeUtilization": LOW["LowNodeUtilization"] | {"evictableNamespaces": {"exclude": ["bank"]}}
}

HOLDS = {
    "the curing node is full": (
        [SPOT, load("spot", "4"), load("n2", "3"), workload("web", "n1", **LIKES_SPOT)],
        PREFERS,
        "no node that would cure it takes it: 1 Insufficient cpu",
    ),
    "no node cures it": (
        [nodes(2), load("n2", "800m"), workload("big", "n1", cpu="2100m", kind="StatefulSet")],
        LOW,
        "the scheduler would score no node above n1, and no other would cure it",
    ),
    "another strategy objects": (
        [SPOT, workload("web", "n1 spot", **LIKES_SPOT)],
        PREFERS | DUPLICATES,
        "it would land on spot, where RemoveDuplicates would then complain",
    ),
    "it objects though it would take other pods than this": (
        [
            nodes(2),
            node("idle", taints=["other:NoSchedule"]),
            workload("other", "n2", cpu="1900m"),
            workload("web", "n1 n1", namespace="bank", cpu="900m"),
        ],
        DUPLICATES | BUT_NOT_BANK,
        "it would land on n2, where LowNodeUtilization would then complain",
    ),
    "a replica is missing": (
        [RETIRING, workload("web", "n1 n1 n2", each={2: {"terminating": True}})],
        TAINTS,
        "ReplicaSet web lacks a replica already, so it may not get a replacement",
    ),
}


@pytest.mark.parametrize(("objects", "strategies", "detail"), HOLDS.values(), ids=list(HOLDS))
def test_a_hold_says_what_stands_in_the_way(objects, strategies, detail):
    result = plan(objects, strategies, maxOutages=3, keepApart=False)
    assert (moved(result), {hold.detail for hold in result.holds}) == ([], {detail})


def test_a_reason_says_what_kind_of_domain_it_means():
    zoned = [node(name, zone=name[0]) for name in ("a1", "a2", "b1")]
    apart = workload("web", "a1 a2", affinity=apart_from("web", key=ZONE))
    (move,) = plan([zoned, apart], ANTI_AFFINITY).moves
    assert move.reason == "it shares zone a with a pod that its anti-affinity forbids"


@pytest.mark.parametrize(("others", "moves"), [("a1 b1", ["web-0"]), ("b1 b1", [])])
def test_a_pod_may_leave_the_nodes_of_a_constraint_that_holds_without_it(others, moves):
    tier = {"tier": "front"}
    constraint = spread("api", labelSelector={"matchLabels": tier})
    objects = [
        [node(name, zone=name[0]) for name in ("a1", "b1")],
        node("spot", labels={"cost": "spot"}),
        workload("web", "a1", labels=tier, **LIKES_SPOT),
        workload("api", others, labels=tier, topologySpreadConstraints=[constraint]),
    ]
    assert moved(plan(objects, PREFERS | {SPREAD: {}})) == moves
