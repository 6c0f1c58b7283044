"""Each fault is reported once, at its line, as fatal only where it is fatal upstream."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from restow._base.errors import RestowError
from restow._config.documents import parse_documents
from tests.policy.policies import (
    BODY,
    EVERYTHING,
    HEADER,
    PLAIN,
    assert_only_finding,
    converted,
    enabled,
    findings,
    load,
    table,
    with_plugin,
)
from tests.policy.test_v1alpha1 import OLD_EVERYTHING

LOW, HIGH, EVICTOR = "LowNodeUtilization", "HighNodeUtilization", "DefaultEvictor"
TAINTS, RESTARTS = "RemovePodsViolatingNodeTaints", "RemovePodsHavingTooManyRestarts"
PAIR = "thresholds: {cpu: 20}, targetThresholds: {cpu: 50}"
LOAD = PAIR + ", metrics: {type: prometheus_adaptor}"

# Plugin, args, severity, words of the message.
ARGS = [
    (EVICTOR, "nodefit: true", "error", "did you mean nodeFit?"),
    (EVICTOR, "nodeFit: 'true'", "error", "remove the quotes"),
    (EVICTOR, "minPodAge: 60", "error", "write 60s"),
    (EVICTOR, "minReplicas: -1", "error", "at least 0"),
    (EVICTOR, "minReplicas: 1", "advice", "protects nothing"),
    (EVICTOR, "minReplicas: true", "error", "whole number"),
    (EVICTOR, "nodeSelector: {a: b}", "error", 'must be text, not a mapping; write "a=b"'),
    (EVICTOR, "nodeSelector: a in b", "error", "not a selector"),
    (EVICTOR, "noEvictionPolicy: mandatory", "error", "did you mean Mandatory?"),
    (EVICTOR, "priorityThreshold: 100", "error", "it takes value or name"),
    (EVICTOR, "priorityThreshold: {value: 1, name: a}", "error", "keep one"),
    (EVICTOR, "priorityThreshold: {value: 2000000001}", "error", "system-critical"),
    (EVICTOR, "extraEnabled: [PodsWithPVC]", "error", "belongs under podProtections"),
    (EVICTOR, "podProtections: {extraEnabled: [DaemonSetPods]}", "error", "not allowed"),
    (EVICTOR, "podProtections: {extraEnabled: [PodsWithPVC, PodsWithPVC]}", "error", "twice"),
    (EVICTOR, "ignorePvcPods: true, podProtections: {defaultDisabled: [DaemonSetPods]}",
     "error", "add PodsWithPVC to its extraEnabled"),
    (EVICTOR, "podProtections: {config: {PodsWithPVC: {protectedStorageClasses: [{name: a}]}}}",
     "mistake", "no effect"),
    (EVICTOR, "labelSelector: {matchExpressions: [{key: a, operator: In}]}", "error", "one value"),
    (EVICTOR, "labelSelector: {matchExpressions: [{key: a}]}", "error", "operator: is required"),
    (EVICTOR, "labelSelector: {app: web}", "error", "use matchLabels or matchExpressions"),
    (LOW, "thresholds: {cpu: 70}, targetThresholds: {cpu: 40}", "error", "targetThresholds.cpu"),
    (LOW, "thresholds: {cpu: 20}", "error", "targetThresholds: needs at least one"),
    (LOW, "thresholds: {cpu: 2, pods: 2}, targetThresholds: {cpu: 5}", "error", "name pods too"),
    (LOW, PAIR + ", evictableNamespaces: {include: [a]}", "error", "only exclude"),
    (LOW, PAIR + ", namespaces: {exclude: [a]}", "error", "did you mean evictableNamespaces?"),
    (LOW, PAIR + ", evictableNamespaces: {namespaces: {exclude: [a]}}", "error",
     "put exclude straight under its parent"),
    (EVICTOR, "namespaces: {exclude: [a]}", "error", "the args of each strategy that takes it"),
    (LOW, PAIR + ", nodeFit: true", "error", "belongs under the args of DefaultEvictor"),
    (LOW, PAIR + ", metricsUtilization: {metricsServer: true}", "mistake", "has no provider"),
    (LOW, PAIR + ", metricsUtilization: {source: Datadog}", "mistake", "not a source"),
    (HIGH, "thresholds: {cpu: 101}", "error", "at most 100"),
    (HIGH, "thresholds: {cpu: 20%}", "error", "leave out the %"),
    (HIGH, "thresholds: {cpu: 0.2}", "advice", "did you mean 20?"),
    (HIGH, "thresholds: {cpu: .nan}", "error", "must be a number"),
    (HIGH, "thresholds: {CPU: 20}", "mistake", "did you mean cpu?"),
    (HIGH, "thresholds: {cpu: }", "mistake", "counts as 0"),
    (HIGH, "thresholds: {cpu: 1, cpu: 2}", "mistake", "given twice"),
    (HIGH, "treshold: {cpu: 20}", "error", "did you mean thresholds?"),
    ("LoadAware", PAIR + ", metrics: {address: null, type: null}", "advice", "no metrics source"),
    ("LoadAware", PAIR + ", metrics: {type: prometheus}", "mistake", "metrics.address"),
    ("LoadAware", PAIR + ", metrics: {type: datadog}", "mistake", "not a metrics source"),
    ("LoadAware", LOAD + ", duration: '2m:30s]) or (1'", "error", "not a PromQL duration"),
    ("LoadAware", LOAD + ", evictLocalStoragePods: true", "mistake", "set it on DefaultEvictor"),
    ("PodLifeTime", "", "error", "needs maxPodLifeTimeSeconds"),
    ("PodLifeTime", "maxPodLifeTimeSeconds: 1.5", "error", "whole number"),
    ("PodLifeTime", "maxPodLifeTimeSeconds: '${AGE}'", "error", "fill in the variable"),
    ("PodLifeTime", "maxPodLifeTimeSeconds: 24h", "error", "write 86400"),
    ("PodLifeTime", "states: Pending", "error", "must be a list"),
    ("PodLifeTime", "conditions: [{}]", "error", "conditions[0]: needs type"),
    ("PodLifeTime", "podLifeTime: {states: [Pending]}, exitCodes: [1]", "error", "straight under"),
    (RESTARTS, "", "error", "1 or more"),
    (RESTARTS, "podRestartThreshold: 3000000000", "error", "at most 2147483647"),
    (TAINTS, "excludedTaints: [a], includedTaints: [b]", "error", "keep one"),
    (TAINTS, "excludedTaints: ['a=b:NoSchedule']", "error", "leave out the effect: a=b"),
    (TAINTS, "namespaces: {include: [a], exclude: [b]}", "error", "keep one"),
    (TAINTS, "namespaces: {exclude: ['kube-*']}", "error", "exact names"),
    (TAINTS, "namespaces: {include: ['team-*']}", "mistake", "exact names"),
    (TAINTS, "namespaces: {exclude: ['{{ .Release.Namespace }}']}", "advice", "template"),
    (TAINTS, "namespaces: {include: [kube-system]}", "advice", "stays protected"),
    ("RemovePodsViolatingNodeAffinity", "", "error", "nodeAffinityType: needs"),
    ("RemovePodsViolatingNodeAffinity", "nodeAffinityType: [required]", "mistake", "skipped"),
]  # fmt: skip


@pytest.mark.parametrize(("plugin", "args", "severity", "words"), ARGS)
def test_a_fault_in_args(plugin, args, severity, words):
    assert_only_finding(with_plugin(plugin, f"{{{args}}}"), f"{severity} 7: {plugin}", words)


TOP_LEVEL = [
    ("maxNoOfPodToEvictTotal: 5", "error", "did you mean maxNoOfPodsToEvictTotal?"),
    ("maxNoOfPodsToEvictTotal: 0", "advice", "forbids every eviction"),
    ("evictLocalStoragePods: true", "mistake", "under the args of DefaultEvictor"),
    ("minCureChance: 0.8", "error", "belongs under restow"),
    ("Restow: {protectedNamespaces: [billing]}", "error", "did you mean restow?"),
    ("settings: {maxOutages: 0}", "error", "could evict pods that it is meant to keep"),
    ("dryRun: true", "error", "the command line"),
    ("fence: true", "mistake", "belongs under restow"),
    ("strategies: {}", "mistake", "only with apiVersion: descheduler/v1alpha1"),
    ("kind: DeschedulerPolicy", "mistake", "the one on line 2 is lost"),
    ("nodeSelector: '!'", "error", "not a selector"),
    ("metricsProviders: [{source: Prometheus}]", "error", "prometheus.url: is required"),
    ("metricsProviders: [{source: Prometheus, prometheus: {url: 'p:90'}}]", "mistake", "http://"),
    ("metricsProviders: [&a {source: KubernetesMetrics}, *a]", "error", "given twice"),
    ("restow: {settleTimeout: 60}", "error", 'restow.settleTimeout: "60" has no unit'),
    ("restow: {cycleTimeout: 0s}", "error", "longer than 0s"),
    ("restow: {minCureChance: 0.5}", "error", "above 0.5"),
    ("restow: {maxUnavailable: 0}", "error", "a count from 1"),
    ("restow: {landingChek: false}", "error", "did you mean landingCheck?"),
    ('"\\e[2J": 1', "mistake", "\\x1b[2J: unknown key"),
]


@pytest.mark.parametrize(("line", "severity", "words"), TOP_LEVEL)
def test_a_fault_at_the_top_level(line, severity, words):
    assert_only_finding(f"{HEADER}{line}\n{BODY}", f"{severity} 3: ", words)


ENABLED = "        enabled: [PodLifeTime]\n"
LAYOUT = {
    "a key beside args": (
        ("        args:", "        namespaces: {exclude: [a]}\n        args:"),
        ("error 7", "belongs under the args"),
    ),
    "the wrong extension point": (("deschedule:", "balance:"), ("error 11", "plugins.deschedule")),
    "configured but not enabled": ((ENABLED, ""), ("mistake 6", "configured but not enabled")),
    "enabled but not configured": (
        ("[PodLifeTime]", "[PodLifeTime, RemoveFailedPods]"),
        ("error 11", "- name: RemoveFailedPods"),
    ),
    "a misspelt strategy": (
        ("[PodLifeTime]", "[PodLifeTime, RemoveFailedPod]"),
        ("error 11", "did you mean RemoveFailedPods?"),
    ),
    "enabled twice": (("[PodLifeTime]", "[PodLifeTime, PodLifeTime]"), ("mistake 11", "twice")),
    "configured twice": (
        ("    plugins:", "      - {name: PodLifeTime, args: {states: [Pending]}}\n    plugins:"),
        ("error 9", "only the entry on line 6 counts"),
    ),
    "a disabled list": (
        (ENABLED, ENABLED + "        disabled: [PodLifeTime]\n"),
        ("error 12", "so PodLifeTime would run"),
    ),
    "a disabled list that changes nothing": (
        (ENABLED, ENABLED + "        disabled: [RemoveFailedPods]\n"),
        ("mistake 12", "is ignored"),
    ),
    "a wrongly cased extension point": (
        (ENABLED, ENABLED + "      preEvictionFilter: {enabled: [DefaultEvictor]}\n"),
        ("mistake 12", "did you mean preevictionfilter?"),
    ),
    "a strategy as a filter": (
        (ENABLED, ENABLED + "      filter: {enabled: [PodLifeTime]}\n"),
        ("error 12", "belongs under plugins.deschedule"),
    ),
    "no dash before an entry": (
        ("      - name: PodLifeTime", "        name: PodLifeTime"),
        ("error 5", 'start each entry with "- "'),
    ),
    "an unknown version": (("v1alpha2", "v1alpha3"), ("error 1", "not a version")),
    "another kind": (("DeschedulerPolicy", "Policy"), ("error 2", "must be DeschedulerPolicy")),
}


@pytest.mark.parametrize(("edit", "expected"), **table(LAYOUT))
def test_a_fault_in_the_layout(edit, expected):
    assert_only_finding(PLAIN.replace(*edit), *expected)


def test_a_mistake_does_not_stop_the_policy_and_the_first_entry_counts():
    second = "      - {name: PodLifeTime, args: {maxPodLifeTimeSeconds: 5}}\n    plugins:"
    policy = load(PLAIN.replace("    plugins:", second) + "unheardOf: 1\n")
    assert enabled(policy) == ["PodLifeTime"]
    assert policy.profiles[0].deschedule[0].max_pod_life_time_seconds == 600
    assert len(policy.warnings) == 2


def test_packing_and_spreading_conflict_across_profiles():
    second = with_plugin(HIGH, "{thresholds: {cpu: 20}}").removeprefix(HEADER + "profiles:\n")
    assert_only_finding(with_plugin(LOW, f"{{{PAIR}}}") + second, f"mistake 10: {HIGH}", LOW)


def test_every_problem_is_reported_at_once_in_the_order_of_the_file():
    text = PLAIN.replace("600", "-1").replace("deschedule:", "balance:") + "restow: 5\nextra: 1\n"
    with pytest.raises(RestowError) as raised:
        load(text)
    assert [line.split(":")[1] for line in str(raised.value).splitlines()] == [
        "8",
        "11",
        "12",
        "13",
    ]


def test_a_flood_of_problems_is_cut_off():
    found = findings(HEADER + "".join(f"key{number}: 1\n" for number in range(5000)))
    assert len(found) == 201
    assert "too many problems" in found[0]


def test_a_key_that_only_holds_anchors_is_no_mistake():
    text = PLAIN.replace("maxPodLifeTimeSeconds: 600", "<<: *age")
    assert load("x-age: &age {maxPodLifeTimeSeconds: 600}\n" + text) == load(PLAIN)


def test_a_misspelt_key_is_reported_even_if_it_holds_an_anchor():
    text = PLAIN.replace("600", "*n")
    assert_only_finding("maxNoOfPodToEvictTotal: &n 5\n" + text, "error 1", "did you mean")


def slots(data):
    keys = data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ()
    for key in keys:
        yield data, key
        yield from slots(data[key])


ODD_VALUES = [None, True, -1, 1.5, 10**30, "", "x", "http://[", [], [None], [[]], {}, {"a": None}]


@settings(max_examples=200)
@given(st.sampled_from([EVERYTHING, OLD_EVERYTHING]), st.randoms(use_true_random=False))
def test_no_damage_crashes_the_reader_and_what_loads_survives_conversion(text, random):
    data = parse_documents(text, "f")[0].plain()
    parent, key = random.choice(list(slots(data)))
    parent[key] = random.choice(ODD_VALUES)
    try:
        policy = load(json.dumps(data))
    except RestowError:
        return
    again = load(json.dumps(converted(json.dumps(data))))
    assert (enabled(again), again.limits, again.settings) == (
        enabled(policy),
        policy.limits,
        policy.settings,
    )
    assert [each.evictor for each in again.profiles] == [each.evictor for each in policy.profiles]


HINTS = {
    "an object's metadata": (PLAIN + "metadata: {name: a}\n", "12: metadata", "not an object"),
    "a chart's setting": (PLAIN + "schedule: '@daily'\n", "12: schedule", "not the policy"),
    "a profile's name": (PLAIN + "name: a\n", "12: name", "belongs under profiles[], "),
    "a named entry in a list of names": (
        PLAIN.replace("[PodLifeTime]", "[{name: PodLifeTime}]"),
        "11: profiles[0]",
        'write just the name, "PodLifeTime"',
    ),
    "an example's dots": (PLAIN.replace("    plugins:", "      ...\n    plugins:"), "", "dots"),
    "a Terraform directive": (PLAIN + "%{ endif }\n", "12", "Terraform template"),
}


@pytest.mark.parametrize(("text", "place", "words"), **table(HINTS))
def test_a_common_slip_gets_its_own_fix(text, place, words):
    (finding,) = findings(text)
    assert finding.partition(" ")[2].startswith(place)
    assert words in finding
