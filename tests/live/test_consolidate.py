"""Consolidate under the default kube-scheduler, beside a stand-in autoscaler."""

from tests.support.autoscaler import Autoscaler
from tests.support.availability import Availability
from tests.support.builders import node
from tests.support.plans import policy_document
from tests.support.runs import run_once
from tests.support.waiting import eventually
from tests.support.workloads import deployment

POLICY = policy_document({"Consolidate": {"maxNodes": "100%"}}, fence=True, keepApart=False)


def test_freed_nodes_are_removed_and_an_added_one_starts_no_churn(cluster):
    cluster.stage(
        [node(name) for name in ("n1", "n2", "n3")],
        deployment("web", "n1 n2 n3", cpu="500m"),
        deployment("only", "n1", cpu="500m"),
        deployment("rest", "n3 n3", cpu="500m"),
    )
    cluster.wait_for_ready(6)
    with Autoscaler(cluster, new_node=node) as autoscaler, Availability(cluster) as seen:
        run_once(cluster, POLICY)
        eventually(lambda: sorted(autoscaler.removed) == ["n1", "n2"], "two nodes to be removed")
        assert set(cluster.placement().values()) == {"n3"}
        assert (len(cluster.evicted()), seen.went_down) == (3, set())

        cluster.stage(deployment("big", [None], cpu="2"))
        cluster.wait_for_ready(7)
        run_once(cluster, POLICY)
    assert (len(cluster.evicted()), autoscaler.added) == (3, ["added-0"])
    assert not any(each["spec"].get("taints") for each in cluster.api.list("Node"))
