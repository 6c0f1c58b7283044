"""Try a change on a model of the cluster, or the loss of each zone or node in turn."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from restow._app import MOST_CYCLES, Feedback
from restow._app.conditions import (
    MOST_NAMED,
    Breaches,
    describe,
    failures,
    loss_breaches,
    simulation_breaches,
)
from restow._app.inputs import Inputs
from restow._base.phrases import series
from restow._planning.plan import LeftPending
from restow._simulation import simulation as model
from restow._simulation.availability import Replicas
from restow._simulation.losses import Loss, NodeLosses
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

    def failures(self, conditions: Sequence[str]) -> Iterator[str]:
        """Describe each of these conditions that is met, after any loss and not just the worst."""
        if conditions and (applied := self.simulation.applied):
            unsure = (it.workload for it in applied.rollouts if it.unsure)
            unjudged = (
                *applied.not_played,
                *(f"where the pods of {it} would land" for it in unsure),
            )
            yield from (f"what was not judged: {each}" for each in unjudged)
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
    with feedback.progress("Simulating") as show:

        def play(tried: Scenario, step: str = "") -> model.Simulation:
            return model.simulate(
                state,
                tried,
                policy,
                schedulers,
                now,
                most_cycles=most_cycles,
                progress=lambda detail: show(step + detail),
            )

        if not lose_each:
            played = play(scenario)
            needs = needs_of_pending(state, schedulers)
            return SimulationResult(played, simulation_breaches(played), {}, needs=needs)
        is_local = lose_each == "node" and policy is None and scenario == Scenario()
        node_losses = NodeLosses(state, schedulers, now) if is_local else None
        names, outcomes = model.losable(state, scenario, lose_each), {}
        worst = None
        for number, lost in enumerate(names, 1):
            show(step := f"{lose_each} {number:,} of {len(names):,}, {lost}")
            if node_losses:
                loss = node_losses.of(lost)
                outcomes[lost] = _Outcome.of(loss, loss_breaches(loss))
                continue
            with state.trial():
                played = play(model.with_loss(scenario, lose_each, lost), f"{step}, ")
                loss = Loss(played.workloads, played.plan.pending)
                outcomes[lost] = _Outcome.of(loss, simulation_breaches(played))
                # A whole simulation is large, so only the worst is kept.
                if worst is None or outcomes[lost].harm > outcomes[worst[0]].harm:
                    worst = lost, played, needs_of_pending(state, schedulers)
        ranked = sorted(names, key=lambda lost: outcomes[lost].harm, reverse=True)
        if worst is None:
            with state.trial():
                played = play(model.with_loss(scenario, lose_each, ranked[0]))
                worst = ranked[0], played, needs_of_pending(state, schedulers)
    others = [lost for lost in names if lost != worst[0]]
    return SimulationResult(
        worst[1],
        outcomes[worst[0]].breaches,
        {lost: outcomes[lost].breaches for lost in ranked},
        [(lost, each) for lost in others for each in outcomes[lost].outages],
        [(lost, each) for lost in others for each in outcomes[lost].pending],
        worst[2],
    )


class _Outcome(NamedTuple):
    """The harm that one simulated loss does, by which the losses are ranked and reported."""

    breaches: Breaches
    harm: tuple[int, ...]  # Workloads that stay down weigh most, and replicas that dip weigh least.
    outages: list[Replicas]
    pending: list[LeftPending]

    @classmethod
    def of(cls, loss: Loss, breaches: Breaches) -> "_Outcome":
        outages = [each for each in loss.workloads if each.outage]
        harm = (
            sum(not each.after for each in outages),
            *(len(breaches[name]) for name in ("outage", "pending", "blocked", "unsettled")),
            sum(max(each.before - each.after, 0) for each in loss.workloads),
            sum(each.before - each.worst for each in loss.workloads),
        )
        return cls(breaches, harm, outages, [each for each in loss.pending if not each.already])
