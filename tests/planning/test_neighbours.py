"""What Restow makes of the pods and nodes of other projects."""

import io
import json
import re

import pytest

from restow._cluster import neighbours
from restow._cluster.kinds import KINDS
from restow._cluster.placement import Taint
from restow._drain.rehearsal import rehearse
from restow._drain.strategy import DrainRequest
from restow._scheduler_model.profiles import Schedulers
from restow._snapshots.writing import SnapshotWriter
from tests.planning.scenes import RETIRING, TAINTS, load, nodes
from tests.planning.test_start_first import DECLINED, check
from tests.support.builders import (
    NOW,
    budget,
    cluster,
    custom_owner,
    flatten,
    local_volume,
    mounting,
    node,
    pod,
    workload,
)
from tests.support.plans import held, moved, plan
from tests.support.workloads import deployment

CA = "cluster-autoscaler.kubernetes.io"
LWS = "leaderworkerset.sigs.k8s.io"
SAFE = {f"{CA}/safe-to-evict": "true"}
VM = {"descheduler.alpha.kubernetes.io/request-evict-only": ""}
KARPENTERS = {"karpenter.sh/nodepool": "general"}


def saved(*objects):
    """Return the state that a snapshot of these objects gives, so each case proves that too."""
    writer, out = SnapshotWriter(), io.BytesIO()
    for each in flatten(objects):
        writer.add(KINDS[each["kind"]], json.dumps(each).encode())
    writer.write(out, cluster(), NOW, yaml=False)
    return cluster(json.loads(out.getvalue())["items"])


def marked(**marks):
    return workload("p", "n1 n2", kind="StatefulSet", **marks)


def group_of(size):
    return marked(labels={f"{LWS}/group-key": "9c4"}, annotations={f"{LWS}/size": size})


# The cause of the hold, or None where the pod moves.
PODS = {
    "a LeaderWorkerSet's group": (group_of("3"), "Unpredictable"),
    "a LeaderWorkerSet's group of one": (group_of("1"), None),
    "Kueue's label": (marked(labels={"kueue.x-k8s.io/pod-group-name": "g"}), "Unpredictable"),
    "Kueue's annotation": (
        marked(annotations={"kueue.x-k8s.io/pod-group-name": "g"}),
        "Unpredictable",
    ),
    "KAI's group": (marked(annotations={"pod-group-name": "pg-p"}), "Unpredictable"),
    "a Deployment under KAI": (deployment("p", "n1 n2", annotations={"pod-group-name": "g"}), None),
    "a Deployment under Volcano": (
        deployment("p", "n1 n2", annotations={"scheduling.volcano.sh/group-name": "g"}),
        "Unpredictable",
    ),
    "safe to evict on completion": (
        marked(annotations={f"{CA}/safe-to-evict": "on-completion"}),
        "Protected",
    ),
    "safe to evict": (marked(annotations=SAFE), None),
}


@pytest.mark.parametrize(("objects", "cause"), PODS.values(), ids=list(PODS))
def test_a_pods_marks_decide_whether_it_moves(objects, cause):
    result = plan(saved(RETIRING, objects), TAINTS)
    assert (moved(result), held(result)) == (([], {"p-0": cause}) if cause else (["p-0"], {}))


def test_a_plan_says_that_it_takes_a_vm_to_migrate():
    result = plan(saved(RETIRING, workload("vm", "n1", annotations=VM)), TAINTS)
    [warning] = (it.message for it in result.warnings if it.code == "MigrationAssumed")
    assert "shop/vm-0" in warning
    assert "evictionStrategy" in warning


READ_TO_START_FIRST = [name for name in DECLINED if re.search("Rollout|Value|DaemonSet", name)]


@pytest.mark.parametrize("name", READ_TO_START_FIRST)
def test_a_snapshot_keeps_what_decides_whether_a_pod_starts_first(name):
    objects, says = DECLINED[name]
    check(plan(saved(RETIRING, objects, guard("web")), TAINTS, startFirst="WhenNeeded"), says)


TRANSIENT = {
    f"status-taint.{CA}/updating": True,
    f"startup-taint.{CA}/agent": True,
    "karpenter.sh/unregistered": True,
    "karpenter.sh/disrupted": False,
}


@pytest.mark.parametrize(("key", "transient"), TRANSIENT.items())
def test_a_taint_is_waited_out_only_if_its_node_stays(key, transient):
    assert Taint(key, effect="NoSchedule").transient is transient


CAPACITY_TYPES = {
    "karpenter.sh/capacity-type=reserved": "reserved",
    "eks.amazonaws.com/capacityType=ON_DEMAND": "on-demand",
    "cloud.google.com/gke-spot=true": "spot",
    "cloud.google.com/gke-preemptible=true": "spot",
    "kubernetes.azure.com/scalesetpriority=spot": "spot",
    "kubernetes.azure.com/priority=regular": "on-demand",
    "cloud.google.com/gke-provisioning=standard": "on-demand",
    "cloud.google.com/gke-spot=false": "",
}


@pytest.mark.parametrize(("label", "expected"), CAPACITY_TYPES.items())
def test_each_cloud_has_its_own_label_for_spot(label, expected):
    assert neighbours.capacity_type(dict([label.split("=")])) == expected


def longhorn(kind="InstanceManager", on="n1", **more):
    name = f"manager-{on}"
    owners = [custom_owner(f"longhorn.io/v1beta2/{kind}", name)]
    return pod(name, on, owners=owners, labels={"app": name}, restartPolicy="Never", **more)


def guard(app, **more):
    return budget(app, allowed=0, maxUnavailable=None, minAvailable=1, **more)


def agent(**more):
    return pod("agent", "n1", owners=[custom_owner("example.com/v1/Agent", "agent")], **more)


def consolidated(*objects, **args):
    strategy = {"Consolidate": {"maxNodes": "100%", **args}}
    return plan(saved(objects), strategy, fence=True, startFirst="WhenNeeded")


IDLE = [nodes(2), load("n2", "2"), deployment("web", "n1")]
# What the reason for keeping n1 says, or None where it is emptied.
RESIDENTS = {
    "an agent marked as a DaemonSet's": (agent(annotations={f"{CA}/daemonset-pod": "true"}), None),
    "a manager that Longhorn lets go": (longhorn(annotations=SAFE), None),
    "a manager that it still guards": (
        [longhorn(annotations=SAFE), guard("manager-n1")],
        "the budget manager-n1",
    ),
    "a manager without the mark": (longhorn(), "put it back"),
}


@pytest.mark.parametrize(("objects", "says"), RESIDENTS.values(), ids=list(RESIDENTS))
def test_some_pods_go_with_their_node(objects, says):
    result = consolidated(IDLE, objects)
    emptied = [it.node for it in result.emptied]
    assert (moved(result), emptied) == (([], []) if says else (["web-0"], ["n1"]))
    assert not says or says in {it.node: it.detail for it in result.kept}["n1"]


AUTOSCALER = load("k1", "10m", image="example.com/autoscaling/cluster-autoscaler:v1.34")
BESIDE_KARPENTER = {
    "alone": ([], {}, []),
    "with a selector": ([], {"nodeSelector": "kubernetes.io/hostname=n1"}, ["n1"]),
    "with cluster-autoscaler": ([AUTOSCALER], {}, ["n1"]),
}


@pytest.mark.parametrize(
    ("more", "args", "emptied"), BESIDE_KARPENTER.values(), ids=list(BESIDE_KARPENTER)
)
def test_karpenter_removes_only_its_own_nodes(more, args, emptied):
    pool = [node("n1"), node("k1", labels=KARPENTERS), pod("bare", "k1")]
    result = consolidated(pool, deployment("web", "n1"), more, **args, minNodes=0)
    assert [it.node for it in result.emptied] == emptied
    assert emptied or "Karpenter" in {it.node: it.detail for it in result.kept}["n1"]


@pytest.mark.parametrize(
    ("cpu", "labels", "warns"), [("2", {}, True), ("1900m", {}, False), ("2", KARPENTERS, False)]
)
def test_it_warns_where_daemon_sets_alone_would_keep_the_node(cpu, labels, warns):
    daemon = workload("logs", "n1", kind="DaemonSet", cpu=cpu)
    result = consolidated(node("n1", labels=labels), node("n2"), IDLE[1:], daemon)
    assert [it.node for it in result.emptied] == ["n1"]
    assert ("AutoscalerThreshold" in {it.code for it in result.warnings}) is warns


def postgres(*on, replica=None, **primary):
    """Instances `db-0`, `db-1`..., of which the first is the primary, and that one's budget."""
    owners = [custom_owner("postgresql.cnpg.io/v1/Cluster", "db")]
    role = {"cnpg.io/instanceRole": "primary"}
    each = {0: {"labels": {"app": "db", **role}, **primary}, 1: replica or {}}
    pods = workload("db", on, kind="Custom", owners=owners, each=each)
    return [pods, guard("db", name="db-primary", selector={"matchLabels": role})]


# The pods that move, in order, and the cause of each that is left.
DRAINS = {
    "an instance manager goes last": (
        [longhorn(), guard("manager-n1"), workload("web", "n1 n2")],
        ["web-0", "manager-n1"],
        [],
    ),
    "but not past somebody else's budget": (
        [longhorn(), guard("manager-n1", name="ours")],
        [],
        ["DisruptionBudget"],
    ),
    "a backing image manager would only come back": ([longhorn("BackingImageManager")], [], []),
    "a share manager never ends, so it moves": ([longhorn("ShareManager")], ["manager-n1"], []),
    "a primary with a replica": (postgres("n1", "n2"), ["db-0"], []),
    "a lone instance": (postgres("n1"), [], ["DisruptionBudget"]),
    "a replica that is not Ready": (
        postgres("n1", "n2", replica={"ready": False}),
        [],
        ["DisruptionBudget"],
    ),
    "a replica on a cordoned node": (
        [node("n4", cordoned=True), postgres("n1", "n4")],
        [],
        ["DisruptionBudget"],
    ),
    "a primary that its disk ties down": (
        [postgres("n1", "n2", volumes=mounting("data")), local_volume("data", "n1")],
        [],
        ["NoRoom"],
    ),
}


@pytest.mark.parametrize(("objects", "moves", "stuck"), DRAINS.values(), ids=list(DRAINS))
def test_a_rehearsal_plays_what_an_operator_does_after_the_cordon(objects, moves, stuck):
    state = saved(nodes(3), objects)
    rehearsal = rehearse(DrainRequest(nodes=("n1",)), state, Schedulers.default(), NOW)
    assert moved(rehearsal) == moves
    assert ([it.cause for it in rehearsal.stuck], rehearsal.awaited) == (stuck, ())
