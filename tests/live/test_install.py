"""The chart, installed by real Helm, and the program run under the accounts that it makes."""

import json

import pytest

from restow._stored import config_map as stored
from tests.deploy.helm import CHART, ROOT, WORKLOADS, container, helm, pod_template, render
from tests.process.launch import (
    CYCLE_END,
    holder,
    on_loopback,
    pods_with_events,
    stage_workloads,
    wait_until_in_force,
)
from tests.process.probes import fetch
from tests.support import builders as build
from tests.support.api import node_of
from tests.support.commands import script
from tests.support.processes import Script, free_port

ON = {"enabled": True}
# A return is the one miss that needs no timeout to tell.
ONLY_OLD = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["old"]}]}
REQUIRED = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [ONLY_OLD]}}
SENDS_PODS_BACK = {
    "profiles": [
        {
            "schedulerName": "default-scheduler",
            "plugins": {"multiPoint": {"disabled": [{"name": "TaintToleration"}]}},
            "pluginConfig": [{"name": "NodeAffinity", "args": {"addedAffinity": REQUIRED}}],
        }
    ]
}


def install(cluster, release="descheduler", **values):
    where = ("--kubeconfig", cluster.kubeconfig, "--namespace", "ops", "--create-namespace")
    helm("upgrade", "--install", release, CHART, *where, values=values)
    ours = {"labelSelector": f"app.kubernetes.io/instance={release}"}
    for kind in ("Role", "ClusterRole"):
        for binding in cluster.api.list(f"{kind}Binding", **ours):
            role = cluster.api.get(
                kind, binding["roleRef"]["name"], binding["metadata"].get("namespace")
            )
            wait_until_in_force(cluster, role, binding["subjects"][0])


def run_as_installed(cluster, workload, directory, port):
    """Start the container's command line here, with its ConfigMap's files and its account."""
    spec, installed = pod_template(workload)["spec"], container(workload)
    words = [*installed["command"][1:], *installed["args"]]
    for volume, mount in zip(spec["volumes"], installed["volumeMounts"], strict=True):
        files = cluster.api.get("ConfigMap", volume["configMap"]["name"], "ops")["data"]
        for name, text in files.items():
            (directory / name).write_text(text)
        words = [word.replace(mount["mountPath"] + "/", f"{directory}/") for word in words]
    kubeconfig = cluster.kubeconfig_of(spec["serviceAccountName"], "ops")
    program = script(installed["command"][0].removeprefix("/bin/"))
    return Script([program, *words, *on_loopback(kubeconfig, port)])


def refused(cluster):
    return [each for each in cluster.apiserver.requests() if each.status == 403]


@pytest.mark.parametrize("kind", WORKLOADS)
def test_each_kind_installs_and_evicts_under_its_own_account(cluster, tmp_path, kind):
    pods = stage_workloads(cluster, 2)
    extras = dict.fromkeys(("leaderElection", "service", "podDisruptionBudget"), ON)
    install(cluster, kind=kind, **extras)
    [workload] = cluster.api.list(kind, "ops")
    with run_as_installed(cluster, workload, tmp_path, free_port()) as child:
        child.wait_for_output(CYCLE_END)
        assert (child.terminate() if kind == "Deployment" else child.wait()) == 0
    assert sorted(cluster.evicted()) == pods_with_events(cluster) == pods
    assert refused(cluster) == []


def test_a_back_off_outlives_the_run_an_upgrade_and_a_second_release(cluster, tmp_path):
    stage_workloads(cluster, 1)
    install(cluster)
    cluster.scheduler.start(SENDS_PODS_BACK)
    [workload] = cluster.api.list("CronJob", "ops")
    with run_as_installed(cluster, workload, tmp_path, 0) as child:
        assert child.wait() == 0
    install(cluster, schedule="@hourly")
    install(cluster, "second")
    assert "app0" in str(cluster.api.get("ConfigMap", stored.NAME, stored.NAMESPACE)["data"])


def test_the_scheduler_leads_binds_and_preempts_under_its_own_account(cluster, tmp_path):
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [{"schedulerName": "packer"}],
    }
    # No node is in this pool, so the chart's own pods take up no room.
    install(cluster, scheduler={**ON, "config": config}, nodeSelector={"pool": "none"})
    cluster.stage(
        build.node("n1", cpu="1"),
        build.pod("low", "n1", cpu="1"),
        build.pod("high", cpu="1", priority=10, schedulerName="packer"),
    )
    [workload], port = cluster.api.list("Deployment", "ops"), free_port()
    with run_as_installed(cluster, workload, tmp_path, port) as child:
        child.wait_until(lambda: node_of(cluster.api.get("Pod", "high", "shop")), "the binding")
        assert holder(cluster, "descheduler-scheduler", "ops")
        assert fetch(port, "/healthz")[0] == 200
        assert child.terminate() == 0
    assert refused(cluster) == []


def test_the_server_accepts_the_plain_manifests(cluster):
    manifests = ROOT / "deploy" / "manifests"
    applied = cluster.kubectl("apply", "--dry-run=server", "-o", "name", "-f", manifests)
    kinds = {line.split(".")[0] for line in applied.split()}
    assert kinds >= {"job", "cronjob", "deployment", "validatingadmissionpolicybinding"}


def test_its_pods_are_admitted_at_the_restricted_level(cluster, tmp_path):
    cluster.kubectl("create", "namespace", "strict")
    cluster.kubectl("label", "namespace", "strict", "pod-security.kubernetes.io/enforce=restricted")

    def admit(**values):
        workloads = [it for it in render(namespace="strict", **values) if it["kind"] in WORKLOADS]
        pods = [
            {"apiVersion": "v1", "kind": "Pod", **pod_template(it), "metadata": it["metadata"]}
            for it in workloads
        ]
        path = tmp_path / "pods.json"
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": pods}))
        return cluster.kubectl("create", "--dry-run=server", "-o", "name", "-f", path).split()

    for account in ("descheduler", "descheduler-scheduler", "descheduler-undo"):
        cluster.kubectl("create", "serviceaccount", account, "--namespace", "strict")
    for kind in WORKLOADS:
        assert len(admit(kind=kind, scheduler=ON)) == 3
    with pytest.raises(AssertionError, match=r"violates PodSecurity.*seccompProfile"):
        admit(podSecurityContext=None)


def test_the_chart_as_it_comes_spares_an_only_replica_and_an_empty_dir(cluster, tmp_path):
    """LowNodeUtilization wants two pods off n1, and only `web` can go without harm."""
    scratch = [{"name": "scratch", "emptyDir": {}}]
    cluster.stage(
        [build.node(name) for name in ("n1", "n2", "n3")],
        build.pod("load", "n1", cpu="1500m"),
        build.workload("db", "n1", kind="StatefulSet", cpu="500m"),
        build.workload("cache", "n1 n2", cpu="500m", volumes=scratch),
        build.workload("web", "n1 n2", cpu="200m"),
    )
    # No node is in this pool, so the chart's own pods take up no room.
    install(cluster, nodeSelector={"pool": "none"})
    [workload] = cluster.api.list("CronJob", "ops")
    with run_as_installed(cluster, workload, tmp_path, 0) as child:
        assert child.wait() == 0
    assert cluster.evicted() == ["shop/web-0"]
    assert "Protected=2 Outage=1" in child.output()
