"""The order in which the utilization strategies use up room, and time."""

from restow._planning.validator import Validator
from tests.planning.scenes import packing_scheduler
from tests.support.builders import node, pod, workload
from tests.support.plans import moved, plan


def test_small_pods_do_not_take_the_room_that_a_large_one_needs():
    sizes = {"idle1": "2", "idle2": "2", "worst": "4", "bad": "20", "fine": "2"}
    objects = [
        [node(name, cpu=cpu) for name, cpu in sizes.items()],
        workload("base", "worst", cpu="2", kind="DaemonSet"),
        workload("load", "bad", cpu="9", kind="DaemonSet"),
        [workload(f"small{at}", "worst bad", cpu="250m") for at in range(4)],
        workload("large", "bad fine", cpu="1"),
    ]
    low = {"LowNodeUtilization": {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}}
    # The small pods of `worst` would half fill both idle nodes, and four more would leave `bad`.
    names = moved(plan(objects, low))
    assert (names[0], len(names)) == ("large-0", 5)


def test_a_node_that_cannot_be_emptied_is_not_rehearsed_in_every_wave(monkeypatch, tmp_path):
    judge, goals = Validator.judge, []

    def noting(validator, proposal, by):
        goals.append(proposal.goal.node)
        return judge(validator, proposal, by)

    monkeypatch.setattr(Validator, "judge", noting)
    objects = [
        [node(name, cpu="8") for name in ("stuck", "idle", "full")],
        pod("bare", "stuck", cpu="10m", owners=None),
        workload("web", "idle " * 6 + "full", cpu="100m"),
        workload("base", "full", cpu="6"),
    ]
    result = plan(
        objects,
        {"HighNodeUtilization": {"thresholds": {"cpu": 20}}},
        schedulers=packing_scheduler(tmp_path),
        maxUnavailable=1,
        keepApart=False,
    )
    assert [move.wave for move in result.moves] == [1, 2, 3, 4, 5, 6]
    assert [(hold.pod.name, hold.standing) for hold in result.holds] == [("bare", True)]
    assert goals.count("stuck") <= 3
