"""StartFirst: release the pod from its ReplicaSet, and evict it once its replacement is available.

If the replacement fails, the pod is put back. Released pods are found in the cluster and not in the
journal, so it doesn't matter which process released them, nor how many are at work on them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Final

from msgspec.structs import replace

from restow._base import log
from restow._base.errors import RestowError
from restow._cluster.pod import Pod, PodRef
from restow._kube import releasing
from restow._kube.client import Wanted
from restow._kube.errors import ApiError, StoppedError
from restow._kube.eviction import Outcome, evict
from restow._planning.plan import How, Move
from restow._planning.workloads import is_available, workload_key
from restow._rebalancer.announcer import Announcer, eviction_annotations
from restow._rebalancer.moves.release_terms import has_survived_undo, judge_release, removed_label
from restow._rebalancer.phases import Attempt, Phase, TrackedMove
from restow._rebalancer.run import Run
from restow._stored.journal import Fate, MoveRecord
from restow._stored.release import Release, release_of, released_pods, surplus_pods

_RETRY_SECONDS: Final = 0.5
_LONGEST_RETRY_SECONDS: Final = 5.0


@dataclass(slots=True)
class _Retries:
    """The state of one write that is retried until it succeeds."""

    since: float
    retry_at: float = 0.0
    problem: str = ""


@dataclass(slots=True)
class _ReleasedPod:
    pod: Pod
    terms: Release
    found_at: float
    tracked: TrackedMove
    in_cache: bool = True  # The watch has shown the release.
    undoing: TrackedMove | None = None  # An undo that has begun is never turned back.
    maybe_evicted: TrackedMove | None = None  # An eviction was sent, and no answer came.
    ended: bool = False  # The move is over, though the watch may not show that yet.


class StartFirst:
    """Ends the moves of released pods. It retries a write for `patience` seconds."""

    def __init__(
        self, run: Run, announcer: Announcer, patience: float, grace_seconds: int | None
    ) -> None:
        self._run, self._state, self._clock = run, run.cache.state, run.clock
        self._announcer, self._patience, self._grace_seconds = announcer, patience, grace_seconds
        self._wanted: Wanted = run.may_act
        self._released: dict[str, _ReleasedPod] = {}  # by the pod's UID
        self._retries: dict[tuple[str, str], _Retries] = {}  # by the pod's UID and the verb
        self.terms: dict[str, Release] = {}  # for the moves about to start, by the record's ID
        self.put_back: set[str] = set()  # the UIDs of released pods that stay after all

    def start(self, pod: Pod, move: Move, record: MoveRecord, wanted: Wanted) -> Attempt:
        terms = replace(self.terms[record.id], at=int(self._clock.now()))
        answer = releasing.release(self._run.client, pod, terms, wanted)
        outcome, message = answer.outcome, answer.message
        if outcome in (Outcome.FORBIDDEN, Outcome.REFUSED):
            scope = pod.namespace if outcome is Outcome.FORBIDDEN else move.workload
            return Attempt(outcome, message, no_release_in=scope or "")
        if outcome not in (Outcome.RELEASED, Outcome.UNKNOWN):
            return Attempt(outcome, message)
        tracked = TrackedMove(replace(record, at=round(self._clock.now(), 3)), move)
        self._released[pod.uid] = _ReleasedPod(pod, terms, terms.at, tracked, in_cache=False)
        if outcome is Outcome.UNKNOWN:
            latest, _ = releasing.latest(self._run.client, pod, self._wanted)
            if not (latest and release_of(latest)):
                del self._released[pod.uid]  # If the write still arrives, `observe` finds the pod.
                return Attempt(Outcome.UNAVAILABLE, message)
        self._announcer.release(move)
        return Attempt(Outcome.RELEASED, tracked=tracked)

    def observe(self) -> list[TrackedMove]:
        for pod in released_pods(self._state):
            terms, known = release_of(pod), self._released.get(pod.uid)
            # A known pod with other terms has been put back and released again meanwhile.
            if terms and (known is None or known.terms.id != terms.id):
                log.info("Found a released pod", v=1, pod=pod.key)
                tracked = TrackedMove(self._record_for(pod, terms))
                self._released[pod.uid] = _ReleasedPod(pod, terms, self._clock.now(), tracked)
        moves = (self._observe(released) for released in list(self._released.values()))
        return [tracked for tracked in moves if tracked]

    def finish(self, tracked: TrackedMove) -> TrackedMove:
        """Evict the old pod. If that is refused for too long, the move is to be undone."""
        released = self._released[tracked.record.pod.uid]
        if self._try(released.pod, "evict", lambda: self._evict(released, tracked)):
            return self._end(released, tracked)
        retries = self._retries[released.pod.uid, "evict"]
        if self._clock.monotonic() <= retries.since + self._patience:
            return tracked
        log.error("Error evicting pod", err=retries.problem, pod=released.pod.key)
        return tracked._replace(phase=Phase.UNDOING, fate=Fate.NOT_EVICTED)

    def undo(self, tracked: TrackedMove) -> TrackedMove:
        """Give the old pod back to its ReplicaSet, which then deletes the replacement."""
        released = self._released[tracked.record.pod.uid]
        if tracked.phase is not Phase.UNDOING:
            tracked = tracked._replace(phase=Phase.UNDOING, fate=Fate.UNDONE)
        released.undoing = released.undoing or tracked
        if self._try(released.pod, "restore", lambda: self._restore(released, tracked.replacement)):
            return self._end(released, released.undoing)
        return tracked

    def unmark_survivors(self) -> None:
        """Restore the deletion cost of each replacement that an undo marked, but that stays."""
        marked = {pod.uid: pod for pod in surplus_pods(self._state)}
        for pod in marked.values():
            self._try(pod, "unmark", partial(self._unmark, pod))
        for uid, verb in list(self._retries):
            if uid not in (marked if verb == "unmark" else self._released):
                del self._retries[uid, verb]

    def last_chance(self, wanted: Wanted) -> list[TrackedMove]:
        """Observe the moves that this process began, and allow each write one more try at once."""
        self._wanted = wanted
        self._retries.clear()
        own = (it for it in self._released.values() if it.tracked.move and not it.ended)
        still_there = ((it, self._state.current(it.pod)) for it in own)
        return [self._judge(it, pod) for it, pod in still_there if pod and not pod.terminating]

    def is_released(self, uid: str) -> bool:
        """Whether this action has yet to end the move of the pod with this UID."""
        return uid in self._released and not self._released[uid].ended

    def still_released(self) -> list[str]:
        """List the keys of the pods that this process released, and whose moves have not ended."""
        own = (it.pod for it in self._released.values() if it.tracked.move and not it.ended)
        return sorted(it.key for it in own if (pod := self._state.current(it)) and pod.live)

    def half_moved(self) -> dict[str, str]:
        """Map the UID of each released or marked pod to why it is stuck, or to "" if it is not."""
        found = dict.fromkeys((pod.uid for pod in surplus_pods(self._state)), "")
        for uid, it in self._released.items():
            late = self._clock.now() > max(it.found_at, it.terms.due) + 3 * self._patience
            found[uid] = f"{it.pod.key} is still released" if late else ""
        since = self._clock.monotonic() - self._patience
        for (uid, verb), retries in self._retries.items():
            if uid in found and verb != "evict" and retries.since < since:
                found[uid] = retries.problem or found[uid]
        return found

    def oldest_release(self) -> float:
        """Return the time of the oldest release that has not ended, or 0 if there is none."""
        times = (max(it.terms.at, 1) for it in self._released.values() if not it.ended)
        return min(times, default=0)

    def _record_for(self, pod: Pod, terms: Release) -> MoveRecord:
        """Find the journal's record of a release, or make one up if the journal has lost it."""
        records = (it for it in self._run.journal.stored.journal.moves if it.id == terms.id)
        return next((it for it in records if it.pod.uid == pod.uid), None) or MoveRecord(
            id=terms.id or pod.uid,
            at=terms.at or self._clock.now(),
            pod=PodRef.of(pod),
            workload=workload_key(self._state, pod.shape) or "",
            how=How.START_FIRST.value,
            owner=pod.shape.owner,
        )

    def _observe(self, released: _ReleasedPod) -> TrackedMove | None:
        pod = self._state.current(released.pod)
        leaving = pod is None or pod.terminating
        if pod and not leaving and release_of(pod):
            released.in_cache = True
            return None if released.ended else self._judge(released, pod)
        watch_may_lag = self._clock.now() <= released.terms.at + self._patience
        if not (leaving or released.in_cache) and watch_may_lag:
            return None if released.ended else released.tracked
        del self._released[released.pod.uid]
        if released.ended:
            return None
        if leaving:
            # If someone else evicted the pod, `Evict` follows the move from here.
            return released.maybe_evicted and self._end(released, released.maybe_evicted)
        if released.undoing or released.tracked.move:
            undone = released.undoing or released.tracked._replace(fate=Fate.UNDONE)
            return self._end(released, undone)
        return None

    def _judge(self, released: _ReleasedPod, pod: Pod) -> TrackedMove:
        tracked = released.tracked
        fate, new = judge_release(self._state, pod, released.terms, tracked.move, self._clock.now())
        if released.undoing:
            return released.undoing._replace(replacement=new)
        return tracked.judged(fate, new, on_failure=Phase.UNDOING)

    def _end(self, released: _ReleasedPod, tracked: TrackedMove) -> TrackedMove:
        released.ended = True
        record, move = tracked.record, tracked.move
        if tracked.fate is Fate.AVAILABLE:
            self._announcer.released_pod_evicted(record, move)
        else:
            self.put_back.add(released.pod.uid)
            self._announcer.put_back(record)
        if tracked.fate is Fate.UNDONE:
            return tracked._replace(phase=Phase.ENDED, replacement=None)
        places = [place.node for place in move.landing] if move else [record.booked_on]
        predicted = tracked.landed_on in filter(None, places)
        return tracked._replace(phase=Phase.ENDED, predicted=predicted)

    def _evict(self, released: _ReleasedPod, tracked: TrackedMove) -> str:
        client, wanted, pod = self._run.client, self._wanted, released.pod
        old, version = releasing.latest(client, pod, wanted)
        if old is None or old.terminating:
            return "" if released.maybe_evicted else "it is being deleted already"
        new = tracked.replacement and releasing.latest(client, tracked.replacement, wanted)[0]
        now, min_ready = self._clock.now(), released.terms.min_ready
        if not (release_of(old) and new and is_available(self._state, new, now, min_ready)):
            return "it or its replacement has just changed"
        # With the version, a request that arrives late can't evict a pod that has been put back.
        answer = evict(
            client,
            pod.namespace,
            pod.name,
            pod.uid,
            version=version,
            grace_seconds=self._grace_seconds,
            annotations=eviction_annotations(tracked.move),
            wanted=wanted,
        )
        if answer.outcome is Outcome.UNKNOWN:
            released.maybe_evicted = tracked
        return answer.message

    def _restore(self, released: _ReleasedPod, replacement: Pod | None) -> str:
        if replacement and not replacement.finished:
            try:
                releasing.set_surplus(self._run.client, replacement, True, self._wanted)
            except ApiError as error:
                # If the mark is refused for good, the ReplicaSet's own choice will have to do.
                if error.status >= 500 or error.status in (401, 409, 429):
                    raise
        label = removed_label(self._state, released.pod, released.terms)
        releasing.restore(self._run.client, released.pod, released.terms, label, self._wanted)
        return ""

    def _unmark(self, pod: Pod) -> str:
        if not has_survived_undo(self._state, pod):
            return "its ReplicaSet has not yet deleted the pod that it has too many"
        releasing.set_surplus(self._run.client, pod, False, self._wanted)
        return ""

    def _try(self, pod: Pod, verb: str, write: Callable[[], str]) -> bool:
        """Call `write` if a try is due, and say if it worked. It returns or raises its problem."""
        now = self._clock.monotonic()
        retries = self._retries.setdefault((pod.uid, verb), _Retries(now))
        if now < retries.retry_at:
            return False
        try:
            problem = write()
        except StoppedError:
            raise
        except RestowError as error:
            problem = str(error)
        problem = problem and f"cannot {verb} {pod.key}: {problem}"
        if problem and problem != retries.problem:
            log.info("Trying again shortly", v=2, err=problem)
        retries.problem = problem
        pause = min(_RETRY_SECONDS + (now - retries.since) / 4, _LONGEST_RETRY_SECONDS)
        retries.retry_at = self._clock.monotonic() + pause
        return not problem
