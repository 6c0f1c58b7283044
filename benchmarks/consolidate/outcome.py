"""What came of a tool's work on one cluster, counted from the pods alone."""

from collections import Counter
from dataclasses import dataclass, field, replace

from benchmarks.consolidate.scenario import AGENT, PRICES, Scenario
from tests.support.plans import policy_document

CONSOLIDATE_SETTINGS = {"fence": True, "startFirst": "WhenNeeded"}


def consolidating(**args):
    return policy_document({"Consolidate": {"prices": PRICES, **args}}, **CONSOLIDATE_SETTINGS)


@dataclass
class Outcome:
    places: Counter = field(default_factory=Counter)  # pods by (app, node), at the end
    left: list = field(default_factory=list)  # by cycle, pods that left, by (app, node)
    pending: int = 0
    down: int = 0  # workloads that had no serving pod at some moment
    added: int = 0  # nodes that the autoscaler had to add

    def freed(self, made):
        return {it.name for it in made.machines} - {node for _, node in self.places}

    def fullest(self, made):
        """The highest share of cpu or memory on a node that was given pods."""
        shares = [0.0]
        for machine in made.machines:
            counts = [(app, self.places[app.name, machine.name]) for app in made.apps]
            if any(count > app.on.count(machine.name) for app, count in counts):
                shares += [
                    (AGENT[at] + sum(app.size[at] * count for app, count in counts)) / size
                    for at, size in enumerate(machine.size)
                ]
        return max(shares)

    def more_fragile(self, made):
        """The apps that went to one node or one zone, or lost a preferred anti-affinity."""
        zone_of = {machine.name: machine.zone for machine in made.machines}

        def sturdiness(app, on):
            alone = list(on.values()).count(1) if app.rule == "rather-apart" else 0
            return min(len(on), 2), min(len({zone_of.get(node) for node in on}), 2), alone

        def is_worse(app):
            after = {node: n for (name, node), n in self.places.items() if name == app.name}
            pairs = zip(sturdiness(app, after), sturdiness(app, Counter(app.on)), strict=True)
            return any(now < earlier for now, earlier in pairs)

        return [app.name for app in made.apps if is_worse(app)]

    def cluster_after(self, made):
        """The scenario as it stands at the end, without its freed nodes."""
        places, freed = list(self.places.elements()), self.freed(made)
        apps = [replace(it, on=[at for name, at in places if name == it.name]) for it in made.apps]
        return Scenario([it for it in made.machines if it.name not in freed], apps)

    def moved_again(self, made):
        """More of an app's pods left a node than it had at first."""
        at_first = Counter((app.name, node) for app in made.apps for node in app.on)
        return (sum(self.left, Counter()) - at_first).total()

    @property
    def moves(self):
        return [cycle.total() for cycle in self.left]
