"""Apply manifests to the working state, and play the rollouts that follow.

An object takes the place of the live one of its kind, namespace and name. Only `replicas` is kept
where a manifest leaves it out, since an autoscaler may have set it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from restow._base.phrases import series
from restow._cluster.controller import Controller, UpdateStrategy
from restow._cluster.job import Job
from restow._cluster.kinds import KINDS, read_object
from restow._cluster.placement import PodMatch, Toleration
from restow._cluster.pod import Pod
from restow._cluster.quotas import Quota
from restow._cluster.records import Budget, Namespace, PriorityClass, Record
from restow._cluster.selectors import EVERYTHING
from restow._cluster.state import ClusterState
from restow._cluster.storage import Claim, PersistentVolume
from restow._cluster.values import FrozenMap
from restow._cluster.wire import Owner
from restow._config.problems import Finding, InvalidFileError
from restow._manifests.reading import AUTOSCALER, Manifest, Manifests
from restow._manifests.validation import faults_of
from restow._planning.landing.admission import with_usage
from restow._planning.landing.replacement import next_shape
from restow._planning.plan import Notice
from restow._planning.workloads import workload_key
from restow._simulation.applying import rollouts
from restow._simulation.applying.claims import create_claim
from restow._simulation.applying.revisions import (
    active_replica_sets,
    new_replica_set,
    owner_named,
    revisions,
)
from restow._simulation.applying.rollouts import Rollout, WorkloadController
from restow._simulation.applying.templates import NEW, REVISION, TEMPLATE_HASH, Template, new_pod
from restow._simulation.budgets import recounted
from restow._simulation.pods import SimulatedCluster
from restow._snapshots.templates import TemplateDigests, digest_of

_R = TypeVar("_R")
_CONTROLLERS = ("Deployment", "StatefulSet", "ReplicaSet", "ReplicationController")
_WORKLOADS = (*_CONTROLLERS, "DaemonSet", "Job", "Pod")
# Controllers fill in the fields that matter in these kinds, so a live object is left as it is.
_KEPT_IF_LIVE = ("PersistentVolume", "ResourceClaim")
_MOST_FAULTS = 50
_MOST_REPLICAS = 20_000
_DAEMONS_TOLERATE = tuple(
    Toleration(f"node.kubernetes.io/{key}", "Exists", effect=effect)
    for effect, keys in (
        ("NoExecute", "not-ready unreachable"),
        ("NoSchedule", "disk-pressure memory-pressure pid-pressure unschedulable"),
    )
    for key in keys.split()
)


@dataclass(frozen=True, slots=True)
class Applied:
    objects: tuple[str, ...]  # the keys of the manifests that bear on where pods run
    passed_over: Mapping[str, int]  # by kind
    rollouts: tuple[Rollout, ...]
    notices: tuple[Notice, ...]
    not_played: tuple[str, ...]  # what the manifests would start, and the model can't play


def apply(cluster: SimulatedCluster, manifests: Manifests) -> Applied:
    """Apply the manifests, and play every rollout until it has finished or stalled."""
    state = cluster.state
    if faults := [fault for each in manifests for fault in _faults(each, state)]:
        raise InvalidFileError(*faults[:_MOST_FAULTS])
    not_played = tuple(_not_played(manifests, state))
    cluster.come_to_rest()
    # A claim needs its class and its volume to be there.
    for manifest in sorted(manifests, key=lambda each: each.kind == "PersistentVolumeClaim"):
        if manifest.kind not in (*_WORKLOADS, AUTOSCALER):
            _store(manifest, state)
    notices = [Notice("GivenTwice", each) for each in manifests.repeats]
    notices += _namespace_notices(manifests, state)
    workloads = _Workloads(cluster, manifests)
    controllers = [workloads.merge(each) for each in manifests if each.kind in _WORKLOADS]
    if workloads.without_digest:
        message = (
            f"the template of {series(sorted(workloads.without_digest))} is taken to have changed, "
            "since the live one was not read whole; take a new snapshot to compare them"
        )
        notices.append(Notice("TemplateUnknown", message))
    played = rollouts.play(cluster, [each for each in controllers if each])
    touched = {each.namespace for each in manifests}
    budgets = (it for it in state.all("PodDisruptionBudget", Budget) if it.namespace in touched)
    cluster.take_budgets([recounted(budget, state) for budget in budgets])
    passed_over = dict(sorted(manifests.passed_over.items()))
    return Applied(tuple(manifests.objects), passed_over, tuple(played), tuple(notices), not_played)


def _not_played(manifests: Manifests, state: ClusterState) -> Iterator[str]:
    for each in manifests:
        if each.kind == "Rollout":
            yield f"the rollout of {each.key}, whose steps only Argo Rollouts knows"
    for key, (least, most) in _autoscaler_bounds(manifests).items():
        namespace, kind, name = key.split("/", 2)
        live = state.get(kind, Controller, namespace, name) if kind in _CONTROLLERS else None
        count = live.replicas if live and key not in manifests.objects else 0
        if count and (scaled := min(max(count, least), most)) != count:
            yield f"the scaling of {key} to {scaled:,} by its HPA; apply its manifest too"


def _autoscaler_bounds(manifests: Manifests) -> dict[str, tuple[int, int]]:
    """Return each HPA's least and most replicas, by the key of the workload that it scales."""
    bounds = {}
    for each in (each for each in manifests if each.kind == AUTOSCALER):
        spec = each.body["spec"]
        key = "{}/{kind}/{name}".format(each.namespace, **spec["scaleTargetRef"])
        bounds[key] = spec.get("minReplicas", 1), spec["maxReplicas"]
    return bounds


def _record(kind: str, body: Mapping[str, Any]) -> Record:
    return read_object(KINDS[kind], msgspec.json.encode(body))


def _read(kind: str, of_type: type[_R], body: Mapping[str, Any]) -> _R:
    record = _record(kind, body)
    assert isinstance(record, of_type)
    return record


def _faults(manifest: Manifest, state: ClusterState) -> Iterator[Finding]:
    """Yield what the API server would refuse, in the manifest itself or as a change."""
    if faults := faults_of(manifest, state.version):
        yield from faults
        return
    # These two kinds drop their template when read, so read them as a ReplicaSet to check it.
    kind = "ReplicaSet" if manifest.kind in ("Deployment", "DaemonSet") else manifest.kind
    record = _record(kind, manifest.body)
    if problem := getattr(record, "problem", ""):
        message, _, path = problem.partition(" - at `$.")
        yield manifest.fault(path.rstrip("`"), message)
    live = state.get(manifest.kind, type(record), manifest.namespace, manifest.name)
    fixed = "can't be changed; delete the object first, or give it a new name"
    if isinstance(record, Controller) and record.replicas > _MOST_REPLICAS:
        yield manifest.fault("spec.replicas", f"is above the {_MOST_REPLICAS:,} that can be played")
    if isinstance(record, Controller) and isinstance(live, Controller):
        if record.selector != live.selector and kind != "ReplicationController":
            yield manifest.fault("spec.selector", fixed)
        if record.parallel != live.parallel:
            yield manifest.fault("spec.podManagementPolicy", fixed)
    if isinstance(record, PriorityClass) and record.value != getattr(live, "value", record.value):
        yield manifest.fault("value", fixed)


def _store(manifest: Manifest, state: ClusterState) -> None:
    record = _record(manifest.kind, manifest.body)
    live = state.get(manifest.kind, type(record), manifest.namespace, manifest.name)
    if isinstance(record, Claim):
        create_claim(state, record)
        return
    if isinstance(record, Quota):
        record = with_usage(record, state)
    elif isinstance(record, Namespace):
        record = replace(
            record, labels=FrozenMap({**state.namespace_labels(record.name), **record.labels})
        )
    elif isinstance(record, PersistentVolume):
        record = replace(record, offer=replace(record.offer, phase="Available"))
    if not (live and manifest.kind in _KEPT_IF_LIVE):
        state.put(manifest.kind, record)


def _namespace_notices(manifests: Manifests, state: ClusterState) -> Iterator[Notice]:
    """Warn of a forgotten or misspelt namespace, in which a change would look harmless."""
    known = {name for _, name in state.keys("Namespace")}
    for name in sorted({each.namespace for each in manifests} - known - {""}):
        if known and "Namespace" not in state.unread:
            yield Notice("NoSuchNamespace", f"the namespace {name} must be created first")
    for each in manifests:
        if each.kind in _CONTROLLERS and not each.tree.get("metadata", "namespace").text:
            homes = sorted(space for space, name in state.keys(each.kind) if name == each.name)
            if homes and each.namespace not in homes:
                fact = f"{each.key} would be new, but one of its name is in {series(homes)}"
                yield Notice("OtherNamespace", f"{fact}; to change that one, give -n")


class _Workloads:
    """Merges workloads into the state, and builds the controller that plays each."""

    def __init__(self, cluster: SimulatedCluster, manifests: Manifests) -> None:
        self._cluster, self._state, self._now = cluster, cluster.state, cluster.now
        self._replica_sets = active_replica_sets(self._state)
        self._pods: defaultdict[str | None, list[Pod]] = defaultdict(list)
        spaces = tuple(sorted({each.namespace for each in manifests}))
        for cohort in self._state.cohorts.find(PodMatch(EVERYTHING, spaces)):
            key = workload_key(self._state, cohort.shape)
            self._pods[key] += (pod for pod in cohort.pods if pod.live)
        self._bounds = _autoscaler_bounds(manifests)
        self.without_digest: set[str] = set()  # workloads whose template may be unchanged

    def merge(self, manifest: Manifest) -> WorkloadController | None:
        pods = sorted(self._pods[manifest.key], key=lambda pod: (-pod.created, pod.name))
        match manifest.kind:
            case "Deployment":
                return self._deployment(manifest, pods)
            case "StatefulSet":
                return self._stateful_set(manifest, pods)
            case "DaemonSet":
                return self._daemon_set(manifest, pods)
            case "Job" | "Pod":
                return None if pods else self._lone_pod(manifest)
        return self._replica_set(manifest, pods)

    def _template(self, manifest: Manifest, pods: list[Pod]) -> Template:
        written = manifest.body["spec"]["template"]
        return Template(written, manifest.namespace, self._state, next(iter(pods), None))

    def _has_template_of(self, manifest: Manifest, key: str) -> bool:
        """Whether the live controller `key` surely has the manifest's pod template."""
        digest = self._state.attached(TemplateDigests).get(key)
        if digest is None and self._pods[manifest.key]:
            self.without_digest.add(manifest.key)
        return digest == digest_of(manifest.body["spec"]["template"])

    def _live(self, manifest: Manifest) -> Controller | None:
        return self._state.get(manifest.kind, Controller, manifest.namespace, manifest.name)

    def _put(self, manifest: Manifest, running: int, revision: str = "") -> Controller:
        """Store the workload's record. `running` stands in for the live count if that is unread."""
        live, spec = self._live(manifest), manifest.body["spec"]
        replicas = spec.get("replicas", live.replicas if live else running or 1)
        if replicas and (bounds := self._bounds.get(manifest.key)):
            replicas = min(max(replicas, bounds[0]), bounds[1], _MOST_REPLICAS)
        written = manifest.body | {"spec": spec | {"replicas": replicas}}
        record = replace(
            _read(manifest.kind, Controller, written),
            uid=live.uid if live else manifest.name,
            owner=live.owner if live else None,
            generation=max(live.generation, 1) + bool(revision) if live else 1,
            revision=revision or (live.revision if live else ""),
        )
        if manifest.kind == "Deployment" and record.strategy.max_unavailable is None:
            usual = replace(record.strategy, max_unavailable=rollouts.USUAL_PACE)
            record = replace(record, strategy=usual)
        self._state.put(manifest.kind, record)
        return record

    def _deployment(self, manifest: Manifest, pods: list[Pod]) -> WorkloadController | None:
        state, live = self._state, self._live(manifest)
        as_replica_set = _read("ReplicaSet", Controller, _with_one_replica(manifest))
        # A Deployment adopts the ReplicaSets that it selects and that have no owner.
        for key, others in self._pods.items():
            if key and key.startswith(f"{manifest.namespace}/ReplicaSet/"):
                pods += (it for it in others if as_replica_set.selector.matches(it.shape.labels))
        known = revisions(pods, self._replica_sets.get(manifest.key, ()), state)
        template, prefix = self._template(manifest, pods), f"{manifest.namespace}/ReplicaSet/"
        alike = (it for it in known if self._has_template_of(manifest, prefix + it.owner.name))
        same = next(alike, None)
        record = self._put(manifest, running := sum(each.replicas for each in known))
        if record.strategy.paused and not (same := next(iter(known), None)):
            return None
        if same and same.pods:
            owner, model = same.owner, replace(same.pods[0], shape=next_shape(same.pods[0], state))
        else:
            owner = same.owner if same else new_replica_set(state, record, as_replica_set)
            hashed = {TEMPLATE_HASH: owner.name.rpartition("-")[2]}
            model = template.pod(NEW, self._now, owner, hashed)
        earlier = [each.owner for each in known if each.owner != owner]
        if record.strategy.paused and earlier:
            return None
        return rollouts.DeploymentController(
            cluster=self._cluster,
            workload=manifest.key,
            owner=owner,
            earlier=earlier,
            replicas=record.replicas,
            new_template=same is None,
            model=model,
            strategy=record.strategy,
            wanted=same.replicas if same else 0,
            rescales=len(known) == 1 and record.replicas != (live.replicas if live else running),
        )

    def _replica_set(self, manifest: Manifest, pods: list[Pod]) -> WorkloadController:
        """Model an applied ReplicaSet. It keeps its pods, and only new ones get its template."""
        template = self._template(manifest, pods)
        changed = bool(pods) and not self._has_template_of(manifest, manifest.key)
        owner = _owner(manifest, pods)
        return rollouts.ReplicaSetController(
            cluster=self._cluster,
            workload=manifest.key,
            owner=owner,
            model=template.pod(NEW, self._now, owner),
            replicas=self._put(manifest, len(pods), NEW * changed).replicas,
        )

    def _stateful_set(self, manifest: Manifest, pods: list[Pod]) -> WorkloadController:
        spec = manifest.body["spec"]
        template, strategy = self._template(manifest, pods), spec.get("updateStrategy", {})
        changed = not self._has_template_of(manifest, manifest.key)
        record = self._put(manifest, len(pods), NEW * changed)
        owner = _owner(manifest, pods)
        first = spec.get("ordinals", {}).get("start", 0)
        partition = strategy.get("rollingUpdate", {}).get("partition", 0)

        def make(ordinal: int) -> Pod:
            name, claims = f"{manifest.name}-{ordinal}", {}
            for written in spec.get("volumeClaimTemplates", ()):
                volume = written.get("metadata", {}).get("name", "")
                claims[volume] = f"{volume}-{name}"
                meta = {"name": claims[volume], "namespace": manifest.namespace}
                meta = written.get("metadata", {}) | meta
                claim = _read("PersistentVolumeClaim", Claim, written | {"metadata": meta})
                # A pod that has run has its claim already, even if claims were not read.
                is_new_pod = ordinal - first >= len(pods)
                if is_new_pod or "PersistentVolumeClaim" not in self._state.unread:
                    create_claim(self._state, claim)
            labels = {"statefulset.kubernetes.io/pod-name": name, REVISION: record.revision}
            labels["apps.kubernetes.io/pod-index"] = str(ordinal)
            return template.pod(name, self._now, owner, labels, claims)

        behind = any(it.shape.labels.get(REVISION) not in (None, record.revision) for it in pods)
        replaces = strategy.get("type") != "OnDelete" and (changed or behind)
        return rollouts.StatefulSetController(
            cluster=self._cluster,
            workload=manifest.key,
            owner=owner,
            replicas=record.replicas,
            new_template=changed,
            make=make,
            revision=record.revision * replaces,
            first=first,
            partition=partition,
            parallel=record.parallel,
        )

    def _daemon_set(self, manifest: Manifest, pods: list[Pod]) -> WorkloadController:
        template, nodes = self._template(manifest, pods), self._state.nodes.unfenced
        changed = not self._has_template_of(manifest, manifest.key)
        owner = _owner(manifest, pods)
        model = template.pod(NEW, self._now, owner, {REVISION: NEW})
        shape = replace(model.shape, tolerations=(*model.shape.tolerations, *_DAEMONS_TOLERATE))
        admitted = nodes.admitting(shape.node_rule)
        wanted = admitted & nodes.tolerated_by(shape.tolerations) & nodes.ready
        strategy = manifest.body["spec"].get("updateStrategy", {})
        pace = strategy.get("rollingUpdate", {})
        return rollouts.DaemonSetController(
            cluster=self._cluster,
            workload=manifest.key,
            owner=owner,
            replicas=int(wanted.sum()),
            new_template=changed,
            model=new_pod(model, NEW, shape, self._now),
            revision=NEW * (changed and strategy.get("type") != "OnDelete"),
            strategy=UpdateStrategy("", pace.get("maxSurge"), pace.get("maxUnavailable")),
            nodes=[nodes.names[at] for at in wanted.nonzero()[0]],
            leaves=frozenset(nodes.names[at] for at in (~admitted).nonzero()[0]),
        )

    def _lone_pod(self, manifest: Manifest) -> WorkloadController | None:
        state, body, namespace = self._state, manifest.body, manifest.namespace
        owner = owner_named(manifest.kind, manifest.name)
        if manifest.kind == "Pod":
            exists = state.pod(namespace, manifest.name) is not None
            model = Template(body, namespace, state).pod(manifest.name, self._now)
        else:
            exists = state.get("Job", Job, namespace, manifest.name) is not None
            model = self._template(manifest, []).pod(f"{manifest.name}-{NEW}", self._now, owner)
        if exists or body["spec"].get("suspend"):
            return None
        return rollouts.LonePod(
            cluster=self._cluster, workload=manifest.key, owner=owner, replicas=1, model=model
        )


def _owner(manifest: Manifest, pods: list[Pod]) -> Owner:
    return (pods and pods[0].shape.owner) or owner_named(manifest.kind, manifest.name)


def _with_one_replica(manifest: Manifest) -> dict[str, Any]:
    """Return the body with one replica, since a record with none would keep no template."""
    return manifest.body | {"spec": manifest.body["spec"] | {"replicas": 1}}
