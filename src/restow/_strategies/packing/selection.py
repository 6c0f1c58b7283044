"""One look at the cluster: the nodes to empty, in order, and what keeps each of the others."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from restow._cluster.columns import Mask
from restow._cluster.pod import Pod
from restow._cluster.selectors import parse_selector
from restow._stored.fence import Purpose, fences_of
from restow._strategies.framework.proposals import Kept
from restow._strategies.framework.view import View
from restow._strategies.packing.candidates import (
    Objections,
    is_leaving,
    is_mover,
    is_resting,
    movers_on,
    wanted_nodes,
)
from restow._strategies.packing.packer import Packer
from restow._strategies.packing.prices import values
from restow._strategies.packing.reserve import Reserve
from restow._strategies.packing.search import Leeway, search

# Only the hardest pods have room kept for them. Among many, the rest need some slack to land in.
_MANY_PODS, _SHORT_OF_TARGET = 1000, 0.97


class Terms(NamedTuple):
    target: Mapping[str, float]
    node_selector: str
    prices: Mapping[str, float]
    min_nodes: int
    min_node_age: float

    def selected(self, view: View) -> Mask:
        nodes = view.state.nodes
        return nodes.selected(view.node_selector) & nodes.selected(
            parse_selector(self.node_selector)
        )


class Selection(NamedTuple):
    queue: list[str]  # the nodes to empty, the first to go first
    shunned: set[str]  # other nodes that are given no pod
    blockers: list[Pod]  # each is all that keeps a node which the cluster has room to spare for
    reserve: Reserve


class Stocktaking:
    """`settled` nodes are out of the question: those in `gone` are empty, and the rest stay."""

    def __init__(
        self,
        view: View,
        terms: Terms,
        settled: Mapping[str, Kept],
        gone: Collection[str],
        *,
        ask_gates: bool = True,
    ) -> None:
        self._view, self._terms, nodes = view, terms, view.state.nodes
        self._price = values(view, terms.prices, terms.selected(view))
        selected = terms.selected(view) & ~nodes.named(gone)
        objections = Objections(view, terms.min_node_age)
        self.kept = {name: kept for name, kept in settled.items() if name in nodes.index}
        for at in selected.nonzero()[0].tolist():
            why = objections.to(nodes.records[at]) or (None if self._price[at] else "it is free")
            if why:
                self.kept.setdefault(nodes.names[at], Kept(nodes.names[at], "", why))
        names = (nodes.names[at] for at in selected.nonzero()[0].tolist())
        self._movers = {name: movers_on(view, name) for name in names if name not in self.kept}
        self._blockers = self._ask_gates() if ask_gates else []
        # To fill a node that has just been added, or given up on, would only trade it for another.
        self._shunned = {
            node.name
            for node in nodes.records
            if is_resting(node) or (objections.is_young(node) and not movers_on(view, node.name))
        }
        takers = nodes.ready & ~nodes.closed & ~nodes.named({*self._shunned, *gone})
        movers = (pod for pods in self._movers.values() for pod in pods)
        many = ask_gates and sum(map(len, self._movers.values())) > _MANY_PODS
        target = {name: it * (_SHORT_OF_TARGET if many else 1) for name, it in terms.target.items()}
        self._packer = Packer(view, target, movers, takers)
        for pod in self._packer.stranded():
            self.kept.setdefault(pod.node, kept_by(pod, "no other node would take it"))
        for name, pod in wanted_nodes(view).items():
            if name in self._movers:
                why = f"{pod.lineage} is Pending, and would take the node once it was empty"
                self.kept.setdefault(name, Kept(name, "", why))
        self._optional = selected & ~nodes.named(self.kept)
        self._lasting = selected & nodes.ready & ~nodes.where(is_leaving)

    def select(self) -> Selection:
        view, nodes, packer = self._view, self._view.state.nodes, self._packer
        begun = self._fenced(Purpose.EMPTY)
        # A set is seen through before another is chosen, or the nodes that it fills would be next.
        chosen = begun | self._fenced(Purpose.LATER)
        optional = chosen if chosen.any() else self._optional
        moves = np.array([len(self._movers.get(name, ())) for name in nodes.names], dtype=np.int64)
        stays, spots = search(packer, Leeway(optional, self._price, moves, self._least(optional)))
        order = np.lexsort((moves, -self._price, ~begun))
        spare = packer.room @ stays - packer.load.sum(axis=1)
        blockers = [pod for pod in self._blockers if self._has_room(pod.node, spare.tolist())]
        reserve = Reserve(view, self._terms.target, packer, spots)
        queue = [nodes.names[at] for at in order[~stays[order]]]
        return Selection(queue, self._shunned, blockers, reserve)

    def reasons(self) -> Iterator[Kept]:
        """Why each node stays, when no more are to be emptied."""
        names = [self._view.state.nodes.names[at] for at in self._optional.nonzero()[0]]
        misfits = self._packer.misfits(names)
        too_few = len(names) <= self._least(self._optional)
        for name in names:
            if too_few:
                yield Kept(name, "", f"minNodes is {self._terms.min_nodes}")
            elif name in misfits:
                yield kept_by(misfits[name], self._why_no_place(misfits[name]))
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

    def _fenced(self, purpose: Purpose) -> Mask:
        nodes = self._view.state.nodes
        names = (
            nodes.names[at] for at, fence in fences_of(nodes).items() if fence.purpose is purpose
        )
        return self._optional & nodes.named(names)

    def _least(self, optional: Mask) -> int:
        """How many of these must stay, for minNodes."""
        return max(self._terms.min_nodes - int((self._lasting & ~optional).sum()), 0)

    def _ask_gates(self) -> list[Pod]:
        """Keep each node with a pod that can't move, and return the first such pod of each."""
        first: dict[str, tuple[Pod, str]] = {}
        # Replicas in a row, since the gates work out much for each shape.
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
        """Whether the others have that much to spare, by the sums alone."""
        free = self._packer.free[:, self._view.state.nodes.index[name]]
        pods = movers_on(self._view, name)
        return all(
            sum(pod.shape.requests.get(resource, 0) for pod in pods) <= left - max(own, 0)
            for resource, left, own in zip(self._packer.resources, spare, free, strict=True)
        )


def kept_by(pod: Pod, detail: str) -> Kept:
    return Kept(pod.node, pod.lineage, detail)
