"""The reading commands and the usage plugin, on dumps that hold metrics."""

import json
import sys

import pytest
import yaml

from restow._base.clock import format_time
from restow._base.errors import RestowError
from restow._cli.main import restow
from tests.support.builders import NOW, flatten, node, pod, workload
from tests.support.commands import run
from tests.support.plans import policy_document
from tests.usage.scenes import (
    GIB,
    dump,
    hot,
    load_aware,
    machine,
    node_metrics,
    reserving,
    usage_configuration,
    usage_scheduler,
)

SCENE = [hot(2700, 900), machine("n2", 200), reserving("n2")]
STEERED = policy_document(load_aware(), steerByTaint=True)


@pytest.fixture
def command(tmp_path, capsys):
    def output(*words, on, form="json", **files):
        path = dump(tmp_path, on) if isinstance(on, list) else on
        flags = ["--snapshot", str(path), "--now", format_time(NOW), "-o", form]
        for name, document in files.items():
            (tmp_path / name).write_text(json.dumps(document))
            flags += [f"--{name.replace('_', '-')}", str(tmp_path / name)]
        assert restow([*words, *flags]) == 0
        text = capsys.readouterr().out
        return json.loads(text) if form == "json" else text

    return output


def test_yaml_and_a_snapshot_give_the_plan_of_the_json_dump(command, tmp_path):
    expected = command("plan", on=SCENE, policy_config_file=STEERED)
    assert [each["pod"] for each in expected["evictions"]] == ["shop/b-0"]
    (tmp_path / "a.yaml").write_text(yaml.safe_dump_all(flatten(SCENE)))
    (tmp_path / "b.yaml").write_text(command("snapshot", on=SCENE, form="yaml"))
    for name in ("a.yaml", "b.yaml"):
        found = command("plan", on=tmp_path / name, policy_config_file=STEERED)
        assert found["evictions"] == expected["evictions"]


@pytest.mark.parametrize("form", ["table", "html"])
def test_a_plan_with_an_unknown_node_can_be_drawn(command, form):
    bounds = {"thresholds": {"cpu": 30, "pods": 120}, "targetThresholds": {"cpu": 70, "pods": 200}}
    document = policy_document(load_aware(**bounds), steerByTaint=True)
    text = command(
        "plan", on=[SCENE, node("n3", cordoned=True)], form=form, policy_config_file=document
    )
    assert "n3 has no metrics" in text
    assert form == "html" or "cpu 30-70%, pods 120-200" in text


def test_nodes_shows_real_use_where_it_is_known(command):
    report = command("nodes", on=[SCENE, node("n3")])
    assert [each["resources"]["cpu"]["used"] for each in report["nodes"]] == [3600, 200, None]
    assert report["nodes"][0]["resources"]["memory"]["used"] == GIB


def test_an_old_dump_is_given_the_clock_that_it_needs(tmp_path, capsys):
    words = ["nodes", "--snapshot", str(dump(tmp_path, SCENE)), "--now"]
    assert restow([*words, format_time(NOW + 3600)]) == 0
    assert f"give --now {format_time(NOW - 10)}" in capsys.readouterr().err
    assert restow([*words, format_time(NOW - 10)]) == 0
    assert not capsys.readouterr().err


def test_a_simulated_node_is_idle(command):
    adding = ("simulate", "--add-nodes", "1", "--like", "n2")
    result = command(
        *adding,
        on=[hot(2700, 900), machine("n2", 2000), reserving("n2")],
        policy_config_file=STEERED,
    )
    assert [each["landing"][0]["node"] for each in result["evictions"]] == ["new-1"]


def test_each_loss_starts_from_the_same_load(command):
    adding = ("simulate", "--add-nodes", "2", "--like", "n2")
    scene = [hot(2700, 900), machine("n2", 2000), reserving("n2")]
    given = {"on": scene, "policy_config_file": STEERED}
    losses = command(*adding, "--lose-each", "node", **given)["losses"]
    alone = [command(*adding, "--lose-node", each["lost"], **given) for each in losses]
    assert [each["summary"] for each in losses] == [each["summary"] for each in alone]
    assert any(each["summary"]["moves"] for each in losses)


def test_a_plan_without_load_imports_no_network_code(tmp_path):
    (tmp_path / "policy.json").write_text(json.dumps(STEERED))
    words = ["plan", "--snapshot", dump(tmp_path, SCENE), "--policy-config-file", "policy.json"]
    result = run([sys.executable, "-X", "importtime", "-m", "restow", *words], cwd=tmp_path)
    assert "restow._cluster.load" in result.stderr
    assert "urllib3" not in result.stderr
    assert result.stderr.count("restow._usage.") == result.stderr.count("restow._usage.estimate")


class TestUsagePlugin:
    NODES = (
        machine("at-the-limit", 3200, 4 * GIB),
        machine("both", 3600, 15 * GIB),
        machine("cool", 400, 8 * GIB),
        machine("memory", 0, 13 * GIB),
        node("stale"),
        node_metrics("stale", 4000, at=NOW - 400),
    )

    def explained(self, command, **args):
        scene, configuration = [self.NODES, pod("new")], usage_configuration(**args)
        found = command("explain", "shop/new", on=scene, scheduler_config=configuration)
        return {it["node"]: it["scores"].get("usage", it["reasons"]) for it in found["nodes"]}

    def test_defaults(self, command):
        assert self.explained(command) == {
            "at-the-limit": 237,
            "both": ["the CPU load of the node exceeds the upper limit."],
            "cool": 350,
            "memory": ["the memory load of the node exceeds the upper limit."],
            "stale": 0,
        }

    def test_arguments(self, command):
        weights = {"usage.weight": 2, "cpu.weight": 3, "memory.weight": 1}
        found = self.explained(command, thresholds={"cpu": 95, "mem": 85}, **weights)
        assert found["cool"] == 160
        assert found["both"] == ["the memory load of the node exceeds the upper limit."]
        assert self.explained(command, enablePredicate=False)["both"] == 40

    def test_a_burst_does_not_fill_one_cool_node(self, command):
        burst = workload("web", ["old"] * 8, kind="Rollout", cpu=None)
        scene = [node("old"), machine("n1", 0), machine("n2", 1000), burst]
        configuration = usage_configuration()
        configuration["profiles"][0]["plugins"]["score"] = {
            "disabled": [{"name": "*"}],
            "enabled": [{"name": "usage"}],
        }
        result = command("simulate", "--remove", "old", on=scene, scheduler_config=configuration)
        nodes = [each["landing"][0]["node"] for each in result["displaced"]]
        assert (nodes.count("n1"), nodes.count("n2")) == (6, 2)

    def test_without_data_a_plan_says_so(self, command):
        files = {"policy_config_file": STEERED, "scheduler_config": usage_configuration()}
        result = command("plan", on=[node("n1"), node("n2")], **files)
        assert any("usage plugin" in each["message"] for each in result["warnings"])

    @pytest.mark.parametrize(
        ("args", "words"),
        [
            ({"thresholds": {"cpu": 101}}, "thresholds.cpu"),
            ({"usage.weight": -1}, "usage.weight"),
            ({"metrics": {"type": "elasticsearch"}}, "metrics.type"),
            ({"metrics": {"interval": "30"}}, "has no unit"),
            ({"metrics": {"address": "http://a"}}, "only with type: prometheus"),
        ],
    )
    def test_wrong_arguments(self, args, words):
        with pytest.raises(RestowError, match=words):
            usage_scheduler(**args)

    @pytest.mark.parametrize(
        "spelling", [{"tls": {"insecureSkipVerify": True}}, {"tls.insecureSkipVerify": "true"}]
    )
    def test_volcanos_metrics_block(self, spelling):
        block = {"type": "prometheus", "address": "https://a", "interval": "1m", **spelling}
        ((source, seconds),) = usage_scheduler(metrics=block).load_sources().items()
        assert (source.verifies_tls, source.window, seconds) == (False, 600, 60)
