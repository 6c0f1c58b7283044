"""The yardstick: the dearest set of nodes that could be emptied, by OR-Tools CP-SAT.

It shares no code with Restow. It may put each displaced pod on any node that the hard rules, the
target and keepApart allow, as if it were the scheduler, and it knows no pace.
"""

from collections import Counter
from itertools import permutations
from typing import NamedTuple

from ortools.sat.python import cp_model

from benchmarks.consolidate.scenario import AGENT, TARGET_PERCENT, ZONES

MILLS = 1000


class Solved(NamedTuple):
    saving: float  # an hour
    bound: float  # no plan saves more


def solve(made, effort):
    """`effort` is CP-SAT's deterministic time, so that a busy machine gives the same answer."""
    model = cp_model.CpModel()
    gone = {machine: model.new_bool_var(machine.name) for machine in made.machines}
    counts = [_place(model, app, gone) for app in made.apps]
    for resource in range(2):
        rooms = []
        for machine, is_gone in gone.items():
            before = sum(app.on.count(machine.name) * app.size[resource] for app in made.apps)
            target = machine.size[resource] * TARGET_PERCENT // 100 - AGENT[resource]
            rooms.append(max(target, before) * (1 - is_gone))
            used = (
                it[machine] * app.size[resource] for app, it in zip(made.apps, counts, strict=True)
            )
            model.add(sum(used) <= rooms[-1])
        # Implied by the rest, and what the bound is proved from.
        model.add(sum(rooms) >= sum(len(app.on) * app.size[resource] for app in made.apps))
    model.maximize(sum(round(MILLS * machine.price) * it for machine, it in gone.items()))
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.interleave_search = True  # one worker takes every method in turn
    solver.parameters.max_deterministic_time = effort
    if solver.solve(model) not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        raise RuntimeError("the solver found no plan; give it more --effort")
    return Solved(solver.objective_value / MILLS, solver.best_objective_bound / MILLS)


def _place(model, app, gone):
    """How many of the app's pods each node ends with. Those on a node that stays don't move."""
    before, counts = Counter(app.on), {}
    for machine, is_gone in gone.items():
        most = 1 if app.rule == "apart" else len(app.on)
        most = 0 if app.rule == "ssd" and not machine.ssd else most
        count = counts[machine] = model.new_int_var(0, most, "")
        model.add(count <= most * (1 - is_gone))
        if own := before[machine.name]:
            model.add(count >= own * (1 if app.pinned else 1 - is_gone))
    model.add(sum(counts.values()) == len(app.on))
    by_zone = [sum(it for machine, it in counts.items() if machine.zone == z) for z in ZONES]
    if app.rule == "zones":
        for one, other in permutations(by_zone, 2):
            model.add(one - other <= 1)
    zones = {machine.zone for machine in gone if machine.name in before}
    for count in by_zone if len(zones) > 1 else counts.values() if len(before) > 1 else ():
        model.add(count < len(app.on))
    if app.rule == "rather-apart":
        alone = [model.new_bool_var("") for _ in counts]
        for count, is_alone in zip(counts.values(), alone, strict=True):
            model.add(count == 1).only_enforce_if(is_alone)
        model.add(sum(alone) >= list(before.values()).count(1))
    return counts
