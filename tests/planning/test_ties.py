"""What decides where a replacement runs, though the scheduler or Restow doesn't see it."""

import pytest

from restow._cluster.state import Unread
from tests.planning.scenes import DUPLICATES, OLD, RETIRING, TAINTS, load, nodes
from tests.support.builders import apart_from, cluster, local_volume, mounting, workload
from tests.support.plans import held, landings, moved, plan


def naming(node, on):
    *pods, controller = workload("web", on)
    controller["spec"]["template"]["spec"]["nodeName"] = node
    return [*pods, controller]


@pytest.mark.parametrize("options", [{}, {"allowPending": True}])
def test_a_template_that_names_the_node_brings_the_pod_back(options):
    result = plan([RETIRING, naming("n1", "n1")], TAINTS, **options)
    assert [(hold.cause, hold.detail) for hold in result.holds] == [
        ("WouldReturn", "its template sets nodeName to n1")
    ]
    assert moved(result) == []


def test_a_pod_whose_template_names_its_node_is_restarted_there():
    result = plan([nodes(2), load("n1", "2"), naming("n1", "n1")], OLD)
    assert (moved(result), landings(result)) == (["web-0"], {"n1"})


def test_a_template_that_names_another_node_is_no_prediction():
    assert held(plan([RETIRING, naming("n2", "n1")], TAINTS)) == {"web-0": "Unpredictable"}


def network_disk(mode):
    claim, volume = local_volume("data", "n1")
    del volume["spec"]["local"], volume["spec"]["nodeAffinity"]
    volume["spec"]["csi"] = {"driver": "disks.example.com", "volumeHandle": "d1"}
    claim["spec"]["accessModes"] = volume["spec"]["accessModes"] = [mode]
    return [claim, volume]


DISKS = {
    "shared, and attached to one node": ("ReadWriteOnce", "n1 n1", DUPLICATES, []),
    "not for a fresh start either": ("ReadWriteOnce", "n1 n1", OLD, []),
    "shared, and open to many nodes": ("ReadWriteMany", "n1 n1", DUPLICATES, ["web-0"]),
    "its own": ("ReadWriteOnce", "n1", OLD, ["web-0"]),
}


@pytest.mark.parametrize(("mode", "on", "strategy", "moves"), DISKS.values(), ids=list(DISKS))
def test_a_pod_stays_with_a_disk_that_cannot_follow_it(mode, on, strategy, moves):
    result = plan(
        [nodes(2), network_disk(mode), workload("web", on, volumes=mounting("data"))], strategy
    )
    assert moved(result) == moves
    assert set(held(result).values()) == (set() if moves else {"NoGain"})


@pytest.mark.parametrize(("revisions", "holds"), [("aa", {}), ("ab", {"db-0": "Unpredictable"})])
def test_the_rollout_of_a_stateful_set_that_was_not_read_shows_in_its_pods(revisions, holds):
    each = {at: {"labels": {"controller-revision-hash": r}} for at, r in enumerate(revisions)}
    *pods, _ = workload("db", "n1 n2", kind="StatefulSet", each=each)
    state = cluster(RETIRING, pods)
    state.unread["StatefulSet"] = Unread.FORBIDDEN
    result = plan(state, TAINTS)
    assert (held(result), len(result.moves)) == (holds, 1 - len(holds))


@pytest.mark.parametrize(
    ("labels", "holds"),
    [
        ({}, {}),
        ({"kubernetes.io/metadata.name": "bank"}, {}),
        ({"team": "money"}, {"web-0": "Unpredictable"}),
    ],
)
def test_a_rule_about_labels_of_namespaces_needs_them_read(labels, holds):
    rule = apart_from("db", namespaceSelector={"matchLabels": labels})
    state = cluster(RETIRING, workload("web", "n1", affinity=rule))
    state.unread["Namespace"] = Unread.ABSENT
    result = plan(state, TAINTS)
    assert (held(result), len(result.moves)) == (holds, 1 - len(holds))
