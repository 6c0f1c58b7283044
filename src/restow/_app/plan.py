"""Plan one cycle of a policy."""

from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from restow._app import MOST_CYCLES, Feedback
from restow._app.conditions import Breaches, plan_breaches, simulation_breaches
from restow._app.inputs import Inputs
from restow._base.errors import RestowError
from restow._planning.options import PlanOptions
from restow._planning.plan import Plan
from restow._planning.planner import make_last_plan, make_plan
from restow._policy.model import Policy, PolicyProfile
from restow._policy.settings import MaxUnavailable
from restow._strategies.consolidate import Consolidate
from restow._strategies.framework.strategy import Strategy

_EVERY_NODE = MaxUnavailable(100, percent=True)
_CONSOLIDATION_ASSUMES = (
    "nodes may be fenced (restow.fence: true)",
    "a replacement may start first (restow.startFirst: WhenNeeded)",
    "no limit, window or maxNodes spreads the work over several cycles",
)


class PlanResult(NamedTuple):
    plan: Plan
    breaches: Breaches


def plan(
    inputs: Inputs,
    feedback: Feedback,
    *,
    consolidate: bool = False,
    settle: bool = False,
    keep_state: bool = True,
) -> PlanResult:
    """Plan a cycle. With `settle`, also simulate later ones, to see if the policy comes to rest.

    Without `keep_state`, the planned moves are left in the state, which saves time and memory.
    """
    state, now, policy, schedulers = inputs
    if consolidate:
        policy = consolidate_only(policy or Policy())
    if policy is None:
        raise RestowError("a plan needs a policy")
    if any(isinstance(each, Consolidate) for _, each in policy.strategies()):
        state.require_every_pod("Which nodes can be freed")
    with feedback.progress("Planning") as show:
        options = PlanOptions(weighs_zone_loss=True, progress=show)
        planner = make_plan if keep_state or settle else make_last_plan
        made = planner(state, policy, schedulers, now, options)
        breaches = plan_breaches(made)
        if settle:
            from restow._simulation.scenario import Scenario
            from restow._simulation.simulation import simulate

            later = simulate(
                state, Scenario(), policy, schedulers, now, most_cycles=MOST_CYCLES, progress=show
            )
            breaches["unsettled"] = simulation_breaches(later)["unsettled"]
    if consolidate:
        made = replace(made, assumptions=(*_CONSOLIDATION_ASSUMES, *made.assumptions))
    return PlanResult(made, breaches)


def consolidate_only(
    policy: Policy[Strategy], max_nodes: MaxUnavailable = _EVERY_NODE
) -> Policy[Strategy]:
    """Keep a policy's protections and Consolidate's arguments; drop other strategies and limits."""
    found = [(profile, it) for profile, it in policy.strategies() if isinstance(it, Consolidate)]
    first = policy.profiles[0] if policy.profiles else PolicyProfile("default")
    profiles = []
    for profile, args in found or [(first, Consolidate())]:
        balance = (structs.replace(args, max_nodes=max_nodes),)
        profiles.append(PolicyProfile(profile.name, profile.evictor, balance=balance))
    start_first = "Always" if policy.settings.start_first == "Always" else "WhenNeeded"
    settings = structs.replace(policy.settings, fence=True, start_first=start_first)
    settings = structs.replace(settings, windows=(), freezes=(), max_moves_per_hour=None)
    return Policy(tuple(profiles), node_selector=policy.node_selector, settings=settings)
