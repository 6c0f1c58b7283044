"""The Kubernetes versions in which kube-scheduler's default behaviour changed."""

Version = tuple[int, int]

DEFAULT_VERSION = (1, 34)
OLDEST_KNOWN, NEWEST_KNOWN = (1, 31), (1, 37)


class Since:
    """The first version with each behaviour."""

    BALANCE_BY_DEVIATION: Version = (1, 22)
    SIDECARS_SCORED: Version = (1, 32)
    ATTACHMENTS_COUNTED: Version = (1, 32)
    PRE_FILTER_BLAMED: Version = (1, 32)
    RESIZE: Version = (1, 33)
    BALANCE_SKIPS_BEST_EFFORT: Version = (1, 33)
    VOLUME_AFFINITY_REWORDED: Version = (1, 33)
    SIDECAR_PORTS: Version = (1, 34)
    SMALL_NODE_UNRESOLVABLE: Version = (1, 34)
    TAINT_UNNAMED: Version = (1, 34)
    CLAIM_IN_USE_REWORDED: Version = (1, 34)
    DEVICE_CLAIMS: Version = (1, 34)
    BROKEN_POOLS_SKIPPED: Version = (1, 35)
    DEVICE_OPTIONS_SCORED: Version = (1, 35)
    ALL_AS_LATER_OPTION: Version = (1, 36)
    PARTITIONABLE_DEVICES: Version = (1, 36)
    DEVICE_TAINTS: Version = (1, 36)
    CONSUMABLE_CAPACITY: Version = (1, 36)
    DEVICES_BACK_RESOURCES: Version = (1, 36)
    DEVICE_BINDING: Version = (1, 36)
    BALANCE_SCORES_THE_CHANGE: Version = (1, 36)
    DECLARED_FEATURES: Version = (1, 36)
    POD_LEVEL_RESIZE: Version = (1, 36)
    IMAGE_VOLUMES_SCORED: Version = (1, 36)
    RESIZE_BY_SUMS: Version = (1, 37)
    DEVICE_TAINT_RULES: Version = (1, 37)
    STORAGE_SCORED: Version = (1, 37)
    MISSING_DRIVER_REFUSES: Version = (1, 37)
    MISSING_FEATURES_UNNAMED: Version = (1, 37)


def version_warning(version: Version) -> str | None:
    """Return a warning if the model doesn't know this version of Kubernetes."""
    if OLDEST_KNOWN <= version <= NEWEST_KNOWN:
        return None
    return (
        "the cluster runs Kubernetes {}.{}, and the scheduler model knows {}.{} to {}.{}; "
        "a pod may land elsewhere than predicted"
    ).format(*version, *OLDEST_KNOWN, *NEWEST_KNOWN)
