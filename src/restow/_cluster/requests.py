"""What a pod asks of a node, by kube-scheduler's formula."""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from functools import lru_cache

from restow._cluster.quantity import CPU, MEMORY, PODS, to_amounts
from restow._cluster.values import Resources, Value
from restow._cluster.versions import DEFAULT_VERSION, Since, Version

# In thousandths: what the scheduler assumes, for scoring, of a container that asks for nothing.
_ASSUMED = {CPU: 100, MEMORY: 200 * 2**20 * 1000}


class Role(Enum):
    APP = "app"
    SIDECAR = "sidecar"
    INIT = "init"


class Needs(Value, frozen=True):
    """One container's requests and limits, in thousandths."""

    role: Role
    requests: Resources
    limits: Resources


class PodNeeds(Value, frozen=True):
    """Pod-level requests and limits, and the runtime's overhead, in thousandths."""

    requests: Resources
    limits: Resources
    overhead: Resources


class Granted(Value, frozen=True):
    """What a kubelet reports of a container or a whole pod. It lags the spec during a resize."""

    allocated: Resources
    actuated: Resources | None  # None until it has started


class Resize(Value, frozen=True):
    containers: tuple[Granted, ...]
    pod: Granted
    infeasible: bool  # the kubelet will never grant what the spec asks


class Footprint(Value, frozen=True):
    """Holds what a pod takes of a node: cpu in millicores, the rest in units, and 1 of `pods`."""

    requests: Resources
    limits: Resources
    # Both of these have the assumed cpu and memory filled in, for NodeResourcesFit's score.
    scored_when_placed: Resources
    scored_when_incoming: Resources  # it ignores pod-level requests
    # This is kept only if scheduler versions differ on the pod, as the version may be read later.
    inputs: tuple[tuple[Needs, ...], PodNeeds, Resize | None] | None = None

    def under(self, version: Version) -> "Footprint":
        """Return the footprint as that version of the scheduler counts it."""
        return footprint(*self.inputs, version) if self.inputs else self


@lru_cache(maxsize=1024)
def footprint(
    containers: tuple[Needs, ...],
    pod: PodNeeds,
    resize: Resize | None = None,
    version: Version = DEFAULT_VERSION,
) -> Footprint:
    """Add up a pod's needs. Init containers and sidecars must come in their declared order."""
    counted = resize if version >= Since.RESIZE else None
    pod_level = _pod_level_requests(pod, counted, version)
    requests = _total(containers, {}, counted, version) | pod_level
    placed = incoming = _total(containers, _ASSUMED, counted, version)
    if pod_level:
        missing = {name: millis for name, millis in _ASSUMED.items() if name not in requests}
        placed = _total(containers, missing, counted, version) | pod_level
    elif version < Since.SIDECARS_SCORED:
        placed = _without_sidecars(containers)
    limits = _aggregate(containers, [each.limits for each in containers])
    limits |= _at_pod_level(pod.limits)
    limited_overhead = {name: millis for name, millis in pod.overhead.items() if limits.get(name)}
    varies = resize or any(each.role is Role.SIDECAR for each in containers)
    return Footprint(
        requests=to_amounts(_plus(requests, pod.overhead) | {PODS: 1000}),
        limits=to_amounts(_plus(limits, limited_overhead)),
        scored_when_placed=to_amounts(_plus(placed, pod.overhead)),
        scored_when_incoming=to_amounts(_plus(incoming, pod.overhead)),
        inputs=(containers, pod, resize) if varies else None,
    )


def _pod_level_requests(pod: PodNeeds, resize: Resize | None, version: Version) -> dict[str, int]:
    asked = _at_pod_level(pod.requests)
    if not asked or not resize or resize.pod.actuated is None or version < Since.POD_LEVEL_RESIZE:
        return asked
    held = _held(asked, resize.pod, infeasible=resize.infeasible)
    if version >= Since.RESIZE_BY_SUMS:
        return _at_pod_level(held)
    return {name: held.get(name, 0) for name in asked}


def _total(
    containers: Sequence[Needs], assumed: dict[str, int], resize: Resize | None, version: Version
) -> dict[str, int]:
    """Add up the containers' requests, with `assumed` for any request that one leaves out."""

    def add_up(amounts: Iterable[Mapping[str, int]]) -> dict[str, int]:
        return _aggregate(containers, [{**assumed, **each} for each in amounts])

    if resize is None:
        return add_up(each.requests for each in containers)
    pairs, infeasible = list(zip(containers, resize.containers, strict=True)), resize.infeasible
    if version < Since.RESIZE_BY_SUMS:
        return add_up(
            each.requests
            if granted.actuated is None or each.role is Role.INIT
            else _held(each.requests, granted, infeasible=infeasible)
            for each, granted in pairs
        )
    asked = {} if infeasible else add_up(each.requests for each in containers)
    if resize.pod.allocated and resize.pod.actuated:
        return largest(asked, resize.pod.allocated, resize.pod.actuated)
    allocated: list[Mapping[str, int]] = [
        it.allocated or ({} if infeasible else each.requests) for each, it in pairs
    ]
    actuated = (it.actuated or each for each, it in zip(allocated, resize.containers, strict=True))
    return largest(asked, add_up(allocated), add_up(actuated))


def _held(asked: Mapping[str, int], granted: Granted, *, infeasible: bool) -> dict[str, int]:
    return largest({} if infeasible else asked, granted.allocated, granted.actuated or {})


def _without_sidecars(containers: Sequence[Needs]) -> dict[str, int]:
    """Score requests as before 1.32, when sidecars counted only towards the init phase's peak."""
    apps: dict[str, int] = {}
    sidecars: dict[str, int] = {}
    peak: dict[str, int] = {}
    for container in containers:
        if container.role is Role.APP:
            apps = _plus(apps, _ASSUMED | container.requests)
            continue
        running = _plus(sidecars, container.requests)
        peak = largest(peak, _ASSUMED | running)
        if container.role is Role.SIDECAR:
            sidecars = running
    return largest(apps, peak)


def largest(*resources: Mapping[str, int]) -> dict[str, int]:
    names = {name: None for each in resources for name in each}
    return {name: max(each.get(name, 0) for each in resources) for name in names}


def _plus(first: Mapping[str, int], second: Mapping[str, int]) -> dict[str, int]:
    return {**first, **{name: first.get(name, 0) + millis for name, millis in second.items()}}


def _at_pod_level(resources: Mapping[str, int]) -> dict[str, int]:
    names = (name for name in resources if name in (CPU, MEMORY) or name.startswith("hugepages-"))
    return {name: resources[name] for name in names}


def _aggregate(containers: Sequence[Needs], amounts: Sequence[Mapping[str, int]]) -> dict[str, int]:
    apps: dict[str, int] = {}
    sidecars: dict[str, int] = {}
    init_peak: dict[str, int] = {}
    for container, amount in zip(containers, amounts, strict=True):
        if container.role is Role.APP:
            apps = _plus(apps, amount)
        elif container.role is Role.SIDECAR:
            sidecars = _plus(sidecars, amount)
        else:
            init_peak = largest(init_peak, _plus(sidecars, amount))
    return largest(_plus(apps, sidecars), init_peak)
