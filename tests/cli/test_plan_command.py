import gzip
import json

import pytest

from restow._cli.main import restow
from tests.snapshots.dumps import as_list, to_yaml
from tests.support import builders as b
from tests.support.commands import run, script

POLICY = """
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
metricsProvider: []
profiles:
- name: default
  pluginConfig:
  - {name: PodLifeTime, args: {maxPodLifeTimeSeconds: 90000}}
  plugins: {deschedule: {enabled: [PodLifeTime]}}
"""
OBJECTS = [b.node("n1"), b.node("n2"), *b.workload("web", "n1", age=b.DAY)]
RECORD = {"apiVersion": "restow/v1", "kind": "Snapshot", "takenAt": "2026-12-01T12:00:00Z"}
LATER = "--now=2026-12-01T16:00:00+02:00"


@pytest.fixture
def policy(tmp_path):
    (tmp_path / "policy.yaml").write_text(POLICY)
    return f"--policy-config-file={tmp_path}/policy.yaml"


@pytest.mark.parametrize(
    ("flags", "as_of", "evicted"),
    [([], "2026-12-01T12:00:00Z", []), ([LATER], "2026-12-01T14:00:00Z", ["shop/web-0"])],
)
def test_the_clock_is_the_snapshots_unless_it_is_set(
    flags, as_of, evicted, policy, tmp_path, capsys
):
    (tmp_path / "dump").write_text(json.dumps(as_list([RECORD, *OBJECTS])))
    assert restow(["plan", policy, f"--snapshot={tmp_path}/dump", "-o", "json", *flags]) == 0
    shown = capsys.readouterr()
    plan = json.loads(shown.out)
    assert (plan["asOf"], [each["pod"] for each in plan["evictions"]]) == (as_of, evicted)
    assert "policy.yaml:4" in shown.err


def test_a_pipe_and_a_file_make_one_cluster(policy, tmp_path):
    (tmp_path / "nodes.gz").write_bytes(gzip.compress(json.dumps(OBJECTS[:2]).encode()))
    files = [f"--snapshot={tmp_path}/nodes.gz", "--snapshot", "-"]
    result = run([script(), "plan", policy, *files, LATER], stdin=to_yaml(as_list(OBJECTS[2:])))
    assert result.returncode == 0, result.stderr
    assert "would evict 1 pod" in result.stdout


def test_a_dump_without_pods_gets_a_warning(policy, tmp_path, capsys):
    (tmp_path / "dump").write_text(json.dumps(OBJECTS[:2]))
    assert restow(["plan", policy, f"--snapshot={tmp_path}/dump"]) == 0
    assert "the dump has no pods" in capsys.readouterr().err


def test_a_dump_that_lacks_the_node_of_a_pod_gets_a_warning(policy, tmp_path, capsys):
    (tmp_path / "dump").write_text(json.dumps([*OBJECTS, b.pod("stray", "gone")]))
    assert restow(["plan", policy, f"--snapshot={tmp_path}/dump"]) == 0
    assert "lacks nodes that its pods run on: gone\n" in capsys.readouterr().err
