"""What the last cycle of a dry run would have done, so that a team can watch before it acts."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from restow._planning.plan import Plan


class DryRunMetrics(Collector):
    """Has no series until it is shown a plan, so a process that acts exports none."""

    def __init__(self) -> None:
        self._families: list[GaugeMetricFamily] = []

    def show(self, plan: Plan) -> None:
        moves = _gauge("moves", "Moves that the last cycle would have made.", "strategy", "profile")
        counts = Counter(move.author for move in plan.moves)
        for author in dict.fromkeys([*plan.strategy_seconds, *counts]):
            moves.add_metric([author.strategy, author.profile], counts[author])
        families = [moves]
        if plan.outlook:
            nodes = _gauge("freed_nodes", "Nodes that Consolidate would free.", "cycle")
            saving = _gauge("saving_per_hour", "The known prices of those nodes.", "cycle")
            for cycle, freed in (("next", plan.emptied), ("later", plan.outlook.later)):
                nodes.add_metric([cycle], len(freed))
                saving.add_metric([cycle], sum(each.price or 0 for each in freed))
            families += nodes, saving
        self._families = families  # in one step, since another thread scrapes

    def collect(self) -> Iterator[Metric]:
        return iter(self._families)


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"restow_dry_run_{name}", meaning, labels=labels)
