"""Columns that follow a node's change must answer as fresh ones do."""

import pytest
from msgspec.structs import replace

from restow._cluster.columns import NodeColumns
from restow._cluster.node import FENCE_KEY, FenceMark
from restow._cluster.placement import ZONE, Taint
from restow._cluster.values import FrozenMap
from tests.support.builders import cluster, node, pod

CHANGES = {
    "lost": {"ready": False, "taints": (Taint("gone", effect="NoExecute"),)},
    "cordoned": {"unschedulable": True},
    "relabelled": {"labels": FrozenMap({ZONE: "b"})},
    "resized": {"allocatable": FrozenMap({"cpu": 1})},
}


def answers(nodes):
    columns = nodes.ready, nodes.closed, nodes.tolerated_by(()), nodes.unfenced.tolerated_by(())
    return [it.tolist() for it in (*columns, nodes.domains(ZONE).code, nodes.allocatable("cpu"))]


@pytest.mark.parametrize("change", CHANGES.values(), ids=list(CHANGES))
def test_no_answer_outlives_a_change_that_bears_on_it(change):
    state = cluster([node(f"n{at}", zone="a") for at in range(3)])
    state.mark_fences({"n2": FenceMark(Taint(FENCE_KEY, effect="NoSchedule"), "")})
    before = answers(state.nodes)
    with state.trial():
        state.put("Node", replace(state.nodes.records[0], **change))
        assert before != answers(state.nodes) == answers(NodeColumns(state.nodes.records))
    assert answers(state.nodes) == before


def test_a_revision_is_never_repeated_when_a_trial_gives_the_nodes_back():
    state = cluster(node("n0"), pod("web", on="n0"))
    nodes, revision = state.nodes, state.occupancy.revision
    state.delete("Pod", *state.keys("Pod")[0])
    with state.trial():
        state.put("Node", replace(nodes.records[0], name="n1"))
        assert len(state.occupancy.index) == 2
    assert state.nodes is nodes
    assert state.occupancy.revision > revision
    assert state.occupancy.changes_since(revision) is None
