"""`snapshot`, `plan` and `nodes` against a real API server and a real kubectl."""

import json
import re
import time
from pathlib import Path

import pytest

from restow._cli.main import restow
from restow._cluster.kinds import KINDS
from restow._cluster.quantity import read_amounts
from restow._cluster.versions import DEFAULT_VERSION
from restow._kube import listing
from restow._snapshots.reading import read_snapshots
from restow._stored.config_map import Backoff, Stored, config_map
from tests.snapshots.dumps import contents
from tests.support import builders as b
from tests.support.access import UPSTREAM_RULES, without
from tests.support.commands import run
from tests.support.programs import program

POLICY = """
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
profiles:
- name: default
  pluginConfig:
  - {name: RemoveDuplicates}
  - {name: RemovePodsViolatingNodeTaints}
  plugins:
    deschedule: {enabled: [RemovePodsViolatingNodeTaints]}
    balance: {enabled: [RemoveDuplicates]}
"""
MANUAL = Path(__file__).parents[2] / "docs/reference/commands.md"
NOW = "--now=2026-12-01T12:00:00Z"


@pytest.fixture
def call(capsys):
    def output(*arguments):
        status = restow(list(map(str, arguments)))
        shown = capsys.readouterr()
        assert status == 0, shown.err
        return shown.out

    return output


@pytest.fixture
def drifted(cluster, tmp_path):
    resting = {
        "shop/ReplicaSet/resting": Backoff(max(b.NOW, time.time()) + 600, 600, "it came back")
    }
    labels = {"hash": "882e551", "debug": "no", "big": "1e3", "day": "2026-01-01", "zero": "010"}
    cluster.stage(
        b.node("n1", zone="a", taints=["retire=yes:NoSchedule"], labels=labels),
        b.node("n2", zone="b"),
        b.node("n3", zone="b"),
        b.workload("web", "n1 n2 n2 n2", labels=labels, affinity=b.apart_from("db", weight=50)),
        b.workload("resting", "n1"),
        b.workload("scratch", "n1", volumes=[{"name": "tmp", "emptyDir": {}}]),
        b.workload("db", "n1", volumes=b.mounting("data")),
        b.local_volume("data", "n1"),
        b.budget("web", allowed=1),
        config_map(Stored(resting).data()),
    )
    cluster.controllers.catch_up()
    (tmp_path / "policy.yaml").write_text(POLICY)
    return ["plan", "--policy-config-file", tmp_path / "policy.yaml", "-o", "json"]


def test_a_plan_from_a_snapshot_equals_the_live_plan(drifted, cluster, call, tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_SIZE", 3)
    restricted = cluster.kubeconfig_allowing(UPSTREAM_RULES)
    cluster.apiserver.forget_requests()
    plans = []
    for kubeconfig, output in [(cluster.kubeconfig, "json"), (restricted, "yaml")]:
        live = ["--kubeconfig", kubeconfig, NOW]
        (tmp_path / "snapshot").write_text(call("snapshot", *live, "-o", output))
        plans.append(call(*drifted, "--snapshot", tmp_path / "snapshot"))
        assert plans[-1] == call(*drifted, *live)

    full, limited = map(json.loads, plans)
    assert full["evictions"]
    assert {"Backoff", "Protected"} <= {held["cause"] for held in full["held"]}
    assert len(limited["warnings"]) > len(full["warnings"])
    assert cluster.apiserver.writes() == []


def test_every_format_of_kubectl_gives_the_cluster_of_a_snapshot(drifted, cluster, call, tmp_path):
    dump = tmp_path / "dump"
    dump.write_text(call("snapshot", "--kubeconfig", cluster.kubeconfig))
    expected = contents(read_snapshots([dump]).state)
    kinds = ",".join(re.findall(r"(?:nodes,pods|deviceclasses),[\w,]+", MANUAL.read_text()))
    assert kinds.count(",") + 1 == sum(
        not it.custom and it.since <= DEFAULT_VERSION for it in KINDS.values()
    )
    for flags in (["json"], ["yaml"], ["yaml", "--show-managed-fields"]):
        dump.write_text(cluster.kubectl("get", kinds, "-A", "-o", *flags))
        assert contents(read_snapshots([dump]).state) == expected
    command = [program("kubectl"), "--kubeconfig", cluster.kubeconfig, "get", kinds, "-Aokyaml"]
    dump.write_text(run(command, env={"KUBECTL_KYAML": "true"}).stdout)
    assert contents(read_snapshots([dump]).state) == expected


def test_a_snapshot_without_the_right_to_list_pods_is_an_error(cluster, capsys):
    kubeconfig = cluster.kubeconfig_allowing(without(UPSTREAM_RULES, "pods"))
    assert restow(["snapshot", f"--kubeconfig={kubeconfig}"]) == 1
    shown = capsys.readouterr()
    assert (shown.out, "no permission to list pods" in shown.err) == ("", True)


def container(name, requests, limits=None, **more):
    resources = {"requests": requests, "limits": limits or {}}
    return {"name": name, "image": "example.com/app:1", "resources": resources, **more}


def test_the_figures_of_nodes_are_those_of_kubectl_describe(cluster, call):
    gpu, disk = {"example.com/gpu": "1"}, {"ephemeral-storage": "3G"}
    app = container("app", {"cpu": "333m", "memory": "129e6", **disk}, {"memory": "1.5Gi", **gpu})
    sidecar = container(
        "side", {"cpu": "0.1"}, {"cpu": "1", "memory": "64Mi"}, restartPolicy="Always"
    )
    large = container("init", {"cpu": "900m", "memory": "10Mi"}, {"cpu": "3"})
    node = b.node(
        "n1",
        cpu="3920m",
        memory="15Gi",
        resources={"example.com/gpu": "8", "ephemeral-storage": "99Gi"},
    )
    node["status"]["capacity"] = node["status"]["allocatable"] | {"cpu": "4", "memory": "16Gi"}
    cluster.stage(
        node,
        b.pod("plain", "n1", containers=[app]),
        b.pod("no-requests", "n1", cpu=None),
        b.pod("sidecar-first", "n1", containers=[app], initContainers=[sidecar, large]),
        b.pod("init-first", "n1", containers=[app], initContainers=[large, sidecar]),
        b.pod("finished", "n1", containers=[app], phase="Succeeded"),
        b.pod("leaving", "n1", containers=[app]),
    )
    with cluster.kubelet.paused():
        cluster.api.delete("Pod", "leaving", b.NAMESPACE)
        described = cluster.kubectl("describe", "node", "n1")
        report = call("nodes", "--kubeconfig", cluster.kubeconfig, "-o", "json")
        table = call("nodes", "--kubeconfig", cluster.kubeconfig)

    ours = json.loads(report)["nodes"][0]["resources"]
    assert f"({ours['pods']['requests']} in total)" in described
    allocated = described.partition("Allocated resources:")[2]
    for name in ("cpu", "memory", "ephemeral-storage", "example.com/gpu"):
        row = re.search(rf"^ +{name} .*", allocated, re.MULTILINE)[0]
        amounts = [read_amounts({name: word})[name] for word in row.split()[1:] if "%" not in word]
        assert amounts == [ours[name]["requests"], ours[name]["limits"]], name
        if "%" in row:
            own_row = re.search(rf"^ +{name} .*", table, re.MULTILINE)[0]
            assert re.findall(r"\d+%", own_row) == re.findall(r"\d+%", row), name
    assert (ours["cpu"]["reserved"], ours["memory"]["reserved"]) == (80, 2**30)


@pytest.mark.parametrize("form", ["json", "yaml"])
def test_what_cluster_info_dumps_is_read_as_one_file_and_as_a_folder(cluster, tmp_path, form):
    # The node has no address, so the server calls no kubelet, and each log is an error message.
    cluster.stage(b.node("n1"), b.pod("a", "n1"), b.pod("b", "n1", namespace="ops"))
    dump = ("cluster-info", "dump", "--namespaces=ops,shop", "-o", form)
    (tmp_path / "dump").write_text(printed := cluster.kubectl(*dump))
    cluster.kubectl(*dump, "--output-directory", tmp_path / "folder")
    assert printed.count("==== START logs") == 2
    for path in ("dump", "folder"):
        snapshot = read_snapshots([tmp_path / path])
        assert sorted(pod.key for pod in snapshot.state.pods()) == ["ops/b", "shop/a"]
        assert (snapshot.state.nodes.names, snapshot.passed_over) == (["n1"], [])
