"""The landing gate: where a replacement would go, and whether that is worth an eviction."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from restow._cluster.columns import Mask, Vector
from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._planning.landing.comeback import comeback_of, is_recreated
from restow._planning.landing.departure import Departure, departure
from restow._planning.landing.doubts import doubt_about, named_node, shared_disk, unread_volume
from restow._planning.landing.pending import Backlog
from restow._planning.landing.replacement import next_shape, replacement_of
from restow._planning.plan import (
    Cause,
    Chances,
    Comeback,
    Fences,
    Order,
    Place,
    Places,
    Refusal,
    best_first,
    blend,
)
from restow._planning.workloads import Workload
from restow._policy.settings import Settings
from restow._scheduler_model.plugins.node_filters import open_to
from restow._scheduler_model.profiles import Profile, Schedulers
from restow._scheduler_model.sampling import ALWAYS_SCORED
from restow._strategies.framework.proposals import Complaint, Concern

_ROUNDING = 1e-9  # chances are sums of fractions


@dataclass(slots=True)
class LandingRequest:
    """What the earlier gates ask of a landing."""

    complaint: Complaint
    workload: Workload | None
    cures: Mask  # the nodes that cure the complaint
    wanted: Mask  # those of them with no other drawback
    objections: list[tuple[str, Mask]]  # a drawback in words, and the nodes that have it
    node_fit: Mask | None  # DefaultEvictor's: the pod must fit one of these
    strays: Mask | None = None  # after a refusal, the unwanted nodes where it might have landed
    first: bool = False  # the old pod runs on until the replacement is available
    barred: Mask | None = None  # where it must have no chance at all of landing
    blind: bool = False  # a doubt doesn't refuse the move; the filters alone judge it then

    def bar(self, drawback: str, nodes: Mask) -> None:
        self.object(drawback, nodes)
        self.barred = nodes if self.barred is None else self.barred | nodes

    def object(self, drawback: str, nodes: Mask) -> None:
        self.objections.append((drawback, nodes))
        self.wanted = self.wanted & ~nodes


class Landing(Struct, frozen=True):
    """A yes. Without a `node`, the replacement is booked nowhere."""

    replacement: Pod | None
    node: int | None = None
    places: Sequence[Place] = ()
    cure_chance: float | None = None
    needs_own_room: bool = False  # it takes the very room that the old pod leaves
    may_pend: bool = True
    cures: Mask | None = None
    fences: Fences = ()  # without which it would stray
    first: bool = False
    declined: str = ""  # why it doesn't start first
    comeback: Comeback = Comeback(Order.NEVER)
    feasible: Mask | None = None  # the nodes that passed the filters for the replacement


class LandingGate:
    def __init__(
        self, state: ClusterState, schedulers: Schedulers, settings: Settings, backlog: Backlog
    ) -> None:
        self._state, self._schedulers, self._settings = state, schedulers, settings
        self._backlog = backlog

    def judge(self, request: LandingRequest, now: float) -> Landing | Refusal:
        state, pod = self._state, request.complaint.pod
        comeback, health = comeback_of(pod, state), request.complaint.concern is Concern.HEALTH
        recreated = comeback.order is not Order.NEVER and not (health and comeback.optional)
        if not recreated and request.node_fit is None and not request.complaint.needs_fit:
            return Landing(None)
        ailing = request.complaint.ailing
        checked = self._settings.landing_check and recreated and not ailing
        if checked and (doubt := doubt_about(pod, request.workload, state)):
            if not request.blind:
                return Refusal(Cause.UNPREDICTABLE, doubt)
            checked = False
        replacement = replacement_of(pod, state, now)
        profile = self._schedulers.profile(replacement.shape.scheduler_name)
        either, first = comeback.order is Order.EITHER and checked, request.first
        landings = []
        for order in (Order.AT_ONCE, Order.ONCE_GONE) if either else (comeback.order,):
            with departure(state, pod, replacement, profile, order, self._backlog, first) as scene:
                forecast = _Forecast(
                    state, self._settings, request, replacement, profile, scene, comeback
                )
                verdict = forecast.node_fit() or (
                    forecast.predicted() if checked else forecast.blind()
                )
            if isinstance(verdict, Refusal):
                return verdict
            landings.append(replace(verdict, feasible=scene.feasible))
        if not recreated:
            return Landing(None)
        return replace(_combined(*landings), comeback=comeback, first=first)

    def plain_refusal(self, complaint: Complaint, cures: Mask) -> Refusal | None:
        """If no open node would cure it, where the scheduler samples and none is to be named."""
        state, pod = self._state, complaint.pod
        if complaint.concern is not Concern.BALANCE or len(cures) <= ALWAYS_SCORED:
            return None
        hopes = cures & open_to(state.nodes, next_shape(pod, state).tolerations)
        hopes[state.nodes.index[pod.node]] = False
        if hopes.any() or not self._settings.landing_check or not is_recreated(pod, state):
            return None
        detail = f"it could only come back, or land on a node {complaint.uncured}"
        return Refusal(Cause.NO_GAIN, detail)


def _combined(first: Landing, second: Landing | None = None) -> Landing:
    """Where either may happen, each counts for half, and the worse chance of a cure is given."""
    if second is None or first.cure_chance is None or second.cure_chance is None:
        return first
    return replace(
        first,
        places=blend(first.places, second.places, 0.5),
        cure_chance=min(first.cure_chance, second.cure_chance),
    )


@dataclass(slots=True)
class _Forecast:
    """One replacement in front of the scheduler."""

    state: ClusterState
    settings: Settings
    request: LandingRequest
    replacement: Pod
    profile: Profile
    scene: Departure
    comeback: Comeback

    @property
    def _source(self) -> int:
        return self.state.nodes.index[self.request.complaint.pod.node]

    def node_fit(self) -> Refusal | None:
        if self.request.node_fit is None:
            return None
        others = self.scene.feasible & self.request.node_fit
        others[self._source] = False
        if others.any():
            return None
        return self._preemption() or Refusal(Cause.NO_ROOM, f"nodeFit: {self._obstacles()}")

    def blind(self) -> Landing | Refusal:
        """No prediction is asked for. The move still takes room, so it is booked somewhere."""
        feasible = self.scene.feasible
        wanted = feasible & self.request.wanted
        if self.request.complaint.needs_fit and not wanted.any() and not self._may_pend():
            cures = feasible & self.request.cures
            cures[self._source] = False
            if cures.any():
                at = int(cures.argmax())
                name = self.state.nodes.names[at]
                return Refusal(Cause.NO_GAIN, f"it fits {name}, {self._fault(at)}")
            return Refusal(Cause.NO_ROOM, "it fits no node that would cure it")
        choice = wanted if wanted.any() else feasible
        if not choice.any():
            if self.request.first and not self._may_pend():
                return Refusal(Cause.NO_ROOM, self._obstacles())
            return Landing(self.replacement)
        node = int(self.profile.best(self.replacement, self.state, choice)[0])
        return Landing(self.replacement, node, needs_own_room=self._needs_own_room(node))

    def predicted(self) -> Landing | Refusal:
        feasible, request, pod = self.scene.feasible, self.request, self.request.complaint.pod
        if confined := self._confinement():
            feasible = feasible & self.state.nodes.named([pod.node]) & request.wanted
            if not feasible.any():
                return confined
        if not feasible.any():
            if self._may_pend() and not self.scene.preempts:
                return Landing(self.replacement)
            return self._preemption() or Refusal(Cause.NO_ROOM, self._obstacles())
        nodes, chances = best_first(*self._chances(feasible))
        disk = shared_disk(pod, self.state)
        if disk and 1 - chances[nodes == self._source].sum() > _ROUNDING:
            return Refusal(Cause.NO_GAIN, f"it couldn't start on another node: {disk}")
        if request.barred is not None and (risky := nodes[request.barred[nodes]]).size:
            request.strays = np.bincount(risky, minlength=len(feasible)) > 0
            name = self.state.nodes.names[risky[0]]
            return Refusal(Cause.NO_GAIN, f"it may land on {name}, {self._fault(risky[0])}")
        cured = request.wanted[nodes]
        chance = float(chances[cured].sum())
        if chance < (1 if request.complaint.sure else self.settings.min_cure_chance) - _ROUNDING:
            request.strays = np.bincount(nodes[~cured], minlength=len(feasible)) > 0
            return self._no_cure(nodes, chances, chance)
        node, names = int(nodes[cured.argmax()]), self.state.nodes.names
        return Landing(
            self.replacement,
            node,
            Places(names, nodes, chances if self.profile.known else chances * np.nan),
            min(chance, 1.0) if self.profile.known else None,
            self._needs_own_room(node),
            may_pend=False,
            cures=request.wanted,
        )

    def _confinement(self) -> Refusal | None:
        """The answer for a pod that is sure of no node but its own, if that one won't do."""
        pod = self.request.complaint.pod
        if self.comeback.pinned:
            return Refusal(Cause.WOULD_RETURN, f"its operator places it on {pod.node}")
        if named_node(pod, self.state):
            return Refusal(Cause.WOULD_RETURN, f"its template sets nodeName to {pod.node}")
        if unread := unread_volume(pod, self.state):
            return Refusal(Cause.UNPREDICTABLE, f"{unread}, and may tie it to its node")
        return None

    def _chances(self, feasible: Mask) -> tuple[Vector, Chances]:
        wanted = feasible & self.request.wanted
        if not self.profile.known:
            # By the filters alone: it is enough that some node that cures it would take it.
            nodes = np.flatnonzero(wanted if wanted.any() else feasible)
        elif wanted.any():
            return self.profile.chances(self.replacement, self.state, feasible)
        else:
            # It is refused whatever the chances, and the best nodes will do to say why.
            nodes = self.profile.best(self.replacement, self.state, feasible)
        return nodes, np.full(len(nodes), 1 / len(nodes))

    def _may_pend(self) -> bool:
        return self.settings.allow_pending and self.request.complaint.concern is Concern.HARD_RULE

    def _needs_own_room(self, node: int) -> bool:
        return self.scene.old_pod_gone and node == self._source

    def _preemption(self) -> Refusal | None:
        detail = "it fits only by preempting pods of lower priority"
        return Refusal(Cause.WOULD_PREEMPT, detail) if self.scene.preempts else None

    def _no_cure(self, nodes: Vector, chances: Chances, cure_chance: float) -> Refusal:
        odds = ""
        if 0 < cure_chance < (least := self.settings.min_cure_chance):
            odds = f"; the chance of a cure, {cure_chance:.0%}, is below minCureChance, {least:.0%}"
        if self._source in nodes[chances >= chances[0] - _ROUNDING]:
            return Refusal(Cause.WOULD_RETURN, self._why_it_returns() + odds)
        at = int(nodes[self.request.wanted[nodes].argmin()])
        verb = "may" if cure_chance > 0 else "would"
        detail = f"it {verb} land on {self.state.nodes.names[at]}, {self._fault(at)}"
        return Refusal(Cause.NO_GAIN, detail + odds)

    def _fault(self, at: int) -> str:
        """Why a landing there is not wanted."""
        if at == self._source:
            return "its own node"
        if not self.state.nodes.records[at].ready:
            return "which is not Ready"
        if not self.request.cures[at]:
            return self.request.complaint.uncured
        drawbacks = (words for words, nodes in self.request.objections if nodes[at])
        return next(drawbacks, "which holds a pod of unknown size")

    def _why_it_returns(self) -> str:
        name = self.request.complaint.pod.node
        if np.count_nonzero(self.scene.feasible) == 1:
            return f"only {name} takes it: {self._obstacles()}"
        cures = self.request.cures.copy()
        cures[self._source] = False
        if cures.any() and not (cures & self.scene.feasible).any():
            return f"no node that would cure it takes it: {self._obstacles(cures)}"
        hopeless = "" if cures.any() else ", and no other would cure it"
        hint = self.request.complaint.return_hint
        return f"the scheduler would score no node above {name}{hopeless}{hint}"

    def _obstacles(self, among: Mask | None = None) -> str:
        """The commonest reasons for which the scheduler refuses nodes."""
        reasons = self.profile.judge(self.replacement, self.state).reason_counts(among)
        ranked = sorted(reasons.items(), key=lambda item: (-item[1], item[0]))
        listed = ", ".join(f"{count} {reason}" for reason, count in ranked[:3])
        return listed or "no other node is Ready and within DefaultEvictor's nodeSelector"
