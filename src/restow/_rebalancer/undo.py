"""`restow undo`: end every half-made move now, and lift our taints."""

import threading
from collections.abc import Iterator
from typing import Final

from restow._base.clock import SYSTEM_CLOCK
from restow._base.errors import RestowError
from restow._cluster.kinds import KINDS
from restow._kube.cache import WatchCache
from restow._kube.client import Client, ServerClock, always
from restow._kube.steering import lift_all
from restow._rebalancer.handover import Handovers
from restow._stored.journal import Fate

_NEEDED: Final = frozenset({"Node", "Pod", "Deployment", "ReplicaSet"})
_LOOK_SECONDS: Final = 0.1


def undo(client: Client, patience: float) -> Iterator[str]:
    """Says each thing that it has done. What fails stops nothing else, and is raised at the end."""
    problems = []
    for part in (_lift(client), _end_moves(client, patience)):
        try:
            yield from part
        except RestowError as error:
            problems.append(str(error))
    if problems:
        raise RestowError("\n".join(dict.fromkeys(problems)))


def _lift(client: Client) -> Iterator[str]:
    return (f"Removed Restow's taints from {name}" for name in lift_all(client))


def _end_moves(client: Client, patience: float) -> Iterator[str]:
    clock = ServerClock(client, SYSTEM_CLOCK)
    with WatchCache(client, threading.Event(), clock, without=KINDS.keys() - _NEEDED) as cache:
        handovers = Handovers(client, cache.state, clock, always, patience=patience)
        ends_at = clock.monotonic() + 2 * patience
        while True:
            for old, _, _, fate, new in handovers.step(waiting=False):
                if fate is Fate.AVAILABLE and new:
                    yield f"Evicted {old.key}, since {new.name} is available on {new.node}"
                else:
                    yield f"Gave {old.key} back to its ReplicaSet"
            problems = handovers.unfinished().values()
            if all(problems):
                break
            if clock.monotonic() > ends_at:
                raise RestowError("moves are still under way; pause or stop Restow, and try again")
            cache.idle(_LOOK_SECONDS)
    if problems:
        raise RestowError("\n".join(problems))
