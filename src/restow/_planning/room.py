"""Find the moves that would let one Pending pod run, whether or not the policy asks for them."""

from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._planning.gates.restraint import DEFAULT_MAX_OUTAGES
from restow._planning.landing.pending import book_pending
from restow._planning.options import PlanOptions
from restow._planning.plan import Move, Plan
from restow._planning.planner import make_plan
from restow._policy.model import Policy, PolicyProfile
from restow._policy.settings import Settings
from restow._scheduler_model.profiles import Schedulers
from restow._strategies.framework.strategy import Strategy
from restow._strategies.make_room import NO_ROOM_MADE, MakeRoom


class Room(NamedTuple):
    node: str = ""  # empty if none was found
    moves: tuple[Move, ...] = ()
    planned: bool = False  # the policy already makes these moves
    why_not: str = ""


def room_for(
    pod: Pod,
    state: ClusterState,
    policy: Policy[Strategy] | None,
    schedulers: Schedulers,
    now: float,
    options: PlanOptions,
) -> Room:
    """Look for room in the policy's plan. Failing that, run MakeRoom with fences for this pod."""
    # With no policy a person decides, so moves that cause an outage are offered too.
    policy = policy or Policy(settings=Settings(max_outages=DEFAULT_MAX_OUTAGES))
    configured = [(by, it) for by, it in policy.strategies() if isinstance(it, MakeRoom)]
    if configured:
        room = _found_in(make_plan(state, policy, schedulers, now, options), pod)
        if room.moves:
            return room._replace(planned=True)
    first = policy.profiles[0] if policy.profiles else PolicyProfile("default")
    profile, rule = configured[0] if configured else (first, MakeRoom())
    spared = structs.replace(rule.namespaces, include=())
    rule = MakeRoom(min_pending_seconds=0, max_moves=rule.max_moves, namespaces=spared)
    alone = replace(
        policy,
        profiles=(replace(profile, deschedule=(), balance=(rule,)),),
        settings=structs.replace(policy.settings, fence=True),
    )
    with state.trial():
        book_pending(state, schedulers)
        for other in [each for each in state.pods_on("") if each is not pod]:
            state.delete("Pod", other.namespace, other.name)
        return _found_in(make_plan(state, alone, schedulers, now, options), pod)


def _found_in(plan: Plan, pod: Pod) -> Room:
    moves = tuple(move for move in plan.moves if move.goal and move.goal.pod == pod.key)
    if node := dict(plan.placed).get(pod.key):
        return Room(node, moves)
    reasons = (it.message.partition(": ")[2] for it in plan.warnings if it.code == NO_ROOM_MADE)
    return Room(why_not=next(reasons, "no move is of any use now"))
