"""Installed plugins inside `restow schedule`."""

from tests.live.scheduling import (
    all_placed,
    configuration,
    event,
    fetch,
    landing,
    ours,
    refusal,
    scheduling,
)
from tests.scheduler.packages import documented_package, offer
from tests.support.builders import NAMESPACE, node, pod
from tests.support.waiting import eventually


def test_the_manuals_plugins_place_a_gang_on_cheap_nodes(cluster_without_scheduler):
    cluster, (source, env) = cluster_without_scheduler, documented_package()
    prices = {"cheap": "10", "fair": "40", "dear": "90"}
    gang = [ours(f"member-{n}", labels={"gang": "g"}, age=90) for n in range(3)]
    cluster.stage(
        [node(name, labels={"price": price}) for name, price in prices.items()],
        gang[:2],
        ours("loner", age=60),
        ours("picky", age=60, nodeSelector={"price": "90"}),
    )
    with scheduling(cluster.kubeconfig, "--scheduler-config", source / "scheduler.yaml", env=env):
        assert landing(cluster, "loner") == "cheap"
        assert "1 node(s) cost too much" in refusal(cluster, "picky")
        assert set(cluster.placement(NAMESPACE, gang="g").values()) == {None}
        cluster.api.delete("Pod", "picky", NAMESPACE)
        cluster.stage(gang[2])
        assert set(all_placed(cluster, 4).values()) == {"cheap"}


# It logs each call, and a pod's name says where to misbehave.
EVERYWHERE = """
import os
class Everywhere(Plugin):
    def at(self, point, pod):
        os.write(2, f"{pod.name}:{point} ".encode())
        if pod.name == f"raises-{point}":
            raise ValueError("no luck")
        return "not today" if pod.name == f"refused-{point}" else None
    def pre_enqueue(self, pod): return self.at("preenqueue", pod)
    def queue_sort(self, pod): return pod.name != "good"
    def pre_filter(self, attempt): return self.at("prefilter", attempt.pod)
    def filter(self, attempt): return self.at("filter", attempt.pod) or ()
    def post_filter(self, attempt, judgement, profile): return "I tried"
    def pre_score(self, attempt, feasible): self.at("prescore", attempt.pod)
    def score(self, attempt, feasible): self.at("score", attempt.pod)
    def reserve(self, attempt, node): return self.at("reserve", attempt.pod)
    def unreserve(self, attempt, node): self.at("unreserve", attempt.pod)
    def permit(self, attempt, node):
        if attempt.pod.name == "waits":
            return Wait(lambda state: False, 0.1)
        return self.at("permit", attempt.pod)
    def pre_bind(self, attempt, node, api): self.at("prebind", attempt.pod)
    def bind(self, attempt, node, api): return bool(self.at("bind", attempt.pod))
    def post_bind(self, attempt, node, api):
        self.at("postbind", attempt.pod)
        path = f"/api/v1/namespaces/{attempt.pod.namespace}/pods/{attempt.pod.name}"
        api.request("PATCH", path, {"metadata": {"labels": {"seen-on": node}}})
        api.request("PATCH", "/api/v1/nodes/a/status", {"status": {"conditions": []}})
"""


def test_a_plugin_runs_at_every_point_and_its_failures_hold_up_one_pod_each(
    cluster_without_scheduler, tmp_path
):
    cluster, env = (
        cluster_without_scheduler,
        offer(tmp_path, "scheduler_plugins", "Everywhere", EVERYWHERE),
    )
    mine = [{"name": "Everywhere"}]
    plugins = {
        "multiPoint": {"enabled": mine, "disabled": [{"name": "PrioritySort"}]},
        "bind": {"enabled": mine},
    }
    raising = ("PreEnqueue", "Filter", "Score", "Reserve", "PreBind")
    cluster.stage(
        [node("a"), node("b")],
        [ours(f"raises-{point.lower()}") for point in raising],
        [
            ours(name)
            for name in ("refused-prefilter", "refused-permit", "waits", "raises-postbind")
        ],
        ours("good", age=1),
    )
    flags = ("--scheduler-config", configuration(tmp_path, plugins=plugins))
    with scheduling(cluster.kubeconfig, *flags, env=env) as child:
        home = landing(cluster, "good")
        eventually(lambda: fetch(cluster, "good")["metadata"].get("labels") == {"seen-on": home})
        # A merge patch replaces a list. A strategic one, which custom resources refuse, would not.
        eventually(lambda: not cluster.api.get("Node", "a")["status"].get("conditions"))
        assert landing(cluster, "raises-postbind")
        for point in raising:
            message = refusal(cluster, f"raises-{point.lower()}", "SchedulerError")
            assert message == f'running {point} plugin "Everywhere": ValueError: no luck'
        assert refusal(cluster, "refused-prefilter").endswith("scheduling., I tried")
        assert refusal(cluster, "refused-permit") == "0/1 nodes are available: 1 not today."
        assert "timed out waiting for plugin Everywhere" in refusal(
            cluster, "waits", "SchedulerError"
        )
        calls = child.output().split()
    points = "preenqueue prefilter filter prescore score reserve permit prebind bind postbind"
    assert [each for each in calls if each.startswith("good:")] == [
        f"good:{point}" for point in points.split()
    ]
    assert next(each for each in calls if each.endswith(":prefilter")) == "good:prefilter"
    released = {each.partition(":")[0] for each in calls if each.endswith(":unreserve")}
    assert released == {"raises-reserve", "raises-prebind", "refused-permit", "waits"}


# It names its victim afresh at each attempt.
STUBBORN = """
class Stubborn(Plugin):
    def post_filter(self, attempt, judgement, profile):
        return Nomination("a", attempt.state.pods_on("a"), f"{len(attempt.nodes)} node(s) seen")
"""


def test_a_victim_that_is_named_again_is_not_preempted_again(cluster_without_scheduler, tmp_path):
    cluster = cluster_without_scheduler
    env = offer(tmp_path, "scheduler_plugins", "Stubborn", STUBBORN)
    cluster.stage(node("a"), pod("victim", "a", cpu="4"))
    change = {"enabled": [{"name": "Stubborn"}], "disabled": [{"name": "DefaultPreemption"}]}
    flags = ("--scheduler-config", configuration(tmp_path, plugins={"multiPoint": change}))
    with scheduling(cluster.kubeconfig, *flags, env=env):
        with cluster.kubelet.paused():
            cluster.stage(ours("new"))
            event(cluster, "victim", "Preempted")
            cluster.stage(node("b", cordoned=True))
            eventually(lambda: "2 node(s) seen" in refusal(cluster, "new"))
        assert landing(cluster, "new") == "a"
    deleted = [each.key for each in cluster.apiserver.writes() if each.verb == "delete"]
    assert deleted == ["shop/victim"]
