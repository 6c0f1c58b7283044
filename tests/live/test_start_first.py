"""Moves that start first, on the real controllers: how they end, and what can go wrong."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from restow._base.clock import SYSTEM_CLOCK
from restow._cluster.node import FENCE_KEY
from restow._kube.client import always, connect
from restow._kube.eviction import Outcome
from restow._kube.journal import JournalStore
from restow._kube.listing import load_state
from restow._kube.pause import pause, resume
from restow._kube.releasing import release
from restow._planning.cycle import Cycle
from restow._policy.settings import Settings
from restow._rebalancer.moves.release_terms import terms_of
from restow._scheduler_model.profiles import Schedulers
from restow._stored.config_map import journal_of, stored_of
from restow._stored.journal import MoveRecord
from tests.live.releases import (
    NODES,
    document,
    forget_journal,
    guarded,
    moving,
    never_short,
    nodes_of,
    notes,
    released,
    replacement,
    stage,
)
from tests.live.scenes import cycle, running
from tests.planning.scenes import TAINTS
from tests.support import admission
from tests.support import builders as make
from tests.support.api import is_ready
from tests.support.commands import run_restow, start_restow
from tests.support.faulty_proxy import FaultyProxy, answer, carry_out_then, drop
from tests.support.plans import policy
from tests.support.processes import Script
from tests.support.runs import policy_flag
from tests.support.waiting import eventually
from tests.support.workloads import HASH

COST = "controller.kubernetes.io/pod-deletion-cost"
WRITE = r"^(PATCH|POST) /api/v1/namespaces/.*/pods/"
ONE = {"maxNoOfPodsToEvictTotal": 1}


def fates(run):
    moves = journal_of(run.cache.state).moves
    return {move.workload.rpartition("/")[2]: move.fate.value for move in moves}


def lift_brake(run):
    list(resume(run.client, "kube-system"))


@contextmanager
def writing_through_a_proxy(cluster, **options):
    """Its watches go straight to the server, which is much quicker."""
    with (
        FaultyProxy.before(cluster) as proxy,
        connect(str(proxy.kubeconfig)) as proxied,
        running(cluster.kubeconfig, **options) as run,
    ):
        run.opening_state()
        run.client = proxied
        yield run, proxy


def evict(cluster, name):
    path = cluster.api.path("Pod", name, make.NAMESPACE) + "/eviction"
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    cluster.api.request("POST", path, body)


def test_a_replacement_that_fails_is_undone_and_is_a_miss(cluster):
    misses = {
        "pending": "Pending",
        "crashing": "Crashed",
        "refused": "NotCreated",
        "strayed": "Strayed",
        "kept": "NotEvicted",
    }
    # The scheduler sees the templates, which differ from the pods that Restow predicts by.
    objects = {app: guarded(app) for app in misses}
    for app, pool in (("pending", "none"), ("strayed", "repair")):
        for owner in objects[app][0][-2:]:
            owner["spec"]["template"]["spec"] |= {
                "nodeSelector": {"pool": pool},
                "tolerations": [make.toleration("repair:NoSchedule")],
            }
    no_cure = make.node("n3", labels={"pool": "repair"}, taints=["repair:NoSchedule"])
    stage(cluster, objects.values(), nodes=[NODES, no_cure])
    cluster.kubelet.behave("crashing", labels={"app": "crashing"})
    admission.refuse_creating(cluster.api, "pods", "object.metadata.name.startsWith('refused')")
    admission.refuse_creating(cluster.api, "pods/eviction", "request.name == 'kept-0'")
    admission.catch_up(cluster.api)
    with never_short(cluster), running(cluster.kubeconfig) as run:
        for app, fate in misses.items():
            patience = "3s" if app in ("pending", "refused", "kept") else "60s"
            report = cycle(run, **moving(app, settleTimeout=patience))
            assert (report.missed, report.evicted, fates(run)[app]) == (1, 0, fate)
            assert f"shop/Deployment/{app}" in stored_of(run.cache.state).backoffs
            lift_brake(run)
    assert sorted(cluster.placement()) == sorted(f"shop/{app}-0" for app in misses)


def test_others_act_in_mid_move(cluster):
    def change(app, **spec):
        cluster.api.patch("Deployment", app, {"spec": spec}, make.NAMESPACE)

    def roll(app):
        change(app, template={"metadata": {"labels": {"version": "2"}}})

    def let_start(app):
        cluster.kubelet.behave("ready", labels={"app": app})
        cluster.kubelet.turn("ready", labels={"app": app})

    deeds = {
        "rolled": (roll, "Undone"),
        "grown": (lambda app: change(app, replicas=3), "Undone"),
        "shrunk": (lambda app: change(app, replicas=1), "Undone"),
        "deleted": (lambda app: cluster.api.delete("Deployment", app, make.NAMESPACE), None),
        "old-evicted": (lambda app: evict(cluster, f"{app}-0"), "Available"),
        "new-evicted": (
            lambda app: evict(cluster, replacement(cluster, app)["metadata"]["name"]),
            "Available",
        ),
        "forgotten": (lambda app: forget_journal(cluster), "Available"),
    }
    workloads = {app: guarded(app) for app in deeds}
    workloads["shrunk"] = guarded("shrunk", 2)[0]
    workloads["old-evicted"] = guarded("old-evicted")[0]
    stage(cluster, workloads.values())
    cluster.controllers.start("garbagecollector")
    cluster.kubelet.behave("never-ready")
    with (
        never_short(cluster, except_for=["old-evicted"]),
        running(cluster.kubeconfig) as run,
        ThreadPoolExecutor() as pool,
    ):
        for app, (deed, fate) in deeds.items():
            moved = pool.submit(cycle, run, **moving(app, startFirst="Always"), **ONE)
            replacement(cluster, app)
            deed(app)
            if fate != "Available":
                eventually(lambda: not released(cluster), "the undo")
            let_start(app)
            assert moved.result().missed == 0
            assert fate in (None, fates(run)[app]), app
        eventually(lambda: not cluster.api.get("Pod", "rolled-0", make.NAMESPACE), "the rollout")
    assert nodes_of(cluster, "forgotten") == nodes_of(cluster, "new-evicted") == ["n2"]


def writes(app):
    """The requests of a move, each with how many like it come before."""
    old = rf"^PATCH .*/pods/{app}-0$"
    return {
        "release": (old, 0),
        "evict": (rf"^POST .*/pods/{app}-0/eviction", 0),
        "mark": (rf"^PATCH .*/pods/{app}-{HASH}-", 0),
        "restore": (old, 1),
    }


def doom(cluster, apps):
    """The steps of an undo need a replacement that fails."""
    for app in apps:
        if app.endswith(("mark", "restore")):
            cluster.kubelet.behave("crashing", labels={"app": app})


def test_a_write_fails_or_its_outcome_is_unknown(cluster):
    faults = {"failed": answer(500), "unknown": carry_out_then(drop)}
    apps = [f"{fault}-{step}" for fault in faults for step in writes("")]
    stage(cluster, map(guarded, apps))
    doom(cluster, apps)
    with never_short(cluster), writing_through_a_proxy(cluster) as (run, proxy):
        for app in apps:
            fault, step = app.split("-")
            pattern, skip = writes(app)[step]
            rule = proxy.on(pattern, faults[fault], skip=skip)
            report = cycle(run, **moving(app))
            works = step in ("release", "evict")
            assert (rule.fired, report.evicted, report.missed) == (1, works, not works), app
            assert released(cluster) == []
            lift_brake(run)
    assert [nodes_of(cluster, app) for app in apps] == [["n2"], ["n2"], ["n1"], ["n1"]] * 2


def interrupt_after(proxy, app, interrupt):
    """Have the server carry out one step of the move, and interrupt before the answer arrives."""

    def fault(exchange):
        real = exchange.ask_server()
        body = real.read()
        if real.status < 300:
            interrupt()
        else:  # The budget lags, so there will be another try.
            rule.times += 1
        exchange.reply(real.status, body)

    pattern, skip = writes(app)[app.partition("-")[2]]
    rule = proxy.on(pattern, fault, skip=skip)
    return rule


def stage_steps(cluster, *more):
    apps = [f"after-{step}" for step in writes("")]
    stage(cluster, map(guarded, (*apps, *more)))
    doom(cluster, apps)
    cluster.kubelet.behave("ready", after=1, labels={"app": "after-release"})
    return apps


def to_move(cluster, app):
    flags = (f"--kubeconfig={cluster.kubeconfig}", "--secure-port=0")
    return ["run", policy_flag(cluster, document(app)), *flags]


def test_sigkill_after_each_step(cluster):
    apps = stage_steps(cluster)
    with never_short(cluster), running(cluster.kubeconfig) as successor:
        for app in apps:
            step = writes(app)[app.partition("-")[2]]
            dying = [Path(__file__).with_name("dying.py"), *map(str, step)]
            with Script([*dying, *to_move(cluster, app)]) as child:
                assert child.wait() == -signal.SIGKILL, child.output()
            assert released(cluster) == [f"{app}-0"] * (app in ("after-release", "after-mark"))
            forget_journal(cluster)
            assert cycle(successor, **moving("none", startFirst="Never")).missed == 0
            assert released(cluster) == []
    assert [nodes_of(cluster, app) for app in apps] == [["n2"], ["n2"], ["n1"], ["n1"]]


def test_sigterm_after_each_step(cluster):
    apps = stage_steps(cluster, "waiting")
    cluster.kubelet.behave("never-ready", labels={"app": "waiting"})
    with never_short(cluster), writing_through_a_proxy(cluster) as (run, proxy):
        with start_restow(*to_move(cluster, "waiting")) as child:
            replacement(cluster, "waiting")
            assert child.terminate() == 0
        assert released(cluster) == []
        for app in apps:
            interrupt_after(proxy, app, run._stop.set)  # which is all that the signal does
            assert cycle(run, **moving(app)).ended == "stopped"
            assert released(cluster) == []
            run._stop.clear()
            lift_brake(run)
    assert [nodes_of(cluster, app) for app in apps] == [["n1"], ["n2"], ["n1"], ["n1"]]


def test_the_lease_is_lost_after_each_step(cluster):
    apps, lost = stage_steps(cluster), []
    with (
        never_short(cluster),
        writing_through_a_proxy(cluster, leading=lambda: not lost) as (run, proxy),
        running(cluster.kubeconfig) as successor,
    ):
        for app in apps:
            interrupt_after(proxy, app, lambda: lost.append(len(proxy.seen(WRITE))))
            assert cycle(run, **moving(app)).ended == "stopped"
            assert lost.pop() == len(proxy.seen(WRITE))
            # Even a paused successor ends the move.
            pause(successor.client, "kube-system", None, None)
            cycle(successor, **moving())
            assert released(cluster) == []
            lift_brake(successor)
    assert [nodes_of(cluster, app) for app in apps] == [["n2"], ["n2"], ["n1"], ["n1"]]


def test_undo_by_hand_finishes_or_undoes_each_move_and_lifts_taints(cluster):
    apps = ("done", "slow", "rolled", "spared")
    costly = guarded("spared", 2, least=1, annotations={COST: "7"})
    for owner in costly[0][-2:]:
        owner["spec"]["template"]["metadata"]["annotations"] = {COST: "7"}
    stage(cluster, map(guarded, apps[:-1]), costly)
    cluster.kubelet.behave("never-ready", labels={"app": "slow"})
    with never_short(cluster, except_for=["spared"]):
        with connect(str(cluster.kubeconfig)) as client:
            state = load_state(client)
            rules = policy(TAINTS, startFirst="Always")
            cycle = Cycle(state, rules, Schedulers.default(), time.time())
            bookings = cycle.propose(len(apps))
            while not cycle.wave_is_over:
                bookings += cycle.propose(len(apps))
            for booking in bookings:
                record = MoveRecord(id=booking.pod.uid, at=time.time(), pod=booking.move.pod)
                terms = replace(terms_of(state, booking, record, Settings()), at=record.at)
                assert release(client, booking.pod, terms, always).outcome is Outcome.RELEASED
        for app in ("done", "rolled", "spared"):
            eventually(lambda app=app: is_ready(replacement(cluster, app)), "the replacement")
        # The ReplicaSet would rather delete a pod that is not Ready than the cheapest.
        cluster.kubelet.turn("never-ready", name="spared-1")
        eventually(lambda: not is_ready(cluster.api.get("Pod", "spared-1", make.NAMESPACE)))
        cluster.api.patch("Deployment", "spared", {"spec": {"minReadySeconds": 1}}, make.NAMESPACE)
        version = {"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}}
        cluster.api.patch("Deployment", "rolled", version, make.NAMESPACE)
        eventually(lambda: len(cluster.pods(app="rolled", **{"pod-template-hash": HASH})) == 0)
        assert "rolled-0" in released(cluster)
        ours = [make.taint(f"{FENCE_KEY}=a:NoSchedule"), make.taint("restow/hot:PreferNoSchedule")]
        cluster.api.patch("Node", "n2", {"spec": {"taints": ours}})
        said = run_restow("undo", "--kubeconfig", cluster.kubeconfig).stdout
    assert "Evicted shop/done-0" in said
    assert "Gave shop/slow-0 back" in said
    assert "from n2" in said
    assert [nodes_of(cluster, app) for app in apps] == [["n2"], ["n1"], ["n2"], ["n1", "n2"]]
    assert [notes(pod)[COST] for pod in cluster.pods(app="spared")] == ["7", "7"]
    assert "No pod is released" in run_restow("undo", "--kubeconfig", cluster.kubeconfig).stdout


def test_undo_after_sigkill_ends_the_moves_in_the_journal(cluster):
    stage(cluster, map(guarded, ("released", "recorded")), make.workload("evicted", "n1 n2"))
    cluster.kubelet.behave("never-ready", labels={"app": "released"})
    last_requests = {
        "evicted": ("POST .*/eviction", 0),
        "recorded": ("(PUT|POST) .*/configmaps", 0),
        "released": writes("released")["release"],
    }

    def journal():
        with connect(str(cluster.kubeconfig)) as client:
            moves = JournalStore(client, SYSTEM_CLOCK).load().journal.moves
        return {move.pod.name: move.fate.value for move in moves}

    for app, step in last_requests.items():
        dying = [Path(__file__).with_name("dying.py"), *map(str, step)]
        with Script([*dying, *to_move(cluster, app)]) as child:
            assert child.wait() == -signal.SIGKILL, child.output()
        if app != "recorded":
            eventually(lambda app=app: is_ready(replacement(cluster, app)) or app == "released")
        assert journal()[f"{app}-0"] == "InFlight"
        assert f"shop/{app}-0" in run_restow("undo", "--kubeconfig", cluster.kubeconfig).stdout
    assert journal() == {"evicted-0": "Available", "released-0": "Undone"}
    assert released(cluster) == []
