import random

import pytest

from restow._base.errors import RestowError
from restow._cluster.kinds import KINDS, read_object
from restow._cluster.placement import PodMatch
from restow._cluster.selectors import parse_selector
from restow._cluster.shape import ClaimName
from tests.support.builders import (
    apart_from,
    budget,
    cluster,
    mounting,
    node,
    pod,
    record,
    spread,
    workload,
)

INDEX, POD_NAME = "apps.kubernetes.io/pod-index", "statefulset.kubernetes.io/pod-name"
SELECTORS = ["app=a", "app!=a", "app in (b,c)", f"{INDEX}=0", f"app=a,{INDEX}!=1", f"!{INDEX}"]
MATCHES = [PodMatch(parse_selector(text), ("shop",)) for text in SELECTORS]
QUERIES = [*MATCHES, (MATCHES[2], MATCHES[3]), ClaimName("shop", "x")]


def summary(state):
    occupancy = state.occupancy
    columns = [occupancy.requested["cpu"], occupancy.live["pods"], occupancy.scored["memory"]]
    columns += [state.count(query, terminating=flag) for query in QUERIES for flag in (True, False)]
    for query in QUERIES:
        scanned = [each.name for each in state.pods() if state.cohorts.matches(query, each.shape)]
        assert sorted(each.name for each in state.matching(query)) == sorted(scanned)
    probe = record(pod("probe", labels={"app": "a"})).shape
    return (
        state.nodes.names,
        [c.tolist() for c in columns],
        set(state.cohorts.terms_matching(probe)),
    )


def random_object(rng):
    if rng.random() < 0.1:
        return node(f"n{rng.randrange(5)}", cpu=str(rng.randint(1, 4)))
    return pod(
        f"p{rng.randrange(12)}",
        rng.choice([None, *(f"n{number}" for number in range(5))]),
        labels={"app": rng.choice("abc"), **rng.choice([{}, {INDEX: "0"}, {INDEX: "1"}])},
        volumes=rng.choice([[], mounting("x"), mounting("y")]),
        cpu=rng.choice(["100m", "1", None]),
        phase=rng.choice(["Running", "Running", "Failed"]),
        terminating=rng.random() < 0.2,
        affinity=rng.choice([{}, apart_from("a")]),
    )


def change(state, rng, held):
    written = random_object(rng)
    key = (written["kind"], written["metadata"].get("namespace", ""), written["metadata"]["name"])
    if rng.random() < 0.25:
        held.pop(key, None)
        state.delete(*key)
    else:
        held[key] = written
        state.put(written["kind"], record(written))


@pytest.mark.parametrize("seed", range(10))
def test_incremental_sums_equal_a_fresh_count_and_trials_leave_no_trace(seed):
    rng, state, held = random.Random(seed), cluster(), {}
    for _ in range(40):
        change(state, rng, held)
        expected = summary(cluster(held.values()))
        assert summary(state) == expected
        with state.trial():
            for _ in range(3):
                with state.trial() as inner:
                    change(state, rng, {})
                    inner.keep = rng.random() < 0.5
                for each in list(state.pods())[:1]:
                    state.set_terminating(each)
                summary(state)
        assert summary(state) == expected


def test_replicas_share_a_shape_whatever_their_token_volumes():
    tokens = {n: {"volumes": [{"name": f"token-{n}", "projected": {}}]} for n in range(2)}
    first, second = cluster(workload("web", "n1 n2", each=tokens)).pods()
    assert first.shape is second.shape


def numbered(on, **spec):
    def own(index):
        labels = {"app": "db", INDEX: str(index), POD_NAME: f"db-{index}"}
        return {"labels": labels, "volumes": mounting(f"data-db-{index}")}

    each = {index: own(index) for index in range(len(on.split()))}
    return workload("db", on, kind="StatefulSet", each=each, **spec)


def test_numbered_pods_are_one_cohort_and_each_shows_its_own_labels_and_claims():
    state = cluster(numbered("n1 n2"))
    (cohort,) = state.cohorts
    first, second = cohort.pods
    assert first.shape.containers is second.shape.containers
    assert second.shape.labels == {"app": "db", INDEX: "1", POD_NAME: "db-1"}
    assert second.shape.volumes.claims == (ClaimName("shop", "data-db-1"),)


def test_a_budget_may_select_one_numbered_pod():
    leader = budget("db", allowed=0, selector={"matchLabels": {POD_NAME: "db-0"}})
    state = cluster(numbered("n1 n2"), leader)
    assert [len(state.budgets_of(each.shape)) for each in state.pods()] == [1, 0]


def test_a_rule_takes_the_numbered_pods_own_index():
    rule = spread("db") | {"matchLabelKeys": [INDEX]}
    _, second = cluster(numbered("n1 n2", topologySpreadConstraints=[rule])).pods()
    assert second.shape.spread[0].selector == parse_selector(f"app=db,{INDEX}=1")


def test_a_changed_budget_is_found_by_its_new_selector():
    state = cluster(workload("web", "n1"), budget("db", allowed=1, name="b"))
    shape = next(state.pods()).shape
    assert state.budgets_of(shape) == ()
    state.put("PodDisruptionBudget", record(budget("web", allowed=1, name="b")))
    assert [each.name for each in state.budgets_of(shape)] == ["b"]
    state.delete("PodDisruptionBudget", "shop", "b")
    assert state.budgets_of(shape) == ()


def test_a_strange_pod_keeps_its_name_and_node():
    strange = record(pod("odd", "n1", priority="high"))
    assert (strange.key, strange.node) == ("shop/odd", "n1")
    assert "spec.priority" in strange.problem


@pytest.mark.parametrize(
    ("raw", "cause"), [(b"{}", "no metadata.name"), (b'{"spec', "not valid JSON")]
)
def test_an_object_that_cannot_even_be_named_is_an_error(raw, cause):
    with pytest.raises(RestowError, match=cause):
        read_object(KINDS["Pod"], raw)
