"""What a reading command works on: a cluster from dumps or a server, a policy and schedulers.

The client is imported only for a live cluster, since it would slow the start of every other run.
"""

import io
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from restow._base.clock import format_time
from restow._base.errors import RestowError
from restow._base.phrases import closest, quoted, series
from restow._base.textfile import display_name
from restow._cluster.kinds import KINDS, read_object
from restow._cluster.load.reading import STALE_SECONDS
from restow._cluster.load.source import KUBERNETES, Source
from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._config.checker import Checker
from restow._config.documents import read_documents
from restow._config.located import Located
from restow._config.problems import Finding, InvalidFileError
from restow._planning.load_sources import dump_only_sources, load_sources
from restow._planning.status import Named, workloads_named
from restow._policy.model import Policy, PolicyProfile
from restow._policy.profiles import PACKING, packing_problem
from restow._policy.reading import load_policy, parse_policy, read_policy
from restow._policy.settings import MaxUnavailable
from restow._reports.progress import progress, warn
from restow._scheduler_model.config import load_schedulers
from restow._scheduler_model.profiles import Schedulers
from restow._snapshots.reading import read_snapshots
from restow._snapshots.writing import SnapshotWriter
from restow._stored.config_map import journal_of, stored_of
from restow._stored.journal import Journal, MoveRecord
from restow._strategies import STRATEGIES
from restow._strategies.consolidate import Consolidate
from restow._strategies.framework.strategy import Strategy
from restow._usage.estimate import estimate, stand_in

CONSOLIDATING = (
    "nodes may be fenced (restow.fence: true)",
    "a replacement may start first (restow.startFirst: WhenNeeded)",
    "no limit, window or maxNodes spreads the work over several cycles",
)


class Sources(NamedTuple):
    """What the command was told to read."""

    snapshots: tuple[str, ...] = ()
    now: float | None = None
    kubeconfig: str | None = None
    context: str | None = None
    policy_file: str | None = None
    scheduler_config: str | None = None


class Inputs(NamedTuple):
    state: ClusterState
    now: float
    policy: Policy[Strategy] | None
    schedulers: Schedulers


def load_inputs(
    sources: Sources, usual_load: Sequence[Source] = (), writer: SnapshotWriter | None = None
) -> Inputs:
    """`usual_load` is read where neither the policy nor a scheduler names a source of load.

    With a writer, the objects go there and the state may lack them.
    """
    # The small files come first, so that a typo doesn't wait for a large cluster.
    policy = None
    if sources.policy_file is not None:
        policy = load_policy(sources.policy_file, STRATEGIES)
        for finding in policy.warnings:
            warn(str(finding))
    schedulers = load_schedulers(sources.scheduler_config)
    loads = load_sources(policy, schedulers) or usual_load
    if sources.snapshots:
        state, taken_at = _read_dumps(sources.snapshots, writer)
    else:
        state, taken_at = _list_cluster(sources, loads, policy, writer)
    # Whole seconds, as a snapshot records them.
    clocks = (sources.now, taken_at, float(int(time.time())))
    now = next(clock for clock in clocks if clock is not None)
    if sources.snapshots:
        attach_dumped_load(state, [*loads, *dump_only_sources(policy)], now)
    return Inputs(state, now, policy, schedulers)


def _read_dumps(
    paths: Sequence[str], writer: SnapshotWriter | None
) -> tuple[ClusterState, float | None]:
    with progress("Reading") as show:
        snapshot = read_snapshots(
            paths, lambda count: show(f"{count:,} objects"), writer.add if writer else None
        )
    state = snapshot.state
    if snapshot.passed_over:
        warn(f"passed over files that are not dumps: {series(snapshot.passed_over)}")
    if "Pod" in state.unread:
        warn("the dump has no pods, so every node looks empty")
    elif missing := {pod.node for pod in state.pods() if pod.live} - {"", *state.nodes.index}:
        warn(f"the dump lacks nodes that its pods run on: {series(sorted(missing))}")
    return state, snapshot.taken_at


def attach_dumped_load(state: ClusterState, sources: Sequence[Source], now: float) -> None:
    readings = {source: stand_in(state, source, now) for source in dict.fromkeys(sources)}
    for source, reading in readings.items():
        state.loads.attached[source] = estimate(state, reading, now)
    state.loads.dumped.clear()
    times = (sample.at for each in readings.values() for sample in each.nodes.values())
    if 0 < (newest := max(times, default=0)) < now - STALE_SECONDS:
        hint = f"to see the cluster as it was then, give --now {format_time(newest)}"
        warn(f"the dump's metrics are too old to use; {hint}")


def _list_cluster(
    sources: Sources,
    loads: Sequence[Source],
    policy: Policy[Strategy] | None,
    writer: SnapshotWriter | None,
) -> tuple[ClusterState, float]:
    from restow._kube.client import ServerClock, connect
    from restow._kube.journal import JournalStore
    from restow._kube.listing import capture, load_state
    from restow._usage.fetch import fetch
    from restow._usage.saving import save_reading

    with connect(sources.kubeconfig, sources.context) as client, progress("Listing") as show:

        def report(kind: str, count: int) -> None:
            show(f"{kind} {count:,}")

        state = capture(client, writer, report) if writer else load_state(client, report)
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
                    warn(warning)
        return state, float(int(clock.now()))


def consolidating(policy: Policy[Strategy] | None) -> Policy[Strategy]:
    """Consolidate alone and unhurried, with a policy's own arguments and protections."""
    policy = policy or Policy()
    found = [(profile, it) for profile, it in policy.strategies() if isinstance(it, Consolidate)]
    first = policy.profiles[0] if policy.profiles else PolicyProfile("default")
    every_node = MaxUnavailable(100, percent=True)
    profiles = tuple(
        PolicyProfile(profile.name, profile.evictor, (), (replace(args, max_nodes=every_node),))
        for profile, args in found or [(first, Consolidate())]
    )
    start_first = "Always" if policy.settings.start_first == "Always" else "WhenNeeded"
    settings = replace(policy.settings, fence=True, start_first=start_first)
    settings = replace(settings, windows=(), freezes=(), max_moves_per_hour=None)
    return Policy(profiles, node_selector=policy.node_selector, settings=settings)


def load_journal(sources: Sources) -> tuple[Journal, float]:
    """With the time. Of a live cluster nothing else is read."""
    if sources.snapshots:
        state, now, *_ = load_inputs(sources)
        stored = stored_of(state)
    else:
        from restow._kube.client import ServerClock, connect
        from restow._kube.journal import JournalStore

        with connect(sources.kubeconfig, sources.context) as client:
            stored = JournalStore(client, clock := ServerClock(client)).load()
            now = clock.now() if sources.now is None else sources.now
    if stored.doubt:
        raise RestowError(f"there is no history to show: {stored.doubt}")
    return stored.journal, now


def load_demo(scene: str, save_to: Path | None) -> Inputs:
    from restow._app import demo_clusters as demo

    state, writer = ClusterState(), SnapshotWriter()
    manifests, policy = demo.SCENES[scene]
    for manifest in manifests():
        kind, raw = KINDS[manifest["kind"]], msgspec.json.encode(manifest)
        state.put(kind.name, read_object(kind, raw))
        writer.add(kind, raw)
    if save_to is not None:
        snapshot = io.BytesIO()
        writer.write(snapshot, state, demo.NOW, yaml=False)
        _save(save_to, {"cluster.json": snapshot.getvalue(), "policy.yaml": policy.encode()})
    return Inputs(state, demo.NOW, parse_policy(policy, STRATEGIES), Schedulers.default())


def _save(directory: Path, files: dict[str, bytes]) -> None:
    """These are just the names that people give their own files, so none is overwritten."""
    try:
        for name, content in files.items():
            if (path := directory / name).exists() and path.read_bytes() != content:
                raise RestowError(f"{path} exists already; give --save another directory")
        directory.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (directory / name).write_bytes(content)
    except OSError as error:
        raise RestowError(f"can't write to {directory}: {error.strerror}") from None


def find_subject(state: ClusterState, named: Named) -> Pod | tuple[str, MoveRecord | None]:
    """A pod; or else a workload, with the move that took the named pod away."""
    if named.kind:
        found = workloads_named(state, named)
        if len(found) == 1:
            return found[0], None
        if found:
            places = series([key.partition("/")[0] for key in found])
            raise RestowError(f"{named.kind}/{named.name} is in {places}; choose one with -n")
        others = workloads_named(state, named._replace(namespace="", kind=""))
        hint = (
            f"; did you mean {others[0].split('/', 1)[1]} -n {others[0].split('/')[0]}?"
            if others
            else ""
        )
        raise RestowError(f"the cluster has no {quoted(f'{named.kind}/{named.name}')}{hint}")
    if state.pod(named.namespace, named.name) is None:
        key = f"{named.namespace}/{named.name}"
        if moves := [move for move in journal_of(state).moves if move.pod.key == key]:
            return moves[-1].workload, moves[-1]
        # Without -n, deploy/web reads as a pod in a namespace called deploy.
        if workloads_named(state, as_workload := Named("", named.namespace, named.name)):
            return find_subject(state, as_workload)
    return find_pod(state, named.namespace, named.name)


def find_pod(state: ClusterState, namespace: str, name: str) -> Pod:
    pod = state.pod(namespace, name)
    if pod and pod.problem:
        raise RestowError(f"the pod {pod.key} can't be understood: {pod.problem}")
    if pod:
        return pod
    keys = state.keys("Pod")
    neighbours = sorted(each for space, each in keys if space == namespace)
    # People name a Deployment for its pod, or forget the namespace.
    guesses = [f"{namespace}/{each}" for each in neighbours if each.startswith(name)]
    guesses += sorted(f"{space}/{each}" for space, each in keys if each == name)
    if not guesses and (match := closest(name, neighbours)):
        guesses.append(f"{namespace}/{match}")
    hint = f"; did you mean {guesses[0]}?" if guesses else ""
    raise RestowError(f"the cluster has no pod {quoted(f'{namespace}/{name}')}{hint}")


def check_policy(path: str, scheduler_config: str | None) -> tuple[list[Finding], list[str]]:
    """Every problem in both files, and the strategies that the policy enables."""
    checker = Checker(display_name(path))
    lines: dict[str, int] = {}
    try:
        reading = read_policy(read_documents(path), STRATEGIES, checker)
        lines.update(reading.lines)
        profiles = load_schedulers(scheduler_config).profiles.values()
    except InvalidFileError as error:
        return list(dict.fromkeys([*checker.ordered(), *error.findings])), list(lines)
    can_pack = any(profile.packs for profile in profiles)
    if PACKING in lines and not (can_pack or reading.policy.settings.fence):
        problem = packing_problem(scheduler_is_known=scheduler_config is not None)
        checker.report(Located(None, lines[PACKING]), PACKING, problem)
    return checker.ordered(), list(lines)


def plain_policy(path: str) -> dict[str, object]:
    """As v1alpha2, out of whatever held it."""
    checker = Checker(display_name(path))
    reading = read_policy(read_documents(path), STRATEGIES, checker)
    checker.raise_errors()
    for finding in reading.policy.warnings:
        warn(str(finding))
    return reading.plain
