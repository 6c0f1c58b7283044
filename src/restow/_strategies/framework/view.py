"""What a strategy sees of a cycle: the working state, the clock, and the planner's answers."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Iterator
from itertools import groupby
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from restow._base.errors import RestowError
from restow._cluster.columns import Mask
from restow._cluster.placement import HOSTNAME
from restow._cluster.pod import Pod
from restow._cluster.quantity import PODS
from restow._cluster.records import SYSTEM_PRIORITIES, PriorityClass
from restow._cluster.selectors import Selector
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState
from restow._cluster.values import FrozenMap
from restow._policy.evictor import SYSTEM_CRITICAL_PRIORITY, PriorityThreshold
from restow._policy.settings import Settings
from restow._scheduler_model.placing import Placer
from restow._scheduler_model.profiles import Profile
from restow._strategies.framework.proposals import Drawback, Refused

Subject = TypeVar("Subject", bound=Hashable)

_QOS_RANK = {"BestEffort": 0, "Burstable": 1, "Guaranteed": 2}
_STARTING = frozenset({"", "ContainerCreating", "PodInitializing"})


class View(ABC):
    """Shows a strategy the cluster with the moves booked so far. Change it only in a trial."""

    def __init__(self, state: ClusterState, profile: str, node_selector: Selector) -> None:
        self.state = state
        self.profile = profile
        self.node_selector = node_selector

    @property
    @abstractmethod
    def now(self) -> float:
        """The cycle's time, in seconds since the epoch."""

    @property
    @abstractmethod
    def may_fence(self) -> bool:
        """Whether `restow.fence` is set."""

    @property
    @abstractmethod
    def wave_has_moves(self) -> bool:
        """Whether this wave has booked a move, so that another wave will follow it."""

    @property
    @abstractmethod
    def settings(self) -> Settings: ...

    @property
    @abstractmethod
    def placer(self) -> Placer:
        """The placer, through which a search puts pods on nodes in a trial."""

    @abstractmethod
    def scheduler(self, shape: Shape) -> Profile:
        """Return the model of the scheduler profile that places pods of this shape."""

    @abstractmethod
    def park(self, subject: Hashable) -> None:
        """Hide a subject from `unparked` until a wave would otherwise be empty.

        This can change a plan, so it is only for plugins: no built-in strategy calls it.
        """

    @abstractmethod
    def unparked(self, subjects: Iterable[Subject]) -> Iterator[Subject]:
        """Yield the subjects that are not parked. Pods sure to be refused may be left out."""

    @abstractmethod
    def due(self, pods: Iterable[Pod]) -> Iterator[Pod]:
        """Yield pods like `unparked`, but also skip those that are sure to be told to wait.

        Any move can change the answer of either method, so take one pod at a time.
        """

    @abstractmethod
    def keep_waiting(self, pods: Collection[Pod]) -> bool:
        """If all of these pods would surely be told to wait, count them as waiting, and say so."""

    @abstractmethod
    def protected(self, pod: Pod) -> bool:
        """Say whether the profile's evictor would refuse the pod. The gates ask again anyway."""

    @abstractmethod
    def only_replica(self, pod: Pod) -> bool: ...

    @abstractmethod
    def waits(self, pod: Pod) -> bool:
        """Say whether the pod was told in this wave to wait for a later one."""

    @abstractmethod
    def gain(self, pod: Pod) -> float:
        """Sum the other strategies' `Survey.gain`: how many complaints a move would cure."""

    @abstractmethod
    def refusal(self, pod: Pod) -> Refused | None:
        """Return why this cycle can't move the pod for balance, wherever it would land."""

    @abstractmethod
    def replacement(self, pod: Pod) -> Pod:
        """Return the unbound pod that its controller would create in place of this one."""

    @abstractmethod
    def feasible(self, pod: Pod) -> Mask:
        """Return the Ready nodes that pass the scheduler's filters for an unbound pod."""

    @abstractmethod
    def doubt(self, pod: Pod) -> str | None:
        """Say why an unbound pod might stay Pending even though a node passes the filters."""

    @abstractmethod
    def drawbacks(self, pod: Pod) -> Iterator[Drawback]:
        """Yield the nodes to which no move for balance may take this bound pod, and why."""

    @abstractmethod
    def replicas(self, pod: Pod) -> Iterator[Pod]:
        """Yield the pods of its workload that `keepApart` keeps apart, this one among them."""

    @abstractmethod
    def has_soft_rules(self, shape: Shape) -> bool:
        """Say whether `keepApart` heeds a soft anti-affinity or spread rule for such pods."""

    @abstractmethod
    def warn(self, code: str, message: str) -> None:
        """Add a warning to the plan. The same one is added only once."""

    @property
    def listed(self) -> Mask:
        """The nodes that pods may be taken from: Ready, and within the policy's nodeSelector."""
        nodes, selector = self.state.nodes, self.node_selector
        return nodes.cached(("listed", selector), lambda: nodes.ready & nodes.selected(selector))

    def hindrance(self, pod: Pod) -> str | None:
        """Say why the gates would refuse to move the pod for balance, or return None."""
        return refused.detail if (refused := self.refusal(pod)) else None

    def objections(self, pod: Pod) -> Mask | None:
        """Return the nodes of all the pod's `drawbacks`, or None if it has none."""
        masks = [each.nodes for each in self.drawbacks(pod)]
        return np.logical_or.reduce(masks) if masks else None

    def place(self, pod: Pod) -> int:
        """Return the index of a bound pod's node in `state.nodes`."""
        return self.state.nodes.index[pod.node]

    def among(self, pods: Iterable[Pod]) -> Iterator[Pod]:
        """Yield those of the pods that are on listed nodes and are not terminating."""
        nodes = self.state.nodes
        names = nodes.cached(
            ("listed names", self.node_selector),
            lambda: frozenset(nodes.names[at] for at in self.listed.nonzero()[0]),
        )
        return (pod for pod in pods if pod.node in names and not pod.terminating)

    def pods(self) -> Iterator[Pod]:
        """Yield every pod on a listed node that is not terminating, finished ones included."""
        return self.among(self.state.pods())

    def moved(self, pod: Pod) -> bool:
        """Say whether the pod is terminating or gone, as it is once its move is booked."""
        return pod.terminating or (latest := self.state.current(pod)) is None or latest.terminating

    def in_order(self, pods: Iterable[Pod]) -> list[Pod]:
        """Sort pods by `rank`. Ties go by name, so that a plan is repeatable."""
        return sorted(pods, key=lambda pod: (self.rank(pod), pod.shape.namespace, pod.name))

    def by_gain(self, pods: Iterable[Pod]) -> Iterator[Pod]:
        """Reorder sorted pods of equal rank, so that those with more `gain` come first."""
        for _, equals in groupby(pods, key=self.rank):
            tied = list(equals)
            yield from sorted(tied, key=self.gain, reverse=True) if len(tied) > 1 else tied

    def rank(self, pod: Pod) -> tuple[int, ...]:
        """Return a sort key that puts first the pods whose eviction does least harm."""
        shape = pod.shape
        return (
            self.is_starting(pod),
            shape.priority is not None,
            shape.priority or 0,
            _QOS_RANK.get(pod.status.qos, 1),
            shape.annotations.prefer_no_eviction is not None,
            self.only_replica(pod),
        )

    def is_starting(self, pod: Pod) -> bool:
        status = pod.status
        if pod.ready or pod.finished or status.restarts or status.init_restarts:
            return False
        waits = {each.reason for each in status.stopped if each.exit_code is None}
        return waits <= _STARTING and self.now - pod.created < self.settings.start_timeout

    def domain_name(self, at: int, key: str) -> str:
        """Name a node's topology domain for a message: `zone a`, or just `n1` for a host."""
        value = self.state.nodes.records[at].labels[key]
        return value if key == HOSTNAME else f"{key.rpartition('/')[2]} {value}"


def without_requests(pod: Pod) -> Pod:
    """Copy the pod with no requests, so that it passes the filter on resources."""
    nothing = replace(pod.footprint, requests=FrozenMap({PODS: 1}), inputs=None)
    return replace(pod, footprint=nothing, shape=replace(pod.shape, footprint=nothing))


def resolve_threshold(state: ClusterState, threshold: PriorityThreshold) -> int | None:
    if not threshold.name:
        return threshold.value
    named = state.get("PriorityClass", PriorityClass, "", threshold.name)
    value = named.value if named else SYSTEM_PRIORITIES.get(threshold.name)
    about = f"priorityThreshold names the PriorityClass {threshold.name}"
    if value is None:
        why = "and none were read" if "PriorityClass" in state.unread else "which doesn't exist"
        raise RestowError(f"{about}, {why}")
    if value > SYSTEM_CRITICAL_PRIORITY:
        raise RestowError(f"{about}, whose value is above {SYSTEM_CRITICAL_PRIORITY}")
    return value
