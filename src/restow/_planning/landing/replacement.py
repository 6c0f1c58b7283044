"""The pod that a controller will make in place of an evicted one.

The replacement is a copy of the old pod, since that has the defaults, sidecars and claims that
admission adds. If the template may have changed since, its changes are applied to the copy.
"""

from functools import lru_cache

from msgspec.structs import replace

from restow._cluster import neighbours
from restow._cluster.controller import Controller
from restow._cluster.placement import NodeRule, Toleration
from restow._cluster.pod import Pod, Status
from restow._cluster.requests import Needs, footprint
from restow._cluster.selectors import Selector
from restow._cluster.shape import NO_ANNOTATIONS, Container, Shape, read_shape
from restow._cluster.state import ClusterState, once_per_shape
from restow._cluster.values import FrozenMap
from restow._planning.landing.admission import with_defaults


def next_shape(pod: Pod, state: ClusterState) -> Shape:
    if pod.status.edited:
        return _next_shape(state, pod.shape, resized=True)
    return _usual_next_shape(state, pod.shape)


def _next_shape(state: ClusterState, shape: Shape, *, resized: bool = False) -> Shape:
    if controller := state.controller_of(shape):
        edited = template_edited(shape, controller)
        # A resize edits the pod itself, so it then differs from a template that never changed.
        if edited is not None or resized:
            shape = _with_template(shape, controller, bool(edited))
    return with_defaults(shape, state)


_usual_next_shape = once_per_shape(_next_shape)


def replacement_of(pod: Pod, state: ClusterState, now: float) -> Pod:
    """Build the pod's replacement, with no node and under a name that no real pod can have."""
    return planned_like(pod, f"{pod.name}~", next_shape(pod, state), now)


def planned_like(pod: Pod, name: str, shape: Shape, now: float) -> Pod:
    """Build a pod with no node, as the controller of `pod` would create it."""
    return Pod(
        name=name,
        uid="",
        shape=shape,
        footprint=shape.footprint,
        created=now,
        status=Status(qos=pod.status.qos),
        planned=True,
        origin=pod.origin or pod.name,
    )


def template_edited(shape: Shape, controller: Controller) -> bool | None:
    """Whether a pod's template was edited after the pod was made. None if the two match."""
    revision = shape.labels.get("controller-revision-hash")
    if controller.revision and revision:
        if revision != controller.revision:
            return True
    elif controller.owner is None:
        # A controller with no owner may have adopted the pod, so the two may differ anyway.
        return controller.generation > 1
    return None  # A Deployment never edits a ReplicaSet's template.


@lru_cache(maxsize=4096)
def _with_template(shape: Shape, controller: Controller, edited: bool) -> Shape:
    """Apply the template to the shape. Unless `edited`, keep all that the template lacks."""
    spec = controller.template()
    if spec is None:
        return shape
    try:
        template = read_shape(spec, shape.namespace, shape.labels, shape.owners, NO_ANNOTATIONS)
    except ValueError:
        return shape  # the API server would have refused it, so it makes no pod either
    # A RuntimeClass adds a node selector and tolerations of its own.
    inherited = template if edited and shape.runtime_class is None else shape
    selector = {each.key: each for each in inherited.node_rule.selector.requirements}
    selector |= {each.key: each for each in template.node_rule.selector.requirements}
    terms = template.node_rule.terms
    kept = (t for t in shape.tolerations if inherited is shape or _added_by_admission(t, shape))
    containers = _merged(shape.containers, template.containers)
    pod_needs = shape.pod_needs
    if shape.has(neighbours.ANY.resized):
        # VPA's webhook sizes the next pod as it has sized this one.
        containers = _merged(containers, shape.containers)
    elif template.pod_needs.requests:
        pod_needs = replace(template.pod_needs, overhead=pod_needs.overhead)
    made = replace(
        shape,
        containers=containers,
        pod_needs=pod_needs,
        footprint=footprint(tuple(each.needs for each in containers), pod_needs),
        node_rule=NodeRule(
            Selector.all_of(selector.values()),
            inherited.node_rule.terms if terms is None else terms,
        ),
        node_preferences=template.node_preferences or inherited.node_preferences,
        tolerations=tuple(dict.fromkeys((*kept, *template.tolerations))),
        terms=template.terms or inherited.terms,
        spread=template.spread or inherited.spread,
        host_ports=template.host_ports or inherited.host_ports,
        device_claims=template.device_claims or inherited.device_claims,
        needed_features=template.needed_features or inherited.needed_features,
        priority_class=template.priority_class or inherited.priority_class,
        scheduler_name=template.scheduler_name if edited else shape.scheduler_name,
    )
    return shape if made == shape else made  # usually equal, so the cache keeps no copy


def _added_by_admission(toleration: Toleration, shape: Shape) -> bool:
    return toleration.key.startswith("node.kubernetes.io/") or toleration.key in shape.requests


def _merged(own: tuple[Container, ...], wanted: tuple[Container, ...]) -> tuple[Container, ...]:
    """Merge containers by name. Keep any that the template lacks, as a webhook injected it."""
    merged = {container.name: container for container in own}
    for container in wanted:
        if earlier := merged.get(container.name):
            requests = FrozenMap(earlier.needs.requests | container.needs.requests)
            limits = FrozenMap(earlier.needs.limits | container.needs.limits)
            needs = Needs(container.needs.role, requests, limits)
            merged[container.name] = replace(earlier, needs=needs)
        else:
            merged[container.name] = container
    return tuple(merged.values())
