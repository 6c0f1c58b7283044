"""The keys of a policy that hold moves back. To ignore one would evict what its author forbade."""

from typing import Final

from msgspec import structs

from restow._policy.settings import Settings

# Without one of these settings, Restow does less.
_PERMISSIONS: Final = {
    "allowInsecureToken",
    "allowPending",
    "balanceRunningJobs",
    "fence",
    "steerByTaint",
}

RESTRAINTS: Final = frozenset(
    {field.encode_name for field in structs.fields(Settings)} - _PERMISSIONS
    | {"restow", "dryRun", "nodeSelector", "gracePeriodSeconds", "evictionLimits", "numberOfNodes"}
    | {f"maxNoOfPodsToEvict{scope}" for scope in ("PerNode", "PerNamespace", "Total")}
    # The keys that hold a plugin's arguments.
    | {"pluginConfig", "args", "params"}
    # DefaultEvictor's protections.
    | {"podProtections", "extraEnabled", "ignorePvcPods", "ignorePodsWithoutPDB", "nodeFit"}
    | {"minReplicas", "minPodAge", "noEvictionPolicy", "namespaceLabelSelector", "labelSelector"}
    | {"priorityThreshold", "thresholdPriority", "thresholdPriorityClassName"}
    # What narrows a strategy's choice of pods.
    | {"namespaces", "evictableNamespaces", "include", "exclude", "matchLabels", "matchExpressions"}
    | {"excludeOwnerKinds", "excludedTaints", "includedTaints", "minPodLifetimeSeconds"}
    | {"states", "podStatusPhases", "reasons", "exitCodes", "conditions", "ownerKinds"}
    | {"evictionModes", "minPendingSeconds", "maxMoves"}
    # What Consolidate must leave standing.
    | {"targetThresholds", "maxNodes", "minNodes", "minNodeAge", "survive"}
)
