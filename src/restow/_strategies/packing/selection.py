"""Choose the nodes to empty, in order, and say what keeps each of the others."""

from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta, field

from restow._cluster.columns import Mask
from restow._cluster.pod import Pod
from restow._cluster.selectors import parse_selector
from restow._policy.args import Count, Duration
from restow._policy.settings import MaxUnavailable
from restow._stored.fence import Purpose
from restow._strategies.framework.proposals import Kept
from restow._strategies.framework.strategy import Strategy
from restow._strategies.framework.view import View
from restow._strategies.packing.candidates import (
    NodeExemptions,
    fenced_for,
    is_leaving,
    is_mover,
    is_resting,
    movers_on,
    node_prices,
    wanted_nodes,
)
from restow._strategies.packing.kept_room import KeptRoom
from restow._strategies.packing.packer import Packer
from restow._strategies.packing.search import NodeSetSearch

# Only the hardest pods have room kept for them. Among many, the rest need some slack to land in.
_MANY_PODS, _SHORT_OF_TARGET = 1000, 0.97


class SearchArgs(Strategy, frozen=True, kw_only=True):
    """Holds the arguments of Consolidate."""

    target_thresholds: dict[str, Annotated[float, Meta(ge=1, le=100)]] = field(
        default_factory=lambda: {"cpu": 85.0, "memory": 85.0}
    )
    node_selector: str = ""
    prices: dict[str, Annotated[float, Meta(ge=0)]] = field(default_factory=dict)
    max_nodes: MaxUnavailable = MaxUnavailable(10, percent=True)
    min_nodes: Count = 1
    min_node_age: Duration = Duration(1800)
    keep_empty_for: Duration = Duration(1800)

    def selected(self, view: View) -> Mask:
        nodes, own = view.state.nodes, parse_selector(self.node_selector)
        return nodes.selected(view.node_selector) & nodes.selected(own)


class Selection(NamedTuple):
    queue: list[str]  # the nodes to empty, the first to go first
    avoided: set[str]  # other nodes that are given no pod
    blockers: list[Pod]  # pods that can't move, on nodes that the cluster could do without
    kept_room: KeptRoom


class NodeInventory:
    """Sorts nodes into those that stay and those that may go. `settled` stay; `gone` are empty."""

    def __init__(
        self,
        view: View,
        args: SearchArgs,
        settled: Mapping[str, Kept],
        gone: Collection[str],
        *,
        ask_gates: bool = True,
    ) -> None:
        self._view, self._args, nodes = view, args, view.state.nodes
        self._price = node_prices(view, args.prices, args.selected(view))
        selected = args.selected(view) & ~nodes.named(gone)
        exemptions = NodeExemptions(view, args.min_node_age, named=bool(args.node_selector))
        self.kept = {name: kept for name, kept in settled.items() if name in nodes.index}
        for at in selected.nonzero()[0].tolist():
            why = exemptions.why(nodes.records[at]) or (None if self._price[at] else "it is free")
            if why:
                self.kept.setdefault(nodes.names[at], Kept(nodes.names[at], "", why))
        names = (nodes.names[at] for at in selected.nonzero()[0].tolist())
        self._movers = {name: movers_on(view, name) for name in names if name not in self.kept}
        self._blockers = self._keep_hindered_nodes() if ask_gates else []
        # Filling a new empty node, or one that nothing removed, only trades one node for another.
        self._avoided = {
            node.name
            for node in nodes.records
            if is_resting(node) or (exemptions.is_young(node) and not movers_on(view, node.name))
        }
        receivers = nodes.ready & ~nodes.closed & ~nodes.named({*self._avoided, *gone})
        movers = (pod for pods in self._movers.values() for pod in pods)
        many = ask_gates and sum(map(len, self._movers.values())) > _MANY_PODS
        share = _SHORT_OF_TARGET if many else 1
        target = {name: it * share for name, it in args.target_thresholds.items()}
        self._packer = Packer(view, target, movers, receivers)
        for pod in self._packer.stranded():
            self.kept.setdefault(pod.node, kept_by(pod, "no other node would take it"))
        for name, pod in wanted_nodes(view).items():
            if name in self._movers:
                why = f"{pod.lineage} is Pending, and would take the node once it was empty"
                self.kept.setdefault(name, Kept(name, "", why))
        self._optional = selected & ~nodes.named(self.kept)
        self._countable = selected & nodes.ready & ~nodes.where(is_leaving)

    def select(self) -> Selection:
        view, nodes, packer = self._view, self._view.state.nodes, self._packer
        begun = self._optional & nodes.named(fenced_for(view, Purpose.EMPTY))
        # Finish one set before choosing another, or the nodes that it fills would be emptied next.
        chosen = begun | (self._optional & nodes.named(fenced_for(view, Purpose.LATER)))
        optional = chosen if chosen.any() else self._optional
        moves = np.array([len(self._movers.get(name, ())) for name in nodes.names], dtype=np.int64)
        search = NodeSetSearch(packer, optional, self._price, moves, self._must_stay(optional))
        stays, packed = search.run()
        order = np.lexsort((moves, -self._price, ~begun))
        spare = packer.room @ stays - packer.load.sum(axis=1)
        blockers = [pod for pod in self._blockers if self._has_room(pod.node, spare.tolist())]
        kept_room = KeptRoom(view, self._args.target_thresholds, packer, packed)
        queue = [nodes.names[at] for at in order[~stays[order]]]
        return Selection(queue, self._avoided, blockers, kept_room)

    def reasons(self) -> Iterator[Kept]:
        """Say why each node stays, once no more are to be emptied."""
        names = [self._view.state.nodes.names[at] for at in self._optional.nonzero()[0]]
        unplaceable = self._packer.unplaceable(names)
        too_few = len(names) <= self._must_stay(self._optional)
        for name in names:
            if too_few:
                yield Kept(name, "", f"minNodes is {self._args.min_nodes}")
            elif name in unplaceable:
                yield kept_by(unplaceable[name], self._why_no_place(unplaceable[name]))
            else:
                yield Kept(name, "", "its pods would fit, but it is not in the set that was found")

    def _why_no_place(self, pod: Pod) -> str:
        view, state, shape = self._view, self._view.state, pod.shape
        others = ~state.nodes.named([pod.node])
        if shape.terms or shape.spread or shape.host_ports:
            with state.trial():
                state.delete("Pod", pod.namespace, pod.name)
                verdict = view.scheduler(shape).judge(view.replacement(pod), state)
            if not (verdict.feasible & others).any():
                counted = verdict.reason_counts(others).most_common()
                return f"no other node would take it: {', '.join(f'{n} {it}' for it, n in counted)}"
        why, objected = "no node that stays takes it within targetThresholds", view.objections(pod)
        if objected is not None and (objected & others).any():
            return f"{why}, but where another strategy would complain"
        return why

    def _must_stay(self, optional: Mask) -> int:
        """Return how many of these nodes must stay to satisfy minNodes."""
        return max(self._args.min_nodes - int((self._countable & ~optional).sum()), 0)

    def _keep_hindered_nodes(self) -> list[Pod]:
        """Keep each node with a pod that can't move, and return the first such pod of each."""
        first: dict[str, tuple[Pod, str]] = {}
        # Ask about replicas one after another, since the gates cache their work by shape.
        for pod in (pod for cohort in self._view.state.cohorts for pod in cohort.pods):
            if pod.node not in self._movers or not is_mover(pod):
                continue
            later = pod.node in first and first[pod.node][0].key < pod.key
            if not later and (hindrance := self._view.hindrance(pod)):
                first[pod.node] = pod, hindrance
        for name, (pod, hindrance) in first.items():
            self.kept[name] = kept_by(pod, hindrance)
            del self._movers[name]
        return [first[name][0] for name in sorted(first)]

    def _has_room(self, name: str, spare: list[float]) -> bool:
        """Say whether the other nodes have room for this node's pods, by sums alone."""
        free = self._packer.free[:, self._view.state.nodes.index[name]]
        pods = movers_on(self._view, name)
        return all(
            sum(pod.shape.requests.get(resource, 0) for pod in pods) <= left - max(own, 0)
            for resource, left, own in zip(self._packer.resources, spare, free, strict=True)
        )


def kept_by(pod: Pod, detail: str) -> Kept:
    return Kept(pod.node, pod.lineage, detail)
