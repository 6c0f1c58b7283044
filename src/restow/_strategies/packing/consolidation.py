"""Consolidate during one cycle: a proposal for each chosen node, as many as `maxNodes` allows."""

from collections.abc import Iterator
from functools import partial

from restow._cluster.columns import Mask
from restow._cluster.pod import Pod
from restow._policy.settings import MaxUnavailable
from restow._stored.fence import Purpose, fences_of
from restow._strategies.framework.proposals import (
    Complaint,
    Emptied,
    Fencing,
    Goal,
    Kept,
    Proposal,
)
from restow._strategies.framework.strategy import Survey
from restow._strategies.framework.view import View
from restow._strategies.packing.candidates import is_handed_over, movers_on
from restow._strategies.packing.prices import price_of
from restow._strategies.packing.selection import Selection, Stocktaking, Terms, kept_by
from restow._strategies.utilization.gauge import Gauge

# The gates know more than the search. When they refuse a node, another set may do better.
_MOST_SEARCHES = 4
# A soft taint must outlast the wait for the emptied nodes to go, and the time to the next cycle.
_NEXT_CYCLE_SECONDS = 3600
_NEEDED = "its room is needed for the pods of the nodes to be emptied"
_UNCURED = "which is to be emptied too, or has no room to spare within targetThresholds"


class Consolidation(Survey):
    def __init__(
        self, view: View, terms: Terms, max_nodes: MaxUnavailable, keep_empty_for: float
    ) -> None:
        self._view, self._terms, self._keep_empty_for = view, terms, keep_empty_for
        self._max_nodes, self._limit = max_nodes, max_nodes.of(int(terms.selected(view).sum()))
        if not terms.selected(view).any():
            view.warn("TooFewNodes", "no node is within the nodeSelector of Consolidate")
        self._selection: Selection | None = None
        self._searches = 0
        self._queue: list[str] = []  # with those that are empty by now
        self._kept: dict[str, Kept] = {}  # as the first search found them
        self._reasons: dict[str, str] = {}  # for the nodes that have been proposed
        self._latest: tuple[str, Proposal] | None = None
        self._refused: dict[str, Kept] = {}
        self._doubted: dict[str, Kept] = {}  # refused once, and left until the next search
        self._forgiven: set[str] = set()
        self._put_off: dict[str, Kept] = {}  # only a setting stands in the way
        self._stale = False
        self._fences: tuple[Fencing, ...] = ()
        self._now: list[str] = []
        self._lined_up_for: list[str] | None = None  # the names of the nodes at that time
        self._takers: Mask = view.state.nodes.nowhere

    def complaints(self) -> Iterator[Proposal]:
        offered: set[str] = set()
        while True:
            self._line_up()
            for name in (each for each in self._now if each not in offered):
                offered.add(name)
                if proposal := self._emptying(name):
                    yield proposal
                    if proposal.refused:
                        break
            else:
                if not self._search_again():
                    break
                offered.clear()
        yield from self._fences_without_moves()
        assert self._selection
        nowhere = self._view.state.nodes.nowhere
        for pod in filter(None, map(self._view.state.current, self._selection.blockers)):
            # It can't pass. It is made so that the plan says what the node waits for.
            reason = f"the cluster has room to do without {pod.node}"
            yield Proposal(
                [Complaint(pod, reason, cured_on=nowhere, needs_fit=True)], Goal(pod.node)
            )

    def resume(self, goal: Goal) -> Proposal | None:
        self._line_up()
        return self._emptying(goal.node) if goal.node in self._now else None

    def objects_to(self, pod: Pod) -> Mask | None:
        if pod.shape.is_daemon or (self._searches and not self._selection):
            return None  # or two profiles would ask each other without end
        self._line_up()
        return self._view.state.nodes.named(self._queue)

    def results(self) -> Iterator[Emptied | Kept]:
        view, nodes = self._view, self._view.state.nodes
        self._line_up()
        empty = (nodes.records[nodes.index[it]] for it in self._now if not movers_on(view, it))
        freed = [node for node in empty if is_handed_over(node) or node.name in self._reasons]
        yield from sorted(Emptied(it.name, price_of(it, self._terms.prices)) for it in freed)
        yield from sorted(self._staying({node.name for node in freed}).values())

    def _staying(self, emptied: set[str]) -> dict[str, Kept]:
        view, kept = self._view, self._kept | self._doubted | self._refused | self._put_off
        if not (waiting := [name for name in self._queue if name not in emptied]):
            stock = Stocktaking(view, self._terms, kept, emptied, ask_gates=False)
            return stock.kept | {each.node: each for each in stock.reasons()}
        names = (view.state.nodes.names[at] for at in self._terms.selected(view).nonzero()[0])
        why = {name: _NEEDED for name in names if name not in emptied}
        why |= {name: self._why_not_yet(name) for name in waiting}
        return {name: Kept(name, "", detail) for name, detail in why.items()} | kept

    def _why_not_yet(self, name: str) -> str:
        if name not in self._now:
            return f"it is emptied in a later cycle, since maxNodes is {self._max_nodes}"
        if movers_on(self._view, name):
            return "its moves go on in the next cycle"
        if self._view.may_fence:
            return "it is empty already, and can't be fenced now"
        return "it is empty already; restow.fence: true would keep it so"

    def _search(self) -> None:
        self._searches += 1
        done = [it for it in self._now if not movers_on(self._view, it)]
        stock = Stocktaking(self._view, self._terms, self._refused, done)
        # To a later search, most nodes are kept by a pod that has just arrived, which says little.
        self._kept = self._kept if self._selection else stock.kept
        self._selection = stock.select()
        self._forgiven |= self._doubted.keys()
        self._refused |= {
            n: it for n, it in self._doubted.items() if n not in self._selection.queue
        }
        self._doubted = {}
        self._queue, self._stale, self._lined_up_for = done + self._selection.queue, False, None

    def _search_again(self) -> bool:
        if not self._stale or self._searches >= _MOST_SEARCHES:
            return False
        steering = any(
            it.purpose is Purpose.MOVE for it in fences_of(self._view.state.nodes).values()
        )
        if steering or any(
            movers_on(self._view, it) for it in self._now if it not in self._doubted
        ):
            return False  # the room that is kept for the moves under way would be counted twice
        self._search()
        return True

    def _heed_refusal(self) -> None:
        if not (self._latest and self._selection and (refused := self._latest[1].refused)):
            return
        name, self._latest = self._latest[0], None
        kept = kept_by(refused.pod, refused.detail)._replace(node=name)
        if refused.setting:
            self._put_off[name] = kept
        elif name not in self._forgiven and not self._view.hindrance(refused.pod):
            # It may be down to the order of the moves. Opened now, it would draw the others' pods.
            self._doubted[name], self._stale = kept, True
        else:
            self._refused[name], self._stale = kept, True
            self._queue.remove(name)
            self._selection.reserve.give_up(name)
        self._lined_up_for = None

    def _line_up(self) -> None:
        """Work out whose turn it is."""
        if not self._searches:
            self._search()
        assert self._selection
        self._heed_refusal()
        nodes = self._view.state.nodes
        if self._lined_up_for is nodes.names:
            return
        self._lined_up_for = nodes.names
        self._queue = [name for name in self._queue if name in nodes.index]
        ours = nodes.named(self._queue)
        waiting = self._terms.selected(self._view) & nodes.where(is_handed_over) & ~ours
        turns = (name for name in self._queue if name not in self._put_off)
        self._now = list(turns)[: max(self._limit - int(waiting.sum()), 0)]
        now, soft_for = set(self._now), self._keep_empty_for + _NEXT_CYCLE_SECONDS
        self._fences = tuple(
            Fencing(name, Purpose.EMPTY, self._keep_empty_for)
            if name in now
            else Fencing(name, Purpose.LATER, soft_for)
            for name in self._queue
        )
        self._takers = ~(ours | nodes.named(self._selection.shunned))

    def _emptying(self, name: str) -> Proposal | None:
        view = self._view
        pods = [pod for pod in movers_on(view, name) if not view.moved(pod)]
        if not pods or name in self._doubted:
            return None
        assert self._selection
        reserve = self._selection.reserve
        gauge, at = Gauge(view.state), view.place(pods[0])
        fullest = max(sorted(self._terms.target), key=lambda each: gauge.percent_at(each, at))
        reason = f"{gauge.describe(fullest, at)}, and the cluster can do without it"
        complaints = [
            Complaint(
                pod,
                self._reasons.setdefault(name, reason),
                cured_on=partial(reserve.room_for, pod, self._takers),
                uncured=_UNCURED,
                needs_fit=True,
                may_fence=view.state.nodes.everywhere,
                sure=True,
                tolerable=self._takers,
            )
            for pod in reserve.hardest_first(pods)
        ]
        self._latest = name, Proposal(complaints, Goal(name), fences=self._fences)
        return self._latest[1]

    def _fences_without_moves(self) -> Iterator[Proposal]:
        """For the nodes that are empty, and for those that wait until empty ones are removed."""
        full = {name for name in self._now if movers_on(self._view, name)}
        if self._fences and (not self._now or len(full) < len(self._now)) and not self._put_off:
            yield Proposal((), fences=[each for each in self._fences if each.node not in full])
