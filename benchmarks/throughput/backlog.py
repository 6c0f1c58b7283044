"""The benchmark fleet with its last pods not yet placed."""

from benchmarks.fleet.generator import PODS_PER_NODE, fleet


def fleet_with_backlog(node_count, pending, scheduler_name):
    placed = node_count * PODS_PER_NODE - pending
    for manifest in fleet(node_count):
        if manifest["kind"] == "Pod" and (placed := placed - 1) < 0:
            spec = {key: value for key, value in manifest["spec"].items() if key != "nodeName"}
            manifest["spec"] = spec | {"schedulerName": scheduler_name}
            manifest["status"] = {"phase": "Pending", "qosClass": "Burstable"}
        yield manifest
