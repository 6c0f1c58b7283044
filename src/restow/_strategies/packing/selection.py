"""Choose the nodes to empty, in order, and say what keeps each of the others."""

from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta, field

from restow._cluster.columns import Mask
from restow._cluster.neighbours import pool_of
from restow._cluster.pod import Pod
from restow._cluster.selectors import parse_selector
from restow._policy.args import Count, Duration
from restow._policy.settings import MaxUnavailable
from restow._stored.fence import Purpose
from restow._strategies.framework.proposals import Kept, KeptCause, Refused
from restow._strategies.framework.strategy import Strategy
from restow._strategies.framework.view import View
from restow._strategies.packing.assignment import Amounts
from restow._strategies.packing.candidates import (
    NodeExemptions,
    is_leaving,
    is_resting,
    movers_among,
    movers_on,
    names_fenced_for,
    wanted_nodes,
)
from restow._strategies.packing.kept_room import KeptRoom
from restow._strategies.packing.losses import Survive, needed_to_survive, room_to_survive
from restow._strategies.packing.packer import Packer
from restow._strategies.packing.prices import node_prices
from restow._strategies.packing.reasons import kept_by
from restow._strategies.packing.search import NodeSetSearch

# Only the hardest pods have room kept for them. With more than `_MANY_PODS` to move, nodes are
# packed to only this share of the target, which leaves slack for the others.
_MANY_PODS, _SHORT_OF_TARGET = 1000, 0.97


class SearchArgs(Strategy, frozen=True, kw_only=True):
    """Holds the arguments of Consolidate."""

    target_thresholds: dict[str, Annotated[float, Meta(ge=1, le=100)]] = field(
        default_factory=lambda: {"cpu": 85.0, "memory": 85.0}
    )
    """No node is filled above these percentages of allocatable, by requests or by real use."""
    node_selector: str = ""
    """Only these nodes may be emptied. Their pods may go to any node."""
    prices: dict[str, Annotated[float, Meta(ge=0)]] = field(default_factory=dict)
    """This maps an instance type, or a key such as `m6i.xlarge/spot`, to its price an hour. The
    node label `restow/price` wins over it."""
    max_nodes: MaxUnavailable = MaxUnavailable(10, percent=True)
    """This many nodes may be emptied and not yet removed. A percentage of the selected nodes is
    rounded down, to at least 1."""
    min_nodes: Count | dict[str, Count] = 1
    """This many of the selected nodes stay. A map gives a count for each pool or label selector."""
    survive: Survive = "none"
    """With `node` or `zone`, room is kept for the loss of any one."""
    min_node_age: Duration = Duration(1800)
    """A younger node stays."""
    keep_empty_for: Duration = Duration(1800)
    """An empty node stays fenced this long, for an autoscaler to remove it."""

    def selected(self, view: View) -> Mask:
        nodes, own = view.state.nodes, parse_selector(self.node_selector)
        return nodes.selected(view.node_selector) & nodes.selected(own)

    def minimums(self, view: View) -> Iterator[tuple[str, Mask, int]]:
        """Yield each pool of `minNodes` with its nodes and its least count. "" is all nodes."""
        nodes = view.state.nodes
        if isinstance(self.min_nodes, int):
            yield "", nodes.everywhere, self.min_nodes
            return
        pools = np.array([(pool_of(node.labels) or ("", ""))[1] for node in nodes.records])
        for pool, least in self.min_nodes.items():
            members = nodes.selected(parse_selector(pool)) if "=" in pool else pools == pool
            if not members.any():
                advice = "name the value of a pool label, or a selector such as pool=general"
                view.warn("NoSuchPool", f"minNodes names {pool}, which has no node; {advice}")
            yield pool, members, least


class Selection(NamedTuple):
    queue: list[str]  # the nodes to empty, the first to go first
    avoided: set[str]  # other nodes that are given no pod
    blockers: list[Pod]  # pods that can't move, on nodes that the cluster could do without
    kept_room: KeptRoom


class NodeInventory:
    """Sorts nodes into those that must stay and those that may go, and chooses among the latter.

    The `settled` nodes are known to stay, and those that are `gone` have been emptied already.
    """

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
            free = Kept(nodes.names[at], "", "it is free", KeptCause.FREE)
            if exempt := exemptions.why(nodes.records[at]) or (None if self._price[at] else free):
                self.kept.setdefault(exempt.node, exempt)
        names = (nodes.names[at] for at in selected.nonzero()[0].tolist())
        self._movers = {name: movers_on(view, name) for name in names if name not in self.kept}
        self._blockers = self._keep_hindered_nodes() if ask_gates else []
        # No pod goes to an empty node that is new, or that no autoscaler removed: that would only
        # trade one node for another.
        self._avoided = {
            node.name
            for node in nodes.records
            if is_resting(node) or (exemptions.is_young(node) and not movers_on(view, node.name))
        }
        receivers = nodes.ready & ~nodes.closed & ~nodes.named({*self._avoided, *gone})
        movers = (pod for pods in self._movers.values() for pod in pods)
        many = ask_gates and sum(map(len, self._movers.values())) > _MANY_PODS
        share = _SHORT_OF_TARGET if many else 1
        self._packer = Packer(view, args.target_thresholds, movers, receivers, share)
        for kept in self._packer.stranded():
            self.kept.setdefault(kept.node, kept)
        for name, pod in wanted_nodes(view).items():
            if name in self._movers:
                why = f"{pod.lineage} is Pending, and would take the node once it was empty"
                self.kept.setdefault(name, Kept(name, "", why, KeptCause.PENDING_POD))
        self._optional = selected & ~nodes.named(self.kept)
        self._countable = selected & nodes.ready & ~nodes.where(is_leaving)

    def select(self) -> Selection:
        view, nodes, packer = self._view, self._view.state.nodes, self._packer
        begun = self._optional & nodes.named(names_fenced_for(view, Purpose.EMPTY))
        # Finish one set before choosing another, or the nodes that it fills would be emptied next.
        chosen = begun | (self._optional & nodes.named(names_fenced_for(view, Purpose.LATER)))
        optional = chosen if chosen.any() else self._optional
        moves = np.array([len(self._movers.get(name, ())) for name in nodes.names], dtype=np.int64)
        survive = self._args.survive
        counts = (
            (members.astype(np.float64), count) for _, members, count in self._must_stay(optional)
        )
        least = [*counts, *room_to_survive(view, survive)]
        stays, packed = NodeSetSearch(packer, optional, self._price, moves, least).run()
        while (needed := needed_to_survive(view, survive, packed, ~stays)).any():
            repacked = packer.pack(stays | needed, self._price, np.inf)
            assert repacked
            stays, packed = repacked
        order = np.lexsort((moves, -self._price, ~begun))
        spare = packer.room @ stays - packer.load.sum(axis=1)
        blockers = [pod for pod in self._blockers if self._has_room(pod.node, spare)]
        kept_room = KeptRoom(view, packer, packed)
        queue = [nodes.names[at] for at in order[~stays[order]]]
        return Selection(queue, self._avoided, blockers, kept_room)

    def reasons(self) -> Iterator[Kept]:
        """Say why each node stays, once no more are to be emptied."""
        too_few = [each for each in self._must_stay(self._optional) if each[1].sum() <= each[2]]
        if (loss := self._args.survive) == "none":
            cause, why = KeptCause.NOT_CHOSEN, "it is not in the set that was found"
        else:
            cause = KeptCause.SURVIVE
            why = f"room is kept for the loss of a {loss} (survive: {loss})"
        for at in self._optional.nonzero()[0]:
            name = self._view.state.nodes.names[at]
            if minimum := next((words for words, members, _ in too_few if members[at]), None):
                yield Kept(name, "", minimum, KeptCause.MIN_NODES)
            else:
                fits = Kept(name, "", f"its pods would fit, but {why}", cause)
                yield self._packer.why_kept(name) or fits

    def _must_stay(self, optional: Mask) -> Iterator[tuple[str, Mask, int]]:
        """Yield each part of minNodes in words, with its optional nodes and how many must stay."""
        for pool, members, least in self._args.minimums(self._view):
            staying = int((self._countable & members & ~optional).sum())
            words = f"minNodes is {least}" + (pool and f" for {pool}")
            yield words, members & optional, max(least - staying, 0)

    def _keep_hindered_nodes(self) -> list[Pod]:
        """Keep each node with a pod that can't move, and return the first such pod of each."""
        first: dict[str, Refused] = {}
        # Ask about replicas one after another, since the gates cache their work by shape.
        state = self._view.state
        pods = (pod for cohort in state.cohorts for pod in cohort.pods if pod.node in self._movers)
        for pod in movers_among(state, pods):
            later = pod.node in first and first[pod.node].pod.key < pod.key
            if not later and (refused := self._view.refusal(pod)):
                first[pod.node] = refused
        for name, refused in first.items():
            self.kept[name] = kept_by(refused.pod, refused.cause, refused.detail)
            del self._movers[name]
        return [first[name].pod for name in sorted(first)]

    def _has_room(self, name: str, spare: Amounts) -> bool:
        """Say whether the other nodes have room for this node's pods, by sums alone."""
        view, meter = self._view, self._packer.meter
        own = np.maximum(self._packer.free[:, view.state.nodes.index[name]], 0)
        needs = sum(meter.need(view.replacement(pod))[:, 0] for pod in movers_on(view, name))
        return bool((needs <= spare - own).all())
