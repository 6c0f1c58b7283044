"""Move pods off nodes above a target while other nodes are idle, by requests or by real load.

Whether there is anything to do, and the mean that deviations refer to, are fixed at the cycle's
start. So one new node is filled to the target, and not just until it is no longer idle.
"""

import math
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import groupby

import numpy as np

from restow._cluster.columns import Mask, Vector
from restow._cluster.pod import Pod
from restow._cluster.quantity import PODS
from restow._scheduler_model.plugins.node_filters import open_to
from restow._strategies.framework.proposals import Band, Complaint
from restow._strategies.framework.strategy import Survey
from restow._strategies.framework.view import View
from restow._strategies.utilization.gauge import Gauge, as_percent

# Room below the target counts as scarce unless it is this many times the amount that must move.
_AMPLE_ROOM = 2
_LARGE_QUANTILES = (0.9, 0.6)


@dataclass(frozen=True, slots=True, kw_only=True)
class ReliefArgs:
    """A node at or below `low` on every resource is idle. One above any `target` is relieved."""

    strategy: str
    low: Mapping[str, float]
    target: Mapping[str, float]
    from_mean: bool
    more_idle_nodes_than: int
    may_move: Callable[[Pod], bool]
    node_limit: int | None = None
    # Resources whose only bound, as a source and as a destination, is to be full.
    unbounded: tuple[str, ...] = ()


@lru_cache(maxsize=1024)
def _usefulness(shares: tuple[float, ...]) -> tuple[float, float]:
    """Return a sort key from a pod's share of each excess: least excess left, then smallest."""
    return sum(max(0, 1 - it) for it in shares), sum(shares)


def _size_bounds(view: View, resources: Iterable[str]) -> dict[str, list[int]]:
    """Return, by resource, the request at each of `_LARGE_QUANTILES` of all pods."""
    cohorts, bounds = [it for it in view.state.cohorts if not it.shape.goes_with_node], {}
    sizes = np.array([len(cohort.pods) for cohort in cohorts], dtype=np.int64)
    for name in sorted(resources):
        each = [cohort.shape.requests.get(name, 0) for cohort in cohorts]
        asked = np.sort(np.repeat(each, sizes))
        if len(asked := asked[asked > 0]):
            bounds[name] = [int(asked[int(len(asked) * it)]) for it in _LARGE_QUANTILES]
    return bounds


class Relief(Survey):
    def __init__(self, view: View, gauge: Gauge, args: ReliefArgs) -> None:
        self.view, self.gauge, self.args = view, gauge, args
        full = dict.fromkeys(args.unbounded, 100.0)
        self.low, self.target = {**args.low, **full}, {**args.target, **full}
        self._percent = {resource: gauge.percent(resource) for resource in self.low}
        judged = self._judged = view.listed & gauge.known()
        if args.from_mean and judged.any():
            for resource in args.low:
                mean = float(self._percent[resource][judged].mean())
                top = np.inf if resource in gauge.counted else 100.0
                self.low[resource] = max(0.0, mean - args.low[resource])
                self.target[resource] = min(top, mean + args.target[resource])
        self._under = judged & ~view.state.nodes.closed & gauge.within(self.low)
        self._over = judged & gauge.above(self.target)
        self._idle_nodes = int(self._under.sum())
        self.active = max(0, args.more_idle_nodes_than) < self._idle_nodes < int(judged.sum())
        by_size = self.active and gauge.measure == "requests"
        self._large_from = _size_bounds(view, self.target.keys() - {PODS}) if by_size else {}
        # By node and round: the state of its pods, and those that were offered and had to wait.
        self._offers: dict[Hashable, tuple[object, list[Pod]]] = {}

    def complaints(self) -> Iterator[Complaint]:
        if not self.active:
            return
        for bounds in self._rounds():
            larger_pod_waits = yield from self._relieve_all(bounds)
            if larger_pod_waits:
                return

    def _rounds(self) -> list[dict[str, int]]:
        """List, for each round over the nodes, the least requests that a pod needs to take part.

        The scheduler fills all idle nodes evenly. Where room is scarce, small pods would leave no
        node with room for a large one. So the large go first, and only the last round takes all.
        """
        rounds: list[dict[str, int]] = [{} for _ in _LARGE_QUANTILES]
        for name, bounds in self._large_from.items():
            spare, excess = self._spare_and_excess(name)
            if int(spare.sum()) < _AMPLE_ROOM * excess:
                for each, least in zip(rounds, bounds, strict=True):
                    if least <= spare.max(initial=0):
                        each[name] = least
        return [*filter(None, rounds), {}]

    def _is_large(self, bounds: Mapping[str, int], pod: Pod) -> bool:
        weight = self.gauge.weight
        return not bounds or any(weight(pod, name) >= least for name, least in bounds.items())

    def _spare_and_excess(self, resource: str) -> tuple[Vector, int]:
        """Return each open node's room below the target, and the sum of what is above it."""
        gauge, nodes = self.gauge, self.view.state.nodes
        spare = gauge.ceiling(resource, self.target[resource]) - gauge.used(resource)
        usable = nodes.ready & open_to(nodes, ()) & (gauge.room(resource) > 0)
        return spare[usable & (spare > 0)], -int(spare[self.view.listed & (spare < 0)].sum())

    def _relieve_all(self, bounds: Mapping[str, int]) -> Generator[Complaint, None, bool]:
        """Make one round over the nodes. Return True if a pod waits and another wave follows."""
        gauge, view, is_large = self.gauge, self.view, partial(self._is_large, bounds)
        over, waits = np.flatnonzero(view.listed & gauge.above(self.target)), False
        excess = np.array([gauge.percent(name)[over] - to for name, to in self.target.items()])
        for at in over[np.argsort(-excess.max(axis=0), kind="stable")].tolist():
            # In late waves nearly every pod has been refused, so that is the first thing to ask.
            there = list(view.state.pods_on(view.state.nodes.names[at]))
            untried = list(view.unparked([pod for pod in there if not pod.planned]))
            if not any(is_large(it) and it.live and self.args.may_move(it) for it in untried):
                continue
            # Where nothing has changed, the same pods would be offered, only to wait again.
            key, pods_now = (at, *bounds.items()), (there, untried, [*filter(view.waits, there)])
            earlier, offered = self._offers.get(key, (None, []))
            if earlier == pods_now and view.keep_waiting(offered):
                waits |= bool(offered) and view.wave_has_moves
                continue
            offered, all_wait, pods = [], True, self.candidates(at)
            for complaint in () if all(map(view.waits, pods)) else self.relieve(at, pods, is_large):
                yield complaint
                offered.append(complaint.pod)
                all_wait &= complaint.waits
                waits |= complaint.waits and view.wave_has_moves
            if all_wait and gauge.measure == "requests":
                self._offers[key] = pods_now, offered
        return waits

    def objects_to(self, pod: Pod) -> Mask | None:
        gauge, at = self.gauge, self.view.place(pod)
        could_activate = self._idle_nodes >= self.args.more_idle_nodes_than and self.view.listed[at]
        if not self.active and not (could_activate and not gauge.exceeded(self.low, at, less=pod)):
            return None
        pushed_over = self.view.listed & gauge.known() & ~gauge.within(self.target, adding=pod)
        if gauge.exceeded(self.target, at) or not self.args.may_move(pod):
            # The pod itself draws no new complaint, so only a node that has none yet is a loss.
            pushed_over &= gauge.within(self.target)
        return pushed_over

    def gain(self, pod: Pod) -> float:
        gauge, at = self.gauge, self.view.place(pod)
        over = gauge.exceeded(self.target, at) if self.active and self.args.may_move(pod) else ()
        shares = (gauge.weight(pod, it) / gauge.excess(it, self.target[it], at) for it in over)
        return min(1.0, max(shares, default=0.0))

    def band(self) -> Band:
        return Band(
            profile=self.view.profile,
            strategy=self.args.strategy,
            measure=self.gauge.measure,
            low=self.low,
            target=self.target,
            percent=self._percent,
            percent_after={resource: self.gauge.percent(resource) for resource in self.low},
            judged=self._judged,
            under=self._under,
            over=self._over,
            counted=self.gauge.counted,
        )

    def candidates(self, at: int) -> list[Pod]:
        """Return the pods of a node that the strategy's arguments let it move."""
        pods = self.view.state.pods_on(self.view.state.nodes.names[at])
        return [pod for pod in pods if pod.live and self.args.may_move(pod)]

    def complaint(self, pod: Pod, reason: str) -> Complaint:
        return Complaint(
            pod,
            reason,
            cured_on=partial(self.gauge.within, self.target, pod),
            uncured="which would then be above the target",
            needs_fit=True,
            may_fence=True,
            node_limit=self.args.node_limit,
            cure_key=pod.shape.footprint if self.gauge.measure == "requests" else None,
        )

    def relieve(
        self, at: int, pods: list[Pod], is_large: Callable[[Pod], bool]
    ) -> Iterator[Complaint]:
        """Complain of the fewest pods that bring the node to its target, but stop at a small one.

        A pod that waits for a later wave counts as leaving.
        """
        view, gauge, reasons = self.view, self.gauge, self.reasons(at)
        excess = {name: gauge.excess(name, self.target[name], at) for name in reasons}
        pods = [pod for pod in pods if not pod.planned]
        for pod in list(filter(view.waits, pods)):
            pods.remove(pod)
            excess = self._excess_without(excess, pod)
        if not (excess and any(view.unparked(pods))):
            return
        for _, equals in groupby(view.in_order(pods), key=view.rank):
            untried = list(equals)
            while excess and untried:
                chosen = yield from self._offer_best(untried, excess, reasons, is_large)
                if chosen is None:
                    break
                if not is_large(chosen):
                    return
                excess = self._excess_without(excess, chosen)
                reasons |= self.reasons(at)

    def _offer_best(
        self,
        untried: list[Pod],
        excess: Mapping[str, int],
        reasons: Mapping[str, str],
        is_large: Callable[[Pod], bool],
    ) -> Generator[Complaint, None, Pod | None]:
        """Offer pods, the most useful first, and return the one that goes, now or later."""
        waiting: tuple[Pod, int] | None = None
        weight, amounts = self.gauge.weight, excess.items()
        shares = {pod: tuple([weight(pod, n) / amount for n, amount in amounts]) for pod in untried}
        untried.sort(key=lambda pod: _usefulness(shares[pod]))
        # A pod that uses none of what is in excess would move for nothing.
        while untried and any(own := shares[untried[0]]):
            if not is_large(untried[0]):
                return waiting[0] if waiting else untried[0]
            if not any(self.view.unparked(untried[:1])):
                del untried[0]
                continue
            needed = math.ceil(len(own) / sum(min(it, 1) for it in own))  # to cure the node
            if waiting and needed > waiting[1]:
                break
            pod = untried.pop(0)
            helped = next(name for name, share in zip(excess, own, strict=True) if share)
            yield (complaint := self.complaint(pod, reasons[helped]))
            if self.view.moved(pod):
                if waiting:
                    untried.append(waiting[0])
                return pod
            if complaint.waits and not waiting:
                waiting = pod, needed
        return waiting[0] if waiting else None

    def _excess_without(self, excess: Mapping[str, int], pod: Pod) -> dict[str, int]:
        left = ((name, amount - self.gauge.weight(pod, name)) for name, amount in excess.items())
        return {name: amount for name, amount in left if amount > 0}

    def reasons(self, at: int) -> dict[str, str]:
        """Return a reason for each resource that is above the target, the worst first."""
        gauge, target = self.gauge, self.target
        exceeded = gauge.exceeded(target, at)
        exceeded.sort(key=lambda name: (target[name] - gauge.percent_at(name, at), name))
        return {
            name: f"{gauge.describe(name, at)}, above {self._target_text(name)}"
            for name in exceeded
        }

    def _target_text(self, resource: str) -> str:
        if resource in self.gauge.counted:
            return f"the target of {round(self.target[resource], 1):g}"
        return f"the {as_percent(self.target[resource])} target"
