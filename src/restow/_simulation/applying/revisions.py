"""Order a Deployment's ReplicaSets by age, and build its current or next rollout from them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from restow._cluster.controller import Controller
from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._cluster.wire import Owner
from restow._planning.landing.replacement import next_shape
from restow._simulation.applying.rollouts import DeploymentController
from restow._simulation.applying.templates import NEW, as_next_revision, pod_of
from restow._simulation.pods import SimulatedCluster


class Revision(NamedTuple):
    """One ReplicaSet of a Deployment. It has a record, pods, or both."""

    owner: Owner
    record: Controller | None
    pods: list[Pod]

    @property
    def replicas(self) -> int:
        return self.record.replicas if self.record else len(self.pods)


def owner_named(kind: str, name: str, uid: str = "") -> Owner:
    version = {"Job": "batch/v1", "ReplicationController": "v1"}.get(kind, "apps/v1")
    return Owner(kind, name, uid or name, controller=True, api_version=version)


def active_replica_sets(state: ClusterState) -> dict[str, list[Controller]]:
    """The ReplicaSets that want pods, by the key of their owner."""
    found: dict[str, list[Controller]] = {}
    for each in state.all("ReplicaSet", Controller):
        if each.owner and each.replicas:
            key = f"{each.namespace}/{each.owner.kind}/{each.owner.name}"
            found.setdefault(key, []).append(each)
    return found


def revisions(
    pods: Sequence[Pod], records: Sequence[Controller], state: ClusterState
) -> list[Revision]:
    """List the ReplicaSets, newest first by their oldest pod. One with no pod is the newest."""
    found = {
        it.name: Revision(owner_named("ReplicaSet", it.name, it.uid), it, []) for it in records
    }
    for pod in pods:
        assert pod.shape.owner
        if not ((known := found.get(pod.shape.owner.name)) and known.pods):
            known = Revision(pod.shape.owner, state.controller_of(pod.shape), [])
        found[known.owner.name] = known
        known.pods.append(pod)

    def begun(revision: Revision) -> tuple[float, str]:
        return min((pod.created for pod in revision.pods), default=math.inf), revision.owner.name

    return sorted(found.values(), key=begun, reverse=True)


def new_replica_set(state: ClusterState, deployment: Controller, like: Controller) -> Owner:
    """Add the record of a Deployment's next ReplicaSet, with the template of `like`."""
    name = f"{deployment.name}-{NEW}"
    while state.get("ReplicaSet", Controller, deployment.namespace, name):
        name += "er"
    owner = owner_named("Deployment", deployment.name, deployment.uid)
    selector = deployment.selector & deployment.selector.equal_to(
        {"pod-template-hash": name.rpartition("-")[2]}
    )
    state.put("ReplicaSet", replace(like, name=name, uid=name, owner=owner, selector=selector))
    return owner_named("ReplicaSet", name)


def next_rollout(
    cluster: SimulatedCluster, deployment: Controller, known: Sequence[Revision]
) -> DeploymentController:
    """Go on with the rollout that is under way, or else restart the pods with the same template."""
    state, newest = cluster.state, known[0]
    like = next(pod for each in known for pod in each.pods)
    owner, wanted = newest.owner, newest.replicas
    if newest.record and not newest.pods:
        model = pod_of(newest.record, owner, like, state)
    else:
        model = replace(like, shape=next_shape(like, state))
    if len(known) == 1:
        owner, wanted = new_replica_set(state, deployment, newest.record or deployment), 0
        model = replace(model, shape=as_next_revision(model.shape, owner))
    return DeploymentController(
        cluster=cluster,
        workload=f"{deployment.namespace}/Deployment/{deployment.name}",
        owner=owner,
        earlier=[each.owner for each in known if each.owner != owner],
        replicas=deployment.replicas,
        model=model,
        strategy=deployment.strategy,
        wanted=wanted,
    )
