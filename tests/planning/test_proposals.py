"""Proposals, whichever package they come from, and the plan that is made of them."""

from dataclasses import replace

import pytest

from restow._planning.planner import make_plan
from restow._scheduler_model.profiles import Schedulers
from restow.plugins import Complaint, Concern, Goal, Proposal, Strategy
from tests.planning.scenes import LOW, TAINTS
from tests.support.builders import NOW, budget, cluster, node, workload
from tests.support.plans import held, landings, moved, plan, policy


class LeaveRetiringNodes(Strategy, frozen=True, kw_only=True):
    extension_point = "deschedule"

    def complaints(self, view):
        nodes = view.state.nodes
        staying = nodes.where(lambda node: "retiring" not in node.labels)
        for pod in view.in_order(view.pods()):
            if not staying[nodes.index[pod.node]]:
                yield Complaint(pod, f"{pod.node} is retiring", Concern.HARD_RULE, cured_on=staying)


class EmptyTheFirstNode(Strategy, frozen=True, kw_only=True):
    extension_point = "deschedule"

    def complaints(self, view):
        pods = view.in_order(pod for pod in view.pods() if pod.node == "n1")
        yield Proposal([Complaint(pod, "n1 is to be emptied") for pod in pods], Goal("n1"))


def plan_with(strategy, objects, others):
    rules = policy(others)
    profiles = tuple(replace(each, deschedule=(strategy,)) for each in rules.profiles)
    rules = replace(rules, profiles=profiles)
    return make_plan(cluster(objects), rules, Schedulers.default(), NOW)


HOT = [node("n1"), [workload(app, "n1", cpu="1") for app in "abc"]]


def test_a_move_for_balance_goes_to_no_node_that_it_would_complain_of():
    objects = [HOT, node("n2", labels={"retiring": ""})]
    assert landings(plan(objects, LOW)) == {"n2"}
    result = plan_with(LeaveRetiringNodes(), objects, LOW)
    assert moved(result) == []
    assert {hold.detail for hold in result.holds} == {
        "it would land on n2, where LeaveRetiringNodes would then complain"
    }


def test_it_does_not_stop_a_move_to_a_node_that_it_likes():
    objects = [
        HOT,
        node("n2", cpu="2", memory="1Gi", labels={"retiring": ""}),
        node("n3", cpu="16"),
    ]
    assert landings(plan_with(LeaveRetiringNodes(), objects, LOW)) == {"n3"}


def test_its_moves_can_stand_or_fall_together():
    objects = [node("n1", cordoned=True), node("n2"), workload("web", "n1 n1")]
    result = plan_with(EmptyTheFirstNode(), objects, LOW)
    assert [(move.wave, move.goal) for move in result.moves] == [(1, Goal("n1")), (2, Goal("n1"))]
    objects += [workload("db", "n1"), budget("db", allowed=0)]
    result = plan_with(EmptyTheFirstNode(), objects, LOW)
    assert (moved(result), set(held(result).values())) == ([], {"DisruptionBudget"})


def test_a_plan_does_not_change_with_the_cluster():
    state = cluster(node("n1", taints=["repair:NoSchedule"]), node("n2"), workload("web", "n1"))
    (move,) = plan(state, TAINTS).moves
    state.pod("shop", "web-0").node = "n2"
    assert (move.pod.node, "n2" in move.cures, "n1" in move.cures) == ("n1", True, False)
    with pytest.raises(AttributeError, match="immutable"):
        move.wave = 2


@pytest.mark.parametrize("bystanders", [0, 300])
def test_an_answer_does_not_depend_on_how_many_other_pods_were_refused(bystanders):
    """Each pod fits only once the one before it has left, so each needs another look."""
    ranks = range(5)
    chain = [node(f"n{at}", cpu="1", taints=[f"t{at}:NoSchedule"]) for at in (*ranks, 5)]
    pods = [
        workload(
            f"w{at}",
            f"n{at}",
            cpu="1",
            tolerations=[{"key": f"t{at + 1}", "operator": "Exists"}],
        )
        for at in ranks
    ]
    full = node("full", cpu="99", pods="999", taints=["repair:NoSchedule"])
    stuck = [workload(f"stuck{at}", "full") for at in range(bystanders)]
    assert moved(plan([chain, pods, full, stuck], TAINTS)) == [f"w{at}-0" for at in (4, 3, 2, 1, 0)]
