"""Whether a pod's replacement starts before the pod is evicted, and if not, why."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from restow._cluster import neighbours
from restow._cluster.controller import Controller
from restow._cluster.kinds import KINDS
from restow._cluster.pod import Pod
from restow._cluster.records import (
    Budget,
    DaemonSet,
    NetworkPolicy,
    PodAutoscaler,
    Service,
    Unreadable,
)
from restow._cluster.rollout import Rollout
from restow._cluster.selectors import Selector, SelectorIndex
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState, Unread
from restow._cluster.storage import Claim
from restow._planning.landing.admission import fits_quotas_eventually, full_quota
from restow._planning.landing.replacement import next_shape
from restow._planning.memory import Ledger, Memory
from restow._planning.plan import Cause, How, Move, Notice, Refusal
from restow._planning.workloads import Workload, workload_key
from restow._policy.settings import Settings
from restow._stored.config_map import journal_of
from restow._stored.release import (
    HASH_LABELS,
    NO_RIGHT_TO_PATCH,
    hash_label,
    manager_of,
    released_labels,
    released_pods,
    surplus_pods,
)

SETTING = "startFirst"
_EVERYWHERE = "*"
_MAY_FORBID = ("NetworkPolicy", "HorizontalPodAutoscaler")
_RECENT_SECONDS = 600  # for this long, a move's old pod may still be charged to a quota
_OVERRIDE = 'restow/start-first: "true" overrides that'


class Choice(NamedTuple):
    """Says whether a pod's replacement starts before the pod is evicted, or why it can't."""

    first: bool = False
    declined: str = ""  # why it is evicted instead, if starting first would have helped
    setting: str = ""
    wait: str = ""  # why it can't start first just yet

    def explain(self, refusal: Refusal) -> Refusal:
        """Add to the refusal of an eviction why the pod can't start first instead."""
        if not self.declined:
            return refusal
        detail = f"{refusal.detail}; {self.declined}"
        return refusal._replace(detail=detail, setting=self.setting or refusal.setting)


_EVICT, _FIRST = Choice(), Choice(first=True)
_OFF = Choice(declined=f"{SETTING}: WhenNeeded would start its replacement first", setting=SETTING)


def declined(reason: str) -> Choice:
    return Choice(declined=f"it can't start first: {reason}")


def refused_notice(why: str) -> Notice:
    message = f"pods can't start first, so the ordinary gates apply: {why}"
    return Notice("StartFirstRefused", message)


def start_first_assumptions(state: ClusterState, moves: Iterable[Move]) -> Iterator[str]:
    """Yield what starting first assumes about the kinds of object that a snapshot lacks."""
    absent = " or ".join(KINDS[kind].plural for kind in _MAY_FORBID if kind in state.unread)
    if absent and any(move.how is How.START_FIRST for move in moves):
        yield f"no {absent} keep a pod from starting first (none were read)"


class StartFirstGate:
    def __init__(
        self, state: ClusterState, settings: Settings, now: float, memory: Memory, in_flight: Ledger
    ) -> None:
        self._state, self._mode = state, settings.start_first
        self._memory, self._in_flight = memory, in_flight
        mid_move = (*released_pods(state), *surplus_pods(state))
        self._busy = {workload_key(state, pod.shape) for pod in mid_move}
        since = now - _RECENT_SECONDS
        recent = (it for it in journal_of(state).moves if it.in_flight or it.ended_at > since)
        self._recent_namespaces = {each.pod.namespace for each in recent}
        self._by_shape: dict[Shape, str | None] = {}

    def choose(self, pod: Pod, workload: Workload | None, eviction: Refusal | None) -> Choice:
        """Decide whether to start first. `eviction` is what forbids a plain eviction."""
        if workload is None or not pod.ready:
            return _EVICT
        last = workload.ready - self._in_flight[workload.key] <= 1
        if not (self._mode == "Always" or last or (eviction and not eviction.waits)):
            return _EVICT
        reason, shape = self._obstacle(pod, workload), next_shape(pod, self._state)
        if not reason and (quota := full_quota(shape, self._state)):
            reason = f"the quota {quota.name} has no room for one more pod"
            # If Restow's own moves fill the quota, the room will come back, so wait for it.
            moved = self._memory.spent["namespace", pod.namespace]
            ours = moved or pod.namespace in self._recent_namespaces
            if ours and self._mode != "Never" and fits_quotas_eventually(shape, self._state):
                return Choice(first=True, wait=f"{reason} until other moves have ended")
        if self._mode == "Never":
            return _EVICT if reason else _OFF
        return declined(reason) if reason else _FIRST

    def turn_refusal(self, workload: Workload, choice: Choice) -> Refusal | None:
        """Let a pod that starts first be its workload's only move, so its replacement is known."""
        key = workload.key
        if key in self._busy or self._in_flight[SETTING, key]:
            return Refusal(Cause.PACE, f"{workload.name} is starting a pod first", waits=True)
        if choice.first and self._in_flight[key]:
            return Refusal(Cause.PACE, f"another pod of {workload.name} is moving", waits=True)
        return Refusal(Cause.NO_ROOM, choice.wait, waits=True) if choice.wait else None

    def count_move(self, workload: Workload) -> None:
        self._in_flight.add((SETTING, workload.key))

    def _obstacle(self, pod: Pod, workload: Workload) -> str | None:
        shape, barred = pod.shape, self._memory.no_release
        if shape.namespace in self._state.unpatchable and hash_label(shape.labels) in shape.labels:
            if self._mode != "Never":
                self._memory.notices[refused_notice(NO_RIGHT_TO_PATCH)] = None
            return NO_RIGHT_TO_PATCH
        if shape not in self._by_shape:
            self._by_shape[shape] = next(self._shape_obstacles(shape), None)
        if reason := self._by_shape[shape]:
            return reason
        if workload.rolling:
            return f"{workload.name} is in mid-rollout"
        refused = barred.get(shape.namespace) or barred.get(workload.key)
        return refused or self._budget_obstacle(shape)

    def _budget_obstacle(self, shape: Shape) -> str | None:
        budgets = self._state.budgets_of(shape)
        if len(budgets) > 1:
            return "it could not be evicted afterwards either"
        for budget in budgets:
            if budget.means_never and not _forces_start_first(shape):
                return f"the budget {budget.name} means never ({_OVERRIDE})"
            if budget.stale or (budget.allowed <= 0 and budget.healthy != budget.desired_healthy):
                return f"one more pod would not satisfy the budget {budget.name}"
        return None

    def _shape_obstacles(self, shape: Shape) -> Iterator[str]:
        """Yield the reasons for which no pod of this shape can start first in this cycle."""
        state = self._state
        if (shape.annotations.start_first or "").lower() == "false":
            yield 'it is annotated restow/start-first: "false"'
        if shape.has(neighbours.ANY.migrated):
            yield "a webhook moves it"
        kind = (workload_key(state, shape) or "//").split("/")[1]
        if kind not in ("Deployment", "Rollout"):
            yield "it doesn't belong to a Deployment or an Argo Rollout"
        replica_set = state.controller_of(shape) if shape.controller else None
        top = replica_set and manager_of(state, replica_set)
        if not (replica_set and top):
            yield f"its {kind} was not read"
            return
        if top.terminating or replica_set.terminating:
            yield f"its {kind} is being deleted"
        yield from _surge_obstacles(top)
        labels, removed = released_labels(shape), hash_label(shape.labels)
        if replica_set.selector.matches(labels):
            yield f"its ReplicaSet doesn't select on {removed}"
        yield from self._volume_obstacles(shape)
        for scope in (shape.namespace, _EVERYWHERE):
            before, after = (
                set(self._hash_selectors.selecting(scope, it)) for it in (shape.labels, labels)
            )
            for name in sorted(name for name, _, _ in before ^ after):
                yield f"the {name} selects on {removed}"
        for name, _ in sorted(self._adopters.selecting(shape.namespace, labels)):
            yield f"the {name} would adopt it"
        scaler = self._surge_sensitive_hpas.get((shape.namespace, f"{kind}/{top.name}"))
        if scaler and not _forces_start_first(shape):
            yield (
                f"the HPA {scaler.name} scales on {scaler.surge_metric}, "
                f"and would count both pods ({_OVERRIDE})"
            )
        yield from self._unreadable_objects

    def _volume_obstacles(self, shape: Shape) -> Iterator[str]:
        for name in shape.volumes.claims:
            claim = self._state.get("PersistentVolumeClaim", Claim, name.namespace, name.name)
            if claim is None:
                yield f"its claim {name.name} was not read"
                continue
            modes = claim.demand.access_modes
            if "ReadWriteMany" not in modes and modes != ("ReadOnlyMany",):
                yield f"its claim {name.name} can't be attached twice"
        for disk in shape.volumes.disks:
            if not disk.read_only or disk.kind == "awsElasticBlockStore":
                yield f"its {disk.kind} volume can't be attached twice"

    @cached_property
    def _unreadable_objects(self) -> list[str]:
        """List why objects that might forbid starting first can't be read."""
        state, kinds = self._state, (*_MAY_FORBID, "Service")
        forbidden = (kind for kind in kinds if state.unread.get(kind) is Unread.FORBIDDEN)
        return [f"the role can't list {KINDS[kind].plural}" for kind in forbidden] + sorted(
            f"the {kind} {it.namespace}/{it.name} can't be understood"
            for kind in kinds
            for it in state.all(kind, Unreadable)
        )

    @cached_property
    def _hash_selectors(self) -> SelectorIndex[tuple[str, str, Selector]]:
        index: SelectorIndex[tuple[str, str, Selector]] = SelectorIndex()
        for name, scope, selector in self._selectors():
            if _selects_on_hash(selector):
                index.add((name, scope, selector), scope, selector)
        return index

    def _selectors(self) -> Iterator[tuple[str, str, Selector]]:
        state = self._state
        for service in state.all("Service", Service):
            yield f"Service {service.name}", service.namespace, service.selector
        for budget in state.all("PodDisruptionBudget", Budget):
            yield f"budget {budget.name}", budget.namespace, budget.selector
        for policy in state.all("NetworkPolicy", NetworkPolicy):
            name = f"network policy {policy.namespace}/{policy.name}"
            yield from ((name, policy.namespace, each) for each in policy.same_namespace)
            yield from ((name, _EVERYWHERE, each) for each in policy.any_namespace)

    @cached_property
    def _adopters(self) -> SelectorIndex[tuple[str, str]]:
        """Index the controllers that would adopt a released pod, because they select it."""
        index: SelectorIndex[tuple[str, str]] = SelectorIndex()
        adopters: dict[str, Iterator[Controller | DaemonSet]] = {
            "ReplicaSet": self._state.all("ReplicaSet", Controller),
            "ReplicationController": self._state.all("ReplicationController", Controller),
            "DaemonSet": self._state.all("DaemonSet", DaemonSet),
        }
        for kind, records in adopters.items():
            for each in (it for it in records if not _selects_on_hash(it.selector)):
                index.add((f"{kind} {each.name}", each.namespace), each.namespace, each.selector)
        return index

    @cached_property
    def _surge_sensitive_hpas(self) -> dict[tuple[str, str], PodAutoscaler]:
        scalers = self._state.all("HorizontalPodAutoscaler", PodAutoscaler)
        return {(each.namespace, each.target): each for each in scalers if each.surge_metric}


def _surge_obstacles(top: Controller | Rollout) -> Iterator[str]:
    if isinstance(top, Rollout):
        if top.obstacle:
            yield f"its Rollout {top.obstacle}"
    elif top.no_surge:
        how = "strategy is Recreate" if top.no_surge == "Recreate" else "maxSurge is 0"
        yield f"its Deployment's {how}"


def _forces_start_first(shape: Shape) -> bool:
    return (shape.annotations.start_first or "").lower() == "true"


def _selects_on_hash(selector: Selector) -> bool:
    return any(each.key in HASH_LABELS for each in selector.requirements)
