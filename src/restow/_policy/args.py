"""The base of every plugin's `args`, and the argument types that plugins share.

Field names, types and defaults are the one definition of the format: the checker, `convert` and
the JSON Schema all read them. The string after a field describes it in the schema and in the
manual. A null in a file means the default, as it does to Go.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, ClassVar, Literal, Self

from msgspec import Meta, Struct

from restow._base.clock import format_duration, parse_duration
from restow._base.phrases import quoted, suggest
from restow._cluster.selectors import LabelSelector, Selector, parse_selector
from restow._config.problems import Problem, Severity

ExtensionPoint = Literal["deschedule", "balance"]
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Int32 = Annotated[int, Meta(ge=-(2**31), le=2**31 - 1)]
Thresholds = dict[str, Annotated[float, Meta(ge=0, le=100)]]

_RESOURCES = ("cpu", "memory", "pods", "ephemeral-storage", "MetricResource")
_EXTENDED_RESOURCE = re.compile("/|^hugepages-|^attachable-volumes-")


class Duration(float):
    """Seconds, which a file spells as a Go duration such as `1h30m`."""

    json_schema: ClassVar[dict[str, object]] = {
        "type": "string",
        "pattern": r"^[-+]?(0|(([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|\u00b5s|\u03bcs|ms|s|m|h))+)$",
    }

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(parse_duration(text))

    def __str__(self) -> str:
        return format_duration(self)


class Section(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """A mapping in a policy. Subclasses repeat `frozen=True, kw_only=True`."""

    def problems(self) -> Iterator[Problem]:
        """Yield the faults that types can't express. The checker asks nested sections itself."""
        return iter(())


class PluginArgs(Section, frozen=True, kw_only=True):
    """A plugin's `args`. The class name is the plugin's name."""

    @property
    def name(self) -> str:
        return type(self).__name__


class StrategyArgs(PluginArgs, frozen=True, kw_only=True):
    """As much of a strategy as the policy reader needs to know."""

    extension_point: ClassVar[ExtensionPoint]


class NameFilter(Section, frozen=True, kw_only=True):
    """Exact names to include, or else to exclude."""

    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    def problems(self) -> Iterator[Problem]:
        if self.include and self.exclude:
            yield Problem("exclude", "include and exclude can't both be set; keep one")


class Namespaces(NameFilter, frozen=True, kw_only=True):
    """The namespaces whose pods a strategy may evict, by exact name."""

    def admits(self, namespace: str) -> bool:
        return namespace in self.include if self.include else namespace not in self.exclude

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        yield from namespace_problems("include", self.include)
        yield from namespace_problems("exclude", self.exclude)


class EvictableNamespaces(Namespaces, frozen=True, kw_only=True):
    """Namespaces whose pods count towards a node's usage but are never evicted."""

    def problems(self) -> Iterator[Problem]:
        if self.include:
            yield Problem("include", "only exclude can be set for a utilization strategy")
        yield from namespace_problems("exclude", self.exclude)


def namespace_problems(
    key: str, names: tuple[str, ...], *, stars: bool = False
) -> Iterator[Problem]:
    """Refuse a name such as `kube-*` in an `exclude` list, where it would protect nothing."""
    for index, name in enumerate(names):
        if "{{" in name or "${" in name:
            message = f"{quoted(name)} is a template, which matches nothing until it is rendered"
            yield Problem(f"{key}[{index}]", message, Severity.ADVICE)
        elif name and not re.fullmatch("[a-z0-9*-]+" if stars else "[a-z0-9-]+", name):
            wanted = "names or patterns such as team-*" if stars else "exact names"
            message = f"{quoted(name)} matches no namespace; give {wanted}, one to an entry"
            if key == "include":
                yield Problem(f"{key}[{index}]", message, Severity.MISTAKE)
            else:
                yield Problem(f"{key}[{index}]", message, lost_restraint=True)


def label_selector_problems(key: str, selector: LabelSelector | None) -> Iterator[Problem]:
    if selector is not None:
        try:
            Selector.of(selector)
        except ValueError as error:
            yield Problem(key, str(error))


def node_selector_problems(text: str) -> Iterator[Problem]:
    try:
        parse_selector(text)
    except ValueError as error:
        yield Problem("nodeSelector", str(error))


def threshold_problems(key: str, thresholds: Mapping[str, float]) -> Iterator[Problem]:
    if not thresholds:
        yield Problem(key, "needs at least one resource, such as cpu: 20")
    for resource in thresholds:
        if resource not in _RESOURCES and not _EXTENDED_RESOURCE.search(resource):
            message = f"no node has this resource; {suggest(resource, _RESOURCES)}"
            yield Problem(f"{key}.{resource}", message, Severity.MISTAKE)
    if 0 < (highest := max(thresholds.values(), default=0)) < 1:
        message = f"are percentages, so {highest:g} is below 1%; did you mean {highest * 100:g}?"
        yield Problem(key, message, Severity.ADVICE)


def threshold_pair_problems(
    low: Mapping[str, float], target: Mapping[str, float], *, deviation: bool
) -> Iterator[Problem]:
    """Check that both maps name the same resources, and that no threshold is above its target."""
    yield from threshold_problems("thresholds", low)
    yield from threshold_problems("targetThresholds", target)
    if not low or not target:
        return
    for resource in sorted(target.keys() - low.keys()):
        yield Problem(f"targetThresholds.{resource}", f"thresholds must name {resource} too")
    for resource, value in low.items():
        if resource not in target:
            yield Problem(f"thresholds.{resource}", f"targetThresholds must name {resource} too")
        elif value > target[resource] and not deviation:
            yield Problem(
                f"thresholds.{resource}",
                f"{value:g} is above targetThresholds.{resource}, {target[resource]:g}; "
                "thresholds marks idle nodes and targetThresholds busy ones, so swap them",
            )
