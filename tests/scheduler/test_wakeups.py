"""The changes after which a refused pod is tried again, in a scheduler that writes nothing."""

from unittest.mock import Mock

import pytest

from restow._kube.errors import StoppedError
from restow._scheduler.context import SchedulerContext
from restow._scheduler.decision import decide
from restow._scheduler.queue import QueuePart, SchedulingQueue
from restow._scheduler_model.framework import Plugin
from restow._scheduler_model.profiles import Profile
from tests.support.builders import NAMESPACE, apart_from, cluster, node, pod, record, spread


def context_of(*objects):
    state, queue = cluster(objects), SchedulingQueue(lambda _: 0, lambda _: False)
    return SchedulerContext(
        state, queue, Mock(), Mock(), Mock(), Mock(), clock=Mock(monotonic=float)
    )


def take(context, name):
    context.queue.put(context.state.pod(NAMESPACE, name), 0)
    return context.queue.pop(0)


NEWCOMERS = {
    "default constraints count a sibling": ({}, "PodTopologySpread", True),
    "also beside inter-pod terms": ({"affinity": apart_from("x")}, "PodTopologySpread", True),
    "its own count only whom they select": (
        {"topologySpreadConstraints": [spread("other")]},
        "PodTopologySpread",
        False,
    ),
    "a newcomer frees no room": ({}, "NodeResourcesFit", False),
    "and lifts no one's anti-affinity": ({}, "InterPodAffinity", False),
}


@pytest.mark.parametrize(("spec", "plugin", "woken"), NEWCOMERS.values(), ids=list(NEWCOMERS))
def test_a_pod_that_lands_wakes_those_whom_it_may_help(spec, plugin, woken):
    context = context_of(node("a"), pod("waiting", **spec))
    entry = take(context, "waiting")
    context.queue.reject(entry, [plugin], 0)
    with context.wakeups.watching():
        context.state.put("Pod", record(pod("sibling", "a", labels={"app": "web"})))
    context.wakeups.wake(0)
    assert (entry.place is not QueuePart.UNSCHEDULABLE) == woken


class Refusing(Plugin):
    def permit(self, attempt, node):
        return "not today"


DEFAULT = Profile.default()
REFUSING = Profile(DEFAULT.name, {**DEFAULT.plugins, "permit": [Refusing()]}, DEFAULT.weights)


@pytest.mark.parametrize("profile", [DEFAULT, REFUSING], ids=["it goes elsewhere", "it is refused"])
def test_the_room_kept_for_a_nominated_pod_is_offered_again(profile):
    context = context_of(
        [node("a"), pod("slow", "a", cpu="2"), node("b")],
        pod("vip", cpu="4", priority=9, status={"nominatedNodeName": "a"}),
        pod("small", cpu="1", nodeSelector={"kubernetes.io/hostname": "a"}),
    )
    small = take(context, "small")
    decide(context, small, DEFAULT)
    assert small.place is QueuePart.UNSCHEDULABLE
    decide(context, take(context, "vip"), profile)
    context.wakeups.wake(0)
    assert context.queue.pop(0) is small
    decide(context, small, DEFAULT)
    assert context.state.pod(NAMESPACE, "small").node == "a"


def test_a_pod_whose_write_was_called_off_stays_in_the_queue():
    context = context_of(node("a"), pod("new"))
    entry = take(context, "new")
    context.errored(entry, StoppedError())
    assert context.queue.pop(60) is entry
    assert not context.reporter.failed.called
