"""The sources of real load that a plan needs, and the warnings about their data."""

from collections.abc import Iterator

from restow._cluster.load.source import UNSET, Source
from restow._cluster.state import ClusterState
from restow._planning.plan import Notice
from restow._policy.model import Policy
from restow._scheduler_model.profiles import Schedulers
from restow._strategies.framework.strategy import Strategy


def load_sources(policy: Policy[Strategy] | None, schedulers: Schedulers) -> list[Source]:
    """List the sources to fetch. As in the descheduler, one with no provider is left out."""
    own = (source for source, is_set_up in _strategy_sources(policy) if is_set_up)
    return list(dict.fromkeys([*own, *schedulers.load_sources()]))


def dump_only_sources(policy: Policy[Strategy] | None) -> list[Source]:
    """List the sources that strategies need but that aren't set up. A snapshot may hold them."""
    return [source for source, is_set_up in _strategy_sources(policy) if not is_set_up]


def _strategy_sources(policy: Policy[Strategy] | None) -> Iterator[tuple[Source, bool]]:
    if policy is None:
        return
    for _, strategy in policy.strategies():
        if source := strategy.load_source():
            provider = strategy.metrics_source
            provided = provider is None or policy.metrics_provider(provider) is not None
            yield source, provided and source != UNSET


def usage_notices(state: ClusterState, schedulers: Schedulers) -> Iterator[Notice]:
    for each in state.loads.attached.values():
        yield from (Notice("MetricsWarning", warning) for warning in each.warnings)
    for source in schedulers.load_sources():
        load = state.loads.attached.get(source)
        if load and not load.known(state.nodes).any():
            why = load.failure or "no node has a recent sample"
            yield Notice("NoMetrics", f"the usage plugin is predicted as if it had no data: {why}")
