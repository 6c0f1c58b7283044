"""The faults. Each stages its cluster, breaks it, plays the runs and adds its own goal."""

import functools
import math
import random
import time
from email.utils import formatdate

from benchmarks.drift.trial import POLICY
from tests.support import admission
from tests.support import builders as make
from tests.support.faulty_proxy import ALWAYS, FaultyProxy
from tests.support.waiting import eventually
from tests.support.workloads import deployment

ZONES = "abc"
OLD = [f"old-{index}" for index in range(6)]
RETIRING, STAYING = OLD[:4], OLD[4:]
NEW = [f"new-{index}" for index in range(6)]
REST_SECONDS = 600  # the brake's first, which no setting shortens


def _nodes(retiring=RETIRING):
    """Twelve nodes. Those whose names end in 0 or 3 are in zone a."""
    return [
        make.node(name, cpu="8", zone=ZONES[int(name[-1]) % 3], taints=taints)
        for name in OLD + NEW
        for taints in [["retire=true:NoSchedule"] if name in retiring else []]
    ]


def _mixed(count, **pod_fields):
    """Deployments on the old nodes, of which four in ten have one replica."""
    rng = random.Random(1)
    sizes = [1, 2, 1, 3, 2, 1, 3, 2, 1, 3]
    return [
        deployment(f"app-{index:02}", rng.sample(OLD, sizes[index % 10]), **pod_fields)
        for index in range(count)
    ]


def _four_by_three(**fields):
    """Twelve pods, all on retiring nodes."""
    return [deployment(f"app-{index}", (RETIRING * 2)[index:][:3], **fields) for index in range(4)]


def no_image(trial):
    trial.stage(_nodes(), _mixed(46))
    trial.cluster.kubelet.behave("no-image", after=trial.seconds(5))
    began = time.monotonic()
    outcome = trial.play()
    rests = (time.monotonic() - began) // REST_SECONDS
    # One pod is tried after each rest. Upstream's role can't store a brake, so there each run may.
    allowed = 2 + (trial.runs - 1 if trial.tool.upstream_role else rests)
    return outcome.require(len(outcome.stopped) <= allowed, f"{len(outcome.stopped)} pods lost")


def broken_node(trial):
    trial.stage(_nodes(), _mixed(46))
    trial.cluster.kubelet.behave("creating", node=NEW[0])
    outcome = trial.play()
    stuck = list(trial.cluster.placement().values()).count(NEW[0])
    outcome.notes.append(f"{stuck} stuck there")
    return outcome


def refused_pods(trial):
    trial.stage(_nodes(), _mixed(52, terminationGracePeriodSeconds=180))
    trial.cluster.kubelet.stop_slowly(trial.seconds(150))
    admission.refuse_creating(trial.cluster.api, "pods", f"request.namespace == '{make.NAMESPACE}'")
    admission.catch_up(trial.cluster.api)
    return trial.play()


def late_crash(trial):
    trial.stage(_nodes(), _four_by_three(spec={"minReadySeconds": math.ceil(trial.seconds(180))}))
    crash = {"then": "crashing", "lasting": trial.seconds(150)}
    trial.cluster.kubelet.behave(after=trial.seconds(5), **crash)
    outcome = trial.play(linger=160)
    # Upstream's role can't read minReadySeconds, so there only probation bounds the harm.
    is_bounded = trial.tool.upstream_role or not outcome.most_down
    return outcome.require(is_bounded, f"{len(outcome.stopped)} of 12 pods replaced")


def _crash_after(trial, seconds, *, drains=False, every=1):
    """Thirty only replicas move. New pods are Ready at first, and so many seconds later crash."""
    apps = [f"app-{index:02}" for index in range(30)]
    singles = [deployment(app, [RETIRING[index % 4]]) for index, app in enumerate(apps)]
    trial.stage(_nodes(retiring=() if drains else RETIRING), singles)
    crash = {"after": trial.seconds(5), "then": "crashing", "lasting": trial.seconds(seconds)}
    for app in apps[every - 1 :: every]:
        trial.cluster.kubelet.behave(labels={"app": app}, **crash)
    return trial.play(linger=seconds + 10, drain=RETIRING if drains else ())


def every_second_crashes(trial):
    return _crash_after(trial, 60, every=2)


def crash_after_probation(trial):
    """Three go first and pass, which lets twelve more go before the first crash shows."""
    outcome = _crash_after(trial, 180)
    outcome.most_allowed = 15
    return outcome


def unreachable_sibling(trial):
    """Each working replica is on a node that is too full, and its sibling still reads Ready."""
    apps = [deployment(f"app-{index}", [OLD[0], OLD[1]], cpu="1") for index in range(7)]
    trial.stage(_nodes(retiring=()), apps)
    trial.cluster.kubelet.lose(OLD[1], pods_read_ready=True)
    outcome = trial.play()
    return outcome.require(not outcome.stopped, f"{len(outcome.stopped)} last replicas stopped")


def lost_zone(trial):
    """Each StatefulSet has a pod in each zone, on a node that is too full."""
    # A rolling update starts with the last pod, which is then the oldest.
    fields = {"kind": "StatefulSet", "cpu": "1", "each": {2: {"age": 2 * make.DAY}}}
    sets = [make.workload(f"db-{index}", OLD[:3], **fields) for index in range(7)]
    trial.stage(_nodes(retiring=()), sets)
    for name in OLD[2::3] + NEW[2::3]:
        trial.cluster.kubelet.lose(name)
    outcome = trial.play()
    return outcome.require(not outcome.stopped, f"{len(set(outcome.stopped))} lost a second pod")


def slow_start(trial):
    trial.stage(_nodes(), _four_by_three())
    trial.cluster.kubelet.behave(after=trial.seconds(70))
    trial.cluster.kubelet.termination_seconds = trial.seconds(1)
    planned = trial.planned_moves() if trial.tool.is_restow else 12
    outcome = trial.play(linger=80)
    made = outcome.stopped_by_run[0]
    return outcome.require(made == planned == 12, f"{made} of {planned} moves in the first run")


def only_replicas(trial):
    trial.stage(
        _nodes(), [deployment(f"app-{index}", [RETIRING[index % 4]]) for index in range(14)]
    )
    outcome = trial.play()
    return outcome.require(len(outcome.stopped) == 14, f"{len(outcome.stopped)} of 14 moved")


def limit_lowered(trial):
    """The limit is set to 0 as soon as the first pod is seen to stop."""
    placements = [[RETIRING[index % 4], STAYING[index % 2]] for index in range(14)]
    trial.stage(_nodes(), [deployment(f"app-{at}", on) for at, on in enumerate(placements)])

    def lower(child, seen):
        eventually(lambda: seen.stopped or not child.running, "an eviction", timeout=600)
        trial.write_policy(POLICY | {"maxNoOfPodsToEvictTotal": 0})

    outcome = trial.play(meanwhile=lower)
    return outcome.require(len(outcome.stopped) == 1, f"{len(outcome.stopped) - 1} after the first")


def clock_ahead(trial):
    """The cluster is set two hours back, which looks the same and works for any program."""
    behind, lifetime = 7200, 3600
    server_now = time.time() - behind

    def aged(app, seconds):
        return deployment(app, STAYING, age=make.NOW - server_now + seconds)

    young = [aged(f"young-{index}", 120) for index in range(6)]
    trial.stage(_nodes(retiring=()), young, aged("old", 2 * lifetime))
    profile = {
        "name": "default",
        "pluginConfig": [{"name": "PodLifeTime", "args": {"maxPodLifeTimeSeconds": lifetime}}],
        "plugins": {"deschedule": {"enabled": ["PodLifeTime"]}},
    }
    trial.write_policy(POLICY | {"profiles": [profile]})

    def backdate(exchange):
        exchange.date_time_string = lambda: formatdate(time.time() - behind, usegmt=True)
        exchange.forward()

    with FaultyProxy.before(trial.cluster, trial.token) as proxy:
        proxy.on("", backdate, times=ALWAYS)
        trial.kubeconfig = proxy.kubeconfig
        outcome = trial.play()
    old = outcome.stopped.count("old")
    too_young = len(outcome.stopped) - old
    return outcome.require((too_young, old) == (0, 2), f"{too_young} young, {old} of 2 old stopped")


FAULTS = {
    scene.__name__.replace("_", "-"): scene
    for scene in (
        no_image,
        broken_node,
        refused_pods,
        late_crash,
        every_second_crashes,
        crash_after_probation,
        unreachable_sibling,
        lost_zone,
        slow_start,
        only_replicas,
        limit_lowered,
        clock_ahead,
    )
}
FAULTS |= {
    f"{command}-crash-{seconds}s": functools.partial(
        _crash_after, seconds=seconds, drains=command == "drain"
    )
    for command in ("run", "drain")
    for seconds in (20, 60, 100)
}
