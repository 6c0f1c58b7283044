"""Try to schedule one pod: choose a node and bind it, or say why none fits and try to preempt."""

import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import Final

from restow._base import log
from restow._base.errors import RestowError
from restow._cluster.devices.claims import DeviceClaim
from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._scheduler.context import SchedulerContext
from restow._scheduler.queue import QueuedPod
from restow._scheduler.wakeups import ROOM
from restow._scheduler_model.contract import describe_failure
from restow._scheduler_model.devices.demand import demand_of
from restow._scheduler_model.devices.fitting import device_doubt
from restow._scheduler_model.devices.reservation import deallocate, idle_claim
from restow._scheduler_model.framework import Nomination, Plugin, Wait
from restow._scheduler_model.preemption.outranked import priority_of
from restow._scheduler_model.preemption.search import is_preempted
from restow._scheduler_model.profiles import Profile

_WATCH_SECONDS: Final = 30.0
_STORAGE: Final = ("PersistentVolumeClaim", "PersistentVolume", "StorageClass", "CSINode")


def choose_node(profile: Profile, pod: Pod, state: ClusterState) -> str | None:
    """Return the feasible node with the best score, if there is one. Ties are broken at random."""
    best = profile.best(pod, state, profile.feasible(pod, state))
    return state.nodes.names[best[random.randrange(len(best))]] if len(best) else None


def decide(context: SchedulerContext, entry: QueuedPod, profile: Profile) -> None:
    pod, state = entry.pod, context.state
    try:
        _check_understood(pod, state)
        if demand_of(pod, state).missing:
            # kube-scheduler doesn't queue such a pod, and says nothing of it.
            context.queue.reject(entry, ["DynamicResources"], context.clock.monotonic())
            return
        node = choose_node(profile, pod, state)
        context.metrics.decision_seconds.observe(context.clock.monotonic() - entry.taken)
        if node is None:
            _make_room(context, entry, profile)
    except Exception as error:  # One pod, or one plugin of another package, must not stop the rest.
        context.errored(entry, error)
        return
    if node is not None:
        BindingCycle(context, entry, profile, node).begin()


def _check_understood(pod: Pod, state: ClusterState) -> None:
    if pod.problem:
        raise RestowError(f"the pod can't be understood: {pod.problem}")
    if pod.shape.device_resources:
        raise RestowError("Restow makes no claim for a resource; give this pod to kube-scheduler")
    if doubt := device_doubt(pod, state):
        raise RestowError(f"the pod can't be placed: {doubt}")
    if pod.shape.in_pod_group:
        raise RestowError("Restow doesn't place pod groups; give this pod to kube-scheduler")
    volumes = pod.shape.volumes
    if (volumes.claims or volumes.ephemeral) and (unread := state.unread.keys() & _STORAGE):
        raise RestowError(f"the pod has a claim, and the scheduler may not list any {min(unread)}")


def _make_room(context: SchedulerContext, entry: QueuedPod, profile: Profile) -> None:
    pod, state = entry.pod, context.state
    judgement = profile.judge(pod, state)
    if judgement.failed_by("DynamicResources").any() and (claim := idle_claim(pod, state)):
        _deallocate(context, entry, claim, judgement.failure_message)
        return
    attempt, notes, nomination = profile.attempt(pod, state), [], Nomination("")
    for plugin in profile.plugins["postFilter"] if len(state.nodes) else ():
        context.metrics.preemption_attempts.inc()
        verdict = plugin.post_filter(attempt, judgement, profile)
        if isinstance(verdict, Nomination):
            notes, nomination = [verdict.note], verdict
            break
        notes.append(verdict or "")
    message = f"{judgement.failure_message} {', '.join(filter(None, notes))}".strip()
    plugins = {refusal.plugin for refusal in judgement.refusals}
    context.nominate(entry, nomination.node)
    if nomination.victims:
        _displace_nominees(context, pod, nomination.node)
    # A plugin may name the same victims for as long as they take to go.
    named = filter(None, map(state.current, nomination.victims))
    if victims := [each for each in named if not (each.finished or is_preempted(each))]:
        context.tell_unschedulable(entry, message)
        _preempt(context, entry, Nomination(nomination.node, victims), plugins)
    else:
        context.unschedulable(entry, message, plugins)


def _deallocate(
    context: SchedulerContext, entry: QueuedPod, claim: DeviceClaim, failure: str
) -> None:
    """Clear an allocation that ties the pod to nodes where it doesn't fit."""

    def cleared(_: None) -> None:
        message = f"{failure} deallocation of ResourceClaim completed"
        context.unschedulable(entry, message, ["DynamicResources"])
        context.queue.activate(entry.pod.key, context.clock.monotonic())

    job = partial(deallocate, context.writer, claim, entry.pod)
    context.jobs.start(job, cleared, partial(context.errored, entry))


def _preempt(
    context: SchedulerContext, entry: QueuedPod, nomination: Nomination, plugins: set[str]
) -> None:
    """Delete the victims, and keep the pod out of the queue until the watch shows that.

    If the pod were tried sooner, it might choose a second set of victims.
    """
    pod, node = entry.pod, nomination.node
    context.metrics.victims.observe(len(nomination.victims))
    # A victim that is not yet bound only loses its place.
    is_assumed, cancel = context.assumptions.is_assumed, context.waits.cancel
    victims = [
        it for it in nomination.victims if not (is_assumed(it) and cancel(it.uid, "preempted"))
    ]

    def delete() -> None:
        for victim in victims:
            context.writer.preempt(victim, pod.shape.scheduler_name)

    def going(state: ClusterState) -> bool:
        return not any(latest and latest.live for latest in map(state.current, victims))

    def deleted(_: None) -> None:
        for victim in victims:
            context.reporter.preempted(victim, pod, node)
        context.waits.add(pod.uid, Wait(going, _WATCH_SECONDS), "the victims to go", retry, failed)

    def retry() -> None:
        context.queue.reject(entry, plugins, context.clock.monotonic())
        context.queue.activate(pod.key, context.clock.monotonic())

    failed = partial(context.errored, entry)
    context.jobs.start(delete, deleted, failed)


def _displace_nominees(context: SchedulerContext, pod: Pod, node: str) -> None:
    for other in list(context.state.nominated):
        entry = context.queue.get(other.key)
        if entry and other.status.nominated_node == node and priority_of(other) < priority_of(pod):
            context.nominate(entry, "")
            context.reporter.displaced(other)


_LONGEST_PERMIT_SECONDS: Final = 900.0

_PluginWait = tuple[Plugin, Wait]


class BindingCycle:
    """Runs Reserve to PostBind. The pod holds its room from `begin` until a step fails."""

    def __init__(
        self, context: SchedulerContext, entry: QueuedPod, profile: Profile, node: str
    ) -> None:
        self._context, self._entry, self._plugins = context, entry, profile.plugins
        self._pod, self._node = entry.pod, node
        self._attempt = profile.attempt(entry.pod, context.state)
        self._pre_binders: Iterator[Plugin] = iter(profile.plugins["preBind"])

    def begin(self) -> None:
        self._context.assumptions.assume(self._pod, self._node)
        if self._pod.status.nominated_node not in ("", self._node):
            self._context.wakeups.note(ROOM)  # The room on its nominated node is free again.
        try:
            holds = self._reserve_and_permit()
        except Exception as error:
            self._fail(error)
            return
        if holds is not None:
            self._context.wakeups.note_newcomer(self._pod.shape)
            self._await(holds)

    def _reserve_and_permit(self) -> list[_PluginWait] | None:
        """Return the Permit plugins that the pod must wait for, or None if a plugin refused it."""
        for plugin in self._plugins["reserve"]:
            if reason := plugin.reserve(self._attempt, self._node):
                self._refuse(plugin, reason)
                return None
        holds = []
        for plugin in self._plugins["permit"]:
            verdict = plugin.permit(self._attempt, self._node)
            if isinstance(verdict, Wait):
                seconds = min(verdict.seconds, _LONGEST_PERMIT_SECONDS)
                holds.append((plugin, Wait(verdict.until, seconds)))
            elif verdict:
                self._refuse(plugin, verdict)
                return None
        return holds

    def _await(self, holds: list[_PluginWait]) -> None:
        if not self._context.assumptions.is_assumed(self._pod):
            self._fail(RestowError("the pod was bound or deleted meanwhile"))
        elif holds:
            (plugin, wait), then = holds[0], partial(self._await, holds[1:])
            self._context.waits.add(self._pod.uid, wait, f"plugin {plugin.name}", then, self._fail)
        else:
            self._context.jobs.start(self._bind, self._after_bind, self._fail)

    def _bind(self) -> _PluginWait | None:
        """Run PreBind to PostBind on a worker. If a plugin waits, the next call resumes there."""
        arguments = self._attempt, self._node, self._context.writer
        for plugin in self._pre_binders:
            if wait := plugin.pre_bind(*arguments):
                return plugin, wait
        if not any(plugin.bind(*arguments) for plugin in self._plugins["bind"]):
            raise RestowError("no Bind plugin took the pod")
        for plugin in self._plugins["postBind"]:
            self._log_failure_of(partial(plugin.post_bind, *arguments))
        return None

    def _after_bind(self, hold: _PluginWait | None) -> None:
        if hold:
            self._await([hold])
        else:
            self._context.scheduled(self._entry, self._node)

    def _refuse(self, plugin: Plugin, reason: str) -> None:
        # Wake no pod for the freed room, or two refused pods would wake each other for ever.
        self._release()
        self._context.nominate(self._entry, "")
        message = f"0/1 nodes are available: 1 {reason}."
        self._context.unschedulable(self._entry, message, [plugin.name])

    def _fail(self, error: Exception) -> None:
        self._release()
        self._context.wakeups.note(ROOM)
        self._context.errored(self._entry, error)

    def _release(self) -> None:
        for plugin in reversed(self._plugins["reserve"]):
            self._log_failure_of(partial(plugin.unreserve, self._attempt, self._node))
        self._context.assumptions.forget(self._pod)

    def _log_failure_of(self, step: Callable[[], None]) -> None:
        try:
            step()
        except Exception as error:
            log.error("A plugin failed", err=describe_failure(error), pod=self._pod.key)
