"""A drain ends, and says truly how, whatever its new pods do and wherever it is killed."""

import contextlib
import itertools
import random

import pytest

from restow._drain.rehearsal import rehearse
from restow._drain.strategy import DrainRequest
from restow._scheduler_model.profiles import Schedulers
from tests.planning.scenes import nodes
from tests.rebalancer.imagined import ImaginedCluster, KilledError
from tests.rebalancer.test_drain import drain
from tests.support.builders import workload
from tests.support.workloads import deployment

STARTS = {
    "quick": [(2, "ready")],
    "slow": [(40, "ready")],
    "no image": [(2, "no-image")],
    "crashing": [(2, "crashing")],
    "crashing later": [(2, "ready"), (50, "crashing")],
    "never ready": [],
    "refused": [],
}
WORKING = ["quick", "slow"]


def random_world(rng):
    """Return a cluster of four nodes, and whether all of its new pods will work."""
    objects, fates = [nodes(4)], {}
    for app in (f"app{number}" for number in range(rng.randint(1, 5))):
        on = [f"n{rng.randint(1, 4)}" for _ in range(rng.randint(1, 4))]
        cpu = rng.choice(["100m", "500m", "1"])
        stateful = workload(app, on, kind="StatefulSet", cpu=cpu)
        objects.append(rng.choice([stateful, deployment(app, on, cpu=cpu)]))
        fates[app] = rng.choice([*STARTS, *WORKING * 3])
    world = ImaginedCluster(objects)
    world.stop_seconds = rng.choice([1, 20, 90])
    world.starts = lambda app, node: STARTS[fates[app]]
    world.admits = lambda app: fates[app] != "refused"
    return world, set(fates.values()) <= set(WORKING)


@pytest.mark.parametrize("seed", range(40))
def test_a_drain_that_follows_a_killed_one_ends_and_says_how(seed):
    rng = random.Random(seed)
    world, all_work = random_world(rng)
    names, steps, last_step = rng.choice(["n1", "n1,n2"]), itertools.count(), rng.randint(20, 80)

    def die():
        if next(steps) == last_step:
            world.may_store = False  # A killed process writes nothing more.
            raise KilledError

    world.on_step = die
    with contextlib.suppress(KilledError):
        drain(world, names)
    world.on_step, world.may_store = lambda: None, True
    world.idle(rng.choice([1, 30]))

    request, state = (
        DrainRequest(nodes=(names,), start_first="Never"),
        world.process().opening_state(),
    )
    rehearsed = rehearse(request, state, Schedulers.default(), world.time)
    outcome = drain(world, names, timeout=5000)
    assert outcome.ended != "timed out"
    assert world.most_down <= 3
    if outcome.ended == "emptied":
        assert all(pod.ready for pod in world.state.pods())
    if all_work:
        assert outcome.emptied == rehearsed.emptied
