"""The pods that a template gives, once the API server has admitted them."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from restow._cluster import neighbours, wire
from restow._cluster.controller import Controller
from restow._cluster.kinds import KINDS, read_object
from restow._cluster.placement import NodeRule
from restow._cluster.pod import Pod
from restow._cluster.records import SYSTEM_PRIORITIES, PriorityClass
from restow._cluster.requests import footprint
from restow._cluster.selectors import Selector
from restow._cluster.shape import Shape, read_shape
from restow._cluster.state import ClusterState
from restow._cluster.values import FrozenMap
from restow._planning.landing.admission import with_defaults
from restow._planning.landing.replacement import planned_like, template_edited
from restow._simulation.daemons import pinned

TEMPLATE_HASH = "pod-template-hash"
REVISION = "controller-revision-hash"
NEW = "new"  # the hash or revision of a template that no pod has yet

_SYSTEM_CLASSES = {name: PriorityClass(name, value) for name, value in SYSTEM_PRIORITIES.items()}


class Template:
    """A manifest's pod template. Create it while the state still has the live controller.

    `like` is a running pod of the workload. What admission added to it, such as a sidecar, is
    taken to be added to the new pods too.
    """

    def __init__(
        self,
        written: Mapping[str, Any],
        namespace: str,
        state: ClusterState,
        like: Pod | None = None,
    ) -> None:
        self._meta, self._spec = written.get("metadata", {}), written["spec"]
        self._namespace, self._state, self._like = namespace, state, like
        controller = state.controller_of(like.shape) if like else None
        is_current = like and controller and not template_edited(like.shape, controller)
        self._live = template_shape(controller) if controller and is_current else None

    def pod(
        self,
        name: str,
        now: float,
        owner: wire.Owner | None = None,
        labels: Mapping[str, str] | None = None,
        claims: Mapping[str, str] | None = None,
    ) -> Pod:
        """Build a pod with no node. `claims` gives, by the name of a volume, that of its claim."""
        read = self._read(owner, labels or {}, claims or {})
        shape = _with_priority(self._with_injected(read.shape), self._state, self._like)
        shape = with_defaults(pinned(shape, read.node) if read.node else shape, self._state)
        return new_pod(read, name, shape, now)

    def _read(
        self, owner: wire.Owner | None, labels: Mapping[str, str], claims: Mapping[str, str]
    ) -> Pod:
        volumes = [each for each in self._spec.get("volumes", ()) if each["name"] not in claims]
        volumes += (
            {"name": name, "persistentVolumeClaim": {"claimName": claim}}
            for name, claim in claims.items()
        )
        meta = {
            "name": NEW,
            "namespace": self._namespace,
            "labels": {**self._meta.get("labels", {}), **labels},
            "annotations": self._meta.get("annotations"),
            "ownerReferences": [owner] if owner else [],
        }
        written = {"metadata": meta, "spec": self._spec | {"volumes": volumes}}
        pod = read_object(KINDS["Pod"], msgspec.json.encode(written))
        assert isinstance(pod, Pod)
        return pod

    def _with_injected(self, shape: Shape) -> Shape:
        if not (self._like and self._live):
            return shape
        running, written = self._like.shape, self._live
        known = {each.name for each in (*written.containers, *shape.containers)}
        containers = (*shape.containers, *(c for c in running.containers if c.name not in known))
        if running.has(neighbours.ANY.resized):  # VPA sizes the next pod too
            sized = {each.name: each.needs for each in running.containers}
            containers = tuple(replace(c, needs=sized.get(c.name, c.needs)) for c in containers)
        needs, rule, tolerations = shape.pod_needs, shape.node_rule, shape.tolerations
        if shape.runtime_class == running.runtime_class:
            needs = replace(needs, overhead=running.pod_needs.overhead)
            added = set(running.node_rule.selector.requirements)
            added -= set(written.node_rule.selector.requirements)
            rule = NodeRule(rule.selector & Selector.all_of(added), rule.terms)
            tolerations += tuple(t for t in running.tolerations if t not in written.tolerations)
        return replace(
            shape,
            containers=containers,
            pod_needs=needs,
            footprint=footprint(tuple(each.needs for each in containers), needs),
            node_rule=rule,
            tolerations=tolerations,
        )


def new_pod(like: Pod, name: str, shape: Shape, now: float) -> Pod:
    """Build a Pending pod that replaces no other pod, and that a policy treats as a real one."""
    pod = planned_like(like, name, shape, now)
    return replace(pod, planned=False, origin=name, uid=f"{pod.key}@new", problem=like.problem)


def as_next_revision(shape: Shape, owner: wire.Owner) -> Shape:
    """Give a Deployment's pod a new ReplicaSet, as `kubectl rollout restart` does.

    The rules that took the hash's value from the pod, by `matchLabelKeys`, take the new one.
    """
    hashed = owner.name.rpartition("-")[2]

    def renewed(selector: Selector) -> Selector:
        return Selector.all_of(
            replace(each, values=(hashed,)) if each.key == TEMPLATE_HASH and each.values else each
            for each in selector.requirements
        )

    return replace(
        shape,
        owners=(owner,),
        controller=owner,
        labels=FrozenMap(shape.labels | {TEMPLATE_HASH: hashed}),
        spread=tuple(replace(it, selector=renewed(it.selector)) for it in shape.spread),
        terms=tuple(
            replace(it, pods=replace(it.pods, selector=renewed(it.pods.selector)))
            for it in shape.terms
        ),
    )


def pod_of(controller: Controller, owner: wire.Owner, like: Pod, state: ClusterState) -> Pod:
    """Build the pod of a ReplicaSet that has none to copy, with the labels of a related pod."""
    labels = as_next_revision(like.shape, owner).labels
    shape = template_shape(controller, labels) or like.shape
    shape = replace(shape, owners=(owner,), controller=owner, volumes=like.shape.volumes)
    return new_pod(like, NEW, with_defaults(_with_priority(shape, state, like), state), 0)


def template_shape(controller: Controller, labels: Mapping[str, str] | None = None) -> Shape | None:
    """The shape of a live controller's template, which has no images and no volumes."""
    try:
        spec = controller.template()
        return read_shape(spec, controller.namespace, labels) if spec else None
    except ValueError:
        return None


def _with_priority(shape: Shape, state: ClusterState, like: Pod | None) -> Shape:
    classes = _SYSTEM_CLASSES | {it.name: it for it in state.all("PriorityClass", PriorityClass)}
    defaults = (each for each in classes.values() if each.is_default)
    usual = min(defaults, key=lambda each: each.value, default=None)
    if found := classes.get(shape.priority_class) if shape.priority_class else usual:
        values = {"priority": found.value, "may_preempt": found.may_preempt}
        return replace(shape, priority_class=found.name, **values)
    if like and like.shape.priority_class == shape.priority_class:  # the class was not read
        return replace(shape, priority=like.shape.priority, may_preempt=like.shape.may_preempt)
    return replace(shape, priority=0)
