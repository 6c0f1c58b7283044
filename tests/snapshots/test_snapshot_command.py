"""`restow snapshot` on a dump: what it keeps, and what it must not."""

import json

import pytest
import yaml

from restow._cli.main import restow
from restow._cluster.pod import PodRef
from restow._snapshots import writing
from restow._stored.config_map import Backoff, Stored, config_map, journal_of, stored_of
from restow._stored.journal import Journal, MoveRecord
from tests.snapshots.dumps import as_list, contents, read, sample
from tests.support import builders as b

PRIVATE = "hunter2"
JOURNAL = Journal(moves=[MoveRecord(id="1", at=b.NOW, pod=PodRef("shop", "web-9", "9", "n1"))])
BACKOFFS = {"shop/ReplicaSet/web": Backoff(b.NOW + 600, 600, "it came back")}


def with_secrets():
    container = {
        "name": "app",
        "image": "example.com/app:1",
        "env": [{"name": "PASSWORD", "value": PRIVATE}],
        "command": [PRIVATE],
        "args": [PRIVATE],
        "livenessProbe": {"exec": {"command": [PRIVATE]}},
        "lifecycle": {"preStop": {"httpGet": {"httpHeaders": [{"value": PRIVATE}]}}},
    }
    told = {
        "containers": [container],
        "initContainers": [container],
        "volumes": [{"name": "v", "csi": {"volumeAttributes": {"password": PRIVATE}}}],
        "annotations": {
            "kubectl.kubernetes.io/last-applied-configuration": PRIVATE,
            "descheduler.alpha.kubernetes.io/evict": "",
        },
        "state": {"terminated": {"exitCode": 1, "message": PRIVATE}},
        "status": {"message": PRIVATE},
        "labels": {"hash": "882e551", "debug": "no"},
    }
    named = {"apiVersion": "v1", "metadata": {"name": "x", "namespace": "shop"}}
    return [
        *b.workload("api", "n1 n2", **told),
        b.pod("not-understood", "n1", priority="high", **told),
        named | {"kind": "Secret", "stringData": {"password": PRIVATE}},
        named | {"kind": "ConfigMap", "data": {"password": PRIVATE}},
    ]


@pytest.mark.parametrize(("output", "parse"), [("json", json.loads), ("yaml", yaml.safe_load)])
def test_a_snapshot_has_all_that_is_read_and_nothing_private(
    output, parse, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(writing, "_BATCH_OBJECTS", 2)
    objects = [*sample(), *with_secrets(), config_map(Stored(BACKOFFS, JOURNAL).data())]
    original = read(tmp_path, json.dumps(as_list(objects))).state
    now = "--now=2026-12-01T12:00:00Z"
    assert restow(["snapshot", f"--snapshot={tmp_path / 'dump'}", now, "-o", output]) == 0
    written = capsys.readouterr().out

    assert PRIVATE not in written
    assert (parse(written)["apiVersion"], parse(written)["kind"]) == ("v1", "List")
    again = read(tmp_path, written)
    assert again.state.pod("shop", "not-understood").problem
    assert contents(again.state) == contents(original)
    assert again.state.unread == original.unread
    assert (again.taken_at, stored_of(again.state).backoffs) == (b.NOW, BACKOFFS)
    assert journal_of(again.state) == JOURNAL


def test_a_failure_prints_no_half_of_a_snapshot(tmp_path, capsys):
    (tmp_path / "cut").write_text(json.dumps(as_list(sample()))[:-50])
    assert restow(["snapshot", f"--snapshot={tmp_path / 'cut'}"]) == 1
    assert capsys.readouterr().out == ""
