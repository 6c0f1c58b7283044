"""What a reading command was told to read."""

from typing import NamedTuple


class Sources(NamedTuple):
    snapshots: tuple[str, ...] = ()
    now: float | None = None
    kubeconfig: str | None = None
    context: str | None = None
    policy_file: str | None = None
    scheduler_config: str | None = None
