"""Read the nodes' real usage at the start of each cycle, and again when the reading is old."""

from typing import Final

from restow._cluster.load.source import Source
from restow._cluster.state import ClusterState
from restow._planning.load_sources import load_sources
from restow._policy.model import Policy
from restow._rebalancer.run import Run
from restow._scheduler_model.profiles import Schedulers
from restow._stored.config_map import journal_of
from restow._strategies.framework.strategy import Strategy
from restow._usage.estimate import estimate

# Metrics lag, so a reading younger than this, adjusted for our moves, is better than a new one.
REREAD_SECONDS: Final = 60.0


def open_load(
    run: Run, state: ClusterState, policy: Policy[Strategy], schedulers: Schedulers
) -> None:
    """Read each source of load that the policy or a scheduler uses, and forget the others."""
    sources, attached = load_sources(policy, schedulers), state.loads.attached
    for source in attached.keys() - sources:
        del attached[source]
    for source in sources:
        _read(run, state, source, policy)


def refresh_load(run: Run, state: ClusterState, policy: Policy[Strategy]) -> None:
    """Read old loads again between batches. A source that has failed waits for a new cycle."""
    for source, load in list(state.loads.attached.items()):
        if not load.failure and run.clock.now() - load.as_of >= REREAD_SECONDS:
            _read(run, state, source, policy)


def _read(run: Run, state: ClusterState, source: Source, policy: Policy[Strategy]) -> None:
    from restow._usage.fetch import fetch

    answer = fetch(run.client, source, policy, wanted=run.may_act)
    if run.watching:  # A dry run may have listed the cluster just once.
        run.catch_up()
    now, attached = run.clock.now(), state.loads.attached
    attached[source] = estimate(state, answer.about(state.nodes), now, attached.get(source))
    names = sorted({name for load in attached.values() for name in load.unexplained})
    earlier = journal_of(state).unexplained
    if (unexplained := {name: earlier.get(name, int(now)) for name in names}) != earlier:
        run.journal.update(unexplained=unexplained)
