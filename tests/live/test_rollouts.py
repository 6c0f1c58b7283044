"""An Argo Rollout's pod starts first, on the real ReplicaSet controller and the chart's account."""

from contextlib import suppress

from tests.live.releases import document, nodes_of, released, stage
from tests.live.test_install import install
from tests.live.test_start_first_rights import ASIDE, ONLY_FIRST
from tests.support import admission
from tests.support.api import ApiError
from tests.support.runs import run_once
from tests.support.waiting import eventually
from tests.support.workloads import HASH, ROLLOUT_HASH, rollout

SCHEMA = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
DEFINITION = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "rollouts.argoproj.io"},
    "spec": {
        "group": "argoproj.io",
        "scope": "Namespaced",
        "names": {"kind": "Rollout", "plural": "rollouts"},
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": SCHEMA}],
    },
}


def test_one_pod_is_handed_over_and_another_is_put_back(cluster):
    def created(manifest):
        with suppress(ApiError, KeyError):  # The server may not serve the kind yet.
            return cluster.api.create(manifest)

    cluster.api.create(DEFINITION)
    works, crashes = rollout("works", "n1"), rollout("crashes", "n1")
    stage(cluster, works[:-1], crashes[:-1])
    for top in (works[-1], crashes[-1]):
        eventually(lambda top=top: created(top), "a Rollout")
    cluster.kubelet.behave("crashing", labels={"app": "crashes"})
    install(cluster, deschedulerPolicy=ONLY_FIRST, **ASIDE)
    admission.catch_up(cluster.api)
    run_once(cluster, document(), kubeconfig=cluster.kubeconfig_of("descheduler", "ops"))
    assert (cluster.evicted(), released(cluster)) == (["shop/works-0"], [])
    eventually(lambda: nodes_of(cluster, "works") == ["n2"], "the old pod to go")
    eventually(lambda: nodes_of(cluster, "crashes") == ["n1"], "the replacement to go")
    [kept] = cluster.pods(app="crashes")
    assert kept["metadata"]["labels"] == {"app": "crashes", ROLLOUT_HASH: HASH}
    assert kept["metadata"]["ownerReferences"][0]["controller"]
