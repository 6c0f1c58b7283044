"""Reading a KubeSchedulerConfiguration."""

import json
import re
import textwrap

import pytest

from restow._base.errors import RestowError
from restow._scheduler_model.config import load_schedulers, parse_schedulers
from restow._scheduler_model.profiles import Profile
from tests.scheduler_model.asking import HEADER, configured, fits, schedulers_from
from tests.scheduler_model.random_clusters import scenario
from tests.support.builders import cluster, node, pod, requires_node

YAML_HEADER = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"


def names(profile, point):
    return [plugin.name for plugin in profile.plugins[point]]


def change(*enabled, off=()):
    entries = [each if isinstance(each, dict) else {"name": each} for each in enabled]
    return {"enabled": entries, "disabled": [{"name": name} for name in off]}


def test_an_empty_configuration_is_the_default_profile():
    read, default = schedulers_from(HEADER).profile("default-scheduler"), Profile.default()
    assert read.known
    assert read.weights == default.weights
    assert all(names(read, point) == names(default, point) for point in default.plugins)


WEIGHTS = {
    "an omitted weight is 1, not the default": ({"multiPoint": change("TaintToleration")}, 1),
    "score beats multiPoint": (
        {
            "multiPoint": change({"name": "TaintToleration", "weight": 5}),
            "score": change({"name": "TaintToleration", "weight": 9}),
        },
        9,
    ),
    "disabled at score": ({"score": change(off=["TaintToleration"])}, None),
    "disabled everywhere": ({"multiPoint": change(off=["TaintToleration"])}, None),
}


@pytest.mark.parametrize(("plugins", "weight"), WEIGHTS.values(), ids=list(WEIGHTS))
def test_weights(plugins, weight):
    assert configured(plugins).weights.get("TaintToleration") == weight


ORDERS = {
    "named again, it keeps its place": ({"multiPoint": change("NodeName")}, 1),
    "disabled and enabled, it goes last": (
        {"multiPoint": change("NodeName", off=["NodeName"])},
        13,
    ),
    "named at the point, it goes first": ({"filter": change("NodeName")}, 0),
    "named only at the point, it goes last": ({"filter": change("NodeName", off=["NodeName"])}, 13),
}


@pytest.mark.parametrize(("plugins", "place"), ORDERS.values(), ids=list(ORDERS))
def test_the_order_of_filters(plugins, place):
    assert names(configured(plugins), "filter").index("NodeName") == place


def test_several_profiles_and_the_settings():
    profiles = [{"schedulerName": "a"}, {"schedulerName": "b", "percentageOfNodesToScore": 0}]
    written = {**HEADER, "percentageOfNodesToScore": 70, "podMaxBackoffSeconds": 30}
    schedulers = schedulers_from({**written, "profiles": profiles})
    assert [schedulers.profile(name).percentage for name in "ab"] == [70, 0]
    assert not schedulers.profile("default-scheduler").known
    assert schedulers.settings.pod_max_backoff_seconds == 30
    assert (
        schedulers.assumptions(cluster())[0] == "a runs as scheduler.json says, on Kubernetes 1.34"
    )


def test_without_a_file_restows_own_scheduler_is_known_to_score_every_node():
    schedulers = load_schedulers(None)
    assert (schedulers.profile("restow").known, schedulers.profile("restow").percentage) == (
        True,
        100,
    )
    assert not schedulers.profile("volcano").known
    assert not schedulers_from(HEADER).profile("restow").known
    assert len(schedulers.assumptions(cluster(pod("theirs")))) == 1
    assert schedulers.assumptions(cluster(pod("ours", schedulerName="restow")))[1:] == [
        "restow runs the default profile of Kubernetes 1.34"
    ]


UNKNOWN = {
    "it calls an extender": {"extenders": [{"urlPrefix": "http://127.0.0.1:1"}]},
    "unknown plugin Coscheduling": {
        "profiles": [{"plugins": {"queueSort": change("Coscheduling")}}]
    },
    "did you mean NodeResourcesFit?": {
        "profiles": [{"plugins": {"score": change("NodeResourceFit")}}]
    },
    "NodePorts fails at filter": {
        "profiles": [{"plugins": {"preFilter": change(off=["NodePorts"])}}]
    },
}


@pytest.mark.parametrize(("cause", "fields"), UNKNOWN.items(), ids=list(UNKNOWN))
def test_a_profile_that_cannot_be_known_keeps_the_default_filters(cause, fields):
    schedulers = schedulers_from(HEADER | fields)
    profile, [(code, message)] = schedulers.profile("default-scheduler"), schedulers.warnings
    assert not profile.known
    assert names(profile, "filter") == names(Profile.default(), "filter")
    assert code == "UnknownScheduler"
    assert cause in message


def test_a_profile_that_cannot_be_known_keeps_the_rules_that_can():
    profile = configured(
        {"multiPoint": change("Coscheduling", "NodeLabel", off=["NodeResourcesFit"])},
        NodeAffinity={"addedAffinity": requires_node("pool", "ours")["nodeAffinity"]},
        NodeLabel={"absentLabels": ["retiring"]},
    )
    ours = {"pool": "ours"}
    state = cluster(
        node("good", labels=ours),
        node("foreign"),
        node("retiring", labels={**ours, "retiring": ""}),
        node("small", cpu="1", labels=ours),
    )
    assert not profile.known
    assert fits(state, pod("new", cpu="2"), profile) == "good"


RUNNABLE = {
    "a lock that is not used": "leaderElection: {leaderElect: false, resourceLock: endpoints}",
    "zero for a default": "leaderElection: {leaderElect: true, retryPeriod: 0s}",
    "args that nothing reads": "profiles: [{pluginConfig: [{name: ImageLocality, args: {a: 1}}]}]",
}


@pytest.mark.parametrize("text", RUNNABLE.values(), ids=list(RUNNABLE))
def test_what_kube_scheduler_starts_with_is_accepted(text):
    assert parse_schedulers(YAML_HEADER + text, "scheduler.yaml").profile("default-scheduler").known


def test_a_misspelt_name_that_kube_scheduler_ignores_is_a_warning():
    profile = {
        "plugins": {"score": change(off=["ImageLocallity"])},
        "pluginConfig": [{"name": "NodeResourceFit"}],
    }
    schedulers = schedulers_from({**HEADER, "profiles": [profile]})
    assert schedulers.profile("default-scheduler").known
    assert [message.rpartition("did you mean ")[2] for _, message in schedulers.warnings] == [
        "ImageLocality?",
        "NodeResourcesFit?)",
    ]


def args(plugin, text):
    return f"profiles:\n- pluginConfig:\n  - name: {plugin}\n    args:\n      {text}"


def plugins(text):
    return f"profiles:\n- plugins:\n    {text}"


ARGS = "7: profiles[0].pluginConfig[0].args"
ERRORS = {
    "percentageOfNodesToScore: 101": "3: percentageOfNodesToScore: must be at most 100",
    "profile: []": "3: profile: unknown key; did you mean profiles?",
    "podInitialBackoffSeconds: 11": "podMaxBackoffSeconds: must be at least podInitial",
    "leaderElection: {retryPeriod: 2}": "3: leaderElection.retryPeriod:",
    "leaderElection: {leaderElect: true, leaseDuration: 5s}": "leaseDuration: 5s must be above",
    "leaderElection: {leaderElect: true, retryPeriod: 9s}": "renewDeadline: 10s must be above 1.2",
    "leaderElection: {leaderElect: true, resourceLock: endpoints}": "resourceLock: must be leases",
    "profiles: [{schedulerName: a}, {}]": "3: profiles[1].schedulerName: is required",
    "profiles: [{schedulerName: a}, {schedulerName: a}]": "a is used twice",
    plugins("scores: {}"): "5: profiles[0].plugins.scores: is not an extension point; did you mean",
    plugins("score: {enabled: [{name: NodePorts}]}"): "enabled[0].name: NodePorts is not a score",
    plugins("filter: {enabled: [{name: NodeName}, {name: NodeName}]}"): "NodeName is enabled twice",
    plugins("score: {enabled: [{name: ImageLocality, weight: -1}]}"): "weight: must be at least 0",
    plugins("multiPoint: {disabled: [{name: '*'}]}"): "plugins.queueSort: needs exactly one",
    plugins("bind: {disabled: [{name: '*'}]}"): "5: profiles[0].plugins.bind: needs at least one",
    args(
        "NodeResourcesFit", "scoringStrategy: {type: MostAlocated}"
    ): "did you mean MostAllocated?",
    args("NodeResourcesFit", "scoringStrategy: {}"): f"{ARGS}.scoringStrategy.type: is required",
    args(
        "NodeResourcesFit", "scoringStrategy: {type: RequestedToCapacityRatio}"
    ): "needs requested",
    args(
        "NodeResourcesFit", "kind: NodeAffinityArgs"
    ): f"{ARGS}.kind: must be NodeResourcesFitArgs",
    args("NodeResourcesFit", "ignoredResourceGroups: [a/b]"): f"{ARGS}.ignoredResourceGroups[0]:",
    args("NodeResourcesBalancedAllocation", "resources: [{name: cpu, weight: 2}]"): "must be 1",
    args("InterPodAffinity", "hardPodAffinityWeight: 101"): f"{ARGS}.hardPodAffinityWeight:",
    args(
        "PodTopologySpread",
        "defaultConstraints: [{maxSkew: 1, topologyKey: a, whenUnsatisfiable: DoNotSchedule}]",
    ): f"{ARGS}.defaultConstraints: needs defaultingType: List",
    args(
        "NodeAffinity",
        "addedAffinity: {requiredDuringSchedulingIgnoredDuringExecution:"
        " {nodeSelectorTerms: [{matchExpressions: [{key: a, operator: Is}]}]}}",
    ): 'nodeSelectorTerms[0]: "Is" is not an operator',
}


@pytest.mark.parametrize(("text", "message"), ERRORS.items(), ids=list(ERRORS.values()))
def test_an_error_names_its_line_and_key(text, message):
    with pytest.raises(RestowError, match=rf"^scheduler\.yaml:.*{re.escape(message)}"):
        parse_schedulers(YAML_HEADER + text, "scheduler.yaml")


NO_CONFIGURATION = {
    "": "is empty",
    "kind: DeschedulerPolicy": "expected KubeSchedulerConfiguration.*it has DeschedulerPolicy",
    "apiVersion: audit.k8s.io/v1\nkind: Policy": "expected KubeSchedulerConfiguration",
    "- 1": "expected KubeSchedulerConfiguration",
    f"{YAML_HEADER}---\n{YAML_HEADER}": "has 2 scheduler configurations",
    YAML_HEADER.replace("v1", "v1beta1"): "apiVersion: .* is not allowed",
}


@pytest.mark.parametrize(("text", "message"), NO_CONFIGURATION.items())
def test_a_file_must_hold_one_configuration(text, message):
    with pytest.raises(RestowError, match=message):
        parse_schedulers(text, "scheduler.yaml")


def test_a_fault_inside_a_config_map_has_the_line_of_the_file(tmp_path):
    inner = textwrap.indent(f"{YAML_HEADER}parallelism: 0\n", "    ")
    path = tmp_path / "map.yaml"
    path.write_text(f"kind: ConfigMap\ndata:\n  notes: '{{ no yaml'\n  config.yaml: |\n{inner}")
    with pytest.raises(RestowError, match=r"map\.yaml:7: parallelism"):
        load_schedulers(path)


def test_no_value_of_the_wrong_type_ends_in_a_traceback():
    def places(value):
        inside = value.items() if isinstance(value, dict) else enumerate(value)
        for key, each in list(inside):
            yield value, key
            yield from places(each) if isinstance(each, dict | list) else ()

    config = scenario(3, incoming=0, nodes=1).config
    config["profiles"] = config["profiles"][1:2]
    refused = 0
    for holder, key in places(config):
        right = holder[key]
        for holder[key] in (None, "x", -1, [None], {}):
            try:
                parse_schedulers(json.dumps(config), "scheduler.json")
            except RestowError:
                refused += 1
        holder[key] = right
    assert refused > 100
