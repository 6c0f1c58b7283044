"""Reserve devices for a pod's claims in the state, and write that choice to the API server."""

import uuid
from collections.abc import Iterable
from typing import Any, Final

from msgspec.structs import replace

from restow._base.errors import RestowError
from restow._cluster.devices.claims import Allocated, Allocation, DeviceClaim
from restow._cluster.devices.offers import Reach
from restow._cluster.devices.use import ASSUMED, as_consumer
from restow._cluster.pod import Pod
from restow._cluster.selectors import Requirement
from restow._cluster.state import ClusterState
from restow._scheduler_model.devices.allocator import AllocationError, allocate, as_allocation
from restow._scheduler_model.devices.demand import backed_resources, demand_of, extended_claim
from restow._scheduler_model.devices.inventory import Inventory, nodes_in_reach
from restow._scheduler_model.framework import Api

_API: Final = "/apis/resource.k8s.io/v1"
_FINALIZER: Final = "resource.kubernetes.io/delete-protection"
_TRIES: Final = 5
_NOT_CANONICAL: Final = (
    "has opaque parameters that the API server lets no JSON client update around; "
    "create it or its template with kubectl, or give this pod to kube-scheduler"
)


def assume_devices(pod: Pod, node: str, state: ClusterState) -> list[DeviceClaim] | None:
    """Record the pod's claims as allocated and reserved. Return None if they don't fit the node.

    The record counts only while the pod is on a node of the state.
    """
    claims = _chosen(pod, node, state)
    if claims is None and not state.devices.allocating:
        # A plan also books a pod that must wait for the devices of a terminating pod.
        with state.trial():
            for each in list(state.terminating):
                state.delete("Pod", each.namespace, each.name)
            claims = _chosen(pod, node, state)
    for claim in claims or ():
        earlier = state.get(ASSUMED, DeviceClaim, claim.namespace, claim.name)
        others = earlier.consumers if earlier and earlier.allocation == claim.allocation else ()
        consumers = tuple(dict.fromkeys((*others, as_consumer(pod))))
        state.put(ASSUMED, replace(claim, consumers=consumers))
    return claims


def forget_devices(pod: Pod, claims: Iterable[DeviceClaim], state: ClusterState) -> None:
    for claim in claims:
        if assumed := state.get(ASSUMED, DeviceClaim, claim.namespace, claim.name):
            if others := tuple(each for each in assumed.consumers if each != as_consumer(pod)):
                state.put(ASSUMED, replace(assumed, consumers=others))
            else:
                state.delete(ASSUMED, claim.namespace, claim.name)


def _chosen(pod: Pod, node: str, state: ClusterState) -> list[DeviceClaim] | None:
    demand, nodes, inventory = demand_of(pod, state), state.nodes, Inventory.of(state)
    claims, at = list(demand.claims), nodes.index[node]
    for spec in extended_claim(pod.shape, backed_resources(pod.shape, state), nodes, at):
        name = f"{pod.name}/"
        allocated, _ = state.devices.allocated(pod.namespace, name)
        claims.append(allocated or DeviceClaim(pod.namespace, name, spec))
    kept: list[DeviceClaim] = []
    for claim in claims:
        if claim.allocation and nodes_in_reach(claim.allocation.reach, nodes)[at]:
            kept.append(claim)
        elif claim.allocation and not _is_idle(claim, pod, state):
            return None
    wanted = [each for each in claims if each not in kept]
    try:
        picks = None if demand.rejection else allocate(inventory, [it.spec for it in wanted], at)
    except AllocationError:
        return None
    if picks is None:
        return None
    for number, claim in enumerate(wanted):
        own = [pick for pick in picks if pick.claim == number]
        kept.append(replace(claim, allocation=as_allocation(inventory, own, node)))
    return kept


def _is_idle(claim: DeviceClaim, pod: Pod, state: ClusterState) -> bool:
    return state.devices.allocated(claim.namespace, claim.name)[1] <= {as_consumer(pod)}


def idle_claim(pod: Pod, state: ClusterState) -> DeviceClaim | None:
    """Find a claim that keeps the pod off some node, and that no other pod has reserved."""
    for claim in demand_of(pod, state).claims:
        confines = (
            claim.allocation and not nodes_in_reach(claim.allocation.reach, state.nodes).all()
        )
        if confines and _is_idle(claim, pod, state):
            return claim
    return None


def deallocate(api: Api, claim: DeviceClaim, pod: Pod) -> None:
    latest = api.request("GET", _path(claim))
    status = latest.get("status", {})
    if all(each["uid"] == pod.uid for each in status.get("reservedFor", ())):
        _patch(api, claim, latest, status=dict.fromkeys(("allocation", "reservedFor", "devices")))


def write_claim(api: Api, claim: DeviceClaim, pod: Pod) -> None:
    """Write the allocation, unless the claim has it already, and reserve the claim for the pod."""
    for tries_left in reversed(range(_TRIES)):
        try:
            _write_once(api, claim, pod)
            return
        except RestowError as error:
            if "field is immutable" in str(error):
                # The server's own message would put the driver's parameters in an event.
                about = f"claim {claim.namespace}/{claim.name}"
                raise RestowError(f"{about} {_NOT_CANONICAL}") from None
            # Pods that share a claim are bound side by side, so their writes may collide.
            if not (tries_left and getattr(error, "status", None) == 409):
                raise


def _write_once(api: Api, claim: DeviceClaim, pod: Pod) -> None:
    assert claim.allocation
    latest, about = api.request("GET", _path(claim)), f"claim {claim.namespace}/{claim.name}"
    meta, status = latest["metadata"], latest.get("status", {})
    if "deletionTimestamp" in meta:
        raise RestowError(f"{about} got deleted in the meantime")
    change: dict[str, Any] = {}
    if "allocation" in status:
        results = status["allocation"].get("devices", {}).get("results", ())
        devices = [(each["driver"], each["pool"], each["device"]) for each in results]
        if devices != [each.device for each in claim.allocation.devices]:
            raise RestowError(f"{about} got allocated elsewhere in the meantime")
    else:
        if _FINALIZER not in (finalizers := meta.get("finalizers", [])):
            latest = _patch(api, claim, latest, finalizers=[*finalizers, _FINALIZER])
        change["allocation"] = _allocation(api, claim.allocation, latest["spec"].get("devices", {}))
    if all(each["uid"] != pod.uid for each in status.get("reservedFor", ())):
        consumer = {"resource": "pods", "name": pod.name, "uid": pod.uid}
        change["reservedFor"] = [*status.get("reservedFor", ()), consumer]
    if change:
        _patch(api, claim, latest, status=change)


def _path(claim: DeviceClaim) -> str:
    return f"{_API}/namespaces/{claim.namespace}/resourceclaims/{claim.name}"


def _patch(api: Api, claim: DeviceClaim, latest: Any, status: object = None, **meta: object) -> Any:
    """Patch the claim or its status. The write fails if the claim has changed since `latest`."""
    body = {"metadata": {"resourceVersion": latest["metadata"]["resourceVersion"], **meta}}
    if status is None:
        return api.request("PATCH", _path(claim), body)
    return api.request("PATCH", f"{_path(claim)}/status", {**body, "status": status})


def _allocation(api: Api, allocation: Allocation, wanted: Any) -> dict[str, Any]:
    """Build `status.allocation`. The state lacks drivers' configuration, so it is fetched here."""
    options = {}
    for request in wanted.get("requests", ()):
        options[request["name"]] = request.get("exactly")
        options |= {
            f"{request['name']}/{it['name']}": it for it in request.get("firstAvailable", ())
        }
    chosen = dict.fromkeys(each.request for each in allocation.devices)
    if not all(map(options.get, chosen)):
        raise RestowError("the claim was replaced in the meantime")
    config = []
    for name in dict.fromkeys(options[request]["deviceClassName"] for request in chosen):
        requests = [request for request in chosen if options[request]["deviceClassName"] == name]
        for each in api.request("GET", f"{_API}/deviceclasses/{name}")["spec"].get("config", ()):
            config.append({**each, "source": "FromClass", "requests": requests})
    names = {part for request in chosen for part in (request, request.partition("/")[0])}
    for each in wanted.get("config", ()):
        if not each.get("requests") or names.intersection(each["requests"]):
            config.append({**each, "source": "FromClaim"})
    results = [_result(each, options[each.request]) for each in allocation.devices]
    devices = {"results": results, "config": config}
    return {"devices": devices, "nodeSelector": _node_selector(allocation.reach)}


def _result(allocated: Allocated, option: Any) -> dict[str, Any]:
    driver, pool, device = allocated.device
    result: dict[str, Any] = {"driver": driver, "pool": pool, "device": device}
    if allocated.admin:
        result["adminAccess"] = True
    if "tolerations" in option:
        result["tolerations"] = option["tolerations"]
    if allocated.share is not None:
        consumed = {name: f"{millis}m" for name, millis in allocated.share.items()}
        result |= {"shareID": str(uuid.uuid4()), "consumedCapacity": consumed}
    return {"request": allocated.request, **result}


def _node_selector(reach: Reach) -> dict[str, Any] | None:
    def written(rules: Iterable[Requirement]) -> list[dict[str, Any]]:
        return [{"key": it.key, "operator": it.operator, "values": it.values} for it in rules]

    if reach.node:
        term = {"matchFields": written([Requirement("metadata.name", "In", (reach.node,))])}
    elif reach.terms:
        labels, names = reach.terms[0].labels.requirements, reach.terms[0].names
        term = {"matchExpressions": written(labels), "matchFields": written(names)}
    else:
        return None
    return {"nodeSelectorTerms": [term]}
