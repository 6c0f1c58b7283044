"""Releases and overlays, whose tools change the values on their way to the chart."""

import json

import pytest

from restow._base.errors import RestowError
from tests.policy.policies import (
    BODY,
    PLAIN,
    assert_only_finding,
    converted,
    enabled,
    findings,
    load,
    nested,
    table,
)

VALUES = nested("deschedulerPolicy:", BODY)
HELM = "apiVersion: argoproj.io/v1alpha1\nkind: Application\nspec:\n  source:\n    helm:"
KUSTOMIZATION = "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\n"
CONFIG_MAP = nested("kind: ConfigMap\ndata:\n  policy.yaml: |", PLAIN)
ARGS = "deschedulerPolicy.profiles[0].pluginConfig[0].args"


def application(*parts, **parameters):
    listed = [{"name": name, "value": value} for name, value in parameters.items()]
    return nested(HELM, "".join(parts) + f"parameters: {json.dumps(listed)}\n")


def args_of(text, plugin):
    configs = [each for profile in converted(text)["profiles"] for each in profile["pluginConfig"]]
    return next(each["args"] for each in configs if each["name"] == plugin)


@pytest.mark.parametrize("key", ["values: |", "valuesObject:"])
def test_parameters_are_laid_over_the_values(key):
    parameters = {
        "schedule": "*/5 * * * *",
        "deschedulerPolicy.maxNoOfPodsToEvictTotal": "7",
        "deschedulerPolicy.nodeSelector": "a=b,c=d",
        f"{ARGS}.maxPodLifeTimeSeconds": "90",
        f"{ARGS}.includingInitContainers": "True",
        f"{ARGS}.states": "{Pending,Running}",
        f"{ARGS}.states[2]": "Failed",
        rf"{ARGS}.labelSelector.matchLabels.example\.com/tier": "007",
    }
    text = application(nested(key, VALUES), **parameters)
    assert findings(text) == []
    policy = converted(text)
    assert (policy["maxNoOfPodsToEvictTotal"], policy["nodeSelector"]) == (7, "a=b,c=d")
    assert args_of(text, "PodLifeTime") == {
        "maxPodLifeTimeSeconds": 90,
        "includingInitContainers": True,
        "states": ["Pending", "Running", "Failed"],
        "labelSelector": {"matchLabels": {"example.com/tier": "007"}},
    }


def test_parameters_alone_make_a_policy_under_a_subchart():
    name = "descheduler.deschedulerPolicy.strategies.RemoveDuplicates.enabled"
    assert enabled(load(application(**{name: "true"}))) == ["RemoveDuplicates"]


def test_a_null_parameter_removes_the_key():
    values = nested("values: |", VALUES + "  maxNoOfPodsToEvictTotal: 3\n")
    assert load(application(values)).limits.total == 3
    removal = {"deschedulerPolicy.maxNoOfPodsToEvictTotal": "null"}
    assert load(application(values, **removal)).limits.total is None


def test_a_k3s_chart_sets_values_too():
    spec = nested("valuesContent: |", VALUES) + "set:\n  deschedulerPolicy.gracePeriodSeconds: 5\n"
    text = nested("kind: HelmChart\nspec:", spec)
    assert (load(text).grace_period_seconds, findings(text)) == (5, [])


FAULTY_PARAMETERS = {
    "a misspelt name": (
        "{name: deschedulerPolicy.maxNoOfPodToEvictTotal, value: '3'}",
        "error 7: maxNoOfPodToEvictTotal: unknown key",
    ),
    "a number forced to text": (
        "{name: deschedulerPolicy.gracePeriodSeconds, value: '3', forceString: true}",
        "error 7: gracePeriodSeconds: must be a whole number",
    ),
    "a huge index": (
        "{name: 'deschedulerPolicy.profiles[999999999].name', value: a}",
        "mistake 7: deschedulerPolicy.profiles[999999999].name: this override is not applied",
    ),
}


@pytest.mark.parametrize(("parameter", "start"), **table(FAULTY_PARAMETERS))
def test_a_faulty_parameter_is_reported_on_its_own_line(parameter, start):
    assert_only_finding(
        nested(HELM, f"parameters:\n- {parameter}\n" + nested("values: |", VALUES)), start
    )


def test_an_object_of_values_hides_the_string():
    hidden = nested("values: |", VALUES.replace("600", "1"))
    text = application(hidden, nested("valuesObject:", VALUES))
    assert args_of(text, "PodLifeTime") == {"maxPodLifeTimeSeconds": 600}
    assert_only_finding(text, "advice 6: spec.source.helm.values: is ignored", "valuesObject")


def test_a_policy_that_only_the_hidden_string_has_never_runs():
    text = application(nested("values: |", VALUES), "valuesObject: {kind: Deployment}\n")
    assert_only_finding(text, "mistake 6: spec.source.helm.values: is ignored")


def test_values_from_elsewhere_are_pointed_out():
    text = nested("kind: HelmRelease\nspec:\n  valuesFrom: [{name: more}]\n  values:", VALUES)
    assert_only_finding(text, "advice 3: spec.valuesFrom: is not read")


def patch(operation, inner):
    return nested(KUSTOMIZATION + "patches:\n- patch: |", nested(operation, inner))


OVERLAYS = {
    "a patch of a ConfigMap": nested(KUSTOMIZATION + "patches:\n- patch: |", CONFIG_MAP),
    "an older patch": nested(KUSTOMIZATION + "patchesStrategicMerge:\n- |", CONFIG_MAP),
    "a patch of a release": patch("kind: HelmRelease\nspec:\n  values:", VALUES),
    "a JSON patch of a file": patch("- op: add\n  path: /data/policy.yaml\n  value: |", PLAIN),
    "a JSON patch of the values": patch(
        "- op: replace\n  path: /spec/values/deschedulerPolicy\n  value:", BODY
    ),
    "a generator's literal": nested(
        KUSTOMIZATION + "configMapGenerator:\n- literals:\n  - |", f"policy.yaml={PLAIN}"
    ),
    "a file that is named like the key": CONFIG_MAP.replace("policy.yaml", "deschedulerPolicy.yaml")
    + "---\nkind: Pod\nargs: [/etc/deschedulerPolicy.yaml]\n",
    "a chart's inline values": nested(KUSTOMIZATION + "helmCharts:\n- valuesInline:", VALUES),
    "a ConfigMap beside values that make way for it": f"deschedulerPolicy: {{}}\n---\n{CONFIG_MAP}",
}


@pytest.mark.parametrize("text", **table(OVERLAYS))
def test_the_policy_is_found_in_an_overlay(text):
    assert load(text) == load(PLAIN)


UNUSABLE = {
    "profiles that slipped out of the policy": (
        nested("descheduler:", "deschedulerPolicy:\n" + BODY),
        "3: descheduler.profiles: is outside the policy, and ignored; indent it under",
    ),
    "the same with no subchart": ("deschedulerPolicy:\n" + BODY, "2: profiles: is outside"),
    "a patch of a part": (
        patch("- op: add\n  path: /spec/values/deschedulerPolicy/nodeSelector\n  value:", "a=b"),
        "6: /spec/values/deschedulerPolicy/nodeSelector: this override is not applied",
    ),
    "a dotted key in values": ("deschedulerPolicy.nodeSelector: a=b\n", "nest the keys"),
    "an overlay of other files": (KUSTOMIZATION + "resources: [a.yaml]\n", "kustomize build"),
    "values with no policy": ("kind: Deployment\nreplicas: 2\n", "if these are Helm values"),
    "a dump": ("kind: List\nitems: [{apiVersion: v1, kind: Node}]\n", "it has Node"),
}


@pytest.mark.parametrize(("text", "message"), **table(UNUSABLE))
def test_a_file_with_no_usable_policy_is_told_why(text, message):
    with pytest.raises(RestowError, match=message):
        load(text)


def test_an_old_strategy_takes_what_it_lacks_from_the_chart():
    low = (
        "{params: {nodeResourceUtilizationThresholds: {thresholds: {cpu: 5, memory: 6, pods: 7}}}}"
    )
    text = f"deschedulerPolicy:\n  strategies:\n    LowNodeUtilization: {low}\n"
    assert args_of(text, "LowNodeUtilization") == {
        "thresholds": {"cpu": 5, "memory": 6, "pods": 7},
        "targetThresholds": {"cpu": 50, "memory": 50, "pods": 50},
    }
    assumed = [each for each in findings(text) if "the chart's default is assumed" in each]
    assert [each.split(": ")[0] for each in assumed] == ["advice 3", "advice 3"]


def test_a_bare_policy_has_no_chart_to_lean_on():
    text = "apiVersion: descheduler/v1alpha1\nstrategies: {LowNodeUtilization: {enabled: true}}\n"
    with pytest.raises(RestowError, match="thresholds: needs at least one resource"):
        load(text)
