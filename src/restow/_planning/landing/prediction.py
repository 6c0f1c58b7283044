"""The landing gate: where a replacement would go, and whether that is worth an eviction."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from restow._cluster.columns import Mask, Vector, has_any
from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._planning.landing.comeback import comeback_of
from restow._planning.landing.departure import Departure, depart
from restow._planning.landing.doubts import doubt_about, shared_disk
from restow._planning.landing.pending import Backlog
from restow._planning.landing.replacement import replacement_of
from restow._planning.plan import (
    Cause,
    Comeback,
    Fences,
    Order,
    Place,
    Places,
    Refusal,
    blend,
)
from restow._planning.workloads import Workload
from restow._policy.settings import Settings
from restow._scheduler_model.placing import Odds, Placer
from restow._scheduler_model.profiles import Schedulers
from restow._scheduler_model.unknowns import named_node, unread_volume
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
    node_fit: Mask | None  # with DefaultEvictor's nodeFit, the pod must fit one of these
    risky_nodes: Mask | None = None  # after a refusal, the unwanted nodes where it might land
    first: bool = False  # the old pod runs on until the replacement is available
    barred: Mask | None = None  # where it must have no chance at all of landing
    explains: bool = True  # False leaves the scheduler's costly reasons out of a refusal
    moves_unpredictable: bool = False  # if it can't be predicted, the filters alone judge it

    def bar(self, drawback: str, nodes: Mask) -> None:
        """Refuse the move if it has any chance at all of landing on these nodes."""
        self.object(drawback, nodes)
        self.barred = nodes if self.barred is None else self.barred | nodes

    def object(self, drawback: str, nodes: Mask) -> None:
        """Count a landing on these nodes as no cure."""
        self.objections.append((drawback, nodes))
        self.wanted = self.wanted & ~nodes


class Landing(Struct, frozen=True):
    """A move that passed the gate. Without a `node`, its replacement is booked nowhere."""

    replacement: Pod | None
    node: int | None = None
    places: Sequence[Place] = ()
    cure_chance: float | None = None
    needs_own_room: bool = False  # it takes the very room that the old pod leaves
    may_pend: bool = True
    cures: Mask | None = None
    fences: Fences = ()  # the fences without which it might land on an unwanted node
    first: bool = False  # the replacement starts before the old pod is evicted
    declined: str = ""  # why it doesn't start first
    comeback: Comeback = Comeback(Order.NEVER)
    feasible: Mask | None = None  # the nodes that passed the filters for the replacement


class LandingGate:
    def __init__(
        self, state: ClusterState, schedulers: Schedulers, settings: Settings, backlog: Backlog
    ) -> None:
        self._state, self._settings, self._backlog = state, settings, backlog
        self._placer = Placer(schedulers)

    def judge(self, request: LandingRequest, now: float) -> Landing | Refusal:
        """Try the replacement in each order in which it may arrive. The state is left as it was."""
        state, pod = self._state, request.complaint.pod
        comeback, health = comeback_of(pod, state), request.complaint.concern is Concern.HEALTH
        recreated = comeback.order is not Order.NEVER and not (health and comeback.optional)
        if not recreated and request.node_fit is None and not request.complaint.needs_fit:
            return Landing(None)
        ailing = request.complaint.ailing
        checked = self._settings.landing_check and recreated and not ailing
        if checked and (doubt := doubt_about(pod, request.workload, state)):
            if not request.moves_unpredictable:
                return Refusal(Cause.UNPREDICTABLE, doubt)
            checked = False
        replacement = replacement_of(pod, state, now)
        either, first = comeback.order is Order.EITHER and checked, request.first
        landings, placer = [], self._placer
        for order in (Order.AT_ONCE, Order.ONCE_GONE) if either else (comeback.order,):
            with state.trial():
                scene = depart(state, pod, replacement, placer, order, self._backlog, first)
                forecast = _Forecast(self._settings, request, scene, comeback)
                judge = forecast.predicted if checked else forecast.unchecked
                verdict = forecast.node_fit() or judge()
            if isinstance(verdict, Refusal):
                return verdict
            landings.append(replace(verdict, feasible=scene.placement.feasible))
        if not recreated:
            return Landing(None)
        return replace(_combined(*landings), comeback=comeback, first=first)


def _combined(first: Landing, second: Landing | None = None) -> Landing:
    """Merge the landings of two possible orders, half each, with the worse chance of a cure."""
    if second is None or first.cure_chance is None or second.cure_chance is None:
        return first
    return replace(
        first,
        places=blend(first.places, second.places, 0.5),
        cure_chance=min(first.cure_chance, second.cure_chance),
    )


class _Forecast:
    """Judges the placer's answer for one replacement against what the request asks."""

    def __init__(
        self, settings: Settings, request: LandingRequest, scene: Departure, comeback: Comeback
    ) -> None:
        self.settings, self.request, self.scene, self.comeback = settings, request, scene, comeback
        self.placement = placement = scene.placement
        self.state, self.replacement = placement.state, placement.pod
        self._source = self.state.nodes.index[request.complaint.pod.node]

    def node_fit(self) -> Refusal | None:
        if self.request.node_fit is None:
            return None
        others = self.placement.feasible & self.request.node_fit
        others[self._source] = False
        if has_any(others):
            return None
        return self._preemption() or Refusal(Cause.NO_ROOM, f"nodeFit: {self._obstacles()}")

    def unchecked(self) -> Landing | Refusal:
        """Judge a move that need not prove a cure. It is booked where the scheduler will put it."""
        feasible = self.placement.feasible
        wanted = feasible & self.request.wanted
        if self.request.complaint.needs_fit and not wanted.any() and not self._may_pend():
            cures = feasible & self.request.cures
            cures[self._source] = False
            if cures.any():
                at = int(cures.argmax())
                name = self.state.nodes.names[at]
                return Refusal(Cause.NO_GAIN, f"it fits {name}, {self._why_unwanted(at)}")
            return Refusal(Cause.NO_ROOM, "it fits no node that would cure it")
        if not feasible.any():
            if self.request.first and not self._may_pend():
                return Refusal(Cause.NO_ROOM, self._obstacles())
            return Landing(self.replacement)
        # Of an unknown scheduler only the filters are known, so it is taken to choose well.
        hoped = wanted.any() and not self.placement.profile.known
        best = self.placement.best(wanted if hoped else feasible)
        must_leave = self.request.moves_unpredictable and self.request.complaint.needs_fit
        if must_leave and self._source in best:
            return Refusal(Cause.WOULD_RETURN, self._why_it_returns())
        node = int(best[0])
        return Landing(self.replacement, node, needs_own_room=self._needs_own_room(node))

    def predicted(self) -> Landing | Refusal:
        """Pass the move if its replacement is likely enough to land on a wanted node."""
        feasible, request, pod = self.placement.feasible, self.request, self.request.complaint.pod
        if confined := self._confinement():
            feasible = feasible & self.state.nodes.named([pod.node]) & request.wanted
            if not feasible.any():
                return confined
        if not has_any(feasible):
            if self._may_pend() and not self.scene.preempts:
                return Landing(self.replacement)
            return self._preemption() or Refusal(Cause.NO_ROOM, self._obstacles())
        nodes, chances = odds = self._odds(feasible)
        disk = shared_disk(pod, self.state)
        if disk and 1 - chances[nodes == self._source].sum() > _ROUNDING:
            return Refusal(Cause.NO_GAIN, f"it couldn't start on another node: {disk}")
        if request.barred is not None and (risky := nodes[request.barred[nodes]]).size:
            self._note_risky_nodes(risky)
            name, why = self.state.nodes.names[risky[0]], self._why_unwanted(risky[0])
            return Refusal(Cause.NO_GAIN, f"it may land on {name}, {why}")
        cured = request.wanted[nodes]
        chance = math.fsum(chances[cured].tolist())
        if chance < (1 if request.complaint.sure else self.settings.min_cure_chance) - _ROUNDING:
            self._note_risky_nodes(nodes[~cured])
            return self._no_cure(odds, chance)
        node, names = int(nodes[cured.argmax()]), self.state.nodes.names
        return Landing(
            self.replacement,
            node,
            Places(names, nodes, chances if self.placement.profile.known else chances * np.nan),
            min(chance, 1.0) if self.placement.profile.known else None,
            self._needs_own_room(node),
            may_pend=False,
            cures=request.wanted,
        )

    def _note_risky_nodes(self, nodes: Vector) -> None:
        """Tell the fence gate of these nodes, unless the pod fits no wanted node anyway."""
        feasible, spreads = self.placement.feasible, self.replacement.shape.spread
        # Only a spread that honors taints can admit a node once others are fenced.
        if (feasible & self.request.wanted).any() or any(it.honors_taints for it in spreads):
            self.request.risky_nodes = np.bincount(nodes, minlength=len(feasible)) > 0

    def _confinement(self) -> Refusal | None:
        """If the replacement may be tied to the old pod's node, return the refusal that says so."""
        pod = self.request.complaint.pod
        if self.comeback.pinned:
            return Refusal(Cause.WOULD_RETURN, f"its operator places it on {pod.node}")
        if named_node(pod, self.state):
            return Refusal(Cause.WOULD_RETURN, f"its template sets nodeName to {pod.node}")
        if unread := unread_volume(pod, self.state):
            return Refusal(Cause.UNPREDICTABLE, f"{unread}, and may tie it to its node")
        return None

    def _odds(self, feasible: Mask) -> Odds:
        wanted = feasible & self.request.wanted
        if not self.placement.profile.known:
            # By the filters alone: it is enough that some node that cures it would take it.
            nodes = np.flatnonzero(wanted if wanted.any() else feasible)
        elif has_any(wanted):
            return self.placement.odds(feasible)
        else:
            # No landing is a cure, so the exact chances don't matter and the best nodes will do.
            nodes = self.placement.best(feasible)
        return Odds(nodes, np.full(len(nodes), 1 / len(nodes)))

    def _may_pend(self) -> bool:
        complaint = self.request.complaint
        allowed = self.settings.allow_pending and (complaint.may_pend or self.request.first)
        return allowed and complaint.concern is Concern.HARD_RULE

    def _needs_own_room(self, node: int) -> bool:
        return self.scene.old_pod_gone and node == self._source

    def _preemption(self) -> Refusal | None:
        detail = "it fits only by preempting pods of lower priority"
        return Refusal(Cause.WOULD_PREEMPT, detail) if self.scene.preempts else None

    def _no_cure(self, landing: Odds, cure_chance: float) -> Refusal:
        (nodes, chances), odds = landing, ""
        if 0 < cure_chance < (least := self.settings.min_cure_chance):
            odds = f"; the chance of a cure, {cure_chance:.0%}, is below minCureChance, {least:.0%}"
        if self._source in nodes[chances >= chances[0] - _ROUNDING]:
            return Refusal(Cause.WOULD_RETURN, self._why_it_returns() + odds)
        at = int(nodes[self.request.wanted[nodes].argmin()])
        verb = "may" if cure_chance > 0 else "would"
        detail = f"it {verb} land on {self.state.nodes.names[at]}, {self._why_unwanted(at)}"
        return Refusal(Cause.NO_GAIN, detail + odds)

    def _why_unwanted(self, at: int) -> str:
        """Say why a landing on this node is not wanted."""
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
        if np.count_nonzero(self.placement.feasible) == 1:
            return f"only {name} takes it: {self._obstacles()}"
        cures = self.request.cures.copy()
        cures[self._source] = False
        if cures.any() and not (cures & self.placement.feasible).any():
            return f"no node that would cure it takes it: {self._obstacles(cures)}"
        hopeless = "" if cures.any() else ", and no other would cure it"
        hint = self.request.complaint.return_hint
        return f"the scheduler would score no node above {name}{hopeless}{hint}"

    def _obstacles(self, among: Mask | None = None) -> str:
        """List the commonest reasons for which the scheduler refuses nodes."""
        if not self.request.explains:
            return "the scheduler's filters refuse the other nodes"
        reasons = self.placement.profile.judge(self.replacement, self.state).reason_counts(among)
        ranked = sorted(reasons.items(), key=lambda item: (-item[1], item[0]))
        listed = ", ".join(f"{count} {reason}" for reason, count in ranked[:3])
        return listed or "no other node is Ready and within DefaultEvictor's nodeSelector"
