"""Consolidate in one plan: which nodes go, what keeps the others, and what it refuses to read."""

import json

import pytest

from benchmarks.consolidate import planned
from benchmarks.consolidate.outcome import consolidating
from benchmarks.consolidate.scenario import scenario
from restow._base.clock import format_time
from restow._cli.main import restow
from restow._config.problems import InvalidFileError
from restow._planning.planner import AssumingExecutor
from restow._policy.reading import parse_policy
from restow._rebalancer.metrics import CycleMetrics
from restow._strategies import STRATEGIES
from restow._strategies.packing import kept_room, losses
from tests.support.builders import (
    NOW,
    apart_from,
    budget,
    flatten,
    local_volume,
    mounting,
    node,
    pod,
    spread,
    workload,
)
from tests.support.plans import held, moved, plan, policy
from tests.support.workloads import deployment
from tests.usage.scenes import GIB, node_metrics, pod_metrics

TYPE = "node.kubernetes.io/instance-type"
PRICES = {"cheap": 0.1, "fair": 0.15, "dear": 0.2, "dear/spot": 0.05}
CAPACITY = "karpenter.sh/capacity-type"


def typed(name, kind, labels=None, **more):
    return node(name, labels={TYPE: kind, **(labels or {})}, **more)


def changed(written, **metadata):
    written["metadata"] |= metadata
    return written


def offering(written, resource, amount):
    for figures in ("capacity", "allocatable"):
        written["status"][figures] = written["status"][figures] | {resource: str(amount)}
    return written


def consolidate(objects, strategies=None, top=None, fence=True, **args):
    args = {"maxNodes": "100%", "prices": PRICES} | args
    return plan(objects, {**(strategies or {}), "Consolidate": args}, fence=fence, top=top)


def emptied(result):
    return [each.node for each in result.emptied]


def kept(result):
    return {each.node: f"{each.pod} {each.detail}" for each in result.kept}


def singles(on, cpu, **more):
    return [
        workload(f"{name}-app{at}", name, cpu=cpu, **more) for at, name in enumerate(on.split())
    ]


ANCHOR = [node("base"), pod("bare", "base")]

CHOICES = {
    "the dearer node goes, though it takes more moves": (
        [typed("a", "cheap"), typed("b", "dear"), singles("a b b", "500m")],
        ["b"],
    ),
    "at one price, the node with fewer pods goes": (
        [typed("a", "fair"), typed("b", "fair"), singles("a a b", "500m")],
        ["b"],
    ),
    "two cheaper nodes save more than the dearest": (
        [
            ANCHOR,
            typed("a", "dear", cpu="3"),
            [typed(it, "fair", cpu="2") for it in "bc"],
            singles("a", "2500m"),
            singles("b c", "1500m"),
        ],
        ["b", "c"],
    ),
    "the label outranks the instance type": (
        [typed("a", "cheap", {"restow/price": "3"}), typed("b", "dear"), singles("a b", "500m")],
        ["a"],
    ),
    "without a price, the larger node goes": (
        [node("a", cpu="8"), node("b"), singles("a a b", "500m")],
        ["a"],
    ),
    "a spot node has a price of its own": (
        [typed("a", "dear", {CAPACITY: "spot"}), typed("b", "cheap"), singles("a b", "500m")],
        ["b"],
    ),
    "MIG slices count towards a node's size": (
        [node("a", cpu="8"), offering(node("b"), "nvidia.com/mig-1g.10gb", 7), singles("a b", "1")],
        ["b"],
    ),
    "no node is filled past the target": ([node("a"), node("b"), singles("a b", "1800m")], []),
    "a node is filled right up to it": ([ANCHOR, node("a"), singles("a", "3300m")], ["a"]),
    "a DaemonSet's requests keep no node": (
        [ANCHOR, node("a"), singles("a", "1"), workload("d", "a base", kind="DaemonSet", cpu="2")],
        ["a"],
    ),
    "replicas that must be apart keep a node each": (
        [
            [node(it, cpu=cpu) for it, cpu in zip("abc", "448", strict=True)],
            workload("web", "a b", affinity=apart_from("web")),
            singles("c", "1"),
        ],
        ["c"],
    ),
    "hard spread keeps a node in each zone": (
        [
            node("a1", zone="a"),
            node("a2", zone="a", cpu="8"),
            node("b1", zone="b"),
            workload("web", "a2 b1", topologySpreadConstraints=[spread("web")]),
        ],
        ["a2"],
    ),
    "a node that is empty already is handed over": ([ANCHOR, node("a")], ["a"]),
    "a node that has just been added is not traded for an old one": (
        [
            node("old"),
            singles("old", "1"),
            changed(node("new"), creationTimestamp=format_time(NOW)),
        ],
        [],
    ),
}


@pytest.mark.parametrize(("objects", "expected"), CHOICES.values(), ids=list(CHOICES))
def test_the_set_that_saves_most_is_emptied(objects, expected):
    result = consolidate(objects)
    assert emptied(result) == expected
    assert {move.pod.node for move in result.moves} <= set(emptied(result))
    assert not {move.booked_on for move in result.moves} & set(emptied(result))


APP = workload("app", "a")
KEEPERS = {
    "scale-down-disabled": [
        changed(
            node("a"), annotations={"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}
        )
    ],
    "karpenter.sh/do-not-disrupt": [
        changed(node("a"), annotations={"karpenter.sh/do-not-disrupt": "true"})
    ],
    "shop/d-0 is annotated do-not-disrupt": [
        workload("d", "a", kind="DaemonSet", annotations={"karpenter.sh/do-not-disrupt": "true"})
    ],
    "shop/waits is Pending, and would take the node": [pod("waits", cpu="4")],
    "minNodeAge": [changed(node("a"), creationTimestamp=format_time(NOW - 600))],
    "control plane": [node("a", labels={"node-role.kubernetes.io/control-plane": ""})],
    "virtual": [node("a", labels={"type": "virtual-kubelet"})],
    "no other node would take it: 1 node(s) didn't match pod anti-affinity": [
        workload("web", "a base", affinity=apart_from("web"))
    ],
    "cordoned": [node("a", cordoned=True)],
    "an autoscaler is removing it": [
        node("a", taints=["ToBeDeletedByClusterAutoscaler=1:NoSchedule"])
    ],
    "shop/app-0 the budget app allows no disruption": [budget("app", allowed=0)],
    "shop/db-0 no other node": [
        local_volume("data", "a"),
        workload("db", "a", kind="StatefulSet", volumes=mounting("data")),
    ],
    "shop/big-0 no node that stays takes it": [workload("big", "a", cpu="3400m")],
}


@pytest.mark.parametrize(("says", "objects"), KEEPERS.items(), ids=list(KEEPERS))
def test_a_node_that_stays_is_left_whole_and_says_what_keeps_it(says, objects):
    assert emptied(consolidate([ANCHOR, node("a"), APP])) == ["a"]
    result = consolidate([ANCHOR, node("a"), APP, objects])
    assert (emptied(result), moved(result)) == ([], [])
    assert says in kept(result)["a"]
    assert "shop/bare it has no owner" in kept(result)["base"]


@pytest.mark.parametrize(
    "objects",
    [
        [pod("waits", cpu="5")],
        [pod("waits", cpu="4", nodeSelector={"pool": "gpu"})],
        [pod("waits", cpu="4", schedulingGates=[{"name": "queue"}])],
        [pod("waits", cpu="4"), workload("logs", "a base", kind="DaemonSet")],
    ],
)
def test_a_pending_pod_that_would_not_take_the_node_does_not_keep_it(objects):
    assert emptied(consolidate([ANCHOR, node("a"), APP, objects])) == ["a"]


def test_a_node_that_another_strategy_keeps_says_so():
    objects = [node("a"), node("b"), workload("web", "a b")]
    result = plan(objects, {"RemoveDuplicates": {}, "Consolidate": {}}, fence=True, keepApart=False)
    assert "another strategy would complain" in kept(result)["a"]


def test_a_selector_that_matches_no_node_draws_a_warning():
    (warning,) = consolidate([ANCHOR, node("a")], nodeSelector="pool=genral").warnings
    assert "nodeSelector of Consolidate" in warning.message


FOUR = [
    [typed(it, kind) for it, kind in zip("abcd", ["cheap", "fair", "dear", "fair"], strict=True)]
]
FOUR += singles("a b c d d", "300m")


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ({}, "bcd"),
        ({"maxNodes": "10%"}, "c"),
        ({"maxNodes": 2}, "bc"),
        ({"minNodes": 2}, "bc"),
        ({"minNodes": {f"{TYPE}=fair": 1}}, "abc"),
        ({"nodeSelector": f"{TYPE}=fair"}, "b"),
        ({"nodeSelector": f"{TYPE}=fair", "minNodes": 0}, "bd"),
        ({"targetThresholds": {"pods": 3}}, "bc"),
    ],
)
def test_arguments_bound_the_choice(args, expected):
    assert emptied(consolidate(FOUR, **args)) == list(expected)


def test_min_nodes_goes_by_the_name_of_a_pool():
    pooled = [node(it, labels={"eks.amazonaws.com/nodegroup": "batch"}) for it in "ab"]
    result = consolidate([ANCHOR, pooled, node("c")], minNodes={"batch": 2, "bacth": 1})
    assert (emptied(result), kept(result)["a"]) == (["c"], " minNodes is 2 for batch")
    assert "NoSuchPool" in {each.code for each in result.warnings}


@pytest.mark.parametrize(("gibs", "freed"), [(6, 1), (7, 0)])
def test_no_node_is_filled_past_the_target_by_real_use(cli, gibs, freed):
    used = [
        [node_metrics(it, 100, gibs * GIB), pod_metrics(f"{it}-app-0", 100, gibs * GIB)]
        for it in "ab"
    ]
    apps = [deployment(f"{it}-app", [it]) for it in "ab"]
    answer = cli.json("plan --consolidate", [node("a"), node("b"), apps, used])
    assert len(answer["emptied"]) == freed
    assert freed or "85% of its memory in use" in answer["kept"][0]["detail"]


ZONED = [
    [typed(f"{zone}{at}", "fair", zone=zone) for zone in "ab" for at in "123"],
    [deployment(it, [it], cpu="1100m") for it in ("a1", "a2", "a3", "b1", "b2", "b3")],
]


@pytest.mark.parametrize(("survive", "freed"), [("none", 4), ("node", 3), ("zone", 2)])
def test_survive_keeps_room_for_a_loss_and_the_plan_says_what_one_costs(cli, survive, freed):
    document = consolidating(prices=PRICES, survive=survive)
    answer = cli.json("plan --consolidate", ZONED, document)
    assert answer["saving"] == {
        "nodes": freed,
        "unpriced": 0,
        "perHour": pytest.approx(0.15 * freed),
        "perMonth": pytest.approx(109.5 * freed),
        "share": pytest.approx(freed / 6, abs=1e-6),
    }
    before, after = (answer["zoneLoss"][when]["pending"] for when in ("before", "after"))
    assert (before, after > 0) == (0, survive != "zone")
    assert survive == "none" or "Survive" in {each["cause"] for each in answer["kept"]}


def test_a_large_clusters_zone_loss_is_an_estimate_and_says_so(cli, monkeypatch):
    exact = cli.json("plan --consolidate", ZONED)["zoneLoss"]["after"]
    monkeypatch.setattr(losses, "_MOST_PODS_SIMULATED", 0)
    assert cli.json("plan --consolidate", ZONED)["zoneLoss"]["after"] == exact | {"estimated": True}
    table = " ".join(cli.run("plan --consolidate", ZONED).split())
    assert f"about 0 pods Pending now, and about {exact['pending']} afterwards" in table


def test_a_dry_run_exports_what_it_would_free():
    metrics = CycleMetrics()
    assert (
        metrics.registry.get_sample_value("restow_dry_run_freed_nodes", {"cycle": "next"}) is None
    )
    metrics.dry_run.show(consolidate(FOUR, maxNodes=1))

    def sample(name, **labels):
        return metrics.registry.get_sample_value(f"restow_dry_run_{name}", labels)

    assert [sample("freed_nodes", cycle=it) for it in ("next", "later")] == [1, 2]
    assert [sample("saving_per_hour", cycle=it) for it in ("next", "later")] == [0.2, 0.3]
    assert sample("moves", strategy="Consolidate", profile="default") == 1


def test_no_pod_lands_on_a_node_that_waits_for_its_turn():
    result = consolidate(FOUR, maxNodes=1)
    assert [place.node for move in result.moves for place in move.landing] == ["a"]
    purposes = {name: fence.purpose for name, fence in result.moves[0].fences}
    assert purposes == {"c": "Empty", "b": "Later", "d": "Later"}
    assert "maxNodes is 1" in kept(result)["b"]


def test_a_limit_leaves_whole_nodes():
    result = consolidate(FOUR, top={"maxNoOfPodsToEvictTotal": 3})
    assert (emptied(result), len(result.moves)) == (["b", "c"], 2)
    assert "maxNoOfPodsToEvictTotal" in kept(result)["d"]


def test_outside_a_window_not_even_an_empty_node_is_fenced():
    windows = [{"schedule": "0 22 * * *", "duration": "1h"}]
    result = plan([ANCHOR, node("a")], {"Consolidate": {}}, fence=True, windows=windows)
    assert (emptied(result), kept(result)["a"]) == (
        [],
        " it is empty already, and can't be fenced now",
    )


def test_without_fences_the_holds_name_the_setting():
    result = consolidate([ANCHOR, singles("base", "1"), node("a"), APP], fence=False)
    assert (emptied(result), held(result)["app-0"]) == ([], "WouldReturn")
    assert "restow.fence" in kept(result)["a"]


def test_the_first_nodes_small_pods_leave_a_gap_for_the_last_ones_large_pod():
    takers = [[node(it), pod(f"bare-{it}", it, cpu="400m")] for it in "xy"]
    sources = [typed("a", "dear"), typed("b", "cheap"), singles("a a a a a a", "500m")]
    result = consolidate([takers, sources, workload("big", "b", cpu="3")])
    assert emptied(result) == ["a", "b"]
    assert max(result.after["cpu"]) == 3400


def test_a_landing_out_of_order_on_a_node_that_stays_is_no_miss(monkeypatch):
    booked, carry_out = [], AssumingExecutor.carry_out

    def record(executor, bookings):
        booked.extend(bookings)
        return carry_out(executor, bookings)

    monkeypatch.setattr(AssumingExecutor, "carry_out", record)
    homes = [[node(it), pod(f"bare-{it}", it, cpu="2")] for it in "xy"]
    first, second = consolidate([homes, node("a"), singles("a a", "1")]).moves
    _, aims = (each.aims for each in booked)
    assert (first.booked_on in aims, first.booked_on in second.cures) == (False, True)
    assert "a" not in second.cures


def test_a_node_that_only_the_gates_refuse_makes_way_for_another():
    # It tolerates the fence, and the scheduler would put it back.
    clinging = workload("clings", "a", tolerations=[{"operator": "Exists"}])
    result = consolidate([typed("a", "dear"), typed("b", "cheap"), clinging, singles("b b", "1")])
    assert emptied(result) == ["b"]
    assert kept(result)["a"].startswith("shop/clings-0")


def test_beside_low_node_utilization_it_stays_within_that_target_too():
    low = {"LowNodeUtilization": {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}}
    result = consolidate([[node(it) for it in "abcd"], singles("a b c d", "700m")], low)
    assert len(emptied(result)) == 2
    assert max(result.after["cpu"]) <= 2000
    assert "LowNodeUtilization fills" in str(policy(low | {"Consolidate": {}}, fence=True).warnings)


def test_unknown_and_unreadable_prices_draw_one_warning_each():
    nodes = [typed("a", "odd"), typed("b", "odd"), typed("c", "dear", {"restow/price": "NaN"})]
    result = consolidate([ANCHOR, nodes])
    warnings = [each for each in result.warnings if "Price" in each.code]
    assert [each.code for each in warnings] == ["BadPrice", "NoPrice"]
    assert dict(result.emptied) == {"a": None, "b": None, "c": 0.2}


def test_the_order_of_the_input_changes_nothing():
    objects = list(flatten([[node(it) for it in "abcdef"], singles("a a b c c d e f f", "900m")]))
    plans = [consolidate(each) for each in (objects, objects[::-1])]
    assert plans[0].emptied
    assert moved(plans[0]) == moved(plans[1])


@pytest.mark.parametrize(
    "args",
    [
        "prices: {m6i.xlarge: -1}",
        "prices: {m6i.xlarge: cheap}",
        "prices: {m6i.xlarge: .nan}",
        "prices: {m6i.xlarge: .inf}",
        "targetThresholds: {cpu: 0}",
        "targetThresholds: {cpu: 101}",
        "targetThresholds: {}",
        "maxNodes: 0",
        "minNodes: -1",
        "minNodes: {general: -1}",
        "minNodes: {'a b=c': 1}",
        "survive: region",
        "keepEmptyFor: 0s",
        "minNodeAge: 30",
        "nodeSelector: a in b",
    ],
)
def test_a_bad_argument_is_refused_with_its_line(args):
    text = f"""\
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
profiles:
- name: default
  plugins: {{balance: {{enabled: [Consolidate]}}}}
  pluginConfig:
  - name: Consolidate
    args:
      {args}
"""
    with pytest.raises(InvalidFileError, match=f":9: Consolidate.{args.partition(':')[0]}"):
        parse_policy(text, STRATEGIES)


def test_plan_needs_no_policy_to_say_what_could_be_freed(tmp_path, capsys):
    assert restow(["demo", "consolidate", "--save", str(tmp_path), "-ojson"]) == 0
    shown = json.loads(capsys.readouterr().out)
    asking = ["plan", "--consolidate", f"--snapshot={tmp_path}/cluster.json", "-ojson"]
    assert restow([*asking, f"--policy-config-file={tmp_path}/policy.yaml"]) == 0
    assert json.loads(capsys.readouterr().out)["emptied"] == shown["emptied"]
    assert restow(asking) == 0
    answer = json.loads(capsys.readouterr().out)
    assert len(answer["emptied"]) >= len(shown["emptied"]) == 5
    assert "restow.fence" in answer["assumptions"][0]
    assert "restow.startFirst" in answer["assumptions"][1]


def test_on_a_generated_cluster_every_node_that_is_begun_is_emptied_within_the_target():
    made = scenario(seed=2)
    outcome = planned.play(made, consolidating(maxNodes="100%"))
    freed = outcome.freed(made)
    assert made.price_of(freed) == pytest.approx(7.452)  # the most, as CP-SAT proves
    assert {name for _, name in outcome.left[0]} <= freed
    assert (outcome.moves[1:], outcome.pending, outcome.moved_again(made)) == ([0], 0, 0)
    assert not outcome.more_fragile(made)
    assert 0.8 < outcome.fullest(made) <= 0.85


def test_with_no_fresh_start_left_it_keeps_to_the_target_and_most_of_the_saving(monkeypatch):
    monkeypatch.setattr(kept_room, "_FRESH_STARTS", 0)
    made = scenario(seed=2)
    outcome = planned.play(made, consolidating(maxNodes="100%"))
    assert made.price_of(outcome.freed(made)) > 0.95 * 7.452
    assert (outcome.pending, bool(outcome.more_fragile(made))) == (0, False)
    assert outcome.fullest(made) <= 0.85


@pytest.mark.parametrize(("taints", "freed"), [("Honor", 2), ("Ignore", 0)])
def test_a_fenced_node_no_longer_counts_for_a_spread_that_honors_taints(taints, freed):
    rule = spread("web", key="kubernetes.io/hostname", nodeTaintsPolicy=taints)
    old = [node(name, labels={"pool": "old"}) for name in ("old1", "old2")]
    web = workload("web", "n1 n2 old1 old2", topologySpreadConstraints=[rule])
    result = consolidate([node("n1"), node("n2"), old, web], nodeSelector="pool=old", minNodes=0)
    assert len(result.emptied) == len(result.moves) == freed
