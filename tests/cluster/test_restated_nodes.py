"""Columns that follow a node's change must answer as fresh ones do."""

import random

import pytest
from msgspec.structs import replace

from restow._cluster.columns import NodeColumns
from restow._cluster.node import FENCE_KEY, FenceMark
from restow._cluster.placement import ZONE, Taint
from restow._cluster.values import FrozenMap
from restow._stored.fence import Fence, Purpose, fenced_for, fences_of, instant, serves, set_fences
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


def fences(nodes):
    return answers(nodes), fences_of(nodes), [fenced_for(nodes, purpose) for purpose in Purpose]


@pytest.mark.parametrize("seed", range(5))
def test_fences_that_come_and_go_answer_as_fresh_ones_do(seed):
    rng, state = random.Random(seed), cluster([node(f"n{at}") for at in range(6)])
    kinds = [Fence(id="f", purpose=it, until=instant(1), effect=it.effect) for it in Purpose]
    for _ in range(20):
        before = NodeColumns(state.nodes.records)
        with state.trial() as trial:
            chosen = rng.sample(state.nodes.names, 3)
            set_fences(state, {name: rng.choice([None, *kinds]) for name in chosen})
            records = state.nodes.records
            assert fences(state.nodes) == fences(NodeColumns(records))
            hidden = fenced_for(state.nodes, Purpose.MOVE)
            bare = [
                replace(it, fence_mark=None) if at in hidden else it
                for at, it in enumerate(records)
            ]
            with state.ignoring_fences(serves(Purpose.MOVE)):
                assert fences(state.nodes) == fences(NodeColumns(bare))
            trial.keep = rng.random() < 0.5
        assert fences(state.nodes) == fences(NodeColumns(records) if trial.keep else before)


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
