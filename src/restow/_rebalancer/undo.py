"""`restow undo`: end every half-made move now, and lift Restow's taints."""

import math
import threading
from collections.abc import Iterator
from typing import Final

from restow._base import log
from restow._base.errors import RestowError
from restow._base.phrases import series
from restow._cluster.kinds import KINDS
from restow._kube.client import Client
from restow._kube.steering import lift_all
from restow._policy.args import Duration
from restow._policy.model import Policy
from restow._policy.settings import Settings
from restow._rebalancer.announcer import Announcer
from restow._rebalancer.metrics import CycleMetrics
from restow._rebalancer.moves.tracker import MoveTracker
from restow._rebalancer.phases import Phase, TrackedMove
from restow._rebalancer.run import Run, RunOptions
from restow._stored.journal import Fate
from restow._stored.release import released_pods
from restow._strategies.framework.strategy import Strategy

# The account of the chart's uninstall hook may read no other kinds.
_NEEDED: Final = frozenset({"Node", "Pod", "Deployment", "Rollout", "ReplicaSet"})
# The policy that made the moves is unknown here, so no replacement is blamed for being slow.
_NO_TIMEOUTS: Final = Settings(settle_timeout=Duration(math.inf), start_timeout=Duration(math.inf))


def undo(client: Client, patience: float) -> Iterator[str]:
    """Yield a line for each step. If one fails, the others go on, and it is raised at the end."""
    log.configure(log.LogSettings(verbosity=-1))
    problems: list[str] = []
    lifted = (f"Removed Restow's taints from {name}" for name in lift_all(client))
    for lines in (lifted, _end_moves(client, patience, problems)):
        try:
            yield from lines
        except RestowError as error:
            problems.append(str(error))
    if problems:
        raise RestowError("\n".join(dict.fromkeys(problems)))


def _end_moves(client: Client, patience: float, problems: list[str]) -> Iterator[str]:
    options, lines = RunOptions(once=False, events=False), list[str]()
    with Run(client, options, threading.Event(), meter=CycleMetrics()) as run:
        state = run.watch(without=KINDS.keys() - _NEEDED)
        state.attach(run.journal.stored)
        run.journal.try_sync()  # A journal that can't be read must not keep a pod released.
        policy = Policy[Strategy](settings=_NO_TIMEOUTS)
        tracker = MoveTracker(run, policy, Announcer(run, policy), patience)

        def look() -> None:
            released = {pod.uid for pod in released_pods(state)}
            lines.extend(_describe(it, released) for it in tracker.look(hurry=True))

        def nothing_more_to_do() -> bool:
            return all(tracker.start_first.half_moved().values())

        try:
            look()
            deadline = run.clock.monotonic() + 2 * patience
            if not run.wait_for("released pods to be put back", nothing_more_to_do, deadline, look):
                problems.append("moves are still under way; pause or stop Restow, and try again")
        except RestowError as error:
            problems.append(str(error))
        problems.extend(filter(None, tracker.start_first.half_moved().values()))
        for name, roll in run.journal.stored.rolls.items():
            run.journal.keep_roll(name, None)
            cordoned = [node.name for node in roll.nodes if node.is_cordoned(state)]
            still = f"; kubectl uncordon opens {series(cordoned, most=10)}" if cordoned else ""
            lines.append(f"Gave up the drain of {name}{still}")
        yield from lines
        run.journal.sync()


def _describe(tracked: TrackedMove, released: set[str]) -> str:
    old, new = tracked.record.pod, tracked.replacement
    if tracked.phase is Phase.DROPPED:
        return f"Removed the move of {old.key} from the journal, since it was never made"
    if old.uid not in released:
        return f"Recorded that the move of {old.key} has ended: {tracked.fate}"
    if tracked.fate is Fate.AVAILABLE and new:
        return f"Evicted {old.key}, since {new.name} is available on {new.node}"
    return f"Gave {old.key} back to its ReplicaSet"
