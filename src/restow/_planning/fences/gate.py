"""The fence gate: which nodes a proposal closes, and whether that may be done."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from hashlib import blake2s
from itertools import compress
from operator import is_not
from typing import Final, TypeVar

import numpy as np
from msgspec.structs import replace

from restow._cluster.columns import Mask, NodeColumns, has_any
from restow._cluster.placement import tolerated
from restow._cluster.pod import Pod
from restow._planning.facts import Facts
from restow._planning.fences.life import ANY_FENCE, Daemons, put_up
from restow._planning.gates.restraint import pause_or_window
from restow._planning.landing.prediction import Landing, LandingRequest
from restow._planning.memory import Memory
from restow._planning.plan import Cause, Fences, Obstacle, Refusal
from restow._scheduler_model.preemption.outranked import priority_of
from restow._stored.config_map import NAMESPACE
from restow._stored.fence import Fence, Purpose, fence_of, fenced_for, instant, serves, set_fences
from restow._strategies.framework.proposals import Complaint, Fencing, Proposal

SETTING: Final = "fence"
ANOTHERS_FENCE: Final = "another's fence"  # stands in a hold's `setting`, though time lifts it
_ADVICE: Final = "; restow.fence: true would let it move, by closing nodes for a while"
_CURABLE: Final = (Cause.WOULD_RETURN, Cause.NO_GAIN)
# For this many rounds, only the unwanted nodes where the pod might land are fenced. To save time,
# a last round then fences every unwanted node.
_CAREFUL_ROUNDS: Final = 3
_STEERS: Final = serves(Purpose.MOVE)

_T = TypeVar("_T")


class FenceGate:
    def __init__(self, facts: Facts, memory: Memory) -> None:
        self._facts, self._state, self._memory = facts, facts.state, memory
        self._daemons = Daemons(facts.state, facts.now)
        self._made: dict[Fencing, Fence] = {}
        self._asked: tuple[Sequence[Fencing], dict[str, Fencing]] = (), {}  # by the last proposal
        # These four cache `_raise_shared`: the fences that it was last asked for, those that went
        # up (by node, and as a tuple), and the node columns as they were afterwards.
        self._answered: dict[str, Fencing] = {}
        self._raised: dict[str, Fence] = {}
        self._shared: Fences = ()
        self._looked_at: NodeColumns | None = None
        self._in_later_wave = False  # a rehearsal has passed this wave, whose pods have landed
        # These are the steering fences that `reopen` may lift.
        self._for_one_batch: frozenset[str] = frozenset()
        self._receiving: frozenset[str] | None = None  # the nodes booked since `reopen`
        self._advises = False  # fences are off, and are tried only to say if they would help
        self.allowed = facts.policy.settings.fence and not memory.fences_frozen

    def judge(self, proposal: Proposal, attempt: Callable[[], _T | Obstacle]) -> _T | Obstacle:
        """Call `attempt` with the proposal's fences up, or without them if fences are off.

        If fences are off and would have helped, the refusal says so. Call this in a trial, since
        the proposal's fences stay up.
        """
        if self.allowed:
            return self._try_with_fences(proposal, attempt)
        # A single move tries its own fences. Any other proposal is tried again as a whole.
        single = len(proposal.complaints) == 1 and not proposal.fences
        self._advises = single and self._memory.waiting.explaining
        outcome = attempt()
        if not isinstance(outcome, Obstacle):
            return outcome
        refusal = outcome.refusal
        curable = refusal.setting == SETTING
        if not single and self._memory.waiting.explaining and refusal.cause in _CURABLE:
            self.allowed = True
            try:
                with self._state.trial():
                    curable = not isinstance(self._try_with_fences(proposal, attempt), Obstacle)
            finally:
                self.allowed = False
        if not curable:
            return outcome
        why = self._memory.fences_frozen
        detail = refusal.detail + (f"; a fence would let it move, but {why}" if why else _ADVICE)
        advised = refusal._replace(detail=detail, setting="" if why else SETTING)
        return outcome._replace(refusal=advised)

    def steer(
        self, request: LandingRequest, refusal: Refusal, judge: Callable[[], Landing | Refusal]
    ) -> Landing | Refusal:
        """Try a refused landing again, with fences on the unwanted nodes where it might land."""
        verdict = self._fence_unwanted(request, refusal, judge)
        if isinstance(verdict, Landing):
            return verdict
        if has_any(closed := request.wanted & self._state.nodes.fenced(_STEERS)):
            # A node that would do is closed, but only for the other moves of this wave.
            return self._held_by_another(closed) or verdict._replace(waits=True)
        return verdict

    def can_steer(self, pod: Pod) -> bool:
        """Whether fences could surely keep the pod's replacement off any node."""
        is_repelled = not tolerated(ANY_FENCE, pod.shape.tolerations)
        return self.allowed and is_repelled and not (self._memory.opened or self._daemons_roll_out)

    @cached_property
    def _daemons_roll_out(self) -> bool:
        return any(map(self._daemons.need, self._state.nodes.names))

    def _held_by_another(self, closed: Mask) -> Refusal | None:
        """Return a refusal if another process has fenced one of these nodes."""
        nodes = self._state.nodes
        for at in closed.nonzero()[0].tolist():
            fence = fence_of(nodes.records[at])
            if fence and not fence.belongs_to(self._memory.holder):
                detail = (
                    f"{nodes.names[at]} is fenced for the moves of {fence.holder}; "
                    "if that process has died, the fence expires within minutes"
                )
                return Refusal(Cause.PACE, detail, waits=True, setting=ANOTHERS_FENCE)
        return None

    def _fence_unwanted(
        self, request: LandingRequest, refusal: Refusal, judge: Callable[[], Landing | Refusal]
    ) -> Landing | Refusal:
        """Fence more unwanted nodes in each round, until the landing passes. It is all undone."""
        nodes, complaint = self._state.nodes, request.complaint
        has_choice = complaint.may_fence is not False or request.barred is not None
        may_help = has_choice and refusal.cause in _CURABLE and request.wanted.any()
        if not (may_help and (self.allowed or self._advises)):
            return refusal
        source = nodes.named([complaint.pod.node])
        left = (source if complaint.may_fence is True else complaint.may_fence) & ~request.wanted
        if request.barred is not None:
            left |= request.barred
        fences: Fences = ()
        with self._state.trial():
            for last in [False] * _CAREFUL_ROUNDS + [True]:
                risky = request.risky_nodes
                risky = nodes.nowhere if risky is None else risky & left
                if not (risky.any() and request.wanted.any()):
                    break
                chosen = left & nodes.ready & ~nodes.closed if last else risky
                left = left & ~chosen
                asked = [Fencing(nodes.names[at]) for at in chosen.nonzero()[0].tolist()]
                objections = {each: self._objection(each) for each in asked}
                if self.allowed and not (last or refusal.waits):
                    refusal = _with_objections(refusal, objections.values())
                fences += self._put_up(each for each in asked if not objections[each])
                request.risky_nodes = None
                if isinstance(landing := judge(), Landing) and landing.node is not None:
                    cured = replace(landing, fences=fences)
                    return cured if self.allowed else refusal._replace(setting=SETTING)
                if last and self.allowed and request.risky_nodes is not None and not refusal.waits:
                    # Name only the obstacles on the nodes where it might still land.
                    open_still = (it for it in asked if request.risky_nodes[nodes.index[it.node]])
                    refusal = _with_objections(refusal, [objections[it] for it in open_still])
        return refusal

    def raise_for(self, proposal: Proposal, steering: Fences = ()) -> Fences:
        """Raise a proposal's fences and a move's `steering` ones, and return the proposal's."""
        own = self._raise_shared(proposal) if self.allowed and proposal.fences else ()
        if steering and proposal.keeps_room:
            fresh = (name for name, _ in steering if self._fence_on(name) is None)
            self._state.assign(self, "_for_one_batch", self._for_one_batch.union(fresh))
        if steering:
            put_up(self._state, steering)
        return own

    def note_booked(self, node: str | None) -> None:
        if node and self._receiving is not None:
            self._state.assign(self, "_receiving", self._receiving | {node})

    def reopen(self, wanted: Mask) -> tuple[str, ...]:
        """Lift the fences of ended batches from the `wanted` nodes, and return those nodes.

        The others stay. The next move would ask for them again, and on a large cluster that could
        mean hundreds of writes for each move.
        """
        nodes = self._state.nodes
        steering = (wanted & nodes.fenced(_STEERS)).nonzero()[0].tolist()
        lifted = tuple(
            filter(self._for_one_batch.__contains__, (nodes.names[at] for at in steering))
        )
        set_fences(self._state, dict.fromkeys(lifted))
        self._state.assign(self, "_for_one_batch", self._for_one_batch.difference(lifted))
        self._state.assign(self, "_receiving", frozenset())
        return lifted

    def raise_alone(self, proposal: Proposal) -> Fences:
        """Raise the fences of a proposal with no move, unless a pause or a window forbids it."""
        facts = self._facts
        stopped = pause_or_window(self._state, facts.policy.settings, facts.now, NAMESPACE)
        return () if stopped else self.raise_for(proposal)

    def end_wave(self, proposal: Proposal, waiting: Iterable[Complaint]) -> None:
        """In a rehearsal, lift the fences that steered a wave's moves, which have now landed.

        A fence stays if every `waiting` pod must be kept off its node too.
        """
        nodes = self._state.nodes
        steering = fenced_for(nodes, Purpose.MOVE)
        self._state.assign(self, "_in_later_wave", proposal.keeps_room)
        stays = nodes.everywhere
        for each in waiting if steering else ():
            known = isinstance(each.cured_on, np.ndarray) and isinstance(each.may_fence, np.ndarray)
            stays = stays & each.may_fence & ~each.cures(nodes) if known else nodes.nowhere
        set_fences(self._state, {nodes.names[at]: None for at in steering if not stays[at]})
        self.raise_for(proposal)

    def _try_with_fences(
        self, proposal: Proposal, attempt: Callable[[], _T | Obstacle]
    ) -> _T | Obstacle:
        if not (proposal.fences and proposal.complaints):
            return attempt()
        # Only the goal's own fence is needed. If another can't go up, its node is judged as open.
        needed = self._asked_by(proposal).get(proposal.goal.node) if proposal.goal else None
        if needed and (refusal := self._objection(needed)):
            return Obstacle(proposal.complaints[0].pod, refusal)
        self._raise_shared(proposal)
        return attempt()

    def _raise_shared(self, proposal: Proposal) -> Fences:
        """Raise a proposal's fences. Many ask for the same ones, so redo only changed nodes."""
        asked, nodes, earlier = self._asked_by(proposal), self._state.nodes, self._looked_at
        if earlier is nodes and asked is self._answered:
            return self._shared
        due: Collection[str] = asked
        if asked is not self._answered:
            same = (it for it in self._raised if asked.get(it) == self._answered[it])
            self._raised = {name: self._raised[name] for name in same}
        if earlier is not None and earlier.index is nodes.index:
            changed = compress(nodes.names, map(is_not, earlier.records, nodes.records))
            due = (asked.keys() & changed) | (asked.keys() - self._raised.keys())
        raised = dict(
            self._put_up(asked[it] for it in sorted(due) if not self._objection(asked[it]))
        )
        if asked is not self._answered or any(self._raised.get(it) != raised.get(it) for it in due):
            self._raised = {it: self._raised[it] for it in self._raised if it not in due} | raised
            fences = tuple((it, self._raised[it]) for it in asked if it in self._raised)
            self._shared = self._shared if fences == self._shared else fences
        self._answered, self._looked_at = asked, self._state.nodes
        return self._shared

    def _asked_by(self, proposal: Proposal) -> dict[str, Fencing]:
        if proposal.fences is not self._asked[0] and proposal.fences != self._asked[0]:
            self._asked = proposal.fences, {each.node: each for each in proposal.fences}
        return self._asked[1]

    def _put_up(self, asked: Iterable[Fencing]) -> Fences:
        fences = tuple((each.node, self._fence_for(each)) for each in asked)
        put_up(self._state, fences)
        return fences

    def _objection(self, asked: Fencing) -> Refusal | None:
        """Return why the node can't be fenced now, if it can't."""
        name, standing = asked.node, self._fence_on(asked.node)
        if asked.purpose is Purpose.LATER:
            return None
        if standing and standing.closes:
            if asked.purpose is Purpose.MOVE or standing.purpose is Purpose.MOVE:
                return None
            if (standing.purpose, standing.pod) == (asked.purpose, _key(asked.pod)):
                return None
            return Refusal(Cause.PACE, f"{name} is fenced for another purpose")
        if why := self._memory.opened.get(name):
            return Refusal(Cause.PACE, f"the fence of {name} was lifted in this cycle: {why}")
        # A batch's fences go up before its first move, and would turn that pod away.
        has_landed = self._receiving is not None and name not in self._receiving
        pods = () if self._in_later_wave or has_landed else self._state.pods_on(name)
        if pods and any(pod.planned and not pod.ready for pod in pods):
            return Refusal(Cause.PACE, f"{name} is fenced once a pod has landed there", waits=True)
        if why := self._daemons.need(name):
            return Refusal(Cause.PACE, f"{name} can't be fenced while {why}")
        return None

    def _fence_for(self, asked: Fencing) -> Fence:
        """Return the node's present fence if it serves the request, or else a new one."""
        standing = self._fence_on(asked.node)
        if standing and standing.effect:
            # A soft taint that is still asked for is renewed when half of its time is over.
            fades = (
                not standing.closes and standing.expires < self._facts.began + asked.keep_for / 2
            )
            if (standing.purpose, standing.pod) == (asked.purpose, _key(asked.pod)) and not fades:
                return standing
            if standing.closes and asked.purpose in (Purpose.MOVE, Purpose.LATER):
                return standing
        return self._made.get(asked) or self._made.setdefault(asked, self._make(asked))

    def _make(self, asked: Fencing) -> Fence:
        """Make a fence that is equal in every wave of a cycle, so that a run writes it once."""
        began, settings, purpose = self._facts.began, self._facts.policy.settings, asked.purpose
        life = settings.longest_cycle
        soft = purpose is Purpose.LATER
        seed = f"{asked.node} {began} {purpose} {_key(asked.pod)}"
        return Fence(
            id=blake2s(seed.encode(), digest_size=6).hexdigest(),
            purpose=purpose,
            until=instant(began + (asked.keep_for if soft and asked.keep_for else life)),
            keep_seconds=float(asked.keep_for) if purpose is Purpose.EMPTY else 0,
            pod=_key(asked.pod),
            priority=priority_of(asked.pod) if asked.pod else 0,
            daemons=() if soft else self._daemons.on(asked.node),
            effect=purpose.effect,
        )

    def _fence_on(self, name: str) -> Fence | None:
        nodes = self._state.nodes
        return fence_of(nodes.records[nodes.index[name]])


def _with_objections(refusal: Refusal, objections: Iterable[Refusal | None]) -> Refusal:
    """Add to a refusal why no fence cures it. An objection that only waits replaces it."""
    objection = max(filter(None, objections), key=lambda each: each.waits, default=None)
    if objection is None or objection.waits:
        return objection or refusal
    return refusal._replace(detail=f"{refusal.detail}; {objection.detail}")


def _key(pod: Pod | None) -> str:
    return pod.key if pod else ""
