"""Follow every move in the journal to its end, whichever process made it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Final

from msgspec.structs import replace

from restow._cluster.pod import Pod, PodRef
from restow._cluster.state import ClusterState
from restow._cluster.wire import Owner
from restow._kube.errors import StoppedError
from restow._planning.plan import How, Move, Order
from restow._planning.under_way import is_called_off, is_marked, still_waits
from restow._planning.validator import Booking
from restow._planning.workloads import is_down, serving, workload_key
from restow._policy.model import Policy
from restow._policy.settings import Settings
from restow._rebalancer.announcer import Announcer, eviction_annotations
from restow._rebalancer.handover import Ending, Handovers
from restow._rebalancer.run import Run
from restow._rebalancer.verdicts import Flight, Verdict, failure_of, judge, relapses
from restow._stored.config_map import LONGEST_REASON, after_miss, journal_of, stored_of
from restow._stored.journal import HOUR, LONGEST_REST_SECONDS, MISSES, Fate, MoveRecord
from restow._strategies.framework.strategy import Strategy

# Pods' times are whole seconds, and ours is the server's only to within two.
_CLOCK_SLACK_SECONDS: Final = 4
_UNDO_SECONDS: Final = 15.0  # after a stop, of the kubelet's 30


class Follower:
    def __init__(self, run: Run, policy: Policy[Strategy], announcer: Announcer) -> None:
        settings = policy.settings
        self._run, self._settings, self._announcer = run, settings, announcer
        self._state, self._store = run.cache.state, run.journal
        self._own: dict[str, Move] = {}  # by the ID of its record
        self._slow: set[str] = set()
        self.unscheduled: list[str] = []  # the UIDs of the pods whose replacement has no node yet
        self.put_back: set[str] = set()  # the UIDs of released pods that stay after all
        self.handovers = Handovers(
            run.client,
            self._state,
            run.clock,
            run.may_act,
            patience=settings.settle_timeout,
            grace_seconds=policy.grace_period_seconds,
            annotations=eviction_annotations,
        )

    def record_of(self, booking: Booking) -> MoveRecord:
        """As the journal must have it before the move is made."""
        move, pod, now = booking.move, booking.pod, self._run.clock.now()
        owner = pod.shape.owner if move.recreated else None
        kin = self._state.matching(owner) if owner else ()
        return MoveRecord(
            id=f"{pod.uid}@{int(now)}",
            at=round(now, 3),
            pod=move.pod,
            workload=move.workload or workload_key(self._state, pod.shape) or "",
            profile=move.profile,
            strategy=move.strategy,
            reason=move.reason[:LONGEST_REASON],
            how=move.how.value,
            outage=move.outage,
            owner=owner,
            booked_on=move.booked_on or "",
            may_return=move.may_return,
            may_pend=move.may_pend,
            after_old=move.comeback.order in (Order.ONCE_GONE, Order.EITHER),
            same_name=move.comeback.same_name,
            delay_seconds=move.comeback.delay_seconds,
            optional=move.comeback.optional,
            siblings=tuple(it.uid for it in kin if it.created >= now - _CLOCK_SLACK_SECONDS),
        )

    def follow(self, record: MoveRecord, move: Move) -> None:
        """This process has just made the move."""
        self._own[record.id] = move
        self._store.note(record)

    def awaited(self) -> list[MoveRecord]:
        """The moves in flight that were surely made, and that should end before long."""
        settings, now = self._settings, self._run.clock.now()
        since = now - settings.settle_timeout - settings.start_timeout
        flying = journal_of(self._state).in_flight()
        made = (record for record in flying if record.at > since and self._was_made(record))
        # A webhook takes its own time, which a later cycle can wait out as well as this one.
        return [
            it
            for it in made
            if not still_waits(self._state, it)
            or (not it.unsure and now < it.at + settings.settle_timeout)
        ]

    def look(self) -> list[Verdict]:
        """End the moves that have ended, and give their verdicts."""
        handed_over = [self._handed_over(each) for each in self.handovers.step()]
        self._run.meter.released_since(self.handovers.oldest())
        self._note_departures()
        ended = self._ended()
        if any(it.fate in (Fate.NOT_CREATED, Fate.PENDING, Fate.NOT_STARTED) for it in ended):
            self._run.catch_up(max_age=0)  # Blame no workload for a watch that has fallen silent.
            ended = self._ended()
        ended += relapses(self._state, self._settings, self._run.clock.now())
        for verdict in ended:
            self._end(verdict)
        self._note_recoveries()
        return handed_over + ended

    def abandon(self) -> None:
        """The cycle is broken off. Only a move that starts first can't be left as it is."""
        with suppress(StoppedError):
            for ending in self.handovers.abandon(self._run.last_words(_UNDO_SECONDS)):
                self._handed_over(ending)

    def _handed_over(self, ending: Ending) -> Verdict:
        pod, terms, move, fate, replacement = ending
        record = next((it for it in journal_of(self._state).moves if it.id == terms.id), None)
        record = record or MoveRecord(
            id=terms.id or pod.uid,
            at=terms.at or self._run.clock.now(),
            pod=PodRef.of(pod),
            workload=workload_key(self._state, pod.shape) or "",
            how=How.START_FIRST.value,
            owner=pod.shape.owner,
        )
        if fate is Fate.AVAILABLE:
            self._announcer.handed_over(record, move)
        else:
            self.put_back.add(pod.uid)
            self._announcer.put_back(record)
        places = [place.node for place in move.landing] if move else [record.booked_on]
        predicted = replacement is not None and replacement.node in places
        shown = None if fate is Fate.UNDONE else replacement
        verdict = Verdict(Flight(record, move), shown, fate, predicted)
        self._end(verdict)
        return verdict

    def _was_made(self, record: MoveRecord) -> bool:
        if record.how == How.REQUEST:
            return True
        old = self._state.current(record.pod)
        made = record.id in self._own or self.handovers.holds(record.pod.uid)
        return made or old is None or old.terminating

    def _note_departures(self) -> None:
        now = self._run.clock.now()
        for record in list(journal_of(self._state).in_flight()):
            if not self._was_made(record):
                # Its process died first, unless it is just about to make it.
                if now > record.at + self._settings.settle_timeout:
                    self._store.strike(record)
            elif pod := still_waits(self._state, record):
                if is_called_off(pod, record, now):
                    self._call_off(record, now)
                elif is_marked(pod.shape) and not record.begun:
                    self._store.note(replace(record, begun=True, unsure=False))
            elif record.gone_at is None and has_left(self._state, record.pod):
                # Seen only by a later run, it may have gone at any time: give it the benefit.
                self._store.note(replace(record, gone_at=round(now, 3)))

    def _call_off(self, record: MoveRecord, now: float) -> None:
        """Its workload rests, or each cycle would spend its limits on the same request."""
        self._end(Verdict(Flight(record), None, Fate.CALLED_OFF))
        if record.workload:
            why = f"a webhook refused the eviction of {record.pod.name}, and did not move it"
            earlier = stored_of(self._state).backoffs.get(record.workload)
            self._store.rest(record.workload, after_miss(earlier, now, why))

    def _ended(self) -> list[Verdict]:
        state, now = self._state, self._run.clock.now()
        by_owner: defaultdict[Owner, list[Flight]] = defaultdict(list)
        verdicts = []
        for record in filter(self._was_made, journal_of(state).in_flight()):
            flight = Flight(record, self._own.get(record.id))
            if self.handovers.holds(record.pod.uid):
                continue
            if record.owner:
                by_owner[record.owner].append(flight)
            else:
                verdicts.append(Verdict(flight, None, Fate.DONE))
        claimed = {it.replacement.uid for it in journal_of(state).moves if it.replacement}
        for owner, flights in by_owner.items():
            newcomers = list(_born_since(state, owner, flights[0].record, claimed))
            if all(it.record.same_name for it in flights):
                names = {it.record.pod.name for it in flights}
                newcomers = [pod for pod in newcomers if pod.name in names]
            verdicts += judge(state, flights, newcomers, self._settings, now)
        self.unscheduled = self.handovers.unscheduled()
        for verdict in (each for each in verdicts if each.fate is Fate.IN_FLIGHT):
            record = verdict.flight.record
            if not (verdict.replacement and verdict.replacement.node):
                self.unscheduled.append(record.pod.uid)
            late = now > record.at + self._settings.settle_timeout and not record.unsure
            if late and record.id not in self._slow:
                self._slow.add(record.id)
                self._announcer.slow(verdict)
        return [verdict for verdict in verdicts if verdict.fate is not Fate.IN_FLIGHT]

    def _end(self, verdict: Verdict) -> None:
        record, pod, fate = verdict.flight.record, verdict.replacement, verdict.fate
        now, backoff = self._run.clock.now(), None
        replacement = PodRef.of(pod) if pod else None
        self._store.note(
            replace(record, fate=fate, ended_at=round(now, 3), replacement=replacement)
        )
        earlier = stored_of(self._state).backoffs.get(record.workload)
        if fate.missed:
            backoff = after_miss(
                earlier, now, f"the replacement of {record.pod.name} {MISSES[fate]}"
            )
            self._store.rest(record.workload, backoff)
        elif fate is Fate.AVAILABLE and earlier and earlier.until <= record.at:
            self._store.rest(record.workload, None)
        self._announcer.landing(verdict, backoff)

    def _note_recoveries(self) -> None:
        state, now, floor = self._state, self._run.clock.now(), self._settings.min_ready
        for record in [it for it in journal_of(state).moves if it.is_open and not it.in_flight]:
            # Where its owner can't be read, only time tells that a workload has been deleted.
            vanished = now > record.at + LONGEST_REST_SECONDS and not (
                record.owner and any(pod.live for pod in state.matching(record.owner))
            )
            if vanished or not is_down(state, record, now, floor):
                pods = serving(state, record, now, floor)
                back = min((pod.ready_since or now for pod in pods), default=now)
                self._store.note(replace(record, down_seconds=max(0, round(back - record.at))))


def has_left(state: ClusterState, pod: PodRef) -> bool:
    """A finished pod may be kept for long, by a finalizer or after a migration, with no room."""
    latest = state.current(pod)
    return latest is None or (latest.finished and (latest.terminating or not pod.finished))


def _born_since(
    state: ClusterState, owner: Owner, first: MoveRecord, claimed: set[str]
) -> Iterator[Pod]:
    for pod in state.matching(owner):
        young = pod.created >= first.at - _CLOCK_SLACK_SECONDS
        known = pod.uid in claimed or pod.uid in first.siblings
        if young and not known and pod.namespace == first.pod.namespace:
            yield pod


def stuck_newcomers(
    state: ClusterState, known: Sequence[MoveRecord], settings: Settings, now: float
) -> Iterator[MoveRecord]:
    """Without a journal, a young pod that is stuck may be what an earlier run left behind.

    One a workload: no run would have gone on to its second, and one bad release is one miss.
    """
    ours = {record.workload for record in known}
    for pod in state.pods():
        owner = pod.shape.owner
        if pod.ready or not (owner and pod.live and pod.node and pod.created > now - 24 * HOUR):
            continue
        slow = Fate.NOT_STARTED if now > pod.created + settings.start_timeout else None
        workload = workload_key(state, pod.shape) or ""
        fate = failure_of(pod) or slow
        if fate and owner.built_in_kind in ("ReplicaSet", "StatefulSet") and workload not in ours:
            ours.add(workload)
            old = PodRef(pod.namespace, pod.name, "", "")
            yield MoveRecord(
                id=pod.uid,
                at=pod.created,
                pod=old,
                workload=workload,
                outage=True,
                owner=owner,
                fate=fate,
                ended_at=pod.created,
                replacement=PodRef.of(pod),
            )
