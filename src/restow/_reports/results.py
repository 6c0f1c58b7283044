"""The results of `restow.api`: each JSON document as frozen values, with its fields in snake case.

They are built from the documents' own fields, so the two can't disagree.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import msgspec

_Result = TypeVar("_Result")
_NAMES_AS_KEYS = ("scores", "passedOver")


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


def result_of(fields: Mapping[str, object], result_type: type[_Result]) -> _Result:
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
