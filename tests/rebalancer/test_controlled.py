"""The in-memory cluster's controllers do what Kubernetes' do, also where a move goes wrong."""

from restow._kube.eviction import Outcome, evict
from restow._scheduler_model.profiles import Schedulers
from tests.planning.scenes import RETIRING, TAINTS
from tests.rebalancer.controlled import ControlledCluster
from tests.support.builders import NAMESPACE, budget, node
from tests.support.plans import policy
from tests.support.workloads import deployment
from tests.support.zonal import zonal_stateful_set


def cluster_of(*objects):
    return ControlledCluster(objects, Schedulers.default())


def ask(world, name):
    return evict(world, NAMESPACE, name, world.pods[name]["metadata"]["uid"]).outcome


def places(world):
    return {world.ancestors[pod.name]: pod.node for pod in world.state.pods()}


def test_a_budget_refuses_until_the_replacement_is_ready():
    world = cluster_of(node("n1"), deployment("web", "n1 n1"), budget("web", allowed=1, healthy=2))
    assert [ask(world, "web-0"), ask(world, "web-1")] == [Outcome.EVICTED, Outcome.BUDGET]
    world.idle(5)
    assert ask(world, "web-1") is Outcome.EVICTED


def test_a_replica_set_adopts_a_released_pod_again_and_deletes_its_replacement():
    world = cluster_of(RETIRING, deployment("web", "n1"))
    world.starts = lambda app, node: [(1, "no-image")]
    world.run(policy(TAINTS, startFirst="Always", startTimeout="30s"))
    assert (world.moved, world.evicted, list(world.pods)) == (["web-0"], [], ["web-0"])
    assert world.state.pod(NAMESPACE, "web-0").shape.controller


def test_a_pending_pod_takes_the_room_first_and_a_disk_keeps_its_pod_in_the_zone():
    world = cluster_of(
        [node("n1", zone="a"), node("n2", zone="b", cpu="3")],
        zonal_stateful_set("db", "n1", "a", cpu="2"),
        deployment("big", [None], cpu="4"),
    )
    world.idle(5)
    assert places(world) == {"db-0": "n1", "big-0": ""}
    ask(world, "db-0")
    world.idle(5)
    assert places(world) == {"db-0": "", "big-0": "n1"}
