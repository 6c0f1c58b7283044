"""Whether the API server would create a pod, by its priority class, LimitRanges and quotas."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from msgspec.structs import replace

from restow._cluster.placement import PodMatch
from restow._cluster.pod import Pod
from restow._cluster.quantity import CPU, MEMORY, PODS, STORAGE
from restow._cluster.quotas import Bounds, LimitRange, Quota, Scope
from restow._cluster.records import SYSTEM_PRIORITIES, PriorityClass, Unreadable
from restow._cluster.requests import Needs, footprint
from restow._cluster.selectors import EVERYTHING
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState
from restow._cluster.storage import Claim, Demand
from restow._cluster.values import FrozenMap
from restow._scheduler_model.devices.demand import quota_charge
from restow._scheduler_model.volumes.claims import CLAIM, mounts

_QUOTA = "ResourceQuota"


def with_defaults(shape: Shape, state: ClusterState) -> Shape:
    """Add the default requests and limits that today's LimitRanges would give a new pod."""
    ranges = state.in_namespace("LimitRange", LimitRange, shape.namespace)
    return _with_defaults(shape, tuple(ranges)) if ranges else shape


def may_be_refused(shape: Shape, state: ClusterState) -> bool:
    """Whether the pod's namespace or priority class gives admission any reason to check it."""
    has_rules = state.holds(_QUOTA, shape.namespace) or state.holds("LimitRange", shape.namespace)
    return has_rules or _lacks_its_class(shape, state)


def why_refused(old: Shape | None, new: Shape, state: ClusterState) -> str | None:
    """Say why admission would refuse the new pod, even once the old one, if any, is gone."""
    if _lacks_its_class(new, state) and "PriorityClass" not in state.unread:
        return f"its priority class {new.priority_class} is gone"
    for kind in (_QUOTA, "LimitRange"):
        for it in state.in_namespace(kind, Unreadable, new.namespace):
            return f"the quota or LimitRange {it.name} can't be understood, and may refuse it"
    for each in state.in_namespace("LimitRange", LimitRange, new.namespace):
        if fault := _out_of_range(new, each):
            return f"the LimitRange {each.name} refuses it: {fault}"
    for quota in _quotas_of(new, state):
        if lacking := _missing_request_or_limit(new, frozenset(quota.hard)):
            return f"the quota {quota.name} demands that each container state {lacking}"
        freed = _charge(old, state) if old and _covers(quota, old) else {}
        for name, amount in _charge(new, state).items():
            used = quota.used.get(name, 0) - freed.get(name, 0)
            if name in quota.hard and used + amount > quota.hard[name]:
                return f"the quota {quota.name} is overdrawn for {name}"
    return None


def full_quota(shape: Shape, state: ClusterState) -> Quota | None:
    """Find a quota that has no room for this pod beside those that run or are terminating."""
    for quota in _quotas_of(shape, state):
        for name, amount in _charge(shape, state).items():
            used = quota.used.get(name, 0) + quota.arriving.get(name, 0)
            if name in quota.hard and used + amount > quota.hard[name]:
                return quota
    return None


def fits_quotas_eventually(shape: Shape, state: ClusterState) -> bool:
    """Whether the quotas would admit this pod, once those that are terminating have gone."""
    cohorts = list(state.cohorts.find(PodMatch(EVERYTHING, (shape.namespace,))))
    for quota in _quotas_of(shape, state):
        used = FrozenMap(_charge(shape, state))
        for cohort in (each for each in cohorts if _covers(quota, each.shape)):
            used = _plus(used, _charge(cohort.shape, state), sum(pod.live for pod in cohort.pods))
        if any(used[name] > quota.hard[name] for name in quota.hard.keys() & _charge(shape, state)):
            return False
    return True


def reserve_quotas(state: ClusterState, new: Shape) -> None:
    """Charge a booked replacement to its quotas, while the old pod still counts too."""
    for quota in _quotas_of(new, state):
        state.put(_QUOTA, replace(quota, arriving=_plus(quota.arriving, _charge(new, state), 1)))


def with_usage(quota: Quota, state: ClusterState) -> Quota:
    """Return a newly applied quota with `used` set from the pods and claims of its namespace."""
    used: FrozenMap[int] = FrozenMap()
    for cohort in state.cohorts.find(PodMatch(EVERYTHING, (quota.namespace,))):
        if _covers(quota, cohort.shape):
            pods = sum(not pod.finished for pod in cohort.pods)
            used = _plus(used, _charge(cohort.shape, state), pods)
    claims = () if quota.scopes else state.in_namespace(CLAIM, Claim, quota.namespace)
    stored = _thousandths(_storage_charge(claim.demand for claim in claims))
    # The claims of ephemeral volumes are in both sums, so the larger one counts.
    return replace(quota, used=FrozenMap(Counter(used) | Counter(stored)))


def recount_quotas(state: ClusterState, old: Shape | None, new: Shape | None) -> None:
    """Update what the quotas have used, as the quota controller does once a move has ended."""
    for shape, sign in [(it, sign) for it, sign in ((old, -1), (new, 1)) if it]:
        for quota in _quotas_of(shape, state):
            used = _plus(quota.used, _charge(shape, state), sign)
            state.put(_QUOTA, replace(quota, used=used, arriving=FrozenMap()))


def _lacks_its_class(shape: Shape, state: ClusterState) -> bool:
    """Whether the state has no record of the pod's priority class, which may not have been read."""
    name = shape.priority_class
    if not name or name in SYSTEM_PRIORITIES:
        return False
    return state.get("PriorityClass", PriorityClass, "", name) is None


def _plus(amounts: Mapping[str, int], charge: Mapping[str, int], times: int) -> FrozenMap[int]:
    total = Counter(amounts)
    total.update({name: times * amount for name, amount in charge.items()})
    return FrozenMap(total)


def _quotas_of(shape: Shape, state: ClusterState) -> list[Quota]:
    return [it for it in state.in_namespace(_QUOTA, Quota, shape.namespace) if _covers(it, shape)]


def _covers(quota: Quota, shape: Shape) -> bool:
    return all(_in_scope(shape, scope) for scope in quota.scopes)


def _in_scope(shape: Shape, scope: Scope) -> bool:
    match scope.scope_name:
        case "Terminating" | "NotTerminating":
            return shape.has_deadline == (scope.scope_name == "Terminating")
        case "BestEffort" | "NotBestEffort":
            best_effort = _pod_charge(shape).keys().isdisjoint((CPU, MEMORY))
            return best_effort == (scope.scope_name == "BestEffort")
        case "PriorityClass":
            name = shape.priority_class
            among = bool(name) if "Exist" in scope.operator else name in (scope.values or ())
            return among == (scope.operator in ("In", "Exists"))
        case "CrossNamespacePodAffinity":
            own = (shape.namespace,)
            matches = (term.pods for term in shape.terms)
            return any(it.namespace_selector is not None or it.namespaces != own for it in matches)
    return False


def _thousandths(amounts: Mapping[str, int]) -> dict[str, int]:
    return {name: it if name == CPU else it * 1000 for name, it in amounts.items() if it}


def _charge(shape: Shape, state: ClusterState) -> dict[str, int]:
    """Return what a pod and the claims that are made for it use of a quota, in thousandths."""
    charge = _pod_charge(shape)
    if shape.volumes.ephemeral:
        charge = charge | _thousandths(_ephemeral_charge(shape, state))
    return charge | _thousandths(quota_charge(shape, state)) if shape.device_claims else charge


def _ephemeral_charge(shape: Shape, state: ClusterState) -> Counter[str]:
    """Return what the claims of a new pod's generic ephemeral volumes use of a quota."""
    pod = Pod(name="", uid="", shape=shape, footprint=shape.footprint, planned=True)
    return _storage_charge(
        it.claim.demand for it in mounts(pod, state) if it.ephemeral and it.claim
    )


def _storage_charge(demands: Iterable[Demand]) -> Counter[str]:
    charge: Counter[str] = Counter()
    for demand in demands:
        charge["count/persistentvolumeclaims"] += 1
        for prefix in ("", f"{demand.storage_class}.storageclass.storage.k8s.io/"):
            charge[f"{prefix}persistentvolumeclaims"] += 1
            charge[f"{prefix}requests.storage"] += demand.size_bytes
    return charge


@lru_cache(maxsize=256)
def _pod_charge(shape: Shape) -> dict[str, int]:
    """Return what one pod uses, under each name that a quota may have for the resource."""
    requests, limits = _thousandths(shape.requests), _thousandths(shape.footprint.limits)
    return {
        "count/pods": requests[PODS],
        **requests,
        **{f"requests.{name}": amount for name, amount in requests.items()},
        **{f"limits.{name}": limits[name] for name in (CPU, MEMORY, STORAGE) if name in limits},
    }


@lru_cache(maxsize=256)
def _missing_request_or_limit(shape: Shape, tracked: frozenset[str]) -> str | None:
    if shape.pod_needs.requests or shape.pod_needs.limits:
        return None
    for name in sorted(tracked):
        side, _, resource = name.rpartition(".")
        for needs in (each.needs for each in shape.containers if resource in (CPU, MEMORY)):
            if resource not in (needs.limits if side == "limits" else needs.requests):
                return name
    return None


@lru_cache(maxsize=256)
def _with_defaults(shape: Shape, ranges: tuple[LimitRange, ...]) -> Shape:
    requests: dict[str, int] = {}
    limits: dict[str, int] = {}
    for bounds in (bounds for each in reversed(ranges) for bounds in each.bounds):
        requests |= bounds.default_requests
        limits |= bounds.default_limits
    needs = tuple(
        Needs(own.role, FrozenMap(requests | own.requests), FrozenMap(limits | own.limits))
        for own in (each.needs for each in shape.containers)
    )
    containers = (replace(it, needs=to) for it, to in zip(shape.containers, needs, strict=True))
    return replace(shape, containers=tuple(containers), footprint=footprint(needs, shape.pod_needs))


@lru_cache(maxsize=256)
def _out_of_range(shape: Shape, limit_range: LimitRange) -> str | None:
    each = [
        (f"the container {it.name}", it.needs.requests, it.needs.limits) for it in shape.containers
    ]
    whole = ("the pod", _thousandths(shape.requests), _thousandths(shape.footprint.limits))
    faults = (
        f"{who} {fault}"
        for bounds in limit_range.bounds
        for who, requests, limits in (each if bounds.type == "Container" else [whole])
        for fault in _faults(bounds, requests, limits)
    )
    return next(faults, None)


def _faults(
    bounds: Bounds, requests: Mapping[str, int], limits: Mapping[str, int]
) -> Iterator[str]:
    for name, least in bounds.min.items():
        if requests.get(name, -1) < least:
            yield f"asks for less {name} than its min"
    for name, most in bounds.max.items():
        if name not in limits:
            yield f"has no {name} limit"
        elif max(limits[name], requests.get(name, 0)) > most:
            yield f"asks for more {name} than its max"
    for name, ratio in bounds.max_ratio.items():
        if not limits.get(name) or limits[name] * 1000 > ratio * requests.get(name, 0):
            yield f"breaks its maxLimitRequestRatio for {name}"
    for name in bounds.default_limits:
        if requests.get(name, 0) > limits[name]:
            yield f"requests more {name} than its default limit"
