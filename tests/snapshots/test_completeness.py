"""Dumps that would give a false all-clear, and shapes of input that could leak into a snapshot."""

import copy
import json
from pathlib import Path

import pytest

from restow._base.errors import RestowError
from restow._snapshots.reading import read_snapshots
from tests.snapshots.dumps import as_list, contents, read, sample, to_yaml
from tests.support import builders as b
from tests.support.workloads import deployment

NO_POLICY = {"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy"}
NEED_EVERY_POD = {
    "consolidate": ("plan --consolidate", None),
    "simulate": ("simulate --drain n1", None),
    "a drain's rehearsal": ("drain n1 --dry-run", None),
    "a gate": ("plan --fail-on pending", NO_POLICY),
}


def lacking(missing, kind="ReplicaSet"):
    """Twenty pods, of which their controller counts so many more."""
    objects = list(
        b.flatten([b.node("n1"), b.node("n2"), b.workload("web", ["n2"] * 20, cpu="1m")])
    )
    owner = next(each for each in objects if each["kind"] == "ReplicaSet")
    owner["status"] = {"readyReplicas": 20 + missing * (kind == "ReplicaSet")}
    meta = {"name": "logs", "namespace": "kube-system", "uid": "logs"}
    daemons = {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": meta}
    return [*objects, daemons | {"status": {"numberReady": missing * (kind == "DaemonSet")}}]


def one_namespace():
    nodes = [b.node("n1"), b.node("n2")]
    for each in nodes:
        each["status"]["nodeInfo"] = {"kubeletVersion": "v1.34.3"}
    return [nodes, b.workload("web", "n1")]


@pytest.mark.parametrize(("words", "policy"), NEED_EVERY_POD.values(), ids=list(NEED_EVERY_POD))
def test_an_incomplete_dump_is_refused_where_every_pod_counts(cli, words, policy):
    assert "it lacks 2 of the 22 Ready pods" in cli.run(words, lacking(2), policy, status=1)
    assert "it lacks 2 of the 22" in cli.run(words, lacking(2, "DaemonSet"), policy, status=1)
    assert "no pod of kube-system" in cli.run(words, one_namespace(), policy, status=1)
    cli.run(words, lacking(1), policy)
    cli.run(words, [one_namespace(), b.workload("dns", "n2", namespace="kube-system")], policy)


def test_other_commands_warn_of_it(cli):
    cli.run("plan", lacking(2), NO_POLICY)
    assert "the dump is incomplete" in cli.printed.err


def test_a_snapshot_of_an_incomplete_dump_stays_incomplete(cli, tmp_path):
    copied = cli.run("snapshot", one_namespace())
    assert "kube-system" in read(tmp_path, copied).state.incomplete
    as_if_live = json.loads(copied)
    del as_if_live["items"][0]["incomplete"]
    assert not read(tmp_path, json.dumps(as_if_live)).state.incomplete


@pytest.mark.parametrize("write", [json.dumps, to_yaml])
def test_a_manifest_among_the_dumps_is_refused(tmp_path, write):
    manifest = next(it for it in b.flatten(deployment("new", "n1")) if it["kind"] == "Deployment")
    manifest = json.loads(json.dumps(manifest | {"metadata": {"name": "new"}, "status": {}}))
    with pytest.raises(RestowError, match=r"dump1.*the Deployment new is a manifest.*--apply"):
        read(tmp_path, json.dumps(as_list(sample())), write(manifest))


@pytest.mark.parametrize(
    ("words", "policy"),
    [("simulate --drain n1", None), ("plan", NO_POLICY)],
    ids=["simulate", "plan"],
)
def test_a_pod_that_cannot_be_read_fails_a_gate(cli, words, policy):
    objects = [b.node("n1"), b.node("n2"), b.pod("crunch", "n1", cpu="lots")]
    cli.run(words, objects, policy)
    assert "failed on unreadable" in cli.run(
        f"{words} --fail-on pending", objects, policy, status=3
    )
    assert "shop/crunch" in cli.printed.err


def containers_in(value):
    """Each list or mapping inside a value, as its parent and its key there."""
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(member, dict | list):
            yield value, key
            yield from containers_in(member)


def test_no_shape_of_input_lets_unlisted_text_into_a_snapshot(cli):
    secret = {"env": [{"name": "PASSWORD", "value": "plum-kettle"}]}
    misshapen = []
    for each in {it["kind"]: it for it in sample() if it["kind"] != "Node"}.values():
        for index in range(len(list(containers_in(each)))):
            for wrong in (secret, [secret], [[secret]], "plum-kettle"):
                changed = copy.deepcopy(each)
                parent, key = list(containers_in(changed))[index]
                if key != "metadata":
                    parent[key] = wrong
                    misshapen.append(changed)
    assert len(misshapen) > 200
    saved = cli.run("snapshot", [b.node("n1"), misshapen])
    assert len(json.loads(saved)["items"]) > len(misshapen)
    assert "plum-kettle" not in saved


def test_the_closing_line_of_cluster_info_makes_no_difference(tmp_path):
    whole = json.dumps(as_list(sample()), indent=1)
    closed = read(tmp_path, f"{whole}\nCluster info dumped to standard output\n")
    assert contents(closed.state) == contents(read(tmp_path, whole).state)


@pytest.mark.parametrize(
    ("path", "is_needed"),
    [
        ("custom-resource-definitions.json", False),
        ("pods/shop.json", True),
        ("storage-classes.json", True),
    ],
)
def test_a_bundles_list_with_no_kind_is_passed_over_unless_it_is_needed(tmp_path, path, is_needed):
    (tmp_path / "pods").mkdir()
    Path(tmp_path, "all.json").write_text(json.dumps(as_list(sample())))
    Path(tmp_path, path).write_text('{"items": [{"metadata": {"name": "a"}}]}')
    if is_needed:
        with pytest.raises(RestowError, match="has no kind"):
            read_snapshots([tmp_path])
    else:
        assert read_snapshots([tmp_path]).passed_over == [str(tmp_path / path)]
