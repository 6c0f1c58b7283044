"""The chart's dashboard and alert rules, in a real Prometheus that scrapes a real process."""

import json
import re

import urllib3
import yaml

from tests.deploy.helm import CHART
from tests.process.launch import stage_workloads, start, write_policy
from tests.support import builders as build
from tests.support.processes import Child, free_port
from tests.support.programs import program


def start_prometheus(directory, port, target_port, rules):
    job = {
        "job_name": "descheduler",
        "scheme": "https",
        "tls_config": {"insecure_skip_verify": True},
        "static_configs": [{"targets": [f"127.0.0.1:{target_port}"]}],
    }
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "scrape_configs": [job],
        "rule_files": [str(rules)],
    }
    (directory / "prometheus.yaml").write_text(json.dumps(config))
    return Child(
        [
            program("prometheus"),
            f"--config.file={directory / 'prometheus.yaml'}",
            f"--storage.tsdb.path={directory / 'data'}",
            f"--web.listen-address=127.0.0.1:{port}",
        ]
    )


def test_every_panel_has_data_and_only_the_right_alert_rises(cluster, tmp_path):
    stage_workloads(cluster, 1)
    cluster.stage(build.workload("stuck", "old", nodeSelector={"kubernetes.io/hostname": "old"}))
    rules, port = CHART / "files" / "alerts.yaml", free_port()
    panels = json.loads((CHART / "files" / "dashboard.json").read_text())["panels"]
    policy = write_policy(tmp_path / "policy.yaml")

    def query(expression):
        expression = re.sub(r"\$__\w+", "5m", expression).replace("$job", "descheduler")
        url = f"http://127.0.0.1:{port}/api/v1/query"
        answer = urllib3.request("GET", url, fields={"query": expression}).json()
        assert answer["status"] == "success", answer
        return answer["data"]["result"]

    with (
        start(cluster.kubeconfig, policy, "--descheduling-interval=500ms") as child,
        start_prometheus(tmp_path, port, child.port, rules) as prometheus,
    ):
        prometheus.wait_for_output("Server is ready to receive web requests")
        for expression in (target["expr"] for panel in panels for target in panel["targets"]):
            prometheus.wait_until(lambda asked=expression: query(asked), expression)
        for rule in yaml.safe_load(rules.read_text())["groups"][0]["rules"]:
            for name in re.findall(r"(?:restow|descheduler)_\w+", rule["expr"]):
                assert query(name), f"{rule['alert']} reads {name}, which is not served"
        # A scrape before the process took the lead may have left an alert pending for a moment.
        prometheus.wait_until(lambda: not query("ALERTS"), "no alert")

        policy.write_text("profiles: [")
        alerts = prometheus.wait_until(lambda: query("ALERTS"), "an alert")
        assert [alert["metric"]["alertname"] for alert in alerts] == ["RestowPolicyBroken"]
