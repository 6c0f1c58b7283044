"""WaitForFirstConsumer claims. The tests play the provisioner and the volume controller."""

import pytest

from tests.live.scheduling import event, fetch, landing, ours, refusal, scheduling, with_stock_roles
from tests.support.builders import NAMESPACE, local_volume, manifest, mounting, node
from tests.support.waiting import eventually

CLAIM, VOLUME = "PersistentVolumeClaim", "PersistentVolume"
SELECTED_NODE = "volume.kubernetes.io/selected-node"


@pytest.fixture
def cluster(cluster_without_scheduler):
    return cluster_without_scheduler


def storage_class(provisioner):
    late = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}
    return manifest("StorageClass", "local", **late)


def open_claim(name):
    claim, _ = local_volume(name, "nowhere")
    del claim["spec"]["volumeName"], claim["metadata"]["annotations"], claim["status"]
    return claim


def free_volume(name, on):
    _, volume = local_volume(name, on)
    del volume["spec"]["claimRef"]
    return volume | {"status": {"phase": "Available"}}


def complete(cluster, claim, volume):
    done = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    cluster.api.patch(CLAIM, claim, {"metadata": done, "spec": {"volumeName": volume}}, NAMESPACE)


def test_each_pod_gets_its_own_volume_and_is_bound_only_after_its_claim(cluster):
    names, hosts = ("one", "two", "three"), {"pv-x": "a", "pv-y": "b"}
    cluster.stage(
        [node("a"), node("b"), node("bare", cpu="64")],
        storage_class("kubernetes.io/no-provisioner"),
        [free_volume("x", "a"), free_volume("y", "b")],
        [open_claim(name) for name in names],
        [ours(name, age=90 - at, volumes=mounting(name)) for at, name in enumerate(names)],
    )
    with scheduling(with_stock_roles(cluster)):
        assert "didn't find available persistent volumes" in refusal(cluster, "three")
        holders = {
            volume: eventually(
                lambda it=volume: cluster.api.get(VOLUME, it)["spec"].get("claimRef")
            )
            for volume in hosts
        }
        assert sorted(each["name"] for each in holders.values()) == ["one", "two"]
        for volume, holder in holders.items():
            name = holder["name"]
            assert holder["uid"] == cluster.api.get(CLAIM, name, NAMESPACE)["metadata"]["uid"]
            assert "nodeName" not in fetch(cluster, name)["spec"]
            complete(cluster, name, volume)
            assert landing(cluster, name) == hosts[volume]


def test_a_provisioner_is_told_the_node_and_may_ask_for_another_try(cluster):
    cluster.stage(
        node("a"),
        storage_class("example.com/disks"),
        open_claim("data"),
        ours("db", volumes=mounting("data")),
    )

    def selected():
        claim = cluster.api.get(CLAIM, "data", NAMESPACE)
        return claim["metadata"].get("annotations", {}).get(SELECTED_NODE)

    with scheduling(with_stock_roles(cluster)):
        assert eventually(selected) == "a"
        cluster.api.patch("Node", "a", {"spec": {"unschedulable": True}})
        # One watch brings both changes in order, so a pod on b shows that the cordon was seen.
        cluster.stage(node("b"), ours("probe", nodeSelector={"kubernetes.io/hostname": "b"}))
        assert landing(cluster, "probe") == "b"
        given_up = {"metadata": {"annotations": {SELECTED_NODE: None}}}
        cluster.api.patch(CLAIM, "data", given_up, NAMESPACE)
        assert (
            "could not be provisioned on a" in event(cluster, "db", "FailedScheduling")["message"]
        )
        assert eventually(selected) == "b"
        cluster.stage(local_volume("data", "b")[1])
        complete(cluster, "data", "pv-data")
        assert landing(cluster, "db") == "b"
