"""Balancing by real load on a real control plane, with Prometheus and the two metrics APIs."""

import io
import json
from contextlib import contextmanager, redirect_stdout

import pytest

from restow._cli.main import restow
from restow._rebalancer import load_refresh as cycle_load
from restow._rebalancer.cycle import run_cycle
from restow._scheduler_model.profiles import Schedulers
from tests.live.monitoring import CUSTOM, METRICS, Use, metrics_apis, watched_by_prometheus
from tests.live.scenes import running
from tests.live.scheduling import all_placed, ours, refusal, scheduling
from tests.support.access import UPSTREAM_RULES, rule
from tests.support.builders import node, pod, taint, workload
from tests.support.commands import run_restow, start_restow
from tests.support.plans import policy, policy_document
from tests.support.runs import logged_pods, policy_flag, run_once
from tests.support.waiting import eventually
from tests.usage.scenes import load_aware, low_by_metrics, usage_configuration

TARGET = 2000  # 50% of 4 cores
SINGLES = [f"web{number}" for number in range(5)]
USES = {"web": 500, "cache": 1000, "batch": 300} | dict.fromkeys(SINGLES, 500)
HOT = "restow/hot:PreferNoSchedule"
ADAPTER = {"type": "prometheus_adaptor"}
PROVIDERS = {"metricsProviders": [{"source": "KubernetesMetrics"}]}
QUERY = '1 - avg by (instance) (rate(node_cpu_seconds_total{mode="idle"}[1m]))'


def stage_hot_node(cluster, *, replicas=True, **spec):
    """n1 runs at 90% on next to no requests, so kube-scheduler likes it best.

    It would still spread `replicas`.
    """
    web = {"web": "n1 " * 5} if replicas else dict.fromkeys(SINGLES, "n1")
    cluster.kubelet.termination_seconds = 0.1
    cluster.stage(
        [node(f"n{number}") for number in (1, 2, 3)],
        [workload(app, on, cpu=None, **spec) for app, on in web.items()],
        workload("cache", "n1", cpu="10m", **spec),
        [pod(f"batch-{on}", on, cpu="2", labels={"app": "batch"}) for on in ("n2", "n3")],
    )
    use = Use(cluster, USES)
    assert use.now()[0] == {"n1": 3600, "n2": 400, "n3": 400}
    return use


def by_prometheus(server, **more):
    return load_aware(20, 50, metrics={"type": "prometheus", "address": server.url}, **more)


def taints(cluster):
    return {
        each["metadata"]["name"]: [f"{it['key']}:{it['effect']}" for it in found]
        for each in cluster.api.list("Node")
        if (found := each["spec"].get("taints"))
    }


def read(command, cluster, *flags, kubeconfig=None):
    return printed(command, "--kubeconfig", kubeconfig or cluster.kubeconfig, *flags)


def printed(*words):
    """The JSON of a reading command, which runs in this process to save its start."""
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), write_through=True)) as output:
        assert restow([*map(str, words), "-o", "json"]) == 0
    return json.loads(output.buffer.getvalue())


def cpu_read_on(cluster, document, name="n1"):
    report = read("nodes", cluster, policy_flag(cluster, document))
    return next(it["resources"]["cpu"]["used"] for it in report["nodes"] if it["node"] == name)


def check_cured(cluster, use, evicted=3):
    assert max(use.now()[0].values()) <= TARGET
    assert len(cluster.evicted()) == evicted
    assert taints(cluster) == {}


@contextmanager
def usage_scheduler(cluster, **metrics):
    path = cluster.directory / "usage.json"
    path.write_text(json.dumps(usage_configuration("restow", metrics=metrics)))
    with scheduling(cluster.kubeconfig, f"--scheduler-config={path}") as child:
        child.flag = f"--scheduler-config={path}"
        yield child


def test_with_restow_schedule_one_cycle_cures_it_and_the_old_reading_moves_no_more(cluster):
    use = stage_hot_node(cluster, replicas=False, schedulerName="restow")
    with (
        watched_by_prometheus(use) as server,
        usage_scheduler(cluster, type="prometheus", address=server.url) as scheduler,
    ):
        document = policy_document(by_prometheus(server))
        assert "Landing missed" not in run_once(cluster, document, scheduler.flag)
        check_cured(cluster, use)
        assert "but its pods explain only" in run_once(cluster, document, scheduler.flag)
        assert cpu_read_on(cluster, document) > TARGET
        check_cured(cluster, use)


def test_kube_scheduler_needs_steering_and_later_cycles_evict_nothing(cluster):
    use = stage_hot_node(cluster, replicas=False)
    with watched_by_prometheus(use) as server:
        strategy = by_prometheus(server, duration="8s")
        log = run_once(cluster, policy_document(strategy), "-v=4")
        assert 'cause="WouldReturn"' in log
        assert "restow.steerByTaint" in log
        document = policy_document(strategy, steerByTaint=True)
        rehearsed = logged_pods(
            run_once(cluster, document, "--dry-run"), "Evicted pod in dry run mode"
        )
        written = {each.resource for each in cluster.apiserver.writes()}
        assert written <= {"configmaps"}  # the first run's journal
        assert "Landing missed" not in run_once(cluster, document)
        assert sorted(cluster.evicted()) == sorted(rehearsed)
        check_cured(cluster, use)

        def caught_up():
            run_once(cluster, document)
            return cpu_read_on(cluster, document) == use.now()[0]["n1"]

        eventually(caught_up, "the reading to catch up")
        run_once(cluster, document)
        check_cured(cluster, use)


@pytest.mark.parametrize("source", ["metrics", "v1beta2", "v1beta1"])
def test_the_metrics_apis_with_one_pod_a_run_on_a_reading_that_never_moves(cluster, source):
    use = stage_hot_node(cluster)
    strategy = load_aware(30, 50, metrics=ADAPTER)
    if source == "metrics":
        strategy = low_by_metrics(source="KubernetesMetrics")
        strategy["LowNodeUtilization"]["targetThresholds"]["cpu"] = 50
    top = {**PROVIDERS, "maxNoOfPodsToEvictTotal": 1}
    rules = [
        *UPSTREAM_RULES,
        rule("", "nodes", ["patch"]),
        rule(CUSTOM, "nodes/node_cpu_usage_avg nodes/node_memory_usage_avg", ["get", "list"]),
    ]
    kubeconfig = cluster.kubeconfig_allowing([*rules, rule("apps", "replicasets")])
    with metrics_apis(cluster, use, "v1beta2" if source == "metrics" else source):
        for _ in range(4):
            with running(kubeconfig) as run:
                run_cycle(run, policy(strategy, top=top, steerByTaint=True), Schedulers.default())
    nodes, _ = use.now()
    assert max(nodes["n2"], nodes["n3"]) <= TARGET
    # Without memory, the pods that n1 still holds are all there is to go by.
    assert TARGET - 500 < nodes["n1"] <= TARGET + 100


def test_a_custom_query_moves_one_pod_and_then_waits_for_the_reading(cluster):
    use = stage_hot_node(cluster)
    strategy = low_by_metrics("MetricResource", source="Prometheus", prometheus={"query": QUERY})
    cluster.api.create(
        {
            "kind": "Secret",
            "metadata": {"name": "token"},
            "stringData": {"prometheusAuthToken": "t"},
        }
    )
    with watched_by_prometheus(use, follows=False) as server:
        token = {"secretReference": {"namespace": "default", "name": "token"}}
        providers = [
            {"source": "Prometheus", "prometheus": {"url": server.url, "authToken": token}}
        ]
        options = {"top": {"metricsProviders": providers}, "steerByTaint": True}
        with running(cluster.kubeconfig) as run:
            run_cycle(run, policy(strategy, **options), Schedulers.default())
            assert (server.query_count(), cluster.evicted()) == (0, [])
            for _ in range(2):
                run_cycle(
                    run, policy(strategy, **options, allowInsecureToken=True), Schedulers.default()
                )
        assert (server.query_count(), len(cluster.evicted())) == (2, 1)


def test_the_plan_of_a_snapshot_is_the_live_one(cluster):
    use = stage_hot_node(cluster)
    path = cluster.directory / "snapshot.json"
    custom = low_by_metrics("MetricResource", source="Prometheus", prometheus={"query": QUERY})
    with watched_by_prometheus(use, follows=False) as server, metrics_apis(cluster, use) as apis:
        # So that a plan from the wrong source would show.
        apis.nodes["n1"] -= 200
        prometheus = {"source": "Prometheus", "prometheus": {"url": server.url}}
        top = {"metricsProviders": [prometheus, {"source": "KubernetesMetrics"}]}
        for strategy in (by_prometheus(server), low_by_metrics(metricsServer=True), custom):
            flag = policy_flag(cluster, policy_document(strategy, top=top, steerByTaint=True))
            path.write_text(json.dumps(snapshot := read("snapshot", cluster, flag)))
            live = read("plan", cluster, flag, "--now", snapshot["items"][0]["takenAt"])
            assert live["evictions"]
            assert printed("plan", flag, "--snapshot", path) == live
            assert server.url not in path.read_text()
        assert read("nodes", cluster)["nodes"][0]["resources"]["cpu"]["used"] == 3400


def test_a_kubectl_dump_with_metrics_stands_in_for_prometheus(cluster):
    kinds = "nodes,pods,nodes.metrics.k8s.io,pods.metrics.k8s.io"
    path = cluster.directory / "dump.json"
    with metrics_apis(cluster, stage_hot_node(cluster)):
        cache = f"--cache-dir={cluster.directory / 'discovery-with-metrics'}"
        dumped = eventually(lambda: cluster.kubectl("get", kinds, "-A", "-ojson", cache), "a dump")
    path.write_text(dumped)
    flag = policy_flag(cluster, policy_document(load_aware(20, 50), steerByTaint=True))
    assert len(printed("plan", flag, "--snapshot", path)["evictions"]) == 3


def test_a_source_that_fails_skips_its_strategy_alone(cluster):
    use = stage_hot_node(cluster)
    cluster.stage(node("old", taints=["gone:NoSchedule"]), workload("stray", "old"))
    others = {"RemovePodsViolatingNodeTaints": {}}
    by_metrics = low_by_metrics(source="KubernetesMetrics")

    def why_skipped(strategy, kubeconfig=cluster.kubeconfig):
        flag = policy_flag(cluster, policy_document({**strategy, **others}, top=PROVIDERS))
        plan = read("plan", cluster, flag, kubeconfig=kubeconfig)
        assert [each["pod"] for each in plan["evictions"]] == ["shop/stray-0"]
        return " ".join(each["message"] for each in plan["warnings"] if each["code"] == "NoMetrics")

    assert "install metrics-server" in why_skipped(by_metrics)
    with metrics_apis(cluster, use) as apis:
        limited = cluster.kubeconfig_allowing(
            [it for it in UPSTREAM_RULES if METRICS not in it["apiGroups"]]
        )
        assert "no permission to read nodes.metrics.k8s.io" in why_skipped(by_metrics, limited)
        assert "no permission" in why_skipped(load_aware(metrics=ADAPTER), limited)
        apis.broken = 503, b"starting"
        assert "is unavailable; check metrics-server" in why_skipped(by_metrics)
        apis.broken = 200, b'{"kind":"NodeMetricsList","items":[{"metadata":{"name":"n1"}},'
        assert "did not answer with a whole NodeMetricsList" in why_skipped(by_metrics)
        assert "did not answer as" in why_skipped(load_aware(metrics=ADAPTER))
        log = run_once(cluster, policy_document({**by_metrics, **others}, top=PROVIDERS))
    assert "LowNodeUtilization is skipped" in log
    assert cluster.evicted() == ["shop/stray-0"]


def test_a_cycle_on_500_nodes_makes_three_queries_a_wave_at_most(cluster, monkeypatch):
    monkeypatch.setattr(cycle_load, "REREAD_SECONDS", 0)
    cluster.stage([node(f"spare-{number}", cordoned=True) for number in range(497)])
    cluster.kubelet.termination_seconds = 0.1
    cluster.stage(
        [node(f"n{number}") for number in (1, 2, 3)], workload("web", "n1 " * 7, cpu=None)
    )
    use = Use(cluster, USES)
    with watched_by_prometheus(use, follows=False) as server, running(cluster.kubeconfig) as run:
        chosen = policy(by_prometheus(server), steerByTaint=True)
        report = run_cycle(run, chosen, Schedulers.default())
        # One workload moves one pod a wave, and a last wave finds nothing to do.
        assert (report.evicted, report.missed) == (4, 0)
        assert server.query_count() == 3 * (report.evicted + 1)
    assert max(use.now()[0].values()) <= TARGET


def test_the_scheduler_refuses_hot_nodes_until_they_cool(cluster):
    cluster.stage(node("n1"), pod("hog", "n1", labels={"app": "hog"}))
    with metrics_apis(cluster, Use(cluster, {"hog": 3500})) as apis:
        cluster.stage(ours("waiting"))
        with usage_scheduler(cluster, interval="1s") as scheduler:
            assert "1 the CPU load of the node exceeds the upper limit." in refusal(
                cluster, "waiting"
            )
            apis.broken = 500, b""
            scheduler.wait_for_output("Unable to read load")
            cluster.api.delete("Pod", "hog", "shop", gracePeriodSeconds=0)
            apis.scrape()
            apis.broken = None
            assert all_placed(cluster, 1) == {"shop/waiting": "n1"}


class TestTaints:
    @pytest.fixture
    def hot(self, cluster):
        """n1 is hot for good, as its pod can't move."""
        self.uses = {"hog": 3500}
        nodes = [node("n1", taints=["own:NoSchedule"]), node("n2")]
        cluster.stage(nodes, pod("hog", "n1", labels={"app": "hog"}))
        with metrics_apis(cluster, Use(cluster, self.uses)) as apis:
            yield apis

    DOCUMENT = policy_document(load_aware(metrics=ADAPTER), steerByTaint=True)

    @contextmanager
    def daemon(self, cluster, interval="300ms"):
        flags = [policy_flag(cluster, self.DOCUMENT), f"--descheduling-interval={interval}"]
        with start_restow(
            "run", f"--kubeconfig={cluster.kubeconfig}", "--secure-port=0", *flags
        ) as it:
            self.wait_for(cluster, "own:NoSchedule", HOT)
            yield it

    @staticmethod
    def wait_for(cluster, *expected):
        eventually(lambda: taints(cluster) == {"n1": list(expected)}, f"the taints {expected}")

    def test_they_go_when_the_node_cools_or_its_load_is_unknown_or_the_process_stops(
        self, cluster, hot
    ):
        with self.daemon(cluster) as process:
            for use in (100, 3500):
                self.uses["hog"] = use
                hot.scrape()
                self.wait_for(cluster, "own:NoSchedule", *[HOT] * (use > 100))
            hot.broken = 503, b""
            self.wait_for(cluster, "own:NoSchedule")
            hot.broken = None
            self.wait_for(cluster, "own:NoSchedule", HOT)
            assert process.terminate() == 0
        assert taints(cluster) == {"n1": ["own:NoSchedule"]}

    def test_those_of_a_crash_go_at_the_next_start_or_by_untaint(self, cluster, hot):
        with self.daemon(cluster) as process:
            process.kill()
        limited = cluster.kubeconfig_allowing(UPSTREAM_RULES)
        assert (
            "grant patch on nodes"
            in run_restow("untaint", "--kubeconfig", limited, status=1).stderr
        )
        assert (
            run_restow("untaint", "--kubeconfig", cluster.kubeconfig).stdout
            == f"Removed {HOT} from n1\n"
        )
        assert taints(cluster) == {"n1": ["own:NoSchedule"]}
        assert "No node has" in run_restow("untaint", "--kubeconfig", cluster.kubeconfig).stdout
        assert "--kubeconfig" in run_restow("untaint", status=1).stderr
        cluster.api.patch("Node", "n2", {"spec": {"taints": [taint(HOT)]}})
        run_once(cluster, policy_document({"RemoveDuplicates": {}}))
        assert taints(cluster) == {"n1": ["own:NoSchedule"]}

    def test_without_the_right_to_patch_it_says_so_and_holds(self, cluster):
        with metrics_apis(cluster, stage_hot_node(cluster, replicas=False)):
            document = policy_document(
                low_by_metrics(metricsServer=True), top=PROVIDERS, steerByTaint=True
            )
            log = run_once(
                cluster, document, kubeconfig=cluster.kubeconfig_allowing(UPSTREAM_RULES)
            )
        assert "grant patch on nodes" in log
        assert "Taints are left" not in log
        assert (cluster.evicted(), taints(cluster)) == ([], {})
