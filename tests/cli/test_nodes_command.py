import json

import pytest

from restow._app.nodes import inventories
from restow._cli.main import restow
from tests.support import builders as b

POLICY = """
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
profiles:
- name: default
  pluginConfig:
  - name: LowNodeUtilization
    args: {thresholds: {cpu: 20}, targetThresholds: {cpu: 50}}
  plugins: {balance: {enabled: [LowNodeUtilization]}}
"""
GIB = 2**30


def node(name, *, capacity=None, **more):
    written = b.node(name, **more)
    capacity = capacity or {"cpu": "4500m", "memory": "17Gi"}
    written["status"]["capacity"] = written["status"]["allocatable"] | capacity
    return written


def pod(name, on="n1", *, requests=None, limits=None, **more):
    resources = {"requests": requests or {"cpu": "1", "memory": "1Gi"}, "limits": limits or {}}
    return b.pod(name, on, containers=[{"name": "app", "resources": resources}], **more)


RISKS = {
    "a sound node": (node("n1"), [pod("p")], {"cpu": 1400, "memory": GIB}, []),
    "a pod with no requests": (node("n1"), [b.pod("p", "n1", cpu=None)], {}, ["NoRequests"]),
    "a finished one is no risk": (node("n1"), [b.pod("p", "n1", cpu=None, phase="Failed")], {}, []),
    "a cpu request alone": (node("n1"), [b.pod("p", "n1")], {}, ["NoMemoryRequest"]),
    "limits somewhat above": (node("n1"), [pod("p", limits={"cpu": 8, "memory": "24Gi"})], {}, []),
    "memory limits far above": (
        node("n1"),
        [pod("p", limits={"memory": "25Gi"})],
        {},
        ["HighLimits"],
    ),
    "cpu limits far above": (node("n1"), [pod("p", limits={"cpu": 9})], {}, ["HighLimits"]),
    "nothing reserved": (b.node("n1"), [], {}, ["NothingReserved"]),
    "only the eviction threshold": (
        node("n1", capacity={"memory": "16484Mi"}),
        [],
        {},
        ["NothingReserved"],
    ),
    "use far above requests": (node("n1"), [pod("p")], {"memory": 8 * GIB}, ["UseAboveRequests"]),
    "an idle node's own small use": (node("n1"), [], {"cpu": 200, "memory": GIB}, []),
    "a pod that makes no sense": (node("n1"), [pod("p", priority="x")], {}, ["Unreadable"]),
}


@pytest.mark.parametrize(("host", "pods", "used", "codes"), RISKS.values(), ids=list(RISKS))
def test_risks(host, pods, used, codes):
    (inventory,) = inventories(b.cluster(host, pods), (), {"n1": used})
    assert [risk.code for risk in inventory.risks] == codes


def test_pod_level_resources_count():
    whole = {"requests": {"cpu": "2"}, "limits": {"cpu": "3"}}
    (inventory,) = inventories(b.cluster(node("n1"), pod("p", resources=whole)), (), {})
    assert (inventory.resources["cpu"].requests, inventory.resources["cpu"].limits) == (2000, 3000)


@pytest.fixture
def arguments(tmp_path):
    objects = [
        node("n1", zone="a", resources={"example.com/gpu": "2"}),
        node("n2"),
        b.node("n3\x1b[31m"),
        pod("a", requests={"cpu": "2500m", "memory": "1536Mi", "example.com/gpu": 1}),
        pod("leaving", limits={"memory": "2Gi"}, terminating=True),
        pod("done", phase="Succeeded"),
        pod("b", "n2"),
    ]
    (tmp_path / "dump.json").write_text(json.dumps(objects))
    (tmp_path / "policy.yaml").write_text(POLICY)
    files = [f"--snapshot={tmp_path}/dump.json", f"--policy-config-file={tmp_path}/policy.yaml"]
    return ["nodes", *files, "--now=2026-12-01T12:00:00Z"]


def test_json(arguments, capsys):
    assert restow([*arguments, "-o", "json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["kind"], report["asOf"]) == ("NodeReport", "2026-12-01T12:00:00Z")
    assert [each["classes"][0]["class"] for each in report["nodes"]] == ["over", "within", "under"]
    first = report["nodes"][0]["resources"]
    assert first["memory"] == {
        "capacity": 17 * GIB,
        "reserved": GIB,
        "allocatable": 16 * GIB,
        "requests": 2.5 * GIB,
        "limits": 2 * GIB,
        "used": None,
    }
    assert [first[name]["requests"] for name in ("cpu", "pods", "example.com/gpu")] == [3500, 2, 1]


def test_table(arguments, capsys):
    assert restow(arguments) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    at = lines.index("n1 2 of 110 pods, zone a, over")
    assert lines[at - 1 : at + 4 : 2] == [
        "RESOURCE CAPACITY RESERVED ALLOCATABLE REQUESTS LIMITS",
        "cpu 4500m 500m 4 3500m 87% 0 0%",
        "example.com/gpu 2 0 2 1 50% 0 0%",
    ]
    assert lines[at + 2] == "memory 17Gi 1Gi 16Gi 2.5Gi 15% 2Gi 12%"
    assert any(line.startswith("NothingReserved on n3\\x1b[31m.") for line in lines[-3:])


def test_the_table_fits_a_narrow_terminal(arguments, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "56")
    assert restow(arguments) == 0
    shown = capsys.readouterr().out
    assert max(map(len, shown.splitlines())) <= 56
    assert "3500m" in shown
