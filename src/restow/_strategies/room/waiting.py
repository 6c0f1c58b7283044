"""The pods that wait for room during one cycle, and the moves that are meant for each.

The search's layout is kept from wave to wave, and made again only where the gates or the cluster
prove it wrong. It names a node for each move, but only as proof that all of them fit: a
replacement may land wherever it takes no room that the rest of the layout needs.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial

import numpy as np
from msgspec.structs import replace

from restow._base.phrases import count
from restow._cluster.columns import Mask, Vector
from restow._cluster.pod import Pod, PodRef
from restow._cluster.requests import Footprint
from restow._cluster.shape import Shape
from restow._scheduler_model.preemption.outranked import priority_of
from restow._stored.fence import Purpose, fences_of, set_fences
from restow._strategies.framework.proposals import (
    Complaint,
    Fencing,
    Goal,
    Placed,
    Proposal,
    Refused,
)
from restow._strategies.framework.strategy import Survey
from restow._strategies.framework.view import View
from restow._strategies.room.search import (
    STEPS_A_CYCLE,
    Clearing,
    RoomSearch,
    Shift,
    Want,
    lacking_everywhere,
)
from restow._strategies.room.targets import free

NO_ROOM_MADE = "NoRoomMade"
_MOST_PUT_OFF = 12  # proposals that must wait, before the wave is taken to be full
_MOST_REFUSALS = 6  # for one waiting pod


class WaitingPods(Survey):
    def __init__(
        self,
        view: View,
        *,
        in_scope: Callable[[Shape], bool],
        spared: Collection[str],
        patience: float,
        most_moves: int,
    ) -> None:
        self._view, self._state = view, view.state
        self._in_scope, self._spared = in_scope, spared
        self._patience, self._most_moves = patience, most_moves
        self._spare_steps = STEPS_A_CYCLE
        # These five are by the key of the Pending pod.
        self._layout: dict[str, Clearing] = {}
        self._refusals: defaultdict[str, list[tuple[Clearing, Refused]]] = defaultdict(list)
        self._given_up: set[str] = set()
        self._helped: dict[str, Pod] = {}
        self._warned: set[str] = set()
        self._offered: dict[PodRef, Goal] = {}  # each pod with what it was last named for
        self._moves_before_tries = 0  # the moves made before the oldest failure that is remembered

    def complaints(self) -> Iterator[Proposal]:
        busy: dict[str, Clearing] = {}
        for _ in range(_MOST_REFUSALS + 2):
            waiting = self._waiting()  # the planner may have bound some since the last round
            self._layout = {key: it for key, it in self._layout.items() if key in waiting}
            fresh = self._search(waiting)
            if not (yield from self._offer(busy, fresh)):
                break
        # Why a pod can't be helped is said last, when no move can change it any more.
        leaving = map(self._state.current, self._offered)
        if busy or any(pod and pod.terminating and not pod.finished for pod in leaving):
            return
        for key, pod in waiting.items():
            if key not in self._layout and pod in self._state.pods_on(""):
                yield from self._explain(pod)

    def resume(self, goal: Goal) -> Proposal | None:
        clearing = self._layout.get(goal.pod)
        rest = self._rest(clearing) if clearing and clearing.node == goal.node else None
        return self._proposal(rest) if rest else None

    def objects_to(self, pod: Pod) -> Mask | None:
        """Without a fence, nothing else keeps other strategies' moves out of the room."""
        goals = [each.node for each in self._layout.values()]
        return self._state.nodes.named(goals) if goals and not self._view.may_fence else None

    def results(self) -> Iterator[Placed]:
        for _, pod in sorted(self._helped.items()) if self._moves_made() else ():
            if (now := self._state.current(pod)) and now.node:
                yield Placed(pod.lineage, now.node)

    def _waiting(self) -> dict[str, Pod]:
        """In the scheduler's order. The wave has given a node to those that fit or preempt."""
        view, waiting = self._view, {}
        for pod in sorted(
            self._state.pods_on(""), key=lambda pod: (-priority_of(pod), pod.created, pod.key)
        ):
            if not pod.live or pod.planned or pod.shape.gates or not self._in_scope(pod.shape):
                continue
            tried = (at for each, at in pod.conditions() if each.type == "PodScheduled" and at)
            if view.now - max([pod.created, *tried]) < self._patience:
                continue
            if doubt := view.doubt(pod):
                self._warn(pod, doubt)
            elif not pod.status.nominated_node:
                waiting[pod.key] = pod
        return waiting

    def _search(self, waiting: dict[str, Pod]) -> set[str]:
        """Add to the layout those that are not in it, if there is new hope for any."""
        if not self._layout and (made := self._moves_made()) != self._moves_before_tries:
            # The others have been served and the cluster has changed, so failures may not recur.
            self._moves_before_tries = made
            self._given_up.clear()
            self._refusals.clear()
        wants = [
            self._want(pod)
            for key, pod in waiting.items()
            if key not in self._layout and key not in self._given_up
            if len(self._refusals[key]) < _MOST_REFUSALS
        ]
        if not wants:
            return set()
        with self._settled():
            search = RoomSearch(self._view, self._movable())
            for clearing in self._layout.values():
                search.apply(clearing._replace(shifts=self._unmade(clearing)))
            found = {each.pod.key: each for each in search.lay_out(wants, self._spare_steps)}
        self._spare_steps = max(STEPS_A_CYCLE // 10, self._spare_steps - search.steps)
        self._layout |= found
        self._given_up |= {want.pod.key for want in wants} - found.keys()
        self._helped |= {key: waiting[key] for key in found}
        return set(found)

    def _offer(
        self, busy: dict[str, Clearing], fresh: Collection[str]
    ) -> Generator[Proposal, None, bool]:
        """Propose all that needs no earlier move to end first. True if any must be found anew."""
        freed: set[str] = set()
        filled: set[str] = set()
        lost: int | None = None
        put_off = 0
        for key, clearing in list(self._layout.items()):
            if lost is not None and priority_of(clearing.pod) < lost:
                del self._layout[key]  # it must not take what the more important one may need
                continue
            sources = {clearing.node, *(shift.pod.node for shift in clearing.shifts)}
            landings = {shift.to for shift in clearing.shifts}
            follows = (sources | landings) & freed or clearing.node in filled
            if key not in busy and not follows and put_off < _MOST_PUT_OFF:
                rest = self._rest(clearing)
                refused = (yield from self._try(rest)) if rest and rest.shifts else None
                if rest is None or refused:
                    if rest and refused and key in fresh:
                        self._refusals[key].append((rest, refused))
                    del self._layout[key]
                    lost = priority_of(clearing.pod) if lost is None else lost
                    continue
                if rest.shifts:
                    busy[key] = clearing
                    put_off += not any(self._has_left(shift.pod) for shift in clearing.shifts)
            freed |= sources
            filled |= landings
        return lost is not None

    def _try(self, clearing: Clearing) -> Generator[Proposal, None, Refused | None]:
        yield (proposal := self._proposal(clearing))
        if proposal.refused and len(self._layout) > 1 and not self._view.may_fence:
            # The scheduler can't be steered, so this pod is served at the cost of the others.
            yield (proposal := self._proposal(clearing, alone=True))
        return proposal.refused

    def _explain(self, pod: Pod) -> Iterator[Proposal]:
        if refusals := self._refusals[pod.key]:
            clearing, refused = min(refusals, key=lambda each: not each[1].setting)
            # Asked again, so that its holds stand.
            if (rest := self._rest(clearing)) and rest.shifts:
                yield (proposal := self._proposal(rest))
                if not proposal.refused:
                    self._layout[pod.key] = clearing
                    return
            self._warn(
                pod, f"{refused.pod.lineage} can't leave {refused.pod.node}: {refused.detail}"
            )
        elif resource := lacking_everywhere(self._view, pod):
            self._warn(pod, f"all nodes together have too little {resource} free")
        elif (verdict := self._view.scheduler(pod.shape).judge(pod, self._state)).resolvable.any():
            most = count(self._most_moves, "move")
            why = f"no node was found that at most {most} would free and strand no pod"
            self._warn(pod, why + next(self._fixtures(pod, verdict.resolvable), ""))
        else:
            self._warn(pod, f"no move could help: {verdict.failure_message.rstrip('.')}")

    def _fixtures(self, pod: Pod, among: Mask) -> Iterator[str]:
        """The pods that may not move, and hold what it lacks on the node that lacks least."""
        state, asked = self._state, pod.shape.requests
        shares = {name: free(state, name) / amount for name, amount in asked.items() if amount}
        at = int(np.where(among, np.min(list(shares.values()), axis=0), -np.inf).argmax())
        lacking = [name for name, share in shares.items() if share[at] < 1]
        may_move = self._movable()
        for each in self._view.in_order(state.pods_on(state.nodes.names[at])):
            holds = each.live and any(each.shape.requests.get(name) for name in lacking)
            if holds and may_move(each) and not each.planned:
                outranks = priority_of(each) > priority_of(pod)
                if why := "its priority is higher" if outranks else self._view.hindrance(each):
                    yield f"; {each.lineage} can't leave {each.node}: {why}"

    def _warn(self, pod: Pod, why: str) -> None:
        if pod.key not in self._warned:
            self._warned.add(pod.key)
            self._view.warn(NO_ROOM_MADE, f"{pod.lineage} keeps waiting: {why}")

    def _want(self, pod: Pod) -> Want:
        offered = self._offered.items()
        made = [goal.node for each, goal in offered if goal.pod == pod.key and self._has_left(each)]
        fences = fences_of(self._state.nodes).items()
        kept = [self._state.nodes.names[at] for at, fence in fences if fence.pod == pod.key]
        return Want(pod, self._most_moves - len(made), (kept or made or [""])[-1])

    def _movable(self) -> Callable[[Pod], bool]:
        """Return a test of which pods a search may move, so that it repeats no refused try."""
        refused = [it.pod for tries in self._refusals.values() for _, it in tries]
        keys, by_node = {pod.key for pod in refused}, Counter(pod.node for pod in refused)
        return lambda pod: (
            not (
                pod.shape.is_daemon
                or pod.shape.namespace in self._spared
                or (keys and (pod.key in keys or by_node[pod.node] > 2))
            )
        )

    def _has_left(self, pod: Pod | PodRef) -> bool:
        now = self._state.current(pod)
        return now is None or not now.live

    def _moves_made(self) -> int:
        return sum(map(self._has_left, self._offered))

    def _unmade(self, clearing: Clearing) -> tuple[Shift, ...]:
        latest = ((self._state.current(pod), to) for pod, to in clearing.shifts)
        return tuple(Shift(pod, to) for pod, to in latest if pod and pod.live)

    @contextmanager
    def _settled(self, node: str | None = None) -> Iterator[None]:
        """The cluster, or one node of it, once the moves under way have ended."""
        state, nodes = self._state, self._state.nodes
        with state.trial():
            pods = state.pods() if node is None else state.pods_on(node)
            for pod in [pod for pod in pods if pod.terminating and pod.node]:
                state.delete("Pod", pod.namespace, pod.name)
            set_fences(
                state,
                {
                    nodes.names[at]: None
                    for at, fence in fences_of(nodes).items()
                    if node in (None, nodes.names[at])
                    if fence.purpose is Purpose.MOVE or self._is_ours(fence.pod)
                },
            )
            yield

    def _is_ours(self, key: str) -> bool:
        pod = self._state.pod(*key.split("/")) if key else None
        return pod is not None and self._in_scope(pod.shape)

    def _rest(self, clearing: Clearing) -> Clearing | None:
        """What is left to do, or None if that would no longer let the pod run there."""
        state, shifts = self._state, self._unmade(clearing)
        pod, at = state.current(clearing.pod), state.nodes.index.get(clearing.node)
        if pod is None or pod.node or pod.status.nominated_node or not pod.live or at is None:
            return None
        with self._settled(clearing.node):
            if self._view.feasible(pod)[at]:
                return Clearing(pod, clearing.node)
            for shift in shifts:
                state.delete("Pod", shift.pod.namespace, shift.pod.name)
                state.put("Pod", replace(self._view.replacement(shift.pod), node=shift.to))
            return Clearing(pod, clearing.node, shifts) if self._view.feasible(pod)[at] else None

    def _proposal(self, clearing: Clearing, *, alone: bool = False) -> Proposal:
        view, nodes, (waiting, node, shifts) = self._view, self._state.nodes, clearing
        others = [] if alone else [it for it in self._layout.values() if it.pod.key != waiting.key]
        goals = (each.node for each in (clearing, *others))
        needs = cache(lambda: (nodes.named(goals), self._claims(others)))
        sources = nodes.named(shift.pod.node for shift in shifts)
        complaints, goal = [], Goal(node, waiting.key)
        for shift in shifts:
            pod, reason = shift.pod, f"{waiting.lineage} fits no node, and needs its room"
            if pod.node != node:
                reason = f"{waiting.lineage} needs {node}, and a pod from there needs its room"
            self._offered[PodRef(pod.namespace, pod.name, pod.uid, pod.node)] = goal
            complaints.append(
                Complaint(
                    pod,
                    reason,
                    cured_on=partial(self._harmless, shift, clearing, needs),
                    uncured="whose room another pod needs",
                    needs_fit=True,
                    may_fence=sources | view.feasible(view.replacement(pod)),
                    sure=True,
                )
            )
        fences = [Fencing(node, Purpose.ROOM, pod=waiting)]
        return Proposal(complaints, goal, fences=fences, in_turn=True)

    def _claims(self, clearings: Sequence[Clearing]) -> dict[str, Vector]:
        """By resource, the room that the moves yet to be made will take on each node."""
        index, size = self._state.nodes.index, len(self._state.nodes)
        alike: defaultdict[Footprint, list[int]] = defaultdict(list)
        for clearing in clearings:
            for pod, to in clearing.shifts:
                if to in index and not self._has_left(pod):
                    alike[pod.shape.footprint].append(index[to])
        claims: defaultdict[str, Vector] = defaultdict(lambda: np.zeros(size, np.int64))
        for footprint, places in alike.items():
            for name, amount in footprint.requests.items():
                np.add.at(claims[name], places, amount)
        return claims

    def _harmless(
        self, shift: Shift, own: Clearing, others: Callable[[], tuple[Mask, dict[str, Vector]]]
    ) -> Mask:
        """Where the replacement leaves room for all that is yet to come."""
        nodes, live = self._state.nodes, self._state.occupancy.live
        goals, claims = others()
        fellows = self._claims([own._replace(shifts=tuple(set(own.shifts) - {shift}))])
        harmless = ~goals
        for name, amount in shift.pod.shape.requests.items():
            if amount:
                taken = live[name] + claims[name] + fellows[name]
                harmless &= taken + amount <= nodes.allocatable(name)
        return harmless | nodes.named([shift.to])
