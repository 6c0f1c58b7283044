"""The record of an Argo Rollout: whether one of its pods may be released from its ReplicaSet.

Argo writes a ReplicaSet's hash into the Services and the routes that a Rollout names, also between
rollouts. A released pod has no hash, so it would drop out of them.
"""

from msgspec import field

from restow._cluster import wire
from restow._cluster.values import Value


class Rollout(Value, frozen=True):
    namespace: str
    name: str
    generation: int
    terminating: bool
    obstacle: str  # why none of its pods may be released, in words that follow "its Rollout"


class _Canary(wire.Wire):
    canary_service: str = ""
    stable_service: str = ""
    ping_pong: wire.Present | None = None
    traffic_routing: wire.Present | None = None
    max_surge: int | str | None = None


class _RolloutStrategy(wire.Wire):
    canary: _Canary | None = None
    blue_green: wire.Present | None = None


class _RolloutSpec(wire.Wire):
    paused: bool = False
    strategy: _RolloutStrategy = field(default_factory=_RolloutStrategy)


class _RolloutStatus(wire.Wire):
    phase: str = ""
    observed_generation: str | int = ""
    current_pod_hash: str = ""
    stable_hash: str = field(default="", name="stableRS")


class WireRollout(wire.Wire):
    metadata: wire.Meta
    spec: _RolloutSpec = field(default_factory=_RolloutSpec)
    status: _RolloutStatus = field(default_factory=_RolloutStatus)


def read_rollout(written: WireRollout) -> Rollout:
    meta = written.metadata
    why = _by_strategy(written.spec.strategy) or _by_status(written)
    deleted = meta.deletion_timestamp is not None
    return Rollout(meta.namespace or "default", meta.name, meta.generation, deleted, why)


def _by_strategy(strategy: _RolloutStrategy) -> str:
    canary = strategy.canary
    if strategy.blue_green or canary is None:
        return "is blue-green, so its Services select on the pod's hash"
    if canary.traffic_routing:
        return "has trafficRouting, which selects on the pod's hash"
    if canary.stable_service or canary.canary_service or canary.ping_pong:
        return "names a stable or canary Service, which selects on the pod's hash"
    return "has a maxSurge of 0" if canary.max_surge in wire.ZERO_VALUES else ""


def _by_status(written: WireRollout) -> str:
    status, generation = written.status, written.metadata.generation
    if written.spec.paused or status.phase not in ("", "Healthy"):
        return f"is not at rest, but {'Paused' if written.spec.paused else status.phase}"
    seen = not generation or str(status.observed_generation) == str(generation)
    promoted = status.stable_hash and status.stable_hash == status.current_pod_hash
    return "" if seen and promoted else "is not at rest, but in mid-rollout"
