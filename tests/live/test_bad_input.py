"""Bad input gets one message that names the cause, exit status 1, and no eviction."""

import json
import socket

import pytest

from tests.support.access import UPSTREAM_RULES, without, write_kubeconfig
from tests.support.builders import node, spread, workload
from tests.support.commands import run_restow
from tests.support.plans import policy_document
from tests.support.runs import policy_flag, run_once

TAINTS = "RemovePodsViolatingNodeTaints"
POLICY = policy_document({TAINTS: {}})
COMMANDS = {"run": ["run", "--secure-port=0"], "plan": ["plan"]}


@pytest.fixture
def drifted(cluster):
    """A cluster in which a run that got as far as evicting would evict."""
    cluster.stage(node("old", taints=["retired:NoSchedule"]), node("new"), workload("web", "old"))
    return cluster


def refusal(cluster, command, *flags):
    """The message of a command that must fail."""
    result = run_restow(*COMMANDS[command], *flags, status=1)
    assert result.stdout == ""
    assert cluster.evicted() == []
    assert cluster.placement() == {"shop/web-0": "old"}
    # Log lines that only inform may come before it.
    lines = [line for line in result.stderr.splitlines() if not line.startswith("I")]
    assert len(lines) == 1, result.stderr
    return lines[0]


def refusal_of(cluster, command, kubeconfig):
    return refusal(cluster, command, policy_flag(cluster, POLICY), f"--kubeconfig={kubeconfig}")


BAD_POLICIES = {
    "missing": (None, "policy.yaml"),
    "not YAML": ("profiles: [\n", "policy.yaml:"),
    "a wrong type": (json.dumps(POLICY | {"maxNoOfPodsToEvictTotal": "few"}), "maxNoOfPods"),
    "an unknown argument": (json.dumps(policy_document({TAINTS: {"taints": []}})), "taints"),
}


@pytest.mark.parametrize(("text", "named"), BAD_POLICIES.values(), ids=list(BAD_POLICIES))
def test_an_invalid_policy(drifted, tmp_path, text, named):
    path = tmp_path / "policy.yaml"
    if text:
        path.write_text(text)
    flags = [f"--policy-config-file={path}", f"--kubeconfig={drifted.kubeconfig}"]
    assert named in refusal(drifted, "run", *flags)


def test_an_invalid_snapshot(drifted, tmp_path):
    path = tmp_path / "dump.json"
    path.write_text(drifted.kubectl("get", "nodes,pods", "-A", "-o", "json")[:-200])
    flags = [policy_flag(drifted, POLICY), f"--snapshot={path}"]
    assert "dump.json" in refusal(drifted, "plan", *flags)


BAD_KUBECONFIGS = {
    "missing": (lambda text: None, "kubeconfig.yaml"),
    "not YAML": (lambda text: "clusters: [\n", "kubeconfig.yaml"),
    "an unknown context": (lambda text: text.replace('t": "test"', 't": "gone"'), "gone"),
    "a missing CA": (lambda text: text.replace("apiserver.crt", "gone.crt"), "gone.crt"),
    "a wrong token": (lambda text: text.replace('"token": "', '"token": "x'), "credentials"),
}


@pytest.mark.parametrize(("spoil", "named"), BAD_KUBECONFIGS.values(), ids=list(BAD_KUBECONFIGS))
def test_an_invalid_kubeconfig(drifted, tmp_path, spoil, named):
    path = tmp_path / "kubeconfig.yaml"
    if text := spoil(drifted.kubeconfig.read_text()):
        path.write_text(text)
    assert named in refusal_of(drifted, "run", path)


@pytest.mark.parametrize("command", COMMANDS)
def test_an_unreachable_server(drifted, tmp_path, command):
    # Bound and not listening: the port is ours, and refuses connections.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = f"https://127.0.0.1:{closed.getsockname()[1]}"
        path = write_kubeconfig(tmp_path / "config", server, drifted.apiserver.ca_file, "token")
        message = refusal_of(drifted, command, path)
    assert server in message
    assert "refused" in message


@pytest.mark.parametrize("resource", ["nodes", "pods", "pods/eviction"])
def test_a_missing_permission(drifted, resource):
    kubeconfig = drifted.kubeconfig_allowing(without(UPSTREAM_RULES, resource))
    message = refusal_of(drifted, "run", kubeconfig)
    assert "no permission" in message
    assert resource in message


def test_a_pod_that_the_model_cannot_understand_is_held_and_the_cycle_goes_on(drifted):
    drifted.stage(workload("odd", "old")[0])
    odd = drifted.api.get("Pod", "odd-0", "shop")
    del odd["metadata"]["resourceVersion"]
    # An operator from some later Kubernetes, which validation would refuse today.
    selector = {"matchExpressions": [{"key": "app", "operator": "Resembles", "values": ["web"]}]}
    odd["spec"]["topologySpreadConstraints"] = [spread("odd", labelSelector=selector)]
    drifted.etcd.put([odd])

    log = run_once(drifted, POLICY)

    assert drifted.evicted() == ["shop/web-0"]
    [warning] = [line for line in log.splitlines() if line.startswith("W")]
    assert "shop/odd-0" in warning
    assert "Resembles" in warning
