"""The fewest new nodes on which CP-SAT can place a pool's pods, beside the room that there is."""

from collections import defaultdict

from ortools.sat.python import cp_model

from benchmarks.roll.scenario import ZONES
from benchmarks.solving import solve_exactly

EFFORT = 20


def fewest_nodes(made):
    """Return the count, and whether it is proved least. Only the pool's own pods may move."""
    model, pool = cp_model.CpModel(), made.pool
    room = {it: (of.zone, made.free_millis(it)) for it, of in made.nodes.items() if it not in pool}
    added = {}
    for zone, millis in sorted({(it.zone, it.millis) for it in made.nodes.values()}):
        copies = [model.new_bool_var("") for _ in range(len(pool) + 1)]
        for number, copy in enumerate(copies):
            added[zone, millis, number], room[zone, millis, number] = copy, (zone, millis)
            model.add_implication(copy, copies[max(number - 1, 0)])
    load = defaultdict(list)
    for app in made.apps:
        landed = defaultdict(list)
        for old in (name for name in app.on if name in pool):
            zones = made.nodes[old].zone if app.zonal else ZONES
            choices = {
                to: model.new_bool_var("") for to, (zone, _) in room.items() if zone in zones
            }
            model.add_exactly_one(choices.values())
            for to, chosen in choices.items():
                landed[to].append(chosen)
                load[to].append(app.millis * chosen)
        replicas = {to: app.on.count(to) + sum(landed[to]) for to in room}
        for to in room if app.rule == "apart" else ():
            model.add(replicas[to] <= 1)
        # No workload has more replicas than there are zones.
        for zone in ZONES if app.rule == "spread" else ():
            model.add(sum(replicas[to] for to in room if room[to][0] == zone) <= 1)
    for to, (_, free) in room.items():
        model.add(sum(load[to]) <= free * added.get(to, 1))
    model.minimize(sum(added.values()))
    solver, proved = solve_exactly(model, EFFORT)
    return round(solver.objective_value), proved
