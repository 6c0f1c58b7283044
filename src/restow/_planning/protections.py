"""The protection gate: DefaultEvictor, and the protections that Restow adds to it."""

from collections.abc import Iterator
from functools import cache

from restow._base.clock import format_duration, parse_duration
from restow._cluster.neighbours import ANY, DO_NOT_DISRUPT, SAFE_LOCAL_VOLUMES, SAFE_TO_EVICT
from restow._cluster.pod import Pod
from restow._cluster.selectors import EVERYTHING, LabelSelector, Selector
from restow._cluster.shape import NO_ANNOTATIONS, Shape
from restow._cluster.state import ClusterState
from restow._cluster.storage import Claim
from restow._cluster.wire import Owner
from restow._planning.plan import Cause, Refusal
from restow._policy.evictor import SYSTEM_CRITICAL_PRIORITY, DefaultEvictor
from restow._policy.settings import Settings
from restow._strategies.framework.view import resolve_threshold


def _optional(written: LabelSelector | None) -> Selector:
    return Selector.of(written) if written else EVERYTHING


def asks_for_eviction(shape: Shape) -> bool:
    return shape.annotations.evict is not None and shape.annotations.evict.lower() != "false"


class Protections:
    """Says why one profile must not evict a pod."""

    def __init__(self, state: ClusterState, evictor: DefaultEvictor, settings: Settings) -> None:
        self._state, self._evictor, self._settings = state, evictor, settings
        self._enabled = evictor.protections()
        self._labels = _optional(evictor.label_selector)
        self._namespace_labels = _optional(evictor.namespace_label_selector)
        self._threshold = resolve_threshold(state, evictor.priority_threshold)
        self._in_protected_namespace = cache(settings.protects)
        self._by_shape: dict[Shape, str | None] = {}

    def reason(self, pod: Pod, now: float) -> str | None:
        shape = pod.shape
        if shape not in self._by_shape:
            self._by_shape[shape] = self._despite_evict_annotation(shape) or (
                None if asks_for_eviction(shape) else next(self._of_shape(shape), None)
            )
        if reason := self._by_shape[shape]:
            return reason
        return None if asks_for_eviction(shape) else next(self._of_pod(pod, now), None)

    def too_few_replicas(self, pod: Pod) -> Refusal | None:
        least, owners = self._evictor.min_replicas, pod.shape.owners
        if least < 2 or len(owners) != 1 or asks_for_eviction(pod.shape):
            return None
        landed, in_flight = self._live_replicas(owners[0], least)
        if landed >= least:
            return None
        reason = f"its {owners[0].kind} has fewer live replicas than minReplicas, {least}"
        return Refusal(Cause.PROTECTED, reason, waits=landed + in_flight >= least)

    def _live_replicas(self, owner: Owner, enough: int) -> tuple[int, int]:
        """Count the owner's live pods, up to `enough`, and apart from them those still to start."""
        landed = in_flight = 0
        for pod in self._state.matching(owner):
            if pod.live and pod.planned and not pod.ready:
                in_flight += 1
            elif pod.live and (landed := landed + 1) >= enough:
                break
        return landed, in_flight

    def _despite_evict_annotation(self, shape: Shape) -> str | None:
        """Return a protection that the evict annotation doesn't lift, if the pod has one."""
        if shape.is_static:
            return "it is a static pod"
        if shape.annotations.evict is not None and not asks_for_eviction(shape):
            return 'it is annotated evict: "false"'
        if self._namespace_labels.requirements and "Namespace" in self._state.unread:
            return "namespaceLabelSelector is set, and namespaces were not read"
        if not self._namespace_labels.matches(self._state.namespace_labels(shape.namespace)):
            return "its namespace doesn't match namespaceLabelSelector"
        return None

    def _of_shape(self, shape: Shape) -> Iterator[str]:
        enabled, notes = self._enabled, shape.annotations
        if shape.is_daemon and "DaemonSetPods" in enabled:
            yield "it belongs to a DaemonSet"
        yield from self._by_priority(shape)
        if self._evictor.no_eviction_policy == "Mandatory" and notes.prefer_no_eviction is not None:
            yield "it is annotated prefer-no-eviction, and noEvictionPolicy is Mandatory"
        if not self._labels.matches(shape.labels):
            yield "it doesn't match DefaultEvictor's labelSelector"
        yield from self._by_storage(shape)
        if "PodsWithoutPDB" in enabled and not self._state.budgets_of(shape):
            yield "it has no disruption budget, and PodsWithoutPDB is on"
        if "PodsWithResourceClaims" in enabled and shape.claims_devices:
            yield "it has a resource claim, and PodsWithResourceClaims is on"

    def _by_priority(self, shape: Shape) -> Iterator[str]:
        notes, priority = shape.annotations, shape.priority
        annotated = notes.critical is not None or notes.critical_misspelt is not None
        critical = annotated or (priority or 0) >= SYSTEM_CRITICAL_PRIORITY
        if critical and "SystemCriticalPods" in self._enabled:
            yield "it is system-critical"
        if priority is not None and self._threshold is not None and priority >= self._threshold:
            yield f"its priority, {priority}, reaches priorityThreshold, {self._threshold}"

    def _by_storage(self, shape: Shape) -> Iterator[str]:
        local, notes = shape.volumes.local, shape.annotations
        if self._settings.honor_autoscaler_annotations:
            safe = [name.strip() for name in (notes.get(SAFE_LOCAL_VOLUMES) or "").split(",")]
            all_safe = notes.get(SAFE_TO_EVICT) == "true"
            local = () if all_safe else tuple(name for name in local if name not in safe)
        if local and "PodsWithLocalStorage" in self._enabled:
            yield f"it would lose its local volume {local[0]}"
        classes = self._evictor.protected_storage_classes()
        for name in shape.volumes.claims if "PodsWithPVC" in self._enabled else ():
            claim = self._state.get("PersistentVolumeClaim", Claim, name.namespace, name.name)
            storage_class = claim.demand.storage_class if claim else None
            if not classes or not storage_class or storage_class in classes:
                yield f"it has the claim {name.name}, and PodsWithPVC is on"

    def _of_pod(self, pod: Pod, now: float) -> Iterator[str]:
        if not pod.finished and self._in_protected_namespace(pod.namespace):
            yield f"{pod.namespace} is one of protectedNamespaces"
        if not pod.shape.owners and (pod.phase != "Failed" or "FailedBarePods" in self._enabled):
            yield "it has no owner to recreate it"
        running_for = None if pod.started is None else now - pod.started
        least = self._evictor.min_pod_age
        if least is not None and (running_for is None or running_for < least):
            yield f"it has run for less than minPodAge, {format_duration(least)}"
        notes, honors = pod.shape.annotations, self._settings.honor_autoscaler_annotations
        if honors and notes != NO_ANNOTATIONS and not pod.finished:
            for mark in ANY.never_evicted:
                if mark.accepts(value := notes.get(mark.key)):
                    yield f"it is annotated {mark.key.rpartition('/')[2]}: {value}"
            until = notes.get(DO_NOT_DISRUPT)
            if until is not None and is_undisturbed(until, running_for):
                yield "it is annotated do-not-disrupt"


def is_undisturbed(value: str, running_for: float | None) -> bool:
    """Whether `do-not-disrupt` protects the pod. It is `true`, or a time from the pod's start."""
    try:
        return parse_duration(value) > (running_for or 0)
    except ValueError:
        return value.lower() != "false"
