"""Built-in strategies are right whatever the planner skips, and whenever it ends a batch."""

import pytest

from restow._planning.planner import make_plan
from restow._strategies import STRATEGIES
from restow._strategies.framework.view import View
from tests.planning.scenes import SPREAD
from tests.planning.test_properties import World
from tests.support.builders import NOW, cluster, node, spread, workload
from tests.support.plans import held, moved, plan


@pytest.mark.parametrize("seed", range(20))
def test_the_moves_are_the_same_when_the_view_skips_no_pod(seed, monkeypatch, tmp_path):
    world = World(seed)
    rules, schedulers = world.setting(tmp_path)

    def moves():
        result = make_plan(cluster(world.objects), rules, schedulers, NOW)
        return [(move.pod.key, move.wave, move.booked_on) for move in result.moves]

    skipping = moves()
    for view in View.__subclasses__():
        monkeypatch.setattr(view, "park", lambda *_: pytest.fail("a built-in strategy parked"))
        monkeypatch.setattr(view, "unparked", lambda _, subjects: iter(subjects))
        monkeypatch.setattr(view, "due", lambda _, pods: iter(pods))
    assert moves() == skipping


def test_a_skew_is_counted_again_when_a_pending_pod_is_bound_between_complaints(monkeypatch):
    start = STRATEGIES[SPREAD].start

    def start_and_interrupt(strategy, view):
        survey = start(strategy, view)
        complaints = survey.complaints

        def interrupted():
            for complaint in complaints():
                yield complaint
                for pod in list(view.state.pods_on("")):
                    view.placer.bind(pod, "b1", view.state)

        survey.complaints = interrupted
        return survey

    monkeypatch.setattr(STRATEGIES[SPREAD], "start", start_and_interrupt)
    # The scheduling gate keeps the last pod Pending until it is bound above.
    # Local storage protects every pod, so the first complaint is refused.
    web = workload(
        "web",
        ["a1", "a1", None],
        topologySpreadConstraints=[spread("web")],
        schedulingGates=[{"name": "later"}],
        volumes=[{"name": "scratch", "emptyDir": {}}],
    )
    result = plan([node("a1", zone="a"), node("b1", zone="b"), web], {SPREAD: {}})
    assert (moved(result), held(result)) == ([], {"web-0": "Protected"})
