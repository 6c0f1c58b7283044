"""Manifests of device classes, slices, claims and templates, and of pods that hold devices."""

from tests.support.builders import NAMESPACE, flatten, manifest

DRIVER = "gpu.example.com"
_TYPES = {int: "int", bool: "bool", str: "string"}


def selecting(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name=DRIVER, *expressions, **spec):
    selectors = selecting(*(expressions or [f'device.driver == "{name}"']))
    return manifest("DeviceClass", name, spec={"selectors": selectors, **spec})


def device(name, memory=None, spec=None, **attributes):
    """An attribute that is a dict is taken as written, as a version must be."""
    typed = {k: v if type(v) is dict else {_TYPES[type(v)]: v} for k, v in attributes.items()}
    capacity = {"capacity": {"memory": {"value": memory}}} if memory else {}
    return {"name": name, "attributes": typed, **capacity, **(spec or {})}


def offer(on, devices, *, driver=DRIVER, pool=None, name=None, generation=1, slices=1, **spec):
    """A slice on one node, or with None wherever `spec` says. `devices` may be a number."""
    if isinstance(devices, int):
        devices = [device(f"gpu-{number}") for number in range(devices)]
    pool = {"name": pool or on, "generation": generation, "resourceSliceCount": slices}
    spec |= {"driver": driver, "pool": pool, "devices": devices} | ({"nodeName": on} if on else {})
    return manifest("ResourceSlice", name or f"{pool['name']}-{driver}", spec=spec)


def option(count=1, *expressions, of=DRIVER, **more):
    """`count` may be "All"."""
    mode = {"allocationMode": "All"} if count == "All" else {"count": count}
    return {"deviceClassName": of, "selectors": selecting(*expressions), **mode, **more}


def wanting(*requests, **more):
    """A claim's spec. A request is an option, a list of them, or a number of devices."""

    def request(number, wanted):
        if isinstance(wanted, list):
            options = [{"name": f"o{at}", **each} for at, each in enumerate(wanted)]
            return {"name": f"r{number}", "firstAvailable": options}
        return {"name": f"r{number}", "exactly": option(wanted) if type(wanted) is int else wanted}

    return {"devices": {"requests": [request(*each) for each in enumerate(requests)], **more}}


def template(name, *requests, namespace=NAMESPACE, **more):
    spec = {"spec": wanting(*requests, **more)}
    return manifest("ResourceClaimTemplate", name, namespace, spec=spec)


def claim(name, *requests, namespace=NAMESPACE, **more):
    return manifest("ResourceClaim", name, namespace, spec=wanting(*requests, **more))


def from_template(name):
    return {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": name}]}


def named(*names):
    entries = [{"name": f"c{at}", "resourceClaimName": name} for at, name in enumerate(names)]
    return {"resourceClaims": entries}


def allocated(written, on, devices, *pods, pool=None):
    """The claim, with these devices of one node, or of a pool that reaches all, for these pods."""
    results = [
        {"request": "r0", "driver": DRIVER, "pool": pool or on, "device": d} for d in devices
    ]
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [on]}]}
    reach = {} if pool else {"nodeSelector": {"nodeSelectorTerms": [term]}}
    metas = [each["metadata"] for each in pods]
    users = [{"resource": "pods", "name": each["name"], "uid": each["uid"]} for each in metas]
    meta = written["metadata"] | {"finalizers": ["resource.kubernetes.io/delete-protection"]}
    status = {"allocation": {"devices": {"results": results}, **reach}, "reservedFor": users}
    return written | {"metadata": meta, "status": status}


def with_claims(*objects):
    """Add the claim that the controller makes for each pod with a template.

    A placed pod's claim has the first free devices of its node, as many as its first request asks.
    """
    objects = list(flatten(objects))
    templates, free, claims = {}, {}, []
    for each in objects:
        if each["kind"] == "ResourceClaimTemplate":
            templates[each["metadata"]["name"]] = each["spec"]["spec"]
        elif each["kind"] == "ResourceSlice" and "nodeName" in each["spec"]:
            free[each["spec"]["nodeName"]] = [it["name"] for it in each["spec"]["devices"]]
    for pod in (each for each in objects if each["kind"] == "Pod"):
        meta, on = pod["metadata"], pod["spec"].get("nodeName")
        for entry in pod["spec"].get("resourceClaims", ()):
            if spec := templates.get(entry.get("resourceClaimTemplateName")):
                name = f"{meta['name']}-{entry['name']}"
                owner = {"apiVersion": "v1", "kind": "Pod", "controller": True}
                owners = [owner | {"name": meta["name"], "uid": meta["uid"]}]
                notes = {"resource.kubernetes.io/pod-claim-name": entry["name"]}
                more = {"ownerReferences": owners, "annotations": notes}
                made = manifest("ResourceClaim", name, meta["namespace"], meta=more, spec=spec)
                if on:
                    first = spec["devices"]["requests"][0]
                    count = (first.get("exactly") or first["firstAvailable"][0]).get("count", 1)
                    made = allocated(made, on, [free[on].pop(0) for _ in range(count)], pod)
                claims.append(made)
                status = {"name": entry["name"], "resourceClaimName": name}
                pod["status"]["resourceClaimStatuses"] = [status]
    return [*objects, *claims]
