"""Join a profile's `pluginConfig` to its `plugins`, and find the parts that disagree."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from msgspec import structs

from restow._base.phrases import quoted, suggest
from restow._config.checker import Checker
from restow._config.located import Located
from restow._config.problems import Problem, Severity
from restow._policy.args import Duration, PluginArgs, StrategyArgs
from restow._policy.evictor import FILTER_PLUGINS, DefaultEvictor, KubevirtMigrationAware
from restow._policy.model import Policy, PolicyProfile
from restow._policy.providers import SOURCES
from restow._policy.v1alpha2 import ProfileSection

S = TypeVar("S", bound=StrategyArgs)

_EVICTOR, _VM_FILTER = DefaultEvictor.__name__, KubevirtMigrationAware.__name__
_VM_COOLDOWN = Duration(15 * 60)
# Volcano's LoadAware is a filter as well as a strategy, and some policies list it as one.
FILTERS = {"filter": (*FILTER_PLUGINS,), "preevictionfilter": (*FILTER_PLUGINS, "LoadAware")}
PACKING = "HighNodeUtilization"
_SPREADING = ("LowNodeUtilization", "LoadAware")


@dataclass(frozen=True, slots=True)
class Configured:
    """A `pluginConfig` entry. `args` is None where it could not be read."""

    args: PluginArgs | None
    args_node: Located
    entry: Located


@dataclass
class ProfileReader(Generic[S]):
    section: ProfileSection
    node: Located
    key: str
    strategies: Mapping[str, type[S]]
    checker: Checker
    unknown_args: Severity
    configured: dict[str, Configured] = field(default_factory=dict)

    def read(self) -> PolicyProfile[S]:
        # Where a list could not be read, what seems to be missing from it may well be there.
        entries = self.node.get("pluginConfig")
        all_configs_read = bool(self.section.plugin_config) or not entries.value
        for index, config in enumerate(self.section.plugin_config):
            self._configure(config.name, entries.items[index])
        given = self.configured[_EVICTOR].args if _EVICTOR in self.configured else None
        evictor = given if isinstance(given, DefaultEvictor) else DefaultEvictor()
        evictor = self._with_vm_cooldown(evictor)
        deschedule = self._enabled("deschedule", all_configs_read)
        balance = self._enabled("balance", all_configs_read)
        self._check_filters()
        self._check_unused()
        return PolicyProfile(self.section.name, evictor, deschedule, balance)

    def _configure(self, name: str, entry: Located) -> None:
        # Asking for a name that is not a built-in strategy searches the installed packages.
        kind: type[PluginArgs] | None = FILTER_PLUGINS.get(name) or self.strategies.get(name)
        if kind is None:
            hint = suggest(name, {**FILTER_PLUGINS, **self.strategies})
            fault = f"{quoted(name)} is not a plugin; {hint}" if name else "an entry has no name"
            self._report(entry.get("name"), "pluginConfig", fault)
            return
        node = entry.entries.get("args", Located(None, entry.line))
        node = node.without("apiVersion", "kind")
        # OpenShift adds keys to its filter from release to release.
        unknown = Severity.MISTAKE if name == _VM_FILTER else self.unknown_args
        args = self.checker.read(node, kind, name, unknown)
        if name in self.configured:
            first = self.configured[name].entry.line
            fault = f"{name} is configured twice, and only the entry on line {first} counts"
            loses = self.checker.restrains(None, node)
            severity = Severity.ERROR if loses else Severity.MISTAKE
            problem = Problem("", f"{fault}; use a second profile", severity, lost_restraint=loses)
            self.checker.report(entry, f"{self.key}.pluginConfig", problem)
        else:
            self.configured[name] = Configured(args, node, entry)

    def _with_vm_cooldown(self, evictor: DefaultEvictor) -> DefaultEvictor:
        given = self.configured.get(_VM_FILTER)
        if not any(_VM_FILTER in getattr(self.section.plugins, each).enabled for each in FILTERS):
            if given:
                fix = "add it to plugins.filter.enabled, or remove it"
                fault = f"{_VM_FILTER} is configured but not enabled; {fix}"
                self._report(given.entry, "pluginConfig", fault, Severity.MISTAKE)
            return evictor
        cooldown = getattr(given and given.args, "migration_cooldown", None) or _VM_COOLDOWN
        message = (
            f"Restow reads no migrations, so {_VM_FILTER} counts as a minPodAge of {cooldown}: "
            "a VM that migrates gets a new pod. The wait does not grow with repeated migrations"
        )
        self._report(self.node.get("plugins"), "plugins", message, Severity.ADVICE)
        return structs.replace(evictor, min_pod_age=max(cooldown, evictor.min_pod_age or cooldown))

    def _enabled(self, point: str, all_configs_read: bool) -> tuple[S, ...]:
        key = f"plugins.{point}.enabled"
        enabled: dict[str, Any] = {}
        for index, name in enumerate(getattr(self.section.plugins, point).enabled):
            node = self.node.find(f"{key}[{index}]")
            if fault := self._misplaced(name, point):
                self._report(node, key, fault)
            elif name in enabled:
                self._report(node, key, f"{name} is listed twice; keep one", Severity.MISTAKE)
            elif name in self.configured:
                enabled[name] = self.configured[name].args
            elif all_configs_read:
                self._report(node, key, f'{name} needs an entry in pluginConfig: "- name: {name}"')
        return tuple(args for args in enabled.values() if args is not None)

    def _misplaced(self, name: str, point: str) -> str | None:
        if name == _EVICTOR:
            return f"{name} is not a strategy, and is always on; remove it from this list"
        if name == _VM_FILTER:
            return f"{name} belongs under plugins.filter, not {point}"
        if name not in self.strategies:
            return f"{quoted(name)} is not a strategy; {suggest(name, self.strategies)}"
        right = self.strategies[name].extension_point
        return None if right == point else f"{name} belongs under plugins.{right}, not {point}"

    def _check_filters(self) -> None:
        for point, allowed in FILTERS.items():
            key = f"plugins.{point}.enabled"
            for index, name in enumerate(getattr(self.section.plugins, point).enabled):
                if name not in allowed:
                    fault = f"{quoted(name)} is not a filter; {suggest(name, FILTER_PLUGINS)}"
                    if name in self.strategies:
                        fault = self._misplaced(name, point) or fault
                    self._report(self.node.find(f"{key}[{index}]"), key, fault)

    def _check_unused(self) -> None:
        # A name under a wrong key has been reported there.
        plugins = self.node.get("plugins")
        filters = [plugins.get(point) for point in FILTERS]
        others = [each for each in plugins.children() if each not in filters]
        mentioned = {word for each in others for word in _words(each)}
        for name, configured in self.configured.items():
            if name not in FILTER_PLUGINS and name not in mentioned:
                fix = f"add it to plugins.{self.strategies[name].extension_point}.enabled"
                fault = f"{name} is configured but not enabled; {fix}, or remove it"
                self._report(configured.entry, "pluginConfig", fault, Severity.MISTAKE)

    def _report(
        self, node: Located, key: str, message: str, severity: Severity = Severity.ERROR
    ) -> None:
        self.checker.report(node, f"{self.key}.{key}", Problem("", message, severity))


def _words(node: Located) -> set[str]:
    return {node.text}.union(*map(_words, node.children()))


def conflicts(strategy: StrategyArgs, policy: Policy[StrategyArgs]) -> Iterator[Problem]:
    """What is wrong with one enabled strategy, given the rest of the policy."""
    if strategy.name == "Consolidate" and not policy.settings.fence:
        message = "frees few nodes under a scheduler that spreads; set restow.fence: true"
        yield Problem("", message, Severity.ADVICE)
    if strategy.name in (PACKING, "Consolidate"):
        enabled = {other.name for _, other in policy.strategies()}
        for rival in (name for name in _SPREADING if name in enabled):
            message = f"empties the idle nodes that {rival} fills; enable only one of them"
            yield Problem("", message, Severity.MISTAKE)
    source = getattr(strategy, "metrics_source", None)
    if source in SOURCES and policy.metrics_provider(source) is None:
        message = f"has no provider; add an entry with source: {source} to metricsProviders"
        yield Problem("metricsUtilization", message, Severity.MISTAKE)
    included = getattr(getattr(strategy, "namespaces", None), "include", ())
    for index, namespace in enumerate(included):
        if policy.settings.protects(namespace):
            message = f"{namespace} stays protected until restow.protectedNamespaces leaves it out"
            yield Problem(f"namespaces.include[{index}]", message, Severity.ADVICE)


def packing_problem(*, scheduler_is_known: bool) -> Problem:
    """Warn that HighNodeUtilization achieves little under a scheduler that spreads pods."""
    fix = "set restow.fence, or give NodeResourcesFit the scoring strategy MostAllocated"
    if scheduler_is_known:
        message = f"packs pods, but the scheduler spreads them, so few will move; {fix}"
        return Problem("", message, Severity.MISTAKE)
    fix += ", and pass --scheduler-config"
    message = f"packs pods, but the default scheduler spreads them; {fix}"
    return Problem("", message, Severity.ADVICE)
