"""A roll whose nodes come late, elsewhere, sick or not at all."""

import pytest

from tests.live.rolling import machine, watched_pool
from tests.live.test_drain import cordoned

pool = pytest.fixture(watched_pool)


def test_without_a_new_node_that_is_ready_a_roll_waits_and_then_says_what_to_add(pool):
    with pool.start("--start-timeout=3s") as never_comes:
        pool.cluster.api.delete("Node", pool.await_command(never_comes))
        pool.end_command()
        assert never_comes.wait() == 3
    pool.cluster.stage(
        machine("sick", taints=["node.kubernetes.io/not-ready:NoSchedule"], ready=False)
    )
    with pool.start("--start-timeout=1s") as not_ready:
        assert not_ready.wait() == 3
    for said in (never_comes.output(), not_ready.output()):
        assert "Stopped waiting for the room" in said
        assert "add 1 node like n2 in a" in said
    assert not cordoned(pool.cluster)
    pool.cluster.stage(machine("late"))
    pool.finish("n2")


def test_it_bears_with_an_autoscaler_another_zone_and_a_provider_id_that_a_shell_would_act_on(
    pool, tmp_path
):
    hostile = f"x'; touch {tmp_path}/run; '$(touch {tmp_path}/run)\" `touch {tmp_path}/run` *"
    pool.cluster.stage(machine("m1", provider_id=hostile), machine("m2"))
    with pool.start() as child:
        assert pool.await_command(child) == "m1"
        for name in ("m1", "m2"):
            pool.cluster.api.delete("Node", name)
        pool.cluster.stage(machine("scaled-up", zone="b"))
        pool.end_command()
        pool.replace(child, zone="b")
        pool.replace(child, zone="b")
        assert child.wait() == 0, child.output()
    assert pool.calls == [
        ["m1", "a", hostile],
        ["n1", "a", "cloud://n1"],
        ["n2", "a", "cloud://n2"],
    ]
    assert not (tmp_path / "run").exists()
    assert sorted(pool.cluster.evicted()) == ["shop/on-n1-0", "shop/on-n2-0"]


def test_a_rebooted_node_is_opened_only_once_it_is_alive(pool):
    with pool.start("--uncordon", "--start-timeout=3s") as child:
        name = pool.await_command(child)
        pool.cluster.kubelet.lose(name)
        pool.reboot(name)
        pool.end_command()
        assert child.wait() == 3
    assert ("n1 has shown no sign of life" in child.output(), cordoned(pool.cluster)) == (
        True,
        {"n1"},
    )
    pool.cluster.kubelet.recover("n1")
    with pool.start("--uncordon") as child:
        assert (pool.await_command(child), cordoned(pool.cluster)) == ("n2", {"n2"})
        pool.end_command()
        child.wait_for_output("The command for n2 succeeded")
        pool.reboot("n2")
        assert child.wait() == 0, child.output()
    assert not cordoned(pool.cluster)
