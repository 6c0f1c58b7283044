import pytest

from tests.policy.policies import OLD_HEADER, assert_only_finding, converted, enabled, load, table

OLD_EVERYTHING = (
    OLD_HEADER
    + """\
nodeSelector: pool=a
maxNoOfPodsToEvictPerNode: 4
ignorePvcPods: true
restow: {allowPending: true}
strategies:
  RemoveDuplicates:
    enabled: true
    weight: 5
    params: {removeDuplicates: {excludeOwnerKinds: [Job]}, nodeFit: true, thresholdPriority: 9}
  LowNodeUtilization:
    enabled: true
    params:
      namespaces: {exclude: [db]}
      thresholdPriorityClassName: high
      nodeResourceUtilizationThresholds:
        {thresholds: {cpu: 20}, targetThresholds: {cpu: 50}, numberOfNodes: 2}
  HighNodeUtilization: {enabled: false, params: {anything: goes}}
  RemovePodsViolatingNodeTaints: {enabled: true, params: {includedTaints: [gpu]}}
  RemovePodsViolatingTopologySpreadConstraint:
    {enabled: true, params: {includeSoftConstraints: true}}
  RemovePodsHavingTooManyRestarts:
    {enabled: true, params: {podsHavingTooManyRestarts: {podRestartThreshold: 7}}}
  PodLifeTime:
    enabled: true
    params:
      labelSelector: {matchLabels: {a: b}}
      podLifeTime: {maxPodLifeTimeSeconds: 60, podStatusPhases: [Pending], states: [Running]}
  RemoveFailedPods: {enabled: true, params: {failedPods: {reasons: [Evicted]}}}
  RemovePodsViolatingInterPodAntiAffinity: {enabled: true}
  RemovePodsViolatingNodeAffinity:
    {enabled: true, params: {nodeAffinityType: [requiredDuringSchedulingIgnoredDuringExecution]}}
"""
)


def test_each_param_reaches_its_arg():
    profiles = converted(OLD_EVERYTHING)["profiles"]
    args = {
        each["pluginConfig"][1]["name"]: each["pluginConfig"][1].get("args") for each in profiles
    }
    assert args == {
        "RemoveDuplicates": {"excludeOwnerKinds": ["Job"]},
        "LowNodeUtilization": {
            "evictableNamespaces": {"exclude": ["db"]},
            "thresholds": {"cpu": 20},
            "targetThresholds": {"cpu": 50},
            "numberOfNodes": 2,
        },
        "RemovePodsViolatingNodeTaints": {"includedTaints": ["gpu"]},
        "RemovePodsViolatingTopologySpreadConstraint": {
            "constraints": ["DoNotSchedule", "ScheduleAnyway"]
        },
        "RemovePodsHavingTooManyRestarts": {"podRestartThreshold": 7},
        "PodLifeTime": {
            "labelSelector": {"matchLabels": {"a": "b"}},
            "maxPodLifeTimeSeconds": 60,
            "states": ["Pending", "Running"],
        },
        "RemoveFailedPods": {"reasons": ["Evicted"]},
        "RemovePodsViolatingInterPodAntiAffinity": None,
        "RemovePodsViolatingNodeAffinity": {
            "nodeAffinityType": ["requiredDuringSchedulingIgnoredDuringExecution"]
        },
    }


def test_each_strategy_has_a_profile_and_an_evictor_of_its_own():
    policy = load(OLD_EVERYTHING)
    assert (policy.warnings, policy.limits.per_node, policy.settings.allow_pending) == ((), 4, True)
    first, second, *_ = policy.profiles
    assert first.name == "strategy-RemoveDuplicates-profile"
    assert (first.evictor.node_fit, first.evictor.priority_threshold.value) == (True, 9)
    assert (second.evictor.node_fit, second.evictor.priority_threshold.name) == (False, "high")
    assert all("PodsWithPVC" in each.evictor.protections() for each in policy.profiles)
    assert len(enabled(policy)) == 9


FAULTS = {
    "an unknown strategy, even if off": ("RemoveDuplicate: {enabled: false}", "error", "did you"),
    "no enabled key": ("RemoveDuplicates: {params: {}}", "mistake", "not enabled"),
    "a param beside params": (
        "RemoveDuplicates: {enabled: true, nodeFit: true}",
        "error",
        "under params",
    ),
    "a param that the strategy drops": (
        "RemoveDuplicates: {enabled: true, params: {labelSelector: {}}}",
        "error",
        "that reads it",
    ),
    "a param outside its group": (
        "RemoveFailedPods: {enabled: true, params: {reasons: [a]}}",
        "error",
        "under failedPods",
    ),
    "a misspelt key that restrains nothing": (
        "RemoveDuplicates: {enabled: true, wieght: 1}",
        "mistake",
        "weight?",
    ),
    "a misspelling deep down": (
        "RemoveDuplicates: {enabled: true, params: {namespaces: {exlude: [a]}}}",
        "error",
        "exclude?",
    ),
    "both kinds of priority": (
        "RemoveDuplicates: {enabled: true, "
        "params: {thresholdPriority: 1, thresholdPriorityClassName: a}}",
        "error",
        "keep one",
    ),
    "states with no lifetime": (
        "PodLifeTime: {enabled: true, params: {podLifeTime: {states: [Running]}}}",
        "error",
        "is required",
    ),
    "nodeFit on PodLifeTime": (
        "PodLifeTime: {enabled: true, "
        "params: {nodeFit: true, podLifeTime: {maxPodLifeTimeSeconds: 1}}}",
        "advice",
        "no effect",
    ),
}


@pytest.mark.parametrize(("strategy", "severity", "words"), **table(FAULTS))
def test_a_fault_is_reported_at_its_own_line(strategy, severity, words):
    assert_only_finding(f"{OLD_HEADER}strategies:\n  {strategy}\n", f"{severity} 4: ", words)


def test_a_fault_that_every_profile_inherits_is_reported_once():
    text = OLD_EVERYTHING.replace("ignorePvcPods: true", "ignorePvcPods: maybe")
    assert_only_finding(text, "error 5: ", "true or false")
