"""A roll whose nodes come late, elsewhere, sick or not at all."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.live.rolling import machine, watched_pool
from tests.live.test_drain import cordoned
from tests.support.processes import Script
from tests.support.waiting import eventually

pool = pytest.fixture(watched_pool)


def test_without_a_new_node_that_is_ready_a_roll_waits_and_then_says_what_to_add(pool):
    pool.fail_first_command()
    with pool.start("--start-timeout=1s") as never_comes:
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


def test_a_node_that_keeps_its_boot_id_is_opened_once_it_renews_its_lease(cluster):
    def renew():
        spec = {"renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")}
        cluster.api.patch("Lease", "n1", {"spec": spec}, "kube-node-lease")

    def reads():
        return sum("kube-node-lease/leases/n1" in it.uri for it in cluster.apiserver.requests())

    cluster.stage(machine("n1"))
    cluster.api.create(
        {"kind": "Lease", "metadata": {"name": "n1", "namespace": "kube-node-lease"}}
    )
    renew()
    impatient = [Path(__file__).with_name("impatient.py"), "1"]
    words = ["drain", "n1", "--then=true", "--uncordon", f"--kubeconfig={cluster.kubeconfig}"]
    with Script([*impatient, *words]) as child:
        child.wait_until(lambda: reads() >= 4, "four readings of a Lease that stands still")
        assert cordoned(cluster) == {"n1"}
        eventually(lambda: renew() or not child.running, "the drain to end")
        assert child.wait() == 0, child.output()
    assert not cordoned(cluster)


def test_a_rebooted_node_is_opened_only_once_it_is_alive(pool):
    pool.fail_first_command()
    with pool.start("--uncordon", "--start-timeout=1s") as child:
        name = pool.await_command(child)
        pool.cluster.kubelet.lose(name)
        pool.reboot(name)
        pool.end_command()
        assert child.wait() == 3
    assert "n1 has shown no sign of life" in child.output()
    assert cordoned(pool.cluster) == {"n1"}
    pool.cluster.kubelet.recover("n1")
    with pool.start("--uncordon") as child:
        assert (pool.await_command(child), cordoned(pool.cluster)) == ("n2", {"n2"})
        pool.end_command()
        child.wait_for_output("The command for n2 succeeded")
        pool.reboot("n2")
        assert child.wait() == 0, child.output()
    assert not cordoned(pool.cluster)
