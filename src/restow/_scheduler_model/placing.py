"""The placer: where the scheduler would put a pod, and what the pod takes when it gets there.

Plans, drains, `simulate` and `explain` all place pods through this module, so that they agree.
It changes nothing but the state that it is given, so a trial of that state undoes all of it.
"""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from restow._cluster.columns import Mask, Vector, has_any
from restow._cluster.pod import Pod
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState
from restow._scheduler_model.devices.room import claims_to_allocate
from restow._scheduler_model.framework import Attempt
from restow._scheduler_model.plugins.dynamic_resources import DynamicResources
from restow._scheduler_model.plugins.node_filters import NodeUnschedulable
from restow._scheduler_model.plugins.node_resources import NodeResourcesFit
from restow._scheduler_model.plugins.taint_toleration import TaintToleration
from restow._scheduler_model.preemption.outranked import outranked_by, priority_of
from restow._scheduler_model.preemption.search import Candidate, Search, can_preempt
from restow._scheduler_model.profiles import Profile, Schedulers
from restow._scheduler_model.registry import BUILT_IN, is_plain
from restow._scheduler_model.sampling import Chances
from restow._scheduler_model.unknowns import named_node, why_unknown

# As kube-scheduler does by default, stop looking for victims after this many candidate nodes.
_ENOUGH_CANDIDATES = 100
# The filters that read no more of a pod than each of the keys that `_sizes_of` returns.
_BY_ROOM = (NodeResourcesFit, DynamicResources)
_BY_SIZE = _BY_ROOM, (*_BY_ROOM, NodeUnschedulable, TaintToleration)


class Odds(NamedTuple):
    """The nodes where a pod may land, by index: the likeliest first, and ties by name."""

    nodes: Vector
    chances: Chances  # NaN where they can't be known


@dataclass(slots=True)
class Placement:
    """The scheduler's answer for one pod. It holds only until the state changes.

    The filters have run. Scores and victims cost more, so they are worked out when asked for.
    """

    pod: Pod
    state: ClusterState
    profile: Profile
    feasible: Mask  # the nodes that pass the filters

    @property
    def doubt(self) -> str | None:
        """Why the filters and scores don't tell where this pod will go, if they don't."""
        return why_unknown(self.pod, self.state)

    def odds(self, among: Mask | None = None) -> Odds:
        """The chance of each node, if the scheduler chooses `among` these feasible ones."""
        feasible = self.feasible if among is None else among
        nodes, chances = self.profile.chances(self.pod, self.state, feasible)
        if len(nodes) == 1 and self.profile.known:
            return Odds(nodes, chances)
        # The nodes come in order of name. Rounding makes ties of sums that differ only in error.
        order = np.rint(chances * -1e9).argsort(kind="stable")
        return Odds(nodes[order], chances[order] if self.profile.known else chances * np.nan)

    def best(self, among: Mask | None = None) -> Vector:
        """The nodes with the top score. This is cheaper than `odds`, as it ignores sampling."""
        return self.profile.best(self.pod, self.state, self.feasible if among is None else among)

    def preempts(self) -> bool:
        """Whether the pod fits nowhere, and the scheduler would delete others to make room."""
        return not has_any(self.feasible) and can_preempt(self.profile, self.pod, self.state)

    def preemption(self) -> Candidate | None:
        """The node and the victims that the scheduler would choose, if it preempts."""
        if not self.preempts():
            return None
        judgement = self.profile.judge(self.pod, self.state)
        search = Search(self.profile, self.pod, self.state, judgement)
        return search.best(0.0, lambda nodes: _ENOUGH_CANDIDATES)


class Scheduled(NamedTuple):
    """A pod that `run_queue` has given a node."""

    pod: Pod  # as the state now holds it
    odds: Odds
    victims: list[Pod]  # preempted for it, and gone from the state


@dataclass(frozen=True, slots=True)
class Placer:
    schedulers: Schedulers

    def try_place(self, pod: Pod, state: ClusterState) -> Placement:
        """Ask where a pod would go. The pod must not be counted on any node of the state."""
        profile = self.schedulers.profile(pod.shape.scheduler_name)
        return Placement(pod, state, profile, profile.feasible(pod, state))

    def bind(self, pod: Pod, node: str, state: ClusterState) -> Pod:
        """Put a copy of the pod on the node, reserve its volumes and devices, and return the copy.

        With "" for a node, the pod joins the queue. Only built-in plugins get to reserve: one
        from another package may act outside the state, where no trial could undo it.
        """
        if node in state.nodes.index and not is_plain(state, pod.shape):
            attempt = Attempt(pod, state)
            for plugin in self.schedulers.profile(pod.shape.scheduler_name).plugins["reserve"]:
                if type(plugin) is BUILT_IN.get(plugin.name):
                    plugin.reserve(attempt, node)
        bound = replace(pod, node=node)
        state.put("Pod", bound)
        return bound

    def run_queue(
        self, state: ClusterState, pods: Iterable[Pod] | None = None, *, guess: bool = False
    ) -> list[Scheduled]:
        """Bind each waiting pod, or each of `pods`, to its likeliest node, in the queue's order.

        A pod whose landing can't be known stays in the queue. With `guess` it is bound all the
        same, for a caller that must not give away room which the pod may take.
        """
        waiting, scheduled = in_queue_order(queued(state) if pods is None else pods), []
        while waiting:
            left: list[Pod] = []
            hopeless: set[Shape] = set()
            roomless: dict[Hashable, bool] = {}  # by size, since many Jobs ask for the same
            for pod in waiting:
                # A nomination or a claim of its own sets a pod apart from others of its shape.
                own_claim = pod.shape.volumes.ephemeral or pod.status.device_claims
                typical = not (pod.status.nominated_node or own_claim)
                sizes = _sizes_of(pod, state)
                skip = any(map(roomless.get, sizes)) or (typical and pod.shape in hopeless)
                if not skip and (placed := self._schedule(pod, state, guess=guess)):
                    scheduled.append(placed)
                    if placed.victims:
                        roomless.clear()
                    continue
                left.append(pod)
                if typical:
                    hopeless.add(pod.shape)
                for size, filters in zip(sizes, _BY_SIZE, strict=False):
                    if size not in roomless:
                        roomless[size] = self._is_roomless(pod, state, filters)
                    if roomless[size]:
                        break
            # One pod's arrival can satisfy another's affinity, so the rest are tried again.
            waiting = left if len(left) < len(waiting) else []
        return scheduled

    def will_fit(self, pod: Pod, node: str, state: ClusterState) -> bool:
        """Whether the pod fits this node once the pods that are terminating there have gone."""
        if node not in state.nodes.index:
            return False
        with state.trial():
            for leaving in [each for each in state.pods_on(node) if each.terminating]:
                state.delete("Pod", leaving.namespace, leaving.name)
            profile = self.schedulers.profile(pod.shape.scheduler_name)
            return profile.fits(pod, state, state.nodes.index[node])

    def _is_roomless(self, pod: Pod, state: ClusterState, filters: Collection[type]) -> bool:
        """Whether these filters leave a pod of this size no node, whatever its other rules."""
        if pod.shape.may_preempt and outranked_by(priority_of(pod), state).present.any():
            return False
        attempt, fits = Attempt(pod, state), state.nodes.everywhere
        for plugin in self.schedulers.profile(pod.shape.scheduler_name).plugins["filter"]:
            for check in plugin.filter(attempt) if type(plugin) in filters else ():
                fits = fits & check.passes
        return not fits.any()

    def _schedule(self, pod: Pod, state: ClusterState, *, guess: bool) -> Scheduled | None:
        if (doubt := why_unknown(pod, state)) and not guess:
            return None
        placement, nodes = self.try_place(pod, state), state.nodes
        odds, victims = None, []
        if pod.origin and (node := named_node(pod, state)):
            if node not in nodes.index:
                return None
        elif has_any(placement.feasible):
            odds = placement.odds()
            node = nodes.names[odds.nodes[0]]
        elif self.will_fit(pod, pod.status.nominated_node, state):
            node = pod.status.nominated_node
        # Victims free room, so they are never chosen on a guess.
        elif not doubt and placement.profile.known and (preemption := placement.preemption()):
            node, victims = preemption.node, preemption.victims
        else:
            return None
        bound = self.bind(pod, node, state)  # first, since preemption frees no device
        for victim in victims:
            state.delete("Pod", victim.namespace, victim.name)
        odds = odds or Odds(np.array([nodes.index[node]]), np.ones(1))
        if doubt:
            odds = Odds(odds.nodes, odds.chances * np.nan)
        return Scheduled(bound, odds, victims)


def _sizes_of(pod: Pod, state: ClusterState) -> tuple[Hashable, ...]:
    """Return two keys: one for pods that need the same room, and one that adds their tolerations.

    There are none for a pod that a nomination, a `nodeName` or an allocated claim ties to a node.
    """
    if pod.status.nominated_node or (pod.origin and named_node(pod, state)):
        return ()
    if (devices := claims_to_allocate(state, pod)) is None:
        return ()
    shape = pod.shape
    rank = shape.scheduler_name, shape.priority, shape.may_preempt
    room = shape.footprint, shape.device_resources, devices, rank
    return room, (room, shape.tolerations)


def queued(state: ClusterState) -> list[Pod]:
    """The pods that wait for a node, except those that are gated or can't be understood."""
    return [pod for pod in state.pods_on("") if pod.live and not (pod.shape.gates or pod.problem)]


def in_queue_order(pods: Iterable[Pod]) -> list[Pod]:
    return sorted(pods, key=lambda pod: (-priority_of(pod), pod.created, pod.key))
