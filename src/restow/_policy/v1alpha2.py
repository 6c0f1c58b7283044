"""The layout of a `descheduler/v1alpha2` file. Each plugin defines its own `args`."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta

from restow._config.located import Located
from restow._config.problems import Problem, Severity
from restow._policy.args import Count, Section, node_selector_problems
from restow._policy.providers import KUBERNETES_METRICS, SOURCES, MetricsProvider

API_VERSION = "descheduler/v1alpha2"
KIND = "DeschedulerPolicy"


class PluginSet(Section, frozen=True, kw_only=True):
    enabled: tuple[str, ...] = ()
    disabled: tuple[str, ...] = ()

    def problems(self) -> Iterator[Problem]:
        if both := sorted({*self.disabled} & {*self.enabled}):
            message = f"is ignored, so {both[0]} would run; leave it out of enabled"
            yield Problem("disabled", message, lost_restraint=True)
        elif self.disabled:
            message = "is ignored; a strategy is off when it is left out of enabled"
            yield Problem("disabled", message, Severity.MISTAKE)


class Plugins(Section, frozen=True, kw_only=True):
    """The plugins that run, by extension point."""

    deschedule: PluginSet = PluginSet()
    balance: PluginSet = PluginSet()
    filter: PluginSet = PluginSet()
    preevictionfilter: PluginSet = PluginSet()
    presort: PluginSet = PluginSet()
    sort: PluginSet = PluginSet()

    def problems(self) -> Iterator[Problem]:
        for key, plugins in {"presort": self.presort, "sort": self.sort}.items():
            if plugins.enabled:
                yield Problem(key, "is ignored; remove it", Severity.MISTAKE)


class PluginConfig(Section, frozen=True, kw_only=True):
    """A plugin's arguments. Every enabled strategy needs an entry, if only with its name."""

    name: str = ""
    args: Located | None = None


class ProfileSection(Section, frozen=True, kw_only=True):
    """Strategies that share one DefaultEvictor."""

    name: str = ""
    plugin_config: tuple[PluginConfig, ...] = ()
    plugins: Plugins = Plugins()


class MetricsCollector(Section, frozen=True, kw_only=True):
    """The older spelling of a KubernetesMetrics provider."""

    enabled: bool = False


class PolicyFile(Section, frozen=True, kw_only=True):
    """A descheduler policy, with Restow's own settings."""

    api_version: str = ""
    kind: str = ""
    node_selector: str = ""
    """Strategies look only at these nodes, given as in `pool=a,zone in (x,y)`. Replacements may
    land on any node."""
    max_no_of_pods_to_evict_per_node: Count | None = None
    """This limits the evictions of one cycle, across all profiles. 0 forbids all."""
    max_no_of_pods_to_evict_per_namespace: Count | None = None
    """This limits the evictions of one cycle, across all profiles. 0 forbids all."""
    max_no_of_pods_to_evict_total: Count | None = None
    """This limits the evictions of one cycle, across all profiles. 0 forbids all."""
    grace_period_seconds: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    """This is sent with each eviction, in place of the pod's own."""
    eviction_failure_event_notification: bool = False
    """An eviction that fails leaves a Warning event."""
    metrics_collector: MetricsCollector = MetricsCollector()
    """Its `enabled` is the older spelling of a `KubernetesMetrics` provider."""
    metrics_providers: tuple[MetricsProvider, ...] = ()
    """These are the sources of real load. Each `source` is `KubernetesMetrics` or `Prometheus`."""
    profiles: tuple[ProfileSection, ...] = ()
    """Each profile is a set of strategies that share one DefaultEvictor."""
    restow: Located | None = None  # read apart, since an unknown key in it is an error
    """These are Restow's own settings, which other deschedulers ignore."""

    def providers(self) -> tuple[MetricsProvider, ...]:
        collector = [MetricsProvider(source=KUBERNETES_METRICS)] * self.metrics_collector.enabled
        return (*(each for each in self.metrics_providers if each.source in SOURCES), *collector)

    def problems(self) -> Iterator[Problem]:
        yield from node_selector_problems(self.node_selector)
        sources = [provider.source for provider in self.metrics_providers]
        for index, source in enumerate(sources):
            if source in SOURCES and source in sources[:index]:
                yield Problem(f"metricsProviders[{index}]", f"{source} is given twice; keep one")
        if self.metrics_collector.enabled and KUBERNETES_METRICS in sources:
            message = f"the {KUBERNETES_METRICS} provider replaces it; remove it"
            yield Problem("metricsCollector", message)
        limits = {
            "maxNoOfPodsToEvictPerNode": self.max_no_of_pods_to_evict_per_node,
            "maxNoOfPodsToEvictPerNamespace": self.max_no_of_pods_to_evict_per_namespace,
            "maxNoOfPodsToEvictTotal": self.max_no_of_pods_to_evict_total,
        }
        for key in (key for key, limit in limits.items() if limit == 0):
            yield Problem(key, "0 forbids every eviction; remove it for no limit", Severity.ADVICE)
