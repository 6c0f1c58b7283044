"""What must hold of any plan, on seeded random clusters. The checks read only the manifests."""

import random
from collections import Counter

import pytest

from restow._cluster.placement import HOSTNAME
from restow._cluster.wire import PREFERRED, REQUIRED
from restow._planning.planner import make_plan, play_cycle
from restow._scheduler_model.profiles import Schedulers
from tests.planning.scenes import AFFINITY, ANTI_AFFINITY, DUPLICATES, SPREAD, packing_scheduler
from tests.support.builders import (
    NOW,
    apart_from,
    budget,
    cluster,
    flatten,
    node,
    prefers_node,
    requires_node,
    spread,
    workload,
)
from tests.support.plans import policy

SEEDS = range(60)
PROTECTED = [
    {"kind": "DaemonSet"},
    {"priority": 2_000_000_000},
    {"volumes": [{"name": "scratch", "emptyDir": {}}]},
    {"namespace": "kube-system"},
    {"owners": None},
]


def rules(rng, app):
    return rng.choice(
        [
            {},
            {},
            {"kind": "StatefulSet"},
            {"affinity": apart_from(app)},
            {"affinity": apart_from(app, weight=50)},
            {"affinity": requires_node("disk", "ssd")},
            {"affinity": prefers_node("disk", "ssd")},
            {"topologySpreadConstraints": [spread(app)]},
            {"topologySpreadConstraints": [spread(app), spread(app, key=HOSTNAME, hard=False)]},
        ]
    )


class World:
    def __init__(self, seed):
        rng = random.Random(seed)
        self.room = {
            f"n{number}": rng.choice([2000, 4000, 8000]) for number in range(rng.randint(3, 9))
        }
        self.objects = [
            node(
                name,
                cpu=f"{millis}m",
                zone=rng.choice("abc"),
                labels={"disk": rng.choice(["ssd", "hdd"])},
                taints=rng.choices([[], ["old:NoSchedule"], ["old:PreferNoSchedule"]], [6, 1, 1])[
                    0
                ],
            )
            for name, millis in self.room.items()
        ]
        self.cpu, self.allowed, self.used = {}, {}, Counter()
        for number in range(rng.randint(3, 14)):
            self._add_app(rng, f"{'safe' if rng.random() < 0.2 else 'app'}{number}")
        self.limits = {
            f"maxNoOfPodsToEvict{scope}": rng.randint(1, 8)
            for scope in ("Total", "PerNode", "PerNamespace")
            if rng.random() < 0.3
        }
        self.packs = rng.random() < 0.35
        deviation = rng.random() < 0.3
        low = {
            "thresholds": {"cpu": 10 if deviation else 30},
            "targetThresholds": {"cpu": 10 if deviation else 55},
            "useDeviationThresholds": deviation,
        }
        self.strategies = {
            "RemovePodsViolatingNodeTaints": {"includePreferNoSchedule": True},
            AFFINITY: {"nodeAffinityType": [REQUIRED, PREFERRED]},
            **ANTI_AFFINITY,
            **DUPLICATES,
            SPREAD: {"constraints": ["DoNotSchedule", "ScheduleAnyway"]},
            **(
                {"HighNodeUtilization": {"thresholds": {"cpu": 50}}}
                if self.packs
                else {"LowNodeUtilization": low}
            ),
        }
        if self.packs and rng.random() < 0.6:
            # The others leave packing little to do.
            self.strategies = {"HighNodeUtilization": self.strategies["HighNodeUtilization"]}
        self.pace = rng.choice([1, 2, 5])
        self.apart = not self.packs or seed % 3 == 0  # It leaves packing few moves.

    def _add_app(self, rng, app):
        millis = self.cpu[app] = rng.choice([100, 250, 500, 900])
        places = []
        # The last node has just joined.
        for name in rng.choices(list(self.room)[:-1], k=rng.randint(1, 7)):
            if self.used[name] + millis <= self.room[name]:
                self.used[name] += millis
                places.append(name)
        shape = rng.choice(PROTECTED) if app.startswith("safe") else rules(rng, app)
        self.objects.append(workload(app, places, cpu=f"{millis}m", **shape))
        if rng.random() < 0.3 and app.startswith("app"):
            allowed = self.allowed[app] = rng.randint(0, 2)
            self.objects.append(
                budget(app, allowed=allowed, healthy=len(places), desired=len(places) - allowed)
            )

    def setting(self, folder):
        schedulers = packing_scheduler(folder) if self.packs else Schedulers.default()
        return policy(
            self.strategies, top=self.limits, maxUnavailable=self.pace, keepApart=self.apart
        ), schedulers


def app_of(move):
    return move.pod.name.rpartition("-")[0]


def outline(result):
    moves = [(move.pod.key, move.wave, move.landing, move.reason) for move in result.moves]
    return moves, [(hold.pod.key, hold.cause, hold.detail) for hold in result.holds]


@pytest.mark.parametrize("seed", SEEDS)
def test_no_protection_limit_budget_or_node_is_overrun(seed, tmp_path):
    world = World(seed)
    moves = make_plan(cluster(world.objects), *world.setting(tmp_path), NOW).moves
    assert not [move.pod.key for move in moves if app_of(move).startswith("safe")]
    assert len({move.pod.key for move in moves}) == len(moves)
    scopes = {
        "Total": lambda _: "",
        "PerNode": lambda p: p.node,
        "PerNamespace": lambda p: p.namespace,
    }
    for scope, of in scopes.items():
        most = max(Counter(of(move.pod) for move in moves).values(), default=0)
        assert most <= world.limits.get(f"maxNoOfPodsToEvict{scope}", most)
    for (app, _), together in Counter((app_of(move), move.wave) for move in moves).items():
        assert together <= min(world.pace, world.allowed.get(app, world.pace))
    used = world.used.copy()
    for batch in sorted({move.batch for move in moves}):
        in_batch = [move for move in moves if move.batch == batch]
        for move in in_batch:
            used[move.booked_on] += world.cpu[app_of(move)]
        assert all(used[name] <= world.room[name] for name in used)
        for move in in_batch:
            used[move.pod.node] -= world.cpu[app_of(move)]


@pytest.mark.parametrize("seed", SEEDS)
def test_balancing_again_and_again_ends_in_an_empty_plan(seed, tmp_path):
    world = World(seed)
    world.limits = {}
    state, setting = cluster(world.objects), world.setting(tmp_path)
    # An hour apart, so that no back-off hides a fight.
    sizes = [len(play_cycle(state, *setting, NOW + 3600 * hour).moves) for hour in range(6)]
    assert sizes[-1] == 0, sizes


@pytest.mark.parametrize("seed", SEEDS[:20])
def test_a_plan_depends_on_neither_the_order_of_objects_nor_an_earlier_plan(seed, tmp_path):
    world = World(seed)
    state, setting = cluster(world.objects), world.setting(tmp_path)
    first = outline(make_plan(state, *setting, NOW))
    assert outline(make_plan(state, *setting, NOW)) == first
    shuffled = list(flatten(world.objects))
    random.Random(seed).shuffle(shuffled)
    assert outline(make_plan(cluster(shuffled), *setting, NOW)) == first


def test_the_random_clusters_exercise_every_strategy(tmp_path):
    worlds = [World(seed) for seed in SEEDS]
    plans = [make_plan(cluster(each.objects), *each.setting(tmp_path), NOW) for each in worlds]
    at_work = {move.strategy for each in plans for move in each.moves}
    assert at_work == {name for world in worlds for name in world.strategies}
