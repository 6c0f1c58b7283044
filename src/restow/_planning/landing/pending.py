"""Pending pods in a plan. They are in the queue already, so they take room before a replacement."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from restow._cluster.columns import Mask
from restow._cluster.pod import Pod, PodRef
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState
from restow._planning.landing.comeback import why_not_replaced
from restow._planning.landing.replacement import replacement_of
from restow._planning.plan import LeftPending
from restow._planning.workloads import workload_key
from restow._scheduler_model.devices.room import free, is_node_local
from restow._scheduler_model.placing import Placer, queued
from restow._scheduler_model.preemption.outranked import priority_of
from restow._scheduler_model.profiles import Schedulers
from restow._scheduler_model.unknowns import why_not_tried, why_unknown


def book_pending(
    state: ClusterState,
    schedulers: Schedulers,
    pods: Iterable[Pod] | None = None,
    *,
    guess: bool = True,
) -> list[Pod]:
    """Run the scheduler's queue, replace the pods that it preempts, and return those it bound."""
    booked, placer = [], Placer(schedulers)
    while True:
        scheduled, replacements = placer.run_queue(state, pods, guess=guess), []
        for pod, _, victims in scheduled:
            booked.append(pod)
            for victim in victims:
                if victim.live and not why_not_replaced(victim, state):
                    replacements.append(replacement_of(victim, state, pod.created))
                    state.put("Pod", replacements[-1])
                # A victim takes its time to stop, so no move may count on its room yet.
                state.put("Pod", victim)
                state.set_terminating(victim)
        if not (pods := replacements):
            return booked


class _Stuck(NamedTuple):
    pods: list[Pod]  # of one shape
    within_reach: Mask  # the nodes that evictions could open to them
    is_node_local: bool  # If not, an eviction may free a device for them on any node.


class Backlog:
    """Tracks the Pending pods that fit nowhere, which will take the room that an eviction frees."""

    def __init__(self, state: ClusterState, schedulers: Schedulers) -> None:
        self._state, self._schedulers = state, schedulers
        self._stuck: list[_Stuck] | None = None

    def admit(self, freed: str, least_priority: int | None = None) -> None:
        """Book the pods that fit now that a pod has left the node `freed`."""
        state, at = self._state, self._state.nodes.index[freed]
        if self._stuck is None:
            self._stuck = self._group_stuck_pods()
        rivals = [
            pod
            for pods, possible, is_local in self._stuck
            if least_priority is None or priority_of(pods[0]) >= least_priority
            if (possible[at] and self._has_room(pods[0], at)) or not is_local
            for pod in pods
            if state.current(pod) is pod
        ]
        book_pending(state, self._schedulers, rivals)

    def _group_stuck_pods(self) -> list[_Stuck]:
        alike: defaultdict[Shape, list[Pod]] = defaultdict(list)
        for pod in queued(self._state):
            if not pod.planned:
                alike[pod.shape].append(pod)
        stuck = []
        for shape, pods in alike.items():
            verdict = self._schedulers.profile(shape.scheduler_name).judge(pods[0], self._state)
            stuck.append(_Stuck(pods, verdict.within_reach, is_node_local(self._state, pods[0])))
        return stuck

    def _has_room(self, pod: Pod, at: int) -> bool:
        needs = pod.shape.requests.items()
        return all(amount <= free(self._state, name)[at] for name, amount in needs if amount)


def left_pending(
    state: ClusterState, schedulers: Schedulers, stopped: Iterable[Pod | PodRef]
) -> tuple[LeftPending, ...]:
    """List the pods that will have no node even once the terminating pods have gone, and why.

    `stopped` lists the pods that were replaced, in order. The state is left as it was.
    """
    sources = {pod.lineage: pod.node for pod in stopped}
    messages: dict[Shape, str] = {}

    def entry(pod: Pod) -> LeftPending:
        if not (reason := why_not_tried(pod)):
            if pod.shape not in messages:
                profile = schedulers.profile(pod.shape.scheduler_name)
                messages[pod.shape] = profile.judge(pod, state).failure_message
            reason = messages[pod.shape] or f"its node can't be known: {why_unknown(pod, state)}"
        workload, source = workload_key(state, pod.shape), sources.get(pod.lineage, "")
        return LeftPending(pod.lineage, workload, source, reason, already=not pod.origin)

    with state.trial():
        while queued(state) and (stopping := _stopping(state)):
            for pod in stopping:
                state.delete("Pod", pod.namespace, pod.name)
            book_pending(state, schedulers, guess=False)
        return tuple(sorted((entry(p) for p in state.pods_on("") if p.live), key=lambda e: e.pod))


def _stopping(state: ClusterState) -> list[Pod]:
    """List the terminating pods on Ready nodes. On other nodes they may never finish."""
    index, ready = state.nodes.index, state.nodes.ready
    return [pod for pod in state.terminating if pod.node in index and ready[index[pod.node]]]
