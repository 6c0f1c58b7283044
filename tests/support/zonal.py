"""StatefulSets whose pods are each tied to a zone by a disk, as on a cloud."""

from tests.support import builders as make

ZONE = "topology.kubernetes.io/zone"


def zonal_stateful_set(app, on, zones, **pod_fields):
    """Pods `app-0`, `app-1`... on the nodes in `on`, each with a disk in its entry of `zones`."""
    claims = [f"data-{app}-{ordinal}" for ordinal in range(len(zones))]
    each = {ordinal: {"volumes": make.mounting(claim)} for ordinal, claim in enumerate(claims)}
    *pods, stateful_set = make.workload(app, on, kind="StatefulSet", each=each, **pod_fields)
    disks = [_zonal_disk(claim, zone) for claim, zone in zip(claims, zones, strict=True)]
    wanted = {key: value for key, value in disks[0][0]["spec"].items() if key != "volumeName"}
    stateful_set["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": wanted}]
    return [*disks, *pods, stateful_set]


def _zonal_disk(name, zone):
    claim, volume = make.local_volume(name, None, storage_class="zonal")
    del volume["spec"]["local"]
    volume["spec"] |= {
        "csi": {"driver": "disk.example.com", "volumeHandle": name},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [make.node_term(ZONE, zone)]}},
    }
    return [claim, volume]
