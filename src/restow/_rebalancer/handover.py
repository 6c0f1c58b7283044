"""See every released pod to its end: evict it once its replacement is available, or put it back.

Released pods are found in the cluster and never in the journal, so it doesn't matter which process
released them, nor how many are at work on them.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Final, NamedTuple

from msgspec.structs import replace

from restow._base import log
from restow._base.clock import Clock
from restow._base.errors import RestowError
from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._kube import releasing
from restow._kube.client import Client, Wanted
from restow._kube.errors import ApiError, StoppedError
from restow._kube.eviction import Answer, Outcome, evict
from restow._planning.plan import Move
from restow._planning.workloads import is_available
from restow._rebalancer.released import Standing, is_spared, standing
from restow._stored.journal import Fate
from restow._stored.release import Release, release_of, released_pods, surplus_pods

_RETRY_SECONDS: Final = 0.5
_LONGEST_RETRY_SECONDS: Final = 5.0


class Ending(NamedTuple):
    """The old pod was evicted if the fate is `AVAILABLE`, and is back in its ReplicaSet if not."""

    pod: Pod
    terms: Release
    move: Move | None  # if this process began it
    fate: Fate
    replacement: Pod | None


@dataclass(slots=True)
class _Attempts:
    """At one write that has to go through."""

    since: float
    retry_at: float = 0.0
    problem: str = ""


@dataclass(slots=True)
class _Handover:
    pod: Pod
    terms: Release
    found_at: float
    move: Move | None = None
    shown: bool = True  # the watch has shown the release
    scheduled: bool = False
    undoing: Standing | None = None
    unsure: Standing | None = None  # an eviction was sent, and no answer came
    over: bool = False  # though the watch may not show that yet


class Handovers:
    """`patience` is for how many seconds a write is tried, before the next best thing is done."""

    def __init__(
        self,
        client: Client,
        state: ClusterState,
        clock: Clock,
        wanted: Wanted,
        *,
        patience: float,
        grace_seconds: int | None = None,
        annotations: Callable[[Move | None], Mapping[str, str]] = lambda _: {},
    ) -> None:
        self._client, self._state, self._clock, self._wanted = client, state, clock, wanted
        self._patience, self._grace_seconds = patience, grace_seconds
        self._annotations = annotations
        self._open: dict[str, _Handover] = {}  # by the old pod's UID
        self._attempts: dict[tuple[str, str], _Attempts] = {}  # by a pod's UID and the deed

    def begin(self, pod: Pod, move: Move, terms: Release, wanted: Wanted) -> Answer:
        terms = replace(terms, at=int(self._clock.now()))
        answer = releasing.release(self._client, pod, terms, wanted)
        if answer.outcome in (Outcome.RELEASED, Outcome.UNKNOWN):
            self._open[pod.uid] = _Handover(pod, terms, terms.at, move, shown=False)
        if answer.outcome is Outcome.UNKNOWN:
            found, _ = releasing.latest(self._client, pod, self._wanted)
            if found and release_of(found):
                return Answer(Outcome.RELEASED)
            del self._open[pod.uid]  # Should it still arrive, it is found like any other.
            return Answer(Outcome.UNAVAILABLE, answer.message)
        return answer

    def holds(self, uid: str) -> bool:
        """Whether the move of this pod is still to be ended here."""
        return uid in self._open and not self._open[uid].over

    def unfinished(self) -> dict[str, str]:
        """By the UID of each pod that is in mid-move: what has kept it so for too long, or ""."""
        found = dict.fromkeys((pod.uid for pod in surplus_pods(self._state)), "")
        for uid, it in self._open.items():
            late = self._clock.now() > max(it.found_at, it.terms.due) + 3 * self._patience
            found[uid] = f"{it.pod.key} is still released" if late else ""
        since = self._clock.monotonic() - self._patience
        for (uid, deed), attempts in self._attempts.items():
            if uid in found and deed != "evict" and attempts.since < since:
                found[uid] = attempts.problem or found[uid]
        return found

    def unscheduled(self) -> list[str]:
        """The UIDs of the released pods whose replacement has no node yet."""
        return [uid for uid, it in self._open.items() if not (it.over or it.scheduled)]

    def oldest(self) -> float:
        """When the pod that has been released for longest was released, or 0."""
        return min((max(it.terms.at, 1) for it in self._open.values() if not it.over), default=0)

    def step(self, *, waiting: bool = True) -> Iterator[Ending]:
        """Do what is due. Unless it is `waiting`, a move that can't be finished now is undone."""
        for pod in released_pods(self._state):
            if pod.uid not in self._open and (terms := release_of(pod)):
                log.info("Found a released pod", v=1, pod=pod.key)
                self._open[pod.uid] = _Handover(pod, terms, self._clock.now())
        for handover in list(self._open.values()):
            if ended := self._advance(handover, waiting=waiting):
                handover.over = True
                yield Ending(handover.pod, handover.terms, handover.move, *ended)
        marked = {pod.uid: pod for pod in surplus_pods(self._state)}
        for pod in marked.values():
            self._unmark(pod)
        for uid, deed in list(self._attempts):
            if uid not in (marked if deed == "unmark" else self._open):
                del self._attempts[uid, deed]

    def abandon(self, wanted: Wanted) -> Iterator[Ending]:
        """This process stops, and no other may come soon. So end what it began, in one pass."""
        self._wanted = wanted
        self._attempts.clear()
        for handover in self._open.values():
            pod = self._state.current(handover.pod)
            if handover.move and not handover.over and pod and not pod.terminating:
                now = self._clock.now()
                found = standing(self._state, handover.pod, handover.terms, handover.move, now)
                if ended := self._end(handover, found, waiting=False):
                    handover.over = True
                    yield Ending(handover.pod, handover.terms, handover.move, *ended)

    def _advance(self, handover: _Handover, *, waiting: bool) -> Standing | None:
        now, pod = self._clock.now(), self._state.current(handover.pod)
        leaving = pod is None or pod.terminating
        if pod and not leaving and (terms := release_of(pod)):
            if terms.id != handover.terms.id:  # It was put back and released again meanwhile.
                self._open[pod.uid] = _Handover(pod, terms, now)
                return None
            handover.shown = True
            if handover.over:
                return None
            found = standing(self._state, pod, handover.terms, handover.move, now)
            handover.scheduled = bool(found.replacement and found.replacement.node)
            return self._end(handover, found, waiting=waiting)
        if not (leaving or handover.shown) and now <= handover.terms.at + self._patience:
            return None
        del self._open[handover.pod.uid]
        if handover.over:
            return None
        if leaving:
            return handover.unsure  # Evicted by someone else, it is followed as any eviction is.
        return handover.undoing or (Standing(Fate.UNDONE) if handover.move else None)

    def _end(self, handover: _Handover, found: Standing, *, waiting: bool) -> Standing | None:
        pod = handover.pod
        if not handover.undoing and found.fate is Fate.AVAILABLE:
            if self._attempt(pod, "evict", lambda: self._evict(handover, found)):
                return found
            if waiting and not self._has_failed_for_long(pod, "evict"):
                return None
            found = found._replace(fate=Fate.NOT_EVICTED if waiting else Fate.UNDONE)
        if not handover.undoing and found.fate is Fate.IN_FLIGHT:
            if waiting:
                return None
            found = found._replace(fate=Fate.UNDONE)
        handover.undoing = handover.undoing or found
        undone = self._attempt(pod, "restore", lambda: self._undo(handover, found.replacement))
        return handover.undoing if undone else None

    def _evict(self, handover: _Handover, found: Standing) -> str:
        client, wanted, pod = self._client, self._wanted, handover.pod
        old, version = releasing.latest(client, pod, wanted)
        if old is None or old.terminating:
            return "" if handover.unsure else "it is being deleted already"
        new = found.replacement and releasing.latest(client, found.replacement, wanted)[0]
        proof = self._clock.now(), handover.terms.min_ready
        if not (release_of(old) and new and is_available(self._state, new, *proof)):
            return "it or its replacement has just changed"
        # With the version, a request that arrives late can't evict a pod that has been put back.
        answer = evict(
            client,
            pod.namespace,
            pod.name,
            pod.uid,
            version=version,
            grace_seconds=self._grace_seconds,
            annotations=self._annotations(handover.move),
            wanted=wanted,
        )
        if answer.outcome is Outcome.UNKNOWN:
            handover.unsure = found
        return answer.message

    def _undo(self, handover: _Handover, replacement: Pod | None) -> str:
        if replacement and not replacement.finished:
            try:
                releasing.set_surplus(self._client, replacement, True, self._wanted)
            except ApiError as error:
                # If the mark is refused for good, the ReplicaSet's own choice will have to do.
                if error.status >= 500 or error.status in (401, 409, 429):
                    raise
        releasing.restore(self._client, handover.pod, handover.terms, self._wanted)
        return ""

    def _unmark(self, pod: Pod) -> None:
        def unmark() -> str:
            if not is_spared(self._state, pod):
                return "its ReplicaSet has not yet deleted the pod that it has too many"
            releasing.set_surplus(self._client, pod, False, self._wanted)
            return ""

        self._attempt(pod, "unmark", unmark)

    def _attempt(self, pod: Pod, deed: str, action: Callable[[], str]) -> bool:
        """`action` returns what went wrong, or raises it."""
        now = self._clock.monotonic()
        attempts = self._attempts.setdefault((pod.uid, deed), _Attempts(now))
        if now < attempts.retry_at:
            return False
        try:
            problem = action()
        except StoppedError:
            raise
        except RestowError as error:
            problem = str(error)
        problem = problem and f"cannot {deed} {pod.key}: {problem}"
        if problem and problem != attempts.problem:
            log.info("Trying again shortly", v=2, err=problem)
        attempts.problem = problem
        pause = min(_RETRY_SECONDS + (now - attempts.since) / 4, _LONGEST_RETRY_SECONDS)
        attempts.retry_at = self._clock.monotonic() + pause
        return not problem

    def _has_failed_for_long(self, pod: Pod, deed: str) -> bool:
        attempts = self._attempts[pod.uid, deed]
        if self._clock.monotonic() <= attempts.since + self._patience:
            return False
        log.error("Error evicting pod", err=attempts.problem, pod=pod.key)
        return True
