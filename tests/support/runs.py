"""One cycle of `restow run` against the test control plane."""

import json
import re

from tests.support.commands import run_restow


def with_probation(document, probation="0s"):
    """A live run would wait for minutes, so it gets this probation unless the policy has one."""
    return document | {"restow": {"probation": probation} | (document.get("restow") or {})}


def policy_flag(cluster, document):
    path = cluster.directory / "policy.json"
    path.write_text(json.dumps(with_probation(document)))
    return f"--policy-config-file={path}"


def run_once(cluster, document, *flags, kubeconfig=None, **options):
    """Returns the log."""
    connection = [f"--kubeconfig={kubeconfig or cluster.kubeconfig}", "--secure-port=0"]
    return run_restow("run", policy_flag(cluster, document), *connection, *flags, **options).stderr


def logged_pods(log, message):
    """The pods of the log lines that have exactly this message."""
    return re.findall(rf'\] "{re.escape(message)}".*? pod="([^"]+)"', log)
