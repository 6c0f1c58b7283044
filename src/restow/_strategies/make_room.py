"""MakeRoom: move a few pods, so that a Pending pod that fits no node can run.

The layout is the list of moves that the search found for each Pending pod. It is kept from wave to
wave, and searched for again only where the gates or the cluster prove it wrong. It names a node for
each move, but only as proof that all of them fit: a replacement may land wherever it takes no room
that the rest of the layout needs.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Generator, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Annotated

import numpy as np
from msgspec import Meta

from restow._base.phrases import count, series
from restow._cluster.columns import Mask, Vector
from restow._cluster.pod import Pod, PodRef
from restow._policy.args import Count
from restow._scheduler_model.devices.room import (
    Holdings,
    Resource,
    asked,
    free,
    free_at_rest,
    overlap,
)
from restow._scheduler_model.placing import in_queue_order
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
from restow._strategies.framework.strategy import ScopedStrategy, Survey
from restow._strategies.framework.view import View
from restow._strategies.room.search import (
    STEPS_A_CYCLE,
    PlannedMove,
    RoomPlan,
    RoomRequest,
    RoomSearch,
    lacking_everywhere,
)

NO_ROOM_MADE = "NoRoomMade"
_MOST_PUT_OFF = 12  # once this many proposals must wait, no more are made in the wave
_MOST_REFUSALS = 6  # after this many refused proposals, a Pending pod is given up

_Needs = dict[Resource, Vector]


class MakeRoom(ScopedStrategy, frozen=True, kw_only=True):
    """Free a node for each Pending pod in scope that no node fits, with the fewest moves."""

    extension_point = "balance"

    min_pending_seconds: Count = 120
    """The scheduler must have refused the pod for this long, so that an autoscaler has the first
    try."""
    max_moves: Annotated[int, Meta(ge=1, le=100)] = 5
    """This limits the moves for one waiting pod, and may be from 1 to 100."""

    def start(self, view: View) -> Survey:
        return WaitingPods(view, self)


class WaitingPods(Survey):
    """Follows the Pending pods for one cycle, and proposes the moves planned for each."""

    def __init__(self, view: View, rule: MakeRoom) -> None:
        self._view, self._state = view, view.state
        self._in_scope, self._spared = rule.scope(), rule.namespaces.exclude
        self._min_pending_seconds, self._most_moves = rule.min_pending_seconds, rule.max_moves
        self._spare_steps = STEPS_A_CYCLE
        # These six are by the key of the Pending pod.
        self._layout: dict[str, RoomPlan] = {}
        self._refusals: defaultdict[str, list[tuple[RoomPlan, Refused]]] = defaultdict(list)
        self._given_up: set[str] = set()
        self._seen: dict[str, Pod] = {}
        self._helped: set[str] = set()
        self._warned: set[str] = set()
        self._offered: dict[PodRef, Goal] = {}  # each proposed pod, and the goal of its move
        self._moves_at_reset = 0  # the count of moves made when failures were last forgotten

    def complaints(self) -> Iterator[Proposal]:
        busy: dict[str, RoomPlan] = {}
        for _ in range(_MOST_REFUSALS + 2):
            waiting = self._waiting()  # the planner may have bound some since the last round
            self._layout = {key: it for key, it in self._layout.items() if key in waiting}
            self._seen |= waiting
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
        plan = self._layout.get(goal.pod)
        rest = self._remaining(plan) if plan and plan.node == goal.node else None
        return self._proposal(rest) if rest else None

    def objects_to(self, pod: Pod) -> Mask | None:
        """Keep other strategies' moves off the nodes being freed, unless fences do that."""
        goals = [each.node for each in self._layout.values()]
        return self._state.nodes.named(goals) if goals and not self._view.may_fence else None

    def results(self) -> Iterator[Placed]:
        # With no fence, another waiting pod may take the room before the one that it was made for.
        freed = {goal.node for pod, goal in self._offered.items() if self._has_left(pod)}
        for key, pod in sorted(self._seen.items()) if freed else ():
            now = self._state.current(pod)
            if now and now.node and (key in self._helped or now.node in freed):
                yield Placed(pod.lineage, now.node)

    def _waiting(self) -> dict[str, Pod]:
        """Return the Pending pods to help, in queue order. The planner has bound any that fit."""
        view, waiting = self._view, {}
        for pod in in_queue_order(self._state.pods_on("")):
            if not pod.live or pod.planned or pod.shape.gates or not self._in_scope(pod.shape):
                continue
            tried = (at for each, at in pod.conditions() if each.type == "PodScheduled" and at)
            if view.now - max([pod.created, *tried]) < self._min_pending_seconds:
                continue
            if doubt := view.doubt(pod):
                self._warn(pod, doubt)
            elif not pod.status.nominated_node:
                waiting[pod.key] = pod
        return waiting

    def _search(self, waiting: dict[str, Pod]) -> set[str]:
        """Plan room for the pods that the layout lacks, and return the keys of those added."""
        if not self._layout and (made := self._moves_made()) != self._moves_at_reset:
            # The others have been served and the cluster has changed, so failures may not recur.
            self._moves_at_reset = made
            self._given_up.clear()
            self._refusals.clear()
        requests = [
            self._request(pod)
            for key, pod in waiting.items()
            if key not in self._layout and key not in self._given_up
            if len(self._refusals[key]) < _MOST_REFUSALS
        ]
        if not requests:
            return set()
        with self._after_moves():
            search = RoomSearch(self._view, self._movable())
            for plan in self._layout.values():
                search.apply(plan._replace(moves=self._unmade(plan)))
            found = {each.pod.key: each for each in search.lay_out(requests, self._spare_steps)}
        self._spare_steps = max(STEPS_A_CYCLE // 10, self._spare_steps - search.steps)
        self._layout |= found
        self._given_up |= {request.pod.key for request in requests} - found.keys()
        self._helped |= found.keys()
        return set(found)

    def _offer(
        self, busy: dict[str, RoomPlan], fresh: Collection[str]
    ) -> Generator[Proposal, None, bool]:
        """Propose each plan that waits for no other. Return True if any must be searched again.

        `busy` collects the plans that go ahead, and `fresh` names those that were just found.
        """
        freed: set[str] = set()
        filled: set[str] = set()
        lost_priority: int | None = None
        put_off = 0
        for key, plan in list(self._layout.items()):
            if lost_priority is not None and priority_of(plan.pod) < lost_priority:
                del self._layout[key]  # it must not take what the more important one may need
                continue
            sources = {plan.node, *(move.pod.node for move in plan.moves)}
            landings = {move.to for move in plan.moves}
            follows = (sources | landings) & freed or plan.node in filled
            if key not in busy and not follows and put_off < _MOST_PUT_OFF:
                rest = self._remaining(plan)
                refused = (yield from self._propose(rest)) if rest and rest.moves else None
                if rest is None or refused:
                    if rest and refused and key in fresh:
                        self._refusals[key].append((rest, refused))
                    del self._layout[key]
                    lost_priority = (
                        priority_of(plan.pod) if lost_priority is None else lost_priority
                    )
                    continue
                if rest.moves:
                    busy[key] = plan
                    put_off += not any(self._has_left(move.pod) for move in plan.moves)
            freed |= sources
            filled |= landings
        return lost_priority is not None

    def _propose(self, plan: RoomPlan) -> Generator[Proposal, None, Refused | None]:
        yield (proposal := self._proposal(plan))
        if proposal.refused and len(self._layout) > 1 and not self._view.may_fence:
            # The scheduler can't be steered, so this pod is served at the cost of the others.
            yield (proposal := self._proposal(plan, alone=True))
        return proposal.refused

    def _explain(self, pod: Pod) -> Iterator[Proposal]:
        """Warn that no room was made for the pod, and say why."""
        if refusals := self._refusals[pod.key]:
            plan, refused = min(refusals, key=lambda each: not each[1].setting)
            # Propose it again, so that the plan lists its pods as held.
            if (rest := self._remaining(plan)) and rest.moves:
                yield (proposal := self._proposal(rest))
                if not proposal.refused:
                    self._layout[pod.key] = plan
                    return
            stuck = refused.pod
            self._warn(pod, f"{stuck.lineage} can't leave {stuck.node}: {refused.detail}")
        elif resource := lacking_everywhere(self._view, pod):
            little = "little" if isinstance(resource, str) else "few"
            self._warn(pod, f"all nodes together have too {little} {resource} free")
        elif (
            verdict := self._view.scheduler(pod.shape).judge(pod, self._state)
        ).within_reach.any():
            most = count(self._most_moves, "move")
            why = f"no node was found that at most {most} would free and strand no pod"
            self._warn(pod, why + next(self._immovable_holders(pod, verdict.within_reach), ""))
        else:
            self._warn(pod, f"no move could help: {verdict.failure_message.rstrip('.')}")

    def _immovable_holders(self, pod: Pod, among: Mask) -> Iterator[str]:
        """Name the immovable pods that hold what the pod lacks, on the node that lacks least."""
        state, held = self._state, Holdings(self._state).of
        shares = {name: free(state, name) / amount for name, amount in asked(state, pod).items()}
        at = int(np.where(among, np.min(list(shares.values()), axis=0), -np.inf).argmax())
        lacking = [name for name, share in shares.items() if share[at] < 1]
        may_move = self._movable()
        for each in self._view.in_order(state.pods_on(state.nodes.names[at])):
            holds = each.live and any(held(each, name) for name in lacking)
            if holds and may_move(each) and not each.planned:
                outranks = priority_of(each) > priority_of(pod)
                why = "its priority is higher" if outranks else self._view.hindrance(each)
                if why := why or self._only_unwanted_nodes(each):
                    yield f"; {each.lineage} can't leave {each.node}: {why}"

    def _only_unwanted_nodes(self, pod: Pod) -> str | None:
        """Name the rule, such as keepApart, that bars the pod from every other node it fits."""
        view = self._view
        fits = view.feasible(view.replacement(pod)) & ~self._state.nodes.named([pod.node])
        for _, words, nodes in view.drawbacks(pod) if fits.any() else ():
            if not (fits & ~nodes).any():
                names = [self._state.nodes.names[at] for at in fits.nonzero()[0]]
                return f"it fits only {series(names, most=3)}, {words}"
        return None

    def _warn(self, pod: Pod, why: str) -> None:
        if pod.key not in self._warned:
            self._warned.add(pod.key)
            self._view.warn(NO_ROOM_MADE, f"{pod.lineage} keeps waiting: {why}")

    def _request(self, pod: Pod) -> RoomRequest:
        offered = self._offered.items()
        made = [goal.node for each, goal in offered if goal.pod == pod.key and self._has_left(each)]
        fences = fences_of(self._state.nodes).items()
        kept = [self._state.nodes.names[at] for at, fence in fences if fence.pod == pod.key]
        return RoomRequest(pod, self._most_moves - len(made), (kept or made or [""])[-1])

    def _movable(self) -> Callable[[Pod], bool]:
        """Return a test of which pods a search may move, so that it repeats no refused try."""
        refused = [it.pod for tries in self._refusals.values() for _, it in tries]
        keys, by_node = {pod.key for pod in refused}, Counter(pod.node for pod in refused)

        def may_move(pod: Pod) -> bool:
            if pod.shape.is_daemon or pod.shape.namespace in self._spared:
                return False
            return not (keys and (pod.key in keys or by_node[pod.node] > 2))

        return may_move

    def _has_left(self, pod: Pod | PodRef) -> bool:
        now = self._state.current(pod)
        return now is None or not now.live

    def _moves_made(self) -> int:
        return sum(map(self._has_left, self._offered))

    def _unmade(self, plan: RoomPlan) -> tuple[PlannedMove, ...]:
        latest = ((self._state.current(pod), to) for pod, to in plan.moves)
        return tuple(PlannedMove(pod, to) for pod, to in latest if pod and pod.live)

    @contextmanager
    def _after_moves(self, node: str | None = None) -> Iterator[None]:
        """Show, in a trial, the cluster or one node as it will be when current moves end."""
        state, nodes = self._state, self._state.nodes
        with state.trial():
            pods = state.terminating if node is None else state.pods_on(node)
            for pod in [pod for pod in pods if pod.terminating and pod.node]:
                state.delete("Pod", pod.namespace, pod.name)
            lifted = (
                nodes.names[at]
                for at, fence in fences_of(nodes).items()
                if fence.purpose is Purpose.MOVE or self._is_ours(fence.pod)
            )
            set_fences(state, {name: None for name in lifted if node in (None, name)})
            yield

    def _is_ours(self, key: str) -> bool:
        pod = self._state.pod(*key.split("/")) if key else None
        return pod is not None and self._in_scope(pod.shape)

    def _remaining(self, plan: RoomPlan) -> RoomPlan | None:
        """Return the moves still to make, or None if they would no longer let the pod run."""
        state, moves = self._state, self._unmade(plan)
        pod, at = state.current(plan.pod), state.nodes.index.get(plan.node)
        if pod is None or pod.node or pod.status.nominated_node or not pod.live or at is None:
            return None
        with self._after_moves(plan.node):
            if self._view.feasible(pod)[at]:
                return RoomPlan(pod, plan.node)
            for move in moves:
                state.delete("Pod", move.pod.namespace, move.pod.name)
                self._view.placer.bind(self._view.replacement(move.pod), move.to, state)
            return RoomPlan(pod, plan.node, moves) if self._view.feasible(pod)[at] else None

    def _proposal(self, plan: RoomPlan, *, alone: bool = False) -> Proposal:
        """Turn a plan into a proposal. With `alone`, it may take room that other plans need."""
        view, nodes, (waiting, node, moves) = self._view, self._state.nodes, plan
        others = [] if alone else [it for it in self._layout.values() if it.pod.key != waiting.key]
        goals = (each.node for each in (plan, *others))
        needs = cache(lambda: (nodes.named(goals), self._room_needed(others)))
        sources = nodes.named(move.pod.node for move in moves)
        complaints, goal = [], Goal(node, waiting.key)
        for move in moves:
            pod, reason = move.pod, f"{waiting.lineage} fits no node, and needs its room"
            if pod.node != node:
                reason = f"{waiting.lineage} needs {node}, and a pod from there needs its room"
            self._offered[PodRef(pod.namespace, pod.name, pod.uid, pod.node)] = goal
            complaint = Complaint(
                pod,
                reason,
                cured_on=partial(self._harmless_nodes, move, plan, needs),
                uncured="whose room another pod needs",
                needs_fit=True,
                may_fence=sources | view.feasible(view.replacement(pod)),
                sure=True,
            )
            complaints.append(complaint)
        fences = [Fencing(node, Purpose.ROOM, pod=waiting)]
        return Proposal(complaints, goal, fences=fences, in_turn=True)

    def _room_needed(self, plans: Sequence[RoomPlan]) -> _Needs:
        """Return, by resource, the room that the moves yet to be made will take on each node."""
        index, size = self._state.nodes.index, len(self._state.nodes)
        alike: dict[Hashable, tuple[Pod, list[int]]] = {}
        for plan in plans:
            for pod, to in plan.moves:
                if to in index and not self._has_left(pod):
                    claims = pod.shape.device_claims
                    # A named claim may be shared, so what it takes depends on the pod.
                    sharer = pod if any(it.claim for it in claims) else None
                    key = pod.shape.footprint, claims and (pod.namespace, claims, sharer)
                    alike.setdefault(key, (pod, []))[1].append(index[to])
        needed: defaultdict[Resource, Vector] = defaultdict(lambda: np.zeros(size, np.int64))
        for pod, places in alike.values():
            for name, amount in asked(self._state, pod).items():
                np.add.at(needed[name], places, amount)
        return needed

    def _harmless_nodes(
        self,
        move: PlannedMove,
        own: RoomPlan,
        others: Callable[[], tuple[Mask, _Needs]],
    ) -> Mask:
        """Return the nodes where the replacement leaves room for the rest of the layout."""
        state, nodes = self._state, self._state.nodes
        goals, needed = others()
        own_needs = self._room_needed([own._replace(moves=tuple(set(own.moves) - {move}))])
        harmless = ~goals
        for name, amount in asked(state, move.pod).items():
            kept = (*needed.items(), *own_needs.items())
            taken = sum(amounts for other, amounts in kept if overlap(state, name, other))
            harmless &= taken + amount <= free_at_rest(state, name)
        return harmless | nodes.named([move.to])
