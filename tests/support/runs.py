"""One cycle of `restow run` against the test control plane."""

import json
import re

from tests.support.commands import run_restow


def policy_flag(cluster, document):
    path = cluster.directory / "policy.json"
    path.write_text(json.dumps(document))
    return f"--policy-config-file={path}"


def run_once(cluster, document, *flags, kubeconfig=None, **options):
    """Returns the log."""
    connection = [f"--kubeconfig={kubeconfig or cluster.kubeconfig}", "--secure-port=0"]
    return run_restow("run", policy_flag(cluster, document), *connection, *flags, **options).stderr


def logged_pods(log, message):
    """The pods of the log lines that have exactly this message."""
    return re.findall(rf'\] "{re.escape(message)}".*? pod="([^"]+)"', log)
