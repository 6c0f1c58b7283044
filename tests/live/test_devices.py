"""Device claims before the real scheduler and the real claim controller."""

import json

from benchmarks.room.scenario import App, Scenario
from restow._cluster.placement import ZONE
from tests.live.scheduling import fetch, landing, ours, refusal, scheduling, with_stock_roles
from tests.scheduler_model.differential import Tally
from tests.scheduler_model.differential_devices import compare
from tests.scheduler_model.random_devices import scenario
from tests.support import devices as d
from tests.support.api import node_of
from tests.support.builders import NAMESPACE, node, node_term, pod
from tests.support.plans import policy_document
from tests.support.runs import run_once

CONTROLLER, PLAIN = "resourceclaim-controller", "plain.example.com"


def test_the_model_allocates_as_kube_scheduler_does(cluster_without_scheduler):
    tally, made = Tally(), scenario(1, incoming=40)
    # What a random pod adds to the tally depends on the nodes that the scheduler draws among ties.
    # So five pods go first whose devices can be compared, and which all nodes but one refuse.
    made.objects.extend([node("plain", zone="plain"), d.offer("plain", 5, driver=PLAIN)])
    made.objects.append(d.device_class("plain", f'device.driver == "{PLAIN}"'))
    for name in (f"sure-{at}" for at in range(5)):
        made.objects.append(d.claim(name, d.option(of="plain")))
        made.incoming.insert(0, pod(name, **d.named(name)))
    with cluster_without_scheduler.kubelet.paused():
        compare(cluster_without_scheduler, made, tally)
    assert (tally.disagreements, tally.pods) == ([], 45)
    assert min(tally.device_choices, tally.refusing["DynamicResources"]) >= 5


def test_room_is_made_for_a_claim(cluster):
    running = [App("a", (1, 1), ["g1"]), App("b", (2, 30), ["g2"])]
    made = Scenario(dict.fromkeys(["g1", "g2"], (4, "a")), running, [App("x", (4, 1), [None])])
    cluster.stage(made.manifests(claims=True))
    cluster.controllers.start(CONTROLLER)
    run_once(cluster, policy_document({"MakeRoom": {"minPendingSeconds": 0}}, fence=True))
    places = {it["metadata"]["labels"]["app"]: node_of(it) for it in cluster.pods()}
    assert places == {"a": "g2", "b": "g2", "x": "g1"}


def test_restow_schedule_allocates_each_device_once(cluster):
    def config(name):
        return [{"opaque": {"driver": d.DRIVER, "parameters": {"from": name}}}]

    def claim(name):
        return cluster.api.get("ResourceClaim", name, NAMESPACE)

    in_zone = {"nodeSelectorTerms": [node_term(ZONE, "z")]}
    cluster.stage(
        [node("n1"), node("n2", zone="z"), node("closed", cordoned=True)],
        [d.device_class(config=config("class")), d.device_class("fabric.example.com")],
        [d.offer("n1", 2), d.offer("n2", 2), d.offer("closed", 1), d.template("one", 1)],
        d.offer(None, 1, driver="fabric.example.com", pool="rack", nodeSelector=in_zone),
        d.claim("spaced", 1, config=config("a client that writes spaces")),
        ours("refused", **d.named("spaced")),
        d.allocated(d.claim("idle", 1), "closed", ["gpu-0"]),
        [ours(f"sharer-{at}", **d.named("link")) for at in range(3)],
        ours("confined", **d.named("idle")),
    )
    link = d.claim("link", d.option(of="fabric.example.com"), config=config("claim"))
    with scheduling(with_stock_roles(cluster)):
        assert "create it or its template with kubectl" in refusal(
            cluster, "refused", "SchedulerError"
        )
        cluster.api.delete("Pod", "refused", NAMESPACE, gracePeriodSeconds=0)
        cluster.kubectl("create", "-f-", stdin=json.dumps(link))
        assert landing(cluster, "confined") in ("n1", "n2")
        for at in range(3):
            cluster.api.create(ours(f"own-{at}", **d.from_template("one")))
        cluster.controllers.start(CONTROLLER)
        assert {landing(cluster, f"sharer-{at}") for at in range(3)} == {"n2"}
        nodes = [landing(cluster, name) for name in ("own-0", "own-1", "own-2", "confined")]
        assert sorted(nodes) == ["n1", "n1", "n2", "n2"]
        cluster.api.create(ours("late", **d.from_template("one")))
        assert "2 cannot allocate all claims" in refusal(cluster, "late")
        cluster.api.delete("Pod", "own-0", NAMESPACE, gracePeriodSeconds=0)
        assert landing(cluster, "late") == nodes[0]
    statuses = [it["status"] for it in cluster.api.list("ResourceClaim") if it["status"]]
    results = [it for status in statuses for it in status["allocation"]["devices"]["results"]]
    assert len({(it["pool"], it["device"]) for it in results}) == len(results) == 5
    link, idle = claim("link"), claim("idle")["status"]
    assert link["metadata"]["finalizers"] == ["resource.kubernetes.io/delete-protection"]
    assert link["status"]["allocation"]["nodeSelector"] == in_zone
    assert len(link["status"]["reservedFor"]) == 3
    for status, source in ((link["status"], "claim"), (idle, "class")):
        (given,) = status["allocation"]["devices"]["config"]
        assert given["opaque"] == config(source)[0]["opaque"]
    assert [it["uid"] for it in idle["reservedFor"]] == [
        fetch(cluster, "confined")["metadata"]["uid"]
    ]
