"""What is known of other projects that run in a cluster: one row for each, with its source.

No other module spells their labels, annotations, taints or kinds. To add a project, add a row here
and a case to `tests/planning/test_neighbours.py`. An annotation is decoded, and saved in snapshots,
as soon as a row names it.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Final, NamedTuple

from restow._cluster.wire import Owner


class Mark(NamedTuple):
    """Matches a label or an annotation that has one of `values`, or any value if none is listed."""

    key: str
    values: tuple[str, ...]
    is_label: bool

    def accepts(self, value: str | None) -> bool:
        return value is not None and (not self.values or value in self.values)

    def among(self, labels: Mapping[str, str]) -> bool:
        return self.accepts(labels.get(self.key))


def _label(key: str, *values: str) -> Mark:
    return Mark(key, values, is_label=True)


def _annotation(key: str, *values: str) -> Mark:
    return Mark(key, values, is_label=False)


@dataclass(frozen=True, kw_only=True)
class Neighbour:
    name: str
    source: str  # a repository on GitHub and the files or names in it, where there is one

    # These describe the project's pods. An owner is written `group/Kind`.
    gang: tuple[Mark, ...] = ()  # such a pod stops or starts only with the rest of its group
    gang_of_one: tuple[Mark, ...] = ()  # such a pod is alone in its group, so `gang` doesn't apply
    same_name_owners: tuple[str, ...] = ()  # these reuse a pod's name once it has gone
    pinned_owners: tuple[str, ...] = ()  # these also put the new pod on the same node
    retiring_owners: tuple[str, ...] = ()  # on a cordon, these drop the pod and its budget
    never_evicted: tuple[Mark, ...] = ()  # an autoscaler leaves such a pod running
    node_agent: tuple[Mark, ...] = ()  # an autoscaler removes a node from under such a pod
    resized: tuple[Mark, ...] = ()  # a webhook has set its requests, and will set the next pod's
    hash_labels: tuple[str, ...] = ()  # its ReplicaSets use this in place of pod-template-hash
    images: tuple[str, ...] = ()  # part of the name of the project's container image

    # These say how the project answers an eviction or a cordon.
    migrated: tuple[Mark, ...] = ()  # such a pod's eviction is refused, and a new pod takes over
    migrating: tuple[Mark, ...] = ()  # such a pod's migration has begun
    rolled_owners: tuple[str, ...] = ()  # these restart a pod themselves, if a budget bars eviction
    not_rolled: tuple[Mark, ...] = ()  # such a pod is an exception to `rolled_owners`
    rolling: tuple[Mark, ...] = ()  # such a pod is about to be restarted
    promises: tuple[str, ...] = ()  # a refusal with this text means that it will move the pod
    primary: tuple[Mark, ...] = ()  # on a cordoned node, such a pod hands its role to a sibling

    # These describe the project's nodes.
    pool_labels: tuple[str, ...] = ()
    capacity_labels: tuple[str, ...] = ()  # their value is the capacity type
    spot: tuple[Mark, ...] = ()
    virtual: tuple[Mark, ...] = ()  # a service that bills by the pod, with no machine to give back
    keeps_node: tuple[Mark, ...] = ()  # an autoscaler doesn't remove such a node
    removal_taints: tuple[str, ...] = ()  # an autoscaler is removing the node
    candidate_taints: tuple[str, ...] = ()  # an autoscaler thinks of removing it
    transient_taints: tuple[str, ...] = ()  # patterns of taint keys that are soon removed


_CA = "cluster-autoscaler.kubernetes.io"
_DESCHEDULER = "descheduler.alpha.kubernetes.io"
# These have a syntax of their own, so the code that reads them asks for them by name.
SAFE_TO_EVICT: Final = f"{_CA}/safe-to-evict"
SAFE_LOCAL_VOLUMES: Final = f"{_CA}/safe-to-evict-local-volumes"
DO_NOT_DISRUPT: Final = "karpenter.sh/do-not-disrupt"

# An earlier row's pool label wins, so an autoscaler's comes before a cloud's.
NEIGHBOURS: Final = (
    KARPENTER := Neighbour(
        name="Karpenter",
        source="kubernetes-sigs/karpenter: pkg/controllers/state/statenode.go, disruption/queue.go",
        pool_labels=("karpenter.sh/nodepool",),
        capacity_labels=("karpenter.sh/capacity-type",),
        keeps_node=(_annotation(DO_NOT_DISRUPT, "true"),),
        removal_taints=("karpenter.sh/disrupted", "karpenter.sh/disruption"),
        transient_taints=(r"karpenter\.sh/unregistered",),
    ),
    CLUSTER_AUTOSCALER := Neighbour(
        name="cluster-autoscaler",
        source="kubernetes/autoscaler: cluster-autoscaler/FAQ.md, simulator/drainability/rules",
        images=("cluster-autoscaler",),
        never_evicted=(_annotation(SAFE_TO_EVICT, "false", "on-completion"),),
        node_agent=(_annotation(f"{_CA}/daemonset-pod", "true"),),
        keeps_node=(_annotation(f"{_CA}/scale-down-disabled", "true"),),
        removal_taints=("ToBeDeletedByClusterAutoscaler",),
        candidate_taints=("DeletionCandidateOfClusterAutoscaler",),
        transient_taints=(rf"(startup|ignore|status)-taint\.{re.escape(_CA)}/.*",),
    ),
    Neighbour(
        name="Vertical Pod Autoscaler",
        source="kubernetes/autoscaler: vertical-pod-autoscaler/pkg/admission-controller",
        resized=tuple(
            map(_annotation, ("vpaUpdates", "vpaInPlaceUpdated", "vpaObservedContainers"))
        ),
    ),
    Neighbour(
        name="EKS",
        source="kubernetes/autoscaler: cluster-autoscaler/cloudprovider/aws/aws_wrapper.go",
        pool_labels=("eks.amazonaws.com/nodegroup", "alpha.eksctl.io/nodegroup-name"),
        capacity_labels=("eks.amazonaws.com/capacityType",),
        virtual=(_label("eks.amazonaws.com/compute-type", "fargate"),),
    ),
    Neighbour(
        name="GKE",
        source="kubernetes/autoscaler: cluster-autoscaler/cloudprovider/gce/gce_price_model.go",
        pool_labels=("cloud.google.com/gke-nodepool",),
        capacity_labels=("cloud.google.com/gke-provisioning",),
        spot=(
            _label("cloud.google.com/gke-spot", "true"),
            _label("cloud.google.com/gke-preemptible", "true"),
        ),
    ),
    Neighbour(
        name="AKS",
        source="MicrosoftDocs/azure-aks-docs: articles/aks/use-labels.md",
        pool_labels=("kubernetes.azure.com/agentpool",),
        capacity_labels=("kubernetes.azure.com/priority", "kubernetes.azure.com/scalesetpriority"),
    ),
    Neighbour(
        name="kOps",
        source="kubernetes/kops: NodeLabelInstanceGroup",
        pool_labels=("kops.k8s.io/instancegroup",),
    ),
    Neighbour(
        name="DigitalOcean",
        source="the labels of its nodes, in published output of kubectl",
        pool_labels=("doks.digitalocean.com/node-pool",),
    ),
    Neighbour(
        name="Virtual Kubelet",
        source="virtual-kubelet/virtual-kubelet: node/nodeutil/controller.go",
        virtual=(_label("type", "virtual-kubelet"),),
    ),
    Neighbour(
        name="Cluster API",
        source="kubernetes-sigs/cluster-api: NodeUninitializedTaint",
        transient_taints=(r"node\.cluster\.x-k8s\.io/uninitialized",),
    ),
    Neighbour(
        name="Node Readiness Controller",
        source="kubernetes-sigs/node-readiness-controller: README.md",
        transient_taints=(r"readiness\.k8s\.io/.*",),
    ),
    Neighbour(
        name="KubeVirt",
        source="kubevirt/kubevirt: docs/handling-eviction-requests.md",
        migrated=(_annotation(f"{_DESCHEDULER}/request-evict-only"),),
        migrating=(_annotation(f"{_DESCHEDULER}/eviction-in-progress"),),
        promises=("Eviction triggered evacuation", "Evacuation in progress"),
    ),
    Neighbour(
        name="Strimzi",
        source="strimzi/drain-cleaner: README.md",
        same_name_owners=("core.strimzi.io/StrimziPodSet",),
        rolled_owners=("core.strimzi.io/StrimziPodSet",),
        not_rolled=(_label("strimzi.io/kind", "KafkaConnect", "KafkaMirrorMaker2"),),
        rolling=(_annotation("strimzi.io/manual-rolling-update", "true"),),
        promises=("will be rolled by the Strimzi Cluster Operator",),
    ),
    Neighbour(
        name="CloudNativePG",
        source="cloudnative-pg/cloudnative-pg: internal/controller/replicas.go",
        same_name_owners=("postgresql.cnpg.io/Cluster",),
        primary=(_label("cnpg.io/instanceRole", "primary"),),
    ),
    Neighbour(
        name="Longhorn",
        source="longhorn/longhorn-manager: controller/instance_manager_controller.go",
        pinned_owners=("longhorn.io/InstanceManager", "longhorn.io/BackingImageManager"),
        retiring_owners=("longhorn.io/InstanceManager",),
        same_name_owners=("longhorn.io/ShareManager",),
    ),
    Neighbour(
        name="Argo Rollouts",  # `rollout.py` reads its kind
        source="argoproj/argo-rollouts: rollout/sync.go, rollout/service.go",
        hash_labels=("rollouts-pod-template-hash",),
    ),
    Neighbour(
        name="LeaderWorkerSet",
        source="kubernetes-sigs/lws: pkg/controllers/pod_controller.go",
        gang=(_label("leaderworkerset.sigs.k8s.io/group-key"),),
        gang_of_one=(_annotation("leaderworkerset.sigs.k8s.io/size", "1"),),
    ),
    Neighbour(
        name="Kueue",
        source="kubernetes-sigs/kueue: pkg/controller/jobs/pod/constants/constants.go",
        gang=(
            _label("kueue.x-k8s.io/pod-group-name"),
            _annotation("kueue.x-k8s.io/pod-group-name"),
        ),
    ),
    Neighbour(
        name="KAI Scheduler",
        source="kai-scheduler/KAI-Scheduler: docs/developer/pod-grouper.md",
        gang=(_annotation("pod-group-name"),),
        gang_of_one=(_label("pod-template-hash"),),  # each pod of a Deployment has its own group
    ),
    Neighbour(
        name="Volcano",
        source="volcano-sh/apis: pkg/apis/scheduling/v1beta1/labels.go",
        gang=(
            _annotation("scheduling.k8s.io/group-name"),
            _annotation("scheduling.volcano.sh/group-name"),
        ),
    ),
    Neighbour(
        name="Coscheduling",
        source="kubernetes-sigs/scheduler-plugins: pkg/coscheduling/README.md",
        gang=(
            _label("scheduling.x-k8s.io/pod-group"),
            _label("pod-group.scheduling.sigs.k8s.io"),
            _label("pod-group.scheduling.sigs.k8s.io/name"),
        ),
    ),
    Neighbour(
        name="Koordinator",
        source="koordinator-sh/koordinator: apis/extension/coscheduling.go",
        gang=(_annotation("gang.scheduling.koordinator.sh/name"),),
    ),
    Neighbour(
        name="YuniKorn",
        source="apache/yunikorn-k8shim: pkg/common/constants/constants.go",
        gang=(_annotation("yunikorn.apache.org/task-group-name"),),
    ),
)

# This merges all rows, for the callers that don't care which project a label or kind is from.
ANY: Final = Neighbour(
    name="",
    source="",
    **{
        column.name: tuple(each for row in NEIGHBOURS for each in getattr(row, column.name))
        for column in fields(Neighbour)
        if column.default == ()
    },
)
# The clouds' other words for the two usual capacity types.
_CAPACITY_TYPES: Final = {
    "preemptible": "spot",
    **dict.fromkeys(("on_demand", "regular", "standard"), "on-demand"),
}
GANG_PROJECTS: Final = tuple(row for row in NEIGHBOURS if row.gang)

_POD_MARKS = (
    each
    for column, cells in vars(ANY).items()
    for each in cells
    if isinstance(each, Mark) and column != "keeps_node"
)
POD_ANNOTATIONS: Final = sorted(
    {each.key for each in _POD_MARKS if not each.is_label} | {SAFE_LOCAL_VOLUMES, DO_NOT_DISRUPT}
)
NODE_ANNOTATIONS: Final = [each.key for each in ANY.keeps_node]


def is_listed(owner: Owner, kinds: Iterable[str]) -> bool:
    """Whether an owner is of one of these kinds."""
    if owner.api_version:
        return f"{owner.group}/{owner.kind}" in kinds
    # The first snapshot format saved no API group, and the kind Cluster is too common to guess at.
    return owner.kind != "Cluster" and any(it.endswith(f"/{owner.kind}") for it in kinds)


def pool_of(labels: Mapping[str, str]) -> tuple[str, str] | None:
    """Return the label that names a node's pool, and its value."""
    return next(((key, labels[key]) for key in ANY.pool_labels if key in labels), None)


def capacity_type(labels: Mapping[str, str]) -> str:
    """Return `spot`, `on-demand` or the like, or "" if a node's labels don't say."""
    if any(mark.among(labels) for mark in ANY.spot):
        return "spot"
    written = next(filter(None, map(labels.get, ANY.capacity_labels)), "").lower()
    return _CAPACITY_TYPES.get(written, written)


def is_virtual(labels: Mapping[str, str]) -> bool:
    return any(mark.among(labels) for mark in ANY.virtual)
