"""HighNodeUtilization: empty idle nodes, so that an autoscaler can remove them."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from msgspec import field

from restow._cluster.columns import Mask
from restow._cluster.pod import Pod
from restow._config.problems import Problem
from restow._policy.args import EvictableNamespaces, Thresholds, threshold_problems
from restow._strategies.framework.proposals import Band, Complaint, Goal, Proposal
from restow._strategies.framework.strategy import Strategy, Survey
from restow._strategies.framework.view import View
from restow._strategies.utilization.gauge import Gauge, as_percent

# A scheduler that packs sends all pods to the same few nodes. Once this many nodes in a row must
# wait for room there, the rest would wait too, so they are left to the next wave.
_MOST_WAITS_IN_A_ROW = 3


class HighNodeUtilization(Strategy, frozen=True, kw_only=True):
    """Empty the nodes at or below `thresholds`. Needs fences or a scheduler that packs."""

    extension_point = "balance"

    thresholds: Thresholds = field(default_factory=dict)
    """These percentages of allocatable are required."""
    number_of_nodes: int = 0
    """It acts only when more than this many nodes are under `thresholds`."""
    evictable_namespaces: EvictableNamespaces = EvictableNamespaces()
    """Pods of the namespaces in `exclude` count towards usage, but don't move."""
    eviction_modes: tuple[Literal["OnlyThresholdingResources"], ...] = ()
    """With `OnlyThresholdingResources`, only pods that request a resource in `thresholds` move."""

    def problems(self) -> Iterator[Problem]:
        yield from threshold_problems("thresholds", self.thresholds)

    def start(self, view: View) -> Survey:
        return _IdleNodeSurvey(self, view)

    def must_move(self, pod: Pod) -> bool:
        """Say whether the pod must leave. DaemonSet and mirror pods go with their node."""
        if not pod.live or pod.shape.is_removed_with_node:
            return False
        asked = (name for each in pod.shape.containers for name in each.needs.requests)
        return not self.eviction_modes or any(name in self.thresholds for name in asked)


class _IdleNodeSurvey(Survey):
    def __init__(self, rule: HighNodeUtilization, view: View) -> None:
        self._rule, self._view, self._gauge = rule, view, Gauge(view.state)
        nodes = view.state.nodes
        self._percent = {resource: self._gauge.percent(resource) for resource in rule.thresholds}
        self._idle = view.listed & self._gauge.within(rule.thresholds)
        idle = np.flatnonzero(self._idle & ~self._kept)
        fullness = np.max([percent[idle] for percent in self._percent.values()], axis=0)
        has_destination = (view.listed & (self._kept | ~self._idle) & ~nodes.closed).any()
        active = has_destination and len(idle) > rule.number_of_nodes
        emptiest_first = idle[np.argsort(fullness, kind="stable")] if active else ()
        self._sources = [nodes.names[at] for at in emptiest_first]
        self._refused: set[str] = set()
        self._warn(stranded=len(idle) > 0 and not has_destination)

    @property
    def _kept(self) -> Mask:
        """The nodes that an annotation keeps from an autoscaler, so emptying them saves nothing."""
        nodes = self._view.state.nodes
        kept: Mask = nodes.cached("kept", lambda: nodes.where(lambda node: bool(node.kept_by)))
        return kept if self._view.settings.honor_autoscaler_annotations else nodes.nowhere

    def _warn(self, *, stranded: bool) -> None:
        view, name = self._view, self._rule.name
        if stranded:
            fact = f"every node that takes pods is within {name}'s thresholds"
            view.warn("NoDestination", f"{fact}, so none is a destination; Consolidate needs none")
        if len(kept := np.flatnonzero(self._idle & self._kept)):
            node = view.state.nodes.records[kept[0]]
            more = f", and {len(kept) - 1} more like it" if len(kept) > 1 else ""
            view.warn("NodeKept", f"{name} leaves {node.name}, annotated {node.kept_by}{more}")
        pods = (pod for node in self._sources for pod in view.state.pods_on(node))
        shapes = [pod.shape for pod in filter(self._rule.must_move, pods)]
        shapes = shapes or [cohort.shape for cohort in view.state.cohorts]
        profiles = [*map(view.scheduler, {it.scheduler_name: it for it in shapes}.values())]
        spreading = sorted(it.name for it in profiles if it.known and not it.packs)
        if spreading and not view.may_fence and (self._sources or len(spreading) == len(profiles)):
            view.warn(
                "SchedulerSpreads",
                f"{name} packs pods, but {spreading[0]} spreads them, so few will move; pass a "
                "packing one as --scheduler-config, or set restow.fence",
            )

    def complaints(self) -> Iterator[Proposal]:
        """Propose nodes to empty. Retry those refused earlier only if the wave has no other move.

        Rehearsing a node takes a prediction for each of its pods, and a refusal seldom changes.
        """
        refused = [name for name in self._sources if name in self._refused]
        yield from self._offer([name for name in self._sources if name not in self._refused])
        if not self._view.wave_has_moves:
            self._refused.difference_update(refused)
            yield from self._offer(refused)

    def _offer(self, names: list[str]) -> Iterator[Proposal]:
        stays, waits_in_a_row = self._staying(), 0
        for proposal in filter(None, (self._proposal(name, stays) for name in names)):
            yield proposal
            if proposal.goal and proposal.refused:
                self._refused.add(proposal.goal.node)
            elif len(proposal.complaints) > 1:
                waits = all(each.waits for each in proposal.complaints)
                waits_in_a_row = waits_in_a_row + 1 if waits else 0
            if waits_in_a_row >= _MOST_WAITS_IN_A_ROW and self._view.wave_has_moves:
                return

    def resume(self, goal: Goal) -> Proposal | None:
        return self._proposal(goal.node, self._staying())

    def _staying(self) -> Mask:
        # A node that has joined, or been emptied, since the cycle began is no destination either.
        idle = self._view.listed & self._gauge.within(self._rule.thresholds) & ~self._kept
        return ~(self._view.state.nodes.named(self._sources) | idle)

    def _proposal(self, name: str, stays: Mask) -> Proposal | None:
        view, rule = self._view, self._rule
        pods = view.in_order(filter(rule.must_move, view.among(view.state.pods_on(name))))
        if not pods or self._gauge.exceeded(rule.thresholds, view.place(pods[0])):
            return None
        at, thresholds = view.place(pods[0]), rule.thresholds
        fullest = max(sorted(thresholds), key=lambda each: self._gauge.percent_at(each, at))
        bound = f"within the {as_percent(thresholds[fullest])} at which a node is emptied"
        reason = f"{self._gauge.describe(fullest, at)}, {bound}"
        idle, why = view.listed & ~stays, "which is idle too"
        complaints = [
            Complaint(pod, reason, cured_on=stays, uncured=why, needs_fit=True, may_fence=idle)
            for pod in pods
            if rule.evictable_namespaces.admits(pod.namespace)
        ]
        pinned = (pod for pod in pods if not rule.evictable_namespaces.admits(pod.namespace))
        return Proposal(complaints, Goal(name), next(pinned, None))

    def objects_to(self, pod: Pod) -> Mask | None:
        if not self._rule.must_move(pod):
            return None
        idle = self._gauge.within(self._rule.thresholds, adding=pod)
        return self._view.listed & idle & ~self._kept

    def band(self) -> Band:
        return Band(
            profile=self._view.profile,
            strategy=self._rule.name,
            measure=self._gauge.measure,
            low=self._rule.thresholds,
            target={},
            percent=self._percent,
            percent_after={name: self._gauge.percent(name) for name in self._percent},
            judged=self._view.listed,
            under=self._idle,
            over=self._view.state.nodes.nowhere,
        )
