"""What Kubernetes itself does to pods when nodes change: who is put out, and where each lands."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from msgspec.structs import replace

from restow._base.phrases import count, series
from restow._cluster.placement import PodMatch, Taint
from restow._cluster.pod import Pod
from restow._cluster.records import Budget
from restow._cluster.state import ClusterState
from restow._planning.budgets import BudgetGate
from restow._planning.departure import replaced_once_gone
from restow._planning.pending import in_queue_order
from restow._planning.plan import Move, Notice, Place
from restow._planning.replacement import is_recreated, replacement_of
from restow._planning.simulation_nodes import Fate, NodeChanges, belongs_to_node
from restow._planning.simulation_queue import place_waiting, why_pending
from restow._scheduling.profiles import Schedulers

_BUDGET = "PodDisruptionBudget"
_STUCK = "it stays Terminating until its node is deleted or marked out of service"
_STAYS = "it tolerates an unreachable node for ever"


class Upset(StrEnum):
    """Why a pod needs a node."""

    WAS_PENDING = "WasPending"
    NODE_REMOVED = "NodeRemoved"
    ZONE_LOST = "ZoneLost"
    NO_EXECUTE = "NoExecute"
    DRAINED = "Drained"
    PREEMPTED = "Preempted"


class Outcome(StrEnum):
    PLACED = "Placed"
    PENDING = "Pending"
    BLOCKED = "Blocked"  # it stays, and its node's drain never ends
    NOT_REPLACED = "NotReplaced"


@dataclass(slots=True)
class Displacement:
    pod: Pod
    cause: Upset
    outcome: Outcome = Outcome.PENDING
    landing: tuple[Place, ...] = ()
    detail: str = ""


class Upheaval:
    """Plays the controllers, the scheduler and `kubectl drain` on the working state."""

    def __init__(self, state: ClusterState, schedulers: Schedulers, now: float) -> None:
        self._state, self._schedulers, self._now = state, schedulers, now
        self.displacements: list[Displacement] = []
        self.notices: list[Notice] = []
        self._waiting: dict[str, Displacement] = {}  # by the key of the pod that needs a node
        self._unborn: list[Displacement] = []  # those whose replacement waits for them to go
        self._leaving: list[Pod] = []
        self._budgets = {each: self._ready(each) for each in state.all(_BUDGET, Budget)}

    def follow(self, changes: NodeChanges) -> None:
        state = self._state
        for pod in [pod for pod in state.pods() if pod.terminating]:
            at = state.nodes.index.get(pod.node)
            if at is None or state.nodes.ready[at]:
                self._leaving.append(pod)
        for pod in in_queue_order(pod for pod in state.pods_on("") if pod.live):
            self._waiting[pod.key] = self._note(pod, Upset.WAS_PENDING)
        for name in changes.having(Fate.REMOVED):
            self._remove(name)
        for name in changes.having(Fate.LOST):
            self._lose(name)
        for name in sorted(changes.fates.keys() & state.nodes.index.keys()):
            if changes.fates[name] is not Fate.LOST:
                self._enforce_rules(name)
        self.settle()
        self._drain(changes.having(Fate.DRAINED))

    def settle(self) -> None:
        """Schedule while the old pods are terminating, and again as they go."""
        self._schedule()
        while self._leaving:
            for pod in self._leaving:
                self._state.delete("Pod", pod.namespace, pod.name)
            for displacement in self._unborn:
                self._replace(displacement)
            self._leaving, self._unborn = [], []
            self._schedule()
        self._recount_budgets()

    def carry_out(self, wave: Iterable[Move]) -> list[Move]:
        """Evict, and give each move the landing that the scheduler then chooses."""
        pods = ((move, self._state.current(move.pod)) for move in wave)
        evictions = [(move, Displacement(pod, Upset.DRAINED)) for move, pod in pods if pod]
        for _, eviction in evictions:
            self._evict(eviction)
        self.settle()
        return [
            dataclasses.replace(move, landing=each.landing, booked_on=None)
            for move, each in evictions
        ]

    def pending(self) -> list[tuple[Pod, str]]:
        """Each pod that has no node, with the scheduler's message."""
        state = self._state
        pods = sorted((pod for pod in state.pods_on("") if pod.live), key=lambda pod: pod.key)
        reasons = why_pending(state, self._schedulers, pods)
        for pod, reason in zip(pods, reasons, strict=True):
            if pod.key in self._waiting:
                self._waiting[pod.key].detail = reason
        return list(zip(pods, reasons, strict=True))

    def _pods_on(self, node: str) -> list[Pod]:
        return in_queue_order(self._state.pods_on(node))

    def _remove(self, node: str) -> None:
        for pod in self._pods_on(node):
            self._state.delete("Pod", pod.namespace, pod.name)
            if pod.live and not belongs_to_node(pod):
                self._replace(self._note(pod, Upset.NODE_REMOVED))

    def _lose(self, node: str) -> None:
        """No kubelet is left to confirm a deletion, so the old pods stay Terminating."""
        taints = self._state.nodes.records[self._state.nodes.index[node]].taints
        for pod in filter(lambda pod: pod.live, self._pods_on(node)):
            expelled = _expelled_by(pod, taints) and not belongs_to_node(pod)
            self._state.put("Pod", replace(pod, ready=False, terminating=expelled))
            if belongs_to_node(pod):
                continue
            displacement = self._note(pod, Upset.ZONE_LOST)
            if expelled and not replaced_once_gone(pod):
                self._replace(displacement)
            else:
                displacement.outcome = Outcome.NOT_REPLACED
                displacement.detail = _STUCK if expelled else _STAYS

    def _enforce_rules(self, name: str) -> None:
        node = self._state.nodes.records[self._state.nodes.index[name]]
        for pod in self._pods_on(name):
            if not pod.live or pod.shape.is_static:
                continue
            expelled = _expelled_by(pod, node.taints)
            if not pod.shape.is_daemon:
                if expelled:
                    self._evict(self._note(pod, Upset.NO_EXECUTE))
            elif expelled or not pod.shape.node_rule.selector.matches(node.labels):
                self._state.set_terminating(pod)
                self._leaving.append(pod)

    def _drain(self, nodes: list[str]) -> None:
        """Like kubectl, ask for every eviction at once, and again for those that are refused."""
        state = self._state
        pods = [pod for name in nodes for pod in self._pods_on(name) if not belongs_to_node(pod)]
        self._leaving += (pod for pod in pods if pod.finished)
        left = [pod for pod in pods if pod.live]
        self._warn_of_flags(left)
        while pods:
            gate, refused = BudgetGate(state), {}
            for pod in left:
                if refusal := gate.refusal(pod):
                    refused[pod] = refusal.detail
                else:
                    gate.take_off(pod)
                    self._evict(self._note(pod, Upset.DRAINED))
            self.settle()
            if len(refused) == len(left):
                for pod, detail in refused.items():
                    blocked = Displacement(pod, Upset.DRAINED, Outcome.BLOCKED, detail=detail)
                    self.displacements.append(blocked)
                return
            left = [pod for pod in refused if state.current(pod)]

    def _warn_of_flags(self, pods: list[Pod]) -> None:
        bare = [pod.key for pod in pods if pod.shape.controller is None]
        with_data = [pod.key for pod in pods if pod.shape.volumes.has_empty_dir]
        for flag, effect, concerned in (
            ("--force", "no controller", bare),
            ("--delete-emptydir-data", "an emptyDir", with_data),
        ):
            if concerned:
                pods_with = f"{count(len(concerned), 'pod')} with {effect}"
                message = f"kubectl drain needs {flag} for {pods_with}: {series(concerned)}"
                self.notices.append(Notice("DrainNeedsFlag", message))

    def _note(self, pod: Pod, cause: Upset) -> Displacement:
        self.displacements.append(Displacement(pod, cause))
        return self.displacements[-1]

    def _evict(self, displacement: Displacement) -> None:
        pod = displacement.pod
        self._state.set_terminating(pod)
        self._leaving.append(pod)
        if replaced_once_gone(pod):
            self._unborn.append(displacement)
        else:
            self._replace(displacement)

    def _replace(self, displacement: Displacement) -> None:
        pod = displacement.pod
        if pod.problem or not is_recreated(pod, self._state):
            displacement.outcome = Outcome.NOT_REPLACED
            puzzle = f"it can't be understood, so its replacement is left out: {pod.problem}"
            displacement.detail = puzzle if pod.problem else "no controller will replace it"
            return
        replacement = replacement_of(pod, self._state, self._now)
        self._state.put("Pod", replacement)
        self._waiting[replacement.key] = displacement

    def _schedule(self) -> None:
        for pod, landing, victims in place_waiting(self._state, self._schedulers, self._now):
            if displacement := self._waiting.pop(pod.key, None):
                displacement.outcome, displacement.landing = Outcome.PLACED, landing
            for victim in victims:
                if victim.live and not belongs_to_node(victim):
                    self._replace(self._note(victim, Upset.PREEMPTED))

    def _ready(self, budget: Budget) -> int:
        pods = self._state.matching(PodMatch(budget.selector, (budget.namespace,)))
        return sum(pod.ready and pod.live for pod in pods)

    def _recount_budgets(self) -> None:
        """What the disruption controller would write, given the Ready pods won and lost."""
        for budget, ready in self._budgets.items():
            gained = self._ready(budget) - ready
            spare = budget.allowed - max(0, budget.desired_healthy - budget.healthy) + gained
            allowed = max(0, spare) if gained else budget.allowed
            self._state.put(
                _BUDGET, replace(budget, healthy=budget.healthy + gained, allowed=allowed)
            )


def _expelled_by(pod: Pod, taints: Iterable[Taint]) -> bool:
    """A toleration that runs out only delays the eviction."""
    lasting = [each for each in pod.shape.tolerations if not each.expires]
    return any(
        taint.effect == "NoExecute" and not any(each.tolerates(taint) for each in lasting)
        for taint in taints
    )
