"""Ask Restow's questions from Python. docs/reference/python.md is the reference.

Nothing here writes to a cluster or prints. Bad input raises `Error`. Each result is built from the
fields of the command's JSON, with their names in snake case, so the two can't disagree.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Literal, Self, TypeVar

import msgspec

from restow._app import MOST_CYCLES, Feedback, Sources
from restow._app.check import check, load_for_check, require_whole_cluster
from restow._app.conditions import summary
from restow._app.explain import WorkloadExplanation, explain
from restow._app.inputs import Inputs, with_policy
from restow._app.plan import plan
from restow._app.simulate import simulate
from restow._app.status import Subject
from restow._base.errors import RestowError
from restow._manifests.reading import Manifests, read_manifests
from restow._reports.check_report import check_fields
from restow._reports.documents import plan_fields
from restow._reports.explanation_report import explanation_fields
from restow._reports.simulation_report import simulation_fields
from restow._simulation.scenario import Addition, CordonEdit, Edit, LabelEdit, Scenario, TaintEdit

Error = RestowError

_Result = TypeVar("_Result")
_Path = str | os.PathLike[str]
_Paths = _Path | Iterable[_Path]
_Names = str | Iterable[str]
_Pairs = Mapping[str, str] | Iterable[tuple[str, str]]
_NAMES_AS_KEYS = ("scores", "passedOver")  # Their keys are data, and so keep their spelling.


@dataclass(frozen=True)
class Notice:
    code: str
    message: str


@dataclass(frozen=True)
class Landing:
    node: str
    chance: float | None


@dataclass(frozen=True)
class _Complaint:
    pod: str
    uid: str
    node: str
    workload: str | None
    profile: str
    strategy: str
    reason: str


@dataclass(frozen=True)
class Eviction(_Complaint):
    wave: int
    how: str
    start_first_declined: str | None
    outage: bool
    only_replica: bool
    booked_on: str | None
    landing: tuple[Landing, ...]
    cycle: int = 1


@dataclass(frozen=True)
class Held(_Complaint):
    cause: str
    detail: str
    standing: bool


@dataclass(frozen=True)
class Emptied:
    node: str
    price: float | None


@dataclass(frozen=True)
class Kept:
    node: str
    pod: str | None
    detail: str
    cause: str = ""


@dataclass(frozen=True)
class PodOnNode:
    pod: str
    node: str


@dataclass(frozen=True)
class Pending:
    pod: str
    workload: str | None
    reason: str
    already: bool


@dataclass(frozen=True)
class PlanSummary:
    moves: int
    held: int
    pending: int
    blocked: int
    outage: int
    unsettled: int | None = None  # only a simulation plays the later cycles


@dataclass(frozen=True)
class Saving:
    nodes: int
    unpriced: int
    per_hour: float | None
    per_month: float | None
    share: float


@dataclass(frozen=True)
class WorstZone:
    zone: str
    pending: int
    estimated: bool


@dataclass(frozen=True)
class ZoneLoss:
    before: WorstZone
    after: WorstZone


@dataclass(frozen=True)
class Need:
    like: str
    zone: str | None
    count: int


@dataclass(frozen=True)
class _Report:
    as_of: str
    assumptions: tuple[str, ...]
    warnings: tuple[Notice, ...]


@dataclass(frozen=True)
class Plan(_Report):
    summary: PlanSummary
    evictions: tuple[Eviction, ...]
    held: tuple[Held, ...]
    emptied: tuple[Emptied, ...]
    kept: tuple[Kept, ...]
    placed: tuple[PodOnNode, ...]
    fenced: tuple[str, ...]
    pending: tuple[Pending, ...]
    saving: Saving | None = None
    zone_loss: ZoneLoss | None = None


@dataclass(frozen=True)
class Rollout:
    workload: str
    new_template: bool
    finishes: bool | None
    replicas: int
    old: int
    waiting: int
    refused: str | None


@dataclass(frozen=True)
class Replicas:
    workload: str
    before: int
    worst: int
    after: int
    outage: bool


@dataclass(frozen=True)
class Displaced:
    pod: str
    uid: str
    node: str
    workload: str
    cause: str
    outcome: str
    detail: str
    landing: tuple[Landing, ...]


@dataclass(frozen=True)
class Loss:
    lost: str
    summary: PlanSummary


@dataclass(frozen=True, kw_only=True)
class Simulation(Plan):
    changes: tuple[str, ...]
    workloads: tuple[Replicas, ...]
    displaced: tuple[Displaced, ...]
    losses: tuple[Loss, ...]
    applied: tuple[str, ...]
    passed_over: Mapping[str, int]
    rollouts: tuple[Rollout, ...]
    cycles: int
    settled: bool
    fighting: tuple[str, ...]
    needs: tuple[Need, ...] = ()


@dataclass(frozen=True)
class Finding:
    code: str
    severity: str
    object: str
    message: str
    fix: str
    nodes: tuple[str, ...]


@dataclass(frozen=True)
class CheckSummary:
    error: int
    warning: int
    note: int


@dataclass(frozen=True)
class Check(_Report):
    summary: CheckSummary
    findings: tuple[Finding, ...]
    not_judged: tuple[str, ...]
    applied: tuple[str, ...]
    passed_over: Mapping[str, int]
    rollouts: tuple[Rollout, ...]


@dataclass(frozen=True)
class Obstacle:
    cause: str
    detail: str


@dataclass(frozen=True)
class PastMove:
    at: str
    pod: str
    workload: str | None
    node: str
    booked_on: str | None
    landed_on: str | None
    replacement: str | None
    profile: str
    strategy: str
    reason: str
    how: str
    result: str
    outage: bool
    down_seconds: float | None


@dataclass(frozen=True)
class Room:
    node: str
    evictions: tuple[Eviction, ...]
    planned: bool
    detail: str


@dataclass(frozen=True)
class NodeVerdict:
    node: str
    feasible: bool
    reasons: tuple[str, ...]
    scores: Mapping[str, int]
    total: int | None


@dataclass(frozen=True)
class Explanation(_Report):
    pod: str
    node: str
    message: str
    landing: tuple[Landing, ...]
    victims: tuple[PodOnNode, ...]
    eviction: Eviction | None
    held: Held | None
    obstacles: tuple[Obstacle, ...]
    moves: tuple[PastMove, ...]
    room: Room | None
    nodes: tuple[NodeVerdict, ...]


class Cluster:
    """A cluster as it was when it was read. No question changes it. Use it from one thread."""

    def __init__(self, sources: Sources, namespaces: _Names = ()) -> None:
        """Use `from_snapshot` or `from_kubeconfig`."""
        self._sources, self._warnings = sources._replace(digests=True), dict[str, None]()
        self._feedback = Feedback(warn=self._warnings.setdefault)
        self._inputs = load_for_check(self._sources, self._feedback, _names(namespaces))

    @classmethod
    def from_snapshot(
        cls, *paths: _Path, scheduler_config: _Path | None = None, now: datetime | None = None
    ) -> Self:
        """Read snapshots, dumps, or folders of them."""
        if not paths:
            raise Error("from_snapshot needs a file")
        if now and now.utcoffset() is None:
            raise Error("now needs a time zone")
        at, config = now.timestamp() if now else None, _path(scheduler_config)
        return cls(Sources(tuple(os.fspath(it) for it in paths), at, scheduler_config=config))

    @classmethod
    def from_kubeconfig(
        cls,
        path: _Path | None = None,
        *,
        context: str | None = None,
        scheduler_config: _Path | None = None,
        namespace: _Names = (),
    ) -> Self:
        """Read a live cluster once. If the role can't list all of it, read only `namespace`."""
        config = _path(scheduler_config)
        return cls(Sources((), None, _path(path), context, scheduler_config=config), namespace)

    @property
    def warnings(self) -> tuple[str, ...]:
        """What a command would have written to standard error about the files read so far."""
        return tuple(self._warnings)

    def check(self, *, apply: _Paths | None = None, namespace: _Names = ()) -> Check:
        """Find the cluster's faults, or those that the manifests in `apply` would bring."""
        namespaces = _names(namespace)
        if apply is not None and len(namespaces) > 1:
            raise Error("with apply, give only one namespace")
        manifests = _manifests(apply, next(iter(namespaces), None))
        result = check(self._inputs, self._feedback, namespaces, manifests)
        return _result_of(check_fields(result), Check)

    def plan(self, policy: _Path | None = None, *, consolidate: bool = False) -> Plan:
        """Plan one cycle of a policy. With `consolidate`, the policy may be left out."""
        made, breaches = plan(self._with(policy), self._feedback, consolidate=consolidate)
        return _result_of(plan_fields(made, summary(breaches)), Plan)

    def explain(self, pod: str, policy: _Path | None = None) -> Explanation:
        """Say why each node takes or refuses a pod, which is named as `namespace/name`."""
        namespace, _, name = pod.partition("/")
        if not (namespace and name):
            raise Error(f"name the pod as NAMESPACE/POD, not as {pod!r}")
        found = explain(self._with(policy), Subject(namespace, "", name), self._feedback)
        if isinstance(found, WorkloadExplanation):
            raise Error(f"the cluster has no pod {pod}")
        return _result_of(explanation_fields(found), Explanation)

    def simulate(
        self,
        policy: _Path | None = None,
        *,
        apply: _Paths | None = None,
        namespace: str | None = None,
        add_nodes: Mapping[str, int] | None = None,
        drain: _Names = (),
        cordon: _Names = (),
        uncordon: _Names = (),
        remove: _Names = (),
        lose_node: _Names = (),
        lose_zone: _Names = (),
        lose_each: Literal["node", "zone"] | None = None,
        taint: _Pairs = (),
        label: _Pairs = (),
        max_cycles: int = MOST_CYCLES,
    ) -> Simulation:
        """Try changes on a model of the cluster. The keywords are those of `restow simulate`."""
        if lose_each not in (None, "node", "zone"):
            raise Error(f'lose_each is "node" or "zone", not {lose_each!r}')
        additions = tuple(Addition(number, like) for like, number in (add_nodes or {}).items())
        if min((max_cycles, *(each.number for each in additions))) < 1:
            raise Error("max_cycles, and each count of add_nodes, must be 1 or more")
        edits: list[Edit] = [CordonEdit(nodes, cordons=False) for nodes in _names(uncordon)]
        edits += (CordonEdit(nodes, cordons=True) for nodes in _names(cordon))
        try:
            edits += (LabelEdit.parse(*pair) for pair in _pairs(label))
            edits += (TaintEdit.parse(*pair) for pair in _pairs(taint))
        except ValueError as error:
            raise Error(str(error)) from None
        scenario = Scenario(
            additions,
            tuple(edits),
            drained=_names(drain),
            removed=_names(remove),
            lost_zones=_names(lose_zone),
            lost_nodes=_names(lose_node),
            manifests=_manifests(apply, namespace),
        )
        inputs = self._with(policy)
        with inputs.state.trial():
            result = simulate(
                inputs, scenario, self._feedback, lose_each=lose_each, most_cycles=max_cycles
            )
            return _result_of(simulation_fields(result), Simulation)

    def _with(self, policy: _Path | None) -> Inputs:
        require_whole_cluster(self._inputs.state)
        if policy is None:
            return self._inputs
        sources = self._sources._replace(policy_file=os.fspath(policy))
        return with_policy(self._inputs, sources, self._feedback)


def _path(path: _Path | None) -> str | None:
    return None if path is None else os.fspath(path)


def _names(names: _Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _pairs(pairs: _Pairs) -> Iterable[tuple[str, str]]:
    return pairs.items() if isinstance(pairs, Mapping) else pairs


def _manifests(paths: _Paths | None, namespace: str | None) -> Manifests | None:
    if paths is None:
        return None
    if not (listed := [paths] if isinstance(paths, str | os.PathLike) else list(paths)):
        raise Error("apply names no file")
    return read_manifests(listed, namespace)


def _result_of(fields: Mapping[str, object], result_type: type[_Result]) -> _Result:
    return msgspec.convert(_in_snake_case(fields), result_type)


def _in_snake_case(value: object) -> object:
    if isinstance(value, Mapping):
        return {
            _snake(key): dict(each) if key in _NAMES_AS_KEYS else _in_snake_case(each)
            for key, each in value.items()
        }
    if isinstance(value, Iterator | list | tuple):
        return list(map(_in_snake_case, value))
    return str(value) if isinstance(value, str) else value


@cache
def _snake(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)
