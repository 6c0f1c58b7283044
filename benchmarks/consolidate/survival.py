"""What the loss of each zone leaves Pending after Consolidate, with `survive` and without."""

from collections import Counter

from benchmarks.consolidate import planned
from benchmarks.consolidate.outcome import consolidating
from benchmarks.consolidate.scenario import scenario
from benchmarks.tables import print_table, share
from restow._scheduler_model.profiles import Schedulers
from restow._simulation.scenario import Scenario
from restow._simulation.simulation import losable, simulate, with_loss
from tests.support import builders as make


def pending_after_losses(made):
    """For each workload, the most pods that `simulate --lose-each` leaves Pending."""
    state, worst = make.cluster(made.manifests()), Counter()
    for zone in losable(state, Scenario(), "zone"):
        loss = with_loss(Scenario(), "zone", zone)
        with state.trial():
            played = simulate(state, loss, None, Schedulers.default(), make.NOW, most_cycles=1)
        worst |= Counter(each.workload for each in played.plan.pending)
    return worst


def report_survival(seeds, node_count):
    """Print the figures, and return whether `survive: zone` left no more pods Pending."""
    rows, met = [], True
    for seed in seeds:
        made = scenario(seed, node_count)
        before, bill = pending_after_losses(made), sum(it.price for it in made.machines)
        for survive in ("none", "zone"):
            outcome = planned.play(made, consolidating(maxNodes="100%", survive=survive))
            more = (pending_after_losses(outcome.cluster_after(made)) - before).total()
            saved = share(made.price_of(outcome.freed(made)), bill)
            rows.append([seed, survive, saved, ", ".join(map(str, outcome.moves)), more])
            met &= survive == "none" or not more
    header = ["Seed", "survive", "Of the bill", "Moves by cycle", "More pods Pending"]
    print_table(f"the loss of any zone, on {node_count} nodes", header, rows)
    return met
