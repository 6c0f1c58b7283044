"""Runs and drains beside operators that act in their own time."""

import pytest

from restow._stored.config_map import stored_of
from tests.planning.scenes import RETIRING, TAINTS, load, nodes
from tests.planning.test_neighbours import VM, guard, longhorn, postgres
from tests.rebalancer.imagined import ImaginedCluster
from tests.rebalancer.test_drain import drain, left
from tests.rebalancer.test_requests import DENIED, refusal
from tests.support.builders import NAMESPACE, NOW, workload


def evicted(world):
    return [name for _, name in world.evicted]


def test_a_drain_waits_for_longhorn_to_remove_its_budget():
    world = ImaginedCluster(nodes(2), longhorn(), guard("manager-n1"), workload("web", "n1 n2"))
    world.admits = lambda app: app == "web"
    world.later(600, world.state.delete, "PodDisruptionBudget", NAMESPACE, "manager-n1")
    outcome = drain(world, timeout=3600)
    assert (outcome.ended, evicted(world)) == ("emptied", ["web-0", "manager-n1"])
    assert NOW + 600 <= world.evicted[1][0] < world.time < NOW + 700


def test_a_drain_waits_for_a_switchover_but_not_for_a_lone_instance():
    world = ImaginedCluster(nodes(3), postgres("n1", "n2"))

    def demote():
        world.pods["db-0"]["metadata"]["labels"]["cnpg.io/instanceRole"] = "replica"
        world.put(world.pods["db-0"])

    world.later(120, demote)
    assert (drain(world, timeout=3600).ended, evicted(world)) == ("emptied", ["db-0"])
    lone = drain(ImaginedCluster(nodes(3), postgres("n1")), timeout=3600)
    assert (lone.ended, left(lone)) == ("stuck", {"db-0": "DisruptionBudget"})


def test_a_vm_is_evicted_only_after_a_dry_run_has_promised_a_migration():
    world = ImaginedCluster(RETIRING, workload("vm", "n1", annotations=VM))
    [hold] = world.cycle(TAINTS).holds
    assert (world.evicted, hold.cause) == ([], "Protected")
    assert "would shut the VM down" in hold.detail
    world.refuses = lambda _: refusal(429, DENIED + "Eviction triggered evacuation of VMI shop/vm")
    assert world.cycle(TAINTS).requested == 1


@pytest.mark.parametrize(("force", "gone"), [(False, []), (True, ["vm-0"])])
def test_only_a_forced_drain_shuts_a_vm_down(force, gone):
    world = ImaginedCluster(nodes(2), workload("vm", "n1", annotations=VM))
    outcome = drain(world, force=force, timeout=3600)
    assert (evicted(world), outcome.ended) == (gone, "emptied" if force else "stuck")


def test_such_a_vm_keeps_its_node_from_the_next_consolidation():
    world = ImaginedCluster(nodes(2), load("n2", "2"), workload("vm", "n1", annotations=VM))
    world.cycle({"Consolidate": {"maxNodes": "100%"}}, fence=True)
    [backoff] = stored_of(world.state).backoffs.values()
    assert "would shut the VM down" in backoff.reason
    assert not world.evicted
