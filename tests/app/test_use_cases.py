"""The use cases, called as a program would call them: values come back, and nothing is printed."""

import pytest

from restow._app import Feedback, Sources
from restow._app.demo import demo
from restow._app.explain import explain
from restow._app.inputs import load_inputs
from restow._app.nodes import nodes
from restow._app.plan import plan
from restow._app.simulate import simulate
from restow._app.status import Subject, history, status
from restow._base.errors import RestowError
from restow._simulation.scenario import Scenario
from tests.support.builders import flatten, node, workload

SILENT = Feedback()


@pytest.fixture
def sources(tmp_path):
    demo("drift", tmp_path)
    return Sources((str(tmp_path / "cluster.json"),), policy_file=str(tmp_path / "policy.yaml"))


def test_one_reading_answers_many_questions_in_silence(sources, capsys):
    inputs = load_inputs(sources, SILENT)
    moves = plan(inputs, SILENT).plan.moves
    assert moves
    pod = moves[0].pod
    assert (
        explain(inputs, Subject(pod.namespace, "", pod.name), SILENT).verdict.decision == moves[0]
    )
    assert len(explain(inputs, Subject("shop", "deploy", "web"), SILENT).pods) == 6
    losses = simulate(inputs, Scenario(), SILENT, lose_each="zone").losses
    assert (next(iter(losses)), len(losses)) == ("eu-1a", 3)
    assert len(nodes(inputs, SILENT).nodes) == 6
    assert not list(status(inputs).attention())
    assert history(sources, Subject(), None, SILENT) == []
    assert plan(inputs, SILENT).plan.moves == moves
    assert capsys.readouterr() == ("", "")


def test_a_warning_goes_to_the_caller(cli, capsys):
    objects = list(flatten([node("n1"), workload("web", "n2")]))
    dump, heard = cli.file("dump.json", {"apiVersion": "v1", "kind": "List", "items": objects}), []
    inputs = load_inputs(Sources((dump,)), Feedback(warn=heard.append))
    assert heard == ["the dump lacks nodes that its pods run on: n2"]
    assert capsys.readouterr() == ("", "")
    with pytest.raises(RestowError, match="needs a policy"):
        plan(inputs, SILENT)


@pytest.mark.parametrize("command", ["plan", "simulate", "drain n1 --dry-run"])
def test_the_booked_nodes_overfill_nothing(cli, command):
    objects = [node("n1", taints=["old:NoSchedule"]), node("n2", cpu="1"), node("n3", cpu="1")]
    objects += [workload(name, "n1", cpu="1") for name in ("a", "b")]
    rule = "RemovePodsViolatingNodeTaints"
    profile = {"name": "default", "pluginConfig": [{"name": rule}]}
    profile["plugins"] = {"deschedule": {"enabled": [rule]}}
    policy = {"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy"}
    policy["profiles"] = [profile]
    result = cli.json(command, objects, None if "drain" in command else policy)
    assert sorted(each["bookedOn"] for each in result["evictions"]) == ["n2", "n3"]
