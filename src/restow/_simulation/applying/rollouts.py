"""What the workload controllers do to bring their pods to a new count or a new template.

Time passes in rounds. In each, every controller does all that it may with the pods that are
available. Then the scheduler places what it can, the stopped pods go, and the placed ones become
Ready. A rollout has ended when a round changes nothing. Budgets play no part, since a controller
deletes its pods and doesn't evict them.
"""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from restow._cluster.controller import Controller, UpdateStrategy
from restow._cluster.pod import Pod
from restow._cluster.wire import Owner
from restow._planning.landing.admission import why_refused
from restow._planning.landing.replacement import next_shape
from restow._simulation.applying.claims import provision_for_node
from restow._simulation.applying.templates import REVISION, new_pod
from restow._simulation.budgets import scaled
from restow._simulation.daemons import node_of, pinned
from restow._simulation.pods import SimulatedCluster

USUAL_PACE = "25%"  # of a Deployment's maxSurge and maxUnavailable


class Rollout(NamedTuple):
    """How a workload stands once its controller can do no more."""

    workload: str
    replicas: int
    old: int  # pods that the controller would replace, if it could go on
    waiting: tuple[Pod, ...]  # with no node
    missing: int  # replicas that were never created
    refusal: str  # why the API server refuses the next pod, if it does
    pace: str  # the settings that keep it from stopping another old pod
    new_template: bool
    unsure: bool  # the model can't tell where its pods land

    @property
    def finishes(self) -> bool | None:
        return None if self.unsure else not (self.old or self.waiting or self.missing)


@dataclass(eq=False, kw_only=True)
class WorkloadController(ABC):
    cluster: SimulatedCluster
    workload: str
    owner: Owner  # of the new pods
    replicas: int
    new_template: bool = False
    earlier: Sequence[Owner] = ()  # the owners of its other pods
    refusal: str = ""
    created: int = 0

    @abstractmethod
    def act(self) -> bool:
        """Take the next step, and say whether there was one to take."""

    def outdated(self, pods: Iterable[Pod]) -> list[Pod]:
        """Return the pods that the controller means to replace."""
        return []

    def pace(self) -> str:
        """Name the setting that keeps the controller from stopping another old pod."""
        return ""

    def pods(self) -> list[Pod]:
        state, namespace = self.cluster.state, self.workload.partition("/")[0]
        owned = (pod for it in {self.owner, *self.earlier} for pod in state.matching(it))
        own = (pod for pod in owned if pod.live and pod.namespace == namespace)
        return sorted(own, key=lambda pod: pod.name)

    def stopping(self, owners: Iterable[Owner]) -> list[Pod]:
        owned = (pod for it in owners for pod in self.cluster.state.matching(it))
        return [pod for pod in owned if pod.terminating and not pod.finished]

    def finish(self) -> Rollout:
        pods = self.pods()
        waiting = tuple(pod for pod in pods if not pod.node)
        old, missing = len(self.outdated(pods)), max(0, self.replicas - len(pods))
        ending = (old, waiting, missing, self.refusal, self.pace(), self.new_template)
        unsure = any(map(self.cluster.waits_in_doubt, waiting[:1]))
        return Rollout(self.workload, self.replicas, *ending, unsure)

    def create(self, pod: Pod) -> bool:
        self.refusal = why_refused(None, pod.shape, self.cluster.state) or ""
        if not self.refusal:
            self.cluster.create(pod)
            self.created += 1
        return not self.refusal

    def stop(self, pods: Sequence[Pod]) -> bool:
        for pod in pods:
            self.cluster.stop(pod)
        return bool(pods)

    def serves(self, pod: Pod) -> bool:
        """Whether the pod counts as available: it got its node before this round."""
        return bool(pod.node) and not self.cluster.is_starting(pod)


def play(cluster: SimulatedCluster, controllers: Sequence[WorkloadController]) -> list[Rollout]:
    """Run the controllers side by side, as they run after one `kubectl apply`."""
    busy = True
    while busy:
        busy = False
        for controller in controllers:
            while controller.act():
                cluster.schedule()
                busy = True
        for pod in cluster.end_round():
            busy = True
            for claim in pod.shape.volumes.claims:
                provision_for_node(cluster.state, claim.namespace, claim.name)
    return [controller.finish() for controller in controllers]


@dataclass(eq=False, kw_only=True)
class ReplicaSetController(WorkloadController):
    model: Pod  # a pod like those that it makes

    def act(self) -> bool:
        return self.scale(self.pods(), self.replicas, self.model)

    def scale(self, pods: list[Pod], wanted: int, model: Pod) -> bool:
        if len(pods) >= wanted:
            return self.stop(self.by_deletion_order(pods)[: len(pods) - wanted])
        state, before = self.cluster.state, self.created
        names = (f"{self.workload.rpartition('/')[2]}-new-{n}" for n in count(self.created + 1))
        unused = (name for name in names if not state.pod(model.namespace, name))
        for _ in range(wanted - len(pods)):
            if not self.create(new_pod(model, next(unused), model.shape, self.cluster.now)):
                break
        return self.created > before

    def by_deletion_order(self, pods: list[Pod]) -> list[Pod]:
        """Sort as the ReplicaSet controller does, but for the deletion cost, which is not read."""
        neighbours = Counter(pod.node for pod in self.pods())

        def rank(pod: Pod) -> tuple[bool, bool, int, int, str]:
            ready = pod.ready and self.serves(pod)
            age_nanoseconds = (self.cluster.now - (pod.ready_since or pod.created)) * 1e9
            age = int(math.log2(max(age_nanoseconds, 1)))
            return bool(pod.node), ready, -neighbours[pod.node], age, pod.uid

        return sorted(pods, key=rank)


@dataclass(eq=False, kw_only=True)
class DeploymentController(ReplicaSetController):
    strategy: UpdateStrategy
    wanted: int = 0  # the replicas of the new ReplicaSet
    rescales: bool = False  # the count has changed too, and the old ReplicaSet is scaled first

    def outdated(self, pods: Iterable[Pod]) -> list[Pod]:
        return [pod for pod in pods if pod.shape.owner != self.owner]

    def act(self) -> bool:
        pods = self.pods()
        old = self.outdated(pods)
        new = [pod for pod in pods if pod.shape.owner == self.owner]
        if self.rescales and old:
            self.rescales = False
            model = replace(old[0], shape=next_shape(old[0], self.cluster.state))
            self.scale(old, self.replicas, model)
            return True
        if self.strategy.type == "Recreate":
            if self.stop(old) or self.stopping(self.earlier):
                return bool(old)
            self.wanted = self.replicas
            return self.scale(new, self.wanted, self.model)
        surge, unavailable = self._limits()
        self.wanted = min(max(self.wanted, self.replicas + surge - len(old)), self.replicas)
        if self.scale(new, self.wanted, self.model):
            return True
        # Old pods all count as available here. Those that are not Ready are stopped first.
        spare = len(old) + sum(map(self.serves, new)) - (self.replicas - unavailable)
        return self.stop(self.by_deletion_order(old)[: max(spare, 0)])

    def pace(self) -> str:
        if self.strategy.type == "Recreate":
            return ""
        written, unavailable = self.strategy.max_unavailable, self._limits()[1]
        if isinstance(written, int):
            return f"maxUnavailable is {unavailable}"
        return f"maxUnavailable is {written or USUAL_PACE} of {self.replicas}, so {unavailable}"

    def finish(self) -> Rollout:
        """Write each ReplicaSet's final count into the state, and report on the rollout."""
        state, namespace = self.cluster.state, self.model.namespace
        left = Counter(pod.shape.owner for pod in self.pods())
        for owner in {self.owner, *self.earlier}:
            if record := state.get("ReplicaSet", Controller, namespace, owner.name):
                replicas = self.wanted if owner == self.owner else left[owner]
                state.put("ReplicaSet", replace(record, replicas=replicas, cannot_create=False))
        return super().finish()

    def _limits(self) -> tuple[int, int]:
        """Return maxSurge and maxUnavailable as counts, which are never both 0."""
        surge, unavailable = (
            scaled(USUAL_PACE if share is None else share, self.replicas, round_up=up)
            for share, up in (
                (self.strategy.max_surge, True),
                (self.strategy.max_unavailable, False),
            )
        )
        return surge, min(unavailable if surge or unavailable else 1, self.replicas)


@dataclass(eq=False, kw_only=True)
class StatefulSetController(WorkloadController):
    make: Callable[[int], Pod]  # builds the pod of an ordinal, and creates its claims
    revision: str  # the new pods' revision label; empty if no pod is to be replaced
    first: int = 0
    partition: int = 0
    parallel: bool = False

    def outdated(self, pods: Iterable[Pod]) -> list[Pod]:
        ordinals = range(self.first + self.partition, self.first + self.replicas)
        return [
            pod
            for pod in (pods if self.revision else ())
            if pod.shape.labels.get(REVISION) != self.revision and _ordinal(pod) in ordinals
        ]

    def act(self) -> bool:
        pods = {_ordinal(pod): pod for pod in self.pods()}
        ordinals = range(self.first, self.first + self.replicas)
        stopping = set(map(_ordinal, self.stopping([self.owner])))
        for at in ordinals:
            if not (at in pods or at in stopping) and self.create(self.make(at)):
                return True
            if not (self.parallel or (at in pods and self.serves(pods[at]))):
                return False
        if surplus := [pods[at] for at in sorted(pods, reverse=True) if at not in ordinals]:
            return self.stop(surplus if self.parallel else [] if stopping else surplus[:1])
        outdated = self.outdated(pods.values())
        for pod in map(pods.get, reversed(ordinals)):
            if pod and pod in outdated:
                return self.stop([pod])
            if not (pod and self.serves(pod)):
                break
        return False

    def pace(self) -> str:
        return "a StatefulSet replaces one pod at a time"


def _ordinal(pod: Pod) -> int:
    number = (pod.origin or pod.name).rpartition("-")[2]
    return int(number) if number.isdecimal() else -1


@dataclass(eq=False, kw_only=True)
class DaemonSetController(WorkloadController):
    model: Pod
    revision: str  # the new pods' revision label; empty if no pod is to be replaced
    strategy: UpdateStrategy
    nodes: Sequence[str]  # the nodes that should have a pod
    leaves: frozenset[str]  # nodes that it no longer selects

    def outdated(self, pods: Iterable[Pod]) -> list[Pod]:
        nodes = set(self.nodes if self.revision else ())
        on_them = (pod for pod in pods if node_of(pod) in nodes)
        return [pod for pod in on_them if pod.shape.labels.get(REVISION) != self.revision]

    def act(self) -> bool:
        pods = self.pods()
        if self.stop([pod for pod in pods if node_of(pod) in self.leaves]):
            return True
        old = {node_of(pod): pod for pod in self.outdated(pods)}
        new = {node_of(pod): pod for pod in pods if old.get(node_of(pod)) is not pod}
        taken = {*old, *new, *map(node_of, self.stopping([self.owner]))}
        if self._start([node for node in self.nodes if node not in taken]):
            return True
        served = {node for node, pod in new.items() if self.serves(pod)}
        if self.stop([it for node, it in old.items() if node in served or not self.serves(it)]):
            return True
        if surge := scaled(self.strategy.max_surge or 0, self.replicas, round_up=True):
            room = max(0, surge - len(old.keys() & new.keys()))
            return self._start([node for node in old if node not in new][:room])
        down = sum(node not in old and node not in served for node in self.nodes)
        return self.stop(list(old.values())[: max(0, self._unavailable() - down)])

    def pace(self) -> str:
        surge = self.strategy.max_surge
        return f"maxSurge is {surge}" if surge else f"maxUnavailable is {self._unavailable()}"

    def _unavailable(self) -> int:
        return max(1, scaled(self.strategy.max_unavailable or 1, self.replicas, round_up=True))

    def _start(self, nodes: Sequence[str]) -> bool:
        name, before = self.workload.rpartition("/")[2], self.created
        for node in nodes:
            shape = pinned(self.model.shape, node)
            self.create(new_pod(self.model, f"{name}@{node}", shape, self.cluster.now))
        return self.created > before


@dataclass(eq=False, kw_only=True)
class LonePod(WorkloadController):
    """Starts a bare pod, or a Job's first pod. If that one can run, so can the Job's others."""

    model: Pod

    def pods(self) -> list[Pod]:
        pod = self.cluster.state.pod(self.model.namespace, self.model.name)
        return [pod] if pod else []

    def act(self) -> bool:
        if not self.created:
            return self.create(self.model)
        done = [pod for pod in self.pods() if pod.live and pod.shape.runs_once and self.serves(pod)]
        self.replicas -= len(done)
        return self.stop(done)
