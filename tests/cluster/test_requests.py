import pytest

from tests.support.builders import pod, record

MI = 2**20


def container(name="app", *, sidecar=False, limits=None, **requests):
    policy = {"restartPolicy": "Always"} if sidecar else {}
    return {"name": name, "resources": {"requests": requests, "limits": limits}, **policy}


ONE = [container(cpu="1")]
CASES = {
    "containers add up": ({"containers": [container(cpu="1"), container("b", cpu="250m")]}, 1250),
    "an init container is a peak": (
        {"containers": ONE, "initContainers": [container("i", cpu="3")]},
        3000,
    ),
    "a sidecar runs beside both": (
        {
            "containers": ONE,
            "initContainers": [container("s", sidecar=True, cpu="2"), container("i", cpu="3")],
        },
        5000,
    ),
    "but not beside an earlier init container": (
        {
            "containers": ONE,
            "initContainers": [container("i", cpu="4"), container("s", sidecar=True, cpu="2")],
        },
        4000,
    ),
    "the pod level replaces them": (
        {"containers": ONE, "resources": {"requests": {"cpu": "2"}}},
        2000,
    ),
    "overhead comes on top": ({"containers": ONE, "overhead": {"cpu": "120m"}}, 1120),
    "a limit stands in for a request": ({"containers": [container(limits={"cpu": "2"})]}, 2000),
    "numbers are quantities too": ({"containers": [container(cpu=0.1)]}, 100),
}


@pytest.mark.parametrize(("spec", "cpu_millis"), CASES.values(), ids=list(CASES))
def test_a_pods_request(spec, cpu_millis):
    assert record(pod("p", **spec)).shape.requests["cpu"] == cpu_millis


def test_a_total_is_rounded_up_once():
    halves = [container(name, memory="500m") for name in "abc"]
    assert record(pod("p", containers=halves)).shape.requests["memory"] == 2


def test_scores_assume_requests_for_a_container_without_them():
    footprint = record(pod("p", containers=[container(cpu="0"), container("b")])).footprint
    assert footprint.scored_when_placed == {"cpu": 100, "memory": 400 * MI}


def test_pod_level_requests_are_scored_only_once_placed():
    spec = {"containers": [container()], "resources": {"requests": {"cpu": "2"}}}
    footprint = record(pod("p", **spec)).footprint
    assert footprint.scored_when_incoming == {"cpu": 100, "memory": 200 * MI}
    assert footprint.scored_when_placed == {"cpu": 2000, "memory": 200 * MI}


@pytest.mark.parametrize(
    ("asks", "reason", "holds"), [("1", "", 2), ("8", "Deferred", 8), ("8", "Infeasible", 2)]
)
def test_during_a_resize_a_pod_holds_the_most_that_it_may_use(asks, reason, holds):
    status = {
        "containerStatuses": [{"name": "app", "resources": {"requests": {"cpu": "2"}}}],
        "conditions": [{"type": "PodResizePending", "reason": reason}],
    }
    resized = record(pod("p", "n1", cpu=asks, status=status))
    assert resized.footprint.requests["cpu"] == holds * 1000
    assert resized.shape.requests["cpu"] == int(asks) * 1000
