"""Load what a question is asked about: a cluster from dumps or a server, a policy and schedulers.

The client is imported only for a live cluster, since it would slow the start of every other run.
"""

import time
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

from restow._app import Feedback, Sources
from restow._base.clock import format_time
from restow._base.phrases import series
from restow._cluster.kinds import KINDS
from restow._cluster.load.reading import STALE_SECONDS
from restow._cluster.load.source import KUBERNETES, Source
from restow._cluster.state import ClusterState
from restow._planning.load_sources import dump_only_sources, load_sources
from restow._policy.model import Policy
from restow._policy.reading import load_policy
from restow._policy.settings import Settings
from restow._scheduler_model.config import load_schedulers
from restow._scheduler_model.profiles import Schedulers
from restow._snapshots.reading import read_snapshots
from restow._snapshots.templates import DIGESTED_KINDS, TemplateDigests
from restow._snapshots.writing import SnapshotWriter
from restow._stored.config_map import journal_of
from restow._strategies import STRATEGIES
from restow._strategies.framework.strategy import Strategy
from restow._usage.estimate import estimate, stand_in


class Inputs(NamedTuple):
    state: ClusterState
    now: float
    policy: Policy[Strategy] | None
    schedulers: Schedulers


def load_inputs(
    sources: Sources,
    feedback: Feedback,
    usual_load: Sequence[Source] = (),
    writer: SnapshotWriter | None = None,
) -> Inputs:
    """Read the sources. With a writer, the objects go there and the state may lack them.

    `usual_load` names the metrics to read if neither the policy nor a scheduler names any.
    """
    # The small files come first, so that a typo doesn't wait for a large cluster.
    policy = None
    if sources.policy_file is not None:
        policy = load_policy(sources.policy_file, STRATEGIES)
        for finding in policy.warnings:
            feedback.warn(str(finding))
    schedulers = load_schedulers(sources.scheduler_config)
    loads = load_sources(policy, schedulers) or usual_load
    if sources.snapshots:
        state, taken_at = _read_dumps(sources, writer, feedback)
    else:
        state, taken_at = _list_cluster(sources, loads, policy, writer, feedback)
    # Whole seconds, as a snapshot records them.
    clocks = (sources.now, taken_at, float(int(time.time())))
    now = next(clock for clock in clocks if clock is not None)
    if sources.snapshots:
        attach_dumped_load(state, [*loads, *dump_only_sources(policy)], now, feedback)
    if journal_of(state).moves:  # This import brings the API client, which a dump doesn't need.
        from restow._rebalancer.moves.replacements import assume_relapses_noted

        assume_relapses_noted(state, policy.settings if policy else Settings(), now)
    return Inputs(state, now, policy, schedulers)


def with_policy(inputs: Inputs, sources: Sources, feedback: Feedback) -> Inputs:
    """Add the sources' policy to a cluster that was read without one.

    Real load is read together with the cluster, so for a policy that needs it both are read again.
    """
    policy = load_policy(sources.policy_file or "", STRATEGIES)
    if any(strategy.load_source() for _, strategy in policy.strategies()):
        return load_inputs(sources, feedback)
    for finding in policy.warnings:
        feedback.warn(str(finding))
    return inputs._replace(policy=policy)


def write_snapshot(sources: Sources, out: BinaryIO, feedback: Feedback, *, yaml: bool) -> None:
    """Write what the planner needs to `out`, as a v1 List."""
    writer = SnapshotWriter()
    state, now, *_ = load_inputs(sources._replace(digests=True), feedback, writer=writer)
    writer.write(out, state, now, yaml=yaml)


def _read_dumps(
    sources: Sources, writer: SnapshotWriter | None, feedback: Feedback
) -> tuple[ClusterState, float | None]:
    with feedback.progress("Reading") as show:
        snapshot = read_snapshots(
            sources.snapshots,
            lambda count: show(f"{count:,} objects"),
            writer.add if writer else None,
            digests=sources.digests,
        )
    state = snapshot.state
    if snapshot.passed_over:
        feedback.warn(f"passed over files that are not dumps: {series(snapshot.passed_over)}")
    if "Pod" in state.unread:
        feedback.warn("the dump has no pods, so every node looks empty")
    elif state.incomplete:
        feedback.warn(f"the dump is incomplete: {state.incomplete}")
    if missing := {pod.node for pod in state.pods() if pod.live} - {"", *state.nodes.index}:
        feedback.warn(f"the dump lacks nodes that its pods run on: {series(sorted(missing))}")
    return state, snapshot.taken_at


def attach_dumped_load(
    state: ClusterState, sources: Sequence[Source], now: float, feedback: Feedback
) -> None:
    readings = {source: stand_in(state, source, now) for source in dict.fromkeys(sources)}
    for source, reading in readings.items():
        state.loads.attached[source] = estimate(state, reading, now)
    state.loads.dumped.clear()
    times = (sample.at for each in readings.values() for sample in each.nodes.values())
    if 0 < (newest := max(times, default=0)) < now - STALE_SECONDS:
        hint = f"to see the cluster as it was then, give --now {format_time(newest)}"
        feedback.warn(f"the dump's metrics are too old to use; {hint}")


def _list_cluster(
    sources: Sources,
    loads: Sequence[Source],
    policy: Policy[Strategy] | None,
    writer: SnapshotWriter | None,
    feedback: Feedback,
) -> tuple[ClusterState, float]:
    from restow._kube.client import ServerClock, connect
    from restow._kube.journal import JournalStore
    from restow._kube.listing import capture, list_pages, load_state
    from restow._kube.releasing import unpatchable
    from restow._usage.fetch import fetch
    from restow._usage.saving import save_reading

    with (
        connect(sources.kubeconfig, sources.context) as client,
        feedback.progress("Listing") as show,
    ):

        def report(kind: str, count: int, total: int) -> None:
            show(f"{kind} {count:,} of {total:,}")

        state = capture(client, writer, report) if writer else load_state(client, report)
        state.unpatchable = unpatchable(client, state) if not writer else frozenset()
        for kind in (it for it in DIGESTED_KINDS if sources.digests and it not in state.unread):
            for page in list_pages(client, KINDS[kind].path):
                for item in page.items:
                    state.attached(TemplateDigests).note(kind, memoryview(item), {})
        clock = ServerClock(client)
        state.attach(JournalStore(client, clock).load())
        for source in loads:
            if not writer:
                # A live sample's age goes by the real clock, whatever `--now` says.
                reading = fetch(client, source, policy).about(state.nodes)
                state.loads.attached[source] = estimate(state, reading, int(clock.now()))
            # What metrics.k8s.io has is in every snapshot anyway.
            elif source != KUBERNETES:
                for warning in save_reading(client, source, policy, writer):
                    feedback.warn(warning)
        return state, float(int(clock.now()))
