"""Check a cluster as it is, or find what a change to it would bring."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from restow._checks import budgets, losses, own_rules, pods
from restow._checks.findings import Code, Finding, one_for_each_cause
from restow._checks.inspection import Inspection
from restow._checks.room import with_room
from restow._cluster.columns import Vector
from restow._cluster.state import ClusterState
from restow._manifests.reading import Manifests
from restow._planning.planner import requested
from restow._scheduler_model.profiles import Schedulers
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


@dataclass(frozen=True, slots=True)
class Checker:
    """Every method leaves the state as it was."""

    state: ClusterState
    schedulers: Schedulers
    now: float
    sees_all: bool
    progress: _Progress

    def check_cluster(self, namespaces: Collection[str]) -> Verdict:
        """Judge the workloads and budgets of these namespaces, or of all if none is given."""

        def wanted(key: str) -> bool:
            return not namespaces or key.partition("/")[0] in namespaces

        state = self.state
        refused = [pod for pod in state.pods_on("") if pod.live and pods.is_unschedulable(pod)]
        with state.trial():
            self._come_to_rest()
            seen = self._inspect(wanted)
            for pod in refused if self.sees_all else ():
                latest = state.current(pod)
                is_old = self.now - pod.created > _UNSCHEDULABLE_SECONDS
                if latest and latest.node and is_old and not pod.status.nominated_node:
                    seen.doubt(
                        pod, f"the scheduler finds no node for {pod.name}, but the model does"
                    )
            found = one_for_each_cause([*self._present(seen), *self._latent(seen)])
            found = with_room(seen, found)
        return Verdict(found, seen.doubts, requested(state))

    def check_change(self, manifests: Manifests) -> Verdict:
        """Report the findings that are new, or worse, once the manifests are applied."""
        state = self.state
        with state.trial():
            self._come_to_rest()
            old = list(self._present(self._inspect()))
            with state.trial():
                self.progress("the rollouts")
                applied = apply(self._inspect().simulated(), manifests)
                seen, changed = self._inspect(), set(applied.objects)
                started = {each.workload for each in applied.rollouts if each.new_template}
                # The stall of a rollout that the change starts is its own, whatever stalled before.
                old = [it for it in old if not (it.under_way and it.object in started)]
                present = [*pods.unfinished(seen, applied.rollouts), *self._present(seen)]
                present = with_room(seen, one_for_each_cause(_new(present, old)))
                latent, after = list(self._latent(seen)), requested(state)
            suspects = {each.object for each in latent}
            before = self._inspect(suspects.__contains__)
            old += self._latent(before, {each.code for each in latent})
        found = one_for_each_cause([*present, *_new(latent, old)])
        if not self.sees_all:
            unproven = tuple(each._replace(unsure=True) for each in applied.rollouts)
            applied = replace(applied, rollouts=unproven)
        doubts = {key: why for key, why in seen.doubts.items() if key in changed}
        return Verdict(found, doubts, after, applied)

    def _come_to_rest(self) -> None:
        if self.sees_all:
            self._inspect().simulated().come_to_rest()

    def _inspect(self, wanted: Callable[[str], bool] = lambda key: True) -> Inspection:
        return Inspection(self.state, self.schedulers, self.now, wanted, sees_all=self.sees_all)

    def _present(self, seen: Inspection) -> Iterator[Finding]:
        """Find what is stuck as the cluster stands."""
        yield from pods.waiting_pods(seen)
        if self.sees_all:
            yield from pods.workloads_without_pods(seen)
            yield from pods.stalling_rollouts(seen, under_way=True)
        else:
            yield from pods.reported_unschedulable(seen)

    def _latent(self, seen: Inspection, codes: Collection[Code] = tuple(Code)) -> list[Finding]:
        """Find what would go wrong.

        The pods that wait are left out. Whatever room they would take from another pod is a fault
        of which they are the cause, and they have a finding of their own.
        """
        found: list[Finding] = []
        _ = seen.workloads  # as they are before the waiting pods go
        with self.state.trial():
            for pod in list(self.state.pods_on("")):
                self.state.delete("Pod", pod.namespace, pod.name)
            for check, finds, needs_all in _CHECKS:
                if any(code in codes for code in finds) and (self.sees_all or not needs_all):
                    self.progress(next(iter(finds)))
                    found += check(seen)
        return found


def _new(findings: Sequence[Finding], old: Sequence[Finding]) -> list[Finding]:
    sizes = {(each.code, each.object, each.under_way): each.size for each in old}
    # Replicas that were all on one node were all in one zone too, though only the first was said.
    sizes |= {(Code.ONE_ZONE, it.object, False): it.size for it in old if it.code is Code.ONE_NODE}
    return [it for it in findings if it.size > sizes.get((it.code, it.object, it.under_way), 0)]
