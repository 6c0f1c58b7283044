"""Consolidate over whole cycles: it hands nodes over, gives up safely, and settles."""

from restow._base.clock import format_time
from tests.rebalancer.imagined import ImaginedCluster
from tests.rebalancer.test_fences import standing
from tests.support.builders import DAY, node, pod, workload

ONE_AT_A_TIME, AT_ONCE = {"Consolidate": {}}, {"Consolidate": {"maxNodes": "100%"}}
MINUTE = 60


def four_nodes(**labels):
    """All of it fits on one node, and `d` is the one that takes fewest moves to keep."""
    pods = [workload(f"{on}{at}", on, cpu="300m") for at, on in enumerate("abbccdddd")]
    return ImaginedCluster([node(it, labels=labels.get(it)) for it in "abcd"], pods)


def in_use(world):
    return {pod.node for pod in world.state.pods() if pod.live}


def moves(world, strategies, *, after=15 * MINUTE, **settings):
    world.idle(after)
    return world.cycle(strategies, **{"fence": True} | settings).evicted


def remove_empty_nodes(world):
    for name in set(world.state.nodes.names) - in_use(world):
        world.state.delete("Node", "", name)


def test_the_next_node_waits_for_the_last_to_be_removed_and_no_pod_moves_twice():
    world = four_nodes()
    assert moves(world, ONE_AT_A_TIME) == 1
    assert standing(world) == {"a": "Empty", "b": "Later", "c": "Later"}
    assert moves(world, ONE_AT_A_TIME) == 0
    for expected in (2, 2, 0):
        remove_empty_nodes(world)
        assert moves(world, ONE_AT_A_TIME, after=50 * MINUTE) == expected
    assert (world.state.nodes.names, standing(world)) == (["d"], {})


def test_where_nothing_removes_a_node_it_is_opened_and_the_pool_rests_for_a_day():
    world = four_nodes()
    assert moves(world, ONE_AT_A_TIME) == 1
    assert [moves(world, ONE_AT_A_TIME, after=DAY / 8) for _ in range(7)] == [0] * 7
    assert standing(world) == {"a": "Rest"}
    # Then the same node is offered again, and no other is emptied into it.
    assert moves(world, ONE_AT_A_TIME, after=DAY / 4) == 0
    assert standing(world)["a"] == "Empty"


def test_one_pools_rest_holds_up_no_other():
    world = four_nodes(a={"eks.amazonaws.com/nodegroup": "fixed"})
    assert moves(world, ONE_AT_A_TIME) == 1
    assert moves(world, ONE_AT_A_TIME, after=40 * MINUTE) == 2
    assert in_use(world) == {"c", "d"}


def test_a_node_whose_move_fails_halfway_is_opened():
    world = ImaginedCluster(
        node("a"), node("b"), pod("bare", "b"), [workload(it, "a") for it in "xyz"]
    )
    world.later(15 * MINUTE + 1, world.put, pod("late", "a"))
    assert moves(world, AT_ONCE) == 1
    assert (standing(world), in_use(world)) == ({}, {"a", "b"})


def test_a_node_that_is_added_for_a_waiting_pod_starts_no_churn():
    world = four_nodes()
    assert moves(world, AT_ONCE) == 5
    remove_empty_nodes(world)
    added = node("added")
    added["metadata"]["creationTimestamp"] = format_time(world.time)
    world.put(added, workload("big", "added", cpu="2"))
    assert [moves(world, AT_ONCE, after=DAY / 8) for _ in range(3)] == [0, 0, 0]
    assert standing(world) == {}


def test_it_settles_beside_low_node_utilization():
    low = {"LowNodeUtilization": {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 40}}}
    world = four_nodes()
    counts = [moves(world, low | AT_ONCE, after=DAY / 4) for _ in range(8)]
    assert (counts[0], counts[1:], len(in_use(world))) == (3, [0] * 7, 2)


def test_what_has_just_moved_is_not_moved_again_for_a_little_more():
    world = ImaginedCluster(
        node("a", cpu="8"), node("b"), workload("app", "a"), workload("other", "b")
    )
    assert moves(world, AT_ONCE) == 1
    remove_empty_nodes(world)
    world.put(node("small", cpu="1"))
    assert (
        moves(world, {"Consolidate": {"nodeSelector": "kubernetes.io/hostname=b", "minNodes": 0}})
        == 0
    )
    assert moves(world, AT_ONCE, after=DAY / 4) == 2


def test_a_move_that_rests_on_a_tie_waits_to_see_how_it_falls():
    takers = [[node(it), pod(f"bare-{it}", it, cpu="2")] for it in "xyz"]
    world = ImaginedCluster(takers, node("a"), [workload(it, "a", cpu="1") for it in "pqr"])
    assert moves(world, AT_ONCE) == 3
    # The second batch could hold two, but whichever node takes one has no room for the other.
    assert len({time for time, _ in world.evicted}) == 3
