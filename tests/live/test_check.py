"""`restow check` beside a real API server: what it refuses, a team's role, and a real stall."""

import json

import pytest
import yaml

from restow._manifests.fields import fields_of
from tests.checks.refused import EDITS, SOUND
from tests.checks.scenes import APART, as_written, budget, found, nodes, written
from tests.support.access import rule
from tests.support.api import ApiError
from tests.support.builders import NAMESPACE, manifest, pod
from tests.support.commands import run, run_restow
from tests.support.programs import program
from tests.support.waiting import eventually
from tests.support.workloads import deployment

LATER_FIELDS = {"workloadRef", "schedulingGroup", "bindMountOptions"}


def check(kubeconfig, *flags, **options):
    result = run_restow("check", "--kubeconfig", kubeconfig, "-o", "json", *flags, **options)
    return json.loads(result.stdout)


def wait_for_a_refused_pod(cluster):
    eventually(
        lambda: [it for it in cluster.pods() if "Unschedulable" in str(it["status"])],
        "the scheduler to refuse a pod",
    )


def test_the_server_refuses_what_restow_refuses(cluster):
    cluster.stage(manifest("Namespace", NAMESPACE))

    def create(text):
        for each in yaml.safe_load_all(text):
            plural = "deployments" if "replica" in str(each) else "poddisruptionbudgets"
            path = f"/apis/{each['apiVersion']}/namespaces/{NAMESPACE}/{plural}"
            cluster.api.request("POST", path, each, dryRun="All", fieldValidation="Strict")

    create(SOUND)
    for old, new, *_ in EDITS:
        with pytest.raises(ApiError, match=r"^4"):
            create(SOUND.replace(old, new))


def test_every_field_that_the_server_knows_is_accepted(cluster):
    def compare(ours, schema):
        while reference := schema.get("$ref") or schema.get("allOf") or schema.get("items"):
            is_name = isinstance(reference, str)
            schema = schemas[reference.rpartition("/")[2]] if is_name else reference
            schema = schema[0] if isinstance(schema, list) else schema
        if known := fields_of(ours.strip("[]")):
            assert known.keys() - LATER_FIELDS == schema["properties"].keys(), ours
            for name in known.keys() - LATER_FIELDS:
                compare(known[name].type, schema["properties"][name])

    for group, kinds in {
        "apps": "Deployment StatefulSet DaemonSet ReplicaSet",
        "batch": "Job",
        "policy": "PodDisruptionBudget",
    }.items():
        schemas = cluster.api.request("GET", f"/openapi/v3/apis/{group}/v1")["components"][
            "schemas"
        ]
        for kind in kinds.split():
            compare(kind, schemas[f"io.k8s.api.{group}.v1.{kind}"])


def test_a_rollout_stalls_as_foretold_and_is_then_found(cluster):
    cluster.stage(nodes(2), deployment("web", "n1 n2", affinity=APART))
    change = json.dumps(written(affinity=APART, image="app:2"))
    report = check(cluster.kubeconfig, "--apply=-", "--fail-on=error", stdin=change, status=3)
    assert found(report) == ["RolloutWouldStall web"]
    assert cluster.apiserver.writes() == []

    cluster.api.patch("Deployment", "web", json.loads(change), NAMESPACE)
    wait_for_a_refused_pod(cluster)
    [finding] = check(cluster.kubeconfig, "-n", NAMESPACE)["findings"]
    assert finding["message"] == report["findings"][0]["message"]


TERSE_POD = """
serviceAccount: web
hostNetwork: false
nodeSelector: {}
tolerations: []
initContainers: [{name: first, image: "example.com:5000/tool", securityContext: {}}]
containers:
- name: app
  image: example.com/app:1
  ports: [{containerPort: 80}]
  resources: {requests: {cpu: 0.1, memory: 1024Mi}, limits: {}}
  livenessProbe: {httpGet: {port: 80}, initialDelaySeconds: 0}
  readinessProbe: {grpc: {port: 81}}
  volumeMounts: [{name: config, mountPath: /config, readOnly: false}]
  env:
  - {name: EMPTY, value: ""}
  - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
  - {name: CPU, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
volumes:
- {name: config, configMap: {name: web}}
- {name: host, hostPath: {path: /tmp}}
- {name: scratch, emptyDir: {sizeLimit: 0.5Gi}}
- {name: token, projected: {sources: [{serviceAccountToken: {path: token}}]}}
"""


def test_the_servers_defaults_are_no_change_to_a_template_but_env_is(cluster):
    cluster.stage(nodes(1), manifest("Namespace", NAMESPACE))
    change = written()
    change["spec"]["template"]["spec"] = spec = yaml.safe_load(TERSE_POD)
    cluster.api.create({"kind": "ServiceAccount", "metadata": change["metadata"]})
    live = json.loads(json.dumps(change))
    restarted = {"kubectl.kubernetes.io/restartedAt": "2026-12-01T12:00:00Z"}
    live["spec"]["template"]["metadata"]["annotations"] = restarted
    cluster.api.create(live)
    eventually(cluster.pods, "the Deployment's pod")
    for is_new in (False, True):
        report = check(cluster.kubeconfig, "--apply=-", stdin=json.dumps(change))
        assert [each["newTemplate"] for each in report["rollouts"]] == [is_new]
        spec["containers"][0]["env"].pop()


def test_a_teams_own_role_is_told_what_was_not_judged(cluster):
    cluster.stage(nodes(), deployment("web", "n1 n1"), pod("big", cpu="9"), budget(minAvailable=2))
    rules = [rule("", "pods"), rule("apps", "deployments replicasets")]
    rules.append(rule("policy", "poddisruptionbudgets"))
    meta = {"name": "team", "namespace": NAMESPACE}
    cluster.api.create({"kind": "ServiceAccount", "metadata": meta})
    cluster.api.create({"kind": "Role", "metadata": meta, "rules": rules})
    binding = {
        "roleRef": {"kind": "Role", "name": "team"},
        "subjects": [{"kind": "ServiceAccount", **meta}],
    }
    cluster.api.create({"kind": "RoleBinding", "metadata": meta, **binding})
    kubeconfig = cluster.kubeconfig_of("team", NAMESPACE)
    asking = [program("kubectl"), f"--kubeconfig={kubeconfig}", "get", "pods", "-n", NAMESPACE]
    eventually(lambda: run(asking).returncode == 0, "the role to take effect")
    wait_for_a_refused_pod(cluster)

    report = check(kubeconfig, "-n", NAMESPACE, "-n", "pay")
    assert found(report) == ["PodWaits big", "BudgetAllowsNothing web", "OneNodeTakesItDown web"]
    fit, other, unread = report["notJudged"]
    assert fit.endswith("the role may list pods only in shop")
    assert ("anything in pay" in other, "resourcequotas" in unread) == (True, True)
    harmless = json.dumps(as_written(budget(maxUnavailable=1)))
    assert found(check(kubeconfig, "--apply=-", "--fail-on=error", stdin=harmless, status=3)) == []
    assert "with -n" in run_restow("check", "--kubeconfig", kubeconfig, status=1).stderr
