"""Write Restow's node taints: the soft one on overloaded ("hot") nodes, and the fences."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Final

from msgspec.structs import replace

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
from restow._planning.booking import Booking
from restow._planning.cycle import Cycle
from restow._planning.fences.life import review, waiting_for
from restow._planning.plan import FenceChange
from restow._planning.planner import steered_nodes
from restow._scheduler_model.profiles import Schedulers
from restow._stored.fence import Fence, Purpose, fence_of, fences_of, instant

_SEEN_WITHIN_SECONDS: Final = 10.0
TEND_SECONDS: Final = 1.0
_RETRY_SECONDS: Final = 60.0
# The next batch mostly needs the same fences, and would only put them up again.
_LINGER_SECONDS: Final = 30.0
# A Move fence is renewed for this long at a time, so that it soon expires if its process dies.
_LEASE_SECONDS: Final = 120
_RENEW_WITH_SECONDS_LEFT: Final = 80
# A holder that is alive renews long before this, so another process may take the fence over.
_ADOPT_WITH_SECONDS_LEFT: Final = 40


@dataclass
class _NodeWriter:
    _client: Client
    _clock: Clock
    _leading: Callable[[], bool]
    _may_act: Wanted
    _wait_for: Callable[[str, Callable[[], bool], float], bool]

    def _each(self, names: Iterable[str], write: Callable[[str], None], failure: str) -> str:
        """Call `write` for each node, and return the last error, or "" if there was none."""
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

    def _await(self, what: str, seen: Callable[[], bool]) -> bool:
        """Wait until the cache shows a write. The scheduler's own cache lags about as much."""
        return self._wait_for(what, seen, self._clock.monotonic() + _SEEN_WITHIN_SECONDS)


@dataclass
class Steering(_NodeWriter):
    """Taint the hot nodes. If a taint can't be written, landings are predicted without it."""

    def __post_init__(self) -> None:
        self._ours: set[str] = set()
        self._has_begun = False

    def remove_leftovers(self) -> None:
        self._write(dict.fromkeys(list_steered(self._client, self._may_act), False), self._may_act)

    def follow(self, cache: WatchCache, hot: set[str], *, enabled: bool) -> None:
        """Taint just the `hot` nodes, and wait until the cache shows that to the planner."""
        if enabled or self._ours or not self._has_begun:
            self._has_begun = True
            tainted = steered_nodes(cache.state)
            self._ours = (self._ours & hot) | tainted
            written = self._write({name: name in hot for name in hot ^ tainted}, self._may_act)
            what = "steering taints to show"
            self._await(what, lambda: written.isdisjoint(hot ^ steered_nodes(cache.state)))

    def end(self) -> None:
        """Remove our taints, unless the Lease is lost: then they are the next leader's."""
        if self._ours and self._leading():
            self._write(dict.fromkeys(self._ours, False), self._leading)
            if self._ours:
                log.warning("Taints are left; run restow untaint", nodes=sorted(self._ours))

    def _write(self, changes: dict[str, bool], wanted: Wanted) -> set[str]:
        written = set()

        def write(name: str) -> None:
            # The node is noted first, since a write whose answer is lost may have happened.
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


@dataclass
class FenceKeeper(_NodeWriter):
    """Raise and lift fences. It reads them from the nodes, so it also deals with leftovers."""

    def __post_init__(self) -> None:
        self._schedulers: Schedulers | None = None
        self._cycle: Cycle | None = None
        self._prepared_at = 0.0
        self._holder = ""
        self.left: list[str] = []  # the nodes whose fences the last cycle could not lift
        self._relied_on: dict[str, frozenset[str]] = {}  # by the UID of a pod that was moved
        # By node, the ID of a fence that may have been written, and that the cache doesn't show.
        self._unseen: dict[str, str] = {}
        self._due: float | None = None  # when to look again; None with no fence in sight

    @property
    def is_needed(self) -> bool:
        """Whether `tend` has any fence to watch."""
        return self._due is not None

    def open(self, cache: WatchCache, schedulers: Schedulers, holder: str) -> None:
        """Begin a cycle by dealing with the fences that an earlier process left."""
        self._schedulers, self._holder = schedulers, holder
        self._apply(cache, self._review(cache.state))

    def prepare(self, cache: WatchCache, cycle: Cycle, bookings: Sequence[Booking]) -> bool:
        """Set the fences that a batch was planned with, or return False to have it planned anew.

        After a failure the rest of the cycle is planned with the fences as they are.
        """
        self._cycle, changes = cycle, cycle.fence_changes
        foreign = [
            name
            for name, it in changes.items()
            if self._replaces_foreign_fence(cache.state, name, it)
        ]
        taken = f"another process has fenced {foreign[0]}" if foreign else ""
        if problem := taken or self._apply(cache, changes):
            cycle.memory.fences_frozen = problem
        if bookings and fences_of(nodes := cache.state.nodes):
            # Every landing was predicted behind all the fences, whichever move asked for them.
            self._prepared_at = self._clock.monotonic()
            standing = frozenset(nodes.names[at] for at in fences_of(nodes))
            self._relied_on |= {each.pod.uid: standing for each in bookings}
        return not problem

    def keep_for(self, unscheduled: Collection[str]) -> None:
        """Keep the fences that these pods, by UID, rely on until their replacements have a node."""
        if self._cycle:
            relied = {self._relied_on[uid] for uid in unscheduled if uid in self._relied_on}
            self._cycle.memory.fences_in_use = set().union(*relied)

    def tend(self, cache: WatchCache) -> None:
        """Lift each fence that has expired, or whose node a pod needs. Call this often."""
        if self._due is None or self._clock.monotonic() < self._due:
            return
        in_use: Collection[str] = ()
        if self._cycle:
            lingers = self._clock.monotonic() < self._prepared_at + _LINGER_SECONDS
            in_use = cache.state.nodes.index if lingers else self._cycle.memory.busy_nodes()
        changes = self._review(cache.state, in_use)
        if self._cycle:
            self._cycle.memory.note_opened(changes)
        self._apply(cache, self._renewals(cache.state) | changes)

    def close(self, cache: WatchCache) -> None:
        """Lift the fences that only this cycle needed, unless the Lease has been lost."""
        self._cycle, self._relied_on = None, {}
        if not self._leading():
            return
        changes = self._review(cache.state)
        changes |= dict.fromkeys(self._unseen, FenceChange(None, "its moves were not begun"))
        failed = self._write(cache.state, self._with_holder(cache.state, changes), self._leading)
        self.left = sorted(changes) if failed else []
        self._unseen.clear()

    def _review(self, state: ClusterState, in_use: Collection[str] = ()) -> dict[str, FenceChange]:
        if not (self._schedulers and fences_of(state.nodes)):
            return {}
        now, holder = self._clock.now(), self._holder
        return review(state, self._schedulers, now, in_use, lambda _, it: it.belongs_to(holder))

    def _replaces_foreign_fence(self, state: ClusterState, name: str, change: FenceChange) -> bool:
        """Whether a change would put a new fence in the place of another's that still stands."""
        standing = _fence_on(state, name)
        if not (standing and change.fence) or standing.belongs_to(self._holder):
            return False
        return standing.id != change.fence.id and standing.expires > self._clock.now()

    def _renewals(self, state: ClusterState) -> dict[str, FenceChange]:
        fences = ((state.nodes.names[at], it) for at, it in fences_of(state.nodes).items())
        due = ((name, it) for name, it in fences if self._needs_renewal(name, it))
        return {name: FenceChange(it, "its moves go on") for name, it in due}

    def _with_holder(
        self, state: ClusterState, changes: Mapping[str, FenceChange]
    ) -> dict[str, FenceChange]:
        """Name this process as each new fence's holder, and let a Move fence expire soon."""
        signed, now = dict(changes), self._clock.now()
        for name, change in changes.items():
            fence, standing = change.fence, _fence_on(state, name)
            if not (fence and fence.effect):
                continue
            if fence.purpose is not Purpose.MOVE:
                fence = replace(fence, holder=fence.holder or self._holder)
            elif standing and standing.id == fence.id and not self._needs_renewal(name, standing):
                fence = standing
            else:
                fence = replace(fence, holder=self._holder, until=instant(now + _LEASE_SECONDS))
            signed[name] = change._replace(fence=fence)
        return signed

    def _needs_renewal(self, name: str, fence: Fence) -> bool:
        """Whether a Move fence expires soon, and is either ours or one that our moves rely on."""
        if fence.purpose is not Purpose.MOVE:
            return False
        seconds_left = fence.expires - self._clock.now()
        if fence.holder == self._holder:
            return seconds_left < _RENEW_WITH_SECONDS_LEFT
        is_relied_on = self._cycle is not None and name in self._cycle.memory.fences_in_use
        return is_relied_on and 0 < seconds_left < _ADOPT_WITH_SECONDS_LEFT

    def _apply(self, cache: WatchCache, changes: Mapping[str, FenceChange]) -> str:
        """Write the changes, wait until the cache shows them, and return what went wrong."""
        state = cache.state
        signed = self._with_holder(state, changes)
        changes = {name: it for name, it in signed.items() if not _shows(state, name, it.fence)}
        self._due = None
        problem = self._write(state, changes, self._may_act)
        if not problem:
            if self._await(
                "fences to show",
                lambda: all(_shows(state, n, it.fence) for n, it in changes.items()),
            ):
                for name in changes:
                    self._unseen.pop(name, None)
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
            unseen, standing = self._unseen.get(name), _fence_on(state, name)
            known = {it.id for it in (standing, fence) if it} | {unseen or ""}
            if fence:
                self._unseen[name] = fence.id
            try:
                changed = set_fence(self._client, name, fence, wanted, replacing=known)
            except NoPermissionError:
                if unseen is None:
                    self._unseen.pop(name, None)
                raise
            is_renewal = fence and standing and standing.id == fence.id
            if changed and fence and is_renewal and fence.purpose is Purpose.MOVE:
                log.info("Renewed a fence", v=3, node=name)
            elif changed and fence and fence.effect:
                log.info("Fenced a node", node=name, purpose=fence.purpose, until=fence.until)
            elif changed:
                log.info("Lifted a fence", node=name, reason=why)
            if not fence:
                self._unseen.pop(name, None)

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
