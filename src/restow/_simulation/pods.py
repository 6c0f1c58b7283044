"""What Kubernetes itself does to pods when nodes change: which ones stop, and where each lands."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from msgspec.structs import replace

from restow._base.phrases import count, series
from restow._cluster.placement import PodMatch, Taint
from restow._cluster.pod import Pod
from restow._cluster.records import Budget
from restow._cluster.state import ClusterState
from restow._planning.gates.budgets import BudgetGate
from restow._planning.landing import comeback
from restow._planning.landing.admission import recount_quotas
from restow._planning.landing.replacement import replacement_of
from restow._planning.memory import Ledger
from restow._planning.operators import lift_budgets
from restow._planning.plan import LeftPending, Notice, Order, Place, Places
from restow._scheduler_model.placing import Placer, in_queue_order
from restow._scheduler_model.profiles import Schedulers
from restow._scheduler_model.unknowns import unmodelled, why_not_tried
from restow._simulation.availability import Availability, workload_of
from restow._simulation.daemons import daemon_set_name, daemon_sets, node_of, pinned
from restow._simulation.nodes import NodeChanges, NodeFate, is_unreachable, unreachable

_BUDGET = "PodDisruptionBudget"
_STUCK = "it stays Terminating until its node is deleted or marked out of service"
_STAYS = "it tolerates an unreachable node for ever"


class DisplacementCause(StrEnum):
    """Why a pod needs a node."""

    WAS_PENDING = "WasPending"
    NODE_REMOVED = "NodeRemoved"
    ZONE_LOST = "ZoneLost"
    NODE_LOST = "NodeLost"
    NO_EXECUTE = "NoExecute"
    DRAINED = "Drained"
    PREEMPTED = "Preempted"
    NODE_OPENED = "NodeOpened"  # to a DaemonSet, which makes a pod for it
    APPLIED = "Applied"  # a controller makes it for a manifest


class PodOutcome(StrEnum):
    PLACED = "Placed"
    PENDING = "Pending"
    BLOCKED = "Blocked"  # it stays, and its node's drain never ends
    NOT_REPLACED = "NotReplaced"


@dataclass(slots=True, eq=False)
class Displacement:
    pod: Pod
    workload: str
    cause: DisplacementCause
    outcome: PodOutcome = PodOutcome.PENDING
    landing: tuple[Place, ...] = ()
    detail: str = ""


class SimulatedCluster:
    """Plays the controllers, the scheduler and `kubectl drain` on the working state.

    Create it before the nodes change, since it compares them with how they were. With `counts`
    off, it tracks no replica count, budget or DaemonSet, and so is cheap to create.
    """

    def __init__(
        self, state: ClusterState, schedulers: Schedulers, now: float, *, counts: bool = True
    ) -> None:
        self.state, self._placer, self.now = state, Placer(schedulers), now
        counted = state if counts else ClusterState()
        self.displacements: list[Displacement] = []
        self.stranded: list[str] = []  # evicted by a drain, on a node with no kubelet
        self.notices: list[Notice] = []
        self._waiting: dict[str, Displacement] = {}  # by the key of the pod that needs a node
        self._replaced_later: list[Displacement] = []  # replaced only once they have gone
        self.started: set[str] = set()  # the keys of all the pods that have been placed
        self._starting: set[str] = set()  # placed, and not yet counted as available
        self._created: dict[str, Displacement] = {}  # by `create`
        self._stopped: list[Pod] = []  # by `stop`, in this round
        self.availability = Availability(counted)
        self._ready_at_first = {each: self._ready(each) for each in counted.all(_BUDGET, Budget)}
        self._first_nodes, self._daemon_sets = state.nodes, list(daemon_sets(counted.pods()))
        self._lost_daemons: dict[str, list[str]] = {}  # for each DaemonSet, the nodes

    def follow(self, changes: NodeChanges) -> None:
        """Stop and replace the pods that the node changes displace, and then run the drains."""
        state = self.state
        # A DaemonSet's Pending pod goes with the node that it waits for.
        for pod in [pod for pod in state.pods_on("") if pod.shape.is_daemon]:
            if changes.fates.get(node_of(pod)) is NodeFate.REMOVED:
                state.delete("Pod", pod.namespace, pod.name)
        self._note_waiting()
        for name in changes.having(NodeFate.REMOVED):
            self._remove(name)
        for name in changes.having(NodeFate.LOST):
            alone = name in changes.lost_alone
            self._lose(name, DisplacementCause.NODE_LOST if alone else DisplacementCause.ZONE_LOST)
        gone = (NodeFate.LOST, NodeFate.REMOVED)
        changed = sorted(name for name, fate in changes.fates.items() if fate not in gone)
        for name in changed:
            self._enforce_rules(name)
        for key, nodes in self._lost_daemons.items():
            message = f"the DaemonSet {key} would no longer run on {series(nodes)}"
            self.notices.append(Notice("DaemonSetLeaves", message))
        self._start_daemons(changed, changes)
        self.settle()
        blocked = self._drain(changes.having(NodeFate.DRAINED))
        changes.fates |= dict.fromkeys(blocked, NodeFate.BLOCKED)

    def settle(self) -> None:
        """Run the scheduler while the old pods are terminating, and again once they have gone."""
        self.schedule()
        while stopping := list(filter(self._is_stopping, self.state.terminating)):
            for pod in stopping:
                self.state.delete("Pod", pod.namespace, pod.name)
            while self._replaced_later:
                self._replace(self._replaced_later.pop(0))
            self.schedule()
        self._recount_budgets()
        self.availability.recount()
        self._starting.clear()

    def come_to_rest(self) -> None:
        """Let the pods that are terminating go, and place those that wait."""
        self._note_waiting()
        for pod in list(self.state.pods()):
            if self._is_stopping(pod) and not pod.finished:
                recount_quotas(self.state, pod.shape, None)
        self.settle()

    def lose_node(self, name: str) -> None:
        """Make one node unreachable, and queue the replacements of its pods."""
        nodes = self.state.nodes
        self.state.put("Node", unreachable(nodes.records[nodes.index[name]]))
        self._lose(name, DisplacementCause.NODE_LOST)

    def left_without_node(self, lost: str) -> list[Pod]:
        """Lose one node, and return the replacements that then get no node."""
        self.lose_node(lost)
        self.schedule()
        return [pod for key in self._waiting if (pod := self._pod(key))]

    def create(self, pod: Pod) -> None:
        """Add a controller's new pod to the scheduler's queue."""
        self.state.put("Pod", pod)
        recount_quotas(self.state, None, pod.shape)
        self._created[pod.key] = self._waiting[pod.key] = self._note(pod, DisplacementCause.APPLIED)

    def stop(self, pod: Pod) -> None:
        """Delete a pod as its controller does. One with a node stays until the round ends."""
        if created := self._created.pop(pod.key, None):
            self.displacements.remove(created)
        if not self.is_starting(pod):
            self.availability.stop(pod)
        self._starting.discard(pod.key)
        self._waiting.pop(pod.key, None)
        self.state.set_terminating(pod)
        if not pod.node:
            self.state.delete("Pod", pod.namespace, pod.name)
            recount_quotas(self.state, pod.shape, None)
        elif not self._is_stranded(pod):
            self._stopped.append(pod)

    def is_starting(self, pod: Pod) -> bool:
        return pod.key in self._starting

    def waits_in_doubt(self, pod: Pod) -> bool:
        """Whether a pod was left without a node only because its landing can't be known."""
        if why_not_tried(pod) or unmodelled(pod, self.state):
            return True
        return bool(self._placer.try_place(pod, self.state).feasible.any())

    def end_round(self) -> list[Pod]:
        """End a round of a rollout: remove the stopped pods, and return those that become Ready."""
        for pod in filter(self.state.current, self._stopped):
            self.state.delete("Pod", pod.namespace, pod.name)
            recount_quotas(self.state, pod.shape, None)
        self._stopped.clear()
        self.schedule()
        found = (self._pod(key) for key in sorted(self._starting))
        self._starting.clear()
        started = [pod for pod in found if pod]
        for pod in started:
            self.availability.gain(workload_of(self.state, pod))
        return started

    def take_budgets(self, budgets: Iterable[Budget]) -> None:
        """Store freshly counted budgets, and track later changes in Ready pods from there."""
        fresh = {(each.namespace, each.name): each for each in budgets}
        counts = self._ready_at_first.items()
        kept = {it: ready for it, ready in counts if (it.namespace, it.name) not in fresh}
        self._ready_at_first = kept | {each: self._ready(each) for each in fresh.values()}
        self.settle()

    def start_booked(self) -> None:
        """Start the waiting pods that a cycle of the policy has given a node."""
        for key in list(self._waiting):
            if (pod := self._pod(key)) and pod.node:
                known = self._placer.schedulers.profile(pod.shape.scheduler_name).known
                self._start(pod, (Place(pod.node, 1.0 if known else math.nan),))

    def explain(self, pending: Iterable[LeftPending]) -> None:
        """Give each displaced pod that still waits the reason why it has no node."""
        waiting = {each.pod.lineage: each for each in self._waiting.values()}
        for each in pending:
            if displacement := waiting.get(each.pod):
                displacement.detail = each.reason

    def _note_waiting(self) -> None:
        for pod in in_queue_order(pod for pod in self.state.pods_on("") if pod.live):
            if pod.key not in self._waiting:
                self._waiting[pod.key] = self._note(pod, DisplacementCause.WAS_PENDING)

    def _pod(self, key: str) -> Pod | None:
        return self.state.pod(*key.split("/", 1))

    def _pods_on(self, node: str) -> list[Pod]:
        return in_queue_order(self.state.pods_on(node))

    def _remove(self, node: str) -> None:
        for pod in self._pods_on(node):
            self.availability.stop(pod)
            self.state.delete("Pod", pod.namespace, pod.name)
            if not pod.shape.goes_with_node and (pod.live or self._is_awaited(pod)):
                self._replace(self._note(pod, DisplacementCause.NODE_REMOVED))

    def _is_awaited(self, pod: Pod) -> bool:
        """Whether a StatefulSet will make this terminating pod again once its name is free."""
        owner = pod.shape.controller
        if owner is None or pod.finished or not comeback.replaced_once_gone(pod):
            return False
        controller = self.state.controller_of(pod.shape)
        live = sum(each.live for each in self.state.matching(owner))
        return controller is None or live < controller.replicas

    def _lose(self, node: str, cause: DisplacementCause) -> None:
        """Stop the pods of a lost node. No kubelet confirms it, so they stay Terminating."""
        taints = self.state.nodes.records[self.state.nodes.index[node]].taints
        for pod in filter(lambda pod: pod.live, self._pods_on(node)):
            self.availability.stop(pod)
            expelled = _expelled_by(pod, taints) and not pod.shape.goes_with_node
            self.state.put("Pod", replace(pod, ready=False, terminating=expelled))
            if pod.shape.goes_with_node:
                continue
            displacement = self._note(pod, cause)
            if expelled and not comeback.replaced_once_gone(pod):
                self._replace(displacement)
            else:
                displacement.outcome = PodOutcome.NOT_REPLACED
                displacement.detail = _STUCK if expelled else _STAYS

    def _enforce_rules(self, name: str) -> None:
        node = self.state.nodes.records[self.state.nodes.index[name]]
        for pod in self._pods_on(name):
            if not pod.live or pod.shape.is_static:
                continue
            expelled = _expelled_by(pod, node.taints)
            if not pod.shape.is_daemon:
                if expelled:
                    self._evict(self._note(pod, DisplacementCause.NO_EXECUTE))
            elif expelled or not pod.shape.node_rule.selector.matches(node.labels):
                self.state.set_terminating(pod)
                key = f"{pod.namespace}/{daemon_set_name(pod)}"
                self._lost_daemons.setdefault(key, []).append(name)

    def _start_daemons(self, changed: list[str], changes: NodeChanges) -> None:
        first, nodes = self._first_nodes, self.state.nodes
        for daemon_set in self._daemon_sets:
            was_open, is_open = daemon_set.open_to(first), daemon_set.open_to(nodes)
            fit = [name for name in changed if is_open[nodes.index[name]]]
            origins = ((name, changes.models.get(name, name)) for name in fit)
            opened = [
                name
                for name, origin in origins
                if not was_open[first.index[origin]] and origin not in daemon_set.runs_on
            ]
            if not daemon_set.hides_a_rule(first):
                for name in opened:
                    pod = daemon_set.pod_for(name, self.now)
                    self.state.put("Pod", pod)
                    self._waiting[pod.key] = self._note(pod, DisplacementCause.NODE_OPENED)
            elif unsure := sorted({*opened, *changes.relabelled.intersection(fit)}):
                message = (
                    f"the DaemonSet {daemon_set.key} chooses nodes by a rule that its pods don't "
                    f"show, so whether it runs on {series(unsure)} is left as it is"
                )
                self.notices.append(Notice("DaemonSetUnknown", message))

    def _drain(self, nodes: list[str]) -> list[str]:
        """Like kubectl, ask for every eviction at once, and again for those that are refused.

        Returns the nodes whose drain never ends.
        """
        state = self.state
        pods = [it for name in nodes for it in self._pods_on(name) if not it.shape.goes_with_node]
        for pod in (pod for pod in pods if pod.finished):
            state.delete("Pod", pod.namespace, pod.name)
        if not pods:
            return []
        left = sorted((pod for pod in pods if pod.live), key=self._migrates)
        self._warn_of_flags(left)
        lift_budgets(state, nodes)
        stuck = self._note_stranded(list(filter(self._is_stranded, pods)))
        while True:
            gate, refused = BudgetGate(state, Ledger(state)), {}
            rolling: set[str] = set()
            for pod in left:
                refusal, workload = gate.refusal(pod), workload_of(state, pod)
                if why := refusal.detail if refusal else self._why_no_migration(pod):
                    refused[pod] = why
                elif workload in rolling:
                    refused[pod] = "its operator moves one pod at a time"
                elif state.current(pod):  # a migration may have preempted it
                    if comeback.moved_by_webhook(pod, state) and not self._migrates(pod):
                        rolling.add(workload)
                    gate.count_eviction(pod)
                    self._evict(self._note(pod, DisplacementCause.DRAINED))
            self.settle()
            if len(refused) == len(left):
                for pod, detail in refused.items():
                    self._note_blocked(pod, detail)
                return [*stuck, *(pod.node for pod in refused)]
            left = [pod for pod in refused if state.current(pod)]

    def _note_stranded(self, pods: list[Pod]) -> list[str]:
        """Report the pods that hang a drain since no kubelet answers, and return their nodes."""
        noted = {each.pod.key for each in self.displacements}
        self.stranded = [pod.key for pod in pods if pod.live or pod.key in noted]
        for pod in (pod for pod in pods if not (pod.live or pod.key in noted)):
            self._note_blocked(pod, _STUCK)
        if stuck := sorted({pod.node for pod in pods}):
            message = f"kubectl drain would wait for ever on {series(stuck)}: no kubelet answers"
            self.notices.append(Notice("DrainHangs", message))
        return stuck

    def _migrates(self, pod: Pod) -> bool:
        """Whether the pod is a VM that a drain migrates live."""
        order = comeback.usual_comeback(pod.shape).order
        return order is Order.BEFORE and not self._is_stranded(pod)

    def _why_no_migration(self, pod: Pod) -> str:
        """Say why a VM can't be migrated, or return "". It stays until its new pod has a node."""
        if not self._migrates(pod):
            return ""
        self.schedule()
        state, target = self.state, replacement_of(pod, self.state, self.now)
        if obstacle := comeback.comeback_of(pod, state).obstacle:
            return f"it can't be migrated: {obstacle}"
        placement = self._placer.try_place(target, state)
        if placement.feasible.any() or placement.preempts():
            return ""
        return f"it can't be migrated: {placement.profile.judge(target, state).failure_message}"

    def _warn_of_flags(self, pods: list[Pod]) -> None:
        bare = [pod.key for pod in pods if pod.shape.controller is None]
        volumes = ((pod.key, pod.shape.volumes) for pod in pods)
        with_data = [key for key, it in volumes if it.has_empty_dir or it.has_memory_dir]
        for flag, effect, concerned in (
            ("--force", "no controller", bare),
            ("--delete-emptydir-data", "an emptyDir", with_data),
        ):
            if concerned:
                pods_with = f"{count(len(concerned), 'pod')} with {effect}"
                message = f"kubectl drain needs {flag} for {pods_with}: {series(concerned)}"
                self.notices.append(Notice("DrainNeedsFlag", message))

    def _note(self, pod: Pod, cause: DisplacementCause) -> Displacement:
        self.displacements.append(Displacement(pod, workload_of(self.state, pod), cause))
        return self.displacements[-1]

    def _note_blocked(self, pod: Pod, detail: str) -> None:
        blocked = self._note(pod, DisplacementCause.DRAINED)
        blocked.outcome, blocked.detail = PodOutcome.BLOCKED, detail

    def _evict(self, displacement: Displacement) -> None:
        pod = displacement.pod
        stranded = self._is_stranded(pod)
        if not (displacement.cause is DisplacementCause.DRAINED and self._migrates(pod)):
            self.availability.stop(pod)
        self.state.set_terminating(pod)
        if not comeback.replaced_once_gone(pod):
            self._replace(displacement)
        elif stranded:
            displacement.outcome, displacement.detail = PodOutcome.NOT_REPLACED, _STUCK
        else:
            self._replaced_later.append(displacement)

    def _is_stopping(self, pod: Pod) -> bool:
        return pod.terminating and not self._is_stranded(pod)

    def _is_stranded(self, pod: Pod) -> bool:
        """Whether the pod is on an unreachable node, where it would stay Terminating."""
        nodes = self.state.nodes
        at = nodes.index.get(pod.node)
        return at is not None and not pod.finished and is_unreachable(nodes.records[at])

    def _replace(self, displacement: Displacement) -> None:
        pod = displacement.pod
        if why := comeback.why_not_replaced(pod, self.state):
            displacement.outcome, displacement.detail = PodOutcome.NOT_REPLACED, why
            comeback.settle_comeback(self.state, pod, None)
            return
        replacement = replacement_of(pod, self.state, self.now)
        # The policy must see the replacement as a real pod, so that MakeRoom can serve it.
        replacement.planned, replacement.uid = False, replacement.key
        comeback.settle_comeback(self.state, pod, replacement)
        if pod.shape.is_daemon:
            replacement.shape = pinned(replacement.shape, pod.node)
        self.state.put("Pod", replacement)
        self._waiting[replacement.key] = displacement

    def schedule(self) -> None:
        """Place every waiting pod that fits, and replace the pods that this preempts."""
        while scheduled := self._placer.run_queue(self.state):
            for pod, odds, victims in scheduled:
                self._start(pod, tuple(Places(self.state.nodes.names, *odds)))
                for victim in victims:
                    if victim.key not in self._starting:
                        self.availability.stop(victim)
                    if victim.live and not victim.shape.is_static:
                        self._replace(self._note(victim, DisplacementCause.PREEMPTED))

    def _start(self, pod: Pod, landing: tuple[Place, ...]) -> None:
        """Mark a newly bound pod as Running and Ready, as its kubelet would."""
        self._starting.add(pod.key)
        self.started.add(pod.key)
        if displacement := self._waiting.pop(pod.key, None):
            displacement.outcome, displacement.landing = PodOutcome.PLACED, landing
        if self.state.current(pod):  # a later pod of the queue may have preempted it
            status = replace(pod.status, nominated_node="", conditions=())
            pod = replace(pod, uid=pod.uid or pod.key, planned=False, status=status)
            pod = replace(pod, phase="Running", ready=True, started=self.now, condition_times=b"")
            self.state.put("Pod", pod)

    def _recount_budgets(self) -> None:
        """Update each budget's status by the Ready pods gained or lost, as its controller does."""
        for budget, ready in self._ready_at_first.items():
            gained = self._ready(budget) - ready
            spare = budget.allowed - max(0, budget.desired_healthy - budget.healthy) + gained
            allowed = max(0, spare) if gained else budget.allowed
            recounted = replace(budget, healthy=budget.healthy + gained, allowed=allowed)
            self.state.put(_BUDGET, recounted)

    def _ready(self, budget: Budget) -> int:
        pods = self.state.matching(PodMatch(budget.selector, (budget.namespace,)))
        return sum(pod.ready and pod.live for pod in pods)


def _expelled_by(pod: Pod, taints: Iterable[Taint]) -> bool:
    """Whether a NoExecute taint evicts the pod. A toleration that runs out only delays that."""
    lasting = [each for each in pod.shape.tolerations if not each.expires]
    return any(
        taint.effect == "NoExecute" and not any(each.tolerates(taint) for each in lasting)
        for taint in taints
    )
