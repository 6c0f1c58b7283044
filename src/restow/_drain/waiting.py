"""Do a real drain's waiting: keep to `--timeout`, show that it runs, and say what it waits for."""

import math
from collections.abc import Callable

from restow._drain.keeper import RollKeeper
from restow._drain.roll import RollEndedError
from restow._drain.strategy import DrainRequest
from restow._rebalancer.run import Run


class Waiter:
    """`show` is called at each look, with what is waited for."""

    def __init__(
        self, run: Run, keeper: RollKeeper, request: DrainRequest, show: Callable[[str], None]
    ) -> None:
        self._run, self._keeper, self._request, self._show = run, keeper, request, show
        self.deadline = math.inf

    def begin_step(self) -> None:
        """Start the clock, or start it again if each step has its own time."""
        if self._request.timeout_is_per_step or self.deadline == math.inf:
            self.deadline = self._run.clock.monotonic() + (self._request.timeout or math.inf)

    @property
    def time_is_up(self) -> bool:
        return self._run.clock.monotonic() >= self.deadline

    @property
    def is_called_off(self) -> bool:
        return bool(self._keeper.lost)

    def heed_loss(self) -> None:
        """Raise if another process has taken the roll over, or given it up."""
        if self._keeper.lost:
            raise RollEndedError(self._keeper.lost)

    def heed_end(self) -> None:
        """Raise after a signal, the loss of the roll, or `--timeout`."""
        self._run.heed_stop()
        self.heed_loss()
        if self.time_is_up:
            raise RollEndedError("timed out")

    def look(self, what: str) -> None:
        self._keeper.beat()
        self._show(what)

    def wait_for(
        self, what: str, done: Callable[[], bool], seconds: float, *, watching: bool = True
    ) -> bool:
        """Return False after so many seconds, or at the deadline.

        Unless it is `watching`, it bears with an API server that is away, as when its node reboots.
        """

        def look() -> None:
            if watching:
                self._run.catch_up()
            self.look(what)
            if watching:
                self.heed_loss()

        ends_at = min(self.deadline, self._run.clock.monotonic() + seconds)
        return self._run.wait_for(what, done, ends_at, look)
