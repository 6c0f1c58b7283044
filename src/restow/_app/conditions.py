"""The conditions that `--fail-on` checks, each with a description of whatever meets it.

JSON's `summary` counts the same things, under the same names.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from restow._base.phrases import count, series
from restow._cluster.state import ClusterState
from restow._planning.plan import Cause, LeftPending, Move, Plan

if TYPE_CHECKING:  # A plan starts sooner without the simulation.
    from restow._simulation.availability import Replicas
    from restow._simulation.losses import Loss
    from restow._simulation.simulation import Simulation

MOST_NAMED = 6
_SENTENCES = {
    "moves": ("eviction", "would be made"),
    "held": ("pod", "would be held with a standing complaint"),
    "pending": ("pod", "would be left Pending"),
    "blocked": ("pod", "would be blocked"),
    "outage": ("workload", "would have no available pod"),
}

# For each condition that was checked, what meets it.
Breaches = dict[str, list[str]]


def plan_breaches(plan: Plan) -> Breaches:
    standing = [hold for hold in plan.holds if hold.standing]
    blocked = (hold for hold in standing if hold.cause is Cause.DISRUPTION_BUDGET)
    down = (move.workload for move in plan.moves if move.outage)
    return {
        "moves": [move.pod.key for move in plan.moves],
        "held": [f"{hold.pod.key} ({hold.cause})" for hold in standing],
        "pending": [f"{each.pod} ({each.reason})" for each in plan.pending],
        "blocked": [f"{hold.pod.key} ({hold.detail})" for hold in blocked],
        "outage": list(map(workload_name, dict.fromkeys(down))),
    }


def simulation_breaches(simulation: Simulation) -> Breaches:
    from restow._simulation.pods import PodOutcome

    blocked = (each for each in simulation.displaced if each.outcome is PodOutcome.BLOCKED)
    down = {each.workload: replica_history(each) for each in simulation.workloads if each.outage}
    # A Job has no replicas to count, but a move that stops it is an outage here as in a plan.
    for move in (move for move in simulation.plan.moves if move.outage):
        down.setdefault(move.workload or "", workload_name(move.workload))
    return plan_breaches(simulation.plan) | {
        "pending": _newly_pending(simulation.plan.pending),
        "blocked": [
            *(f"{each.pod.key} ({each.detail})" for each in blocked),
            *(f"{key} (no kubelet answers the drain)" for key in simulation.stranded),
            *(f"{name} (its rollout would stall)" for name in stalled(simulation)),
        ],
        "outage": list(down.values()),
        "unsettled": [] if simulation.settled else [f"the policy {settling(simulation)}"],
    }


def loss_breaches(loss: Loss) -> Breaches:
    """Return what `simulation_breaches` would, for a loss with no policy and no drain."""
    return {
        "moves": [],
        "held": [],
        "pending": _newly_pending(loss.pending),
        "blocked": [],
        "outage": [replica_history(each) for each in loss.workloads if each.outage],
        "unsettled": [],
    }


def _newly_pending(pending: Iterable[LeftPending]) -> list[str]:
    return [f"{each.pod} ({each.reason})" for each in pending if not each.already]


def blind_spots(state: ClusterState) -> list[str]:
    """Name the unreadable pods and nodes, which fail any gate. An incomplete dump is an error."""
    state.require_every_pod("Whether --fail-on passes")
    pods = (
        f"{pod.key} ({pod.problem})" for pod in state.pods() if pod.problem and not pod.finished
    )
    nodes = (f"{node.name} ({node.problem})" for node in state.nodes.records if node.problem)
    found = series(sorted([*pods, *nodes]), most=MOST_NAMED)
    return [f"unreadable: nothing can be promised of {found}"] if found else []


def stalled(simulation: Simulation) -> list[str]:
    """Name the applied workloads that would keep an old pod, or be refused a new one."""
    rollouts = simulation.applied.rollouts if simulation.applied else ()
    stuck = (it for it in rollouts if it.old or (it.missing and it.refusal))
    return [workload_name(it.workload) for it in stuck if not it.unsure]


def summary(breaches: Breaches) -> dict[str, int]:
    return {condition: len(found) for condition, found in breaches.items()}


def failures(breaches: Breaches, conditions: Iterable[str]) -> Iterator[str]:
    """Describe each of these conditions that is met."""
    return (f"{name}: {describe(breaches, name)}" for name in conditions if breaches[name])


def describe(breaches: Breaches, condition: str) -> str:
    found = series(breaches[condition], most=MOST_NAMED)
    if condition not in _SENTENCES:
        return found
    noun, fact = _SENTENCES[condition]
    return f"{count(len(breaches[condition]), noun)} {fact}: {found}"


def settling(simulation: Simulation) -> str:
    """Say whether the policy comes to rest, in a clause that follows "the policy"."""
    made, fighting = evictions(simulation.plan.moves), simulation.fighting
    cycles = count(simulation.cycles, "cycle")
    if simulation.settled and not simulation.cycles:
        return "would evict nothing"
    if simulation.settled:
        return f"would settle after {made} in {cycles}"
    if not fighting:
        return f"would still be evicting after {made} in {cycles}"
    how = "fight over" if len(fighting) > 1 else "keeps evicting"
    return f"never settles: {series(fighting, most=len(fighting))} {how} the same pods"


def evictions(moves: Sequence[Move]) -> str:
    """Write `6 evictions`, or `12 evictions of 6 pods` where some pods move more than once."""
    pods = len({move.pod.key for move in moves})
    return count(len(moves), "eviction") + (f" of {count(pods, 'pod')}" * (pods < len(moves)))


def workload_name(key: str | None) -> str:
    """Shorten `shop/Deployment/web` to `shop/web`."""
    return "/".join(key.split("/", 2)[::2]) if key else ""


def replica_history(replicas: Replicas) -> str:
    return f"{workload_name(replicas.workload)} {replica_counts(replicas)}"


def replica_counts(replicas: Replicas) -> str:
    return f"{replicas.before:,} → {replicas.worst:,} → {replicas.after:,}"
