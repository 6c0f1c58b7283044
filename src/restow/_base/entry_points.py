"""Plugins that other packages offer through entry points.

Finding them reads every installed package's metadata, so it waits until a name is not built in.
"""

import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePath
from typing import Generic, TypeVar

from restow._base.errors import RestowError

_T = TypeVar("_T")

_loaded: set[type] = set()


class Registry(Mapping[str, type[_T]], Generic[_T]):
    """Maps plugin names to classes. An installed plugin is listed only once it is looked up."""

    def __init__(
        self,
        group: str,
        base: type[_T],
        built_in: Mapping[str, type[_T]],
        fault: Callable[[type[_T]], str | None] = lambda _: None,
    ) -> None:
        self._group, self._base, self._fault = group, base, fault
        self._classes = dict(built_in)

    def __getitem__(self, name: str) -> type[_T]:
        if name not in self._classes:
            self._classes[name] = self._load(name)
        return self._classes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._classes))

    def __len__(self) -> int:
        return len(self._classes)

    def _load(self, name: str) -> type[_T]:
        from importlib.metadata import entry_points

        offers = entry_points(group=self._group, name=name)
        if not offers:
            raise KeyError(name)
        packages = " and ".join(sorted(each.dist.name for each in offers if each.dist))
        if len({each.value for each in offers}) > 1:
            raise RestowError(f"the plugin {name} is offered by {packages}; uninstall one")
        offer = offers[name]
        culprit = f"the plugin {name} of the package {packages} ({offer.value})"
        try:
            loaded = offer.load()
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}"
            raise RestowError(f"{culprit} can't be imported: {cause}") from None
        if not (isinstance(loaded, type) and issubclass(loaded, self._base)):
            raise RestowError(f"{culprit} must subclass restow.plugins.{self._base.__name__}")
        if loaded.__name__ != name:
            raise RestowError(f"{culprit} must have its class's name, {loaded.__name__}")
        if fault := self._fault(loaded):
            raise RestowError(f"{culprit} {fault}")
        _loaded.add(loaded)
        return loaded


def installed_plugins_fault(error: Exception) -> str | None:
    """Describe an exception in one line, if a plugin of another package raised it."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if (plugin := type(frame.f_locals.get("self"))) in _loaded:
            place = f"{PurePath(frame.f_code.co_filename).name}:{line}"
            cause = f"{type(error).__name__}: {error}"
            return f"the plugin {plugin.__name__} failed at {place}: {cause}"
    return None
