"""Check a cluster as it is, or find what a change to it would bring."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from restow._checks import budgets, losses, own_rules, pods
from restow._checks.findings import Code, Finding, one_for_each_cause
from restow._checks.inspection import Inspection
from restow._checks.room import with_room
from restow._cluster.columns import Vector
from restow._manifests.reading import Manifests
from restow._planning.planner import requested
from restow._simulation.applying.merge import Applied, apply

_Check = Callable[[Inspection], Iterator[Finding]]
_Progress = Callable[[str], None]

_UNSCHEDULABLE_SECONDS = 120  # after which the scheduler has surely tried a pod again
# Each check with the codes that it finds, and whether it needs every node and pod.
_CHECKS: tuple[tuple[_Check, Collection[Code], bool], ...] = (
    (pods.lost_replacements, [Code.WOULD_NOT_COME_BACK], False),
    (partial(pods.stalling_rollouts, under_way=False), [Code.ROLLOUT_WOULD_STALL], True),
    (budgets.overlapping_budgets, [Code.BUDGETS_OVERLAP], False),
    (budgets.useless_budgets, [Code.BUDGET_ALLOWS_NOTHING, Code.BUDGET_SELECTS_NOTHING], False),
    (losses.single_points, [Code.ONE_NODE, Code.ONE_ZONE], False),
    (losses.losses_without_room, [Code.NO_ROOM_AFTER_LOSS], True),
    (own_rules.broken_rules, [Code.BREAKS_ITS_OWN_RULE], True),
)


@dataclass(frozen=True, slots=True)
class Verdict:
    findings: list[Finding]
    doubts: Mapping[str, str]  # by workload, why it could not be judged
    requested_after: Mapping[str, Vector]
    applied: Applied | None = None


def check_cluster(base: Inspection, namespaces: Collection[str], progress: _Progress) -> Verdict:
    """Judge the workloads and budgets of these namespaces, or of all. The state is unchanged."""
    state = base.state
    refused = [pod for pod in state.pods_on("") if pod.live and pods.is_unschedulable(pod)]
    with state.trial():
        if base.sees_all:
            base.simulated().come_to_rest()
        seen = replace(base, wanted=lambda key: not namespaces or key.split("/")[0] in namespaces)
        for pod in refused if seen.sees_all else ():
            latest = state.current(pod)
            is_old = seen.now - pod.created > _UNSCHEDULABLE_SECONDS
            if latest and latest.node and is_old and not pod.status.nominated_node:
                seen.doubt(pod, f"the scheduler finds no node for {pod.name}, but the model does")
        found = one_for_each_cause([*_stuck_now(seen), *_future_faults(seen, progress)])
        found = with_room(seen, found)
    return Verdict(found, seen.doubts, requested(state))


def check_change(base: Inspection, manifests: Manifests, progress: _Progress) -> Verdict:
    """Find what is new or worse once the manifests are applied. The state is unchanged."""
    state = base.state
    with state.trial():
        if base.sees_all:
            base.simulated().come_to_rest()
        old = list(_stuck_now(replace(base)))
        with state.trial():
            progress("the rollouts")
            applied = apply(base.simulated(), manifests)
            seen = replace(base)
            started = {each.workload for each in applied.rollouts if each.new_template}
            # The stall of a rollout that the change starts is its own, whatever stalled before.
            old = [it for it in old if not (it.under_way and it.object in started)]
            stuck = [*pods.unfinished(seen, applied.rollouts), *_stuck_now(seen)]
            stuck = with_room(seen, one_for_each_cause(_new_or_worse(stuck, old)))
            future, after = _future_faults(seen, progress), requested(state)
        before = replace(base, wanted={each.object for each in future}.__contains__)
        old += _future_faults(before, progress, {each.code for each in future})
    found = one_for_each_cause([*stuck, *_new_or_worse(future, old)])
    if not base.sees_all:
        unproven = tuple(each._replace(unsure=True) for each in applied.rollouts)
        applied = replace(applied, rollouts=unproven)
    doubts = {key: why for key, why in seen.doubts.items() if key in manifests.objects}
    return Verdict(found, doubts, after, applied)


def _stuck_now(seen: Inspection) -> Iterator[Finding]:
    yield from pods.waiting_pods(seen)
    if seen.sees_all:
        yield from pods.workloads_without_pods(seen)
        yield from pods.stalling_rollouts(seen, under_way=True)
    else:
        yield from pods.reported_unschedulable(seen)


def _future_faults(
    seen: Inspection, progress: _Progress, codes: Collection[Code] = tuple(Code)
) -> list[Finding]:
    """Find what would go wrong at the next restart, rollout, drain or loss of a node.

    Pending pods are taken out first. They have findings of their own, and other workloads should
    not be blamed for the room that they would take.
    """
    found: list[Finding] = []
    _ = seen.workloads  # Cache the workloads while they still have their Pending pods.
    with seen.state.trial():
        for pod in list(seen.state.pods_on("")):
            seen.state.delete("Pod", pod.namespace, pod.name)
        for check, finds, needs_all in _CHECKS:
            if any(code in codes for code in finds) and (seen.sees_all or not needs_all):
                progress(next(iter(finds)))
                found += check(seen)
    return found


def _new_or_worse(findings: Sequence[Finding], old: Sequence[Finding]) -> list[Finding]:
    sizes = {(each.code, each.object, each.under_way): each.size for each in old}
    # Replicas that were all on one node were all in one zone too, though that was not reported.
    sizes |= {(Code.ONE_ZONE, it.object, False): it.size for it in old if it.code is Code.ONE_NODE}
    return [it for it in findings if it.size > sizes.get((it.code, it.object, it.under_way), 0)]
