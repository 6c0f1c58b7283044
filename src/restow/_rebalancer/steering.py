"""Keep the steering taint on the nodes that are hot, and the fences as the planner wants them."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Final

from restow._base import log
from restow._base.clock import Clock
from restow._base.errors import RestowError
from restow._cluster.node import Node
from restow._cluster.placement import tolerated
from restow._cluster.state import ClusterState
from restow._kube.cache import WatchCache
from restow._kube.client import Client, Wanted
from restow._kube.errors import ApiError, NoPermissionError, StoppedError
from restow._kube.steering import list_steered, set_fence, set_steered, tolerate
from restow._planning.cycle import Cycle
from restow._planning.fences.life import review, waiting_for
from restow._planning.plan import FenceChange
from restow._planning.planner import steered_nodes
from restow._planning.validator import Booking
from restow._scheduler_model.profiles import Schedulers
from restow._stored.fence import Fence, fence_of, fences_of

_SEEN_WITHIN_SECONDS: Final = 10.0
_LOOK_SECONDS: Final = 0.05
TEND_SECONDS: Final = 1.0
_RETRY_SECONDS: Final = 60.0
# The next batch mostly needs the same fences, and would only put them up again.
_LINGER_SECONDS: Final = 30.0


class _NodeWriter:
    def __init__(
        self, client: Client, clock: Clock, leading: Callable[[], bool], may_act: Wanted
    ) -> None:
        self._client, self._leading, self._may_act = client, leading, may_act
        self._clock = clock

    def _each(self, names: Iterable[str], write: Callable[[str], None], failure: str) -> str:
        """The last error, if there was one."""
        problem = ""
        for name in names:
            try:
                write(name)
            except StoppedError:
                break
            except RestowError as error:
                log.error(failure, err=error, node=name)
                problem = str(error)
                if not isinstance(error, ApiError):  # It concerns more than this node.
                    break
        return problem

    def _await(self, cache: WatchCache, seen: Callable[[], bool]) -> bool:
        """Predictions are made from the cache, and the scheduler's own lags about as much."""
        ends_at = self._clock.monotonic() + _SEEN_WITHIN_SECONDS
        while not seen():
            if self._clock.monotonic() >= ends_at:
                return False
            cache.idle(_LOOK_SECONDS)
            if not self._may_act():
                raise StoppedError
        return True


class Steering(_NodeWriter):
    """A taint that can't be written is no reason to stop: landings are predicted without it."""

    def __init__(
        self, client: Client, clock: Clock, leading: Callable[[], bool], may_act: Wanted
    ) -> None:
        super().__init__(client, clock, leading, may_act)
        self._ours: set[str] = set()
        self._has_begun = False

    def remove_leftovers(self) -> None:
        self._write(dict.fromkeys(list_steered(self._client, self._may_act), False), self._may_act)

    def follow(self, cache: WatchCache, hot: set[str], *, enabled: bool) -> None:
        """Return once the cache shows the taints, so that predictions are made with them."""
        if enabled or self._ours or not self._has_begun:
            self._has_begun = True
            tainted = steered_nodes(cache.state)
            self._ours = (self._ours & hot) | tainted
            written = self._write({name: name in hot for name in hot ^ tainted}, self._may_act)
            self._await(cache, lambda: not (hot ^ steered_nodes(cache.state)) & written)

    def end(self) -> None:
        """After the loss of the Lease, the taints are the next leader's to keep or remove."""
        if self._ours and self._leading():
            self._write(dict.fromkeys(self._ours, False), self._leading)
            if self._ours:
                log.warning("Taints are left; run restow untaint", nodes=sorted(self._ours))

    def _write(self, changes: dict[str, bool], wanted: Wanted) -> set[str]:
        written = set()

        def write(name: str) -> None:
            # Noted first: a write whose answer is lost may have happened.
            self._ours.add(name)
            try:
                changed = set_steered(self._client, name, steered := changes[name], wanted)
            except NoPermissionError:
                if changes[name]:
                    self._ours.discard(name)
                raise
            if changed:
                written.add(name)
                log.info("Tainted a hot node" if steered else "Untainted a node", v=1, node=name)
            if not steered:
                self._ours.discard(name)

        self._each(sorted(changes), write, "Unable to steer by taint")
        return written


class FenceKeeper(_NodeWriter):
    """It goes by what the nodes say, so it deals alike with its own fences and with leftovers."""

    def __init__(
        self, client: Client, clock: Clock, leading: Callable[[], bool], may_act: Wanted
    ) -> None:
        super().__init__(client, clock, leading, may_act)
        self._schedulers: Schedulers | None = None
        self._cycle: Cycle | None = None
        self._prepared_at = 0.0
        self._relied_on: dict[str, frozenset[str]] = {}  # by the UID of a pod that was moved
        self._unseen: set[str] = set()  # raised, perhaps, and not yet in the cache
        self._due: float | None = None  # when to look again; None with no fence in sight

    @property
    def is_needed(self) -> bool:
        """Whether `tend` has any fence to watch."""
        return self._due is not None

    def open(self, cache: WatchCache, schedulers: Schedulers) -> None:
        """At a cycle's start, deal with what an earlier process left."""
        self._schedulers = schedulers
        self._apply(cache, self._review(cache.state))

    def prepare(self, cache: WatchCache, cycle: Cycle, bookings: Sequence[Booking]) -> bool:
        """Set the fences that the last wave was planned with. False: it must be planned anew."""
        self._cycle = cycle
        if problem := self._apply(cache, cycle.fence_changes):
            cycle.memory.fences_frozen = problem
        if bookings and fences_of(nodes := cache.state.nodes):
            # Each was predicted behind all of them, whichever move carried them.
            self._prepared_at = self._clock.monotonic()
            standing = frozenset(nodes.names[at] for at in fences_of(nodes))
            self._relied_on |= {each.pod.uid: standing for each in bookings}
        return not problem

    def keep_for(self, unscheduled: Collection[str]) -> None:
        """The UIDs of the moved pods whose replacements have no node yet."""
        if self._cycle:
            relied = {self._relied_on[uid] for uid in unscheduled if uid in self._relied_on}
            self._cycle.memory.fences_in_use = set().union(*relied)

    def tend(self, cache: WatchCache) -> None:
        """Call often. It lifts a fence that has expired, or whose node a pod needs."""
        if self._due is None or self._clock.monotonic() < self._due:
            return
        in_use: Collection[str] = ()
        if self._cycle:
            lingers = self._clock.monotonic() < self._prepared_at + _LINGER_SECONDS
            in_use = cache.state.nodes.index if lingers else self._cycle.memory.busy_nodes()
        changes = self._review(cache.state, in_use)
        if self._cycle:
            self._cycle.memory.note_opened(changes)
        self._apply(cache, changes)

    def close(self, cache: WatchCache) -> None:
        """At a cycle's end, however it came. Without the Lease, it is the next leader's job."""
        self._cycle, self._relied_on = None, {}
        if not self._leading():
            return
        changes = self._review(cache.state)
        changes |= dict.fromkeys(self._unseen, FenceChange(None, "its moves were not begun"))
        if self._write(cache.state, changes, self._leading):
            log.warning("Fences are left; run restow undo")
        self._unseen.clear()

    def _review(self, state: ClusterState, in_use: Collection[str] = ()) -> dict[str, FenceChange]:
        if not (self._schedulers and fences_of(state.nodes)):
            return {}
        return review(state, self._schedulers, self._clock.now(), in_use)

    def _apply(self, cache: WatchCache, changes: Mapping[str, FenceChange]) -> str:
        """Write them, and wait until the cache shows them. It says what went wrong."""
        state = cache.state
        changes = {name: it for name, it in changes.items() if not _shows(state, name, it.fence)}
        # No look is due meanwhile, since a wait may call `tend`.
        self._due = None
        problem = self._write(state, changes, self._may_act)
        if not problem:
            if self._await(
                cache, lambda: all(_shows(state, n, it.fence) for n, it in changes.items())
            ):
                self._unseen.difference_update(changes)
            else:
                problem = "a fence was written, and the node does not show it"
        if problem or any(fence.effect for fence in fences_of(state.nodes).values()):
            self._due = self._clock.monotonic() + (_RETRY_SECONDS if problem else TEND_SECONDS)
        return problem

    def _write(
        self, state: ClusterState, changes: Mapping[str, FenceChange], wanted: Wanted
    ) -> str:
        def write(name: str) -> None:
            fence, why, _ = changes[name]
            if fence and (pod := waiting_for(state, fence)):
                tolerate(self._client, pod, fence.toleration, wanted)
            was_unseen = name in self._unseen
            if fence:
                self._unseen.add(name)
            try:
                changed = set_fence(self._client, name, fence, wanted)
            except NoPermissionError:
                if not was_unseen:
                    self._unseen.discard(name)
                raise
            if changed and fence and fence.effect:
                log.info("Fenced a node", node=name, purpose=fence.purpose, until=fence.until)
            elif changed:
                log.info("Lifted a fence", node=name, reason=why)
            if not fence:
                self._unseen.discard(name)

        return self._each(sorted(changes), write, "Unable to change a fence")


def _fence_on(state: ClusterState, name: str) -> Fence | None:
    node = state.get("Node", Node, "", name)
    return fence_of(node) if node else None


def _shows(state: ClusterState, name: str, fence: Fence | None) -> bool:
    if state.get("Node", Node, "", name) is None:
        return True
    pod = waiting_for(state, fence) if fence else None
    admitted = not (pod and fence) or tolerated(fence.taint, pod.shape.tolerations)
    return admitted and _fence_on(state, name) == fence
