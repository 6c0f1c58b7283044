import io
import json

import pytest

from restow._cli.main import restow
from tests.policy.policies import BODY, EVERYTHING, PLAIN, converted, load, table, with_plugin
from tests.policy.test_envelopes import VALUES
from tests.policy.test_v1alpha1 import OLD_EVERYTHING

MISSPELT = PLAIN + "metricsProvider: []\n"
PACKING = with_plugin("HighNodeUtilization", "{thresholds: {cpu: 20}}")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(command, text, *options):
        (tmp_path / "p.yaml").write_text(text)
        return restow([command, "p.yaml", *options]), *capsys.readouterr()

    return run


def test_validate_names_what_a_valid_policy_enables(run):
    assert run("validate", PLAIN) == (0, "The policy is valid. It enables PodLifeTime.\n", "")


def test_a_dropped_key_fails_validate_but_only_warns_convert(run):
    message = "p.yaml:12: metricsProvider: unknown key, ignored; did you mean metricsProviders?\n"
    assert run("validate", MISSPELT) == (1, "", f"error: {message}")
    status, out, err = run("convert", MISSPELT)
    assert (status, load(out), err) == (0, load(PLAIN), f"warning: {message}")


def test_convert_warns_of_a_lost_restraint_that_other_commands_refuse(run):
    status, out, err = run("convert", PLAIN + "maxNoOfPodToEvictTotal: 5\n")
    assert (status, load(out)) == (0, load(PLAIN))
    assert "could evict pods that it is meant to keep" in err


@pytest.mark.parametrize("limit", ["maxNodes: 1", "minNodes: 5", "survive: zone", "maxMoves: 1"])
def test_a_strategy_s_own_limit_is_a_restraint_too(run, limit):
    assert "could evict pods that it is meant to keep" in run("convert", f"{PLAIN}{limit}\n")[2]


def test_advice_does_not_fail_validate(run):
    status, _, err = run("validate", BODY)
    assert (status, err[:18]) == (0, "warning: p.yaml:1:")


@pytest.mark.parametrize(
    ("text", "line", "key"),
    [(MISSPELT, 12, "metricsProvider"), ("a: [", 2, ""), ("", None, "")],
)
def test_validate_as_json_is_one_document(run, text, line, key):
    status, out, err = run("validate", text, "-o", "json")
    report = json.loads(out)
    (problem,) = report["problems"]
    assert (status, err, report["kind"], report["valid"]) == (1, "", "Validation", False)
    assert (problem["severity"], problem["line"], problem["key"]) == ("error", line, key)


def test_convert_prints_nothing_of_an_invalid_policy(run):
    status, out, err = run("convert", PLAIN.replace("600", "soon"))
    assert (status, out, err[:16]) == (1, "", "error: p.yaml:8:")


@pytest.mark.parametrize("command", ["validate", "convert"])
def test_a_missing_file_is_bad_input(command, tmp_path, capsys):
    assert restow([command, str(tmp_path / "none.yaml")]) == 1
    assert "no such file" in capsys.readouterr().err


def test_a_policy_can_come_from_standard_input(monkeypatch, capsys):
    monkeypatch.setattr(
        "sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(VALUES.encode())))
    )
    assert restow(["convert", "-"]) == 0
    assert load(capsys.readouterr().out) == load(PLAIN)


@pytest.mark.parametrize("output", ["yaml", "json"])
@pytest.mark.parametrize("text", [EVERYTHING, OLD_EVERYTHING, BODY], ids=["new", "old", "fragment"])
def test_converting_twice_changes_nothing(run, text, output):
    _, once, _ = run("convert", text, "-o", output)
    assert converted(once)["apiVersion"] == "descheduler/v1alpha2"
    assert run("convert", once, "-o", output) == (0, once, "")


def test_convert_loses_nothing_and_quotes_what_go_would_misread(run):
    _, out, _ = run("convert", EVERYTHING)
    assert load(out) == load(EVERYTHING)
    assert '- "y"' in out


def scheduler(strategy):
    config = {"name": "NodeResourcesFit", "args": {"scoringStrategy": strategy}}
    header = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    return json.dumps(header | {"profiles": [{"pluginConfig": [config]}]})


def ratio(empty, full):
    shape = [{"utilization": 0, "score": empty}, {"utilization": 100, "score": full}]
    return {"type": "RequestedToCapacityRatio", "requestedToCapacityRatio": {"shape": shape}}


SCHEDULERS = {
    "LeastAllocated spreads": ({"type": "LeastAllocated"}, 1),
    "MostAllocated packs": ({"type": "MostAllocated"}, 0),
    "a rising ratio packs": (ratio(0, 10), 0),
    "a falling ratio spreads": (ratio(10, 0), 1),
}


@pytest.mark.parametrize(("strategy", "expected"), **table(SCHEDULERS))
def test_packing_needs_a_scheduler_that_packs(run, tmp_path, strategy, expected):
    (tmp_path / "s.json").write_text(scheduler(strategy))
    status, _, err = run("validate", PACKING, "--scheduler-config", "s.json")
    assert (status, "p.yaml:6: HighNodeUtilization: packs" in err) == (expected, bool(expected))


def test_packing_under_an_unknown_scheduler_is_only_a_warning(run):
    status, _, err = run("validate", PACKING)
    assert (status, "--scheduler-config" in err) == (0, True)


def test_a_faulty_scheduler_file_hides_no_problem_of_the_policy(run, tmp_path):
    (tmp_path / "s.json").write_text(scheduler({"type": "Tightest"}))
    status, _, err = run("validate", PACKING + "profile: []\n", "--scheduler-config", "s.json")
    assert (status, "did you mean profiles?" in err, "s.json:1: " in err) == (1, True, True)
