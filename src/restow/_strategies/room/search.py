"""Find the fewest moves that free a node for each waiting pod.

Pods are served one after another, each by branch and bound over nodes and sets of their pods, on
the exact filters. A pod that must go and fits nowhere has room made for it in turn. Since one pod's
moves take holes that another needs, the whole is tried again in other orders and with other ties.
Every bound is a count of steps, and the ties are seeded.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from restow._cluster.columns import Mask
from restow._cluster.pod import Pod
from restow._cluster.quantity import PODS
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState
from restow._cluster.wire import Owner
from restow._scheduler_model.preemption.outranked import priority_of
from restow._strategies.framework.view import View, weightless
from restow._strategies.room.covers import covers
from restow._strategies.room.targets import Targets, free

# A step is a look at one node's pods, or one pass of the filters.
STEPS_A_CYCLE = 6_000  # no try at a better layout starts after these
_STEPS_A_POD = 60, 400  # at least and at most, for each length of chain
_MOST_TRIES = 48
_REDONE = 4, 10  # pods at the end of the layout, in one try
_LONGEST_CHAIN = 2  # of moves that only make way for another move
_EQUAL_NODES = 12  # looked at for fewer outages, once the fewest moves are found
_SETS_A_SIZE = 6


class Shift(NamedTuple):
    """A move, and a node where it is known to fit."""

    pod: Pod
    to: str


class Clearing(NamedTuple):
    """The moves, in their order, after which a pod fits a node."""

    pod: Pod
    node: str
    shifts: tuple[Shift, ...] = ()


class Want(NamedTuple):
    pod: Pod
    most_moves: int
    begun_on: str = ""  # where moves were made for it already


class _Task(NamedTuple):
    """What holds for every move that serves one waiting pod."""

    priority: int
    barred: Mask  # the nodes that are being freed
    chain: int


class RoomSearch:
    """Use it inside a trial, in which the pods that are on their way out have gone."""

    def __init__(self, view: View, may_move: Callable[[Pod], bool]) -> None:
        self._view, self._state, self._may_move = view, view.state, may_move
        self._targets = Targets(view.state, lambda pod: may_move(pod) and not view.protected(pod))
        self._hindered: dict[Pod, bool] = {}
        self._replacements: dict[Pod, Pod] = {}
        self._left: defaultdict[Owner | None, list[int]] = defaultdict(list)
        self.steps = self._deadline = 0
        self._random: random.Random | None = None

    def lay_out(self, wants: Sequence[Want], spare_steps: int) -> list[Clearing]:
        """`wants` are in the queue's order. The answer is in the order of its moves."""
        least, most = _STEPS_A_POD
        allowance = max(least, min(most, STEPS_A_CYCLE // len(wants)))
        sizes = {want.pod: self._bulk(want.pod) for want in wants}
        best = self._serve(self._ordered(wants, {pod: -it for pod, it in sizes.items()}), allowance)
        for seed in range(_MOST_TRIES if len(wants) > 1 and best else 0):
            if self.steps > spare_steps or self._is_perfect(best, wants):
                break
            self._random = chance = random.Random(seed)
            if seed % 4 == 0:  # when not all can run, the small ones are the most that can
                keys = sizes
            elif seed % 4 == 3:
                keys = {pod: chance.random() for pod in sizes}
            else:
                keys = {pod: -size * (1 + chance.random() / 4) for pod, size in sizes.items()}
            # Room runs short towards the end, so of a long layout mostly that is tried again.
            kept = best[: max(0, len(best) - chance.randint(*_REDONE))] if seed else []
            served = {each.pod for each in kept}
            rest = self._ordered([want for want in wants if want.pod not in served], keys)
            found = self._serve(rest, allowance, kept)
            best = min(best, found, key=partial(self._cost_of_all, wants))
        return best

    def apply(self, clearing: Clearing) -> None:
        self.steps += 1
        for pod, to in clearing.shifts:
            self._remove(pod)
            self._state.put("Pod", replace(self._replacement(pod), node=to))
        self._state.put("Pod", replace(clearing.pod, node=clearing.node))

    def _ordered(self, wants: Sequence[Want], keys: Mapping[Pod, float]) -> Sequence[Want]:
        if not self._view.may_fence:
            return wants  # whoever it is made for, room goes to the first in the queue that fits
        return sorted(wants, key=lambda it: (not it.begun_on, -priority_of(it.pod), keys[it.pod]))

    def _serve(
        self, wants: Sequence[Want], allowance: int, kept: Sequence[Clearing] = ()
    ) -> list[Clearing]:
        found = list(kept)
        hopeless: set[Hashable] = set()
        with self._state.trial():
            for each in kept:
                self.apply(each)
            for want in wants:
                if (kind := (_needs(self._state, want.pod.shape), want[1:])) in hopeless:
                    continue
                if clearing := self._for_waiting(want, allowance):
                    found.append(clearing)
                    self.apply(clearing)
                else:
                    hopeless.add(kind)
        return found

    def _for_waiting(self, want: Want, allowance: int) -> Clearing | None:
        pod, nodes = want.pod, self._state.nodes
        self.steps += 1
        scopes = [nodes.named([want.begun_on])] if want.begun_on else []
        for among in (*scopes, nodes.everywhere):
            if (fits := self._view.feasible(pod) & among).any():
                return Clearing(pod, nodes.names[self._tightest(fits, pod)])
            if lacking_everywhere(self._view, pod):
                break
            best = None
            for chain in range(_LONGEST_CHAIN + 1):
                most = len(best.shifts) - 1 if best else want.most_moves
                # A chain seldom beats what needs none.
                self._deadline = self.steps + (allowance // (10 * chain) if best else allowance)
                task = _Task(priority_of(pod), nodes.nowhere, chain)
                best = self._cheapest(pod, among, most, task) or best
            if best:
                return best
        return None

    def _cheapest(self, pod: Pod, among: Mask, most: int, task: _Task) -> Clearing | None:
        """Of at most so many moves. The state is left as it was."""
        best: Clearing | None = None
        if most <= task.chain:
            return None
        self.steps += 1
        probe = weightless(pod)
        verdict = self._view.scheduler(pod.shape).judge(probe, self._state)
        among = among & (verdict.feasible | verdict.resolvable) & self._view.listed & ~task.barred
        blocked, direct, equals, outages = ~verdict.feasible, not task.chain, 0, 0
        targets = self._targets.for_pod(pod, among, blocked, task.priority, direct=direct)
        if chance := self._random:
            targets.sort(key=lambda target: target.fewest + 1.3 * chance.random() ** 2)
        stuck: set[Shape] = set()  # of pods that fit no other node
        for at, fewest in targets:
            if self.steps > self._deadline:
                break
            if best:
                most = len(best.shifts) - (not outages or equals >= _EQUAL_NODES)
            if fewest + task.chain > most:
                continue
            equals += best is not None
            inner = task._replace(barred=task.barred.copy())
            inner.barred[at] = True
            pods = self._movable(at, task.priority)
            bound = self._blockers(probe, at, pods) if blocked[at] else []
            if bound is None:
                continue
            for victims in self._sets(pod, at, pods, bound, most - task.chain, stuck, direct):
                with self._state.trial():
                    found = self._clear(pod, at, victims, most, inner, stuck)
                if found:
                    best = min(best or found, found, key=self._cost)
                    outages = 0 if self._random else self._outages(best)
                    if len(found.shifts) == len(victims):
                        break
                    most = len(best.shifts) - 1
            if best and self._random and self._random.random() < 0.1:
                break
        return best

    def _sets(
        self,
        pod: Pod,
        at: int,
        pods: list[Pod],
        bound: list[Pod],
        most: int,
        stuck: Collection[Shape],
        direct: bool,
    ) -> Iterator[list[Pod]]:
        """What might go from a node: the fewest first, then those that are best spared."""
        lacking = {}
        for name, wanted in pod.shape.requests.items():
            freed = sum(each.footprint.requests.get(name, 0) for each in bound)
            if wanted and (amount := wanted - int(free(self._state, name)[at]) - freed) > 0:
                lacking[name] = amount

        @cache
        def share(each: Pod) -> float:
            return sum(each.footprint.requests.get(n, 0) / amount for n, amount in lacking.items())

        offers = [each for each in pods if each not in bound and share(each)]
        if direct:
            holes = {name: free(self._state, name).max() for name in lacking}
            offers = [
                each
                for each in offers
                if all(each.shape.requests.get(name, 0) <= hole for name, hole in holes.items())
            ]
        offers.sort(key=lambda each: (self._view.only_replica(each), -share(each)))

        def cost(chosen: tuple[Pod, ...]) -> tuple[object, ...]:
            if self._random:
                return (sum(map(share, chosen)) * (1 + self._random.random()),)
            outages = sum(map(self._view.only_replica, chosen))
            return outages, max(map(self._view.rank, chosen), default=()), sum(map(share, chosen))

        for size in range(bool(lacking), most - len(bound) + 1):
            sets: list[tuple[Pod, ...]] = []
            known = None
            for _ in range(_SETS_A_SIZE):
                able = [each for each in offers if not (direct and each.shape in stuck)]
                if able != known:
                    sets, known = sorted(covers(able, lacking, size), key=cost), able
                if not sets or self.steps > self._deadline:
                    break
                yield [*bound, *sorted(sets.pop(0), key=share, reverse=True)]

    def _clear(
        self, pod: Pod, at: int, victims: list[Pod], most: int, task: _Task, stuck: set[Shape]
    ) -> Clearing | None:
        """Move these pods, and those that must make way for them."""
        state, names = self._state, self._state.nodes.names
        shifts: list[Shift] = []
        for done, victim in enumerate(victims, 1):
            self.steps += 1
            wanted, new = self._wanted(victim), self._replacement(victim)
            self._remove(victim)
            fits = self._view.feasible(new) & wanted
            fits[at] = False
            if (choice := fits & ~task.barred).any():
                to = names[self._tightest(choice, pod)]
                state.put("Pod", replace(new, node=to))
            else:
                if done == 1 and not fits.any():
                    stuck.add(victim.shape)
                spare = most - len(shifts) - (len(victims) - done) - 1
                way = None
                for chain in range(task.chain):
                    way = way or self._cheapest(new, wanted, spare, task._replace(chain=chain))
                if not way:
                    return None
                self.apply(way)
                shifts += way.shifts
                to = way.node
            shifts.append(Shift(victim, to))
        self.steps += 1
        return Clearing(pod, names[at], tuple(shifts)) if self._view.feasible(pod)[at] else None

    def _blockers(self, probe: Pod, at: int, pods: list[Pod]) -> list[Pod] | None:
        """Those that stand in the way by a port, affinity or the like. None if it is others."""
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

    def _wanted(self, pod: Pod) -> Mask:
        objected = self._view.objections(pod)
        wanted = self._state.nodes.everywhere.copy() if objected is None else ~objected
        # The gates send no pod to where a sibling has just left.
        wanted[self._left[pod.shape.owner]] = False
        return wanted

    def _remove(self, pod: Pod) -> None:
        left = self._left[pod.shape.owner]
        left.append(self._view.place(pod))
        self._state.on_rollback(left.pop)
        self._targets.leave(pod)
        self._state.delete("Pod", pod.namespace, pod.name)

    def _replacement(self, pod: Pod) -> Pod:
        if pod not in self._replacements:
            self._replacements[pod] = self._view.replacement(pod)
        return self._replacements[pod]

    def _tightest(self, among: Mask, waiting: Pod) -> int:
        """The node that is furthest from taking a pod like the one that waits."""
        nodes = np.flatnonzero(among)
        asked = waiting.shape.requests.items()
        room = np.min([free(self._state, n)[nodes] / amount for n, amount in asked if amount], 0)
        if self._random and self._random.random() < 0.2:
            return int(self._random.choice(nodes))
        return int(nodes[room.argmin()])

    def _bulk(self, pod: Pod) -> float:
        """Its largest share of what the cluster has."""
        supply = self._state.nodes.allocatable
        return max(n / max(int(supply(name).sum()), 1) for name, n in pod.shape.requests.items())

    def _outages(self, clearing: Clearing) -> int:
        return sum(self._view.only_replica(shift.pod) for shift in clearing.shifts)

    def _cost(self, clearing: Clearing) -> tuple[int, int]:
        return len(clearing.shifts), self._outages(clearing)

    def _cost_of_all(self, wants: Sequence[Want], found: Sequence[Clearing]) -> list[int]:
        """No number of pods outweighs one of a higher priority."""
        served = Counter(priority_of(each.pod) for each in found)
        levels = (level for level, _ in groupby(priority_of(want.pod) for want in wants))
        moves = sum(len(each.shifts) for each in found)
        return [*(-served[level] for level in levels), moves, sum(map(self._outages, found))]

    def _is_perfect(self, found: Sequence[Clearing], wants: Sequence[Want]) -> bool:
        return len(found) == len(wants) and sum(len(each.shifts) for each in found) <= 1


def lacking_everywhere(view: View, pod: Pod) -> str | None:
    """A resource of which all nodes together have too little free. Moves can't make more."""
    asked, usable = pod.shape.requests.items(), view.state.nodes.ready
    spare = ((name, n, np.maximum(free(view.state, name)[usable], 0).sum()) for name, n in asked)
    return next((name for name, wanted, total in spare if wanted > total), None)


def _needs(state: ClusterState, shape: Shape) -> Hashable:
    """Return all that decides where a pod fits. The pods of different Jobs often share it."""
    rules = shape.node_rule, shape.tolerations, shape.terms, shape.spread, shape.host_ports
    others = frozenset(state.cohorts.terms_matching(shape)), shape.scheduler_name
    return shape.namespace, shape.priority, shape.footprint, shape.volumes, rules, others
