"""What a pod asks of a node, by kube-scheduler's formula."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from functools import lru_cache

from restow._cluster.quantity import CPU, MEMORY, PODS, to_amounts
from restow._cluster.values import Resources, Value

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


class Footprint(Value, frozen=True):
    """Amounts in millicores and whole units. `requests` counts the pod itself under `pods`."""

    requests: Resources
    limits: Resources
    # Both of these have the assumed cpu and memory filled in, for NodeResourcesFit's score.
    scored_when_placed: Resources
    scored_when_incoming: Resources  # it ignores pod-level requests


@lru_cache(maxsize=1024)
def footprint(containers: tuple[Needs, ...], pod: PodNeeds) -> Footprint:
    """Init containers and sidecars come in their declared order."""
    pod_level = _at_pod_level(pod.requests)
    requests = _aggregate(containers, lambda each: each.requests) | pod_level
    incoming = _aggregate(containers, lambda each: _ASSUMED | each.requests)
    placed = incoming
    if pod_level:
        missing = {name: millis for name, millis in _ASSUMED.items() if name not in requests}
        placed = _aggregate(containers, lambda each: missing | each.requests) | pod_level
    limits = _aggregate(containers, lambda each: each.limits) | _at_pod_level(pod.limits)
    limited_overhead = {name: millis for name, millis in pod.overhead.items() if limits.get(name)}
    return Footprint(
        requests=to_amounts(_plus(requests, pod.overhead) | {PODS: 1000}),
        limits=to_amounts(_plus(limits, limited_overhead)),
        scored_when_placed=to_amounts(_plus(placed, pod.overhead)),
        scored_when_incoming=to_amounts(_plus(incoming, pod.overhead)),
    )


def largest(*resources: Mapping[str, int]) -> dict[str, int]:
    names = {name: None for each in resources for name in each}
    return {name: max(each.get(name, 0) for each in resources) for name in names}


def _plus(first: Mapping[str, int], second: Mapping[str, int]) -> dict[str, int]:
    return {**first, **{name: first.get(name, 0) + millis for name, millis in second.items()}}


def _at_pod_level(resources: Resources) -> dict[str, int]:
    return {
        name: millis
        for name, millis in resources.items()
        if name in (CPU, MEMORY) or name.startswith("hugepages-")
    }


def _aggregate(
    containers: Sequence[Needs], amounts: Callable[[Needs], Mapping[str, int]]
) -> dict[str, int]:
    apps: dict[str, int] = {}
    sidecars: dict[str, int] = {}
    init_peak: dict[str, int] = {}
    for container in containers:
        if container.role is Role.APP:
            apps = _plus(apps, amounts(container))
        elif container.role is Role.SIDECAR:
            sidecars = _plus(sidecars, amounts(container))
        else:
            init_peak = largest(init_peak, _plus(sidecars, amounts(container)))
    return largest(_plus(apps, sidecars), init_peak)
