"""The fields that the API server knows in a workload or a budget, and the type of each.

A misspelt `resources` would otherwise be judged as a pod that asks for nothing. Each entry lists
a mapping's fields as `name` or `name:type`, with `!` after the name of one that is required. A
type is another entry, `[type]` for a list, `{type}` for a mapping of names, the words of an
enumeration as `A|B`, or a scalar of `validation.py`. A field with no type is not looked into.
"""

from functools import cache
from typing import NamedTuple

from restow._cluster.wire import PREFERRED, REQUIRED

# The fields are those of this release, and the few later ones that the scheduler model reads.
COMPLETE_UP_TO = (1, 34)

_OBJECT = "apiVersion kind metadata:Meta status"
_WORKLOAD = "selector!:Selector template!:Template minReadySeconds:count"
_FIELDS = {
    "Meta": """name:text generateName namespace:text labels:Labels annotations:{text} uid
        resourceVersion generation creationTimestamp deletionTimestamp deletionGracePeriodSeconds
        ownerReferences finalizers managedFields selfLink""",
    "Pod": f"{_OBJECT} spec!:PodSpec",
    "Deployment": f"{_OBJECT} spec!:DeploymentSpec",
    "DeploymentSpec": f"""{_WORKLOAD} replicas:count strategy:DeploymentStrategy paused:flag
        revisionHistoryLimit:count progressDeadlineSeconds:count""",
    "DeploymentStrategy": "type:RollingUpdate|Recreate rollingUpdate:Pace",
    "Pace": "maxSurge:share maxUnavailable:share",
    "StatefulSet": f"{_OBJECT} spec!:StatefulSetSpec",
    "StatefulSetSpec": f"""{_WORKLOAD} replicas:count serviceName:text revisionHistoryLimit
        volumeClaimTemplates:[PersistentVolumeClaim] podManagementPolicy:OrderedReady|Parallel
        updateStrategy:StatefulSetStrategy persistentVolumeClaimRetentionPolicy
        ordinals:Ordinals""",
    "StatefulSetStrategy": "type:RollingUpdate|OnDelete rollingUpdate:Partition",
    "Partition": "partition:count maxUnavailable:share",
    "Ordinals": "start:count",
    "DaemonSet": f"{_OBJECT} spec!:DaemonSetSpec",
    "DaemonSetSpec": f"{_WORKLOAD} updateStrategy:DaemonSetStrategy revisionHistoryLimit",
    "DaemonSetStrategy": "type:RollingUpdate|OnDelete rollingUpdate:Pace",
    "ReplicaSet": f"{_OBJECT} spec!:ReplicaSetSpec",
    "ReplicaSetSpec": f"{_WORKLOAD} replicas:count",
    "ReplicationController": f"{_OBJECT} spec!:ReplicationControllerSpec",
    "ReplicationControllerSpec": """selector:Labels template!:Template replicas:count
        minReadySeconds:count""",
    "Job": f"{_OBJECT} spec!:JobSpec",
    "JobSpec": """template!:Template parallelism:count completions:count activeDeadlineSeconds
        podFailurePolicy successPolicy backoffLimit:count backoffLimitPerIndex maxFailedIndexes
        selector:Selector manualSelector ttlSecondsAfterFinished completionMode suspend:flag
        podReplacementPolicy managedBy""",
    "PodDisruptionBudget": f"{_OBJECT} spec:BudgetSpec",
    "BudgetSpec": """selector:Selector minAvailable:share maxUnavailable:share
        unhealthyPodEvictionPolicy:IfHealthyBudget|AlwaysAllow""",
    "HorizontalPodAutoscaler": f"{_OBJECT} spec!:AutoscalerSpec",
    "AutoscalerSpec": """scaleTargetRef!:ScaleTarget minReplicas:count maxReplicas!:count metrics
        behavior targetCPUUtilizationPercentage""",
    "ScaleTarget": "apiVersion kind!:text name!:text",
    "PersistentVolumeClaim": f"{_OBJECT} spec!:ClaimSpec",
    "ClaimSpec": """accessModes:[text] selector:Selector resources!:ClaimResources volumeName:text
        storageClassName:text volumeMode:text dataSource dataSourceRef
        volumeAttributesClassName:text""",
    "ClaimResources": "requests!:{amount} limits",
    "ResourceQuota": f"{_OBJECT} spec:QuotaSpec",
    "QuotaSpec": "hard:{amount} scopes scopeSelector",
    "Template": "metadata:Meta spec!:PodSpec",
    "PodSpec": """containers!:[Container] initContainers:[Container] volumes:[Volume]
        ephemeralContainers restartPolicy:Always|OnFailure|Never terminationGracePeriodSeconds
        activeDeadlineSeconds dnsPolicy nodeSelector:Labels serviceAccountName serviceAccount
        automountServiceAccountToken nodeName:text hostNetwork:flag hostPID hostIPC
        shareProcessNamespace securityContext imagePullSecrets hostname subdomain affinity:Affinity
        schedulerName:text tolerations:[Toleration] hostAliases priorityClassName:text priority
        dnsConfig readinessGates runtimeClassName:text enableServiceLinks preemptionPolicy overhead
        topologySpreadConstraints:[Spread] setHostnameAsFQDN os hostUsers schedulingGates
        resourceClaims resources:Resources hostnameOverride workloadRef schedulingGroup""",
    "Container": """name!:text image!:text command:[text] args:[text] workingDir ports:[Port]
        envFrom env:[Variable] resources:Resources resizePolicy restartPolicy restartPolicyRules
        volumeMounts:[Mount] volumeDevices livenessProbe readinessProbe startupProbe lifecycle
        terminationMessagePath terminationMessagePolicy imagePullPolicy:Always|IfNotPresent|Never
        securityContext stdin stdinOnce tty""",
    "Port": "name:text containerPort!:count hostPort:count protocol:TCP|UDP|SCTP hostIP:text",
    "Variable": "name!:text value:text valueFrom",
    "Resources": "requests:{amount} limits:{amount} claims",
    "Mount": """name!:text mountPath!:text readOnly recursiveReadOnly subPath mountPropagation
        subPathExpr bindMountOptions""",
    "Volume": """name!:text persistentVolumeClaim:ClaimSource hostPath emptyDir gcePersistentDisk
        awsElasticBlockStore gitRepo secret nfs iscsi glusterfs rbd flexVolume cinder cephfs flocker
        downwardAPI fc azureFile configMap vsphereVolume quobyte azureDisk photonPersistentDisk
        projected portworxVolume scaleIO storageos csi ephemeral image""",
    "ClaimSource": "claimName!:text readOnly",
    "Toleration": """key:text operator:Exists|Equal|Lt|Gt value:text tolerationSeconds
        effect:NoSchedule|PreferNoSchedule|NoExecute""",
    "Affinity": "nodeAffinity:NodeAffinity podAffinity:PodAffinity podAntiAffinity:PodAffinity",
    "NodeAffinity": f"{REQUIRED}:NodeSelector {PREFERRED}:[WeightedNodeTerm]",
    "NodeSelector": "nodeSelectorTerms!:[NodeTerm]",
    "WeightedNodeTerm": "weight!:weight preference:NodeTerm",
    "NodeTerm": "matchExpressions:[NodeExpression] matchFields",
    "NodeExpression": "key!:text operator!:text values:[text]",
    "PodAffinity": f"{REQUIRED}:[PodTerm] {PREFERRED}:[WeightedPodTerm]",
    "WeightedPodTerm": "weight!:weight podAffinityTerm!:PodTerm",
    "PodTerm": """topologyKey!:text labelSelector:Selector namespaces:[text]
        namespaceSelector:Selector matchLabelKeys:[text] mismatchLabelKeys:[text]""",
    "Spread": """maxSkew!:positive topologyKey!:text labelSelector:Selector minDomains:positive
        whenUnsatisfiable!:DoNotSchedule|ScheduleAnyway nodeAffinityPolicy:Honor|Ignore
        nodeTaintsPolicy:Honor|Ignore matchLabelKeys:[text]""",
    "Selector": "matchLabels:Labels matchExpressions:[Expression]",
    "Expression": "key!:text operator!:text values:[text]",
}


class Field(NamedTuple):
    type: str
    required: bool


@cache
def fields_of(type_name: str) -> dict[str, Field]:
    """Return the fields of a mapping type by name, or nothing for a list or a scalar type."""
    entries = (word.partition(":") for word in _FIELDS.get(type_name, "").split())
    return {name.rstrip("!"): Field(of, name.endswith("!")) for name, _, of in entries}
