import json
import os
import re

import pytest
import yaml

from restow import __version__
from restow._cluster.kinds import KINDS
from restow._planning.planner import make_plan
from restow._policy.reading import parse_policy
from restow._scheduler_model.profiles import Schedulers
from restow._stored import config_map as stored
from restow._strategies import STRATEGIES
from tests.deploy.helm import (
    CHART,
    ROOT,
    WORKLOADS,
    HelmError,
    container,
    helm,
    one,
    pod_template,
    render,
)
from tests.planning.scenes import HIGH, RETIRING, load, nodes
from tests.support.builders import NOW, cluster, workload
from tests.support.commands import run, run_restow
from tests.support.plans import held, moved, plan
from tests.support.programs import program

ON = {"enabled": True}
CRON = "descheduling-interval-cron-expression"
NIGHTLY = {"kind": "Deployment", "cmdOptions": {CRON: "0 2 * * *"}}
EXTRAS = dict.fromkeys(
    ("service", "serviceMonitor", "podDisruptionBudget", "prometheusRule", "grafanaDashboard"), ON
)


def rights(objects, account="descheduler"):
    """{(namespace or None, "resource.group", name or None): verbs} of a service account."""
    found = {}
    for binding in objects:
        if any(subject["name"] == account for subject in binding.get("subjects", ())):
            role = one(objects, binding["roleRef"]["kind"], binding["roleRef"]["name"])
            for rule in role["rules"]:
                [group], [name] = rule["apiGroups"], rule.get("resourceNames", [None])
                for resource in rule["resources"]:
                    key = (
                        role["metadata"].get("namespace"),
                        f"{resource}.{group}".strip("."),
                        name,
                    )
                    found.setdefault(key, set()).update(rule["verbs"])
    return found


NEVER = {"restow": {"startFirst": "Never"}}


def added_rights(**values):
    """Return the rights beyond those of a policy that patches nothing."""
    before = rights(render(deschedulerPolicy=NEVER))
    after = rights(render(**{"deschedulerPolicy": NEVER} | values))
    added = {key: verbs - before.get(key, set()) for key, verbs in after.items()}
    return {key: verbs for key, verbs in added.items() if verbs}


@pytest.mark.parametrize("kind", WORKLOADS)
def test_helm_lints_it_and_every_object_is_labelled_as_upstreams(kind):
    values = {"kind": kind, "scheduler": ON, "leaderElection": ON, **EXTRAS}
    helm("lint", "--strict", CHART, values=values)
    names = {it["metadata"]["labels"]["app.kubernetes.io/name"] for it in render("x", **values)}
    assert names == {"descheduler"}


def test_the_plain_manifests_are_current(tmp_path):
    path = f"{program('helm').parent}:{os.environ['PATH']}"
    result = run([ROOT / "deploy" / "render.sh", tmp_path], env={"PATH": path})
    assert result.returncode == 0, result.stderr

    def read(directory):
        return {it.name: list(yaml.safe_load_all(it.read_text())) for it in directory.iterdir()}

    assert read(ROOT / "deploy" / "manifests") == read(tmp_path), "run deploy/render.sh"


def test_no_plain_manifest_grants_a_right_that_needs_the_admission_policy():
    for name in ("job", "cronjob", "deployment"):
        text = (ROOT / "deploy" / "manifests" / f"{name}.yaml").read_text()
        verbs = set().union(*rights(list(yaml.safe_load_all(text))).values())
        assert verbs == {"get", "list", "watch", "create", "update"}


def test_the_scheduler_may_write_an_allocation_on_kubernetes_1_36():
    granted = rights(render(scheduler=ON), "descheduler-scheduler")
    assert granted[None, "resourceclaims/binding.resource.k8s.io", None] == {"patch"}


def test_the_schema_knows_every_value_that_a_template_reads():
    known = json.loads((CHART / "values.schema.json").read_text())["properties"]
    text = "".join(path.read_text() for path in (CHART / "templates").iterdir())
    picked = " ".join(re.findall(r'pick \.Values((?: "\w+")+)', text))
    read = {*re.findall(r"\.Values\.(\w+)", text), *re.findall(r"\w+", picked)}
    assert {"timeZone", "extraEnv"} <= read <= known.keys()


def test_the_image_tag_is_this_version():
    assert container(one(render(), "CronJob"))["image"] == f"restow:v{__version__}"


def test_every_pod_gets_the_digest_and_the_extras():
    digest, proxy = "sha256:" + "ab" * 32, {"name": "HTTPS_PROXY", "value": "http://proxy"}
    volume, mount = (
        {"name": "ca", "secret": {"secretName": "ca"}},
        {"name": "ca", "mountPath": "/ca"},
    )
    extras = {"extraEnv": [proxy], "extraVolumes": [volume], "extraVolumeMounts": [mount]}
    objects = render(image={"tag": "old", "digest": digest}, scheduler=ON, **extras)
    workloads = [it for it in objects if it["kind"] in WORKLOADS]
    assert len(workloads) == 3
    for each in workloads:
        made = container(each)
        assert made["image"] == f"restow@{digest}"
        assert (made["env"][-1], made["volumeMounts"][-1]) == (proxy, mount)
        assert pod_template(each)["spec"]["volumes"][-1] == volume


def test_the_default_policy_is_valid(tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text(one(render(), "ConfigMap")["data"]["policy.yaml"])
    run_restow("validate", policy)


def test_the_default_policy_loses_no_empty_dir():
    text = one(render(), "ConfigMap")["data"]["policy.yaml"]
    scratch = workload("scratch", "n1", volumes=[{"name": "data", "emptyDir": {}}])
    state = cluster(RETIRING, scratch, workload("web", "n1"))
    result = make_plan(state, parse_policy(text, STRATEGIES), Schedulers.default(), NOW)
    assert (moved(result), held(result)) == (["web-0"], {"scratch-0": "Protected"})


@pytest.mark.parametrize("strategy", [{"Consolidate": {}}, HIGH], ids=lambda it: next(iter(it)))
def test_its_own_pod_keeps_no_node_from_being_freed(strategy):
    notes = pod_template(one(render(), "CronJob"))["metadata"]["annotations"]
    own = workload("restow", "n1", namespace="kube-system", annotations=notes)
    objects = [nodes(2), load("n2", "2"), own, workload("web", "n1")]
    assert moved(plan(objects, strategy, fence=True)) == ["web-0"]


@pytest.mark.parametrize(
    ("least", "bound"), [(1, "minAvailable"), (2, "maxUnavailable"), ("51%", "maxUnavailable")]
)
def test_its_budget_hangs_no_drain(least, bound):
    budget = {**ON, "minAvailable": least}
    objects = render(kind="Deployment", replicas=2, leaderElection=ON, podDisruptionBudget=budget)
    spec = one(objects, "PodDisruptionBudget")["spec"]
    assert (spec.keys() - {"selector"}, spec[bound]) == ({bound}, 1)


def test_by_default_it_may_read_the_model_evict_start_first_report_and_remember():
    reading = {
        (None, f"{kind.plural}.{kind.api_version.rpartition('/')[0]}".strip("."), None)
        for kind in KINDS.values()
    }
    assert rights(render()) == {key: {"get", "list", "watch"} for key in reading} | {
        (None, "pods", None): {"get", "list", "watch", "patch"},
        (None, "pods/eviction", None): {"create"},
        (None, "events.events.k8s.io", None): {"create"},
        (stored.NAMESPACE, "configmaps", stored.NAME): {"get", "update"},
    }


METRICS_API = {(None, f"{it}.metrics.k8s.io", None): {"get", "list"} for it in ("nodes", "pods")}
TOKEN = {"url": "https://p", "authToken": {"secretReference": {"namespace": "m", "name": "t"}}}
ADAPTOR = {"name": "LoadAware", "args": {"metrics": {"type": "prometheus_adaptor"}}}
POLICY_RIGHTS = {
    "a metrics provider": ({"metricsProviders": [{"source": "KubernetesMetrics"}]}, METRICS_API),
    "the older collector": ({"metricsCollector": ON}, METRICS_API),
    "steering": ({"restow": {"steerByTaint": True}}, {(None, "nodes", None): {"patch"}}),
    "fences": ({"restow": {"fence": True}}, {(None, "nodes", None): {"patch"}}),
    "starting first": ({"restow": {"startFirst": "WhenNeeded"}}, {(None, "pods", None): {"patch"}}),
    "never starting first": ({"restow": {"startFirst": "Never"}}, {}),
    "making room": (
        {
            "restow": {"fence": True},
            "profiles": [{"plugins": {"balance": {"enabled": ["MakeRoom"]}}}],
        },
        {(None, "nodes", None): {"patch"}, (None, "pods", None): {"patch"}},
    ),
    "a Prometheus token": (
        {"metricsProviders": [{"source": "Prometheus", "prometheus": TOKEN}]},
        {("m", "secrets", "t"): {"get"}},
    ),
    "Volcano's adaptor": (
        {"profiles": [{"name": "default", "pluginConfig": [ADAPTOR]}]},
        METRICS_API
        | {
            (None, f"nodes/node_{name}_usage_avg.custom.metrics.k8s.io", None): {"get", "list"}
            for name in ("cpu", "memory")
        },
    ),
}


@pytest.mark.parametrize(("policy", "added"), POLICY_RIGHTS.values(), ids=list(POLICY_RIGHTS))
def test_the_role_follows_the_policy(policy, added):
    policy = policy | {"restow": NEVER["restow"] | policy.get("restow", {})}
    assert added_rights(kind="Deployment", deschedulerPolicy=policy) == added
    kinds = {it["kind"] for it in render(kind="Deployment", deschedulerPolicy=policy)}
    patches = {"patch"} in added.values()
    assert ("ValidatingAdmissionPolicy" in kinds, "Job" in kinds) == (patches, patches)


FIRST = {"deschedulerPolicy": {"restow": {"startFirst": "Always"}}}


def test_delete_is_granted_only_for_starting_first_and_under_the_admission_policy():
    assert added_rights(rbac={"deletePods": True}) == {}
    added = added_rights(rbac={"deletePods": True}, **FIRST)
    assert added == {(None, "pods", None): {"patch", "delete"}}
    with pytest.raises(HelmError, match="only under the admission policy"):
        render(rbac={"deletePods": True, "confine": False}, **FIRST)


@pytest.mark.parametrize("sign", ["--api-versions=v1/Pod", "--kube-version=v1.29.8-eks-1"])
def test_a_cluster_with_no_admission_policies_is_given_no_patch_unasked(sign):
    assert "patch" not in helm("template", CHART, sign)
    for values in (FIRST, {"deschedulerPolicy": {"restow": {"steerByTaint": True}}}):
        with pytest.raises(HelmError, match=r"rbac\.confine=false"):
            helm("template", CHART, sign, values=values)
    whole = helm("template", CHART, sign, values={"rbac": {"confine": False}})
    assert ("patch" in whole, "ValidatingAdmissionPolicy" in whole) == (True, False)


DRY_RUNS = {
    "true": ({"cmdOptions": {"dry-run": True}}, True),
    "a bare flag": ({"cmdOptions": {"dry-run": None}}, True),
    "in the command": ({"command": ["/bin/descheduler", "--dry-run"]}, True),
    "false": ({"cmdOptions": {"dry-run": "false"}}, False),
}


@pytest.mark.parametrize(("values", "dry"), DRY_RUNS.values(), ids=list(DRY_RUNS))
def test_a_dry_run_may_neither_evict_nor_patch(values, dry):
    objects = render(**values)
    assert set().union(*rights(objects).values()).isdisjoint({"create", "patch"}) is dry
    assert any(it["kind"] == "Job" for it in objects) is not dry


def test_with_a_role_of_ones_own_undo_runs_while_its_account_exists():
    job = one(render(rbac={"create": False}, **FIRST), "Job", "descheduler-undo")
    assert job["metadata"]["annotations"]["helm.sh/hook"] == "pre-delete"
    assert pod_template(job)["spec"]["serviceAccountName"] == "descheduler"


@pytest.mark.parametrize(
    ("metrics", "added"),
    [({}, METRICS_API), ({"type": "prometheus", "address": "http://p"}, {})],
)
def test_both_roles_follow_a_scheduler_that_scores_by_usage(metrics, added):
    profile = {
        "plugins": {"multiPoint": {"enabled": [{"name": "usage"}]}},
        "pluginConfig": [{"name": "usage", "args": {"metrics": metrics}}, {"name": "NodeAffinity"}],
    }
    config = {"profiles": [profile]}
    assert added_rights(schedulerConfig=config) == added
    schedulers = rights(render(scheduler={**ON, "config": config}), "descheduler-scheduler")
    assert {key: verbs for key, verbs in schedulers.items() if "metrics" in key[1]} == added


def test_upstreams_values_for_a_deployment():
    election = {**ON, "leaseDuration": "15s", "resourceName": "lock", "resourceNamescape": "ops"}
    objects = render(
        "prod",
        kind="Deployment",
        replicas=2,
        leaderElection=election,
        namespaceOverride="ops",
        cmdOptions={"dry-run": None, "disable-metrics": False},
        image={"repository": "example.com/restow", "tag": 1.5},
        commonLabels={"team": "a"},
        automountServiceAccountToken=False,
        extraServiceAccountVolumes=[{"name": "token", "emptyDir": {}}],
        extraServiceAccountVolumeMounts=[{"name": "token", "mountPath": "/token"}],
        deschedulerPolicy={"nodeSelector": "release={{ .Release.Name }}"},
        podDisruptionBudget={**ON, "maxUnavailable": "50%"},
    )
    deployment = one(objects, "Deployment", "prod-descheduler")
    assert deployment["metadata"]["namespace"] == "ops"
    assert all(it["metadata"]["labels"]["team"] == "a" for it in objects)
    # A selector can't be changed, so an upgrade from upstream's chart needs exactly this one.
    assert deployment["spec"]["selector"]["matchLabels"] == {
        "app.kubernetes.io/name": "descheduler",
        "app.kubernetes.io/instance": "prod",
    }
    assert container(deployment)["image"] == "example.com/restow:1.5"
    assert container(deployment)["args"] == [
        "--policy-config-file=/policy-dir/policy.yaml",
        "--descheduling-interval=5m",
        "--disable-metrics=false",
        "--dry-run",
        "--v=3",
        "--leader-elect=true",
        "--leader-elect-lease-duration=15s",
        "--leader-elect-resource-name=lock",
        "--leader-elect-resource-namespace=ops",
    ]
    spec = pod_template(deployment)["spec"]
    assert (spec["automountServiceAccountToken"], spec["volumes"][1]["name"]) == (False, "token")
    lease = ("ops", "leases.coordination.k8s.io", "lock")
    assert rights(objects, "prod-descheduler")[lease] == {"get", "update"}
    policy = one(objects, "ConfigMap", "prod-descheduler")["data"]["policy.yaml"]
    assert yaml.safe_load(policy)["nodeSelector"] == "release=prod"
    budget = one(objects, "PodDisruptionBudget", "prod-descheduler")["spec"]
    assert (budget["maxUnavailable"], "minAvailable" in budget) == ("50%", False)


def test_upstreams_values_for_a_cron_job():
    given = {"schedule": "@hourly", "timeZone": "Etc/UTC", "failedJobsHistoryLimit": 0}
    given |= {"suspend": True, "startingDeadlineSeconds": 200}
    cron_job = one(render(**given, ttlSecondsAfterFinished=2_592_000, leaderElection=ON), "CronJob")
    assert cron_job["spec"].items() >= given.items()
    assert cron_job["spec"]["jobTemplate"]["spec"]["ttlSecondsAfterFinished"] == 2_592_000
    assert container(cron_job)["args"] == ["--policy-config-file=/policy-dir/policy.yaml", "--v=3"]


def test_a_common_label_names_the_prometheus_job_as_upstreams_does():
    objects = render(kind="Deployment", commonLabels={"jobLabel": "mine"}, **EXTRAS)
    label = one(objects, "ServiceMonitor", "descheduler-servicemonitor")["spec"]["jobLabel"]
    assert one(objects, "Service")["metadata"]["labels"][label] == "mine"


def test_no_single_figure_of_the_dashboard_outlives_the_process():
    panels = json.loads((CHART / "files" / "dashboard.json").read_text())["panels"]
    # Over a range, a stat shows the last value that it finds, however old.
    targets = [target for it in panels if it["type"] == "stat" for target in it["targets"]]
    assert {target.get("instant") for target in targets} == {True}


def test_nothing_of_the_deschedulers_selects_the_schedulers_pods():
    objects = render(kind="Deployment", scheduler=ON, service=ON)
    labels = pod_template(one(objects, "Deployment", "descheduler-scheduler"))["metadata"]["labels"]
    assert not one(objects, "Service")["spec"]["selector"].items() <= labels.items()


def test_the_dashboard_and_the_rules_are_shipped_whole():
    objects = render(kind="Deployment", **EXTRAS)
    dashboard = one(objects, "ConfigMap", "descheduler-dashboard")["data"]["restow.json"]
    assert json.loads(dashboard) == json.loads((CHART / "files" / "dashboard.json").read_text())
    rules = yaml.safe_load((CHART / "files" / "alerts.yaml").read_text())
    assert one(objects, "PrometheusRule")["spec"] == rules


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"kind": "DaemonSet"}, "write CronJob, Deployment or Job"),
        ({"deschedulerPolicy": {"restow": {"fence": True}}}, "fence needs kind: Deployment"),
        ({"cmdOption": {"dry-run": True}}, "cmdOption"),
        ({"leaderElection": {"enable": True}}, "enable"),
        ({"suspend": "false"}, "suspend"),
        ({"kind": "Deployment", "replicas": 2}, "needs leaderElection"),
        (NIGHTLY, "interval of 5m would override .* set deschedulingInterval to 0s"),
        (NIGHTLY | {"deschedulingInterval": "0h30m"}, "interval of 0h30m would override"),
        ({"kind": "Deployment", "command": ["/bin/descheduler", f"--{CRON}=@daily"]}, "override"),
    ],
)
def test_wrong_values_are_named(values, words):
    with pytest.raises(HelmError, match=words):
        render(**values)


@pytest.mark.parametrize("zero", ["0s", 0])
def test_a_cron_expression_takes_over_from_an_interval_of_zero(zero):
    deployment = one(render(**NIGHTLY, deschedulingInterval=zero), "Deployment")
    assert {f"--descheduling-interval={zero}", f"--{CRON}=0 2 * * *"} < {
        *container(deployment)["args"]
    }
