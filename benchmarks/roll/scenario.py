"""Clusters in three zones, with only replicas behind budgets and StatefulSets on zonal disks."""

import random
from collections import Counter
from dataclasses import dataclass, field

from tests.support import builders as make
from tests.support.workloads import deployment
from tests.support.zonal import zonal_stateful_set

ZONES = "abc"
_TRIES = 400


@dataclass(frozen=True)
class Machine:
    zone: str
    millis: int
    pool: str

    def manifest(self, name, boot_id="first"):
        made = make.node(name, cpu=f"{self.millis}m", zone=self.zone, labels={"pool": self.pool})
        made["status"]["nodeInfo"] = {"bootID": boot_id}
        return made


@dataclass(frozen=True)
class App:
    name: str
    on: list
    millis: int
    zonal: bool  # a StatefulSet whose disks tie each pod to its zone
    rule: str | None  # `apart` on nodes, or `spread` over zones


@dataclass
class Scenario:
    nodes: dict
    apps: list = field(default_factory=list)

    @property
    def pool(self):
        return [name for name, machine in self.nodes.items() if machine.pool == "old"]

    @property
    def surging(self):
        return {app.name for app in self.apps if not app.zonal}

    def pods_on(self, nodes):
        return sum(name in nodes for app in self.apps for name in app.on)

    def free_millis(self, node):
        return self.nodes[node].millis - sum(app.millis * app.on.count(node) for app in self.apps)

    def manifests(self):
        nodes = [machine.manifest(name) for name, machine in self.nodes.items()]
        return list(make.flatten([nodes, map(self._manifests_of, self.apps)]))

    def _manifests_of(self, app):
        fields = {"cpu": f"{app.millis}m"}
        if app.rule == "apart":
            fields["affinity"] = make.apart_from(app.name)
        elif app.rule == "spread":
            fields["topologySpreadConstraints"] = [make.spread(app.name)]
        if app.zonal:
            zones = [self.nodes[name].zone for name in app.on]
            yield zonal_stateful_set(app.name, app.on, zones, **fields)
        else:
            yield deployment(app.name, app.on, **fields)
        limit = {"minAvailable": 1} if len(app.on) == 1 else {"maxUnavailable": 1}
        if len(app.on) > 1 or not app.zonal:
            spec = {"selector": make.selecting(app.name), **limit}
            yield make.manifest("PodDisruptionBudget", app.name, spec=spec)


def whole_pool(seed):
    """Twelve nodes at 70%, all of which are to be rolled."""
    nodes = {f"old-{index:02}": Machine(ZONES[index % 3], 4000, "old") for index in range(12)}
    return _filled(Scenario(nodes), random.Random(seed), 0.7, (250, 500, 500, 750, 1000))


def tight(seed):
    """Seven to ten nodes of two sizes at 75 to 90%, of which two to four are to be drained."""
    rng = random.Random(seed)
    drained, nodes = rng.randint(2, 4), {}
    for index in range(drained + rng.randint(5, 6)):
        pool = "old" if index < drained else "new"
        nodes[f"{pool}-{index}"] = Machine(ZONES[index % 3], rng.choice([4000, 4000, 6000]), pool)
    return _filled(Scenario(nodes), rng, rng.uniform(0.75, 0.9), (500, 700, 1000, 1300, 1800))


def _filled(made, rng, share, sizes):
    """Add workloads at random until they request this share of the cluster."""
    leave = (1 - share) * sum(machine.millis for machine in made.nodes.values())
    for _ in range(_TRIES):
        zonal, millis = rng.random() < 0.25, rng.choice(sizes)
        replicas = rng.choice([1, 3, 3] if zonal else [1, 1, 1, 2, 3])
        rule = rng.choice([None, "apart", "spread"]) if replicas > 1 else None
        if sum(map(made.free_millis, made.nodes)) - millis * replicas < leave:
            continue
        if on := _place(made, rng, replicas, millis, "spread" if zonal else rule):
            name = f"{'db' if zonal else 'web'}{len(made.apps)}"
            made.apps.append(App(name, on, millis, zonal, rule))
    return made


def _place(made, rng, replicas, millis, rule):
    """Put each replica on one of the three emptiest nodes that take it, as a scheduler would."""
    on = []
    for _ in range(replicas):
        in_zone = Counter(made.nodes[name].zone for name in on)
        fitting = [
            name
            for name, machine in made.nodes.items()
            if made.free_millis(name) >= millis and name not in on
            if not (rule == "spread" and in_zone[machine.zone])
        ]
        if not fitting:
            return None
        on.append(rng.choice(sorted(fitting, key=made.free_millis)[-3:]))
    return on
