"""What every strategy is: its arguments, and the complaints that it draws from a cluster."""

from collections.abc import Iterator

from restow._base.problems import Problem
from restow._cluster.selectors import LabelSelector
from restow._policy.args import Namespaces, StrategyArgs, label_selector_problems


class Strategy(StrategyArgs, frozen=True, kw_only=True):
    """The class name is the plugin's name, the fields its `args`. Set `extension_point`."""


class ScopedStrategy(Strategy, frozen=True, kw_only=True):
    """A strategy whose victims can be narrowed by namespace and by label."""

    namespaces: Namespaces = Namespaces()
    label_selector: LabelSelector | None = None

    def problems(self) -> Iterator[Problem]:
        yield from label_selector_problems("labelSelector", self.label_selector)
