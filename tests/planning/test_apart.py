"""Where no replacement may land: beside its last siblings, or on another platform."""

import pytest

from tests.support.builders import (
    apart_from,
    node,
    pod,
    prefers_node,
    requires_node,
    spread,
    workload,
)
from tests.support.plans import moved, plan

HOST = "kubernetes.io/hostname"
EMPTYING = {"Consolidate": {"nodeSelector": f"{HOST}=old", "minNodes": 0}}


def lands_on(objects, **settings):
    result = plan(objects, EMPTYING, fence=True, **settings)
    return "".join(sorted({place.node for move in result.moves for place in move.landing}))


def zoned(**zones):
    # Whatever may take the pod, the scheduler prefers x, and then y.
    sizes = {"x": "64", "y": "8"}
    return [node(name, zone=zone, cpu=sizes.get(name, "4")) for name, zone in zones.items()]


def rather_x(**affinity):
    return {"cpu": "1", "affinity": prefers_node(HOST, "x") | affinity}


SHY = apart_from("web", weight=1)
SOFT = spread("web", key=HOST, hard=False)
TWO_NODES, ONE_ZONE = zoned(old="a", x="a"), zoned(old="a", x="a", y="a")
APART = {
    "a workload stays on two nodes": ([ONE_ZONE, workload("web", "old x", **rather_x())], "y"),
    "three nodes may become two": ([ONE_ZONE, workload("web", "old x y", **rather_x())], "x"),
    "one that was on one node may be again": ([TWO_NODES, workload("web", "old old")], "x"),
    "a workload stays in two zones": (
        [zoned(old="a", x="b", y="a", z="b"), workload("web", "old z", **rather_x())],
        "y",
    ),
    "a sibling on a node that is not Ready is no second place": (
        [TWO_NODES, node("z", zone="a", ready=False), workload("web", "old x z", **rather_x())],
        "",
    ),
    "its preferred anti-affinity stays met": (
        [ONE_ZONE, workload("web", "x"), workload("shy", "old", **rather_x(**SHY))],
        "y",
    ),
    "another pod's preferred anti-affinity stays met": (
        [ONE_ZONE, workload("shy", "x", affinity=SHY), workload("web", "old", **rather_x())],
        "y",
    ),
    "a preference that is not met binds nothing": (
        [
            [TWO_NODES, workload("shy", "x", affinity=SHY), workload("web", "old")],
            pod("stray", "x", labels={"app": "web"}),
        ],
        "x",
    ),
    "a soft spread that is met stays met": (
        [
            [zoned(old="a", x="a", y="a"), node("z", zone="a", cpu="1")],
            workload("web", "old x y", topologySpreadConstraints=[SOFT], **rather_x()),
        ],
        "",
    ),
    "the node that is emptied no longer counts for a spread": (
        [ONE_ZONE, workload("web", "old x y", topologySpreadConstraints=[SOFT], **rather_x())],
        "x",
    ),
}


@pytest.mark.parametrize(("objects", "expected"), APART.values(), ids=list(APART))
def test_keep_apart_decides_where_a_replacement_may_land(objects, expected):
    assert lands_on(objects) == expected
    if expected == "y":
        assert lands_on(objects, keepApart=False) == "x"


def test_every_move_for_balance_is_kept_apart_but_none_for_a_hard_rule():
    low = {"LowNodeUtilization": {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}}
    objects = [TWO_NODES, workload("web", "old x", cpu="3")]
    (hold,) = plan(objects, low).holds
    assert "on one node (restow.keepApart)" in hold.detail
    assert moved(plan(objects, low, keepApart=False)) == ["web-0"]
    objects.append(node("old", zone="a", taints=["retired:NoSchedule"]))
    assert moved(plan(objects, {"RemovePodsViolatingNodeTaints": {}})) == ["web-0"]


def machine(name, os="linux", arch="amd64", **more):
    return node(name, labels={"kubernetes.io/os": os, "kubernetes.io/arch": arch}, **more)


EITHER = requires_node("kubernetes.io/arch", "amd64", "arm64")
WEB, ARM = workload("web", "old"), machine("new", arch="arm64")
PLATFORMS = {
    "the same platform": ([WEB, machine("new")], True),
    "a node that names none": ([WEB, node("new")], True),
    "another OS": ([WEB, machine("new", os="windows")], False),
    "an architecture that the image has never run on": ([WEB, ARM], False),
    "one that it runs on": ([workload("web", "old new"), ARM], True),
    "one that the pod names": (
        [workload("web", "old", affinity=EITHER), ARM],
        True,
    ),
}


@pytest.mark.parametrize(("objects", "moves"), PLATFORMS.values(), ids=list(PLATFORMS))
def test_a_replacement_must_be_able_to_run_where_it_lands(objects, moves):
    old = machine("old", taints=["retired:NoSchedule"])
    result = plan([old, objects], {"RemovePodsViolatingNodeTaints": {}})
    assert moved(result) == ["web-0"] * moves
    assert moves or "on new, whose" in result.holds[0].detail


def test_a_drain_goes_to_another_platform_only_if_asked(cli):
    objects = [machine("old"), machine("new", os="windows"), WEB]
    cli.run(["drain", "old", "--dry-run"], objects, status=3)
    cli.run(["drain", "old", "--dry-run", "--any-platform"], objects)
