"""One function for each thing that a user asks, from inputs to a value.

Nothing here prints: warnings and progress go to the caller's `Feedback`. Every command imports
this file, so it holds only what a caller needs in order to ask, and imports nothing slow.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

MOST_CYCLES = 20  # A simulation gives up on a policy that has not settled by then.

Say = Callable[[str], None]


class Sources(NamedTuple):
    """Where to read the cluster, the policy and the scheduler's configuration."""

    snapshots: tuple[str, ...] = ()
    now: float | None = None
    kubeconfig: str | None = None
    context: str | None = None
    policy_file: str | None = None
    scheduler_config: str | None = None
    digests: bool = False  # Also digest the pod templates, which `--apply` compares manifests with.


class Feedback(NamedTuple):
    """Where warnings and progress go. By default they go nowhere."""

    warn: Say = lambda message: None
    # Takes the name of a long step, and gives a function that reports how far it has come.
    progress: Callable[[str], AbstractContextManager[Say]] = lambda step: nullcontext(
        lambda _: None
    )
