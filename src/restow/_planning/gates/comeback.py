"""The comeback gate: evict a working pod only if it will be replaced and loses no work."""

from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._planning.landing.comeback import comeback_of, in_gang
from restow._planning.plan import Cause, Refusal
from restow._planning.protections import asks_for_eviction
from restow._policy.settings import Settings
from restow._strategies.framework.proposals import Concern

_GANG = Refusal(Cause.UNPREDICTABLE, "it is in a gang, so its whole group would stop")
_PINNED = Refusal(Cause.PROTECTED, "its operator would put it back on the same node")


def comeback_refusal(
    pod: Pod, concern: Concern, state: ClusterState, settings: Settings
) -> Refusal | None:
    comeback, opted_in = comeback_of(pod, state), asks_for_eviction(pod.shape)
    if not opted_in and (comeback.pinned or in_gang(pod.shape)):
        return _PINNED if comeback.pinned else _GANG
    if comeback.runs_once:
        if opted_in or concern is Concern.HEALTH:
            return None
        kind = pod.shape.owner.kind if pod.shape.owner else ""
        if concern is Concern.BALANCE and not settings.balance_running_jobs:
            detail = f"it would lose the work of its {kind}; see balanceRunningJobs"
            return Refusal(Cause.PROTECTED, detail, setting="balanceRunningJobs")
        if concern is Concern.HARD_RULE and comeback.optional:
            detail = f"it runs once, and its {kind} is not known to try again"
            return Refusal(Cause.NOT_REPLACED, detail)
    return Refusal(Cause.NOT_REPLACED, comeback.obstacle) if comeback.obstacle else None
