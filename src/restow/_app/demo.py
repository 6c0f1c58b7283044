"""The demo's clusters: one shop, in several kinds of trouble.

This file only describes the clusters. The moves and findings come from the real planner.
"""

import hashlib
import io
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from restow._app.inputs import Inputs
from restow._base.clock import format_time, parse_time
from restow._base.errors import RestowError
from restow._cluster.kinds import KINDS, read_object
from restow._cluster.placement import HOSTNAME, ZONE
from restow._cluster.state import ClusterState
from restow._cluster.wire import PREFERRED, REQUIRED
from restow._config.documents import as_yaml
from restow._policy.reading import parse_policy
from restow._policy.v1alpha2 import API_VERSION, KIND
from restow._scheduler_model.profiles import Schedulers
from restow._snapshots.templates import DIGESTED_KINDS, TemplateDigests
from restow._snapshots.writing import SnapshotWriter
from restow._strategies import STRATEGIES

Manifest = dict[str, Any]

NOW = parse_time("2026-12-01T12:00:00Z")
_CREATED = format_time(NOW - 9 * 86_400)
_GPU = "nvidia.com/gpu"
_NODES = ("a1", "a2", "b1", "b2", "c1", "c2")
_READY = [{"type": "Ready", "status": "True"}]


def _drifted() -> Iterator[Manifest]:
    """The nodes of zone c have just joined, and a2 has been tainted."""
    yield from (_node(short, repairing=short == "a2") for short in _NODES)
    yield from _pods("DaemonSet", "kube-system/logs", " ".join(_NODES), {}, _spec("200m", "512Mi"))
    web = _across_zones("web", _spec("600m", "2Gi"))
    yield from _deployment("shop/web", "a1 a1 a1 b1 b1 b2", web)
    yield from _deployment("shop/cart", "a2 a2 b2", _spec("500m", "2Gi"))
    yield _budget("shop/cart", replicas=3, needed=2)
    yield from _deployment("shop/search", "b1 b1", _spec("1200m", "4Gi"))
    yield from _deployment("shop/images", "a1 b1", _spec("2", "4Gi"))
    fast_disk = {"matchExpressions": [{"key": "disk", "operator": "In", "values": ["nvme"]}]}
    fond = {"nodeAffinity": {PREFERRED: [{"weight": 100, "preference": fast_disk}]}}
    yield from _deployment("shop/cache", "b2 b2", _spec("200m", "2Gi") | {"affinity": fond})
    yield from _deployment("pay/ledger", "a2 b2", _spec("1", "4Gi"))
    yield _budget("pay/ledger", replicas=2, needed=2)
    yield from _deployment("pay/fraud", "a1 b1", _spec("1", "6Gi"))
    yield from _deployment("ml/ranker", "a2", _spec("2", "8Gi", {_GPU: "1"}))
    yield from _database("shop/db", "a1", _spec("2", "10Gi"))


def _oversized() -> Iterator[Manifest]:
    """The sale is over, and the scheduler has spread what is left over all the nodes."""
    cores = {"a1": 8, "a2": 8, "a3": 4, "b1": 8, "b2": 4, "b3": 4, "c1": 8, "c2": 8, "c3": 4}
    for short, count in cores.items():
        node = _node(short, count)
        node["metadata"]["labels"]["node.kubernetes.io/instance-type"] = f"standard-{count}"
        yield node
    yield from _pods("DaemonSet", "kube-system/logs", " ".join(cores), {}, _spec("200m", "512Mi"))
    web = _across_zones("web", _spec("600m", "2Gi"))
    yield from _deployment("shop/web", "a2 a3 b1 b2 c1 c2", web)
    yield from _deployment("shop/cart", "a2 b3 c3", _spec("500m", "2Gi"))
    yield _budget("shop/cart", replicas=3, needed=2)
    yield from _deployment("shop/search", "b1 c2", _spec("1200m", "4Gi"))
    yield from _deployment("shop/admin", "c3", _spec("250m", "1Gi"))
    yield from _deployment("pay/ledger", "b2", _spec("1", "4Gi"))
    yield _budget("pay/ledger", replicas=1, needed=1)
    yield from _deployment("pay/fraud", "a2 c1", _spec("1", "6Gi"))
    yield from _database("shop/db", "a1", _spec("2", "10Gi"))


def _fragmented() -> Iterator[Manifest]:
    """Nine GPUs are free, no node has four of them, and three training runs each ask for four."""
    for short in _NODES:
        node = _node(short, 32)
        node["status"]["capacity"][_GPU] = node["status"]["allocatable"][_GPU] = "4"
        yield node
    yield from _deployment("ml/ranker", "a1 a2 b1 c1", _spec("2", "8Gi", {_GPU: "1"}))
    yield from _deployment("ml/speech", "a2 b2", _spec("4", "16Gi", {_GPU: "2"}))
    yield from _deployment("ml/search", "b1 c1 c2", _spec("2", "8Gi", {_GPU: "1"}))
    yield from _deployment("ml/notebook", "c2", _spec("2", "8Gi", {_GPU: "2"}))
    yield from _deployment("pay/fraud", "b2 c1", _spec("1", "6Gi", {_GPU: "1"}))
    for name in ("ml/train", "ml/tune", "ml/vision"):
        yield from _pending_deployment(name, _spec("8", "32Gi", {_GPU: "4"}))


def _neglected() -> Iterator[Manifest]:
    """Every pod but one runs, and nobody has drained a node or rolled out the cache for a while."""
    yield from (_node(short, repairing=short == "a2") for short in _NODES)
    yield from _pods("DaemonSet", "kube-system/logs", " ".join(_NODES), {}, _spec("200m", "512Mi"))
    yield from _deployment("shop/web", "a1 b1 c1", _across_zones("web", _spec("2", "4Gi")))
    yield from _deployment("shop/search", "b1 b1", _spec("1200m", "4Gi"))
    apart = {"labelSelector": {"matchLabels": {"app": "cache"}}, "topologyKey": ZONE}
    one_a_zone = {"affinity": {"podAntiAffinity": {REQUIRED: [apart]}}}
    yield from _deployment("shop/cache", "a1 b2 c2", _spec("1", "2Gi") | one_a_zone)
    yield from _deployment("pay/ledger", "b2 c2", _spec("2", "4Gi"))
    yield _budget("pay/ledger", replicas=2, needed=2)
    yield from _database("shop/db", "a2", _spec("2", "10Gi"))
    yield from _pending_deployment("ml/train", _spec("7", "16Gi"))


def _pending_deployment(key: str, spec: Manifest) -> list[Manifest]:
    *controllers, pod = _deployment(key, "nowhere", spec)
    return [*controllers, pod | {"spec": spec, "status": {"phase": "Pending"}}]


_DRIFT = {
    "RemovePodsViolatingNodeTaints": None,
    "RemovePodsViolatingTopologySpreadConstraint": None,
    "RemoveDuplicates": None,
    "LowNodeUtilization": {
        "thresholds": {"cpu": 25, "memory": 25},
        "targetThresholds": {"cpu": 60, "memory": 60},
    },
}
_CONSOLIDATE = {"maxNodes": "100%", "prices": {"standard-4": 0.192, "standard-8": 0.384}}
# Each scene's cluster, its strategies with their args, and its settings.
SCENES: dict[str, tuple[Callable[[], Iterator[Manifest]], Manifest, Manifest]] = {
    "drift": (_drifted, _DRIFT, {}),
    "check": (_neglected, _DRIFT, {}),
    "consolidate": (
        _oversized,
        {"Consolidate": _CONSOLIDATE},
        {"fence": True},
    ),
    "make-room": (_fragmented, {"MakeRoom": None}, {"fence": True}),
}


def _policy(strategies: Manifest, settings: Manifest) -> str:
    configs, plugins = [], dict[str, Manifest]()
    for name, args in strategies.items():
        configs.append({"name": name, "args": args} if args else {"name": name})
        plugins.setdefault(STRATEGIES[name].extension_point, {"enabled": []})["enabled"] += [name]
    profile = {"name": "default", "pluginConfig": configs, "plugins": plugins}
    own = {"restow": settings} if settings else {}
    return as_yaml({"apiVersion": API_VERSION, "kind": KIND, **own, "profiles": [profile]})


def _across_zones(app: str, spec: Manifest) -> Manifest:
    own = {"matchLabels": {"app": app}}
    rule = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    return spec | {"topologySpreadConstraints": [rule | {"labelSelector": own}]}


def _manifest(kind: str, key: str, meta: Manifest | None = None, **body: Any) -> Manifest:
    namespace, _, name = key.rpartition("/")
    scope = {"namespace": namespace} if namespace else {}
    identity = {"name": name, **scope, "uid": _uid(kind, key), "creationTimestamp": _CREATED}
    version = KINDS[kind].api_version
    return {"apiVersion": version, "kind": kind, "metadata": identity | (meta or {}), **body}


def _uid(kind: str, key: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{kind}/{key}"))


def _owned_by(kind: str, key: str) -> Manifest:
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": _name(key), "uid": _uid(kind, key)}
    return {"ownerReferences": [owner | {"controller": True}]}


def _name(key: str) -> str:
    return key.partition("/")[2]


def _digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def _node(short: str, cores: int = 8, *, repairing: bool = False) -> Manifest:
    name = f"node-{short}"
    capacity = {"cpu": f"{cores}500m", "memory": f"{4 * cores + 2}Gi", "pods": "110"}
    capacity[_GPU] = "1" if repairing else "0"
    labels = {HOSTNAME: name, ZONE: f"eu-1{short[0]}", "kubernetes.io/os": "linux"}
    labels["disk"] = "nvme" if short == "b2" else "ssd"
    taints = [{"key": "repair", "effect": "NoSchedule"}] if repairing else []
    allocatable = capacity | {"cpu": str(cores), "memory": f"{4 * cores}Gi"}
    status = {"capacity": capacity, "allocatable": allocatable, "conditions": _READY}
    return _manifest("Node", name, {"labels": labels}, spec={"taints": taints}, status=status)


def _spec(cpu: str, memory: str, devices: dict[str, str] | None = None) -> Manifest:
    limits = {"memory": memory, **(devices or {})}
    resources = {"requests": {"cpu": cpu, **limits}, "limits": limits}
    return {"containers": [{"name": "app", "image": "example.com/app:1", "resources": resources}]}


def _pods(
    kind: str, owner: str, places: str, labels: dict[str, str], spec: Manifest
) -> Iterator[Manifest]:
    meta = {"labels": labels, **_owned_by(kind, owner)}
    status = {"phase": "Running", "startTime": _CREATED, "conditions": _READY}
    for ordinal, short in enumerate(places.split()):
        suffix = str(ordinal) if kind == "StatefulSet" else _digest(f"{owner}{ordinal}", 5)
        placed = spec | {"nodeName": (node := f"node-{short}")}
        if kind == "DaemonSet":
            here = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
            affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [here]}}}
            placed |= {"affinity": affinity, "tolerations": [{"operator": "Exists"}]}
        yield _manifest("Pod", f"{owner}-{suffix}", meta, spec=placed, status=status)


def _controller_spec(places: str, labels: dict[str, str], spec: Manifest) -> Manifest:
    return {
        "replicas": len(places.split()),
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": spec},
    }


def _deployment(key: str, places: str, spec: Manifest) -> Iterator[Manifest]:
    app, revision = {"app": _name(key)}, _digest(key, 4)
    labels, replica_set = app | {"pod-template-hash": revision}, f"{key}-{revision}"
    yield _manifest("Deployment", key, spec=_controller_spec(places, app, spec))
    yield _manifest("Service", key, spec={"selector": app})
    owned = _owned_by("Deployment", key)
    yield _manifest("ReplicaSet", replica_set, owned, spec=_controller_spec(places, labels, spec))
    yield from _pods("ReplicaSet", replica_set, places, labels, spec)


def _database(key: str, place: str, spec: Manifest) -> Iterator[Manifest]:
    """One replica, whose data is on a disk of its node."""
    labels, claim = {"app": _name(key)}, f"data-{_name(key)}-0"
    mounted = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}
    yield _manifest("StatefulSet", key, spec=_controller_spec(place, labels, spec))
    yield from _pods("StatefulSet", key, place, labels, spec | mounted)
    storage = {"accessModes": ["ReadWriteOnce"], "storageClassName": "local"}
    bound, claimed = {"phase": "Bound"}, storage | {"volumeName": "local-disk"}
    meta = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    claim_key = f"{key.partition('/')[0]}/{claim}"
    yield _manifest("PersistentVolumeClaim", claim_key, meta, spec=claimed, status=bound)
    here = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [f"node-{place}"]}]}
    tied = {"nodeAffinity": {"required": {"nodeSelectorTerms": [here]}}}
    yield _manifest("PersistentVolume", "local-disk", spec=storage | tied, status=bound)


def _budget(key: str, *, replicas: int, needed: int) -> Manifest:
    spec = {"selector": {"matchLabels": {"app": _name(key)}}, "minAvailable": needed}
    health = {"currentHealthy": replicas, "desiredHealthy": needed}
    status = {"disruptionsAllowed": replicas - needed, **health}
    return _manifest("PodDisruptionBudget", key, spec=spec, status=status)


def demo(scene: str, save_to: Path | None) -> Inputs:
    """Build one of the `SCENES`, and save its cluster and policy if a directory is given."""
    state, writer = ClusterState(), SnapshotWriter()
    manifests, strategies, settings = SCENES[scene]
    policy = _policy(strategies, settings)
    for manifest in manifests():
        kind, raw = KINDS[manifest["kind"]], msgspec.json.encode(manifest)
        state.put(kind.name, read_object(kind, raw))
        writer.add(kind, raw)
        if kind.name in DIGESTED_KINDS:
            state.attached(TemplateDigests).note(kind.name, raw, {})
    if save_to is not None:
        snapshot = io.BytesIO()
        writer.write(snapshot, state, NOW, yaml=False)
        _save(save_to, {"cluster.json": snapshot.getvalue(), "policy.yaml": policy.encode()})
    return Inputs(state, NOW, parse_policy(policy, STRATEGIES), Schedulers.default())


def _save(directory: Path, files: dict[str, bytes]) -> None:
    """Write the files, but overwrite none: people give their own files these very names."""
    try:
        for name, content in files.items():
            if (path := directory / name).exists() and path.read_bytes() != content:
                raise RestowError(f"{path} exists already; give --save another directory")
        directory.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (directory / name).write_bytes(content)
    except OSError as error:
        raise RestowError(f"can't write to {directory}: {error.strerror}") from None
