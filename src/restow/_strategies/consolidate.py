"""Consolidate: empty the most expensive set of nodes that the cluster can do without."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice

from restow._base.phrases import count
from restow._cluster.columns import Mask
from restow._cluster.load.source import KUBERNETES, Source
from restow._cluster.node import Node
from restow._cluster.pod import Pod
from restow._config.problems import Problem
from restow._policy.args import node_selector_problems, threshold_problems
from restow._stored.fence import Purpose
from restow._strategies.framework.proposals import (
    Complaint,
    Emptied,
    Fencing,
    Goal,
    Kept,
    KeptCause,
    Outlook,
    Proposal,
    ZoneLoss,
)
from restow._strategies.framework.strategy import Survey
from restow._strategies.framework.view import View
from restow._strategies.packing.autoscalers import warn_of_utilization
from restow._strategies.packing.candidates import (
    is_handed_over,
    is_leaving,
    movers_on,
    names_fenced_for,
)
from restow._strategies.packing.losses import worst_zone_loss
from restow._strategies.packing.prices import node_prices, price_of
from restow._strategies.packing.reasons import kept_by
from restow._strategies.packing.selection import NodeInventory, SearchArgs, Selection
from restow._strategies.utilization.gauge import Gauge

# The gates know more than the search. When they refuse a node, another set may do better.
_MOST_SEARCHES = 4
# A soft taint must outlast the wait for the emptied nodes to go, and the time to the next cycle.
_NEXT_CYCLE_SECONDS = 3600
_NEEDED = "its room is needed for the pods of the nodes to be emptied"
_UNCURED = "which is to be emptied too, or has no room to spare within targetThresholds"


class Consolidate(SearchArgs, frozen=True, kw_only=True):
    """Empty the costliest set of nodes whose pods fit on the rest within `targetThresholds`."""

    extension_point = "balance"

    def problems(self) -> Iterator[Problem]:
        yield from threshold_problems("targetThresholds", self.target_thresholds)
        yield from node_selector_problems(self.node_selector)
        for kind in (kind for kind, price in self.prices.items() if not math.isfinite(price)):
            yield Problem(f"prices.{kind}", "must be the price of an hour, such as 0.192")
        for pool in self.min_nodes if isinstance(self.min_nodes, dict) else ():
            found = node_selector_problems(pool) if "=" in pool else ()
            yield from (Problem(f"minNodes.{pool}", each.message) for each in found)
        if self.min_node_age < 0:
            yield Problem("minNodeAge", "must not be negative")
        if self.keep_empty_for <= 0:
            yield Problem("keepEmptyFor", "must be longer than 0s")

    def load_source(self) -> Source:
        return KUBERNETES

    def start(self, view: View) -> Survey:
        return _Consolidation(self, view)


class _Consolidation(Survey):
    """Proposes to empty each chosen node, up to `maxNodes`, and searches again after a refusal."""

    def __init__(self, rule: Consolidate, view: View) -> None:
        self._view, self._rule = view, rule
        self._limit = rule.max_nodes.of(int(rule.selected(view).sum()))
        if not rule.selected(view).any():
            view.warn("TooFewNodes", "no node is within the nodeSelector of Consolidate")
        self._selection: Selection | None = None
        self._searches = 0
        self._queue: list[str] = []  # the nodes to empty, including those that are empty by now
        self._kept: dict[str, Kept] = {}  # why nodes stay, according to the first search
        self._reasons: dict[str, str] = {}  # by node, the reason given in its complaints
        self._latest: tuple[str, Proposal] | None = None  # its refusal is read after the yield
        self._refused: dict[str, Kept] = {}  # the nodes that the gates have refused for good
        self._to_retry: dict[str, Kept] = {}  # refused once, so left until the next search
        self._retried: set[str] = set()  # already given a second try
        self._held_by_setting: dict[str, Kept] = {}  # refused, but a setting would allow it
        self._needs_search = False  # a refusal calls for another search
        self._fences: tuple[Fencing, ...] = ()
        self._this_cycle: dict[str, None] = {}  # the part of the queue that maxNodes allows now
        self._updated_for: list[str] | None = None  # the cluster's nodes at the last update
        self._complaints: dict[str, list[Complaint]] = {}  # by node, until the next update
        self._receivers: Mask = view.state.nodes.nowhere
        self._loss_before: ZoneLoss | None = None
        self._reported: list[Pod] | None = None  # the blockers that were last proposed

    def complaints(self) -> Iterator[Proposal]:
        offered: set[str] = set()
        while True:
            self._update_queue()
            for name in (each for each in self._this_cycle if each not in offered):
                offered.add(name)
                if proposal := self._proposal(name):
                    yield proposal
                    if proposal.refused:
                        break
            else:
                if not self._search_again():
                    break
                offered.clear()
        yield from self._fences_without_moves()
        yield from self._blocked_nodes()

    def resume(self, goal: Goal) -> Proposal | None:
        self._update_queue()
        return self._proposal(goal.node) if goal.node in self._this_cycle else None

    def objects_to(self, pod: Pod) -> Mask | None:
        if pod.shape.is_daemon or (self._searches and not self._selection):
            return None  # During its own search, two profiles would ask each other without end.
        self._update_queue()
        return self._view.state.nodes.named(self._queue)

    def note_start(self) -> None:
        self._loss_before = worst_zone_loss(self._view)

    def results(self) -> Iterator[Emptied | Kept | Outlook]:
        view, nodes, prices = self._view, self._view.state.nodes, self._rule.prices
        self._update_queue()

        def node(name: str) -> Node:
            return nodes.records[nodes.index[name]]

        freed = {it for it in self._emptied() if is_handed_over(node(it)) or it in self._reasons}
        yield from (Emptied(name, price_of(node(name), prices)) for name in sorted(freed))
        staying = sorted(self._staying(freed).values())
        yield from staying
        later = (each.node for each in staying if each.cause == KeptCause.MAX_NODES)
        worth, after = node_prices(view, prices, nodes.nowhere), self._loss_before
        if after and freed:
            leaving = (it.name for it in nodes.records if is_handed_over(it))
            after = worst_zone_loss(view, sorted({*freed, *leaving}))
        if self._rule.survive == "zone" and after and self._loss_before:
            _warn_if_worse(view, self._loss_before, after)
        yield Outlook(
            float(worth @ nodes.named(freed) / (worth.sum() or 1)),
            tuple(Emptied(name, price_of(node(name), prices)) for name in later),
            self._loss_before,
            after,
        )

    def _emptied(self) -> list[str]:
        return [name for name in self._this_cycle if not movers_on(self._view, name)]

    def _staying(self, emptied: set[str]) -> dict[str, Kept]:
        """Say, by node, why each node that is not `emptied` stays."""
        view, kept = self._view, self._kept | self._to_retry | self._refused | self._held_by_setting
        if not (waiting := [name for name in self._queue if name not in emptied]):
            inventory = NodeInventory(view, self._rule, kept, emptied, ask_gates=False)
            return inventory.kept | {each.node: each for each in inventory.reasons()}
        why = dict(self._why_not_chosen())
        why |= {name: self._why_not_yet(name) for name in waiting}
        return {name: Kept(name, "", *reason) for name, reason in why.items()} | kept

    def _why_not_chosen(self) -> Iterator[tuple[str, tuple[str, KeptCause]]]:
        """Give a reason for each node outside the queue. A later one for the same node wins."""
        rule, nodes = self._rule, self._view.state.nodes
        staying = rule.selected(self._view) & ~nodes.named(self._queue)
        loss = f", or for the loss of a {rule.survive}" * (rule.survive != "none")
        reasons = [(staying, _NEEDED + loss, KeptCause.NEEDED)]
        for pool, members, least in rule.minimums(self._view):
            if (staying & members & nodes.ready & ~nodes.where(is_leaving)).sum() <= least:
                words = f"minNodes is {least}" + (pool and f" for {pool}")
                reasons.append((staying & members, words, KeptCause.MIN_NODES))
        for named, words, cause in reasons:
            yield from ((nodes.names[at], (words, cause)) for at in named.nonzero()[0])

    def _why_not_yet(self, name: str) -> tuple[str, KeptCause]:
        if name not in self._this_cycle:
            detail = f"it is emptied in a later cycle, since maxNodes is {self._rule.max_nodes}"
            return detail, KeptCause.MAX_NODES
        if movers_on(self._view, name):
            return "its moves go on in the next cycle", KeptCause.UNFINISHED
        if self._view.may_fence:
            return "it is empty already, and can't be fenced now", KeptCause.NO_FENCE
        return "it is empty already; restow.fence: true would keep it so", KeptCause.NO_FENCE

    def _search(self) -> None:
        self._searches += 1
        done = self._emptied()
        inventory = NodeInventory(self._view, self._rule, self._refused, done)
        # Keep the first search's reasons. A later one would mostly blame pods that just arrived.
        self._kept = self._kept if self._selection else inventory.kept
        self._selection = inventory.select()
        self._retried |= self._to_retry.keys()
        queue = self._selection.queue
        warn_of_utilization(self._view, queue)
        self._refused |= {name: it for name, it in self._to_retry.items() if name not in queue}
        self._to_retry = {}
        self._queue, self._needs_search, self._updated_for = done + queue, False, None

    def _search_again(self) -> bool:
        if not self._needs_search or self._searches >= _MOST_SEARCHES:
            return False
        steering = names_fenced_for(self._view, Purpose.MOVE)
        emptying = (name for name in self._this_cycle if name not in self._to_retry)
        if steering or any(movers_on(self._view, name) for name in emptying):
            return False  # the room that is kept for the moves under way would be counted twice
        self._search()
        return True

    def _note_refusal(self) -> None:
        """If the last proposal was refused, hold its node, try it again later, or give it up."""
        if not (self._latest and self._selection and (refused := self._latest[1].refused)):
            return
        name, self._latest = self._latest[0], None
        kept = kept_by(refused.pod, refused.cause, refused.detail)._replace(node=name)
        if refused.setting:
            self._held_by_setting[name] = kept
        elif name not in self._retried and not self._view.hindrance(refused.pod):
            # The order of moves may be the cause. The node stays fenced, or it would draw pods.
            self._to_retry[name], self._needs_search = kept, True
        else:
            self._refused[name], self._needs_search = kept, True
            self._queue.remove(name)
            self._selection.kept_room.give_up(name)
        self._updated_for = None

    def _update_queue(self) -> None:
        """Search if need be, and work out which nodes of the queue are emptied now."""
        if not self._searches:
            self._search()
        assert self._selection
        self._note_refusal()
        nodes = self._view.state.nodes
        if self._updated_for is nodes.names:
            return
        self._updated_for = nodes.names
        self._queue = [name for name in self._queue if name in nodes.index]
        ours = nodes.named(self._queue)
        fenced = (nodes.records[at] for at in nodes.fence_marks())
        handed_over = nodes.named(node.name for node in fenced if is_handed_over(node))
        waiting = self._rule.selected(self._view) & handed_over & ~ours
        turns = (name for name in self._queue if name not in self._held_by_setting)
        self._this_cycle = dict.fromkeys(islice(turns, max(self._limit - int(waiting.sum()), 0)))
        self._complaints = {}
        now, seconds = self._this_cycle, self._rule.keep_empty_for
        self._fences = tuple(
            Fencing(name, Purpose.EMPTY, seconds)
            if name in now
            else Fencing(name, Purpose.LATER, seconds + _NEXT_CYCLE_SECONDS)
            for name in self._queue
        )
        self._receivers = ~(ours | nodes.named(self._selection.avoided))

    def _proposal(self, name: str) -> Proposal | None:
        pods = set(movers_on(self._view, name))
        if not pods or name in self._to_retry:
            return None
        complaints = [each for each in self._complaints.get(name, ()) if each.pod in pods]
        if len(complaints) < len(pods):
            complaints = self._complaints[name] = self._complain_of(name, list(pods))
        self._latest = name, Proposal(complaints, Goal(name), fences=self._fences, keeps_room=True)
        return self._latest[1]

    def _complain_of(self, name: str, pods: list[Pod]) -> list[Complaint]:
        view = self._view
        assert self._selection
        kept_room = self._selection.kept_room
        gauge, at = Gauge(view.state), view.place(pods[0])
        resources = sorted(self._rule.target_thresholds)
        fullest = max(resources, key=lambda each: gauge.percent_at(each, at))
        reason = f"{gauge.describe(fullest, at)}, and the cluster can do without it"
        return [
            Complaint(
                pod,
                self._reasons.setdefault(name, reason),
                cured_on=partial(kept_room.room_for, pod, self._receivers),
                uncured=_UNCURED,
                needs_fit=True,
                may_fence=view.state.nodes.everywhere,
                sure=True,
                tolerable=self._receivers,
            )
            for pod in kept_room.hardest_first(pods)
        ]

    def _blocked_nodes(self) -> Iterator[Proposal]:
        """Propose the immovable pods, so that the plan lists each as held, with its reason."""
        assert self._selection
        state, blockers = self._view.state, self._selection.blockers
        if self._view.wave_has_moves and self._reported is blockers:
            return  # The cycle's last wave will report them again.
        for pod in filter(None, map(state.current, blockers)):
            reason = f"the cluster has room to do without {pod.node}"
            complaint = Complaint(pod, reason, cured_on=state.nodes.nowhere, needs_fit=True)
            yield Proposal([complaint], Goal(pod.node))
        self._reported = blockers

    def _fences_without_moves(self) -> Iterator[Proposal]:
        """Fence the nodes that are empty, and those that wait until empty ones are removed."""
        full = {name for name in self._this_cycle if movers_on(self._view, name)}
        all_full = self._this_cycle and len(full) == len(self._this_cycle)
        if self._fences and not all_full and not self._held_by_setting:
            yield Proposal((), fences=[each for each in self._fences if each.node not in full])


def _warn_if_worse(view: View, before: ZoneLoss, after: ZoneLoss) -> None:
    if after.pending > before.pending:
        pods = f"{count(after.pending, 'pod')} Pending, against {before.pending} now"
        message = f"despite survive: zone, the loss of {after.zone} would leave {pods}"
        view.warn("LossNotSurvived", f"{message}; lower targetThresholds, or raise minNodes")
