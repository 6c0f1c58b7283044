"""Try a change on a model of the cluster, or the loss of each zone or node in turn."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from restow._app import MOST_CYCLES, Feedback
from restow._app.conditions import MOST_NAMED, Breaches, describe, failures, simulation_breaches
from restow._app.inputs import Inputs
from restow._base.phrases import series
from restow._planning.plan import LeftPending
from restow._simulation import simulation as model
from restow._simulation.availability import Replicas
from restow._simulation.needs import Need, needs_of_pending
from restow._simulation.scenario import Scenario


class SimulationResult(NamedTuple):
    simulation: model.Simulation  # the worst, if several losses were tried
    breaches: Breaches
    losses: dict[str, Breaches]  # by the zone or node that was lost, the worst first
    # What the losses other than the worst would bring, each with the zone or node that was lost.
    other_outages: Sequence[tuple[str, Replicas]] = ()
    other_pending: Sequence[tuple[str, LeftPending]] = ()
    needs: Sequence[Need] = ()  # the nodes to add for the pods that the worst leaves Pending

    def failures(self, conditions: Iterable[str]) -> Iterator[str]:
        """Describe each of these conditions that is met, after any loss and not just the worst."""
        if not self.losses:
            yield from failures(self.breaches, conditions)
        for name in conditions:
            if failing := [lost for lost, breaches in self.losses.items() if breaches[name]]:
                why = describe(self.losses[failing[0]], name)
                others = series(failing[1:], most=MOST_NAMED)
                also = others and f". It also fails without {others}"
                yield f"{name}: without {failing[0]}, {why}{also}"


def simulate(
    inputs: Inputs,
    scenario: Scenario,
    feedback: Feedback,
    *,
    lose_each: str | None = None,
    most_cycles: int = MOST_CYCLES,
) -> SimulationResult:
    """Play the scenario. `lose_each` is "zone" or "node", to play it once without each."""
    state, now, policy, schedulers = inputs
    state.require_every_pod("A simulation")
    trials = model.lose_each(state, scenario, lose_each) if lose_each else [("", scenario)]
    results, harms, worst = {}, {}, None
    down: list[tuple[str, Replicas]] = []
    waiting: list[tuple[str, LeftPending]] = []
    with feedback.progress("Simulating") as show:

        def report(detail: str) -> None:
            show(f"without {lost}, {detail}" if lost else detail)

        for lost, tried in trials:
            played = model.simulate(
                state, tried, policy, schedulers, now, most_cycles=most_cycles, progress=report
            )
            results[lost] = simulation_breaches(played)
            harms[lost] = _harm(played, results[lost])
            down += ((lost, each) for each in played.workloads if each.outage)
            waiting += ((lost, each) for each in played.plan.pending if not each.already)
            # A whole simulation is large, so only the worst is kept.
            if worst is None or harms[lost] > harms[worst[0]]:
                worst = lost, played, needs_of_pending(state, schedulers)
    assert worst
    ranked = sorted(results, key=harms.__getitem__, reverse=True) if lose_each else []
    return SimulationResult(
        worst[1],
        results[worst[0]],
        {lost: results[lost] for lost in ranked},
        [each for each in down if each[0] != worst[0]],
        [each for each in waiting if each[0] != worst[0]],
        worst[2],
    )


def _harm(simulation: model.Simulation, breaches: Breaches) -> tuple[int, ...]:
    """A sort key: workloads that stay down weigh most, and replicas that dip weigh least."""
    workloads = simulation.workloads
    return (
        sum(each.outage and not each.after for each in workloads),
        *(len(breaches[name]) for name in ("outage", "pending", "blocked", "unsettled")),
        sum(max(each.before - each.after, 0) for each in workloads),
        sum(each.before - each.worst for each in workloads),
    )
