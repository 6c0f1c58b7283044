"""Which sources of load a plan needs, and what it says of a scheduler that goes without."""

from collections.abc import Iterator

from restow._cluster.load.source import Source
from restow._cluster.state import ClusterState
from restow._planning.plan import Notice
from restow._policy.model import Policy
from restow._scheduling.profiles import Schedulers
from restow._strategies.base import Strategy


def load_sources(policy: Policy[Strategy] | None, schedulers: Schedulers) -> list[Source]:
    own = (strategy.load_source() for _, strategy in (policy.strategies() if policy else ()))
    return list(dict.fromkeys([*filter(None, own), *schedulers.load_sources()]))


def usage_notices(state: ClusterState, schedulers: Schedulers) -> Iterator[Notice]:
    for source in schedulers.load_sources():
        load = state.loads.attached.get(source)
        if load and not load.known(state.nodes).any():
            why = load.failure or "no node has a recent sample"
            yield Notice("NoMetrics", f"the usage plugin is predicted as if it had no data: {why}")
