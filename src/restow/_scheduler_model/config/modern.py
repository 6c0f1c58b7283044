"""KubeSchedulerConfiguration: its fields, and the plugins that each of its profiles runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import Meta, field

from restow._base.phrases import closest, suggest
from restow._cluster.shape import DEFAULT_SCHEDULER
from restow._config.checker import Checker
from restow._config.located import Located
from restow._config.problems import Finding, Problem, Severity
from restow._scheduler_model.contract import hold_to_contract
from restow._scheduler_model.framework import POINTS, ConfigSection, Plugin
from restow._scheduler_model.profiles import Profile, Schedulers
from restow._scheduler_model.registry import BUILT_IN, DEFAULT_WEIGHTS, DEFAULTS, find_plugin
from restow._scheduler_model.settings import SchedulerSettings

_MULTI_POINT = "multiPoint"
_ALL = "*"
# These points run only for pod groups, so their plugins affect no prediction.
_GROUP_POINTS = ("placementGenerate", "placementScore", "podGroupPostFilter")
# These plugins act on pod groups or on placed pods, so they affect no prediction either.
_IGNORED_PLUGINS = (
    "GangScheduling",
    "TopologyPlacementGenerator",
    "PodGroupPodsCount",
    "DeferredPodScheduling",
)
# In kube-scheduler these fail on every pod at the later point unless the earlier one has run.
_NEED_EARLIER_POINT = {
    ("preFilter", "filter"): (
        *("NodePorts", "NodeResourcesFit", "VolumeRestrictions", "VolumeBinding"),
        *("PodTopologySpread", "InterPodAffinity"),
    ),
    ("preScore", "score"): ("TaintToleration", "PodTopologySpread", "InterPodAffinity"),
}


class PluginEntry(ConfigSection):
    name: str
    weight: Annotated[int, Meta(ge=0, lt=2**31)] = 0


class PointPlugins(ConfigSection):
    enabled: list[PluginEntry] = field(default_factory=list)
    disabled: list[PluginEntry] = field(default_factory=list)

    def removes(self, name: str) -> bool:
        return any(each.name in (name, _ALL) for each in self.disabled)


class PluginArguments(ConfigSection):
    name: str
    args: Located | None = None


@dataclass
class _ProfileBuilder:
    """Builds one profile. Faults go to the checker, and `doubts` say why it can't be predicted."""

    checker: Checker
    root: Located
    key: str
    doubts: list[Problem]

    def build(
        self, sets: dict[str, PointPlugins], configs: list[PluginArguments]
    ) -> tuple[dict[str, list[Plugin]], dict[str, int]]:
        """Return the plugins of each extension point, and each plugin's score weight."""
        for point, chosen in sets.items():
            if point not in _GROUP_POINTS:
                self._check_set(point, chosen)
        shared = _merged(sets.get(_MULTI_POINT, PointPlugins()))
        names = {
            point: _plugins_at(point, sets.get(point, PointPlugins()), shared) for point in POINTS
        }
        self._check_whole(names)
        instances = self._configured(configs)
        for name in {name for at_point in names.values() for name in at_point} - instances.keys():
            if kind := find_plugin(name):
                instances |= self._instance(kind, Located({}), f"{self.key}.pluginConfig.{name}")
        plugins = {
            point: [instances[name] for name in at_point if name in instances]
            for point, at_point in names.items()
        }
        weighted = (*shared, *sets.get("score", PointPlugins()).enabled)
        return plugins, {each.name: each.weight or 1 for each in weighted}

    def _report(self, key: str, message: str, severity: Severity = Severity.ERROR) -> None:
        self.checker.report(self.root, "", Problem(f"{self.key}.{key}", message, severity))

    def _doubt(self, key: str, cause: str) -> None:
        self.doubts.append(Problem(f"{self.key}.{key}", cause))

    def _check_set(self, point: str, chosen: PointPlugins) -> None:
        if point != _MULTI_POINT and point not in POINTS:
            hint = suggest(point, [_MULTI_POINT, *POINTS, *_GROUP_POINTS])
            self._report(f"plugins.{point}", f"is not an extension point; {hint}")
            return
        for at, entry in enumerate(chosen.enabled):
            key, kind = f"plugins.{point}.enabled[{at}].name", find_plugin(entry.name)
            if kind is None and entry.name not in _IGNORED_PLUGINS:
                self._doubt(key, f"it enables the unknown plugin {_with_hint(entry.name)}")
            elif kind and point != _MULTI_POINT and not _acts_at(point, kind):
                self._report(key, f"{entry.name} is not a {point} plugin")
            if any(entry.name == earlier.name for earlier in chosen.enabled[:at]):
                self._report(key, f"{entry.name} is enabled twice")
        for at, entry in enumerate(chosen.disabled):
            if not find_plugin(entry.name) and (meant := closest(entry.name, BUILT_IN, 0.9)):
                message = f"{entry.name} disables nothing; did you mean {meant}?"
                self._report(f"plugins.{point}.disabled[{at}].name", message, Severity.MISTAKE)

    def _check_whole(self, names: dict[str, list[str]]) -> None:
        if self.doubts:
            return  # an unknown plugin may be what seems to be missing
        if len(names["queueSort"]) != 1:
            found = ", ".join(names["queueSort"]) or "none"
            self._report("plugins.queueSort", f"needs exactly one plugin, and has {found}")
        if not names["bind"]:
            self._report("plugins.bind", "needs at least one plugin, such as DefaultBinder")
        for (earlier, later), dependants in _NEED_EARLIER_POINT.items():
            for name in dependants:
                if name in names[later] and name not in names[earlier]:
                    cause = f"{name} fails at {later} without its {earlier}"
                    self._doubt(f"plugins.{earlier}", cause)

    def _configured(self, configs: list[PluginArguments]) -> dict[str, Plugin]:
        instances: dict[str, Plugin] = {}
        for at, config in enumerate(configs):
            key, kind = f"pluginConfig[{at}]", find_plugin(config.name)
            if any(config.name == earlier.name for earlier in configs[:at]):
                self._report(f"{key}.name", f"{config.name} is configured twice")
            elif kind:
                args = self._without_header(config, f"{key}.args")
                instances |= self._instance(kind, args, f"{self.key}.{key}.args")
            elif not self.doubts:
                message = f"ignored, as there is no plugin {_with_hint(config.name)}"
                self._report(f"{key}.name", message, Severity.MISTAKE)
        return instances

    def _without_header(self, config: PluginArguments, key: str) -> Located:
        args = config.args or Located({})
        if args.get("kind").text not in ("", f"{config.name}Args"):
            self._report(f"{key}.kind", f"must be {config.name}Args")
        return args.without("apiVersion", "kind")

    def _instance(self, kind: type[Plugin], args: Located, key: str) -> dict[str, Plugin]:
        """Create a plugin and return it by name, or return nothing if its args are unusable."""
        built_in = kind.__name__ in BUILT_IN
        # kube-scheduler doesn't look at the `args` of a plugin that takes none.
        unknown = Severity.MISTAKE if built_in and not kind.__struct_fields__ else Severity.ERROR
        plugin = self.checker.read(args, kind, key, unknown)
        if plugin is None:
            return {}
        if not built_in:
            hold_to_contract(plugin)
        return {plugin.name: plugin}


def _with_hint(name: str) -> str:
    meant = closest(name, BUILT_IN, 0.85)
    return f"{name} (did you mean {meant}?)" if meant else name


def _acts_at(point: str, kind: type[Plugin] | None) -> bool:
    return kind is not None and (point in kind.idle_at or kind.defines(POINTS[point]))


def _merged(custom: PointPlugins) -> list[PluginEntry]:
    """Merge `multiPoint` with the defaults, which keep their places. New plugins go last."""
    kept = {
        kind.__name__: PluginEntry(kind.__name__, DEFAULT_WEIGHTS.get(kind.__name__, 1))
        for kind in DEFAULTS
        if not custom.removes(kind.__name__)
    }
    return list((kept | {each.name: each for each in custom.enabled}).values())


def _plugins_at(point: str, own: PointPlugins, shared: list[PluginEntry]) -> list[str]:
    """Order a point's plugins: those also in multiPoint, the rest of multiPoint, then its own."""
    inherited = [
        each.name
        for each in shared
        if not own.removes(each.name) and _acts_at(point, find_plugin(each.name))
    ]
    named = [each.name for each in own.enabled]
    return list(dict.fromkeys([*(name for name in named if name in inherited), *inherited, *named]))


EXTENDER = Problem("extenders", "it calls an extender")


def add_profile(
    schedulers: Schedulers, profile: Profile, doubts: Sequence[Problem], root: Located, file: str
) -> None:
    """Add a profile. If it uses something that Restow can't run, mark it unknown and warn."""
    schedulers.profiles[profile.name] = profile.doubted() if doubts else profile
    if doubts:
        found = (Finding(file, root.find(it.key).line, it.key, it.message) for it in doubts)
        schedulers.doubts += [each for each in found if each not in schedulers.doubts]
        causes = " and ".join(dict.fromkeys(each.message for each in doubts))
        message = f"the profile of {profile.name} is not known, as {causes}"
        message += "; its pods are judged by the filters alone"
        schedulers.warnings.append(("UnknownScheduler", message))


_Percentage = Annotated[int, Meta(ge=0, le=100)]


class _Profile(ConfigSection):
    scheduler_name: str = ""
    percentage_of_nodes_to_score: _Percentage | None = None
    plugins: dict[str, PointPlugins] = field(default_factory=dict)
    plugin_config: list[PluginArguments] = field(default_factory=list)


class _Configuration(SchedulerSettings, kw_only=True):
    # v1beta3 has the same fields and defaults.
    api_version: Literal["kubescheduler.config.k8s.io/v1", "kubescheduler.config.k8s.io/v1beta3"]
    kind: str
    percentage_of_nodes_to_score: _Percentage = 0
    profiles: list[_Profile] = field(default_factory=list)
    extenders: list[dict[str, Any]] = field(default_factory=list)

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        names = [profile.scheduler_name for profile in self.profiles]
        for at, name in enumerate(names):
            if not name and len(names) > 1:
                yield Problem(f"profiles[{at}].schedulerName", "is required with several profiles")
            elif name in names[:at]:
                yield Problem(f"profiles[{at}].schedulerName", f"{name} is used twice")


def read_configuration(root: Located, checker: Checker) -> Schedulers | None:
    written = checker.read(root, _Configuration)
    if written is None:
        return None
    schedulers = Schedulers({}, settings=written)
    listed = written.profiles or [_Profile()]
    names = [profile.scheduler_name or DEFAULT_SCHEDULER for profile in listed]
    for at, (name, profile) in enumerate(zip(names, listed, strict=True)):
        builder = _ProfileBuilder(checker, root, f"profiles[{at}]", doubts=[])
        plugins, weights = builder.build(profile.plugins, profile.plugin_config)
        own = profile.percentage_of_nodes_to_score
        percentage = written.percentage_of_nodes_to_score if own is None else own
        built = Profile(name, plugins, weights, percentage=percentage, siblings=names)
        doubts = [*builder.doubts, EXTENDER] if written.extenders else builder.doubts
        add_profile(schedulers, built, doubts, root, checker.file)
    first = None
    for at, name in enumerate(names):
        if schedulers.profiles[name].known:
            sorters = [each.name for each in schedulers.profiles[name].plugins["queueSort"]]
            first = first or sorters
            if sorters and sorters != first:
                message = f"all profiles share one queue, so this must be {first[0]} too"
                checker.report(root, "", Problem(f"profiles[{at}].plugins.queueSort", message))
    return schedulers
