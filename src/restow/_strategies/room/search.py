"""Find the fewest moves that free a node for each Pending pod.

Pods are served in turn, each by branch and bound over nodes and sets of their pods, and the placer
checks every step. If a pod must move and fits nowhere, room is made for it too (an ejection chain).
One pod's moves can take room that another needs, so the search restarts with other orders and ties.
It is bounded by steps, not time, and its random choices are seeded.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from restow._cluster.columns import Mask
from restow._cluster.pod import Pod
from restow._cluster.quantity import PODS
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState
from restow._cluster.wire import Owner
from restow._scheduler_model.devices.demand import demand_of
from restow._scheduler_model.devices.room import (
    Resource,
    asked,
    free,
    supply,
    without_counted_claims,
)
from restow._scheduler_model.preemption.outranked import priority_of
from restow._strategies.framework.view import View, without_requests
from restow._strategies.room.bounds import NodeRanking, covers

# A step is a look at one node's pods, or one pass of the filters.
STEPS_A_CYCLE = 6_000  # after this many, the search is not restarted
_STEPS_A_POD = 60, 400  # at least and at most, for each length of chain
_MOST_TRIES = 48
_REPLANNED = 4, 10  # how many pods at the end of the layout a restart plans again
_LONGEST_CHAIN = 2  # the most moves that only make way for another move
_EQUAL_NODES = 12  # nodes tried for fewer outages, once the fewest moves are found
_SETS_A_SIZE = 6  # sets of pods tried on one node, for each size of set


class PlannedMove(NamedTuple):
    """Names a pod to move, and a node where its replacement is known to fit."""

    pod: Pod
    to: str


class RoomPlan(NamedTuple):
    """Lists the moves, in order, after which a pod fits a node."""

    pod: Pod
    node: str
    moves: tuple[PlannedMove, ...] = ()


class RoomRequest(NamedTuple):
    pod: Pod
    most_moves: int
    begun_on: str = ""  # the node that earlier moves have begun to free for it


class _Limits(NamedTuple):
    """Holds the limits on every move that serves one Pending pod."""

    priority: int
    barred: Mask  # the nodes that are being freed
    chain: int  # how many moves may only make way for another move


class RoomSearch:
    """Searches for moves. Use it inside a trial in which terminating pods have been deleted."""

    def __init__(self, view: View, may_move: Callable[[Pod], bool]) -> None:
        self._view, self._may_move = view, may_move
        self._state, self._placer = view.state, view.placer
        self._ranking = NodeRanking(
            view.state, lambda pod: may_move(pod) and not view.protected(pod)
        )
        self._hindered: dict[Pod, bool] = {}
        self._replacement = cache(view.replacement)
        self._left: defaultdict[Owner | None, list[int]] = defaultdict(list)
        self.steps = self._deadline = 0
        self._random: random.Random | None = None

    def lay_out(self, requests: Sequence[RoomRequest], spare_steps: int) -> list[RoomPlan]:
        """Plan room for pods given in the queue's order. The answer is in the order of moves."""
        least, most = _STEPS_A_POD
        allowance = max(least, min(most, STEPS_A_CYCLE // len(requests)))
        sizes = {request.pod: self._dominant_share(request.pod) for request in requests}
        largest_first = self._ordered(requests, {pod: -it for pod, it in sizes.items()})
        best = self._serve(largest_first, allowance)
        for seed in range(_MOST_TRIES if len(requests) > 1 and best else 0):
            perfect = len(best) == len(requests) and sum(len(each.moves) for each in best) <= 1
            if self.steps > spare_steps or perfect:
                break
            self._random = chance = random.Random(seed)
            if seed % 4 == 0:  # if not all can run, smallest first serves the most
                keys = sizes
            elif seed % 4 == 3:
                keys = {pod: chance.random() for pod in sizes}
            else:
                keys = {pod: -size * (1 + chance.random() / 4) for pod, size in sizes.items()}
            # Room runs short towards the end of a layout, so that is the part to plan again.
            kept = best[: max(0, len(best) - chance.randint(*_REPLANNED))] if seed else []
            served = {each.pod for each in kept}
            rest = self._ordered([it for it in requests if it.pod not in served], keys)
            found = self._serve(rest, allowance, kept)
            best = min(best, found, key=partial(self._cost_of_all, requests))
        return best

    def apply(self, plan: RoomPlan) -> None:
        self.steps += 1
        for pod, to in plan.moves:
            self._remove(pod)
            self._placer.bind(self._replacement(pod), to, self._state)
        self._placer.bind(plan.pod, plan.node, self._state)

    def _ordered(
        self, requests: Sequence[RoomRequest], keys: Mapping[Pod, float]
    ) -> Sequence[RoomRequest]:
        if not self._view.may_fence:
            return requests  # without a fence, room goes to the first pod in the queue that fits
        return sorted(
            requests, key=lambda it: (not it.begun_on, -priority_of(it.pod), keys[it.pod])
        )

    def _serve(
        self, requests: Sequence[RoomRequest], allowance: int, kept: Sequence[RoomPlan] = ()
    ) -> list[RoomPlan]:
        """Plan room for each request in turn, after the `kept` plans, and return all the plans."""
        found = list(kept)
        hopeless: set[Hashable] = set()
        with self._state.trial():
            for each in kept:
                self.apply(each)
            for request in requests:
                if (kind := (_fit_key(self._state, request.pod), request[1:])) in hopeless:
                    continue
                if plan := self._for_waiting(request, allowance):
                    found.append(plan)
                    self.apply(plan)
                else:
                    hopeless.add(kind)
        return found

    def _for_waiting(self, request: RoomRequest, allowance: int) -> RoomPlan | None:
        """Find the cheapest plan for one Pending pod, in `allowance` steps a length of chain."""
        pod, nodes = request.pod, self._state.nodes
        self.steps += 1
        scopes = [nodes.named([request.begun_on])] if request.begun_on else []
        for among in (*scopes, nodes.everywhere):
            if (fits := self._view.feasible(pod) & among).any():
                return RoomPlan(pod, nodes.names[self._tightest(fits, pod)])
            if lacking_everywhere(self._view, pod):
                break
            best = None
            for chain in range(_LONGEST_CHAIN + 1):
                most = len(best.moves) - 1 if best else request.most_moves
                # A chain seldom beats a plan that needs none, so it then gets few steps.
                self._deadline = self.steps + (allowance // (10 * chain) if best else allowance)
                limits = _Limits(priority_of(pod), nodes.nowhere, chain)
                best = self._cheapest(pod, among, most, limits) or best
            if best:
                return best
        return None

    def _cheapest(self, pod: Pod, among: Mask, most: int, limits: _Limits) -> RoomPlan | None:
        """Find the cheapest way, of at most `most` moves, to fit the pod. It changes nothing."""
        best: RoomPlan | None = None
        if most <= limits.chain:
            return None
        self.steps += 1
        probe = without_requests(without_counted_claims(self._state, pod))
        verdict = self._view.scheduler(pod.shape).judge(probe, self._state)
        among = among & verdict.within_reach & self._view.listed & ~limits.barred
        blocked, direct, equals, outages = ~verdict.feasible, not limits.chain, 0, 0
        targets = self._ranking.for_pod(pod, among, blocked, limits.priority, direct=direct)
        if chance := self._random:
            targets.sort(key=lambda target: target.fewest + 1.3 * chance.random() ** 2)
        stuck: set[Shape] = set()  # the shapes that fit no other node
        for at, fewest in targets:
            if self.steps > self._deadline:
                break
            if best:
                most = len(best.moves) - (not outages or equals >= _EQUAL_NODES)
            if fewest + limits.chain > most:
                continue
            equals += best is not None
            inner = limits._replace(barred=limits.barred.copy())
            inner.barred[at] = True
            pods = self._movable(at, limits.priority)
            blockers = self._blockers(probe, at, pods) if blocked[at] else []
            if blockers is None:
                continue
            largest = most - limits.chain
            for victims in self._victim_sets(pod, at, pods, blockers, largest, stuck, direct):
                with self._state.trial():
                    found = self._clear(pod, at, victims, most, inner, stuck)
                if found:
                    best = min(best or found, found, key=self._cost)
                    outages = 0 if self._random else self._outages(best)
                    if len(found.moves) == len(victims):
                        break
                    most = len(best.moves) - 1
            if best and self._random and self._random.random() < 0.1:
                break
        return best

    def _victim_sets(
        self,
        pod: Pod,
        at: int,
        pods: list[Pod],
        blockers: list[Pod],
        most: int,
        stuck: Collection[Shape],
        direct: bool,
    ) -> Iterator[list[Pod]]:
        """Yield sets of pods to move off a node: the smallest first, then the least disruptive."""
        lacking, held = {}, self._ranking.held
        for name, wanted in asked(self._state, pod).items():
            freed = sum(held(each, name) for each in blockers)
            if (amount := wanted - int(free(self._state, name)[at]) - freed) > 0:
                lacking[name] = amount

        @cache
        def share(each: Pod) -> float:
            return sum(held(each, n) / amount for n, amount in lacking.items())

        candidates = [each for each in pods if each not in blockers and share(each)]
        for name in lacking if direct else ():
            hole = free(self._state, name).max()
            candidates = [it for it in candidates if held(it, name) <= hole]
        candidates.sort(key=lambda each: (self._view.only_replica(each), -share(each)))

        def cost(chosen: tuple[Pod, ...]) -> tuple[object, ...]:
            if self._random:
                return (sum(map(share, chosen)) * (1 + self._random.random()),)
            outages = sum(map(self._view.only_replica, chosen))
            return outages, max(map(self._view.rank, chosen), default=()), sum(map(share, chosen))

        for size in range(bool(lacking), most - len(blockers) + 1):
            sets: list[tuple[Pod, ...]] = []
            known = None
            for _ in range(_SETS_A_SIZE):
                able = [each for each in candidates if not (direct and each.shape in stuck)]
                if able != known:
                    sets, known = sorted(covers(able, held, lacking, size), key=cost), able
                if not sets or self.steps > self._deadline:
                    break
                yield [*blockers, *sorted(sets.pop(0), key=share, reverse=True)]

    def _clear(
        self, pod: Pod, at: int, victims: list[Pod], most: int, limits: _Limits, stuck: set[Shape]
    ) -> RoomPlan | None:
        """Move the victims and the pods that must make way for them, and see if `pod` fits."""
        names = self._state.nodes.names
        moves: list[PlannedMove] = []
        for done, victim in enumerate(victims, 1):
            self.steps += 1
            wanted, new = self._allowed_nodes(victim), self._replacement(victim)
            self._remove(victim)
            fits = self._view.feasible(new) & wanted
            fits[at] = False
            if (choice := fits & ~limits.barred).any():
                to = names[self._tightest(choice, pod)]
                self._placer.bind(new, to, self._state)
            else:
                if done == 1 and not fits.any():
                    stuck.add(victim.shape)
                spare = most - len(moves) - (len(victims) - done) - 1
                way = None
                for chain in range(limits.chain):
                    way = way or self._cheapest(new, wanted, spare, limits._replace(chain=chain))
                if not way:
                    return None
                self.apply(way)
                moves += way.moves
                to = way.node
            moves.append(PlannedMove(victim, to))
        self.steps += 1
        return RoomPlan(pod, names[at], tuple(moves)) if self._view.feasible(pod)[at] else None

    def _blockers(self, probe: Pod, at: int, pods: list[Pod]) -> list[Pod] | None:
        """Return the pods that keep `probe` off the node by a port, an affinity or the like.

        Return None if it would not fit even with all of `pods` gone.
        """
        state, blockers = self._state, []
        with state.trial():
            for each in pods:
                state.delete("Pod", each.namespace, each.name)
            if not self._view.feasible(probe)[at]:
                return None
            for each in reversed(pods):
                if free(state, PODS)[at] <= 1:
                    break  # pod slots are counted like any resource
                self.steps += 1
                with state.trial() as reprieve:
                    state.put("Pod", each)
                    reprieve.keep = bool(self._view.feasible(probe)[at])
                if not reprieve.keep:
                    blockers.append(each)
        return blockers

    def _movable(self, at: int, priority: int) -> list[Pod]:
        self.steps += 1
        pods = self._state.pods_on(self._state.nodes.names[at])
        pods = [pod for pod in pods if pod.live and priority_of(pod) <= priority]
        for pod in pods:
            if pod not in self._hindered and not pod.planned:
                self._hindered[pod] = not self._may_move(pod) or bool(self._view.hindrance(pod))
        return self._view.in_order(pod for pod in pods if not self._hindered.get(pod, True))

    def _allowed_nodes(self, pod: Pod) -> Mask:
        objected = self._view.objections(pod)
        wanted = self._state.nodes.everywhere.copy() if objected is None else ~objected
        # The gates send no pod to where a sibling has just left.
        wanted[self._left[pod.shape.owner]] = False
        return wanted

    def _remove(self, pod: Pod) -> None:
        left = self._left[pod.shape.owner]
        left.append(self._view.place(pod))
        self._state.on_rollback(left.pop)
        self._ranking.leave(pod)
        self._state.delete("Pod", pod.namespace, pod.name)

    def _tightest(self, among: Mask, waiting: Pod) -> int:
        """Return the node that is furthest from having room for a pod like the Pending one."""
        nodes = np.flatnonzero(among)
        wanted = asked(self._state, waiting).items()
        room = np.min([free(self._state, name)[nodes] / amount for name, amount in wanted], 0)
        if self._random and self._random.random() < 0.2:
            return int(self._random.choice(nodes))
        return int(nodes[room.argmin()])

    def _dominant_share(self, pod: Pod) -> float:
        """Return the largest share of the cluster that the pod requests, over all resources."""
        state, wanted = self._state, asked(self._state, pod).items()
        return max(amount / max(int(supply(state, name).sum()), 1) for name, amount in wanted)

    def _outages(self, plan: RoomPlan) -> int:
        return sum(self._view.only_replica(move.pod) for move in plan.moves)

    def _cost(self, plan: RoomPlan) -> tuple[int, int]:
        return len(plan.moves), self._outages(plan)

    def _cost_of_all(self, requests: Sequence[RoomRequest], found: Sequence[RoomPlan]) -> list[int]:
        """Return a sort key in which no number of pods outweighs one of a higher priority."""
        served = Counter(priority_of(each.pod) for each in found)
        levels = (level for level, _ in groupby(priority_of(request.pod) for request in requests))
        moves = sum(len(each.moves) for each in found)
        return [*(-served[level] for level in levels), moves, sum(map(self._outages, found))]


def lacking_everywhere(view: View, pod: Pod) -> Resource | None:
    """Name a resource of which the whole cluster has too little free, so no move can help."""
    needs, usable = asked(view.state, pod).items(), view.state.nodes.ready
    spare = ((name, n, np.maximum(free(view.state, name)[usable], 0).sum()) for name, n in needs)
    return next((name for name, wanted, total in spare if wanted > total), None)


def _fit_key(state: ClusterState, pod: Pod) -> Hashable:
    """Return all that decides where a pod fits. The pods of different Jobs often share it."""
    shape, demand = pod.shape, demand_of(pod, state)
    devices = demand.rejection, *(each.allocation or each.spec for each in demand.claims)
    rules = shape.node_rule, shape.tolerations, shape.terms, shape.spread, shape.host_ports
    others = frozenset(state.cohorts.terms_matching(shape)), shape.scheduler_name
    return shape.namespace, shape.priority, shape.footprint, shape.volumes, devices, rules, others
