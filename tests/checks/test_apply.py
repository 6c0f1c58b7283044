"""`--apply`: the rollouts that manifests start, and the findings that they bring."""

import json

import pytest
import yaml

from tests.checks.scenes import APART, as_written, budget, found, nodes, pace, quota, written
from tests.checks.test_findings import mid_rollout
from tests.support import builders as make
from tests.support import devices
from tests.support.builders import manifest, pod, workload
from tests.support.workloads import deployment
from tests.support.workloads import rollout as argo_rollout

WEB = [nodes(), deployment("web", "n1 n2")]
ONE_A_NODE = [nodes(2), deployment("web", "n1 n2", affinity=APART)]
ONE_OPEN_ZONE = [
    *(make.node(name, zone="a") for name in ("a1", "a2", "a3")),
    make.node("b1", zone="b", taints=["gpu:NoSchedule"]),
]
DB = [nodes(), workload("db", "n1 n2 n3", kind="StatefulSet")]
LOGS = [nodes(2), workload("logs", "n1 n2", kind="DaemonSet"), pod("big", "n2", cpu="3")]
RECREATE = {"strategy": {"type": "Recreate"}}
DISK = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
CLAIMS = {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": DISK}]}
DEFAULT_CLASS = manifest(
    "StorageClass",
    "disks",
    meta={"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
    provisioner="example.com/disks",
    volumeBindingMode="WaitForFirstConsumer",
)
AUTOSCALER = manifest(
    "HorizontalPodAutoscaler",
    "api",
    spec={
        "scaleTargetRef": {"kind": "Deployment", "name": "api"},
        "minReplicas": 3,
        "maxReplicas": 9,
    },
)


def with_sidecar(objects):
    for each in objects[:-2]:
        each["spec"]["containers"] += [{**make.pod_spec(cpu="1")["containers"][0], "name": "mesh"}]
    return objects


# The cluster, the manifests, the findings, and of the rollout: replicas, old pods, waiting pods.
CASES = {
    "a new image rolls out": (WEB, [written(image="app:2")], [], (2, 0, 0)),
    "a pod too large stalls, and that is all": (
        WEB,
        [written(cpu="9")],
        ["RolloutWouldStall web"],
        (2, 2, 1),
    ),
    "with Recreate its pods wait": (
        WEB,
        [written(cpu="9", spec=RECREATE)],
        ["PodWaits web"],
        (2, 0, 2),
    ),
    "more replicas than fit": (
        [nodes(2), deployment("web", "n1 n2", cpu="2")],
        [written(cpu="2", spec={"replicas": 5})],
        ["PodWaits web"],
        (5, 0, 1),
    ),
    "more replicas than the quota allows": (
        [WEB, quota({"pods": "3"}, {"pods": "2"})],
        [written(spec={"replicas": 4})],
        ["PodWaits web"],
        (4, 0, 0),
    ),
    "a new quota counts the pods that run": (
        WEB,
        [as_written(quota({"pods": "2"})), written(image="app:2")],
        ["RolloutWouldStall web"],
        (2, 2, 0),
    ),
    "an old fault fails nobody": (ONE_A_NODE, [written(affinity=APART)], [], (2, 0, 0)),
    "nor does leaving one node for one zone": (
        [ONE_OPEN_ZONE, deployment("web", "a1 a1")],
        [written(image="app:2")],
        [],
        (2, 0, 0),
    ),
    "but a rollout that the change starts is its own": (
        ONE_A_NODE,
        [written(affinity=APART, image="app:2")],
        ["RolloutWouldStall web"],
        (2, 2, 1),
    ),
    "and the same change may mend it": (
        ONE_A_NODE,
        [written(affinity=APART, image="app:2", spec=pace(0, 1))],
        [],
        (2, 0, 0),
    ),
    "a revert ends a stall": ([nodes(), mid_rollout("9")], [written()], [], (2, 0, 0)),
    "an injected sidecar is injected again": (
        [nodes(), with_sidecar(deployment("web", "n1 n2"))],
        [written(cpu="3500m")],
        ["RolloutWouldStall web"],
        (2, 2, 1),
    ),
    "fewer replicas under a budget": (
        [WEB, budget(minAvailable=1)],
        [written(spec={"replicas": 1})],
        ["BudgetAllowsNothing web"],
        (1, 0, 0),
    ),
    "an autoscaler's least count": (
        WEB,
        [
            written(app="api"),
            as_written(AUTOSCALER),
            as_written(budget("api", "api", minAvailable=1)),
        ],
        [],
        (3, 0, 0),
    ),
    "a StatefulSet stops at its first pod": (
        DB,
        [written("StatefulSet", "db", cpu="9")],
        ["RolloutWouldStall db"],
        (3, 2, 1),
    ),
    "on delete, its pods would not come back": (
        DB,
        [written("StatefulSet", "db", cpu="9", spec={"updateStrategy": {"type": "OnDelete"}})],
        ["WouldNotComeBack db"],
        (3, 0, 0),
    ),
    "new claims get the default class": (
        [WEB, DEFAULT_CLASS],
        [written("StatefulSet", "db", spec={"replicas": 2, **CLAIMS})],
        [],
        (2, 0, 0),
    ),
    "with no default class they stay unbound": (
        [WEB, DEFAULT_CLASS | {"metadata": {"name": "disks"}}],
        [written("StatefulSet", "db", spec={"replicas": 2, **CLAIMS})],
        ["PodWaits db"],
        (2, 0, 1),
    ),
    "a DaemonSet that outgrows one node": (
        LOGS,
        [written("DaemonSet", "logs", cpu="2")],
        ["PodWaits logs"],
        (2, 0, 1),
    ),
    "a Job that fits nowhere": (
        WEB,
        [written("Job", "migrate", cpu="9", restartPolicy="Never")],
        ["PodWaits migrate"],
        (1, 0, 1),
    ),
    "a high priority pushes out another team": (
        [nodes(1), workload("train", "n1", namespace="ml", cpu="3")],
        [
            as_written(manifest("PriorityClass", "high", value=9)),
            written("StatefulSet", "db", cpu="3", priorityClassName="high"),
        ],
        ["PodWaits train"],
        (1, 0, 0),
    ),
}


def applying(cli, manifests):
    return "--apply " + cli.file("change.json", {"kind": "List", "items": manifests})


@pytest.mark.parametrize(
    ("objects", "manifests", "brings", "ends"), CASES.values(), ids=list(CASES)
)
def test_what_a_change_brings(cli, objects, manifests, brings, ends):
    report = cli.json(f"check -n shop {applying(cli, manifests)}", objects)
    [rollout] = report["rollouts"]
    assert (found(report), (rollout["replicas"], rollout["old"], rollout["waiting"])) == (
        brings,
        ends,
    )
    assert cli.json(f"simulate {applying(cli, manifests)}", objects)["rollouts"] == [rollout]


def with_env(value, kind="Deployment", **fields):
    [app] = make.pod_spec()["containers"]
    return written(kind, containers=[app | {"env": [{"name": "KEY", "value": value}]}], **fields)


@pytest.mark.parametrize("form", ["json", "yaml", "snapshot"])
def test_a_change_to_env_alone_starts_a_rollout(cli, tmp_path, form):
    pod_fields = with_env("hunter2", affinity=APART)["spec"]["template"]["spec"]
    dump = {"kind": "List", "items": [*nodes(2), *deployment("web", "n1 n2", **pod_fields)]}
    text = yaml.safe_dump(json.loads(json.dumps(dump))) if form == "yaml" else json.dumps(dump)
    if form == "snapshot":
        text = cli.run(f"snapshot --snapshot {cli.file('whole', dump)}")
        assert "hunter2" not in text
    (tmp_path / "dump").write_text(text)
    for value, brings in (("hunter2", []), ("hunter3", ["RolloutWouldStall web"])):
        change = applying(cli, [with_env(value, affinity=APART)])
        report = cli.json(f"check {change} --snapshot {tmp_path}/dump")
        assert (found(report), report["warnings"]) == (brings, [])


@pytest.mark.parametrize("kind", ["StatefulSet", "DaemonSet"])
def test_env_starts_the_rollout_of_other_workloads_too(cli, kind):
    live = manifest(kind, "web", spec=with_env("old", kind)["spec"])
    objects = [nodes(1), workload("web", "n1", kind=kind)[0], live]
    for value in ("old", "new"):
        report = cli.json(f"check {applying(cli, [with_env(value, kind)])}", objects)
        assert report["rollouts"][0]["newTemplate"] == (value == "new")


def test_a_snapshot_without_digests_gives_no_all_clear(cli):
    old = cli.json("snapshot", ONE_A_NODE)
    del old["items"][0]["templateDigests"]
    change = applying(cli, [written(affinity=APART)])
    report = cli.json(f"check {change} --snapshot {cli.file('old.json', old)}")
    assert found(report) == ["RolloutWouldStall web"]
    assert [each["code"] for each in report["warnings"]] == ["TemplateUnknown"]


def test_a_slip_in_the_kind_of_a_snapshots_record_is_named(cli):
    edited = cli.json("snapshot", WEB)
    edited["items"][0]["kind"] = "snapshot"
    assert "write Snapshot" in cli.run(f"check --snapshot {cli.file('e.json', edited)}", status=1)


@pytest.mark.parametrize("kind", ["StatefulSet", "DaemonSet"])
def test_leaving_on_delete_replaces_the_pods_that_are_behind(cli, kind):
    old = workload("db", "n1", kind=kind, labels={"controller-revision-hash": "one"})[0]
    spec = written(kind, "db")["spec"] | {"updateStrategy": {"type": "OnDelete"}}
    live = manifest(kind, "db", spec=spec, status={"updateRevision": "two"})
    report = cli.json(f"simulate {applying(cli, [written(kind, 'db')])}", [nodes(1), old, live])
    assert [each["cause"] for each in report["displaced"]] == ["Applied"]


@pytest.mark.parametrize("command", ["check --fail-on error", "simulate --fail-on blocked"])
@pytest.mark.parametrize(
    ("change", "named"),
    [
        (as_written(AUTOSCALER), "the scaling of shop/Deployment/api to 3"),
        (as_written(argo_rollout("api", "n1")[-1]), "the rollout of shop/Rollout/api"),
        (written(volumes=make.mounting("data")), "where the pods of shop/Deployment/web"),
    ],
)
def test_what_can_not_be_played_passes_no_gate(cli, command, change, named):
    objects = [WEB, deployment("api", "n1")]
    assert named in cli.run(f"{command} {applying(cli, [change])}", objects, status=3)


def test_a_change_that_can_not_be_judged_passes_no_gate(cli):
    change = applying(cli, [written(volumes=make.mounting("data"))])
    assert "its claim data was not read" in cli.run(
        f"check {change} --fail-on error", WEB, status=3
    )
    report = cli.json(f"check {change}", WEB)
    assert (report["findings"], report["rollouts"][0]["finishes"]) == ([], None)


@pytest.mark.parametrize(("limits", "brings"), [((1, 0), ["RolloutWouldStall web"]), ((0, 1), [])])
def test_an_old_pod_holds_its_device_until_it_stops(cli, limits, brings):
    gpu = devices.from_template("gpu")
    offers = [
        manifest("DeviceClass", devices.DRIVER, spec={}),
        devices.offer("n1", 1),
        devices.template("gpu", 1),
    ]
    objects = devices.with_claims(nodes(1), offers, deployment("web", "n1", **gpu))
    change = applying(cli, [written(image="app:2", spec=pace(*limits), **gpu)])
    report = cli.json(f"check {change}", objects)
    assert (found(report), report["rollouts"][0]["finishes"]) == (brings, not brings)


def test_a_forgotten_namespace_is_named(cli):
    homeless = written() | {"metadata": {"name": "web"}}
    [warning] = cli.json(f"check {applying(cli, [homeless])}", WEB)["warnings"]
    assert "one of its name is in shop" in warning["message"]
    assert cli.json(f"check -n shop {applying(cli, [homeless])}", WEB)["warnings"] == []


def test_simulate_applies_after_nodes_are_added_and_before_a_drain(cli):
    change = applying(cli, [written(affinity=APART, image="app:2")])
    assert "its rollout would stall" in cli.run(
        f"simulate {change} --fail-on blocked", ONE_A_NODE, status=3
    )
    cli.run(f"simulate {change} --add-nodes 1 --like n1 --fail-on blocked,pending", ONE_A_NODE)
    for needed, blocked in ((1, 0), (2, 1)):
        change = applying(cli, [as_written(budget(minAvailable=needed))])
        assert cli.json(f"simulate {change} --drain n1", WEB)["summary"]["blocked"] == blocked


def test_recreate_is_an_outage(cli):
    report = cli.json(f"simulate {applying(cli, [written(image='app:2', spec=RECREATE)])}", WEB)
    assert [(it["before"], it["worst"], it["after"]) for it in report["workloads"]] == [(2, 0, 2)]
    assert cli.json(f"simulate {applying(cli, [written(image='app:2')])}", WEB)["workloads"] == []
