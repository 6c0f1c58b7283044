"""`restow.api`, and the examples of its reference page."""

import dataclasses
import json
import re
from pathlib import Path

import pytest

from restow import api
from tests.checks.refused import SOUND

PAGE = Path(__file__).parents[2] / "docs/reference/python.md"


@pytest.fixture
def demo(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli.run("demo --save .")
    (tmp_path / "change.yaml").write_text(SOUND)
    return api.Cluster.from_snapshot(tmp_path / "cluster.json")


def test_the_reference_pages_examples_run(demo, capsys):
    part = PAGE.read_text().partition("## `restow.plugins`")[0]
    exec("\n".join(re.findall(r"```python\n(.*?)```", part, re.DOTALL)), {})
    *moves, error = capsys.readouterr().out.splitlines()
    assert moves == [f"{it.pod} {it.booked_on}" for it in demo.plan("policy.yaml").evictions]
    assert "node-a3" in error


def assert_alike(result, document):
    """Every field of the JSON is in the result, with the same value."""
    if dataclasses.is_dataclass(result):
        for key in document.keys() - {"apiVersion", "kind"}:
            name = re.sub("([A-Z])", r"_\1", key).lower()
            assert hasattr(result, name), f"add {name} to {type(result).__name__} in api.py"
            assert_alike(getattr(result, name), document[key])
    elif isinstance(document, list):
        assert isinstance(result, tuple)
        for pair in zip(result, document, strict=True):
            assert_alike(*pair)
    else:
        assert result == document


def test_results_are_the_commands_json_and_no_question_changes_the_cluster(cli, demo, capsys):
    policy = "--policy-config-file policy.yaml"
    results = {
        "simulate --drain node-a2 --apply change.yaml": demo.simulate(
            drain="node-a2", apply="change.yaml"
        ),
        "simulate --lose-each zone": demo.simulate(lose_each="zone"),
        "check --apply change.yaml": demo.check(apply=["change.yaml"]),
        "check -n shop": demo.check(namespace="shop"),
        f"plan {policy}": demo.plan("policy.yaml"),
        "plan --consolidate": demo.plan(consolidate=True),
        f"explain shop/db-0 {policy}": demo.explain("shop/db-0", "policy.yaml"),
    }
    assert capsys.readouterr() == ("", "")
    for words, result in results.items():
        assert_alike(result, json.loads(cli.run(f"{words} --snapshot cluster.json -o json")))
        with pytest.raises(dataclasses.FrozenInstanceError):
            result.as_of = ""


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (lambda _: api.Cluster.from_snapshot("gone.json"), "no such file"),
        (lambda _: api.Cluster.from_kubeconfig("gone.yaml"), "gone.yaml"),
        (lambda cluster: cluster.plan(), "needs a policy"),
        (lambda cluster: cluster.plan("change.yaml"), "change.yaml"),
        (lambda cluster: cluster.explain("db-0"), "NAMESPACE/POD"),
        (lambda cluster: cluster.simulate(taint={"node-a1": "old"}), "must end in a colon"),
        (lambda cluster: cluster.check(apply=[]), "names no file"),
    ],
)
def test_bad_input_raises_one_kind_of_error(demo, ask, words):
    with pytest.raises(api.Error, match=words):
        ask(demo)
