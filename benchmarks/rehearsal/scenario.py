"""Small clusters of equal nodes, with about as much room to spare as the drained pods need."""

import random
from collections import Counter
from dataclasses import dataclass, field

from tests.support import builders as make
from tests.support.workloads import deployment
from tests.support.zonal import zonal_stateful_set

NODE_MILLIS = 4000
# Few sizes, so that nodes are often equally full and the scheduler picks among them at random.
POD_MILLIS = (500, 500, 1000, 1000, 1500)
QUICK_STOP_SECONDS, SLOW_STOP_SECONDS = 0.1, 0.8
_TRIES = 60


@dataclass
class Scenario:
    zones: dict  # by node
    drained: list
    free_millis: dict  # by node
    manifests: list = field(default_factory=list)
    stop_seconds: dict = field(default_factory=dict)  # by workload

    def free_on(self, nodes):
        return sum(self.free_millis[name] for name in nodes)


def scenario(seed):
    rng = random.Random(seed)
    zone_names = "abc"[: rng.choice([2, 2, 3])]
    count = 2 * len(zone_names) + rng.randint(1, 2)
    zones = {f"n{index}": zone_names[index % len(zone_names)] for index in range(count)}
    drained = list(zones)[: rng.choice([1, 1, 1, 2])]
    others = list(zones)[len(drained) :]
    made = Scenario(zones, drained, dict.fromkeys(zones, NODE_MILLIS))
    made.manifests += [
        make.node(name, cpu=f"{NODE_MILLIS}m", zone=zone) for name, zone in zones.items()
    ]
    to_move = rng.choice([3000, 3500]) * len(drained)
    _fill(made, rng, drained, list(zones), NODE_MILLIS * len(drained) - to_move)
    _fill(made, rng, others, others, to_move * rng.uniform(1.2, 2.0))
    return made


def _fill(made, rng, nodes, replicas_on, leave_millis):
    """Add workloads that each have a pod on `nodes`, until only so much room is left there."""
    for _ in range(_TRIES):
        if made.free_on(nodes) <= leave_millis:
            return
        _try_to_add_workload(made, rng, rng.choice(nodes), replicas_on)


def _try_to_add_workload(made, rng, first_on, replicas_on):
    stateful, millis = rng.random() < 0.4, rng.choice(POD_MILLIS)
    replicas = rng.choice([1, 1, 2, 3])
    rule = rng.choice([None, None, "apart", "spread"]) if replicas > 1 else None
    on = _place(made, rng, millis, rule, [[first_on], *[replicas_on] * (replicas - 1)])
    if not on:
        return
    for name in on:
        made.free_millis[name] -= millis
    app = f"{'db' if stateful else 'web'}{len(made.stop_seconds)}"
    fields = {"cpu": f"{millis}m"}
    if rule == "apart":
        fields["affinity"] = make.apart_from(app)
    elif rule == "spread":
        fields["topologySpreadConstraints"] = [make.spread(app)]
    if stateful:
        made.manifests += zonal_stateful_set(app, on, [made.zones[it] for it in on], **fields)
    else:
        strategy = {"strategy": {"type": "Recreate"}} if rng.random() < 0.2 else {}
        made.manifests += deployment(app, on, spec=strategy, **fields)
    if rng.random() < (0.5 if replicas > 1 else 0.15):
        limit = rng.choice([{"maxUnavailable": 1}, {"minAvailable": max(1, replicas - 1)}])
        spec = {"selector": make.selecting(app), **limit}
        made.manifests.append(make.manifest("PodDisruptionBudget", app, spec=spec))
    slow = rng.random() < (0.7 if stateful else 0.25)
    made.stop_seconds[app] = SLOW_STOP_SECONDS if slow else QUICK_STOP_SECONDS


def _place(made, rng, millis, rule, choices):
    """A node for each replica, from its entry of `choices`, or None if one of them fits nowhere."""
    on = []
    for nodes in choices:
        in_zone = Counter(made.zones[name] for name in on)
        fewest = min(in_zone[zone] for zone in made.zones.values())
        fitting = [
            name
            for name in nodes
            if made.free_millis[name] >= millis * (1 + on.count(name))
            and not (rule == "apart" and name in on)
            and not (rule == "spread" and in_zone[made.zones[name]] > fewest)
        ]
        if not fitting:
            return None
        on.append(rng.choice(fitting))
    return on
