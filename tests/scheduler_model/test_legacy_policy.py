"""Reading a legacy scheduler Policy."""

import json

import pytest

from restow._base.errors import RestowError
from restow._scheduler_model.config import legacy, parse_schedulers
from tests.scheduler_model.asking import fits, schedulers_from, scores
from tests.support import builders as make
from tests.support.builders import cluster, node, pod

MANDATORY = ["NodeUnschedulable", "TaintToleration"]


def profile_of(**fields):
    return schedulers_from({"kind": "Policy", "apiVersion": "v1", **fields}).profile(
        "default-scheduler"
    )


def filters(profile):
    return [it.name for it in profile.plugins["filter"] if it.name != "DynamicResources"]


def weighing(**weights):
    return [{"name": name, "weight": weight} for name, weight in weights.items()]


def test_absent_lists_mean_the_defaults_and_empty_ones_nothing():
    default, empty = profile_of(), profile_of(predicates=[], priorities=[])
    assert filters(default)[:3] == ["NodeUnschedulable", "NodeResourcesFit", "NodeName"]
    assert len(filters(default)) == 12
    assert default.weights == {
        **dict.fromkeys(("NodeResourcesFit", "NodeResourcesBalancedAllocation", "NodeAffinity"), 1),
        **dict.fromkeys(("TaintToleration", "InterPodAffinity", "ImageLocality"), 1),
        "PodTopologySpread": 2,
        "NodePreferAvoidPods": 10_000,
    }
    assert (filters(empty), empty.weights) == (MANDATORY, {})
    assert [plugin.name for plugin in empty.plugins["bind"]] == ["DefaultBinder"]


def test_predicates_run_in_a_fixed_order():
    listed = [{"name": name} for name in ("MatchInterPodAffinity", "PodFitsHostsPorts", "HostName")]
    assert filters(profile_of(predicates=listed)) == [
        *("NodeUnschedulable", "NodeName", "NodePorts", "TaintToleration", "InterPodAffinity")
    ]


def test_every_name_gives_a_profile_that_works():
    priorities = {*legacy.PRIORITIES, *legacy.RESOURCE_PRIORITIES, "EqualPriority"}
    priorities |= {alias for alias in legacy.ALIASES if alias.endswith("Priority")}
    predicates = {*legacy.PREDICATES, *legacy.ALIASES} - priorities
    profile = profile_of(
        predicates=[{"name": name} for name in predicates],
        priorities=weighing(**dict.fromkeys(priorities, 1)),
    )
    state, new = cluster(node("a"), node("b", cpu="1")), pod("new", cpu="2", memory="8Gi")
    assert fits(state, new, profile) == "a"
    several = (
        "NodeResourcesLeastAllocated",
        "NodeResourcesMostAllocated",
        "RequestedToCapacityRatio",
    )
    assert [scores(name, state, new, profile) for name in several] == [[50], [50], [50]]


@pytest.mark.parametrize(
    ("weights", "weight", "by_default"),
    [
        ({"SelectorSpreadPriority": 3}, 3, [66, 100]),
        ({"ServiceSpreadingPriority": 3}, 3, [66, 100]),
        ({"EvenPodsSpreadPriority": 4}, 4, None),
        ({"EvenPodsSpreadPriority": 4, "SelectorSpreadPriority": 3}, 4, [66, 100]),
    ],
)
def test_the_spreading_priorities_are_one_plugin(weights, weight, by_default):
    profile = profile_of(priorities=weighing(**weights, EqualPriority=1))
    state = cluster(node("a"), node("b"), make.workload("web", "a"))
    new = pod("new", labels={"app": "web"}, owners=[make.owner("ReplicaSet", "web")])
    assert profile.weights == {"PodTopologySpread": weight}
    assert scores("PodTopologySpread", state, new, profile) == by_default


def preferring(label, weight=2):
    argument = {"labelPreference": {"label": label, "presence": True}}
    return {"name": f"Has-{label}", "weight": weight, "argument": argument}


@pytest.mark.parametrize("name", ["CheckNodeLabelPresence", "NotRetiring"])
def test_arguments_configure_the_removed_plugins(name):
    shape = [{"utilization": 0, "score": 0}, {"utilization": 100, "score": 10}]
    profile = profile_of(
        predicates=[
            {"name": name, "argument": {"labelsPresence": {"labels": ["retiring"]}}},
            {"name": "Region", "argument": {"serviceAffinity": {"labels": ["region"]}}},
        ],
        priorities=[
            preferring("ssd"),
            preferring("new"),
            {"name": "Racks", "weight": 3, "argument": {"serviceAntiAffinity": {"label": "rack"}}},
            {
                "name": "Pack",
                "weight": 5,
                "argument": {"requestedToCapacityRatioArguments": {"shape": shape}},
            },
        ],
    )
    state = cluster(node("a", labels={"ssd": ""}), node("b"), node("c", labels={"retiring": ""}))
    assert filters(profile) == [*MANDATORY, "NodeLabel", "ServiceAffinity"]
    assert profile.weights == {"NodeResourcesFit": 5, "NodeLabel": 4, "ServiceAffinity": 3}
    assert profile.packs
    assert scores("NodeLabel", state, pod("new"), profile) == [50, 0]


def test_a_policy_in_a_config_map_takes_the_name_it_is_given():
    policy = {"kind": "Policy", "priorities": weighing(MostRequestedPriority=1)}
    text = json.dumps({"kind": "ConfigMap", "data": {"policy.cfg": json.dumps(policy)}})
    assert parse_schedulers(text, "map.json", "restow").profile("restow").packs


def test_an_extender_makes_the_profile_unknown():
    absent = {"name": "Stays", "argument": {"labelsPresence": {"labels": ["retiring"]}}}
    profile = profile_of(extenders=[{"urlPrefix": "http://127.0.0.1:1"}], predicates=[absent])
    assert not profile.known
    assert fits(cluster(node("a"), node("b", labels={"retiring": ""})), pod("new"), profile) == "a"


ERRORS = {
    r"predicates\[0\].name: .*did you mean PodFitsResources\?": {
        "predicates": [{"name": "PodFitResources"}]
    },
    r"priorities\[0\].weight: must be above 0": {"priorities": weighing(EqualPriority=0)},
    r"priorities\[1\].weight: must be 2": {"priorities": [preferring("a"), preferring("b", 3)]},
    r"predicates\[0\].argument: needs exactly one": {"predicates": [{"name": "X", "argument": {}}]},
    "hardPodAffinitySymmetricWeight: must be at most": {"hardPodAffinitySymmetricWeight": 101},
}


@pytest.mark.parametrize(("message", "fields"), ERRORS.items(), ids=list(ERRORS))
def test_an_error_names_its_key(message, fields):
    with pytest.raises(RestowError, match=rf"^scheduler\.json:\d+: {message}"):
        profile_of(**fields)
