"""Report what a cycle does, in upstream's log lines, events and metrics, with Restow's reasons."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Final, Literal

from restow._base import log
from restow._base.clock import format_duration, format_time
from restow._cluster.controller import Controller
from restow._kube.events import Subject
from restow._planning.gates.limits import PER_NAMESPACE, PER_NODE, TOTAL
from restow._planning.plan import Author, Cause, Hold, How, Move, Notice
from restow._policy.model import Policy
from restow._rebalancer.phases import TrackedMove
from restow._rebalancer.run import Run
from restow._stored.config_map import NAME, NAMESPACE, Backoff
from restow._stored.journal import ADVICE, MISSES, Brake, Fate, MoveRecord
from restow._strategies.framework.proposals import Band
from restow._strategies.framework.strategy import Strategy

_SIGNATURE: Final = "sigs.k8s.io/descheduler"
_PLACES_SHOWN: Final = 3
_EventType = Literal["Normal", "Warning"]
_MOST_REMEMBERED: Final = 10_000


def eviction_annotations(move: Move | None) -> dict[str, str]:
    """Return the annotations by which admission webhooks know a descheduler's eviction."""
    reason = "its replacement is available"
    if move:
        reason = f"triggered by {move.profile}/{move.strategy}: {move.reason}"
    return {"requested-by": _SIGNATURE, "reason": reason}


class Announcer:
    def __init__(self, run: Run, policy: Policy[Strategy]) -> None:
        self._run = run
        self._policy = policy
        self.evicted: Counter[tuple[str, str]] = Counter()
        self.requested: Counter[tuple[str, str]] = Counter()

    def evicting(self, move: Move) -> None:
        log.info("Evicting pod", v=1, pod=move.pod.key, reason=move.strategy)

    def eviction(self, move: Move) -> None:
        self.evicted[move.profile, move.strategy] += 1
        message = "Evicted pod in dry run mode" if self._run.options.dry_run else "Evicted pod"
        log.info(message, v=1, **_fields(move))
        self._count(move, "success")
        landing = f"; predicted to land on {_places(move)}" if move.landing else ""
        self._event(move, "Normal", move.strategy, f": {move.reason}{landing}")

    def release(self, move: Move) -> None:
        log.info("Released pod, to start its replacement first", v=1, **_fields(move))

    def released_pod_evicted(self, record: MoveRecord, move: Move | None) -> None:
        if move:
            self.eviction(move)
        else:
            self.evicted[record.profile, record.strategy] += 1
            log.info("Evicted pod", v=1, pod=record.pod.key, reason="it was found released")

    def put_back(self, record: MoveRecord) -> None:
        log.info("Gave a released pod back to its ReplicaSet", v=1, pod=record.pod.key)
        self._workload_event(record, "Normal", "MoveUndone", f"{record.pod.name} stays")

    def in_background(self, move: Move) -> None:
        self.requested[move.profile, move.strategy] += 1
        log.info("Eviction in background assumed", v=1, **_fields(move))
        self._count(move, "background")

    def failure(self, move: Move, why: str) -> None:
        log.error("Error evicting pod", err=why, pod=move.pod.key, reason=move.reason)
        self._count(move, "error")
        self._failure_event(move, why)

    def moved(self, record: MoveRecord) -> None:
        note = f"{record.strategy} moves {record.pod.name} off {record.pod.node}: {record.reason}"
        self._workload_event(record, "Normal", "PodMoved", note)

    def slow(self, tracked: TrackedMove) -> None:
        pod = tracked.replacement
        why = "is not available yet" if pod and pod.node else "has no node yet"
        log.info("Landing is slow", v=1, **_landing_fields(tracked), why=f"the replacement {why}")

    def landing(self, tracked: TrackedMove, backoff: Backoff | None) -> None:
        record, move, pod, fate = tracked.record, tracked.move, tracked.replacement, tracked.fate
        fields, meter = _landing_fields(tracked), self._run.meter
        result = "predicted" if tracked.predicted else "elsewhere"
        if fate.missed:
            result, why = "missed", f"the replacement {MISSES[fate]}"
            pause = format_duration(backoff.seconds) if backoff else ""
            log.warning("Landing missed", **fields, why=why, backoff=pause, advice=ADVICE[fate])
            note = f"{record.pod.name} was moved, and {why}; no more of its pods move for {pause}"
            self._workload_event(record, "Warning", "MoveMissed", note)
        elif pod and pod.node:
            log.info("Replacement landed", v=1, **fields, asPredicted=tracked.predicted)
        elif fate is Fate.CALLED_OFF:
            log.info("The webhook did not move the pod", v=1, pod=record.pod.key)
        requested = record.how == How.REQUEST and record.in_flight
        if requested and not (record.unsure and fate is Fate.CALLED_OFF):
            ended, old = "success" if record.gone_at else "error", record.pod
            meter.eviction(ended, record.strategy, record.profile, old.namespace, old.node)
        if fate.missed or (move and move.landing and pod and pod.node):
            meter.landings.labels(result, record.strategy, record.profile).inc()

    def brake(self, brake: Brake) -> None:
        cause, why, until = brake.cause, brake.why, format_time(brake.until)
        log.error("The brake ends this cycle", err=why, until=until, advice=ADVICE[cause.fate])
        self._run.meter.brakes.inc()
        note = f"no move starts until {until}, after too many misses: {why}; {ADVICE[cause.fate]}"
        subject = Subject(NAMESPACE, NAME, kind="ConfigMap")
        self._run.events.record(subject, "Warning", "Braked", "Descheduled", note)

    def opening(
        self, assumptions: Iterable[str], bands: Iterable[Band], nodes: Sequence[str]
    ) -> None:
        for assumption in filter(self._is_first_mention, assumptions):
            log.info("Assuming", v=1, that=assumption)
        for band in bands:
            for at in (band.under | band.over).nonzero()[0].tolist():
                log.info(
                    "Node has been classified",
                    plugin=band.strategy,
                    ExtensionPoint="Balance",
                    category="underutilized" if band.under[at] else "overutilized",
                    node=log.ObjectName(nodes[at]),
                    usagePercentage=_percentages(band, at),
                )

    def warnings(self, notices: Iterable[Notice]) -> None:
        for notice in filter(self._is_first_mention, notices):
            log.warning(notice.message, code=notice.code)

    def summary(self, holds: Sequence[Hold], seconds: Mapping[Author, float]) -> None:
        self._limits_reached(holds)
        for hold in holds:
            pod, cause = hold.pod.key, hold.cause.value
            log.info("Held pod", v=4, pod=pod, strategy=hold.strategy, cause=cause, why=hold.detail)
        if holds:
            log.info("Held pods", v=1, **Counter(hold.cause.value for hold in holds))
        for profile, strategy in self._policy.strategies():
            key = Author(profile.name, strategy.name)
            point = "Balance" if any(strategy is it for it in profile.balance) else "Deschedule"
            log.info(
                "Total number of evictions/requests",
                v=1,
                **{"extension point": point},
                evictedPods=self.evicted[key],
                evictionRequests=self.requested[key],
                strategy=strategy.name,
                profile=profile.name,
            )
            self._run.meter.strategy_duration(strategy.name, profile.name, seconds.get(key, 0.0))
        log.info(
            "Number of evictions/requests",
            v=1,
            totalEvicted=self.evicted.total(),
            evictionRequests=self.requested.total(),
        )

    def _limits_reached(self, holds: Iterable[Hold]) -> None:
        """Report each limit once for each strategy, since a large cluster has many such holds."""
        limits, seen = self._policy.limits, set()
        scopes = {
            PER_NODE: ("node", "node", limits.per_node),
            PER_NAMESPACE: ("namespace", "namespace", limits.per_namespace),
            TOTAL: ("total", "a descheduling cycle", limits.total),
        }
        for hold in (it for it in holds if it.cause is Cause.LIMIT and it.setting in scopes):
            pod, (scope, per, limit) = hold.pod, scopes[hold.setting]
            place = {} if hold.setting == TOTAL else {scope: getattr(pod, scope)}
            if (key := (hold.profile, hold.strategy, scope, *place.values())) in seen:
                continue
            seen.add(key)
            result = f"maximum number of evicted pods per {per} reached"
            log.error("Error evicting pod", err=result, limit=limit, **place, pod=pod.key)
            self._count(hold, result)
            self._failure_event(hold, f"{scope} eviction limit exceeded ({limit})")

    def _is_first_mention(self, remark: str | Notice) -> bool:
        """Return True once for each remark, so that the log doesn't repeat it in every cycle."""
        said = self._run.already_logged
        if remark in said:
            return False
        if len(said) > _MOST_REMEMBERED:
            said.clear()
        said.add(remark)
        return True

    def _count(self, about: Move | Hold, result: str) -> None:
        pod = about.pod
        self._run.meter.eviction(result, about.strategy, about.profile, pod.namespace, pod.node)

    def _failure_event(self, about: Move | Hold, why: str) -> None:
        if self._policy.eviction_failure_event_notification:
            self._event(about, "Warning", "EvictionFailed", f" failed: {why}")

    def _workload_event(
        self, record: MoveRecord, event_type: _EventType, reason: str, note: str
    ) -> None:
        """Put an event on the highest controller whose UID is known: kubectl looks it up by UID."""
        owner, namespace = record.owner, record.pod.namespace
        if owner is None:
            return
        own = self._run.cache.state.get(owner.built_in_kind, Controller, namespace, owner.name)
        top = own.owner if own and own.owner and owner.kind != "StatefulSet" else owner
        subject = Subject(namespace, top.name, top.uid, top.kind, top.api_version)
        self._run.events.record(subject, event_type, reason, "Descheduled", note)

    def _event(self, about: Move | Hold, event_type: _EventType, reason: str, more: str) -> None:
        pod = about.pod
        note = f"pod eviction from {pod.node} node by {_SIGNATURE}{more}"
        subject = Subject(pod.namespace, pod.name, pod.uid)
        self._run.events.record(subject, event_type, reason, "Descheduled", note)


def _fields(move: Move) -> dict[str, Any]:
    marks = {"onlyReplica": move.only_replica, "outage": move.outage}
    return {
        "pod": move.pod.key,
        "reason": move.reason,
        "strategy": move.strategy,
        "node": move.pod.node,
        "profile": move.profile,
        "landing": _places(move),
        **{key: True for key, flag in marks.items() if flag},
        **({"how": move.how.value} if move.how is How.START_FIRST else {}),
    }


def _landing_fields(tracked: TrackedMove) -> dict[str, str]:
    record, move, pod = tracked.record, tracked.move, tracked.replacement
    found = {"replacement": pod.key, "node": pod.node} if pod else {}
    predicted = _places(move) if move else record.booked_on
    return {"pod": record.pod.key, "from": record.pod.node, **found, "predicted": predicted}


def _percentages(band: Band, at: int) -> dict[str, int]:
    known = {name: it[at] for name, it in band.percent.items() if name not in band.counted}
    return {name: round(percent) for name, percent in known.items() if math.isfinite(percent)}


def _places(move: Move) -> str:
    shown = ", ".join(
        node if math.isnan(chance) else f"{node} ({chance:.0%})"
        for node, chance in move.landing[:_PLACES_SHOWN]
    )
    return shown + (", ..." if len(move.landing) > _PLACES_SHOWN else "")
