"""Do a real drain's waiting: keep to `--timeout`, show that it runs, and say what it waits for."""

import math
from collections.abc import Callable

from restow._drain.keeper import RollKeeper
from restow._drain.roll import RollEndedError
from restow._drain.strategy import DrainRequest
from restow._rebalancer.run import Run


class Waiter:
    """While it waits, it sends the roll's heartbeat and tells `show` what it waits for."""

    def __init__(
        self, run: Run, keeper: RollKeeper, request: DrainRequest, show: Callable[[str], None]
    ) -> None:
        self._run, self._keeper, self._request, self._show = run, keeper, request, show
        self.deadline = math.inf

    def begin_step(self) -> None:
        """Start `--timeout`, or start it again if it applies to each step of a roll."""
        if self._request.timeout_is_per_step or self.deadline == math.inf:
            self.deadline = self._run.clock.monotonic() + (self._request.timeout or math.inf)

    @property
    def time_is_up(self) -> bool:
        return self._run.clock.monotonic() >= self.deadline

    @property
    def is_lost(self) -> bool:
        return bool(self._keeper.lost)

    def raise_if_lost(self) -> None:
        """Raise if another process has taken the roll over, or given it up."""
        if self._keeper.lost:
            raise RollEndedError(self._keeper.lost)

    def raise_if_ended(self) -> None:
        """Raise after a signal, the loss of the roll, or `--timeout`."""
        self._run.raise_if_stopped()
        self.raise_if_lost()
        if self.time_is_up:
            raise RollEndedError("timed out")

    def look(self, what: str) -> None:
        self._keeper.heartbeat()
        self._show(what)

    def wait_for(
        self, what: str, done: Callable[[], bool], seconds: float, *, watching: bool = True
    ) -> bool:
        """Wait until `done`, and return False if `seconds` or `--timeout` pass first.

        With `watching` off, it tolerates an API server that is away, as when its node reboots.
        """

        def look() -> None:
            if watching:
                self._run.catch_up()
                self.raise_if_lost()
            self.look(what)

        ends_at = min(self.deadline, self._run.clock.monotonic() + seconds)
        return self._run.wait_for(what, done, ends_at, look)
