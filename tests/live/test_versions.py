"""The model against the oldest kube-scheduler that it knows, and against gates of later ones."""

from restow._scheduler_model.config import load_schedulers
from tests.scheduler_model import storage_builders as storage
from tests.scheduler_model.asking import fits
from tests.scheduler_model.differential import LATER_GATES, Tally, compare, read_state
from tests.scheduler_model.random_clusters import scenario
from tests.support.api import node_of
from tests.support.builders import node, pod, record
from tests.support.commands import run
from tests.support.control_plane import ControlPlane
from tests.support.programs import COMPARED_VERSIONS, program
from tests.support.waiting import eventually

GPU = "example.com/gpu"


def test_the_model_agrees_with_the_oldest_scheduler(tmp_path):
    oldest, tally, printed = COMPARED_VERSIONS[0], Tally(), tmp_path / "scheduler.yaml"
    with ControlPlane(small=True, version=oldest) as cluster, cluster.kubelet.paused():
        cluster.scheduler.stop()
        compare(cluster, scenario(1000, incoming=60), tally)
        flags = [f"--kubeconfig={cluster.kubeconfig}", f"--write-config-to={printed}"]
        run([program("kube-scheduler", oldest), "--secure-port=0", *flags])
    assert tally.disagreements == []
    assert tally.pods == 60
    assert {"NodePorts", "NodeVolumeLimits", "VolumeBinding"} <= set(tally.refusing)
    schedulers = load_schedulers(printed)
    assert schedulers.profile("default-scheduler").known
    assert schedulers.warnings == []


def test_storage_is_scored_as_the_gate_of_1_37_scores_it(cluster_without_scheduler):
    tally, made = Tally(), scenario(1, incoming=30, nodes=12, new_claims=True)
    # Many of the random pods fit nowhere, so some that surely have a choice go first.
    made.objects.append(storage.storage_class("uneven", "metered.example.com"))
    made.objects.extend(
        storage.capacity("uneven", *each)
        for each in zip("abc", ("9Gi", "20Gi", "70Gi"), strict=True)
    )
    for size in ("1Gi", "3Gi", "8Gi"):
        name = f"wants-{size.lower()}"
        made.objects.append(storage.claim(name, "uneven", size=size))
        made.incoming.insert(0, pod(name, volumes=storage.claiming(name)))
    with cluster_without_scheduler.kubelet.paused():
        compare(cluster_without_scheduler, made, tally, gates=LATER_GATES)
    assert tally.disagreements == []
    assert tally.deciding["VolumeBinding"] >= 3


def test_a_resource_that_a_device_class_backs_needs_no_allocatable():
    gate, resources = "--feature-gates=DRAExtendedResource=true", "/apis/resource.k8s.io/v1"
    offer = {
        "driver": "gpu.example.com",
        "nodeName": "n1",
        "pool": {"name": "n1", "generation": 1, "resourceSliceCount": 1},
        "devices": [{"name": "first"}],
    }
    asking = {"name": "app", "image": "app", "resources": {"limits": {GPU: "1"}}}
    with ControlPlane(idle=True, small=True, apiserver_flags=[gate]) as cluster:
        api = cluster.api
        for plural, spec in (
            ("deviceclasses", {"extendedResourceName": GPU}),
            ("resourceslices", offer),
        ):
            api.request(
                "POST", f"{resources}/{plural}", {"metadata": {"name": "gpu"}, "spec": spec}
            )
        cluster.stage(node("n1"))
        cluster.scheduler.start(flags=[gate])
        api.create(pod("infer", namespace="default", containers=[asking]))
        eventually(lambda: node_of(api.get("Pod", "infer", "default")), "the pod to be bound")
        placed, state = record(api.get("Pod", "infer", "default")), read_state(api)
    state.delete("Pod", "default", "infer")
    assert GPU not in state.nodes.records[0].allocatable
    assert placed.shape.claims_devices
    assert fits(state, placed) == "n1"
