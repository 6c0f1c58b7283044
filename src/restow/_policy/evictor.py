"""DefaultEvictor's arguments: which pods a profile must leave alone."""

from collections.abc import Iterator, Mapping
from typing import Literal, get_args

from msgspec import field

from restow._cluster.selectors import LabelSelector
from restow._config.problems import Problem, Severity
from restow._policy.args import (
    Count,
    Duration,
    Int32,
    PluginArgs,
    Section,
    label_selector_problems,
    node_selector_problems,
)

DefaultProtection = Literal[
    "PodsWithLocalStorage", "DaemonSetPods", "SystemCriticalPods", "FailedBarePods"
]
ExtraProtection = Literal["PodsWithPVC", "PodsWithoutPDB", "PodsWithResourceClaims"]
Protection = DefaultProtection | ExtraProtection

SYSTEM_CRITICAL_PRIORITY = 2_000_000_000


class PriorityThreshold(Section, frozen=True, kw_only=True):
    """Pods at or above this priority, given as a number or a class name, are protected."""

    value: Int32 | None = None
    name: str = ""

    def problems(self) -> Iterator[Problem]:
        if self.value is not None and self.name:
            yield Problem("name", "a priority and a class name can't both be set; keep one")
        if self.value is not None and self.value > SYSTEM_CRITICAL_PRIORITY:
            yield Problem("value", f"can't be above {SYSTEM_CRITICAL_PRIORITY}, system-critical")


class StorageClassName(Section, frozen=True, kw_only=True):
    name: str = ""


class ClaimProtection(Section, frozen=True, kw_only=True):
    """Narrows PodsWithPVC to claims of these storage classes."""

    protected_storage_classes: tuple[StorageClassName, ...] = ()


class ProtectionConfig(Section, frozen=True, kw_only=True):
    pods_with_pvc: ClaimProtection = field(default=ClaimProtection(), name="PodsWithPVC")


class PodProtections(Section, frozen=True, kw_only=True):
    """Protections to lift, and protections to add."""

    default_disabled: tuple[DefaultProtection, ...] = ()
    extra_enabled: tuple[ExtraProtection, ...] = ()
    config: ProtectionConfig = ProtectionConfig()

    def problems(self) -> Iterator[Problem]:
        lists = {"defaultDisabled": self.default_disabled, "extraEnabled": self.extra_enabled}
        for key, names in lists.items():
            for index, name in enumerate(names):
                if name in names[:index]:
                    yield Problem(f"{key}[{index}]", f"{name} is listed twice; remove one")
        key = "config.PodsWithPVC.protectedStorageClasses"
        classes = self.config.pods_with_pvc.protected_storage_classes
        if "PodsWithPVC" in self.extra_enabled:
            for index, storage_class in enumerate(classes):
                if not storage_class.name:
                    yield Problem(f"{key}[{index}]", "needs the name of a storage class")
        elif classes:
            yield Problem(key, "has no effect; add PodsWithPVC to extraEnabled", Severity.MISTAKE)


class DefaultEvictor(PluginArgs, frozen=True, kw_only=True):
    """Which pods the profile's strategies must leave alone."""

    node_selector: str = ""
    """Only these nodes count for `nodeFit`."""
    label_selector: LabelSelector | None = None
    """Only pods that its `matchLabels` and `matchExpressions` (`key`, `operator`, `values`) select
    may move."""
    namespace_label_selector: LabelSelector | None = None
    """Only pods of the namespaces that it selects may move."""
    priority_threshold: PriorityThreshold = PriorityThreshold()
    """Pods stay if their priority is at least `value`, or that of the class `name`."""
    node_fit: bool = False
    """A pod stays if it fits no other node."""
    min_replicas: Count = 0
    """A pod stays if its owner has fewer live pods. 2 protects an only replica."""
    min_pod_age: Duration | None = None
    """A pod stays until this long after its start."""
    no_eviction_policy: Literal["Preferred", "Mandatory"] = "Preferred"
    """A pod annotated `descheduler.alpha.kubernetes.io/prefer-no-eviction` goes after its equals
    or, with `Mandatory`, stays."""
    pod_protections: PodProtections = PodProtections()
    """Its `defaultDisabled` lists the protections to lift, and `extraEnabled` those to add."""
    evict_local_storage_pods: bool = False
    """This is the older way to switch the protection of that name. It can't be mixed with
    `podProtections`."""
    evict_daemon_set_pods: bool = False
    """This is the older way to switch the protection of that name. It can't be mixed with
    `podProtections`."""
    evict_system_critical_pods: bool = False
    """This is the older way to switch the protection of that name. It can't be mixed with
    `podProtections`."""
    evict_failed_bare_pods: bool = False
    """This is the older way to switch the protection of that name. It can't be mixed with
    `podProtections`."""
    ignore_pvc_pods: bool = False
    """This is the older way to switch the protection of that name. It can't be mixed with
    `podProtections`."""
    ignore_pods_without_pdb: bool = field(default=False, name="ignorePodsWithoutPDB")
    """This is the older way to switch the protection of that name. It can't be mixed with
    `podProtections`."""

    def protections(self) -> frozenset[Protection]:
        """The protections in force, whether set by the lists or by the older switches."""
        lists = self.pod_protections
        changed = {*lists.default_disabled, *lists.extra_enabled, *self._switched().values()}
        return frozenset(get_args(DefaultProtection)) ^ changed

    def protected_storage_classes(self) -> frozenset[str]:
        """The classes that PodsWithPVC is narrowed to. Empty means that every claim protects."""
        if "PodsWithPVC" not in self.pod_protections.extra_enabled:
            return frozenset()
        classes = self.pod_protections.config.pods_with_pvc.protected_storage_classes
        return frozenset(storage_class.name for storage_class in classes)

    def problems(self) -> Iterator[Problem]:
        yield from node_selector_problems(self.node_selector)
        yield from label_selector_problems("labelSelector", self.label_selector)
        yield from label_selector_problems("namespaceLabelSelector", self.namespace_label_selector)
        if self.pod_protections.default_disabled or self.pod_protections.extra_enabled:
            for key, name in self._switched().items():
                place = "defaultDisabled" if key.startswith("evict") else "extraEnabled"
                message = f"can't be mixed with podProtections; add {name} to its {place} instead"
                yield Problem(key, message)
        if self.min_replicas == 1:
            message = "1 protects nothing; 2 protects an only replica"
            yield Problem("minReplicas", message, Severity.ADVICE)

    def _switched(self) -> dict[str, Protection]:
        switches: list[tuple[bool, str, Protection]] = [
            (self.evict_local_storage_pods, "evictLocalStoragePods", "PodsWithLocalStorage"),
            (self.evict_daemon_set_pods, "evictDaemonSetPods", "DaemonSetPods"),
            (self.evict_system_critical_pods, "evictSystemCriticalPods", "SystemCriticalPods"),
            (self.evict_failed_bare_pods, "evictFailedBarePods", "FailedBarePods"),
            (self.ignore_pvc_pods, "ignorePvcPods", "PodsWithPVC"),
            (self.ignore_pods_without_pdb, "ignorePodsWithoutPDB", "PodsWithoutPDB"),
        ]
        return {key: name for is_on, key, name in switches if is_on}


class KubevirtMigrationAware(PluginArgs, frozen=True, kw_only=True):
    """OpenShift's filter for VMs. `migrationCooldown` is a floor under the profile's minPodAge."""

    migration_cooldown: Duration | None = None
    """This is a floor under the profile's `minPodAge`. Unset, it is 15m."""
    max_migration_cooldown: Duration | None = None
    """This is accepted, but the wait does not grow with repeated migrations."""
    migration_history_window: Duration | None = None
    """This is accepted, but the wait does not grow with repeated migrations."""


FILTER_PLUGINS = {each.__name__: each for each in (DefaultEvictor, KubevirtMigrationAware)}


def with_filters(strategies: Mapping[str, type[PluginArgs]]) -> dict[str, type[PluginArgs]]:
    """Add the filter plugins to the strategies, to give every name that `pluginConfig` takes."""
    return {**FILTER_PLUGINS, **strategies}
